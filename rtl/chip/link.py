"""A core's link port, which carries flits to the next chip over a wire that may lose or damage them.

*Frames* go forward, each with a flit or empty, and *replies* come back. Both end with a CRC, and are dropped if it is
wrong. They hold running counts, so that any later one makes up for a lost one. Nothing is sent while neither end waits.

- **Credits.** A reply counts the flits that have left the receiver's buffer, and no flit is sent without room there.
- **Retry** is go-back-N. A frame has the number of its flit, or of the next. A receiver that sees a gap flips its
  `attempt`, and the sender goes back to the first flit that is missing, under that new `attempt`.
- **Time-outs.** An end that waits `asks` every few cycles, and the other answers, whatever its core does. So an empty
  frame also shows that the last flit was lost, and a busy neighbour is told from a dead link.
"""

from amaranth.hdl import Cat, Const, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec

from ..crc import CRC_BITS, crc
from ..fifo import Fifo
from ..logic import transfers
from ..ram import Ram
from .messages import flit_layout, inlet, outlet

SEND_LATENCY = 3
"""From taking a flit until its frame is on offer to the wire."""
RECEIVE_LATENCY = 1 + FIFO_LATENCY
"""From a frame's arrival until its flit is on offer."""
ACKNOWLEDGE_LATENCY = 5
"""From a frame's arrival until its flit counts as delivered, without the reply's time on the wire."""

_ASKING_PERIOD = 16


def _counts(spec: ChipSpec) -> int:
    """The bits of a count of flits. One more than an address tells a full buffer from an empty one."""
    return int(exact_log2(spec.link_window)) + 1


def _header_layout(spec: ChipSpec) -> data.StructLayout:
    return data.StructLayout({"has_flit": 1, "asks": 1, "is_down": 1, "attempt": 1, "number": _counts(spec)})


def frame_layout(spec: ChipSpec) -> data.StructLayout:
    """Without its CRC."""
    return data.StructLayout({"header": _header_layout(spec), "flit": flit_layout(spec)})


def reply_layout(spec: ChipSpec) -> data.StructLayout:
    """Without its CRC."""
    counts = _counts(spec)
    return data.StructLayout({"asks": 1, "is_down": 1, "attempt": 1, "received": counts, "freed": counts})


def wire_signature(spec: ChipSpec) -> wiring.Signature:
    """From one chip's `link_out` to the next one's `link_in`, which has no `ready`."""
    return wiring.Signature(
        {
            "frame": Out(frame_layout(spec).size + CRC_BITS),
            "frame_valid": Out(1),
            "reply": In(reply_layout(spec).size + CRC_BITS),
            "reply_valid": In(1),
        }
    )


def paced_wire_signature(spec: ChipSpec) -> wiring.Signature:
    """The sender's end, where a frame stays on offer until the wire is ready."""
    return wiring.Signature({**wire_signature(spec).members, "frame_ready": In(1)})


def _sealed(m: Module, name: str, word: Value) -> Value:
    bits = Signal(len(word), name=name)
    m.d.comb += bits.eq(word)
    return Cat(bits, crc(bits))


def _checked(m: Module, name: str, layout: data.Layout, word: Value, valid: Value) -> tuple[data.View, Value]:
    """What came over the wire, a cycle later, and whether it came and is whole."""
    fields = Signal(layout, name=name, reset_less=True)
    is_good = Signal(name=f"{name}_is_good")
    m.d.sync += is_good.eq(0)
    with m.If(valid):
        m.d.sync += fields.eq(word)
        m.d.sync += is_good.eq(crc(word[: layout.size]) == word[layout.size :])
    return fields, is_good


def _watch(m: Module, spec: ChipSpec, waits: Value, hears: Value) -> tuple[Value, Value]:
    """Returns whether it is time to ask, and whether the wait has lasted too long since it last `hears` good news."""
    pace = Signal(range(_ASKING_PERIOD))
    silence = Signal(exact_log2(spec.link_timeout) + 1)
    m.d.sync += pace.eq(Mux(waits, pace + 1, 0))
    m.d.sync += silence.eq(Mux(waits & ~hears, silence + 1, 0))
    return pace.all(), silence[-1]


