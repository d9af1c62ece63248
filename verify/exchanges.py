"""Random steps for all the cores of a ring of chips at once: work of their own, or messages between them."""

from dataclasses import replace

import numpy as np

from macgrid.spec import commands as c
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Command, Ring, next_core

from .programs import FLOODS, WORK, Arena, Generator

MESSAGES = "messages"

Step = tuple[list[Command], ...]
"""The commands of each *place*: each core, chip by chip. Any selection of steps makes programs that cannot deadlock."""


def floods(spec: ChipSpec) -> list[str]:
    return [*FLOODS, MESSAGES] if spec.rings else list(FLOODS)


class Team:
    """A `Generator` for each place. With a `flood`, which is one of `floods`, most steps are of that."""

    def __init__(
        self, rng: np.random.Generator, spec: ChipSpec, arena: Arena, chips: int, flood: str | None = None
    ) -> None:
        self.rng = rng
        self.spec = spec
        self.chips = chips
        self.share_of_messages = {None: 0.25, MESSAGES: 0.8}.get(flood, 0)
        kinds = WORK if flood is None or flood == MESSAGES else (flood,)
        self.generators = [Generator(rng, spec, arena.of(place), kinds) for place in range(chips * spec.cores)]

    def step(self) -> Step:
        """In a step of work, one or two places have some. So they drift apart, and wait for each other."""
        if self.spec.rings and self.rng.random() < self.share_of_messages:
            return self.exchange(self.spec.rings[self.rng.integers(len(self.spec.rings))])
        workers = self._some_places(2)
        return tuple(each.step() if place in workers else [] for place, each in enumerate(self.generators))

    def exchange(self, ring: Ring, sender: int | None = None) -> Step:
        """Messages of one shape. With a `sender` there is only that one, and no guard skips it."""
        senders = set() if sender is None else {sender}
        guard = c.Guard()
        if sender is None:
            senders = self._some_places(int(self.rng.choice([1, 4 * len(self.generators)])))
            guard = self.generators[0].guard(c.LOADED_SCALAR)  # The loaded scalar may differ from core to core.
        receivers = {next_core(place, ring, self.chips, self.spec.cores) for place in senders}
        size, counts = self.generators[0].message_shape()
        step = []
        for place, generator in enumerate(self.generators):
            send, receive = generator.messages(ring, size, counts)
            own = [send] * (place in senders) + [receive] * (place in receivers)
            step.append([replace(message, guard=guard) for message in own])
        return tuple(step)

    def _some_places(self, draws: int) -> set[int]:
        return set(self.rng.integers(len(self.generators), size=draws).tolist())
