"""The cocotb test that runs inside Icarus, and checks a user's unit."""

import os
import pickle
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import cocotb
import numpy as np

from macgrid.golden.codes import show_word
from macgrid.sim.testbench import Dots, Driver, Scoreboard
from macgrid.spec.design import Design

from ..pe_case import PeCase
from .job import CRASH, CYCLES, FOLDER_VARIABLE, JOB, VERDICT, Job, Verdict

_SAMPLES, _SHRINKING_RUNS = 8, 150


@cocotb.test()
async def check(top: Any) -> None:
    folder = Path(os.environ[FOLDER_VARIABLE])
    try:
        job: Job = pickle.loads((folder / JOB).read_bytes())
        cycles = np.memmap(folder / CYCLES, np.int64, "r+")  # The command watches it for progress, and for a hang.
        roles: dict[str, Any] = {role: role for role in job.interface.ports}
        by_role = replace(job.interface, **roles)
        driver: Driver = Driver(top, by_role, period=job.period, on_cycle=lambda: cycles.fill(driver.cycles))
        cycles.fill(0)
        (folder / VERDICT).write_bytes(pickle.dumps(await _verdict(driver, job)))
    except Exception:
        (folder / CRASH).write_text(traceback.format_exc())


async def _verdict(driver: Driver, job: Job) -> Verdict:
    await driver.reset()
    trace = await driver.run(job.dots, seed=job.seed)
    board = Scoreboard(replace(trace, interface=job.interface), any_nan=job.any_nan)
    findings, case = board.findings(), None
    if board.wrong.any():
        rows = _simplest_first(board)
        shown, row = board, rows[0]
        if board.better_latency is None:
            if alone := await _first_to_fail(driver, job, [board.dots[[each]] for each in rows[:_SAMPLES]]):
                shown, row = await _shrunk(driver, job, alone), job.interface.latency
            else:
                findings["neighbours"] = (
                    f"the {min(len(rows), _SAMPLES)} simplest failing dots pass when their operands are held steady, "
                    "so they depend on the cycles around them"
                )
        case = _described(shown, row, job.period)
    return Verdict(board.passed, board.summary(), int(board.wrong.sum()), findings, board.matching_latency, case)


def _simplest_first(board: Scoreboard) -> list[int]:
    """By their lanes in use, and then by their set bits."""
    dots = board.dots[rows := np.flatnonzero(board.wrong)]
    bits = sum(np.bitwise_count(words).reshape(len(rows), -1).sum(axis=1) for words in dots.words.values())
    return [int(row) for row in rows[np.lexsort([bits, np.count_nonzero(dots.a, axis=1)])]]


async def _first_to_fail(driver: Driver, job: Job, candidates: list[Dots]) -> Scoreboard | None:
    """Each is held on the inputs before and after the one that counts, which is the row numbered as the latency."""
    latency = job.interface.latency
    for dot in candidates:
        trace = await driver.run(dot[[0] * (2 * latency + 1)], gaps=False, lookahead=0)
        if (board := Scoreboard(trace, any_nan=job.any_nan)).wrong[latency]:
            return board
    return None


async def _shrunk(driver: Driver, job: Job, board: Scoreboard) -> Scoreboard:
    design = Design(job.interface.rules, 1, 1)
    candidates = PeCase(board.dots[:1]).simpler(design)
    for _ in range(_SHRINKING_RUNS):
        if (candidate := next(candidates, None)) is None:
            break
        if failed := await _first_to_fail(driver, job, [candidate.dots]):
            board, candidates = failed, candidate.simpler(design)
    return board


def _described(board: Scoreboard, row: int, period: int) -> dict[str, Any]:
    return {
        "operands": board.dots.show(row),
        "unit": board.show_result(row),
        "golden": show_word(board.expected[row], board.dots.arithmetic.output),
        "cycle": (cycle := board.cycle_of(row)),
        "time_ns": (cycle + 1) * period + period // 2,  # The driver waits a period before its first cycle.
    }
