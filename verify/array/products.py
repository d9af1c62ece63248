"""Draws products that suit an array."""

from dataclasses import replace

import numpy as np

from macgrid.golden.operands import Operands

from ..stimulus import Random, corners, hard_words, random_product
from .interface import DIMENSIONS, ArrayInterface
from .layout import Sizes

_STEADY = 64  # Operands along a dimension that streams, in the products that measure the utilisation.


class Products:
    def __init__(self, interface: ArrayInterface, rng: Random) -> None:
        self._interface, self._rng = interface, rng
        self._span = max((interface.places(dimension) for dimension in interface.grid), default=4)

    def tame(self, sizes: Sizes) -> Operands:
        """Its sums mostly stay finite, so that every term counts."""
        job = random_product(self._rng, self._interface.arithmetic, sizes["m"], sizes["n"], sizes["k"])
        return job if self._interface.has("c") or self._interface.has("bias") else replace(job, c=np.zeros_like(job.c))

    def steady(self) -> Operands:
        """It fills the array for a good while."""
        return self.tame(self._filling(_STEADY))

    def square(self) -> Operands:
        """It fills the array, and could be transposed if that is square."""
        return self.tame(self._filling(self._span))

    def longest(self) -> list[Operands]:
        """Along the longest streams: one of random words, and for integers, the largest sum of each sign."""
        arithmetic, sizes = self._interface.arithmetic, self._filling(None)
        found = [self.tame(sizes)]
        if arithmetic.is_integer:
            a, b = corners(arithmetic.a), corners(arithmetic.b)
            for b_word in dict.fromkeys((b["largest"], b.get("least", b["largest"]))):
                found.append(job := self.tame(sizes))
                job.a[:], job.b[:] = a.get("least", a["largest"]), b_word
        return found

    def ragged(self) -> Operands:
        rng, arithmetic = self._rng, self._interface.arithmetic
        job = self.tame({dimension: self._any_size(dimension) for dimension in DIMENSIONS})
        style = rng.choice(["tame", "wild", "sparse", "repeating"], p=[0.6, 0.2, 0.1, 0.1])
        for words, fmt in ((job.a, arithmetic.a), (job.b, arithmetic.b)):
            if style == "wild":
                words[:] = hard_words(rng, fmt, words.shape)
            elif style == "sparse":
                words *= rng.random(words.shape) < 0.3
            elif style == "repeating":
                words[:] = rng.choice(rng.choice(words.reshape(-1), 2), words.shape)
        return job

    def _filling(self, streamed: int | None) -> Sizes:
        """With so many operands along the dimensions that stream, or the most along one of them."""
        interface, sizes = self._interface, {}
        free = [dimension for dimension in DIMENSIONS if dimension not in interface.grid]
        for dimension in DIMENSIONS:
            least, most = interface.size(dimension)
            wanted = most
            if dimension in free and (streamed or dimension != free[-1]):
                wanted = (streamed or self._span) * interface.step(dimension)
            sizes[dimension] = min(max(wanted, least), most)
        return sizes

    def _any_size(self, dimension: str) -> int:
        rng, (least, most), step = self._rng, self._interface.size(dimension), self._interface.step(dimension)
        if dimension in self._interface.grid or least == most:
            return most if rng.random() < 0.6 else int(rng.integers(1, most + 1))
        reach = rng.choice([1, 2, self._span, 3 * self._span, _STEADY], p=[0.15, 0.15, 0.35, 0.3, 0.05]) * step
        return int(min(least + rng.integers(0, reach), most))
