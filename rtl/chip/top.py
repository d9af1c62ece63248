"""The chip's top level."""

from amaranth.hdl import Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec

from ..accelerator.axi import axi_lite_signature, axi_signature, channel
from ..logic import transfers
from .bus_port import BusPort
from .control import Control
from .engine import Engine
from .layouts import TRACE


class ChipTop(wiring.Component):
    """Runs a program of commands from memory, when its registers say so.

    Latency and throughput depend on the program and the memory; the counters say where the cycles went.

    Members
    -------
    s_axil : In(AXI4-Lite). The registers of `spec.chip_registers`.
    m_axi : Out(AXI4). Incrementing bursts of whole beats. Commands have ID 1, and data ID 0.
    irq : Out. High while a program's end waits to be acknowledged, if enabled.
    trace : Out(`TRACE`). For a timeline. It may stay unconnected.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "s_axil": In(axi_lite_signature()),
                "m_axi": Out(axi_signature(spec.bus_bytes, address_bits=spec.memory_address_bits)),
                "irq": Out(1),
                "trace": Out(TRACE.size),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = control = Control(self.spec)
        m.submodules.bus_port = bus_port = BusPort(self.spec)
        # So a fault or an abort needs no logic in any unit, and each program starts from the same state.
        engine = Engine(self.spec)
        stopped = Signal(init=1)  # A register of its own, as it reaches every corner of the chip.
        m.d.sync += stopped.eq(~control.running)
        m.submodules.engine = ResetInserter(stopped)(engine)

        wiring.connect(m, wiring.flipped(self.s_axil), control.bus)
        m.d.comb += self.irq.eq(control.irq)
        m.d.comb += engine.launch.eq(control.launch)
        m.d.comb += control.all_finished.eq(engine.all_finished)
        m.d.comb += control.dispatched.eq(engine.dispatched)
        m.d.comb += control.fault.eq(engine.fault)

        wiring.connect(m, engine.fetch, bus_port.fetch)
        wiring.connect(m, engine.load, bus_port.load)
        wiring.connect(m, engine.store, bus_port.store)
        wiring.connect(m, bus_port.bus, wiring.flipped(self.m_axi))
        m.d.comb += bus_port.running.eq(control.running)
        m.d.comb += engine.answered.eq(bus_port.answered)
        m.d.comb += control.bus_idle.eq(bus_port.idle)

        with m.If(control.running):
            m.d.comb += control.events.eq(engine.events)
            m.d.comb += self.trace.eq(engine.trace)
        m.d.comb += control.events.bytes_read.eq(transfers(channel(self.m_axi, "r")))
        m.d.comb += control.events.bytes_written.eq(transfers(channel(self.m_axi, "w")))
        return m
