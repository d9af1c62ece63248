"""Lays a product out as the beats of an array's streams, and puts its results back together. It only moves bits."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands

from ..dut.module import ALL_ONES
from ..dut.words import UNKNOWN, numbers, operand_words, packed
from ..stimulus import Random
from .interface import MATRICES, ArrayInterface, Axis, Stream

Sizes = dict[str, int]


def sizes_of(operands: Operands) -> Sizes:
    return dict(zip("mnk", operands.mnk, strict=True))


def resized(operands: Operands, sizes: Sizes, filler: Operands | None = None) -> Operands:
    """Cut short, or padded with zeros or with the words of a `filler` of those sizes."""
    arithmetic = operands.arithmetic
    m, n, k = (sizes[dimension] for dimension in "mnk")
    shapes = {"a": (m, k), "b": (k, n), "c": (m, n)}
    if arithmetic.scale_block:
        blocks = -(-k // arithmetic.scale_block)
        shapes |= {"a_scale": (m, blocks), "b_scale": (blocks, n)}
    changed: dict[str, Any] = {}
    for name, shape in shapes.items():
        words = getattr(operands, name)[: shape[0], : shape[1]]
        changed[name] = np.zeros(shape, words.dtype) if filler is None else getattr(filler, name).copy()
        changed[name][: words.shape[0], : words.shape[1]] = words
    return replace(operands, **changed)


class Layout:
    """Of one product. `seen` is that product with the padding that the array cannot tell from operands."""

    def __init__(self, interface: ArrayInterface, operands: Operands) -> None:
        self._interface, self._beats, self._room, seen = interface, {}, {}, {}
        for dimension, size in sizes_of(operands).items():
            (least, most), step = interface.size(dimension), interface.step(dimension)
            self._beats[dimension] = -(-max(size, least) // step)
            places = interface.places(dimension) if dimension in interface.packed else self._beats[dimension]
            self._room[dimension] = seen[dimension] = places * step
            if interface.has(dimension):
                seen[dimension] = size if least == most else max(size, least)
        self.seen = resized(operands, seen)
        if interface.has("bias"):
            self.seen.c[:] = self.seen.c[0]

    def count(self, stream: Stream) -> int:
        return math.prod(self._steps(stream))

    def _steps(self, stream: Stream) -> list[int]:
        return [self._beats[axis.dimension] // (axis.group or 1) for axis in stream.each]

    def numbers(self, stream: Stream) -> dict[str, list[int]]:
        """On each of the stream's signals that carry no matrix, in each beat."""
        count = self.count(stream)
        index = np.arange(count).reshape(self._steps(stream))
        falling = tuple(at for at, axis in enumerate(stream.each) if axis.falling)
        words = {dimension: [size] * count for dimension, size in sizes_of(self.seen).items()}
        words["index"] = np.flip(index, falling).reshape(-1).tolist()
        words["first"] = [ALL_ONES] + [0] * (count - 1)
        words["last"] = words["first"][::-1]
        return {
            kind: [x + signal.offset for x in words[kind]] for kind, signal in stream.signals.items() if kind in words
        }

    def inputs(self, stream: Stream, rng: Random) -> dict[str, list[int]]:
        """On each of the stream's signals, but for the handshake, in each beat."""
        interface, found = self._interface, self.numbers(stream)
        whole = resized(self.seen, self._room, self._noise(rng) if interface.any_padding else None)
        for matrix in stream.signals.keys() & MATRICES.keys():
            rows, cols = self._places(stream, matrix)
            found[matrix] = packed(_elements(whole, matrix)[rows, cols], interface.element_bits(matrix)).tolist()
        return found

    def results(self, stream: Stream, digits: Sequence[Sequence[str]]) -> tuple[Array, Array]:
        """D from the digits of each element in each beat, and where the stream has an element of D at all."""
        rows, cols = self._places(stream, "d")
        d, present = np.full(self._room_of_d, UNKNOWN), np.zeros(self._room_of_d, bool)
        d[rows, cols] = numbers(itertools.chain.from_iterable(digits)).reshape(rows.shape)
        present[rows, cols] = True
        m, n = self.seen.c.shape
        return d[:m, :n], present[:m, :n]

    @cached_property
    def _room_of_d(self) -> tuple[int, int]:
        return self._room["m"], self._room["n"]

    def _places(self, stream: Stream, matrix: str) -> tuple[Array, Array]:
        """The row and the column of each element of each beat."""
        order = stream.order(matrix)
        grids = indices((*stream.each, *order), self._steps(stream) + self._interface.counts(order))
        places = {dimension: np.zeros_like(grids[0] if grids else 0) for dimension in "mnk"}
        for axis, grid in zip(stream.each, grids, strict=False):
            places[axis.dimension] = grid * (axis.group or 1)
        for axis, grid in zip(order, grids[len(stream.each) :], strict=True):
            places[axis.dimension] = places[axis.dimension] + grid
        rows, cols = (places[x].reshape(self.count(stream), -1) for x in MATRICES["c" if matrix == "bias" else matrix])
        return rows, cols

    def _noise(self, rng: Random) -> Operands:
        blank, arithmetic = resized(self.seen, self._room), self.seen.arithmetic
        formats = {"a": arithmetic.a, "b": arithmetic.b, "c": arithmetic.output}
        noise = {
            x: rng.integers(0, 1 << fmt.bits, getattr(blank, x).shape, fmt.code_dtype) for x, fmt in formats.items()
        }
        return replace(blank, **noise)


def indices(axes: Sequence[Axis], counts: Sequence[int]) -> list[Array]:
    """For each axis, its index at each place of a grid with those counts."""
    grids = np.indices(counts)
    return [counts[at] - 1 - grids[at] if axis.falling else grids[at] for at, axis in enumerate(axes)]


def _elements(operands: Operands, matrix: str) -> Array:
    """Along k, an element is what one PE takes: its lanes, and any scales."""
    arithmetic = operands.arithmetic
    if matrix in ("c", "bias"):
        return operands.c
    lanes, scales = (operands.a, operands.a_scale) if matrix == "a" else (operands.b.T, operands.b_scale)
    if scales is not None:
        scales = (scales if matrix == "a" else scales.T).reshape(len(lanes), -1, arithmetic.scales)
    words = operand_words(arithmetic, matrix, lanes.reshape(len(lanes), -1, arithmetic.lanes), scales)
    return words if matrix == "a" else words.T
