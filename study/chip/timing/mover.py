"""A core's load unit and store unit."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial

from macgrid.rtl.accelerator.addresses import BURST_LATENCY
from macgrid.rtl.chip import bus_port, rows, walker
from macgrid.rtl.chip.mover import BEATS_IN_FLIGHT, LOAD_ROWS_IN_FLIGHT
from macgrid.rtl.fifo import SKID_LATENCY
from macgrid.sim.bench.memory import WRITE_DATA_WAIT
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.commands import Mode, Move, Unit

from ..work import Work
from .channel import Answers, Request
from .clock import REGISTER, Condition, Mailbox, Process
from .memory import SharedMemory
from .pieces import Piece, Share, addressed_pieces, even_pieces, piece_of
from .progress import Progress, SramTraffic
from .read_port import Read, ReadPort

_TO_PORT = SKID_LATENCY + BURST_LATENCY  # From a row until its first burst.
_HOLD_LATENCY = 3 * REGISTER  # From starting a burst until its beats can hold up another.


class Mover:
    def __init__(self, memory: SharedMemory, core: int, progress: Progress, sram: SramTraffic) -> None:
        self.memory, self.core, self.progress, self.sram = memory, core, progress, sram
        self.clock, self.spec = clock, _ = memory.clock, memory.spec
        self.port = ReadPort(memory, core, sram)
        self.orders = Mailbox[tuple[float, Move, Work]](clock)
        self.write_taken = Condition(clock)
        self.beats_in_flight = self.rows_in_flight = 0.0
        self.latest_asks = deque[tuple[float, float]](maxlen=_HOLD_LATENCY - 1)  # The time and the beats of each.
        self.to_write = [0.0] * len(memory.channels)  # The beats that each of its crosspoints holds.
        clock.process(self._ask())

    def fetch(self, address: int, done: Callable[[], None]) -> Process:
        piece = piece_of([(address, self.spec.command_beats)], 1, self.spec)
        return self.port.ask(Read(piece, 0, lambda _: done()), is_fetch=True)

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

    def _ask(self) -> Process:
        """Asks for each load's bursts, as far ahead as the load unit may."""
        while True:
            ready, load, work = yield from self.orders.get()
            yield from self.clock.until(ready)
            pieces = self._pieces(load, work)
            for number, piece in enumerate(pieces, 1):
                while self._counted_beats() >= BEATS_IN_FLIGHT or self.rows_in_flight >= LOAD_ROWS_IN_FLIGHT:
                    yield self.port.delivered.changes()
                last = (piece.parts or [piece])[-1] if number == len(pieces) else None
                read = Read(piece, work.writes / work.cycles, partial(self._arrive, last))
                yield from self.port.ask(read, is_fetch=False)
                self.latest_asks.append((self.clock.now, piece.beats))
                self.beats_in_flight += piece.beats
                self.rows_in_flight += piece.rows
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

    def store(self, store: Move, work: Work) -> Process:
        clock, memory, sram = self.clock, self.memory, self.sram
        from_rows = FIFO_LATENCY + rows.BEATS_LATENCY + sram.read_latency + bus_port.LATENCY
        yield clock.timeout(self._rows_latency(store) + from_rows)
        round_trip = memory.write_delay + memory.channels[0].write_latency + memory.return_delay
        least_end = clock.now + math.prod(store.counts) // memory.open_writes * (round_trip + WRITE_DATA_WAIT)

        answers, words = Answers(self.write_taken), work.reads / work.cycles
        conflicts = words * sram.meeting * (memory.beat_cycles == 1)
        rivals = [(meter, conflicts) for meter in (sram.matrix_reads, sram.send_reads, sram.vector_reads)]
        is_whole = memory.crosspoint_beats == math.inf and not memory.needs_addresses
        for piece in [Piece(1, work.cycles, [Share(0, work.cycles)])] if is_whole else self._pieces(store, work):
            while not memory.has_room(self.to_write, piece.shares):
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

    def _take(self, answers: Answers, share: Share, time: float) -> None:
        self.to_write[share.channel] -= share.beats
        answers.add(0, time)
        self.write_taken.notify()
