"""The bytes that a `Matmul` writes."""

from collections.abc import Mapping

import numpy as np

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import SCALE_BYTES, WIDENING_SCALES, Factor, Matmul, Scales, Stored
from macgrid.spec.formats import Format

from ..codes import Array, decode, encode, round_to_grid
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
    if matmul.convert:
        sums = encode(round_to_grid(decode(sums, arithmetic.output), result), result)
    return to_octets(sums, result.stored_bits)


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
