"""Turns the rows of a tile of B into the columns that the core takes."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Stored

from ..accelerator.scratchpad import BlockFormat, Scratchpad
from ..logic import transfers

LATENCY = 2
"""From a tile's last row until its first column leaves."""
_STORED_BITS = max(Stored).bit_length()


class Transposer(wiring.Component):
    """Has two buffers, so one tile's columns leave while the next one's rows come in, each at one a cycle.

    Members
    -------
    i : In(stream). A row's `elements`, how they were `stored`, and whether it `ends_tile`.
    o : Out(stream). A column's `elements`, and `stored`.
    empty : Out. No whole tile, or part of one, is waiting to leave.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.cols = spec.core.cols
        side = spec.factor_elements("b")
        bits = spec.element_bits("b")
        self._format = BlockFormat(
            patch_rows=side, patch_cols=1, bands=1, runs_per_row=side, bits=bits, transposed=True
        )
        vector = {"elements": side * bits, "stored": _STORED_BITS}
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout({**vector, "ends_tile": 1}))),
                "o": Out(stream.Signature(data.StructLayout(vector))),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.scratchpad = scratchpad = Scratchpad({0: self._format})
        row = self.i.payload
        full = Signal(2)  # A bit for each buffer.
        stored = Signal(data.ArrayLayout(_STORED_BITS, 2))
        write_buffer = Signal()
        read_buffer = Signal()
        column = Signal(range(self.cols))

        m.d.comb += self.i.ready.eq(~full.bit_select(write_buffer, 1))
        m.d.comb += scratchpad.write.eq(transfers(self.i))
        m.d.comb += scratchpad.word.data.eq(row.elements)
        m.d.comb += scratchpad.word.buffer.eq(write_buffer)
        m.d.comb += scratchpad.word.ends_row.eq(1)
        m.d.comb += scratchpad.word.ends_block.eq(row.ends_tile)
        with m.If(scratchpad.write & row.ends_tile):
            m.d.sync += full.bit_select(write_buffer, 1).eq(1)
            m.d.sync += stored[write_buffer].eq(row.stored)
            m.d.sync += write_buffer.eq(~write_buffer)

        output_free = self.o.ready | ~self.o.valid
        ends_tile = column == self.cols - 1
        m.d.comb += scratchpad.read.eq(full.bit_select(read_buffer, 1) & output_free)
        m.d.comb += scratchpad.buffer.eq(read_buffer)
        m.d.comb += scratchpad.group.eq(column)
        m.d.comb += self.o.payload.elements.eq(scratchpad.vector)
        m.d.comb += self.empty.eq(~full.any() & ~self.o.valid)
        m.d.sync += self.o.valid.eq(scratchpad.read | ~output_free)
        with m.If(scratchpad.read):
            m.d.sync += self.o.payload.stored.eq(stored[read_buffer])
            m.d.sync += column.eq(Mux(ends_tile, 0, column + 1))
            with m.If(ends_tile):
                m.d.sync += full.bit_select(read_buffer, 1).eq(0)
                m.d.sync += read_buffer.eq(~read_buffer)
        return m
