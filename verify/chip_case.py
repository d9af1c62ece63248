"""Random programs on a ring of chips against the interpreter, perhaps after a run that a fault or an abort ends."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from macgrid.compiler.waits import with_waits
from macgrid.golden.chip.interpreter import interpret_ring
from macgrid.golden.chip.legality import flaw
from macgrid.golden.codes import Array
from macgrid.sim.bench.noise import STEADY, Traffic
from macgrid.sim.chip import ChipOutcome, check_finished, run_chips
from macgrid.sim.script import Surroundings
from macgrid.spec import commands as c
from macgrid.spec.chip_registers import ProgramError, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Command, Launch, Ring, Unit, assemble
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.link import Link
from macgrid.spec.memory import MemoryOnBus

from .case import Hits, Rig
from .chip_counters import most_cycles, wrong_counter
from .exchanges import MESSAGES, Step, Team, floods
from .frames import attempts_begun, wrong_frame
from .programs import IDLE, Arena, faulty_steps

_ABORT = "an abort"
_ENDLESS_WAIT = "a wait for itself"
_OTHER_VERSION = "another version"
_FAILED_FETCH = "a failed fetch"
_MISMATCH = "a message of another shape"
_CUT = "a cut link"
_FAILING_BYTES = 256  # At the memory's end. The interpreter is not given them, and the bench answers SLVERR.
_PADDING = assemble([IDLE])
_LONGER_THAN_ANY_QUEUE = 2000  # Cycles.


class _Run(NamedTuple):
    """What the chips are given, and what the interpreter makes of that. `ending` is that of the upset."""

    memories: list[Array]
    launches: list[list[Launch]]
    expected: list[Array]
    ending: tuple[int, Stop, int] | None


@dataclass(frozen=True)
class ChipCase:
    """`upset` names what ends a first run, on the `victim`'s core before the step `place`.

    A second run must then be right all the same, unless a link is cut. An upset that concerns a message brings the
    step `exchange`, in which the victim sends. In a `flood`, one kind of step fills its unit's queues.
    """

    spec: ChipSpec
    arena: Arena
    chips: int
    steps: tuple[Step, ...]
    scalars: tuple[int, ...]
    seed: int
    memory: MemoryOnBus
    traffic: Traffic
    link: Link | None
    upset: str | None = None
    place: int = 0
    victim: int = 0
    exchange: Step = ()
    flood: str | None = None

    @classmethod
    def random(
        cls, rng: np.random.Generator, spec: ChipSpec, number: int, memory: MemoryOnBus | None = None
    ) -> "ChipCase":
        """Every other case has an upset, each in its turn. If the `memory` is a DRAM, the case has that kind."""
        arena = Arena.random(rng, spec)
        chips = int(rng.choice([1, 2, 3], p=[0.6, 0.2, 0.2])) if spec.link_bytes else 1
        team = Team(rng, spec, arena, chips)
        steps = tuple(team.step() for _ in range(rng.choice([4, 16, 70], p=[0.2, 0.7, 0.1])))
        traffic = Traffic(stalls=float(rng.choice([0, 0.1, 0.6])), seed=int(rng.integers(1 << 32)))
        scalars = tuple(arena.scalar(rng) * spec.has_scalars for _ in range(c.SCALARS))
        names = [*_upsets(spec, arena), *[_ABORT] * 4]
        upset = names[number // 2 % len(names)] if number % 2 else None
        place, victim = int(rng.integers(len(steps) + 1)), int(rng.integers(chips * spec.cores))

        link = _random_link(rng, spec)
        exchange: tuple[list[Command], ...] = ()
        if upset == _MISMATCH:
            exchange = team.exchange(spec.rings[rng.integers(len(spec.rings))], victim)
        if upset == _CUT and link:
            link, exchange = replace(link, cut=victim // spec.cores), team.exchange(Ring.CHIPS, victim)
        seed, memory = int(rng.integers(1 << 32)), _random_memory(rng, spec, memory)
        return cls(spec, arena, chips, steps, scalars, seed, memory, traffic, link, upset, place, victim, exchange)

    @classmethod
    def flooded(
        cls, rng: np.random.Generator, spec: ChipSpec, turn: int, memory: MemoryOnBus | None = None
    ) -> "ChipCase":
        """Each flood has its turn. Moves meet a memory so slow that they reach their limits of open transfers."""
        flood = floods(spec)[turn % len(floods(spec))]
        arena = Arena.random(rng, spec, roomy=True)
        chips = 2 if flood == MESSAGES and spec.link_bytes else 1
        team = Team(rng, spec, arena, chips, flood)
        steps = tuple(team.step() for _ in range(5 if flood == "short rows" else 40))
        scalars = tuple(arena.scalar(rng) * spec.has_scalars for _ in range(c.SCALARS))
        traffic = Traffic(stalls=float(rng.choice([0, 0, 0.6])), seed=int(rng.integers(1 << 32)))
        memory = _random_memory(rng, spec, memory)
        if flood in ("moves", "short rows"):
            memory = replace(memory, latency=_LONGER_THAN_ANY_QUEUE)
        seed, link = int(rng.integers(1 << 32)), _random_link(rng, spec)
        return cls(spec, arena, chips, steps, scalars, seed, memory, traffic, link, flood=flood)

    def __str__(self) -> str:
        first = f"After {self.upset} at step {self.place} of core {self.victim}: " if self.upset else ""
        link = f", {self.link}" if self.link else ""
        programs = self._programs(self.steps)
        listings = (f"core {at}:\n" * (len(programs) > 1) + c.listing(own) for at, own in enumerate(programs))
        return f"{first}{self.memory}, {self.traffic}{link}, scalars {self.scalars}\n{''.join(listings)}"

    def _programs(self, steps: Sequence[Step]) -> list[list[Command]]:
        """Of each place, without their waits."""
        places = range(self.chips * self.arena.cores)
        return [self.arena.of(place).around([step[place] for step in steps]) for place in places]

    def _with(self, step: Step) -> list[list[Command]]:
        return self._programs([*self.steps[: self.place], step, *self.steps[self.place :]])

    def _before_upset(self, place: int) -> int:
        """How many of its commands."""
        return len(self._programs(self.steps[: self.place])[place]) - 1

    def _images(self, spec: ChipSpec) -> tuple[list[Array], list[list[Launch]]]:
        """Each chip's memory and launches. The upset's code ends where the memory starts to fail."""
        good = _assembled(self._programs(self.steps), spec)
        start = self.arena.part("end")
        room = spec.cores * (max(map(len, good)) + 4 * c.COMMAND_BYTES)
        failing = start + 2 * room
        first = self._upset_code(spec, good, failing)

        memories, launches = [], []
        for chip in range(self.chips):
            own = slice(chip * spec.cores, (chip + 1) * spec.cores)
            fetch_fails = self.upset == _FAILED_FETCH and chip == self.victim // spec.cores
            code, count = _joined(good[own])
            first_code, first_count = _joined(first[own], spare=fetch_fails)
            if fetch_fails:
                first_code = first_code[: -c.COMMAND_BYTES]
            data = self.arena.contents(np.random.default_rng([self.seed, chip]), is_wild=self.flood == "short products")
            rest = code.ljust(room) + first_code.rjust(room) + bytes(_FAILING_BYTES)
            memories.append(np.concatenate([data, np.frombuffer(rest, np.uint8)]))
            upset = [Launch(failing - len(first_code), first_count, self.scalars)] * bool(self.upset)
            launches.append(upset + [Launch(start, count, self.scalars)] * (self.upset != _CUT))
        return memories, launches

    def _upset_code(self, spec: ChipSpec, good: list[bytes], failing: int) -> list[bytes]:
        """Of each place."""
        if self.upset == _CUT:
            return _assembled(self._with(self.exchange), spec)
        if self.upset == _MISMATCH:
            return _assembled(self._with(tuple(list(map(_shorter_or_longer, own)) for own in self.exchange)), spec)
        at = self._before_upset(self.victim)
        commands = list(c.disassemble(good[self.victim]))
        step = faulty_steps(spec, self.arena.of(self.victim), failing).get(self.upset or "", [])
        if self.upset == _ENDLESS_WAIT:
            unit = commands[at].unit
            own_count = sum(command.unit == unit for command in commands[: at + 1])
            waits = tuple(own_count if other == unit else 0 for other in Unit)
            code = assemble([*commands[:at], replace(commands[at], after=waits), *commands[at + 1 :]])
        elif self.upset == _OTHER_VERSION:
            code = assemble(commands[:at]) + bytes([c.VERSION + 1]) + assemble(commands[at:])[1:]
        elif any(flaw(command, spec) for command in step):  # The chip never gets past it.
            legal = list(takewhile(lambda command: not flaw(command, spec), step))
            code = assemble([*with_waits([*commands[:at], *legal], spec), *step[len(legal) :], *commands[at:]])
        else:
            programs = self._with(tuple(step if place == self.victim else [] for place in range(len(good))))
            code = assemble(with_waits(programs[self.victim], spec))
        return [*good[: self.victim], code, *good[self.victim + 1 :]]

    @cached_property
    def run(self) -> _Run:
        spec = self.spec
        memories, launches = self._images(spec)
        expected = [memory[:-_FAILING_BYTES].copy() for memory in memories]
        ending = self._ending(spec, [memory.copy() for memory in expected], [own[0] for own in launches])
        interpret_ring(spec, expected, [own[-1] for own in launches], base=self.arena.base)
        return _Run(memories, launches, expected, ending)

    def fault(self, rig: Rig) -> str | None:
        spec = self.spec
        given, launches, expected, ending = self.run
        memories = [memory.copy() for memory in given]
        faulty = range(len(expected[0]), len(memories[0]))
        surroundings = Surroundings(self.memory, self.traffic, faulty, base=self.arena.base, link=self.link)
        abort_in = self.seed % (3 * self.arena.size // spec.bus_bytes + 1000) if self.upset == _ABORT else None
        options: dict[str, Any] = {"abort_in": abort_in, "waves": rig.waves, "progress": lambda _: rig.poll()}
        commands = [command for own in self._programs([*self.steps, *filter(None, [self.exchange])]) for command in own]
        options["most_cycles"] = len(launches[0]) * most_cycles(commands, spec, self.memory)
        try:
            outcomes = run_chips(spec, memories, launches, surroundings, rig.backend, resets_links=True, **options)
        except Misbehaviour as misbehaviour:
            return str(misbehaviour)

        first, last = ([own[at] for own in outcomes] for at in (0, -1))
        if self.upset == _CUT:
            return self._check_cut(spec, first)
        if fault := self._check_endings(first, ending) or self._check_endings(last, None):
            return fault
        for chip, (memory, wanted, own) in enumerate(zip(memories, expected, outcomes, strict=True)):
            if fault := _check_bytes(memory, wanted) or self._check_counters(chip, own) or self._check_link(own):
                return f"on chip {chip}, {fault}" if self.chips > 1 else fault
        return None

    def _ending(self, spec: ChipSpec, memories: list[Array], launches: list[Launch]) -> tuple[int, Stop, int] | None:
        """The chip on which the upset stops the first run, why, and at which command."""
        if self.upset == _MISMATCH:  # The interpreter refuses it, and does not say what a chip does.
            place = next(place for place, own in enumerate(self.exchange) if _only(c.Receive, own))
            chip, core = divmod(place, spec.cores)
            number = self._before_upset(place) + len(self.exchange[place]) - 1
            return chip, Stop.MISMATCH, core * launches[chip].commands + number
        try:
            if self.upset:
                interpret_ring(spec, memories, launches, base=self.arena.base)
        except ProgramError as error:
            return self.victim // spec.cores, error.stop, error.command
        return None

    def _check_endings(self, outcomes: list[ChipOutcome], ending: tuple[int, Stop, int] | None) -> str | None:
        """Once one chip has stopped, the others may finish, or find their links down."""
        if self.upset == _ABORT and outcomes[0].stop == Stop.ABORTED:
            ending = (0, Stop.ABORTED, outcomes[0].stopped_at)
        for chip, outcome in enumerate(outcomes):
            stop, command = Stop.FINISHED, outcome.launch.commands * self.arena.cores
            if ending and chip == ending[0]:
                _, stop, command = ending
            elif ending and outcome.stop == Stop.LINK_DOWN:
                continue
            if (outcome.stop, outcome.stopped_at) != (stop, command):
                ended = f"{outcome.stop.name} at {outcome.stopped_at}, and not {stop.name} at {command}"
                return f"{f'chip {chip}' if self.chips > 1 else 'it'} ended with {ended}"
            if outcome.unread and not ending:
                return f"chip {chip} has a message left"
        return None

    def _check_cut(self, spec: ChipSpec, outcomes: list[ChipOutcome]) -> str | None:
        try:
            check_finished(outcomes)
        except ProgramError as error:
            is_named = f"the link from chip {self.victim // spec.cores} to" in str(error)
            return None if is_named and error.stop != Stop.MISMATCH else f"with a cut link, {error}"
        return "it finished over a cut link"

    def _check_counters(self, chip: int, outcomes: list[ChipOutcome]) -> str | None:
        spec, outcome = self.spec, outcomes[-1]
        programs = self._programs(self.steps)[chip * spec.cores :][: spec.cores]
        for commands, own_spans in zip(programs, outcome.spans, strict=True):
            counts = Counter(command.unit for command in commands)
            counts[Unit.LOAD] += outcome.launch.commands - len(commands)
            for unit, spans in own_spans.items():
                if len(spans) != counts[unit]:
                    return f"the trace shows {len(spans)} commands of the {unit.name.lower()} unit"
        running = [command for own in programs for command in self._running(own)]
        return wrong_counter(outcomes, running, spec, damages_frames=bool(self.link and self.link.error_rate))

    def _check_link(self, outcomes: list[ChipOutcome]) -> str | None:
        frames, retries = outcomes[0].frames, outcomes[0].counters["link_retries"]
        if not self.upset and retries < (seen := attempts_begun(frames, self.spec)):
            return f"the counter link_retries is {retries:,}, and the frames show {seen:,}"
        return wrong_frame(frames, self.spec)

    def _running(self, commands: list[Command]) -> Iterator[Command]:
        """The load of a scalar follows the fill that gives its value."""
        scalars = list(self.scalars)
        for before, command in pairwise([None, *commands]):
            assert command is not None
            if command.guard.passes(scalars):
                yield command
                if isinstance(command, c.Load) and command.mode == c.Mode.SCALAR:
                    assert isinstance(before, c.Load)
                    scalars[c.LOADED_SCALAR] = before.pattern

    def hits(self, spec: Any) -> Hits:
        programs = [own[2:-1] for own in self._programs(self.steps)]
        running = [command for own in programs for command in self._running(own)]
        factors = [each.b for each in _only(c.Matmul, running)]
        instructions = [one for each in _only(c.Define, running) for one in each.instructions]

        def bins(names: Any, seen: Any) -> dict[str, int]:
            counts = Counter(seen)
            return {getattr(name, "name", name).lower(): counts[name] for name in names}

        moves = [f"{way} {mode.name}".lower() for way in ("load", "store") for mode in spec.move_modes]
        moves = [move for move in moves if move not in ("store fill", "store scalar")]
        transposed = ["transposed"] if spec.arithmetic.scale is None and spec.transposes else []
        windows = ("windows" for each in _only(c.Matmul, running) if each.window != c.Window())
        hits = {
            "moves": bins(moves, (f"{x.unit.name} {x.mode.name}".lower() for x in _only(c.Move, running))),
            "layouts of A": bins(["windows"] * spec.has_windows, windows),
            "formats of B": bins(spec.stored_formats("b"), (factor.stored for factor in factors)),
            "layouts of B": bins(spec.scale_formats("b"), (factor.scaled for factor in factors))
            | bins(transposed, ("transposed" for factor in factors if factor.transposed)),
            "formats of D": bins(spec.result_formats, (each.convert for each in _only(c.Matmul, running))),
            "operations": bins(spec.operations, (each.operation for each in instructions)),
            "stores": bins(c.Width, (x.streams[-1].width for x in _only(c.Vector, running))),
            "guards": {"a command is skipped": sum(map(len, programs)) - len(running)},
            "memory": {
                "stalls": int(self.traffic.stalls > 0),
                "no latency": int(self.memory.latency == 0),
                "high addresses": int(self.arena.base > 0),
            },
            "floods": bins(floods(spec), [self.flood]),
            "faults": bins(_upsets(spec, self.arena), [self.upset]),
        }
        if spec.rings:
            hits["messages"] = bins(spec.rings, (each.ring for each in _only(c.Send, running)))
        if self.link:
            uses_link = int(hits["messages"]["chips"] > 0)
            hits["links"] = {f"a ring of {chips}": uses_link * (self.chips == chips) for chips in (1, 2, 3)}
            hits["links"]["errors on the wire"] = uses_link * (self.link.error_rate > 0)
        return hits

    def simpler(self, _: Any) -> Iterator["ChipCase"]:
        link = self.link and replace(self.link, cut=None)
        if self.upset:
            yield replace(self, upset=None, link=link)
        if self.traffic != STEADY:
            yield replace(self, traffic=STEADY)
        if self.link and self.link.error_rate:
            yield replace(self, link=replace(self.link, error_rate=0))
        for count in (len(self.steps) // 2, 1):
            for at in range(0, len(self.steps), count or 1):
                steps = self.steps[:at] + self.steps[at + (count or 1) :]
                yield replace(self, steps=steps, place=min(self.place, len(steps)))


def _random_memory(rng: np.random.Generator, spec: ChipSpec, given: MemoryOnBus | None) -> MemoryOnBus:
    bandwidth, latency = float(rng.choice([2, 1, 0.4]) * spec.bus_bytes * spec.channels), int(rng.choice([0, 20, 150]))
    if given and given.dram:
        return replace(given, latency=latency)
    return MemoryOnBus(bandwidth, latency, channels=spec.channels, bus_bytes=spec.bus_bytes, masters=spec.cores)


def _random_link(rng: np.random.Generator, spec: ChipSpec) -> Link | None:
    """Its latency may be more than the window covers. Its errors damage none, a few or a fifth of the frames."""
    if not spec.link_bytes:
        return None
    bandwidth = float(rng.choice([1, 1, 0.3]) * spec.message_bytes * spec.cores)
    error_rate = float(rng.choice([0, 0.02, 0.2]) / (8 * spec.message_bytes + 50))
    return Link(bandwidth, int(rng.choice([1, 7, 60])), error_rate=error_rate, seed=int(rng.integers(1 << 32)))


def _upsets(spec: ChipSpec, arena: Arena) -> list[str]:
    of_messages = [_MISMATCH] * bool(spec.rings) + [_CUT] * bool(spec.link_bytes)
    steps = faulty_steps(spec, arena, 0)
    refusals_last = sorted(steps, key=lambda name: any(flaw(each, spec) or each.spare for each in steps[name]))
    return [_ABORT, _ENDLESS_WAIT, _OTHER_VERSION, _FAILED_FETCH, *of_messages, *refusals_last]


def _shorter_or_longer(message: Command) -> Command:
    """A receive gets rows of a byte less. One whose rows have only one byte gets a single row of two."""
    if not isinstance(message, c.Receive):
        return message
    return replace(message, size=message.size - 1) if message.size > 1 else replace(message, size=2, counts=(1, 1, 1))


def _assembled(programs: Sequence[Sequence[Command]], spec: ChipSpec) -> list[bytes]:
    return [assemble(with_waits(commands, spec)) for commands in programs]


def _joined(codes: Sequence[bytes], *, spare: bool = False) -> tuple[bytes, int]:
    """The cores' code, padded to one length, and that length in commands. With `spare`, every core has padding."""
    count = max(map(len, codes)) // c.COMMAND_BYTES + spare
    return b"".join(code + _PADDING * (count - len(code) // c.COMMAND_BYTES) for code in codes), count


def _check_bytes(memory: Array, expected: Array) -> str | None:
    if wrong := np.flatnonzero(memory[: len(expected)] != expected).tolist():
        at = wrong[0]
        return f"{len(wrong):,} bytes are wrong; at {at:#x} is {memory[at]:#x}, and not {expected[at]:#x}"
    return None


def _only(kind: type, commands: list[Command]) -> list[Any]:
    return [command for command in commands if isinstance(command, kind)]
