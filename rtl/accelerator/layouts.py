"""The descriptors, tasks and faults that the accelerator's parts pass to each other."""

from amaranth.hdl import Const, Mux, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import DIMENSION_BITS
from macgrid.spec.epilogue import CONVERSIONS
from macgrid.spec.formats import Format
from macgrid.spec.registers import DESCRIPTOR, Convert, Register

from ..logic import select

ERROR_BITS = 4
SIZE_LOG2_BITS = 2  # An element takes 1, 2 or 4 bytes.


def register_layout(register: Register) -> data.FlexibleLayout:
    return data.FlexibleLayout(32, {field.name: data.Field(field.width, field.start) for field in register.fields})


def descriptor_layout() -> data.StructLayout:
    """A job: each of the descriptor's registers, by its name."""
    return data.StructLayout({each.name: register_layout(each) if each.fields else 32 for each in DESCRIPTOR})


def job_id_bits(spec: AcceleratorSpec) -> int:
    """Jobs are numbered like a FIFO's pointers: by their slot in the queue, with one more bit that counts laps."""
    return spec.queue.bit_length()


def queue_slot(job_id: Value) -> Value:
    return job_id[:-1]


def fault_layout(spec: AcceleratorSpec) -> data.StructLayout:
    """Reports an `Error` of a job, in any cycle in which `code` is not 0."""
    return data.StructLayout({"job_id": job_id_bits(spec), "code": ERROR_BITS})


def task_layout(spec: AcceleratorSpec) -> data.StructLayout:
    largest = spec.blocks.largest
    return data.StructLayout(
        {
            # Where the task starts along each axis of the job.
            "m_start": DIMENSION_BITS,
            "n_start": DIMENSION_BITS,
            "k_start": DIMENSION_BITS,
            # Its length along each.
            "m": range(largest.m + 1),
            "n": range(largest.n + 1),
            "k": range(largest.k + 1),
            "d_row_address": spec.address_bits,  # Of the row `m_start` of D.
            "first_k": 1,  # It has the block's first slice of K.
            "last_k": 1,  # It has the last.
            "last_block": 1,  # The job ends with this block.
            "tall": 1,  # The job has so few columns that it takes the tall block.
        }
    )


def sum_stored_bits(arithmetic: Arithmetic) -> int:
    """The room for an element of C in memory. Unlike A's and B's, these are never packed two to a byte."""
    return max(8, arithmetic.output.stored_bits)


def size_log2(fmt: Format) -> Const:
    """The base-2 logarithm of the bytes that an element takes, at least one."""
    return Const(exact_log2(max(1, fmt.stored_bits // 8)), SIZE_LOG2_BITS)


def c_size_log2(spec: AcceleratorSpec, mode: Value) -> Value:
    return select(mode, {number: size_log2(each.output) for number, each in enumerate(spec.pe.modes)})


def d_size_log2(spec: AcceleratorSpec, flags: data.View) -> Value:
    """An element of D is as large as one of C, unless the epilogue converts it."""
    unconverted = c_size_log2(spec, flags.mode)
    if not spec.epilogue:
        return unconverted
    converted = Mux(flags.convert == Convert.INT8, size_log2(Format.named("int8")), size_log2(Format.named("fp16")))
    return Mux(flags.convert == Convert.NONE, unconverted, converted)


def d_sizes_log2(spec: AcceleratorSpec) -> set[int]:
    """The values of `d_size_log2` in the jobs that are not refused."""
    formats = [mode.output for mode in spec.pe.modes]
    sums = {fmt.name for fmt in formats}
    if spec.epilogue:
        formats += [Format.named(result) for result, source in CONVERSIONS.items() if source in sums]
    return {size_log2(fmt).value for fmt in formats}
