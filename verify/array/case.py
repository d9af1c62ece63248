"""Products and the traffic that they run in: how they are described and made simpler."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from macgrid.golden.codes import Array, decode
from macgrid.golden.operands import Operands

from ..stimulus import corners
from .layout import resized, sizes_of
from .traffic import Traffic

_SHOWN = 6  # The most rows or columns of a matrix that is printed.
_SEEDS = 8


@dataclass(frozen=True)
class Case:
    """From power-up. With `cut`, the products first run for so many cycles, and start again after a reset."""

    jobs: tuple[Operands, ...]
    traffic: Traffic = field(default_factory=Traffic)
    cut: int | None = None

    def __str__(self) -> str:
        shapes = ["×".join(map(str, job.mnk)) for job in self.jobs]
        listed = ", then ".join(shapes) if len(shapes) <= _SHOWN else f"{len(shapes):,} products"
        reset = "" if self.cut is None else f", run again after a reset {self.cut:,} cycles in"
        return f"M×N×K = {listed}, {self.traffic}{reset}"

    def simpler(self) -> Iterator["Case"]:
        jobs, count = self.jobs, len(self.jobs)
        for name in self.traffic.hindrances:
            yield replace(self, traffic=self.traffic.without(name))
        # Stalls come where they come, so the last few products get several chances to meet one.
        for few in range(1, min(count, _SHOWN) if self.traffic.hindrances else 0):
            yield from (replace(self, jobs=jobs[-few:], traffic=replace(self.traffic, seed=x)) for x in range(_SEEDS))
        run = count // 2
        while run:
            yield from (replace(self, jobs=jobs[:at] + jobs[at + run :]) for at in range(0, count, run))
            run //= 2
        for changes in (_smaller, _plainer):
            for at, job in enumerate(jobs[:_SHOWN]):
                yield from (replace(self, jobs=(*jobs[:at], other, *jobs[at + 1 :])) for other in changes(job))


def _smaller(job: Operands) -> Iterator[Operands]:
    sizes = sizes_of(job)
    for dimension, size in sizes.items():
        for less in dict.fromkeys((1, size // 2, size * 7 // 8, size - 1)):
            if 0 < less < size:
                yield resized(job, sizes | {dimension: less})


def _plainer(job: Operands) -> Iterator[Operands]:
    """With more zeros, and then with ones."""
    arithmetic = job.arithmetic
    for name, fmt in (("c", arithmetic.output), ("a", arithmetic.a), ("b", arithmetic.b)):
        words, own = getattr(job, name), corners(fmt)
        live, one = np.flatnonzero(words), own.get("1", own.get("+1"))
        for value, candidates in ((0, live), (one, live[words.flat[live] != one])):
            for parts in (1, 2, 4, 8):
                for part in np.array_split(candidates, parts) if len(candidates) >= parts else ():
                    changed = words.copy()
                    changed.flat[part] = value
                    yield replace(job, **{name: changed})


def show_matrix(words: Array, job: Operands, name: str) -> str:
    if max(words.shape) > _SHOWN:
        return f"{np.count_nonzero(words):,} of its {words.size:,} elements are not zero"
    return str(decode(words, getattr(job.arithmetic, "output" if name == "c" else name)).tolist())
