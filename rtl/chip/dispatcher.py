"""Hands each command to its unit, once its waits are over."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COUNT_BITS, KINDS, LOADED_SCALAR, Command, Load, Mode, Prefix, Unit

from ..delay import delayed
from ..fifo import Fifo, Gatherer, Queue
from ..logic import resized, select, tallied, transfers
from .fetcher import fetched_layout
from .layouts import FAULT, LAUNCH, NEW_SCALAR, ORDER, SCALAR_VALUES, UNIT, command_in, raise_fault, record_layout
from .legality import is_legal, kinds_of

CHECK_LATENCY = 2
"""From a command's last beat until its verdict enters a queue."""
_BEING_CHECKED = 2  # These commands have beats in a queue already.
_MOST_IN_A_UNIT = 511


def queue_depth(spec: ChipSpec) -> int:
    return (16 if spec.compact else 32) - _BEING_CHECKED


class Dispatcher(wiring.Component):
    """Checks each command and puts it into its unit's queue. It waits while that is full.

    A command is wide, so it waits as the beats that it came in, and is gathered again at the head of its queue. Its
    *verdict* waits beside it: its number, and whether its guard passes. It goes to the unit a cycle after every
    semaphore has reached its `after`. If its guard does not pass, it waits until the unit is idle instead, and then
    counts as finished. After the load of a scalar, no command is checked until that has come.

    Latency from the last beat is `CHECK_LATENCY` + `FIFO_LATENCY` + 1 cycles. A command takes a cycle more than its
    beats here, and another at the head of its queue.

    Members
    -------
    launch : In. Steady from the reset on.
    i : In(stream of `fetched_layout`)
    units : Out(`UNIT`), for each of the chip's units
    scalar : In(`NEW_SCALAR`)
    started, finished, busy : Out. A bit for each unit. A skipped command starts and finishes in one cycle.
    dispatched : Out. The commands whose verdicts have entered a queue.
    all_finished : Out. The program is over.
    fault : Out
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "launch": In(LAUNCH),
                "i": In(stream.Signature(fetched_layout(spec))),
                "units": Out(UNIT).array(len(spec.units)),
                "scalar": In(NEW_SCALAR),
                "started": Out(len(spec.units)),
                "finished": Out(len(spec.units)),
                "busy": Out(len(spec.units)),
                "dispatched": Out(COUNT_BITS),
                "all_finished": Out(1),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        names = [unit.name.lower() for unit in spec.units]
        verdict = data.StructLayout({"number": spec.count_bits, "runs": 1})
        depth = (queue_depth(spec) + _BEING_CHECKED) * spec.command_beats
        beats = [Fifo(8 * spec.bus_bytes, depth) for _ in spec.units]
        verdicts = [Queue(verdict, queue_depth(spec)) for _ in spec.units]
        queued = [Signal(spec.count_bits, name=f"{name}_queued") for name in names]
        semaphores = [Signal(spec.count_bits, name=f"{name}_semaphore") for name in names]
        for unit, name in zip(spec.units, names, strict=True):
            m.submodules[f"{name}_beats"] = beats[unit]
            m.submodules[f"{name}_verdicts"] = verdicts[unit]
            m.submodules[f"{name}_head"] = head = Gatherer(8 * spec.bus_bytes, spec.command_beats)
            wiring.connect(m, beats[unit].o, head.i)
            self._release(m, unit, head.o, verdicts[unit].o, semaphores)
            with m.If(transfers(verdicts[unit].i)):
                m.d.sync += queued[unit].eq(queued[unit] + 1)
        self._check(m, *self._route(m, beats), verdicts, queued)

        is_drained = Cat(semaphores) == Cat(queued)
        m.d.comb += self.all_finished.eq(is_drained & (self.dispatched == self.launch.commands[: spec.count_bits]))
        return m

    def _route(self, m: Module, queues: list[Fifo]) -> tuple[stream.Interface, Value, Value]:
        """Sends each beat to its queue. Returns the whole commands, the unit of each, and whether its read failed."""
        beat = self.i.payload
        m.submodules.arrivals = arrivals = Gatherer(len(beat.bits), self.spec.command_beats)
        m.d.comb += arrivals.i.valid.eq(self.i.valid)
        m.d.comb += arrivals.i.payload.eq(beat.bits)
        m.d.comb += self.i.ready.eq(arrivals.i.ready)

        prefix = record_layout(Prefix)
        units = {number: Const(kind.unit, range(len(self.spec.units))) for kind, number in kinds_of(self.spec).items()}
        unit = Signal(range(len(self.spec.units)))
        has_failed = Signal()  # It stays set, since the first command that has it ends the program.
        has_beat = Signal()
        m.d.sync += has_beat.eq(transfers(self.i))
        with m.If(transfers(self.i)):
            m.d.sync += unit.eq(Mux(arrivals.first, select(prefix(beat.bits[: prefix.size]).kind, units), unit))
            m.d.sync += has_failed.eq(has_failed | beat.failed)
        bits = delayed(m, "beat", beat.bits, 1)
        for number, queue in enumerate(queues):
            m.d.comb += queue.i.valid.eq(has_beat & (unit == number))
            m.d.comb += queue.i.payload.eq(bits)
        return arrivals.o, unit, has_failed

    def _check(
        self,
        m: Module,
        commands: stream.Interface,
        unit: Value,
        has_failed: Value,
        verdicts: list[Queue],
        queued: list[Signal],
    ) -> None:
        order = ORDER(resized(commands.payload.as_value(), ORDER.size))
        command = command_in(order, Command)
        number = Signal(self.spec.count_bits)
        m.d.comb += self.dispatched.eq(number)

        # What has been found out about a command.
        valid = Signal()
        fields = {"unit": len(unit), "failed": 1, "is_legal": 1, "waits_for_later": 1, "runs": 1}
        found = Signal(data.StructLayout(fields), reset_less=True)
        scalars, awaits_scalar = self._follow_scalars(m, order, transfers(commands), valid & ~found.runs)
        m.d.comb += commands.ready.eq(~valid & ~awaits_scalar)
        with m.If(transfers(commands)):
            waits = self._waits(command)
            scalar = scalars[command.guard.scalar]
            m.d.sync += valid.eq(1)
            m.d.sync += found.unit.eq(unit)
            m.d.sync += found.failed.eq(has_failed)
            m.d.sync += found.is_legal.eq(is_legal(self.spec, order))
            m.d.sync += found.waits_for_later.eq(Cat(waits[other] > queued[other] for other in self.spec.units).any())
            m.d.sync += found.runs.eq((scalar >= command.guard.least) & (scalar <= command.guard.most))

        with m.If(valid & found.failed):
            raise_fault(m, self.fault, Stop.READ_ERROR, number)
        with m.Elif(valid & ~found.is_legal):
            raise_fault(m, self.fault, Stop.BAD_COMMAND, number)
        with m.Elif(valid & found.waits_for_later):
            raise_fault(m, self.fault, Stop.ENDLESS_WAIT, number)
        with m.Elif(valid):
            for own_unit, queue in enumerate(verdicts):
                m.d.comb += queue.i.valid.eq(found.unit == own_unit)
        for queue in verdicts:
            m.d.comb += queue.i.payload.eq(Cat(number, found.runs))
        with m.If(Cat(transfers(queue.i) for queue in verdicts).any()):
            m.d.sync += valid.eq(0)
            m.d.sync += number.eq(number + 1)

    def _follow_scalars(
        self, m: Module, order: data.View, is_taken: Value, is_skipped: Value
    ) -> tuple[data.View, Value]:
        """Returns the scalars that guards see, and whether the last command checked will replace one of them."""
        if Mode.SCALAR not in self.spec.move_modes:
            return self.launch.scalars, Const(0)
        loaded = Signal(NEW_SCALAR)
        awaits_scalar = Signal()
        with m.If(is_taken):
            is_load = order.prefix.kind == KINDS[Load]
            m.d.sync += awaits_scalar.eq(is_load & (command_in(order, Load).mode == Mode.SCALAR))
        with m.Elif(is_skipped | self.scalar.valid):
            m.d.sync += awaits_scalar.eq(0)
        with m.If(self.scalar.valid):
            m.d.sync += loaded.eq(self.scalar)

        scalars = Signal(SCALAR_VALUES)
        m.d.comb += scalars.eq(self.launch.scalars)
        with m.If(loaded.valid):
            m.d.comb += scalars[LOADED_SCALAR].eq(loaded.value)
        return scalars, awaits_scalar

    def _waits(self, command: data.View) -> list[Value]:
        return [count[: self.spec.count_bits] for count in command.after]

    def _release(
        self, m: Module, unit: Unit, head: stream.Interface, verdict: stream.Interface, semaphores: list[Signal]
    ) -> None:
        port, name = self.units[unit], unit.name.lower()
        order = ORDER(Cat(head.payload, resized(verdict.payload.number, COUNT_BITS)))
        waits = self._waits(command_in(order, Command))
        unfinished = Signal(range(_MOST_IN_A_UNIT + 1), name=f"{name}_unfinished")
        is_due = Signal(name=f"{name}_is_due")

        waits_are_over = Cat(semaphores[other] >= waits[other] for other in self.spec.units).all()
        do_skip = is_due & ~verdict.payload.runs & ~self.busy[unit]
        m.d.sync += is_due.eq(head.valid & verdict.valid & waits_are_over & ~self.started[unit])
        m.d.comb += port.order.valid.eq(is_due & verdict.payload.runs)
        m.d.comb += port.order.payload.eq(order)
        m.d.comb += head.ready.eq(self.started[unit])
        m.d.comb += verdict.ready.eq(self.started[unit])

        m.d.comb += self.started[unit].eq(transfers(port.order) | do_skip)
        m.d.comb += self.finished[unit].eq(port.finish | do_skip)
        m.d.comb += self.busy[unit].eq(unfinished.any())
        m.d.sync += unfinished.eq(tallied(unfinished, transfers(port.order), port.finish))
        with m.If(self.finished[unit]):
            m.d.sync += semaphores[unit].eq(semaphores[unit] + 1)
