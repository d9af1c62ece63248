"""Shares out the cells of a flattened netlist among the blocks of the design that it came from.

Logic loses its names when it is mapped, and registers do not. So a cell goes with the nearest register that it feeds.
"""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

BlockPath = tuple[str, ...]
"""The names of the instances, from the top. One that a generate loop made is spelled as `rows[0].cols[1].unit`."""

NAMES = "names.json"
_REGISTER = re.compile(r"\s*(output )?reg\b")


def names_script(sources: Mapping[str, str], top: str) -> str:
    """For Yosys, after synthesis. That may keep only one name of a net, so this lists all of them from the source."""
    return (
        f"design -reset\nread_verilog {' '.join(sources)}\nhierarchy -top {top}\nproc\nflatten\nopt_expr\n"
        f"delete c:*\nwrite_json {NAMES}"
    )


def read_module(path: Path, top: str) -> dict[str, Any]:
    """From a file of Yosys's `write_json`."""
    module: dict[str, Any] = json.loads(path.read_text())["modules"][top]
    return module


def register_owners(
    module: Mapping[str, Any], named: Mapping[str, Any], sources: Mapping[str, str]
) -> dict[str, BlockPath]:
    """The block of each cell that drives a register's net. `named` is the module that `names_script` wrote."""
    declared = dict(_registers(named, sources))
    drivers, owners = _drivers(module["cells"]), {}
    for name, net in module["netnames"].items():
        source_bits = named["netnames"].get(name, {}).get("bits", ())
        for bit, source_bit in zip(net["bits"], source_bits, strict=False):
            if source_bit in declared and bit in drivers:
                owners[drivers[bit]] = declared[source_bit]
    return owners


def spread(cells: Mapping[str, Any], known: Mapping[str, BlockPath]) -> dict[str, BlockPath]:
    """From the cells whose block is known, back to those that feed them."""
    drivers = _drivers(cells)
    owners = {name: path for name, path in known.items() if name in cells}
    waiting = deque(owners)
    while waiting:
        name = waiting.popleft()
        for bit in _bits(cells[name], "input"):
            if bit in drivers and drivers[bit] not in owners:
                owners[drivers[bit]] = owners[name]
                waiting.append(drivers[bit])
    return owners


def enclosing(path: BlockPath) -> list[str]:
    """The dotted names of that block and of those around it. The copies that a generate loop makes count as one."""
    names = [instance.rpartition(".")[2] for instance in path]
    return [".".join(names[:depth]) for depth in range(1, len(names) + 1)]


def _registers(module: Mapping[str, Any], sources: Mapping[str, str]) -> Iterator[tuple[int, BlockPath]]:
    """Each bit of a register, with the path of the instance that declares it. Others have names for it too."""
    lines = {file: text.splitlines() for file, text in sources.items()}
    for net in module["netnames"].values():
        attributes = net["attributes"]
        place = re.match(r"([^:]+):(\d+)", attributes.get("src", ""))
        if place and place[1] in lines and _REGISTER.match(lines[place[1]][int(place[2]) - 1]):
            path = tuple(attributes.get("hdlname", "").split()[:-1])
            yield from ((bit, path) for bit in net["bits"] if isinstance(bit, int))  # A string is a constant.


def _drivers(cells: Mapping[str, Any]) -> dict[int, str]:
    return {bit: name for name, cell in cells.items() for bit in _bits(cell, "output")}


def _bits(cell: Mapping[str, Any], direction: str) -> Iterator[int]:
    for port, bits in cell["connections"].items():
        if cell["port_directions"][port] == direction:
            yield from bits
