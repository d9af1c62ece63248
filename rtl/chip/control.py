"""The chip's registers, and the life of a program."""

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_registers import ARGUMENTS, COUNTERS, MAP_VERSION, REGISTERS, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COMMAND_BYTES, COUNT_BITS, SCALARS, VERSION
from macgrid.spec.registers import COUNTER_BITS

from ..accelerator.axi import axi_lite_signature
from ..accelerator.counters import counted
from ..accelerator.layouts import register_layout
from ..accelerator.register_port import counter_words, serve_reads, serve_writes
from ..logic import resized
from .layouts import FAULT, LAUNCH

_COMPACT_COUNTER_BITS = 32

EVENTS = data.StructLayout(dict.fromkeys(COUNTERS, 1))
"""Whether each counter counts in this cycle. Those of bytes count beats."""


class Control(wiring.Component):
    """Starts a program, and reports how it ended.

    The chip is idle, *running*, or *draining*: the program is over, and the bus still has transfers of it. Any end
    leads from running to draining, where `STATUS.busy` stays set. `running` rises 2 cycles after the write of a start.

    Members
    -------
    bus : In(AXI4-Lite). The registers of `spec.chip_registers`.
    irq : Out
    running : Out
    launch : Out. The registers as they were at the start.
    all_finished, dispatched, fault : In. From the engine. They count only while it is running.
    bus_idle : In
    events : In(`EVENTS`). `cycles` is not used.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "bus": In(axi_lite_signature()),
                "irq": Out(1),
                "running": Out(1),
                "launch": Out(LAUNCH),
                "all_finished": In(1),
                "dispatched": In(COUNT_BITS),
                "fault": In(FAULT),
                "bus_idle": In(1),
                "events": In(EVENTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        control = Signal(register_layout(REGISTERS["control"]))
        status = Signal(register_layout(REGISTERS["status"]))
        interrupt = Signal(register_layout(REGISTERS["interrupt"]))
        stopped_at = Signal(COUNT_BITS)
        kept = ARGUMENTS if spec.has_scalars else ARGUMENTS[:-SCALARS]
        arguments = {register.name: Signal(32, name=register.name) for register in kept}

        self._run(m, control, status, stopped_at, LAUNCH(resized(Cat(arguments.values()), LAUNCH.size)))
        m.d.sync += self.irq.eq(status.done & interrupt.enable)

        major, minor = MAP_VERSION
        fixed = {
            "version": REGISTERS["version"].encode(major=major, minor=minor),
            "features": REGISTERS["features"].encode(commands=VERSION, lanes=spec.lanes),
            "array": REGISTERS["array"].encode(rows=spec.core.rows, cols=spec.core.cols),
            "sram": spec.sram_bytes,
        }
        writable: dict[str, Value] = {**arguments, "interrupt": interrupt.as_value()}
        readable = writable | {name: Const(word, 32) for name, word in fixed.items()}
        readable |= {"status": status.as_value(), "stopped_at": stopped_at}
        readable |= counter_words(self._count(m, control.start, status.busy))
        serve_writes(m, self.bus, REGISTERS, writable, control, refuses_start=status.busy)
        serve_reads(m, self.bus, REGISTERS, readable)
        return m

    def _run(self, m: Module, control: data.View, status: data.View, stopped_at: Signal, given: data.View) -> None:
        with m.If(control.acknowledge):
            m.d.sync += status.done.eq(0)

        def stop(reason: Value | Stop, command: Value) -> None:
            m.d.sync += self.running.eq(0)
            m.d.sync += status.stop.eq(reason)
            m.d.sync += stopped_at.eq(command)

        is_misaligned = given.address[: exact_log2(COMMAND_BYTES)].any()
        is_too_large = (
            given.commands[self.spec.count_bits :].any() | given.address[self.spec.memory_address_bits :].any()
        )
        with m.If(control.start):
            m.d.sync += self.launch.eq(given)
            m.d.sync += self.running.eq(1)
            m.d.sync += status.eq(0)
            m.d.sync += status.busy.eq(1)
            with m.If(is_misaligned | is_too_large):
                stop(Stop.BAD_COMMAND, Const(0))
        with m.Elif(self.running):
            with m.If(self.fault.stop.any()):
                stop(self.fault.stop, self.fault.command)
            with m.Elif(self.all_finished):
                stop(Stop.FINISHED, self.dispatched)
            with m.Elif(control.abort):
                stop(Stop.ABORTED, self.dispatched)
        with m.Elif(status.busy & self.bus_idle):
            m.d.sync += status.busy.eq(0)
            m.d.sync += status.done.eq(1)

    def _count(self, m: Module, clear: Value, busy: Value) -> data.View:
        counts = Signal(data.StructLayout(dict.fromkeys(COUNTERS, COUNTER_BITS)))
        bits = _COMPACT_COUNTER_BITS if self.spec.compact else COUNTER_BITS
        for name in COUNTERS:
            event = busy if name == "cycles" else busy & self.events[name]
            worth = self.spec.bus_bytes if name.startswith("bytes") else 1
            m.d.comb += counts[name].eq(counted(m, name, event, clear, bits) * worth)
        return counts
