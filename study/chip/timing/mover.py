"""A core's load unit and store unit, and the port through which they and the fetcher reach the memory."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from macgrid.rtl.accelerator.addresses import BURST_LATENCY
from macgrid.rtl.chip import bus_port, rows, walker
from macgrid.rtl.chip.mover import BEATS_IN_FLIGHT, LOAD_ROWS_IN_FLIGHT
from macgrid.rtl.fifo import SKID_DEPTH, SKID_LATENCY
from macgrid.sim.bench.memory import WRITE_DATA_WAIT
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.commands import Mode, Move, Unit

from ..work import Work
from .channel import Request
from .clock import REGISTER, Condition, Mailbox, Process
from .memory import SharedMemory
from .pieces import Piece, Share, addressed_pieces, even_pieces, piece_of
from .progress import Progress, SramTraffic

_TO_PORT = SKID_LATENCY + BURST_LATENCY  # From a row until its first burst.
_HOLD_LATENCY = 3 * REGISTER  # From starting a burst until its beats can hold up another.
_PAST_THE_PORT = SKID_DEPTH + bus_port.LATENCY - 1  # Bursts that a fetch cannot pass, behind the one that waits.


class _Answers:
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


class _Read(NamedTuple):
    """A piece, or a part of one, whose beats may reach the core from `earliest` on."""

    earliest: float
    piece: Piece
    words_a_beat: float
    answers: _Answers
    done: Callable[[Piece], None]


class _Ask(NamedTuple):
    """A piece that leaves the core at `time`. `done` is called with each of its parts, as that arrives."""

    time: float
    piece: Piece
    words_a_beat: float
    done: Callable[[Piece], None]
    is_fetch: bool = False


class Mover:
    def __init__(self, memory: SharedMemory, core: int, progress: Progress, sram: SramTraffic) -> None:
        self.memory, self.core, self.progress, self.sram = memory, core, progress, sram
        self.clock, self.spec = clock, _ = memory.clock, memory.spec
        self.orders, self.reads = Mailbox[tuple[float, Move, Work]](clock), Mailbox[_Read](clock)
        self.asked = Mailbox[_Ask](clock)
        self.read_answered, self.delivered, self.write_taken = (Condition(clock) for _ in range(3))
        self.beats_in_flight = self.rows_in_flight = 0.0
        self.latest_asks = deque[tuple[float, float]](maxlen=_HOLD_LATENCY - 1)  # The time and the beats of each.
        # The beats that each of its crosspoints holds, or has reserved room for.
        self.to_read, self.to_write = ([0.0] * len(memory.channels) for _ in range(2))
        clock.process(self._ask())
        clock.process(self._deliver())
        if self.spec.has_interconnect:
            clock.process(self._cross())

    def fetch(self, address: int, done: Callable[[], None]) -> None:
        piece = piece_of([(address, self.spec.command_beats)], 1, self.spec)
        self._send(_Ask(self.clock.now + bus_port.LATENCY, piece, 0, lambda _: done(), is_fetch=True))

    def load(self, load: Move, work: Work) -> Process:
        self.orders.put((self.clock.now + self._rows_latency(load) + _TO_PORT, load, work))
        yield self.clock.timeout(walker.LATENCY + math.prod(load.counts))

    def _rows_latency(self, move: Move) -> int:
        index_read = self.sram.read_latency if move.mode in (Mode.INDEXED, Mode.SCALAR) else FIFO_LATENCY
        return walker.LATENCY + index_read * (Mode.INDEXED in self.spec.move_modes)

    def _pieces(self, move: Move, work: Work) -> list[Piece]:
        if move.mode == Mode.SCALAR:
            return [Piece(1, 1, [])]
        if self.memory.needs_addresses and move.mode != Mode.FILL:
            return addressed_pieces(move, self.spec, self.memory.grain)
        return even_pieces(move, work.cycles, self.spec)

    def _has_room(self, held: list[float], piece: Piece) -> bool:
        most = self.memory.crosspoint_beats
        return all(not held[share.channel] or held[share.channel] + share.beats <= most for share in piece.shares)

    def _ask(self) -> Process:
        """Asks for each load's bursts, as far ahead as the load unit may."""
        while True:
            ready, load, work = yield from self.orders.get()
            yield from self.clock.until(ready)
            pieces = self._pieces(load, work)
            for number, piece in enumerate(pieces, 1):
                while self._counted_beats() >= BEATS_IN_FLIGHT or self.rows_in_flight >= LOAD_ROWS_IN_FLIGHT:
                    yield self.delivered.changes()
                self.latest_asks.append((self.clock.now, piece.beats))
                self.beats_in_flight += piece.beats
                self.rows_in_flight += piece.rows
                delay = bus_port.LATENCY if piece.shares else FIFO_LATENCY + rows.BEATS_LATENCY - _TO_PORT
                last = (piece.parts or [piece])[-1] if number == len(pieces) else None
                self._send(_Ask(self.clock.now + delay, piece, work.writes / work.cycles, partial(self._arrive, last)))
                yield self.clock.timeout(max(piece.rows, 1) * piece.times)

    def _counted_beats(self) -> float:
        """Those in flight, but for the latest bursts, which the load unit has yet to count."""
        since = self.clock.now - _HOLD_LATENCY
        return self.beats_in_flight - sum([beats for time, beats in self.latest_asks if time > since])

    def _arrive(self, last_of_load: Piece | None, piece: Piece) -> None:
        self.beats_in_flight -= piece.beats
        self.rows_in_flight -= piece.rows
        if piece is last_of_load:
            self.progress.finish(Unit.LOAD, SKID_LATENCY - 1)

    def _send(self, ask: _Ask) -> None:
        if not self.spec.has_interconnect:
            self._read(ask, ask.time)
            return
        # A fetch goes ahead of the loads that have not yet passed the core's port.
        asked = self.asked.items
        place = len(asked)
        while ask.is_fetch and place > _PAST_THE_PORT and not asked[place - 1].is_fetch:
            place -= 1
        asked.insert(place, ask)
        self.asked.condition.notify()

    def _cross(self) -> Process:
        """In the interconnect, a burst waits for room at its crosspoint and for its turn, and holds up all after it."""
        time = 0.0
        while True:
            ask = yield from self.asked.get()
            time = max(time, ask.time)
            while not self._has_room(self.to_read, ask.piece):
                yield self.delivered.changes()
                time = max(time, self.clock.now)
            shares = ask.piece.shares
            if shares and self.spec.cores > 1:
                time = yield from self.memory.arbiters[shares[0].channel].turn(self.core, time)
            self._read(ask, time)
            time += sum(len(share.bursts) for share in shares)

    def _read(self, ask: _Ask, time: float) -> None:
        memory = self.memory
        arrival = time + memory.read_delay
        earliest = arrival + memory.channels[0].read_latency + memory.return_delay if ask.piece.shares else ask.time
        for piece in ask.piece.parts or [ask.piece]:
            answers = _Answers(self.read_answered)
            for share in piece.shares:
                answers.owed += 1
                self.to_read[share.channel] += share.beats
                memory.beats[share.channel] += share.beats * piece.times
                answer = partial(answers.add, memory.return_delay + share.beats_after * piece.times)
                memory.channels[share.channel].reads.put(Request(arrival, share, piece.times, answer))
            self.reads.put(_Read(earliest, piece, ask.words_a_beat, answers, ask.done))

    def _deliver(self) -> Process:
        """Read data reaches the core in order, and a beat a cycle at most."""
        clock, sram, pace = self.clock, self.sram, self.memory.beat_cycles
        while True:
            earliest, piece, words, answers, done = yield from self.reads.get()
            yield from clock.until(earliest)
            beats = piece.beats * piece.times
            sram.load_writes.set(words / pace)
            if pace == 1 or not piece.shares:  # A slower memory leaves time to catch up.
                conflicts = words * sram.meeting
                yield from clock.busy(beats, (sram.sum_writes, conflicts), (sram.receive_writes, conflicts))
            while answers.owed:
                yield self.read_answered.changes()
            yield from clock.until(answers.time)
            sram.load_writes.set(0)
            for share in piece.shares:
                self.to_read[share.channel] -= share.beats
            done(piece)
            self.delivered.notify()

    def store(self, store: Move, work: Work) -> Process:
        clock, memory, sram = self.clock, self.memory, self.sram
        from_rows = FIFO_LATENCY + rows.BEATS_LATENCY + sram.read_latency + bus_port.LATENCY
        yield clock.timeout(self._rows_latency(store) + from_rows)
        round_trip = memory.write_delay + memory.channels[0].write_latency + memory.return_delay
        least_end = clock.now + math.prod(store.counts) // memory.open_writes * (round_trip + WRITE_DATA_WAIT)

        answers, words = _Answers(self.write_taken), work.reads / work.cycles
        conflicts = words * sram.meeting * (memory.beat_cycles == 1)
        rivals = [(meter, conflicts) for meter in (sram.matrix_reads, sram.send_reads, sram.vector_reads)]
        is_whole = memory.crosspoint_beats == math.inf and not memory.needs_addresses
        for piece in [Piece(1, work.cycles, [Share(0, work.cycles)])] if is_whole else self._pieces(store, work):
            while not self._has_room(self.to_write, piece):
                yield self.write_taken.changes()
            for share in piece.shares:
                answers.owed += 1
                self.to_write[share.channel] += share.beats
                memory.beats[share.channel] += share.beats * piece.times
                request = Request(
                    clock.now + memory.write_delay, share, piece.times, partial(self._take, answers, share)
                )
                memory.channels[share.channel].writes.put(self.core, request)
            sram.store_reads.set(words / memory.beat_cycles)
            yield from clock.busy(piece.beats * piece.times, *rivals)
            if memory.beat_cycles == 1:
                sram.store_reads.set(0)

        least_end = max(least_end, clock.now)
        while answers.owed:
            yield self.write_taken.changes()
        sram.store_reads.set(0)
        yield from clock.until(max(least_end, answers.time - memory.write_delay) + round_trip)
        self.progress.finish(Unit.STORE)

    def _take(self, answers: _Answers, share: Share, time: float) -> None:
        self.to_write[share.channel] -= share.beats
        answers.add(0, time)
        self.write_taken.notify()
