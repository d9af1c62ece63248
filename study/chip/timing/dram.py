"""A channel of DRAM: its port, and the room where lines wait for the banks."""

import math
from collections.abc import Iterator

from macgrid.sim.bench.dram_port import WRITE_BUFFER_BYTES
from macgrid.sim.bench.dram_waiting import DEPTH, IDLE_BATCH
from macgrid.sim.chip import START_CYCLE
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.dram import LINE_BYTES
from macgrid.spec.memory import MemoryOnBus

from .channel import Channel, Request
from .clock import REGISTER, Clock, Mailbox, Process
from .dram_banks import Banks

_TO_COMMAND = 2 * REGISTER  # From a line's request until its bank may get a command.
_TO_BUS = 2 * REGISTER  # From its data until its first beat.
_MOST_REMEMBERED = 4096  # Lines. Far fewer are ever pending.


class DramChannel(Channel):
    """A read's beats wait for its lines. A write is answered once its lines have found room to wait for their batch."""

    def __init__(self, clock: Clock, memory: MemoryOnBus, cores: int) -> None:
        super().__init__(clock, memory, cores)
        assert memory.dram
        self.banks = Banks(memory.dram, memory.clock_mhz, START_CYCLE)
        self._bus_bytes = memory.bus_bytes
        self._to_data = math.floor(self.banks.delay["read_to_data"]) + memory.latency + _TO_BUS
        self._line_cycles = LINE_BYTES / memory.bus_bytes * self.beat_cycles
        self._found = Mailbox[tuple[Request, float, float]](clock)
        clock.process(self._answer())

        # For each direction, when each place of the waiting room is free, in order.
        self._read_places, self._write_places = [0.0] * DEPTH, [0.0] * DEPTH
        self._next_read = 0.0
        self._last_read_command = 0.0
        self._pending: dict[int, float] = {}  # When the lines at the ends of recent reads get their commands.
        self._batch: list[tuple[int, int]] = []  # The runs that wait to be written.
        self._unwritten: set[int] = set()
        self._last_write = self._batch_end = 0.0

    def counters(self) -> dict[str, int]:
        return {"row_hits": round(self.banks.row_hits), "row_misses": round(self.banks.row_misses)}

    def _runs(self, request: Request) -> Iterator[tuple[int, int, float]]:
        """Each one's first line, its lines, and the request's beats up to its end."""
        beats = 0
        for address, length in request.share.bursts:
            end = address + length * self._bus_bytes
            first = address // LINE_BYTES
            for line, count in self.banks.runs(first, -(-end // LINE_BYTES) - first):
                yield line, count, beats + (min(end, (line + count) * LINE_BYTES) - address) / self._bus_bytes
            beats += length

    def _read(self, request: Request) -> Process:
        """Lines enter one a cycle, as places come free. No read moves to a bank while a batch of writes does."""
        clock, banks, pending = self.clock, self.banks, self._pending
        if len(pending) > _MOST_REMEMBERED:
            pending.clear()
        first_beat, end, beats_before, idle_before = math.inf, 0.0, 0.0, banks.idle_from
        for line, count, beats in self._runs(request):
            entry = max(request.arrival + FIFO_LATENCY, self._next_read, self._read_places[0])
            if self._batch or self.writes.has_any:
                yield from clock.until(entry)
                while self._batch_end > clock.now:
                    yield from clock.until(self._batch_end + 0.5)
                self._write_if_idle(entry)
            self._next_read = entry + count
            first = last = 0.0
            if line in self._unwritten or pending.get(line, 0) > entry:  # An earlier request does its work.
                is_whole = line + count - 1 in self._unwritten or pending.get(line + count - 1, 0) > entry + count
                line, count = line + 1, 0 if is_whole else count - 1
            if count:
                served = banks.serve(max(entry, self._batch_end) + _TO_COMMAND, line, count, is_write=False)
                self._read_places = sorted(self._read_places + served.moves)[-DEPTH:]
                pending[line], pending[line + count - 1] = served.first, served.last
                first, last = served.first + self._to_data, served.last + self._to_data
            first_beat = min(first_beat, first) if beats_before else first
            beats_after = (request.share.beats - beats) * self.beat_cycles
            own_cycles = (beats - beats_before) * self.beat_cycles
            end = max(end, max(first + own_cycles, last + min(own_cycles, self._line_cycles)) + beats_after)
            beats_before = beats
        if request.times > 1:
            repeats = (request.times - 1) * max(0, banks.idle_from - max(idle_before, request.arrival))
            banks.hold(repeats)
            end += repeats
        self._found.put((request, first_beat, end))
        yield from clock.until(self._next_read - DEPTH)

    def _answer(self) -> Process:
        while True:
            request, first_beat, end = yield from self._found.get()
            due = max(first_beat, request.arrival + self.read_latency)
            yield from self._move(request.beats, due, self._reading, self._writing)
            yield from self.clock.until(end)
            request.done(self.clock.now)

    def _write(self, request: Request) -> Process:
        clock, beats_before = self.clock, 0.0
        for line, count, beats in self._runs(request):
            line_beats = (beats - beats_before) * request.times / count
            beats_before = beats
            while count:
                self._write_if_idle(clock.now)
                waiting = len(self._unwritten)
                taken = min(count, (IDLE_BATCH if waiting < IDLE_BATCH else DEPTH) - waiting)
                yield from self._move(taken * line_beats, request.arrival, self._writing, self._reading)
                entry = max(clock.now, self._write_places[waiting + taken - 1])
                yield from clock.until(
                    self._write_places[max(0, waiting + taken - 1 - WRITE_BUFFER_BYTES // LINE_BYTES)]
                )
                self._add_writes(line, taken, entry)
                line, count = line + taken, count - taken
        request.done(clock.now)

    def _add_writes(self, line: int, count: int, time: float) -> None:
        if new := [each for each in range(line, line + count) if each not in self._unwritten]:
            self._batch.append((new[0], len(new)))
            self._unwritten.update(new)
            self._last_write = time
        if len(self._unwritten) == DEPTH:
            self._write_batch(time)
        else:
            self._write_if_idle(time)

    def _write_if_idle(self, time: float) -> None:
        if len(self._unwritten) >= IDLE_BATCH and self.banks.idle_from <= time:
            self._write_batch(max(self._last_write, self.banks.idle_from))

    def _write_batch(self, time: float) -> None:
        time = max(time, self._batch_end)
        moves = []
        for line, count in self._batch:
            moves += self.banks.serve(time + len(moves) + _TO_COMMAND, line, count, is_write=True).moves
        moves = [max(move, time + place) for place, move in enumerate(sorted(moves))]
        self._write_places = sorted(self._write_places + moves)[-DEPTH:]
        self._batch_end = moves[-1]
        self._batch, self._unwritten = [], set()
