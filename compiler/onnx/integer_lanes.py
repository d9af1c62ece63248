"""Quantised models on a chip whose lanes have no floats.

A tensor of real numbers is then never computed. It is `Deferred` until a QuantizeLinear says which codes it wants, and
those come from the layers of `integers`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from .. import integers
from ..builder import Builder, Unsupported
from ..encodings import INT8
from ..integers import Codes, Target
from ..pools import pool
from ..values import Value
from ..views import View, inverse, memory_order
from ..windows import Window
from .call import Call, Deferred, Tensor, check
from .exact_bytes import planar, signed_array, signed_value
from .layers import check_channels, window_counts, windows

NO_FLOATS = "this chip's lanes have no floats"

Rerun = Callable[[Sequence[Tensor]], list[Value]]
"""The node's usual translation, with these inputs."""

_ANY_GRID = Target(1.0, 0)
_MOVES = "Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze"
_KEEP_ORDER = "MaxPool GlobalMaxPool ReduceMax ReduceMin Max Min ArgMax ArgMin"
_SOFTMAX_BITS = 16


def takes_part(call: Call) -> bool:
    """Whether this node would need floats on such a chip."""
    variables = [each for each in call.inputs if each.array is None]
    has_floats = any(each.is_float for each in (*variables, *filter(None, call.results)))
    return not call.builder.spec.float_lanes and bool(variables) and has_floats


def translate(call: Call, rerun: Rerun) -> list[Tensor | Value]:
    if call.name in f"{_MOVES} {_KEEP_ORDER}".split():
        return _on_codes(call, rerun)
    if call.name not in _RULES:
        raise Unsupported(f"{NO_FLOATS}, and there is no rule for its codes")
    made = _RULES[call.name](call)
    return [_tensor(call, call.result, made) if isinstance(made, Deferred) else made]


def stand_in(outline: Tensor) -> Deferred:
    return Deferred(lambda _: Value.of(View.new(outline.shape, INT8)), _ANY_GRID)


def _tensor(call: Call, outline: Tensor, deferred: Deferred) -> Tensor:
    builder, module = call.builder, call.builder.module

    @cache
    def codes(target: Target) -> Value:
        asking, builder.module = builder.module, module
        made = builder.reshape(deferred.codes(target), outline.shape, INT8)
        builder.module = asking
        return made

    return replace(outline, deferred=deferred._replace(codes=codes))


def _grid(scale: Tensor, zero: Tensor) -> Target:
    if scale.array is None or zero.array is None or scale.array.size > 1 or zero.dtype.name not in ("int8", "uint8"):
        raise Unsupported(f"{NO_FLOATS}, so an activation needs 8 bits and one constant scale")
    check(0 < scale.array.item() < math.inf, "its scale is not positive")
    return Target(float(scale.array.item()), signed_array(zero).item())


def _deferred(call: Call, x: Tensor) -> Deferred:
    if x.deferred:
        return x.deferred
    array = x.array
    assert array is not None

    def codes(target: Target) -> Value:
        steps = np.rint(array.astype(np.float32) / np.float32(target.scale)) + target.zero_point
        return call.known(steps.clip(target.low, target.high).astype(np.int8))

    return Deferred(codes, x.scaled and _grid(x.scaled.scale, x.scaled.zero))


def _codes(call: Call, x: Tensor) -> Codes:
    codes, grid = _deferred(call, x)
    if grid is None:
        raise Unsupported(f"{NO_FLOATS}, and its input is not quantised; quantise the model, or use --float-lanes")
    return Codes(codes(grid), grid.scale, grid.zero_point)


def _requantized(builder: Builder, x: Codes, target: Target) -> Value:
    if target == Target(x.scale, x.zero_point):
        return x.value
    return integers.requantize(builder, x, x.scale / target.scale, target)


def _dequantize(call: Call) -> Deferred:
    codes, scale, zero, *_ = *call.inputs, Tensor.of(0, call.inputs[0].dtype)
    grid = _grid(scale, zero)
    return Deferred(partial(_requantized, call.builder, Codes(signed_value(call, codes), *grid[:2])), grid)


def _quantize(call: Call) -> Tensor:
    x, scale, zero, *_ = *call.inputs, Tensor.of(0, call.result.dtype)
    codes = _deferred(call, x).codes(_grid(scale, zero))
    if zero.dtype == np.int8:
        return replace(call.result, value=codes)
    return replace(call.result, value=call.compute("sub", codes, int(INT8.least), is_float=False), signed=codes)


def _on_codes(call: Call, rerun: Rerun) -> list[Tensor | Value]:
    """For operators that give the same whether they come before quantising or after."""
    reals = {each: _deferred(call, each) for each in call.inputs if each.is_float}
    grids = {each.grid for each in reals.values()}
    grid = grids.pop() if len(grids) == 1 else None

    @cache
    def results(target: Target) -> list[Value]:
        codes = {each: Tensor(each.shape, INT8.dtype, value=real.codes(target)) for each, real in reals.items()}
        return rerun([codes.get(each, each) for each in call.inputs])

    def result(place: int, target: Target) -> Value:
        return results(target)[place]

    if not call.is_float:
        return list(results(Target(*_codes(call, call.inputs[0])[1:])))
    if any(call.results[1:]) and call.name != "Split":
        raise Unsupported("the chip gives only this operator's first result")
    outlines = (each or call.result for each in call.results)
    return [_tensor(call, each, Deferred(partial(result, place), grid)) for place, each in enumerate(outlines)]


