"""The tables from which a lane interpolates its exponentials, logarithms, reciprocals and reciprocal square roots.

Each curve is a function on [0, 1), cut into equal segments. A segment is the parabola through the function's values at
its start, middle and end, so the function is exact where a table's first entry is.
"""

import enum
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache
from typing import NamedTuple

SEGMENT_BITS = 7
OFFSET_BITS = 18
FRACTION_BITS = SEGMENT_BITS + OFFSET_BITS
"""An argument has this many bits: the segment's number, and below it the offset within the segment."""
VALUE_BITS = 28
"""Values and coefficients are integers, in units of 2^-VALUE_BITS."""


class Curve(enum.IntEnum):
    EXP2 = 0
    LOG2 = 1
    RECIPROCAL = 2
    RSQRT_EVEN = 3  # For a number with an even exponent.
    RSQRT_ODD = 4


_FUNCTIONS: dict[Curve, Callable[[Decimal], Decimal]] = {
    Curve.EXP2: lambda f: 2**f,
    Curve.LOG2: lambda f: (1 + f).ln() / Decimal(2).ln(),
    Curve.RECIPROCAL: lambda f: 1 / (1 + f),
    Curve.RSQRT_EVEN: lambda f: 1 / (1 + f).sqrt(),
    Curve.RSQRT_ODD: lambda f: 1 / (2 + 2 * f).sqrt(),
}


class Parabola(NamedTuple):
    """constant + t·(linear + t·quadratic), for an offset t from 0 to 1. Each product is rounded down."""

    constant: int
    linear: int
    quadratic: int


@cache
def parabolas() -> tuple[Parabola, ...]:
    """All segments, curve after curve. Unlike a C library's, `decimal`'s results are the same on every machine."""
    table = []
    half_segments = 2 << SEGMENT_BITS
    with localcontext(Context(prec=30)):
        for function in _FUNCTIONS.values():
            values = [function(Decimal(at) / half_segments) * 2**VALUE_BITS for at in range(half_segments + 1)]
            for at in range(0, half_segments, 2):
                start, middle, end = values[at : at + 3]
                quadratic = round(2 * (start - 2 * middle + end))
                table.append(Parabola(round(start), round(end) - round(start) - quadratic, quadratic))
    return tuple(table)
