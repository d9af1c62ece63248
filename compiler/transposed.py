"""Transposed convolutions."""

from collections.abc import Sequence

from .convolutions import convolve
from .products import Products
from .values import Value
from .windows import Window


def convolve_transposed(
    products: Products, x: Value, weights: Value, bias: Value | None, axes: Sequence[Window], groups: int
) -> Value:
    """A plain convolution of the input with zeros between its elements, by the mirrored weights.

    The weights are [channel, filter of its group, *place]. Each window's `before` is what is cut from the result.
    """
    builder = products.builder
    spread_shape = (*x.shape[:2], *((size - 1) * axis.stride + 1 for size, axis in zip(x.shape[2:], axes, strict=True)))
    spread = places = builder.copy(Value.uniform(0.0, spread_shape))
    for number, axis in enumerate(axes, 2):
        places = places.narrow(number, 0, x.shape[number], axis.stride)
        weights = builder.mirrored(weights, number)
    builder.assign(places, x)
    channels, group_filters, *sizes = weights.shape
    by_group = builder.reshape(weights, (groups, channels // groups, group_filters, *sizes)).move_axis(1, 2)
    weights = builder.reshape(by_group, (groups * group_filters, channels // groups, *sizes))
    axes = [axis._replace(stride=1, before=(axis.size - 1) * axis.dilation - axis.before) for axis in axes]
    return convolve(products, Value.of(spread), weights, bias, axes)
