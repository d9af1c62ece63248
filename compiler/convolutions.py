"""Convolutions of floats, with any batch norm folded in."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from macgrid.golden.codes import Array

from . import functions
from .builder import constant_source
from .constants import Source
from .encodings import FP32
from .expressions import Constant
from .ops import Matrices
from .pools import unfolded
from .products import Products
from .quantization import Quantized, is_quantized, native_quantizer, quantize, real_sums
from .values import Value
from .windows import Window

_NO_AXIS = Window(1, 1)


def convolve(products: Products, x: Value, weights: Value, bias: Value | None, axes: Sequence[Window]) -> Value:
    """x is [batch, channel, *place], and the weights are [filter, channel of its group, *place]."""
    pixels, taps = x.move_axis(1, -1), weights.move_axis(1, -1)
    result = _convolve_pixels(products, pixels, taps, bias, axes).move_axis(-1, 1)
    products.convolutions[result] = x, weights, bias, axes
    return result


def _convolve_pixels(products: Products, x: Value, weights: Value, bias: Value | None, axes: Sequence[Window]) -> Value:
    """With the channels last, in the weights too."""
    builder, spec = products.builder, products.spec
    shape = (x.shape[0], *(window.count for window in axes), weights.shape[0])
    if len(axes) == 1:
        x, weights = (builder.reshape(each, (each.shape[0], 1, *each.shape[1:])) for each in (x, weights))
        return builder.reshape(_convolve_pixels(products, x, weights, bias, [_NO_AXIS, *axes]), shape)
    if len(axes) > 2:
        return _convolve_planes(products, x, weights, bias, axes)

    source = constant_source(weights)
    is_pointwise = weights.shape[1:] == (1, 1, x.shape[-1]) and shape[:-1] == x.shape[:-1]
    is_pointwise &= all(window.stride == 1 and not window.before for window in axes)
    has_whole_bytes = spec.arithmetic.a.stored_bits >= 8
    if source is None or is_pointwise or not (spec.has_windows and has_whole_bytes and spec.arithmetic.b.signed):
        return builder.reshape(_multiply_unrolled(products, x, weights, bias, axes), shape)

    patches = products.patches(axes, x.shape[-1], source.shape)
    quantizers = {side: native_quantizer(spec, side, patches.group_k) for side in "ab"}
    filters = products.filters(source, patches, quantizers["b"])
    if is_quantized(spec):  # Windows overlap, so a whole image has to share its scale.
        rows = quantize(builder, builder.reshape(x, (x.shape[0], math.prod(x.shape[1:]))), quantizers["a"])
        pixels = rows.matrices.elements.reshape(x.shape)
        assert pixels is not None
        images = Quantized(Matrices(pixels), rows.row_scales)
    else:
        images = Quantized(Matrices(products.pixels(x, spec.arithmetic.a)))
    fused_bias = builder.store(bias) if bias and products.takes_bias else None
    sums = products.convolve(images.matrices.elements, filters.matrices, patches, fused_bias, fill=quantizers["a"].zero)

    by_image = builder.reshape(Value.of(sums), (shape[0], math.prod(shape[1:-1]), shape[-1]))
    scales = images.row_scales and builder.reshape(images.row_scales, (shape[0], 1, 1))
    zeros = quantizers["a"].zero, 0
    result = real_sums(builder, by_image, Quantized(images.matrices, scales), filters, zeros, patches.k)
    result = builder.reshape(result, shape)
    return builder.map(functions.fused_add, result, bias) if bias and not fused_bias else result


def _convolve_planes(products: Products, x: Value, weights: Value, bias: Value | None, axes: Sequence[Window]) -> Value:
    """The sum of a convolution for each tap along the first axis, whose places count as more images."""
    builder = products.builder
    first, *others = axes
    planes = _padded_windows(products, x, [first])
    terms = []
    for tap in range(first.size):
        images = builder.reshape(planes.narrow(-1, tap, 1), (x.shape[0] * first.count, *x.shape[2:]))
        own_weights = builder.reshape(weights.narrow(1, tap, 1), (weights.shape[0], *weights.shape[2:]))
        terms.append(_convolve_pixels(products, images, own_weights, None if tap else bias, others))
    total = reduce(lambda one, other: builder.map(functions.add, one, other), terms)
    return builder.reshape(total, (x.shape[0], first.count, *total.shape[1:]))


def _padded_windows(products: Products, x: Value, axes: Sequence[Window]) -> Value:
    """From [batch, *place, channel] to [batch, *window, channel, *place in it]."""
    builder = products.builder
    for axis, window in enumerate(axes, 1):
        x = builder.pad(x, axis, window.before, window.reach - window.before - x.shape[axis], Value.uniform(0.0))
    if any(window.size > 1 for window in axes):
        x = builder.computed(x)
    for axis, window in enumerate(axes, 1):
        x = unfolded(x, axis, window._replace(before=0))
    return x


def _multiply_unrolled(
    products: Products, x: Value, weights: Value, bias: Value | None, axes: Sequence[Window]
) -> Value:
    """As plain products. Unless a window is one pixel, that takes a copy of each."""
    builder = products.builder
    filters, group_channels = weights.shape[0], weights.shape[-1]
    groups, k = x.shape[-1] // group_channels, math.prod(weights.shape[1:])
    patches = _padded_windows(products, x, axes).move_axis(1 + len(axes), -1)
    results = []
    for group in range(groups):
        own_patches = patches.narrow(-1, group * group_channels, group_channels)
        own_filters = (group * filters // groups, filters // groups)
        a = builder.reshape(own_patches, (own_patches.size // k, k), products.factor_format)
        b = builder.reshape(weights.narrow(0, *own_filters), (filters // groups, k))
        results.append(products.multiply(a, b, bias and bias.narrow(0, *own_filters)))
    return builder.concatenate(results, -1)


def folded_batch_norm(
    products: Products, x: Value, mean: Value, variance: Value, gain: Value | None, shift: Value | None, eps: float
) -> Value | None:
    """If x is a convolution and all else is constant: that convolution again, with weights that normalise it too."""
    if x not in products.convolutions:
        return None
    image, weights, bias, axes = products.convolutions[x]
    given = (weights, bias, mean, variance, gain, shift)
    sources = [each and _known(each) for each in given]
    if any(each is not None and source is None for each, source in zip(given, sources, strict=True)):
        return None
    old_weights, old_bias, means, variances, gains, shifts = sources
    scales = Source.derived(mean.shape, _scales, mean.shape, variances, gains, eps)
    new_weights = Source.derived(weights.shape, _scaled_filters, weights.shape, old_weights, scales)
    new_bias = Source.derived(mean.shape, _shifted_bias, old_bias, means, scales, shifts)
    weights, bias = (Value.of(products.builder.constant(each, FP32)) for each in (new_weights, new_bias))
    return convolve(products, image, weights, bias, axes)


def _known(value: Value) -> Source | float | None:
    if isinstance(value.expression, Constant):
        return float(np.uint32(value.expression.word).view(np.float32))
    return constant_source(value)


def _floats(values: Array | float | None, default: float = 0) -> Array:
    return np.asarray(default if values is None else values).astype(np.float32)


def _scales(shape: tuple[int], variances: Array, gains: Array | None, eps: float) -> Array:
    return np.broadcast_to(_floats(gains, 1) / np.sqrt(_floats(variances) + np.float32(eps)), shape)


def _scaled_filters(shape: tuple[int, ...], weights: Array, scales: Array) -> Array:
    return np.asarray((np.broadcast_to(_floats(weights), shape).T * scales).T)


def _shifted_bias(bias: Array | None, means: Array, scales: Array, shifts: Array | None) -> Array:
    return np.asarray((_floats(bias) - _floats(means)) * scales + _floats(shifts))
