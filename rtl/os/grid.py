"""The output-stationary grid: its cell, and the skew around the mesh."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import INPUT_LATENCY, OutputStationarySpec

from ..delay import delayed, skewed
from ..mesh import Mesh, Route, cell_members
from ..padding import accumulate, operand_layout

_LINK_LATENCY = 1  # The register on each link of a cell. The PE takes its operands after it.


class Cell(wiring.Component):
    """A PE whose result is its next `c`, so that one sum circulates in each of its `spec.pe.sum_latency` slots.

    A ring of shadow registers circulates in step with the sums. It holds each slot's next C, and after a swap, its
    finished D. Every link takes 1 cycle, and throughput is one block a cycle.

    Members
    -------
    a : link east. An `operand_layout`.
    b : link south. An `operand_layout`.
    swap : link east. The slot's sum is finished: it trades places with the shadow's C.
    sum : link south. A C on its way in, or a D on its way out.
    fresh : link south. `sum` is a C. The first cell whose shadow holds a D takes it, and sends on the D instead.
    """

    ROUTES = (
        ("a", Route.EAST),
        ("swap", Route.EAST),
        ("b", Route.SOUTH),
        ("sum", Route.SOUTH),
        ("fresh", Route.SOUTH),
    )

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        widths = {
            "a": operand_layout(spec.pe, "a").size,
            "b": operand_layout(spec.pe, "b").size,
            "sum": spec.pe.sum_bits,
        }
        super().__init__(cell_members(dict(self.ROUTES), widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pe = self.spec.pe
        slots = pe.sum_latency
        m.d.comb += self.a_out.eq(delayed(m, "a", self.a_in, _LINK_LATENCY))
        m.d.comb += self.b_out.eq(delayed(m, "b", self.b_in, _LINK_LATENCY))
        m.d.comb += self.swap_out.eq(delayed(m, "swap", self.swap_in, _LINK_LATENCY))

        # All of these belong to this cycle's slot.
        c = Signal(pe.sum_bits)  # The PE's addend.
        shadow = Signal(pe.sum_bits)  # The output of the shadow ring.
        shadow_is_d = Signal()
        parked = Signal(pe.sum_bits)  # Whichever of the PE's result and `shadow` does not go to the PE.
        do_swap = self.swap_out
        do_trade = Signal()  # The C at `sum_in` enters the shadow ring, and the parked D leaves in its place.

        d = accumulate(m, pe, self.a_out, self.b_out, c)
        m.d.comb += c.eq(Mux(do_swap, shadow, d))
        m.d.comb += parked.eq(Mux(do_swap, d, shadow))
        parked_is_d = shadow_is_d | do_swap
        m.d.comb += do_trade.eq(parked_is_d & self.fresh_in)

        next_shadow = Mux(do_trade, self.sum_in, parked)
        next_shadow_is_d = parked_is_d & ~self.fresh_in
        m.d.comb += shadow.eq(delayed(m, "shadow", next_shadow, slots))
        m.d.comb += shadow_is_d.eq(delayed(m, "shadow_is_d", next_shadow_is_d, slots))

        next_sum = Mux(do_trade, parked, self.sum_in)
        next_fresh = self.fresh_in & ~do_trade
        m.d.comb += self.sum_out.eq(delayed(m, "sum", next_sum, _LINK_LATENCY))
        m.d.comb += self.fresh_out.eq(delayed(m, "fresh", next_fresh, _LINK_LATENCY))
        return m


class Grid(wiring.Component):
    """Adds the outer product of `a` and `b` to the tile in this cycle's slot, while C goes in and D comes out.

    Latency from `c` to the `d` that it displaces is `spec.grid_latency` cycles, and throughput one vector each a cycle.
    It never stalls and has no valid bits: an idle cycle needs operands of padding.

    Members
    -------
    a : In. An `operand_layout` per row.
    b : In. An `operand_layout` per column.
    swap : In. This slot starts on its next tile, with these operands.
    c : In. One sum per column.
    fresh : In. `c` is valid. From a slot's swap on, the i-th fresh `c` in that slot replaces row i of its old tile.
    d : Out. The row that was replaced.
    """

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "a": In(spec.rows * operand_layout(spec.pe, "a").size),
                "b": In(spec.vector_bits["b"]),
                "swap": In(1),
                "fresh": In(1),
                "c": In(spec.vector_bits["c"]),
                "d": Out(spec.vector_bits["c"]),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        rows = range(spec.rows)
        cols = range(spec.cols)
        m.submodules.mesh = mesh = Mesh(lambda: Cell(spec), spec.rows, spec.cols, dict(Cell.ROUTES), ["sum"])

        # West edge: each row's operand waits until `b` has come down to that row. The swap acts on the PE's `c`.
        swap = delayed(m, "swap", self.swap, spec.pe.c_delay)
        west = [Cat(self.a.word_select(row, mesh.widths["a"]), swap) for row in rows]
        west_delays = [INPUT_LATENCY + row * _LINK_LATENCY for row in rows]
        mesh.drive(m, ["a", "swap"], skewed(m, "west", west, west_delays))

        # North edge: each column's operand waits until `a` has reached that column.
        north = [self.b.word_select(col, mesh.widths["b"]) for col in cols]
        north_delays = [INPUT_LATENCY + col * _LINK_LATENCY for col in cols]
        mesh.drive(m, ["b"], skewed(m, "north", north, north_delays))

        # C enters there too, and meets the swap after the register of that column's cell.
        sums = [Cat(self.c.word_select(col, spec.pe.sum_bits), self.fresh) for col in cols]
        sum_delays = [delay + _LINK_LATENCY + spec.pe.c_delay for delay in north_delays]
        mesh.drive(m, ["sum", "fresh"], skewed(m, "sums", sums, sum_delays))

        # South edge: each column's result waits for the last column's.
        south_delays = [(spec.cols - 1 - col) * _LINK_LATENCY for col in cols]
        m.d.comb += self.d.eq(Cat(skewed(m, "south", mesh.outputs["sum"], south_delays)))
        return m
