"""What the units of one core know of each other."""

import numpy as np

from macgrid.golden.codes import Array
from macgrid.rtl.chip import sharing
from macgrid.rtl.chip.ports import BUFFERED_READ_LATENCY
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Unit

from .clock import REGISTER, Clock, Condition, Meter, Process

_SEMAPHORE_LATENCY = 2 * REGISTER


class Progress:
    """When each unit's commands started and ended, so far."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.starts: list[list[float]] = [[] for _ in Unit]
        self.ends: list[list[float]] = [[] for _ in Unit]
        self._conditions = [Condition(clock) for _ in Unit]

    def finish(self, unit: Unit, delay: float = 0) -> None:
        """The unit's oldest command, after a delay."""
        ends = self.ends[unit]
        ends.append(max([self.clock.now + delay, *ends[-1:]]))
        self._conditions[unit].notify()

    def wait(self, unit: int, count: int) -> Process:
        """Until the unit's semaphore says that so many have finished."""
        while len(self.ends[unit]) < count:
            yield self._conditions[unit].changes()
        yield from self.clock.until(self.ends[unit][count - 1] + _SEMAPHORE_LATENCY)

    def spans(self, unit: Unit) -> Array:
        """A command that never ends, in a program that deadlocks, is left out."""
        ends = self.ends[unit]
        return np.asarray(np.array([self.starts[unit][: len(ends)], ends]).T.round(), np.int64)


class SramTraffic:
    """The words that each unit asks of the SRAM."""

    def __init__(self, clock: Clock, spec: ChipSpec) -> None:
        self.matrix_reads, self.vector_reads, self.store_reads, self.send_reads = (Meter(clock) for _ in range(4))
        self.sum_writes, self.load_writes, self.receive_writes = (Meter(clock) for _ in range(3))
        self.meeting = 1 if spec.compact else 1 / spec.banks
        """The chance that two requests do."""
        self.read_latency = BUFFERED_READ_LATENCY + sharing.LATENCY * spec.compact
