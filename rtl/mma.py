"""The MMA unit: a whole tile per instruction, as a GPU's tensor core takes it.

Its mesh has a column for each output, in row-major order, and a row for each block of K: one PE's lanes.
"""

from collections.abc import Callable

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import wiring

from macgrid.spec.arrays import INPUT_LATENCY, MmaSpec
from macgrid.spec.sparsity import METADATA_BITS

from .delay import delayed, skewed
from .logic import select
from .mesh import Mesh, Route, cell_members
from .padding import accumulate, operand_layout, padded
from .pe.element import mode_of
from .ports import core_signature
from .results import Results

# Under 2:4 sparsity, a group's metadata names two of its four positions.
_POSITIONS = 4
_POSITION_BITS = 2


def _routes(spec: MmaSpec) -> dict[str, Route]:
    routes = {"a": Route.CELL, "b": Route.CELL}
    if spec.sparse:
        routes["positions"] = Route.CELL
    routes["sum"] = Route.SOUTH
    return routes


class Cell(wiring.Component):
    """Adds one block of products to one output's sum.

    Latency from `sum_in` is `spec.pe.sum_latency` cycles, and throughput one block a cycle.

    Members
    -------
    a : In. An `operand_layout`.
    b : In. One operand, or under sparsity four: what each lane would take at each position.
    positions : In. Only under sparsity: each lane's position.
    sum_in, sum_out : link south. The sum, before and after this block.
    """

    def __init__(self, spec: MmaSpec) -> None:
        self.spec = spec
        b_operands = _POSITIONS if spec.sparse else 1
        widths = {
            "a": operand_layout(spec.pe, "a").size,
            "b": b_operands * spec.pe.operand_bits("b"),
            "positions": spec.pe.lanes * _POSITION_BITS,
            "sum": spec.pe.sum_bits,
        }
        super().__init__(cell_members(_routes(spec), widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pe = self.spec.pe
        if self.spec.sparse:
            mode = operand_layout(pe, "a")(self.a).mode
            by_mode = {number: self._selected_b(arithmetic.b.bits) for number, arithmetic in enumerate(pe.modes)}
            b = select(mode, by_mode)
        else:
            b = self.b
        m.d.comb += self.sum_out.eq(accumulate(m, pe, self.a, b, self.sum_in))
        return m

    def _selected_b(self, element_bits: int) -> Value:
        """The operand in which each lane has the element of B at that lane's position."""
        pe = self.spec.pe
        candidates = [self.b.word_select(position, pe.operand_bits("b")) for position in range(_POSITIONS)]
        elements = []
        for lane in range(pe.lanes):
            by_position = {position: word.word_select(lane, element_bits) for position, word in enumerate(candidates)}
            elements.append(select(self.positions.word_select(lane, _POSITION_BITS), by_position))
        return Cat(elements)


class MatrixUnit(wiring.Component):
    """D = A·B + C on a `rows` × `cols` × `k` tile, each output's blocks chained in rising k.

    An instruction is one word from every input stream, all in the same cycle. Latency is `spec.latency` cycles and
    throughput one instruction a cycle.

    Members
    -------
    job : In(stream of `job_layout`)
    a : In(stream). The tile of A, row by row. Under sparsity, only its stored elements.
    b : In(stream). The tile of B, column by column.
    c : In(stream). The tile of C, row by row.
    meta : In(stream). Only under sparsity: the metadata of each group of A.
    d : Out(stream). The tile of D, row by row.
    d_invalid : Out. Only under sparsity: this `d` means nothing, as its instruction had invalid metadata.
    """

    def __init__(self, spec: MmaSpec) -> None:
        self.spec = spec
        super().__init__(core_signature(spec))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        m.submodules.mesh = mesh = Mesh(lambda: Cell(spec), spec.chain, spec.rows * spec.cols, _routes(spec), ["sum"])

        # Every cell of a block gets its row's operand of A, and its column's operand of B.
        a = self._skewed_operands(m, "a", spec.rows, self._a_operand)
        b = self._skewed_operands(m, "b", spec.cols, self._b_operand)
        a_by_cell = []
        b_by_cell = []
        for block in range(spec.chain):
            for row in range(spec.rows):
                for col in range(spec.cols):
                    a_by_cell.append(a[block, row])
                    b_by_cell.append(b[block, col])
        a_wires = ["a", "positions"] if spec.sparse else ["a"]
        mesh.drive(m, a_wires, a_by_cell)
        mesh.drive(m, ["b"], b_by_cell)
        c = delayed(m, "c", self.c.payload, INPUT_LATENCY + spec.pe.c_delay)
        m.d.comb += Cat(mesh.inputs["sum"]).eq(c)

        # A word of the output buffer is D, and under sparsity `d_invalid` above it.
        result = Cat(mesh.outputs["sum"])
        if spec.sparse:
            invalid = delayed(m, "invalid", ~self._metadata_is_valid(), spec.grid_latency)
            result = Cat(result, invalid)
        m.submodules.results = results = Results(len(result), spec.grid_latency)
        m.d.comb += results.word.eq(result)
        m.d.comb += self.d.payload.eq(results.o.payload[: len(self.d.payload)])
        if spec.sparse:
            m.d.comb += self.d_invalid.eq(results.o.payload[-1])
        m.d.comb += self.d.valid.eq(results.o.valid)
        m.d.comb += results.o.ready.eq(self.d.ready)

        # The mesh cannot stall, so an instruction is issued only if it is complete and its result has room.
        sources = [getattr(self, port) for port in ("job", *spec.vector_bits)]
        all_valid = Cat(source.valid for source in sources).all()
        m.d.comb += results.order.eq(results.room & all_valid)
        for source in sources:
            m.d.comb += source.ready.eq(results.order)
        return m

    def _skewed_operands(
        self, m: Module, name: str, lines: int, operand: Callable[[int, int], Value]
    ) -> dict[tuple[int, int], Value]:
        """The operand of each block and line (a row or a column), delayed until the sums reach that block."""
        spec = self.spec
        places = [(block, line) for block in range(spec.chain) for line in range(lines)]
        operands = [operand(block, line) for block, line in places]
        delays = [INPUT_LATENCY + block * spec.pe.sum_latency for block, _ in places]
        return dict(zip(places, skewed(m, name, operands, delays), strict=True))

    def _metadata_is_valid(self) -> Value:
        metadata = self.meta.payload
        codes = [metadata.word_select(group, METADATA_BITS) for group in range(len(metadata) // METADATA_BITS)]
        return Cat(code.matches(*self.spec.pattern.codes) for code in codes).all()

    def _padded(self, side: str, word: Value, block: int) -> Value:
        job = self.job.payload
        return padded(self.spec.pe, side, word, mode_of(job), job.k, start=block * self.spec.pe.lanes)

    def _a_operand(self, block: int, row: int) -> Value:
        """A cell's `a`, and under sparsity its `positions` above that."""
        spec = self.spec
        word_index = row * spec.chain + block
        word = self.a.payload.word_select(word_index, spec.pe.operand_bits("a"))
        operand = self._padded("a", word, block)
        if not spec.sparse:
            return operand

        positions = []
        for lane in range(spec.pe.lanes):
            group, index_in_group = divmod(word_index * spec.pe.lanes + lane, spec.pattern.stored)
            code = self.meta.payload.word_select(group, METADATA_BITS)
            positions.append(code.word_select(spec.pattern.field(index_in_group), _POSITION_BITS))
        return Cat(operand, *positions)

    def _b_operand(self, block: int, col: int) -> Value:
        """A cell's `b`."""
        spec = self.spec
        column = self.b.payload.word_select(col, len(self.b.payload) // spec.cols)
        if not spec.sparse:
            return self._padded("b", column.word_select(block, spec.pe.operand_bits("b")), block)

        operands = []
        for position in range(_POSITIONS):
            by_mode = {
                number: self._b_at_position(column, block, position, arithmetic.b.bits)
                for number, arithmetic in enumerate(spec.pe.modes)
            }
            word = select(mode_of(self.job.payload), by_mode)
            operands.append(self._padded("b", word, block))
        return Cat(operands)

    def _b_at_position(self, column: Value, block: int, position: int, element_bits: int) -> Value:
        """The elements of a column of B that a block's lanes need if their elements of A all have this position."""
        pe = self.spec.pe
        pattern = self.spec.pattern
        elements = []
        for lane in range(pe.lanes):
            group, index_in_group = divmod(block * pe.lanes + lane, pattern.stored)
            k = group * pattern.span + pattern.place(index_in_group, position)
            word_index, lane_in_word = divmod(k, pe.lanes)
            word = column.word_select(word_index, pe.operand_bits("b"))
            elements.append(word.word_select(lane_in_word, element_bits))
        return Cat(elements)
