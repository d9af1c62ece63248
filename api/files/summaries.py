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


_TOTAL = _whole_label(_TOTALS)
_SUM_OR_MEAN = _whole_label(_SUMS_AND_MEANS)
_MENTIONS_STATISTIC = re.compile(
    rf"(?<![a-z])({_TOTALS}|{_SUMS_AND_MEANS}|{_OTHER_STATISTICS})s?(?![a-z])", re.IGNORECASE
)


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label))


def is_sum_or_mean(label: str) -> bool:
    return bool(_SUM_OR_MEAN.fullmatch(label))


def check(lines: NDArray[Any], labels: Sequence[str], places: Sequence[str]) -> list[str]:
    """Refuse a row of `lines` whose label says that it sums up others. Return a note if only its values do."""
    if len(lines) < 2:
        return []
    last = len(lines) - 1
    for at, label in enumerate(labels):
        certain = is_total(label) or (at == last and is_sum_or_mean(label))
        if certain or (_MENTIONS_STATISTIC.search(label) and _is_statistic(lines, at)):
            raise MacgridError(
                f"{places[at]} is named {quote(label)}, so it seems to sum up the others; "
                "delete it, or rename it if it is part of the matrix"
            )
    with np.errstate(all="ignore"):
        adds_up = last > 1 and lines[last].any() and np.allclose(lines[last], lines[:last].sum(0), atol=0)
    if adds_up:
        return [f"{places[last]} is the sum of those before it, and is read as data (delete it if it is a total)"]
    return []


def _is_statistic(lines: NDArray[Any], at: int) -> bool:
    """Whether the row is a statistic of those before it, or the first of the rest, to the digits that a sheet shows."""
    others = lines[:at] if at else lines[1:]
    if len(others) < 2:
        return False
    with np.errstate(all="ignore"):
        statistics = [each(others, axis=0) for each in (np.sum, np.mean, np.median, np.min, np.max, np.std)]
        statistics += [others.std(axis=0, ddof=1), len(others)]
        return any(np.allclose(lines[at], statistic, rtol=0.01, atol=0.005) for statistic in statistics)
