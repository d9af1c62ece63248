"""Routines of the vector unit."""

from collections.abc import Iterator, Sequence

from macgrid.spec.commands import INSTRUCTIONS_PER_DEFINE, Define, Instruction


def definitions(instructions: Sequence[Instruction], slot: int) -> Iterator[Define]:
    for first in range(0, len(instructions), INSTRUCTIONS_PER_DEFINE):
        some = tuple(instructions[first : first + INSTRUCTIONS_PER_DEFINE])
        yield Define(slot=slot + first, count=len(some), instructions=some)
