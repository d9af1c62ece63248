"""Between real numbers and the codes that stand for them."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from macgrid.spec.lanes import Rounding

from ..elementwise import to_int
from ..reductions import reduce
from ..signatures import integer_range, is_integer
from ..values import Value
from .call import Call, Scaled, Tensor, check, translates


def scaled(call: Call, codes: Tensor, scale: Tensor | None, zero: Tensor | None, axis: int, block: int = 0) -> Scaled:
    """From settings for the whole tensor, for each place along an axis, or for each block along it."""
    settings = scale or Tensor.of(1, np.float32), zero or Tensor.of(0, codes.dtype)
    return Scaled(codes, *(_spread(call, each, codes, axis, block) for each in settings))


def _spread(call: Call, setting: Tensor, codes: Tensor, axis: int, block: int) -> Tensor:
    shape = [1] * len(codes.shape)
    if math.prod(setting.shape) == 1:
        return call.reshaped(setting, shape)
    if block:
        setting = call.apply("Gather", setting, Tensor.of(np.arange(codes.shape[axis]) // block), axis=axis)
    elif len(setting.shape) == 1:
        shape[axis] = setting.shape[0]
        setting = call.reshaped(setting, shape)
    check(np.broadcast_shapes(setting.shape, codes.shape) == codes.shape, "its scales do not fit its codes")
    return setting


def as_float(call: Call, tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == np.float32 else call.apply("Cast", tensor, to=TensorProto.FLOAT)


def is_zero(tensor: Tensor) -> bool:
    return tensor.array is not None and not tensor.array.any()


def dequantized(call: Call, source: Scaled) -> Tensor:
    """It remembers its codes, so that a product of two such tensors can be one of integers."""
    codes, scale, zero = (as_float(call, each) for each in source)
    real = call.apply("Mul", codes if is_zero(zero) else call.apply("Sub", codes, zero), scale)
    if call.result.dtype != real.dtype:
        real = call.apply("Cast", real, to=helper.np_dtype_to_tensor_dtype(call.result.dtype))
    return replace(real, scaled=source._replace(scale=scale))


@translates("DequantizeLinear", folds=False)
def _dequantize(
    call: Call, x: Tensor, x_scale: Tensor, x_zero_point: Tensor | None = None, axis: int = 1, block_size: int = 0
) -> Tensor:
    return dequantized(call, scaled(call, x, x_scale, x_zero_point, axis, block_size))


@translates("QuantizeLinear")
def _quantize(
    call: Call,
    x: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
) -> Value | Tensor:
    dtype, source = call.result.dtype, x.scaled
    _, scale, zero = scaled(call, x, y_scale, y_zero_point, axis, block_size)
    if source and source.codes.dtype == np.int32 and is_zero(source.zero):  # Sums take one factor, and one rounding.
        factor = call.apply("Div", source.scale, as_float(call, scale))
        steps = call.compute("mul", call.value(source.codes), call.value(factor))
    else:
        steps = call.compute("exact_divide", call.value(x), call.value(scale))
    if is_integer(dtype):
        return _codes(call, steps, call.cast(call.value(zero), False), dtype)
    shifted = Tensor(x.shape, np.dtype(np.float32), value=call.compute("add", steps, call.value(zero)))
    return call.apply("Cast", shifted, to=helper.np_dtype_to_tensor_dtype(dtype), saturate=saturate)


def _codes(call: Call, steps: Value, zero: Value, dtype: Any) -> Value:
    """It is limited before the zero point is added, so that nothing overflows."""
    integers = partial(call.compute, is_float=False)
    least, most = (integers("sub", limit, zero) for limit in integer_range(np.dtype(dtype)))
    nearest = call.builder.map(lambda x: to_int(x, Rounding.NEAREST_EVEN), steps, is_float=False)
    return integers("add", integers("minimum", integers("maximum", nearest, least), most), zero)


@translates("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call, x: Value) -> list[Value]:
    builder, axes = call.builder, range(len(x.shape))
    x = builder.computed(x)
    lowest = builder.computed(call.compute("minimum", reduce(builder, x, "min", axes), 0.0))
    spread = call.compute("sub", call.compute("relu", reduce(builder, x, "max", axes)), lowest)
    scale = builder.computed(
        call.where(call.compare("eq", spread, 0.0), 1.0, call.compute("exact_divide", spread, 255))
    )
    zero = builder.computed(
        _codes(call, call.compute("exact_divide", call.compute("neg", lowest), scale), Value.uniform(0), np.uint8)
    )
    return [_codes(call, call.compute("exact_divide", x, scale), zero, np.uint8), scale, zero]
