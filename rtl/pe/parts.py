"""The parts of a floating-point datapath: unpack, multiply, align, normalise and round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import mul

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.utils import ceil_log2

from macgrid.spec.arithmetic import KEPT, PLUS_ZERO, Arithmetic
from macgrid.spec.formats import Format

from ..logic import select
from .inputs import Inputs
from .pipeline import Pipeline

ROUND_STEPS = (("count", 5), ("normalize", 7), ("round", 6))


@dataclass(frozen=True)
class Raw:
    """An unpacked floating-point number, which need not be normalised.

    Attributes
    ----------
    exponent : unbiased. The significand's top bit is worth 2^exponent, whether it is set or not.
    zero, inf, nan : flags. Under `inf` or `nan`, the exponent and the significand mean nothing.
    low, high : the least and the greatest value that the exponent can have. They size its signals.
    """

    sign: Value
    exponent: Value
    significand: Value
    zero: Value
    inf: Value
    nan: Value
    low: int
    high: int

    def with_exponent(self, pipe: Pipeline, name: str, exponent: Value, low: int, high: int) -> "Raw":
        """A copy with another exponent, in a signal of no more bits than it needs."""
        signed_range = range(min(low, -1), high + 1)
        return replace(self, exponent=pipe.wire(f"{name}_exponent", exponent, signed_range), low=low, high=high)


def unpack(pipe: Pipeline, name: str, word: Value, fmt: Format) -> Raw:
    """Decode a word. A subnormal keeps its leading zeros."""
    used_bits = word[fmt.ignored_bits :]
    fraction = used_bits[: fmt.fraction_bits]
    exponent_field = used_bits[fmt.fraction_bits :][: fmt.exponent_bits]

    if fmt.specials == "ieee":
        inf = exponent_field.all() & ~fraction.any()
        nan = exponent_field.all() & fraction.any()
    elif fmt.specials == "nan":
        inf = Const(0)
        nan = Cat(fraction, exponent_field).all()
    elif fmt.specials == "fnuz":
        inf = Const(0)
        nan = word[fmt.bits - 1] & ~Cat(fraction, exponent_field).any()
    else:
        inf = Const(0)
        nan = Const(0)

    if fmt.is_power_of_two:
        sign = Const(0)
        biased_exponent = exponent_field
        significand = Const(1)
        zero = Const(0)
    else:
        is_normal = pipe.wire(f"{name}_normal", exponent_field.any())
        sign = word[fmt.bits - 1]
        biased_exponent = exponent_field | ~is_normal  # A subnormal's field is 0, and counts as 1.
        significand = Cat(fraction, is_normal)
        zero = ~Cat(fraction, exponent_field).any()

    biased = Raw(sign, biased_exponent, significand, zero, inf, nan, low=0, high=0)
    return biased.with_exponent(pipe, name, biased_exponent - fmt.bias, fmt.min_exponent, fmt.max_exponent)


def flushed(x: Raw, how: str) -> Raw:
    """Of a number that was just unpacked."""
    if how == KEPT:
        return x
    is_normal = x.significand[-1]
    sign = x.sign & is_normal if how == PLUS_ZERO else x.sign
    return replace(x, sign=sign, significand=Mux(is_normal, x.significand, 0), zero=~is_normal)


def unpack_addend(pipe: Pipeline, word: Value, arithmetic: Arithmetic) -> Raw:
    return flushed(unpack(pipe, "c", word, arithmetic.output), arithmetic.addend_flush)


def unpack_lane(pipe: Pipeline, inputs: Inputs, side: str, lane: int) -> Raw:
    """One lane of the PE's "a" or "b", in the format that the mode selects."""
    word = getattr(inputs, side)
    by_mode = {}
    for number, arithmetic in inputs.modes.items():
        fmt = getattr(arithmetic, side)
        own_word = word.word_select(lane, fmt.bits)
        by_mode[number] = flushed(unpack(pipe, f"{side}{lane}", own_word, fmt), arithmetic.flush_inputs)
    width = max(len(raw.significand) for raw in by_mode.values())

    def selected(field_of: Callable[[Raw], Value]) -> Value:
        return select(inputs.mode, {number: field_of(raw) for number, raw in by_mode.items()})

    return Raw(
        sign=selected(lambda raw: raw.sign),
        exponent=selected(lambda raw: raw.exponent),
        significand=selected(lambda raw: top_bits(raw.significand, width)),
        zero=selected(lambda raw: raw.zero),
        inf=selected(lambda raw: raw.inf),
        nan=selected(lambda raw: raw.nan),
        low=min(raw.low for raw in by_mode.values()),
        high=max(raw.high for raw in by_mode.values()),
    )


