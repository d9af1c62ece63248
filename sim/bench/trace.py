"""A bench that gives a component new inputs every cycle, and records its outputs."""

from collections.abc import Mapping

from amaranth.hdl import Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.export.verilog.convert import Separate
from macgrid.export.verilog.ports import flat_ports

from .base import ADDRESS_BITS, Bench, Words, blank


class TraceBench(Bench):
    """Row t of each input's array is applied in cycle t, and row t of each output's holds its value in that cycle."""

    def __init__(self, dut: wiring.Component, name: str = "dut") -> None:
        self.dut, self.name = dut, name
        self.ports = list(flat_ports(dut))
        reads, writes = ({port: len(value) for port, flow, value in self.ports if flow == side} for side in (In, Out))
        super().__init__(reads | {"length": ADDRESS_BITS}, writes)

    def arrays(self, inputs: Mapping[str, Words], cycles: int) -> dict[str, Words]:
        outputs = {port: blank(cycles, width) for port, width in self.writes.items()}
        return {**inputs, **outputs, "length": blank(1, ADDRESS_BITS) + cycles}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, self.name)
        cycle = Signal(ADDRESS_BITS)
        m.d.sync += cycle.eq(cycle + 1)
        running = ~ResetSignal()
        m.d.comb += [self.length.address.eq(0), self.done.eq(running & (cycle + 1 >= self.length.data))]
        for name, flow, value in self.ports:
            port = getattr(self, name)
            if flow == In:
                m.d.comb += [port.address.eq(cycle + running), value.eq(port.data)]
            else:
                m.d.comb += [port.address.eq(cycle), port.data.eq(value), port.enable.eq(running)]
        return m
