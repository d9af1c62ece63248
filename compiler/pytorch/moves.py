"""Operators that only move elements: views, joins, and indexing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..builder import Unsupported
from ..elementwise import int_multiply_add
from ..values import Value
from ..views import Shape, View, inverse, row_major
from .call import Call, Number, along_an_axis, translates
from .pointwise import where


@dataclass(frozen=True)
class Mask:
    """An index of booleans that are not known while compiling."""

    value: Value


@translates("view reshape _unsafe_view flatten unflatten squeeze unsqueeze view_as reshape_as", folds=False)
def _reshape(call: Call, x: Value, dtype: torch.dtype | None = None) -> Value:
    if dtype is not None:
        raise Unsupported("it reads one type's bits as another's")
    return call.builder.reshape(x, call.shape)


@translates("expand expand_as broadcast_to", folds=False)
def _expand(call: Call, x: Value) -> Value:
    return x.expand(call.shape)


@translates("permute transpose t slice select diagonal unfold split split_with_sizes chunk unbind", folds=False)
def _strided(call: Call, x: Value) -> Any:
    """PyTorch itself works out the strides, on tensors without storage."""
    _, *others = call.arguments.values()

    def views_of(leaf: View) -> list[View]:
        stand_in = torch.empty(leaf.buffer.size, device="meta").as_strided(leaf.shape, leaf.strides, leaf.offset)
        parts = call.operator(stand_in, *others)
        parts = [parts] if isinstance(parts, torch.Tensor) else parts
        return [View(leaf.buffer, tuple(part.shape), part.stride(), part.storage_offset()) for part in parts]

    is_one = isinstance(call.result, torch.Tensor)
    if not is_one:
        x = call.builder.computed(x)
    views = {leaf: views_of(leaf) for leaf in x.leaves}
    parts = [
        x.viewed(tuple(part.shape), {leaf: own[number] for leaf, own in views.items()}.__getitem__)
        for number, part in enumerate([call.result] if is_one else call.result)
    ]
    return parts[0] if is_one else parts


@translates("as_strided", folds=False)
def _as_strided(call: Call, x: Value, stride: Sequence[int], storage_offset: int | None) -> Value:
    """The strides are meant for the storage that PyTorch would have used."""
    example = call.node.all_input_nodes[0].meta["val"]
    offset = storage_offset or 0
    last = offset + sum((size - 1) * step for size, step in zip(call.shape, stride, strict=True))
    order = sorted(range(example.ndim), key=lambda axis: -example.stride(axis))
    if example.storage_offset() or not example.permute(order).is_contiguous() or last >= x.size:
        raise Unsupported("its input is itself a part of another tensor")
    return Value.of(View(call.builder.store(x.permute(order)).buffer, call.shape, tuple(stride), offset))


@translates("repeat")
def _repeat(call: Call, x: Value, repeats: Sequence[int]) -> Value:
    sizes = (1,) * (len(repeats) - len(x.shape)) + x.shape
    spaced = call.builder.reshape(x, tuple(each for size in sizes for each in (1, size)))
    copies = spaced.expand(tuple(each for pair in zip(repeats, sizes, strict=True) for each in pair))
    return call.builder.reshape(copies, call.shape)


@translates("cat")
def _concatenate(call: Call, tensors: Sequence[Value], dim: int) -> Value:
    return call.builder.concatenate([call.cast(each, call.is_float) for each in tensors], dim)


@translates("constant_pad_nd")
def _pad(call: Call, x: Value, pad: Sequence[int], value: float) -> Value:
    for number, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        x = call.builder.pad(x, -1 - number, before, after, call.element(value))
    return x


@translates("slice_scatter")
def _set_slice(call: Call, x: Value, src: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    span = range(x.shape[dim])[start:end:step]
    result = call.builder.copy(x)
    call.builder.assign(result.narrow(dim, span.start, len(span), step), call.cast(src, x.is_float))
    return Value.of(result)


@translates("select_scatter")
def _set_one(call: Call, x: Value, src: Value, dim: int, index: int) -> Value:
    layer = call.builder.reshape(src, x.narrow(dim, 0, 1).shape)
    start = index % x.shape[dim]
    return _set_slice(call, x, layer, dim, start, start + 1, 1)


@translates("embedding")
def _embedding(call: Call, weight: Value, indices: Value) -> Value:
    return call.builder.gather(weight, indices)


@translates("index_select")
@along_an_axis
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    rows = call.builder.gather(x.move_axis(dim, 0), call.builder.reshape(index, (index.size,)))
    return rows.move_axis(0, dim)


@translates("flip")
@along_an_axis
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        mirror = call.constant(torch.arange(x.shape[dim]).flip(0))
        x = call.builder.gather(x.move_axis(dim, 0), mirror).move_axis(0, dim)
    return x


def _flat_index(call: Call, indices: Sequence[Value], sizes: Shape) -> Value:
    """Into those axes as one. A negative index counts from the end, and one out of range makes the whole so."""
    builder = call.builder
    flat = is_outside = Value.uniform(0)
    for index, size, stride in zip(indices, sizes, row_major(sizes), strict=True):
        index = builder.map(int_multiply_add, call.compare("lt", index, 0), Value.uniform(size), index)
        index = builder.computed(index)
        flat = builder.map(int_multiply_add, index, Value.uniform(stride), flat)
        for is_beyond in (call.compare("lt", index, 0), call.compare("ge", index, size)):
            is_outside = call.compute("bitwise_or", is_outside, is_beyond, is_float=False)
    return call.compute("bitwise_or", flat, call.compute("neg", is_outside, is_float=False), is_float=False)


class _Indexing:
    """NumPy's indexing by arrays. With the axes in `order`, a tensor is a table whose rows `flat` picks."""

    def __init__(self, call: Call, shape: Shape, indices: Sequence[Value | None]) -> None:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        others = [axis for axis in range(len(shape)) if axis not in axes]
        sizes = tuple(shape[axis] for axis in axes)
        self.order = [*axes, *others]
        self.table_shape = (math.prod(sizes), *(shape[axis] for axis in others))
        self.flat = _flat_index(call, [index for index in indices if index is not None], sizes)
        # The indices' axes stand in place of those that they index, if these are neighbours, and otherwise first.
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        rank = len(self.flat.shape)
        self.result_order = [*range(rank, rank + first), *range(rank), *range(rank + first, rank + len(others))]


