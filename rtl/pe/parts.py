"""The parts of a floating-point cell: unpack, multiply, align, normalise and round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import mul

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.utils import ceil_log2

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format

from ..logic import select
from .inputs import Inputs
from .pipeline import Pipeline

ROUND_STEPS = (("count", 5), ("normalize", 7), ("round", 6))


@dataclass(frozen=True)
class Raw:
    """A number whose significand's top bit is worth 2^exponent, set or not. Under `inf` or `nan` neither counts.

    The exponent is known to lie from `low` to `high`.
    """

    sign: Value
    exponent: Value
    significand: Value
    zero: Value
    inf: Value
    nan: Value
    low: int
    high: int

    def at(self, pipe: Pipeline, name: str, exponent: Value, low: int, high: int) -> "Raw":
        """With another exponent, in no more bits than it needs."""
        shape = range(min(low, -1), high + 1)
        return replace(self, exponent=pipe.wire(f"{name}_exponent", exponent, shape), low=low, high=high)


def unpack(pipe: Pipeline, name: str, word: Value, fmt: Format) -> Raw:
    fraction = word[fmt.ignored_bits :][: fmt.fraction_bits]
    field = word[fmt.ignored_bits + fmt.fraction_bits :][: fmt.exponent_bits]
    inf = nan = Const(0)
    if fmt.specials == "ieee":
        inf, nan = field.all() & ~fraction.any(), field.all() & fraction.any()
    elif fmt.specials == "nan":
        nan = Cat(fraction, field).all()
    if fmt.is_power_of_two:
        raw = Raw(Const(0), field, Const(1), Const(0), inf, nan, 0, 0)
    else:
        normal = pipe.wire(f"{name}_normal", field.any())
        raw = Raw(
            word[fmt.bits - 1], field | ~normal, Cat(fraction, normal), ~Cat(fraction, field).any(), inf, nan, 0, 0
        )
    return raw.at(pipe, name, raw.exponent - fmt.bias, fmt.min_exponent, fmt.max_exponent)


def unpack_lane(pipe: Pipeline, inputs: Inputs, side: str, lane: int) -> Raw:
    """One lane of the PE's "a" or "b", in the format that the mode selects."""
    name, raws = f"{side}{lane}", {}
    for number, arithmetic in inputs.modes.items():
        fmt = getattr(arithmetic, side)
        raws[number] = unpack(pipe, name, getattr(inputs, side).word_select(lane, fmt.bits), fmt)
    width = max(len(raw.significand) for raw in raws.values())
    raws = {number: replace(raw, significand=fit(raw.significand, width)) for number, raw in raws.items()}
    fields = ("sign", "exponent", "significand", "zero", "inf", "nan")
    chosen = {field: select(inputs.mode, {n: getattr(raw, field) for n, raw in raws.items()}) for field in fields}
    return Raw(**chosen, low=min(raw.low for raw in raws.values()), high=max(raw.high for raw in raws.values()))


def multiply(pipe: Pipeline, name: str, a: Raw, b: Raw, times: Callable[[Value, Value], Value] = mul) -> Raw:
    """The exact product, not normalised: its top bit is worth twice the operands' top bits together."""
    product = replace(
        a,
        sign=a.sign ^ b.sign,
        significand=pipe.wire(name, times(a.significand, b.significand)),
        zero=a.zero | b.zero,
        inf=a.inf | b.inf,
        nan=a.nan | b.nan | (a.inf & b.zero) | (a.zero & b.inf),
    )
    return product.at(pipe, name, a.exponent + b.exponent + 1, a.low + b.low + 1, a.high + b.high + 1)


def specials_of_sum(terms: Sequence[Raw]) -> tuple[Value, Value, Value]:
    """Whether the sum of the terms is NaN, whether else it is infinite, and that infinity's sign."""
    plus = Cat(term.inf & ~term.sign for term in terms).any()
    minus = Cat(term.inf & term.sign for term in terms).any()
    return Cat(term.nan for term in terms).any() | (plus & minus), plus | minus, minus


def fit(value: Value, width: int) -> Value:
    """The value's top bits, with zeros below where it has fewer than `width`."""
    return Cat(Const(0, width - len(value)), value) if len(value) < width else value[len(value) - width :]


def saturated(distance: Value, width: int) -> Value:
    """A distance to shift `width` bits by, with all its bits that mean "too far" made into one."""
    near = ceil_log2(width)
    return Cat(distance[:near], distance[near:].any()) if len(distance) > near else distance


