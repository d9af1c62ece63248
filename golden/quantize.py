"""Quantisers: from float operands to integers, into a narrow float's range, or to blocks that share a scale.

Each takes the `Lines` of A and of B, and C as an M×N view in real units, and chooses the lines' scales.
"""

import math

import numpy as np

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import warn
from macgrid.spec.formats import Format

from .arrays import as_float64, holds_floats, is_native
from .codes import Array, decode, encode, round_to_grid
from .pieces import compact, pieces, piecewise
from .scales import NO_SCALE, Lines, Units, bits_of, least_bits, make_room, warn_of_lines

_INTEGER_SHARE = 0.95  # Of an integer sum's range is planned for, as rounding may raise a sum.
_C_SHARE = 0.25  # Of a float sum's range is for C.
_PRODUCT_SHARE = 0.5  # And this for the products.
_UNDERFLOW_MARGIN = 8  # Bits: sums of random signs are well below their bound.


def to_integers(a: Lines, b: Lines, c: Array, arithmetic: Arithmetic, per_tensor: bool) -> tuple[Array, Array, Array]:
    """The words of A, of B transposed and of C, which takes up the zero points that unsigned formats need."""
    output, sides, formats = arithmetic.output, (a, b), (arithmetic.a, arithmetic.b)
    middles = [_zero_point(side.values, fmt) for side, fmt in zip(sides, formats, strict=True)]
    widest = []
    for side, fmt, middle, addends in zip(sides, formats, middles, (c, c.T), strict=True):
        if holds_floats(side.values):
            steps = fmt.largest - middle
            fraction, side.exponent = np.frexp(_peaks(side, addends, 0.5 / steps) if per_tensor else side.peak)
            side.fraction = np.where(fraction > 0, fraction, 1) / steps
        widest.append(side.scale_bits.max(initial=-np.inf, where=side.live))
        side.exponent[~side.live & _carries_c(addends)] = NO_SCALE
    if not output.signed and any((compact(values) < 0).any() for values in (a.values, b.values, c)):
        warn(f"the operands have negative values, and any negative result is lost in {output.name}; use signed sums")

    limit = math.log2(_INTEGER_SHARE * output.largest)
    drowned = [np.zeros(len(side.values)) for side in sides]
    while True:
        _share_range(a, b, limit, per_tensor)
        drowned = [old + new for old, new in zip(drowned, make_room(a, b, c, limit, integers=True), strict=True)]
        a_side, b_side = (_Rounded(*each, arithmetic.saturate) for each in zip(sides, formats, middles, strict=True))
        c_words, reach = _integer_addends(a_side, b_side, c, Units.of(a, b), output)
        if reach <= output.largest:
            break
        limit -= max(math.log2(reach / output.largest) / 2, 0.1)  # Rounding, or a zero point, took more than planned.

    for side, finest, bits in zip(sides, widest, drowned, strict=True):
        if a.live.any() and b.live.any():
            loss = np.where(side.live, np.maximum(side.scale_bits - finest, bits), 0)
            times = f"{2 ** loss.max():.3g}" if loss.max() < 1000 else "over 1e300"
            warn_of_lines(side, loss > 1, f"was quantised up to {times} times as coarsely, to fit {output.name} sums")
    _warn_of_lost_c(a, b, c, c_bits=3, output=output)
    return a_side.words, b_side.words, c_words


def _zero_point(values: Array, fmt: Format) -> int:
    """The integer that stands for zero."""
    needed = holds_floats(values) and not fmt.signed and (values < 0).any()
    return 1 << fmt.bits - 1 if needed else 0


def _carries_c(addends: Array) -> Array:
    return np.asarray(compact(addends).any(axis=1))


def _peaks(lines: Lines, addends: Array, vanishing: float) -> Array:
    """The tensor's peak for each line. A line that would vanish, and leave its C alone in D, keeps its own."""
    peak = lines.peak.max()
    return np.where(lines.live & (lines.peak < vanishing * peak) & _carries_c(addends), lines.peak, peak)


def _share_range(a: Lines, b: Lines, limit: float, per_tensor: bool) -> None:
    """Coarsen A and B so that their products fit. Equal loads have equal noise, so each side gets half the bits."""
    heaviest = [side.load.max() for side in (a, b)]
    for side, other, other_load in ((a, b, heaviest[1]), (b, a, heaviest[0])):
        if holds_floats(side.values) and other.live.any():
            taken = min(other_load, limit / 2) if holds_floats(other.values) else other_load
            excess = np.maximum(side.load - (limit - taken), 0)
            side.coarsen(np.full_like(excess, excess.max()) if per_tensor else excess)


