"""A channel of DRAM: its port cuts bursts into lines, and its controller takes them to the banks."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from macgrid.sim.bench.dram_banks import QUEUE_DEPTH
from macgrid.sim.bench.dram_port import WRITE_BUFFER_BYTES
from macgrid.sim.bench.dram_waiting import DEPTH
from macgrid.sim.chip import START_CYCLE
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.dram import LINE_BYTES
from macgrid.spec.memory import MemoryOnBus

from .channel import Channel, Request
from .clock import REGISTER, Alarm, Clock, Condition, Mailbox, Process
from .dram_banks import Access, Banks
from .dram_waiting import WaitingRoom

_TO_BUS = 2 * REGISTER  # From a line's answer until its first beat.
_MID_CYCLE = 0.5  # The controller acts then, so that it sees all that the cycle's start has brought.


class _Transfer(NamedTuple):
    """The part of a request that one access serves. It may enter the controller from `arrival` on."""

    arrival: float
    access: Access
    size: int
    request: Request
    ends_request: bool


class DramChannel(Channel):
    """A read's beats wait for its lines. A write is answered once its beats have found room to wait for their batch.

    An access has up to `grain` lines. With one, the controller's commands are those of the bench.
    """

    def __init__(self, clock: Clock, memory: MemoryOnBus, cores: int, grain: int) -> None:
        super().__init__(clock, memory, cores)
        assert memory.dram
        self._banks = Banks(memory.dram, memory.clock_mhz, memory.latency, START_CYCLE)
        self._room = WaitingRoom(self._banks)
        self._bus_bytes = memory.bus_bytes
        self._most_lines = min(grain, DEPTH), min(grain, QUEUE_DEPTH)  # Of a read, and of a write.

        self._arriving = deque[_Transfer](), deque[_Transfer]()  # Reads and writes.
        self._writes_go_first = False
        self._buffered_bytes = 0
        self._unanswered = Mailbox[_Transfer](clock)
        self._alarm = Alarm(clock)
        self._has_read = Condition(clock)
        self._has_written = Condition(clock)
        clock.process(self._control())
        clock.process(self._answer())

    def counters(self) -> dict[str, int]:
        return {"row_hits": round(self._banks.row_hits), "row_misses": round(self._banks.row_misses)}

    def _transfers(self, request: Request, is_write: bool) -> Iterator[_Transfer]:
        left = request.share.beats * self._bus_bytes
        for address, beats in request.share.bursts:
            end = address + beats * self._bus_bytes
            lines = range(address // LINE_BYTES, -(-end // LINE_BYTES))
            for access in self._banks.accesses(lines, self._most_lines[is_write], is_write, request.times):
                size = len(access.lines) * LINE_BYTES
                size -= address % LINE_BYTES * (access.lines[0] == lines[0])
                size -= -end % LINE_BYTES * (access.lines[-1] == lines[-1])
                left -= size
                yield _Transfer(request.arrival + FIFO_LATENCY, access, size, request, not left)

    def _read(self, request: Request) -> Process:
        if not self._arriving[False]:
            self._alarm.ring()
        for transfer in self._transfers(request, is_write=False):
            self._arriving[False].append(transfer)
            self._unanswered.put(transfer)
        yield from ()

    def _answer(self) -> Process:
        """In order, and a line a cycle at most."""
        answered = -math.inf
        to_data = self._banks.delay["read_to_data"]
        while True:
            _, access, size, request, ends_request = yield from self._unanswered.get()
            while access.first is None:
                yield self._has_read.changes()
            first = max((access.first + to_data) // 1, answered + 1)
            answered = max((access.last + to_data) // 1, first + len(access.lines) * access.times - 1)
            due = max(first + _TO_BUS, request.arrival + self.read_latency)
            yield from self._move(size / self._bus_bytes * request.times, due, self._reading, self._writing)
            if ends_request:
                yield from self.clock.until(answered + _TO_BUS + max(1, min(size, LINE_BYTES) / self._bus_bytes))
                request.done(self.clock.now)

    def _write(self, request: Request) -> Process:
        for transfer in self._transfers(request, is_write=True):
            while self._buffered_bytes > max(WRITE_BUFFER_BYTES - self._bus_bytes, transfer.size):
                yield self._has_written.changes()
                yield self.clock.timeout(1 - _MID_CYCLE)
            beats = transfer.size / self._bus_bytes * request.times
            yield from self._move(beats, request.arrival, self._writing, self._reading)
            self._buffered_bytes += transfer.size
            self._arriving[True].append(transfer._replace(arrival=self.clock.now))
            self._alarm.ring()
        request.done(self.clock.now)

    def _control(self) -> Process:
        """A turn for each cycle in which something may happen."""
        clock, cycle = self.clock, 0
        while True:
            served, wake = self._banks.step(cycle)
            if served:
                self._room.forget(served)
                self._has_read.notify()
            has_moved = self._room.move_oldest()
            wake = min(wake, self._enter(cycle))
            if wake >= cycle + 2 and not has_moved:
                yield self._alarm.set(wake // 1 + _MID_CYCLE if wake < math.inf else wake)
            cycle = max(cycle + 1, math.ceil(clock.now - _MID_CYCLE))
            yield from clock.until(cycle + _MID_CYCLE)

    def _enter(self, cycle: int) -> float:
        """Takes one access, reads and writes in turn. Returns the cycle in which it did, or else next can."""
        wake = math.inf
        for is_write in (self._writes_go_first, not self._writes_go_first):
            arriving = self._arriving[is_write]
            if not arriving or not self._room.has_room(is_write):
                continue
            if (arrival := arriving[0].arrival + _MID_CYCLE) >= cycle + 1:
                wake = min(wake, arrival)
                continue
            _, access, size, _, _ = arriving.popleft()
            self._writes_go_first = not is_write
            if not self._room.enter(access):  # It is due at once, since the read that it shares is answered before it.
                access.first = access.last = cycle + REGISTER - self._banks.delay["read_to_data"]
                self._has_read.notify()
            if is_write:
                self._buffered_bytes -= size
                self._has_written.notify()
            return cycle
        return wake
