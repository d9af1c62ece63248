"""From the core's results to pieces of D, each with its address."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.design import Design

from ..delay import delayed, skewed
from ..fifo import Fifo, buffered
from ..mesh import Mesh
from ..pe.inputs import by_mode
from ..results import Results
from . import epilogue
from .axi import row_offset
from .operands import row_of_sums
from .writer import piece_layout


class Drain(wiring.Component):
    """Takes each vector of sums with its place. Finished ones pass the epilogue, and wait in a FIFO that holds a block.

    Latency is `epilogue.LATENCY` + 3 cycles, or 7 without an epilogue, and throughput one vector a cycle.

    Members
    -------
    sums : In(stream). The core's D.
    places : In(stream). From the feeder "d", with the epilogue's multipliers as its vector.
    pieces : Out(stream of `writer.piece_layout`)
    partial : Out(stream). Output-stationary: the sums that have more of K ahead of them.
    blocked : Out. The FIFO is full.
    """

    def __init__(self, design: Design, places: data.StructLayout) -> None:
        self.design = design
        sums = stream.Signature(design.vector_bits["c"])
        members = {"sums": In(sums), "places": In(stream.Signature(places)), "partial": Out(sums), "blocked": Out(1)}
        super().__init__(members | {"pieces": Out(stream.Signature(piece_layout(design)))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        design, at = self.design, self.places.payload.at
        tag, latency = at.tag, epilogue.LATENCY if design.epilogue else 4
        vectors = design.blocks.sum_vectors(design.cols)
        piece = Signal(piece_layout(design))
        m.submodules.results = results = Results(piece.shape().size, latency, vectors)
        waiting = buffered(m, "next_piece", results.o)
        room, moves = results.room | ~tag.final, self.sums.valid & self.sums.ready
        m.d.comb += [
            [self.sums.ready.eq(self.places.valid & room), self.places.ready.eq(self.sums.valid & room)],
            [results.order.eq(moves & tag.final), results.word.eq(piece), self.blocked.eq(~results.room)],
            [self.pieces.payload.eq(waiting.payload), self.pieces.valid.eq(waiting.valid)],
            waiting.ready.eq(self.pieces.ready),
        ]
        if design.kind == "os":  # It has room, as the core takes the last task's sums back before it gives new ones.
            m.submodules.partial = partial = Fifo(len(self.sums.payload), vectors)
            m.d.comb += [partial.i.payload.eq(self.sums.payload), partial.i.valid.eq(moves & ~tag.final)]
            wiring.connect(m, partial.o, wiring.flipped(self.partial))

        def later(name: str, value: Value, cycles: int = 1) -> Value:
            return delayed(m, name, value, cycles)

        row, column = row_of_sums(design, at.outer, at.inner), at.middle * design.cols
        count = later(
            "count",
            Mux(row < tag.m, Mux(tag.n - column < design.cols, tag.n - column, design.cols), 0)[: len(piece.size)],
        )
        down = later("down", row_offset(m, later("row", (tag.m_start + row)[:24]), later("stride", tag.stride)))
        size = later("size", tag.size)
        across = later("across", (later("base", tag.address) + (later("column", tag.n_start + column) << size))[:32])
        m.d.comb += [
            piece.address.eq(later("address", (down + later("across", across))[:32], latency - 3)),
            piece.size.eq(later("bytes", (count << size)[: len(piece.size)], latency - 1)),
            piece.ends_job.eq(later("ends_job", at.last & tag.last_block, latency)),
        ]

        lanes = [
            Cat(self.sums.payload.word_select(col, design.sum_bits), Const(0, 32))[:32] for col in range(design.cols)
        ]
        lanes = self._epilogue(m, lanes) if design.epilogue else skewed(m, "sum", lanes, [latency] * len(lanes))
        packed = {size: Cat(lane[: 8 << size] for lane in lanes) for size in range(3)}
        m.d.comb += piece.data.eq(by_mode(later("late_size", size, latency - 1), packed))
        return m

    def _epilogue(self, m: Module, sums: list[Value]) -> list[Value]:
        design, place = self.design, self.places.payload
        m.submodules.epilogue = mesh = Mesh(lambda: epilogue.Lane(design), 1, design.cols, epilogue.ROUTES, ["sum"])
        mesh.drive(m, ["sum"], sums)
        mesh.drive(m, ["settings"], [Cat(place.at.tag[name] for name, _ in epilogue.settings_layout(design))])
        mesh.drive(m, ["multiplier"], [place.vector[64 * col :][:64] for col in range(design.cols)])
        return list(mesh.outputs["sum"])
