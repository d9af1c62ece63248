"""Which dot products a unit gets, and what is on its inputs in each cycle."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import whole_number
from macgrid.spec.presets import find_arithmetic

from ..dots import Dots
from ..sliding import sliding_dots
from ..stimulus import directed_dots, random_dots
from .interface import Interface

COUNT, MAX_COUNT = 10_000, 1_000_000
_GAP_LENGTHS, _GAP_SHARES = (0, 1, 2, 5, 20), (0.85, 0.1, 0.03, 0.015, 0.005)


def stimulus(arithmetic: Arithmetic | str, count: int = COUNT, seed: int = 0) -> Dots:
    """The directed corners, and then `count` random dot products that aim at the hard cases."""
    arithmetic = find_arithmetic(arithmetic)
    rng = np.random.default_rng(whole_number("the seed", seed, 0, 2**64))
    count = whole_number("the count", count, 0, MAX_COUNT)
    sliding = [] if arithmetic.is_integer else [sliding_dots(rng, arithmetic)[: count * 2 // 5]]
    left = count - sum(map(len, sliding))
    random = random_dots(rng, arithmetic, max(left, 3))[:left]  # It needs a few to share among its kinds.
    return Dots.joined([directed_dots(arithmetic), *sliding, random])


@dataclass(frozen=True, eq=False)
class Schedule:
    """The dot product `dots[i]` is on the inputs in `cycles[i]`. Any cycle between them is a gap, with valid low."""

    dots: Dots
    cycles: Array

    @classmethod
    def of(cls, dots: Dots, interface: Interface, *, gaps: bool = True, seed: int = 0) -> "Schedule":
        if interface.c is None:
            dots = replace(dots, c=np.zeros_like(dots.c))
        lengths = np.random.default_rng(seed).choice(_GAP_LENGTHS, len(dots), p=_GAP_SHARES)
        return cls(dots, np.cumsum(1 + lengths * (gaps and interface.valid_in is not None)) - 1)

    @cached_property
    def valid(self) -> Array:
        return np.bincount(self.cycles).astype(bool)

    @cached_property
    def each_cycle(self) -> Dots:
        """Gaps carry unrelated operands, which show up a unit that lets them in."""
        rows = np.random.default_rng(0).integers(0, len(self.dots), len(self.valid))
        rows[self.cycles] = np.arange(len(self.dots))
        return self.dots[rows]

    def inputs(self) -> dict[str, list[int]]:
        """The word on each input in each cycle."""
        dots = self.each_cycle
        operands = {side: _packed(dots, side, f"{side}_scale") for side in "ab"}
        return operands | {"c": dots.c.tolist(), "valid_in": self.valid.astype(int).tolist()}


def _packed(dots: Dots, *names: str) -> list[int]:
    """Those of these words that the dots have, side by side, with the first lowest."""
    packed, shift = np.zeros(len(dots), object), 0
    for name in filter(dots.words.__contains__, names):
        for column in dots.words[name].T:
            packed |= column.astype(object) << shift
            shift += dots.format_of(name).bits
    return list(packed)
