"""One channel of a memory, as its bus sees it."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from macgrid.sim.bench.memory import LEAST_LATENCY, SAVED_BEATS
from macgrid.spec.memory import MemoryOnBus

from .clock import Clock, Condition, Mailbox, Meter, Process
from .pieces import Share


class Request(NamedTuple):
    """It reaches its channel at `arrival`. `done` gets the time of its last beat, no later than at that time."""

    arrival: float
    share: Share
    times: float
    done: Callable[[float], None]

    @property
    def beats(self) -> float:
        return self.share.beats * self.times


class Answers:
    """Counts down the shares that channels still owe, and knows when the last of them is at the core."""

    def __init__(self, condition: Condition) -> None:
        self.condition = condition
        self.owed = 0
        self.time = 0.0

    def add(self, delay: float, time: float) -> None:
        self.owed -= 1
        self.time = max(self.time, time + delay)
        if not self.owed:
            self.condition.notify()


class Turns:
    """Writes that wait at a channel's crosspoints. The cores take turns."""

    def __init__(self, clock: Clock, cores: int) -> None:
        self.condition = Condition(clock)
        self._queues = deque(deque[Request]() for _ in range(cores))
        self._by_core = list(self._queues)

    def put(self, core: int, request: Request) -> None:
        self._by_core[core].append(request)
        self.condition.notify()

    def take(self) -> Request | None:
        for _ in range(len(self._queues)):
            self._queues.rotate(-1)
            if self._queues[0]:
                return self._queues[0].popleft()
        return None


class Channel:
    """A rate and a delay. It answers in order, and its reads and writes share the rate evenly."""

    def __init__(self, clock: Clock, memory: MemoryOnBus, cores: int) -> None:
        self.clock = clock
        self.reads, self.writes = Mailbox[Request](clock), Turns(clock, cores)
        self.read_latency = self.write_latency = max(memory.latency, LEAST_LATENCY)
        beats_a_cycle = (memory.bandwidth or math.inf) / memory.channels / memory.bus_bytes  # Both ways together.
        self.beat_cycles = max(1, 1 / beats_a_cycle)
        self._lost_to_other_way = 1 - min(1, beats_a_cycle * self.beat_cycles / 2)
        self._reading, self._writing = Meter(clock), Meter(clock)
        clock.process(self._serve_reads())
        clock.process(self._serve_writes())

    def counters(self) -> dict[str, int]:
        return {}

    def _serve_reads(self) -> Process:
        while True:
            request = yield from self.reads.get()
            yield from self._read(request)

    def _serve_writes(self) -> Process:
        while True:
            while not (request := self.writes.take()):
                yield self.writes.condition.changes()
            yield from self._write(request)

    def _read(self, request: Request) -> Process:
        yield from self._move(request.beats, request.arrival + self.read_latency, self._reading, self._writing)
        request.done(self.clock.now)

    def _write(self, request: Request) -> Process:
        yield from self._move(request.beats, request.arrival, self._writing, self._reading)
        request.done(self.clock.now)

    def _move(self, beats: float, due: float, own: Meter, other: Meter) -> Process:
        saved = min(min(beats, SAVED_BEATS) * (self.beat_cycles - 1), max(0, due - own.idle_since))
        yield from self.clock.until(due)
        own.set(1)
        yield from self.clock.busy(beats * self.beat_cycles - saved, (other, self._lost_to_other_way))
        own.set(0)
