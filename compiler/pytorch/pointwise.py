"""Elementwise operators, and changes of type."""

import math

import torch
from torch.fx import Node

from ..builder import Unsupported
from ..elementwise import COMPARISONS, FLOAT, INTEGER, logical_not
from ..encodings import INT32
from ..operators import NARROW_FLOATS, Number
from ..values import Value
from .call import Call, name_of, translates
from .tensors import numpy_type

_OTHER_NAMES = {
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
}
_CUTS = ("floor", "ceil", "trunc", "round", "frac", "remainder", "fmod")
_KEEP_BOOLEANS = ("bitwise_and", "bitwise_or", "bitwise_xor", "mul", "minimum", "maximum")


@translates(" ".join([*FLOAT, *INTEGER, *_OTHER_NAMES]))
def _by_name(
    call: Call,
    x: Number,
    other: Number | None = None,
    exponent: Number | None = None,
    alpha: float = 1,
    rounding_mode: str | None = None,
    approximate: str = "none",
    decimals: int = 0,
) -> Value:
    name = _OTHER_NAMES.get(call.name, call.name)
    if decimals:
        scale = 10.0**decimals
        return call.compute("div", call.compute("round", call.compute("mul", x, scale)), scale)
    if rounding_mode:
        name = f"{rounding_mode}_divide"
    if name == "div" and any(map(_cuts_at_whole_numbers, call.node.users)):
        name = "exact_divide"
    if approximate == "tanh":
        name = "gelu_by_tanh"
    if alpha != 1 and other is not None:
        other = call.compute("mul", other, alpha, is_float=call.is_float)
    operands = [each for each in (x, other, exponent) if each is not None]
    for each in operands:
        if isinstance(each, int) and not call.is_float and not INT32.least <= each <= INT32.largest:
            raise Unsupported(f"{each:,} does not fit the chip's integers of 32 bits")
    result = call.compute(name, *operands, is_float=call.is_float)
    return result if call.result.dtype == torch.bool and name in _KEEP_BOOLEANS else call.in_range(result)


def _cuts_at_whole_numbers(node: Node) -> bool:
    """Whether it would turn an error in the last place into a large one, as by rounding 0.99999994 down."""
    example = node.meta.get("val")
    if not isinstance(node.target, torch._ops.OpOverload) or not isinstance(example, torch.Tensor):
        return False
    return name_of(node.target) in _CUTS or not example.is_floating_point()


@translates(" ".join(COMPARISONS[True]))
def _compare(call: Call, x: Number, other: Number) -> Value:
    return call.compare(call.name, x, other)


@translates("isnan")
def _is_nan(call: Call, x: Value) -> Value:
    return call.compare("ne", x, x)


@translates("isinf")
def _is_infinite(call: Call, x: Value) -> Value:
    return call.compare("eq", call.compute("abs", x), math.inf)


@translates("logical_not")
def _logical_not(call: Call, x: Value) -> Value:
    return call.compare("eq", x, 0)


@translates("logical_and logical_or logical_xor")
def _logical(call: Call, x: Value, other: Value) -> Value:
    truths = (call.compare("ne", each, 0) for each in (x, other))
    return call.compute(call.name.replace("logical", "bitwise"), *truths, is_float=False)


@translates("bitwise_not")
def _invert(call: Call, x: Value) -> Value:
    if call.result.dtype == torch.bool:
        return call.builder.map(logical_not, x)
    return call.in_range(call.compute("bitwise_xor", x, -1, is_float=False))


@translates("where")
def where(call: Call, condition: Value, x: Number | None = None, other: Number | None = None) -> Value:
    if x is None or other is None:
        raise Unsupported("its result's shape depends on the data")
    return call.where(condition, call.element(x), call.element(other))


@translates("masked_fill")
def _masked_fill(call: Call, x: Value, mask: Value, value: Number) -> Value:
    return where(call, mask, value, x)


@translates("clamp clamp_min clamp_max")
def _clamp(call: Call, x: Value, min: Number | None = None, max: Number | None = None) -> Value:
    for name, limit in (("maximum", min), ("minimum", max)):
        if limit is not None:
            x = call.compute(name, x, limit, is_float=call.is_float)
    return x


@translates("hardtanh")
def _hardtanh(call: Call, x: Value, min_val: float, max_val: float) -> Value:
    return _clamp(call, x, min_val, max_val)


@translates("leaky_relu")
def _leaky_relu(call: Call, x: Value, negative_slope: float) -> Value:
    x = call.builder.computed(x)
    return where(call, call.compare("gt", x, 0), x, call.compute("mul", x, negative_slope))


@translates("elu")
def _elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = call.builder.computed(x)
    below = call.compute("mul", call.compute("expm1", call.compute("mul", x, input_scale)), alpha)
    return call.compute("mul", where(call, call.compare("gt", x, 0), x, below), scale)


@translates("to _to_copy type_as", folds=False)
def _convert(call: Call, x: Value) -> Value:
    dtype = call.result.dtype
    if dtype == torch.bool:
        return call.compare("ne", x, 0)
    converted = call.in_range(call.cast(x, call.is_float))
    fmt = NARROW_FLOATS.get(numpy_type(dtype).name)
    return converted if fmt is None else call.rounded(converted, fmt)


@translates("copy")
def _copy(call: Call, src: Value) -> Value:
    return _convert(call, src).expand(call.shape)


@translates("fill")
def _fill(call: Call, value: Number) -> Value:
    return call.in_range(call.element(value)).expand(call.shape)


@translates("alias clone contiguous detach lift_fresh lift_fresh_copy dropout feature_dropout", folds=False)
def _same(call: Call, x: Value, train: bool = False, p: float = 0) -> Value:
    if train and p:
        raise Unsupported("the model is in training mode; call its eval()")
    return x
