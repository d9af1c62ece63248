"""Checks a user's unit: runs the stimulus, resets it in mid-stream, and shrinks a failure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.design import Design

from ..dots import Dots
from ..dut.differences import Findings
from ..dut.simulation import Program, Setup, Simulation
from ..pe_case import PeCase
from ..shrinking import shrunk
from . import protocol
from .flags import Reading
from .interface import Interface, Unit
from .schedule import Schedule
from .scoreboard import Scoreboard
from .sums import sum_stimulus

_SAMPLES = 8
_RESETS, _DOTS_AROUND_A_RESET = 8, 40
_DOTS_FOR_A_LAZY_SINK = 200
_DOTS_SHOWN = 4


@dataclass(frozen=True)
class Options:
    """`reset_cycles` is the length of a reset in mid-stream."""

    seed: int = 0
    any_nan: bool = False
    reset_cycles: int | None = None


@dataclass
class Verdict:
    """`case` is the simplest failing one that was found, and `latency` one at which all results would match.

    `tried` says what else the run did or saw, and `printed` has the last lines that the unit printed.
    """

    passed: bool
    summary: str
    mismatches: int
    findings: Findings
    latency: int | None
    case: dict[str, Any] | None = None
    tried: dict[str, str] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)


def check(unit: Unit, setup: Setup, dots: Dots, options: Options, progress: Callable[[float], None]) -> Verdict:
    interface, lengths = unit.interface, None
    with setup.reading(unit.module) as compiler:
        program = Program(compiler, unit.wiring(compiler.ports), setup)
        if interface.keeps_sum:
            dots, lengths = sum_stimulus(dots, interface.c is not None, options.seed)
        schedule = Schedule.of(dots, interface, seed=options.seed, lengths=lengths)
        with program.started(progress=lambda cycle: progress(min(cycle / schedule.cycles[-1], 1))) as simulation:
            verdict = _Session(simulation, interface, options).verdict(schedule)
        verdict.printed = program.printed()
        return verdict


class _Session:
    def __init__(self, simulation: Simulation, interface: Interface, options: Options) -> None:
        self._simulation, self._interface, self._options = simulation, interface, options
        self._rng = np.random.default_rng(options.seed)
        self._reading: Reading | None = None
        self._pace = 1  # The cycles that a dot product takes.

    def verdict(self, schedule: Schedule) -> Verdict:
        interface = self._interface
        self._simulation.run(protocol.reset(interface))
        board = self._scored(schedule, stalls=self._options.seed)
        self._reading = board.flags.reading if board.flags else None
        self._pace = max(1, len(board.trace.outputs["d"]) // len(schedule.dots) - 1)
        verdict = self._judged(board)
        verdict.tried = self._tried(board)
        if verdict.passed and interface.ready_out:
            lazy = self._scored(
                self._some_of(schedule.dots, _DOTS_FOR_A_LAZY_SINK), stalls=self._options.seed, lazy=True
            )
            if not lazy.passed:
                return self._judged(lazy, "where ready waits for valid, ")
        if verdict.passed and interface.has_reset:
            cycles = self._options.reset_cycles or ((interface.latency or 0) + 2 if interface.is_timed else 1)
            verdict.tried["resets"] = f"{_RESETS} in mid-stream, each of {cycles} cycle{'s' * (cycles > 1)}"
            for _ in range(_RESETS):
                if failure := self._after_a_reset(schedule.dots, cycles):
                    failure.tried = verdict.tried
                    return failure
        return verdict

    def _scored(self, schedule: Schedule, **options: Any) -> Scoreboard:
        trace = self._simulation.run(protocol.run(self._interface, schedule, self._simulation.cycles, **options))
        return Scoreboard(trace, any_nan=self._options.any_nan, _reading=self._reading)

    def _some_of(self, dots: Dots, count: int) -> Schedule:
        seed = int(self._rng.integers(1 << 32))
        return Schedule.of(dots[self._rng.integers(0, len(dots), count)], self._interface, seed=seed)

    def _tried(self, board: Scoreboard) -> dict[str, str]:
        found = {}
        if self._interface.keeps_sum:
            lengths = board.trace.schedule.lengths
            found["sums"] = f"{len(lengths):,}, of up to {lengths.max():,} dot products"
        if not self._interface.is_timed and not board.trace.faults and (taken := board.latency_range):
            cycles = f"{taken[0]:,}" if taken[0] == taken[1] else f"from {taken[0]:,} to {taken[1]:,}"
            stalls = f", and {len(board.trace.stalled):,} cycles had back-pressure" * bool(self._interface.ready_out)
            found["timing"] = f"results took {cycles} cycles{stalls}"
        if self._reading:
            found["flags"] = str(self._reading)
        return found

    def _after_a_reset(self, dots: Dots, cycles: int) -> Verdict | None:
        """What is under way at the reset must vanish."""
        interface, simulation = self._interface, self._simulation
        cut = int(self._rng.integers(1, _DOTS_AROUND_A_RESET * self._pace))
        doomed = self._some_of(dots, _DOTS_AROUND_A_RESET)
        simulation.run(protocol.run(interface, doomed, simulation.cycles, stalls=cut, limit=cut))
        when = f"after a reset in mid-stream, in cycle {simulation.cycles:,}"
        idle = simulation.run(protocol.reset(interface, cycles))
        if (
            interface.valid_in
            and not interface.rising
            and any(outputs.get("valid_out", "0") != "0" for outputs in idle)
        ):
            finding = f"{interface.valid_out} rises without operands; if the reset must be longer, give --reset-cycles"
            return Verdict(False, f"{when}, a result of the work before it comes out", 0, {"reset": finding}, None)
        board = self._scored(self._some_of(dots, _DOTS_AROUND_A_RESET))
        if board.passed:
            return None
        findings = {"reset": "only after a reset in mid-stream", **board.trace.faults}
        case = self._described(board, int(board.wrong.argmax())) if board.wrong.any() else None
        return Verdict(False, f"{when}, {board.summary()}", int(board.wrong.sum()), findings, None, case)

    def _judged(self, board: Scoreboard, when: str = "") -> Verdict:
        findings = board.findings()
        verdict = Verdict(
            board.passed, when + board.summary(), int(board.wrong.sum()), findings, board.matching_latency
        )
        if not board.wrong.any():
            return verdict
        rows = _simplest_first(board)
        verdict.case = self._described(board, rows[0])
        if board.is_out_of_step(findings) or board.trace.faults:
            return verdict
        if alone := self._first_to_fail([_sum_up_to(board, row) for row in rows[:_SAMPLES]]):
            _, (board, row) = shrunk(_sum_up_to(*alone), alone, _simpler, lambda dots: self._first_to_fail([dots]))
            verdict.case = self._described(board, row)
        else:
            findings["neighbours"] = (
                f"the {min(len(rows), _SAMPLES)} simplest failing dots pass when their operands are held steady, "
                "so they depend on the cycles around them"
            )
        return verdict

    def _first_to_fail(self, sums: list[Dots]) -> tuple[Scoreboard, int] | None:
        """Each is sent again and again, and the one in the middle counts. Returns the row of its result."""
        around = self._interface.latency or 0
        for dots in sums:
            lengths = np.full(2 * around + 1, len(dots))
            repeated = dots[np.tile(np.arange(len(dots)), len(lengths))]
            board = self._scored(Schedule.of(repeated, self._interface, gaps=False, lengths=lengths), lookahead=0)
            rows = np.flatnonzero(board.trace.rows == (around + 1) * len(dots) - 1)
            if board.wrong[rows].any():
                return board, int(rows[0])
        return None

    def _described(self, board: Scoreboard, row: int) -> dict[str, Any]:
        dots = _sum_up_to(board, row)
        shown = [dots.show(at) for at in range(len(dots))[-_DOTS_SHOWN:]]
        earlier = [f"{len(dots) - _DOTS_SHOWN:,} dot products"] * (len(dots) > _DOTS_SHOWN)
        return {
            "operands": "; then ".join(earlier + shown),
            "unit": board.show_result(row),
            "golden": board.show_golden(row),
            "cycle": (cycle := board.cycle_of(row)),
            "time_ns": self._simulation.time_ns(cycle),
        }


def _sum_up_to(board: Scoreboard, row: int) -> Dots:
    """The dots that went into that result."""
    schedule, last = board.trace.schedule, board.trace.rows[row]
    return schedule.dots[last - schedule.places[last] : last + 1]


def _simpler(dots: Dots) -> Iterator[Dots]:
    for case in PeCase(dots).simpler(Design(dots.arithmetic, 1, 1)):
        yield case.dots


def _simplest_first(board: Scoreboard) -> list[int]:
    """By the length of their sum, then by their lanes in use, and then by their set bits."""
    rows: Array = np.flatnonzero(board.wrong)
    dots, places = board.dots[rows], board.trace.schedule.places[board.trace.rows[rows]]
    bits: Any = sum(np.bitwise_count(words).reshape(len(rows), -1).sum(axis=1) for words in dots.words.values())
    return [int(row) for row in rows[np.lexsort([bits, np.count_nonzero(dots.a, axis=1), places])]]
