"""The operations of a vector lane, as data. The circuit and the golden model both start from this."""

import enum

from .formats import FORMATS

WORD_BITS = 32


class Operation(enum.IntEnum):
    """A function of the words x, y and z, each read as FP32 or as INT32. docs/lanes.md has the rules.

    Addition, subtraction and multiplication are a multiply-add with a constant. Comparisons give the integer 1 or 0.
    """

    FMA = 0
    MIN = 1
    MAX = 2
    LESS = 3
    LESS_OR_EQUAL = 4
    EQUAL = 5
    EXP2 = 6
    LOG2 = 7
    RECIPROCAL = 8
    RSQRT = 9

    INT_MULTIPLY_ADD = 10
    INT_MIN = 11
    INT_MAX = 12
    INT_LESS = 13
    INT_EQUAL = 14
    AND = 15
    OR = 16
    XOR = 17
    SHIFT_LEFT = 18
    SHIFT_RIGHT = 19
    SELECT = 20
    CLAMP = 21
    RESCALE = 22

    TO_FLOAT = 23
    TO_INT = 24
    WIDEN = 25
    NARROW = 26


OPERATION_BITS = max(Operation).bit_length()
INTEGER_OPERATIONS = tuple(each for each in Operation if Operation.INT_MULTIPLY_ADD <= each <= Operation.RESCALE)
SHIFT_BITS = 5
"""A shift takes this many low bits of a word as its distance."""


class Rounding(enum.IntEnum):
    """The low two bits of y, for `TO_INT`."""

    NEAREST_EVEN = 0
    TOWARD_ZERO = 1
    DOWN = 2
    UP = 3


NARROW_FORMATS = tuple(FORMATS[name] for name in ("bf16", "fp16", "e4m3", "e5m2"))
"""The low two bits of y pick one of these, for `WIDEN` and `NARROW`."""
