"""The charts that both kinds of page have, laid out for `charts.html`."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..chip.timeline import LINK_WAITS
from .axis import Axis
from .text import counted, number

CYCLE_KINDS = {
    "computing": "computing",
    "waiting_for_operands": "waiting for operands",
    "waiting_to_write": "waiting to write",
    "filling_or_draining": "filling or draining",
}


@dataclass(frozen=True)
class Roof:
    """The most multiply-accumulates (MACs) a cycle. Without a memory, `bandwidth` is None and the roof is flat."""

    multipliers: int
    bandwidth: float | None

    @classmethod
    def of(cls, multipliers: int, bus_bytes: int | None, memory_bandwidth: float | None) -> "Roof":
        """The memory's bandwidth covers both directions, and the bus moves `bus_bytes` in each."""
        return cls(multipliers, min(memory_bandwidth or math.inf, 2 * bus_bytes) if bus_bytes else memory_bandwidth)

    @property
    def ridge(self) -> float:
        """The MACs a byte at which the two limits meet."""
        return self.multipliers / (self.bandwidth or math.inf)


@dataclass(frozen=True)
class Point:
    """Some work on a roofline. Points of one `series` share a colour."""

    macs: int
    cycles: int
    bytes: int
    roof: Roof
    series: str
    tip: str
    radius: float = 5


def roofline(points: Iterable[Point], guides: Sequence[Roof] = ()) -> dict[str, Any] | None:
    """Every point under its roof. `guides` are further lines, which points may exceed."""
    shown = sorted((p for p in points if p.macs and p.cycles and p.bytes), key=lambda point: -point.radius)
    if not shown:
        return None
    roofs = {roof: index for index, roof in enumerate(dict.fromkeys(point.roof for point in shown))}
    intensities, rates = [p.macs / p.bytes for p in shown], [p.macs / p.cycles for p in shown]
    x = Axis.log("arithmetic intensity, MACs per byte", [*intensities, *(r.ridge for r in (*roofs, *guides))], 3)
    y = Axis.log("throughput, MACs per cycle", [*rates, *(roof.multipliers / n for roof in roofs for n in (1, 4))], 2)

    def corners(roof: Roof) -> list[tuple[float | None, float | None]]:
        path = [(max(roof.ridge, x.low), float(roof.multipliers)), (x.high, roof.multipliers)]
        if roof.bandwidth:
            start = max(x.low, y.low / roof.bandwidth)
            path.insert(0, (start, start * roof.bandwidth))
        return [(x.place(intensity), y.place(rate)) for intensity, rate in path]

    return {
        "x": x,
        "y": y,
        "roofs": [(roof, corners(roof)) for roof in roofs],
        "guides": [(roof, corners(roof)[:2]) for roof in guides],
        "points": [
            (point, x.place(intensity), y.place(rate), roofs[point.roof])
            for point, intensity, rate in zip(shown, intensities, rates, strict=True)
        ],
    }


def stall_bar(label: str, cycles: Mapping[str, Any]) -> dict[str, Any]:
    """`cycles` has a count, or None, for each of `CYCLE_KINDS`. Any wait for links becomes a part of its own."""
    parts = {name: cycles.get(kind) or 0 for kind, name in CYCLE_KINDS.items()}
    if for_links := cycles.get("waiting_for_links"):
        parts[CYCLE_KINDS["waiting_for_operands"]] -= for_links
        parts[LINK_WAITS] = for_links
    return {"label": label, "parts": parts, "total": sum(parts.values())}


def error_ranges(errors: Mapping[str, Sequence[float]], noun: str) -> dict[str, Any] | None:
    """Each format's median and range, the most accurate first. Each error is that of one `noun`."""
    if not errors:
        return None
    axis = Axis.log("relative error (2-norm)", (error for each in errors.values() for error in each), 4)

    def line(name: str, values: Sequence[float]) -> dict[str, Any]:
        low, median, high = min(values), statistics.median_high(values), max(values)
        places = [0 if not x else 100 if math.isinf(x) else axis.place(x) for x in (low, median, high)]
        tip = f"{name}\nmedian {number(median)} of {counted(len(values), noun)}\nfrom {number(low)} to {number(high)}"
        return {"name": name, "median": median, "places": places, "tip": tip}

    lines = [line(name, [math.inf if math.isnan(x) else x for x in values]) for name, values in errors.items()]
    return {"axis": axis, "lines": sorted(lines, key=lambda line: line["median"])}
