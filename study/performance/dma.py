"""The fetcher, the scratchpads' halves and the writer, around the bus.

Times are cycles since the job's start. Each delay is a count of registers in rtl/accelerator.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.memory import Memory

from .bus import Bus
from .tasks import Bursts, Task

READ_AHEAD = 3
"""Vectors that a feeder has read before the core takes them. A half is free when its last vector has been read."""
_FIRST_TASK = 6
_FIRST_A = _FIRST_TASK + 3  # The first half of A is claimed, and the core counts as waiting.
_TO_SCRATCHPAD = 2  # From a block's last beat to its arrival.
_TO_CORE = 3  # From its arrival to its first vector.
_TO_MEMORY = 4  # From the writer's taking a vector to its first beat.


class Timing(NamedTuple):
    cycles: float
    waiting_for_operands: float
    waiting_to_write: float


class Fetch(NamedTuple):
    """When a task's C was claimed, and how many of the job's reads complete its C, if it is read, and all of it."""

    c_claimed: float
    c_reads: int
    reads: int


def last_few(outer: int, inner: int) -> list[tuple[int, int]]:
    """The indices of two nested loops over vectors, for the last ones that `Dma.take` needs."""
    return [divmod(at, inner) for at in range(max(0, outer * inner - READ_AHEAD - 1), outer * inner)]


class Dma:
    """Tells a core when its operands arrive and its results have room, and is told when it is done with a half."""

    def __init__(self, spec: AcceleratorSpec, memory: Memory) -> None:
        self._bus, self._fetcher = Bus(spec, memory), float(_FIRST_TASK)
        self._free = {name: deque([0.0, 0.0]) for name in "abcd"}
        self._taken = {name: deque([0.0], READ_AHEAD + 1) for name in "abcd"}
        self._reads = {side: deque[int]() for side in "ab"}
        self._claims_d = False
        self._starved = self._blocked = 0.0
        drain = 16 if spec.epilogue else 7
        self._to_writer = spec.core.latency + drain
        # In vectors: the FIFO for D, the buffer behind it and the writer's register; then the core's own FIFO.
        self._room = max(spec.block_vectors, drain) + 3
        self._room_in_core = spec.core.latency + 1

    def fetch(self, task: Task, first_k: bool, starts_job: bool) -> Fetch:
        """Ask for a task's operands, once the task two before it has released its A and B."""
        # The task before claims its places of D only now, when the time at which they are free is known.
        if self._fetcher > _FIRST_TASK:
            self._claim(self._free["d"].popleft() if self._claims_d else 0, Bursts())
            self._fetcher += 1  # The planner measures the task.
        self._claims_d = starts_job
        bias = task.bias if first_k else Bursts()
        claimed = self._claim(self._free["c"].popleft() if starts_job else 0, bias)
        c_reads = self._bus.reads.queued if bias.count else 0
        free = {side: self._free[side].popleft() for side in "ab"}
        for at, (side, rows) in enumerate(task.factors):
            self._claim(free[side], rows)
            if at < len(free):  # Not the scales.
                self._reads[side].append(self._bus.reads.queued)
        return Fetch(claimed, c_reads, self._bus.reads.queued)

    def c_arrival(self, fetch: Fetch, until: float) -> float:
        """Infinity may stand for any time after `until`."""
        return max(fetch.c_claimed + 1, self._arrival(fetch.c_reads, until))

    def wait_for_operands(self, fetch: Fetch, idle: float) -> float:
        """When a core that has been idle since `idle` can take a task's first vectors."""
        idle, arrived, writes = max(idle, _FIRST_A), self._arrival(fetch.reads), self._bus.writes
        # Where both hold, the counters blame a full FIFO rather than an empty scratchpad.
        full_until = min(arrived, self._bus.time_of(writes, writes.queued - self._room, until=0))
        self._blocked += max(0, full_until - idle)
        self._starved += max(0, arrived - max(idle, full_until))
        return arrived + _TO_CORE

    def take(self, name: str, times: Sequence[float]) -> None:
        """The core takes vectors of an operand, of which these are the `last_few`."""
        self._taken[name] += times

    def release(self, name: str) -> float:
        """The core has taken all of the operand's oldest half. Returns when the feeder had read it."""
        read = self._taken[name][0] + 1
        if name in self._reads:  # However far ahead of the core it is, it cannot read what has not arrived.
            read = max(read, self._arrival(self._reads[name].popleft()) + 1)
        self._free[name].append(read + 1)
        return read

    def write(self, first: float, last: float, vectors: int, beats: float, cycles: float) -> None:
        """The core sets off vectors of D between these times. Each takes `beats`, and `cycles` of the writer."""
        delay = self._to_writer + _TO_MEMORY
        self._bus.writes.add(first + delay, last + delay + beats, vectors, beats, cycles)

    def wait_for_room(self, wanted: float, ahead: int = 0) -> float:
        """How long after `wanted` the core may set off the vector that is `ahead` of the last one given to `write`."""
        writes = self._bus.writes
        must_have_left = writes.queued + min(0, ahead - self._room - self._room_in_core)
        stall = max(0, self._bus.time_of(writes, must_have_left) - wanted)
        self._blocked += stall
        return stall

    def finish(self, drained: float) -> Timing:
        """The core set off its last vector before `drained`. The job ends with that, or with the last response."""
        writes = self._bus.writes
        end = max(self._bus.time_of(writes, writes.queued) - 2, writes.last_beat + self._bus.latency)
        return Timing(end, self._starved, self._blocked + max(0, end - drained - self._to_writer))

    def _claim(self, free: float, rows: Bursts) -> float:
        """An operand takes the fetcher 5 cycles and one a row, or 2 if there is nothing to read."""
        claimed = max(self._fetcher, free)
        self._fetcher = claimed + (5 + rows.count if rows.count else 2)
        if rows.count:
            self._bus.reads.add(claimed + 5 + self._bus.latency, 0, rows.count, float(rows.beats), rows.cycles)
        return claimed

    def _arrival(self, reads: int, until: float = math.inf) -> float:
        return self._bus.time_of(self._bus.reads, reads, until) + _TO_SCRATCHPAD
