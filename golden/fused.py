"""A chain of tensor-core blocks. docs/numerics.md gives the rules."""

from typing import NamedTuple

import numpy as np

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format

from . import ieee
from .codes import Array, exponents, round_to_grid
from .flushing import flushed_addend, flushed_result

_ABSENT = -5000  # The exponent of a zero: even with another added, it is below any floor.
_NO_FLOOR = -600


class Factors(NamedTuple):
    """One side's values along axis 0, with any scale applied, and the exponent that each brings to its product."""

    values: Array
    exponents: Array

    def take(self, lanes: slice | Array) -> "Factors":
        return Factors(self.values[lanes], self.exponents[lanes])


def accumulate(
    a: Array, b: Array, c: Array, arithmetic: Arithmetic, a_scale: Array | None, b_scale: Array | None
) -> Array:
    """Add the products a[k]·b[k] to c, a block at a time. The scales, if any, have a row per scale block."""
    inner = arithmetic.via or arithmetic
    x, y = factors(a, a_scale, inner.a, arithmetic), factors(b, b_scale, inner.b, arithmetic)
    for start in range(0, len(a), arithmetic.lanes):
        if arithmetic.via is None:
            lanes = slice(start, start + arithmetic.lanes)
            block = _late_block if arithmetic.late_bits else _block
            c = block(x.take(lanes), y.take(lanes), flushed_addend(c, arithmetic), arithmetic)
            continue
        total = np.zeros_like(c)
        for dealt in map(np.array, arithmetic.passes):
            present = start + dealt[start + dealt < len(a)]
            total = _block(x.take(present), y.take(present), total, inner)
        c = ieee.add(total, c, arithmetic)
    return c


def factors(values: Array, scales: Array | None, fmt: Format, arithmetic: Arithmetic) -> Factors:
    exponent = exponents(values, fmt) * (arithmetic.group == 1)  # A group's exponent is that of its scales alone.
    if scales is not None and arithmetic.scale and arithmetic.scale_block:
        scales = np.abs(scales).repeat(arithmetic.scale_block, axis=0)[: len(values)]
        values, exponent = values * scales, exponent + exponents(scales, arithmetic.scale)
    return Factors(values, np.where(values == 0, _ABSENT, exponent).astype(np.int16))


def _block(x: Factors, y: Factors, c: Array, arithmetic: Arithmetic) -> Array:
    fmt, total = arithmetic.output, cut_sum(x, y, c, arithmetic)
    d = flushed_result(total, round_to_grid(total, fmt, arithmetic.rounding, arithmetic.result_bits), fmt, arithmetic)
    return np.where(np.abs(d) > fmt.largest, d * np.inf, d + 0.0)  # Adding +0 turns -0 into it.


def _late_block(x: Factors, y: Factors, c: Array, arithmetic: Arithmetic) -> Array:
    return ieee.rounded(late_sum(x, y, c, arithmetic), arithmetic.output, arithmetic)


def late_sum(x: Factors, y: Factors, c: Array, arithmetic: Arithmetic) -> Array:
    """The same for a block that adds c late. Past the products' own sums, every cut is toward -Inf."""
    fmt, kept_bits, late_bits = arithmetic.output, arithmetic.kept_bits or 0, arithmetic.late_bits or 0

    def cut(values: Array, exponent: Array, bits: int, to_integer: np.ufunc = np.floor) -> Array:
        return np.asarray(np.ldexp(to_integer(np.ldexp(values, bits - exponent)), exponent - bits))

    products, own_exponents = x.values * y.values, np.maximum(x.exponents + y.exponents, _NO_FLOOR)
    products = np.where(np.abs(products) >= 2.0 ** (fmt.max_exponent + 1), products * np.inf, products)
    largest = own_exponents.max(axis=0)
    total = np.zeros_like(c)
    for way in range(min(arithmetic.ways, len(products))):
        lanes = slice(way, None, arithmetic.ways)
        own_sum = cut(products[lanes], own_exponents[lanes].max(axis=0), kept_bits, np.trunc).sum(axis=0)
        total = total + cut(own_sum, largest, kept_bits)

    c_exponent = np.where(c == 0, fmt.min_exponent, exponents(c, fmt))
    largest = np.maximum(largest, c_exponent)
    if arithmetic.drops_addend:
        c = np.where(np.isfinite(c) & (c_exponent < largest - kept_bits - 1), 0, c)
    total = cut(total, largest, late_bits) + cut(c, largest, kept_bits)
    return cut(total, exponents(total, fmt), late_bits - 1) + 0.0


def cut_sum(x: Factors, y: Factors, c: Array, arithmetic: Arithmetic) -> Array:
    """A block's sum before it is rounded."""
    fmt, floor = arithmetic.output, arithmetic.exponent_floor
    largest = np.where(c == 0, _ABSENT, exponents(c, fmt)).astype(np.int16)
    np.maximum(largest, _NO_FLOOR if floor is None else floor, out=largest)
    for x_exponent, y_exponent in zip(x.exponents, y.exponents, strict=True):
        np.maximum(largest, x_exponent + y_exponent, out=largest)

    # In these units each term is cut to an integer, and their sum is exact. Inf and NaN look after themselves.
    per_unit = np.ldexp(1.0, (arithmetic.kept_bits or 0) - largest)
    total, term = np.trunc(c * per_unit), np.empty_like(c)
    for start in range(0, len(x.values), arithmetic.group):
        np.multiply(x.values[start], y.values[start], out=term)
        for lane in range(start + 1, min(start + arithmetic.group, len(x.values))):
            term += x.values[lane] * y.values[lane]
        term *= per_unit
        total += np.trunc(term, out=term)
    return np.asarray(total / per_unit)
