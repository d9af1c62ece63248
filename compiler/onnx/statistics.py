"""Operators that reduce along axes: sums, extremes, softmax and norms."""

import math
from collections.abc import Sequence

import numpy as np

from .. import reductions
from ..builder import Unsupported
from ..reductions import mean, reduce
from ..statistics import affine, batch_norm, extreme, log_softmax, normalized, top
from ..values import Value
from .call import Call, Tensor, check, translates

_REDUCTIONS = {
    "ReduceSum": (None, "sum", None),
    "ReduceProd": (None, "product", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", None),
    "ReduceLogSum": (None, "sum", "log"),
}
"""What is done to each element, how they are combined, and what is done to the result."""


def _axes(x: Value, axes: Sequence[int], noop_with_empty_axes: int) -> Sequence[int]:
    return axes if axes or noop_with_empty_axes else range(len(x.shape))


@translates(" ".join(_REDUCTIONS))
def _reduce(call: Call, x: Value, axes: Sequence[int] = (), noop_with_empty_axes: int = 0) -> Value:
    before, kind, after = _REDUCTIONS[call.name]
    if not x.size and (kind == "product" or call.result.dtype.kind == "b"):
        return call.cast(kind != "max", x.is_float).expand(call.shape)
    if before == "square":
        x = call.compute("mul", x, x, is_float=x.is_float)
    elif before:
        x = call.compute(before, x, is_float=x.is_float)
    result = reduce(call.builder, x, kind, _axes(x, axes, noop_with_empty_axes))
    return call.cast(call.compute(after, result), x.is_float) if after else result


@translates("ReduceMean")
def _mean(call: Call, x: Value, axes: Sequence[int] = (), noop_with_empty_axes: int = 0) -> Value:
    axes = _axes(x, axes, noop_with_empty_axes)
    if x.is_float:
        return mean(call.builder, x, axes)
    count = math.prod(x.shape[axis] for axis in axes)
    return call.compute("trunc_divide", reduce(call.builder, x, "sum", axes), count, is_float=False)


@translates("ReduceLogSumExp")
def _log_sum_exp(call: Call, x: Value, axes: Sequence[int] = (), noop_with_empty_axes: int = 0) -> Value:
    builder, axes = call.builder, _axes(x, axes, noop_with_empty_axes)
    x = builder.computed(call.cast(x, True))
    peak = reduce(builder, x, "max", axes)
    shift = builder.computed(call.where(call.compare("lt", call.compute("abs", peak), math.inf), peak, 0.0))
    total = reduce(builder, call.compute("exp", call.compute("sub", x, shift)), "sum", axes)
    return call.cast(call.compute("add", call.compute("log", total), shift), call.is_float)


@translates("ArgMax ArgMin")
def _position(call: Call, x: Value, axis: int, select_last_index: int = 0) -> Value:
    kind = call.name.removeprefix("Arg").lower()
    if not select_last_index:
        return extreme(call, x, kind, axis)[1]
    _, from_the_end = extreme(call, call.builder.mirrored(x, axis), kind, axis)
    return call.compute("sub", x.shape[axis] - 1, from_the_end, is_float=False)


@translates("TopK")
def _top(call: Call, x: Value, k: int | list[int], axis: int, largest: int = 1) -> list[Value]:
    return top(call, x, call.shape[axis], axis, bool(largest))


@translates("CumSum")
def _running_sum(call: Call, x: Value, axis: int | list[int], exclusive: int, reverse: int) -> Value:
    builder, (axis,) = call.builder, [axis] if isinstance(axis, int) else axis
    if reverse:
        x = builder.mirrored(x, axis)
    if exclusive:
        x = builder.pad(x, axis, 1, -1, call.cast(0, x.is_float))
    sums = reductions.running_sum(builder, x, axis)
    return builder.mirrored(sums, axis) if reverse else sums


@translates("Softmax LogSoftmax Hardmax", folds=False)
def _softmax(call: Call, x: Value, axis: int) -> Value:
    if call.version < 13:  # It then took all axes from this one on as one.
        x, axis = call.builder.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), -1
    if call.name == "Softmax":
        return reductions.softmax(call.builder, x, axis)
    if call.name == "LogSoftmax":
        return log_softmax(call, x, axis)
    return call.cast(call.compare("eq", extreme(call, x, "max", axis)[1], call.positions(x.shape, axis)), True)


@translates("LayerNormalization")
def _layer_norm(call: Call, x: Value, scale: Value, axis: int, epsilon: float, b: Value | None = None) -> list[Value]:
    result, *moments = normalized(call, x, math.prod(x.shape[:axis]), epsilon)
    return [affine(call, result, scale, b), *moments]


@translates("InstanceNormalization")
def _instance_norm(call: Call, x: Value, scale: Value, b: Value, epsilon: float) -> Value:
    result, _, _ = normalized(call, x, math.prod(x.shape[:2]), epsilon)
    return affine(call, result, scale, b, len(x.shape) - 2)


@translates("BatchNormalization")
def _batch_norm(call: Call, epsilon: float, training_mode: int = 0) -> Value:
    if training_mode:
        raise Unsupported("the model is in training mode; export it for inference")
    x, weight, bias, centre, variance = map(call.value, call.inputs)
    check(all(each.shape[:1] == x.shape[1:2] for each in (weight, bias, centre, variance)), "the channels do not fit")
    return batch_norm(call, x, centre, variance, weight, bias, epsilon)


@translates("LpNormalization")
def _unit_length(call: Call, x: Tensor, axis: int, p: int) -> Value:
    check(p in (1, 2), "p must be 1 or 2")
    length = call.value(call.apply(f"ReduceL{p}", x, Tensor.of([axis], np.int64)))
    return call.compute("div", call.value(x), call.where(call.compare("eq", length, 0.0), 1.0, length))
