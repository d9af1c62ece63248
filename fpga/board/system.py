"""All that is on a board's FPGA, but for its clock and pins."""

import numpy as np
from amaranth.hdl import Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from .accelerator import HostedAccelerator
from .bridge import Bridge
from .bus import BUS, answer, attach
from .chip import HostedChip
from .core import HostedCore
from .description import Description
from .protocol import CYCLES, DESCRIPTION
from .sdram import PINS
from .uart import Receiver, Transmitter


class Rom(wiring.Component):
    """Gives the word at `address` as `data` a cycle later, every cycle."""

    def __init__(self, words: list[int]) -> None:
        self.words = words
        super().__init__({"address": In(range(len(words))), "data": Out(32)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = memory.Memory(shape=32, depth=len(self.words), init=self.words)
        port = words.read_port()
        m.d.comb += port.addr.eq(self.address)
        m.d.comb += self.data.eq(port.data)
        return m


class System(wiring.Component):
    """A design behind a UART of `divisor` cycles a bit, with a ROM that describes it and a count of its busy cycles.

    The line sets the latency and the throughput.

    Members
    -------
    rx : In; tx : Out
    sdram : Out(`sdram.PINS`). Only with a chip.
    """

    def __init__(self, description: Description, divisor: int) -> None:
        self.description = description
        self.divisor = divisor
        members = {"rx": In(1, init=1), "tx": Out(1)}
        if description.chip is not None:
            members["sdram"] = Out(PINS)
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.receiver = receiver = Receiver(self.divisor)
        m.submodules.transmitter = transmitter = Transmitter(self.divisor)
        m.submodules.bridge = bridge = Bridge()
        m.submodules.machine = machine = self._machine(m)
        m.d.comb += receiver.pin.eq(self.rx)
        m.d.comb += self.tx.eq(transmitter.pin)
        wiring.connect(m, receiver.o, bridge.i)
        wiring.connect(m, bridge.o, transmitter.i)

        about = BUS.create(path=("about",))
        timer = BUS.create(path=("timer",))
        attach(m, bridge.bus, {DESCRIPTION: about, CYCLES: timer} | machine.targets)

        words = np.frombuffer(self.description.to_rom(), "<u4").tolist()
        m.submodules.rom = rom = Rom(words)
        m.d.comb += rom.address.eq(about.offset)
        answer(m, about, rom.data, 2)

        cycles = Signal(32)
        with m.If(machine.busy):
            m.d.sync += cycles.eq(cycles + 1)
        answer(m, timer, cycles)
        return m

    def _machine(self, m: Module) -> HostedAccelerator | HostedChip | HostedCore:
        held = self.description
        if held.chip is None:
            hosted = HostedAccelerator if held.design.traits.has_memory else HostedCore
            return hosted(held.design, held.capacity)
        machine = HostedChip(held.chip, held.clock_mhz)
        wiring.connect(m, machine.sdram, wiring.flipped(self.sdram))
        return machine
