"""What can be wrong with a descriptor."""

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.lib import data

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arrays import DIMENSION_BITS
from macgrid.spec.epilogue import CONVERSIONS
from macgrid.spec.registers import REGISTERS, Addend, Convert, Error

from ..logic import select
from .layouts import c_size_log2, d_size_log2, size_log2


def descriptor_errors(spec: AcceleratorSpec, job: data.View) -> dict[Error, Value]:
    """Whether the job has each error. Where it has several, the first in this order is the one to report."""
    return {
        Error.SIZE: _has_bad_size(job),
        Error.UNSUPPORTED: _is_unsupported(spec, job.flags),
        Error.ALIGNMENT: _is_misaligned(spec, job),
        Error.OVERLAP: _rows_overlap(spec, job),
    }


def _has_bad_size(job: data.View) -> Value:
    faults = []
    for size in (job.m, job.n, job.k):
        is_zero = ~size.any()
        is_too_large = size[DIMENSION_BITS:].any()
        faults.append(is_zero | is_too_large)
    return Cat(faults).any()


def _is_unsupported(spec: AcceleratorSpec, flags: data.View) -> Value:
    modes = spec.pe.modes
    defined_bits = {field.start + bit for field in REGISTERS["flags"].fields for bit in range(field.width)}
    reserved_bits = [flags.as_value()[bit] for bit in range(32) if bit not in defined_bits]
    faults = [*reserved_bits, flags.mode >= len(modes), flags.addend > Addend.BIAS]

    for result, sums in CONVERSIONS.items():
        possible = {number: Const(spec.epilogue and mode.output.name == sums) for number, mode in enumerate(modes)}
        is_wanted = flags.convert == Convert[result.upper()]
        faults.append(is_wanted & ~select(flags.mode, possible))
    if not spec.epilogue:
        faults.append(flags.clamp)
    if not spec.transposes:
        faults.append(flags.transpose_a | flags.transpose_b)
    return Cat(faults).any()


def _is_misaligned(spec: AcceleratorSpec, job: data.View) -> Value:
    flags = job.flags
    modes = dict(enumerate(spec.pe.modes))
    a_size = select(flags.mode, {number: size_log2(mode.a) for number, mode in modes.items()})
    b_size = select(flags.mode, {number: size_log2(mode.b) for number, mode in modes.items()})
    reads_c = flags.addend != Addend.NONE
    c_stride = Mux(flags.addend == Addend.MATRIX, job.c_stride, 0)  # A bias has one row, and so no stride.
    reads_multipliers = flags.convert == Convert.INT8
    faults = [
        _splits_an_element(job.a_address, job.a_stride, a_size),
        _splits_an_element(job.b_address, job.b_stride, b_size),
        reads_c & _splits_an_element(job.c_address, c_stride, c_size_log2(spec, flags.mode)),
        _splits_an_element(job.d_address, job.d_stride, d_size_log2(spec, flags)),
        reads_multipliers & job.multipliers_address[:2].any(),
    ]
    return Cat(faults).any()


def _splits_an_element(address: Value, stride: Value, element_size_log2: Value) -> Value:
    """Whether the address or the stride is no multiple of an element's 1, 2 or 4 bytes."""
    must_be_zero = select(element_size_log2, {0: Const(0b00, 2), 1: Const(0b01, 2), 2: Const(0b11, 2)})
    return ((address[:2] | stride[:2]) & must_be_zero).any()


def _rows_overlap(spec: AcceleratorSpec, job: data.View) -> Value:
    has_several_rows = job.m[1:].any()
    row_bytes = job.n[:DIMENSION_BITS] << d_size_log2(spec, job.flags)
    return has_several_rows & (job.d_stride < row_bytes)
