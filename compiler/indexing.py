"""Picking and setting elements by index, as NumPy does, through the mover's gathers and scatters."""

import math
from collections.abc import Sequence

import numpy as np

from macgrid.golden.codes import Array

from .builder import Builder
from .elementwise import int_multiply_add
from .encodings import word_format
from .operators import Operators, known
from .sorting import sort
from .values import Value
from .views import Shape, View, inverse, pick, row_major


def take(builder: Builder, x: Value, axis: int, places: Array) -> Value:
    """Along one axis, at a list of places that is known and in range. If they rise evenly, nothing moves."""
    steps = np.diff(places)
    step = int(steps[0]) if len(steps) else 1
    if len(places) and step >= 0 and (steps == step).all():
        return x.narrow(axis, int(places[0]), len(places), step)
    return builder.gather(x.move_axis(axis, 0), known(builder, places)).move_axis(0, axis)


def repeat(builder: Builder, x: Value, repeats: Sequence[int]) -> Value:
    """All of it, this many times along each axis."""
    sizes = (1,) * (len(repeats) - len(x.shape)) + x.shape
    spaced = builder.reshape(x, tuple(each for size in sizes for each in (1, size)))
    copies = spaced.expand(tuple(each for pair in zip(repeats, sizes, strict=True) for each in pair))
    return builder.reshape(copies, tuple(count * size for count, size in zip(repeats, sizes, strict=True)))


def _flat_index(operators: Operators, indices: Sequence[Value], sizes: Shape) -> Value:
    """Into those axes as one. A negative index counts from the end, and one out of range makes the whole so."""
    builder = operators.builder
    flat = is_outside = Value.uniform(0)
    for index, size, stride in zip(indices, sizes, row_major(sizes), strict=True):
        index = builder.map(int_multiply_add, operators.compare("lt", index, 0), Value.uniform(size), index)
        index = builder.computed(index)
        flat = builder.map(int_multiply_add, index, Value.uniform(stride), flat)
        for is_beyond in (operators.compare("lt", index, 0), operators.compare("ge", index, size)):
            is_outside = operators.compute("bitwise_or", is_outside, is_beyond, is_float=False)
    return operators.compute("bitwise_or", flat, operators.compute("neg", is_outside, is_float=False), is_float=False)


class _Indexing:
    """With the axes in `order`, a tensor is a table whose rows `flat` picks."""

    def __init__(self, operators: Operators, shape: Shape, indices: Sequence[Value | None]) -> None:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        others = [axis for axis in range(len(shape)) if axis not in axes]
        sizes = tuple(shape[axis] for axis in axes)
        self.order = [*axes, *others]
        self.table_shape = (math.prod(sizes), *(shape[axis] for axis in others))
        self.flat = _flat_index(operators, [index for index in indices if index is not None], sizes)
        # The indices' axes stand in place of those that they index, if these are neighbours, and otherwise first.
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        rank = len(self.flat.shape)
        self.result_order = [*range(rank, rank + first), *range(rank), *range(rank + first, rank + len(others))]


def index(operators: Operators, x: Value, indices: Sequence[Value | None]) -> Value:
    """x[indices], where None stands for a whole axis."""
    indexing = _Indexing(operators, x.shape, indices)
    table = operators.builder.reshape(x.permute(indexing.order), indexing.table_shape)
    return operators.builder.gather(table, indexing.flat).permute(indexing.result_order)


def index_put(
    operators: Operators, x: Value, indices: Sequence[Value | None], values: Value, adds: bool = False
) -> Value:
    """A copy of x, after x[indices] = values, or after each of the values is added there."""
    builder, indexing = operators.builder, _Indexing(operators, x.shape, indices)
    if not indexing.flat.size:
        return x
    rows_shape = indexing.flat.shape + indexing.table_shape[1:]
    rows = operators.cast(values, x.is_float).expand(tuple(rows_shape[axis] for axis in indexing.result_order))
    rows = builder.reshape(
        rows.permute(inverse(indexing.result_order)), (indexing.flat.size, *indexing.table_shape[1:])
    )
    if adds:
        table_before = builder.reshape(x.permute(indexing.order), indexing.table_shape)
        sums = _add_rows(operators, table_before, builder.reshape(indexing.flat, rows.shape[:1]), rows)
        return builder.reshape(sums, pick(x.shape, indexing.order)).permute(inverse(indexing.order))
    result = builder.copy(x.permute(indexing.order))
    table = result.reshape(indexing.table_shape)
    assert table is not None
    builder.scatter(table, indexing.flat, rows)
    return Value.of(result).permute(inverse(indexing.order))


def _add_rows(operators: Operators, table: Value, indices: Value, rows: Value) -> Value:
    """Indices may repeat. So the rows are sorted by them and summed in runs, and each run's last sum counts."""
    builder = operators.builder
    count, zero = indices.size, operators.cast(0, rows.is_float)
    indices, order = sort(operators, indices, 0, descending=False)
    keys = builder.reshape(indices, (count, *[1] * len(rows.shape[1:])))
    sums = builder.gather(rows, order)
    distance = 1
    while distance < count:
        is_same_run = operators.compare("eq", keys, builder.pad(keys, 0, distance, -distance, Value.uniform(-1)))
        earlier = operators.where(builder.computed(is_same_run), builder.pad(sums, 0, distance, -distance, zero), zero)
        sums = builder.computed(operators.compute("add", sums, earlier, is_float=rows.is_float))
        distance *= 2

    result = View.new((table.shape[0] + count, *table.shape[1:]), word_format(table.is_float))  # With spare rows.
    own_rows = result.narrow(0, 0, table.shape[0])
    builder.assign(own_rows, table)
    builder.assign(result.narrow(0, table.shape[0], count), zero)  # A ring may pass these on too.
    sums = operators.compute("add", builder.gather(Value.of(own_rows), indices), sums, is_float=rows.is_float)
    is_last = operators.compare("ne", indices, builder.pad(indices, 0, -1, 1, Value.uniform(-1)))
    spare = operators.known(table.shape[0] + np.arange(count))
    builder.scatter(result, operators.where(is_last, indices, spare), sums)
    return Value.of(own_rows)


def along(operators: Operators, axis: int, places: Value) -> list[Value]:
    """Indices that take these places along one axis, and each element's own along the others."""
    indices = [operators.positions(places.shape, each) for each in range(len(places.shape))]
    indices[axis] = places
    return indices
