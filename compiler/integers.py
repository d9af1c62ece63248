"""Layers on INT8 codes with TensorFlow Lite Micro's roundings. On a chip of INT8, they need only integer lanes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.lanes import SHIFT_BITS, WORD_BITS, Operation

from . import fixed_point as q
from .builder import Builder, Unsupported
from .constants import Quantizer
from .elementwise import int_multiply_add, select, to_float
from .encodings import FP32, INT8, INT32
from .exact import exact_convolution, exact_product, has_exact_floats
from .expressions import Expression, apply
from .fixed_point import Multiplier
from .ops import Requantizing
from .pools import pool
from .products import Products
from .reductions import reduce
from .values import Value
from .windows import Window

_ADD_BITS = 20  # The terms of a sum are raised so far before they are scaled.
_LARGEST_LOGIT_SCALE = 2**30 - 1
_LOGIT_BITS, _TOTAL_BITS = 5, 12  # Before the point, in a softmax.


class Codes(NamedTuple):
    """What a code stands for is `scale` · (code - `zero_point`)."""

    value: Value
    scale: float
    zero_point: int


class Target(NamedTuple):
    """The scale and the zero point of a layer's codes, and the range that its activation leaves them."""

    scale: float
    zero_point: int
    low: int = int(INT8.least)
    high: int = int(INT8.largest)

    def clamped(self, x: Expression) -> Expression:
        return q.clamp(x, self.low, self.high)


def weighted_sums(
    products: Products,
    x: Codes,
    weights: Array,
    bias: Array | None,
    multipliers: Sequence[float],
    target: Target,
    axes: Sequence[Window] = (),
) -> Value:
    """A convolution of [batch, y, x, channel] by INT8 [filter, y, x, channel], or without `axes` a product of rows.

    Each filter has a real multiplier, which takes its sums to the target's scale.
    """
    spec = products.spec
    fractions, shifts = q.multipliers_of(multipliers)
    if spec.requantizes and spec.has_windows and spec.arithmetic.a == spec.arithmetic.b == INT8:
        return _on_matrix_unit(products, x, weights, bias, np.stack([fractions, shifts], axis=1), target, axes)
    if not (has_exact_floats(spec) and spec.float_lanes):
        raise Unsupported(
            f"{spec.arithmetic.name} cannot multiply bytes exactly; choose an arithmetic such as int8 or bf16"
        )

    builder, known = products.builder, weights.astype(np.float32)
    centred = builder.map(lambda code: to_float(q.add(code, -x.zero_point)), x.value, is_float=True)
    if axes:
        known = np.moveaxis(known, -1, 1)
        sums = exact_convolution(builder, centred.move_axis(-1, 1), builder.literal(known, FP32), known, axes)
        sums = sums.move_axis(1, -1)
    else:
        sums = exact_product(builder, centred, builder.literal(known.T, FP32), known.T)

    def requantized(total: Expression, power: Expression, offset: Expression, *multiplier: Expression) -> Expression:
        return target.clamped(q.times(int_multiply_add(total, power, offset), *multiplier))

    powers, distances = 1 << shifts.clip(0), (-shifts).clip(0) + (target.zero_point << SHIFT_BITS)
    per_filter = (powers, powers * (0 if bias is None else bias), fractions, distances)
    return _stored(builder, requantized, sums, *(builder.literal(each.astype(np.int32), INT32) for each in per_filter))


def _on_matrix_unit(
    products: Products,
    x: Codes,
    weights: Array,
    bias: Array | None,
    multipliers: Array,
    target: Target,
    axes: Sequence[Window],
) -> Value:
    builder = products.builder
    # Padding reads as the zero point, so every window has the same share of it, which the bias can take back.
    filters = len(weights)
    totals = weights.reshape(filters, -1).sum(axis=1, dtype=np.int64)
    offsets = builder.literal(((0 if bias is None else bias) - x.zero_point * totals).astype(np.int32), INT32).view
    table = builder.literal(multipliers.astype(np.int32), INT32).view
    assert offsets is not None and table is not None
    requantizing = Requantizing(table, target.zero_point, target.low, target.high)

    pixels = products.pixels(x.value, INT8)
    places = (*pixels.shape[:-1], filters)
    is_same_place = all(
        window == (size, 1, 1, 0, window.dilation) for window, size in zip(axes, places[1:], strict=False)
    )
    if is_same_place and weights.shape[-1] == pixels.shape[-1]:
        rows = pixels.reshape((math.prod(places[:-1]), pixels.shape[-1]))
        assert rows is not None
        matrix = builder.shared.literal(weights.reshape(filters, -1))
        return builder.reshape(Value.of(products.requantized(rows, matrix, offsets, requantizing)), places)
    patches = products.patches(axes, pixels.shape[-1], weights.shape)
    spread = products.filters(builder.shared.literal(weights), patches, Quantizer(INT8)).matrices
    return Value.of(products.convolve(pixels, spread, patches, offsets, requantizing, fill=x.zero_point))


def _stored(builder: Builder, function: Callable[..., Expression], *operands: Value) -> Value:
    """Bytes take little room, and nearly every layer's codes are multiplied next."""
    return Value.of(builder.store(builder.map(function, *operands), INT8))


