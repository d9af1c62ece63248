"""One of the chip's cores."""

from amaranth.hdl import Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec

from ..accelerator.axi import axi_signature
from .bus_port import BusPort
from .engine import Engine, program_ports


class Core(wiring.Component):
    """An `Engine` that is in reset unless a program is running, and the `BusPort` that outlives it.

    So a fault or an abort needs no logic in any unit, and each program starts from the same state. The engine starts a
    cycle after `running` rises. Latency and throughput depend on the program and the memory.

    Members
    -------
    running : In
    bus : Out(AXI4)
    bus_idle : Out. No transfer is open.
    The `program_ports` of the engine.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        bus = axi_signature(spec.bus_bytes, address_bits=spec.memory_address_bits)
        super().__init__({"running": In(1), "bus": Out(bus), "bus_idle": Out(1), **program_ports(spec)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bus_port = bus_port = BusPort(self.spec)
        engine = Engine(self.spec)
        stopped = Signal(init=1)  # A register of its own, as it reaches every corner of the core.
        m.d.sync += stopped.eq(~self.running)
        m.submodules.engine = ResetInserter(stopped)(engine)

        program = wiring.Signature(program_ports(self.spec))
        for (_, member, outer), (*_, inner) in zip(program.flatten(self), program.flatten(engine), strict=True):
            m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)

        wiring.connect(m, engine.fetch, bus_port.fetch)
        wiring.connect(m, engine.load, bus_port.load)
        wiring.connect(m, engine.store, bus_port.store)
        wiring.connect(m, bus_port.bus, wiring.flipped(self.bus))
        m.d.comb += bus_port.running.eq(self.running)
        m.d.comb += engine.answered.eq(bus_port.answered)
        m.d.comb += self.bus_idle.eq(bus_port.idle)
        return m