def align(pipe: Pipeline, name: str, value: Value, distance: Value) -> tuple[Value, Value]:
    """Shift right by an unsigned distance of any width. Also returns whether a one fell off the end."""
    near = distance[: ceil_log2(len(value))]
    far = pipe.wire(f"{name}_far", distance[len(near) :].any())
    kept_bits = (Const(-1, len(value)) << near)[: len(value)]
    return pipe.wire(name, Mux(far, 0, value >> near)), (value & Mux(far, -1, ~kept_bits)[: len(value)]).any()


def leading_zeros(pipe: Pipeline, name: str, value: Value) -> Value:
    """A binary search for the top one. The count means nothing for a value of zero."""
    value = fit(value, 1 << ceil_log2(len(value)))
    count: list[Value] = []
    while half := len(value) // 2:
        count.insert(0, pipe.wire(f"{name}_top{half}_clear", ~value[half:].any()))
        value = pipe.wire(f"{name}_rest{half}", Mux(count[0], value[:half], value[half:]))
    return pipe.wire(f"{name}_zeros", Cat(count))


def normalize(pipe: Pipeline, name: str, x: Raw, most: int | None = None) -> Raw:
    """Shift the leading one to the top, or up by `most` places if that is less."""
    most = min(len(x.significand) - 1, len(x.significand) if most is None else most)
    if most == 0:
        return x
    zeros = leading_zeros(pipe, name, x.significand | 1 << len(x.significand) - 1 - most)
    x = replace(x, significand=pipe.wire(f"{name}_normalized", x.significand << zeros, len(x.significand)))
    return x.at(pipe, name, x.exponent - zeros, x.low - most, x.high)


def round_to(pipe: Pipeline, x: Raw, arithmetic: Arithmetic) -> Value:
    """Run `ROUND_STEPS` on a number whose exponent is at least the output format's least, and return its word."""
    fmt = arithmetic.output
    width = max(len(x.significand), fmt.fraction_bits + 2)
    x = replace(x, significand=fit(x.significand, width))
    zeros = leading_zeros(pipe, "sum", x.significand)
    room_shape = range(max(x.high - fmt.min_exponent + 2, 1 << fmt.exponent_bits))
    room = pipe.wire("room", x.exponent - fmt.min_exponent, room_shape)
    x, zeros, room = pipe.end("count", (replace(x, exponent=Const(0), zero=Const(0)), zeros, room), "sum zeros room")

    shift = pipe.wire("shift", Mux(zeros > room, room, zeros), len(zeros))  # A subnormal stops short.
    x = replace(x, significand=pipe.wire("normalized", x.significand << shift, width))
    x, field = pipe.end("normalize", (x, pipe.wire("field", room + 1 - zeros, len(room))), "sum field")
    return pipe.end("round", rounded_word(pipe, x, field, arithmetic))


def rounded_word(pipe: Pipeline, x: Raw, field: Value, arithmetic: Arithmetic) -> Value:
    """Round a significand that is normalised, with this exponent field, or else aligned as a subnormal.

    Unlike IEEE 754, a tensor core overflows to Inf under any rounding, has no -0, and sets every bit of a NaN.
    """
    fmt, rounding, ieee = arithmetic.output, arithmetic.rounding, arithmetic.kind == "ieee"
    kept = arithmetic.result_bits or fmt.fraction_bits
    normal, fraction = x.significand[-1], x.significand[-1 - kept : -1]
    half, rest = x.significand[-2 - kept], x.significand[: -2 - kept].any()
    away = {"toward_zero": Const(0), "up": ~x.sign, "down": x.sign}.get(rounding, Const(1))
    wanted = {"nearest_even": half & (rest | fraction[0]), "nearest_away": half}.get(rounding, half | rest)
    # The increment may carry into the exponent, and from the largest number on into Inf.
    rounded = Cat(fraction, Mux(normal, field[: fmt.exponent_bits], 0)) + (away & wanted)

    top_field = (1 << fmt.exponent_bits) - 1
    infinity, overflow = top_field << kept, normal & (field >= top_field)
    finite = Mux(overflow, infinity - (~away if ieee else 0), rounded[:-1])
    magnitude = pipe.wire("magnitude", Mux(x.inf, infinity, finite), fmt.exponent_bits + kept)
    word = Cat(fit(magnitude, fmt.bits - 1), x.sign if ieee else x.sign & magnitude.any())
    nan = (2 * top_field + 1) << fmt.fraction_bits - 1 if ieee else (1 << fmt.bits - 1) - 1
    return Mux(x.nan, nan, word)
