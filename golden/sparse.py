"""2:4 sparsity: pruning, packing, and checking the metadata."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError
from macgrid.spec.presets import find_arithmetic
from macgrid.spec.sparsity import Pattern

from .arrays import matrix, widen
from .codes import Array


@dataclass(frozen=True, eq=False, init=False)
class Sparse:
    """A packed A: the stored `values` [M, K/2], and four bits of `metadata` for each group along K, one to a byte."""

    values: Array
    metadata: Array

    def __init__(self, values: ArrayLike, metadata: ArrayLike) -> None:
        values, metadata = matrix("A", values), matrix("the metadata", metadata)
        stored, spare = divmod(values.shape[1], metadata.shape[1])
        if len(values) != len(metadata) or spare or stored not in (1, 2, 4) or metadata.dtype.kind not in "iu":
            raise MacgridError(
                f"values of shape {values.shape} need one whole number of metadata per group, "
                f"not {metadata.dtype} of shape {metadata.shape}"
            )
        if len(invalid := np.argwhere(~np.isin(metadata, codes := Pattern(stored).codes))):
            raise MacgridError(
                f"the metadata at {invalid[0].tolist()} is {metadata[tuple(invalid[0])]:#x}, which is invalid; "
                f"the valid codes are {', '.join(map(hex, codes))}"
            )
        vars(self).update(values=values, metadata=metadata.astype(np.uint8))
        self.metadata.flags.writeable = False  # It stays as it was checked.

    @staticmethod
    def prune(a: ArrayLike, arithmetic: Arithmetic | str = "fp16") -> Array:
        """A dense copy of A that keeps the larger half of each group, in the arithmetic's pattern."""
        a, pattern = matrix("A", a), Pattern.of(find_arithmetic(arithmetic))
        metadata = _largest(_weights(a, pattern))
        return expand(Sparse(compress(a, metadata, pattern), metadata), pattern, a.shape[1])

    @classmethod
    def pack(cls, a: ArrayLike, arithmetic: Arithmetic | str = "fp16") -> "Sparse":
        """Pack an A that already has the arithmetic's pattern. The positions in the metadata rise."""
        a, pattern = matrix("A", a), Pattern.of(find_arithmetic(arithmetic))
        metadata = find_metadata(a, pattern)
        return cls(compress(a, metadata, pattern), metadata)


def columns(metadata: Array, pattern: Pattern) -> Array:
    """The column of A in which each stored element lies."""
    places = [pattern.place(index, metadata >> 2 * pattern.field(index) & 3) for index in range(pattern.stored)]
    starts = np.arange(metadata.shape[1])[:, None] * pattern.span
    return np.reshape(np.stack(places, axis=2) + starts, (len(metadata), -1))


def compress(a: Array, metadata: Array, pattern: Pattern) -> Array:
    return np.take_along_axis(_whole_groups(a, pattern), columns(metadata, pattern), axis=1)


def expand(a: Sparse, pattern: Pattern, k: int) -> Array:
    if a.values.shape[1] != a.metadata.shape[1] * pattern.stored:
        raise MacgridError(f"this arithmetic stores {pattern.stored} elements a group; pack A for it")
    dense = np.zeros((len(a.values), 2 * a.values.shape[1]), a.values.dtype)
    np.put_along_axis(dense, columns(a.metadata, pattern), a.values, axis=1)
    only_padding_beyond = dense.shape[1] - pattern.span < k and not widen(dense[:, k:]).any()
    return dense[:, :k] if only_padding_beyond else dense


def find_metadata(a: Array, pattern: Pattern) -> Array:
    weights = _weights(a, pattern)
    if len(crowded := np.argwhere(np.count_nonzero(weights, axis=2) > 2)):
        row, start = crowded[0][0], crowded[0][1] * pattern.span
        raise MacgridError(
            f"A is not 2:4 sparse: A[{row}, {start}:{start + pattern.span}] is more than half full; "
            "prune it first, with --prune or Sparse.prune(a, arithmetic)"
        )
    return _largest(weights)


def _whole_groups(a: Array, pattern: Pattern) -> Array:
    return np.concatenate([a, np.zeros((len(a), -a.shape[1] % pattern.span), a.dtype)], axis=1)


def _weights(a: Array, pattern: Pattern) -> Array:
    """The magnitude at each position, as [row, group, position]. NaN outweighs any number."""
    magnitudes = np.abs(_whole_groups(widen(a), pattern).astype(np.float64))
    magnitudes = np.where(np.isnan(magnitudes), np.inf, magnitudes).repeat(max(1, 4 // pattern.span), axis=1)
    return np.asarray(magnitudes.reshape(len(a), -1, 4, max(1, pattern.span // 4)).sum(axis=3))


def _largest(weights: Array) -> Array:
    first, second = np.moveaxis(np.sort(np.argsort(-weights, axis=2, kind="stable")[..., :2], axis=2), 2, 0)
    return np.asarray(second << 2 | first, np.uint8)
