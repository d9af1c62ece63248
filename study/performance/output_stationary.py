"""When an output-stationary core takes its vectors, given a DMA that may keep it waiting.

The core works on a *set* of tiles at once, one in each of its *slots*, and the slots take turns cycle by cycle. In each
*round* one set loads its C, one computes, and one drains.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from macgrid.rtl.accelerator import writer
from macgrid.spec.arrays import FIFO_LATENCY, ArraySpec

from .constants import CORE_JOB_LATENCY, REGISTER_LATENCY, RESET_TO_START
from .core import ceil_div
from .dma import Dma, Fetch, Timing, last_few
from .tasks import ScheduledTask, Task

_PADDING_LEAD = writer.LATENCY - REGISTER_LATENCY
"""The writer is done with a vector of padding this much sooner than it would have put a real one on the bus."""
_SETS_AT_EACH_END = 2
"""Only this many of a task's first and last sets share a round with another task's. The others are timed as one."""

# Anything smaller than these is a rounding error.
_NEGLIGIBLE_TURNS = 1e-9
_NEGLIGIBLE_CYCLES = 1e-6


@dataclass(frozen=True)
class _TileSet:
    """A set of tiles of one task. It may stand for `repeats` such sets, one after the other."""

    task_number: int
    task: Task
    first_k: bool
    last_k: bool
    starts_task: bool
    ends_task: bool
    repeats: int
    tiles: int
    rows: int
    """The rows of D in its tallest tiles. The rest of a tile is padding."""
    tallest_tiles: int
    real_vectors: int
    """Those that lie within D, in all the repeats."""


def _set_bounds(sets: int) -> Sequence[int]:
    """Where a task's sets are cut into `_TileSet`s: one by one at both ends, and the middle as a whole."""
    middle_start = _SETS_AT_EACH_END
    middle_stop = sets - _SETS_AT_EACH_END
    if middle_stop <= middle_start:
        return range(sets + 1)
    return [*range(middle_start + 1), *range(middle_stop, sets + 1)]


def _tile_sets(schedule: Sequence[ScheduledTask], array: ArraySpec) -> Iterator[_TileSet]:
    slots = array.pe.sum_latency
    for number, (task, first_k, last_k) in enumerate(schedule):
        m_tiles = ceil_div(task.m, array.rows)
        n_tiles = ceil_div(task.n, array.cols)
        all_tiles = m_tiles * n_tiles
        sets = ceil_div(all_tiles, slots)
        # Tiles are numbered row by row, and those in the last row are short if M does not fill them.
        padding_rows = m_tiles * array.rows - task.m
        first_short_tile = all_tiles - n_tiles if padding_rows else all_tiles

        for first_set, next_set in itertools.pairwise(_set_bounds(sets)):
            start = first_set * slots
            stop = min(next_set * slots, all_tiles)
            short_tiles = max(0, stop - max(start, first_short_tile))
            full_tiles = stop - start - short_tiles
            tiles = min(slots, stop - start)
            first_row = start // n_tiles * array.rows
            yield _TileSet(
                task_number=number,
                task=task,
                first_k=first_k,
                last_k=last_k,
                starts_task=first_set == 0,
                ends_task=next_set == sets,
                repeats=next_set - first_set,
                tiles=tiles,
                rows=min(array.rows, task.m - first_row),
                tallest_tiles=min(tiles, full_tiles) if full_tiles else tiles,
                real_vectors=(stop - start) * array.rows - short_tiles * padding_rows,
            )


def output_stationary(schedule: Sequence[ScheduledTask], array: ArraySpec, dma: Dma) -> Timing:
    return _Rounds(schedule, array, dma).run()


