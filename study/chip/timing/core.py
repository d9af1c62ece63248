"""One core: its fetcher, its dispatcher, and its matrix and vector units."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from macgrid.rtl.chip import converters, factors, matrix, transposer, walker, windows
from macgrid.rtl.chip.dispatcher import CHECK_LATENCY, queue_depth
from macgrid.rtl.chip.fetcher import FETCH_AHEAD
from macgrid.rtl.vector import sequencer
from macgrid.rtl.vector.unit import RESULT_LATENCY
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.commands import COMMAND_BYTES, Command, Define, Load, Matmul, Mode, Unit

from ..activity import CoreProgram
from ..work import Work
from .banks import lost_cycles
from .clock import REGISTER, Clock, Condition, Mailbox, Process
from .links import Messages
from .memory import SharedMemory
from .mover import Mover
from .progress import Progress, SramTraffic

_ASK_LATENCY = 2 * REGISTER  # From the program's start, or from a credit, until the fetcher asks for a command.


class Core:
    def __init__(self, clock: Clock, memory: SharedMemory, program: CoreProgram, work: Sequence[Work]) -> None:
        self.clock, self.spec, self.program, self.work = clock, memory.spec, program, work
        self.progress, self.sram = Progress(clock), SramTraffic(clock, self.spec)
        self.mover = Mover(memory, program.core, self.progress, self.sram)
        self.messages = Messages(self.spec, self.progress, self.sram)
        self.drained = 0.0  # When the last sums so far leave the core.

        self.taken = 0  # The commands that have left the fetcher.
        self.fetch_credits = Condition(clock)
        self.fetched = Mailbox[float](clock)
        self.queues = [Mailbox[tuple[float, int]](clock) for _ in Unit]
        self.matrix_orders = Mailbox[tuple[float, Matmul, Work]](clock)
        for process in (self._fetch(), self._dispatch(), self._multiply()):
            clock.process(process)
        runs: dict[Unit, Callable[[Any, Work], Process]] = {
            Unit.LOAD: self.mover.load,
            Unit.STORE: self.mover.store,
            Unit.MATRIX: self._matmul,
            Unit.VECTOR: self._vector,
            Unit.SEND: partial(self.messages.order, Unit.SEND),
            Unit.RECEIVE: partial(self.messages.order, Unit.RECEIVE),
        }
        for unit, run in runs.items():
            clock.process(self._release(unit, run))

    def _fetch(self) -> Process:
        yield self.clock.timeout(_ASK_LATENCY)
        for number in range(len(self.work)):
            if number >= self.taken + FETCH_AHEAD:
                yield self.fetch_credits.changes()
                yield self.clock.timeout(_ASK_LATENCY)
            yield from self.mover.fetch(self.program.address + number * COMMAND_BYTES, self._arrive)
            yield self.clock.timeout(2 * -(-self.spec.command_beats // self.spec.axi.longest_burst))

    def _arrive(self) -> None:
        self.fetched.put(self.clock.now + FIFO_LATENCY - 1)

    def _dispatch(self) -> Process:
        loads = 0
        for number, command in enumerate(self.program.commands):
            yield from self.clock.until((yield from self.fetched.get()))
            self.taken += 1
            self.fetch_credits.notify()
            ready, queue = self.clock.now + CHECK_LATENCY + FIFO_LATENCY + REGISTER, self.queues[command.unit]
            while len(queue.items) >= queue_depth(self.spec):
                yield queue.condition.changes()
            queue.put((ready, number))
            yield self.clock.timeout(self.spec.command_beats + 1)
            if isinstance(command, Load):
                loads += 1
                if command.mode == Mode.SCALAR and self.work[number].cycles:  # Later guards need its value.
                    yield from self.progress.wait(Unit.LOAD, loads)

    def _release(self, unit: Unit, run: Callable[[Any, Work], Process]) -> Process:
        """Starts the unit's commands, as their waits end."""
        starts = self.progress.starts[unit]
        while True:
            ready, number = yield from self.queues[unit].get()
            command, work = self.program.commands[number], self.work[number]
            yield from self.clock.until(ready)
            for other, count in (*enumerate(command.after), (unit, 0 if work.cycles else len(starts))):
                if count:
                    yield from self.progress.wait(other, count)
            starts.append(self.clock.now)
            if work.cycles:
                yield from run(command, work)
            else:
                self.progress.finish(unit)
            yield from self.clock.until(starts[-1] + self.spec.command_beats + 2)

    def _matmul(self, matmul: Matmul, work: Work) -> Process:
        spec, starts, read_latency = self.spec, self.progress.starts[Unit.MATRIX], self.sram.read_latency
        if (place := len(starts) - matrix.commands_waiting(spec) - 2) > 0:
            yield from self.progress.wait(Unit.MATRIX, place)
            starts[-1] = self.clock.now
        from_queue = (REGISTER if spec.compact else FIFO_LATENCY) + read_latency + factors.UNPACK_LATENCY
        b = walker.LATENCY + (read_latency if matmul.b.scaled else FIFO_LATENCY) * bool(spec.scale_formats("b"))
        b += (converters.WIDEN_LATENCY + FIFO_LATENCY) * spec.widens
        b += (spec.core.tile_k - 1 + transposer.LATENCY) * matmul.b.transposed
        self.matrix_orders.put((self.clock.now + from_queue + max(windows.LATENCY, b + spec.core.cols), matmul, work))

    def _multiply(self) -> Process:
        """One command's vectors follow another's with no gap, if its first weights have had time to load."""
        clock, spec, core, sram = self.clock, self.spec, self.spec.core, self.sram
        while True:
            ready, matmul, work = yield from self.matrix_orders.get()
            yield from clock.until(ready)
            cycles = work.cycles + lost_cycles(matmul, work, spec)
            last_pass = cycles / -(-matmul.k // core.tile_k)
            drain = matmul.m * -(-matmul.n // core.cols) * spec.sum_pieces
            clock.process(self._write_sums(work, cycles - last_pass + core.latency, max(last_pass, drain)))

            # At a shared port A goes last, so it loses the turns of the other units that it has no time to spare for.
            sram.matrix_reads.set(max(0, work.reads - work.steps * spec.compact) / cycles)
            lost = spec.compact * min(1, work.reads / cycles)
            yield from clock.busy(cycles, (sram.vector_reads, lost), (sram.store_reads, lost), (sram.send_reads, lost))
            sram.matrix_reads.set(0)

            idle_at_end = max(0, max(core.cols, core.tile_k * matmul.b.transposed) - matmul.m)
            last_sums = clock.now + core.latency - idle_at_end
            if spec.sum_pieces > 1:
                last_sums = max(last_sums, max(self.drained, clock.now + core.latency - last_pass) + drain)
                self.drained = last_sums
            self.progress.finish(
                Unit.MATRIX, last_sums - clock.now + converters.narrow_latency(spec) + FIFO_LATENCY - 1
            )
            yield from clock.until(self.drained - core.latency - core.accumulator * spec.sum_pieces)

    def _write_sums(self, work: Work, delay: float, cycles: float) -> Process:
        yield self.clock.timeout(delay)
        self.sram.sum_writes.set(work.writes / cycles)
        yield self.clock.timeout(cycles - 1e-3)
        self.sram.sum_writes.set(0)

    def _vector(self, command: Command, work: Work) -> Process:
        clock, sram = self.clock, self.sram
        if isinstance(command, Define):
            yield clock.timeout(work.cycles)
        else:
            yield clock.timeout(sequencer.LATENCY + sram.read_latency)
            sram.vector_reads.set(work.reads / work.cycles)
            has_no_slack = work.steps > 0.9 * work.cycles
            on_reads = work.reads / work.cycles * sram.meeting * has_no_slack
            on_writes = work.writes / work.cycles * sram.meeting * (work.writes >= work.cycles)
            rivals = [(meter, on_reads) for meter in (sram.matrix_reads, sram.send_reads)]
            rivals += [(meter, on_writes) for meter in (sram.sum_writes, sram.receive_writes, sram.load_writes)]
            yield from clock.busy(work.cycles, *() if self.spec.compact else rivals)  # There, the lanes go first.
            sram.vector_reads.set(0)
            yield clock.timeout(RESULT_LATENCY + FIFO_LATENCY - 1)
        self.progress.finish(Unit.VECTOR)
        yield clock.timeout(REGISTER)
