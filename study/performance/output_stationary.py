"""When an output-stationary core takes its vectors, given a DMA that may keep it waiting."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from macgrid.spec.arrays import ArraySpec

from .bus import SINCE_RESET
from .core import ceil_div
from .dma import Dma, Timing, last_few
from .tasks import Step

_JOB_QUEUE = 4  # Cycles from a job's sending to its first tile.


@dataclass(frozen=True)
class _Set:
    """The tiles that share an output-stationary round, one to a slot. It may stand for `repeats` such sets."""

    number: int
    step: Step
    tiles: int
    rows: int
    tallest: int
    """So many of its tiles have `rows` rows of D, and the others fewer."""
    real: int
    """Its vectors that lie within D. The others are padding."""
    repeats: int
    first: bool
    last: bool


def _sets(steps: Sequence[Step], array: ArraySpec) -> Iterator[_Set]:
    slots = array.pe.sum_latency
    for number, step in enumerate(steps):
        m, across = step.task.m, ceil_div(step.task.n, array.cols)
        tiles = ceil_div(m, array.rows) * across
        count = ceil_div(tiles, slots)
        # Only two sets at either end share a round with another task's.
        bounds = range(count + 1) if count <= 5 else (0, 1, 2, count - 2, count - 1, count)
        for first, after in itertools.pairwise(bounds):
            start, stop = first * slots, min(after * slots, tiles)
            ragged = max(0, stop - max(start, tiles - across)) if m % array.rows else 0
            size, real = min(slots, stop - start), (stop - start) * array.rows - ragged * (-m % array.rows)
            rows = min(array.rows, m - start // across * array.rows)
            tallest = min(size, stop - start - ragged) or size
            yield _Set(number, step, size, rows, tallest, real, after - first, not first, after == count)


def output_stationary(steps: Sequence[Step], array: ArraySpec, dma: Dma) -> Timing:
    """In each round one set of tiles loads its C, one computes and one drains. A set that is late misses the round."""
    slots, rows, round_trip = array.pe.sum_latency, array.rows, array.latency
    waiting, partial_sums = deque(_sets(steps, array)), deque[float]()
    computing = draining = None
    fetched = [dma.fetch(each.task, each.first_k, True) for each in steps[:2]]
    now = drained = c_read = c_sent = computed = 0.0

    def on_turn(time: float) -> float:
        """The slots have turned since the reset."""
        return math.ceil((time + SINCE_RESET) / slots - 1e-9) * slots - SINCE_RESET

    def last_taken(tiles: int, length: int) -> list[float]:
        """When the round that starts now takes the last few of a set's vectors."""
        return [now + step * slots + slot for step, slot in last_few(length, tiles)]

    def job_arrival(upcoming: _Set, until: float) -> float:
        """Each task is a job of the core. It is sent once the task has its C, which may be the task before's D."""
        if upcoming.number == len(fetched) or not (upcoming.step.first_k or partial_sums):
            return math.inf
        c = dma.c_arrival(fetched[upcoming.number], until)
        return _JOB_QUEUE + (max(c, c_read) if upcoming.step.first_k else max(c, c_sent + 1, partial_sums[0]))

    while waiting or computing or draining:
        if computing and computing.first:
            now = max(now, dma.wait_for_operands(fetched[computing.number], computed))
        if draining:
            now += dma.wait_for_room(last_taken(draining.tiles, rows)[-1], draining.tiles * rows)
        now, loading = on_turn(now), None
        if waiting and not (computing or draining):
            now = on_turn(max(now, job_arrival(waiting[0], math.inf)))
        if waiting and (not waiting[0].first or job_arrival(waiting[0], now) <= now + 1e-6):
            loading = waiting.popleft()
            if not loading.step.first_k:
                now = on_turn(max(now, partial_sums.popleft()))
            taken = last_taken(loading.tiles, rows)
            dma.take("c", taken)
            if loading.last:
                c_read, c_sent = dma.release("c"), taken[-1]

        depth = ceil_div(computing.step.task.k, array.pe.lanes) if computing else 0
        length = max(rows, depth) * slots
        if draining:
            drained = now + (rows - 1) * slots + draining.tiles
            if not draining.step.last_k:
                partial_sums.append(now + round_trip + 2)
            elif draining.repeats == 1:
                _write(dma, draining, now, 0, array)
            dma.take("d", [time + round_trip for time in last_taken(draining.tiles, rows)])
            if draining.last:
                dma.release("d")
        if computing and computing.repeats > 1:
            if computing.step.last_k:
                _write(dma, computing, now + length, length, array)
            now += (computing.repeats - 1) * length
            now += dma.wait_for_room(now + length + rows * slots)
        if computing:
            taken = last_taken(computing.tiles, depth)
            computed = taken[-1] + 1
            dma.take("a", taken)
            dma.take("b", taken)
        if computing and computing.last:
            dma.release("a")
            dma.release("b")
            fetched += [dma.fetch(each.task, each.first_k, True) for each in steps[len(fetched) : len(fetched) + 1]]
        now += length
        computing, draining = loading, computing
    return dma.finish(drained)


def _write(dma: Dma, tiles: _Set, start: float, period: int, array: ArraySpec) -> None:
    """A set leaves row by row. Its padding takes a cycle of the writer for each vector, and none of the bus."""
    whole, last, slots = tiles.step.task.whole_tiles, tiles.step.task.last_tile, array.pe.sum_latency
    beats = (whole.count * float(whole.beats) + float(last.beats)) / (whole.count + 1)
    cycles = (whole.count * whole.cycles + last.cycles) / (whole.count + 1)
    last_set = start + (tiles.repeats - 1) * period
    last_row = last_set + (tiles.rows - 1) * slots
    trailing = (array.rows - tiles.rows + 1) * tiles.tiles - tiles.tallest  # The padding after the last beat.
    leading = tiles.repeats * tiles.tiles * array.rows - trailing
    share, end = tiles.real / leading, last_row + (tiles.tallest - 1) * (cycles if beats > 1 else 1)
    dma.write(start, end + (1 - share) * beats, leading, share * beats, share * cycles + 1 - share)
    dma.write(start, last_set + (array.rows - 1) * slots + tiles.tiles - 2, trailing, 0, 1)
