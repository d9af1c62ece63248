"""The resources that each block of a design takes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from macgrid.export.synthesis.blocks import NAMES, enclosing, read_module, register_owners, spread

from .devices import RESOURCES, Family

Area = dict[str, int]
"""A count for each of `RESOURCES`."""


def block_areas(netlist: Path, sources: Mapping[str, str], family: Family, top: str, dut: str) -> dict[str, Area]:
    """The area of each block within the instance `dut`, by its dotted path. It includes the blocks inside it.

    `netlist` is from Yosys's `write_json`, and `names_script` has run in its folder.
    """
    if not netlist.with_name(NAMES).exists():  # The totals are still worth having.
        return {}
    module, named = (read_module(file, top) for file in (netlist, netlist.with_name(NAMES)))
    cells: dict[str, Counter[str]] = defaultdict(Counter)
    for name, path in spread(module["cells"], register_owners(module, named, sources)).items():
        for block in enclosing(path[1:]) if path[:1] == (dut,) else ():
            cells[block][module["cells"][name]["type"]] += 1
    areas = {block: family.area(cells[block]) for block in sorted(cells)}
    return {block: area for block, area in areas.items() if any(area[resource] for resource in RESOURCES)}
