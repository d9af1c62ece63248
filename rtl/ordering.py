"""Comparing words by their values."""

from amaranth.hdl import Cat, Const, Value

from macgrid.spec.formats import Format

from .pe.integer import element


def rank(word: Value, fmt: Format) -> Value:
    """An integer that compares as the word's value does, with -0 just below +0. It means nothing for a NaN."""
    if fmt.is_integer:
        return element(word, 0, fmt)
    magnitude = word[: fmt.bits - 1]
    sign = word[fmt.bits - 1]
    return Cat(magnitude ^ sign.replicate(len(magnitude)), ~sign)


def is_nan(word: Value, fmt: Format) -> Value:
    """For an integer, or a float with IEEE's Inf and NaN."""
    if fmt.is_integer:
        return Const(0)
    infinity = ((1 << fmt.exponent_bits) - 1) << fmt.fraction_bits
    return word[: fmt.bits - 1] > infinity
