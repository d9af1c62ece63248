"""When the units of a chip's cores work, as rows of bars."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..chip.timeline import LINK_WAITS, TRACKS, Slice, core_name
from .text import percent

KINDS = ("product", "attention", "map", "gather", "scatter", "collective", LINK_WAITS)
_ALWAYS_SHOWN = ("load", "store", "matrix", "vector")
_MOST_SLICES = 4000  # In one chart. The page stays light, and the trace file has them all.
_LEAST_SLICES_IN_A_ROW = 100


class Bar(NamedTuple):
    """Its place and width are per cent of the run."""

    place: float
    width: float
    kind: int
    tip: str


class Row(NamedTuple):
    """`share` is that of the time which its bars take. A core's heading has none."""

    name: str
    share: str = ""
    bars: Sequence[Bar] = ()


class Timeline(NamedTuple):
    name: str
    cycles: int
    rows: list[Row]


def timeline(name: str, cycles: int, slices: Sequence[Slice]) -> Timeline:
    tracks = defaultdict(list)
    for each in slices:
        tracks[each.chip, each.core, each.track].append(each)
    cores = sorted({(chip, core) for chip, core, _ in tracks})
    used = {*_ALWAYS_SHOWN, *(track for *_, track in tracks)}
    first = min((each.start for each in slices), default=0)
    least_gap = cycles / max(_LEAST_SLICES_IN_A_ROW, _MOST_SLICES / max(1, len(tracks))) * (len(slices) > _MOST_SLICES)

    def bar(each: Slice) -> Bar:
        return Bar(
            round(100 * (each.start - first) / cycles, 4),
            round(100 * (each.end - each.start) / cycles, 4),
            KINDS.index(LINK_WAITS if each.track == LINK_WAITS else each.kind),
            f"{each.module or 'the model'} · {each.kind}\n{each.end - each.start:,} cycles from {each.start:,}",
        )

    rows = []
    for chip, core in cores:
        if len(cores) > 1:
            rows.append(Row(core_name(chip, core, cores)))
        for track in filter(used.__contains__, TRACKS):
            own = tracks[chip, core, track]
            share = percent(sum(each.end - each.start for each in own) / cycles)
            rows.append(Row(track, share, list(map(bar, _joined(own, least_gap)))))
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
