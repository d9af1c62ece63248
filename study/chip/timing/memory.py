"""A chip's memory: its channels, and what the interconnect adds on the way there."""

import math
from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any

from simpy import Event

from macgrid.rtl import interconnect
from macgrid.rtl.accelerator.writer import WRITES_IN_FLIGHT
from macgrid.sim.bench.memory import WRITE_DATA_WAIT
from macgrid.spec.chip import Chip

from .channel import Channel
from .clock import Clock
from .dram import DramChannel
from .pieces import Share


class Arbiter:
    """A channel takes one read a cycle. Of cores that ask together, the one after the last to be served goes first."""

    def __init__(self, clock: Clock, cores: int) -> None:
        self._clock, self._cores = clock, cores
        self._served = 0
        self._free = 0.0

    def turn(self, core: int, time: float) -> Generator[Event, Any, float]:
        """Returns its cycle. Within one, a core's place in the order is a fraction of it."""
        while True:
            time = max(round(time), self._free)
            yield from self._clock.until(time + (1 + (core - self._served - 1) % self._cores) / self._cores / 4)
            if self._free <= time:
                self._served, self._free = core, time + 1
                return time


class SharedMemory:
    """The latencies are those that the interconnect adds, and the limits those that it sets."""

    def __init__(self, clock: Clock, chip: Chip, grain: int) -> None:
        self.clock, self.spec, self.grain = clock, chip.hardware, grain
        memory = chip.connected_memory
        self.channels = [
            DramChannel(clock, memory, chip.cores, grain) if memory.dram else Channel(clock, memory, chip.cores)
            for _ in range(memory.channels)
        ]
        self.arbiters = [Arbiter(clock, chip.cores) for _ in self.channels]
        self.beats = [0.0] * memory.channels
        self.needs_addresses = memory.channels > 1 or memory.dram is not None

        is_direct = not self.spec.has_interconnect
        self.read_delay = 0 if is_direct else interconnect.READ_ADDRESS_LATENCY
        self.write_delay = 0 if is_direct else interconnect.WRITE_LATENCY + WRITE_DATA_WAIT
        self.return_delay = 0 if is_direct else interconnect.RETURN_LATENCY
        self.crosspoint_beats = math.inf if is_direct else interconnect.CROSSPOINT_BEATS
        self.open_writes = WRITES_IN_FLIGHT if is_direct else interconnect.BURSTS_IN_FLIGHT
        # With no buffer between them, a unit goes at the memory's pace.
        self.beat_cycles = self.channels[0].beat_cycles if is_direct else 1

    def has_room(self, held: Sequence[float], shares: Sequence[Share]) -> bool:
        """At a core's crosspoints, which have `held` so many beats. An empty one takes any share."""
        most = self.crosspoint_beats
        return all(not held[share.channel] or held[share.channel] + share.beats <= most for share in shares)

    def counters(self) -> Counter[str]:
        counters = Counter[str]()
        for number, channel in enumerate(self.channels if self.needs_addresses else ()):
            counters.update(channel.counters())
            counters[f"channel_{number}_bytes"] = round(self.beats[number]) * self.spec.bus_bytes
        return counters
