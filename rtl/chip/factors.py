"""Brings A or B from the SRAM to the core."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COUNT_BITS, LEAST_GROUP_LOG2, Factor, Matmul, Scales, Stored
from macgrid.spec.records import fields_of

from ..logic import least, resized, select, transfers
from ..mesh import Mesh
from ..results import Results
from .converters import BF16_ONE, ELEMENT_ROUTES, WIDEN_LATENCY, Widener, e8m0_as_bf16
from .layouts import ORDER, command_in
from .ports import BufferedRead, address_bits, read_port, request_layout
from .transposer import Transposer
from .walker import Walker, set_path, set_sizes
from .windows import Windows, padding_layout, product_loops

UNPACK_LATENCY = 1

_KIND = data.StructLayout(
    {field.name: field.width for field in fields_of(Factor) if not field.is_record} | {"ends_tile": 1}
)
"""How a vector is stored, and whether it is the last of its tile."""


class FactorReader(wiring.Component):
    """Reads the vectors of one factor in the core's order: along K, then along N, and then the vectors of that tile.

    A vector passes these stages, of which a chip has only those that the factor can need: `Windows` or the read of
    its scales, the read of its elements, unpacking, the `Transposer`, and the wideners. Throughput is one vector a
    cycle.

    Members
    -------
    order : In(stream of `ORDER`)
    elements, scales : Out(`read_port`). The second only if the factor can have scales.
    o : Out(stream). For the core's `a` or `b`.
    """

    def __init__(self, spec: ChipSpec, side: str) -> None:
        self.spec = spec
        self.side = side
        self._formats = spec.stored_formats(side)
        self._scale_bits = 8 * spec.scale_bytes if spec.scale_formats(side) else 0
        self._has_windows = side == "a" and spec.has_windows
        self._tag = data.StructLayout({"kind": _KIND, "scales": self._scale_bits, "padding": padding_layout(spec)})
        members = {
            "order": In(stream.Signature(ORDER)),
            "elements": Out(read_port(spec, spec.factor_bytes(side))),
            "o": Out(stream.Signature(spec.core.vector_bits[side])),
        }
        if self._scale_bits:
            members["scales"] = Out(read_port(spec, spec.scale_bytes))
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.element_read = read = BufferedRead(self.spec, self.spec.factor_bytes(self.side), self._tag)
        wiring.connect(m, read.port, wiring.flipped(self.elements))
        if self._has_windows:
            self._ask_for_windows(m, read.i)
        else:
            self._ask(m, self._walk(m), read.i)
        vectors = self._unpack(m, read.o)
        if self.side == "b" and self.spec.transposes:
            vectors = self._transpose(m, vectors)
        if len(self._formats) > 1:
            self._widen(m, vectors)
        else:
            self._pass_on(m, vectors)
        return m

    def _bytes_of(self, count: Value | int, stored: Value) -> Value:
        bits = {kind: Value.cast(count * fmt.stored_bits) for kind, fmt in self._formats.items()}
        return (select(stored, bits) + 7)[3:]

    def _ask_for_windows(self, m: Module, reads: stream.Interface) -> None:
        m.submodules.windows = windows = Windows(self.spec)
        wiring.connect(m, wiring.flipped(self.order), windows.order)
        m.d.comb += reads.valid.eq(windows.o.valid)
        m.d.comb += reads.payload.request.eq(windows.o.payload.request)
        m.d.comb += reads.payload.tag.padding.eq(windows.o.payload.padding)
        m.d.comb += windows.o.ready.eq(reads.ready)

    def _walk(self, m: Module) -> stream.Interface:
        spec, core = self.spec, self.spec.core
        tag = data.StructLayout({"kind": _KIND, "command": spec.count_bits})
        loops = product_loops(spec, core.accumulator if self.side == "a" else max(core.cols, core.tile_k))
        m.submodules.walker = walker = Walker(loops, dict.fromkeys(("elements", "scales"), address_bits(spec)), tag)
        matmul, walk = command_in(self.order.payload, Matmul, spec), walker.i.payload
        factor = matmul[self.side]
        m.d.comb += walker.i.valid.eq(self.order.valid)
        m.d.comb += self.order.ready.eq(walker.i.ready)
        m.d.comb += walk.tag.command.eq(self.order.payload.number)
        for name in ("stored", "scaled", "group_log2"):
            m.d.comb += walk.tag.kind[name].eq(factor[name])

        # Every tile along N meets the same rows of A, and has rows of B of its own.
        vectors_per_tile = matmul.m if self.side == "a" else core.cols
        rows_per_tile = 0 if self.side == "a" else core.cols
        elements, scales = factor.elements, factor.scales
        along_k = self._bytes_of(core.tile_k, factor.stored)
        set_sizes(m, walk, (matmul.k, matmul.n, vectors_per_tile))
        set_path(m, walk.paths.elements, elements.address, (along_k, rows_per_tile * elements.pitch, elements.pitch))
        set_path(m, walk.paths.scales, scales.address, (0, rows_per_tile * scales.pitch, scales.pitch))
        if self.side == "b" and spec.transposes:
            with m.If(factor.transposed):
                m.d.comb += walk.tag.kind.transposed.eq(1)
                along_n = self._bytes_of(core.cols, factor.stored)
                strides = (core.tile_k * elements.pitch, along_n, elements.pitch)
                m.d.comb += walk.sizes.inner.eq(core.tile_k)
                set_path(m, walk.paths.elements, elements.address, strides)
        return walker.o

    def _ask(self, m: Module, steps: stream.Interface, reads: stream.Interface) -> None:
        """For each vector's bytes, with a tag of its `kind` and its `scales`."""
        core, step = self.spec.core, steps.payload
        kind = Signal(_KIND)
        m.d.comb += kind.eq(step.tag.kind)
        m.d.comb += kind.ends_tile.eq(step.ends_inner)

        # The core takes whole tiles. What lies beyond the matrix is not read, and changes no result.
        live_k = least(step.left.outer, core.tile_k)
        count = Signal(range(self.spec.factor_elements(self.side) + 1))
        if self.side == "a":
            m.d.comb += count.eq(live_k)
        else:
            live_n = least(step.left.middle, core.cols)
            with m.If(kind.transposed & (step.index.inner < live_k)):
                m.d.comb += count.eq(live_n)
            with m.If(~kind.transposed & (step.index.inner < live_n)):
                m.d.comb += count.eq(live_k)

        request = Signal(request_layout(self.spec))
        m.d.comb += request.address.eq(step.addresses.elements)
        m.d.comb += request.size.eq(self._bytes_of(count, kind.stored))
        m.d.comb += request.command.eq(step.tag.command)

        source = steps
        if self._scale_bits:
            source = self._read_scales(m, steps, request, kind, count)
            request, kind = source.payload.tag.request, source.payload.tag.kind
            m.d.comb += reads.payload.tag.scales.eq(source.payload.data)
        m.d.comb += reads.valid.eq(source.valid)
        m.d.comb += reads.payload.request.eq(request)
        m.d.comb += reads.payload.tag.kind.eq(kind)
        m.d.comb += source.ready.eq(reads.ready)

    def _read_scales(
        self, m: Module, steps: stream.Interface, elements: data.View, kind: data.View, count: Value
    ) -> stream.Interface:
        """Returns the scales of a vector of `count` elements, with a tag of the `request` for those and its `kind`."""
        spec, step = self.spec, steps.payload
        tag = data.StructLayout({"request": request_layout(spec), "kind": _KIND})
        m.submodules.scale_read = read = BufferedRead(spec, spec.scale_bytes, tag)
        wiring.connect(m, read.port, wiring.flipped(self.scales))
        m.d.comb += read.i.valid.eq(steps.valid)
        m.d.comb += read.i.payload.tag.request.eq(elements)
        m.d.comb += read.i.payload.tag.kind.eq(kind)
        m.d.comb += steps.ready.eq(read.i.ready)

        block = spec.arithmetic.scale_block
        group_log2 = exact_log2(block) if block else kind.group_log2
        first_group = (step.index.outer * spec.core.tile_k)[:COUNT_BITS] >> group_log2
        groups = ((count - 1)[: len(count)] >> group_log2) + 1
        size_log2 = kind.scaled == Scales.BF16
        request = read.i.payload.request
        m.d.comb += request.address.eq(step.addresses.scales + (first_group << size_log2))
        m.d.comb += request.command.eq(step.tag.command)
        with m.If(count.any() & (kind.scaled != Scales.NONE)):
            m.d.comb += request.size.eq(groups << size_log2)
        return read.o

    def _unpack(self, m: Module, packed: stream.Interface) -> stream.Interface:
        """A register, in which every one of the `elements` has the room of the widest."""
        count, room = self.spec.factor_elements(self.side), self.spec.element_bits(self.side)
        layout = data.StructLayout({"elements": count * room, "tag": packed.payload.tag.shape()})
        vector = Signal(layout, reset_less=True)
        unpacked = stream.Signature(layout).create(path=("unpacked",))
        m.d.comb += unpacked.payload.eq(vector)
        m.d.comb += packed.ready.eq(unpacked.ready | ~unpacked.valid)
        with m.If(packed.ready):
            m.d.sync += unpacked.valid.eq(packed.valid)
        with m.If(transfers(packed)):
            m.d.sync += vector.tag.eq(packed.payload.tag)
            octets = packed.payload.data
            m.d.sync += vector.elements.eq(_padded(octets, packed.payload.tag.padding) if self._has_windows else octets)
            for bits in sorted({fmt.stored_bits for fmt in self._formats.values()} - {room}):
                kinds = [kind for kind, fmt in self._formats.items() if fmt.stored_bits == bits]
                with m.If(packed.payload.tag.kind.stored.matches(*kinds)):
                    m.d.sync += vector.elements.eq(
                        Cat(resized(octets.word_select(at, bits), room) for at in range(count))
                    )
        return unpacked

    def _transpose(self, m: Module, vectors: stream.Interface) -> stream.Interface:
        """A vector that needs no transposing goes round, once all before it have left."""
        m.submodules.transposer = transposer = Transposer(self.spec)
        columns = stream.Signature(vectors.payload.shape()).create(path=("columns",))
        kind = vectors.payload.tag.kind
        m.d.comb += transposer.i.valid.eq(vectors.valid & kind.transposed)
        m.d.comb += transposer.i.payload.elements.eq(vectors.payload.elements)
        m.d.comb += transposer.i.payload.stored.eq(kind.stored)
        m.d.comb += transposer.i.payload.ends_tile.eq(kind.ends_tile)
        m.d.comb += transposer.o.ready.eq(columns.ready)
        m.d.comb += vectors.ready.eq(Mux(kind.transposed, transposer.i.ready, transposer.empty & columns.ready))

        with m.If(transposer.empty):
            m.d.comb += columns.valid.eq(vectors.valid & ~kind.transposed)
            m.d.comb += columns.payload.eq(vectors.payload)
        with m.Else():
            m.d.comb += columns.valid.eq(transposer.o.valid)
            m.d.comb += columns.payload.elements.eq(transposer.o.payload.elements)
            m.d.comb += columns.payload.tag.kind.stored.eq(transposer.o.payload.stored)
        return columns

    def _widen(self, m: Module, vectors: stream.Interface) -> None:
        spec, vector = self.spec, vectors.payload
        tile_k = spec.core.tile_k
        m.submodules.wideners = mesh = Mesh(lambda: Widener(spec), 1, tile_k, ELEMENT_ROUTES, ["element"])
        m.submodules.widened = results = Results(len(self.o.payload), WIDEN_LATENCY)
        wiring.connect(m, results.o, wiring.flipped(self.o))
        m.d.comb += vectors.ready.eq(results.room)
        m.d.comb += results.order.eq(transfers(vectors))
        m.d.comb += results.word.eq(Cat(word[: spec.arithmetic.b.bits] for word in mesh.outputs["element"]))

        scales = [_scale(m, vector.tag, first) for first in range(0, tile_k, 1 << LEAST_GROUP_LOG2)]
        mesh.drive(m, ["element"], [vector.elements.word_select(at, spec.element_bits("b")) for at in range(tile_k)])
        mesh.drive(m, ["scale"], [scales[at >> LEAST_GROUP_LOG2] for at in range(tile_k)])
        mesh.drive(m, ["stored"], [vector.tag.kind.stored])

    def _pass_on(self, m: Module, vectors: stream.Interface) -> None:
        """Pack the vector into one operand for each PE: its lanes, then its scales."""
        arithmetic, vector = self.spec.arithmetic, vectors.payload
        fmt, room = self._formats[Stored.NATIVE], self.spec.element_bits(self.side)
        fields = []
        for row in range(self.spec.core.rows):
            for lane in range(arithmetic.lanes):
                fields.append(vector.elements.word_select(row * arithmetic.lanes + lane, room)[: fmt.bits])
            for block in range(arithmetic.scales):
                assert arithmetic.scale is not None
                fields.append(
                    vector.tag.scales.word_select(row * arithmetic.scales + block, 8)[: arithmetic.scale.bits]
                )
        m.d.comb += self.o.valid.eq(vectors.valid)
        m.d.comb += self.o.payload.eq(Cat(fields))
        m.d.comb += vectors.ready.eq(self.o.ready)


def _padded(octets: Value, padding: data.View) -> Value:
    ones = Const(-1, len(octets))
    was_read = ((ones << (8 * padding.first)) & ~(ones << (8 * padding.end)))[: len(octets)]
    return (octets & was_read) | (padding.fill.replicate(len(octets) // 8) & ~was_read)


def _scale(m: Module, tag: data.View, element: int) -> Value:
    """The BF16 that multiplies this element of a vector."""
    group = Const(element) >> tag.kind.group_log2
    choices = {
        Scales.NONE: Const(BF16_ONE),
        Scales.BF16: tag.scales.word_select(group, 16),
        Scales.E8M0: e8m0_as_bf16(tag.scales.word_select(group, 8)),
    }
    scale = Signal(16, name=f"scale_from{element}")
    m.d.comb += scale.eq(select(tag.kind.scaled, choices))
    return scale
