"""The epilogue: clamping, rounding to 16 bits, and requantising to INT8."""

from dataclasses import replace

import numpy as np

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.epilogue import Epilogue
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format

from .codes import Array, decode, encode, round_to_grid
from .operands import Operands
from .pieces import pieces, piecewise


def attach(operands: Operands, epilogue: Epilogue | None) -> Operands:
    """The operands with this epilogue, if it suits them, and with its zero points folded into C."""
    if epilogue is None:
        return operands
    if not isinstance(epilogue, Epilogue):
        raise MacgridError(f"epilogue must be a macgrid.Epilogue, not {epilogue!r}")
    arithmetic, (_, n, k), c = operands.arithmetic, operands.mnk, operands.c
    epilogue.result(arithmetic)
    if operands.units is not None and epilogue != Epilogue(relu=epilogue.relu):
        raise MacgridError(
            "the sums of quantised floats are not in real units, so only relu suits them; quantise A and B first"
        )
    if epilogue.multiplier and len(epilogue.multiplier) not in (1, n):
        raise MacgridError(
            f"there are {len(epilogue.multiplier)} multipliers; give one, or one for each of {n} columns"
        )
    if epilogue.a_zero_point or epilogue.b_zero_point:
        if arithmetic.saturate:
            raise MacgridError("zero points cannot be folded into a sum that saturates")
        a_zero, b_zero = epilogue.a_zero_point, epilogue.b_zero_point
        row_share = b_zero * _line_sums(operands.a, arithmetic.a)[:, None]
        col_share = a_zero * _line_sums(operands.b.T, arithmetic.b) - k * a_zero * b_zero

        def folded(rows: slice, cols: slice) -> Array:
            sums = decode(operands.c[rows, cols], arithmetic.output) - row_share[rows] - col_share[cols]
            return encode(sums, arithmetic.output)

        c = piecewise(c.shape, c.dtype, folded)
    return replace(operands, c=c, epilogue=epilogue)


def _line_sums(words: Array, fmt: Format) -> Array:
    sums = np.zeros(len(words), np.int64)
    for rows, cols in pieces(words.shape):
        sums[rows] += decode(words[rows, cols], fmt).sum(axis=1)
    return sums


def fixed_point(multipliers: tuple[float, ...]) -> tuple[Array, Array]:
    """Each as M·2^(shift - 31), with M from 2^30 to 2^31 - 1, or both 0, as TensorFlow Lite Micro has them."""
    fraction, shift = np.frexp(np.array(multipliers))
    whole = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = whole == 2**31
    whole, shift = whole >> carry, shift + carry
    return np.where(shift < -31, 0, whole), np.where(shift < -31, 0, shift).astype(np.int64)


def bound_values(epilogue: Epilogue, arithmetic: Arithmetic) -> Array:
    """The bounds as the hardware holds them: within INT32, or rounded to the sums' format."""
    bounds, fmt = np.array(epilogue.bounds), arithmetic.output
    if not fmt.is_integer:
        return decode(encode(round_to_grid(bounds, fmt), fmt), fmt)
    result = epilogue.result(arithmetic)
    return np.asarray(bounds.clip(result.least, result.largest), np.int64)


def apply(words: Array, arithmetic: Arithmetic, epilogue: Epilogue) -> Array:
    """The words of D, from those of the sums."""
    values, result = decode(words, arithmetic.output), epilogue.result(arithmetic)
    if epilogue.multiplier:
        values = (requantized(values, *fixed_point(epilogue.multiplier)) + epilogue.zero_point).clip(-128, 127)
    if epilogue.bounds:
        low, high = bound_values(epilogue, arithmetic)
        # Here -0 counts as less than +0, and NaN as neither less nor more than anything.
        below = (values < low) | ((values == low) & np.signbit(values))
        above = (values > high) | ((values == high) & ~np.signbit(values))
        values = np.where(below, low, np.where(above, high, values))
    if result.is_integer:
        return encode(values, result)
    if epilogue.output:
        return encode(round_to_grid(values, result), result)
    return np.where(np.isnan(values), words, encode(values, result))


def requantized(sums: Array, multiplier: Array, shift: Array) -> Array:
    """sums · multiplier · 2^(shift - 31). With a positive shift it rounds only once, and ties go toward +Inf."""
    left = shift.clip(0)
    rounded_once = (sums * multiplier + (2**30 >> left)) >> (31 - left)
    return np.where(shift < 0, scaled_down(sums, multiplier, (-shift).clip(0)), rounded_once)


def scaled_down(values: Array, multiplier: Array, distance: Array) -> Array:
    """Two roundings: ties go toward +Inf in the multiplication by 2^-31, and away from zero in the shift."""
    scaled, divisor = (values * multiplier + 2**30) // 2**31, 1 << distance
    return np.asarray(np.sign(scaled) * ((np.abs(scaled) + divisor // 2) // divisor))
