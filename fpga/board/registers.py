"""The host's way to the registers of an accelerator or a chip."""

from amaranth.hdl import Module, Signal, Value
from amaranth.lib import wiring

from macgrid.spec.registers import Register

from .bus import BYTE_IN_WORD_BITS


def attach_registers(m: Module, bus: wiring.PureInterface, dut: wiring.Component, control: Register) -> Value:
    """Each access on the bus becomes one on `s_axil`. Returns a flag that is high from a start until the interrupt."""
    axil = dut.s_axil
    byte_address = bus.offset << BYTE_IN_WORD_BITS
    requests_write = bus.request & bus.write
    requests_read = bus.request & ~bus.write
    m.d.comb += axil.awaddr.eq(byte_address)
    m.d.comb += axil.araddr.eq(byte_address)
    m.d.comb += axil.wdata.eq(bus.data)
    m.d.comb += axil.wstrb.eq(0b1111)
    # A request raises `valid` until the channel has taken it.
    m.d.sync += axil.awvalid.eq(requests_write | (axil.awvalid & ~axil.awready))
    m.d.sync += axil.wvalid.eq(requests_write | (axil.wvalid & ~axil.wready))
    m.d.sync += axil.arvalid.eq(requests_read | (axil.arvalid & ~axil.arready))

    m.d.comb += axil.bready.eq(1)
    m.d.comb += axil.rready.eq(1)
    m.d.sync += bus.done.eq(axil.bvalid | axil.rvalid)
    m.d.sync += bus.result.eq(axil.rdata)

    busy = Signal()
    addresses_control = bus.offset == (control.offset >> BYTE_IN_WORD_BITS)
    sets_start = (bus.data & control.encode(start=1)).any()
    with m.If(dut.irq):
        m.d.sync += busy.eq(0)
    with m.If(axil.bvalid & addresses_control & sets_start):
        m.d.sync += busy.eq(1)
    return busy
