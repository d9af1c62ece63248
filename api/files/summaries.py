"""Rows and columns that sum up the others, such as a spreadsheet's totals, and so are no part of the matrix."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from macgrid.files.layout import quote
from macgrid.spec.errors import MacgridError

_TOTALS = "total|totale|totaal|gesamt|gesamtergebnis|итого|合計|合计"
_SUMS_AND_MEANS = "sum|summe|somme|suma|Σ|∑|mean|average|avg|mittelwert|moyenne|promedio"
_OTHER_STATISTICS = "all|overall|median|min|minimum|max|maximum|std|stdev|stddev|sd|count"


def _whole_label(words: str) -> re.Pattern[str]:
    """Such as `Total`, `Grand total:` or `row_sums (kg)`, and not `total_bill`."""
    return re.compile(rf"\W*((grand|sub|row|col|column)[ _-]?)?({words})s?( *[(\[].*)?\W*", re.IGNORECASE)


def _mention(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({words})s?(?![a-z])", re.IGNORECASE)


_TOTAL = _whole_label(_TOTALS)
_SUM_OR_MEAN = _whole_label(_SUMS_AND_MEANS)
_STATISTIC = _whole_label(f"{_SUMS_AND_MEANS}|{_OTHER_STATISTICS}")
_MENTIONS_TOTAL = _mention(_TOTALS)
_MENTIONS_STATISTIC = _mention(f"{_TOTALS}|{_SUMS_AND_MEANS}|{_OTHER_STATISTICS}")


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label))


def is_sum_or_mean(label: str) -> bool:
    return bool(_SUM_OR_MEAN.fullmatch(label))


def sums_up(label: str, line: Sequence[int], earlier: Sequence[Sequence[int]]) -> bool:
    """Whether the label mentions a statistic, and the line is exactly the sum of several earlier ones."""
    if len(earlier) < 2 or not _MENTIONS_STATISTIC.search(label):
        return False
    return list(line) == [sum(column) for column in zip(*earlier, strict=False)]


def check(lines: NDArray[Any], labels: Sequence[str], places: Sequence[str]) -> list[str]:
    """Refuse a row of `lines` whose label says that it sums up others. Return a note if only its values do."""
    if len(lines) < 2:
        return []
    last = len(lines) - 1
    for at, label in enumerate(labels):
        starts_footer = at > 0 and is_sum_or_mean(label) and all(map(_STATISTIC.fullmatch, labels[at + 1 :]))
        is_statistic = _MENTIONS_STATISTIC.search(label) and _is_statistic(lines, at)
        is_subtotal = _MENTIONS_TOTAL.search(label) and _is_subtotal(lines, at)
        if is_total(label) or starts_footer or is_statistic or is_subtotal:
            raise MacgridError(
                f"{places[at]} is named {quote(label)}, so it seems to sum up the others; "
                "delete it, or rename it if it is part of the matrix"
            )
    with np.errstate(all="ignore"):
        adds_up = last > 1 and lines[last].any() and np.allclose(lines[last], lines[:last].sum(0), atol=0)
    if adds_up:
        return [f"{places[last]} is the sum of those before it, and is read as data (delete it if it is a total)"]
    return []


def _is_subtotal(lines: NDArray[Any], at: int) -> bool:
    """Whether the row is the sum of one or more rows straight before it."""
    with np.errstate(all="ignore"):
        sums = lines[:at][::-1].cumsum(axis=0)
        return bool(lines[at].any() and np.isclose(lines[at], sums, atol=0).all(axis=1).any())


def _is_statistic(lines: NDArray[Any], at: int) -> bool:
    """Whether the row is a statistic of those before it, or the first of the rest, to the digits that a sheet shows."""
    others = lines[:at] if at else lines[1:]
    if len(others) < 2:
        return False
    with np.errstate(all="ignore"):
        statistics = [each(others, axis=0) for each in (np.sum, np.mean, np.median, np.min, np.max, np.std)]
        statistics += [others.std(axis=0, ddof=1), len(others)]
        return any(np.allclose(lines[at], statistic, rtol=0.01, atol=0.005) for statistic in statistics)
