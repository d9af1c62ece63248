"""The accelerator, as the host reaches it: its registers and a memory."""

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.tops import build
from macgrid.spec.design import Design
from macgrid.spec.registers import REGISTERS

from .bus import BUS
from .memory import AxiMemory
from .protocol import CONTROL, MEMORY


class HostedAccelerator(wiring.Component):
    """The accelerator with `capacity` bytes of `AxiMemory`. A register access takes 2 cycles more than its own.

    Members
    -------
    control, memory : In(`BUS`). `targets` has them by address.
    busy : Out. High from a start until the interrupt, which must be enabled.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design, self.capacity = design, capacity
        super().__init__({"control": In(BUS), "memory": In(BUS), "busy": Out(1)})
        self.targets = {CONTROL: self.control, MEMORY: self.memory}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        accelerator = build(self.design.hardware)
        m.submodules.dut = Separate(accelerator, "accelerator")
        m.submodules.memory = memory = AxiMemory(self.design.accelerator.bus_bytes, self.capacity)
        wiring.connect(m, accelerator.m_axi, memory.axi)
        wiring.connect(m, wiring.flipped(self.memory), memory.bus)

        bus, lite = self.control, accelerator.s_axil
        m.d.comb += [lite.awaddr.eq(bus.offset << 2), lite.araddr.eq(bus.offset << 2), lite.wdata.eq(bus.data)]
        m.d.comb += [lite.wstrb.eq(0b1111), lite.bready.eq(1), lite.rready.eq(1)]
        for channel, wanted in (("aw", bus.write), ("w", bus.write), ("ar", ~bus.write)):
            valid, ready = getattr(lite, f"{channel}valid"), getattr(lite, f"{channel}ready")
            m.d.sync += valid.eq((bus.request & wanted) | (valid & ~ready))
        m.d.sync += [bus.done.eq(lite.bvalid | lite.rvalid), bus.result.eq(lite.rdata)]

        control = REGISTERS["control"]
        with m.If(accelerator.irq):
            m.d.sync += self.busy.eq(0)
        with m.If(lite.bvalid & (bus.offset == control.offset >> 2) & (bus.data & control.encode(start=1)).any()):
            m.d.sync += self.busy.eq(1)
        return m
