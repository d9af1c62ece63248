"""Unrolls the vector unit's commands into single operations."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import STRIP_ROWS, ChipSpec
from macgrid.spec.commands import (
    KINDS,
    ROUTINE_SLOTS,
    STREAMS,
    Define,
    Instruction,
    Origin,
    Vector,
    Width,
)

from ..accelerator.loops import Loop
from ..chip import walker
from ..chip.layouts import ORDER, command_in, record_layout
from ..chip.ports import address_bits, request_layout
from ..chip.walker import ONCE, Walker, set_path, set_sizes
from ..fifo import Gatherer, Stages
from ..logic import at_most, least
from ..ram import Ram

_STAGES = 4
LATENCY = walker.LATENCY + 1 + _STAGES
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
            "load_is_signed": 1,
            "store_width": _WIDTH_BITS,
            "store": request_layout(spec),
        }
    )


class Sequencer(wiring.Component):
    """Holds the routines, and lists a command's operations::

        for each plane:
            for each strip of up to STRIP_ROWS rows:
                for each instruction, the body's once for each vector of a row:
                    for each row of the strip:

    Latency is `LATENCY` cycles, and throughput one operation a cycle, with a cycle between two strips. A `Define` takes
    a cycle for each instruction.

    Members
    -------
    order : In(stream of `ORDER`). The next may come only when this one's operations have left.
    o : Out(stream). The `request` for the operation's load, which may have no bytes, and the operation as its `tag`.
    defined : Out. A `Define` ends.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        output = data.StructLayout({"request": request_layout(spec), "tag": operation_layout(spec)})
        super().__init__({"order": In(stream.Signature(ORDER)), "o": Out(stream.Signature(output)), "defined": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        m.submodules.routines = routines = Ram(INSTRUCTION.size, ROUTINE_SLOTS, name="routines")
        loops = (Loop(spec.most_count, 1), Loop(spec.most_count, STRIP_ROWS), ONCE)
        m.submodules.strips = strips = Walker(loops, dict.fromkeys(_NAMES, address_bits(spec)), tag=0)
        current = Signal(ORDER, reset_less=True)
        is_define = self.order.payload.prefix.kind == KINDS[Define]
        m.d.comb += self.order.ready.eq(1)
        with m.If(self.order.valid):
            m.d.sync += current.eq(self.order.payload)

        vector, walk = command_in(self.order.payload, Vector, spec), strips.i.payload
        m.d.comb += strips.i.valid.eq(self.order.valid & ~is_define)
        set_sizes(m, walk, (vector.planes, vector.rows, 1))
        for name, each in zip(_NAMES, vector.streams, strict=True):
            set_path(m, walk.paths[name], each.address, (each.strides[0], STRIP_ROWS * each.strides[1], 0))

        self._define(m, routines, command_in(current, Define), self.order.valid & is_define)
        self._unroll(m, routines, current, self._hold_strip(m, strips.o))
        return m

    def _hold_strip(self, m: Module, steps: stream.Interface) -> stream.Interface:
        """A register, which keeps the end of a strip away from the walker's many adders."""
        step = steps.payload
        layout = data.StructLayout({"addresses": step.addresses.shape(), "last_row": range(STRIP_ROWS), "last": 1})
        m.submodules.strip = strip = Gatherer(layout, 1)
        m.d.comb += strip.i.valid.eq(steps.valid)
        m.d.comb += strip.i.payload.addresses.eq(step.addresses)
        m.d.comb += strip.i.payload.last_row.eq(least(step.left.middle, STRIP_ROWS) - 1)
        m.d.comb += strip.i.payload.last.eq(step.last)
        m.d.comb += steps.ready.eq(strip.i.ready)
        return strip.o

    def _define(self, m: Module, routines: Ram, define: data.View, start: Value) -> None:
        written = Signal(range(self.spec.instructions_per_define))
        m.d.comb += routines.write_address.eq(define.slot + written)
        m.d.comb += routines.write_data.eq(define.instructions[: self.spec.instructions_per_define][written])
        m.d.comb += self.defined.eq(routines.write & (written + 1 == define.count))
        with m.If(start):
            m.d.sync += routines.write.eq(1)
            m.d.sync += written.eq(0)
        with m.Elif(routines.write):
            m.d.sync += routines.write.eq(~self.defined)
            m.d.sync += written.eq(written + 1)

    def _unroll(self, m: Module, routines: Ram, current: data.View, strips: stream.Interface) -> None:
        """The first stage reads the instruction, and the others locate its streams."""
        spec, lanes = self.spec, self.spec.lanes
        vector, first = (command_in(order, Vector, spec) for order in (current, self.order.payload))
        strip = strips.payload[0]
        slot = Signal.like(vector.prologue, reset_less=True)
        next_slot = Signal.like(slot, name="next_slot")
        columns_left = Signal.like(vector.columns, reset_less=True)
        column = Signal(spec.count_bits)
        row = Signal(range(STRIP_ROWS))

        in_body = (slot >= vector.body) & (slot < vector.epilogue)
        ends_instruction = row == strip.last_row
        repeats_body = (vector.body != vector.epilogue) & (next_slot == vector.epilogue) & ~at_most(columns_left, lanes)
        ends_strip = ~repeats_body & (next_slot == vector.end)

        def go_to(target: Value) -> list[object]:
            return [slot.eq(target), next_slot.eq(target + 1)]

        stages = Stages(m, self.o, strips.valid, _STAGES)
        do_step = strips.valid & stages.advance
        m.d.comb += routines.read.eq(do_step)
        m.d.comb += routines.read_address.eq(slot)
        m.d.comb += strips.ready.eq(stages.advance & ends_instruction & ends_strip)
        with m.If(self.order.valid):
            m.d.sync += go_to(first.prologue)
            m.d.sync += columns_left.eq(first.columns)
        with m.Elif(do_step):
            m.d.sync += row.eq(Mux(ends_instruction, 0, row + 1))
            with m.If(ends_instruction & ends_strip):
                m.d.sync += go_to(vector.prologue)
                m.d.sync += columns_left.eq(vector.columns)
                m.d.sync += column.eq(0)
            with m.Elif(ends_instruction & repeats_body):
                m.d.sync += go_to(vector.body)
                m.d.sync += columns_left.eq(columns_left - lanes)
                m.d.sync += column.eq(column + lanes)
            with m.Elif(ends_instruction):
                m.d.sync += go_to(next_slot)

        position = Signal(position_layout(spec))
        m.d.comb += position.row.eq(row)
        m.d.comb += position.rows.eq(strip.last_row + 1)
        m.d.comb += position.in_body.eq(in_body)
        m.d.comb += position.live.eq(Mux(in_body, least(columns_left, lanes), lanes))
        m.d.comb += position.last.eq(ends_instruction & ends_strip & strip.last)

        # A suffix _N means N stages in.
        instruction_2 = stages.after("instruction", INSTRUCTION(routines.read_data))
        position_2 = stages.after("position", position, 2)
        column_2 = stages.after("column", Mux(in_body, column, 0), 2)
        strip_addresses_2 = stages.after("strip_addresses", strip.addresses, 2)
        position_3 = stages.after("late_position", position_2)
        column_3 = stages.after("late_column", column_2)

        def locate(name: str, request: data.View, number_2: Value, is_used_2: Value) -> data.View:
            """Fill in the request for this row of a stream, and return the stream."""
            stream_3 = stages.after(f"{name}_stream", vector.streams[number_2])
            strip_3 = stages.after(f"{name}_strip", Array(strip_addresses_2[each] for each in _NAMES)[number_2])
            nibbles_3 = Mux(position_3.in_body, position_3.live, 1) << stream_3.width
            size_3 = Mux(stages.after(f"{name}s", is_used_2), (nibbles_3 + 1)[1:], 0)
            first_row_4 = stages.after(f"{name}_first_row", strip_3 + (column_3 << stream_3.width)[1:])
            m.d.comb += request.address.eq(
                first_row_4 + stages.after(f"{name}_row", position_3.row * stream_3.strides[1])
            )
            m.d.comb += request.size.eq(stages.after(f"{name}_size", size_3))
            m.d.comb += request.command.eq(current.number)
            return stages.after(f"late_{name}_stream", stream_3)

        operation = self.o.payload.tag
        loaded = locate("load", self.o.payload.request, instruction_2.load, loads(instruction_2))
        stored = locate("store", operation.store, instruction_2.store, instruction_2.stores)
        m.d.comb += operation.instruction.eq(stages.after("late_instruction", instruction_2, 2))
        m.d.comb += operation.position.eq(stages.after("last_position", position_3))
        m.d.comb += operation.load_width.eq(loaded.width)
        m.d.comb += operation.load_is_signed.eq(loaded.signed)
        m.d.comb += operation.store_width.eq(stored.width)


def loads(instruction: data.View) -> Value:
    return Cat(source.origin == Origin.STREAM for source in instruction.sources).any()
