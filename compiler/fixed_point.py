"""Expressions of INT32 that round as gemmlowp and TensorFlow Lite Micro do. In Qn, n bits lie before the point."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from macgrid.golden.codes import Array
from macgrid.golden.epilogue import fixed_point
from macgrid.spec.lanes import SHIFT_BITS, WORD_BITS, Operation

from .builder import Unsupported
from .elementwise import INTEGER, int_multiply_add, select
from .expressions import Expression, Operand, apply, as_expression

_FRACTION_BITS = WORD_BITS - 1
_LARGEST = 2**_FRACTION_BITS - 1
_LARGEST_OFFSET = 2 ** (WORD_BITS - 1 - SHIFT_BITS) - 1
_HALF = 1 << (_FRACTION_BITS - 1)
_DIVISION_BITS = 22  # Below the point, before the quotient is rounded.

add = INTEGER["add"]


class Multiplier(NamedTuple):
    """The number `fraction` · 2^(`shift` - 31)."""

    fraction: int
    shift: int

    @classmethod
    def of(cls, real: float) -> "Multiplier":
        return cls(*(int(each[0]) for each in multipliers_of([real])))


def multipliers_of(reals: Sequence[float]) -> tuple[Array, Array]:
    """The fraction and the shift of each."""
    fractions, shifts = fixed_point(tuple(reals))
    if shifts.max() >= _FRACTION_BITS:
        raise Unsupported("its result's scale is too small for its inputs'")
    return fractions, shifts


def clamp(x: Operand, low: int, high: int) -> Expression:
    return apply(Operation.CLAMP, x, low, high)


def times(x: Operand, y: Operand, distance: Operand = 0) -> Expression:
    """x · y / 2^31 to the nearest, and that shifted right by a distance, to the nearest again."""
    return apply(Operation.RESCALE, x, y, distance)


def scaled(x: Operand, multiplier: Multiplier, *, zero: int = 0, raised: int = 0, offset: int = 0) -> Expression:
    """(x - zero) · 2^raised · multiplier + offset."""
    power = 1 << (raised + max(0, multiplier.shift))
    if power > 1 and multiplier.fraction == _HALF and multiplier.shift >= 0:  # Nothing is rounded.
        return int_multiply_add(x, power // 2, offset - zero * power // 2)
    if power > 1 or zero:
        x = int_multiply_add(x, power, -zero * power)
    distance = max(0, -multiplier.shift)
    if abs(offset) > _LARGEST_OFFSET:
        return add(times(x, multiplier.fraction, distance), offset)
    return times(x, multiplier.fraction, distance + (offset << SHIFT_BITS))


def reciprocal_parts(count: int) -> tuple[int, int]:
    """For `divided`: a power of two that raises a sum of so many INT8, and a fraction that is a little too large."""
    bits = (count - 1).bit_length()
    return 1 << (_DIVISION_BITS + 1 - bits), -(-(_HALF << bits) // count)


def divided(total: Operand, power: Operand, fraction: Operand) -> Expression:
    """By the count that has these `reciprocal_parts`, to the nearest, with ties away from zero."""
    return times(int_multiply_add(total, power, 0), fraction, _DIVISION_BITS)


def _constant(number: float, integer_bits: int = 0) -> int:
    return round(number * 2.0 ** (_FRACTION_BITS - integer_bits))


def _halved(x: Operand, distance: int) -> Expression:
    """To the nearest, for an x that is not negative."""
    return apply(Operation.SHIFT_RIGHT, add(x, 1 << (distance - 1)), distance)


def _doubled(x: Operand, distance: int) -> Expression:
    """It saturates."""
    most = _LARGEST >> distance
    within = int_multiply_add(apply(Operation.INT_MAX, x, -most - 1), 1 << distance, 0)
    return select(apply(Operation.INT_LESS, most, x), _LARGEST, within)


def exp_of_negative(x: Operand, integer_bits: int) -> Expression:
    """From Qn to Q0. Taylor's series covers the last quarter, and each higher bit of -x is a constant factor."""
    fraction_bits = _FRACTION_BITS - integer_bits
    quarter = 1 << (fraction_bits - 2)
    in_quarter = apply(Operation.OR, x, -quarter)
    near = int_multiply_add(in_quarter, 1 << integer_bits, _constant(1 / 8))  # The series is around -1/8.
    square = times(near, near)
    higher = times(add(times(square, square, 2), times(square, near)), _constant(1 / 3))
    centre = _constant(math.exp(-1 / 8))
    result = add(times(add(_halved(add(higher, square), 1), near), centre), centre)

    quarters = int_multiply_add(x, -1, in_quarter)
    for exponent in range(-2, integer_bits):
        is_set = apply(Operation.AND, quarters, 1 << (fraction_bits + exponent))
        result = select(is_set, times(result, _constant(math.exp(-(2.0**exponent)))), result)
    return select(x, result, _LARGEST)


def normalized(x: Operand) -> tuple[Expression, Expression]:
    """A positive x, shifted left until its bit 30 is set, and the distance."""
    distance: Operand = 0
    for step in (16, 8, 4, 2, 1):
        is_small = apply(Operation.INT_LESS, x, 1 << (_FRACTION_BITS - step))
        distance = int_multiply_add(is_small, step, distance)
        x = select(is_small, apply(Operation.SHIFT_LEFT, x, step), x)
    return as_expression(x), as_expression(distance)


def reciprocal(half: Operand) -> Expression:
    """1 / (2 · half) in Q0, of a Q0 from a half to 1, by three of Newton's steps in Q2."""
    x = add(times(half, _constant(-32 / 17, 2)), _constant(48 / 17, 2))
    for _ in range(3):
        error = int_multiply_add(times(half, x), -1, _constant(1, 2))
        x = int_multiply_add(times(x, error), 4, x)  # The error is too small for this to saturate.
    return _doubled(x, 1)
