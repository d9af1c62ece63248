"""How numbers are written in a table's cells, and what they are worth."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from macgrid.spec.errors import MacgridError

_PLAIN_FORMS = {"\u2212": "-", "\u2013": "-", "\uff0d": "-", "\uff0e": ".", "\u2019": "'", "\ufeff": "", "\u200b": ""}
_GROUPERS = " '\u00a0\u2009\u202f"  # These only ever part thousands, unlike a point or a comma.


def _number(mark: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"(?!0)\d{{1,3}}([{thousands}{_GROUPERS}])\d{{3}}(?:\1\d{{3}})*"
    digits = rf"\d++(?:[{mark}]\d*+)?|[{mark}]\d++|{grouped}(?:[{mark}]\d*+)?"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:[eE][+-]?\d++)?|(?ai:inf|infinity|nan))")


_NUMBER = {"point": _number(".", ","), "comma": _number(",", ".")}
_MISSING = re.compile(
    r"n/?a|n\.a\.|<na>|null|none|missing|true|false|[-?.]|##+|#(?-i:N/A|NV|[A-Z0/]+[!?])|err:\d+", re.I
)
_DATE_OR_TIME = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|\d\d?:\d\d)([T :][\d:.+Z-]+)?")
_HEXADECIMAL = re.compile(r"-?(0x|0b|\d*'s?[hb]|(?=\d))[\da-f]+", re.I)
_STARTS_AS_NUMBER = re.compile(r"\W*\d")


def plain(text: str) -> str:
    """Replace typographic signs by their ASCII forms, and drop invisible characters."""
    for fancy, simple in _PLAIN_FORMS.items():
        text = text.replace(fancy, simple)
    return text


def is_number(cell: str) -> bool:
    return any(number.fullmatch(cell) for number in _NUMBER.values())


def is_missing(cell: str) -> bool:
    """Whether the cell is what programs write in place of a number, such as NA or #DIV/0!."""
    return bool(_MISSING.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether the cell can be a name or a label. `1.5kg`, `(3)` and `NA` cannot: they are faulty data."""
    if _DATE_OR_TIME.fullmatch(cell):
        return True
    return bool(cell) and not (_STARTS_AS_NUMBER.match(cell) or is_number(cell) or is_missing(cell))


def parse(
    cells: Sequence[str], place: Callable[[int], str], *, decimal: str | None, prefer_point: bool
) -> tuple[NDArray[Any], list[str]]:
    """Return the cells' values, and any notes for the user. `place` says where the cell with an index is.

    `prefer_point` says that, failing other evidence, 1.234 is a fraction and not a thousand and more.
    """
    decimal = _decimal_mark(cells, place, decimal, prefer_point)
    text = "\n".join(cells)
    for grouper in _GROUPERS + ("," if decimal == "point" else "."):
        text = text.replace(grouper, "")
    text = text.replace(",", ".")
    numbers = text.split("\n")
    values = np.fromiter(map(float, numbers), np.float64, len(numbers))
    for at in np.flatnonzero(np.isinf(values)).tolist():
        if "inf" not in numbers[at].lower():
            raise MacgridError(f"{place(at)} is too large for float64; write inf if that is meant")
    has_negative_zero = np.signbit(values[values == 0]).any()
    if has_negative_zero or any(sign in text for sign in ".eEnN"):
        return values, []
    try:
        return np.fromiter(map(int, numbers), np.int64, len(numbers)), []
    except (OverflowError, ValueError):
        return values, [f"{place(int(np.abs(values).argmax()))} is past int64, so the table is read as floats"]


def _decimal_mark(cells: Sequence[str], place: Callable[[int], str], given: str | None, prefer_point: bool) -> str:
    """Return a mark with which every cell is a number, and the only such mark where that matters."""
    distinct = set(cells)  # Quantised tables repeat a few values.

    def first_misfit(mark: str) -> int | None:
        match = _NUMBER[mark].fullmatch
        return None if all(map(match, distinct)) else next(at for at, cell in enumerate(cells) if not match(cell))

    misfits = {mark: first_misfit(mark) for mark in ([given] if given else _NUMBER)}
    fitting = [mark for mark, at in misfits.items() if at is None]
    if len(fitting) == 2:
        for at, cell in enumerate(cells):
            if "," in cell or ("." in cell and not prefer_point):
                raise MacgridError(
                    f"{place(at)} could hold a decimal mark or a thousands separator; "
                    "name the file's decimal mark with --decimal point or --decimal comma"
                )
    if fitting:
        return fitting[0]
    for at, cell in enumerate(cells):
        if not is_number(cell):
            raise NotANumber(place(at), cell, at)
    first, *second = sorted(at for at in misfits.values() if at is not None)
    if given:
        raise MacgridError(f"{place(first)} is not a number with a decimal {given}; mend it, or change --decimal")
    raise MacgridError(f"{place(first)} and {place(second[0])} use different decimal marks; write them all alike")


class NotANumber(MacgridError):
    """The cell with the index `at` is not a number with either decimal mark."""

    def __init__(self, place: str, cell: str, at: int) -> None:
        fault = "is not a number; write it as in -1.5e3"
        if not cell or is_missing(cell):
            fault = "stands for a missing value; write a number or nan there"
        elif _HEXADECIMAL.fullmatch(cell):
            fault = "is not a number in decimal; if it is a hex or binary word, write its value, as in -1.5e3"
        super().__init__(f"{place} {fault}")
        self.at = at
