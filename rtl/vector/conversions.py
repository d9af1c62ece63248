"""A lane's conversions from FP32: to an integer, and to narrower floats."""

from amaranth.hdl import Const, Mux, Value

from macgrid.spec.formats import FORMATS
from macgrid.spec.lanes import NARROW_FORMATS, WORD_BITS, Rounding

from ..logic import select
from ..narrowing import narrowed
from ..pe.parts import Raw, align, top_bits, unpack
from ..pe.pipeline import Pipeline

TO_INT_STEPS = (("align", 6), ("round", 6))

_LARGEST_INT = (1 << (WORD_BITS - 1)) - 1


def fixed_point(pipe: Pipeline, x: Raw, whole_bits: int, fraction_bits: int) -> tuple[Value, Value, Value]:
    """|x| in fixed point, rounded down; whether that dropped a one; and whether |x| is too large, Inf or NaN."""
    distance = pipe.wire("distance", whole_bits - 1 - x.exponent)
    magnitude, sticky = align(pipe, "fixed", top_bits(x.significand, whole_bits + fraction_bits), distance[:-1])
    return magnitude, sticky, (distance < 0) | x.inf | x.nan


def to_int(pipe: Pipeline, word: Value, rounding: Value) -> Value:
    """Run `TO_INT_STEPS`. The result saturates, and NaN gives 0."""
    x = unpack(pipe, "x", word, FORMATS["fp32"])
    in_halves, sticky, too_large = fixed_point(pipe, x, whole_bits=WORD_BITS - 1, fraction_bits=1)
    bundle = (in_halves, sticky, too_large, x.sign, x.nan, rounding)
    in_halves, sticky, too_large, sign, nan, rounding = pipe.end(
        "align", bundle, "fixed sticky large sign nan rounding"
    )

    half = in_halves[0]
    whole = in_halves[1:]
    is_inexact = half | sticky
    rounds_away: dict[int, Value] = {
        Rounding.NEAREST_EVEN: half & (sticky | whole[0]),
        Rounding.TOWARD_ZERO: Const(0),
        Rounding.DOWN: is_inexact & sign,
        Rounding.UP: is_inexact & ~sign,
    }
    magnitude = whole + select(rounding, rounds_away)  # This cannot overflow: a float near 2^31 has no fraction.
    extreme = Mux(sign, _LARGEST_INT + 1, _LARGEST_INT)
    result = Mux(too_large, extreme, Mux(sign, -magnitude, magnitude)[:WORD_BITS])
    return pipe.end("round", Mux(nan, 0, result))


def to_narrow_float(pipe: Pipeline, word: Value, format_number: Value) -> Value:
    """Run `NARROW_STEPS`."""
    words = narrowed(pipe, word, NARROW_FORMATS)
    return pipe.end("round", select(pipe.carry("format", format_number), dict(enumerate(words))))
