"""Which elements of a buffer a view reaches."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from .views import Buffer, View, memory_order, merge_axes, pick


class Columns(NamedTuple):
    """The same `span` of each row, if a buffer is seen as rows of `period` elements."""

    period: int
    span: range

    def of(self, buffer: Buffer) -> View:
        rows = buffer.size // self.period if self.period else 0
        return View(buffer, (rows, len(self.span)), (self.period, 1), self.span.start)

    def holds(self, view: View) -> bool:
        reached = columns_of(view, self.period)
        return self.span.start <= reached.start and reached.stop <= self.span.stop


def whole(buffer: Buffer) -> View:
    return View(buffer, (buffer.size,), (1,))


def periods_of(view: View) -> list[int]:
    """The lengths of row that could set this view apart from others."""
    size = view.buffer.size
    strides = {stride for count, stride in zip(view.shape, view.strides, strict=True) if count > 1 and stride > 1}
    return [size, *(stride for stride in sorted(strides) if size % stride == 0)]


@lru_cache(maxsize=1 << 14)
def columns_of(view: View, period: int) -> range:
    """From the first that it reaches to the last. If it runs over the end of a row, so does the result."""
    reach = sum((count - 1) * stride for count, stride in zip(view.shape, view.strides, strict=True) if stride % period)
    return range(view.offset % period, view.offset % period + reach + 1)


def may_overlap(one: View, other: View) -> bool:
    """For views of one buffer."""
    if not one.size or not other.size:
        return False
    for period in {*periods_of(one), *periods_of(other)}:
        first, second = sorted((columns_of(one, period), columns_of(other, period)), key=lambda span: span.start)
        if first.stop <= second.start and second.stop <= period:
            return False
    return True


def in_rows(view: View) -> View:
    """Its distinct elements, in the fewest and longest rows."""
    view = view.compact()
    order = memory_order(view)
    loops = [(count, stride) for count, (stride,) in merge_axes(pick(view.shape, order), [pick(view.strides, order)])]
    if not loops or loops[-1][1] != 1:
        loops.append((1, 1))
    shape, strides = zip(*loops, strict=True)
    return View(view.buffer, shape, strides, view.offset)


class Cut(NamedTuple):
    """A buffer's columns, shared out: member n's are from `edges[n]` to the next edge."""

    period: int
    edges: tuple[int, ...]

    @classmethod
    def along(cls, view: View, axis: int, spans: Sequence[range]) -> "Cut":
        """Where each member has these spans of the view's axis."""
        stride = view.strides[axis]
        period = min(each for each in periods_of(view) if each > stride or each == view.buffer.size)
        first = view.offset % period // stride * stride
        edges = (first + stride * count for count in itertools.accumulate(map(len, spans[:-1])))
        return cls(period, (0, *(min(edge, period) for edge in edges), period))

    @property
    def shares(self) -> list[Columns]:
        return [Columns(self.period, range(*ends)) for ends in itertools.pairwise(self.edges)]

    def spans(self, view: View, axis: int) -> list[range] | None:
        """Of the view's axis, so that each member reaches only its own share. None if there are no such spans."""
        count, stride = view.shape[axis], view.strides[axis]
        if count == 1 or not stride % self.period:
            return None
        first = view.offset % self.period
        edges = [min(count, max(0, -((first - edge) // stride))) for edge in self.edges[:-1]]
        spans = [range(*ends) for ends in itertools.pairwise([*edges, count])]
        pairs = zip(spans, self.shares, strict=True)
        return spans if all(own.holds(view.narrow(axis, x.start, len(x))) for x, own in pairs if x) else None
