"""A lone core, as the host reaches it: a memory for each stream."""

from amaranth.hdl import Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.delay import delayed
from macgrid.rtl.fifo import Skid
from macgrid.rtl.ram import Ram
from macgrid.rtl.tops import build
from macgrid.spec.design import Design

from .bus import BUS, WORD_BITS, answer
from .protocol import CONTROL, CORE_CONTROL, STREAMS, lanes_for


def _lane_and_vector(offset: Value, width: int) -> tuple[Value, Value]:
    """Split a bus offset into a word (a *lane*) of a vector of `width` bits, and that vector's number."""
    lane_bits = exact_log2(lanes_for(width))
    return offset[:lane_bits], offset[lane_bits:]


class Player(wiring.Component):
    """Sends the vectors that the host has written. Latency is 3 cycles, and throughput one vector a cycle.

    Members
    -------
    bus : In(`BUS`). Writes the vectors, a word at a time.
    start : In. Start from the first vector.
    length : In. How many to send.
    o : Out(stream)
    """

    def __init__(self, width: int, depth: int) -> None:
        self.width = width
        self.depth = depth
        super().__init__(
            {"bus": In(BUS), "start": In(1), "length": In(range(depth + 1)), "o": Out(stream.Signature(width))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        m.submodules.skid = skid = Skid(self.width)
        wiring.connect(m, skid.o, wiring.flipped(self.o))

        playing = Signal()  # Some vectors are still to be read.
        address = Signal(range(self.depth))  # The next vector to read.
        next_address = Signal(range(self.depth + 1), init=1)
        do_read = Signal()
        output_free = skid.i.ready | ~skid.i.valid
        output_stalled = skid.i.valid & ~skid.i.ready
        m.d.comb += do_read.eq(playing & output_free)
        m.d.sync += skid.i.valid.eq(do_read | output_stalled)
        with m.If(do_read):
            m.d.sync += address.eq(next_address)
            m.d.sync += next_address.eq(next_address + 1)
            m.d.sync += playing.eq(next_address != self.length)
        with m.If(self.start):
            m.d.sync += address.eq(0)
            m.d.sync += next_address.eq(1)
            m.d.sync += playing.eq(self.length != 0)

        # Each lane has a RAM of its own, so that the host can write it alone.
        host_lane, host_vector = _lane_and_vector(bus.offset, self.width)
        for lane, first_bit in enumerate(range(0, self.width, WORD_BITS)):
            word = skid.i.payload[first_bit:][:WORD_BITS]
            m.submodules[f"lane{lane}"] = ram = Ram(len(word), self.depth, name=f"lane{lane}")
            m.d.comb += ram.write.eq(bus.request & bus.write & (host_lane == lane))
            m.d.comb += ram.write_address.eq(host_vector)
            m.d.comb += ram.write_data.eq(bus.data)
            m.d.comb += ram.read.eq(do_read)
            m.d.comb += ram.read_address.eq(address)
            m.d.comb += word.eq(ram.read_data)
        answer(m, bus, 0)
        return m


class Recorder(wiring.Component):
    """Keeps vectors for the host. Throughput is one vector a cycle, and the host's read takes 3 cycles.

    Members
    -------
    bus : In(`BUS`). Reads the vectors, a word at a time.
    start : In. Start again from the first address.
    count : Out. The vectors that have been kept since.
    i : In(stream). It is always ready.
    """

    def __init__(self, width: int, depth: int) -> None:
        self.width = width
        self.depth = depth
        super().__init__(
            {"bus": In(BUS), "start": In(1), "count": Out(range(depth + 1)), "i": In(stream.Signature(width))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(self.width, self.depth)

        # A vector is written in the cycle after its transfer.
        m.d.comb += self.i.ready.eq(1)
        m.d.sync += ram.write.eq(self.i.valid)
        m.d.comb += ram.write_data.eq(delayed(m, "vector", self.i.payload, 1))
        m.d.comb += ram.write_address.eq(self.count)
        m.d.sync += self.count.eq(self.count + ram.write)
        with m.If(self.start):
            m.d.sync += self.count.eq(0)

        host_lane, host_vector = _lane_and_vector(self.bus.offset, self.width)
        m.d.comb += ram.read.eq(1)
        m.d.comb += ram.read_address.eq(host_vector)
        read_data = delayed(m, "read_data", ram.read_data, 1)
        answer(m, self.bus, read_data.word_select(host_lane, WORD_BITS), latency=3)
        return m


class HostedCore(wiring.Component):
    """Runs one job at a time from memories of `capacity` vectors, at the core's own speed after 3 cycles.

    A job has all its operands before it starts, so it ends even if the host goes away.

    Members
    -------
    control : In(`BUS`). The words of `CORE_CONTROL`, to write; a read gives `busy`.
    a, b, c, d : In(`BUS`). The streams' vectors. `targets` has all these buses by address.
    busy : Out. High from a start until the last result.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design = design
        self.capacity = capacity
        buses = {name: In(BUS) for name in ("control", *STREAMS)}
        super().__init__({**buses, "busy": Out(1)})
        self.targets = {CONTROL: self.control}
        for name, address in STREAMS.items():
            self.targets[address] = getattr(self, name)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.control
        core = build(self.design.hardware)
        m.submodules.dut = Separate(core, "core")

        # The control registers. A write to the last one starts the job.
        control = {name: Signal(self._largest(name).bit_length(), name=f"control_{name}") for name in CORE_CONTROL}
        start = Signal()
        register_index = bus.offset[: exact_log2(len(CORE_CONTROL))]
        m.d.sync += start.eq(0)
        for index, name in enumerate(CORE_CONTROL):
            is_last_register = name == CORE_CONTROL[-1]
            with m.If(bus.request & bus.write & (register_index == index)):
                m.d.sync += control[name].eq(bus.data)
                m.d.sync += start.eq(is_last_register)
        answer(m, bus, self.busy)

        for field, _ in core.job.payload.shape():
            m.d.comb += core.job.payload[field].eq(control[field])
        job_waits = core.job.valid & ~core.job.ready
        m.d.sync += core.job.valid.eq(start | job_waits)

        for name, width in self.design.array.vector_bits.items():
            m.submodules[f"{name}_player"] = player = Player(width, self.capacity)
            wiring.connect(m, wiring.flipped(getattr(self, name)), player.bus)
            wiring.connect(m, player.o, getattr(core, name))
            m.d.comb += player.start.eq(start)
            m.d.comb += player.length.eq(control[name])

        m.submodules.d_recorder = recorder = Recorder(len(core.d.payload), self.capacity)
        wiring.connect(m, wiring.flipped(self.d), recorder.bus)
        wiring.connect(m, core.d, recorder.i)
        m.d.comb += recorder.start.eq(start)
        results_missing = recorder.count != control["d"]
        m.d.sync += self.busy.eq(start | (self.busy & results_missing))
        return m

    def _largest(self, register: str) -> int:
        """The largest value that one of `CORE_CONTROL` must hold."""
        design = self.design
        if register == "mode":
            return len(design.modes) - 1
        if register in STREAMS:
            return self.capacity
        return self.capacity * max(design.rows, design.cols, design.array.tile_k)  # M, N or K.
