"""The send unit and the receive unit, and the short way from one core to the next."""

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import LOOPS, Message

from ..accelerator.loops import Loop
from ..fifo import SKID_DEPTH, SKID_LATENCY, Skid
from ..logic import select, transfers
from .layouts import FAULT, STOP, UNIT, command_in, raise_fault
from .ports import BufferedRead, address_bits, read_port, request_layout, write_port
from .rows import Beats
from .walker import Walker, set_path, set_sizes

HOP_LATENCY = SKID_LATENCY
HOP_FLITS = SKID_DEPTH
WRITE_LATENCY = SKID_LATENCY
"""From taking a flit until it is written to the SRAM."""

_ROUTE = data.StructLayout({"ring": 1})


def flit_layout(spec: ChipSpec) -> data.StructLayout:
    """A piece of a row. Its `framing` lets the receiver see that it expects the same rows."""
    framing = data.StructLayout({"size": range(spec.message_bytes + 1), "ends_row": 1, "last": 1})
    return data.StructLayout({"data": 8 * spec.message_bytes, "framing": framing})


def outlet(spec: ChipSpec) -> wiring.Signature:
    """A ring as a send unit sees it. All flits so far have been `delivered`. Unless `stop` is 0, no more will be."""
    flits = stream.Signature(flit_layout(spec).size)
    return wiring.Signature({"flits": Out(flits), "delivered": In(1), "stop": In(STOP)})


def inlet(spec: ChipSpec) -> wiring.Signature:
    """A ring as a receive unit sees it, which is ready only for a flit that it needs. After a `stop`, none may come."""
    return wiring.Signature({"flits": In(stream.Signature(flit_layout(spec).size)), "stop": In(STOP)})


def _list_beats(m: Module, spec: ChipSpec, orders: stream.Interface) -> stream.Interface:
    """The stream of each message's beats, one for each flit."""
    m.submodules.beats = beats = Beats(spec, spec.message_bytes, _ROUTE)
    tag = data.StructLayout({"size": spec.count_bits, "ring": 1, "command": spec.count_bits})
    m.submodules.walker = walker = Walker([Loop(spec.most_count, 1)] * LOOPS, {"sram": address_bits(spec)}, tag)

    message, walk = command_in(orders.payload, Message), walker.i.payload
    m.d.comb += walker.i.valid.eq(orders.valid)
    m.d.comb += orders.ready.eq(walker.i.ready)
    set_sizes(m, walk, list(message.counts))
    set_path(m, walk.paths.sram, message.sram, message.sram_strides)
    m.d.comb += walk.tag.size.eq(message.size)
    m.d.comb += walk.tag.ring.eq(message.ring)
    m.d.comb += walk.tag.command.eq(orders.payload.number)

    step, row = walker.o.payload, beats.i.payload
    m.d.comb += beats.i.valid.eq(walker.o.valid)
    m.d.comb += walker.o.ready.eq(beats.i.ready)
    m.d.comb += row.sram.eq(step.addresses.sram)
    m.d.comb += row.size.eq(step.tag.size)
    m.d.comb += row.tag.ring.eq(step.tag.ring)
    m.d.comb += row.last.eq(step.last)
    m.d.comb += row.command.eq(step.tag.command)
    return beats.o


def _framing_of(m: Module, spec: ChipSpec, beat: data.View) -> data.View:
    framing = Signal(flit_layout(spec)["framing"].shape)
    m.d.comb += framing.size.eq(beat.request.size)
    m.d.comb += framing.ends_row.eq(beat.ends_row)
    m.d.comb += framing.last.eq(beat.last)
    return framing


def _stop_for(m: Module, fault: data.View, stop: Value, command: Value) -> None:
    with m.If(stop.any()):
        raise_fault(m, fault, stop, command)


