"""Operands that are hard for any arithmetic: directed corners, and constrained-random ones."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from macgrid.golden.codes import Array, encode, round_to_grid
from macgrid.golden.operands import Operands
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format
from macgrid.spec.sparsity import Pattern

from .dots import Dots
from .terms import Terms, factor_formats, product_range, window

Random = np.random.Generator


def corners(fmt: Format) -> dict[str, int]:
    """The format's remarkable words, by name."""
    if fmt.is_integer:
        values = {"0": 0, "1": 1, "largest": fmt.largest} | ({"-1": -1, "least": fmt.least} if fmt.signed else {})
        return {name: int(encode(np.array(value), fmt)) for name, value in values.items()}
    normal, step = 2.0**fmt.min_exponent, 2.0 ** (fmt.min_exponent - fmt.fraction_bits)
    sizes = {"least normal": normal, "1": 1.0, "largest": fmt.largest}
    if not fmt.is_power_of_two:
        sizes = {"0": 0.0, "least subnormal": step, "largest subnormal": normal - step} | sizes
    sizes |= {"Inf": np.inf} if fmt.specials == "ieee" else {}
    values = {sign + name: float(f"{sign}1") * size for name, size in sizes.items() for sign in "+-"[: 1 + fmt.signed]}
    if fmt.specials == "fnuz":
        del values["-0"]
    values |= {"NaN": np.nan} if fmt.specials != "none" else {}
    return {name: int(encode(np.array(value), fmt)) for name, value in values.items()}


def directed_dots(arithmetic: Arithmetic) -> Dots:
    """Every corner of a with every one of b and of c: in one lane, which moves along, and in all lanes at once."""
    formats = (arithmetic.a, arithmetic.b, arithmetic.output)
    grid = np.array(list(itertools.product(*(corners(fmt).values() for fmt in formats)))).T
    a, b, c = (words.astype(fmt.code_dtype) for words, fmt in zip(grid, formats, strict=True))
    alone = np.arange(len(c))[:, None] % arithmetic.lanes == np.arange(arithmetic.lanes)
    parts = [Dots(arithmetic, a[:, None] * live, b[:, None] * live, c) for live in (alone, alone | True)]
    parts = parts[: arithmetic.lanes] + ([] if arithmetic.is_integer else [_fullest(arithmetic), _walking(arithmetic)])
    if arithmetic.scale is None:
        return Dots.joined(parts)
    scales, plain = corners(arithmetic.scale), Dots.joined(parts)
    one = np.full((len(plain), arithmetic.scales), scales["+1"], np.uint8)
    words = np.array(list(scales.values()), np.uint8)
    a_scale, b_scale = np.random.default_rng(0).choice(words, (2, len(c), arithmetic.scales))
    return Dots.joined([replace(plain, a_scale=one, b_scale=one), replace(parts[0], a_scale=a_scale, b_scale=b_scale)])


def _fullest(arithmetic: Arithmetic) -> Dots:
    """The sums that need an adder's top bit: every term has one sign, one exponent and a significand of all ones."""

    def below_two(fmt: Format, signs: list[int]) -> Array:
        return encode(np.array(signs) * min(2 - 2.0**-fmt.fraction_bits, fmt.largest), fmt)

    a, b = (
        below_two(*x)[:, None].repeat(arithmetic.lanes, 1) for x in ((arithmetic.a, [1, -1]), (arithmetic.b, [1, 1]))
    )
    return Dots(arithmetic, a, b, below_two(arithmetic.output, [1, -1]))


def _walking(arithmetic: Arithmetic) -> Dots:
    """Each fraction bit of each operand as all that tells a subnormal from zero, or a NaN from Inf.

    The other factor is 1, and then the largest it can be: times Inf, such a subnormal gives Inf and zero gives NaN.
    """
    formats, rows = (arithmetic.a, arithmetic.b, arithmetic.output), []
    a, b, _ = map(corners, formats)
    for at, fmt in enumerate(formats):
        fields = (0, (1 << fmt.exponent_bits) - 1)
        for field, bit, other in itertools.product(fields, range(fmt.fraction_bits), ("+1", "+Inf")):
            row = [a.get(other, a["+largest"]), b.get(other, b["+largest"]), 0]
            if at == 2 and other == "+1":  # A product would swamp a subnormal c.
                row[0] = 0
            row[at] = (field << fmt.fraction_bits | 1 << bit) << fmt.ignored_bits
            rows.append(row)
    x, y, c = (words.astype(fmt.code_dtype) for words, fmt in zip(np.array(rows).T, formats, strict=True))
    alone = np.arange(len(c))[:, None] % arithmetic.lanes == np.arange(arithmetic.lanes)
    return Dots(arithmetic, x[:, None] * alone, y[:, None] * alone, c)


