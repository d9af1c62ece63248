"""Subnormals that count as zeros."""

import numpy as np

from macgrid.spec.arithmetic import KEPT, SIGNED_ZERO, Arithmetic
from macgrid.spec.formats import Format

from .codes import Array, round_to_grid


def flushed(values: Array, fmt: Format, how: str) -> Array:
    if how == KEPT:
        return values
    return np.where(np.abs(values) < 2.0**fmt.min_exponent, _zeros(values, how), values)


def flushed_addend(c: Array, arithmetic: Arithmetic) -> Array:
    return flushed(c, arithmetic.output, arithmetic.addend_flush)


def flushed_result(exact: Array, rounded: Array, fmt: Format, arithmetic: Arithmetic) -> Array:
    if arithmetic.flush_results == KEPT:
        return rounded
    tiny = is_tiny(exact, rounded, fmt, arithmetic, arithmetic.tininess)
    return np.where(tiny, _zeros(exact, arithmetic.flush_results), rounded)


def is_tiny(exact: Array, rounded: Array, fmt: Format, arithmetic: Arithmetic, tininess: str) -> Array:
    judged = exact
    if tininess == "rounded":
        judged = rounded
    elif tininess == "unbounded":  # Twice as large, the values just below the normal ones lose no bit.
        judged = round_to_grid(2 * exact, fmt, arithmetic.rounding, arithmetic.result_bits) / 2
    return np.asarray(np.abs(judged) < 2.0**fmt.min_exponent)


def _zeros(like: Array, how: str) -> Array:
    return np.copysign(0.0, like) if how == SIGNED_ZERO else np.zeros_like(like)
