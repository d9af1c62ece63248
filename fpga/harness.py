"""Puts a register on every port of a design, so that its clock can be measured apart from any pins."""

from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.export.verilog.convert import Separate
from macgrid.export.verilog.ports import flat_ports
from macgrid.rtl.delay import delayed


class Harness(wiring.Component):
    """Adds a cycle of latency on the way in and one on the way out. Unless `serial`, throughput is the design's.

    Parameters
    ----------
    serial : bool
        For a device with few pins: the registers are shift registers, and `i` and `o` are one bit each.

    Members
    -------
    i : In. All of the design's inputs.
    load : In. Only if `serial`: capture the design's outputs, instead of shifting them out.
    o : Out. All of the design's outputs.
    """

    def __init__(self, dut: wiring.Component, name: str, *, serial: bool) -> None:
        self.dut = dut
        self.name = name
        self.serial = serial
        self.inputs = Cat(port for _, flow, port in flat_ports(dut) if flow == In)
        self.outputs = Cat(port for _, flow, port in flat_ports(dut) if flow == Out)
        if serial:
            super().__init__({"i": In(1), "load": In(1), "o": Out(1)})
        else:
            super().__init__({"i": In(len(self.inputs)), "o": Out(len(self.outputs))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, self.name, reset=delayed(m, "reset", ResetSignal(), 1))

        input_register = Signal(len(self.inputs), name="inputs", reset_less=True)
        output_register = Signal(len(self.outputs), name="outputs", reset_less=True)
        m.d.comb += self.inputs.eq(input_register)
        if self.serial:
            m.d.sync += input_register.eq(Cat(self.i, input_register[:-1]))
            m.d.sync += output_register.eq(Mux(self.load, self.outputs, output_register[1:]))
            m.d.comb += self.o.eq(output_register[0])
        else:
            m.d.sync += input_register.eq(self.i)
            m.d.sync += output_register.eq(self.outputs)
            m.d.comb += self.o.eq(output_register)
        return m
