"""What loads and stores share: a move's rows, and the beats that carry each. Messages are cut into beats too."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import INDEX_BYTES, LOOPS, Mode, Move

from ..accelerator.loops import Loop
from ..fifo import Stages
from ..logic import at_most, transfers
from .layouts import FAULT, ORDER, command_in, raise_fault
from .ports import BufferedRead, address_bits, read_port, request_layout
from .walker import Walker, set_path, set_sizes

BEATS_LATENCY = 2

_INDEXING = data.StructLayout({"is_indexed": 1, "step": 32, "limit": 32})


def move_tag(spec: ChipSpec) -> data.StructLayout:
    """A scalar's row is a fill of one beat, whose pattern is its index."""
    return data.StructLayout({"is_fill": 1, "pattern": 32, "is_scalar": int(Mode.SCALAR in spec.move_modes)})


def row_layout(spec: ChipSpec, tag: data.Layout) -> data.StructLayout:
    return data.StructLayout(
        {
            "memory": spec.memory_address_bits,
            "sram": address_bits(spec),
            "size": spec.count_bits,
            "tag": tag,
            "last": 1,  # Of its command.
            "command": spec.count_bits,
        }
    )


def index_ports(spec: ChipSpec) -> dict[str, wiring.Member]:
    return {"indices": Out(read_port(spec, INDEX_BYTES))} if Mode.INDEXED in spec.move_modes else {}


