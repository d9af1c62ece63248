"""Hands each command to its unit, once its waits are over."""

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COUNT_BITS, Command, Unit

from ..fifo import Queue
from ..logic import transfers
from .fetcher import FETCHED
from .layouts import FAULT, LAUNCH, ORDER, UNIT, command_in, raise_fault
from .legality import decode

QUEUE_DEPTH = 32
DECODE_LATENCY = 1


class Dispatcher(wiring.Component):
    """Checks each command and puts it into its unit's queue. It waits while that is full.

    The command at the head of a queue goes to the unit when every semaphore has reached its `after`. If its guard does
    not pass, it waits until the unit is idle instead, and then counts as finished.

    Latency is `DECODE_LATENCY` + `FIFO_LATENCY` cycles, and throughput one command a cycle.

    Members
    -------
    launch : In. Steady from the reset on.
    i : In(stream of `FETCHED`)
    units : Out(`UNIT`), for each `Unit`
    started, finished, busy : Out. A bit for each unit. A skipped command starts and finishes in one cycle.
    dispatched : Out. The commands that have entered a queue.
    all_finished : Out. The program is over.
    fault : Out
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "launch": In(LAUNCH),
                "i": In(stream.Signature(FETCHED)),
                "units": Out(UNIT).array(len(Unit)),
                "started": Out(len(Unit)),
                "finished": Out(len(Unit)),
                "busy": Out(len(Unit)),
                "dispatched": Out(COUNT_BITS),
                "all_finished": Out(1),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        names = [unit.name.lower() for unit in Unit]
        queues = [Queue(ORDER, QUEUE_DEPTH) for _ in Unit]
        queued = [Signal(COUNT_BITS, name=f"{name}_queued") for name in names]
        semaphores = [Signal(COUNT_BITS, name=f"{name}_semaphore") for name in names]
        for unit in Unit:
            m.submodules[f"{names[unit]}_queue"] = queues[unit]
            self._release(m, unit, queues[unit].o, semaphores)
            with m.If(transfers(queues[unit].i)):
                m.d.sync += queued[unit].eq(queued[unit] + 1)
        self._dispatch(m, queues, queued)

        is_drained = Cat(semaphores) == Cat(queued)
        m.d.comb += self.all_finished.eq(is_drained & (self.dispatched == self.launch.commands))
        return m

    def _dispatch(self, m: Module, queues: list[Queue], queued: list[Signal]) -> None:
        # The command that has been decoded.
        valid = Signal()
        fetched = Signal(FETCHED, reset_less=True)
        is_legal = Signal(reset_less=True)
        unit = Signal(range(len(Unit)), reset_less=True)

        do_dispatch = Cat(transfers(queue.i) for queue in queues).any()
        m.d.comb += self.i.ready.eq(~valid | do_dispatch)
        with m.If(self.i.ready):
            m.d.sync += valid.eq(self.i.valid)
        with m.If(transfers(self.i)):
            m.d.sync += fetched.eq(self.i.payload)
            decode(m, self.spec, self._order(self.i.payload), is_legal, unit)
        with m.If(do_dispatch):
            m.d.sync += self.dispatched.eq(self.dispatched + 1)

        order = self._order(fetched)
        after = command_in(order, Command).after
        waits_for_later = Cat(after[other] > queued[other] for other in Unit).any()
        with m.If(valid & fetched.failed):
            raise_fault(m, self.fault, Stop.READ_ERROR, self.dispatched)
        with m.Elif(valid & ~is_legal):
            raise_fault(m, self.fault, Stop.BAD_COMMAND, self.dispatched)
        with m.Elif(valid & waits_for_later):
            raise_fault(m, self.fault, Stop.ENDLESS_WAIT, self.dispatched)
        with m.Elif(valid):
            for number, queue in enumerate(queues):
                m.d.comb += queue.i.valid.eq(unit == number)
        for queue in queues:
            m.d.comb += queue.i.payload.eq(order)

    def _order(self, fetched: data.View) -> data.View:
        return ORDER(Cat(fetched.bits, self.dispatched))

    def _release(self, m: Module, unit: Unit, head: stream.Interface, semaphores: list[Signal]) -> None:
        port = self.units[unit]
        command = command_in(head.payload, Command)
        started = Signal(COUNT_BITS, name=f"{unit.name.lower()}_started")
        is_idle = started == semaphores[unit]

        waits_are_over = Cat(semaphores[other] >= command.after[other] for other in Unit).all()
        is_due = head.valid & waits_are_over
        must_run = self._passes(command.guard)
        do_skip = is_due & ~must_run & is_idle
        m.d.comb += port.order.valid.eq(is_due & must_run)
        m.d.comb += port.order.payload.eq(head.payload)
        m.d.comb += head.ready.eq(transfers(port.order) | do_skip)

        m.d.comb += self.started[unit].eq(head.ready)
        m.d.comb += self.finished[unit].eq(port.finish | do_skip)
        m.d.comb += self.busy[unit].eq(~is_idle)
        m.d.sync += started.eq(started + self.started[unit])
        m.d.sync += semaphores[unit].eq(semaphores[unit] + self.finished[unit])

    def _passes(self, guard: data.View) -> Value:
        scalar = self.launch.scalars[guard.scalar]
        return (scalar >= guard.least) & (scalar <= guard.most)
