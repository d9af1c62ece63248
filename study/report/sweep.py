"""The page of a sweep over designs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .axis import Axis, is_finite
from .charts import CYCLE_KINDS, Point, Roof, error_ranges, roofline, stall_bar
from .page import render
from .text import number, percent

Row = Mapping[str, Any]

_MOST_BARS = 12
_SETTINGS = {
    "array": "{}",
    "arithmetic": "{}",
    "dataflow": "{}",
    "scratchpad": "scratchpad {} B",
    "bandwidth": "{} B/cycle",
    "batch": "batch {}",
    "stages": "{}-stage PEs",
}
_LABELS = {
    "scratchpad": "scratchpad, bytes",
    "bandwidth": "bandwidth asked for, bytes per cycle",
    "bandwidth_each_way": "bandwidth in effect each way, bytes per cycle",
    "bus_bytes": "bus, bytes",
    "macs": "MACs",
    "utilization": "utilisation",
    "estimated_joules": "estimated energy, J",
    "estimated_joules_arithmetic": "estimated arithmetic energy, J",
    "estimated_joules_scratchpad": "estimated scratchpad energy, J",
    "estimated_joules_dram": "estimated DRAM energy, J",
    "luts": "LUTs",
    "ffs": "flip-flops",
    "dsps": "DSPs",
    "brams": "block RAMs",
    "fmax_mhz": "Fmax, MHz",
} | {kind: f"cycles {name}" for kind, name in CYCLE_KINDS.items()}


def sweep_page(title: str, rows: Sequence[Row], objectives: Sequence[str], peak: float = math.inf) -> str:
    """A row is a point, with the columns of a sweep's CSV. Each objective is a column to minimise.

    `peak` is the most bytes a cycle of the DRAM that they share.
    """
    varied = [key for key in _SETTINGS if len({row.get(key) for row in rows}) > 1] or ["array", "arithmetic"]
    failed = [(_name(row, varied), row["failure"]) for row in rows if row.get("failure")]
    rows = [row for row in rows if not row.get("failure")]
    filled = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    objectives = [key for key in objectives if any(is_finite(row.get(key)) for row in rows)]
    rows.sort(key=lambda row: (not row.get("pareto"), *(_or_last(row.get(key)) for key in objectives)))
    tabled = filled.keys() - {"pareto", "sources"}
    columns = [key for key in dict.fromkeys([*_SETTINGS, *objectives, *filled]) if key in tabled]

    names = [_name(row, varied) for row in rows]
    tips = [_tip(name, row, objectives) for name, row in zip(names, rows, strict=True)]
    series = [str(row.get("arithmetic")) for row in rows]
    errors = defaultdict(list)
    for name, row in zip(series, rows, strict=True):
        if row.get("relative_error") is not None:
            errors[name].append(row["relative_error"])

    return render(
        "sweep.html",
        title=title,
        methods=list(dict.fromkeys(row["method"] for row in rows if row.get("method"))),
        described_sources=list(dict.fromkeys(row["sources"] for row in rows if row.get("sources"))),
        rows=rows,
        names=names,
        tips=tips,
        series=series,
        failed=failed,
        labels={key: _label(key) for key in columns},
        best={key: min(range(len(rows)), key=lambda at: _or_last(rows[at].get(key))) for key in objectives},
        pareto=_pareto(rows, columns, objectives),
        roofline=roofline(map(partial(_point, peak), rows, series, tips)),
        bars=list(map(stall_bar, names[:_MOST_BARS], rows)),
        errors=error_ranges(errors, "point"),
    )


def _or_last(value: object) -> float:
    return value if is_finite(value) else float("inf")


def _label(key: str) -> str:
    return _LABELS.get(key, key.replace("_", " "))


def _name(row: Row, settings: Sequence[str]) -> str:
    return ", ".join(_SETTINGS[key].format(number(row[key])) for key in settings if row.get(key) is not None)


def _tip(name: str, row: Row, objectives: Sequence[str]) -> str:
    lines = [name, *(f"{_label(key)}: {number(row.get(key))}" for key in dict.fromkeys([*objectives, "cycles"]))]
    lines += [f"utilisation: {percent(row.get('utilization'))}", *["on the Pareto front"] * bool(row.get("pareto"))]
    return "\n".join(lines)


def _point(peak: float, row: Row, series: str, tip: str) -> Point:
    macs, cycles, read, written, multipliers = (
        row.get(key) or 0 for key in ("macs", "cycles", "bytes_read", "bytes_written", "multipliers")
    )
    bandwidth = row.get("bandwidth") if math.isinf(peak) else min(row.get("bandwidth") or peak, peak)
    roof = Roof.of(multipliers, row.get("bus_bytes"), bandwidth)
    return Point(macs if multipliers else 0, cycles, read + written, roof, series, tip, 6 if row.get("pareto") else 4)


def _pareto(rows: Sequence[Row], columns: Sequence[str], objectives: Sequence[str]) -> dict[str, Any] | None:
    """An axis for every column of numbers, with each point's place on it, so that choosing one needs no arithmetic."""
    numeric = [key for key in columns if any(is_finite(row.get(key)) for row in rows)]
    if len(numeric) < 2:
        return None
    axes = {key: Axis.fitting(_label(key), (row.get(key) for row in rows)) for key in numeric}
    places = {key: [axis.place(row.get(key)) for row in rows] for key, axis in axes.items()}
    y, x, *_ = dict.fromkeys(key for key in (*objectives, "multipliers", "cycles", *numeric) if key in axes)
    front = [(places[x][at], places[y][at]) for at, row in enumerate(rows) if row.get("pareto")]
    front = sorted(place for place in front if None not in place) if len(objectives) == 2 else []
    steps = [corner for at, (right, top) in enumerate(front) for corner in ((right, front[at - 1][1]), (right, top))]
    return {"axes": axes, "places": places, "x": x, "y": y, "steps": steps[1:]}