class _Rounds:
    """Takes the core through a schedule, round by round. Each task is one job of this core."""

    def __init__(self, schedule: Sequence[ScheduledTask], array: ArraySpec, dma: Dma) -> None:
        self.schedule = schedule
        self.array = array
        self.dma = dma
        self.slots = array.pe.sum_latency
        self.waiting = deque(_tile_sets(schedule, array))  # The sets that have not loaded their C yet.
        self.fetches: list[Fetch] = []  # By the task's number.
        self.partial_sums: deque[float] = deque()  # When each set of them can be loaded again.

        self.now = 0.0  # The start of the current round.
        self.computed = 0.0  # The cycle after the latest vectors of A and B.
        self.drained = 0.0  # The cycle after the latest vector of D was set off.
        self.c_read = 0.0  # When the feeder read the last vector of the latest block of C.
        self.c_taken = 0.0  # When the core took that vector.

    def run(self) -> Timing:
        self._fetch_next_task()  # One for each of the two buffers.
        self._fetch_next_task()
        computing: _TileSet | None = None
        draining: _TileSet | None = None
        while self.waiting or computing or draining:
            self._wait_for_round(computing, draining)
            loading = self._load()
            k_steps = ceil_div(computing.task.k, self.array.pe.lanes) if computing else 0
            round_cycles = max(self.array.rows, k_steps) * self.slots
            if draining:
                self._drain(draining)
            if computing:
                self._compute(computing, k_steps, round_cycles)
            self.now += round_cycles
            draining = computing
            computing = loading
        return self.dma.finish(self.drained)

    def _fetch_next_task(self) -> None:
        number = len(self.fetches)
        if number < len(self.schedule):
            task, first_k, _ = self.schedule[number]
            self.fetches.append(self.dma.fetch(task, first_k=first_k, starts_core_job=True))

    def _next_turn(self, time: float) -> float:
        """The first slot's turn at this time, or its next. The slots have been taking turns since the reset."""
        turns = math.ceil((time + RESET_TO_START) / self.slots - _NEGLIGIBLE_TURNS)
        return turns * self.slots - RESET_TO_START

    def _last_taken(self, tile_set: _TileSet, vectors_per_tile: int) -> list[float]:
        """When the current round takes the `last_few` of a set's vectors."""
        return [self.now + vector * self.slots + slot for vector, slot in last_few(vectors_per_tile, tile_set.tiles)]

    def _job_arrival(self, tile_set: _TileSet, until: float) -> float:
        """When the core has the job of this set's task. That is sent once its C is there: loaded, or as partial sums.

        Infinity may stand for any time after `until`.
        """
        is_fetched = tile_set.task_number < len(self.fetches)
        lacks_partial_sums = not tile_set.first_k and not self.partial_sums
        if not is_fetched or lacks_partial_sums:
            return math.inf
        c_loaded = self.dma.c_loaded(self.fetches[tile_set.task_number], until)
        if tile_set.first_k:
            sent = max(c_loaded, self.c_read)
        else:
            feeder_idle = self.c_taken + REGISTER_LATENCY
            sent = max(c_loaded, feeder_idle, self.partial_sums[0])
        return sent + CORE_JOB_LATENCY

    def _wait_for_round(self, computing: _TileSet | None, draining: _TileSet | None) -> None:
        """A round needs the operands of the set that computes, and room for the one that drains."""
        if computing and computing.starts_task:
            operands_ready = self.dma.wait_for_operands(self.fetches[computing.task_number], self.computed)
            self.now = max(self.now, operands_ready)
        if draining:
            last_vector = self._last_taken(draining, self.array.rows)[-1]
            self.now += self.dma.wait_for_room(last_vector, ahead=draining.tiles * self.array.rows)
        self.now = self._next_turn(self.now)

        is_idle = not computing and not draining
        if is_idle:
            job_arrival = self._job_arrival(self.waiting[0], until=math.inf)
            self.now = self._next_turn(max(self.now, job_arrival))

    def _load(self) -> _TileSet | None:
        """Load the next set's C, and return the set. One whose job is late misses the round."""
        if not self.waiting:
            return None
        tile_set = self.waiting[0]
        if tile_set.starts_task and self._job_arrival(tile_set, until=self.now) > self.now + _NEGLIGIBLE_CYCLES:
            return None
        self.waiting.popleft()
        if not tile_set.first_k:
            self.now = self._next_turn(max(self.now, self.partial_sums.popleft()))
        taken = self._last_taken(tile_set, self.array.rows)
        self.dma.take("c", taken)
        if tile_set.ends_task:
            self.c_read = self.dma.release("c")
            self.c_taken = taken[-1]
        return tile_set

    def _compute(self, tile_set: _TileSet, k_steps: int, round_cycles: int) -> None:
        if tile_set.repeats > 1:
            # Skip to the last repeat. Each of them drains in the round after its own.
            if tile_set.last_k:
                self._write(tile_set, self.now + round_cycles, round_cycles)
            self.now += (tile_set.repeats - 1) * round_cycles
            last_repeat_drained = self.now + round_cycles + self.array.rows * self.slots
            self.now += self.dma.wait_for_room(last_repeat_drained)

        taken = self._last_taken(tile_set, k_steps)
        self.computed = taken[-1] + 1
        self.dma.take("a", taken)
        self.dma.take("b", taken)
        if tile_set.ends_task:
            self.dma.release("a")
            self.dma.release("b")
            self._fetch_next_task()

    def _drain(self, tile_set: _TileSet) -> None:
        rows = self.array.rows
        round_trip = self.array.latency
        self.drained = self.now + (rows - 1) * self.slots + tile_set.tiles
        if not tile_set.last_k:
            self.partial_sums.append(max(self.now, self.dma.epilogue_free) + round_trip + FIFO_LATENCY)
        elif tile_set.repeats == 1:  # Otherwise `_compute` has written it.
            self._write(tile_set, self.now, round_cycles=0)
        self.dma.take("d", [time + round_trip for time in self._last_taken(tile_set, rows)])
        if tile_set.ends_task:
            self.dma.release("d")

    def _write(self, tile_set: _TileSet, start: float, round_cycles: int) -> None:
        """A set leaves row by row, from `start` on. A vector of padding takes a cycle of the writer, and no beat."""
        array_rows = self.array.rows
        whole = tile_set.task.whole_tiles
        last = tile_set.task.last_tile
        n_tiles = whole.count + 1
        beats = (whole.count * float(whole.beats) + float(last.beats)) / n_tiles  # Of an average real vector.
        cycles = (whole.count * whole.cycles + last.cycles) / n_tiles

        # The set is two flows. The leading one ends with the last real vector, and the trailing one is all padding.
        padding_rows = array_rows - tile_set.rows
        shorter_tiles = tile_set.tiles - tile_set.tallest_tiles
        trailing_vectors = padding_rows * tile_set.tiles + shorter_tiles
        leading_vectors = tile_set.repeats * tile_set.tiles * array_rows - trailing_vectors

        # In the leading flow, real vectors and padding are averaged. Its last vector is real, and needs all its beats.
        real_share = tile_set.real_vectors / leading_vectors
        average_beats = real_share * beats
        average_cycles = real_share * cycles + 1 - real_share
        last_repeat = start + (tile_set.repeats - 1) * round_cycles
        last_real_row = last_repeat + (tile_set.rows - 1) * self.slots
        spacing = cycles if beats > 1 else 1
        last_real_vector = last_real_row + (tile_set.tallest_tiles - 1) * spacing
        beats_above_average = (1 - real_share) * beats
        self.dma.write(start, last_real_vector + beats_above_average, leading_vectors, average_beats, average_cycles)

        last_row = last_repeat + (array_rows - 1) * self.slots
        last_vector = last_row + tile_set.tiles - 1
        self.dma.write(start, last_vector - _PADDING_LEAD, trailing_vectors, beats=0, cycles=1)
