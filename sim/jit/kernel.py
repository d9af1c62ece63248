"""A mesh as vector code: its cell is compiled once, and each of the cell's registers is a plane across all cells."""

import graphlib
from collections.abc import Sequence
from contextlib import nullcontext

from macgrid.rtl.mesh import Mesh, Route

from .emit import Code, Emitter, Word, stored_bits
from .graph import Nets, Uncompilable, nodes_of
from .host import Host
from .layout import LINE, Layout
from .netlist import Netlist
from .roms import Roms
from .simplify import simplify

PARAMETERS = "ptr noalias %planes, ptr noalias %edges"
_BAND_WORK = 300_000  # Nodes times cells: some microseconds, against which handing it to a thread costs little.
_MOST_BANDS = 16


class Kernel:
    """The functions `{name}_taps`, which reads the far edges, and `{name}_step`, which clocks a band of rows.

    Links run east and south, so walking backwards from the last cell reads every neighbour before it is written,
    and one copy of each plane is enough. A band takes its north edge from the taps, so bands may run in any order.
    """

    def __init__(self, mesh: Mesh, name: str, host: Host, planes: Layout, edges: Layout, probes: bool) -> None:
        self.mesh, self.name, self.routes = mesh, name, {**mesh.routes, "rst": None}
        self._read_cell(probes)
        graph = self.graph
        self._roms = Roms(graph, name)
        # A vector holds part of a row, or several whole rows.
        lanes = host.lanes
        self.pitch = mesh.cols + -mesh.cols % min(lanes, _power_of_two(mesh.cols))
        self.fold = min(max(1, lanes // self.pitch), _power_of_two(mesh.rows))
        self.lanes = min(lanes, self.fold * self.pitch)
        self.rows = mesh.rows + -mesh.rows % self.fold
        bands = min(_power_of_two(len(graph.nodes) * self.rows * self.pitch // _BAND_WORK + 1) // 2 or 1, _MOST_BANDS)
        self.band_rows = self.fold * -(-self.rows // self.fold // bands)
        self.bands = -(-self.rows // self.band_rows)
        self.work = len(graph.nodes) * self.rows * self.pitch // self.lanes

        seen = graph.cone(tuple(net for nets in graph.outputs.values() for net in nets))
        registers = {index: node for index, node in graph.nodes.items() if node.op == "reg"}
        self._masks = {at for at, node in registers.items() if node.width == 1 and host.has_masks and self.lanes >= 8}
        self._masks -= seen  # A bit for each cell, which a neighbour could not read at an offset of one.
        margin, cells = self.pitch + -self.pitch % LINE, self.rows * self.pitch  # The edge's cells read it in vain.
        self.planes = {
            index: planes.reserve(8, max(2, cells // 8), 255 * (node.detail & 1))
            if index in self._masks
            else planes.reserve(node.width, margin + cells, node.detail % (1 << node.width))
            + margin * stored_bits(node.width) // 8
            for index, node in registers.items()
        }

        def edge(wire: str, lines: int) -> list[tuple[slice, int]]:
            return [
                (span, edges.reserve(span.stop - span.start, lines)) for span in graph.spans(mesh.widths.get(wire, 1))
            ]

        start = edges.align()
        self.inputs = {wire: edge(wire, self._lines(route)) for wire, route in self.routes.items()}
        """For each wire, the bits of each piece and where that piece's array lies, with an element per line."""
        self._input_bytes = range(start, edges.align())
        self.taps = {wire: edge(wire, self.pitch + 1) for wire in mesh.outputs}
        self._settling = self._settling_time() if self.bands == 1 else None
        self._history = edges.reserve(0, len(self._input_bytes) + 8) if self._settling else 0

    def _read_cell(self, probes: bool) -> None:
        cell = Netlist(self.mesh.cell, word=32)
        self.graph = graph = cell.graph
        if cell.meshes or graph.writes:
            raise Uncompilable("a memory that is written, or a mesh, inside a mesh's cell")
        for wire, route in self.routes.items():
            port = cell.inputs[route.input_port(wire) if route else wire]
            graph.connect(port, graph.source("input", len(port), wire))
            if route and route.is_link:
                graph.outputs[wire] = cell.outputs[f"{wire}_out"]
        self.probes: list[tuple[str, ...]] = [path for path, _ in cell.named_signals() if probes and len(path) == 1]
        graph.outputs |= {path: graph.register(nets) for path, nets in cell.named_signals() if path in self.probes}
        graph.finish()
        simplify(graph)

    def _lines(self, route: Route | None) -> int:
        if route is Route.SOUTH:
            return self.bands * self.pitch + self.lanes + 1
        return self.lanes + 2 + (route.line(self.rows - 1, self.pitch - 1, self.mesh.cols) if route else 0)

    def _settling_time(self) -> int | None:
        """Cycles of steady inputs after which no register changes. There is none if a register follows itself."""
        graph, depth = self.graph, dict[int, int]()
        sources = {index: graph.cone(graph.nodes[index].inputs[0]) & self.planes.keys() for index in self.planes}
        try:
            for index in graphlib.TopologicalSorter(sources).static_order():
                depth[index] = 1 + max((depth[source] for source in sources[index]), default=0)
        except graphlib.CycleError:
            return None
        hops = self.rows + (self.pitch if Route.EAST in self.routes.values() else 0)
        return hops * max(depth.values(), default=1)

    def functions(self) -> str:
        return self._roms.definitions() + self._step() + self._taps()

    def _step(self) -> str:
        code, nodes = Code(self.lanes), self.graph.nodes
        with code.when(self._is_unsettled(code)) if self._settling else nullcontext():
            first = code(f"mul i64 %band, {self.band_rows}") if self.bands > 1 else "0"
            end = code(f"call i64 @llvm.umin.i64(i64 {code(f'add i64 {first}, {self.band_rows}')}, i64 {self.rows})")
            with code.backwards("row", first, end, self.fold), code.backwards("col", 0, self.pitch, self.lanes):
                here = code(f"add i64 {code(f'mul i64 %row, {self.pitch}')}, %col")
                neighbours = {
                    route: self._registers_at(code, code(f"sub i64 {here}, {distance}"))
                    for route, distance in ((Route.EAST, 1), (Route.SOUTH, self.pitch))
                }

                def fetch(emitter: Emitter, index: int) -> Word:
                    if index in self.planes:
                        return self._load(code, index, here)
                    if nodes[index].op == "read":
                        return self._roms.read(emitter, index)
                    return self._input(code, nodes[index].detail, first, neighbours)

                cell, stores = Emitter(self.graph, code, fetch), []
                for index in self.planes:
                    pointer, bits = self._plane(code, index, here)
                    stores.append((pointer, cell.value(nodes[index].inputs[0], bits), bits))
                for store in stores:
                    code.store(*store)
        return code.function(f"{self.name}_step", f"{PARAMETERS}, i64 %band")

    def _is_unsettled(self, code: Code) -> str:
        """Compares the edges with the last cycle's, and counts the cycles for which they have been the same."""
        scalar, words, changes = Code(0, code.lines), Code(LINE // 8, code.lines), "zeroinitializer"
        for offset in self._input_bytes[::LINE]:
            before = code.pointer("%edges", self._history + offset - self._input_bytes.start)
            now = words.load(code.pointer("%edges", offset), 64).name
            changes = words.apply("or", 64, changes, words.apply("xor", 64, now, words.load(before, 64).name))
            words.store(before, now, 64)
        changed = code(f"call i1 @llvm.vector.reduce.or.v8i1(<8 x i1> {words.apply('icmp ne', 64, changes, 0)})")
        counter = code.pointer("%edges", self._history + len(self._input_bytes))
        steady = scalar.select(64, changed, "1", scalar.apply("add", 64, scalar.load(counter, 64).name, 1))
        scalar.store(counter, steady, 64)
        return scalar.apply("icmp ule", 64, steady, self._settling or 0)

    def _taps(self) -> str:
        code = Code(min(self.lanes, self.pitch))
        rows = [(self.mesh.rows - 1, self.taps, 0)]
        north = {wire: self.inputs[wire] for wire, route in self.routes.items() if route is Route.SOUTH}
        rows += [(band * self.band_rows - 1, north, band * self.pitch) for band in range(1, self.bands)]
        with code.backwards("col", 0, self.pitch, code.lanes):
            for row, edges, line in rows:
                cells = self._registers_at(code, code(f"add i64 %col, {row * self.pitch}"))
                for wire, pieces in edges.items():
                    for span, offset in pieces:
                        bits = stored_bits(span.stop - span.start)
                        pointer = code.pointer("%edges", offset + line * bits // 8, "%col", bits)
                        code.store(pointer, cells.value(self.graph.outputs[wire][span], bits), bits)
        return code.function(f"{self.name}_taps", PARAMETERS)

    def _plane(self, code: Code, index: int, place: str) -> tuple[str, int]:
        """Where the register of the cell at `place` lies, and its bits there."""
        if index in self._masks:
            return code.pointer("%planes", self.planes[index], code(f"lshr i64 {place}, 3")), 1
        bits = stored_bits(self.graph.nodes[index].width)
        return code.pointer("%planes", self.planes[index], place, bits), bits

    def _load(self, code: Code, index: int, place: str) -> Word:
        pointer, bits = self._plane(code, index, place)
        return code.load(pointer, self.graph.nodes[index].width, bits)

    def _registers_at(self, code: Code, place: str) -> Emitter:
        """Evaluates the outputs of the cells from `place` on."""

        def fetch(_: Emitter, index: int) -> Word:
            if index not in self.planes:
                raise Uncompilable("a cell or PE whose output follows an input without a register in between")
            return self._load(code, index, place)

        return Emitter(self.graph, code, fetch)

    def _input(self, code: Code, port: tuple[str, int], first_row: str, neighbours: dict[Route, Emitter]) -> Word:
        (wire, piece), places = port, [divmod(lane, self.pitch) for lane in range(self.lanes)]
        route, (span, offset) = self.routes[wire], self.inputs[wire][piece]
        width, bits = span.stop - span.start, stored_bits(span.stop - span.start)
        per_row, per_col = route.strides(self.mesh.cols) if route else (0, 0)
        row = code(f"mul i64 %band, {self.pitch}" if route is Route.SOUTH else f"mul i64 %row, {per_row}")
        pointer = code.pointer("%edges", offset, code(f"add i64 {row}, {'%col' if per_col else 0}"), bits)
        edge = _gather(code, pointer, bits, [row * per_row + col * per_col for row, col in places])
        if route is None or not route.is_link:
            return Word(edge, bits, width)
        is_first = code(f"icmp eq i64 %row, {first_row}" if route is Route.SOUTH else "icmp eq i64 %col, 0")
        outer = ", ".join(f"i1 {int(place[route is Route.EAST] == 0)}" for place in places)
        at_edge = code(f"select i1 {is_first}, {code.type(1)} <{outer}>, {code.type(1)} zeroinitializer")
        inner = neighbours[route].value(self.graph.outputs[wire][span], bits)
        return Word(code.select(bits, at_edge, edge, inner), bits, width)

    def probe_nets(self, path: tuple[str, ...]) -> list[tuple[int, int]]:
        """The offset and width of each plane that holds a probed signal, lowest bits first."""
        nets: Nets = self.graph.outputs[path]
        return [(self.planes[index], self.graph.nodes[index].width) for index in nodes_of(nets)]


def _gather(code: Code, pointer: str, bits: int, elements: Sequence[int]) -> str:
    """A vector whose lanes are these elements of the array at the pointer."""
    if not any(elements):
        first = code(f"insertelement {code.type(bits)} poison, i{bits} {code(f'load i{bits}, ptr {pointer}')}, i32 0")
        return code(
            f"shufflevector {code.type(bits)} {first}, {code.type(bits)} poison, {code.type(32)} zeroinitializer"
        )
    source = Code(code.lanes, code.lines)
    loaded, order = source.load(pointer, bits).name, ", ".join(f"i32 {element}" for element in elements)
    return code(f"shufflevector {source.type(bits)} {loaded}, {source.type(bits)} poison, {code.type(32)} <{order}>")


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
