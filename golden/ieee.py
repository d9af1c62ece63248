"""Chains of IEEE 754 operations: fused multiply-adds, or rounded products and rounded sums."""

from collections.abc import Callable

import numpy as np

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import FORMATS, Format

from .codes import Array, round_to_grid
from .flushing import flushed_addend, flushed_result
from .pieces import spans

_LEAST_COLUMNS, _ROWS_AT_ONCE = 16, 32


def two_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """x + y in float64, and exactly what that lost."""
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


def add(x: Array, y: Array, arithmetic: Arithmetic) -> Array:
    """x + y, rounded once to the output's format."""
    return rounded(odd_sum(x, y, arithmetic.rounding), arithmetic.output, arithmetic)


def odd_sum(x: Array, y: Array, rounding: str) -> Array:
    """x + y rounded to odd in float64, which a second rounding to fewer bits cannot tell from the exact sum."""
    total, error = two_sum(x, y)
    if rounding == "down":  # Only then is an exact cancellation -0.
        total = -(-x - y)
    even_and_inexact = (total.view(np.int64) & 1 == 0) & (error != 0) & np.isfinite(total)
    return np.where(even_and_inexact, np.nextafter(total, np.copysign(np.inf, error)), total)


def rounded(exact: Array, fmt: Format, arithmetic: Arithmetic) -> Array:
    rounding = arithmetic.rounding
    if fmt == FORMATS["fp32"] and rounding == "nearest_even":  # As the host rounds, which is much sooner.
        with np.errstate(over="ignore"):
            return flushed_result(exact, exact.astype(np.float32).astype(np.float64), fmt, arithmetic)

    on_grid = round_to_grid(exact, fmt, rounding)
    highest = fmt.largest if rounding in ("toward_zero", "down") else np.inf
    lowest = fmt.least if rounding in ("toward_zero", "up") else -np.inf
    bounded = np.where(on_grid > fmt.largest, highest, np.where(on_grid < fmt.least, lowest, on_grid))
    return flushed_result(exact, np.where(np.isfinite(exact), bounded, exact), fmt, arithmetic)


def accumulate(a: Array, b: Array, c: Array, arithmetic: Arithmetic) -> Array:
    """Add each product a[k]·b[k] to c in rising k. The float64 arrays a[k], b[k] and c broadcast together."""
    is_plain = arithmetic.kind == "ieee" and not arithmetic.flushes
    if is_plain and arithmetic.output == FORMATS["fp32"] and arithmetic.rounding == "nearest_even":
        return _accumulate_in_float32(a, b, c, arithmetic)
    for lanes in spans(len(a), arithmetic.lanes):
        c = add(block_sum(a[lanes], b[lanes], arithmetic), flushed_addend(c, arithmetic), arithmetic)
    return c


def block_sum(a: Array, b: Array, arithmetic: Arithmetic) -> Array:
    """What a block adds to c. A short one is filled up with +0."""
    if arithmetic.product is None:
        return np.asarray(a[0] * b[0])
    terms = list(rounded(a * b, arithmetic.product, arithmetic))
    terms += [np.zeros_like(terms[0])] * (arithmetic.lanes - len(terms))
    return summed(terms, arithmetic.order, lambda x, y: add(x, y, arithmetic))


def summed(terms: list[Array], order: str, plus: Callable[[Array, Array], Array]) -> Array:
    while len(terms) > 1:
        pairs = len(terms) // 2 if order == "tree" else 1
        terms = [plus(terms[2 * pair], terms[2 * pair + 1]) for pair in range(pairs)] + terms[2 * pairs :]
    return np.asarray(terms[0])


def _accumulate_in_float32(a: Array, b: Array, c: Array, arithmetic: Arithmetic) -> Array:
    """The same, much faster: where a product is exact in float32, the host's own addition is the one rounding."""
    product_bits = arithmetic.a.fraction_bits + arithmetic.b.fraction_bits + 2
    (a_least, a_largest), (b_least, b_largest) = _extremes(a), _extremes(b)
    exact = (product_bits <= 24) & (a_least * b_least >= 2.0**-126) & (a_largest * b_largest < 2.0**127)
    a32, b32, total = (each.astype(np.float32, order="C") for each in (a, b, c))
    if exact.all() and (at_once := _matrix_chains(a32, b32, total)) is not None:
        return at_once.astype(np.float64)
    product = np.empty_like(total)
    for k in range(len(a)):
        if exact[k]:
            total += np.multiply(a32[k], b32[k], out=product)
        else:
            total = add(a[k] * b[k], total.astype(np.float64), arithmetic).astype(np.float32)
    return total.astype(np.float64)


def _matrix_chains(a: Array, b: Array, c: Array) -> Array | None:
    """For a[k, m, 1] and b[k, 1, n], in `einsum`, whose loops run in the order m, k, n. None if that would not do.

    Its sums start from +0, so C comes in as the first products, by an identity matrix. NumPy does not promise the
    order, so each row's last chain is checked against a running sum.
    """
    is_matrix = a.shape[1:] == (len(c), 1) and b.shape[1:] == (1, *c.shape[1:]) and c.shape[-1] >= _LEAST_COLUMNS
    if not is_matrix or not np.isfinite(c).all() or (np.signbit(c) & (c == 0)).any():
        return None
    rows, d = a[..., 0].T, np.empty_like(c)
    for span in spans(len(c), _ROWS_AT_ONCE):
        left = np.ascontiguousarray(np.hstack([np.eye(len(c[span]), dtype=np.float32), rows[span]]))
        np.einsum("mk,kn->mn", left, np.vstack([c[span], b[:, 0]]), out=d[span])
    last_chains = np.add.accumulate(np.hstack([c[:, -1:], rows * b[:, 0, -1]]), axis=1)[:, -1]
    return d if np.array_equal(last_chains, d[:, -1], equal_nan=True) else None


def _extremes(values: Array) -> tuple[Array, Array]:
    """The least non-zero and the largest magnitude at each k."""
    magnitudes = np.abs(values).reshape(len(values), -1)
    return np.where(magnitudes > 0, magnitudes, np.inf).min(axis=1), magnitudes.max(axis=1)
