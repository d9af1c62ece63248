"""From the core's results to write requests."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arrays import DIMENSION_BITS, FIFO_LATENCY, OutputStationarySpec

from ..delay import delayed, skewed
from ..fifo import SKID_LATENCY, Fifo, buffered
from ..fixed_point import MULTIPLIER_BITS
from ..logic import resized, select, transfers
from ..mesh import Mesh
from ..results import CREDIT_LATENCY, Results
from . import epilogue
from .addresses import row_offset
from .axi import ADDRESS_BITS
from .epilogue import LANE_BITS, EpilogueLane
from .operands import row_of_sums
from .writer import write_request_layout

_ADDRESS_LATENCY = 4


def _pipeline_depth(spec: AcceleratorSpec) -> int:
    return epilogue.LATENCY if spec.epilogue else _ADDRESS_LATENCY


def output_fifo_depth(spec: AcceleratorSpec) -> int:
    """A block of D, or as much as full throughput needs."""
    return max(spec.block_vectors, _pipeline_depth(spec) + FIFO_LATENCY + CREDIT_LATENCY)


def drain_latency(spec: AcceleratorSpec) -> int:
    return _pipeline_depth(spec) + FIFO_LATENCY + SKID_LATENCY


class Drain(wiring.Component):
    """Pairs each vector of sums with its position. Finished ones pass the epilogue, and wait in the output FIFO.

    That holds a whole block of D, so the core can go on to the next while this one is written. The pipeline before it
    cannot stall, so a vector enters only if its place in the FIFO is reserved. Latency is `drain_latency` cycles, and
    throughput one vector a cycle.

    Members
    -------
    sums : In(stream). The core's D.
    positions : In(stream). The output of the feeder of `FinalSums`. Its `vector` has the epilogue's multipliers.
    requests : Out(stream of `write_request_layout`)
    partial : Out(stream). Only for an output-stationary core: the sums that have more of K ahead of them.
    full : Out. The output FIFO has no room.
    """

    def __init__(self, spec: AcceleratorSpec, position_layout: data.StructLayout) -> None:
        self.spec = spec
        sums = stream.Signature(spec.core.vector_bits["c"])
        members = {
            "sums": In(sums),
            "positions": In(stream.Signature(position_layout)),
            "requests": Out(stream.Signature(write_request_layout(spec))),
            "full": Out(1),
        }
        if isinstance(spec.core, OutputStationarySpec):
            members["partial"] = Out(sums)
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        depth = _pipeline_depth(spec)
        position = self.positions.payload
        request = Signal(write_request_layout(spec))  # At the pipeline's end.
        m.submodules.output_fifo = output_fifo = Results(request.shape().size, depth, output_fifo_depth(spec))

        may_enter = output_fifo.room | ~position.tag.is_final
        m.d.comb += self.sums.ready.eq(self.positions.valid & may_enter)
        m.d.comb += self.positions.ready.eq(self.sums.valid & may_enter)
        m.d.comb += output_fifo.order.eq(transfers(self.sums) & position.tag.is_final)  # Reserves a place.
        m.d.comb += output_fifo.word.eq(request)
        m.d.comb += self.full.eq(~output_fifo.room)

        waiting = buffered(m, "request_skid", output_fifo.o)
        m.d.comb += self.requests.payload.eq(waiting.payload)
        m.d.comb += self.requests.valid.eq(waiting.valid)
        m.d.comb += waiting.ready.eq(self.requests.ready)

        if isinstance(spec.core, OutputStationarySpec):
            # This cannot overflow: the core takes the previous task's sums back before it gives new ones.
            m.submodules.partial_fifo = partial_fifo = Fifo(len(self.sums.payload), spec.block_vectors)
            m.d.comb += partial_fifo.i.payload.eq(self.sums.payload)
            m.d.comb += partial_fifo.i.valid.eq(transfers(self.sums) & ~position.tag.is_final)
            wiring.connect(m, partial_fifo.o, wiring.flipped(self.partial))

        # Each field has a pipeline of its own, and is then delayed to the same depth. A suffix _N means N cycles in.
        size_log2_1 = delayed(m, "size_log2", position.tag.size_log2, 1)
        size_1 = (self._count_elements(m) << size_log2_1)[: len(request.size)]
        m.d.comb += request.size.eq(delayed(m, "size", size_1, depth - 1))
        m.d.comb += request.address.eq(delayed(m, "address", self._address(m, size_log2_1), depth - _ADDRESS_LATENCY))
        m.d.comb += request.ends_job.eq(delayed(m, "ends_job", position.last & position.tag.last_block, depth))

        results = self._results(m, depth)
        packed = {size_log2: Cat(lane[: 8 << size_log2] for lane in results) for size_log2 in range(3)}
        m.d.comb += request.data.eq(select(delayed(m, "late_size_log2", size_log2_1, depth - 1), packed))
        return m

    def _row_and_column(self) -> tuple[Value, Value]:
        """Of the vector's first element, within its block."""
        index = self.positions.payload.index
        return row_of_sums(self.spec.core, index), index.middle * self.spec.core.cols

    def _count_elements(self, m: Module) -> Value:
        """How many of the vector's elements lie within D, one cycle later. The others are a tile's padding."""
        tag, cols = self.positions.payload.tag, self.spec.core.cols
        row, column = self._row_and_column()
        columns_left = tag.n - column
        in_a_row = Mux(columns_left < cols, columns_left, cols)
        count = Mux(row < tag.m, in_a_row, 0)
        return delayed(m, "elements", count[: cols.bit_length()], 1)

    def _address(self, m: Module, size_log2_1: Value) -> Value:
        """D's address + row · stride + column · element size, `_ADDRESS_LATENCY` cycles later."""
        tag = self.positions.payload.tag
        row, column = self._row_and_column()
        row_1 = delayed(m, "row", (tag.m_start + row)[:DIMENSION_BITS], 1)
        column_1 = delayed(m, "column", tag.n_start + column, 1)
        stride_1 = delayed(m, "stride", tag.stride, 1)
        base_1 = delayed(m, "base", tag.address, 1)

        row_offset_2 = row_offset(m, row_1, stride_1)
        row_offset_3 = delayed(m, "row_offset", row_offset_2, 1)
        column_address_1 = (base_1 + (column_1 << size_log2_1))[:ADDRESS_BITS]
        column_address_3 = delayed(m, "column_address", column_address_1, 2)
        return delayed(m, "first_address", (row_offset_3 + column_address_3)[:ADDRESS_BITS], 1)

    def _results(self, m: Module, depth: int) -> list[Value]:
        """Each column's element of D in `LANE_BITS`, `depth` cycles later."""
        pe, cols = self.spec.pe, self.spec.core.cols
        sums = [resized(self.sums.payload.word_select(col, pe.sum_bits), LANE_BITS) for col in range(cols)]
        if not self.spec.epilogue:
            return skewed(m, "sum", sums, [depth] * cols)
        position = self.positions.payload
        multipliers = [position.vector[col * MULTIPLIER_BITS :][:MULTIPLIER_BITS] for col in range(cols)]
        m.submodules.epilogue = lanes = Mesh(lambda: EpilogueLane(pe), 1, cols, epilogue.ROUTES, ["sum"])
        lanes.drive(m, ["sum"], sums)
        lanes.drive(m, ["settings"], [position.tag.settings])
        lanes.drive(m, ["multiplier"], multipliers)
        return list(lanes.outputs["sum"])
