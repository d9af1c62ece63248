"""Multiplying by a fraction of 31 bits and rounding as gemmlowp does, for the requantiser and the lanes."""

from amaranth.hdl import Cat, Const, Mux, Value

from macgrid.spec.formats import Format

from .pe.pipeline import Pipeline

PRODUCT_STEPS = ("multiply", "pair", "add")
REQUANTIZE_STEPS = ("enter", *PRODUCT_STEPS, "choose", "shift", "round", "offset")
MULTIPLIER_BITS = 64
FRACTION_BITS = 31
HALF = 1 << (FRACTION_BITS - 1)

_INT8 = Format.named("int8")
_QUOTIENT_BITS = 10  # A quotient beyond this saturates the result, whatever the zero point.


def multiply_add(pipe: Pipeline, x: Value, y: Value, addend: Value) -> Value:
    """Runs `PRODUCT_STEPS` on signed words. It makes four products of 16 bits, each of which fits a DSP block."""
    x_low, x_high = x[:16], x[16:].as_signed()
    y_low, y_high = y[:16], y[16:].as_signed()
    parts = (x_low * y_low, x_low * y_high, x_high * y_low, x_high * y_high)
    parts, addend = pipe.end("multiply", (parts, addend), "part addend")

    low_by_low, low_by_high, high_by_low, high_by_high = parts
    outer = Cat(low_by_low, high_by_high).as_signed() + addend
    middle = low_by_high + high_by_low
    outer, middle = pipe.end("pair", (outer, middle), "outer middle")
    return pipe.end("add", Cat(outer[:16], (outer[16:] + middle)[:48]).as_signed())


def shifted_down(pipe: Pipeline, value: Value, distance: Value, bits: int) -> tuple[Value, Value, Value]:
    """The low `bits` of a signed value >> distance, whether that drops only zeros, and whether the rest is its sign.

    This barrel shifter takes the longest step first, so each stage keeps only the bits that later ones can reach.
    """
    sign = value[-1]
    is_exact: Value = Const(1)
    fits: Value = Const(1)
    for level in reversed(range(len(distance))):
        step = 1 << level
        kept = bits + step - 1
        wide = Cat(value, sign.replicate(max(0, kept + step - len(value))))
        is_exact &= ~distance[level] | ~wide[:step].any()
        fits &= distance[level] | (wide[kept : kept + step] == sign.replicate(step))
        fits &= wide[kept + step :] == sign.replicate(len(wide) - kept - step)
        value = pipe.wire(f"shift{level}", Mux(distance[level], wide[step:], wide)[:kept])
    return value, is_exact, fits & (value[-1] == sign)


def requantized(pipe: Pipeline, total: Value, multiplier_and_shift: Value, zero_point: Value) -> Value:
    """total · multiplier · 2^(shift - 31) + zero_point, saturated to INT8.

    This runs `REQUANTIZE_STEPS`, but leaves it to the caller to end the last.
    """
    multiplier = Cat(multiplier_and_shift[:FRACTION_BITS], Const(0, 1))
    shift = multiplier_and_shift[32:38]
    total, multiplier, shift = pipe.end("enter", (total, multiplier, shift), "total multiplier shift")

    # With a negative shift there are two roundings. The first drops 31 bits, and its ties go toward +Inf.
    entered = pipe.stage
    product = multiply_add(pipe, total, multiplier, Mux(shift[5], HALF, 0))
    shift = pipe.carry("shift", shift, since=entered)
    rounds_twice = shift[5]
    in_halves = Mux(rounds_twice, product >> FRACTION_BITS, product << 1).as_signed()
    in_halves, distance, rounds_twice = pipe.end(
        "choose", (in_halves, ~shift[:5], rounds_twice), "in_halves distance rounds_twice"
    )

    # The ties of the second go away from zero.
    sign = in_halves[-1]
    halves, is_exact, fits = shifted_down(pipe, in_halves, distance, _QUOTIENT_BITS + 1)
    rounds_up = halves[0] & ~(rounds_twice & sign & is_exact)
    floor, rounds_up, fits, sign = pipe.end("shift", (halves[1:], rounds_up, fits, sign), "floor rounds_up fits sign")
    quotient = Mux(fits, floor, Cat(~sign.replicate(_QUOTIENT_BITS - 1), sign)).as_signed() + rounds_up
    quotient = pipe.end("round", quotient)

    result = pipe.wire("offset", quotient + pipe.carry("zero_point", zero_point).as_signed())
    sign_bits = result[_INT8.bits - 1 :]
    is_in_range = (sign_bits == 0) | sign_bits.all()
    return Mux(is_in_range, result[: _INT8.bits], Mux(result[-1], int(_INT8.least), int(_INT8.largest)))[:8].as_signed()
