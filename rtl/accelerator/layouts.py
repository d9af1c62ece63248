"""What the accelerator's parts pass to each other."""

from amaranth.hdl import Const, Mux, Value
from amaranth.lib import data
from amaranth.utils import ceil_log2

from macgrid.spec.design import DIMENSION_BITS, Design
from macgrid.spec.registers import DESCRIPTOR, Convert, Register

from ..pe.inputs import by_mode


def register_layout(register: Register) -> data.FlexibleLayout:
    return data.FlexibleLayout(32, {field.name: data.Field(field.width, field.start) for field in register.fields})


def descriptor_layout() -> data.StructLayout:
    return data.StructLayout({each.name: register_layout(each) if each.fields else 32 for each in DESCRIPTOR})


def ticket_bits(design: Design) -> int:
    """Jobs are numbered modulo twice the queue's depth."""
    return design.queue.bit_length()


def fault_layout(design: Design) -> data.StructLayout:
    """A job's error, where the code is not 0."""
    return data.StructLayout({"ticket": ticket_bits(design), "code": 4})


def task_layout(design: Design) -> data.StructLayout:
    """A block of D, and a stretch of K for it: where each starts, and how long it is."""
    starts = {f"{axis}_start": DIMENSION_BITS for axis in "mnk"}
    sizes = {axis: range(size + 1) for axis, size in zip("mnk", design.block, strict=True)}
    return data.StructLayout(starts | sizes | {"first_k": 1, "last_k": 1, "last_block": 1, "tall": 1})


def sum_size(design: Design, mode: Value) -> Value:
    """The logarithm of the bytes that an element of C takes."""
    return by_mode(mode, {n: Const(ceil_log2(-(-x.output.bits // 8)), 2) for n, x in enumerate(design.modes)})


def result_size(design: Design, flags: data.View) -> Value:
    """The same for D."""
    size = sum_size(design, flags.mode)
    return Mux(flags.convert, flags.convert != Convert.INT8, size) if design.epilogue else size
