"""Whether the cores' programs end even if links hold no data, so that a message needs both its ends at once."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from macgrid.spec.commands import LEAST_QUEUE, Command, Load, Message, Mode, Ring, Unit


class Step(NamedTuple):
    """What matters of a command here. Only a message that runs has a `ring`."""

    unit: Unit
    after: tuple[int, ...]
    ring: Ring | None
    holds_dispatch: bool

    @classmethod
    def of(cls, command: Command, runs: bool) -> "Step":
        ring = command.ring if runs and isinstance(command, Message) else None
        return cls(
            command.unit, command.after, ring, runs and isinstance(command, Load) and command.mode == Mode.SCALAR
        )


class _Queues:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.dispatched = 0
        self.finished = [0] * len(Unit)
        self.waiting: list[deque[int]] = [deque() for _ in Unit]

    def due(self, unit: Unit) -> Step | None:
        """The unit's oldest command, if its waits are over."""
        step = self.steps[self.waiting[unit][0]] if self.waiting[unit] else None
        return (
            step if step and all(count <= own for count, own in zip(step.after, self.finished, strict=True)) else None
        )

    def finish(self, unit: Unit) -> None:
        self.waiting[unit].popleft()
        self.finished[unit] += 1

    def advance(self) -> None:
        """As far as it can without a neighbour."""
        while True:
            while self._can_dispatch():
                self.waiting[self.steps[self.dispatched].unit].append(self.dispatched)
                self.dispatched += 1
            alone = [unit for unit in Unit if (step := self.due(unit)) and step.ring is None]
            if not alone:
                return
            for unit in alone:
                self.finish(unit)

    def _can_dispatch(self) -> bool:
        if self.dispatched == len(self.steps):
            return False
        is_held = self.dispatched and self.steps[self.dispatched - 1].holds_dispatch and self.waiting[Unit.LOAD]
        return not is_held and len(self.waiting[self.steps[self.dispatched].unit]) < LEAST_QUEUE


def stuck(programs: Sequence[Sequence[Step]], successors: Sequence[Mapping[Ring, int]]) -> Iterator[tuple[int, int]]:
    """Each core that may never end, and the number of its first unfinished command."""
    if all(step.ring is None for steps in programs for step in steps):
        return
    cores = [_Queues(steps) for steps in programs]
    has_moved = True
    while has_moved:
        has_moved = False
        for core in cores:
            core.advance()
        for core, following in zip(cores, successors, strict=True):
            if (send := core.due(Unit.SEND)) and send.ring is not None:
                receiver = cores[following[send.ring]]
                if (receive := receiver.due(Unit.RECEIVE)) and receive.ring == send.ring:
                    core.finish(Unit.SEND)
                    receiver.finish(Unit.RECEIVE)
                    has_moved = True
    for place, core in enumerate(cores):
        if any(core.waiting):
            yield place, min(queue[0] for queue in core.waiting if queue)
