"""What loads and stores share: a move's rows, and the beats of the bus that carry each."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_registers import Stop
from macgrid.spec.commands import COUNT_BITS, INDEX_BYTES, MEMORY_ADDRESS_BITS, Mode, Move

from ..fifo import SKID_LATENCY, Skid
from ..logic import transfers
from . import walker
from .layouts import FAULT, ORDER, command_in, raise_fault
from .ports import ADDRESS_BITS, BUFFERED_READ_LATENCY, REQUEST, BufferedRead, read_port
from .walker import Walker, set_path, set_sizes

ROWS_LATENCY = walker.LATENCY + BUFFERED_READ_LATENCY + SKID_LATENCY
BEATS_LATENCY = 1

ROW = data.StructLayout(
    {
        "memory": MEMORY_ADDRESS_BITS,
        "sram": ADDRESS_BITS,
        "size": COUNT_BITS,
        "is_fill": 1,
        "pattern": 32,
        "last": 1,  # Of its command.
        "command": COUNT_BITS,
    }
)
BEAT = data.StructLayout({"request": REQUEST, "is_fill": 1, "pattern": 32, "last": 1})
"""The `request` names the bytes of the SRAM that this beat carries, and where they lie in it."""

_INDEXING = data.StructLayout({"is_indexed": 1, "step": 32, "limit": 32})
_TAG = data.StructLayout({"row": ROW, "indexing": _INDEXING})


class Rows(wiring.Component):
    """Lists the rows of each move. An indexed row's address in memory has its index added.

    Latency is `ROWS_LATENCY` cycles, and throughput one row a cycle.

    Members
    -------
    order : In(stream of `ORDER`)
    o : Out(stream of `ROW`)
    indices : Out(`read_port`)
    fault : Out. An index is out of range. Its row never leaves.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "order": In(stream.Signature(ORDER)),
                "o": Out(stream.Signature(ROW)),
                "indices": Out(read_port(INDEX_BYTES)),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        address_bits = {"memory": MEMORY_ADDRESS_BITS, "sram": ADDRESS_BITS, "index": ADDRESS_BITS}
        m.submodules.walker = rows = Walker((1, 1, 1), address_bits, _TAG)
        m.submodules.index_read = index_read = BufferedRead(INDEX_BYTES, _TAG)
        m.submodules.skid = skid = Skid(ROW)
        wiring.connect(m, index_read.port, wiring.flipped(self.indices))
        wiring.connect(m, skid.o, wiring.flipped(self.o))

        move, walk = command_in(self.order.payload, Move), rows.i.payload
        m.d.comb += rows.i.valid.eq(self.order.valid)
        m.d.comb += self.order.ready.eq(rows.i.ready)
        set_sizes(m, walk, list(move.counts))
        for name in address_bits:
            set_path(m, walk.paths[name], move[name], move[f"{name}_strides"])
        m.d.comb += walk.tag.row.size.eq(move.size)
        m.d.comb += walk.tag.row.is_fill.eq(move.mode == Mode.FILL)
        m.d.comb += walk.tag.row.pattern.eq(move.pattern)
        m.d.comb += walk.tag.row.command.eq(self.order.payload.number)
        m.d.comb += walk.tag.indexing.is_indexed.eq(move.mode == Mode.INDEXED)
        m.d.comb += walk.tag.indexing.step.eq(move.index_step)
        m.d.comb += walk.tag.indexing.limit.eq(move.index_limit)

        # Every row passes the read of its index, so that all keep their order. Most read no bytes.
        step, asked = rows.o.payload, index_read.i.payload
        m.d.comb += index_read.i.valid.eq(rows.o.valid)
        m.d.comb += rows.o.ready.eq(index_read.i.ready)
        m.d.comb += asked.request.address.eq(step.addresses.index)
        m.d.comb += asked.request.size.eq(Mux(step.tag.indexing.is_indexed, INDEX_BYTES, 0))
        m.d.comb += asked.request.command.eq(step.tag.row.command)
        m.d.comb += asked.tag.eq(step.tag)
        m.d.comb += asked.tag.row.memory.eq(step.addresses.memory)
        m.d.comb += asked.tag.row.sram.eq(step.addresses.sram)
        m.d.comb += asked.tag.row.last.eq(step.last)

        index, row, indexing = (
            index_read.o.payload.data,
            index_read.o.payload.tag.row,
            index_read.o.payload.tag.indexing,
        )
        is_out_of_range = indexing.is_indexed & (index >= indexing.limit)
        m.d.comb += skid.i.valid.eq(index_read.o.valid & ~is_out_of_range)
        m.d.comb += index_read.o.ready.eq(transfers(skid.i))
        m.d.comb += skid.i.payload.eq(row)
        with m.If(indexing.is_indexed):
            m.d.comb += skid.i.payload.memory.eq(row.memory + index * indexing.step)
        with m.If(index_read.o.valid & is_out_of_range):
            raise_fault(m, self.fault, Stop.INDEX_RANGE, row.command)
        return m


class Beats(wiring.Component):
    """Cuts rows where the beats of the bus do. A fill is cut as if it began on a beat.

    Latency is `BEATS_LATENCY` cycles, and throughput one beat a cycle, also from one row to the next.

    Members
    -------
    i : In(stream of `ROW`)
    o : Out(stream of `BEAT`)
    """

    def __init__(self, bus_bytes: int) -> None:
        self.bus_bytes = bus_bytes
        super().__init__({"i": In(stream.Signature(ROW)), "o": Out(stream.Signature(BEAT))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat = self.o.payload
        rest = Signal(ROW, reset_less=True)  # What is left of the row, with the current beat.
        skip = Signal(range(self.bus_bytes), reset_less=True)

        room = self.bus_bytes - skip
        ends_row = rest.size <= room
        m.d.comb += beat.request.address.eq(rest.sram)
        m.d.comb += beat.request.size.eq(Mux(ends_row, rest.size, room))
        m.d.comb += beat.request.skip.eq(skip)
        m.d.comb += beat.request.command.eq(rest.command)
        m.d.comb += beat.is_fill.eq(rest.is_fill)
        m.d.comb += beat.pattern.eq(rest.pattern)
        m.d.comb += beat.last.eq(rest.last & ends_row)

        m.d.comb += self.i.ready.eq(~self.o.valid | (self.o.ready & ends_row))
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid)
        with m.If(transfers(self.i)):
            row = self.i.payload
            m.d.sync += rest.eq(row)
            m.d.sync += skip.eq(Mux(row.is_fill, 0, row.memory[: exact_log2(self.bus_bytes)]))
        with m.Elif(transfers(self.o)):
            m.d.sync += rest.sram.eq(rest.sram + room)
            m.d.sync += rest.size.eq(rest.size - room)
            m.d.sync += skip.eq(0)
        return m
