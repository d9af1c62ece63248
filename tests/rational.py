"""Floating point in exact rational arithmetic, one word at a time. It shares no code with the golden model."""

import math
from fractions import Fraction


def bias(fmt):
    return 2 ** (fmt.exponent_bits - 1) - (fmt.specials != "fnuz") + fmt.bias_shift


def least_normal(fmt):
    return Fraction(2) ** (1 - bias(fmt))


def beyond(fmt):
    """Where the binade after the last would start."""
    return Fraction(2) ** (2**fmt.exponent_bits - 1 - bias(fmt))


def split(word, fmt, flush="no"):
    """(negative, magnitude, exponent), where the magnitude is a Fraction, inf or nan."""
    digits = f"{int(word):0{fmt.bits}b}"
    field, fraction = digits[1 : 1 + fmt.exponent_bits], digits[1 + fmt.exponent_bits :][: fmt.fraction_bits]
    exponent = max(int(field, 2), 1) - bias(fmt)
    magnitude = (("1" in field) + Fraction(int(fraction, 2), 2 ** len(fraction))) * Fraction(2) ** exponent
    if fmt.specials == "ieee" and "0" not in field:
        magnitude = math.nan if "1" in fraction else math.inf
    if fmt.specials == "nan" and "0" not in field + fraction:
        magnitude = math.nan
    if fmt.specials == "fnuz" and digits[0] == "1" and not magnitude:
        magnitude = math.nan
    if flush != "no" and magnitude < least_normal(fmt):
        return digits[0] == "1" and flush == "signed", Fraction(0), exponent
    return digits[0] == "1", magnitude, exponent


def infinity(fmt):
    return (2**fmt.exponent_bits - 1) << fmt.fraction_bits


def round_magnitude(magnitude, negative, fmt, rounding, step=1):
    """The word, without its sign, found by bisecting the words, which lie in the order of their values."""

    def value(word):
        return beyond(fmt) if word == infinity(fmt) else split(word, fmt)[1]

    low, high = 0, infinity(fmt) // step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if value(middle * step) <= magnitude else (low, middle)
    below, above = magnitude - value(low * step), value(high * step) - magnitude
    up = {
        "nearest_even": below > above or (below == above and low % 2 == 1),
        "nearest_away": below >= above,
        "toward_zero": False,
        "up": below > 0 and not negative,
        "down": below > 0 and negative,
    }[rounding]
    return (high if up else low) * step


def is_flushed(magnitude, negative, fmt, arithmetic, step=1):
    if arithmetic.flush_results == "no":
        return False
    if arithmetic.tininess == "exact" or magnitude >= least_normal(fmt):
        return magnitude < least_normal(fmt)
    stretch = 2 if arithmetic.tininess == "unbounded" else 1
    word = round_magnitude(stretch * magnitude, negative, fmt, arithmetic.rounding, step)
    return word < stretch << fmt.fraction_bits


def ieee_word(value, zero_is_negative, fmt, arithmetic):
    if value != value:
        return infinity(fmt) | 1 << fmt.fraction_bits - 1
    negative = value < 0 if value else zero_is_negative
    if abs(value) == math.inf:
        word = infinity(fmt)
    elif is_flushed(abs(value), negative, fmt, arithmetic):
        word, negative = 0, negative and arithmetic.flush_results == "signed"
    else:
        word = round_magnitude(abs(value), negative, fmt, arithmetic.rounding)
    return negative << fmt.bits - 1 | word


def product(a, b, arithmetic):
    (a_sign, x, a_exponent), (b_sign, y, b_exponent) = (
        split(word, fmt, arithmetic.flush_inputs) for word, fmt in ((a, arithmetic.a), (b, arithmetic.b))
    )
    return a_sign != b_sign, x * y, a_exponent + b_exponent


def value_of(number):
    return -number[1] if number[0] else number[1]


def add(x, y, arithmetic):
    zero_is_negative = x[0] if x[0] == y[0] else arithmetic.rounding == "down"
    return ieee_word(value_of(x) + value_of(y), zero_is_negative, arithmetic.output, arithmetic)


def fma(a, b, c, arithmetic):
    return add(product(a, b, arithmetic), split(c, arithmetic.output, arithmetic.addend_flush), arithmetic)


