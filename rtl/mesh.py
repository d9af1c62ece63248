"""A rectangle of identical cells: the one description behind the plain, the Verilog and the vector form of a grid."""

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from amaranth.hdl import Cat, Elaboratable, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Route(enum.Enum):
    """How a wire reaches the cells.

    A link (EAST, SOUTH) named `x` joins each cell's `x_out` to its neighbour's `x_in`, and `x_out` may depend on
    registers alone. A broadcast (ROW, COLUMN) drives the port `x` of a whole row or column from the edge.
    CELL gives each cell an input of its own, for a bank of cells that is no systolic array.
    """

    EAST = "east"
    SOUTH = "south"
    ROW = "row"
    COLUMN = "column"
    CELL = "cell"

    @property
    def is_link(self) -> bool:
        return self in (Route.EAST, Route.SOUTH)

    def strides(self, cols: int) -> tuple[int, int]:
        """The cell at (row, col) is on the line `row * strides[0] + col * strides[1]` of this wire."""
        if self is Route.CELL:
            return cols, 1
        if self in (Route.EAST, Route.ROW):
            return 1, 0
        return 0, 1

    def line(self, row: int, col: int, cols: int) -> int:
        per_row, per_col = self.strides(cols)
        return row * per_row + col * per_col

    def input_port(self, wire: str) -> str:
        return f"{wire}_in" if self.is_link else wire


def cell_members(routes: Mapping[str, Route], widths: Mapping[str, int]) -> dict[str, Any]:
    """The ports of a cell with these wires, which are one bit wide unless `widths` says otherwise."""
    members = {route.input_port(wire): In(widths.get(wire, 1)) for wire, route in routes.items()}
    return members | {f"{wire}_out": Out(widths.get(wire, 1)) for wire, route in routes.items() if route.is_link}


class Mesh(Elaboratable):
    """`rows` × `cols` copies of one cell. Latency and throughput are the cells' own.

    A platform with a `get_mesh` method builds it from one cell; with any other, every cell is elaborated.

    Attributes
    ----------
    inputs : for each wire of `routes`, a signal per line: a row, a column or a cell.
    outputs : the same at the south edge, for the southward links named in `taps`.
    """

    def __init__(
        self,
        make_cell: Callable[[], wiring.Component],
        rows: int,
        cols: int,
        routes: Mapping[str, Route],
        taps: Collection[str],
    ) -> None:
        self.make_cell = make_cell
        self.rows = rows
        self.cols = cols
        self.routes = routes
        self.cell = make_cell()
        self.widths = {wire: len(getattr(self.cell, route.input_port(wire))) for wire, route in routes.items()}
        self.inputs = {wire: self._edge(wire, "in") for wire in routes}
        self.outputs = {wire: self._edge(wire, "out") for wire in taps}

    def _edge(self, wire: str, side: str) -> list[Signal]:
        count = self.routes[wire].line(self.rows - 1, self.cols - 1, self.cols) + 1
        return [Signal(self.widths[wire], name=f"{wire}_{side}{index}") for index in range(count)]

    def drive(self, m: Module, wires: Sequence[str], lines: Sequence[Value]) -> None:
        """Feed each line's inputs from one value, the first wire from its low bits."""
        for index, value in enumerate(lines):
            m.d.comb += Cat(self.inputs[wire][index] for wire in wires).eq(value)

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "get_mesh"):
            return platform.get_mesh(self)
        m = Module()
        drivers = {wire: list(edge) for wire, edge in self.inputs.items()}
        for row in range(self.rows):
            for col in range(self.cols):
                is_first = row == 0 and col == 0
                cell = self.cell if is_first else self.make_cell()
                m.submodules[f"cell_{row}_{col}"] = cell
                for wire, route in self.routes.items():
                    line = route.line(row, col, self.cols)
                    m.d.comb += getattr(cell, route.input_port(wire)).eq(drivers[wire][line])
                    if route.is_link:
                        drivers[wire][line] = getattr(cell, f"{wire}_out")
        for wire, edge in self.outputs.items():
            for output, driver in zip(edge, drivers[wire], strict=True):
                m.d.comb += output.eq(driver)
        return m
