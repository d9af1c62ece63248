"""Products of 8-bit integers with zero points, exact on a matrix unit of floats.

A code minus its zero point is at most 255 from zero, which BF16 holds. FP32 sums are exact up to 2²⁴, so K is cut
into parts that cannot pass that, and the lanes add the parts as integers.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from macgrid.golden.codes import Array
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Stored
from macgrid.spec.formats import Format

from ..builder import Unsupported
from ..constants import Quantizer
from ..convolutions import convolve
from ..encodings import FP32, INT8
from ..products import Products
from ..values import Value
from ..views import Shape, View, even_spans
from ..windows import Window
from .call import Call, Scaled, Tensor

_FURTHEST = 255
_MOST_WEIGHT = 2 ** (FP32.fraction_bits + 1) // _FURTHEST  # The most that one part's weights may add up to.


class _WideSums(Products):
    def _target(self, shape: Shape, fmt: Format | None = None) -> View:
        return View.new(shape, FP32)


def is_exact(spec: ChipSpec) -> bool:
    arithmetic = spec.arithmetic
    holds_codes = all(2 ** (fmt.fraction_bits + 1) >= _FURTHEST for fmt in (arithmetic.a, arithmetic.b))
    return holds_codes and arithmetic.output == FP32


def multiply_codes(call: Call, a: Scaled, b: Scaled) -> Value:
    """a[..., m, k] · b[..., k, n], without their scales."""
    left, right = _centred(call, a), _centred(call, b)
    rows, columns = call.builder.computed(call.value(left)), call.value(right).move_axis(-1, -2)

    def part(products: Products, span: range) -> Value:
        return products.multiply(*(each.narrow(-1, span.start, len(span)) for each in (rows, columns)))

    return _sum_of_parts(call, right, -2, [], part)


def convolve_codes(call: Call, x: Scaled, w: Scaled, axes: Sequence[Window]) -> Value:
    """Likewise. Padding is zero once the zero point is taken off."""
    builder, filters = call.builder, _centred(call, w)
    images, weights = call.value(_centred(call, x)), call.value(filters)
    batch, channels, *places = images.shape
    groups = channels // weights.shape[1]

    def part(products: Products, span: range) -> Value:
        by_group = builder.reshape(images, (batch, groups, channels // groups, *places))
        own = builder.reshape(by_group.narrow(2, span.start, len(span)), (batch, groups * len(span), *places))
        return convolve(products, own, weights.narrow(1, span.start, len(span)), None, axes)

    return _sum_of_parts(call, filters, 1, range(2, len(filters.shape)), part)


def _centred(call: Call, factor: Scaled) -> Tensor:
    return call.apply("Sub", *(call.apply("Cast", each, to=TensorProto.FLOAT) for each in (factor.codes, factor.zero)))


def _sum_of_parts(
    call: Call, weights: Tensor, axis: int, window_axes: Sequence[int], part: Callable[[Products, range], Value]
) -> Value:
    """`part` gives the sums over a span of the weights' `axis`, and all of their `window_axes`."""
    spec = call.builder.spec
    if weights.array is None:
        area = math.prod(weights.shape[each] for each in window_axes)
        sizes, fits_int8 = np.full(weights.shape[axis], _FURTHEST * area), False
    else:
        sizes = np.moveaxis(np.abs(weights.array).sum(tuple(window_axes), keepdims=True), axis, -1)
        fits_int8 = INT8.least <= weights.array.min() and weights.array.max() <= INT8.largest
    if sizes.max() > _MOST_WEIGHT:
        raise Unsupported("its window is too large for exact sums")
    products = _WideSums(call.builder, Quantizer(INT8, Stored.INT8) if fits_int8 and spec.widens else None)
    parts = (call.cast(part(products, span), False) for span in _spans(sizes, spec.core.tile_k))
    return reduce(partial(call.compute, "add", is_float=False), parts)


def _spans(sizes: Array, tile: int) -> list[range]:
    """The fewest even ones along the last axis, within each of which no row's sizes add up to too much."""
    k = sizes.shape[-1]
    for count in range(1, k):
        spans = even_spans(k, -(-k // count // tile) * tile, tile) if k > count * tile else even_spans(k, k // count)
        if all(sizes[..., span.start : span.stop].sum(-1).max() <= _MOST_WEIGHT for span in spans):
            return spans
    return even_spans(k, 1)