def _report(m: Module, stop: Value, is_down: Value, has_timed_out: Value, death: Stop) -> None:
    with m.If(is_down):
        m.d.comb += stop.eq(Stop.LINK_DOWN)
    with m.Elif(has_timed_out):
        m.d.comb += stop.eq(death)


class _Sender(wiring.Component):
    """Keeps each flit until it is acknowledged. Latency is `SEND_LATENCY`, and throughput one flit a cycle."""

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        ends = {"core": In(outlet(spec)), "wire": Out(paced_wire_signature(spec))}
        super().__init__({**ends, "is_down": In(1), "retries": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, wire, flits = self.spec, self.wire, self.core.flits
        m.submodules.buffer = buffer = Ram(len(flits.payload), spec.link_window)
        taken = Signal(_counts(spec))
        sent = Signal.like(taken)  # It goes back for a retry.
        received = Signal.like(taken)  # These two are the receiver's counts.
        freed = Signal.like(taken)
        attempt = Signal()
        receiver_is_down = Signal()

        def has_room(ahead: Value, behind: Value) -> Value:
            return ~(ahead - behind)[len(taken) - 1]

        m.d.comb += flits.ready.eq(has_room(taken, received) & ~self.is_down)
        m.d.comb += self.core.delivered.eq(received == taken)
        m.d.comb += buffer.write.eq(transfers(flits))
        m.d.comb += buffer.write_address.eq(taken)
        m.d.comb += buffer.write_data.eq(flits.payload)
        with m.If(buffer.write):
            m.d.sync += taken.eq(taken + 1)

        # A receiver whose buffer is full has nothing to acknowledge, so there any reply is good news.
        reply, has_reply = _checked(m, "reply", reply_layout(spec), wire.reply, wire.reply_valid)
        waits = ~self.core.delivered & ~self.is_down
        is_good_news = (reply.received != received) | ~has_room(reply.received, reply.freed)
        must_ask, has_timed_out = _watch(m, spec, waits, has_reply & is_good_news)
        _report(m, self.core.stop, self.is_down | receiver_is_down, has_timed_out, Stop.DEAD_LINK_OUT)

        header = Signal(_header_layout(spec), reset_less=True)  # Beside the buffer's read register.
        has_header = Signal()
        owes_frame = Signal()
        has_flit = waits & (sent != taken) & has_room(sent, freed)
        advance = wire.frame_ready | ~wire.frame_valid
        m.d.comb += buffer.read.eq(advance & has_flit)
        m.d.comb += buffer.read_address.eq(sent)
        with m.If(advance):
            m.d.sync += has_header.eq(has_flit | owes_frame)
            m.d.sync += wire.frame_valid.eq(has_header)
        with m.If(advance & (has_flit | owes_frame)):
            m.d.sync += header.has_flit.eq(has_flit)
            m.d.sync += header.asks.eq(waits)
            m.d.sync += header.is_down.eq(self.is_down)
            m.d.sync += header.attempt.eq(attempt)
            m.d.sync += header.number.eq(sent)
            m.d.sync += sent.eq(sent + has_flit)
            m.d.sync += owes_frame.eq(0)
        with m.If(must_ask | (has_reply & reply.asks)):
            m.d.sync += owes_frame.eq(1)

        frame = _sealed(m, "frame", Cat(header, self._without_unused_bytes(header.has_flit, buffer.read_data)))
        with m.If(advance & has_header):
            m.d.sync += wire.frame.eq(frame)

        m.d.comb += self.retries.eq(has_reply & (reply.attempt != attempt))
        with m.If(has_reply):
            m.d.sync += received.eq(reply.received)
            m.d.sync += freed.eq(reply.freed)
            m.d.sync += attempt.eq(reply.attempt)
            m.d.sync += receiver_is_down.eq(reply.is_down)
        with m.If(self.retries):
            m.d.sync += sent.eq(reply.received)
        return m

    def _without_unused_bytes(self, has_flit: Value, bits: Value) -> Value:
        """They are zero, so that nothing else of the SRAM, and no X, reaches the wire or the CRC."""
        flit = flit_layout(self.spec)(bits)
        used = ((Const(1) << flit.framing.size) - 1)[: self.spec.message_bytes]
        return Mux(has_flit, Cat(flit.data & Cat(byte.replicate(8) for byte in used), flit.framing), 0)


class _Receiver(wiring.Component):
    """Queues the flits that come in their turn. Latency is `RECEIVE_LATENCY`, and throughput one flit a cycle."""

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        ends = {"core": In(inlet(spec)), "wire": In(wire_signature(spec))}
        super().__init__({**ends, "is_down": In(1), "unread": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, wire, flits = self.spec, self.wire, self.core.flits
        m.submodules.buffer = buffer = Fifo(len(flits.payload), spec.link_window)
        received = Signal(_counts(spec))
        freed = Signal.like(received)
        attempt = Signal()
        sender_is_down = Signal()

        frame, has_frame = _checked(m, "frame", frame_layout(spec), wire.frame, wire.frame_valid)
        header = frame.header
        is_in_turn = header.number == received
        m.d.comb += buffer.i.valid.eq(has_frame & header.has_flit & is_in_turn)
        m.d.comb += buffer.i.payload.eq(frame.flit)
        with m.If(has_frame):
            m.d.sync += received.eq(received + buffer.i.valid)
            m.d.sync += sender_is_down.eq(header.is_down)
            with m.If(~is_in_turn):  # The rest of that attempt's frames change nothing more.
                m.d.sync += attempt.eq(~header.attempt)

        m.d.comb += flits.valid.eq(buffer.o.valid & ~self.is_down)
        m.d.comb += flits.payload.eq(buffer.o.payload)
        m.d.comb += buffer.o.ready.eq(transfers(flits))
        m.d.comb += self.unread.eq(received != freed)
        with m.If(transfers(flits)):
            m.d.sync += freed.eq(freed + 1)

        waits = flits.ready & ~flits.valid & ~self.is_down
        must_ask, has_timed_out = _watch(m, spec, waits, has_frame)
        _report(m, self.core.stop, self.is_down | sender_is_down, has_timed_out, Stop.DEAD_LINK_IN)

        owes_reply = Signal()
        asks = Signal()
        reply = _sealed(m, "reply", Cat(asks, self.is_down, attempt, received, freed))
        m.d.sync += owes_reply.eq(must_ask | transfers(flits) | (has_frame & header.asks))
        m.d.sync += asks.eq(must_ask)
        m.d.sync += wire.reply_valid.eq(owes_reply)
        with m.If(owes_reply):
            m.d.sync += wire.reply.eq(reply)
        return m


class LinkPort(wiring.Component):
    """Both of a core's ends of the ring of chips. It outlives programs, so a neighbour may start earlier or end later.

    A flit takes `SEND_LATENCY`, the wire's latency and `RECEIVE_LATENCY`. Throughput is one flit a cycle each way, if
    the window covers the round trip.

    Members
    -------
    sender : In(`outlet`); receiver : In(`inlet`). The core's units.
    link_out : Out(`paced_wire_signature`). To the next chip.
    link_in : In(`wire_signature`). From the chip before.
    is_down : In. Carry no more flits, and say so to a neighbour that asks.
    clear : In. Forget all flits and counts, and be silent.
    retries : Out. The sender goes back.
    unread : Out. A flit has arrived that the core has not taken.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "sender": In(outlet(spec)),
                "receiver": In(inlet(spec)),
                "link_out": Out(paced_wire_signature(spec)),
                "link_in": In(wire_signature(spec)),
                "is_down": In(1),
                "clear": In(1),
                "retries": Out(1),
                "unread": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sender, receiver = _Sender(self.spec), _Receiver(self.spec)
        m.submodules.outgoing = ResetInserter(self.clear)(sender)
        m.submodules.incoming = ResetInserter(self.clear)(receiver)
        for end, core, wire in ((sender, self.sender, self.link_out), (receiver, self.receiver, self.link_in)):
            wiring.connect(m, wiring.flipped(core), end.core)
            wiring.connect(m, wiring.flipped(wire), end.wire)
            m.d.comb += end.is_down.eq(self.is_down | self.clear)
        m.d.comb += self.retries.eq(sender.retries)
        m.d.comb += self.unread.eq(receiver.unread)
        return m