class SendUnit(wiring.Component):
    """Reads rows from the SRAM, and gives them to a ring as flits. A command ends when its last flit is taken.

    Latency is a `Walker`'s, `BEATS_LATENCY` and `BUFFERED_READ_LATENCY`. Throughput is one flit a cycle, also from one
    command to the next.

    Members
    -------
    unit : In(`UNIT`)
    rows : Out(`read_port`)
    rings : Out(`outlet`), for each of the chip's rings.
    undelivered : Out. A bit for each of those: a flit of this program is on offer, or has not arrived.
    fault : Out. Such a flit never will.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "unit": In(UNIT),
                "rows": Out(read_port(spec, spec.message_bytes)),
                "rings": Out(outlet(spec)).array(len(spec.rings)),
                "undelivered": Out(len(spec.rings)),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        beats = _list_beats(m, spec, self.unit.order)
        framing = _framing_of(m, spec, beats.payload)
        tag = data.StructLayout({"framing": framing.shape(), "ring": 1, "command": spec.count_bits})
        m.submodules.read = read = BufferedRead(spec, spec.message_bytes, tag)
        wiring.connect(m, read.port, wiring.flipped(self.rows))

        asked = read.i.payload
        m.d.comb += read.i.valid.eq(beats.valid)
        m.d.comb += beats.ready.eq(read.i.ready)
        m.d.comb += asked.request.eq(beats.payload.request)
        m.d.comb += asked.tag.framing.eq(framing)
        m.d.comb += asked.tag.ring.eq(beats.payload.tag.ring)
        m.d.comb += asked.tag.command.eq(beats.payload.request.command)

        flit = read.o.payload
        for ring, port, undelivered in zip(spec.rings, self.rings, self.undelivered, strict=True):
            name = ring.name.lower()
            has_sent = Signal(name=f"has_sent_to_{name}")  # A link may still hold flits of a program that stopped.
            sender = Signal(spec.count_bits, name=f"last_sender_to_{name}")
            is_under_way = has_sent & ~port.delivered
            m.d.comb += port.flits.valid.eq(read.o.valid & (flit.tag.ring == ring))
            m.d.comb += port.flits.payload.eq(Cat(flit.data, flit.tag.framing))
            m.d.comb += undelivered.eq(port.flits.valid | is_under_way)
            with m.If(transfers(port.flits)):
                m.d.sync += has_sent.eq(1)
                m.d.sync += sender.eq(flit.tag.command)
            with m.If(port.flits.valid):
                _stop_for(m, self.fault, port.stop, flit.tag.command)
            with m.Elif(is_under_way):
                _stop_for(m, self.fault, port.stop, sender)
        m.d.comb += read.o.ready.eq(Cat(transfers(port.flits) for port in self.rings).any())
        m.d.comb += self.unit.finish.eq(read.o.ready & flit.tag.framing.last)
        return m


class ReceiveUnit(wiring.Component):
    """Takes flits from a ring, and writes them to the SRAM as rows.

    It is ready a `Walker`'s latency and `BEATS_LATENCY` after a command. A flit takes `WRITE_LATENCY`, and throughput
    is one flit a cycle, also from one command to the next.

    Members
    -------
    unit : In(`UNIT`)
    rows : Out(`write_port`)
    rings : Out(`inlet`), for each of the chip's rings.
    fault : Out. A flit is not the one expected, and is never written. Or it will never come.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "unit": In(UNIT),
                "rows": Out(write_port(spec, spec.message_bytes)),
                "rings": Out(inlet(spec)).array(len(spec.rings)),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        beats = _list_beats(m, spec, self.unit.order)
        beat = beats.payload
        layout = data.StructLayout({"request": request_layout(spec), "data": len(self.rows.data), "last": 1})
        m.submodules.writes = writes = Skid(layout)

        ports = dict(zip(spec.rings, self.rings, strict=True))
        flit = flit_layout(spec)(select(beat.tag.ring, {ring: port.flits.payload for ring, port in ports.items()}))
        for ring, port in ports.items():
            m.d.comb += port.flits.ready.eq(beats.valid & (beat.tag.ring == ring) & writes.i.ready)
            with m.If(port.flits.ready & ~port.flits.valid):
                _stop_for(m, self.fault, port.stop, beat.request.command)
        m.d.comb += beats.ready.eq(Cat(transfers(port.flits) for port in self.rings).any())

        is_expected = flit.framing == _framing_of(m, spec, beat)
        with m.If(beats.ready & is_expected):
            m.d.comb += writes.i.valid.eq(1)
        with m.Elif(beats.ready):
            raise_fault(m, self.fault, Stop.MISMATCH, beat.request.command)
        m.d.comb += writes.i.payload.eq(Cat(beat.request, flit.data, beat.last))

        write = self.rows.request
        m.d.comb += write.valid.eq(writes.o.valid)
        m.d.comb += write.payload.eq(writes.o.payload.request)
        m.d.comb += self.rows.data.eq(writes.o.payload.data)
        m.d.comb += writes.o.ready.eq(write.ready)
        m.d.comb += self.unit.finish.eq(transfers(write) & writes.o.payload.last)
        return m


class Hop(wiring.Component):
    """Carries flits from one core to the next. A core that needs one whose program has ended gets a `MISMATCH`.

    Latency is `HOP_LATENCY` cycles, and throughput one flit a cycle. It holds `HOP_FLITS`.

    Members
    -------
    sender : In(`outlet`)
    receiver : In(`inlet`)
    sender_has_ended, receiver_has_ended : In
    """

    def __init__(self, spec: ChipSpec) -> None:
        ends = {"sender_has_ended": In(1), "receiver_has_ended": In(1)}
        super().__init__({"sender": In(outlet(spec)), "receiver": In(inlet(spec)), **ends})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.flits = flits = Skid(len(self.sender.flits.payload))
        wiring.connect(m, wiring.flipped(self.sender.flits), flits.i)
        wiring.connect(m, flits.o, wiring.flipped(self.receiver.flits))
        m.d.comb += self.sender.delivered.eq(~flits.o.valid)
        with m.If(self.receiver_has_ended):
            m.d.comb += self.sender.stop.eq(Stop.MISMATCH)
        with m.If(self.sender_has_ended):
            m.d.comb += self.receiver.stop.eq(Stop.MISMATCH)
        return m
