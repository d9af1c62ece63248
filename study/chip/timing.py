"""The chip's timing model. It follows each command through the fetcher, the queues and its unit, and computes nothing.

Latencies and capacities are the RTL's own constants, and nothing is fitted. Two things are averages: reads and writes
share the memory evenly, and two requests meet at the SRAM by chance.
"""

import math
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from simpy import Container, Environment, Event, Store

from macgrid.golden.codes import Array
from macgrid.rtl.accelerator.addresses import BURST_LATENCY
from macgrid.rtl.accelerator.writer import WRITES_IN_FLIGHT
from macgrid.rtl.chip import bus_port, converters, factors, matrix, mover, rows, sharing, transposer, walker, windows
from macgrid.rtl.chip.dispatcher import CHECK_LATENCY, queue_depth
from macgrid.rtl.chip.fetcher import FETCH_AHEAD
from macgrid.rtl.chip.ports import BUFFERED_READ_LATENCY
from macgrid.rtl.fifo import SKID_LATENCY
from macgrid.rtl.vector import sequencer
from macgrid.rtl.vector.unit import RESULT_LATENCY
from macgrid.sim.bench.memory import LEAST_LATENCY, SAVED_BEATS, WRITE_DATA_WAIT
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.chip import Chip
from macgrid.spec.commands import Command, Define, Matmul, Mode, Move, Unit

from .banks import lost_cycles
from .work import Work

Process = Generator[Event, Any, None]

_REGISTER = 1  # What is set in one cycle has its effect in the next.
_MOST_PIECES = 64  # A longer load is followed in pieces of several bursts.


class _Meter:
    """Adds up a rate that changes now and then."""

    def __init__(self, clock: Environment) -> None:
        self._clock = clock
        self._rate = self._since = self._total = 0.0

    def set(self, rate: float) -> None:
        self._total, self._since, self._rate = self.total, self._clock.now, rate

    @property
    def total(self) -> float:
        return self._total + self._rate * (self._clock.now - self._since)


def time_commands(chip: Chip, commands: Sequence[Command], work: Sequence[Work]) -> tuple[int, dict[Unit, Array]]:
    """The program's cycles, and for each unit a row for each of its commands: its start and its end."""
    model = _Model(chip, commands, work)
    model.clock.run()
    spans = {unit: np.array([model.starts[unit], model.ends[unit]]).T.round().astype(np.int64) for unit in Unit}
    return max(int(each.max(initial=0)) for each in spans.values()) + 4 * _REGISTER, spans


