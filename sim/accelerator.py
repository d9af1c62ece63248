"""Runs jobs on a simulated accelerator, through its registers and its memory."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.design import Design
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.memory import Memory, on_bus
from macgrid.spec.registers import COUNTERS, DESCRIPTOR, REGISTERS, Error

from .bench.accelerator import AcceleratorBench, Action, Step
from .bench.memory import ONE_BYTE
from .bench.noise import STEADY, Traffic
from .bench.protocol import RULES
from .driver import Progress, built, run_timed
from .image import Job

_CONTROL, _STATUS = REGISTERS["control"], REGISTERS["status"]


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
    beat, script = design.accelerator.bus_bytes, _script(jobs, design.queue)
    bandwidth = on_bus(memory, beat).both_ways
    words = np.pad(contents.reshape(-1, beat), ((0, 0), (0, -beat % 8))).view(np.uint64)
    seed, _, stalls = traffic.settings()
    settings = {"words": len(words), "latency": memory.latency, "bandwidth": round(bandwidth * ONE_BYTE)}
    settings |= {
        "write_latency": memory.latency + write_delay,
        "faulty_from": faulty.start // beat,
        "faulty_to": -(-faulty.stop // beat),
        "stalls": stalls,
        "seed": seed,
    }
    # Between two transfers lie at most a few tasks of computing, or one wait for the memory.
    silence = (
        math.prod(design.accelerator.blocks.largest) // min(design.hardware.multipliers, design.array.tile_k)
        + design.accelerator.blocks.largest[2] * design.array.latency
    )
    settings["patience"] = 8 * silence + 2 * memory.latency + write_delay + round(4 * beat / bandwidth) + 10_000
    arrays = bench.arrays(words, script, settings)

    expected, most = (sum(each) for each in zip(*(_beats(job, design) for job in jobs), strict=True))

    def poll() -> None:
        status = bench.status_of(arrays)
        if (moved := status["beats_read"] + status["beats_written"]) > most:  # A busy bus can hang too.
            raise Misbehaviour(f"the accelerator has moved {moved:,} beats, more than its jobs need, and goes on")
        progress(min(1, status["beats_read"] / expected))

    seconds = run_timed(simulator, arrays, waves, poll)
    status = bench.status_of(arrays)
    if broken := [rule for bit, rule in enumerate(RULES) if status["breaches"] >> bit & 1]:
        raise Misbehaviour(f"the accelerator broke a rule of its bus in cycle {status['cycle'] - 1:,}: {broken[0]}")
    if status["step"] < len(script):
        action, offset, _ = script[status["step"]]
        awaited = "the interrupt" if action == Action.AWAIT_INTERRUPT else f"the register at {offset:#x}"
        raise Misbehaviour(
            "the accelerator stopped in cycle {cycle:,} while the bench waited for {awaited}, after reading "
            "{beats_read:,} beats and writing {beats_written:,}, with {reads_open} reads and {writes_open} writes "
            "open".format(**status, awaited=awaited)
        )

    def logged(*step: int) -> list[list[int]]:
        return [entry for each, entry in zip(script, arrays["log"].tolist(), strict=True) if each[: len(step)] == step]

    def read(name: str) -> list[int]:
        return [value for _, value in logged(Action.READ, REGISTERS[name].offset)]

    first_start = logged(Action.WRITE, _CONTROL.offset)[0][0]
    counters = {name: read(f"{name}_high")[0] << 32 | read(f"{name}_low")[0] for name in COUNTERS}
    last_end = logged(Action.AWAIT_INTERRUPT)[-1][0]
    cycles = last_end - first_start - 2  # The start and the interrupt are registered.
    counters["idle"] -= logged(Action.READ, REGISTERS["idle_low"].offset)[0][0] - last_end - 1  # It has run on since.
    errors = [Error(_STATUS.decode(word)["error"]) for word in read("status")]
    after = words.view(np.uint8)[:, :beat].reshape(-1)
    return AcceleratorOutcome(after, errors, cycles, counters if design.counters else None, seconds)


def _script(jobs: Sequence[Job], queue: int) -> list[Step]:
    def write(name: str, value: int) -> Step:
        return Action.WRITE, REGISTERS[name].offset, value

    collect = [
        (Action.AWAIT_INTERRUPT, 0, 0),
        (Action.READ, _STATUS.offset, 0),
        write("control", _CONTROL.encode(acknowledge=1)),
    ]
    script = [write("interrupt", 1)]
    for number, job in enumerate(jobs):
        script += [write(register.name, job.registers.get(register.name, 0)) for register in DESCRIPTOR]
        script += collect * (number >= queue)
        script.append(write("control", _CONTROL.encode(start=1, clear=number == 0)))
    script += collect * min(queue, len(jobs))
    return script + [
        (Action.READ, REGISTERS[f"{name}_{half}"].offset, 0) for name in COUNTERS for half in ("low", "high")
    ]


def _beats(job: Job, design: Design) -> tuple[float, int]:
    """Roughly the beats that the job reads, and more than it can ever move."""
    m, n, k = (job.registers[axis] % (MAX_DIMENSION + 1) for axis in "mnk")
    (block_m, block_n, block_k), mode = design.accelerator.blocks.for_job(m, n), design.modes[0]
    a, b, tasks = (
        m * k * -(-n // block_n),
        k * n * -(-m // block_m),
        -(-m // block_m) * -(-n // block_n) * -(-k // block_k),
    )
    most = 8 * (a + b + 2 * m * n) + 16 * tasks * (block_m + block_n + block_k)
    return 1 + (a * mode.a.stored_bits + b * mode.b.stored_bits) / 8 / design.accelerator.bus_bytes, most
