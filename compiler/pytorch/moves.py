"""Operators that only move elements: views, joins, and indexing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import indexing
from ..builder import Unsupported
from ..operators import Number
from ..values import Value
from ..views import View
from .call import Call, along_an_axis, translates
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
    return indexing.repeat(call.builder, x, repeats)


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
        x = call.builder.mirrored(x, dim)
    return x


@translates("index _unsafe_index")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    return indexing.index(call, x, indices)


@translates("index_put _unsafe_index_put")
def _index_put(call: Call, x: Value, indices: Sequence[Any], values: Value, accumulate: bool) -> Value:
    builder = call.builder
    for axis, index in enumerate(indices):
        if isinstance(index, Mask):
            if sum(each is not None for each in indices) > 1 or values.size > 1:
                raise Unsupported("the number of elements that it sets depends on the data")
            axes_after = len(x.shape) - axis - len(index.value.shape)
            mask = builder.reshape(index.value, index.value.shape + (1,) * axes_after)
            new = builder.reshape(values, ())
            return where(call, mask, call.compute("add", x, new, is_float=x.is_float) if accumulate else new, x)
    return call.in_range(indexing.index_put(call, x, indices, values, accumulate))


@translates("gather")
@along_an_axis
def _gather(call: Call, x: Value, dim: int, index: Value) -> Value:
    return _index(call, x, indexing.along(call, dim, index))


@translates("scatter scatter_add")
@along_an_axis
def _scatter(
    call: Call, x: Value, dim: int, index: Value, src: Value | None = None, value: Number = 0, reduce: str | None = None
) -> Value:
    if reduce == "multiply":
        raise Unsupported("it multiplies")
    values = call.element(value) if src is None else src.tile([range(size) for size in index.shape])
    return _index_put(
        call, x, indexing.along(call, dim, index), values, accumulate=call.name == "scatter_add" or bool(reduce)
    )


@translates("one_hot")
def _one_hot(call: Call, x: Value) -> Value:
    return call.compare("eq", call.builder.reshape(x, (*x.shape, 1)), call.positions(call.shape, -1))
