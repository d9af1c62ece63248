"""The output-stationary grid: its cell, and the skew around the mesh."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import OutputStationarySpec

from ..delay import delayed, skewed
from ..mesh import Mesh, Route, cell_members
from ..padding import accumulate, operand_layout


class Cell(wiring.Component):
    """A PE whose result is its next `c`, so that one sum circulates in each of its `spec.pe.sum_latency` slots.

    A shadow ring turns in step with those. It holds each slot's next C, and after a swap, its finished D. Every link
    takes 1 cycle, and throughput is one block a cycle.

    Members
    -------
    a : link east; b : link south. The operands.
    swap : link east. The slot's sum is finished: it trades places with the shadow's C.
    sum, fresh : links south. A fresh sum is a C, which the first cell with a finished D takes in exchange for that.
    """

    ROUTES = (("a", Route.EAST), ("swap", Route.EAST), ("b", Route.SOUTH), ("sum", Route.SOUTH), ("fresh", Route.SOUTH))

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        widths = {side: operand_layout(spec.pe, side).size for side in "ab"} | {"sum": spec.pe.sum_bits}
        super().__init__(cell_members(dict(self.ROUTES), widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, swap = self.spec, self.swap_out
        for link in ("a", "b", "swap"):
            m.d.comb += getattr(self, f"{link}_out").eq(delayed(m, link, getattr(self, f"{link}_in"), 1))

        c, shadow, outgoing = (Signal(spec.pe.sum_bits, name=name) for name in ("c", "shadow", "outgoing"))
        spent = Signal()  # The shadow holds a D.
        trade = Signal()
        d = accumulate(m, spec.pe, self.a_out, self.b_out, c)
        m.d.comb += [
            c.eq(Mux(swap, shadow, d)),
            outgoing.eq(Mux(swap, d, shadow)),
            trade.eq((spent | swap) & self.fresh_in),
            shadow.eq(delayed(m, "shadow", Mux(trade, self.sum_in, outgoing), spec.pe.sum_latency)),
            spent.eq(delayed(m, "spent", (spent | swap) & ~self.fresh_in, spec.pe.sum_latency)),
            self.sum_out.eq(delayed(m, "sum", Mux(trade, outgoing, self.sum_in), 1)),
            self.fresh_out.eq(delayed(m, "fresh", self.fresh_in & ~trade, 1)),
        ]
        return m


class Grid(wiring.Component):
    """Adds the outer product of `a` and `b` to the tile in this cycle's slot, while C goes in and D comes out.

    Latency from `c` to the `d` that it displaces is `latency` cycles, and throughput one vector each a cycle. It never
    stalls and has no valid bits: an idle cycle needs operands of padding.

    Members
    -------
    a, b : In. An `operand_layout` per row, and per column.
    swap : In. This slot starts on its next tile, with these operands.
    c, fresh : In; d : Out. From a slot's swap on, the i-th fresh `c` in that slot replaces row i of its old tile.
    """

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        self.latency = 1 + spec.pe.c_delay + spec.rows + spec.cols
        members = {"a": In(spec.rows * operand_layout(spec.pe, "a").size), "b": In(spec.vector_bits["b"])}
        members |= {"swap": In(1), "fresh": In(1), "c": In(spec.vector_bits["c"])}
        super().__init__(members | {"d": Out(spec.vector_bits["c"])})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        rows, cols, lag = range(spec.rows), range(spec.cols), spec.pe.c_delay
        m.submodules.mesh = mesh = Mesh(lambda: Cell(spec), spec.rows, spec.cols, dict(Cell.ROUTES), ["sum"])

        swap = delayed(m, "swap", self.swap, lag)
        west = [Cat(self.a.word_select(row, mesh.widths["a"]), swap) for row in rows]
        mesh.drive(m, ["a", "swap"], skewed(m, "west", west, [1 + row for row in rows]))
        north = [self.b.word_select(col, mesh.widths["b"]) for col in cols]
        mesh.drive(m, ["b"], skewed(m, "north", north, [1 + col for col in cols]))
        sums = [Cat(self.c.word_select(col, spec.pe.sum_bits), self.fresh) for col in cols]
        mesh.drive(m, ["sum", "fresh"], skewed(m, "sums", sums, [2 + lag + col for col in cols]))
        m.d.comb += self.d.eq(Cat(skewed(m, "south", mesh.outputs["sum"], cols[::-1])))
        return m
