"""Large matrices, a piece at a time, so that temporaries in float64 stay small."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from .codes import PIECE_SIZE, Array


def spans(total: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def pieces(shape: tuple[int, ...], multiple: int = 1) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of each piece, in reading order. Its first column is a multiple of `multiple`."""
    height, width = shape
    piece_width = min(width, PIECE_SIZE - PIECE_SIZE % multiple)
    for rows in spans(height, PIECE_SIZE // piece_width):
        for cols in spans(width, piece_width):
            yield rows, cols


def piecewise(
    shape: tuple[int, ...], dtype: DTypeLike, piece: Callable[[slice, slice], Array], multiple: int = 1
) -> Array:
    """The matrix that holds `piece(rows, cols)` at those rows and columns."""
    whole = np.empty(shape, dtype)
    for rows, cols in pieces(shape, multiple):
        whole[rows, cols] = piece(rows, cols)
    return whole


def compact(values: Array) -> Array:
    """A view without the repeats that broadcasting made."""
    return np.asarray(values[tuple(slice(1) if stride == 0 else slice(None) for stride in values.strides)])