def multiply(pipe: Pipeline, name: str, a: Raw, b: Raw, times: Callable[[Value, Value], Value] = mul) -> Raw:
    """The exact product, not normalised. Significands below 2 give one below 4, so the top bit is a place higher."""
    product = replace(
        a,
        sign=a.sign ^ b.sign,
        significand=pipe.wire(name, times(a.significand, b.significand)),
        zero=a.zero | b.zero,
        inf=a.inf | b.inf,
        nan=a.nan | b.nan | (a.inf & b.zero) | (a.zero & b.inf),
    )
    return product.with_exponent(pipe, name, a.exponent + b.exponent + 1, a.low + b.low + 1, a.high + b.high + 1)


def specials_of_sum(terms: Sequence[Raw]) -> tuple[Value, Value, Value]:
    """Whether the sum of the terms is NaN, whether else it is infinite, and that infinity's sign."""
    any_plus_inf = Cat(term.inf & ~term.sign for term in terms).any()
    any_minus_inf = Cat(term.inf & term.sign for term in terms).any()
    any_nan = Cat(term.nan for term in terms).any()
    nan = any_nan | (any_plus_inf & any_minus_inf)
    inf = any_plus_inf | any_minus_inf
    return nan, inf, any_minus_inf


def top_bits(value: Value, width: int) -> Value:
    """The value's top bits, with zeros below where it has fewer than `width`."""
    if len(value) < width:
        return Cat(Const(0, width - len(value)), value)
    return value[len(value) - width :]


def saturated(distance: Value, width: int) -> Value:
    """A distance to shift `width` bits by, with all its bits that mean "too far" made into one."""
    near_bits = ceil_log2(width)
    if len(distance) <= near_bits:
        return distance
    too_far = distance[near_bits:].any()
    return Cat(distance[:near_bits], too_far)


def align(pipe: Pipeline, name: str, value: Value, distance: Value) -> tuple[Value, Value]:
    """Shift right by an unsigned distance of any width. Also returns the sticky bit: whether a one was shifted out."""
    width = len(value)
    near_distance = distance[: ceil_log2(width)]
    too_far = pipe.wire(f"{name}_far", distance[len(near_distance) :].any())
    shifted = pipe.wire(name, Mux(too_far, 0, value >> near_distance))

    all_ones = -1
    kept_mask = (Const(all_ones, width) << near_distance)[:width]
    lost_mask = Mux(too_far, all_ones, ~kept_mask)[:width]
    sticky = (value & lost_mask).any()
    return shifted, sticky


def leading_zeros(pipe: Pipeline, name: str, value: Value) -> Value:
    """A binary search for the leading one. The count means nothing for a value of zero."""
    rest = top_bits(value, 1 << ceil_log2(len(value)))  # The part in which the leading one lies.
    count_bits: list[Value] = []  # They are found from the most significant down.
    while len(rest) > 1:
        half = len(rest) // 2
        top_is_clear = pipe.wire(f"{name}_top{half}_clear", ~rest[half:].any())
        rest = pipe.wire(f"{name}_rest{half}", Mux(top_is_clear, rest[:half], rest[half:]))
        count_bits.append(top_is_clear)
    return pipe.wire(f"{name}_zeros", Cat(reversed(count_bits)))


def normalize(pipe: Pipeline, name: str, x: Raw, limit: int | None = None) -> Raw:
    """Shift the leading one to the top, or up by `limit` places if that is less."""
    width = len(x.significand)
    longest_shift = width - 1
    if limit is not None:
        longest_shift = min(longest_shift, limit)
    if longest_shift == 0:
        return x
    stop_bit = 1 << (width - 1 - longest_shift)  # A one here ends the count at `longest_shift`.
    shift = leading_zeros(pipe, name, x.significand | stop_bit)
    shifted = replace(x, significand=pipe.wire(f"{name}_normalized", x.significand << shift, width))
    return shifted.with_exponent(pipe, name, x.exponent - shift, x.low - longest_shift, x.high)


def round_to(pipe: Pipeline, x: Raw, arithmetic: Arithmetic) -> Value:
    """Run `ROUND_STEPS` on a number whose exponent is at least the output format's least, and return its word."""
    (word,) = round_each(pipe, [x], arithmetic)
    return word


def round_each(pipe: Pipeline, numbers: Sequence[Raw], arithmetic: Arithmetic) -> list[Value]:
    """Likewise for several, side by side."""
    fmt = arithmetic.output
    counted = pipe.end_each("count", [_counted(pipe, x, fmt) for x in numbers], "sum zeros room")
    normalized = pipe.end_each("normalize", [_shifted_up(pipe, *each) for each in counted], "sum field")
    return pipe.end_each("round", [rounded_word(pipe, *each, arithmetic) for each in normalized])


