"""A unit's instance in a bench that is written without seeing the unit."""

from macgrid.export.verilog.names import KEYWORDS, VERILOG_KEYWORDS
from macgrid.spec.errors import MacgridError, warn

from ..dut.module import ALL_ONES
from ..dut.pins import parse_pins
from .interface import Unit


def instance(unit: Unit) -> str:
    """Wired to signals that are named after the roles."""
    _check_names(unit)
    wires, spare_d = {}, ""
    for name, role in unit.roles().items():
        wires[role.pins] = name
        if role.spare and role.is_input:
            wires[role.pins] = f"{{{role.spare}'d0, {name}}}"
        elif role.spare:
            wires[role.pins], spare_d = f"{{spare_d, {name}}}", f"  wire [{role.spare - 1}:0] spare_d;\n"
    for port, value in unit.module.ties.items():
        wires[port] = "~0" if value == ALL_ONES else f"{max(value.bit_length(), 1)}'d{value}"
    return spare_d + unit.module.instance(wires)


def _check_names(unit: Unit) -> None:
    """Nothing else would show such a slip."""
    ports = [*unit.interface.ports.values(), *unit.module.ties]
    for text in ports:
        if parse_pins(text)[0].port != text.removeprefix("\\"):
            raise MacgridError(
                f"this bench connects whole ports, and {text!r} is none; "
                f"write a wrapper, or if your source escapes that name, give it so too, as '\\{text}'"
            )
    names = [("module", unit.module.name)]
    names += [("port", name) for name in ports]
    names += [("parameter", name) for name in unit.module.parameters]
    for kind, name in names:
        if name in VERILOG_KEYWORDS:
            raise MacgridError(
                f"{name!r} is a Verilog keyword, and cannot name a {kind}; "
                f"if your source escapes it, give it so too, as '\\{name}'"
            )
        if name in KEYWORDS:
            warn(f"the {kind}'s name {name!r} is a SystemVerilog keyword, so compile the unit as plain Verilog")
