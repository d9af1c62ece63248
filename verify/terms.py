"""What goes on inside floating-point dot products: for aiming stimulus, and for telling what it reached."""

from functools import cached_property

import numpy as np

from macgrid.golden import fused, ieee
from macgrid.golden.codes import Array, decode, exponents
from macgrid.golden.product import dots as golden_dots
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format

from .dots import Dots


def factor_formats(arithmetic: Arithmetic) -> dict[str, Format]:
    """The factors whose exponents add up to that by which a product is aligned."""
    scales = dict.fromkeys(("a_scale", "b_scale"), arithmetic.scale) if arithmetic.scale else {}
    return scales | ({"a": arithmetic.a, "b": arithmetic.b} if arithmetic.group == 1 else {})


def product_range(arithmetic: Arithmetic) -> tuple[int, int]:
    formats = factor_formats(arithmetic).values()
    return sum(fmt.min_exponent for fmt in formats), sum(fmt.max_exponent for fmt in formats)


def window(arithmetic: Arithmetic) -> int:
    """A distance between exponents at which the smaller term has surely left the adder."""
    return (arithmetic.late_bits or arithmetic.kept_bits or arithmetic.output.fraction_bits + 1) + 4


class Terms:
    """Exact values, with a row for each dot. Use it where NumPy's floating-point warnings are off."""

    def __init__(self, dots: Dots) -> None:
        self.dots, self.arithmetic, self.c = dots, dots.arithmetic, dots.values("c")
        self._factors = [
            fused.factors(
                dots.values(side).T,
                dots.values(f"{side}_scale").T if self.arithmetic.scale else None,
                dots.format_of(side),
                self.arithmetic,
            )
            for side in "ab"
        ]
        self.products: Array = (self._factors[0].values * self._factors[1].values).T

    @cached_property
    def finite(self) -> Array:
        return np.asarray(np.isfinite(self.products).all(axis=1) & np.isfinite(self.c))

    @cached_property
    def exponents(self) -> Array:
        """Of each product. A zero has none, which is NaN."""
        return np.where(self.products != 0, (self._factors[0].exponents + self._factors[1].exponents).T, np.nan)

    @cached_property
    def lead(self) -> Array:
        """How far c's exponent lies above the largest product's."""
        own = np.where(self.finite & (self.c != 0), exponents(self.c, self.arithmetic.output), np.nan)
        return np.asarray(own - np.fmax.reduce(self.exponents, axis=1))

    @cached_property
    def unrounded(self) -> tuple[Array, Array]:
        """The sum that the last rounding gets, and what float64 cannot hold of it."""
        dots, arithmetic = self.dots, self.arithmetic
        x, y = self._factors
        if arithmetic.kept_bits:
            block_sum = fused.late_sum if arithmetic.late_bits else fused.cut_sum
            return block_sum(x, y, self.c, arithmetic), np.zeros_like(self.c)
        if arithmetic.via is None:
            return ieee.two_sum(ieee.block_sum(x.values, y.values, arithmetic), self.c)
        return ieee.two_sum(decode(golden_dots(dots.a, dots.b, 0 * dots.c, arithmetic), arithmetic.output), self.c)

    @cached_property
    def result(self) -> Array:
        return decode(self.dots.expected(), self.arithmetic.output)
