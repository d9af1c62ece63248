"""When a chip's units work, as rows of bars."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from macgrid.spec.commands import Unit

from ..chip.timeline import Slice
from .text import percent

KINDS = ("product", "attention", "map", "gather", "scatter")
_MOST_SLICES = 4000  # In one chart. The page stays light, and the trace file has them all.


class Bar(NamedTuple):
    """Its place and width are per cent of the run."""

    place: float
    width: float
    kind: int
    tip: str


class Timeline(NamedTuple):
    name: str
    cycles: int
    rows: dict[str, tuple[str, list[Bar]]]
    """For each unit, the share of the time that it is busy, and its bars."""


def timeline(name: str, cycles: int, slices: Sequence[Slice]) -> Timeline:
    first = min((each.start for each in slices), default=0)
    least_gap = cycles / _MOST_SLICES * len(Unit) * (len(slices) > _MOST_SLICES)
    rows = {}
    for unit in Unit:
        own = [each for each in slices if each.unit == unit]
        bars = [
            Bar(
                round(100 * (each.start - first) / cycles, 4),
                round(100 * (each.end - each.start) / cycles, 4),
                KINDS.index(each.kind),
                f"{each.module or 'the model'} · {each.kind}\n{each.end - each.start:,} cycles from {each.start:,}",
            )
            for each in _joined(own, least_gap)
        ]
        rows[unit.name.lower()] = percent(sum(each.end - each.start for each in own) / cycles), bars
    return Timeline(name, cycles, rows)


def _joined(slices: Iterable[Slice], span: float) -> Iterator[Slice]:
    """Slices that start within one span become one, as long as they are together, under the name of the longest."""
    group: list[Slice] = []
    for each in [*slices, None]:
        if group and (each is None or each.start >= group[0].start + span):
            longest = max(group, key=lambda one: one.end - one.start)
            yield longest._replace(start=group[0].start, end=group[0].start + sum(x.end - x.start for x in group))
            group = []
        group += [each] if each else []
