"""Shares out the cells of a flattened netlist among the blocks of the design that it came from."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

from .devices import RESOURCES, Family

Area = dict[str, int]
"""A count for each of `RESOURCES`."""

_REGISTER = re.compile(r"\s*(output )?reg\b")


def block_areas(module: Mapping[str, Any], sources: Mapping[str, str], family: Family, top: str) -> dict[str, Area]:
    """The area of each block within the instance `top`, by its dotted path. It includes the blocks inside it.

    `module` is from Yosys's `write_json`, and `sources` are the Verilog files that Yosys read.
    """
    cells: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for name, path in _owners(module, sources).items():
        if path[:1] == (top,):
            for depth in range(2, len(path) + 1):
                cells[path[1:depth]][module["cells"][name]["type"]] += 1
    areas = {".".join(path): family.area(cells[path]) for path in sorted(cells)}
    return {path: area for path, area in areas.items() if any(area[resource] for resource in RESOURCES)}


def _owners(module: Mapping[str, Any], sources: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Logic loses its names when it is mapped, and registers do not. So a cell goes with the nearest that it feeds."""
    cells = module["cells"]
    drivers = {bit: name for name, cell in cells.items() for bit in _bits(cell, "output")}
    owners = {drivers[bit]: path for bit, path in _registers(module, sources) if bit in drivers}
    waiting = deque(owners)
    while waiting:
        name = waiting.popleft()
        for bit in _bits(cells[name], "input"):
            if bit in drivers and drivers[bit] not in owners:
                owners[drivers[bit]] = owners[name]
                waiting.append(drivers[bit])
    return owners


def _registers(module: Mapping[str, Any], sources: Mapping[str, str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each bit of a register, with the path of the instance that declares it. Others have names for it too."""
    lines = {file: text.splitlines() for file, text in sources.items()}
    for net in module["netnames"].values():
        attributes = net["attributes"]
        place = re.match(r"([^:]+):(\d+)", attributes.get("src", ""))
        if place and place[1] in lines and _REGISTER.match(lines[place[1]][int(place[2]) - 1]):
            path = tuple(_plain(name) for name in attributes.get("hdlname", "").split()[:-1])
            yield from ((bit, path) for bit in net["bits"])


def _plain(instance: str) -> str:
    """The copies that a generate loop makes, such as `rows[0].cols[1].unit`, count as one block."""
    return instance.rpartition(".")[2]


def _bits(cell: Mapping[str, Any], direction: str) -> Iterator[int]:
    for port, bits in cell["connections"].items():
        if cell["port_directions"][port] == direction:
            yield from bits
