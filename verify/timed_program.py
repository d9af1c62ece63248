"""Commands of one kind on a chip, which must keep the pace of a timing model: alone, and then back to back."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from macgrid.compiler.waits import with_waits
from macgrid.golden.codes import Array
from macgrid.sim.chip import ChipOutcome, run_chip
from macgrid.sim.script import Surroundings
from macgrid.spec import commands as c
from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Command, Launch, Unit
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.link import Link
from macgrid.spec.memory import MemoryOnBus

from .case import Hits, Rig
from .exchanges import MESSAGES, Step, Team, floods
from .programs import IDLE, Arena
from .stimulus import Random

# Besides these, each cycle with a conflict at the SRAM may be lost, since the model knows only their average.
_TOLERANCE = 0.03
_SLACK_OF_A_COMMAND = 16
_SLACK_OF_A_PROGRAM = 64
_CYCLES_TO_GIVE_UP = 20_000  # Beyond twice the model's.

Programs = Sequence[Sequence[Command]]
Spans = Sequence[Mapping[Unit, Array]]


class ProgramModel(ABC):
    """Of a chip with this `memory`, whose `link` leads back to itself."""

    @property
    @abstractmethod
    def memory(self) -> MemoryOnBus: ...

    @property
    @abstractmethod
    def link(self) -> Link | None: ...

    @abstractmethod
    def estimate(self, programs: Programs, launch: Launch) -> tuple[int, Spans]:
        """The cycles of the cores' programs, and their spans as a `ChipOutcome` has them."""


@dataclass(frozen=True)
class TimedProgram:
    """Only one core works, so that no other takes a share of the memory. Other cases check the results."""

    kind: str
    arena: Arena
    steps: tuple[Step, ...]
    model: ProgramModel

    @classmethod
    def random(cls, rng: Random, spec: ChipSpec, turn: int, model: ProgramModel) -> "TimedProgram":
        kind = floods(spec)[turn % len(floods(spec))]
        arena = replace(Arena.random(rng, spec, roomy=True), base=0)
        team, core = Team(rng, spec, arena, 1, kind), int(rng.integers(spec.cores))
        steps = []
        for _ in range(4 if kind == "short rows" else 16):
            if kind == MESSAGES:
                steps.append(team.exchange(spec.rings[rng.integers(len(spec.rings))], core))
            else:
                steps.append(tuple(team.generators[core].work() if at == core else [] for at in range(spec.cores)))
        return cls(kind, arena, tuple(steps), model)

    def __str__(self) -> str:
        return "".join(map(c.listing, self._programs()))

    def _programs(self, fills: int = 1) -> list[list[Command]]:
        """Each starts by filling the window so many times. Then no X reaches a bus."""
        fill = c.Load(mode=c.Mode.FILL, sram=self.arena.window, size=self.arena.size, counts=(1, 1, fills))
        programs = [[fill, *(x for step in self.steps for x in step[core])] for core in range(self.arena.cores)]
        length = max(map(len, programs))
        return [own + [IDLE] * (length - len(own)) for own in programs]

    def fault(self, rig: Rig) -> str | None:
        try:
            return self._fault_alone(rig) or self._fault_back_to_back(rig)
        except Misbehaviour as misbehaviour:
            return str(misbehaviour)

    def _fault_alone(self, rig: Rig) -> str | None:
        """The fill outlasts the fetch of the commands, which would take a share of the memory."""
        spec, memory = rig.design, self.model.memory
        fetch_cycles = sum(map(len, self._programs())) * c.COMMAND_BYTES / memory.each_way + memory.latency
        fills = math.ceil(2 * fetch_cycles * spec.bus_bytes / self.arena.size)
        programs = [list(_one_at_a_time(with_waits(own, spec))) for own in self._programs(fills)]
        outcome, _, spans = self._run(programs, rig)
        conflicts = outcome.counters["bank_conflicts"]
        if conflicts and self.kind == "short rows":
            return f"the counter bank_conflicts is {conflicts:,}, though the commands had one port each, and ran alone"
        for core, unit in itertools.product(range(spec.cores), Unit):
            durations = (np.diff(each[core][unit]).ravel().tolist() for each in (outcome.spans, spans))
            for number, (taken, expected) in enumerate(zip(*durations, strict=False)):
                if late := _lateness(taken, expected, _SLACK_OF_A_COMMAND + conflicts):
                    return f"command {number} of the {unit.name.lower()} unit {late}"
        return None

    def _fault_back_to_back(self, rig: Rig) -> str | None:
        outcome, cycles, _ = self._run([list(with_waits(own, rig.design)) for own in self._programs()], rig)
        late = _lateness(outcome.counters["cycles"], cycles, _SLACK_OF_A_PROGRAM + outcome.counters["bank_conflicts"])
        return late and f"the program {late}"

    def _run(self, programs: Programs, rig: Rig) -> tuple[ChipOutcome, int, Spans]:
        """Returns the model's estimate too."""
        launch = Launch(self.arena.part("end"), len(programs[0]))
        cycles, spans = self.model.estimate(programs, launch)
        most_cycles = 2 * cycles + _CYCLES_TO_GIVE_UP
        commands = [command for own in programs for command in own]
        data = self.arena.contents(np.random.default_rng(0))
        contents = np.concatenate([data, np.frombuffer(c.assemble(commands), np.uint8)])
        surroundings = Surroundings(self.model.memory, link=self.model.link)
        options: dict[str, Any] = {"waves": rig.waves, "progress": lambda _: rig.poll(), "most_cycles": most_cycles}
        (outcome,) = run_chip(rig.design, contents, [launch], surroundings, rig.backend, **options)
        if outcome.stop != Stop.FINISHED:
            raise Misbehaviour(f"it ended with {outcome.stop.name} at {outcome.stopped_at}")
        return outcome, cycles, spans

    def hits(self, spec: ChipSpec) -> Hits:
        return {"timing": {kind: int(kind == self.kind) for kind in floods(spec)}}

    def simpler(self, spec: ChipSpec) -> Iterator["TimedProgram"]:
        for at in range(len(self.steps)):
            yield replace(self, steps=self.steps[:at] + self.steps[at + 1 :])


def _lateness(taken: int, expected: float, slack: int) -> str | None:
    if taken > expected * (1 + _TOLERANCE) + slack:
        return f"took {taken:,} cycles, and the timing model has {round(expected):,}"
    return None


def _one_at_a_time(commands: Iterable[Command]) -> Iterator[Command]:
    """Each waits for all before it. But a receive must not wait for its own send."""
    counts = [0] * len(Unit)
    for command in commands:
        after = list(counts)
        if isinstance(command, c.Receive):
            after[Unit.SEND] = command.after[Unit.SEND]
        yield replace(command, after=tuple(after))
        counts[command.unit] += 1
