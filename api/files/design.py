"""Design files: a `Design` in TOML."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError, check_keys
from macgrid.spec.formats import Format
from macgrid.spec.presets import find_arithmetic

from .toml import reading

VERSION = 1
_TIMES = re.compile(r"\s*[xX×*]\s*")


def read_design(path: Path) -> dict[str, Any]:
    """The arguments for `Design` that the file gives."""
    with reading("design", path, VERSION) as fields:
        if not fields:
            raise MacgridError("it describes no design")
        return design_arguments(fields)


def design_arguments(fields: dict[str, Any]) -> dict[str, Any]:
    """From the keys of a TOML table."""
    if "array" in fields:
        if fields.keys() & (array := array_fields("array", fields.pop("array"))):
            raise MacgridError(f"give either array, or {' and '.join(array)}")
        fields |= array
    check_keys(fields, _parameters(Design) - {"pe"})  # Opening a file never runs code.
    if isinstance(fields.get("scratchpad"), str):
        fields["scratchpad"] = byte_size("scratchpad", fields["scratchpad"])
    if "arithmetic" in fields:
        fields["arithmetic"] = arithmetic_from(fields["arithmetic"])
    return fields


def array_fields(what: str, text: Any) -> dict[str, int]:
    """The `rows`, `cols` and any `k` of 16x16, 16x8x16 or m16n8k16."""
    if named := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", str(text).strip().lower()):
        text = "x".join(named.groups())
    form = "MxNxK" if len(_TIMES.findall(str(text))) == 2 else "ROWSxCOLS"
    return dict(zip(("rows", "cols", "k"), sizes(what, text, form), strict=False))


def sizes(what: str, text: Any, form: str) -> list[int]:
    """The numbers of a size such as 16x16, of which `form` shows how many there are."""
    parts = _TIMES.split(str(text).strip())
    if len(parts) != len(form.split("x")) or not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", part) for part in parts):
        example = "x".join(["16"] * len(form.split("x")))
        raise MacgridError(f"{what} takes {form}, positive numbers as in {example}, not {text!r}")
    return [int(part) for part in parts]


def byte_size(what: str, text: str) -> int:
    """The bytes of 4096, 64K or 1MiB."""
    if not (size := re.fullmatch(r"0*([1-9][0-9]{0,11}) ?(?:([kmg])(?:i?b)?)?", text.strip().lower())):
        raise MacgridError(f"{what} takes bytes, as in 4096, 64K or 1M, not {text!r}")
    return int(size[1]) << {None: 0, "k": 10, "m": 20, "g": 30}[size[2]]


def arithmetic_from(value: Any) -> Any:
    """A name, a table of fields, which may start from a `preset`, or a list of those."""
    if isinstance(value, list):
        return [arithmetic_from(mode) for mode in value]
    if not isinstance(value, dict):
        return find_arithmetic(value)
    fields = vars(find_arithmetic(value.pop("preset"))) | {"name": "custom"} if "preset" in value else {}
    for key, part in value.items():
        fields[key] = part
        if key == "via":
            fields[key] = arithmetic_from(part)
        elif isinstance(part, dict):
            fields[key] = _build(Format, part)
    return _build(Arithmetic, fields)


def _build(kind: Callable[..., Any], table: dict[str, Any]) -> Any:
    check_keys(table, _parameters(kind))
    try:
        inspect.signature(kind).bind(**table)
    except TypeError as error:
        raise MacgridError(f"{kind.__name__.lower()}: {error}") from error
    return kind(**table)


def _parameters(kind: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(kind).parameters)
