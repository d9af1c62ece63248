"""The sums and the maxima of windows, as strided views of their input."""

import itertools
from collections.abc import Sequence

from .builder import Builder
from .reductions import reduce
from .values import Value
from .views import View
from .windows import Window

_MOST_TAPS_AT_ONCE = 4


def pool(builder: Builder, x: Value, axes: Sequence[Window], kind: str, filler: float) -> Value:
    """The "sum" or the "max" of each window of [batch, channel, *place]. One that is all padding gives the filler."""
    if any(window.size > _MOST_TAPS_AT_ONCE or window.size > 2 * window.stride for window in axes):
        x = builder.computed(x)  # Or else each window would compute its elements again.
    for axis, window in enumerate(axes, 2):
        parts = []
        for taps, alike in itertools.groupby(range(window.count), lambda at: window.taps(at, x.shape[axis])):  # noqa: B023
            numbers = list(alike)
            inside = window.only(range(numbers[0], numbers[-1] + 1)).only_taps(taps)
            parts.append(_pool_along(builder, x, axis, inside, kind, filler))
        x = builder.concatenate(parts, axis)
    return x


def _pool_along(builder: Builder, x: Value, axis: int, window: Window, kind: str, filler: float) -> Value:
    shape = x.narrow(axis, 0, window.count).shape
    if not window.size:
        return Value.uniform(float(filler) if x.is_float else int(filler), shape)
    return builder.reshape(reduce(builder, unfolded(x, axis, window), kind, [-1]), shape)


def unfolded(x: Value, axis: int, window: Window) -> Value:
    """With the windows along this axis, and their elements along a new last one. They need no padding."""
    starts = x.narrow(axis, -window.before, window.count, window.stride)

    def with_taps(leaf: View) -> View:
        first = leaf.narrow(axis, -window.before, window.count, window.stride)
        step = leaf.strides[axis] * window.dilation
        return View(leaf.buffer, (*first.shape, window.size), (*first.strides, step), first.offset)

    return x.viewed((*starts.shape, window.size), with_taps)
