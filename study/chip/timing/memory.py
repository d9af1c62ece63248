"""A chip's memory: its channels, and what the interconnect adds on the way there."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from macgrid.rtl import interconnect
from macgrid.rtl.accelerator.writer import WRITES_IN_FLIGHT
from macgrid.sim.bench.memory import LEAST_LATENCY, SAVED_BEATS
from macgrid.spec.chip import Chip
from macgrid.spec.memory import MemoryOnBus

from .clock import Clock, Condition, Mailbox, Meter, Process
from .pieces import Share


class Request(NamedTuple):
    """It reaches its channel at `arrival`. `done` gets the time of its last beat, no later than at that time."""

    arrival: float
    share: Share
    times: float
    done: Callable[[float], None]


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


class PlainChannel:
    """A rate and a delay. It answers in order, and its reads and writes share the rate evenly."""

    def __init__(self, clock: Clock, memory: MemoryOnBus, cores: int) -> None:
        self.clock = clock
        self.reads, self.writes = Mailbox[Request](clock), Turns(clock, cores)
        self.read_latency = self.write_latency = max(memory.latency, LEAST_LATENCY)
        beats_a_cycle = memory.peak(memory.clock_mhz) / memory.channels / memory.bus_bytes  # Both ways together.
        self.beat_cycles = max(1, 1 / beats_a_cycle)
        self._lost_to_other_way = 1 - min(1, beats_a_cycle * self.beat_cycles / 2)
        self._reading, self._writing = Meter(clock), Meter(clock)
        clock.process(self._serve_reads())
        clock.process(self._serve_writes())

    def _serve_reads(self) -> Process:
        while True:
            request = yield from self.reads.get()
            yield from self._serve(request, request.arrival + self.read_latency, self._reading, self._writing)

    def _serve_writes(self) -> Process:
        while True:
            while not (request := self.writes.take()):
                yield self.writes.condition.changes()
            yield from self._serve(request, request.arrival, self._writing, self._reading)

    def _serve(self, request: Request, due: float, own: Meter, other: Meter) -> Process:
        clock, beats = self.clock, request.share.beats * request.times
        saved = min(min(beats, SAVED_BEATS) * (self.beat_cycles - 1), max(0, due - own.idle_since))
        yield from clock.until(due)
        own.set(1)
        yield from clock.busy(beats * self.beat_cycles - saved, (other, self._lost_to_other_way))
        own.set(0)
        request.done(clock.now)


class SharedMemory:
    """The latencies are those that the interconnect adds, and the limits those that it sets."""

    def __init__(self, clock: Clock, chip: Chip) -> None:
        self.clock, self.spec = clock, chip.hardware
        memory = chip.connected_memory
        self.channels = [PlainChannel(clock, memory, chip.cores) for _ in range(memory.channels)]
        self.beats = [0.0] * memory.channels
        self.needs_addresses = memory.channels > 1

        is_direct = not self.spec.has_interconnect
        self.read_delay = 0 if is_direct else interconnect.READ_ADDRESS_LATENCY
        self.write_delay = 0 if is_direct else interconnect.WRITE_LATENCY
        self.return_delay = 0 if is_direct else interconnect.RETURN_LATENCY
        self.crosspoint_beats = math.inf if is_direct else interconnect.CROSSPOINT_BEATS
        self.open_writes = WRITES_IN_FLIGHT if is_direct else interconnect.BURSTS_IN_FLIGHT
        # With no buffer between them, a unit goes at the memory's pace.
        self.beat_cycles = self.channels[0].beat_cycles if is_direct else 1

    def counters(self) -> dict[str, int]:
        if len(self.channels) == 1:
            return {}
        return {f"channel_{number}_bytes": round(own) * self.spec.bus_bytes for number, own in enumerate(self.beats)}
