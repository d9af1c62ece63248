"""Unrolls the vector unit's commands into single operations."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import STRIP_ROWS, ChipSpec
from macgrid.spec.commands import (
    COUNT_BITS,
    INSTRUCTIONS_PER_DEFINE,
    KINDS,
    ROUTINE_SLOTS,
    STREAMS,
    Define,
    Instruction,
    Origin,
    Vector,
    Width,
)

from ..chip import walker
from ..chip.layouts import ORDER, command_in, record_layout
from ..chip.ports import ADDRESS_BITS, REQUEST
from ..chip.walker import Walker, set_path, set_sizes
from ..logic import least, transfers
from ..ram import Ram

LATENCY = walker.LATENCY + 1
INSTRUCTION = record_layout(Instruction)
_WIDTH_BITS = max(Width).bit_length()
_NAMES = [f"stream{number}" for number in range(STREAMS)]


def position_layout(spec: ChipSpec) -> data.StructLayout:
    return data.StructLayout(
        {
            "row": range(STRIP_ROWS),
            "rows": range(STRIP_ROWS + 1),  # In this strip.
            "in_body": 1,
            "live": range(spec.lanes + 1),  # The lanes whose registers change.
            "last": 1,  # Of the command.
        }
    )


def operation_layout(spec: ChipSpec) -> data.StructLayout:
    """An instruction on one row. Its `store` has no bytes if it stores nothing."""
    return data.StructLayout(
        {
            "instruction": INSTRUCTION,
            "position": position_layout(spec),
            "load_width": _WIDTH_BITS,
            "store_width": _WIDTH_BITS,
            "store": REQUEST,
        }
    )


class Sequencer(wiring.Component):
    """Holds the routines, and lists a command's operations::

        for each plane:
            for each strip of up to STRIP_ROWS rows:
                for each instruction, the body's once for each vector of a row:
                    for each row of the strip:

    Latency is `LATENCY` cycles, and throughput one operation a cycle. A `Define` takes a cycle for each instruction.

    Members
    -------
    order : In(stream of `ORDER`). The next may come only when this one's operations have left.
    o : Out(stream). The `request` for the operation's load, which may have no bytes, and the operation as its `tag`.
    defined : Out. A `Define` ends.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        output = data.StructLayout({"request": REQUEST, "tag": operation_layout(spec)})
        super().__init__({"order": In(stream.Signature(ORDER)), "o": Out(stream.Signature(output)), "defined": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.routines = routines = Ram(INSTRUCTION.size, ROUTINE_SLOTS, name="routines")
        m.submodules.strips = strips = Walker((1, STRIP_ROWS, 1), dict.fromkeys(_NAMES, ADDRESS_BITS), tag=0)
        current = Signal(ORDER, reset_less=True)
        is_define = self.order.payload.prefix.kind == KINDS[Define]
        m.d.comb += self.order.ready.eq(1)
        with m.If(self.order.valid):
            m.d.sync += current.eq(self.order.payload)

        vector, walk = command_in(self.order.payload, Vector), strips.i.payload
        m.d.comb += strips.i.valid.eq(self.order.valid & ~is_define)
        set_sizes(m, walk, (vector.planes, vector.rows, 1))
        for name, each in zip(_NAMES, vector.streams, strict=True):
            set_path(m, walk.paths[name], each.address, (each.strides[0], STRIP_ROWS * each.strides[1], 0))

        self._define(m, routines, command_in(current, Define), self.order.valid & is_define)
        self._unroll(m, routines, current, strips.o)
        return m

    def _define(self, m: Module, routines: Ram, define: data.View, start: Value) -> None:
        written = Signal(range(INSTRUCTIONS_PER_DEFINE + 1))
        m.d.comb += routines.write_address.eq(define.slot + written)
        m.d.comb += routines.write_data.eq(define.instructions[written])
        m.d.comb += self.defined.eq(routines.write & (written + 1 == define.count))
        with m.If(start):
            m.d.sync += routines.write.eq(1)
            m.d.sync += written.eq(0)
        with m.Elif(routines.write):
            m.d.sync += routines.write.eq(~self.defined)
            m.d.sync += written.eq(written + 1)

    def _unroll(self, m: Module, routines: Ram, current: data.View, strips: stream.Interface) -> None:
        lanes = self.spec.lanes
        vector = command_in(current, Vector)
        step = Signal(range(ROUTINE_SLOTS))  # The current instruction, counted from the routine's first.
        column = Signal(COUNT_BITS)
        row = Signal(range(STRIP_ROWS))

        slot = vector.prologue + step
        rows = least(strips.payload.left.middle, STRIP_ROWS)
        columns_left = (vector.columns - column)[:COUNT_BITS]
        in_body = (slot >= vector.body) & (slot < vector.epilogue)
        ends_instruction = row + 1 == rows
        repeats_body = in_body & (slot + 1 == vector.epilogue) & (columns_left > lanes)
        ends_strip = ends_instruction & ~repeats_body & (slot + 1 == vector.end)

        output_free = self.o.ready | ~self.o.valid
        do_step = routines.read
        m.d.comb += do_step.eq(strips.valid & output_free)
        m.d.comb += routines.read_address.eq(slot)
        m.d.comb += strips.ready.eq(do_step & ends_strip)
        with m.If(do_step):
            m.d.sync += row.eq(Mux(ends_instruction, 0, row + 1))
            with m.If(ends_strip):
                m.d.sync += step.eq(0)
                m.d.sync += column.eq(0)
            with m.Elif(ends_instruction & repeats_body):
                m.d.sync += step.eq(vector.body - vector.prologue)
                m.d.sync += column.eq(column + lanes)
            with m.Elif(ends_instruction):
                m.d.sync += step.eq(step + 1)

        # While the instruction is read, what goes with it waits here.
        position = Signal(position_layout(self.spec), reset_less=True)
        first_column = Signal(COUNT_BITS, reset_less=True)
        strip_addresses = Signal(strips.payload.addresses.shape(), reset_less=True)
        m.d.sync += self.o.valid.eq(do_step | ~output_free)
        with m.If(do_step):
            m.d.sync += position.row.eq(row)
            m.d.sync += position.rows.eq(rows)
            m.d.sync += position.in_body.eq(in_body)
            m.d.sync += position.live.eq(Mux(in_body, least(columns_left, lanes), lanes))
            m.d.sync += position.last.eq(transfers(strips) & strips.payload.last)
            m.d.sync += first_column.eq(Mux(in_body, column, 0))
            m.d.sync += strip_addresses.eq(strips.payload.addresses)

        def locate(request: data.View, number: Value, is_used: Value) -> Value:
            """Fill in the request for this row of a stream, and return the stream's width."""
            chosen = vector.streams[number]
            strip_address = Array(strip_addresses[name] for name in _NAMES)[number]
            nibbles = Mux(position.in_body, position.live, 1) << chosen.width
            row_address = strip_address + position.row * chosen.strides[1]
            m.d.comb += request.address.eq(row_address + (first_column << chosen.width)[1:])
            m.d.comb += request.size.eq(Mux(is_used, (nibbles + 1)[1:], 0))
            m.d.comb += request.command.eq(current.number)
            return chosen.width

        instruction, operation = INSTRUCTION(routines.read_data), self.o.payload.tag
        m.d.comb += operation.instruction.eq(instruction)
        m.d.comb += operation.position.eq(position)
        m.d.comb += operation.load_width.eq(locate(self.o.payload.request, instruction.load, loads(instruction)))
        m.d.comb += operation.store_width.eq(locate(operation.store, instruction.store, instruction.stores))


def loads(instruction: data.View) -> Value:
    return Cat(source.origin == Origin.STREAM for source in instruction.sources).any()
