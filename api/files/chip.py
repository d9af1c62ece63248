"""Chip files: a `Chip` in TOML."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from macgrid.spec.chip import CHIPS, Chip, find_chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.link import Link
from macgrid.spec.memory import Memory
from macgrid.spec.pe import PeSpec

from .design import byte_size, design_arguments
from .memory import find_kind, with_timings
from .toml import check_keys, names_a_file, reading

VERSION = 1
_BASE = "edge"
_SIZES = ("sram", "capacity")


def read_chip(source: str) -> Chip:
    """The chip with this name, or the one in this file. What the file leaves out is as in its `preset`."""
    if not names_a_file(source, CHIPS):
        return find_chip(source)
    with reading("chip", Path(source), VERSION) as given:
        if not given:
            raise MacgridError("it describes no chip")
        check_keys(given, ["preset", *(field.name for field in fields(Chip))])
        base = find_chip(given.pop("preset", _BASE))
        design = design_arguments(_table(given, "design"))
        memory = _memory_arguments(_table(given, "memory"), base.memory)
        if "link" in given:
            given["link"] = _link(given["link"], base.link)
        sizes = {name: byte_size(name, given[name]) for name in _SIZES if isinstance(given.get(name), str)}
        return changed(base, design, memory, **given | sizes)


def _memory_arguments(table: dict[str, Any], base: Memory) -> dict[str, Any]:
    """Its `timings` change those of its `kind`."""
    check_keys(table, ["timings", *(field.name for field in fields(Memory))])
    if "kind" in table:
        table["kind"] = find_kind(table["kind"])
    if timings := _table(table, "timings", "memory."):
        table["kind"] = with_timings(Memory(kind=table.get("kind", base.kind)).dram, timings)
    return table


def _link(given: object, base: Link | None) -> Link | None:
    if isinstance(given, bool):
        return changed_link(base, {}) if given else None
    if not isinstance(given, dict):
        raise MacgridError("link must be false, or a table under a line that reads [link]")
    check_keys(given, [field.name for field in fields(Link)])
    return changed_link(base, given)


def changed_link(link: Link | None, arguments: dict[str, Any]) -> Link:
    return replace(link or Link(), **arguments)


def _table(given: dict[str, Any], name: str, within: str = "") -> dict[str, Any]:
    table = given.pop(name, {})
    if not isinstance(table, dict):
        raise MacgridError(f"{name} must be a table, under a line that reads [{within}{name}]")
    return table


def changed(chip: Chip, design: dict[str, Any], memory: dict[str, Any], **others: Any) -> Chip:
    """With these arguments of its design, of its memory, and of its own.

    Another arithmetic brings its own stages, and a DRAM does not keep the bandwidth and latency of a plain memory.
    """
    own = _arguments(chip.design)
    if own["stages"] == PeSpec.of(chip.design.arithmetic).stages:
        own["stages"] = None
    becomes_dram = memory.get("kind") is not None and chip.memory.kind is None
    kept = Memory(channels=chip.memory.channels) if becomes_dram else chip.memory
    parts: dict[str, Any] = {"design": Design(**own | design), "memory": replace(kept, **memory)}
    return Chip(**_arguments(chip) | parts | others)


def _arguments(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}
