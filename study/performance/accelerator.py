"""The cost of a job on the accelerator: exact counts, and the timing of a few tasks extrapolated to all of them."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import WeightStationarySpec
from macgrid.spec.memory import Memory, on_bus

from ..workload import Cost, Layer
from .core import Vectors, ceil_div
from .dma import Dma, Timing
from .dram import Traffic, timing_on
from .output_stationary import output_stationary
from .tasks import Axis, Requests, ScheduledTask, Task, axes
from .weight_stationary import weight_stationary

Tasks = Mapping[tuple[int, int, int], Task]
"""By their kind of block along M, along N and along K."""

_TASKS_TO_TIME = 600  # Some tens of milliseconds.
_SETTLING_TASKS = (160, 80, 40, 20, 10, 5)
"""How many tasks a shortened loop gets to reach its steady state. The most that `_TASKS_TO_TIME` allows is taken.

The double buffers settle in a few tasks, but the output FIFO may fill slowly.
"""
_TASKS_AFTER_WRITING = 3  # The loop over K gets at least this many to settle, once the block before has been written.


class _Sample(NamedTuple):
    """A length at which a loop is timed, and the weight of that time in the one for the loop's real length."""

    length: int
    weight: float


def accelerator_cost(layer: Layer, spec: AcceleratorSpec, arithmetic: Arithmetic, memory: Memory) -> Cost:
    loops = axes(layer, spec, arithmetic)
    tasks = {}
    counted = Cost()
    kinds_by_axis = [enumerate(axis.spans()) for axis in loops]
    for (m_kind, m), (n_kind, n), (k_kind, k) in itertools.product(*kinds_by_axis):
        task = Task.of(m, n, k, layer, spec, arithmetic)
        tasks[m_kind, n_kind, k_kind] = task
        last_k = k.start + k.size == layer.k
        counted += _counts(task, spec, blocks=m.count * n.count, slices=k.count, last_k=last_k)

    # The count of computing cycles is exact. The timing gives the total, and says how to share out the rest.
    timing = timing_on(
        on_bus(memory, spec.bus_bytes), Traffic(layer, spec, arithmetic), counted, partial(_timing, tasks, loops, spec)
    )
    not_computing = max(0, round(timing.cycles) - counted.computing)
    to_write = _rounded_within(timing.waiting_to_write, not_computing)
    for_operands = _rounded_within(timing.waiting_for_operands, not_computing - to_write)
    return counted + Cost(
        waiting_for_operands=for_operands,
        waiting_to_write=to_write,
        filling_or_draining=not_computing - for_operands - to_write,
    )


def _rounded_within(cycles: float, most: int) -> int:
    return min(most, max(0, round(cycles)))


def _beats(requests: Iterable[Requests]) -> Fraction:
    return sum((each.count * each.beats for each in requests), Fraction(0))


def _cycles(requests: Iterable[Requests]) -> float:
    return sum(each.count * each.cycles for each in requests)


def _counts(task: Task, spec: AcceleratorSpec, *, blocks: int, slices: int, last_k: bool) -> Cost:
    """What needs no timing, for a kind of task that comes in `blocks` blocks of D, and `slices` times in each."""
    vectors = Vectors.of(task.m, task.n, task.k, spec.core)
    factors = [factor.rows for factor in task.factors]
    tasks = blocks * slices
    finished_blocks = blocks if last_k else 0  # What happens once for each block is counted with its last task.

    beats_read = tasks * _beats(factors) + finished_blocks * _beats([task.bias])
    beats_written = finished_blocks * task.m * _beats([task.whole_tiles, task.last_tile])

    bits_loaded = tasks * sum(rows.bits for rows in factors) + finished_blocks * task.bias.bits
    factor_bits_fed = tasks * vectors.factor_bits(spec.core)
    bias_vectors = finished_blocks * vectors.c if task.bias.count else 0
    sum_bits = (tasks * vectors.sum_accesses + bias_vectors) * spec.core.vector_bits["c"]
    return Cost(
        computing=tasks * vectors.a,
        bytes_read=int(beats_read) * spec.bus_bytes,
        bytes_written=int(beats_written) * spec.bus_bytes,
        scratchpad_bytes=ceil_div(bits_loaded + factor_bits_fed + sum_bits, 8),
    )


