"""Runs jobs on a simulated accelerator, through its registers and its memory."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.design import Design
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.memory import Memory, on_bus
from macgrid.spec.registers import COUNTERS, DESCRIPTOR, REGISTERS, Error

from .bench.accelerator import AcceleratorBench, Action, LogEntry, ScriptEntry
from .bench.memory import ONE_BYTE
from .bench.noise import STEADY, Traffic
from .bench.protocol import broken_rules
from .driver import Progress, built, run_timed
from .image import Job, bytes_to_words

_CONTROL = REGISTERS["control"]
_STATUS = REGISTERS["status"]
_START_DELAY = 1  # The accelerator is busy from this many cycles after the write that starts a job has ended.
_INTERRUPT_DELAY = 1  # The interrupt rises this many cycles after the accelerator's first idle one.


@dataclass(frozen=True)
class AcceleratorOutcome:
    """The memory afterwards, how each job ended, and the cycles from the first start to the last end."""

    memory: Array
    errors: list[Error]
    cycles: int
    counters: dict[str, int] | None
    seconds: float


def run_accelerator(
    contents: Array,
    jobs: Sequence[Job],
    design: Design,
    memory: Memory,
    backend: str = "jit",
    *,
    traffic: Traffic = STEADY,
    faulty: range = range(0),
    write_delay: int = 0,
    waves: str | os.PathLike[str] | None = None,
    progress: Progress = lambda _: None,
) -> AcceleratorOutcome:
    """Queue the jobs as fast as the accelerator takes them.

    The beats that hold the bytes `faulty` answer SLVERR, and writes are answered `write_delay` cycles late.
    """
    bench, simulator = built(design, backend, waves)
    assert isinstance(bench, AcceleratorBench)
    beat_bytes = design.accelerator.bus_bytes
    bandwidth = on_bus(memory, beat_bytes).both_ways
    beats = bytes_to_words(contents.reshape(-1, beat_bytes))
    script = _script(jobs, design.queue)
    settings = {
        **traffic.settings(),
        "beats": len(beats),
        "latency": memory.latency,
        "write_latency": memory.latency + write_delay,
        "bandwidth": round(bandwidth * ONE_BYTE),
        "faulty_from": faulty.start // beat_bytes,
        "faulty_to": -(-faulty.stop // beat_bytes),
        "patience": _patience(design, memory.latency, bandwidth) + write_delay,
    }
    arrays = bench.arrays(beats, script, settings)

    budgets = [_beat_budget(job, design) for job in jobs]
    expected_reads = sum(budget.expected_reads for budget in budgets)
    most_beats = sum(budget.most for budget in budgets)

    def poll() -> None:
        status = bench.status_of(arrays)
        moved = status["beats_read"] + status["beats_written"]
        if moved > most_beats:  # The bench's watchdog does not see a hang that keeps the bus busy.
            raise Misbehaviour(f"the accelerator has moved {moved:,} beats, more than its jobs need, and goes on")
        progress(min(1, status["beats_read"] / expected_reads))

    seconds = run_timed(simulator, arrays, waves, poll)
    _check_ending(bench.status_of(arrays), script)

    log = _Log(script, bench.log_of(arrays))
    first_start = log.writes("control")[0].cycle + _START_DELAY
    last_end = log.interrupts()[-1].cycle - _INTERRUPT_DELAY
    return AcceleratorOutcome(
        memory=beats.view(np.uint8)[:, :beat_bytes].reshape(-1),
        errors=[Error(_STATUS.decode(read.value)["error"]) for read in log.reads("status")],
        cycles=last_end - first_start,
        counters=_counters(log) if design.counters else None,
        seconds=seconds,
    )


def _script(jobs: Sequence[Job], queue_depth: int) -> list[ScriptEntry]:
    """What a driver would do: start each job, collect each one's result, and at the end read the counters."""

    def write(register: str, value: int) -> ScriptEntry:
        return ScriptEntry(Action.WRITE, REGISTERS[register].offset, value)

    def read(register: str) -> ScriptEntry:
        return ScriptEntry(Action.READ, REGISTERS[register].offset)

    collect_oldest_job = [
        ScriptEntry(Action.AWAIT_INTERRUPT),
        read("status"),
        write("control", _CONTROL.encode(acknowledge=1)),
    ]
    script = [write("interrupt", 1)]
    for number, job in enumerate(jobs):
        script += [write(register.name, job.registers.get(register.name, 0)) for register in DESCRIPTOR]
        queue_is_full = number >= queue_depth
        if queue_is_full:
            script += collect_oldest_job
        script.append(write("control", _CONTROL.encode(start=1, clear=number == 0)))
    for _ in range(min(queue_depth, len(jobs))):
        script += collect_oldest_job
    for name in COUNTERS:
        script.append(read(f"{name}_low"))
        script.append(read(f"{name}_high"))
    return script


