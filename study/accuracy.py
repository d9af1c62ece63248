"""How far a result lies from the floating-point product, and how far it would in other arithmetics."""

import math
import warnings
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from macgrid.golden.codes import PIECE_SIZE, Array
from macgrid.golden.pieces import spans
from macgrid.golden.product import product
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError, MacgridWarning
from macgrid.spec.presets import PRESETS

from .target import operands_for

_USUAL = ("fp16", "bf16", "int8", "e4m3", "b200-mxfp4-fp32")
_SAMPLE = (16, 64)  # Rows of A and columns of B, up to a K of `_FULL_SAMPLE_K`.
_FULL_SAMPLE_K = 1 << 14
_LARGEST_K = 1 << 16


def usual_formats(own: Arithmetic) -> tuple[Arithmetic, ...]:
    """What a report compares."""
    return tuple(dict.fromkeys([own, *(PRESETS[name] for name in _USUAL)]))


class _Norm:
    """A running 2-norm, kept as a sum of squares and a power of two, since the squares may lie outside float64."""

    def __init__(self) -> None:
        self.squares, self.exponent = 0.0, 0

    def add(self, values: Array) -> None:
        peak = float(np.abs(values).max(initial=0))
        if peak == 0:
            return
        exponent = math.frexp(peak)[1]
        if exponent > self.exponent or self.squares == 0:
            self.squares = math.ldexp(self.squares, 2 * (self.exponent - exponent))
            self.exponent = exponent
        self.squares += float(np.square(np.ldexp(values, -self.exponent)).sum())


class ErrorTally:
    """The error of a result that comes in pieces, over the elements where the exact one is finite."""

    def __init__(self) -> None:
        self.count, self.largest = 0, 0.0
        self._difference, self._exact = _Norm(), _Norm()

    def add(self, values: Array, exact: Array) -> None:
        finite = np.isfinite(exact)
        with np.errstate(all="ignore"):
            wanted = exact[finite].astype(np.float64)
            difference = values[finite].astype(np.float64) - wanted
            self.count += wanted.size
            self.largest = float(np.abs(difference).max(initial=self.largest))
            self._difference.add(difference)
            self._exact.add(wanted)

    @property
    def relative(self) -> float:
        """The ratio of the 2-norms. Infinite if a value is not finite."""
        difference, exact = self._difference, self._exact
        if difference.squares == 0:
            return 0.0
        if exact.squares == 0 or not math.isfinite(difference.squares):
            return math.inf
        with np.errstate(over="ignore"):
            return float(np.ldexp(math.sqrt(difference.squares / exact.squares), difference.exponent - exact.exponent))


def relative_error(values: Array, exact: Array) -> float:
    """The ratio of the 2-norms, over the elements where `exact` is finite. Infinite if a value there is not."""
    tally, values, exact = ErrorTally(), values.reshape(-1), exact.reshape(-1)
    for span in spans(exact.size, PIECE_SIZE):
        tally.add(values[span], exact[span])
    return tally.relative


def _sample_shape(k: int) -> tuple[int, int]:
    """How many rows of A and columns of B to multiply: fewer as K grows, so that the work stays about the same."""
    shrink = math.sqrt(max(1, min(k, _LARGEST_K) / _FULL_SAMPLE_K))
    rows, cols = _SAMPLE
    return round(rows / shrink), round(cols / shrink)


def _spread_rows(matrix: Array, most: int) -> Array:
    step = math.ceil(len(matrix) / most)
    return matrix[::step].astype(np.float64)


def format_errors(a: Array, b: Array, formats: Iterable[Arithmetic]) -> dict[str, float]:
    """Of A·B by the golden model, on evenly spread rows and columns. An arithmetic that refuses them is left out."""
    rows, cols = _sample_shape(len(b))
    a = _spread_rows(a, rows)
    b = _spread_rows(b.T, cols).T
    errors = {}
    with warnings.catch_warnings(action="ignore", category=MacgridWarning), np.errstate(all="ignore"):
        for arithmetic in formats:
            try:
                operands = operands_for(a, b, None, arithmetic, None)
            except MacgridError:
                continue
            errors[arithmetic.name] = relative_error(operands.values(product(operands)), a @ b)
    return errors


def typical_errors(k: int, formats: tuple[Arithmetic, ...]) -> dict[str, float]:
    """Of normally distributed operands with this K, or 65,536 if it is larger."""
    if not formats:
        return {}
    names = tuple(each.name for each in formats)
    return dict(_typical_errors(min(k, _LARGEST_K), formats, names))


@lru_cache(maxsize=256)
def _typical_errors(k: int, formats: tuple[Arithmetic, ...], _names: tuple[str, ...]) -> dict[str, float]:
    rng = np.random.default_rng(0)
    rows, cols = _sample_shape(k)
    return format_errors(rng.standard_normal((rows, k)), rng.standard_normal((k, cols)), formats)