def _counted(pipe: Pipeline, x: Raw, fmt: Format) -> tuple[Raw, Value, Value]:
    """With its leading zeros, and its room: how far the exponent can fall before the result is subnormal."""
    width = max(len(x.significand), fmt.fraction_bits + 2)  # At least the hidden bit, the fraction and a guard bit.
    x = replace(x, significand=top_bits(x.significand, width))
    zeros = leading_zeros(pipe, "sum", x.significand)
    largest_field = x.high - fmt.min_exponent + 1
    room_shape = range(max(largest_field + 1, 1 << fmt.exponent_bits))  # It holds an exponent field too.
    room = pipe.wire("room", x.exponent - fmt.min_exponent, room_shape)
    x = replace(x, exponent=Const(0), zero=Const(0))  # These are no longer needed, and constants take no registers.
    return x, zeros, room


def _shifted_up(pipe: Pipeline, x: Raw, zeros: Value, room: Value) -> tuple[Raw, Value]:
    is_subnormal = zeros > room
    shift = pipe.wire("shift", Mux(is_subnormal, room, zeros), len(zeros))
    x = replace(x, significand=pipe.wire("normalized", x.significand << shift, len(x.significand)))
    exponent_field = pipe.wire("field", room + 1 - zeros, len(room))
    return x, exponent_field


def rounded_word(pipe: Pipeline, x: Raw, exponent_field: Value, arithmetic: Arithmetic) -> Value:
    """Round a significand that is normalised, with this exponent field, or else aligned as a subnormal.

    Unlike IEEE 754, NVIDIA's block overflows to Inf under any rounding, has no -0, and sets every bit of a NaN.
    """
    fmt = arithmetic.output
    is_ieee = arithmetic.has_ieee_results
    fraction_bits = arithmetic.result_bits or fmt.fraction_bits

    is_normal = x.significand[-1]
    fraction = top_bits(x.significand[:-1], fraction_bits)
    may_round_away = _may_round_away(arithmetic.rounding, x.sign)
    # The increment may carry into the exponent, and from the largest number on into Inf.
    truncated = Cat(fraction, Mux(is_normal, exponent_field[: fmt.exponent_bits], 0))
    rounded = truncated + (may_round_away & _remainder_counts(x.significand, 1 + fraction_bits, arithmetic.rounding))

    inf_field = (1 << fmt.exponent_bits) - 1
    infinity = inf_field << fraction_bits
    overflows = is_normal & (exponent_field >= inf_field)
    # Where IEEE 754 may not round away from zero, an overflow gives the largest number, which is the code below Inf.
    on_overflow = infinity - ~may_round_away if is_ieee else infinity
    of_finite = Mux(overflows, on_overflow, rounded[:-1])
    if arithmetic.flush_results != KEPT:
        is_tiny = pipe.wire("tiny", ~is_normal & ~x.inf & ~_becomes_normal(x, fraction_bits, arithmetic))
        of_finite = Mux(is_tiny, 0, of_finite)
        if arithmetic.flush_results == PLUS_ZERO:
            x = replace(x, sign=x.sign & ~is_tiny)
    magnitude = pipe.wire("magnitude", Mux(x.inf, infinity, of_finite), fmt.exponent_bits + fraction_bits)

    if is_ieee:
        sign = x.sign
        quiet_bit = 1 << (fmt.fraction_bits - 1)
        nan_word = (inf_field << fmt.fraction_bits) | quiet_bit
    else:
        sign = x.sign & magnitude.any()
        nan_word = (1 << (fmt.bits - 1)) - 1
    return Mux(x.nan, nan_word, Cat(top_bits(magnitude, fmt.bits - 1), sign))


def _remainder_counts(significand: Value, kept_bits: int, rounding: str) -> Value:
    """Whether what lies below so many top bits would increase them. Its first bit is the guard, and the rest sticky."""
    guard_index = len(significand) - 1 - kept_bits
    guard = significand[guard_index]
    sticky = significand[:guard_index].any()
    if rounding == "nearest_even":
        return guard & (sticky | significand[guard_index + 1])
    return guard if rounding == "nearest_away" else guard | sticky


def _becomes_normal(x: Raw, fraction_bits: int, arithmetic: Arithmetic) -> Value:
    """Whether a subnormal counts as rounded up to the least normal number. With no bound, it would have a bit more."""
    if arithmetic.tininess == "exact":
        return Const(0)
    bits = fraction_bits + (arithmetic.tininess == "unbounded")
    below_hidden_bit = top_bits(x.significand[:-1], max(len(x.significand) - 1, bits + 1))
    counts = _remainder_counts(below_hidden_bit, bits, arithmetic.rounding)
    return top_bits(below_hidden_bit, bits).all() & counts & _may_round_away(arithmetic.rounding, x.sign)


def _may_round_away(rounding: str, sign: Value) -> Value:
    """Whether this rounding ever increases the magnitude of a number with this sign."""
    if rounding == "toward_zero":
        return Const(0)
    if rounding == "up":
        return ~sign
    if rounding == "down":
        return sign
    return Const(1)
