"""Puts a register on every port of a design, so that its clock can be measured apart from any pins."""

from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.export.verilog.convert import Separate
from macgrid.export.verilog.ports import flat_ports
from macgrid.rtl.delay import delayed


class Harness(wiring.Component):
    """Adds a cycle on the way in and one on the way out.

    Members
    -------
    i : In; o : Out. All of the design's inputs, and all its outputs.
    load : In. Only if `serial`, for a device with few pins: then `i` and `o` are one bit each, of shift registers.
    """

    def __init__(self, dut: wiring.Component, name: str, *, serial: bool) -> None:
        self.dut, self.name, self.serial = dut, name, serial
        self.inputs, self.outputs = (Cat(x for _, flow, x in flat_ports(dut) if flow == side) for side in (In, Out))
        parallel = {"i": In(len(self.inputs)), "o": Out(len(self.outputs))}
        super().__init__({"i": In(1), "load": In(1), "o": Out(1)} if serial else parallel)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, self.name, reset=delayed(m, "reset", ResetSignal(), 1))
        inputs, outputs = (
            Signal(len(x), name=name, reset_less=True)
            for name, x in (("inputs", self.inputs), ("outputs", self.outputs))
        )
        m.d.comb += [self.inputs.eq(inputs), self.o.eq(outputs)]
        m.d.sync += inputs.eq(Cat(self.i, inputs))
        m.d.sync += outputs.eq(Mux(self.load, self.outputs, outputs[1:]) if self.serial else self.outputs)
        return m
