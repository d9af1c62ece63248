"""The matrix unit: a weight-stationary core that takes its operands from the SRAM, and leaves its results there."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COUNT_BITS, Matmul
from macgrid.spec.registers import Convert

from ..delay import delayed
from ..fifo import Queue
from ..logic import least, resized, select, transfers
from ..mesh import Mesh
from ..narrowing import NARROW_STEPS
from ..ws.core import WeightStationaryCore
from .converters import SUM_ROUTES, Narrower
from .factors import FactorReader
from .layouts import ORDER, UNIT, command_in
from .ports import ADDRESS_BITS, BufferedRead, BufferedWrite, read_port, write_port
from .walker import Walker, set_path, set_sizes

COMMANDS_IN_FLIGHT = 8
NARROW_LATENCY = len(NARROW_STEPS)

_SUMS_TAG = data.StructLayout({"present": 1, "convert": 2, "command": COUNT_BITS})


class MatrixUnit(wiring.Component):
    """Runs each `Matmul` as one job of the core.

    The core's five streams each have a queue of commands, and follow it at their own pace. So one command's weights
    load while the one before computes, and the sums of a third are still leaving. Throughput is the core's.

    Members
    -------
    unit : In(`UNIT`)
    a, b, c : Out(`read_port`), and a_scales and b_scales if this chip has such scales. `read_ports` names them all.
    d : Out(`write_port`)
    computing : Out. The grid takes a vector of A.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        self._factors = {side: FactorReader(spec, side) for side in "ab"}
        reads = {side: read_port(spec.factor_bytes(side)) for side in "ab"}
        reads |= {f"{side}_scales": read_port(spec.scale_bytes) for side in "ab" if spec.scale_formats(side)}
        reads["c"] = read_port(spec.sum_bytes)
        self.read_ports = list(reads)
        members = {"unit": In(UNIT), "d": Out(write_port(spec.sum_bytes)), "computing": Out(1)}
        super().__init__(members | {name: Out(port) for name, port in reads.items()})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.core = core = WeightStationaryCore(self.spec.core)
        m.d.comb += self.computing.eq(transfers(core.a))

        order = self.unit.order
        queues = {name: Queue(ORDER, COMMANDS_IN_FLIGHT) for name in ("job", "a", "b", "c", "d")}
        m.d.comb += order.ready.eq(Cat(queue.i.ready for queue in queues.values()).all())
        for name, queue in queues.items():
            m.submodules[f"{name}_orders"] = queue
            m.d.comb += queue.i.valid.eq(transfers(order))
            m.d.comb += queue.i.payload.eq(order.payload)

        jobs = queues["job"].o
        m.d.comb += core.job.valid.eq(jobs.valid)
        m.d.comb += jobs.ready.eq(core.job.ready)
        for size in "mnk":
            m.d.comb += core.job.payload[size].eq(command_in(jobs.payload, Matmul)[size])

        for side, reader in self._factors.items():
            m.submodules[f"{side}_reader"] = reader
            wiring.connect(m, queues[side].o, reader.order)
            wiring.connect(m, reader.o, getattr(core, side))
            wiring.connect(m, reader.elements, wiring.flipped(getattr(self, side)))
            if self.spec.scale_formats(side):
                wiring.connect(m, reader.scales, wiring.flipped(getattr(self, f"{side}_scales")))

        self._read_sums(m, self._walk_sums(m, "c", queues["c"].o), core.c)
        self._write_sums(m, self._walk_sums(m, "d", queues["d"].o), core.d)
        return m

    def _bytes_of(self, count: Value | int, convert: Value) -> Value:
        """Of this many sums."""
        sizes = {kind: Value.cast(count * fmt.stored_bytes(1)) for kind, fmt in self.spec.result_formats.items()}
        return select(convert, sizes)

    def _walk_sums(self, m: Module, name: str, orders: stream.Interface) -> stream.Interface:
        """The vectors of "c" or "d": tile by tile along N, and row by row in each."""
        cols = self.spec.core.cols
        m.submodules[f"{name}_walker"] = walker = Walker((1, cols, 1), {"sums": ADDRESS_BITS}, _SUMS_TAG)
        matmul, walk = command_in(orders.payload, Matmul), walker.i.payload
        m.d.comb += walker.i.valid.eq(orders.valid)
        m.d.comb += orders.ready.eq(walker.i.ready)
        m.d.comb += walk.tag.present.eq(matmul.has_c if name == "c" else 1)
        m.d.comb += walk.tag.convert.eq(Convert.NONE if name == "c" else matmul.convert)
        m.d.comb += walk.tag.command.eq(orders.payload.number)
        set_sizes(m, walk, (1, matmul.n, matmul.m))
        tile_bytes = self._bytes_of(cols, walk.tag.convert)
        set_path(m, walk.paths.sums, matmul[name].address, (0, tile_bytes, matmul[name].pitch))
        return walker.o

    def _request(self, m: Module, request: data.View, step: data.View) -> None:
        size = self._bytes_of(least(step.left.middle, self.spec.core.cols), step.tag.convert)
        m.d.comb += request.address.eq(step.addresses.sums)
        m.d.comb += request.size.eq(Mux(step.tag.present, size, 0))
        m.d.comb += request.command.eq(step.tag.command)

    def _read_sums(self, m: Module, steps: stream.Interface, c: stream.Interface) -> None:
        m.submodules.c_read = read = BufferedRead(self.spec.sum_bytes, tag=1)
        wiring.connect(m, read.port, wiring.flipped(self.c))
        m.d.comb += read.i.valid.eq(steps.valid)
        m.d.comb += read.i.payload.tag.eq(steps.payload.tag.present)
        m.d.comb += steps.ready.eq(read.i.ready)
        self._request(m, read.i.payload.request, steps.payload)

        fmt = self.spec.arithmetic.output
        sums = Cat(
            read.o.payload.data.word_select(at, fmt.stored_bits)[: fmt.bits] for at in range(self.spec.core.cols)
        )
        m.d.comb += c.valid.eq(read.o.valid)
        m.d.comb += c.payload.eq(Mux(read.o.payload.tag, sums, 0))
        m.d.comb += read.o.ready.eq(c.ready)

    def _write_sums(self, m: Module, steps: stream.Interface, d: stream.Interface) -> None:
        spec = self.spec
        cols = spec.core.cols
        m.submodules.narrowers = mesh = Mesh(lambda: Narrower(spec), 1, cols, SUM_ROUTES, ["sum"])
        m.submodules.d_write = write = BufferedWrite(spec.sum_bytes, NARROW_LATENCY)
        wiring.connect(m, write.port, wiring.flipped(self.d))
        m.d.comb += self.unit.finish.eq(write.finish)

        m.d.comb += write.order.eq(steps.valid & d.valid & write.room)
        m.d.comb += write.last.eq(steps.payload.last)
        m.d.comb += steps.ready.eq(write.order)
        m.d.comb += d.ready.eq(write.order)
        self._request(m, write.request, steps.payload)

        convert = steps.payload.tag.convert
        mesh.drive(m, ["sum"], [d.payload.word_select(col, spec.core.pe.sum_bits) for col in range(cols)])
        mesh.drive(m, ["convert"], [convert])
        packed = {
            kind: Cat(resized(word, fmt.stored_bits) for word in mesh.outputs["sum"])
            for kind, fmt in spec.result_formats.items()
        }
        m.d.comb += write.data.eq(select(delayed(m, "convert", convert, NARROW_LATENCY), packed))
