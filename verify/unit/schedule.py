"""Which dot products a unit gets, and what is on its inputs in each cycle."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import whole_number
from macgrid.spec.presets import find_arithmetic

from ..dots import Dots
from ..dut.streams import pauses
from ..dut.words import operand_words
from ..sliding import nearest_words, sliding_dots
from ..stimulus import directed_dots, random_dots
from .interface import Interface
from .sums import chained, short_lengths

COUNT, MAX_COUNT = 10_000, 1_000_000


def stimulus(arithmetic: Arithmetic | str, count: int = COUNT, seed: int = 0) -> Dots:
    """The directed corners, and then `count` random dot products that aim at the hard cases."""
    arithmetic = find_arithmetic(arithmetic)
    rng = np.random.default_rng(whole_number("the seed", seed, 0, 2**64))
    count = whole_number("the count", count, 0, MAX_COUNT)
    sliding = [] if arithmetic.is_integer else [sliding_dots(rng, arithmetic)[: count * 2 // 5]]
    left = count - sum(map(len, sliding))
    random = random_dots(rng, arithmetic, max(left, 3))[:left]  # It needs a few to share among its kinds.
    brinks = [_brinks(arithmetic)] if arithmetic.kind in ("ieee", "unfused") else []
    return Dots.joined([directed_dots(arithmetic), *brinks, *sliding, random])


def _brinks(arithmetic: Arithmetic) -> Dots:
    """Lone products a hair below the least normal number, and below overflow. Rounding decides their side."""
    fmt, rows = arithmetic.product or arithmetic.output, []
    for exponent, sign, bits in itertools.product((fmt.min_exponent, fmt.max_exponent + 1), (1, -1), range(4)):
        hair = 2.0 ** (bits - min(arithmetic.a.fraction_bits, arithmetic.b.fraction_bits))
        rows.append((sign * (1 + hair) * 2.0 ** (exponent // 2), (1 - hair) * 2.0 ** (exponent - exponent // 2)))
    a, b = np.array(rows).T[:, :, None] * (np.arange(arithmetic.lanes) == 0)
    c = np.zeros(len(rows), arithmetic.output.code_dtype)
    return Dots(arithmetic, nearest_words(a, arithmetic.a), nearest_words(b, arithmetic.b), c)


@dataclass(frozen=True, eq=False)
class Schedule:
    """The dot product `dots[i]` is taken in `cycles[i]`. In a gap between them, valid is low.

    They make sums of these `lengths`. Within a sum, a dot's c is the result of the one before.
    """

    dots: Dots
    cycles: Array
    lengths: Array

    @classmethod
    def of(
        cls, dots: Dots, interface: Interface, *, gaps: bool = True, seed: int = 0, lengths: Array | None = None
    ) -> "Schedule":
        """For a unit that is always ready."""
        rng = np.random.default_rng(seed)
        steps = 1 + pauses(rng, len(dots)) * (gaps and interface.valid_in is not None)
        if interface.c is None:
            dots = replace(dots, c=np.zeros_like(dots.c))
        if lengths is None:
            lengths = short_lengths(rng, len(dots)) if interface.keeps_sum else np.ones(len(dots), int)
        return cls(chained(dots, lengths), np.cumsum(steps) - 1, lengths)

    @cached_property
    def places(self) -> Array:
        """Of each dot in its sum."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.asarray(np.arange(len(self.dots)) - starts.repeat(self.lengths))

    @cached_property
    def is_last(self) -> Array:
        return np.append(self.places[1:] == 0, True)

    def inputs(self) -> dict[str, list[int]]:
        """The word on each input with each dot. Within a sum c has a wrong value, which the unit must ignore."""
        dots, is_first = self.dots, self.places == 0
        c = np.where(is_first, dots.c, dots.c ^ (1 << dots.arithmetic.output.bits) - 1)
        return {
            "a": operand_words(dots.arithmetic, "a", dots.a, dots.a_scale).tolist(),
            "b": operand_words(dots.arithmetic, "b", dots.b, dots.b_scale).tolist(),
            "c": c.tolist(),
            "first": is_first.astype(int).tolist(),
            "last": self.is_last.astype(int).tolist(),
        }
