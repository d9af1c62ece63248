"""Operators that only move elements: views, joins, padding and indexing."""

import itertools
from collections.abc import Sequence

import numpy as np

from .. import indexing
from ..builder import Unsupported
from ..values import Value
from .call import Call, Tensor, check, translates


@translates("Flatten Squeeze Unsqueeze")
def _same_order(call: Call, x: Value, axes: Sequence[int] = ()) -> Value:
    """The axes are named so that they are known, and inference finds the shape."""
    return x


@translates("Reshape")
def _reshape(call: Call, x: Value, shape: Sequence[int]) -> Value:
    return x


@translates("Expand")
def _expand(call: Call, x: Value, shape: Sequence[int]) -> Value:
    return x.expand(call.shape)


@translates("Transpose")
def _transpose(call: Call, x: Value, perm: Sequence[int] = ()) -> Value:
    return x.permute(perm or range(len(x.shape))[::-1])


@translates("Tile")
def _tile(call: Call, x: Value, repeats: Sequence[int]) -> Value:
    return indexing.repeat(call.builder, x, repeats)


@translates("Concat")
def _concatenate(call: Call, axis: int) -> Value:
    return call.builder.concatenate(list(map(call.value, call.inputs)), axis)


@translates("Split")
def _split(call: Call, x: Value, axis: int, split: Sequence[int] = ()) -> list[Value]:
    size, count = x.shape[axis], len(call.results)
    share = -(-size // count)
    edges = [0, *itertools.accumulate(split)] if split else [min(size, share * part) for part in range(count + 1)]
    check(edges == sorted(edges) and edges[-1] == size, "its parts do not add up")
    x = call.builder.computed(x)
    return [x.narrow(axis, start, stop - start) for start, stop in itertools.pairwise(edges)]


@translates("Slice")
def _slice(
    call: Call,
    x: Value,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] = (),
    steps: Sequence[int] = (),
) -> Value:
    """Inference has found where each slice ends."""
    for axis, start, step in zip(axes or range(len(starts)), starts, steps or [1] * len(starts), strict=True):
        size = x.shape[axis]
        first = min(max(start + size * (start < 0), 0), size - 1)
        x = indexing.take(call.builder, x, axis, first + step * np.arange(call.shape[axis]))
    return x


@translates("Pad")
def _pad(
    call: Call,
    x: Value,
    pads: Sequence[int],
    mode: str,
    constant_value: Value | None = None,
    value: float = 0,
    axes: Sequence[int] = (),
) -> Value:
    builder, axes = call.builder, axes or range(len(x.shape))
    check(mode in ("constant", "reflect", "edge", "wrap"), f"{mode!r} is no mode")
    filler = builder.reshape(constant_value, ()) if constant_value and constant_value.size else value
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if mode == "constant":
            padded = builder.pad(x, axis, max(0, before), max(0, after), call.cast(filler, x.is_float))
            x = padded.narrow(axis, max(0, -before), call.shape[axis])
        else:
            kept = np.arange(max(0, -before), x.shape[axis] + min(0, after))
            x = indexing.take(builder, x, axis, np.pad(kept, (max(0, before), max(0, after)), mode))  # type: ignore[call-overload]
    return x


@translates("Trilu")
def _triangle(call: Call, x: Value, upper: int, k: Value | None = None) -> Value:
    diagonals = call.compute("sub", call.positions(x.shape, -1), call.positions(x.shape, -2), is_float=False)
    return call.where(call.compare("ge" if upper else "le", diagonals, k or 0), x, 0)


@translates("OneHot")
def _one_hot(call: Call, x: Value, depth: float, values: Value, axis: int) -> Value:
    shape = list(call.shape)
    count, shape[axis] = shape[axis], 1
    places = call.builder.reshape(call.cast(x, False), tuple(shape))
    places = call.where(call.compare("lt", places, 0), call.compute("add", places, count, is_float=False), places)
    is_hot = call.compare("eq", places, call.positions(call.shape, axis))
    return call.where(is_hot, values.narrow(0, 1, 1), values.narrow(0, 0, 1))


@translates("Gather")
def _gather(call: Call, x: Value, indices: Tensor, axis: int) -> Value:
    if indices.array is None:
        return indexing.index(call, x, [*[None] * (axis % len(x.shape)), call.value(indices)])
    size, places = x.shape[axis], indices.array.ravel()
    check(places.min() >= -size and places.max() < size, "an index is out of range")
    return indexing.take(call.builder, x, axis, places % size)


@translates("GatherElements")
def _gather_elements(call: Call, x: Value, indices: Value, axis: int) -> Value:
    return indexing.index(call, x, indexing.along(call, axis, indices))


def _coordinates(call: Call, indices: Value) -> list[Value]:
    """One index for each element of the last axis."""
    indices = call.builder.computed(indices)
    *outer, count = indices.shape
    return [call.builder.reshape(indices.narrow(-1, place, 1), tuple(outer)) for place in range(count)]


@translates("GatherND")
def _gather_tuples(call: Call, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    batch = [call.positions(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return indexing.index(call, x, [*batch, *_coordinates(call, indices)])


@translates("Scatter ScatterElements ScatterND")
def _scatter(call: Call, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Value:
    if reduction != "none":
        raise Unsupported("it accumulates")
    places = _coordinates(call, indices) if call.name == "ScatterND" else indexing.along(call, axis, indices)
    return indexing.index_put(call, x, places, updates)
