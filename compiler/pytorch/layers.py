"""Operators that hold products or windows: linear layers, attention, convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..builder import Unsupported
from ..convolutions import convolve
from ..encodings import INT32
from ..pools import pool
from ..reductions import mean, softmax
from ..transposed import convolve_transposed
from ..values import Value
from ..windows import Window
from .call import Call, translates

_LARGEST_MASK = 1 << 22  # A causal mask of more elements is computed, and not stored.


def _multiply(call: Call, a: Value, b_transposed: Value, bias: Value | None = None) -> Value:
    if not (a.is_float and b_transposed.is_float):
        raise Unsupported("it multiplies integer matrices")
    a, b = (call.builder.reshape(each, (1,) * (2 - len(each.shape)) + each.shape) for each in (a, b_transposed))
    return call.builder.reshape(call.products.multiply(a, b, bias), call.shape)


def _transposed(x: Value) -> Value:
    return x.move_axis(-1, -2) if len(x.shape) > 1 else x


@translates("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    return _multiply(call, x, weight, bias)


@translates("matmul mm bmm mv dot")
def _matmul(call: Call) -> Value:
    a, b, *_ = call.arguments.values()
    return _multiply(call, a, _transposed(b))


@translates("addmm baddbmm")
def _add_product(call: Call, beta: float, alpha: float) -> Value:
    addend, a, b, *_ = call.arguments.values()
    if beta != 1:
        addend = call.compute("mul", addend, beta) if beta else None
    if alpha == 1:
        return _multiply(call, a, _transposed(b), addend)
    result = call.compute("mul", _multiply(call, a, _transposed(b)), alpha)
    return result if addend is None else call.compute("add", result, addend)


@translates("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Any:
    """Spelled out, as a model's own code would. The second product fuses it again."""
    builder = call.builder
    if dropout_p:
        raise Unsupported("the model is in training mode; call its eval()")

    def for_each_head(shared: Value) -> Value:
        if len(shared.shape) < 3 or len(query.shape) < 3 or shared.shape[-3] >= query.shape[-3]:
            return shared
        *outer, heads, keys, columns = shared.shape
        spaced = builder.reshape(shared, (*outer, heads, 1, keys, columns))
        copies = spaced.expand((*outer, heads, query.shape[-3] // heads, keys, columns))
        return builder.reshape(copies, (*outer, query.shape[-3], keys, columns))

    scores = call.products.multiply(query, for_each_head(key))
    logits = call.compute("mul", scores, query.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = logits.shape[-2:]
    if is_causal and queries * keys > _LARGEST_MASK:
        attn_mask = call.compare("ge", call.positions((queries, keys), 0), call.positions((queries, keys), 1))
    elif is_causal:
        attn_mask = call.known(np.triu(np.full(logits.shape[-2:], -np.inf, np.float32), 1))
    if attn_mask is not None and attn_mask.is_float:
        logits = call.compute("add", logits, attn_mask)
    elif attn_mask is not None:
        logits = call.where(attn_mask, logits, -math.inf)
    weights = softmax(builder, logits, -1, may_hide_rows=attn_mask is not None and not is_causal)
    result = call.products.multiply(weights, _transposed(for_each_head(value)))
    return result if isinstance(call.result, torch.Tensor) else [result, None]


def _windows(counts: Sequence[int], *settings: Sequence[int]) -> list[Window]:
    """A setting with one number holds for every axis."""
    for_each_axis = (list(setting) * (len(counts) // len(setting)) for setting in settings)
    return [Window(*each) for each in zip(counts, *for_each_axis, strict=True)]


@translates("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    groups: int,
) -> Value:
    if not call.is_float:
        raise Unsupported("it multiplies integer matrices")
    axes = _windows(call.shape[2:], weight.shape[2:], stride, padding, dilation)
    if transposed:
        return convolve_transposed(call.products, x, weight, bias, axes, groups)
    return convolve(call.products, x, weight, bias, axes)


def _as_batch(call: Call, x: Value, rank: int) -> Value:
    return call.builder.reshape(x, (1,) * (rank + 2 - len(x.shape)) + x.shape)


def _rank(call: Call) -> int:
    return 3 if "3d" in call.name else 2


@translates("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    call: Call, x: Value, kernel_size: list[int], stride: list[int], padding: list[int], dilation: list[int]
) -> list[Value | None]:
    rank, shape = _rank(call), tuple(call.result[0].shape)
    axes = _windows(shape[-rank:], kernel_size, stride or kernel_size, padding, dilation)
    least = -math.inf if x.is_float else INT32.least
    return [call.builder.reshape(pool(call.builder, _as_batch(call, x, rank), axes, "max", least), shape), None]


@translates("avg_pool2d avg_pool3d")
def _average_pool(call: Call, x: Value, kernel_size: list[int], stride: list[int], padding: list[int]) -> Value:
    if not call.is_float:
        raise Unsupported("it averages integers")
    rank = _rank(call)
    axes = _windows(call.shape[-rank:], kernel_size, stride or kernel_size, padding)
    sums = pool(call.builder, _as_batch(call, x, rank), axes, "sum", 0)

    # Each window's divisor has many rules, so PyTorch's own average of ones tells it.
    ones, (_, *settings) = torch.ones(1, *x.shape[-rank:]), call.arguments.values()
    shares = call.operator(ones, *settings) / call.operator(ones, *settings[:-1], 1)
    return call.builder.reshape(call.compute("mul", sums, call.known(shares.numpy())), call.shape)


@translates("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_pool(call: Call, x: Value) -> Value:
    for axis in range(-_rank(call), 0):
        x = call.builder.computed(x)
        size, count = x.shape[axis], call.shape[axis]
        spans = (range(place * size // count, -(-(place + 1) * size // count)) for place in range(count))
        means = [mean(call.builder, x.narrow(axis, span.start, len(span)), [axis]) for span in spans]
        x = call.builder.concatenate(means, axis)
    return x
