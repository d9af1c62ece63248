"""The chip's registers, and the life of a program."""

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from macgrid.spec.chip_registers import ARGUMENTS, COUNTERS, LINK_COUNTERS, MAP_VERSION, REGISTERS, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COMMAND_BYTES, COUNT_BITS, SCALARS, VERSION, Unit
from macgrid.spec.registers import COUNTER_BITS

from ..accelerator.axi import axi_lite_signature
from ..accelerator.counters import counted
from ..accelerator.layouts import register_layout
from ..accelerator.register_port import counter_words, serve_reads, serve_writes
from ..logic import resized
from .layouts import LAUNCH, STOP

_COMPACT_COUNTER_BITS = 32


def _events_layout(spec: ChipSpec) -> data.StructLayout:
    """What each counter that this chip has gains in a cycle, but for `cycles`. Those of bytes count beats or flits."""
    absent = ["cycles", *(f"{unit.name.lower()}_busy" for unit in Unit if unit not in spec.units)]
    if not spec.link_bytes:
        absent += LINK_COUNTERS
    sources = {"bytes_read": spec.channels, "bytes_written": spec.channels}
    return data.StructLayout(
        {name: range(sources.get(name, spec.cores) + 1) for name in COUNTERS if name not in absent}
    )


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
    all_finished, dispatched : In. From the cores. They count only while running, and so do the next two.
    stop, culprit : In. A fault, unless 0, and the number of its command.
    bus_idle : In
    events : In. What the counters gain.
    links_are_down, clear_links : Out; unread : In. As the registers of the link have them.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        number_bits = min(32, COUNT_BITS + ceil_log2(spec.cores))
        super().__init__(
            {
                "bus": In(axi_lite_signature()),
                "irq": Out(1),
                "running": Out(1),
                "launch": Out(LAUNCH),
                "all_finished": In(1),
                "dispatched": In(number_bits),
                "stop": In(STOP),
                "culprit": In(number_bits),
                "bus_idle": In(1),
                "events": In(_events_layout(spec)),
                "links_are_down": Out(1),
                "clear_links": Out(1),
                "unread": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        control = Signal(register_layout(REGISTERS["control"]))
        status = Signal(register_layout(REGISTERS["status"]))
        interrupt = Signal(register_layout(REGISTERS["interrupt"]))
        stopped_at = Signal.like(self.dispatched)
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
        if spec.has_interconnect:
            fixed["cores"] = REGISTERS["cores"].encode(last_core=spec.cores - 1, last_channel=spec.channels - 1)
        writable: dict[str, Value] = {**arguments, "interrupt": interrupt.as_value()}
        readable: dict[str, Value] = {name: Const(word, 32) for name, word in fixed.items()}
        if spec.link_bytes:
            writable["link_control"], readable["link_status"] = self._keep_links(m, status)
        readable |= writable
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
            with m.If(self.stop.any()):
                stop(self.stop, self.culprit)
            with m.Elif(self.all_finished):
                stop(Stop.FINISHED, self.dispatched)
            with m.Elif(control.abort):
                stop(Stop.ABORTED, self.dispatched)
        with m.Elif(status.busy & self.bus_idle):
            m.d.sync += status.busy.eq(0)
            m.d.sync += status.done.eq(1)

    def _keep_links(self, m: Module, status: data.View) -> tuple[Value, Value]:
        """A program that stops may leave half a message behind, so the links stay down. Returns their two registers."""
        link_control = Signal(register_layout(REGISTERS["link_control"]))
        link_status = Signal(register_layout(REGISTERS["link_status"]))
        with m.If(link_control.reset):
            m.d.sync += self.links_are_down.eq(0)
        with m.Elif(status.busy & (status.stop != Stop.FINISHED)):
            m.d.sync += self.links_are_down.eq(1)
        m.d.comb += self.clear_links.eq(link_control.reset)
        m.d.comb += link_status.down.eq(self.links_are_down)
        m.d.comb += link_status.unread.eq(self.unread)
        m.d.comb += link_status.flit_bytes.eq(self.spec.message_bytes)
        return link_control.as_value(), link_status.as_value()

    def _count(self, m: Module, clear: Value, busy: Value) -> data.View:
        spec = self.spec
        events = {"cycles": busy}
        for name, field in self.events.shape():
            events[name] = self.events[name] & busy.replicate(field.width)
        worths = {"bytes_read": spec.bus_bytes, "bytes_written": spec.bus_bytes, "bytes_sent": spec.message_bytes}
        counts = Signal(data.StructLayout(dict.fromkeys(events, COUNTER_BITS)))
        bits = _COMPACT_COUNTER_BITS if spec.compact else COUNTER_BITS
        for name, event in events.items():
            m.d.comb += counts[name].eq(counted(m, name, event, clear, bits) * worths.get(name, 1))
        return counts
