"""Between NumPy's words and the numbers and digits on a module's ports."""

from collections.abc import Iterable

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import Arithmetic

UNKNOWN = -1
"""Stands for a word with X or Z in it."""


def packed(words: Array, bits: int) -> Array:
    """The words along the last axis side by side, with the first lowest, as Python's integers."""
    total = np.zeros(words.shape[:-1], object)
    for place in range(words.shape[-1]):
        total |= words[..., place].astype(object) << place * bits
    return total


def operand_words(arithmetic: Arithmetic, side: str, lanes: Array, scales: Array | None) -> Array:
    """What a PE takes as "a" or "b": the lanes, and any scales above them. Each has those along its last axis."""
    bits = getattr(arithmetic, side).bits
    if scales is None or arithmetic.scale is None:
        return packed(lanes, bits)
    return np.asarray(packed(lanes, bits) | packed(scales, arithmetic.scale.bits) << arithmetic.lanes * bits)


def numbers(digits: Iterable[str]) -> Array:
    return np.array([UNKNOWN if each.strip("01") else int(each, 2) for each in digits], np.int64)