class _Model:
    def __init__(self, chip: Chip, commands: Sequence[Command], work: Sequence[Work]) -> None:
        self.spec, self.commands, self.work = chip.hardware, commands, work
        self.clock = clock = Environment()
        self.starts: list[list[float]] = [[] for _ in Unit]
        self.ends: list[list[float]] = [[] for _ in Unit]
        self.finished = [[clock.event() for each in commands if each.unit == unit] for unit in Unit]

        memory = chip.connected_memory
        self.latency = max(memory.latency, LEAST_LATENCY)
        self.beat_cycles = memory.bus_bytes / memory.each_way
        self.lost_to_other_way = 1 - min(1, memory.both_ways / 2 / memory.each_way)
        self.reading, self.writing = _Meter(clock), _Meter(clock)
        # The words that each asks of the SRAM.
        self.matrix_reads, self.vector_reads, self.store_reads = (_Meter(clock) for _ in range(3))
        self.sum_writes, self.load_writes = _Meter(clock), _Meter(clock)
        self.meeting = 1 if self.spec.compact else 1 / self.spec.banks  # The chance that two requests do.
        self.read_latency = BUFFERED_READ_LATENCY + sharing.LATENCY * self.spec.compact
        self.drained = 0.0  # When the last sums so far leave the core.

        self.fetch_credits = Container(clock, init=FETCH_AHEAD)
        self.reads, self.fetched, self.load_orders, self.matrix_orders = (Store(clock) for _ in range(4))
        self.queues = [Store(clock, queue_depth(self.spec)) for _ in Unit]
        self.beats_in_flight = 0.0
        self.rows_in_flight = 0.0
        self.load_arrived = clock.event()
        for process in (self._fetch(), self._serve_reads(), self._dispatch(), self._ask(), self._multiply()):
            clock.process(process)
        for unit in Unit:
            clock.process(self._release(unit))

    def _until(self, time: float) -> Event:
        return self.clock.timeout(max(0, time - self.clock.now))

    def _busy(self, cycles: float, *rivals: tuple[_Meter, float]) -> Process:
        """So many cycles, and more for each meter's count meanwhile, times its weight."""

        def lost() -> float:
            return sum(meter.total * weight for meter, weight in rivals)

        while cycles > 0.25:
            before = lost()
            yield self.clock.timeout(cycles)
            cycles = min(lost() - before, cycles / 2)

    def _finish(self, unit: Unit, delay: float = 0) -> None:
        """The unit's oldest command, after a delay. Waits see that two cycles later."""
        ends = self.ends[unit]
        ends.append(max([self.clock.now + delay, *ends[-1:]]))
        self._until(ends[-1] + 2 * _REGISTER).callbacks.append(self.finished[unit][len(ends) - 1].trigger)

    def _fetch(self) -> Process:
        beats = self.spec.command_beats
        for number in range(len(self.commands)):
            yield self.fetch_credits.get(1)
            self.reads.put(
                (self.clock.now + bus_port.LATENCY + self.latency, beats, 0, lambda n=number: self._arrive(n))
            )
            yield self.clock.timeout(2 * -(-beats // self.spec.axi.longest_burst))

    def _arrive(self, number: int) -> None:
        self.fetched.put((self.clock.now + FIFO_LATENCY, number))

    def _dispatch(self) -> Process:
        while True:
            ready, number = yield self.fetched.get()
            yield self._until(ready)
            self.fetch_credits.put(1)
            ready = self.clock.now + CHECK_LATENCY + FIFO_LATENCY + _REGISTER
            yield self.queues[self.commands[number].unit].put((ready, number))
            yield self.clock.timeout(self.spec.command_beats + 1)

    def _release(self, unit: Unit) -> Process:
        """Starts the unit's commands, as their waits end."""
        run = {Unit.LOAD: self._load, Unit.STORE: self._store, Unit.MATRIX: self._matmul, Unit.VECTOR: self._vector}
        while True:
            ready, number = yield self.queues[unit].get()
            command, work, place = self.commands[number], self.work[number], len(self.starts[unit])
            yield self._until(ready)
            awaited = [*enumerate(command.after), (unit, 0 if work.cycles else place)]
            for other, count in awaited:
                if count and not self.finished[other][count - 1].processed:
                    yield self.finished[other][count - 1]
            self.starts[unit].append(self.clock.now)
            if work.cycles:
                yield from run[unit](command, work)  # type: ignore[operator]
            else:
                self._finish(unit)
            yield self._until(self.starts[unit][-1] + self.spec.command_beats + 2)

    def _serve_reads(self) -> Process:
        """The memory answers in order. `words` is what a load writes to the SRAM, and `done` is called at the end."""
        while True:
            due, beats, words, done = yield self.reads.get()
            saved = min(min(beats, SAVED_BEATS) * (self.beat_cycles - 1), max(0, due - self.clock.now))
            yield self._until(due)
            cycles = beats * self.beat_cycles
            self.reading.set(1)
            self.load_writes.set(words / cycles)
            conflicts = (
                words / beats * self.meeting * (self.beat_cycles == 1)
            )  # A slower memory leaves time to catch up.
            yield from self._busy(cycles - saved, (self.writing, self.lost_to_other_way), (self.sum_writes, conflicts))
            self.reading.set(0)
            self.load_writes.set(0)
            done()

    def _rows_latency(self, move: Move) -> int:
        index_read = self.read_latency if move.mode == Mode.INDEXED else FIFO_LATENCY
        return walker.LATENCY + index_read * (Mode.INDEXED in self.spec.move_modes)

    def _load(self, load: Move, work: Work) -> Process:
        yield self.load_orders.put((self.clock.now + self._rows_latency(load), load, work))
        yield self.clock.timeout(math.prod(load.counts))

    def _ask(self) -> Process:
        """Asks for each load's bursts, as far ahead as the load unit may."""
        burst = self.spec.axi.burst_beats(self.spec.bus_bytes)
        while True:
            ready, load, work = yield self.load_orders.get()
            yield self._until(ready)
            row_count = math.prod(load.counts)
            pieces = min(_MOST_PIECES, max(-(-work.steps // burst), -(-8 * row_count // mover.LOAD_ROWS_IN_FLIGHT)))
            beats, own_rows = work.steps / pieces, row_count / pieces
            for piece in range(pieces):
                while self.beats_in_flight >= mover.BEATS_IN_FLIGHT or self.rows_in_flight >= mover.LOAD_ROWS_IN_FLIGHT:
                    yield self.load_arrived
                self.beats_in_flight += beats
                self.rows_in_flight += own_rows

                def done(beats: float = beats, own_rows: float = own_rows, is_last: bool = piece == pieces - 1) -> None:
                    self.beats_in_flight -= beats
                    self.rows_in_flight -= own_rows
                    self.load_arrived.succeed()
                    self.load_arrived = self.clock.event()
                    if is_last:
                        self._finish(Unit.LOAD, SKID_LATENCY - 1)

                delay = SKID_LATENCY + BURST_LATENCY + bus_port.LATENCY + self.latency
                if load.mode == Mode.FILL:
                    delay = FIFO_LATENCY + rows.BEATS_LATENCY
                self.reads.put((self.clock.now + delay, beats, work.writes / pieces, done))
                yield self.clock.timeout(max(own_rows, 1))

    def _store(self, store: Move, work: Work) -> Process:
        to_bus = self._rows_latency(store) + FIFO_LATENCY + rows.BEATS_LATENCY + self.read_latency + bus_port.LATENCY
        yield self.clock.timeout(to_bus)
        cycles = work.steps * self.beat_cycles - min(work.steps, SAVED_BEATS) * (self.beat_cycles - 1)
        cycles = max(cycles, math.prod(store.counts) // WRITES_IN_FLIGHT * (self.latency + WRITE_DATA_WAIT))
        conflicts = work.reads / work.steps * self.meeting * (self.beat_cycles == 1)
        self.writing.set(1)
        self.store_reads.set(work.reads / cycles)
        rivals = (self.matrix_reads, conflicts), (self.vector_reads, conflicts)
        yield from self._busy(cycles, (self.reading, self.lost_to_other_way), *rivals)
        self.writing.set(0)
        self.store_reads.set(0)
        yield self.clock.timeout(self.latency)
        self._finish(Unit.STORE)

    def _matmul(self, matmul: Matmul, work: Work) -> Process:
        spec = self.spec
        if (place := len(self.starts[Unit.MATRIX]) - matrix.commands_waiting(spec) - 2) > 0:
            yield self.finished[Unit.MATRIX][place - 1]
            self.starts[Unit.MATRIX][-1] = self.clock.now
        from_queue = (_REGISTER if spec.compact else FIFO_LATENCY) + self.read_latency + factors.UNPACK_LATENCY
        b = walker.LATENCY + self.read_latency * bool(spec.scale_formats("b"))
        b += (converters.WIDEN_LATENCY + FIFO_LATENCY) * spec.widens
        b += (spec.core.tile_k - 1 + transposer.LATENCY) * matmul.b.transposed
        self.matrix_orders.put((self.clock.now + from_queue + max(windows.LATENCY, b + spec.core.cols), matmul, work))

    def _multiply(self) -> Process:
        """One command's vectors follow another's with no gap, if its first weights have had time to load."""
        spec, core = self.spec, self.spec.core
        while True:
            ready, matmul, work = yield self.matrix_orders.get()
            yield self._until(ready)
            cycles = work.cycles + lost_cycles(matmul, work, spec)
            last_pass = cycles / -(-matmul.k // core.tile_k)
            drain = matmul.m * -(-matmul.n // core.cols) * spec.sum_pieces
            self.clock.process(self._write_sums(work, cycles - last_pass + core.latency, max(last_pass, drain)))

            # At a shared port A goes last, so it loses the turns of the other units that it has no time to spare for.
            self.matrix_reads.set(max(0, work.reads - work.steps * spec.compact) / cycles)
            lost = spec.compact * min(1, work.reads / cycles)
            yield from self._busy(cycles, (self.vector_reads, lost), (self.store_reads, lost))
            self.matrix_reads.set(0)

            idle_at_end = max(0, max(core.cols, core.tile_k * matmul.b.transposed) - matmul.m)
            last_sums = self.clock.now + core.latency - idle_at_end
            if spec.sum_pieces > 1:
                last_sums = max(last_sums, max(self.drained, self.clock.now + core.latency - last_pass) + drain)
                self.drained = last_sums
            self._finish(Unit.MATRIX, last_sums - self.clock.now + converters.narrow_latency(spec) + FIFO_LATENCY - 1)
            yield self._until(self.drained - core.latency - core.accumulator * spec.sum_pieces)

    def _write_sums(self, work: Work, delay: float, cycles: float) -> Process:
        yield self.clock.timeout(delay)
        self.sum_writes.set(work.writes / cycles)
        yield self.clock.timeout(cycles - 1e-3)
        self.sum_writes.set(0)

    def _vector(self, command: Command, work: Work) -> Process:
        if isinstance(command, Define):
            yield self.clock.timeout(work.cycles)
        else:
            yield self.clock.timeout(sequencer.LATENCY + self.read_latency)
            self.vector_reads.set(work.reads / work.cycles)
            has_no_slack = work.steps > 0.9 * work.cycles
            on_reads = work.reads / work.cycles * self.meeting * has_no_slack
            on_writes = work.writes / work.cycles * self.meeting * (work.writes >= work.cycles)
            rivals = (self.matrix_reads, on_reads), (self.sum_writes, on_writes), (self.load_writes, on_writes)
            yield from self._busy(work.cycles, *() if self.spec.compact else rivals)  # There, the lanes go first.
            self.vector_reads.set(0)
            yield self.clock.timeout(RESULT_LATENCY + FIFO_LATENCY - 1)
        self._finish(Unit.VECTOR)
        yield self.clock.timeout(_REGISTER)
