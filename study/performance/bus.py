"""The memory and the two channels to it.

Bursts are not timed one by one. They move as *flows*, like a fluid, whose rates change only at *events*: a flow starts
or ends, or the memory's saved-up bandwidth runs out.
"""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass

from macgrid.rtl.accelerator.writer import WRITES_IN_FLIGHT
from macgrid.sim.bench.memory import LEAST_LATENCY, SAVED_BEATS, WRITE_DATA_WAIT
from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.memory import Memory

from .constants import ADDRESS_LATENCY, READ_WINDOW, RESET_TO_START

# Anything smaller than these is a rounding error.
_NEGLIGIBLE_BURSTS = 1e-6
_NEGLIGIBLE_BEATS = 1e-9


@dataclass(slots=True)
class _Flow:
    """Bursts that start no sooner than `start`, and end no sooner than `end`."""

    start: float
    end: float
    bursts: float
    """Those that are left."""
    beats: float
    """Of each burst."""
    cycles: float
    """The least that each burst takes."""


class Channel:
    """The reads, or the writes. It serves its flows in order, and keeps a history of how far it was at each time.

    Parameters
    ----------
    window, round_trip : At most `window` bursts are in flight, and each is for `round_trip` cycles.
    setup : Up to this many of a burst's cycles come before its first beat, and cost nothing if the channel was idle.

    Attributes
    ----------
    queued : All the bursts that have been added.
    flow : The one that is being served, or is next.
    last_beat : When the latest beat moved.
    """

    def __init__(self, window: int, round_trip: int, setup: int = 0) -> None:
        self.window = window
        self.round_trip = round_trip
        self.setup = setup
        self.queued = 0
        self.flow: _Flow | None = None
        self.last_beat = 0.0
        self._window_can_fill = window < round_trip  # There is at most one burst a cycle.
        self._waiting: deque[_Flow] = deque()
        self._served_after_flow = 0.0
        # The history: by `_times[i]`, `_served[i]` bursts had been served. Between two points it is a straight line.
        self._times = [0.0]
        self._served = [0.0]

    def add(self, start: float, end: float, bursts: int, beats: float, cycles: float) -> None:
        """Queue a `_Flow`. If the window can fill, it is cut into flows of one window each."""
        self.queued += bursts
        left = bursts
        while left:
            part = min(left, self.window) if self._window_can_fill else left
            left -= part
            is_last_part = left == 0
            self._waiting.append(_Flow(start, end if is_last_part else 0, part, beats, cycles))
        if self.flow is None:
            self._next_flow()

    @property
    def served(self) -> float:
        return self._served[-1]

    def time_of(self, bursts: float) -> float:
        """When that many had been served."""
        if bursts <= 0:
            return -math.inf
        after = bisect_left(self._served, bursts)
        before = after - 1
        share = (bursts - self._served[before]) / (self._served[after] - self._served[before])
        return self._times[before] + share * (self._times[after] - self._times[before])

    def demand(self, now: float) -> float:
        """The bursts a cycle that it would move if the memory kept up."""
        flow = self.flow
        if flow is None or flow.start > now:
            return 0
        cycles_to_end_on_time = (flow.end - now) / flow.bursts
        return 1 / max(flow.cycles, cycles_to_end_on_time)

    def move(self, start: float, end: float, bursts: float) -> None:
        """Serve this much of the current flow between these times."""
        flow = self.flow
        assert flow is not None
        flow.bursts -= bursts
        is_finished = flow.bursts < _NEGLIGIBLE_BURSTS
        served_at_end = self._served_after_flow if is_finished else self._served_after_flow - flow.bursts
        self._times += [start, end]
        self._served += [self.served, served_at_end]
        if flow.beats:
            self.last_beat = end
        if is_finished:
            self._next_flow()

    def _next_flow(self) -> None:
        if not self._waiting:
            self.flow = None
            return
        flow = self._waiting.popleft()
        self.flow = flow
        self._served_after_flow = self.served + flow.bursts
        if self._window_can_fill:
            # Each burst comes at least a round trip after the one that is a window before it.
            flow.start = max(flow.start, self.time_of(self.served - self.window) + self.round_trip)
            flow.end = max(flow.end, self.time_of(self._served_after_flow - self.window) + self.round_trip)
        if self.setup and flow.beats:
            cycles_without_beats = flow.bursts * (flow.cycles - flow.beats)
            idle_cycles = flow.start - self._times[-1]
            hidden_cycles = min(self.setup, cycles_without_beats, idle_cycles)
            flow.cycles -= max(0, hidden_cycles) / flow.bursts


