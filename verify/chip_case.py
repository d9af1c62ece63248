"""A random program on the chip against the interpreter, perhaps after a run of it that a fault or an abort ends."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from macgrid.compiler.waits import with_waits
from macgrid.golden.chip.interpreter import interpret
from macgrid.golden.chip.legality import flaw
from macgrid.golden.codes import Array
from macgrid.sim.bench.noise import STEADY, Traffic
from macgrid.sim.chip import ChipOutcome, run_chip
from macgrid.sim.script import Surroundings
from macgrid.spec import commands as c
from macgrid.spec.chip_registers import ProgramError, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Command, Launch, Unit, assemble
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.memory import MemoryOnBus

from .case import Hits, Rig
from .programs import Arena, Generator, faulty_steps

_ABORT = "an abort"
_ENDLESS_WAIT = "a wait for itself"
_OTHER_VERSION = "another version"
_FAILED_FETCH = "a failed fetch"
_FAILING_BYTES = 256  # At the memory's end. The interpreter is not given them, and the bench answers SLVERR.


@dataclass(frozen=True)
class ChipCase:
    """`upset` names what ends a first run, before the step `place`. A second run must then be right all the same."""

    arena: Arena
    steps: tuple[list[Command], ...]
    scalars: tuple[int, ...]
    seed: int
    memory: MemoryOnBus
    traffic: Traffic
    upset: str | None = None
    place: int = 0

    @classmethod
    def random(cls, rng: np.random.Generator, spec: ChipSpec, number: int) -> "ChipCase":
        """Every other case has an upset, each in its turn."""
        arena = Arena.random(rng, spec)
        generator = Generator(rng, spec, arena)
        steps = tuple(generator.step() for _ in range(rng.choice([3, 12, 60], p=[0.2, 0.7, 0.1])))
        bandwidth = rng.choice([2, 1, 0.4]) * spec.bus_bytes
        memory = MemoryOnBus(float(bandwidth), int(rng.choice([0, 20, 150])), bus_bytes=spec.bus_bytes)
        traffic = Traffic(stalls=float(rng.choice([0, 0.1, 0.6])), seed=int(rng.integers(1 << 32)))
        scalars = tuple((rng.integers(0, 8, c.SCALARS) * spec.has_scalars).tolist())
        names = [*_upsets(spec, arena), *[_ABORT] * 4]
        upset = names[number // 2 % len(names)] if number % 2 else None
        place = int(rng.integers(len(steps) + 1))
        return cls(arena, steps, scalars, int(rng.integers(1 << 32)), memory, traffic, upset, place)

    def __str__(self) -> str:
        first = f"After {self.upset} at step {self.place}: " if self.upset else ""
        listing = c.listing(self.arena.around(self.steps))
        return f"{first}{self.memory}, {self.traffic}, scalars {self.scalars}\n{listing}"

    def _image(self, spec: ChipSpec) -> tuple[Array, list[Launch]]:
        arena = self.arena
        good = list(with_waits(arena.around(self.steps), spec))
        first_address = arena.part("end") + c.COMMAND_BYTES * len(good)
        room = len(good) + 2
        failing = first_address + c.COMMAND_BYTES * room
        first = self._upset_code(spec, good, failing)

        code = np.frombuffer(assemble(good) + first.rjust(c.COMMAND_BYTES * room), np.uint8)
        data = arena.contents(np.random.default_rng(self.seed))
        contents = np.concatenate([data, code, np.zeros(_FAILING_BYTES, np.uint8)])
        launches = [Launch(arena.part("end"), len(good), self.scalars)]
        if self.upset:
            count = len(first) // c.COMMAND_BYTES + (self.upset == _FAILED_FETCH)
            launches.insert(0, Launch(failing - len(first), count, self.scalars))
        return contents, launches

    def _upset_code(self, spec: ChipSpec, good: list[Command], failing: int) -> bytes:
        before, after = self.steps[: self.place], self.steps[self.place :]
        at = len(self.arena.around(before)) - 1
        if self.upset == _ENDLESS_WAIT:
            unit = good[at].unit
            own_count = sum(command.unit == unit for command in good[: at + 1])
            waits = tuple(own_count if other == unit else 0 for other in Unit)
            return assemble([*good[:at], replace(good[at], after=waits), *good[at + 1 :]])
        if self.upset == _OTHER_VERSION:
            return assemble(good[:at]) + bytes([c.VERSION + 1]) + assemble(good[at:])[1:]
        step = faulty_steps(spec, self.arena, failing).get(self.upset or "")
        if step is None:
            return assemble(good)
        if any(flaw(command, spec) for command in step):  # The chip never gets past it.
            return assemble([*good[:at], *step, *good[at:]])
        return assemble(with_waits(self.arena.around([*before, step, *after]), spec))

    def fault(self, rig: Rig) -> str | None:
        spec = rig.design
        assert isinstance(spec, ChipSpec)
        contents, launches = self._image(spec)
        expected = contents[:-_FAILING_BYTES].copy()
        endings = [_ending(spec, expected.copy(), launch, self.arena.base) for launch in launches[:-1]]
        endings.append(_ending(spec, expected, launches[-1], self.arena.base))

        surroundings = Surroundings(
            self.memory, self.traffic, range(len(expected), len(contents)), base=self.arena.base
        )
        abort_in = self.seed % (3 * self.arena.size // spec.bus_bytes + 1000) if self.upset == _ABORT else None
        options: dict[str, Any] = {"abort_in": abort_in, "waves": rig.waves, "progress": lambda _: rig.poll()}
        try:
            outcomes = run_chip(spec, contents, launches, surroundings, rig.backend, **options)
        except Misbehaviour as misbehaviour:
            return str(misbehaviour)

        for number, (outcome, (stop, command)) in enumerate(zip(outcomes, endings, strict=True)):
            was_aborted = number == 0 and abort_in is not None and outcome.stop == Stop.ABORTED
            if not was_aborted and (outcome.stop, outcome.stopped_at) != (stop, command):
                return f"it ended with {outcome.stop.name} at {outcome.stopped_at}, and not {stop.name} at {command}"
        if wrong := np.flatnonzero(contents[: len(expected)] != expected).tolist():
            at = wrong[0]
            return f"{len(wrong):,} bytes are wrong; at {at:#x} is {contents[at]:#x}, and not {expected[at]:#x}"
        return self._check_counters(spec, outcomes[-1])

    def _check_counters(self, spec: ChipSpec, outcome: ChipOutcome) -> str | None:
        commands = self.arena.around(self.steps)
        running = [command for command in commands if command.guard.passes(self.scalars)]
        core = spec.core
        vectors = (each.m * -(-each.n // core.cols) * -(-each.k // core.tile_k) for each in _only(c.Matmul, running))
        expected = {
            "computing": sum(vectors),
            "vector_operations": sum(
                each.planes * each.rows * each.steps(spec.lanes) for each in _only(c.Vector, running)
            ),
        }
        for name, count in expected.items():
            if outcome.counters[name] != count:
                return f"the counter {name} is {outcome.counters[name]:,}, and not {count:,}"
        for unit, spans in outcome.spans[0].items():
            if len(spans) != sum(command.unit == unit for command in commands):
                return f"the trace shows {len(spans)} commands of the {unit.name.lower()} unit"
        return None

    def hits(self, spec: Any) -> Hits:
        commands = [command for step in self.steps for command in step]
        running = [command for command in commands if command.guard.passes(self.scalars)]
        factors = [each.b for each in _only(c.Matmul, running)]
        instructions = [one for each in _only(c.Define, running) for one in each.instructions]

        def bins(names: Any, seen: Any) -> dict[str, int]:
            counts = Counter(seen)
            return {getattr(name, "name", name).lower(): counts[name] for name in names}

        moves = [f"{way} {mode.name}".lower() for way in ("load", "store") for mode in spec.move_modes]
        moves = [move for move in moves if move not in ("store fill", "store scalar", "load scalar")]
        transposed = ["transposed"] if spec.arithmetic.scale is None and spec.transposes else []
        windows = ("windows" for each in _only(c.Matmul, running) if each.window != c.Window())
        return {
            "moves": bins(moves, (f"{x.unit.name} {x.mode.name}".lower() for x in _only(c.Move, running))),
            "layouts of A": bins(["windows"] * spec.has_windows, windows),
            "formats of B": bins(spec.stored_formats("b"), (factor.stored for factor in factors)),
            "layouts of B": bins(spec.scale_formats("b"), (factor.scaled for factor in factors))
            | bins(transposed, ("transposed" for factor in factors if factor.transposed)),
            "formats of D": bins(spec.result_formats, (each.convert for each in _only(c.Matmul, running))),
            "operations": bins(spec.operations, (each.operation for each in instructions)),
            "stores": bins(c.Width, (x.streams[-1].width for x in _only(c.Vector, running))),
            "guards": {"a command is skipped": len(commands) - len(running)},
            "memory": {
                "stalls": int(self.traffic.stalls > 0),
                "no latency": int(self.memory.latency == 0),
                "high addresses": int(self.arena.base > 0),
            },
            "faults": bins(_upsets(spec, self.arena), [self.upset]),
        }

    def simpler(self, _: Any) -> Iterator["ChipCase"]:
        plain: dict[str, Any] = {"upset": None, "traffic": STEADY}
        yield from (replace(self, **{name: x}) for name, x in plain.items() if getattr(self, name) != x)
        for count in (len(self.steps) // 2, 1):
            for at in range(0, len(self.steps), count or 1):
                steps = self.steps[:at] + self.steps[at + (count or 1) :]
                yield replace(self, steps=steps, place=min(self.place, len(steps)))


def _upsets(spec: ChipSpec, arena: Arena) -> list[str]:
    return [_ABORT, _ENDLESS_WAIT, _OTHER_VERSION, _FAILED_FETCH, *faulty_steps(spec, arena, 0)]


def _only(kind: type, commands: list[Command]) -> list[Any]:
    return [command for command in commands if isinstance(command, kind)]


def _ending(spec: ChipSpec, memory: Array, launch: Launch, base: int) -> tuple[Stop, int]:
    try:
        interpret(spec, memory, launch, base=base)
    except ProgramError as error:
        return error.stop, error.command
    return Stop.FINISHED, launch.commands
