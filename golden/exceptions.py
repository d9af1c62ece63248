"""IEEE 754's exception flags, for a fused multiply-add or for rounded products and rounded sums."""

import itertools
from typing import NamedTuple

import numpy as np

from macgrid.spec.arithmetic import KEPT, Arithmetic
from macgrid.spec.formats import Format

from . import ieee
from .codes import Array, decode, round_to_grid
from .flushing import flushed, flushed_addend, is_tiny

FLAGS = {"inexact": 1, "underflow": 2, "overflow": 4, "divide_by_zero": 8, "invalid": 16}
"""As RISC-V's `fflags` and HardFloat have them."""


class Convention(NamedTuple):
    """What IEEE 754 leaves to a design, and what it does not cover.

    Tininess is judged after rounding ("unbounded") or before ("exact"). `nan_hides_invalid` is for Inf × 0 plus a quiet
    NaN in one fused operation. A flushed result underflows, and with `flush_is_inexact`, is inexact too.
    """

    tininess: str = "unbounded"
    nan_hides_invalid: bool = False
    flush_is_inexact: bool = True


CONVENTIONS = [Convention(*each) for each in itertools.product(("unbounded", "exact"), (False, True), (True, False))]


def exceptions(a: Array, b: Array, c: Array, arithmetic: Arithmetic, convention: Convention) -> Array:
    """The `FLAGS` that each dot product raises, from the words a[n, lanes], b[n, lanes] and c[n]."""
    with np.errstate(invalid="ignore", over="ignore"):
        x = flushed(decode(a, arithmetic.a), arithmetic.a, arithmetic.flush_inputs).T
        y = flushed(decode(b, arithmetic.b), arithmetic.b, arithmetic.flush_inputs).T
        addend = flushed_addend(decode(c, arithmetic.output), arithmetic)

        unit = _Unit(arithmetic, convention, len(c))
        for words, fmt in ((a, arithmetic.a), (b, arithmetic.b), (c[:, None], arithmetic.output)):
            unit.signal("invalid", np.any(_is_signalling(words, fmt), axis=1))
        products = x * y
        is_hidden = np.isnan(addend) & convention.nan_hides_invalid & (arithmetic.product is None)
        unit.signal("invalid", _is_new_nan(products, x, y).any(axis=0) & ~is_hidden)
        terms = [unit.rounded(each, arithmetic.product) if arithmetic.product else each for each in products]
        unit.add(ieee.summed(terms, arithmetic.order, unit.add), addend)
    return unit.flags


class _Unit:
    """Operations that leave their exceptions in `flags`."""

    def __init__(self, arithmetic: Arithmetic, convention: Convention, count: int) -> None:
        self._arithmetic, self._convention = arithmetic, convention
        self.flags: Array = np.zeros(count, np.int64)

    def signal(self, flag: str, where: Array) -> None:
        self.flags |= FLAGS[flag] * where

    def add(self, x: Array, y: Array) -> Array:
        exact = ieee.odd_sum(x, y, self._arithmetic.rounding)
        self.signal("invalid", _is_new_nan(exact, x, y))
        return self.rounded(exact, self._arithmetic.output)

    def rounded(self, exact: Array, fmt: Format) -> Array:
        arithmetic, convention = self._arithmetic, self._convention
        result, on_grid = ieee.rounded(exact, fmt, arithmetic), round_to_grid(exact, fmt, arithmetic.rounding)
        inexact = np.isfinite(exact) & (result != exact)
        is_flushed = inexact & (result == 0) & (arithmetic.flush_results != KEPT)
        self.signal("overflow", np.isfinite(exact) & (np.abs(on_grid) > fmt.largest))
        self.signal("underflow", inexact & is_tiny(exact, on_grid, fmt, arithmetic, convention.tininess) | is_flushed)
        self.signal("inexact", inexact & (~is_flushed | convention.flush_is_inexact))
        return result


def _is_new_nan(result: Array, x: Array, y: Array) -> Array:
    return np.asarray(np.isnan(result) & ~np.isnan(x) & ~np.isnan(y))


def _is_signalling(words: Array, fmt: Format) -> Array:
    """A format with one NaN has no such kind."""
    quiet_bit = 1 << fmt.ignored_bits + fmt.fraction_bits - 1
    return np.asarray(np.isnan(decode(words, fmt)) & (words & quiet_bit == 0) & (fmt.specials == "ieee"))
