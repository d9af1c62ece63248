"""A component's ports in Verilog."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from amaranth.hdl import ClockSignal, Const, Instance, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In

from .names import Names

Port = tuple[str, wiring.Flow, Value]


class Pin(NamedTuple):
    """A port as other tools see it. Its direction is "in" or "out"."""

    direction: str
    width: int


def flat_ports(component: wiring.Component) -> Iterator[Port]:
    """A stream `x` has the ports `x_valid`, `x_ready` and `x_data`, or one `x_FIELD` for each field of its payload."""
    for path, member, value in component.signature.flatten(component):
        name = "_".join(map(str, path))
        if isinstance(member.shape, data.StructLayout):
            for field, _ in member.shape:
                yield port_name(name, f"_{field}"), member.flow, Value.cast(value[field])
        else:
            yield port_name(name, ""), member.flow, Value.cast(value)


def module_ports(component: wiring.Component) -> list[Port]:
    """The `flat_ports` that can be connected, under names that are legal and distinct."""
    scope = port_scope()
    ports = []
    for name, flow, value in flat_ports(component):
        is_constant_input = flow == In and isinstance(value, Const)
        if len(value) and not is_constant_input:
            ports.append((scope.new(name), flow, value))
    return ports


def module_pins(component: wiring.Component) -> dict[str, Pin]:
    """The `module_ports`, after a clock and a reset."""
    pins = {"clk": Pin("in", 1), "rst": Pin("in", 1)}
    for name, flow, value in module_ports(component):
        pins[name] = Pin("in" if flow == In else "out", len(value))
    return pins


def masters_of(pins: Iterable[str]) -> list[str]:
    """The names of the AXI masters among a module's pins: `m_axi`, or `m_axi0` and so on."""
    return [found[1] for pin in pins if (found := re.fullmatch(r"(m_axi\d*)_arid", pin))]


def port_scope() -> Names:
    """For the ports that come after `clk` and `rst`."""
    scope = Names()
    scope.new("clk")
    scope.new("rst")
    return scope


def instance_of(module: str, ports: Iterable[Port], **more: Any) -> Instance:
    connections = [("i" if flow == In else "o", name, value) for name, flow, value in ports]
    return Instance(module, ("i", "clk", ClockSignal()), *connections, **more)


def port_name(member: str, field: str) -> str:
    return re.sub("_payload$", "" if field else "_data", member) + field
