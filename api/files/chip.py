"""Chip files: a `Chip` in TOML."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from macgrid.spec.chip import CHIPS, Chip, find_chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.memory import Memory
from macgrid.spec.pe import PeSpec

from .design import byte_size, design_arguments
from .toml import check_keys, reading

VERSION = 1
_BASE = "edge"
_SIZES = ("sram", "capacity")


def read_chip(source: str) -> Chip:
    """The chip with this name, or the one in this file. What the file leaves out is as in its `preset`."""
    path = Path(source)
    if source.strip().lower() in CHIPS or not (path.suffix or path.expanduser().exists() or len(path.parts) > 1):
        return find_chip(source)
    with reading("chip", path, VERSION) as given:
        if not given:
            raise MacgridError("it describes no chip")
        check_keys(given, ["preset", *(field.name for field in fields(Chip))])
        base = find_chip(given.pop("preset", _BASE))
        design, memory = (_table(given, name) for name in ("design", "memory"))
        check_keys(memory, [field.name for field in fields(Memory)])
        sizes = {name: byte_size(name, given[name]) for name in _SIZES if isinstance(given.get(name), str)}
        return changed(base, design_arguments(design), memory, **given | sizes)


def _table(given: dict[str, Any], name: str) -> dict[str, Any]:
    table = given.pop(name, {})
    if not isinstance(table, dict):
        raise MacgridError(f"{name} must be a table, under a line that reads [{name}]")
    return table


def changed(chip: Chip, design: dict[str, Any], memory: dict[str, Any], **others: Any) -> Chip:
    """With these arguments of its design, of its memory, and of its own. Another arithmetic brings its own stages."""
    own = _arguments(chip.design)
    if own["stages"] == PeSpec.of(chip.design.arithmetic).stages:
        own["stages"] = None
    parts: dict[str, Any] = {"design": Design(**own | design), "memory": Memory(**_arguments(chip.memory) | memory)}
    return Chip(**_arguments(chip) | parts | others)


def _arguments(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}
