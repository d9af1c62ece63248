"""A lone core, as the host reaches it: a memory for each stream."""

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.delay import delayed
from macgrid.rtl.fifo import Skid
from macgrid.rtl.ram import Ram
from macgrid.rtl.tops import build
from macgrid.spec.design import Design

from .bus import BUS, answer
from .protocol import CONTROL, CORE_CONTROL, STREAMS, lanes_for


class Player(wiring.Component):
    """Sends the first `length` vectors that the host has written. Latency is 3 cycles, and throughput one a cycle.

    Members
    -------
    bus : In(`BUS`); start, length : In; o : Out(stream)
    """

    def __init__(self, width: int, depth: int) -> None:
        self.width, self.depth = width, depth
        members = {"bus": In(BUS), "start": In(1), "length": In(range(depth + 1))}
        super().__init__(members | {"o": Out(stream.Signature(width))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.skid = skid = Skid(self.width)
        wiring.connect(m, skid.o, wiring.flipped(self.o))
        bus, shift = self.bus, exact_log2(lanes_for(self.width))
        position, playing, reads = Signal(range(self.depth + 1), init=1), Signal(), Signal()
        address = Signal(range(self.depth))
        m.d.comb += reads.eq(playing & (skid.i.ready | ~skid.i.valid))
        m.d.sync += skid.i.valid.eq(reads | (skid.i.valid & ~skid.i.ready))
        with m.If(reads):
            m.d.sync += [address.eq(position), position.eq(position + 1), playing.eq(position != self.length)]
        with m.If(self.start):
            m.d.sync += [address.eq(0), position.eq(1), playing.eq(self.length != 0)]
        for lane, first in enumerate(range(0, self.width, 32)):
            part = skid.i.payload[first:][:32]
            m.submodules[f"lane{lane}"] = ram = Ram(len(part), self.depth, name=f"lane{lane}")
            m.d.comb += [
                ram.write.eq(bus.request & bus.write & (bus.offset[:shift] == lane)),
                [ram.write_address.eq(bus.offset[shift:]), ram.write_data.eq(bus.data)],
                [ram.read.eq(reads), ram.read_address.eq(address), part.eq(ram.read_data)],
            ]
        answer(m, bus, 0)
        return m


class Recorder(wiring.Component):
    """Keeps the vectors since the last `start` for the host to read, which takes 3 cycles. It takes one a cycle.

    Members
    -------
    bus : In(`BUS`); start : In; i : In(stream); count : Out
    """

    def __init__(self, width: int, depth: int) -> None:
        self.width, self.depth = width, depth
        members = {"bus": In(BUS), "start": In(1), "count": Out(range(depth + 1))}
        super().__init__(members | {"i": In(stream.Signature(width))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(self.width, self.depth)
        bus, shift = self.bus, exact_log2(lanes_for(self.width))
        m.d.comb += [
            [self.i.ready.eq(1), ram.write_data.eq(delayed(m, "vector", self.i.payload, 1))],
            [ram.write_address.eq(self.count), ram.read.eq(1), ram.read_address.eq(bus.offset[shift:])],
        ]
        m.d.sync += [ram.write.eq(self.i.valid), self.count.eq(self.count + ram.write)]
        with m.If(self.start):
            m.d.sync += self.count.eq(0)
        answer(m, bus, delayed(m, "read_data", ram.read_data, 1).word_select(bus.offset[:shift], 32), 3)
        return m


class HostedCore(wiring.Component):
    """Runs one job at a time from memories of `capacity` vectors, at the core's own speed after 3 cycles.

    A job has all its operands before it starts, so it ends even if the host goes away.

    Members
    -------
    control : In(`BUS`). The words of `CORE_CONTROL`, to write; a read gives `busy`.
    a, b, c, d : In(`BUS`). The streams' vectors. `targets` has all these by address.
    busy : Out. High from a start until the last result.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design, self.capacity = design, capacity
        super().__init__({name: In(BUS) for name in ("control", *STREAMS)} | {"busy": Out(1)})
        self.targets = {CONTROL: self.control} | {address: getattr(self, name) for name, address in STREAMS.items()}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        design, bus, start = self.design, self.control, Signal()
        core = build(design.hardware)
        m.submodules.dut = Separate(core, "core")

        side = self.capacity * max(design.rows, design.cols, design.array.tile_k)
        most = dict.fromkeys("mnk", side) | {"mode": len(design.modes) - 1} | dict.fromkeys(STREAMS, self.capacity)
        words = {name: Signal(most[name].bit_length(), name=f"control_{name}") for name in CORE_CONTROL}
        m.d.sync += start.eq(0)
        for offset, name in enumerate(CORE_CONTROL):
            with m.If(bus.request & bus.write & (bus.offset[:3] == offset)):
                m.d.sync += [words[name].eq(bus.data), start.eq(name == CORE_CONTROL[-1])]
        answer(m, bus, self.busy)
        m.d.comb += [core.job.payload[field].eq(words[field]) for field, _ in core.job.payload.shape()]
        m.d.sync += core.job.valid.eq(start | (core.job.valid & ~core.job.ready))

        for name, width in design.array.vector_bits.items():
            m.submodules[name] = player = Player(width, self.capacity)
            wiring.connect(m, wiring.flipped(getattr(self, name)), player.bus)
            wiring.connect(m, player.o, getattr(core, name))
            m.d.comb += [player.start.eq(start), player.length.eq(words[name])]
        m.submodules.d = recorder = Recorder(len(core.d.payload), self.capacity)
        wiring.connect(m, wiring.flipped(self.d), recorder.bus)
        wiring.connect(m, core.d, recorder.i)
        m.d.comb += recorder.start.eq(start)
        m.d.sync += self.busy.eq(start | (self.busy & (recorder.count != words["d"])))
        return m
