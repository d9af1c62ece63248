"""Whether a module's ports are those that the bench will drive and read."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from macgrid.spec.errors import MacgridError

from .instance import Unit
from .interface import INPUTS

_OR_ELSE = {"clk": ", or give --latency 0 if it is combinational", "c": ", or give --no-c if it has none"}


class Port(NamedTuple):
    direction: str
    width: int


def check_ports(unit: Unit, ports: Mapping[str, Port]) -> None:
    if problems := list(_problems(unit, _as_spelled(unit, ports))):
        listed = ", ".join(f"{port.direction} {name}[{port.width}]" for name, port in ports.items()) or "none"
        raise MacgridError("\n  ".join([f"the ports of {unit.module} do not fit:", *problems, f"its ports: {listed}"]))


def _as_spelled(unit: Unit, ports: Mapping[str, Port]) -> dict[str, Port]:
    """Icarus lists an escaped name without its backslash, and the user may have given it with one."""
    spellings = {name.removeprefix("\\"): name for name in (*unit.interface.ports.values(), *unit.ties)}
    return {spellings.get(name, name): port for name, port in ports.items()}


def _problems(unit: Unit, ports: Mapping[str, Port]) -> Iterator[str]:
    named = unit.interface.ports
    for role, name in named.items():
        direction = "input" if role in INPUTS else "output"
        if (port := ports.get(name)) is None:
            yield f"there is no port {name!r}; name it with --{role.replace('_', '-')} NAME{_OR_ELSE.get(role, '')}"
        elif port.direction not in (direction, "inout"):
            yield f"{name!r} is an {port.direction}, and must be an {direction} to serve as {role}"
        elif port.width != unit.width(role):
            yield f"{name!r} has a width of {port.width} bits, and needs {unit.width(role)}{_contents(unit, role)}"
    for name, value in unit.ties.items():
        if (port := ports.get(name)) is None or port.direction == "output":
            yield f"there is no input {name!r} to tie"
        elif value.bit_length() > port.width:
            yield f"{value} does not fit the {port.width}-bit input {name!r}"
    if set(named.values()) <= ports.keys():  # Or else these are likely the missing ones, under other names.
        for name, port in ports.items():
            if port.direction == "input" and name not in {*named.values(), *unit.ties}:
                yield f"nothing drives the input {name!r}; give --tie {name}=VALUE, or --reset, --reset-n or --valid-in"


def _contents(unit: Unit, role: str) -> str:
    arithmetic = unit.interface.rules
    if role not in ("a", "b", "c", "d") or unit.spare_bits.get(role):
        return ""
    if role in ("c", "d"):
        return f" for {arithmetic.output.name}"
    scales = f" and {arithmetic.scales} × {arithmetic.scale.name}" if arithmetic.scale else ""
    return f" for {arithmetic.lanes} × {getattr(arithmetic, role).name}{scales}"
