"""The MMA unit: a whole tile per instruction, as a GPU's tensor core takes it."""

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import wiring

from macgrid.spec.arrays import MmaSpec

from .delay import delayed, skewed
from .logic import select
from .mesh import Mesh, Route, cell_members
from .padding import accumulate, operand_layout, padded
from .pe.element import mode_of
from .ports import core_signature
from .results import Results


def _routes(spec: MmaSpec) -> dict[str, Route]:
    return dict.fromkeys(["a", "b", *["positions"] * spec.sparse], Route.CELL) | {"sum": Route.SOUTH}


class Cell(wiring.Component):
    """One block of one output's sum. Latency from `sum_in` is `spec.pe.sum_latency`, and throughput a block a cycle.

    Members
    -------
    a : an `operand_layout`.
    b : one operand, or under sparsity four: what each lane would take at each position.
    positions : under sparsity, two bits per lane.
    sum : link south.
    """

    def __init__(self, spec: MmaSpec) -> None:
        self.spec = spec
        widths = {"a": operand_layout(spec.pe, "a").size, "b": spec.pe.operand_bits("b") << 2 * spec.sparse}
        widths |= {"positions": 2 * spec.pe.lanes}
        super().__init__(cell_members(_routes(spec), widths | {"sum": spec.pe.sum_bits}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, b = self.spec, self.b
        if spec.sparse:
            choices = [self.b.word_select(position, spec.pe.operand_bits("b")) for position in range(4)]

            def picked(bits: int) -> Value:
                return Cat(
                    select(
                        self.positions.word_select(lane, 2),
                        {at: x.word_select(lane, bits) for at, x in enumerate(choices)},
                    )
                    for lane in range(spec.pe.lanes)
                )

            mode = operand_layout(spec.pe, "a")(self.a).mode
            b = select(mode, {number: picked(arithmetic.b.bits) for number, arithmetic in enumerate(spec.pe.modes)})
        m.d.comb += self.sum_out.eq(accumulate(m, spec.pe, self.a, b, self.sum_in))
        return m


class MatrixUnit(wiring.Component):
    """D = A·B + C on a `rows` × `cols` × `k` tile, each output's blocks chained in rising k.

    An instruction is one word from every input stream, all in the same cycle. Latency is `spec.latency` cycles and
    throughput one instruction a cycle.

    Members
    -------
    job, a, b, c, meta : In(stream); d : Out(stream). See `core_signature`.
    d_invalid : Out. Under sparsity: this `d` means nothing, as its instruction had invalid metadata.
    """

    def __init__(self, spec: MmaSpec) -> None:
        self.spec = spec
        super().__init__(core_signature(spec))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        chain, lag = spec.tile_k // spec.pe.lanes, spec.pe.c_delay
        routes, latency = _routes(spec), 1 + lag + chain * spec.pe.sum_latency
        m.submodules.mesh = mesh = Mesh(lambda: Cell(spec), chain, spec.rows * spec.cols, routes, ["sum"])
        m.submodules.results = results = Results(len(self.d.payload) + spec.sparse, latency)

        sources = [getattr(self, port) for port in ("job", *spec.vector_bits)]
        m.d.comb += results.order.eq(results.room & Cat(source.valid for source in sources).all())
        m.d.comb += [source.ready.eq(results.order) for source in sources]

        for wire, lines, operand in (("a", spec.rows, self._a), ("b", spec.cols, self._b)):
            places = [(block, line) for block in range(chain) for line in range(lines)]
            delays = [1 + block * spec.pe.sum_latency for block, _ in places]
            late = dict(zip(places, skewed(m, wire, [operand(*place) for place in places], delays), strict=True))
            outputs = [(row, col)[wire == "b"] for row in range(spec.rows) for col in range(spec.cols)]
            wires = [wire, "positions"] if spec.sparse and wire == "a" else [wire]
            mesh.drive(m, wires, [late[block, line] for block in range(chain) for line in outputs])
        m.d.comb += Cat(mesh.inputs["sum"]).eq(delayed(m, "c", self.c.payload, 1 + lag))

        invalid = Const(0, 0)
        if spec.sparse:
            codes = (self.meta.payload[at : at + 4] for at in range(0, len(self.meta.payload), 4))
            invalid = delayed(m, "invalid", ~Cat(code.matches(*spec.pattern.codes) for code in codes).all(), latency)
        m.d.comb += [
            results.word.eq(Cat(mesh.outputs["sum"], invalid)),
            Cat(self.d.payload, getattr(self, "d_invalid", Signal())).eq(results.o.payload),
            [self.d.valid.eq(results.o.valid), results.o.ready.eq(self.d.ready)],
        ]
        return m

    def _padded(self, side: str, word: Value, block: int) -> Value:
        job = self.job.payload
        return padded(self.spec.pe, side, word, mode_of(job), job.k, block * self.spec.pe.lanes)

    def _a(self, block: int, row: int) -> Value:
        spec, pattern = self.spec, self.spec.pattern
        first = row * spec.tile_k + block * spec.pe.lanes
        word = self._padded("a", self.a.payload.word_select(first // spec.pe.lanes, spec.pe.operand_bits("a")), block)
        if not spec.sparse:
            return word
        places = (divmod(first + lane, pattern.stored) for lane in range(spec.pe.lanes))
        return Cat(word, (self.meta.payload.word_select(2 * group + pattern.field(at), 2) for group, at in places))

    def _b(self, block: int, col: int) -> Value:
        spec, pattern, size = self.spec, self.spec.pattern, self.spec.pe.operand_bits("b")
        column = self.b.payload.word_select(col, len(self.b.payload) // spec.cols)
        if not spec.sparse:
            return self._padded("b", column.word_select(block, size), block)

        def candidates(position: int, bits: int) -> Value:
            places = (divmod(block * spec.pe.lanes + lane, pattern.stored) for lane in range(spec.pe.lanes))
            ks = (divmod(group * pattern.span + pattern.place(at, position), spec.pe.lanes) for group, at in places)
            return Cat(column.word_select(word, size).word_select(lane, bits) for word, lane in ks)

        mode, formats = mode_of(self.job.payload), [arithmetic.b for arithmetic in spec.pe.modes]
        words = (select(mode, {n: candidates(at, fmt.bits) for n, fmt in enumerate(formats)}) for at in range(4))
        return Cat(self._padded("b", word, block) for word in words)
