"""Messages: the path from one core to the next of a ring, and a core's send unit and receive unit."""

import bisect
import math
from collections.abc import Generator
from typing import Any

from simpy import Event

from macgrid.rtl.chip import link, messages, rows, walker
from macgrid.rtl.crc import CRC_BITS
from macgrid.spec.chip import Chip
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import LINK_UNITS, Message, Ring, Unit

from ..work import Work
from .clock import REGISTER, Clock, Condition, Mailbox, Process
from .progress import Progress, SramTraffic

_CREDIT_LATENCY = 3 * REGISTER  # From taking a flit until its sender may use the credit, without the wire.

Wait = Generator[Event, Any, float]


class _Starts:
    """When one end of a path became ready for each of its messages."""

    def __init__(self, clock: Clock, flit_cycles: float) -> None:
        self.flits = 0
        self._flit_cycles = flit_cycles
        self._condition = Condition(clock)
        self._first_flits: list[int] = []
        self._origins: list[float] = []  # When flit 0 would have had to go, to explain the latest start so far.

    def add(self, time: float, flits: int) -> None:
        self._first_flits.append(self.flits)
        self._origins.append(max([time - self.flits * self._flit_cycles, *self._origins[-1:]]))
        self.flits += flits
        self._condition.notify()

    def earliest(self, flit: int) -> Wait:
        """When this flit could go, at the wire's pace from each start up to its own. It waits until that is known."""
        if flit < 0:
            return -math.inf
        while self.flits <= flit:
            yield self._condition.changes()
        return self._origins[bisect.bisect(self._first_flits, flit) - 1] + flit * self._flit_cycles


class Path:
    """A wire, with a buffer of `window` flits at each end. Flits are numbered on from message to message.

    A flit that departs with no wait is on offer to the receiver after `forward` cycles, and leaves the sender's buffer
    after `acknowledged`. Its credit is `back` so many cycles after it is received.
    """

    def __init__(
        self, clock: Clock, flit_cycles: float, window: int, forward: int, acknowledged: int, back: int
    ) -> None:
        self.flit_cycles, self.window = flit_cycles, window
        self.forward, self.acknowledged, self.back = forward, acknowledged, back
        self.sends, self.receives = _Starts(clock, flit_cycles), _Starts(clock, flit_cycles)
        self.last_flits = Mailbox[float](clock)
        """When the send unit gave the last flit of each message."""
        self.settled = 0.0
        """When the last flit so far is acknowledged."""

    @classmethod
    def of(cls, clock: Clock, chip: Chip, ring: Ring) -> "Path":
        spec, wire = chip.hardware, chip.link
        if ring == Ring.CORES or wire is None:
            return cls(clock, 1, messages.HOP_FLITS // 2, messages.HOP_LATENCY, messages.HOP_LATENCY, 0)
        forward = link.SEND_LATENCY + wire.latency + link.RECEIVE_LATENCY
        round_trip = link.SEND_LATENCY + 2 * wire.latency + link.ACKNOWLEDGE_LATENCY
        flit_cycles = wire.flit_cycles(spec.message_bytes, spec.cores)
        # On average, as each damaged frame wastes the wire until the next one's reply is back.
        intact = max(1e-9, (1 - wire.error_rate) ** (link.frame_layout(spec).size + CRC_BITS))
        flit_cycles += (1 / intact - 1) * (round_trip + 2 * flit_cycles)
        return cls(clock, flit_cycles, spec.link_window, forward, round_trip, wire.latency + _CREDIT_LATENCY)

    def departure(self, flit: int) -> Wait:
        """Once the flit is sent, and the credit of the one a window before it is back."""
        sent = yield from self.sends.earliest(flit)
        credited = yield from self.receives.earliest(flit - self.window)
        return max(sent, credited + self.back)


class Messages:
    """Each unit takes its next command while it works on the one before."""

    def __init__(self, spec: ChipSpec, progress: Progress, sram: SramTraffic) -> None:
        self.clock, self.spec, self.progress, self.sram = progress.clock, spec, progress, sram
        self.outgoing: dict[Ring, Path] = {}
        self.incoming: dict[Ring, Path] = {}
        self.orders = {unit: Mailbox[tuple[float, Message, Work]](self.clock) for unit in LINK_UNITS}
        self.clock.process(self._send())
        self.clock.process(self._receive())

    def order(self, unit: Unit, message: Message, work: Work) -> Process:
        latency = walker.LATENCY + rows.BEATS_LATENCY + self.sram.read_latency * (unit == Unit.SEND)
        self.orders[unit].put((self.clock.now + latency, message, work))
        yield self.clock.timeout(math.prod(message.counts))

    def _send(self) -> Process:
        clock, sram = self.clock, self.sram
        while True:
            ready, message, work = yield from self.orders[Unit.SEND].get()
            yield from clock.until(ready)
            path, words = self.outgoing[message.ring], work.reads / work.steps
            path.sends.add(clock.now, work.steps)
            sram.send_reads.set(words)
            yield from clock.busy(work.steps, (sram.matrix_reads, words * sram.meeting))
            sram.send_reads.set(0)
            has_room = (yield from path.departure(path.sends.flits - 1 - path.window)) + path.acknowledged
            yield from clock.until(has_room + 1)
            path.last_flits.put(clock.now - 1)
            self.progress.finish(Unit.SEND, -1)

    def _receive(self) -> Process:
        clock, sram = self.clock, self.sram
        while True:
            ready, message, work = yield from self.orders[Unit.RECEIVE].get()
            yield from clock.until(ready)
            path, words = self.incoming[message.ring], work.writes / work.steps
            path.receives.add(clock.now, work.steps)
            yield from clock.until((yield from path.departure(path.receives.flits - work.steps)) + path.forward)
            sram.receive_writes.set(words / path.flit_cycles)
            yield from clock.busy(work.steps, (sram.sum_writes, words * sram.meeting))
            last = max((yield from path.departure(path.receives.flits - 1)), (yield from path.last_flits.get()))
            path.settled = last + path.acknowledged
            yield from clock.until(last + path.forward + 1)
            sram.receive_writes.set(0)
            self.progress.finish(Unit.RECEIVE, messages.WRITE_LATENCY - 1)
