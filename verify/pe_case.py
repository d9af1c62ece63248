"""Dot products through a design's PE, one a cycle."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from macgrid.golden.codes import show_word
from macgrid.sim.dots import run_dots
from macgrid.spec.design import Design
from macgrid.spec.errors import Misbehaviour

from .case import Hits, Rig
from .dots import Dots
from .plan import points


@dataclass(frozen=True)
class PeCase:
    dots: Dots

    def __str__(self) -> str:
        dots = self.dots
        shown = "; then ".join(map(dots.show, range(len(dots)))) if len(dots) <= 3 else f"{len(dots):,} dot products"
        return f"{dots.arithmetic.name} PE, {shown}"

    def fault(self, rig: Rig) -> str | None:
        dots, expected = self.dots, self.dots.expected()
        options: dict[str, Any] = {
            "backend": rig.backend,
            "arithmetic": dots.arithmetic,
            "waves": rig.waves,
            "poll": rig.poll,
        }
        try:
            d = run_dots(dots.a, dots.b, dots.c, rig.design, dots.a_scale, dots.b_scale, **options)
        except Misbehaviour as error:
            return str(error)
        if not len(wrong := np.flatnonzero(d != expected)):
            return None
        rtl, golden = (show_word(words[wrong[0]], dots.arithmetic.output) for words in (d, expected))
        return f"d is {rtl}, and golden has {golden}" + f" ({len(wrong):,} are wrong)" * (len(dots) > 1)

    def hits(self, design: Design) -> Hits:
        return {
            f"{self.dots.arithmetic.name}: {point}": {name: int(inside.sum()) for name, inside in bins.items()}
            for point, bins in points(self.dots).items()
        }

    def simpler(self, design: Design) -> Iterator["PeCase"]:
        dots = self.dots
        if len(dots) > 1:  # A fault may need the dots before it, so neighbours stay together.
            half, most = len(dots) // 2, len(dots) - -(-len(dots) // 4)
            yield from (PeCase(dots[part]) for part in (np.s_[:half], np.s_[half:], np.s_[:most], np.s_[-most:]))
            return
        for lane in np.flatnonzero(dots.a[0] | dots.b[0]):
            others = np.arange(dots.arithmetic.lanes) != lane
            yield PeCase(replace(dots, a=dots.a * others, b=dots.b * others))
        for name in "cab":  # Clear a word, or the lower half of what is left of its fraction.
            words, fmt = dots.words[name], dots.format_of(name)
            fraction = fmt.fraction_bits + fmt.ignored_bits
            for bits in dict.fromkeys(
                [fmt.bits, *(fraction - (1 << power) + 1 for power in range(fraction.bit_length()))]
            ):
                if ((cleared := (words.astype(np.int64) >> bits << bits).astype(words.dtype)) != words).any():
                    yield PeCase(Dots(dots.arithmetic, **dots.words | {name: cleared}))
