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
from .registers import attach_registers


class HostedAccelerator(wiring.Component):
    """The accelerator with `capacity` bytes of `AxiMemory`.

    Each bus takes one access at a time. A register access takes 2 cycles more than it does on AXI4-Lite.

    Members
    -------
    control : In(`BUS`). The accelerator's registers.
    memory : In(`BUS`). The memory. `targets` has both buses by address.
    busy : Out. High from a start until the interrupt, which must be enabled.
    """

    def __init__(self, design: Design, capacity: int) -> None:
        self.design = design
        self.capacity = capacity
        super().__init__({"control": In(BUS), "memory": In(BUS), "busy": Out(1)})
        self.targets = {CONTROL: self.control, MEMORY: self.memory}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        accelerator = build(self.design.hardware)
        m.submodules.dut = Separate(accelerator, "accelerator")
        spec = self.design.accelerator
        m.submodules.memory = memory = AxiMemory(spec.bus_bytes, self.capacity, spec.axi.address_bits)
        wiring.connect(m, accelerator.m_axi, memory.axi)
        wiring.connect(m, wiring.flipped(self.memory), memory.bus)
        m.d.comb += self.busy.eq(attach_registers(m, self.control, accelerator, REGISTERS["control"]))
        return m
