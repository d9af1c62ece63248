"""A DRAM's own timings: in a file of their own, or as a table of a chip file."""

from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any

from macgrid.spec.dram import DRAMS, Dram
from macgrid.spec.errors import MacgridError, check_keys, one_of

from .toml import names_a_file, reading

VERSION = 1
PLAIN = "plain"
"""In place of a kind: only a bandwidth and a latency."""


def find_kind(name: object) -> str | None:
    kind = one_of("kind of memory", name, [*DRAMS, PLAIN])
    return None if kind == PLAIN else kind


def read_kind(source: str) -> str | Dram | None:
    """The kind with this name, or the timings in this file. What the file leaves out is as in its `preset`."""
    if not names_a_file(source, [*DRAMS, PLAIN]):
        return find_kind(source)
    with reading("DRAM", Path(source), VERSION) as given:
        if not given:
            raise MacgridError("it has no timings")
        preset = given.pop("preset", None)
        return with_timings(None if preset is None else DRAMS[one_of("preset", preset, DRAMS)], given)


def with_timings(base: Dram | None, timings: dict[str, Any]) -> Dram:
    """Names may be in any case, as data sheets write tRCD and CL."""
    given = {name.lower(): value for name, value in timings.items()}
    if len(given) < len(timings):
        raise MacgridError("a timing is given twice, in different cases; keep one")
    check_keys(given, [field.name for field in fields(Dram)])
    if base is not None:
        return replace(base, **given)
    if missing := [field.name for field in fields(Dram) if field.default is MISSING and field.name not in given]:
        raise MacgridError(f"the timings lack {', '.join(missing)}; give them, or start from a kind such as hbm2")
    return Dram(**given)
