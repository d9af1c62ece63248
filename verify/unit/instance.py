"""A user's module as an instance in our Verilog. Their names and values never become code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from macgrid.export.verilog.names import KEYWORDS, VERILOG_KEYWORDS
from macgrid.spec.errors import MacgridError, warn

from .interface import OUTPUTS, Interface

_NUMBER = re.compile(
    r"-?(\d[\d_]*(\.\d+)?(e[-+]?\d+)?|([1-9]\d*)?'s?(b[01][01_]*|o[0-7][0-7_]*|d\d[\d_]*|h[\da-f][\da-f_]*))",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class Unit:
    """A module, its parameters, and the constants that its further inputs are tied to.

    `spare_bits` lie above the arithmetic's own in a role's port, where the unit has wider arithmetics too.
    """

    module: str
    interface: Interface
    parameters: Mapping[str, str] = field(default_factory=dict)
    ties: Mapping[str, int] = field(default_factory=dict)
    spare_bits: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for role, name in self.interface.ports.items():
            if name in self.ties:
                raise MacgridError(f"the port {name!r} is driven as {role}, and cannot be tied too")
        self.instance()  # Bad names fail here, before any work.

    def check_keywords(self) -> None:
        """For a bench that is written without seeing the unit, where nothing else would show such a slip."""
        names = [("module", self.module)]
        names += [("port", name) for name in (*self.interface.ports.values(), *self.ties)]
        names += [("parameter", name) for name in self.parameters]
        for kind, name in names:
            if name in VERILOG_KEYWORDS:
                raise MacgridError(
                    f"{name!r} is a Verilog keyword, and cannot name a {kind}; "
                    f"if your source escapes it, give it so too, as '\\{name}'"
                )
            if name in KEYWORDS:
                warn(f"the {kind}'s name {name!r} is a SystemVerilog keyword, so compile the unit as plain Verilog")

    def width(self, role: str) -> int:
        return self.interface.width(role) + self.spare_bits.get(role, 0)

    def instance(self, *, connected: bool = True) -> str:
        """The instance `unit`, wired to signals that are named after the roles."""
        wires = {name: self._wire(role) for role, name in self.interface.ports.items()}
        wires |= {name: f"{max(value.bit_length(), 1)}'d{value}" for name, value in self.ties.items()}
        values = {name: _literal(name, value) for name, value in self.parameters.items()}
        spare = f"  wire [{self.spare_bits['d'] - 1}:0] spare_d;\n" if self.spare_bits.get("d") else ""
        parameters = f"#({_by_name(values)}) " if values else ""
        return f"{spare}  {_escaped(self.module)}{parameters}unit ({_by_name(wires) if connected else ''});"

    def _wire(self, role: str) -> str:
        if not (spare := self.spare_bits.get(role)):
            return role
        return f"{{spare_{role}, {role}}}" if role in OUTPUTS else f"{{{spare}'d0, {role}}}"


def string(text: str) -> str:
    """A Verilog string literal."""
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\`' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'


def _by_name(values: Mapping[str, str]) -> str:
    return ",".join(f"\n    .{_escaped(name)}({value})" for name, value in values.items()) + "\n  "


def _escaped(name: str) -> str:
    """To Verilog `\\name ` is the same as `name`, but is never a keyword or an operator."""
    name = name.removeprefix("\\")
    if not re.fullmatch(r"[!-~]+", name) or re.search(r'[`"\\/]', name):  # The preprocessor would act on those.
        raise MacgridError(f"{name!r} cannot be the name of a Verilog module, port or parameter")
    return f"\\{name} "


def _literal(name: str, value: str) -> str:
    if _NUMBER.fullmatch(value):
        return value
    if text := re.fullmatch(r'"(.*)"|([A-Za-z_]\w*)', value, re.DOTALL):
        return string(text[text.lastindex or 0])
    raise MacgridError(f"the parameter {name} takes a number such as 8 or 8'hFF, or a quoted string, not {value!r}")
