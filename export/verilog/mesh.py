"""A mesh as two generate loops around one cell module."""

from macgrid.rtl.mesh import Mesh, Route


def mesh_module(mesh: Mesh, name: str, cell: str) -> str:
    """The module `name`. Each edge is one port, `WIRE_in` or `WIRE_out`, with row or column 0 in the low bits."""
    ports, wires, edges, connections = ["input wire clk", "input wire rst"], [], [], [".clk(clk)", ".rst(rst)"]
    for wire, route in mesh.routes.items():
        width = mesh.widths[wire]
        line, lines, step, steps = (
            ("row", "ROWS", "col", "COLS") if route is Route.EAST else ("col", "COLS", "row", "ROWS")
        )
        part = f"[{ {Route.ROW: 'row', Route.CELL: '(row*COLS+col)'}.get(route, line) }*{width}+:{width}]"
        ports.append(f"input wire [{len(mesh.inputs[wire]) * width - 1}:0] {wire}_in")
        if not route.is_link:
            connections.append(f".{wire}({wire}_in{part})")
            continue
        wires.append(f"wire [{width - 1}:0] {wire}_link[0:{lines}-1][0:{steps}];")
        edges.append(f"if ({step} == 0) assign {wire}_link[{line}][0] = {wire}_in{part};")
        connections += [f".{wire}_in({wire}_link[{line}][{step}])", f".{wire}_out({wire}_link[{line}][{step}+1])"]
        if wire in mesh.outputs:
            ports.append(f"output wire [{len(mesh.outputs[wire]) * width - 1}:0] {wire}_out")
            edges.append(f"if ({step} == 0) assign {wire}_out{part} = {wire}_link[{line}][{steps}];")

    def block(lines: list[str], indent: int, separator: str = "") -> str:
        return f"{separator}\n".join(" " * indent + line for line in lines)

    return f"""\
module {name} (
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
