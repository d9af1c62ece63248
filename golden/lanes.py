"""The bits that a vector lane gives."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.curves import FRACTION_BITS, OFFSET_BITS, SEGMENT_BITS, VALUE_BITS, Curve, parabolas
from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.lanes import NARROW_FORMATS, SHIFT_BITS, WORD_BITS, Operation, Rounding

from . import ieee
from .codes import Array, decode, encode, round_to_grid
from .epilogue import scaled_down

_FP32 = FORMATS["fp32"]
_FMA = Arithmetic(_FP32)
_INT32 = Format.named("int32")
_EXP2_RANGE = 256  # Beyond this, the result is Inf or 0 anyway.


def compute(operation: Operation, x: ArrayLike, y: ArrayLike = 0, z: ArrayLike = 0) -> Array:
    """The result's words, from operands' words that broadcast together."""
    operands = [np.asarray(words, np.uint32) for words in (x, y, z)]
    words = np.empty(np.broadcast(*operands).shape, np.uint32)
    words[...] = _compute(operation, *operands)
    return words


def _compute(operation: Operation, x: Array, y: Array, z: Array) -> Array:
    with np.errstate(all="ignore"):  # Inf and NaN are results here, not accidents.
        if operation == Operation.FMA and (plain := _sum_or_product(x, y, z)) is not None:
            return encode(plain, _FP32)
        if operation in _ON_FLOATS:
            return encode(_ON_FLOATS[operation](*(decode(words, _FP32) for words in (x, y, z))), _FP32)
        if operation in _FLOAT_COMPARISONS:
            return np.asarray(_FLOAT_COMPARISONS[operation](decode(x, _FP32), decode(y, _FP32)), np.uint32)
        if operation in _ON_INTEGERS:
            return encode(_ON_INTEGERS[operation](*(decode(words, _INT32) for words in (x, y, z))), _INT32)
        return np.asarray(_CONVERSIONS[operation](x, y), np.uint32)


def _sum_or_product(x: Array, y: Array, z: Array) -> Array | None:
    """Most multiply-adds are only one of the two, which the host's float32 rounds in the same way, and much sooner."""
    x, y, z = (words.view(np.float32) for words in (x, y, z))
    if y.ndim == 0 and abs(y) == 1:
        return np.asarray(x * y + z)
    return np.asarray(x * y) if z.ndim == 0 and z == 0 and np.signbit(z) else None


def _minimum(x: Array, y: Array) -> Array:
    """NumPy's, but that -0 is less than +0."""
    return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))


@cache
def _coefficients() -> Array:
    return np.array(parabolas()).T.copy()


def _interpolate(curve: ArrayLike, fraction: Array) -> Array:
    """The curve's value at a fraction from 0 to 1, which must have no more than `FRACTION_BITS`."""
    argument = np.ldexp(np.where((fraction > 0) & (fraction < np.inf), fraction, 0), FRACTION_BITS).astype(np.int64)
    segment, offset = argument >> OFFSET_BITS, argument & (1 << OFFSET_BITS) - 1
    constant, linear, quadratic = _coefficients().take(np.left_shift(curve, SEGMENT_BITS) + segment, axis=1)
    slope = linear + (quadratic * offset >> OFFSET_BITS)
    return np.asarray((constant + (slope * offset >> OFFSET_BITS)) / 2**VALUE_BITS)


def _split(x: Array) -> tuple[Array, Array]:
    """The f and e for which |x| = (1 + f) · 2^e."""
    significand, exponent = np.frexp(np.abs(x))
    return 2 * significand - 1, exponent - 1


def _is_ordinary(x: Array) -> Array:
    return np.asarray(np.isfinite(x) & (x != 0))


def _exp2(x: Array) -> Array:
    within = np.abs(x) < _EXP2_RANGE
    argument = np.trunc(np.where(within, x, 0) * 2**FRACTION_BITS) / 2**FRACTION_BITS
    whole = np.floor(argument)
    fraction = argument - whole
    return np.where(within, np.ldexp(_interpolate(Curve.EXP2, fraction), whole.astype(np.int32)), np.exp2(x))


def _log2(x: Array) -> Array:
    fraction, exponent = _split(x)
    return np.where(_is_ordinary(x) & (x > 0), exponent + _interpolate(Curve.LOG2, fraction), np.log2(x))


