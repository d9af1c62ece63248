"""What a chip's counters must say, by the commands that ran, by its trace, and by what the bench saw."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from macgrid.golden.codes import Array
from macgrid.sim.chip import ChipOutcome
from macgrid.spec import commands as c
from macgrid.spec.chip_spec import STRIP_ROWS, ChipSpec
from macgrid.spec.commands import LINK_UNITS, Command, Ring, Unit
from macgrid.spec.memory import MemoryOnBus

_CYCLES_PER_STEP = 20  # More than stalls, a narrow memory and conflicts at the SRAM make of one.
_CYCLES_PER_FLIT = 200  # On a wire that damages a fifth of the frames.
_CYCLES_OF_A_SCRIPT = 20_000


def wrong_counter(
    outcomes: Sequence[ChipOutcome], running: Sequence[Command], spec: ChipSpec, *, damages_frames: bool
) -> str | None:
    """Given all of one chip's outcomes. The last is of a program that finished, and ran these commands."""
    outcome = outcomes[-1]
    counters = dict(outcome.counters)
    for name in ("bytes_read", "bytes_written"):
        counters[name] = sum(each.counters[name] for each in outcomes)

    sends = [each for each in running if isinstance(each, c.Send) and each.ring == Ring.CHIPS]
    exact = outcome.observed | {
        "computing": sum(_vectors(each, spec) for each in running if isinstance(each, c.Matmul)),
        "vector_operations": sum(_operations(each, spec) for each in running if isinstance(each, c.Vector)),
        "bytes_sent": sum(_flits(each, spec) for each in sends) * spec.message_bytes,
    }
    exact |= {f"{unit.name.lower()}_busy": _busy_cycles(outcome, [unit]) for unit in Unit}
    if not damages_frames:
        exact["link_retries"] = 0
    for name, count in exact.items():
        if counters[name] != count:
            return f"the counter {name} is {counters[name]:,}, and not {count:,}"

    beats = sum(_least_beats(each, spec) for each in running if isinstance(each, c.Load))
    if outcome.working < beats:
        return f"the trace shows the SRAM working in {outcome.working:,} cycles, and the loads alone take {beats:,}"

    uses_link = any(isinstance(each, c.Message) and each.ring == Ring.CHIPS for each in running)
    without_work = spec.cores * exact["cycles"] - _busy_cycles(outcome, set(Unit) - set(LINK_UNITS))
    most = {"bank_conflicts": _busy_cycles(outcome, Unit), "link_waits": without_work * uses_link}
    for name, count in most.items():
        if counters[name] > count:
            return f"the counter {name} is {counters[name]:,}, and cannot be above {count:,}"
    return None


def most_cycles(commands: Sequence[Command], spec: ChipSpec, memory: MemoryOnBus) -> float:
    """Far more than all the commands take one after another, in any surroundings that a case has."""
    if memory.dram:  # Its pace depends on the clock too.
        return math.inf
    waits = 4 * memory.latency + spec.core.latency + _CYCLES_PER_STEP * spec.cores * spec.command_beats
    work = sum(_most_work(command, spec) + waits for command in commands)
    return work + 2 * spec.link_timeout + _CYCLES_OF_A_SCRIPT


def _most_work(command: Command, spec: ChipSpec) -> int:
    match command:
        case c.Move():
            return _CYCLES_PER_STEP * math.prod(command.counts) * (command.size // spec.bus_bytes + 2)
        case c.Send():
            return _CYCLES_PER_FLIT * _flits(command, spec)
        case c.Matmul():
            one_tile = command.m * spec.sum_pieces + spec.core.tile_k + spec.core.cols + spec.core.latency
            return _CYCLES_PER_STEP * _vectors(command, spec) // command.m * one_tile
        case c.Vector():
            return 2 * STRIP_ROWS * _operations(command, spec)
    return 0


def _least_beats(load: c.Load, spec: ChipSpec) -> int:
    return 0 if load.mode == c.Mode.SCALAR else math.prod(load.counts) * (load.size // spec.bus_bytes)


def _vectors(matmul: c.Matmul, spec: ChipSpec) -> int:
    return matmul.m * -(-matmul.n // spec.core.cols) * -(-matmul.k // spec.core.tile_k)


def _operations(vector: c.Vector, spec: ChipSpec) -> int:
    return vector.planes * vector.rows * vector.steps(spec.lanes)


def _flits(message: c.Message, spec: ChipSpec) -> int:
    return math.prod(message.counts) * -(-message.size // spec.message_bytes)


def _busy_cycles(outcome: ChipOutcome, units: Iterable[Unit]) -> int:
    """Those in which any of the units had a command, summed over the cores."""
    return sum(_covered(np.concatenate([core[unit] for unit in units])) for core in outcome.spans)


def _covered(spans: Array) -> int:
    cycles = reached = 0
    for start, end in sorted(spans.tolist()):
        cycles += max(0, end - max(start, reached))
        reached = max(reached, end)
    return cycles