@translates("index _unsafe_index")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    indexing = _Indexing(call, x.shape, indices)
    table = call.builder.reshape(x.permute(indexing.order), indexing.table_shape)
    return call.builder.gather(table, indexing.flat).permute(indexing.result_order)


@translates("index_put")
def _index_put(call: Call, x: Value, indices: Sequence[Any], values: Value, accumulate: bool) -> Value:
    builder = call.builder
    if accumulate:
        raise Unsupported("it accumulates")
    for axis, index in enumerate(indices):
        if isinstance(index, Mask):
            if sum(each is not None for each in indices) > 1 or values.size > 1:
                raise Unsupported("the number of elements that it sets depends on the data")
            axes_after = len(x.shape) - axis - len(index.value.shape)
            mask = builder.reshape(index.value, index.value.shape + (1,) * axes_after)
            return where(call, mask, builder.reshape(values, ()), x)
    indexing = _Indexing(call, x.shape, indices)
    if not indexing.flat.size:
        return x
    rows_shape = indexing.flat.shape + indexing.table_shape[1:]
    rows = call.cast(values, x.is_float).expand(tuple(rows_shape[axis] for axis in indexing.result_order))
    rows = builder.reshape(
        rows.permute(inverse(indexing.result_order)), (indexing.flat.size, *indexing.table_shape[1:])
    )
    result = builder.copy(x.permute(indexing.order))
    table = result.reshape(indexing.table_shape)
    assert table is not None
    builder.scatter(table, indexing.flat, rows)
    return Value.of(result).permute(inverse(indexing.order))


def _along(call: Call, dim: int, index: Value) -> list[Value]:
    indices = [call.positions(index.shape, axis) for axis in range(len(index.shape))]
    indices[dim] = index
    return indices


@translates("gather")
@along_an_axis
def _gather(call: Call, x: Value, dim: int, index: Value) -> Value:
    return _index(call, x, _along(call, dim, index))


@translates("scatter")
@along_an_axis
def _scatter(
    call: Call, x: Value, dim: int, index: Value, src: Value | None = None, value: Number = 0, reduce: str | None = None
) -> Value:
    values = call.element(value) if src is None else src.tile([range(size) for size in index.shape])
    return _index_put(call, x, _along(call, dim, index), values, accumulate=reduce is not None)
