"""Tiles maps for the vector unit, and indexed moves for the mover."""

import itertools
from collections.abc import Iterator, Sequence

from macgrid.spec.chip_spec import STRIP_ROWS
from macgrid.spec.commands import Load, Mode, Move, Store

from ..allocation import aligned
from ..expressions import steps_of
from ..ops import Gather, Map, Scatter
from ..views import View, even_spans, merge_axes
from .emitter import Emitter

_PIECE_CYCLES = 4096  # A longer map is cut as products are, so that the two can overlap: along rows if it is tall.
_MOST_PIECES = 16
_LEAST_PIECE_VECTORS = 4


def lower_map(emitter: Emitter, op: Map, budget: int) -> None:
    lanes, expression = emitter.spec.lanes, op.value.expression
    if (source := op.value.view) and _is_one_move(source, op.target):
        kind, in_sram, in_memory = (Store, source, op.target) if source.buffer.in_sram else (Load, op.target, source)
        emitter.move(kind, in_sram, in_memory)
        return
    is_fold = op.target.strides[-1] == 0
    views = _as_rows([op.target, *op.value.leaves], lanes, keeps_columns=is_fold)
    *outer, columns = views[0].shape

    most = [*outer, columns]
    cycles_per_vector = views[0].size // columns * (len(steps_of(expression)) + len(views))
    if outer and max(outer) > columns:
        axis = outer.index(max(outer))
        pieces = min(_MOST_PIECES, -(-cycles_per_vector * -(-columns // lanes) // _PIECE_CYCLES))
        most[axis] = aligned(-(-outer[axis] // pieces), STRIP_ROWS)
    elif not is_fold:
        most[-1] = min(columns, lanes * max(_LEAST_PIECE_VECTORS, _PIECE_CYCLES // cycles_per_vector))
    for spans in _tiles(views, most, budget, column_multiple=columns if is_fold else lanes):
        target, *leaves = (view.tile(spans) for view in views)
        inputs = [emitter.fetch(leaf) for leaf in leaves]
        result = emitter.landing(target)
        emitter.vector([(result, expression)], inputs)
        emitter.put(result, target)
        emitter.free(*inputs)


def _is_one_move(source: View, target: View) -> bool:
    """Whether a copy goes between the SRAM and memory, with its rows unchanged."""
    keeps_rows = source.format == target.format and source.strides[-1] == 1 and source.format.stored_bits >= 8
    return keeps_rows and source.buffer.in_sram != target.buffer.in_sram


def _as_rows(views: Sequence[View], lanes: int, keeps_columns: bool) -> list[View]:
    """The same elements, in rows that fill the lanes, and in enough rows to fill their pipeline."""
    shape, all_strides = views[0].shape, [view.strides for view in views]
    loops = merge_axes(shape[:-1], [strides[:-1] for strides in all_strides])
    columns, steps = shape[-1], tuple(strides[-1] for strides in all_strides)
    if not keeps_columns:
        if loops and columns % lanes and loops[-1][1] == tuple(columns * step for step in steps):
            columns *= loops.pop()[0]
        rows = max((count for count, _ in loops), default=1)
        vectors = columns // lanes if columns % lanes == 0 else 1
        folds = [count for count in range(2, min(vectors, 4 * STRIP_ROWS) + 1) if vectors % count == 0]
        if rows < STRIP_ROWS // 2 and folds:
            count = min(folds, key=lambda count: -(-count // STRIP_ROWS) / count)
            if count > rows:
                columns //= count
                loops.append((count, tuple(columns * step for step in steps)))
    loops.append((columns, steps))
    new_shape = tuple(count for count, _ in loops)
    return [
        View(view.buffer, new_shape, tuple(strides[place] for _, strides in loops), view.offset)
        for place, view in enumerate(views)
    ]


def _tiles(views: Sequence[View], most: list[int], budget: int, column_multiple: int) -> Iterator[tuple[range, ...]]:
    """Of at most `most` along each axis, and so small that what must be staged of the views fits the budget."""
    shape = views[0].shape
    staged = [view for view in views if not view.buffer.in_sram]

    def is_too_large() -> bool:
        tiles = (view.tile([range(size) for size in most]).compact() for view in staged)
        return sum(tile.format.stored_bytes(tile.size) for tile in tiles) > budget

    # A strip's rows keep the lanes busy, so those are the last to go.
    *others, rows = sorted(range(len(shape) - 1), key=lambda axis: shape[axis]) or [-1]
    floors = [*((axis, 1) for axis in others), (rows, STRIP_ROWS), (-1, column_multiple), (rows, 1)]
    for axis, floor in floors:
        multiple = column_multiple if axis == -1 else 1
        while most[axis] > max(floor, multiple) and is_too_large():
            most[axis] = max(floor, multiple, -(-most[axis] // 2))
    spans = [even_spans(size, limit, _strips(limit)) for size, limit in zip(shape[:-1], most, strict=False)]
    return itertools.product(*spans, even_spans(shape[-1], most[-1] + -most[-1] % column_multiple, column_multiple))


def _strips(rows: int) -> int:
    return STRIP_ROWS if rows % STRIP_ROWS == 0 else 1


def lower_gather(emitter: Emitter, op: Gather, budget: int) -> None:
    _lower_indexed(emitter, Load, op.table, op.indices, op.target, budget)


def lower_scatter(emitter: Emitter, op: Scatter, budget: int) -> None:
    _lower_indexed(emitter, Store, op.target, op.indices, op.rows, budget)


def _lower_indexed(emitter: Emitter, kind: type[Move], table: View, indices: View, rows: View, budget: int) -> None:
    indexing = {"mode": Mode.INDEXED, "index_step": table.in_bytes(table.strides[0]), "index_limit": table.shape[0]}
    first_row = View(table.buffer, rows.shape, (0, *table.strides[1:]), table.offset)
    index_of_each = View(indices.buffer, rows.shape, (indices.strides[0], *[0] * len(rows.shape[1:])), indices.offset)
    for spans in _tiles([rows, index_of_each], list(rows.shape), budget, column_multiple=1):
        tile = rows.tile(spans)
        staged_indices = emitter.fetch(index_of_each.tile(spans))
        staged = emitter.landing(tile) if kind is Load else emitter.fetch(tile)
        emitter.move(kind, staged, first_row.tile(spans), staged_indices, **indexing)
        if kind is Load:
            emitter.put(staged, tile)
        emitter.free(staged, staged_indices)
