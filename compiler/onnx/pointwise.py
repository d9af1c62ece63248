"""Elementwise operators, and changes of type."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ..builder import Unsupported
from ..elementwise import logical_not
from ..operators import NARROW_FLOATS
from ..values import Value
from .call import Call, Tensor, integer_format, translates

_SAME_NAMES = "Abs Add Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh"
_FUNCTIONS = {
    **{name: name.lower() for name in f"{_SAME_NAMES} Sqrt Sub Tan Tanh".split()},
    "Sum": "add",
    "Max": "maximum",
    "Min": "minimum",
    **{f"{prefix}{name}": f"bitwise_{name.lower()}" for prefix in ("", "Bitwise") for name in ("And", "Or", "Xor")},
}
_VARIADIC = ("Sum", "Max", "Min")
_COMPARISONS = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_CUTS = {"Floor", "Ceil", "Round", "Mod", "Cast", "CastLike"}
"""These would turn an error in the last place into a large one, as by rounding 0.99999994 down."""
_WIDE_FLOATS = ("float32", "float64")


def _operator(call: Call, name: str) -> Callable[..., Value]:
    return partial(call.compute, name, is_float=call.is_float)


@translates(" ".join(_FUNCTIONS))
def _by_name(call: Call) -> Value:
    function, operands = _operator(call, _FUNCTIONS[call.name]), list(map(call.value, call.inputs))
    if call.name == "Erf" and not call.is_float:
        raise Unsupported("it takes integers")
    return reduce(function, operands) if call.name in _VARIADIC else call.in_range(function(*operands))


@translates("Mean")
def _mean(call: Call) -> Value:
    return call.compute("mul", call.value(call.apply("Sum", *call.inputs)), 1 / len(call.inputs))


@translates("Div")
def _divide(call: Call, x: Value, b: Value) -> Value:
    if not call.is_float:
        return call.in_range(call.compute("trunc_divide", x, b, is_float=False))
    return call.compute("exact_divide" if call.users & _CUTS else "div", x, b)


@translates("Mod")
def _remainder(call: Call, x: Value, b: Value, fmod: int) -> Value:
    rest = _operator(call, "fmod" if fmod else "remainder")(x, b)
    if not call.is_float:
        return rest
    of_infinity = x if fmod else call.where(call.compare("lt", call.compute("mul", x, b), 0), b, x)
    is_infinite = call.compare("eq", call.compute("sub", call.compute("abs", b), call.compute("abs", x)), math.inf)
    return call.where(is_infinite, of_infinity, rest)


@translates("Pow")
def _power(call: Call, x: Value, y: Value) -> Value:
    if call.is_float or not y.is_float:
        return call.in_range(_operator(call, "pow")(x, y))
    # The power is a few units of the last place off, which must not cost a whole one when it is cut.
    return call.cast(call.compute("mul", call.compute("pow", x, y), 1 + 2.0**-19), False)


@translates("BitShift")
def _shift(call: Call, x: Value, y: Value, direction: str) -> Value:
    """Too far a shift leaves nothing but the sign."""
    dtype = call.result.dtype
    if dtype.name in ("uint32", "int64", "uint64"):
        raise Unsupported(f"it shifts {dtype}, and the chip's integers are signed and have 32 bits")
    bits = integer_format(dtype).bits
    is_beyond = call.compute("bitwise_and", y, -bits, is_float=False)
    if direction == "LEFT":
        return call.where(is_beyond, 0, call.in_range(call.compute("bitwise_left_shift", x, y, is_float=False)))
    return call.compute("bitwise_right_shift", x, call.where(is_beyond, bits, y), is_float=False)


@translates(" ".join(_COMPARISONS))
def _compare(call: Call, x: Value, b: Value) -> Value:
    return call.compare(_COMPARISONS[call.name], x, b)


@translates("Not")
def _not(call: Call, x: Value) -> Value:
    return call.builder.map(logical_not, x)


@translates("BitwiseNot")
def _invert(call: Call, x: Value) -> Value:
    return call.in_range(call.compute("bitwise_xor", x, -1, is_float=False))


@translates("IsNaN")
def _is_nan(call: Call, x: Value) -> Value:
    return call.compare("ne", x, x)


@translates("IsInf")
def _is_infinite(call: Call, x: Value, detect_negative: int, detect_positive: int) -> Value:
    is_low = call.compare("eq", x, -math.inf) if detect_negative else False
    is_high = call.compare("eq", x, math.inf) if detect_positive else False
    return call.compute("bitwise_or", is_low, is_high, is_float=False).expand(x.shape)


@translates("Where")
def _where(call: Call) -> Value:
    return call.where(*map(call.value, call.inputs))


@translates("Clip")
def _clip(call: Call, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    for name, limit in (("maximum", min), ("minimum", max)):
        if limit is not None:
            x = _operator(call, name)(x, limit)
    return x


@translates("PRelu")
def _leaky(call: Call, x: Value, slope: Value) -> Value:
    if call.version < 7 and len(slope.shape) == 1:  # It then had one slope for each channel.
        slope = call.builder.reshape(slope, slope.shape + (1,) * (len(x.shape) - 2))
    x = call.builder.computed(x)
    return call.where(call.compare("lt", x, 0), _operator(call, "mul")(x, slope), x)


@translates("Gelu")
def _gelu(call: Call, x: Value, approximate: str) -> Value:
    return call.compute("gelu_by_tanh" if approximate == "tanh" else "gelu", x)


@translates("Softplus")
def _softplus(call: Call, x: Value) -> Value:
    """Unlike the operator's own body, this does not overflow."""
    x = call.builder.computed(x)
    rest = call.compute("log1p", call.compute("exp", call.compute("neg", call.compute("abs", x))))
    return call.compute("add", call.compute("relu", x), rest)


@translates("Cast CastLike")
def _convert(call: Call, x: Value, saturate: int = 1) -> Value:
    dtype = call.result.dtype
    if dtype.kind == "b":
        return call.compare("ne", x, 0)
    converted = call.cast(x, call.is_float)
    if dtype == call.inputs[0].dtype or dtype.name in _WIDE_FLOATS:
        return converted
    if not call.is_float:
        wrapped = call.in_range(converted)
        if x.is_float and integer_format(dtype).bits < 8:  # Out of range, that is undefined, and the library gives 0.
            return call.where(call.compare("eq", wrapped, converted), converted, 0)
        return wrapped
    if (fmt := NARROW_FLOATS.get(dtype.name)) is None:
        raise Unsupported(f"the lanes cannot round to {dtype}")
    if fmt.bits == 8 and saturate:
        converted = call.compute("minimum", call.compute("maximum", converted, fmt.least), fmt.largest)
    elif fmt.specials == "nan":  # Lanes always saturate this format.
        halfway = fmt.largest + 2.0 ** (fmt.max_exponent - fmt.fraction_bits - 1)
        converted = call.where(call.compare("gt", call.compute("abs", converted), halfway), math.nan, converted)
    return call.rounded(converted, fmt)


@translates("Identity", folds=False)
def _same(call: Call, x: Tensor) -> Tensor:
    return x


@translates("Dropout", folds=False)
def _dropout(call: Call, x: Tensor, training_mode: bool = False) -> list[Tensor]:
    if training_mode:
        raise Unsupported("the model is in training mode; export it for inference")
    return [x, Tensor.of(np.ones(x.shape, bool))]