def _reciprocal(x: Array) -> Array:
    fraction, exponent = _split(x)
    magnitude = np.ldexp(_interpolate(Curve.RECIPROCAL, fraction), -exponent)
    return np.where(_is_ordinary(x), np.copysign(magnitude, x), 1 / x)


def _rsqrt(x: Array) -> Array:
    fraction, exponent = _split(x)
    curve = np.where(exponent % 2, Curve.RSQRT_ODD, Curve.RSQRT_EVEN)
    return np.where(
        _is_ordinary(x) & (x > 0), np.ldexp(_interpolate(curve, fraction), -(exponent // 2)), 1 / np.sqrt(x)
    )


def _to_int(x: Array, y: Array) -> Array:
    values = np.nan_to_num(decode(x, _FP32)).clip(_INT32.least, _INT32.largest)
    rounded = {
        Rounding.NEAREST_EVEN: np.rint,
        Rounding.TOWARD_ZERO: np.trunc,
        Rounding.DOWN: np.floor,
        Rounding.UP: np.ceil,
    }
    return encode(np.choose(y % len(Rounding), [rounded[each](values) for each in Rounding]), _INT32)


def _widen(x: Array, fmt: Format) -> Array:
    return encode(decode(x % 2**fmt.bits, fmt), _FP32)


def _narrow(x: Array, fmt: Format) -> Array:
    values = decode(x, _FP32)
    within = values if fmt.specials == "ieee" else values.clip(fmt.least, fmt.largest)
    return encode(round_to_grid(within, fmt), fmt)


def _by_format(convert: Callable[[Array, Format], Array], x: Array, y: Array) -> Array:
    picks = y % len(NARROW_FORMATS)
    if picks.ndim == 0:
        return convert(x, NARROW_FORMATS[picks])
    return np.asarray(np.choose(picks, [convert(x, fmt) for fmt in NARROW_FORMATS]))


_ON_FLOATS: dict[Operation, Callable[[Array, Array, Array], Array]] = {
    Operation.FMA: lambda x, y, z: ieee.add(x * y, z, _FMA),
    Operation.MIN: lambda x, y, _: _minimum(x, y),
    Operation.MAX: lambda x, y, _: -_minimum(-x, -y),
    Operation.EXP2: lambda x, _y, _z: _exp2(x),
    Operation.LOG2: lambda x, _y, _z: _log2(x),
    Operation.RECIPROCAL: lambda x, _y, _z: _reciprocal(x),
    Operation.RSQRT: lambda x, _y, _z: _rsqrt(x),
}
_FLOAT_COMPARISONS: dict[Operation, Callable[[Array, Array], Array]] = {
    Operation.LESS: np.less,
    Operation.LESS_OR_EQUAL: np.less_equal,
    Operation.EQUAL: np.equal,
}
_ON_INTEGERS: dict[Operation, Callable[[Array, Array, Array], Array]] = {
    Operation.INT_MULTIPLY_ADD: lambda x, y, z: x * y + z,
    Operation.INT_MIN: lambda x, y, _: np.minimum(x, y),
    Operation.INT_MAX: lambda x, y, _: np.maximum(x, y),
    Operation.INT_LESS: lambda x, y, _: x < y,
    Operation.INT_EQUAL: lambda x, y, _: x == y,
    Operation.AND: lambda x, y, _: x & y,
    Operation.OR: lambda x, y, _: x | y,
    Operation.XOR: lambda x, y, _: x ^ y,
    Operation.SHIFT_LEFT: lambda x, y, _: x << y % WORD_BITS,
    Operation.SHIFT_RIGHT: lambda x, y, _: x >> y % WORD_BITS,
    Operation.SELECT: lambda x, y, z: np.where(x != 0, y, z),
    Operation.CLAMP: lambda x, y, z: np.where(x < y, y, np.minimum(x, z)),
    Operation.RESCALE: lambda x, y, z: scaled_down(x, y, z % WORD_BITS) + (z >> SHIFT_BITS),
}
_CONVERSIONS: dict[Operation, Callable[[Array, Array], Array]] = {
    Operation.TO_FLOAT: lambda x, _: encode(decode(x, _INT32).astype(np.float64), _FP32),
    Operation.TO_INT: _to_int,
    Operation.WIDEN: partial(_by_format, _widen),
    Operation.NARROW: partial(_by_format, _narrow),
}
