"""The memory and the two channels to it, as flows that change their rates only at events."""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.memory import Memory
from macgrid.spec.registers import DESCRIPTOR

SINCE_RESET = 3 * (len(DESCRIPTOR) + 2)
"""The cycles before a job's start, in which its registers are written."""
_ROWS_IN_FLIGHT = 256 + 2  # The reader's queue, and the buffer behind it.
_WRITES_IN_FLIGHT = 1024
_SAVED_BEATS = 3  # An idle memory saves up this much of its bandwidth.


@dataclass(slots=True)
class _Flow:
    """Bursts that start no sooner than `start` and end no sooner than `end`, each of `beats` and at least `cycles`."""

    start: float
    end: float
    bursts: float
    beats: float
    cycles: float


class Channel:
    """Serves its flows in order. Of its bursts, no more than `window` are within a `round_trip` of each other.

    Up to `setup` of a burst's cycles come before its first beat, and so cost nothing if the channel was idle.
    """

    def __init__(self, window: int, round_trip: int, setup: int = 0) -> None:
        self.window, self.round_trip, self.setup = window, round_trip, setup
        self.queued = 0
        self.last_beat = 0.0
        self._waiting: deque[_Flow] = deque()
        self.flow: _Flow | None = None
        self._times, self._served = [0.0], [0.0]
        self._goal = 0.0

    def add(self, start: float, end: float, bursts: int, beats: float, cycles: float) -> None:
        self.queued += bursts
        while bursts:
            some = min(bursts, self.window) if self.window < self.round_trip else bursts
            bursts -= some
            self._waiting.append(_Flow(start, 0 if bursts else end, some, beats, cycles))
        if self.flow is None:
            self._next_flow()

    @property
    def served(self) -> float:
        return self._served[-1]

    def time_of(self, bursts: float) -> float:
        """When that many had been served."""
        if bursts <= 0:
            return -math.inf
        at = bisect_left(self._served, bursts)
        share = (bursts - self._served[at - 1]) / (self._served[at] - self._served[at - 1])
        return self._times[at - 1] + share * (self._times[at] - self._times[at - 1])

    def demand(self, now: float) -> float:
        """The bursts a cycle that it would move if the memory kept up."""
        flow = self.flow
        return 0 if flow is None or flow.start > now else 1 / max(flow.cycles, (flow.end - now) / flow.bursts)

    def move(self, start: float, end: float, bursts: float) -> None:
        assert self.flow is not None
        self.flow.bursts -= bursts
        finished = self.flow.bursts < 1e-6
        self._times += start, end
        self._served += self.served, self._goal if finished else self._goal - self.flow.bursts
        if self.flow.beats:
            self.last_beat = end
        if finished:
            self._next_flow()

    def _next_flow(self) -> None:
        self.flow = flow = self._waiting.popleft() if self._waiting else None
        if flow is None:
            return
        self._goal = self.served + flow.bursts
        if self.window < self.round_trip:
            flow.start = max(flow.start, self.time_of(self.served - self.window) + self.round_trip)
            flow.end = max(flow.end, self.time_of(self._goal - self.window) + self.round_trip)
        if self.setup and flow.beats:
            hidden = min(self.setup, flow.bursts * (flow.cycles - flow.beats), flow.start - self._times[-1])
            flow.cycles -= max(0, hidden) / flow.bursts


class Bus:
    """Its clock runs only as far as a question needs, so flows that are added in the meantime still compete."""

    def __init__(self, spec: AcceleratorSpec, memory: Memory) -> None:
        self.latency = max(3, memory.latency)
        self.reads = Channel(_ROWS_IN_FLIGHT, self.latency + 2)
        self.writes = Channel(_WRITES_IN_FLIGHT, self.latency + 2, setup=2)
        self._beats_a_cycle = (memory.bandwidth or math.inf) / spec.bus_bytes
        self._most_credit = _SAVED_BEATS - min(1, self._beats_a_cycle)  # A beat takes its own cycle too.
        self._now, self._credit = 0.0, min(self._most_credit, SINCE_RESET * self._beats_a_cycle)

    def time_of(self, channel: Channel, bursts: int, until: float = math.inf) -> float:
        """When that many of the channel's bursts have been served: infinity, if not by `until`."""
        while channel.served < bursts:
            if self._now >= until:
                return math.inf
            self._run_to_event(until)
        return channel.time_of(bursts)

    def _run_to_event(self, until: float) -> None:
        now, supply, moving, wanted = self._now, self._beats_a_cycle, [], 0.0
        span = until - now
        for channel in (self.reads, self.writes):
            if (flow := channel.flow) is None:
                continue
            if rate := channel.demand(now):
                moving.append((channel, flow, rate))
                wanted += rate * flow.beats
            else:
                span, until = min(span, flow.start - now), min(until, flow.start)
        if wanted > supply and self._credit > 1e-9:
            span = min(span, self._credit / (wanted - supply))
        elif wanted > supply:  # They take turns, and each gets what the other leaves.
            moving = [
                (channel, flow, min(rate, max(supply / 2, supply - wanted + rate * flow.beats) / (flow.beats or 1e-9)))
                for channel, flow, rate in moving
            ]
        for _, flow, rate in moving:
            span = min(span, flow.bursts / rate)
        self._now = until if span == until - now else now + span
        if supply < math.inf:
            # While the reader cuts up one beat, the next is already on the bus, and paid for.
            ahead = any(channel is self.reads and flow.cycles > flow.beats for channel, flow, _ in moving)
            self._credit = min(self._most_credit + ahead, max(0, self._credit + (supply - wanted) * span))
        for channel, _, rate in moving:
            channel.move(now, self._now, rate * span)
