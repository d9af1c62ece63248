"""The way of one core's reads: through its port and the interconnect to the channels, and back in order."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from macgrid.rtl.chip import bus_port
from macgrid.rtl.fifo import SKID_DEPTH, SKID_LATENCY

from .channel import Answers, Request
from .clock import REGISTER, Condition, Mailbox, Process
from .memory import SharedMemory
from .pieces import Piece
from .progress import SramTraffic

# Within a cycle, the fetcher asks first.
_FETCH_PHASE = 1 / 32
_LOAD_PHASE = 1 / 16


class Read(NamedTuple):
    """Each of its beats asks for so many `words` of the SRAM. `done` is called with each part, as that arrives."""

    piece: Piece
    words: float
    done: Callable[[Piece], None]


class ReadPort:
    def __init__(self, memory: SharedMemory, core: int, sram: SramTraffic) -> None:
        self.clock = clock = memory.clock
        self.delivered = Condition(clock)
        self._memory = memory
        self._core = core
        self._sram = sram
        self._free = 0.0  # The next cycle in which the port can take a burst.
        self._places = Mailbox[float](clock)  # When each register on the way to a crosspoint is free.
        self._places.items.extend([0] * (bus_port.LATENCY + SKID_DEPTH))
        self._crossing = Mailbox[tuple[float, Read]](clock)
        self._reserved = [0.0] * len(memory.channels)  # The beats at each of its crosspoints.
        self._open = Mailbox[tuple[float, Read, Answers]](clock)  # With the earliest time of each one's first beat.
        self._answered = Condition(clock)
        clock.process(self._cross())
        clock.process(self._deliver())

    def ask(self, read: Read, *, is_fetch: bool) -> Process:
        """Until the port has taken it. A fill has no shares, and only keeps its place in the order."""
        clock, places = self.clock, self._places
        while True:
            while not places.items:
                yield places.condition.changes()
            cycle = max(round(clock.now), self._free, places.items[0])
            yield from clock.until(cycle + (_FETCH_PHASE if is_fetch else _LOAD_PHASE))
            if self._free <= cycle:
                break
        self._free = cycle + 1
        if self._memory.spec.has_interconnect:
            places.items.popleft()
            self._crossing.put((cycle + bus_port.LATENCY, read))
        else:
            self._request(read, cycle + bus_port.LATENCY)

    def _cross(self) -> Process:
        """In the interconnect, a burst waits for room at its crosspoint and for its turn, and holds up all after it."""
        memory, cycle = self._memory, 0.0
        while True:
            on_bus, read = yield from self._crossing.get()
            cycle = max(cycle, on_bus)
            shares = read.piece.shares
            while not memory.has_room(self._reserved, shares):
                yield self.delivered.changes()
                cycle = max(cycle, round(self.clock.now))
            if shares and memory.spec.cores > 1:
                cycle = yield from memory.arbiters[shares[0].channel].turn(self._core, cycle)
            self._request(read, cycle)
            self._places.put(cycle + SKID_LATENCY + REGISTER)
            cycle += sum([len(share.bursts) for share in shares])

    def _request(self, read: Read, time: float) -> None:
        memory = self._memory
        arrival = time + memory.read_delay
        earliest = arrival + memory.channels[0].read_latency + memory.return_delay if read.piece.shares else time
        for piece in read.piece.parts or [read.piece]:
            answers = Answers(self._answered)
            for share in piece.shares:
                answers.owed += 1
                self._reserved[share.channel] += share.beats
                memory.beats[share.channel] += share.beats * piece.times
                answer = partial(answers.add, memory.return_delay + share.beats_after * piece.times)
                memory.channels[share.channel].reads.put(Request(arrival, share, piece.times, answer))
            self._open.put((earliest, Read(piece, read.words, read.done), answers))

    def _deliver(self) -> Process:
        """Read data reaches the core in order, and a beat a cycle at most."""
        clock, sram, pace = self.clock, self._sram, self._memory.beat_cycles
        while True:
            earliest, (piece, words, done), answers = yield from self._open.get()
            yield from clock.until(earliest)
            beats = piece.beats * piece.times
            sram.load_writes.set(words / pace)
            if pace == 1 or not piece.shares:  # A slower memory leaves time to catch up.
                conflicts = words * sram.meeting
                yield from clock.busy(beats, (sram.sum_writes, conflicts), (sram.receive_writes, conflicts))
            while answers.owed:
                yield self._answered.changes()
            yield from clock.until(answers.time)
            sram.load_writes.set(0)
            for share in piece.shares:
                self._reserved[share.channel] -= share.beats
            done(piece)
            self.delivered.notify()
