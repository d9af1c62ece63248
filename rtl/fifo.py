"""FIFOs."""

from amaranth.hdl import Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from .ram import Ram

SKID_LATENCY = 1


class Fifo(wiring.Component):
    """Holds at least `depth` words in a `Ram`. The writer makes sure of room, by credits or by construction.

    Latency is 2 cycles and throughput one word a cycle.

    Members
    -------
    i : In(stream that is always ready)
    o : Out(stream)
    """

    def __init__(self, width: int, depth: int) -> None:
        self.address_bits = max(1, ceil_log2(depth))
        super().__init__({"i": In(stream.Signature(width, always_ready=True)), "o": Out(stream.Signature(width))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(len(self.i.payload), 1 << self.address_bits)
        written = Signal(self.address_bits + 1)
        read = Signal(self.address_bits + 1)
        m.d.comb += [
            ram.write.eq(self.i.valid),
            ram.write_address.eq(written),
            ram.write_data.eq(self.i.payload),
            ram.read.eq((written != read) & (self.o.ready | ~self.o.valid)),
            ram.read_address.eq(read),
            self.o.payload.eq(ram.read_data),
        ]
        with m.If(ram.write):
            m.d.sync += written.eq(written + 1)
        with m.If(ram.read):
            m.d.sync += read.eq(read + 1)
        m.d.sync += self.o.valid.eq(ram.read | (self.o.valid & ~self.o.ready))
        return m


class Queue(wiring.Component):
    """A `Fifo` of exactly `depth` items that tells its writer when it is full. Latency and throughput are the same.

    Members
    -------
    i : In(stream); o : Out(stream)
    """

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self.depth = depth
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(len(Value.cast(self.i.payload)), self.depth)
        level = Signal(range(self.depth + 1))
        m.d.sync += level.eq(level + fifo.i.valid - (self.o.valid & self.o.ready))
        m.d.comb += [
            [self.i.ready.eq(level != self.depth), fifo.i.valid.eq(self.i.valid & self.i.ready)],
            [fifo.i.payload.eq(self.i.payload), self.o.payload.eq(fifo.o.payload)],
            [self.o.valid.eq(fifo.o.valid), fifo.o.ready.eq(self.o.ready)],
        ]
        return m


class Skid(wiring.Component):
    """Two registers that cut every path through a stream, `ready` too. Latency is 1 cycle, throughput one item a cycle.

    Members
    -------
    i : In(stream); o : Out(stream)
    """

    def __init__(self, shape: ShapeLike) -> None:
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        incoming = Value.cast(self.i.payload)
        spare = Signal(len(incoming), reset_less=True)
        current = Signal(len(incoming), reset_less=True)
        full = Signal()
        m.d.comb += [self.i.ready.eq(~full), self.o.payload.eq(current)]
        with m.If(~full):
            m.d.sync += [spare.eq(incoming), full.eq(self.i.valid)]
        with m.If(self.o.ready | ~self.o.valid):
            m.d.sync += [current.eq(Mux(full, spare, incoming)), self.o.valid.eq(full | self.i.valid), full.eq(0)]
        return m


def buffered(m: Module, name: str, source: stream.Interface) -> stream.Interface:
    """The stream after a `Skid`."""
    m.submodules[name] = skid = Skid(source.payload.shape())
    wiring.connect(m, source, skid.i)
    return skid.o
