"""Shares out the cells of a flattened netlist among the blocks of the design that it came from."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .devices import RESOURCES, Family

Area = dict[str, int]
"""A count for each of `RESOURCES`."""

_NAMES = "names.json"
_REGISTER = re.compile(r"\s*(output )?reg\b")


def names_script(sources: Mapping[str, str], top: str) -> str:
    """For Yosys, after synthesis. That may keep only one name of a net, so this lists all of them from the source."""
    return (
        f"design -reset\nread_verilog {' '.join(sources)}\nhierarchy -top {top}\nproc\nflatten\nopt_expr\n"
        f"delete c:*\nwrite_json {_NAMES}"
    )


def block_areas(netlist: Path, sources: Mapping[str, str], family: Family, top: str, dut: str) -> dict[str, Area]:
    """The area of each block within the instance `dut`, by its dotted path. It includes the blocks inside it.

    `netlist` is from Yosys's `write_json`, and `names_script` has run in its folder.
    """
    if not netlist.with_name(_NAMES).exists():  # The totals are still worth having.
        return {}
    module, named = (json.loads(file.read_text())["modules"][top] for file in (netlist, netlist.with_name(_NAMES)))
    declared = dict(_registers(named, sources))
    registers: dict[int, tuple[str, ...]] = {}
    for name, net in module["netnames"].items():
        source_bits = named["netnames"].get(name, {}).get("bits", ())
        registers |= {bit: declared[its] for bit, its in zip(net["bits"], source_bits, strict=False) if its in declared}

    cells: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for name, path in _owners(module["cells"], registers).items():
        if path[:1] == (dut,):
            for depth in range(2, len(path) + 1):
                cells[path[1:depth]][module["cells"][name]["type"]] += 1
    areas = {".".join(path): family.area(cells[path]) for path in sorted(cells)}
    return {path: area for path, area in areas.items() if any(area[resource] for resource in RESOURCES)}


def _owners(cells: Mapping[str, Any], registers: Mapping[int, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Logic loses its names when it is mapped, and registers do not. So a cell goes with the nearest that it feeds."""
    drivers = {bit: name for name, cell in cells.items() for bit in _bits(cell, "output")}
    owners = {drivers[bit]: path for bit, path in registers.items() if bit in drivers}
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
            yield from ((bit, path) for bit in net["bits"] if isinstance(bit, int))  # A string is a constant.


def _plain(instance: str) -> str:
    """The copies that a generate loop makes, such as `rows[0].cols[1].unit`, count as one block."""
    return instance.rpartition(".")[2]


def _bits(cell: Mapping[str, Any], direction: str) -> Iterator[int]:
    for port, bits in cell["connections"].items():
        if cell["port_directions"][port] == direction:
            yield from bits
