"""Stimulus for a unit that keeps its sum inside: runs of dot products, each of which adds to the one before."""

from dataclasses import replace

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import Arithmetic

from ..dots import Dots
from ..stimulus import Random, corners, random_product

_TAME_SUMS, _LONGEST_TAME = 100, 64
_LONGEST = 2048  # With INT8, its total needs 26 bits.


def chained(dots: Dots, lengths: Array) -> Dots:
    """With the golden model's running sum as c, but for the first dot of each sum."""
    starts, c = np.cumsum(lengths) - lengths, dots.c.copy()
    dots = replace(dots, c=c)
    for place in range(1, int(lengths.max())):
        rows = starts[lengths > place] + place
        c[rows] = dots[rows - 1].expected()
    return dots


def short_lengths(rng: Random, count: int) -> Array:
    """Of sums that have `count` dots between them."""
    ends = np.minimum(np.cumsum(rng.integers(1, 4, count)), count)
    return np.diff(np.unique(ends), prepend=0)


def sum_stimulus(dots: Dots, has_c: bool, seed: int) -> tuple[Dots, Array]:
    """The dots in sums, and then longer sums that stay finite. Returns the dots, and the length of each sum."""
    rng, arithmetic = np.random.default_rng(seed), dots.arithmetic
    hard = _through_the_feedback(rng, dots) if has_c else (dots, short_lengths(rng, len(dots)))
    sums = [_tame(rng, arithmetic, length) for length in rng.integers(2, _LONGEST_TAME, _TAME_SUMS)]
    if arithmetic.is_integer:
        sums += [_extreme(arithmetic, end) for end in ("largest", "least")]
    return Dots.joined([hard[0], *sums]), np.concatenate([hard[1], [len(each) for each in sums]])


def _through_the_feedback(rng: Random, dots: Dots) -> tuple[Dots, Array]:
    """Half of them follow a zero product that loads their c, which then comes from the unit's own register."""
    lengths = rng.integers(1, 3, len(dots))
    twice = dots[np.arange(len(dots)).repeat(lengths)]
    loads = np.cumsum(lengths)[lengths == 2] - 2
    twice.a[loads] = twice.b[loads] = 0
    return twice, lengths


def _tame(rng: Random, arithmetic: Arithmetic, length: int) -> Dots:
    product = random_product(rng, arithmetic, 1, 1, length * arithmetic.lanes)
    words = (product.a, product.b, product.a_scale, product.b_scale)
    a, b, *scales = (each.reshape(length, -1) for each in words if each is not None)
    return Dots(arithmetic, a, b, product.c[0].repeat(length), *scales)


def _extreme(arithmetic: Arithmetic, end: str) -> Dots:
    """Carries the sum into bits that a short one never reaches."""
    shape = (_LONGEST, arithmetic.lanes)
    a = np.full(shape, corners(arithmetic.a).get(end, 1), arithmetic.a.code_dtype)
    b = np.full(shape, corners(arithmetic.b)["largest"], arithmetic.b.code_dtype)
    return Dots(arithmetic, a, b, np.zeros(_LONGEST, arithmetic.output.code_dtype))
