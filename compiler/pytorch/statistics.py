"""Operators that reduce along axes: sums, extremes, softmax and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import reductions
from ..builder import Unsupported
from ..convolutions import folded_batch_norm
from ..elementwise import select
from ..encodings import INT32
from ..reductions import mean, reduce
from ..values import Value
from .call import Call, along_an_axis, translates

Dims = Sequence[int] | int | None

_KINDS = {"sum": "sum", "prod": "product", "amax": "max", "amin": "min", "any": "max", "all": "min"}
_ARITHMETIC = ("sum", "prod")  # These take a `dtype`, and may overflow it.
_MOST_TOP = 64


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
    builder = call.builder
    if dim is None or not x.shape:
        x, dim = builder.reshape(x, (x.size,)), 0
    x = builder.computed(x)
    best = reduce(builder, x, kind, [dim])
    return best, reductions.position_of(builder, x, best, call.positions(x.shape, dim), dim)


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
    """Takes the best of those that are left, k times."""
    builder = call.builder
    if k > _MOST_TOP:
        raise Unsupported(f"k is over {_MOST_TOP}")
    worst = call.cast(-math.inf if largest else math.inf, x.is_float)
    positions = call.positions(x.shape, dim)
    found = []
    for _ in range(k):
        x, positions = builder.computed(x), builder.computed(positions)
        best = reduce(builder, x, "max" if largest else "min", [dim])
        found.append((best, reductions.position_of(builder, x, best, positions, dim)))
        is_taken = call.compare("eq", positions, found[-1][1])
        x = builder.map(select, is_taken, worst, x, is_float=x.is_float)
        positions = builder.map(select, is_taken, Value.uniform(int(INT32.largest)), positions)
    return [builder.concatenate(each, dim) for each in zip(*found, strict=True)]


@translates("cumsum")
@along_an_axis
def _running_sum(call: Call, x: Value, dim: int) -> Value:
    return call.in_range(reductions.running_sum(call.builder, call.cast(x, call.is_float), dim))


def _moments(call: Call, x: Value, axes: Sequence[int], correction: float = 0) -> tuple[Value, Value, Value]:
    """The mean, the distances from it, and the variance."""
    x = call.builder.computed(x)
    centre = mean(call.builder, x, axes)
    distances = call.compute("sub", x, centre)
    return centre, distances, mean(call.builder, call.compute("mul", distances, distances), axes, correction)


@translates("var var_mean")
def _variance(call: Call, x: Value, dim: Dims = None, correction: float | None = None, unbiased: bool = True) -> Any:
    centre, _, variance = _moments(call, x, _axes(x, dim), unbiased if correction is None else correction)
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
    x = call.builder.computed(call.cast(x, True))
    shifted = call.compute("sub", x, reduce(call.builder, x, "max", [dim]))
    total = reduce(call.builder, call.compute("exp", shifted), "sum", [dim])
    return call.compute("sub", shifted, call.compute("log", total))


def _inverse_deviation(call: Call, variance: Value, eps: float) -> Value:
    return call.compute("rsqrt", call.compute("add", variance, eps))


def _affine(call: Call, x: Value, weight: Value | None, bias: Value | None, axes_after: int = 0) -> Value:
    for name, each in (("mul", weight), ("add", bias)):
        if each is not None:
            x = call.compute(name, x, call.builder.reshape(each, each.shape + (1,) * axes_after))
    return x


def _normalized(call: Call, x: Value, eps: float) -> Value:
    """Along the last axis."""
    _, distances, variance = _moments(call, x, [-1])
    return call.compute("mul", distances, _inverse_deviation(call, variance, eps))


@translates("layer_norm native_layer_norm")
def _layer_norm(
    call: Call, x: Value, normalized_shape: list[int], weight: Value | None, bias: Value | None, eps: float
) -> Any:
    rows = call.builder.reshape(x, (*x.shape[: -len(normalized_shape)], math.prod(normalized_shape)))
    result = _affine(call, call.builder.reshape(_normalized(call, rows, eps), x.shape), weight, bias)
    return result if call.name == "layer_norm" else [result, None, None]


@translates("group_norm")
def _group_norm(call: Call, x: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float) -> Value:
    rows = call.builder.reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    result = call.builder.reshape(_normalized(call, rows, eps), x.shape)
    return _affine(call, result, weight, bias, len(x.shape) - 2)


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
    builder, axes_after = call.builder, len(x.shape) - 2
    if running_mean is None or running_var is None:
        centre, _, variance = _moments(call, x, [0, *range(2, len(x.shape))])
        running_mean, running_var = (builder.reshape(each, x.shape[1:2]) for each in (centre, variance))
    elif training:
        raise Unsupported("the model is in training mode; call its eval()")
    result = folded_batch_norm(call.products, x, running_mean, running_var, weight, bias, eps)
    if result is None:
        scale = builder.computed(_affine(call, _inverse_deviation(call, running_var, eps), weight, None))
        shift = builder.computed(_affine(call, call.compute("neg", running_mean), scale, bias))
        result = _affine(call, x, scale, shift, axes_after)
    return result if call.name == "batch_norm" else [result, None, None]
