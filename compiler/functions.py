"""The elementary functions of FP32, as short sequences of lane operations. docs/lanes.md states the error of each.

The polynomials are minimax fits, with their coefficients from the lowest power up.
"""

import math
from collections.abc import Sequence

import numpy as np

from macgrid.spec.lanes import WORD_BITS, Operation

from .expressions import Expression, Operand, Step, apply, as_expression

_SIGN_BIT = 1 << (WORD_BITS - 1)
_LOG2_E = math.log2(math.e)
_LN_2 = math.log(2)

_EXP_RANGE = 110.0  # Beyond this, an exponential is Inf or 0.
_LOG_NEAR_ONE = 0.25
_TANH_SMALL = 0.6
_TANH_SERIES = (1.0, -0.333333, 0.13331959, -0.053786684, 0.020805389, -0.0059058727)  # Of x², times x.
_ERF_SMALL, _ERF_LARGE = 1.0, 4.0
_ERF_SERIES = (1.1283791, -0.37612626, 0.112836, -0.026854448, 0.0051895417, -0.00080208946, 7.889284e-05)  # Likewise.
_LOG2_ERFC = (-0.0005102941, -1.6259751, -0.9207649, -0.1486516, 0.03145847, -0.004240969, 0.00026772797)
_SINE_SERIES = (1.0, -0.16666667, 0.008333327, -0.00019840429, 2.750491e-06, -2.3562192e-08)  # Of x², times x.
_PI_PARTS = (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15)  # Each is an FP32.
_ROUNDER = 1.5 * 2**23  # Adding this rounds a smaller number to a whole one, which is then the sum's low bits.
LARGEST_ANGLE = 2.0**20
"""Beyond this, a sine or a cosine is NaN."""


def fma(x: Operand, y: Operand, z: Operand) -> Expression:
    return apply(Operation.FMA, x, y, z)


def add(x: Operand, y: Operand) -> Expression:
    return fma(x, 1.0, y)


def fused_add(x: Operand, y: Operand) -> Expression:
    """As `add`, but a product among the two is not rounded first, which saves an operation."""
    for one, other in ((x, y), (y, x)):
        if factors := factors_of(one):
            return fma(factors[0], factors[1], other)
    return add(x, y)


def factors_of(x: Operand) -> tuple[Expression, ...] | None:
    """If it is the result of `multiply`."""
    is_fma = isinstance(x, Step) and x.operation == Operation.FMA and not x.is_fold
    return x.operands[:2] if isinstance(x, Step) and is_fma and x.operands[2] == as_expression(-0.0) else None


def negative(x: Operand) -> Expression:
    return multiply(x, -1.0)


def subtract(x: Operand, y: Operand) -> Expression:
    return fma(y, -1.0, x)


def multiply(x: Operand, y: Operand) -> Expression:
    return fma(x, y, -0.0)  # Adding +0 would turn a product of -0 into it.


def absolute(x: Operand) -> Expression:
    return apply(Operation.AND, x, ~_SIGN_BIT)


def where_less(x: Operand, limit: Operand, if_less: Operand, otherwise: Operand) -> Expression:
    return apply(Operation.SELECT, apply(Operation.LESS, x, limit), if_less, otherwise)


def divide(x: Operand, y: Operand) -> Expression:
    return multiply(x, apply(Operation.RECIPROCAL, y))


def sqrt(x: Operand) -> Expression:
    """Unlike x · rsqrt(x), this is right for 0 and Inf too."""
    return apply(Operation.RECIPROCAL, apply(Operation.RSQRT, x))


def exp(x: Operand) -> Expression:
    x = apply(Operation.MAX, apply(Operation.MIN, x, _EXP_RANGE), -_EXP_RANGE)
    power = multiply(x, _LOG2_E)
    # Rounding the power costs a unit in the last place for each unit of x. So find what it lost, and scale by e^lost.
    ln_2_high = float(np.float32(_LN_2))
    lost = fma(power, ln_2_high - _LN_2, fma(power, -ln_2_high, x))
    return multiply(apply(Operation.EXP2, power), add(lost, 1.0))


def log(x: Operand) -> Expression:
    # Near 1, the table's absolute error would be a large relative one. There, log(x) = 2 artanh((x - 1) / (x + 1)).
    distance = subtract(x, 1.0)
    near_one = _odd_series(divide(distance, add(x, 1.0)), (2.0, 2 / 3, 2 / 5, 2 / 7))
    return where_less(absolute(distance), _LOG_NEAR_ONE, near_one, multiply(apply(Operation.LOG2, x), _LN_2))


def sigmoid(x: Operand) -> Expression:
    return apply(Operation.RECIPROCAL, add(apply(Operation.EXP2, multiply(x, -_LOG2_E)), 1.0))


def tanh(x: Operand) -> Expression:
    size = absolute(x)
    growth = apply(Operation.EXP2, multiply(size, 2 * _LOG2_E))
    large = fma(apply(Operation.RECIPROCAL, add(growth, 1.0)), -2.0, 1.0)
    return where_less(size, _TANH_SMALL, _odd_series(x, _TANH_SERIES), _with_sign_of(x, large))


def erf(x: Operand) -> Expression:
    size = absolute(x)
    complement = apply(Operation.EXP2, _polynomial(apply(Operation.MIN, size, _ERF_LARGE), _LOG2_ERFC))
    return where_less(size, _ERF_SMALL, _odd_series(x, _ERF_SERIES), _with_sign_of(x, subtract(1.0, complement)))


def sin(x: Operand) -> Expression:
    """sin(x) = ±sin(x - kπ) for the nearest whole k."""
    rounded = fma(x, 1 / math.pi, _ROUNDER)
    sine = _sine_of_rest(x, subtract(rounded, _ROUNDER), parity=rounded)
    return apply(Operation.SELECT, absolute(x), sine, x)  # The reduction would lose the sign of a zero.


def cos(x: Operand) -> Expression:
    """cos(x) = ±sin(x - (k - ½)π) likewise."""
    rounded = add(fma(x, 1 / math.pi, 0.5), _ROUNDER)
    return _sine_of_rest(x, subtract(subtract(rounded, _ROUNDER), 0.5), parity=rounded)


def _sine_of_rest(x: Operand, half_turns: Expression, parity: Expression) -> Expression:
    """sin(x - half_turns · π), negated where the lowest bit of `parity` is set."""
    rest = x
    for part in _PI_PARTS:
        rest = fma(half_turns, -part, rest)
    sign = apply(Operation.SHIFT_LEFT, parity, WORD_BITS - 1)
    sine = apply(Operation.XOR, _odd_series(rest, _SINE_SERIES), sign)
    return where_less(LARGEST_ANGLE, absolute(x), math.nan, sine)


def _with_sign_of(x: Operand, magnitude: Operand) -> Expression:
    return apply(Operation.OR, magnitude, apply(Operation.AND, x, _SIGN_BIT))


def _polynomial(x: Operand, coefficients: Sequence[float]) -> Operand:
    total: Operand = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _odd_series(x: Operand, coefficients: Sequence[float]) -> Expression:
    return multiply(x, _polynomial(multiply(x, x), coefficients))
