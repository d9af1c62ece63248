"""A bench that gives a component new inputs every cycle, and records its outputs."""

from collections.abc import Mapping

import numpy as np
from amaranth.hdl import Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.export.verilog.convert import Separate
from macgrid.export.verilog.ports import flat_ports

from .base import ADDRESS_BITS, Bench, Words, blank


class TraceBench(Bench):
    """Row t of each input's array is applied in cycle t, and row t of each output's holds its value in that cycle.

    So it adds no latency, and moves one row a cycle.

    Members
    -------
    NAME : A read port for each input of `dut`, and a write port for each output.
    length : Read port. One row: the number of cycles to run.
    done : Out
    """

    def __init__(self, dut: wiring.Component, name: str = "dut") -> None:
        self.dut = dut
        self.name = name
        self.ports = list(flat_ports(dut))
        inputs = {port: len(value) for port, flow, value in self.ports if flow == In}
        outputs = {port: len(value) for port, flow, value in self.ports if flow == Out}
        super().__init__(reads=inputs | {"length": ADDRESS_BITS}, writes=outputs)

    def arrays(self, inputs: Mapping[str, Words], cycles: int) -> dict[str, Words]:
        outputs = {port: blank(cycles, width) for port, width in self.writes.items()}
        return {**inputs, **outputs, "length": np.array([[cycles]], np.uint64)}

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, self.name)
        cycle = Signal(ADDRESS_BITS)
        m.d.sync += cycle.eq(cycle + 1)

        running = ~ResetSignal()
        is_last_cycle = cycle + 1 >= self.length.data
        m.d.comb += self.length.address.eq(0)
        m.d.comb += self.done.eq(running & is_last_cycle)

        next_cycle = cycle + running  # An input is read a cycle ahead, and the count stands still during the reset.
        for name, flow, value in self.ports:
            port = getattr(self, name)
            if flow == In:
                m.d.comb += port.address.eq(next_cycle)
                m.d.comb += value.eq(port.data)
            else:
                m.d.comb += port.address.eq(cycle)
                m.d.comb += port.data.eq(value)
                m.d.comb += port.enable.eq(running)
        return m
