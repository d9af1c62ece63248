"""The fetcher, the feeders' buffers and the writer: all that lies between the bus and the core."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from macgrid.rtl.accelerator import feeder, reader
from macgrid.rtl.accelerator.fetcher import CYCLES_TO_FETCH, CYCLES_TO_SKIP
from macgrid.rtl.accelerator.planner import NEXT_TASK_LATENCY
from macgrid.sim.bench.memory import WRITE_DATA_WAIT
from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.memory import Memory

from .bus import Bus
from .constants import (
    FIRST_A_RESERVED,
    FIRST_TASK,
    LAST_VECTORS,
    REGISTER_LATENCY,
    RESERVE_TO_READ,
    WRITER_TO_MEMORY,
    core_to_writer,
    room_behind_core,
    room_in_core,
)
from .tasks import Requests, Task


class Timing(NamedTuple):
    cycles: float
    waiting_for_operands: float
    waiting_to_write: float


class Fetch(NamedTuple):
    """A task whose operands have been requested. Reads are counted from the job's start."""

    c_reserved: float
    """When the buffer for its C was reserved."""
    c_reads: int
    """Its C is loaded after this many reads, or 0 if C is not read."""
    reads: int
    """All its operands are loaded after this many."""


def last_few(outer: int, inner: int) -> list[tuple[int, int]]:
    """For two nested loops of these lengths, the indices of the `LAST_VECTORS`, which `Dma.take` needs."""
    vectors = outer * inner
    return [divmod(vector, inner) for vector in range(max(0, vectors - LAST_VECTORS), vectors)]


