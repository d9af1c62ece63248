"""The chip, as the host reaches it: its registers and the board's SDRAM."""

from amaranth.hdl import Const, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.tops import build
from macgrid.spec.chip import Chip
from macgrid.spec.chip_registers import REGISTERS

from .bus import BUS, answer
from .protocol import CONTROL, MEMORY, SDRAM_PAGE, SDRAM_TAP
from .registers import attach_registers
from .sdram import PINS, SdramController
from .sdram_port import SdramPort


class HostedChip(wiring.Component):
    """The chip with an SDRAM for its memory, which gives at most 2 bytes a cycle.

    Each bus takes one access at a time. A register access takes 2 cycles more than it does on AXI4-Lite.

    Members
    -------
    control : In(`BUS`). The chip's registers.
    memory : In(`BUS`). One page of the SDRAM.
    settings : In(`BUS`). The SDRAM's page and tap. `targets` has the three buses by address.
    sdram : Out(`PINS`)
    busy : Out. High from a start until the interrupt, which must be enabled.
    """

    def __init__(self, chip: Chip, clock_mhz: float) -> None:
        self.spec = chip.hardware
        self.clock_mhz = clock_mhz
        buses = {name: In(BUS) for name in ("control", "memory", "settings")}
        super().__init__(buses | {"sdram": Out(PINS), "busy": Out(1)})
        self.targets = {CONTROL: self.control, MEMORY: self.memory, SDRAM_PAGE: self.settings}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chip = build(self.spec)
        m.submodules.dut = Separate(chip, "chip")
        m.submodules.sdram_port = port = SdramPort(self.spec.bus_bytes, len(chip.m_axi.araddr), len(chip.m_axi.arid))
        m.submodules.sdram_controller = controller = SdramController(self.clock_mhz)
        wiring.connect(m, chip.m_axi, port.axi)
        wiring.connect(m, wiring.flipped(self.memory), port.bus)
        wiring.connect(m, port.accesses, controller.i)
        wiring.connect(m, controller.o, port.words)
        wiring.connect(m, controller.pins, wiring.flipped(self.sdram))
        m.d.comb += self.busy.eq(attach_registers(m, self.control, chip, REGISTERS["control"]))

        settings = self.settings
        for address, register in ((SDRAM_PAGE, port.page), (SDRAM_TAP, controller.tap)):
            with m.If(settings.request & settings.write & (settings.offset == address - SDRAM_PAGE)):
                m.d.sync += register.eq(settings.data)
        answer(m, settings, Const(0))
        return m