def add(builder: Builder, x: Codes, y: Codes, target: Target, sign: int = 1) -> Value:
    """x + sign · y."""
    common = 2 * max(x.scale, y.scale)
    to_target = Multiplier.of(common / (target.scale * 2**_ADD_BITS))
    if to_target.shift > 0:
        raise Unsupported("its result's scale is too small for its inputs'")

    def term(code: Expression, of: Codes) -> Expression:
        return q.scaled(code, Multiplier.of(of.scale / common), zero=of.zero_point, raised=_ADD_BITS)

    def total(first: Expression, second: Expression) -> Expression:
        raw = int_multiply_add(term(second, y), sign, term(first, x))
        return target.clamped(q.scaled(raw, to_target, offset=target.zero_point))

    return _stored(builder, total, x.value, y.value)


def multiply(builder: Builder, x: Codes, y: Codes, target: Target) -> Value:
    multiplier = Multiplier.of(x.scale * y.scale / target.scale)

    def product(first: Expression, second: Expression) -> Expression:
        raw = int_multiply_add(q.add(first, -x.zero_point), q.add(second, -y.zero_point), 0)
        return target.clamped(q.scaled(raw, multiplier, offset=target.zero_point))

    return _stored(builder, product, x.value, y.value)


def requantize(builder: Builder, x: Codes, multiplier: float, target: Target) -> Value:
    def moved(code: Expression) -> Expression:
        return target.clamped(q.scaled(code, Multiplier.of(multiplier), zero=x.zero_point, offset=target.zero_point))

    return builder.map(moved, x.value)


def max_pool(builder: Builder, x: Value, axes: Sequence[Window], target: Target) -> Value:
    """Of [batch, y, x, channel]. A pool keeps the scale and the zero point."""
    largest = pool(builder, x.move_axis(-1, 1), axes, "max", INT8.least)
    return _stored(builder, target.clamped, largest.move_axis(1, -1))


def average_pool(builder: Builder, x: Value, axes: Sequence[Window], target: Target) -> Value:
    """Likewise. Padding does not count."""
    totals = pool(builder, x.move_axis(-1, 1), axes, "sum", 0).move_axis(1, -1)
    taps = (
        [len(window.taps(at, size)) for at in range(window.count)]
        for window, size in zip(axes, x.shape[1:], strict=False)
    )
    counts = np.multiply.outer(*taps)[..., None]
    parts = np.vectorize(q.reciprocal_parts, otypes=[np.int32, np.int32])(counts)
    is_even = counts.min() == counts.max()
    operands = (Value.uniform(int(each.flat[0])) if is_even else builder.literal(each, INT32) for each in parts)
    return _stored(builder, lambda *terms: target.clamped(q.divided(*terms)), totals, *operands)


def mean(builder: Builder, x: Codes, axes: Sequence[int], target: Target) -> Value:
    """The axes keep one element each. The multiplier takes the division in, with as many bits as it can keep."""
    count = math.prod(x.value.shape[axis] for axis in axes)
    fraction, shift = Multiplier.of(x.scale / target.scale)
    bits = min(count.bit_length() - 1, WORD_BITS - 1 + shift)
    multiplier = Multiplier((fraction << bits) // count, shift - bits)

    def average(total: Expression) -> Expression:
        return target.clamped(q.scaled(total, multiplier, zero=x.zero_point * count, offset=target.zero_point))

    return _stored(builder, average, reduce(builder, x.value, "sum", axes))


def softmax(builder: Builder, x: Codes, beta: float, bits: int) -> Value:
    """Along the last axis, to signed codes of so many bits, of which the least stands for 0."""
    logit_one = 2 ** (WORD_BITS - 1 - _LOGIT_BITS)
    multiplier = Multiplier.of(min(beta * x.scale * logit_one, _LARGEST_LOGIT_SCALE))
    if multiplier.shift < 0:
        raise Unsupported("its input's scale is too small")
    least = -((2**_LOGIT_BITS - 1) * logit_one >> multiplier.shift)  # Below this, a logit would overflow.

    def weight(code: Expression, peak: Expression) -> Expression:
        distance = int_multiply_add(peak, -1, code)
        power = q.exp_of_negative(q.scaled(distance, multiplier), _LOGIT_BITS)
        return select(apply(Operation.INT_LESS, distance, least), 0, power)

    def term(power: Expression) -> Expression:
        halves = apply(Operation.SHIFT_RIGHT, power, _TOTAL_BITS - 1)
        return apply(Operation.SHIFT_RIGHT, q.add(halves, 1), 1)

    def share(power: Expression, inverse: Expression, headroom: Expression) -> Expression:
        distance = int_multiply_add(headroom, -1, _TOTAL_BITS - 1 + WORD_BITS - 1 - bits)
        code = select(apply(Operation.INT_LESS, distance, WORD_BITS), q.times(power, inverse, distance), 0)
        return q.add(apply(Operation.INT_MIN, code, 2**bits - 1), -(2 ** (bits - 1)))

    peaks = reduce(builder, x.value, "max", [-1])
    weights = builder.computed(builder.map(weight, x.value, peaks))
    totals = builder.computed(reduce(builder, builder.map(term, weights), "sum", [-1]))
    inverses = builder.computed(builder.map(lambda total: q.reciprocal(q.normalized(total)[0]), totals))
    headrooms = builder.computed(builder.map(lambda total: q.normalized(total)[1], totals))
    return builder.map(share, weights, inverses, headrooms)
