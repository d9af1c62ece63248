"""The page of one workload on one target."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from macgrid.sim.wavefront import Wavefront

from ..sources import describe_sources
from ..target import Target
from ..trace import Product, Trace
from ..workload import Cost
from .charts import Point, Roof, error_ranges, roofline, stall_bar
from .page import render
from .text import counted, number, percent, prefixed
from .units import KINDS, Timeline

_MOST_BARS = 10
_COMMON_KINDS = KINDS.index("collective")  # The legend has those from here on only if they occur.
_Row = TypeVar("_Row")


@dataclass(frozen=True)
class Group:
    """Rows of a trace, added up."""

    rows: Sequence[Product]
    macs: int
    cost: Cost
    utilization: float

    @classmethod
    def of(cls, rows: Sequence[Product], target: Target) -> "Group":
        cost = Cost(*map(sum, zip(*(vars(row.cost).values() for row in rows), strict=True)))
        macs = sum(row.macs for row in rows)
        return cls(rows, macs, cost, target.utilization(macs, cost.cycles))

    @property
    def name(self) -> str:
        return f"{self.rows[0].module} · {self.rows[0].op}".removeprefix(" · ")

    @property
    def products(self) -> int:
        return sum(row.count for row in self.rows)

    @property
    def shape(self) -> str:
        """M × N × K, with a range for a side that varies, as attention's does from step to step."""
        if not self.products:
            return "–"
        sides = zip(*(row.shape for row in self.rows if row.count), strict=True)
        return " × ".join("–".join(map(str, sorted({min(side), max(side)}))) for side in sides)

    @property
    def intensity(self) -> float | None:
        return self.macs / self.cost.bytes if self.cost.bytes else None

    @property
    def worst_error(self) -> float | None:
        return max((row.error for row in self.rows if row.error is not None), default=None)


def trace_page(
    title: str,
    trace: Trace,
    *,
    facts: Mapping[str, str] = {},
    energy: Mapping[str, float] | None = None,
    energy_source: str = "",
    wavefront: Wavefront | str | None = None,
    timelines: Sequence[Timeline] = (),
    counters: Mapping[str, int] = {},
) -> str:
    """`facts` are shown at the top, and `energy` is joules by kind. A string for `wavefront` says why there is none.

    Of the `counters`, the page shows those of the memory's rows and channels.
    """
    target, chips = trace.target, trace.target.parallel.chips
    total = Group.of(trace.rows, target)
    phases = {rows[0].phase: Group.of(rows, target) for rows in _grouped(trace.rows, lambda row: row.phase)}
    layers = [Group.of(rows, target) for rows in _grouped(trace.rows, lambda row: (row.module, row.op, row.phase))]

    roof = Roof(target.multipliers, None)
    reads_alone = []
    if target.memory is not None:
        roof = Roof(target.multipliers, chips * target.memory.both_ways)
        if target.memory.each_way < target.memory.both_ways:
            reads_alone.append(Roof(target.multipliers, chips * target.memory.each_way))
    longest = sorted(layers, key=lambda layer: -layer.cost.cycles)[:_MOST_BARS]

    drawn_kinds = {bar.kind for each in timelines for row in each.rows for bar in row.bars}
    errors = defaultdict(list)
    for row in trace.rows:
        for name, error in row.format_errors.items():
            errors[name].append(error)

    return render(
        "trace.html",
        title=title,
        methods=[trace.method],
        sources=trace.sources,
        described_sources=[describe_sources(trace.sources)],
        target=target,
        facts=facts,
        total=total,
        phases=phases,
        layers=layers,
        roof=roof,
        roofline=roofline((_point(layer, roof, longest[0], total) for layer in layers if layer.macs), reads_alone),
        total_bars=[stall_bar("all", vars(total.cost))]
        + [stall_bar(name, vars(phase.cost)) for name, phase in phases.items() if len(phases) > 1],
        layer_bars=[
            stall_bar(f"{layer.rows[0].phase}: " * (len(phases) > 1) + layer.name, vars(layer.cost))
            for layer in longest
            if len(layers) > 1
        ],
        errors=error_ranges(errors, "product"),
        energy=energy,
        energy_source=energy_source,
        host=_grouped(trace.host, lambda row: (row.module, row.op, row.phase, row.reason)),
        host_count=sum(row.count for row in trace.host),
        counters=counters,
        channel_bytes=[count for name, count in counters.items() if name.startswith("channel_")],
        timelines=timelines,
        timeline_kinds=KINDS[: max([_COMMON_KINDS, *(kind + 1 for kind in drawn_kinds)])],
        wavefront=wavefront,
        frames=_frames(wavefront) if isinstance(wavefront, Wavefront) else None,
    )


def _grouped(rows: Iterable[_Row], key: Callable[[_Row], object]) -> list[list[_Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


def _point(layer: Group, roof: Roof, longest: Group, total: Group) -> Point:
    cycles, phase = layer.cost.cycles, layer.rows[0].phase
    tip = [
        layer.name,
        f"{phase}, {counted(layer.products, 'product')} of {layer.shape}",
        f"{cycles:,} cycles, {percent(cycles / max(1, total.cost.cycles))} of all",
        f"utilisation {percent(layer.utilization)}",
        f"{prefixed(layer.cost.bytes, 'B')} moved, {number(layer.intensity)} MACs per byte",
    ]
    radius = round(3.5 + 6.5 * math.sqrt(cycles / max(1, longest.cost.cycles)), 1)
    return Point(layer.macs, cycles, layer.cost.bytes, roof, phase, "\n".join(tip), radius)


def _frames(wavefront: Wavefront) -> list[list[list[Any]]]:
    """For `wavefront.js`: each busy cell's index and its values, as text, since JSON has no NaN."""

    def text(values: Iterable[float]) -> str:
        return " ".join(str(value) if isinstance(value, int) else f"{value:.9g}" for value in values)

    return [
        [
            [row * wavefront.cols + col, text(cell.a), text(cell.b), "" if cell.sum is None else text([cell.sum])]
            for (row, col), cell in frame.items()
        ]
        for frame in wavefront.frames
    ]
