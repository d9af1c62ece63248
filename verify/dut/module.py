"""A user's module as an instance in our Verilog. Their names and values never become code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from macgrid.spec.errors import MacgridError

ALL_ONES = -1
"""A tie that fills its port, however wide that is."""

_PREFIXES = {"": "", "d": "", "h": "0x", "b": "0b", "o": "0o"}
_NUMBER = re.compile(
    r"-?(\d[\d_]*(\.\d+)?(e[-+]?\d+)?|([1-9]\d*)?'s?(b[01][01_]*|o[0-7][0-7_]*|d\d[\d_]*|h[\da-f][\da-f_]*))",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class Module:
    """A module, its parameters, and the constants that some of its inputs are tied to."""

    name: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    ties: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.instance(dict.fromkeys(self.ties, ""))  # Bad names fail here, before any work.

    @property
    def literals(self) -> dict[str, str]:
        """The parameters' values, in Verilog."""
        return {name: _literal(name, value) for name, value in self.parameters.items()}

    def instance(self, connections: Mapping[str, str]) -> str:
        """The instance `unit`, with an expression on each of these ports."""
        parameters = f"#({_by_name(self.literals)}) " if self.parameters else ""
        return f"  {_escaped(self.name)}{parameters}unit ({_by_name(connections)});"


def constant(what: str, text: str) -> int:
    """From 5, 0x5 or 0b101, or as Verilog writes it."""
    if text == "'1":
        return ALL_ONES
    spelled = re.sub(r"^\d*'([bohd]?)", lambda base: _PREFIXES[base[1]], text.lower()).replace("_", "")
    if not re.fullmatch(r"0|[1-9][0-9]{0,99}|0x[0-9a-f]{1,999}|0b[01]{1,999}|0o[0-7]{1,999}", spelled):
        raise MacgridError(f"{what} takes a number such as 1, 0x1F, 2'b10 or '1, not {text!r}")
    return int(spelled, 0)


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
        return _string(text[text.lastindex or 0])
    raise MacgridError(f"the parameter {name} takes a number such as 8 or 8'hFF, or a quoted string, not {value!r}")


def _string(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\`' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
