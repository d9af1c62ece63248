"""The elementwise operators of front ends, under their usual names, as expressions of FP32 or of INT32."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from macgrid.spec.lanes import WORD_BITS, Operation, Rounding

from . import functions as f
from .expressions import Constant, Expression, Operand, apply, as_expression

Function = Callable[..., Expression]

_ALL_WHOLE = 2.0**23  # An FP32 from here on has no fraction.
_MOST_MULTIPLIED_POWER = 64
_EXPONENT_BITS = 5  # To a larger or a negative power, any integer but ±1 gives 0 or overflows.


def _of(operation: Operation) -> Function:
    return partial(apply, operation)


select = _of(Operation.SELECT)
to_float = _of(Operation.TO_FLOAT)
int_multiply_add = _of(Operation.INT_MULTIPLY_ADD)
_less, _equal, _int_less = _of(Operation.LESS), _of(Operation.EQUAL), _of(Operation.INT_LESS)


def logical_not(x: Operand) -> Expression:
    return apply(Operation.XOR, x, 1)


def to_int(x: Operand, rounding: Rounding = Rounding.TOWARD_ZERO) -> Expression:
    return apply(Operation.TO_INT, x, rounding)


def _whole(x: Operand, rounding: Rounding) -> Expression:
    return f.where_less(f.absolute(x), _ALL_WHOLE, to_float(to_int(x, rounding)), x)


def _int_subtract(x: Operand, y: Operand) -> Expression:
    return int_multiply_add(y, -1, x)


def _int_absolute(x: Operand) -> Expression:
    return apply(Operation.INT_MAX, x, _int_subtract(0, x))


def _exact_divide(x: Operand, y: Operand) -> Expression:
    """Corrected by its rest, a quotient is exact if an FP32 holds it. With an Inf about, that gives NaN."""
    rough = f.divide(x, y)
    corrected = f.fma(f.fma(f.negative(rough), y, x), apply(Operation.RECIPROCAL, y), rough)
    return select(_equal(corrected, corrected), corrected, rough)


def _quotient_and_rest(x: Operand, y: Operand, rounding: Rounding) -> tuple[Expression, Expression]:
    """A reciprocal is not exact, so the nearest quotient is found first, and its rest says whether it is too large."""
    nearest = _whole(f.divide(x, y), Rounding.NEAREST_EVEN)
    rest = f.fma(f.negative(nearest), y, x)
    wanted_sign = y if rounding == Rounding.DOWN else x
    is_beyond = _less(f.multiply(rest, _sign(wanted_sign)), 0.0)
    step = select(is_beyond, f.multiply(_sign(y), _sign(wanted_sign)), 0.0)
    return f.subtract(nearest, step), f.fma(step, y, rest)


def _int_quotient_and_rest(x: Operand, y: Operand, rounding: Rounding) -> tuple[Expression, Expression]:
    """Likewise. FP32 holds only 24 bits of the quotient, so the first rest is divided again."""
    quotient: Operand = 0
    rest = x
    for _ in range(2):
        part = to_int(f.divide(to_float(rest), to_float(y)), Rounding.NEAREST_EVEN)
        quotient = int_multiply_add(part, 1, quotient)
        rest = _int_subtract(rest, int_multiply_add(part, y, 0))
    wanted_sign = _int_sign(y if rounding == Rounding.DOWN else x)
    is_beyond = _int_less(int_multiply_add(rest, wanted_sign, 0), 0)
    step = select(is_beyond, int_multiply_add(_int_sign(y), wanted_sign, 0), 0)
    return _int_subtract(quotient, step), int_multiply_add(step, y, rest)


def _sign(x: Operand) -> Expression:
    return select(_less(0.0, x), 1.0, select(_less(x, 0.0), -1.0, 0.0))


def _int_sign(x: Operand) -> Expression:
    return apply(Operation.INT_MAX, apply(Operation.INT_MIN, x, 1), -1)


def _by_squaring(x: Expression, exponent: int, multiply: Function) -> Expression:
    if exponent == 1:
        return x
    half = _by_squaring(x, exponent // 2, multiply)
    return multiply(multiply(half, half), x) if exponent % 2 else multiply(half, half)


def _power(x: Expression, y: Expression) -> Expression:
    known = float(np.uint32(y.word).view(np.float32)) if isinstance(y, Constant) else math.nan
    if abs(known) == 0.5:
        return f.sqrt(x) if known > 0 else apply(Operation.RSQRT, x)
    if known.is_integer() and 0 < abs(known) <= _MOST_MULTIPLIED_POWER:
        power = _by_squaring(x, int(abs(known)), f.multiply)
        return power if known > 0 else apply(Operation.RECIPROCAL, power)
    magnitude = f.exp(f.multiply(y, f.log(f.absolute(x))))
    is_odd = apply(Operation.AND, to_int(y), 1)
    of_negative = select(_equal(y, _whole(y, Rounding.DOWN)), select(is_odd, -1.0, 1.0), math.nan)
    return select(_equal(y, 0.0), 1.0, f.multiply(magnitude, f.where_less(x, 0.0, of_negative, 1.0)))


def _int_power(x: Expression, y: Expression) -> Expression:
    if isinstance(y, Constant) and 0 < y.word <= _MOST_MULTIPLIED_POWER:
        return _by_squaring(x, y.word, INTEGER["mul"])
    power: Expression = as_expression(1)
    is_unit = apply(Operation.INT_EQUAL, _int_absolute(x), 1)
    for bit in range(_EXPONENT_BITS):
        power = int_multiply_add(power, select(apply(Operation.AND, y, 1 << bit), x, 1), 0)
        x = int_multiply_add(x, x, 0)
    is_beyond = apply(Operation.SHIFT_RIGHT, y, _EXPONENT_BITS)
    return select(is_unit, power, select(is_beyond, 0, power))


def _log1p(x: Operand) -> Expression:
    """Scaling by x over what the rounded sum holds of it undoes that rounding."""
    total = f.add(x, 1.0)
    kept = f.subtract(total, 1.0)
    return select(
        _equal(kept, x), f.log(total), select(_equal(kept, 0.0), x, f.multiply(f.log(total), f.divide(x, kept)))
    )


def _expm1(x: Operand) -> Expression:
    half = f.tanh(f.multiply(x, 0.5))
    near_zero = f.divide(f.multiply(half, 2.0), f.subtract(1.0, half))
    return f.where_less(f.absolute(x), 1.0, near_zero, f.subtract(f.exp(x), 1.0))


def _gelu_by_tanh(x: Operand) -> Expression:
    """(1 + tanh u) / 2 is the sigmoid of 2u."""
    slope = 2 * math.sqrt(2 / math.pi)
    return f.multiply(x, f.sigmoid(f.multiply(x, f.fma(f.multiply(x, x), 0.044715 * slope, slope))))


def _divisions(divide: Callable[..., tuple[Expression, Expression]]) -> dict[str, Function]:
    return {
        "floor_divide": lambda x, y: divide(x, y, Rounding.DOWN)[0],
        "trunc_divide": lambda x, y: divide(x, y, Rounding.TOWARD_ZERO)[0],
        "remainder": lambda x, y: divide(x, y, Rounding.DOWN)[1],
        "fmod": lambda x, y: divide(x, y, Rounding.TOWARD_ZERO)[1],
    }


_ROUNDINGS = {
    "floor": Rounding.DOWN,
    "ceil": Rounding.UP,
    "trunc": Rounding.TOWARD_ZERO,
    "round": Rounding.NEAREST_EVEN,
}

FLOAT: dict[str, Function] = {
    "add": f.fused_add,
    "sub": f.subtract,
    "mul": f.multiply,
    "div": f.divide,
    "exact_divide": _exact_divide,
    "neg": f.negative,
    "abs": f.absolute,
    "sign": _sign,
    "minimum": _of(Operation.MIN),
    "maximum": _of(Operation.MAX),
    "relu": lambda x: apply(Operation.MAX, x, 0.0),
    "pow": _power,
    "reciprocal": _of(Operation.RECIPROCAL),
    "sqrt": f.sqrt,
    "rsqrt": _of(Operation.RSQRT),
    "exp": f.exp,
    "exp2": _of(Operation.EXP2),
    "expm1": _expm1,
    "log": f.log,
    "log2": lambda x: f.multiply(f.log(x), 1 / math.log(2)),
    "log10": lambda x: f.multiply(f.log(x), 1 / math.log(10)),
    "log1p": _log1p,
    "sin": f.sin,
    "cos": f.cos,
    "tan": lambda x: f.divide(f.sin(x), f.cos(x)),
    "sinh": lambda x: f.multiply(f.subtract(_expm1(x), _expm1(f.negative(x))), 0.5),
    "cosh": lambda x: f.multiply(f.add(f.exp(x), f.exp(f.negative(x))), 0.5),
    "tanh": f.tanh,
    "erf": f.erf,
    "erfc": lambda x: f.subtract(1.0, f.erf(x)),
    "sigmoid": f.sigmoid,
    "silu": lambda x: f.multiply(x, f.sigmoid(x)),
    "gelu": lambda x: f.multiply(x, f.fma(f.erf(f.multiply(x, math.sqrt(0.5))), 0.5, 0.5)),
    "gelu_by_tanh": _gelu_by_tanh,
    **{name: partial(_whole, rounding=rounding) for name, rounding in _ROUNDINGS.items()},
    **_divisions(_quotient_and_rest),
}

INTEGER: dict[str, Function] = {
    "add": lambda x, y: int_multiply_add(x, 1, y),
    "sub": _int_subtract,
    "mul": lambda x, y: int_multiply_add(x, y, 0),
    "neg": lambda x: _int_subtract(0, x),
    "abs": _int_absolute,
    "sign": _int_sign,
    "minimum": _of(Operation.INT_MIN),
    "maximum": _of(Operation.INT_MAX),
    "relu": lambda x: apply(Operation.INT_MAX, x, 0),
    "pow": _int_power,
    "bitwise_and": _of(Operation.AND),
    "bitwise_or": _of(Operation.OR),
    "bitwise_xor": _of(Operation.XOR),
    "bitwise_left_shift": _of(Operation.SHIFT_LEFT),
    "bitwise_right_shift": lambda x, y: apply(Operation.SHIFT_RIGHT, x, apply(Operation.INT_MIN, y, WORD_BITS - 1)),
    **dict.fromkeys(_ROUNDINGS, as_expression),
    **_divisions(_int_quotient_and_rest),
}


def _comparisons(less: Function, at_most: Function, equal: Function) -> dict[str, Function]:
    return {
        "lt": less,
        "gt": lambda x, y: less(y, x),
        "le": at_most,
        "ge": lambda x, y: at_most(y, x),
        "eq": equal,
        "ne": lambda x, y: logical_not(equal(x, y)),
    }


COMPARISONS = {
    True: _comparisons(_less, _of(Operation.LESS_OR_EQUAL), _equal),
    False: _comparisons(_int_less, lambda x, y: logical_not(_int_less(y, x)), _of(Operation.INT_EQUAL)),
}
"""By whether the operands are floats."""
