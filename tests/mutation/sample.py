"""One sample of mutants, drawn evenly from all of the RTL."""

from collections.abc import Iterator

from .mutants import Mutant, shuffled
from .parts import PART_OF
from .trial import Verdict, judge


def sample(seed: int, size: int) -> Iterator[tuple[Mutant, Verdict]]:
    """Judges mutants in the seed's order, until so many have counted."""
    counted = 0
    for mutant in shuffled(PART_OF, seed):
        verdict = judge(mutant, PART_OF[mutant.file].subjects)
        yield mutant, verdict
        counted += verdict.fate.counts
        if counted == size:
            return