class _Rounded:
    """One side's words, and each line's zero point, its sum without that, and a bound on its norm."""

    def __init__(self, lines: Lines, fmt: Format, middle: int, saturates: bool) -> None:
        count, self.length = lines.values.shape
        self.zero = np.broadcast_to(np.int64(middle), count)
        if saturates:  # The zero points' share must fit the sums too, where it would otherwise wrap and cancel.
            peak = np.ldexp(lines.peak, -lines.exponent) / lines.fraction
            self.zero = np.minimum(np.rint(peak).astype(np.int64), middle)
        self.words = np.empty(lines.values.shape, fmt.code_dtype)
        self.total, squares = np.zeros(count, np.int64), np.zeros(count)
        for rows, cols in pieces(lines.values.shape):
            steps = np.rint(lines.scaled(rows, cols))
            self.words[rows, cols] = encode(steps + self.zero[rows, None], fmt)
            self.total[rows] += steps.astype(np.int64).sum(axis=1)
            squares[rows] += np.square(steps).sum(axis=1)
        self.norm = np.sqrt(squares)
        if saturates:
            self.norm += self.zero * math.sqrt(self.length)


def _integer_addends(a: _Rounded, b: _Rounded, c: Array, units: Units, output: Format) -> tuple[Array, float]:
    """The words of C, and a bound on the sums."""
    if not (compact(c).any() or a.zero.any() or b.zero.any()):
        return np.zeros((1, 1), output.code_dtype), float(a.norm.max() * b.norm.max())
    words, reach = np.empty(c.shape, output.code_dtype), 0.0
    for rows, cols in pieces(c.shape):
        steps = np.rint(units.from_real(c[rows, cols], rows, cols))
        a_zero, b_zero = a.zero[rows, None], b.zero[cols]
        offsets = b_zero * a.total[rows, None] + a_zero * b.total[cols] + a_zero * b_zero * a.length
        words[rows, cols] = encode(steps.astype(np.int64) - offsets, output)
        reach = max(reach, (np.abs(steps) + a.norm[rows, None] * b.norm[cols]).max())
    return words, reach


def scale_to_range(a: Lines, b: Lines, c: Array, arithmetic: Arithmetic, per_tensor: bool) -> None:
    """Scale by powers of two, as far up as the formats hold the lines and no sum can overflow.

    An operand that is already in its format, or is integers, moves only for a C that would overflow.
    """
    limit = math.log2(_PRODUCT_SHARE * arithmetic.output.largest)
    sides, formats = (a, b), (arithmetic.a, arithmetic.b)
    free = [holds_floats(x.values) and not is_native(x.values, fmt) for x, fmt in zip(sides, formats, strict=True)]
    for index, (side, fmt, addends) in enumerate(zip(sides, formats, (c, c.T), strict=True)):
        if not (free[index] and side.live.any()):
            continue
        taken = limit / 2 if free[1 - index] else max(limit / 2, sides[1 - index].load.max())
        fraction, exponent = np.frexp(side.peak)
        for_format = exponent + np.frexp(fraction / fmt.largest)[1]
        shifts = np.maximum(for_format, np.floor(side.norm_bits - (limit - taken)) + 1)
        shared = shifts.max(initial=-np.inf, where=side.live)
        if per_tensor:
            vanishes = bits_of(side.peak) - shared < fmt.min_exponent - fmt.fraction_bits - 1
            shifts = np.where(side.live & vanishes & _carries_c(addends), shifts, shared)
        side.exponent = shifts.astype(np.int32)
    _fit_float_c(a, b, c, arithmetic, [fmt.min_exponent for fmt in formats])


def scale_for_blocks(a: Lines, b: Lines, c: Array, arithmetic: Arithmetic) -> None:
    """Give the movable sides NVFP4's scale per tensor, and move the lines that block scales or sums cannot reach."""
    scale, output, sides, formats = arithmetic.scale, arithmetic.output, (a, b), (arithmetic.a, arithmetic.b)
    assert scale is not None
    floors = [fmt.max_exponent + scale.min_exponent for fmt in formats]
    for side, fmt, floor in zip(sides, formats, floors, strict=True):
        if not (side.movable and side.live.any()):
            continue
        top = math.log2(fmt.largest * scale.largest)
        if scale.is_power_of_two:
            peak = bits_of(side.peak)
            _move(side, (peak >= top) | (peak < floor + _UNDERFLOW_MARGIN), peak)
        else:  # The tensor's scale, of FP32's precision, spends the block scales' whole range.
            fraction, exponent = np.frexp(side.peak.max())
            side.fraction[:] = np.float32(fraction / fmt.largest / scale.largest)
            side.exponent[:] = exponent
            peak = bits_of(side.peak) - side.scale_bits
            _move(side, peak < min(floor + 3, top - 2), peak - top)

    highest = math.log2(_PRODUCT_SHARE * output.largest)
    lowest = output.min_exponent + _UNDERFLOW_MARGIN
    if a.live.any() and b.live.any():
        loads = [side.load[side.live] for side in sides]
        if loads[0].max() + loads[1].max() > highest or loads[0].min() + loads[1].min() < lowest:
            for side, other, other_load in ((a, b, loads[1]), (b, a, loads[0])):
                if side.movable:
                    most = highest / 2 if other.movable else highest - other_load.max()
                    least = lowest / 2 if other.movable else lowest - other_load.min()
                    outside = (side.load > most) | (side.load < least)
                    _move(side, outside, side.load - min(most, max(least + 1, 4)))
    _fit_float_c(a, b, c, arithmetic, floors)


