"""Lays buffers out anew once their ops are known: without the columns that no op uses, or with room after each row."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import fields, replace
from typing import Any, NamedTuple, TypeVar

from .constants import Source
from .ops import Attention, Convolution, Matrices, Op
from .regions import Columns, columns_of, periods_of
from .values import Value
from .views import Buffer, Role, View

T = TypeVar("T")

_LEAST_PADDED_PAGES = 4  # Shorter rows reach enough banks as they are.


def with_views(item: T, change: Callable[[View], View]) -> T:
    """An op, or a part of one, with each of its views changed."""
    changed: Any = item
    if isinstance(item, View):
        changed = change(item)
    elif isinstance(item, Value):
        changed = item.viewed(item.shape, change)
    elif isinstance(item, Op | Matrices):
        changed = replace(item, **{x.name: with_views(getattr(item, x.name), change) for x in fields(item)})
    elif isinstance(item, tuple):
        parts = [with_views(part, change) for part in item]
        changed = type(item)(*parts) if hasattr(item, "_fields") else tuple(parts)
    return changed  # type: ignore[no-any-return]


def views_by_buffer(ops: Iterable[Op], more: Iterable[View] = ()) -> dict[Buffer, list[View]]:
    views: dict[Buffer, list[View]] = defaultdict(list)

    def note(view: View) -> View:
        if view.size:
            views[view.buffer].append(view)
        return view

    with_views((*ops, *more), note)
    return views


class Move(NamedTuple):
    """Some `columns` of a buffer now lie in this one, in rows of `pitch` elements."""

    buffer: Buffer
    columns: Columns
    pitch: int

    @classmethod
    def of(cls, old: Buffer, columns: Columns, pitch: int) -> "Move":
        kept = columns.of(old)
        contents = old.contents
        if isinstance(contents, Source) and kept.size < old.size:
            contents = Source(contents, kept.shape, kept.strides, kept.offset)
        return cls(Buffer(kept.shape[0] * pitch, old.format, old.role, contents), columns, pitch)

    def view(self, view: View) -> View:
        period = self.columns.period
        strides = tuple(stride if stride % period else stride // period * self.pitch for stride in view.strides)
        row, column = divmod(view.offset, period)
        return View(self.buffer, view.shape, strides, row * self.pitch + column - self.columns.span.start)


class Moves(dict[Buffer, Move]):
    def view(self, view: View) -> View:
        return self[view.buffer].view(view) if view.buffer in self else view

    def ops(self, ops: Iterable[Op]) -> list[Op]:
        return [with_views(op, self.view) for op in ops] if self else list(ops)


def trimmed(ops: Collection[Op], roles: Collection[Role], more: Iterable[View] = ()) -> Moves:
    """For the buffers with these roles, which the ops and `more` views use. Each state moves, whatever its size.

    Masks stay, as what they hold is known.
    """
    masks, moves = _masks(ops), Moves()
    for buffer, views in views_by_buffer(ops, more).items():
        if buffer.role in roles and buffer not in masks and isinstance(buffer.contents, Source | None):
            columns = min(_covers(views), key=lambda each: each.of(buffer).size)
            if buffer.role == Role.STATE or columns.of(buffer).size < buffer.size:
                moves[buffer] = Move.of(buffer, columns, len(columns.span))
    return moves


def padded(ops: Collection[Op], page_bytes: int, least_bytes: int) -> Moves:
    """For large temporaries whose rows take a multiple of several pages of a DRAM.

    The rows of a tile would all lie in a few banks. With a page after each, they take turns at all of them.
    """
    images = {view.buffer for op in ops if isinstance(op, Convolution) for view in (op.a.elements, op.target)}
    kept, moves = _masks(ops) | images, Moves()
    for buffer, views in views_by_buffer(ops).items():
        if buffer.role == Role.TEMPORARY and buffer.octets >= least_bytes and buffer not in kept:
            page = 8 * page_bytes // buffer.format.stored_bits
            periods = [each.period for each in _covers(views) if each.period % (_LEAST_PADDED_PAGES * page) == 0]
            if (period := min(periods, default=buffer.size)) < buffer.size:
                moves[buffer] = Move.of(buffer, Columns(period, range(period)), period + page)
    return moves


def _masks(ops: Iterable[Op]) -> set[Buffer]:
    return {leaf.buffer for op in ops if isinstance(op, Attention) for leaf in op.logits.leaves}


def _covers(views: list[View]) -> Iterable[Columns]:
    buffer = views[0].buffer
    yield Columns(buffer.size, range(buffer.size))
    for period in periods_of(views[0]):
        reached = [columns_of(view, period) for view in views]
        span = range(min(each.start for each in reached), max(each.stop for each in reached))
        is_in_bytes = not any(count * buffer.format.stored_bits % 8 for count in (period, span.start, span.stop))
        if span.stop <= period and is_in_bytes:
            yield Columns(period, span)
