"""Buffers for streams: a FIFO without back-pressure, one with it, a skid buffer, and a register that gathers words."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from .logic import at_most, tallied, transfers
from .ram import Ram

SKID_LATENCY = 1
SKID_DEPTH = 2


class Fifo(wiring.Component):
    """Holds at least `depth` words in a `Ram`. The writer makes sure of room, by credits or by construction.

    Latency is `FIFO_LATENCY` (2) cycles and throughput one word a cycle.

    Members
    -------
    i : In(stream that is always ready)
    o : Out(stream). Its payload is the RAM's read register.
    """

    def __init__(self, width: int, depth: int) -> None:
        self.address_bits = max(1, ceil_log2(depth))
        super().__init__({"i": In(stream.Signature(width, always_ready=True)), "o": Out(stream.Signature(width))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(len(self.i.payload), 1 << self.address_bits)

        # The pointers have a bit more than an address, which tells a full RAM from an empty one.
        write_pointer = Signal(self.address_bits + 1)
        read_pointer = Signal(self.address_bits + 1)

        m.d.comb += ram.write.eq(self.i.valid)
        m.d.comb += ram.write_address.eq(write_pointer)
        m.d.comb += ram.write_data.eq(self.i.payload)
        with m.If(ram.write):
            m.d.sync += write_pointer.eq(write_pointer + 1)

        has_unread_words = write_pointer != read_pointer
        output_free = self.o.ready | ~self.o.valid
        m.d.comb += ram.read.eq(has_unread_words & output_free)
        m.d.comb += ram.read_address.eq(read_pointer)
        with m.If(ram.read):
            m.d.sync += read_pointer.eq(read_pointer + 1)

        output_stalled = self.o.valid & ~self.o.ready
        m.d.comb += self.o.payload.eq(ram.read_data)
        m.d.sync += self.o.valid.eq(ram.read | output_stalled)
        return m


class Queue(wiring.Component):
    """A `Fifo` of exactly `depth` items, with back-pressure.

    Latency is `FIFO_LATENCY` (2) cycles and throughput one item a cycle.

    Members
    -------
    i : In(stream). It is ready unless the queue is full.
    o : Out(stream)
    """

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self.depth = depth
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(len(Value.cast(self.i.payload)), self.depth)

        level = Signal(range(self.depth + 1))  # The items that have entered and not left.
        do_push = fifo.i.valid
        do_pop = transfers(self.o)
        m.d.sync += level.eq(tallied(level, do_push, do_pop))

        m.d.comb += self.i.ready.eq(at_most(level, self.depth - 1))
        m.d.comb += fifo.i.valid.eq(transfers(self.i))
        m.d.comb += fifo.i.payload.eq(self.i.payload)

        m.d.comb += self.o.valid.eq(fifo.o.valid)
        m.d.comb += self.o.payload.eq(fifo.o.payload)
        m.d.comb += fifo.o.ready.eq(self.o.ready)
        return m


class Skid(wiring.Component):
    """A skid buffer: two registers that cut every combinational path through a stream, that of `ready` too.

    Latency is `SKID_LATENCY` cycles and throughput one item a cycle.

    Members
    -------
    i : In(stream). It is ready unless both registers hold an item.
    o : Out(stream)
    """

    def __init__(self, shape: ShapeLike) -> None:
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        incoming = Value.cast(self.i.payload)
        current = Signal(len(incoming), reset_less=True)  # The item at the output.
        spare = Signal(len(incoming), reset_less=True)  # Catches the item that arrives as the output stalls.
        full = Signal()  # `spare` holds an item.

        m.d.comb += self.i.ready.eq(~full)
        m.d.comb += self.o.payload.eq(current)

        output_free = self.o.ready | ~self.o.valid
        with m.If(~full):
            m.d.sync += spare.eq(incoming)
            m.d.sync += full.eq(self.i.valid)
        with m.If(output_free):
            m.d.sync += current.eq(Mux(full, spare, incoming))
            m.d.sync += self.o.valid.eq(full | self.i.valid)
            m.d.sync += full.eq(0)  # This overrides the assignment above.
        return m


class Gatherer(wiring.Component):
    """A register that collects `count` items, and gives them as one array. No combinational path runs through it.

    The array leaves 1 cycle after its last item came, and throughput is one array in `count` + 1 cycles.

    Members
    -------
    i : In(stream). It is ready unless the array is full.
    o : Out(stream of arrays)
    first : Out. The next item starts an array.
    """

    def __init__(self, shape: ShapeLike, count: int) -> None:
        self.count = count
        array = data.ArrayLayout(shape, count)
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(array)), "first": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        incoming = Value.cast(self.i.payload)
        items = [Signal(len(incoming), name=f"item{number}", reset_less=True) for number in range(self.count)]
        place = Signal(range(self.count))
        is_last = place == self.count - 1
        m.d.comb += self.i.ready.eq(~self.o.valid)
        m.d.comb += self.o.payload.eq(Cat(items))
        m.d.comb += self.first.eq(place == 0)
        with m.If(transfers(self.i)):
            m.d.sync += place.eq(Mux(is_last, 0, place + 1))
            m.d.sync += self.o.valid.eq(is_last)
            for number, item in enumerate(items):
                with m.If(place == number):
                    m.d.sync += item.eq(incoming)
        with m.Elif(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        return m


class Stages:
    """The registers of a pipeline that stalls as a whole, while its output `o` waits. It drives `o.valid`."""

    def __init__(self, m: Module, o: stream.Interface, valid: Value, latency: int) -> None:
        self._m = m
        self.advance = Signal(name="advance")
        filled = Signal(latency, name="filled")
        m.d.comb += self.advance.eq(o.ready | ~o.valid)
        m.d.comb += o.valid.eq(filled[-1])
        with m.If(self.advance):
            m.d.sync += filled.eq(Cat(valid, filled))

    def after(self, name: str, value: Any, stages: int = 1) -> Any:
        """A value or a view, so many stages later."""
        for stage in range(1, stages + 1):
            register = Signal(value.shape(), name=f"{name}_s{stage}", reset_less=True)
            with self._m.If(self.advance):
                self._m.d.sync += register.eq(value)
            value = register
        return value


def buffered(m: Module, name: str, source: stream.Interface) -> stream.Interface:
    """The stream after a `Skid`, whose instance gets this name."""
    m.submodules[name] = skid = Skid(source.payload.shape())
    wiring.connect(m, source, skid.i)
    return skid.o
