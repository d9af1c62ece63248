"""What `macgrid matmul` says of a result: how it compares, as JSON fields, and all its fields as lines."""

import itertools
import math
from typing import Any

import numpy as np

from macgrid.golden.codes import PIECE_SIZE, Array, show_word
from macgrid.golden.pieces import pieces, spans
from macgrid.spec.epilogue import Epilogue
from macgrid.spec.formats import Format
from macgrid.spec.registers import CYCLE_COUNTERS
from macgrid.study.accuracy import ErrorTally

from .output import memory_counter_lines


def comparison(words: Array, expected: Array, fmt: Format) -> dict[str, Any]:
    first, mismatches = None, 0
    for rows, cols in pieces(words.shape):
        wrong = words[rows, cols] != expected[rows, cols]
        mismatches += int(np.count_nonzero(wrong))
        if mismatches and first is None:
            down, across = np.unravel_index(wrong.argmax(), wrong.shape)
            row, col = rows.start + int(down), cols.start + int(across)
            sides = (("rtl", words), ("golden", expected))
            first = {"row": row, "col": col} | {name: show_word(bits[row, col], fmt) for name, bits in sides}
    return {"matches_golden": first is None, "mismatches": mismatches, "first_mismatch": first}


def error_fields(a: Array, b: Array, c: Array | None, after: Epilogue | None, values: Array) -> dict[str, float | None]:
    """Against the float64 product of the operands as given, over the elements where that is finite."""
    (m, n), after, tally = values.shape, after or Epilogue(), ErrorTally()
    addends = np.broadcast_to(0 if c is None else c, (m, n))
    multipliers = np.broadcast_to(after.multiplier or 1, n)
    width = min(n, max(math.isqrt(PIECE_SIZE), PIECE_SIZE // m))
    height = min(m, PIECE_SIZE // width)
    for rows, cols in itertools.product(spans(m, height), spans(n, width)):
        with np.errstate(all="ignore"):
            exact = addends[rows, cols].astype(np.float64)
            for span in spans(len(b), PIECE_SIZE // max(height, width)):
                a_part = a[rows, span].astype(np.float64) - after.a_zero_point
                b_part = b[span, cols].astype(np.float64) - after.b_zero_point
                exact += a_part @ b_part
            if after.multiplier:
                exact = (exact * multipliers[cols] + after.zero_point).clip(-128, 127)
        tally.add(values[rows, cols], exact.clip(*after.bounds) if after.bounds else exact)
    figures = {"max_error": tally.largest, "relative_error": tally.relative}
    return {name: x if tally.count and math.isfinite(x) else None for name, x in figures.items()}


def result_lines(report: dict[str, Any]) -> list[list[str]]:
    count = report["m"] * report["n"]
    verdict = f"all {count:,} results match, bit for bit"
    if first := report["first_mismatch"]:
        verdict = f"MISMATCH in {report['mismatches']:,} of {count:,}; the first is D[{first['row']}, {first['col']}]: "
        verdict += f"RTL {first['rtl']}, golden {first['golden']}"
    error = "not finite"
    if None not in (report["relative_error"], report["max_error"]):
        error = f"{report['relative_error']:.2e} relative (RMS), {report['max_error']:.3g} at most, against float64"
    label, speed = "simulation", "{cycles_per_second:,.0f} cycles/s on {backend}, {wall_seconds:.2f} s"
    if "board" in report:
        label, speed = (
            "board",
            "{board} at {port}, {clock_mhz:g} MHz; jobs {jobs:,}, retries {retries:,}, {wall_seconds:.2f} s",
        )
    return [
        ["product", "M, N, K = {m:,}, {n:,}, {k:,}".format(**report) + ", quantised" * report["quantized"]],
        ["golden", verdict],
        [
            "cycles",
            ("{cycles:,}" + " (predicted: {predicted_cycles:,})" * bool(report["predicted_cycles"])).format(**report),
        ],
        *(_counter_lines(report["counters"], report["cycles"], report["bound"]) if report["counters"] else ()),
        ["utilisation", f"{report['utilization']:.2%}"],
        ["error", error],
        [label, speed.format(**report)],
    ]


def _counter_lines(counters: dict[str, int], cycles: int, bound: str) -> list[list[str]]:
    lines = [
        [f"  {name.replace('_', ' ')}", f"{counters[name]:,} ({counters[name] / cycles:.1%})"]
        for name in CYCLE_COUNTERS
    ]
    read, written = counters["bytes_read"], counters["bytes_written"]
    lines.append(["bytes", f"{read:,} read, {written:,} written, {(read + written) / cycles:.3g} a cycle"])
    return [*lines, *memory_counter_lines(counters), ["limit", f"{bound}-bound"]]
