"""Convolutions and pools, as strided views of a padded input."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .builder import Builder
from .products import Products
from .reductions import reduce
from .values import Value
from .views import View


class Window(NamedTuple):
    """Along one axis: `count` windows of `size` elements. The first starts `before` elements outside the input."""

    count: int  # type: ignore[assignment]
    size: int
    stride: int = 1
    before: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1


def windows(builder: Builder, x: Value, axes: Sequence[Window], filler: float) -> Value:
    """From [batch, channel, *place] to [batch, channel, *window, *place in it]."""
    for axis, window in enumerate(axes, 2):
        after = window.reach - window.before - x.shape[axis]
        x = builder.pad(x, axis, window.before, after, Value.uniform(float(filler) if x.is_float else int(filler)))
    x = builder.computed(x)
    shape = (*x.shape[:2], *(window.count for window in axes), *(window.size for window in axes))

    def unfolded(leaf: View) -> View:
        steps = list(zip(leaf.strides[2:], axes, strict=True))
        between = (stride * window.stride for stride, window in steps)
        within = (stride * window.dilation for stride, window in steps)
        return View(leaf.buffer, shape, (*leaf.strides[:2], *between, *within), leaf.offset)

    return x.viewed(shape, unfolded)


def pool(builder: Builder, x: Value, axes: Sequence[Window], kind: str, filler: float) -> Value:
    """The "sum" or the "max" of each window."""
    all_windows = windows(builder, x, axes, filler)
    return builder.reshape(reduce(builder, all_windows, kind, range(-len(axes), 0)), all_windows.shape[: -len(axes)])


def convolve(products: Products, x: Value, weights: Value, bias: Value | None, axes: Sequence[Window]) -> Value:
    """x is [batch, channel, *place], and the weights are [filter, channel of its group, *place]."""
    builder, rank = products.builder, len(axes)
    filters, group_channels = weights.shape[:2]
    groups = x.shape[1] // group_channels
    group_filters = filters // groups
    places = (x.shape[0], *(window.count for window in axes))

    # Along K, the longer runs of neighbours go last: a pixel's channels, or a window's rows.
    within = list(range(2, 2 + rank))
    has_channels_last = group_channels >= axes[-1].size
    k_order = [*within, 1] if has_channels_last else [1, *within]
    if has_channels_last:
        pixels = x.move_axis(1, -1)
        x = Value.of(builder.store(pixels, products.factor_format)).move_axis(-1, 1)
    patches = windows(builder, x, axes, 0).permute([0, *within, *(axis + rank * (axis > 1) for axis in k_order)])
    weights = weights.permute([0, *k_order])
    k = math.prod(weights.shape[1:])

    results = []
    for group in range(groups):
        own_patches = patches.narrow(len(places) + k_order.index(1), group * group_channels, group_channels)
        own_weights, own_bias = (
            each and each.narrow(0, group * group_filters, group_filters) for each in (weights, bias)
        )
        assert own_weights is not None
        rows = Value.of(builder.store(own_patches, products.factor_format))
        b = builder.reshape(own_weights, (group_filters, k))
        results.append(products.multiply(builder.reshape(rows, (math.prod(places), k)), b, own_bias))
    return builder.reshape(builder.concatenate(results, -1), (*places, filters)).move_axis(-1, 1)
