"""Which commands are sure to have finished when another starts, going by the waits alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from macgrid.spec.commands import SERIAL_UNITS, Unit

from .footprints import Access

Clock = tuple[int, ...]
"""For each unit, a number of its commands that have finished: a vector clock."""
_NOTHING = (0,) * len(Unit)


class Past(NamedTuple):
    """A command with its `number` in the program. When it has finished, so has all that its `clock` counts."""

    number: int
    clock: Clock
    accesses: Sequence[Access]


def _conflict(accesses: Sequence[Access], others: Sequence[Access]) -> bool:
    for access in accesses:
        low, high = access.footprint.low, access.footprint.high
        for other in others:  # Nearly all lie far apart, and a long program has millions of such pairs.
            if low < other.footprint.high and other.footprint.low < high and access.conflicts_with(other):
                return True
    return False


class History:
    """The commands so far, unit by unit."""

    def __init__(self) -> None:
        self._commands: list[list[Past]] = [[] for _ in Unit]
        self._count = 0
        self._known = [_NOTHING] * len(Unit)  # What each unit's next command can count on without a wait.

    def dispatched(self, unit: Unit) -> int:
        return len(self._commands[unit])

    def clock(self, unit: Unit, after: Sequence[int]) -> Clock:
        """At the start of the unit's next command, if it has these waits."""
        awaited = [self._commands[other][count - 1].clock for other, count in enumerate(after) if count]
        return tuple(map(max, _NOTHING, self._known[unit], *awaited))

    def hazards(self, clock: Clock, accesses: Sequence[Access]) -> Iterator[tuple[Unit, int, Past]]:
        """For each unit: its last command that may not have finished by the clock and conflicts, and its place."""
        for unit in Unit:
            commands = self._commands[unit]
            for place in range(len(commands) - 1, clock[unit] - 1, -1):
                past = commands[place]
                if _conflict(accesses, past.accesses):
                    yield unit, place, past
                    break

    def add(self, unit: Unit, clock: Clock, accesses: Sequence[Access]) -> None:
        """The next command, which starts at this clock."""
        own = self._commands[unit]
        at_end = (*clock[:unit], len(own) + 1, *clock[unit + 1 :])
        own.append(Past(self._count, at_end, accesses))
        self._known[unit] = at_end if unit in SERIAL_UNITS else clock
        self._count += 1