class Rows(wiring.Component):
    """Lists the rows of each move. An indexed row's address in memory has its index added.

    Latency is a `Walker`'s, and a `BufferedRead`'s too on a chip with indexed moves. Throughput is one
    row a cycle.

    Members
    -------
    order : In(stream of `ORDER`)
    o : Out(stream of `row_layout`)
    indices : Out(`read_port`). Only on such a chip.
    fault : Out. An index is out of range. Its row never leaves.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        members = {"order": In(stream.Signature(ORDER)), "o": Out(stream.Signature(row_layout(spec, move_tag(spec))))}
        super().__init__(members | index_ports(spec) | {"fault": Out(FAULT)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        widths = {"memory": spec.memory_address_bits, "sram": address_bits(spec), "index": address_bits(spec)}
        tag = data.StructLayout({"row": self.o.payload.shape(), "indexing": _INDEXING})
        m.submodules.walker = walker = Walker([Loop(spec.most_count, 1)] * LOOPS, widths, tag)

        move, walk = command_in(self.order.payload, Move), walker.i.payload
        m.d.comb += walker.i.valid.eq(self.order.valid)
        m.d.comb += self.order.ready.eq(walker.i.ready)
        set_sizes(m, walk, list(move.counts))
        for name in widths:
            set_path(m, walk.paths[name], move[name], move[f"{name}_strides"])
        is_scalar = (move.mode == Mode.SCALAR) & (Mode.SCALAR in spec.move_modes)
        m.d.comb += walk.tag.row.size.eq(Mux(is_scalar, 1, move.size))
        m.d.comb += walk.tag.row.tag.is_fill.eq((move.mode == Mode.FILL) | is_scalar)
        m.d.comb += walk.tag.row.tag.pattern.eq(move.pattern)
        m.d.comb += walk.tag.row.tag.is_scalar.eq(is_scalar)
        m.d.comb += walk.tag.row.command.eq(self.order.payload.number)
        m.d.comb += walk.tag.indexing.is_indexed.eq(move.mode == Mode.INDEXED)
        m.d.comb += walk.tag.indexing.step.eq(move.index_step)
        m.d.comb += walk.tag.indexing.limit.eq(move.index_limit)

        step = walker.o.payload
        row = Signal(self.o.payload.shape())
        m.d.comb += row.eq(step.tag.row)
        m.d.comb += row.memory.eq(step.addresses.memory)
        with m.If(step.tag.row.tag.is_fill):  # Its pattern starts with a beat.
            m.d.comb += row.memory[: exact_log2(spec.bus_bytes)].eq(0)
        m.d.comb += row.sram.eq(step.addresses.sram)
        m.d.comb += row.last.eq(step.last)
        if index_ports(spec):
            self._add_indices(m, walker.o, row, self.o)
        else:
            m.d.comb += self.o.valid.eq(walker.o.valid)
            m.d.comb += self.o.payload.eq(row)
            m.d.comb += walker.o.ready.eq(self.o.ready)
        return m

    def _add_indices(self, m: Module, steps: stream.Interface, plain_row: data.View, rows: stream.Interface) -> None:
        """Every row passes the read of its index, so that all keep their order. Most read no bytes."""
        step = steps.payload
        m.submodules.index_read = read = BufferedRead(self.spec, INDEX_BYTES, step.tag.shape())
        wiring.connect(m, read.port, wiring.flipped(self.indices))
        asked = read.i.payload
        m.d.comb += read.i.valid.eq(steps.valid)
        m.d.comb += steps.ready.eq(read.i.ready)
        m.d.comb += asked.request.address.eq(step.addresses.index)
        m.d.comb += asked.request.size.eq(Mux(step.tag.indexing.is_indexed | plain_row.tag.is_scalar, INDEX_BYTES, 0))
        m.d.comb += asked.request.command.eq(plain_row.command)
        m.d.comb += asked.tag.row.eq(plain_row)
        m.d.comb += asked.tag.indexing.eq(step.tag.indexing)

        answer = read.o.payload
        index, row, indexing = answer.data, answer.tag.row, answer.tag.indexing
        is_out_of_range = indexing.is_indexed & (index >= indexing.limit)
        m.d.comb += rows.valid.eq(read.o.valid & ~is_out_of_range)
        m.d.comb += read.o.ready.eq(transfers(rows))
        m.d.comb += rows.payload.eq(row)
        with m.If(indexing.is_indexed):
            m.d.comb += rows.payload.memory.eq(row.memory + index * indexing.step)
        with m.If(row.tag.is_scalar):
            m.d.comb += rows.payload.tag.pattern.eq(index)
        with m.If(read.o.valid & is_out_of_range):
            raise_fault(m, self.fault, Stop.INDEX_RANGE, row.command)


class Beats(wiring.Component):
    """Cuts rows at each address in memory that is a multiple of `beat_bytes`.

    Latency is `BEATS_LATENCY` cycles, and throughput one beat a cycle, also from one row to the next.

    Members
    -------
    i : In(stream of `row_layout`)
    o : Out(stream). The `request` names the bytes of the SRAM that a beat carries, and where they lie in it. The
        row's `tag` comes with each. A beat `ends_row`, and may be the `last` of its command.
    """

    def __init__(self, spec: ChipSpec, beat_bytes: int, tag: data.Layout) -> None:
        self.beat_bytes = beat_bytes
        beat = data.StructLayout({"request": request_layout(spec), "tag": tag, "ends_row": 1, "last": 1})
        super().__init__({"i": In(stream.Signature(row_layout(spec, tag))), "o": Out(stream.Signature(beat))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat = self.o.payload
        offset_bits = exact_log2(self.beat_bytes)
        rest = Signal(self.i.payload.shape(), reset_less=True)  # Its `sram` is the current beat's.
        skip = Signal(offset_bits, reset_less=True)
        last_byte = Signal(len(rest.size) + 1, reset_less=True)  # Of the row, from the start of the current beat.
        ends_row = Signal(reset_less=True)

        m.d.comb += beat.request.address.eq(rest.sram)
        m.d.comb += beat.request.size.eq(Mux(ends_row, last_byte[:offset_bits], self.beat_bytes - 1) + 1 - skip)
        m.d.comb += beat.request.skip.eq(skip)
        m.d.comb += beat.request.command.eq(rest.command)
        m.d.comb += beat.tag.eq(rest.tag)
        m.d.comb += beat.ends_row.eq(ends_row)
        m.d.comb += beat.last.eq(rest.last & ends_row)

        # Rows come from a block RAM, which leaves no time for an adder.
        rows = stream.Signature(0).create(path=("row",))
        stages = Stages(m, rows, self.i.valid, 1)
        row = stages.after("row", self.i.payload)
        m.d.comb += self.i.ready.eq(stages.advance)

        m.d.comb += rows.ready.eq(~self.o.valid | (self.o.ready & ends_row))
        with m.If(rows.ready):
            m.d.sync += self.o.valid.eq(rows.valid)
        with m.If(transfers(rows)):
            m.d.sync += rest.eq(row)
            m.d.sync += skip.eq(row.memory)
            m.d.sync += last_byte.eq(row.size + (row.memory[:offset_bits] - 1))
            m.d.sync += ends_row.eq(at_most(row.size, (self.beat_bytes - row.memory[:offset_bits])[: offset_bits + 1]))
        with m.Elif(transfers(self.o)):
            m.d.sync += rest.sram.eq(rest.sram + ~skip + 1)
            m.d.sync += last_byte.eq(last_byte - self.beat_bytes)
            m.d.sync += ends_row.eq(at_most(last_byte, 2 * self.beat_bytes - 1))
            m.d.sync += skip.eq(0)
        return m
