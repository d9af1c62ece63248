"""Dot products whose result shows where small terms are cut: a large term, often cancelled, and others far below."""

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import MAX_KEPT_BITS, Arithmetic

from ..dots import Dots
from ..sliding import nearest_words
from ..stimulus import Random
from ..terms import product_range

_FURTHEST = MAX_KEPT_BITS + 8


def ladders(rng: Random, arithmetic: Arithmetic, count: int, *, tiny: bool = False) -> Dots:
    """The large term lies well inside the output's range, or if `tiny`, at its bottom, where a floor would show."""
    fmt, lanes, column = arithmetic.output, arithmetic.lanes, (count, 1)
    least = fmt.min_exponent - fmt.fraction_bits
    top = min(product_range(arithmetic)[1], fmt.max_exponent - 2, _FURTHEST)
    peak = rng.choice([least - 1, least, least + 1, fmt.min_exponent] if tiny else [top, top, top // 2, 0], column)
    small = peak - rng.integers(1, _FURTHEST, column)

    def significands(shape: tuple[int, int]) -> Array:
        plain = rng.random(column) < 0.4
        return np.asarray(np.where(plain, 1, rng.uniform(1, 2, shape)) * rng.choice([-1, 1], shape))

    # Each lane has a turn: the first is the large term, the second may cancel it, and the others are small or zero.
    turn = rng.permuted(np.tile(np.arange(lanes), (count, 1)), axis=1)
    canceller = rng.choice(["none", "c", "lane"][: 2 + (lanes > 1)], column)
    large = np.ldexp(rng.choice([-1.0, 1.0], column), peak)
    products = np.ldexp(significands((count, lanes)), small - rng.integers(0, 2, (count, lanes)))
    products *= turn < rng.choice([2, 3, 4, lanes], column)
    products = np.where((turn == 1) & (canceller == "lane"), -large, products)
    products = np.where(turn == 0, large, products)
    c = np.where(canceller == "c", -large, np.ldexp(significands(column), small) * (rng.random(column) < 0.5))
    # In some, the large term is half a unit of c's last place, so that the small ones break a tie.
    tying = np.ldexp(significands(column), peak + fmt.fraction_bits + 1)
    c = np.where((canceller == "none") & (rng.random(column) < 0.5), tying, c)
    return _dots_of(arithmetic, products, c[:, 0])


def exact_dots(rng: Random, arithmetic: Arithmetic, count: int) -> Dots:
    """Small whole sums of a few ones, which every arithmetic with this layout gets right."""
    ones = rng.random((count, arithmetic.lanes)) < min(0.5, 2 / arithmetic.lanes)
    return _dots_of(arithmetic, ones.astype(np.float64), np.zeros(count))


def _dots_of(arithmetic: Arithmetic, products: Array, c: Array) -> Dots:
    """With factors that come as near to these products as the formats allow."""
    a_format, b_format, scales = arithmetic.a, arithmetic.b, []
    if arithmetic.is_integer:
        words = products.astype(a_format.code_dtype), products.astype(b_format.code_dtype)
        return Dots(arithmetic, *words, c.astype(arithmetic.output.code_dtype))
    if (fmt := arithmetic.scale) and arithmetic.scale_block:
        # The scales bring each block's largest product to the top of the elements' range.
        largest = np.abs(products).reshape(len(c), arithmetic.scales, -1).max(axis=2)
        both = _exponents(largest) - a_format.max_exponent - b_format.max_exponent
        a_share = (both // 2).clip(fmt.min_exponent, fmt.max_exponent)
        b_share = (both - a_share).clip(fmt.min_exponent, fmt.max_exponent)
        scales = [nearest_words(np.ldexp(1.0, share), fmt) for share in (a_share, b_share)]
        products = np.ldexp(products, -(a_share + b_share).repeat(arithmetic.scale_block, axis=1))
    middle = (b_format.max_exponent - a_format.max_exponent + _exponents(products)) // 2
    b = np.ldexp(1.0, middle.clip(b_format.min_exponent - b_format.fraction_bits, b_format.max_exponent))
    words = nearest_words(products / b, a_format), nearest_words(b * (products != 0), b_format)
    return Dots(arithmetic, *words, nearest_words(c, arithmetic.output), *scales)


def _exponents(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1] - 1)
