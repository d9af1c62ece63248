"""One product slid past c bit by bit, which finds a fault that needs one exact shift and one pattern of bits."""

import itertools

import numpy as np

from macgrid.golden.codes import Array, encode, round_to_grid
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format

from .dots import Dots
from .stimulus import Random
from .terms import window


def sliding_dots(rng: Random, arithmetic: Arithmetic) -> Dots:
    """Every distance with telling significands and both signs, near 1 and among the subnormals, in random order."""
    fmt, reach = arithmetic.output, window(arithmetic)
    a_unit, b_unit, unit = (2.0**-each.fraction_bits for each in (arithmetic.a, arithmetic.b, fmt))
    factors = [(1, 1), (1.5, 1), (1 + a_unit, 1), (1 + a_unit, 1 + b_unit), (2 - a_unit, 2 - b_unit)]
    places = [(0, c * 2.0**by) for by in range(-reach, reach + 1) for c in (1, 1 + unit, 1.5, 2 - unit)]
    places += [
        (fmt.min_exponent - by, c * 2.0**fmt.min_exponent) for by in range(reach) for c in (0, unit, 1 - unit, 1)
    ]
    rows = [
        (sign * a * 2.0 ** (exponent // 2), b * 2.0 ** (exponent - exponent // 2), c)
        for (exponent, c), (a, b), sign in itertools.product(places, factors, (1, -1))
    ]
    a, b, c = rng.permutation(np.array(rows)).T
    flip = rng.choice([1, -1], len(c))
    a, b, c = nearest_words(a * flip, arithmetic.a), nearest_words(b, arithmetic.b), nearest_words(c * flip, fmt)
    live = rng.integers(0, arithmetic.lanes, (len(c), 1)) == np.arange(arithmetic.lanes)
    scales = [nearest_words(np.ones((len(c), arithmetic.scales)), arithmetic.scale)] * 2 if arithmetic.scale else []
    return Dots(arithmetic, a[:, None] * live, b[:, None] * live, c, *scales)[b != 0]  # Some formats end sooner.


def nearest_words(values: Array, fmt: Format) -> Array:
    return encode(round_to_grid(values.clip(fmt.least, fmt.largest), fmt), fmt)
