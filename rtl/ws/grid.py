"""The weight-stationary grid: its cell, and the skew around the mesh."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import WeightStationarySpec

from ..delay import delayed, skewed
from ..mesh import Mesh, Route, cell_members
from ..padding import accumulate, operand_layout


class Cell(wiring.Component):
    """A PE with two weight registers: one that it multiplies by, and a shadow that loads meanwhile.

    Links eastward take 1 cycle and the sum takes `spec.pe.sum_latency`. Throughput is one result a cycle.

    Members
    -------
    a : link east. The activation, an `operand_layout`.
    swap : link east. Travels with a tile's first activation, and brings the shadow weight into use.
    weight, load : broadcast along the row. The next weight, and whether there is one.
    turn : link east. Moves on with each load, and marks the cell that keeps the weight.
    sum : link south.
    """

    ROUTES = (
        ("a", Route.EAST),
        ("swap", Route.EAST),
        ("weight", Route.ROW),
        ("load", Route.ROW),
        ("turn", Route.EAST),
        ("sum", Route.SOUTH),
    )

    def __init__(self, spec: WeightStationarySpec) -> None:
        self.spec = spec
        widths = {"a": operand_layout(spec.pe, "a").size, "weight": spec.pe.operand_bits("b"), "sum": spec.pe.sum_bits}
        super().__init__(cell_members(dict(self.ROUTES), widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        active = Signal(len(self.weight), reset_less=True)
        shadow = Signal(len(self.weight), reset_less=True)
        turn = Signal(reset_less=True)
        with m.If(self.load):
            m.d.sync += turn.eq(self.turn_in)
        with m.If(self.load & self.turn_in):
            m.d.sync += shadow.eq(self.weight)
        with m.If(self.swap_in):
            m.d.sync += active.eq(shadow)
        m.d.comb += [
            self.a_out.eq(delayed(m, "a", self.a_in, 1)),
            self.swap_out.eq(delayed(m, "swap", self.swap_in, 1)),
            self.turn_out.eq(turn),
            self.sum_out.eq(accumulate(m, self.spec.pe, self.a_out, active, self.sum_in)),
        ]
        return m


class Grid(wiring.Component):
    """Multiplies a vector by the tile that it holds and adds `c`, while the next tile loads.

    Latency from `a` and `c` to `d` is `latency` cycles, and throughput one vector a cycle. It never stalls and has
    no valid bits. Weights go in a column at a time, so they share the activations' skew and follow the swap across
    each row: the next load may start in the cycle of a swap, and the next swap may follow the load's last cycle.

    Members
    -------
    a : In. An `operand_layout` per row.
    swap : In. `a` is the first vector for the tile that was last loaded.
    b : In. One column of the next tile, a PE operand per row.
    load, first : In. `b` is valid, and is the tile's column 0.
    c : In; d : Out. One sum per column.
    """

    def __init__(self, spec: WeightStationarySpec) -> None:
        self.spec = spec
        self.latency = (spec.rows - 1) * spec.pe.sum_latency + spec.pe.stages + spec.cols + 1
        members = {port: In(width) for port, width in spec.vector_bits.items()}
        members |= {
            "a": In(spec.rows * operand_layout(spec.pe, "a").size),
            "swap": In(1),
            "load": In(1),
            "first": In(1),
        }
        super().__init__(members | {"d": Out(spec.vector_bits["c"])})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        rows, cols = range(spec.rows), range(spec.cols)
        m.submodules.mesh = mesh = Mesh(lambda: Cell(spec), spec.rows, spec.cols, dict(Cell.ROUTES), ["sum"])

        flags = Cat(self.swap, self.load, self.first)
        west = [
            Cat(self.b.word_select(row, mesh.widths["weight"]), self.a.word_select(row, mesh.widths["a"]), flags)
            for row in rows
        ]
        delays = [1 + row * spec.pe.sum_latency for row in rows]
        mesh.drive(m, ["weight", "a", "swap", "load", "turn"], skewed(m, "west", west, delays))
        north = [self.c.word_select(col, spec.pe.sum_bits) for col in cols]
        lag = spec.pe.c_delay
        mesh.drive(m, ["sum"], skewed(m, "north", north, [2 + lag + col for col in cols]))
        m.d.comb += self.d.eq(Cat(skewed(m, "south", mesh.outputs["sum"], cols[::-1])))
        return m