_Movement = tuple[Channel, _Flow, float]
"""A channel, its current flow, and that flow's rate in bursts a cycle."""


class Bus:
    """Both channels, which share the memory's bandwidth as they do in `AxiMemory`.

    Its clock runs only as far as a question needs, so flows that are added in the meantime still compete.
    """

    def __init__(self, spec: AcceleratorSpec, memory: Memory) -> None:
        self.latency = max(LEAST_LATENCY, memory.latency)
        round_trip = self.latency + ADDRESS_LATENCY
        self.reads = Channel(READ_WINDOW, round_trip)
        self.writes = Channel(WRITES_IN_FLIGHT, round_trip, setup=WRITE_DATA_WAIT)
        self._now = 0.0
        self._supply = (memory.bandwidth or math.inf) / spec.bus_bytes  # In beats a cycle.
        # The credit is saved-up bandwidth, in beats. The memory's limit includes what it earns in a beat's own cycle.
        self._most_credit = SAVED_BEATS - min(1, self._supply)
        self._credit = min(self._most_credit, RESET_TO_START * self._supply)

    def time_of(self, channel: Channel, bursts: int, until: float = math.inf) -> float:
        """When that many of the channel's bursts have been served: infinity, if not by `until`."""
        while channel.served < bursts:
            if self._now >= until:
                return math.inf
            self._run_to_event(until)
        return channel.time_of(bursts)

    def _run_to_event(self, until: float) -> None:
        """Move the flows on to the next event, or to `until` if that comes first."""
        now = self._now
        moving: list[_Movement] = []
        demand = 0.0  # In beats a cycle.
        for channel in (self.reads, self.writes):
            flow = channel.flow
            if flow is None:
                continue
            rate = channel.demand(now)
            if rate:
                moving.append((channel, flow, rate))
                demand += rate * flow.beats
            else:
                until = min(until, flow.start)

        duration = until - now
        if demand > self._supply:
            if self._credit > _NEGLIGIBLE_BEATS:
                duration = min(duration, self._credit / (demand - self._supply))
            else:
                moving = [(channel, flow, self._throttled(flow, rate, demand)) for channel, flow, rate in moving]
        for _, flow, rate in moving:
            duration = min(duration, flow.bursts / rate)

        reaches_until = duration == until - now
        self._now = until if reaches_until else now + duration  # A rounding error must not leave it just short.
        if self._supply < math.inf:
            credit = self._credit + (self._supply - demand) * duration
            self._credit = min(self._credit_limit(moving), max(0, credit))
        for channel, _, rate in moving:
            channel.move(now, self._now, rate * duration)

    def _throttled(self, flow: _Flow, rate: float, demand: float) -> float:
        """A flow's rate when bandwidth is short. The channels take turns, so it gets half, or what the other leaves."""
        left_by_other = self._supply - demand + rate * flow.beats
        beats_a_cycle = max(self._supply / 2, left_by_other)
        return min(rate, beats_a_cycle / (flow.beats or _NEGLIGIBLE_BEATS))

    def _credit_limit(self, moving: list[_Movement]) -> float:
        """While the reader cuts up one beat, the next is already on the bus and paid for, which is like one more."""
        for channel, flow, _ in moving:
            if channel is self.reads and flow.cycles > flow.beats:
                return self._most_credit + 1
        return self._most_credit