def _patience(design: Design, latency: int, bandwidth: float) -> int:
    """More cycles than can lie between two transfers: a few tasks of computing, or a wait for the memory."""
    spec = design.accelerator
    block = spec.blocks.largest
    least_products_a_cycle = min(spec.multipliers, spec.core.tile_k)
    one_task = math.prod(block) // least_products_a_cycle + block.k * spec.core.latency
    memory_wait = 2 * latency + round(4 * spec.bus_bytes / bandwidth)
    return 8 * one_task + memory_wait + 10_000


class _BeatBudget(NamedTuple):
    expected_reads: float
    """Roughly the beats that a job reads."""
    most: int
    """More than it can ever read and write."""


def _beat_budget(job: Job, design: Design) -> _BeatBudget:
    spec = design.accelerator
    m, n, k = (job.registers[axis] & MAX_DIMENSION for axis in "mnk")  # A bad descriptor may have more bits.
    block = spec.blocks.for_job(m, n)
    m_blocks = -(-m // block.m)
    n_blocks = -(-n // block.n)
    k_slices = -(-k // block.k)

    # A is read once for each block along N, and B once for each along M.
    a_elements = m * k * n_blocks
    b_elements = k * n * m_blocks
    c_and_d_elements = 2 * m * n
    mode = design.modes[0]
    bytes_read = (a_elements * mode.a.stored_bits + b_elements * mode.b.stored_bits) / 8

    # No element takes 8 beats, and no row of a task's blocks 16 more.
    elements = a_elements + b_elements + c_and_d_elements
    rows = m_blocks * n_blocks * k_slices * (block.m + block.n + block.k)
    return _BeatBudget(expected_reads=1 + bytes_read / spec.bus_bytes, most=8 * elements + 16 * rows)


def _check_ending(status: Mapping[str, int], script: Sequence[ScriptEntry]) -> None:
    """Raise if the bench stopped for any reason but the script's end."""
    broken = broken_rules(status["breaches"])
    if broken:
        raise Misbehaviour(f"the accelerator broke a rule of its bus in cycle {status['cycle'] - 1:,}: {broken[0]}")
    if status["actions_done"] < len(script):
        entry = script[status["actions_done"]]
        awaited = "the interrupt" if entry.action == Action.AWAIT_INTERRUPT else f"the register at {entry.offset:#x}"
        raise Misbehaviour(
            f"the accelerator stopped in cycle {status['cycle']:,} while the bench waited for {awaited}, "
            f"after reading {status['beats_read']:,} beats and writing {status['beats_written']:,}, "
            f"with {status['reads_open']} reads and {status['writes_open']} writes open"
        )


@dataclass(frozen=True)
class _Log:
    """A script that has run, with what the bench logged for each of its entries."""

    script: Sequence[ScriptEntry]
    entries: Sequence[LogEntry]

    def reads(self, register: str) -> list[LogEntry]:
        return self._find(Action.READ, REGISTERS[register].offset)

    def writes(self, register: str) -> list[LogEntry]:
        return self._find(Action.WRITE, REGISTERS[register].offset)

    def interrupts(self) -> list[LogEntry]:
        return self._find(Action.AWAIT_INTERRUPT)

    def _find(self, action: Action, offset: int = 0) -> list[LogEntry]:
        pairs = zip(self.script, self.entries, strict=True)
        return [logged for asked, logged in pairs if asked.action == action and asked.offset == offset]


def _counters(log: _Log) -> dict[str, int]:
    counters = {}
    for name in COUNTERS:
        low = log.reads(f"{name}_low")[0].value
        high = log.reads(f"{name}_high")[0].value
        counters[name] = (high << 32) | low

    # This counter has run on since the last interrupt. A read samples its register in the cycle before its last.
    sampled = log.reads("idle_low")[0].cycle - 1
    counters["idle"] -= sampled - log.interrupts()[-1].cycle
    return counters
