"""Products of 8-bit codes with zero points, exact on a matrix unit of floats.

A code minus its zero point is at most 255 from zero, which BF16 holds. FP32 sums are exact up to 2²⁴, so K is cut
into parts that cannot pass that, and the lanes add the parts as integers. Each function takes such differences as
floats, and the weights' values too if they are `known`, which lets the parts be longer.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Stored

from .builder import Builder, Unsupported
from .constants import Quantizer
from .convolutions import convolve
from .elementwise import INTEGER, to_int
from .encodings import FP32, INT8
from .products import Products
from .values import Value
from .views import Shape, even_spans
from .windows import Window

_FURTHEST = 255
_MOST_WEIGHT = 2 ** (FP32.fraction_bits + 1) // _FURTHEST  # The most that one part's weights may add up to.


def has_exact_floats(spec: ChipSpec) -> bool:
    arithmetic = spec.arithmetic
    holds_codes = all(2 ** (fmt.fraction_bits + 1) >= _FURTHEST for fmt in (arithmetic.a, arithmetic.b))
    return holds_codes and arithmetic.output == FP32


def exact_product(builder: Builder, a: Value, b: Value, known: Array | None) -> Value:
    """a[..., m, k] · b[..., k, n]."""
    rows, columns = builder.computed(a), b.move_axis(-1, -2)

    def part(products: Products, span: range) -> Value:
        return products.multiply(*(each.narrow(-1, span.start, len(span)) for each in (rows, columns)))

    return _sum_of_parts(builder, b.shape, known, -2, [], part)


def exact_convolution(builder: Builder, x: Value, weights: Value, known: Array | None, axes: Sequence[Window]) -> Value:
    """In the layouts of `convolve`. Padding is zero once the zero point is taken off."""
    batch, channels, *places = x.shape
    groups = channels // weights.shape[1]

    def part(products: Products, span: range) -> Value:
        by_group = builder.reshape(x, (batch, groups, channels // groups, *places))
        own = builder.reshape(by_group.narrow(2, span.start, len(span)), (batch, groups * len(span), *places))
        return convolve(products, own, weights.narrow(1, span.start, len(span)), None, axes)

    return _sum_of_parts(builder, weights.shape, known, 1, range(2, len(weights.shape)), part)


def _sum_of_parts(
    builder: Builder,
    shape: Shape,
    known: Array | None,
    axis: int,
    window_axes: Sequence[int],
    part: Callable[[Products, range], Value],
) -> Value:
    """`part` gives the sums over a span of the weights' `axis`, and all of their `window_axes`."""
    spec = builder.spec
    if known is None:
        area = math.prod(shape[each] for each in window_axes)
        sizes, fits_int8 = np.full(shape[axis], _FURTHEST * area), False
    else:
        sizes = np.moveaxis(np.abs(known).sum(tuple(window_axes), keepdims=True), axis, -1)
        fits_int8 = INT8.least <= known.min() and known.max() <= INT8.largest
    if sizes.max() > _MOST_WEIGHT:
        raise Unsupported("its window is too large for exact sums")
    products = Products(builder, Quantizer(INT8, Stored.INT8) if fits_int8 and spec.widens else None, wide_sums=True)
    parts = (builder.map(to_int, part(products, span), is_float=False) for span in _spans(sizes, spec.core.tile_k))
    return reduce(partial(builder.map, INTEGER["add"]), parts)


def _spans(sizes: Array, tile: int) -> list[range]:
    """The fewest even ones along the last axis, within each of which no row's sizes add up to too much."""
    k = sizes.shape[-1]
    for count in range(1, k):
        spans = even_spans(k, -(-k // count // tile) * tile, tile) if k > count * tile else even_spans(k, k // count)
        if all(sizes[..., span.start : span.stop].sum(-1).max() <= _MOST_WEIGHT for span in spans):
            return spans
    return even_spans(k, 1)
