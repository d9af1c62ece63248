"""The values of a flag that is an axis, and their combinations."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.errors import MacgridError, whole_number

MAX_POINTS = 10_000
DEFAULT = "default"

Value = TypeVar("Value")
Axes = Mapping[str, list[Any]]


def split_lists(lists: Iterable[object]) -> list[str]:
    """The values of a flag that takes commas, and may be repeated."""
    return [value.strip() for each in lists for value in str(each).split(",")]


def axis(lists: Iterable[object], parse: Callable[[str], Value]) -> list[Value]:
    # By repr, as arithmetics that differ in name alone are equal.
    return list({repr(value): value for value in map(parse, split_lists(lists))}.values())


def axis_with_default(lists: Iterable[object] | None, parse: Callable[[str], Value]) -> list[Value | None]:
    """None stands for the default."""
    return axis(lists or [DEFAULT], lambda text: None if text.lower() == DEFAULT else parse(text))


def batches(lists: Iterable[object] | None) -> list[int]:
    return axis(lists or [1], lambda text: count("--batch", text))


def count(flag: str, text: str, most: int = MAX_DIMENSION) -> int:
    return whole_number(flag, int(text) if re.fullmatch(r"[0-9]{1,18}", text) else text, 1, most)


def only_value(flag: str, lists: Iterable[object] | None, why: str) -> str | None:
    """Of a flag that is an axis only in the other kind of sweep."""
    values = set(split_lists(lists or ()))
    if len(values) > 1:
        raise MacgridError(f"{flag} is an axis only {why}; give it one value")
    return next(iter(values), None)


def check_size(axes: Axes, times: int = 1) -> None:
    if (points := times * math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise MacgridError(f"these axes make {points:,} points, and the limit is {MAX_POINTS:,}; give fewer values")


def combinations(axes: Axes) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