def _timing(tasks: Tasks, loops: Sequence[Axis], spec: AcceleratorSpec, memory: Memory) -> Timing:
    """Time is linear in the length of each loop once that has settled, so two short lengths give any other.

    Each combination of the three loops' samples is timed, and counts with the product of their weights.
    """
    time_core = weight_stationary if isinstance(spec.core, WeightStationarySpec) else output_stationary
    totals = [0.0] * len(Timing._fields)
    for combination in itertools.product(*_choose_samples(tasks, loops, spec)):
        schedule = _schedule(tasks, loops, [sample.length for sample in combination])
        timing = time_core(schedule, spec.core, Dma(spec, memory))
        weight = math.prod(sample.weight for sample in combination)
        totals = [total + weight * part for total, part in zip(totals, timing, strict=True)]
    return Timing(*totals)


def _schedule(tasks: Tasks, loops: Sequence[Axis], lengths: Sequence[int]) -> list[ScheduledTask]:
    """The tasks in the planner's order, with its loops shortened to these lengths."""
    m_kinds, n_kinds, k_kinds = (axis.kinds(length) for axis, length in zip(loops, lengths, strict=True))
    last_slice = len(k_kinds) - 1
    return [
        ScheduledTask(tasks[m_kind, n_kind, k_kind], first_k=k_slice == 0, last_k=k_slice == last_slice)
        for m_kind in m_kinds
        for n_kind in n_kinds
        for k_slice, k_kind in enumerate(k_kinds)
    ]


def _choose_samples(tasks: Tasks, loops: Sequence[Axis], spec: AcceleratorSpec) -> list[list[_Sample]]:
    """For each loop. They are whole if that is cheap, and otherwise ever shorter until few enough tasks are left."""
    m, n, k = loops
    least_k_settling = _tasks_while_writing(tasks[0, 0, 0], spec) + _TASKS_AFTER_WRITING
    samples = [[_Sample(axis.count, 1)] for axis in loops]
    for settling in _SETTLING_TASKS:
        all_lengths = [sum(sample.length for sample in of_one_loop) for of_one_loop in samples]
        if math.prod(all_lengths) <= _TASKS_TO_TIME:
            break
        samples = [
            _shortened(m, tasks_per_block=n.count * k.count, settling=settling),
            _shortened(n, tasks_per_block=k.count, settling=settling),
            _shortened(k, tasks_per_block=1, settling=max(settling, least_k_settling)),
        ]
    return samples


def _tasks_while_writing(task: Task, spec: AcceleratorSpec) -> int:
    """At most how many tasks go by while a block of D is written.

    With fewer slices of K than this, a job would be bound by the writing, which a longer K hides.
    """
    reads = [factor.rows for factor in task.factors]
    row_of_d = [task.whole_tiles, task.last_tile]
    computing = Vectors.of(task.m, task.n, task.k, spec.core).a
    task_cycles = max(computing, _cycles(reads))
    # The tasks for each row of D: if reads and writes take turns for the bandwidth, and if the writer sets the pace.
    if_taking_turns = _beats(row_of_d) / _beats(reads)
    if_writer_bound = _cycles(row_of_d) / task_cycles
    return max(math.ceil(task.m * if_taking_turns), math.ceil(task.m * if_writer_bound))


def _shortened(axis: Axis, *, tasks_per_block: int, settling: int) -> list[_Sample]:
    """Two lengths that differ from the loop's real one by whole periods, or the real one if that is about as cheap."""
    # The two buffers alternate, so the timing repeats only after an even number of tasks.
    buffer_period = 1 if tasks_per_block % 2 == 0 else 2
    period = max(axis.period, buffer_period)

    shortest = 1 + ceil_div(settling, tasks_per_block)
    short = shortest + (axis.count - shortest) % period
    increment = period * max(1, shortest // 2 // period)  # About half as much again, in whole periods.
    long = short + increment
    if axis.count <= short + long:
        return [_Sample(axis.count, 1)]
    increments = (axis.count - short) / increment
    return [_Sample(short, 1 - increments), _Sample(long, increments)]