class Dma:
    """Tells a core when its operands are loaded and its results have room, and is told when it is done with a buffer.

    A core's model calls `fetch`, `wait_for_operands`, `take` and `release` for each task, `write` and `wait_for_room`
    for its results, and `finish` at the end. The operands are named "a", "b", "c" and "d".
    """

    def __init__(self, spec: AcceleratorSpec, memory: Memory) -> None:
        self._bus = Bus(spec, memory)
        self._core_to_writer = core_to_writer(spec)
        self._room_behind_core = room_behind_core(spec)
        self._room_in_core = room_in_core(spec)
        self._core_latency = spec.core.latency
        self._pieces = spec.epilogue_pieces
        # A narrow epilogue is busy with earlier vectors of D until one that the core sets off at this time arrives.
        self.epilogue_free = -math.inf

        self._fetcher_free = float(FIRST_TASK)  # When the fetcher can turn to its next operand.
        self._last_task_needs_d = False
        # For each operand: when its next buffers are free, and when the core took its latest vectors.
        self._buffers_free = {name: deque([0.0, 0.0]) for name in "abcd"}
        self._taken = {name: deque([0.0], maxlen=LAST_VECTORS) for name in "abcd"}
        # For each reserved buffer of A and of B: the reads after which it is loaded.
        self._loaded_after = {side: deque[int]() for side in "ab"}

        self._waiting_for_operands = 0.0
        self._waiting_to_write = 0.0

    def fetch(self, task: Task, *, first_k: bool, starts_core_job: bool) -> Fetch:
        """Request a task's operands. The task two before it must have released its A and B."""
        reads = self._bus.reads
        is_first_task = self._fetcher_free == FIRST_TASK
        if not is_first_task:
            # D is the previous task's last operand. Its buffer is reserved here, as only now is its free time known.
            d_free = self._buffers_free["d"].popleft() if self._last_task_needs_d else 0
            self._reserve(d_free, Requests())
            self._fetcher_free += NEXT_TASK_LATENCY
        self._last_task_needs_d = starts_core_job

        bias = task.bias if first_k else Requests()
        c_free = self._buffers_free["c"].popleft() if starts_core_job else 0
        c_reserved = self._reserve(c_free, bias)
        c_reads = reads.queued if bias.count else 0

        # The buffer of a factor's scales is free when the factor's own is.
        free = {side: self._buffers_free[side].popleft() for side in "ab"}
        for side, rows, are_scales in task.factors:
            self._reserve(free[side], rows)
            if not are_scales:
                self._loaded_after[side].append(reads.queued)
        return Fetch(c_reserved, c_reads, reads.queued)

    def c_loaded(self, fetch: Fetch, until: float) -> float:
        """When a task's C is loaded. Infinity may stand for any time after `until`."""
        return max(fetch.c_reserved + REGISTER_LATENCY, self._loaded(fetch.c_reads, until))

    def wait_for_operands(self, fetch: Fetch, idle_since: float) -> float:
        """When a core that has been idle since that time can take a task's first vectors."""
        idle_since = max(idle_since, FIRST_A_RESERVED)
        loaded = self._loaded(fetch.reads)

        # While the output FIFO is full too, the counters blame that, and not the missing operands.
        writes = self._bus.writes
        fifo_has_room = self._bus.time_of(writes, writes.queued - self._room_behind_core, until=0)
        full_until = min(loaded, fifo_has_room)
        self._waiting_to_write += max(0, full_until - idle_since)
        self._waiting_for_operands += max(0, loaded - max(idle_since, full_until))
        return loaded + feeder.LATENCY

    def take(self, name: str, times: Sequence[float]) -> None:
        """The core takes some vectors of an operand. These are the times of the `last_few`."""
        self._taken[name] += times

    def release(self, name: str) -> float:
        """The core has taken all of the operand's oldest buffer. Returns when the feeder read its last vector."""
        last_read = self._taken[name][0] + REGISTER_LATENCY
        if name in self._loaded_after:
            # However far the feeder may run ahead of the core, it cannot read a block before that is loaded.
            loaded = self._loaded(self._loaded_after[name].popleft())
            last_read = max(last_read, loaded + REGISTER_LATENCY)
        if name == "d":
            last_read = max(last_read, self.epilogue_free + self._core_latency - feeder.READ_AHEAD)
        self._buffers_free[name].append(last_read + REGISTER_LATENCY)
        return last_read

    def write(self, first: float, last: float, vectors: int, beats: float, cycles: float) -> None:
        """The core sets off vectors of D between these times. Each takes `beats`, and `cycles` of the writer."""
        if self._pieces > 1 and vectors:  # Each goes on with its last piece.
            first = max(first, self.epilogue_free) + self._pieces - 1
            last = max(last + self._pieces - 1, first + (vectors - 1) * self._pieces)
            self.epilogue_free = last + 1
        to_memory = self._core_to_writer + WRITER_TO_MEMORY
        self._bus.writes.add(first + to_memory, last + to_memory + beats, vectors, beats, cycles)

    def wait_for_room(self, wanted: float, ahead: int = 0) -> float:
        """How long after `wanted` the core may set off the vector that is `ahead` of the last one given to `write`."""
        writes = self._bus.writes
        room = self._room_behind_core + self._room_in_core
        may_still_wait = max(0, room - ahead)
        has_room = self._bus.time_of(writes, writes.queued - may_still_wait)
        stall = max(0, has_room - wanted)
        self._waiting_to_write += stall

        # The core's own FIFO fills behind a narrow epilogue. The counters take that for draining.
        still_in_core = max(0, self._room_in_core - ahead)
        has_credit = self.epilogue_free + self._core_latency - still_in_core * self._pieces
        return max(stall, has_credit - wanted)

    def finish(self, drained: float) -> Timing:
        """End the job, whose last vector of D the core set off before `drained`."""
        writes = self._bus.writes
        # The last vectors may be padding. The writer drops those, so they do not wait for the memory.
        last_request = self._bus.time_of(writes, writes.queued) - WRITE_DATA_WAIT
        last_response = writes.last_beat + self._bus.latency
        end = max(last_request, last_response)
        only_writing = max(0, end - max(drained, self.epilogue_free) - self._core_to_writer)
        return Timing(end, self._waiting_for_operands, self._waiting_to_write + only_writing)

    def _reserve(self, buffer_free: float, rows: Requests) -> float:
        """The fetcher's turn for one operand: it reserves a buffer and requests these rows. Returns when it began."""
        reserved = max(self._fetcher_free, buffer_free)
        if rows.count:
            self._fetcher_free = reserved + (CYCLES_TO_FETCH + rows.count)
            start = reserved + RESERVE_TO_READ + self._bus.latency
            self._bus.reads.add(start, end=0, bursts=rows.count, beats=float(rows.beats), cycles=rows.cycles)
        else:
            self._fetcher_free = reserved + CYCLES_TO_SKIP
        return reserved

    def _loaded(self, reads: int, until: float = math.inf) -> float:
        """When the data of this many reads is in the scratchpads."""
        return self._bus.time_of(self._bus.reads, reads, until) + reader.LATENCY
