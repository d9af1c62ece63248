"""The chip's top level."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COMMAND_BYTES, Ring

from ..accelerator.addresses import times
from ..accelerator.axi import axi_lite_signature, axi_signature, channel
from ..copies import Copies
from ..interconnect import Interconnect, id_bits
from ..logic import resized, total, transfers
from .control import Control
from .core import Core
from .layouts import trace_layout
from .link import LinkPort, paced_wire_signature, wire_signature
from .messages import Hop


def numbered(name: str, count: int) -> list[str]:
    """The names of several ports of one kind. A lone one has no number."""
    return [name] if count == 1 else [f"{name}{number}" for number in range(count)]


class ChipTop(wiring.Component):
    """Runs a program of commands from memory on each core, when its registers say so.

    Latency and throughput depend on the program and the memory; the counters say where the cycles went.

    Members
    -------
    s_axil : In(AXI4-Lite). The registers of `spec.chip_registers`.
    m_axi : Out(AXI4), or `m_axi0` and so on, for each channel. Incrementing bursts of whole beats. With one core and
        one channel, commands have ID 1 and data ID 0. Otherwise the ID is the core's number.
    link_out : Out(`paced_wire_signature`); link_in : In(`wire_signature`). Only with a link, and numbered by the core
        if there are several.
    irq : Out. High while a program's end waits to be acknowledged, if enabled.
    trace : Out. A `trace_layout` for each core, for a timeline. It may stay unconnected.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        masters = numbered("m_axi", spec.channels)
        links = spec.cores if spec.link_bytes else 0
        outputs, inputs = numbered("link_out", links), numbered("link_in", links)
        bus = axi_signature(spec.bus_bytes, address_bits=spec.memory_address_bits, id_bits=id_bits(spec.cores))
        super().__init__(
            {
                "s_axil": In(axi_lite_signature()),
                **{name: Out(bus) for name in masters},
                **{name: Out(paced_wire_signature(spec)) for name in outputs},
                **{name: In(wire_signature(spec)) for name in inputs},
                "irq": Out(1),
                "trace": Out(trace_layout(spec).size * spec.cores),
            }
        )
        self.masters = [getattr(self, name) for name in masters]
        self.links_out = [getattr(self, name) for name in outputs]
        self.links_in = [getattr(self, name) for name in inputs]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        m.submodules.registers = control = Control(spec)
        m.submodules.cores = copies = Copies(lambda: Core(spec), spec.cores, name="core")
        cores = copies.ports
        wiring.connect(m, wiring.flipped(self.s_axil), control.bus)
        m.d.comb += self.irq.eq(control.irq)

        self._run(m, control, cores)
        with m.If(control.running):
            m.d.comb += self.trace.eq(Cat(core.trace for core in cores))
            for name, _ in cores[0].events.shape():
                m.d.comb += control.events[name].eq(total(core.events[name] for core in cores))
        self._join_memory(m, control, cores)
        if Ring.CORES in spec.rings:
            self._join_cores(m, control, cores)
        if Ring.CHIPS in spec.rings:
            self._join_chips(m, control, cores)
        return m

    def _run(self, m: Module, control: Control, cores: Sequence[Any]) -> None:
        """Of several cores at fault, or not finished, the first counts."""
        m.d.comb += control.all_finished.eq(Cat(core.all_finished for core in cores).all())
        for number, core in reversed(list(enumerate(cores))):
            first = self._first_command(m, control, number)
            m.d.comb += core.running.eq(control.running)
            m.d.comb += core.launch.eq(control.launch)
            m.d.comb += core.launch.address.eq(control.launch.address + first * COMMAND_BYTES)
            is_last = core is cores[-1]
            with m.If(~core.all_finished | is_last):
                m.d.comb += control.dispatched.eq(first + core.dispatched)
            with m.If(core.fault.stop.any() | is_last):
                m.d.comb += control.stop.eq(core.fault.stop)
                m.d.comb += control.culprit.eq(first + core.fault.command)

    def _first_command(self, m: Module, control: Control, core: int) -> Value:
        """Its number in the whole code. It is there before the core's engine starts."""
        if core == 0:
            return Const(0)
        first = Signal(self.spec.count_bits + core.bit_length(), name=f"core{core}_first_command")
        m.d.sync += first.eq(times(resized(control.launch.commands[: self.spec.count_bits], len(first)), core))
        return first

    def _join_memory(self, m: Module, control: Control, cores: Sequence[Any]) -> None:
        spec = self.spec
        buses = [core.bus for core in cores]
        if spec.has_interconnect:
            m.submodules.interconnect = interconnect = Interconnect(spec.cores, spec.channels, spec.bus_bytes, spec.axi)
            for bus, master in zip(buses, interconnect.masters, strict=True):
                wiring.connect(m, bus, master)
            buses = interconnect.channels
        for bus, master in zip(buses, self.masters, strict=True):
            wiring.connect(m, bus, wiring.flipped(master))
        m.d.comb += control.bus_idle.eq(Cat(core.bus_idle for core in cores).all())
        m.d.comb += control.events.bytes_read.eq(total(transfers(channel(bus, "r")) for bus in self.masters))
        m.d.comb += control.events.bytes_written.eq(total(transfers(channel(bus, "w")) for bus in self.masters))

    def _join_cores(self, m: Module, control: Control, cores: Sequence[Any]) -> None:
        ring = self.spec.rings.index(Ring.CORES)
        stopped = Signal(init=1)  # Like the engines' reset, which it must last as long as.
        m.d.sync += stopped.eq(~control.running)
        for number, sender in enumerate(cores):
            receiver = cores[(number + 1) % len(cores)]
            hop = Hop(self.spec)
            m.submodules[f"hop{number}"] = ResetInserter(stopped)(hop)
            wiring.connect(m, sender.outlets[ring], hop.sender)
            wiring.connect(m, receiver.inlets[ring], hop.receiver)
            m.d.comb += hop.sender_has_ended.eq(sender.all_finished)
            m.d.comb += hop.receiver_has_ended.eq(receiver.all_finished)

    def _join_chips(self, m: Module, control: Control, cores: Sequence[Any]) -> None:
        spec = self.spec
        ring = spec.rings.index(Ring.CHIPS)
        m.submodules.links = copies = Copies(lambda: LinkPort(spec), spec.cores, name="link")
        ports = copies.ports
        for core, port, link_out, link_in in zip(cores, ports, self.links_out, self.links_in, strict=True):
            wiring.connect(m, core.outlets[ring], port.sender)
            wiring.connect(m, core.inlets[ring], port.receiver)
            wiring.connect(m, port.link_out, wiring.flipped(link_out))
            wiring.connect(m, port.link_in, wiring.flipped(link_in))
            m.d.comb += port.is_down.eq(control.links_are_down)
            m.d.comb += port.clear.eq(control.clear_links)
        m.d.comb += control.unread.eq(Cat(port.unread for port in ports).any())
        m.d.comb += control.events.bytes_sent.eq(total(transfers(port.sender.flits) for port in ports))
        m.d.comb += control.events.link_retries.eq(total(port.retries for port in ports))
