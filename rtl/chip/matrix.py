"""The matrix unit: a weight-stationary core that takes its operands from the SRAM, and leaves its results there."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import MULTIPLIER_BYTES, Matmul
from macgrid.spec.registers import Convert

from ..delay import delayed
from ..fifo import Gatherer, Queue
from ..logic import resized, select, transfers
from ..mesh import Mesh
from ..ws.core import WeightStationaryCore
from .columns import ColumnReader, Pieces
from .converters import CONVERSION, SUM_ROUTES, Narrower, narrow_latency
from .factors import FactorReader
from .layouts import ORDER, UNIT, command_in
from .ports import BufferedWrite, write_port


def commands_waiting(spec: ChipSpec) -> int:
    """For each of the core's streams, behind the one that it works on."""
    return 1 if spec.compact else 8


class MatrixUnit(wiring.Component):
    """Runs each `Matmul` as one job of the core.

    The core's five streams each have a queue of commands, and follow it at their own pace. So one command's weights
    load while the one before computes, and the sums of a third are still leaving. Throughput is the core's, except that
    a vector of D takes `spec.sum_pieces` cycles.

    Members
    -------
    unit : In(`UNIT`)
    a, b, c : Out(`read_port`), and a_scales, b_scales and multipliers if this chip has them. `read_ports` names all.
    d : Out(`write_port`)
    computing : Out. The grid takes a vector of A.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        self._factors = {side: FactorReader(spec, side) for side in "ab"}
        self._columns = {"c": ColumnReader(spec, spec.arithmetic.output.stored_bytes(1), range(spec.core.accumulator))}
        if spec.requantizes:
            self._columns["multipliers"] = ColumnReader(spec, MULTIPLIER_BYTES, 0)
        self._ports = {side: reader.elements for side, reader in self._factors.items()}
        self._ports |= {f"{side}_scales": self._factors[side].scales for side in "ab" if spec.scale_formats(side)}
        self._ports |= {name: reader.port for name, reader in self._columns.items()}
        self.read_ports = list(self._ports)
        members = {"unit": In(UNIT), "d": Out(write_port(spec, spec.sum_bytes)), "computing": Out(1)}
        super().__init__(members | {name: Out(port.signature) for name, port in self._ports.items()})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.core = core = WeightStationaryCore(self.spec.core)
        m.d.comb += self.computing.eq(transfers(core.a))
        for name, reader in (self._factors | self._columns).items():
            m.submodules[f"{name}_reader"] = reader
        for name, port in self._ports.items():
            wiring.connect(m, port, wiring.flipped(getattr(self, name)))
        orders = self._copy_orders(m, ["job", *self._factors, *self._columns, "d"])

        m.d.comb += core.job.valid.eq(orders["job"].valid)
        m.d.comb += orders["job"].ready.eq(core.job.ready)
        job, accumulator = self._matmul(orders["job"]), self.spec.core.accumulator
        m.d.comb += core.job.payload.m.eq(job.m[: accumulator.bit_length()])
        m.d.comb += core.job.payload.n.eq(job.n[: (accumulator * self.spec.core.cols).bit_length()])
        m.d.comb += core.job.payload.k.eq(job.k)

        for side, reader in self._factors.items():
            wiring.connect(m, orders[side], reader.order)
            wiring.connect(m, reader.o, getattr(core, side))
        self._read_sums(m, orders["c"], core.c)
        if self.spec.requantizes:
            self._read_multipliers(m, orders["multipliers"])
        self._write_sums(m, self._walk_results(m, orders["d"]), core.d)
        return m

    def _matmul(self, orders: stream.Interface) -> data.View:
        return command_in(orders.payload, Matmul, self.spec)

    def _copy_orders(self, m: Module, names: list[str]) -> dict[str, stream.Interface]:
        order, depth = self.unit.order, commands_waiting(self.spec)
        queues = [Queue(ORDER, depth) if depth > 1 else Gatherer(ORDER, 1) for _ in names]
        m.d.comb += order.ready.eq(Cat(queue.i.ready for queue in queues).all())
        copies = {}
        for name, queue in zip(names, queues, strict=True):
            m.submodules[f"{name}_orders"] = queue
            m.d.comb += queue.i.valid.eq(transfers(order))
            m.d.comb += queue.i.payload.eq(order.payload)
            copies[name] = copy = stream.Signature(ORDER).create(path=(f"{name}_order",))
            m.d.comb += copy.valid.eq(queue.o.valid)
            m.d.comb += copy.payload.eq(queue.o.payload.as_value())
            m.d.comb += queue.o.ready.eq(copy.ready)
        return copies

    def _describe(self, m: Module, matrices: stream.Interface, orders: stream.Interface) -> data.View:
        """Passes each order on as a matrix of its N columns. Returns that matrix, for the caller to complete."""
        m.d.comb += matrices.valid.eq(orders.valid)
        m.d.comb += orders.ready.eq(matrices.ready)
        m.d.comb += matrices.payload.columns.eq(self._matmul(orders).n)
        m.d.comb += matrices.payload.command.eq(orders.payload.number)
        return matrices.payload

    def _read_sums(self, m: Module, orders: stream.Interface, c: stream.Interface) -> None:
        """If all rows of C are the same, each tile's vector is read once. Its tag says how often it is repeated."""
        matmul, reader = self._matmul(orders), self._columns["c"]
        matrix = self._describe(m, reader.i, orders)
        rows_differ = matmul.has_c & matmul.c.pitch.any()
        m.d.comb += matrix.address.eq(matmul.c.address)
        m.d.comb += matrix.pitch.eq(matmul.c.pitch)
        m.d.comb += matrix.present.eq(matmul.has_c)
        m.d.comb += matrix.rows.eq(Mux(rows_differ, matmul.m, 1))
        m.d.comb += matrix.tag.eq(Mux(rows_differ, 0, matmul.m - 1))

        fmt, vector = self.spec.arithmetic.output, reader.o.payload
        repeats = Signal.like(vector.tag)
        is_last_use = repeats == vector.tag
        sums = (vector.data.word_select(at, fmt.stored_bits)[: fmt.bits] for at in range(self.spec.core.cols))
        m.d.comb += c.valid.eq(reader.o.valid)
        m.d.comb += c.payload.eq(Cat(sums))
        m.d.comb += reader.o.ready.eq(c.ready & is_last_use)
        with m.If(transfers(c)):
            m.d.sync += repeats.eq(Mux(is_last_use, 0, repeats + 1))

    def _read_multipliers(self, m: Module, orders: stream.Interface) -> None:
        """One vector for each tile, of the commands that requantise."""
        matmul, reader = self._matmul(orders), self._columns["multipliers"]
        matrix = self._describe(m, reader.i, orders)
        m.d.comb += matrix.address.eq(matmul.requantize.multipliers)
        m.d.comb += matrix.present.eq(1)
        m.d.comb += matrix.rows.eq(1)
        with m.If(matmul.convert != Convert.INT8):
            m.d.comb += reader.i.valid.eq(0)

    def _walk_results(self, m: Module, orders: stream.Interface) -> stream.Interface:
        spec, matmul = self.spec, self._matmul(orders)
        m.submodules.d_pieces = pieces = Pieces(spec, spec.sum_lanes, CONVERSION)
        matrix = self._describe(m, pieces.i, orders)
        sizes = {kind: Const(exact_log2(fmt.stored_bytes(1))) for kind, fmt in spec.result_formats.items()}
        m.d.comb += matrix.address.eq(matmul.d.address)
        m.d.comb += matrix.pitch.eq(matmul.d.pitch)
        m.d.comb += matrix.size_log2.eq(select(matmul.convert, sizes))
        m.d.comb += matrix.present.eq(1)
        m.d.comb += matrix.rows.eq(matmul.m)
        m.d.comb += matrix.tag.convert.eq(matmul.convert)
        for name in ("zero_point", "low", "high"):
            m.d.comb += matrix.tag[name].eq(matmul.requantize[name])
        return pieces.o

    def _write_sums(self, m: Module, pieces: stream.Interface, d: stream.Interface) -> None:
        spec, piece = self.spec, pieces.payload
        latency = narrow_latency(spec)
        m.submodules.narrowers = mesh = Mesh(lambda: Narrower(spec), 1, spec.sum_lanes, SUM_ROUTES, ["sum"])
        m.submodules.d_write = write = BufferedWrite(spec, spec.sum_bytes, latency)
        wiring.connect(m, write.port, wiring.flipped(self.d))
        m.d.comb += self.unit.finish.eq(write.finish)

        def lanes_of(vector: Value, bits: int) -> list[Value]:
            words = vector.word_select(piece.number, spec.sum_lanes * bits)
            return [words.word_select(lane, bits) for lane in range(spec.sum_lanes)]

        has_operands = pieces.valid & d.valid
        multipliers: list[Value] = [Const(0)]
        if spec.requantizes:
            vectors, requantizes = self._columns["multipliers"].o, piece.tag.convert == Convert.INT8
            has_operands &= vectors.valid | ~requantizes
            multipliers = lanes_of(vectors.payload.data, 8 * MULTIPLIER_BYTES)
            m.d.comb += vectors.ready.eq(write.order & requantizes & piece.ends_tile)
        m.d.comb += write.order.eq(has_operands & write.room)
        m.d.comb += write.request.eq(piece.request)
        m.d.comb += write.last.eq(piece.last)
        m.d.comb += pieces.ready.eq(write.order)
        m.d.comb += d.ready.eq(write.order & piece.ends_vector)

        mesh.drive(m, ["sum"], lanes_of(d.payload, spec.core.pe.sum_bits))
        mesh.drive(m, ["conversion"], [piece.tag.as_value()])
        mesh.drive(m, ["multiplier"], multipliers * (spec.sum_lanes // len(multipliers)))
        packed = {
            kind: Cat(resized(word, fmt.stored_bits) for word in mesh.outputs["sum"])
            for kind, fmt in spec.result_formats.items()
        }
        m.d.comb += write.data.eq(select(delayed(m, "convert", piece.tag.convert, latency), packed))