def _move(lines: Lines, chosen: Array, bits: Array) -> None:
    lines.coarsen(np.where(chosen & lines.live, np.ceil(bits), 0))


def _fit_float_c(a: Lines, b: Lines, c: Array, arithmetic: Arithmetic, floors: list[int]) -> None:
    """Keep C within the sums' range. A scaled peak below its side's floor has lost precision."""
    output = arithmetic.output
    least = least_bits(c)
    if least == np.inf:
        return
    underflows = least - a.scale_bits.max() - b.scale_bits.max() < output.min_exponent
    for side, addends in ((a, c), (b, c.T)):
        if underflows and side.movable:  # A line of zeros may take whatever scale suits its C.
            side.exponent[~side.live & _carries_c(addends)] = NO_SCALE
    drowned = make_room(a, b, c, math.log2(_C_SHARE * output.largest), integers=False)
    for side, other, bits, floor in zip((a, b), (b, a), drowned, floors, strict=True):
        faint_values = bits_of(side.peak) - side.scale_bits < floor + 1
        faint_sums = side.load + other.load.max() < output.min_exponent
        harmed = (faint_values | faint_sums) & (bits > 2)
        warn_of_lines(side, harmed, f"lost precision, as it was scaled down for C to fit {output.name}")
    _warn_of_lost_c(a, b, c, c_bits=output.min_exponent - output.fraction_bits + 3, output=output)


def _warn_of_lost_c(a: Lines, b: Lines, c: Array, c_bits: int, output: Format) -> None:
    """Of elements where C outweighs the products, and yet is scaled to less than `c_bits`."""
    a_scale, b_scale = a.scale_bits, b.scale_bits
    if least_bits(c) - a_scale.max() - b_scale.max() >= c_bits:
        return
    count = 0
    for rows, cols in pieces(c.shape):
        bits = bits_of(compact(c[rows, cols]))
        outweighs = bits > a.norm_bits[rows, None] + b.norm_bits[cols]
        count += int(np.count_nonzero(outweighs & (bits - a_scale[rows, None] - b_scale[cols] < c_bits)))
    if count:
        warn(f"{count:,} of the values in C lose precision in {output.name}: their row or column has far larger ones")


def float_addends(c: Array, units: Units, output: Format) -> Array:
    """The words of a C that its lines have made room for."""
    if not compact(c).any():
        return encode(as_float64(compact(c)), output)

    def piece(rows: slice, cols: slice) -> Array:
        return encode(round_to_grid(units.from_real(c[rows, cols], rows, cols), output), output)

    return piecewise(c.shape, output.code_dtype, piece)


def to_blocks(lines: Lines, fmt: Format, scale: Format, block: int, ceil: bool) -> tuple[Array, Array]:
    """The words of the elements, and of a scale per `block` along each line.

    A power of two follows OCP's microscaling, which may clamp a block's largest element, or with `ceil`, NVIDIA's
    libraries, which never do. Any other scale follows NVFP4.
    """
    count, length = lines.values.shape
    words = np.empty((count, length), fmt.code_dtype)
    scale_words = np.empty((count, -(-length // block)), scale.code_dtype)
    for rows, cols in pieces(words.shape, block):
        values = np.ldexp(as_float64(lines.values[rows, cols]), -lines.exponent[rows, None])
        whole = lines.fraction[rows, None]
        peaks = np.maximum.reduceat(np.abs(values), np.arange(0, values.shape[1], block), axis=1)
        if scale.is_power_of_two:
            exponent = np.frexp(peaks)[1] - 1 - fmt.max_exponent
            if ceil:
                exponent = np.where(peaks > np.ldexp(fmt.largest, exponent), exponent + 1, exponent)
            exponent = np.where(peaks == 0, scale.min_exponent, exponent)
            scales = np.ldexp(1.0, exponent.clip(scale.min_exponent, scale.max_exponent))
        else:
            scales = round_to_grid(np.minimum(peaks / fmt.largest / whole, scale.largest), scale)
        steps = (scales * whole).repeat(block, axis=1)[:, : values.shape[1]]
        elements = np.divide(values, steps, out=np.zeros_like(values), where=steps > 0).clip(fmt.least, fmt.largest)
        words[rows, cols] = encode(round_to_grid(elements, fmt), fmt)
        scale_words[rows, cols.start // block : -(-cols.stop // block)] = encode(scales, scale)
    return words, scale_words


def block_values(words: Array, scale_words: Array, fmt: Format, scale: Format, block: int) -> Array:
    """The real values of lines that came with their block scales."""

    def piece(rows: slice, cols: slice) -> Array:
        scales = decode(scale_words[rows, np.arange(cols.start, cols.stop) // block], scale)
        with np.errstate(invalid="ignore"):
            return np.asarray(decode(words[rows, cols], fmt) * scales)

    return piecewise(words.shape, np.float64, piece)
