"""The accelerator, as the host reaches it: its registers and a memory."""

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.tops import build
from macgrid.spec.design import Design
from macgrid.spec.registers import REGISTERS

from .bus import BUS, BYTE_IN_WORD_BITS
from .memory import AxiMemory
from .protocol import CONTROL, MEMORY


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
        m.submodules.memory = memory = AxiMemory(self.design.accelerator.bus_bytes, self.capacity)
        wiring.connect(m, accelerator.m_axi, memory.axi)
        wiring.connect(m, wiring.flipped(self.memory), memory.bus)

        # Each access on the bus becomes one on AXI4-Lite. A request raises `valid` until the channel has taken it.
        bus = self.control
        axil = accelerator.s_axil
        byte_address = bus.offset << BYTE_IN_WORD_BITS
        requests_write = bus.request & bus.write
        requests_read = bus.request & ~bus.write
        m.d.comb += axil.awaddr.eq(byte_address)
        m.d.comb += axil.araddr.eq(byte_address)
        m.d.comb += axil.wdata.eq(bus.data)
        m.d.comb += axil.wstrb.eq(0b1111)
        m.d.sync += axil.awvalid.eq(requests_write | (axil.awvalid & ~axil.awready))
        m.d.sync += axil.wvalid.eq(requests_write | (axil.wvalid & ~axil.wready))
        m.d.sync += axil.arvalid.eq(requests_read | (axil.arvalid & ~axil.arready))

        m.d.comb += axil.bready.eq(1)
        m.d.comb += axil.rready.eq(1)
        m.d.sync += bus.done.eq(axil.bvalid | axil.rvalid)
        m.d.sync += bus.result.eq(axil.rdata)

        control = REGISTERS["control"]
        addresses_control = bus.offset == (control.offset >> BYTE_IN_WORD_BITS)
        sets_start = (bus.data & control.encode(start=1)).any()
        with m.If(accelerator.irq):
            m.d.sync += self.busy.eq(0)
        with m.If(axil.bvalid & addresses_control & sets_start):
            m.d.sync += self.busy.eq(1)
        return m
