"""Between real values and the bits of a format. Every value of every format is exact in float64."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from macgrid.spec.formats import FORMATS, Format

Array = NDArray[Any]

PIECE_SIZE = 1 << 16
"""The elements that are widened at a time."""

_WORTH_A_TABLE = 1 << 10
_FP32 = FORMATS["fp32"]  # Most sums are in it, and NumPy converts it many times sooner than the general way.
_BF16 = FORMATS["bf16"]


def decode(codes: Array, fmt: Format) -> Array:
    """The values of these words: int64 for an integer format, float64 for the rest."""
    if fmt == _FP32:
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN makes it quiet.
            return np.asarray(codes, np.uint32).view(np.float32).astype(np.float64)
    return _all_values(fmt).take(codes) if fmt.bits <= 16 and codes.size > _WORTH_A_TABLE else _decode(codes, fmt)


@cache
def _all_values(fmt: Format) -> Array:
    return _decode(np.arange(1 << fmt.bits), fmt)


def _decode(codes: Array, fmt: Format) -> Array:
    codes = codes.astype(np.int64)
    sign: Array = codes >> (fmt.bits - 1)
    if fmt.is_integer:
        return np.where(sign & fmt.signed, codes - (1 << fmt.bits), codes)
    if fmt.is_power_of_two:
        return np.where(codes == 0xFF, np.nan, np.ldexp(1.0, codes.astype(np.int32) - fmt.bias))
    one, top_field = 1 << fmt.fraction_bits, (1 << fmt.exponent_bits) - 1
    field, fraction = np.divmod(codes >> fmt.ignored_bits & (top_field + 1) * one - 1, one)
    significand = np.where(field == 0, fraction, fraction + one).astype(np.float64)
    values: Array = np.ldexp(significand, (np.maximum(field, 1) - fmt.bias - fmt.fraction_bits).astype(np.int32))
    if fmt.specials == "ieee":
        values = np.where(field == top_field, np.where(fraction == 0, np.inf, np.nan), values)
    elif fmt.specials == "nan":
        values = np.where((field == top_field) & (fraction == one - 1), np.nan, values)
    elif fmt.specials == "fnuz":
        values = np.where((sign == 1) & (values == 0), np.nan, values)
    return np.where(sign == 1, -values, values)


def exponents(values: Array, fmt: Format) -> Array:
    """The exponent that each finite, non-zero value has in the format. Subnormals have the least normal one."""
    return np.asarray(np.maximum(np.frexp(values)[1] - 1, fmt.min_exponent))


def round_to_grid(values: Array, fmt: Format, rounding: str = "nearest_even", bits: int | None = None) -> Array:
    """Round to `bits` of fraction, by default the format's own. The result may exceed the format's largest value."""
    unit = exponents(values, fmt) - (fmt.fraction_bits if bits is None else bits)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.ldexp(_TO_INTEGER[rounding](np.ldexp(values, -unit)), unit))


_TO_INTEGER: dict[str, Any] = {
    "nearest_even": np.rint,
    "nearest_away": lambda x: np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
    "toward_zero": np.trunc,
    "up": np.ceil,
    "down": np.floor,
}


def encode(values: Array, fmt: Format, *, nan_is_ones: bool = False) -> Array:
    """The words for these values. Integers wrap. Floats must lie on the format's grid.

    Past the largest value comes Inf, or NaN where the format has no Inf, or the largest value where it has neither.
    """
    if fmt.is_integer:
        return np.asarray(values.astype(np.int64) & (1 << fmt.bits) - 1).astype(fmt.code_dtype)
    if fmt.is_power_of_two:
        return np.where(np.isfinite(values), exponents(values, fmt) + fmt.bias, 0xFF).astype(fmt.code_dtype)
    all_ones = (1 << fmt.exponent_bits + fmt.fraction_bits) - 1
    infinity = all_ones >> fmt.fraction_bits << fmt.fraction_bits
    too_large, nan = (infinity, infinity | 1 << fmt.fraction_bits - 1) if fmt.specials == "ieee" else (all_ones,) * 2
    nan = all_ones if nan_is_ones else nan
    if fmt.specials == "fnuz":
        nan = all_ones + 1
        values = np.where(np.abs(values) > fmt.largest, np.nan, values + 0.0)  # Adding +0 turns -0 into it.
    if fmt == _FP32:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(np.isnan(values), np.uint32(nan), np.asarray(values, np.float32).view(np.uint32))
    if fmt == _BF16:  # On its grid, that is the upper half of an FP32.
        return (encode(values, _FP32, nan_is_ones=nan_is_ones) >> 16).astype(np.uint16)

    in_range = np.abs(values) <= fmt.largest
    magnitudes = np.where(in_range, np.abs(values), 0)
    exponent = np.where(magnitudes == 0, fmt.min_exponent, exponents(magnitudes, fmt))
    # A normal significand's leading one carries into the exponent field.
    significand = np.ldexp(magnitudes, fmt.fraction_bits - exponent).astype(np.int64)
    codes = ((exponent - fmt.min_exponent).astype(np.int64) << fmt.fraction_bits) + significand
    codes = np.where(in_range, codes, too_large) + np.signbit(values) * (all_ones + 1)
    return (np.where(np.isnan(values), nan, codes) << fmt.ignored_bits).astype(fmt.code_dtype)


def to_array(codes: Array, fmt: Format) -> Array:
    """These words as an array of the format's dtype."""
    if fmt.native_name:
        return np.ascontiguousarray(codes, fmt.code_dtype).view(fmt.dtype)
    if fmt.is_integer:
        values = np.ascontiguousarray(codes, fmt.code_dtype).view(fmt.dtype)
        if spare := 8 * values.itemsize - fmt.bits:  # Extend the sign.
            values = values << spare
            values >>= spare
        return values
    values = np.empty(codes.shape, fmt.dtype)
    flat_codes, flat_values = codes.reshape(-1), values.reshape(-1)
    for start in range(0, codes.size, PIECE_SIZE):
        flat_values[start : start + PIECE_SIZE] = decode(flat_codes[start : start + PIECE_SIZE], fmt)
    return values


def show_word(word: Any, fmt: Format) -> str:
    return f"0x{int(word):0{-(-fmt.bits // 4)}X} ({decode(np.asarray(word), fmt).item()})"