def unfused(a, b, c, arithmetic):
    def total(terms):
        if len(terms) == 1:
            return terms[0]
        left = len(terms) - 1 if arithmetic.order == "chain" else 1 << (len(terms) - 1).bit_length() - 1
        return split(add(total(terms[:left]), total(terms[left:]), arithmetic), arithmetic.output)

    fmt, products = arithmetic.product, [product(*pair, arithmetic) for pair in zip(a, b, strict=True)]
    terms = [split(ieee_word(value_of(each), each[0], fmt, arithmetic), fmt) for each in products]
    return add(total(terms), split(c, arithmetic.output, arithmetic.addend_flush), arithmetic)


def late(a, b, c, arithmetic):
    out, kept = arithmetic.output, arithmetic.kept_bits

    def cut(value, exponent, bits, to_integer=math.floor):
        unit = Fraction(2) ** (exponent - bits)
        return to_integer(value / unit) * unit

    products = [product(*pair, arithmetic) for pair in zip(a, b, strict=True)]
    products = [(sign, math.inf if size >= beyond(out) else size, exponent) for sign, size, exponent in products]
    addend = split(c, out, arithmetic.addend_flush)
    if specials := [value_of(each) for each in (*products, addend) if isinstance(each[1], float)]:
        return ieee_word(sum(specials), False, out, arithmetic)

    ways = [[each for each in products[way :: arithmetic.ways] if each[1]] for way in range(arithmetic.ways)]
    peaks = [max((exponent for *_, exponent in way), default=-999) for way in ways]
    sums = [sum(cut(value_of(x), peak, kept, math.trunc) for x in way) for way, peak in zip(ways, peaks, strict=True)]
    peak = max(*peaks, addend[2])
    total = cut(sum(cut(each, max(peaks), kept) for each in sums), peak, arithmetic.late_bits)
    if not arithmetic.drops_addend or addend[2] >= peak - kept - 1:
        total += cut(value_of(addend), peak, kept)
    leading = 1 - bias(out)
    while abs(total) >= Fraction(2) ** (leading + 1):
        leading += 1
    return ieee_word(cut(total, leading, arithmetic.late_bits - 1), False, out, arithmetic)


def block(a, b, c, arithmetic, a_scale=(), b_scale=()):
    """One tensor-core block, rule by rule."""
    out, nan = arithmetic.output, (1 << arithmetic.output.bits - 1) - 1

    def signed(word, fmt, flush=arithmetic.flush_inputs):
        negative, magnitude, exponent = split(word, fmt, flush)
        return -magnitude if negative else magnitude, exponent

    def scale(word):
        if arithmetic.scale.fraction_bits:
            return split(word, arithmetic.scale)[1:]
        return math.nan if word == 255 else Fraction(2) ** (int(word) - 127), int(word) - 127

    value, exponent = signed(c, out, arithmetic.addend_flush)
    terms = [(value, exponent if value else None)]
    for start in range(0, len(a), arithmetic.group):
        lanes = slice(start, start + arithmetic.group)
        pairs = [(signed(x, arithmetic.a), signed(y, arithmetic.b)) for x, y in zip(a[lanes], b[lanes], strict=True)]
        products = [x * y for (x, _), (y, _) in pairs]
        exponent = pairs[0][0][1] + pairs[0][1][1] if arithmetic.group == 1 else 0
        for scales in (a_scale, b_scale) if arithmetic.scale else ():
            factor, more = scale(scales[start // arithmetic.scale_block])
            products, exponent = [product * factor for product in products], exponent + more
        terms.append((sum(products), exponent if any(products) else None))

    total = sum(value for value, _ in terms if isinstance(value, float))  # Only Inf and NaN are floats.
    if total != total:
        return nan
    if total:
        return (total < 0) << out.bits - 1 | infinity(out)
    exponents = [e for e in (arithmetic.exponent_floor, *(e for _, e in terms)) if e is not None]
    unit = Fraction(2) ** (max(exponents, default=0) - arithmetic.kept_bits)
    total = sum(math.trunc(value / unit) for value, _ in terms) * unit
    step = 1 << out.fraction_bits - (arithmetic.result_bits or out.fraction_bits)
    word = round_magnitude(abs(total), total < 0, out, arithmetic.rounding, step)
    if abs(total) >= beyond(out):
        word = infinity(out)
    if is_flushed(abs(total), total < 0, out, arithmetic, step):
        word = 0
    return (total < 0 and word > 0) << out.bits - 1 | word