def _limit(call: Call) -> Deferred:
    codes, grid = _deferred(call, call.inputs[0])
    if any(each.array is None for each in call.inputs[1:]):
        raise Unsupported(f"{NO_FLOATS}, so its limits must be constants")
    least = 0 if call.name == "Relu" else call.arguments.get("min", -math.inf)
    bounds = np.hstack([least, call.arguments.get("max", math.inf)]).astype(np.float64)

    def limited(target: Target) -> Value:
        low, high = (np.rint(bounds / target.scale) + target.zero_point).clip(target.low, target.high)
        return codes(target._replace(low=int(low), high=int(high)))

    return Deferred(limited, grid)


def _weighted(call: Call) -> Deferred:
    x, w, bias, *_ = *call.inputs, None
    assert x and w
    codes, settings = _codes(call, x), call.arguments
    if w.scaled is None or w.array is None or w.scaled.codes.is_float or (bias and bias.array is None):
        raise Unsupported(f"{NO_FLOATS}, so its weights must be quantised constants")
    if len(w.shape) not in ((3, 4) if call.name == "Conv" else (2,)) or settings.get("transa"):
        raise Unsupported(f"{NO_FLOATS}, and there is no rule for codes of this shape")
    numbers, scales, zeros = (np.asarray(each.array, np.float64) for each in w.scaled)
    weights = numbers - zeros
    if call.name != "Conv" and not settings.get("transb"):
        weights, scales = weights.T, scales.T
    if weights.min() < INT8.least or weights.max() > INT8.largest or scales.size > len(scales):
        raise Unsupported(f"{NO_FLOATS}, so its weights must be symmetric, with at most one scale for each filter")
    scales = np.broadcast_to(codes.scale * scales.ravel() * settings.get("alpha", 1), len(weights))
    check(scales.min() > 0, "a scale is not positive")
    offsets = None
    if bias and bias.array is not None:
        if math.prod(bias.shape[:-1]) > 1:
            raise Unsupported(f"{NO_FLOATS}, so every row must have the same bias")
        offsets = np.rint(bias.array.ravel() * settings.get("beta", 1) / scales).astype(np.int64)

    value, taps = codes.value, weights.astype(np.int8)
    axes: list[Window] = []
    if call.name == "Conv":
        check_channels(x, w, bias, settings["group"])
        value, taps, axes = planar(value, taps, windows(call, w.shape[2:]))
    check(axes or x.shape[-1] == taps.shape[-1], "the matrices do not fit each other")

    def sums(target: Target) -> Value:
        multipliers = (scales / target.scale).tolist()
        made = integers.weighted_sums(
            call.products, codes._replace(value=value), taps, offsets, multipliers, target, axes
        )
        return made.move_axis(-1, 1) if axes else made

    return Deferred(sums)


def _binary(call: Call, function: Callable[..., Value]) -> Deferred:
    """In the order in which the operands lie in memory, as a convolution leaves its channels last."""
    operands = [_codes(call, each) for each in call.inputs]
    values = [each.value.expand(call.shape) for each in operands]
    guide = max(values, key=lambda value: value.compact().size).largest_leaf
    order = memory_order(guide) if guide else list(range(len(call.shape)))
    x, y = (each._replace(value=value.permute(order)) for each, value in zip(operands, values, strict=True))
    return Deferred(lambda target: function(call.builder, x, y, target).permute(inverse(order)))


def _mean(call: Call) -> Deferred:
    x = _codes(call, call.inputs[0])
    rank = len(x.value.shape)
    axes = list(call.arguments.get("axes", ()))
    if call.name == "GlobalAveragePool":
        axes = list(range(2, rank))
    elif not axes and not call.arguments.get("noop_with_empty_axes"):
        axes = list(range(rank))
    return Deferred(partial(integers.mean, call.builder, x, axes))


def _average_pool(call: Call) -> Deferred:
    x, axes = _codes(call, call.inputs[0]), windows(call, call.arguments["kernel_shape"])
    counts = window_counts(call, axes)
    centred = call.compute("sub", x.value, x.zero_point, is_float=False)
    totals = call.builder.computed(pool(call.builder, centred, axes, "sum", 0))

    def averages(target: Target) -> Value:
        """Windows at the edges may count fewer elements, and so have multipliers of their own."""

        def scaled(count: int) -> Value:
            return integers.requantize(call.builder, Codes(totals, x.scale, 0), x.scale / count / target.scale, target)

        first, *others = np.unique(counts).tolist()
        result = scaled(first)
        for count in others:
            result = call.where(call.known(counts == count), scaled(count), result)
        return result

    return Deferred(averages)


def _softmax(call: Call) -> Deferred:
    x, axis = _codes(call, call.inputs[0]), call.arguments["axis"]
    shape = x.value.shape
    if call.version < 13:
        x, axis = x._replace(value=call.builder.reshape(x.value, (*shape[:axis], math.prod(shape[axis:])), INT8)), -1
    shares = integers.softmax(call.builder, x._replace(value=x.value.move_axis(axis, -1)), 1.0, _SOFTMAX_BITS)
    fine = Codes(shares.move_axis(-1, axis), 2.0**-_SOFTMAX_BITS, -(2 ** (_SOFTMAX_BITS - 1)))
    return Deferred(partial(_requantized, call.builder, fine), Target(1 / 256, int(INT8.least)))


_RULES: dict[str, Callable[[Call], Deferred | Tensor]] = {
    "DequantizeLinear": _dequantize,
    "QuantizeLinear": _quantize,
    "Relu": _limit,
    "Clip": _limit,
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), _weighted),
    "Add": partial(_binary, function=integers.add),
    "Sub": partial(_binary, function=partial(integers.add, sign=-1)),
    "Mul": partial(_binary, function=integers.multiply),
    "GlobalAveragePool": _mean,
    "ReduceMean": _mean,
    "AveragePool": _average_pool,
    "Softmax": _softmax,
}
