"""Between the words of any format and what lanes compute on: FP32 for a float, and INT32 for an integer."""

from functools import cache

from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.lanes import NARROW_FORMATS, WORD_BITS, Operation

from .expressions import Expression, Operand, apply
from .functions import absolute, multiply

FP32 = FORMATS["fp32"]
BF16 = FORMATS["bf16"]
INT32 = Format.named("int32")
INT8 = Format.named("int8")
BYTE = Format.named("uint8")


def word_format(is_float: bool) -> Format:
    return FP32 if is_float else INT32


def loads_signed(fmt: Format) -> bool:
    """Whether a stream's load extends the sign of this format's words."""
    return fmt.is_integer and fmt.signed and fmt.bits == fmt.stored_bits < WORD_BITS


@cache
def decoded(word: Expression, fmt: Format) -> Expression:
    """A format that lanes cannot widen is read as if it had no Inf and no NaN, unless it has FP32's range."""
    if fmt in NARROW_FORMATS:
        return apply(Operation.WIDEN, word, NARROW_FORMATS.index(fmt))
    spare_bits = WORD_BITS - fmt.bits
    if not spare_bits or (fmt.is_integer and not fmt.signed):
        return word
    if fmt.is_power_of_two:
        return apply(Operation.SHIFT_LEFT, word, FP32.fraction_bits)
    at_top = apply(Operation.SHIFT_LEFT, word, spare_bits)
    if fmt.is_integer:
        return apply(Operation.SHIFT_RIGHT, at_top, spare_bits)
    extra_exponent_bits = FP32.exponent_bits - fmt.exponent_bits
    sign_copies = ((1 << extra_exponent_bits) - 1) << (FP32.fraction_bits + fmt.exponent_bits)
    in_place = apply(Operation.AND, apply(Operation.SHIFT_RIGHT, at_top, extra_exponent_bits), ~sign_copies)
    return multiply(in_place, 2.0 ** (FP32.bias - fmt.bias))


@cache
def encoded(value: Expression, fmt: Format) -> Expression:
    """An integer wraps, and E8M0 keeps the exponent alone. Another float that lanes cannot narrow saturates."""
    if fmt in NARROW_FORMATS:
        return apply(Operation.NARROW, value, NARROW_FORMATS.index(fmt))
    if fmt.is_integer or fmt == FP32:
        return value
    if fmt.is_power_of_two:
        return apply(Operation.SHIFT_RIGHT, value, FP32.fraction_bits)
    # With the format's bias, even its subnormals are FP32's, and what is left is to round an integer.
    magnitude = multiply(apply(Operation.MIN, absolute(value), fmt.largest), 2.0 ** (fmt.bias - FP32.bias))
    code = _shifted_to_nearest_even(magnitude, FP32.fraction_bits - fmt.fraction_bits)
    sign = apply(Operation.AND, apply(Operation.SHIFT_RIGHT, value, WORD_BITS - 1), 1 << (fmt.bits - 1))
    if fmt.specials == "fnuz":  # Its -0 would be NaN.
        sign = apply(Operation.SELECT, code, sign, 0)
    return apply(Operation.INT_MULTIPLY_ADD, code, 1 << fmt.ignored_bits, sign)


def _shifted_to_nearest_even(number: Operand, distance: int) -> Expression:
    is_odd = apply(Operation.AND, apply(Operation.SHIFT_RIGHT, number, distance), int(distance > 0))
    nearly_half = apply(Operation.INT_MULTIPLY_ADD, is_odd, 1, max(0, (1 << distance) // 2 - 1))
    return apply(Operation.SHIFT_RIGHT, apply(Operation.INT_MULTIPLY_ADD, number, 1, nearly_half), distance)
