"""What has an element for each column of D: the sums themselves, C, and the requantiser's multipliers."""

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_spec import ChipSpec

from ..accelerator.loops import Loop
from ..fifo import Gatherer, Stages
from ..logic import least
from . import walker
from .ports import BufferedRead, address_bits, read_port, request_layout
from .walker import Walker, set_path, set_sizes

PIECES_LATENCY = walker.LATENCY + 1


def matrix_layout(spec: ChipSpec, tag: ShapeLike) -> data.StructLayout:
    """A matrix in the SRAM, whose elements have 2^`size_log2` bytes. One that is not `present` has no bytes."""
    core = spec.core
    place = {"address": spec.sram_address_bits, "pitch": spec.sram_address_bits, "size_log2": 2, "present": 1}
    sizes = {"rows": range(core.accumulator + 1), "columns": range(core.accumulator * core.cols + 1)}
    return data.StructLayout(place | sizes | {"command": spec.count_bits, "tag": tag})


class Pieces(wiring.Component):
    """Cuts matrices into the core's vectors, tile by tile along N and row by row in each, and those into pieces.

    Latency is `PIECES_LATENCY` cycles, and throughput one piece a cycle.

    Members
    -------
    i : In(stream of `matrix_layout`)
    o : Out(stream). A piece of `columns` elements: its `request`, its `number` in its vector, and the matrix's `tag`.
        Flags say whether it `ends_vector`, `ends_tile`, or is the `last` of all.
    """

    def __init__(self, spec: ChipSpec, columns: int, tag: ShapeLike) -> None:
        self.spec = spec
        self.columns = columns
        ends = dict.fromkeys(("ends_vector", "ends_tile", "last"), 1)
        piece = {"request": request_layout(spec), "number": range(spec.core.cols // columns), **ends, "tag": tag}
        super().__init__(
            {"i": In(stream.Signature(matrix_layout(spec, tag))), "o": Out(stream.Signature(data.StructLayout(piece)))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, columns, matrix = self.spec.core, self.columns, self.i.payload
        loops = (Loop(core.accumulator * core.cols, core.cols), Loop(core.accumulator, 1), Loop(core.cols, columns))
        m.submodules.walker = steps = Walker(loops, {"piece": address_bits(self.spec)}, matrix.shape())
        walk = steps.i.payload
        m.d.comb += steps.i.valid.eq(self.i.valid)
        m.d.comb += self.i.ready.eq(steps.i.ready)
        m.d.comb += walk.tag.eq(matrix)
        set_sizes(m, walk, (matrix.columns, matrix.rows, core.cols))
        strides = (core.cols << matrix.size_log2, matrix.pitch, columns << matrix.size_log2)
        set_path(m, walk.paths.piece, matrix.address, strides)

        step = steps.o.payload
        piece = Signal(self.o.payload.shape())
        in_tile, before = least(step.left.outer, core.cols), piece.number * columns
        count = Mux(step.tag.present & (in_tile > before), least((in_tile - before)[: len(in_tile)], columns), 0)
        m.d.comb += piece.request.address.eq(step.addresses.piece)
        m.d.comb += piece.request.size.eq(count << step.tag.size_log2)
        m.d.comb += piece.request.command.eq(step.tag.command)
        m.d.comb += piece.number.eq(step.index.inner)
        m.d.comb += piece.ends_vector.eq(step.ends_inner)
        m.d.comb += piece.ends_tile.eq(step.ends_middle)
        m.d.comb += piece.last.eq(step.last)
        m.d.comb += piece.tag.eq(step.tag.tag)

        stages = Stages(m, self.o, steps.o.valid, 1)
        m.d.comb += steps.o.ready.eq(stages.advance)
        m.d.comb += self.o.payload.eq(stages.after("piece", piece))
        return m


class ColumnReader(wiring.Component):
    """Reads the vectors of matrices whose elements have `element_bytes`. One that is not present is all zeros.

    Latency is that of `Pieces` and a `BufferedRead`, and throughput one vector a cycle. If a vector is wider than the
    SRAM's word, a `Gatherer` adds its own.

    Members
    -------
    i : In(stream of `matrix_layout`). Its `size_log2` is not used.
    o : Out(stream). A vector's `data`, and the matrix's `tag`.
    port : Out(`read_port`)
    """

    def __init__(self, spec: ChipSpec, element_bytes: int, tag: ShapeLike) -> None:
        self.spec = spec
        self.element_bytes = element_bytes
        self._columns = spec.columns_per_read(element_bytes)
        vector = data.StructLayout({"data": 8 * element_bytes * spec.core.cols, "tag": tag})
        super().__init__(
            {
                "i": In(stream.Signature(matrix_layout(spec, tag))),
                "o": Out(stream.Signature(vector)),
                "port": Out(read_port(spec, self._columns * element_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, tag = self.spec, self.o.payload.shape()["tag"].shape
        m.submodules.pieces = pieces = Pieces(spec, self._columns, tag)
        m.d.comb += pieces.i.valid.eq(self.i.valid)
        m.d.comb += pieces.i.payload.eq(self.i.payload)
        m.d.comb += pieces.i.payload.size_log2.eq(exact_log2(self.element_bytes))
        m.d.comb += self.i.ready.eq(pieces.i.ready)

        piece = pieces.o.payload
        read_tag = data.StructLayout({"has_bytes": 1, "tag": tag})
        m.submodules.read = read = BufferedRead(spec, len(self.port.data) // 8, read_tag)
        wiring.connect(m, read.port, wiring.flipped(self.port))
        m.d.comb += read.i.valid.eq(pieces.o.valid)
        m.d.comb += read.i.payload.request.eq(piece.request)
        m.d.comb += read.i.payload.tag.eq(Cat(piece.request.size.any(), piece.tag))
        m.d.comb += pieces.o.ready.eq(read.i.ready)

        answer, source = read.o.payload, read.o
        parts = [Cat(Mux(answer.tag.has_bytes, answer.data, 0), answer.tag.tag)]
        if self._columns < spec.core.cols:
            m.submodules.gatherer = gatherer = Gatherer(len(parts[0]), spec.core.cols // self._columns)
            m.d.comb += gatherer.i.valid.eq(read.o.valid)
            m.d.comb += gatherer.i.payload.eq(parts[0])
            m.d.comb += read.o.ready.eq(gatherer.i.ready)
            parts, source = list(gatherer.o.payload), gatherer.o
        m.d.comb += self.o.valid.eq(source.valid)
        m.d.comb += self.o.payload.data.eq(Cat(part[: len(answer.data)] for part in parts))
        m.d.comb += self.o.payload.tag.eq(parts[-1][len(answer.data) :])
        m.d.comb += source.ready.eq(self.o.ready)
        return m
