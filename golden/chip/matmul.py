"""The bytes that a `Matmul` writes."""

from collections.abc import Mapping

import numpy as np

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import SCALE_BYTES, WIDENING_SCALES, Factor, Matmul, Requantize, Scales, Stored
from macgrid.spec.formats import Format
from macgrid.spec.registers import Convert

from ..codes import Array, decode, encode, round_to_grid
from ..epilogue import requantized
from ..operands import Operands
from ..product import product
from .spaces import to_octets, to_words


def multiply(matmul: Matmul, spec: ChipSpec, rows: Mapping[str, Array]) -> Array:
    """The rows of D, from those that the command reads, by the names of their accesses."""
    arithmetic = spec.arithmetic
    a, a_scales = _factor(matmul.a, "a", matmul.m, matmul.k, spec, rows)
    b, b_scales = _factor(matmul.b, "b", matmul.n, matmul.k, spec, rows)
    c = _elements(rows["c"], arithmetic.output, matmul.n) if matmul.has_c else np.zeros((matmul.m, matmul.n), np.uint8)
    sums = product(Operands(arithmetic, a, b.T, c, a_scales, None if b_scales is None else b_scales.T))
    result = spec.result_formats[matmul.convert]
    if matmul.convert == Convert.INT8:
        sums = encode(_requantized(decode(sums, arithmetic.output), rows["multipliers"], matmul.requantize), result)
    elif matmul.convert:
        sums = encode(round_to_grid(decode(sums, arithmetic.output), result), result)
    return to_octets(sums, result.stored_bits)


def _requantized(sums: Array, multipliers: Array, settings: Requantize) -> Array:
    """The chip reads 31 bits of a multiplier, and 6 of a shift."""
    words = to_words(multipliers, 32, multipliers.size).astype(np.int64)
    multiplier, shift = words[:, 0::2] % 2**31, (words[:, 1::2] + 32) % 64 - 32
    zero_point, low, high = (
        np.array([settings.zero_point, settings.low, settings.high], np.uint8).view(np.int8).tolist()
    )
    results = (requantized(sums.astype(np.int64), multiplier, shift) + zero_point).clip(-128, 127)
    return np.asarray(np.where(results < low, low, np.minimum(results, high)))


def _elements(octets: Array, fmt: Format, count: int, room: int = 0) -> Array:
    """Any bits above a word, in its room, mean nothing."""
    return np.asarray(to_words(octets, room or fmt.stored_bits, count) & ((1 << fmt.bits) - 1), fmt.code_dtype)


def _factor(
    factor: Factor, side: str, count: int, k: int, spec: ChipSpec, rows: Mapping[str, Array]
) -> tuple[Array, Array | None]:
    """The words that the core takes, with K along each row, and those of its block scales."""
    stored = spec.stored_formats(side)[factor.stored]
    words = _elements(rows[side], stored, count).T if factor.transposed else _elements(rows[side], stored, k)
    scales = None
    if factor.scaled != Scales.NONE:
        scale_format = spec.scale_formats(side)[factor.scaled]
        scales = _elements(rows[f"{side}_scales"], scale_format, k, room=8 * SCALE_BYTES[factor.scaled])
    if factor.stored == Stored.NATIVE:
        return words, scales

    values = decode(words, stored).astype(np.float64)
    with np.errstate(invalid="ignore"):  # Inf times 0.
        if scales is not None:
            values *= decode(scales, WIDENING_SCALES[factor.scaled])[:, np.arange(k) >> factor.group_log2]
    native = spec.arithmetic.b
    return encode(round_to_grid(values, native), native), None
