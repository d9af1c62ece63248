"""Runs jobs on a simulated accelerator, through its registers and its memory."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from macgrid.golden.codes import Array
from macgrid.spec.accelerator import JOB_ADDRESS_BITS
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.design import Design
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.memory import Memory, on_bus
from macgrid.spec.registers import COUNTERS, DESCRIPTOR, REGISTERS, Error

from .bench.channels import Channels
from .bench.noise import STEADY, Traffic
from .driver import Progress, built
from .image import Job
from .script import Script, Surroundings

_STATUS = REGISTERS["status"]
_START_DELAY = 1  # The accelerator is busy from this many cycles after the write that starts a job has ended.
_INTERRUPT_DELAY = 1  # The interrupt rises this many cycles after the accelerator's first idle one.


@dataclass(frozen=True)
class AcceleratorOutcome:
    """The memory afterwards, how each job ended, and the cycles from the first start to the last end.

    `bus_bytes` are the bench's own counts of the bytes read and written.
    """

    memory: Array
    errors: list[Error]
    cycles: int
    counters: dict[str, int] | None
    seconds: float
    bus_bytes: dict[str, int]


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
    address_high: int = 0,
    waves: str | os.PathLike[str] | None = None,
    progress: Progress = lambda _: None,
) -> AcceleratorOutcome:
    """Queue the jobs as fast as the accelerator takes them.

    The beats that hold the bytes `faulty` answer SLVERR, and writes are answered `write_delay` cycles late. The
    memory starts at `address_high` · 4 GiB.
    """
    base = address_high << JOB_ADDRESS_BITS
    surroundings = Surroundings(on_bus(memory, design.accelerator.bus_bytes), traffic, faulty, write_delay, base)
    script = _script(jobs, design.queue, address_high)

    budgets = [_beat_budget(job, design) for job in jobs]
    expected_reads = sum(budget.expected_reads for budget in budgets)
    most_beats = sum(budget.most for budget in budgets)

    def poll(status: Mapping[str, int]) -> None:
        moved = status["beats_read"] + status["beats_written"]
        if moved > most_beats:  # The bench's watchdog does not see a hang that keeps the bus busy.
            raise Misbehaviour(f"the accelerator has moved {moved:,} beats, more than its jobs need, and goes on")
        progress(min(1, status["beats_read"] / expected_reads))

    contents = contents.copy()
    run_script(script, contents, design, surroundings, backend, waves=waves, poll=poll)

    first_start = script.writes("control")[0].cycle + _START_DELAY
    last_end = script.interrupts()[-1].cycle - _INTERRUPT_DELAY
    return AcceleratorOutcome(
        memory=contents,
        errors=[Error(_STATUS.decode(read.value)["error"]) for read in script.reads("status")],
        cycles=last_end - first_start,
        counters=_counters(script) | script.memory_counters if design.counters else None,
        seconds=script.seconds,
        bus_bytes=script.bus_bytes,
    )


def run_script(
    script: Script,
    contents: Array,
    design: Design,
    surroundings: Surroundings,
    backend: str = "jit",
    *,
    waves: str | os.PathLike[str] | None = None,
    poll: Callable[[Mapping[str, int]], None] = lambda _: None,
) -> None:
    """The `contents` change in place. `poll` is given the bench's status now and then."""
    _, simulator = built(design, backend, waves, Channels.of(surroundings.memory))
    script.run(simulator, contents, surroundings, patience=_patience(design), poll=poll, waves=waves)


def _script(jobs: Sequence[Job], queue_depth: int, address_high: int) -> Script:
    """What a driver would do: start each job, collect each one's result, and at the end read the counters."""
    script = Script(REGISTERS)

    def collect_oldest_job() -> None:
        script.await_interrupt()
        script.read("status")
        script.command(acknowledge=1)

    script.write("interrupt", 1)
    if address_high:
        script.write("address_high", address_high)
    for number, job in enumerate(jobs):
        for register in DESCRIPTOR:
            script.write(register.name, job.registers.get(register.name, 0))
        queue_is_full = number >= queue_depth
        if queue_is_full:
            collect_oldest_job()
        script.command(start=1, clear=number == 0)
    for _ in range(min(queue_depth, len(jobs))):
        collect_oldest_job()
    for name in COUNTERS:
        script.read_counter(name)
    return script


def _patience(design: Design) -> int:
    """The cycles of a few tasks."""
    spec = design.accelerator
    block = spec.blocks.largest
    least_products_a_cycle = min(spec.multipliers, spec.core.tile_k)
    one_task = math.prod(block) // least_products_a_cycle + block.k * spec.core.latency
    return 8 * (one_task + spec.block_vectors * (spec.epilogue_pieces - 1))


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


def _counters(script: Script) -> dict[str, int]:
    counters = {name: script.counts(name)[0] for name in COUNTERS}
    # This counter has run on since the last interrupt. A read samples its register in the cycle before its last.
    sampled = script.reads("idle_low")[0].cycle - 1
    counters["idle"] -= sampled - script.interrupts()[-1].cycle
    return counters
