"""A mesh as two generate loops around one cell module."""

from macgrid.rtl.mesh import Mesh, Route

from .names import THIS_MODULE

_LINES = {Route.EAST: "row", Route.ROW: "row", Route.SOUTH: "col", Route.COLUMN: "col", Route.CELL: "(row*COLS+col)"}
_LINKS = {Route.EAST: ("ROWS", "col", "COLS"), Route.SOUTH: ("COLS", "row", "ROWS")}
"""How many lines a link has, the index that runs along one, and the cells on it."""


def mesh_module(mesh: Mesh, cell: str) -> str:
    """Each edge is one port, `WIRE_in` or `WIRE_out`, with row or column 0 in the low bits."""
    ports = ["input wire clk", "input wire rst"]
    connections = [".clk(clk)", ".rst(rst)"]
    wires = []
    edges = []
    for wire, route in mesh.routes.items():
        width = mesh.widths[wire]
        line = _LINES[route]
        part = f"[{line}*{width}+:{width}]"
        ports.append(f"input wire [{len(mesh.inputs[wire]) * width - 1}:0] {wire}_in")
        if not route.is_link:
            connections.append(f".{wire}({wire}_in{part})")
            continue
        lines, step, steps = _LINKS[route]
        wires.append(f"wire [{width - 1}:0] {wire}_link[0:{lines}-1][0:{steps}];")
        connections.append(f".{wire}_in({wire}_link[{line}][{step}])")
        connections.append(f".{wire}_out({wire}_link[{line}][{step}+1])")
        edges.append(f"if ({step} == 0) begin : {wire}_edge")
        edges.append(f"  assign {wire}_link[{line}][0] = {wire}_in{part};")
        if wire in mesh.outputs:
            ports.append(f"output wire [{len(mesh.outputs[wire]) * width - 1}:0] {wire}_out")
            edges.append(f"  assign {wire}_out{part} = {wire}_link[{line}][{steps}];")
        edges.append("end")

    def block(lines: list[str], indent: int, separator: str = "") -> str:
        return f"{separator}\n".join(" " * indent + line for line in lines)

    return f"""\
module {THIS_MODULE} (
{block(ports, 4, ",")}
);
  localparam ROWS = {mesh.rows}, COLS = {mesh.cols};
{block(wires, 2)}

  genvar row, col;
  generate
    for (row = 0; row < ROWS; row = row + 1) begin : rows
      for (col = 0; col < COLS; col = col + 1) begin : cols
{block(edges, 8)}
        {cell} unit (
{block(connections, 12, ",")}
        );
      end
    end
  endgenerate
endmodule
"""
