"""The names of a component's ports in Verilog."""

import re
from collections.abc import Iterator

from amaranth.hdl import Value
from amaranth.lib import data, wiring

Port = tuple[str, wiring.Flow, Value]


def flat_ports(component: wiring.Component) -> Iterator[Port]:
    """A stream `x` has the ports `x_valid`, `x_ready` and `x_data`, or one `x_FIELD` for each field of its payload."""
    for path, member, value in component.signature.flatten(component):
        name = "_".join(map(str, path))
        if isinstance(member.shape, data.StructLayout):
            for field, _ in member.shape:
                yield port_name(name, f"_{field}"), member.flow, Value.cast(value[field])
        else:
            yield port_name(name, ""), member.flow, Value.cast(value)


def port_name(member: str, field: str) -> str:
    return re.sub("_payload$", "" if field else "_data", member) + field
