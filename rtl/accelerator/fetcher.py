"""Turns each task into the rows of memory that it needs."""

from collections.abc import Sequence

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arrays import DIMENSION_BITS

from ..logic import select, transfers
from .addresses import row_offset
from .layouts import descriptor_layout, job_id_bits, task_layout
from .loops import LOOPS
from .operands import Need, Operand
from .reader import row_request_layout, unit_bits

CYCLES_TO_SKIP = 2
"""For an operand that needs nothing from memory: the states "reserve" and "next_operand"."""
CYCLES_TO_FETCH = 5
"""For any other operand: those two, and three to work out the address. Each row then takes one more."""

_NIBBLE = 4


class Fetcher(wiring.Component):
    """For each operand in turn, reserves a buffer of its scratchpad, and requests the rows of memory that go there.

    The task stays at its input until the last operand is done. See `CYCLES_TO_SKIP` and `CYCLES_TO_FETCH`.

    States
    ------
    reserve : Wait for a task. If it wants a block of this operand, wait until the feeder takes that.
    add_column : Add the first column's offset to the matrix's address. Meanwhile the first row's is being multiplied.
    await_row : Wait for that product, which takes two cycles.
    add_row : Add it to the address.
    request : Request one row after the other.
    next_operand : Go on to the next operand. After the last, take the task.

    Members
    -------
    job, job_id : In. The descriptor and the ID of the task's job.
    task : In(stream of `task_layout`)
    NAME_block : Out(stream); NAME_reserve_next : In. To the feeder of the operand NAME.
    rows : Out(stream of `row_request_layout`). To the reader.
    """

    def __init__(self, spec: AcceleratorSpec, operands: Sequence[Operand]) -> None:
        self.operands = operands
        members = {
            "job": In(descriptor_layout()),
            "job_id": In(job_id_bits(spec)),
            "task": In(stream.Signature(task_layout(spec))),
            "rows": Out(stream.Signature(row_request_layout(spec, [operand.formats for operand in operands]))),
        }
        for operand in operands:
            members[f"{operand.name}_block"] = Out(stream.Signature(operand.block_layout))
            members[f"{operand.name}_reserve_next"] = In(1)
        super().__init__(members)

    def block_of(self, operand: Operand) -> stream.Interface:
        return getattr(self, f"{operand.name}_block")

    def reserve_next_of(self, operand: Operand) -> Value:
        return getattr(self, f"{operand.name}_reserve_next")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request = self.rows.payload  # Its address, length, format and buffer are registers.
        needs = [operand.need(self.job, self.task.payload) for operand in self.operands]
        for operand, need in zip(self.operands, needs, strict=True):
            _describe_block(m, self.block_of(operand).payload, need)

        turn = Signal(range(len(self.operands)))  # The operand that is being served.
        first_row = Signal(DIMENSION_BITS)
        rows_left = Signal(max(len(need.rows.length) for need in needs))
        stride = Signal(len(request.address))
        first_column_offset = Signal(len(request.address))
        first_row_offset = Signal(len(request.address))  # It follows `first_row` and `stride` by 2 cycles.
        m.d.sync += first_row_offset.eq(row_offset(m, first_row, stride))

        m.d.comb += request.target.eq(turn)
        m.d.comb += request.ends_block.eq(rows_left == 1)
        m.d.comb += request.job_id.eq(self.job_id)

        def load_registers(operand: Operand, need: Need) -> None:
            # Columns are counted in elements, and the smallest element is a nibble.
            shifts = {index: Const(exact_log2(fmt.bits // _NIBBLE), 3) for index, fmt in operand.formats.items()}
            nibbles_log2 = select(need.format, shifts)
            start_in_nibbles = need.columns.start << nibbles_log2
            length_in_nibbles = need.columns.length << nibbles_log2
            nibbles_per_unit = unit_bits([each.formats for each in self.operands]) // _NIBBLE
            m.d.sync += first_row.eq(need.rows.start)
            m.d.sync += rows_left.eq(need.rows.length)
            m.d.sync += stride.eq(need.stride)
            m.d.sync += first_column_offset.eq(start_in_nibbles >> 1)  # Every block starts on a byte.
            m.d.sync += request.address.eq(need.address)
            m.d.sync += request.length.eq(length_in_nibbles >> exact_log2(nibbles_per_unit))
            m.d.sync += request.format.eq(need.format)
            m.d.sync += request.buffer.eq(self.reserve_next_of(operand))

        increment = Signal(len(request.address))  # One adder serves all the states.
        next_address = request.address + increment
        m.d.comb += increment.eq(stride)

        with m.FSM():
            with m.State("reserve"), m.If(self.task.valid), m.Switch(turn):
                for number, (operand, need) in enumerate(zip(self.operands, needs, strict=True)):
                    with m.Case(number):
                        block = self.block_of(operand)
                        m.d.comb += block.valid.eq(need.wanted)
                        if operand.formats:
                            load_registers(operand, need)
                        with m.If(transfers(block) & need.from_memory):
                            m.next = "add_column"
                        with m.Elif(~need.wanted | block.ready):
                            m.next = "next_operand"

            with m.State("add_column"):
                m.d.comb += increment.eq(first_column_offset)
                m.d.sync += request.address.eq(next_address)
                m.next = "await_row"

            with m.State("await_row"):
                m.next = "add_row"

            with m.State("add_row"):
                m.d.comb += increment.eq(first_row_offset)
                m.d.sync += request.address.eq(next_address)
                m.next = "request"

            with m.State("request"):
                m.d.comb += self.rows.valid.eq(1)
                with m.If(self.rows.ready):
                    m.d.sync += request.address.eq(next_address)
                    m.d.sync += rows_left.eq(rows_left - 1)
                    with m.If(request.ends_block):
                        m.next = "next_operand"

            with m.State("next_operand"):
                is_last_operand = turn == len(self.operands) - 1
                m.d.comb += self.task.ready.eq(is_last_operand)
                m.d.sync += turn.eq(Mux(is_last_operand, 0, turn + 1))
                m.next = "reserve"
        return m


def _describe_block(m: Module, block: data.View, need: Need) -> None:
    for loop, size in zip(LOOPS, need.sizes, strict=True):
        m.d.comb += block.sizes[loop].eq(size)
    for field, value in need.tag.items():
        m.d.comb += block.tag[field].eq(value)
    m.d.comb += block.format.eq(need.format)
    m.d.comb += block.from_memory.eq(need.from_memory)