def random_dots(rng: Random, arithmetic: Arithmetic, count: int) -> Dots:
    """A third have wild words. The others aim at the alignment window, cancellation, ties and the range's ends."""
    wild = _wild(rng, arithmetic, count if arithmetic.is_integer else count // 3)
    if arithmetic.is_integer:
        return wild
    return Dots.joined([wild, _aimed(rng, arithmetic, count - len(wild))])[rng.permutation(count)]


def hard_words(rng: Random, fmt: Format, shape: tuple[int, ...]) -> Array:
    """Random words, many of them with an extreme exponent or a fraction that is nearly all ones or zeros."""
    if fmt.is_integer:
        edges = rng.choice(list(corners(fmt).values()), shape)
        return np.where(rng.random(shape) < 0.3, edges, rng.integers(0, 1 << fmt.bits, shape)).astype(fmt.code_dtype)
    top = (1 << fmt.exponent_bits) - 1
    near_one = np.clip(fmt.bias + rng.integers(-4, 5, shape), 0, top)
    field = _one_of(
        rng, shape, rng.integers(0, top + 1, shape), rng.choice([0, 0, 1, top - 1, top], shape), near_one, near_one
    )
    return _words(rng, fmt, rng.integers(0, 2, shape), field)


def random_product(rng: Random, arithmetic: Arithmetic, m: int, n: int, k: int, sparse: bool = False) -> Operands:
    """A product whose sums mostly stay finite, so that every term counts."""

    def words(fmt: Format, shape: tuple[int, int]) -> Array:
        if fmt.is_integer:
            return hard_words(rng, fmt, shape)
        tame = encode(round_to_grid(np.clip(rng.normal(size=shape), fmt.least, fmt.largest), fmt), fmt)
        wild = rng.random(shape) < 0.2 / k
        tame[wild] = hard_words(rng, fmt, (int(wild.sum()),))
        return tame

    pattern = Pattern.of(arithmetic)
    groups = -(-k // pattern.span)
    a, b = words(arithmetic.a, (m, groups * pattern.stored if sparse else k)), words(arithmetic.b, (k, n))
    operands = Operands(arithmetic, a, b, words(arithmetic.output, (m, n)))
    if sparse:
        return replace(operands, metadata=rng.choice(pattern.codes, (m, groups)).astype(np.uint8))
    if (fmt := arithmetic.scale) and arithmetic.scale_block:
        blocks = -(-k // arithmetic.scale_block)
        a, b = (encode(round_to_grid(rng.uniform(0.3, 5, x), fmt), fmt) for x in ((m, blocks), (blocks, n)))
        return replace(operands, a_scale=a, b_scale=b)
    return operands


def _one_of(rng: Random, shape: tuple[int, ...], *choices: Any) -> Array:
    return np.asarray(np.choose(rng.integers(0, len(choices), shape), choices))


def _words(rng: Random, fmt: Format, sign: Array, field: Array) -> Array:
    shape, ones = field.shape, (1 << fmt.fraction_bits) - 1
    noise, shift = rng.integers(0, 1 << fmt.bits, shape), rng.integers(0, fmt.fraction_bits + 1, shape)
    fraction = _one_of(rng, shape, noise, noise, noise << shift, ones >> shift, 1 << shift, ones << shift, 0) & ones
    number = (sign * fmt.signed << fmt.exponent_bits | field) << fmt.fraction_bits | fraction
    return np.asarray(number << fmt.ignored_bits | noise % (1 << fmt.ignored_bits), fmt.code_dtype)


def _silence_lanes(rng: Random, a: Array) -> Array:
    """Some dots keep all their lanes, and some only one."""
    count, lanes = a.shape
    live = rng.random(a.shape) < rng.uniform(-0.4, 1.4, (count, 1))
    return np.asarray(a * (live | (np.arange(lanes) == rng.integers(0, lanes, (count, 1)))))


def _wild(rng: Random, arithmetic: Arithmetic, count: int) -> Dots:
    a, b = (hard_words(rng, fmt, (count, arithmetic.lanes)) for fmt in (arithmetic.a, arithmetic.b))
    scales = [hard_words(rng, arithmetic.scale, (count, arithmetic.scales)) for _ in "ab"] if arithmetic.scale else []
    dots = Dots(arithmetic, _silence_lanes(rng, a), b, hard_words(rng, arithmetic.output, (count,)), *scales)
    if not arithmetic.is_integer:
        return _with_telling_c(rng, dots)
    # Sums that land on the range's ends, or on zero, or just beside them.
    fmt, total = arithmetic.output, (dots.values("a") * dots.values("b")).sum(axis=1)
    aim = rng.choice([0, int(fmt.least), int(fmt.largest)], count) + rng.integers(-2, 3, count)
    return replace(dots, c=np.where(rng.random(count) < 0.3, encode(aim - total, fmt), dots.c))


def _aimed(rng: Random, arithmetic: Arithmetic, count: int) -> Dots:
    """Chooses the exponents of the largest product and of c first, and then factors that have them."""
    fmt, (low, high), reach, rows = arithmetic.output, product_range(arithmetic), window(arithmetic), (count, 1)
    lead = rng.integers(max(-reach, fmt.min_exponent - high), min(reach, fmt.max_exponent - low) + 1, rows)
    lead = _one_of(rng, rows, lead, lead, rng.integers(-2, 3, rows))
    least, most = np.maximum(low, fmt.min_exponent - lead), np.minimum(high, fmt.max_exponent - lead)
    anywhere = rng.integers(least, np.maximum(least, most) + 1)
    peak = _one_of(rng, rows, anywhere, anywhere, anywhere, least, most)
    c = _words(rng, fmt, rng.integers(0, 2, rows), _field(rng, fmt, peak + lead))[:, 0]

    shape = (count, arithmetic.lanes // arithmetic.group)
    below = rng.integers(0, 1 + _one_of(rng, rows, 0, 2, reach), shape) * (arithmetic.lanes > 1)
    left, words = peak - below, {}
    sign = rng.integers(0, 2, rows) ^ (rng.random((count, arithmetic.lanes)) < rng.choice([0, 0.5], rows))
    pending = factor_formats(arithmetic)
    for name in list(pending):
        own = pending.pop(name)
        width = arithmetic.scales if "scale" in name else arithmetic.lanes
        aim = left.reshape(count, width, -1).max(axis=2)
        rest = [sum(getattr(each, end) for each in pending.values()) for end in ("min_exponent", "max_exponent")]
        first, last = (np.clip(aim - each, own.min_exponent, own.max_exponent) for each in reversed(rest))
        exponent = rng.integers(first, last + 1)
        left = left - exponent.repeat(shape[1] // width, axis=1)
        words[name] = _words(rng, own, sign if name == "a" else np.zeros_like(aim), _field(rng, own, exponent))
    if arithmetic.group > 1:  # Its elements bring no exponent.
        words |= {side: hard_words(rng, getattr(arithmetic, side), sign.shape) for side in "ab"}
    words["a"] = _silence_lanes(rng, words["a"])
    return _with_telling_c(rng, Dots(arithmetic, c=c, **words))


def _field(rng: Random, fmt: Format, exponent: Array) -> Array:
    """Half of those with the least exponent are subnormal."""
    field = exponent.clip(fmt.min_exponent, fmt.max_exponent) + fmt.bias
    return np.where((field == 1) & (rng.random(field.shape) < 0.5) & (not fmt.is_power_of_two), 0, field)


def _with_telling_c(rng: Random, dots: Dots) -> Dots:
    """Gives half of them a c that cancels the products' top bits, or puts their last bit near the rounding point."""
    fmt, shape = dots.arithmetic.output, (len(dots),)
    bits = dots.arithmetic.result_bits or fmt.fraction_bits
    with np.errstate(all="ignore"):
        total = np.nan_to_num(Terms(dots).products.sum(axis=1), posinf=0, neginf=0)
        rest = np.ldexp(rng.uniform(-1, 1, shape), -rng.integers(0, bits + 4, shape))
        whole = np.ldexp(np.frexp(total)[0], 53).astype(np.int64)
        last_bit = np.ldexp((whole & -whole).astype(np.float64), np.frexp(total)[1] - 53)
        significand = _one_of(rng, shape, rng.uniform(1, 2, shape), np.full(shape, 2 - 2.0**-bits), np.ones(shape))
        tying = np.ldexp(last_bit * significand * rng.choice([-1, 1], shape), bits + rng.choice([1, 1, 2, 3], shape))
        cancelling, tying = (encode(round_to_grid(x, fmt, bits=bits), fmt) for x in (total * (rest - 1), tying))
    return replace(dots, c=_one_of(rng, shape, dots.c, dots.c, cancelling, tying).astype(fmt.code_dtype))
