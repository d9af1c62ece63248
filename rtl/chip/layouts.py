"""The commands and faults that the chip's parts pass to each other."""

from collections.abc import Iterable

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COMMAND_BYTES, COUNT_BITS, SCALARS, Prefix
from macgrid.spec.records import fields_of, flat_fields, size_of


def record_layout(kind: type, spec: ChipSpec | None = None) -> data.StructLayout:
    """With a `spec`, each field has only the bits that this chip has."""
    members = {}
    for field in fields_of(kind):
        item = record_layout(field.kind, spec) if field.is_record else spec.bits_of(field) if spec else field.width
        members[field.name] = item if field.count is None else data.ArrayLayout(item, field.count)
    return data.StructLayout(members)


ORDER = data.StructLayout(
    {"prefix": record_layout(Prefix), "body": 8 * COMMAND_BYTES - size_of(Prefix), "number": COUNT_BITS}
)
"""A command of any kind, with its number in the program."""

STOP = range(len(Stop))
FAULT = data.StructLayout({"stop": STOP, "command": COUNT_BITS})
"""Stops the program, in any cycle in which `stop` is not 0."""

SCALAR_VALUES = data.ArrayLayout(32, SCALARS)
NEW_SCALAR = data.StructLayout({"valid": 1, "value": 32})
LAUNCH = data.StructLayout({"address": 64, "commands": 32, "scalars": SCALAR_VALUES})

UNIT = wiring.Signature({"order": Out(stream.Signature(ORDER)), "finish": In(1)})
"""As the dispatcher sees a unit. `finish` is high for one cycle as each command ends, in their order."""


def trace_layout(spec: ChipSpec) -> data.StructLayout:
    return data.StructLayout(
        {
            "started": len(spec.units),  # A bit for each unit that takes a command, or skips one.
            "finished": len(spec.units),
            "working": 1,  # The SRAM serves a request.
        }
    )


def command_in(order: data.View, kind: type, spec: ChipSpec | None = None) -> data.View:
    """The order's fields, if it is of this kind."""
    if spec is None or not spec.absent_bits[kind]:
        return record_layout(kind)(order.body[: size_of(kind)])
    return record_layout(kind, spec)(Cat(order.body[x.start :][: spec.bits_of(x)] for x in flat_fields(kind)))


def raise_fault(m: Module, fault: data.View, stop: Stop | Value, command: Value) -> None:
    m.d.comb += fault.stop.eq(stop)
    m.d.comb += fault.command.eq(command)


def pass_faults(m: Module, fault: data.View, sources: Iterable[data.View]) -> None:
    """Of several in one cycle, the last counts."""
    for source in sources:
        with m.If(source.stop.any()):
            m.d.comb += fault.eq(source)
