"""Chip files: a `Chip` in TOML."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from macgrid.spec.chip import Chip
from macgrid.spec.chips import CHIPS, find_chip
from macgrid.spec.chips.tables import KEYS, from_table, pop_table
from macgrid.spec.errors import MacgridError, check_keys, warn
from macgrid.spec.memory import Memory

from .design import design_arguments
from .memory import find_kind, with_timings
from .toml import names_a_file, reading

VERSION = 1
_BASE = "edge"


def read_chip(source: str) -> Chip:
    """The chip with this name, or the one in this file. What the file leaves out is as in its `preset`."""
    if not names_a_file(source, CHIPS):
        return find_chip(source)
    with reading("chip", Path(source), VERSION) as given:
        if not given:
            raise MacgridError("it describes no chip")
        check_keys(given, ["preset", *KEYS])
        base = find_chip(given.pop("preset", _BASE))
        given["design"] = design_arguments(pop_table(given, "design"))
        given["memory"] = _memory_arguments(pop_table(given, "memory"), base.memory)
        chip = from_table(base, given)
    if chip.sheet:
        _warn_of_bare_numbers(source, given)
    return chip


def _warn_of_bare_numbers(source: str, given: dict[str, Any]) -> None:
    """A data sheet's figure without its unit would pass for one in bytes and cycles."""
    figures = {"capacity": given.get("capacity")}
    for name in ("memory", "link"):
        if isinstance(given.get(name), dict):
            figures[f"{name}.bandwidth"] = given[name].get("bandwidth")
    for name, value in figures.items():
        if isinstance(value, int | float):
            meaning, unit = ("bytes", "GiB") if name == "capacity" else ("bytes a cycle", "GB/s")
            warn(f'in {source}, {name} = {value} means {meaning}; for {unit}, write "{value} {unit}"')


def _memory_arguments(table: dict[str, Any], base: Memory) -> dict[str, Any]:
    """Its `timings` change those of its `kind`."""
    check_keys(table, ["timings", *(field.name for field in fields(Memory))], "memory")
    if "kind" in table:
        table["kind"] = find_kind(table["kind"])
    if timings := pop_table(table, "timings", "memory."):
        table["kind"] = with_timings(Memory(kind=table.get("kind", base.kind)).dram, timings)
    return table
