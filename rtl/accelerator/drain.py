"""From the core's results to write requests."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arrays import FIFO_LATENCY, OutputStationarySpec

from ..delay import delayed, delayed_flag, skewed
from ..fifo import SKID_LATENCY, Fifo, buffered
from ..fixed_point import MULTIPLIER_BITS
from ..logic import resized, select, transfers
from ..mesh import Mesh
from ..results import CREDIT_LATENCY, Results
from . import epilogue
from .addresses import times
from .epilogue import BOUNDS, BOUNDS_STAGE, LANE_BITS, EpilogueLane, settings_layout, settings_of
from .feeder import BLOCKS_IN_FLIGHT
from .layouts import SIZE_LOG2_BITS, d_size_log2, d_sizes_log2, task_layout
from .operands import row_of_sums
from .writer import write_request_layout

_ADDRESS_LATENCY = 4


def destination_layout(spec: AcceleratorSpec) -> data.StructLayout:
    """Where a block of D goes, and what the epilogue does to it."""
    task = task_layout(spec)
    return data.StructLayout(
        {
            **{name: task[name].shape for name in ("m", "n", "last_block")},
            "address": spec.address_bits,  # Of the block's first element.
            "stride": spec.address_bits,
            "size_log2": SIZE_LOG2_BITS,
            "settings": settings_layout(spec.pe) if spec.epilogue else 0,
            "bounds": BOUNDS if spec.epilogue else 0,
        }
    )


def destination_of(spec: AcceleratorSpec, job: data.View, task: data.View) -> Value:
    size_log2 = d_size_log2(spec, job.flags)
    fields = {name: task[name] for name in ("m", "n", "last_block")}
    fields["address"] = task.d_row_address + (task.n_start << size_log2)
    fields["stride"] = job.d_stride
    fields["size_log2"] = size_log2
    fields["settings"] = settings_of(spec.pe, job)
    fields["bounds"] = Cat(job.clamp_low, job.clamp_high)
    return Cat(resized(fields[name], field.width) for name, field in destination_layout(spec))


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
    throughput one vector a cycle. An epilogue that is narrower than the grid takes a vector in pieces, one a cycle,
    and the latency then counts from the last.

    Members
    -------
    sums : In(stream). The core's D.
    destination : In(stream of `destination_layout` that is always ready). Once for each block, when it is reserved.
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
            "destination": In(stream.Signature(destination_layout(spec), always_ready=True)),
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

        early = data.StructLayout({name: field.shape for name, field in destination_layout(spec) if name != "bounds"})
        block = early(self._of_block(m, "destinations", self.destination.payload.as_value()[: early.size], 0))

        may_enter = output_fifo.room | ~position.tag.is_final
        m.d.comb += self.sums.ready.eq(self.positions.valid & position.ends_vector & may_enter)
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
        size_log2_1 = delayed(m, "size_log2", block.size_log2, 1)
        size_1 = (self._count_elements(m, block) << size_log2_1)[: len(request.size)]
        address = self._address(m, block, size_log2_1)
        m.d.comb += request.size.eq(delayed(m, "size", size_1, depth - 1))
        m.d.comb += request.address.eq(delayed(m, "address", address, depth - _ADDRESS_LATENCY))
        m.d.comb += request.ends_job.eq(delayed(m, "ends_job", position.last & block.last_block, depth))

        results = self._results(m, block, depth)
        late_size_log2 = delayed(m, "late_size_log2", size_log2_1, depth - 1)
        m.d.comb += request.data.eq(Cat(results))
        for size_log2 in d_sizes_log2(spec) - {
            2
        }:  # Smaller elements are packed. The writer masks what lies above them.
            packed = Cat(lane[: 8 << size_log2] for lane in results)
            with m.If(late_size_log2 == size_log2):
                m.d.comb += request.data[: len(packed)].eq(packed)
        return m

    def _of_block(self, m: Module, name: str, part: Value, stage: int) -> Value:
        """A part of the destination of the block that is so many cycles into the pipeline.

        A FIFO is smaller than registers all along the way. It has the part before the block's first position comes.
        """
        m.submodules[name] = fifo = Fifo(len(part), BLOCKS_IN_FLIGHT + stage)
        block_ends = transfers(self.positions) & self.positions.payload.last
        m.d.comb += fifo.i.valid.eq(self.destination.valid)
        m.d.comb += fifo.i.payload.eq(part)
        m.d.comb += fifo.o.ready.eq(delayed_flag(m, f"{name}_used", block_ends, stage) if stage else block_ends)
        return fifo.o.payload

    def _count_elements(self, m: Module, block: data.View) -> Value:
        """How many of the vector's elements lie within D, one cycle later. The others are a tile's padding."""
        index, cols = self.positions.payload.index, self.spec.core.cols
        columns_left = block.n - index.middle * cols
        in_a_row = Mux(columns_left < cols, columns_left, cols)
        count = Mux(row_of_sums(self.spec.core, index) < block.m, in_a_row, 0)
        return delayed(m, "elements", count[: cols.bit_length()], 1)

    def _address(self, m: Module, block: data.View, size_log2_1: Value) -> Value:
        """Of the vector's first element, `_ADDRESS_LATENCY` cycles later. Adders follow the rows as they go by."""
        index, core = self.positions.payload.index, self.spec.core
        bits = len(block.address)
        is_taken = transfers(self.sums)
        previous = Signal.like(index, name="previous_index", reset_less=True)
        with m.If(is_taken):
            m.d.sync += previous.eq(index)

        row_offset_1 = Signal(bits, reset_less=True)  # From the tile's first row.
        with m.If(is_taken & (index.inner == 0)):
            m.d.sync += row_offset_1.eq(0)
        with m.Elif(is_taken & (index.inner != previous.inner)):
            m.d.sync += row_offset_1.eq(row_offset_1 + block.stride)

        if isinstance(core, OutputStationarySpec):
            tile_row_1 = self._tile_row_address(m, block, previous)
        else:  # A tile has all the block's rows.
            tile_row_1 = delayed(m, "block_address", block.address, 1)
        column_1 = delayed(m, "column", times(resized(index.middle, len(block.n)), core.cols), 1)
        row_2 = delayed(m, "row_address", (tile_row_1 + row_offset_1)[:bits], 1)
        column_offset_2 = delayed(m, "column_offset", column_1 << size_log2_1, 1)
        return delayed(m, "first_address", (row_2 + column_offset_2)[:bits], _ADDRESS_LATENCY - 2)

    def _tile_row_address(self, m: Module, block: data.View, previous: data.View) -> Value:
        """Of the first row of the vector's row of tiles, one cycle later.

        A round's tiles take turns, and may lie in several rows of tiles. Each step of a round starts at its first tile.
        """
        position = self.positions.payload
        starts_block = Signal(init=1)
        tile_row = Signal(len(block.address), reset_less=True)
        round_start = Signal(len(block.address), reset_less=True)
        starts_step = position.index.inner != previous.inner
        starts_round = starts_block | (starts_step & (position.index.inner == 0))

        address = Signal.like(tile_row, name="next_tile_row")
        with m.If(starts_block):
            m.d.comb += address.eq(block.address)
        with m.Elif(starts_step & ~starts_round):
            m.d.comb += address.eq(round_start)
        with m.Elif(position.index.outer != previous.outer):
            m.d.comb += address.eq(tile_row + times(block.stride, self.spec.core.rows))
        with m.Else():
            m.d.comb += address.eq(tile_row)

        with m.If(transfers(self.sums)):
            m.d.sync += starts_block.eq(position.last)
            m.d.sync += tile_row.eq(address)
            with m.If(starts_round):
                m.d.sync += round_start.eq(address)
        return tile_row

    def _results(self, m: Module, block: data.View, depth: int) -> list[Value]:
        """Each column's element of D in `LANE_BITS`, `depth` cycles after the vector is taken."""
        spec = self.spec
        pe, cols, width = spec.pe, spec.core.cols, spec.epilogue_lanes
        sums = [resized(self.sums.payload.word_select(col, pe.sum_bits), LANE_BITS) for col in range(cols)]
        if not spec.epilogue:
            return skewed(m, "sum", sums, [depth] * cols)

        position = self.positions.payload
        piece = Signal(range(spec.epilogue_pieces))
        with m.If(transfers(self.positions)):
            m.d.sync += piece.eq(Mux(position.ends_vector, 0, piece + 1))
        multipliers = [position.vector[lane * MULTIPLIER_BITS :][:MULTIPLIER_BITS] for lane in range(width)]
        m.submodules.epilogue = lanes = Mesh(lambda: EpilogueLane(pe), 1, width, epilogue.ROUTES, ["sum"])
        lanes.drive(m, ["sum"], [select(piece, dict(enumerate(sums[lane::width]))) for lane in range(width)])
        lanes.drive(m, ["settings"], [block.settings])
        bounds = self._of_block(m, "bounds", self.destination.payload.bounds.as_value(), BOUNDS_STAGE)
        lanes.drive(m, ["bounds"], [bounds])
        lanes.drive(m, ["multiplier"], multipliers)
        if width == cols:
            return list(lanes.outputs["sum"])

        # A vector's earlier pieces wait in a shift register for its last.
        earlier = [Signal(LANE_BITS, name=f"result{col}", reset_less=True) for col in range(cols - width)]
        results: list[Value] = [*earlier, *lanes.outputs["sum"]]
        with m.If(delayed_flag(m, "piece_is_done", transfers(self.positions), depth)):
            for register, successor in zip(earlier, results[width:], strict=True):
                m.d.sync += register.eq(successor)
        return results
