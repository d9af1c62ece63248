"""Operators that reduce along axes: sums, extremes, softmax and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import reductions
from ..builder import Unsupported
from ..reductions import mean, reduce
from ..sorting import sort
from ..statistics import affine, batch_norm, extreme, log_softmax, moments, normalized, top
from ..values import Value
from .call import Call, along_an_axis, translates

Dims = Sequence[int] | int | None

_KINDS = {"sum": "sum", "prod": "product", "amax": "max", "amin": "min", "any": "max", "all": "min"}
_ARITHMETIC = ("sum", "prod")  # These take a `dtype`, and may overflow it.


def _axes(x: Value, dim: Dims) -> list[int]:
    if not x.shape:
        return []
    return [dim] if isinstance(dim, int) else list(dim or range(len(x.shape)))


@translates(" ".join(_KINDS))
def _reduce(call: Call, x: Value, dim: Dims = None) -> Value:
    is_logical = call.name in ("any", "all") or (call.name in _ARITHMETIC and call.result.dtype == torch.bool)
    x = call.compare("ne", x, 0) if is_logical else call.cast(x, call.is_float)
    result = call.builder.reshape(reduce(call.builder, x, _KINDS[call.name], _axes(x, dim)), call.shape)
    return call.in_range(result) if call.name in _ARITHMETIC else result


@translates("mean")
def _mean(call: Call, x: Value, dim: Dims = None) -> Value:
    return call.builder.reshape(mean(call.builder, call.cast(x, True), _axes(x, dim)), call.shape)


def _extreme(call: Call, x: Value, kind: str, dim: int | None) -> tuple[Value, Value]:
    """And where it first is."""
    if dim is None or not x.shape:
        x, dim = call.builder.reshape(x, (x.size,)), 0
    return extreme(call, x, kind, dim)


@translates("max min")
def _max_or_min(call: Call, x: Value, dim: int | None = None, other: Value | None = None) -> Any:
    if other is not None:
        return call.compute(f"{call.name}imum", x, other, is_float=call.is_float)
    if dim is None:
        return call.builder.reshape(reduce(call.builder, x, call.name, _axes(x, None)), ())
    return [call.builder.reshape(each, tuple(call.result[0].shape)) for each in _extreme(call, x, call.name, dim)]


@translates("argmax argmin")
def _position(call: Call, x: Value, dim: int | None) -> Value:
    return call.builder.reshape(_extreme(call, x, call.name.removeprefix("arg"), dim)[1], call.shape)


@translates("topk")
@along_an_axis
def _top(call: Call, x: Value, k: int, dim: int, largest: bool) -> list[Value]:
    return top(call, x, k, dim, largest)


@translates("sort")
@along_an_axis
def _sort(call: Call, x: Value, dim: int, descending: bool) -> list[Value]:
    return sort(call, x, dim, descending)


@translates("cumsum")
@along_an_axis
def _running_sum(call: Call, x: Value, dim: int) -> Value:
    return call.in_range(reductions.running_sum(call.builder, call.cast(x, call.is_float), dim))


@translates("var var_mean")
def _variance(call: Call, x: Value, dim: Dims = None, correction: float | None = None, unbiased: bool = True) -> Any:
    centre, _, variance = moments(call, x, _axes(x, dim), unbiased if correction is None else correction)
    if call.name == "var":
        return call.builder.reshape(variance, call.shape)
    return [call.builder.reshape(each, tuple(call.result[0].shape)) for each in (variance, centre)]


@translates("linalg_vector_norm")
def _norm(call: Call, x: Value, ord: float, dim: Dims) -> Value:
    builder, axes, sizes = call.builder, _axes(x, dim), call.compute("abs", x)
    if math.isinf(ord):
        result = reduce(builder, sizes, "max" if ord > 0 else "min", axes)
    elif ord == 0:
        result = reduce(builder, call.cast(call.compare("ne", x, 0), True), "sum", axes)
    else:
        result = call.compute("pow", reduce(builder, call.compute("pow", sizes, ord), "sum", axes), 1 / ord)
    return builder.reshape(result, call.shape)


@translates("softmax _softmax")
@along_an_axis
def _softmax(call: Call, x: Value, dim: int) -> Value:
    return reductions.softmax(call.builder, call.cast(x, True), dim)


@translates("log_softmax _log_softmax")
@along_an_axis
def _log_softmax(call: Call, x: Value, dim: int) -> Value:
    return log_softmax(call, call.cast(x, True), dim)


@translates("layer_norm native_layer_norm")
def _layer_norm(
    call: Call, x: Value, normalized_shape: list[int], weight: Value | None, bias: Value | None, eps: float
) -> Any:
    rows = math.prod(x.shape[: -len(normalized_shape)])
    result = affine(call, normalized(call, x, rows, eps)[0], weight, bias)
    return result if call.name == "layer_norm" else [result, None, None]


@translates("group_norm")
def _group_norm(call: Call, x: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float) -> Value:
    result, _, _ = normalized(call, x, x.shape[0] * num_groups, eps)
    return affine(call, result, weight, bias, len(x.shape) - 2)


@translates("native_group_norm")
def _native_group_norm(call: Call, x: Value, group: int, weight: Value | None, bias: Value | None, eps: float) -> Any:
    return [_group_norm(call, x, group, weight, bias, eps), None, None]


@translates("batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
) -> Any:
    builder = call.builder
    if running_mean is None or running_var is None:
        centre, _, variance = moments(call, x, [0, *range(2, len(x.shape))])
        running_mean, running_var = (builder.reshape(each, x.shape[1:2]) for each in (centre, variance))
    elif training:
        raise Unsupported("the model is in training mode; call its eval()")
    result = batch_norm(call, x, running_mean, running_var, weight, bias, eps)
    return result if call.name == "batch_norm" else [result, None, None]
