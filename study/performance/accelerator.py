"""The cost of a job on the accelerator: exact counts, and the timing of a few tasks carried on to all of them."""

import itertools
import math
from collections.abc import Mapping

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.memory import Memory

from ..workload import Cost, Layer
from .core import Vectors, ceil_div
from .dma import Dma, Timing
from .output_stationary import output_stationary
from .tasks import Axis, Bursts, Step, Task, axes
from .weight_stationary import weight_stationary

Tasks = Mapping[tuple[int, ...], Task]
"""By their kind of block along M, along N and along K."""

Samples = list[tuple[int, float]]
"""Shortened lengths of a loop, with the weights that carry their times on to its real length."""

_TASKS_TO_TIME = 600  # Some tens of milliseconds.
_SETTLING_TASKS = (160, 80, 40, 20, 10, 5)  # The double buffers settle in a few tasks, but the FIFO for D may creep.


def accelerator_cost(layer: Layer, spec: AcceleratorSpec, arithmetic: Arithmetic, memory: Memory) -> Cost:
    loops = axes(layer, spec, arithmetic)
    tasks, counts = {}, []
    for choice in itertools.product(*(enumerate(axis.spans()) for axis in loops)):
        kinds, (m, n, k) = zip(*choice, strict=True)
        tasks[kinds] = Task.of(m, n, k, layer, spec, arithmetic)
        counts.append(_counts(tasks[kinds], m.count * n.count, k.count, k.start + k.size == layer.k, spec))

    counted, timing = sum(counts, Cost()), _timing(tasks, loops, spec, memory)
    spare = max(0, round(timing.cycles) - counted.computing)
    to_write = min(spare, max(0, round(timing.waiting_to_write)))
    for_operands = min(spare - to_write, max(0, round(timing.waiting_for_operands)))
    return counted + Cost(0, for_operands, to_write, spare - for_operands - to_write)


def _counts(task: Task, blocks: int, stretches: int, last_k: bool, spec: AcceleratorSpec) -> Cost:
    """What needs no timing, for this task in `blocks` blocks of D, `stretches` times in each."""
    vectors, tasks, results = Vectors.of(task.m, task.n, task.k, spec.core), blocks * stretches, blocks * last_k
    reads = [(rows, tasks) for _, rows in task.factors] + [(task.bias, results)]
    writes = [(row, results * task.m) for row in (task.whole_tiles, task.last_tile)]
    # Each sum goes into a memory and out again: the accumulator, or after the last of K, the FIFO for D.
    sums = 2 * tasks * (vectors.c + vectors.partial) + results * vectors.c * task.bias.count
    filled = sum(rows.bits * times for rows, times in reads)

    def on_bus(moves: list[tuple[Bursts, int]]) -> int:
        return int(sum(bursts.count * bursts.beats * times for bursts, times in moves)) * spec.bus_bytes

    return Cost(
        computing=tasks * vectors.a,
        bytes_read=on_bus(reads),
        bytes_written=on_bus(writes),
        scratchpad_bytes=ceil_div(
            filled + tasks * vectors.factor_bits(spec.core) + sums * spec.core.vector_bits["c"], 8
        ),
    )


def _timing(tasks: Tasks, loops: list[Axis], spec: AcceleratorSpec, memory: Memory) -> Timing:
    """Time is linear in the length of each loop once that has settled, so two short lengths give any other."""
    schedule = weight_stationary if spec.core.kind == "ws" else output_stationary
    spill = _tasks_while_writing(tasks[0, 0, 0], spec)
    samples: list[Samples] = [[(axis.count, 1)] for axis in loops]
    for settling in _SETTLING_TASKS:
        if math.prod(sum(length for length, _ in each) for each in samples) > _TASKS_TO_TIME:
            m, n, k = loops
            samples = [_samples(m, n.count * k.count, settling), _samples(n, k.count, settling)]
            samples.append(_samples(k, 1, max(settling, spill + 3)))

    totals = [0.0] * len(Timing._fields)
    for corner in itertools.product(*samples):
        lengths, weights = zip(*corner, strict=True)
        rows, columns, depths = map(Axis.kinds, loops, lengths)
        steps = [
            Step(tasks[row, column, depth], at == 0, at == len(depths) - 1)
            for row, column, (at, depth) in itertools.product(rows, columns, enumerate(depths))
        ]
        timing = schedule(steps, spec.core, Dma(spec, memory))
        totals = [total + math.prod(weights) * each for total, each in zip(totals, timing, strict=True)]
    return Timing(*totals)


def _tasks_while_writing(task: Task, spec: AcceleratorSpec) -> int:
    """At most how many tasks go by while a block of D is written. A shorter K would be bound by what a longer hides."""
    reads, row = [rows for _, rows in task.factors], (task.whole_tiles, task.last_tile)
    busy = max(Vectors.of(task.m, task.n, task.k, spec.core).a, sum(x.count * x.cycles for x in reads))
    by_turns = sum(x.count * x.beats for x in row) / sum(x.count * x.beats for x in reads)
    return math.ceil(task.m * max(by_turns, sum(x.count * x.cycles for x in row) / busy))


def _samples(axis: Axis, tasks_in_each: int, settling: int) -> Samples:
    period = max(axis.period, 1 + tasks_in_each % 2)  # The halves alternate, so a pattern has an even number of tasks.
    short = 1 + ceil_div(settling, tasks_in_each)
    step = period * max(1, short // 2 // period)
    short += (axis.count - short) % period
    if axis.count <= 2 * short + step:
        return [(axis.count, 1)]
    steps = (axis.count - short) / step
    return [(short, 1 - steps), (short + step, steps)]
