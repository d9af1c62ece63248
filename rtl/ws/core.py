"""The weight-stationary core: flow control and the accumulator around the grid."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring

from macgrid.spec.arrays import WeightStationarySpec

from ..delay import delayed_flag
from ..fifo import Fifo
from ..padding import padded_vector
from ..pe.element import mode_of
from ..ports import core_signature
from ..results import Results
from .grid import Grid
from .sequencer import Sequencer, tile_layout


class WeightStationaryCore(wiring.Component):
    """D = A·B + C for any M, N and K, job after job.

    A vector's sums leave `spec.latency` cycles after its last K tile went in. Each stream moves up to one vector
    a cycle; `golden.cycles` gives a job's exact length. An input's `ready` may depend on the other inputs' `valid`.

    Members
    -------
    job, a, b, c : In(stream); d : Out(stream). See `core_signature`.
    """

    def __init__(self, spec: WeightStationarySpec) -> None:
        self.spec = spec
        super().__init__(core_signature(spec))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        m.submodules.sequencer = sequencer = Sequencer(spec)
        m.submodules.grid = grid = Grid(spec)
        # Partial sums come round in the order in which they are needed, and a block of them always fits.
        m.submodules.accumulator = accumulator = Fifo(len(grid.d), spec.accumulator)
        m.submodules.results = results = Results(len(grid.d), grid.latency)
        wiring.connect(m, wiring.flipped(self.job), sequencer.job)
        wiring.connect(m, results.o, wiring.flipped(self.d))

        # Activations: the grid cannot stall, so a vector goes in only with its sums at hand and room for its result.
        tile = Signal(tile_layout(spec))
        active = Signal()
        unswapped = Signal()  # The tile's first vector has yet to go in.
        may_issue = Signal()
        issue = Signal()
        m.d.comb += [
            may_issue.eq(active & (~tile.last_k | results.room)),
            self.a.ready.eq(may_issue & Mux(tile.first_k, self.c.valid, accumulator.o.valid)),
            self.c.ready.eq(may_issue & tile.first_k & self.a.valid),
            accumulator.o.ready.eq(may_issue & ~tile.first_k & self.a.valid),
            issue.eq(self.a.valid & self.a.ready),
        ]
        with m.If(issue):
            m.d.sync += [unswapped.eq(0), active.eq(tile.more_rows.any()), tile.more_rows.eq(tile.more_rows - 1)]

        # Weights: the next tile loads from the moment that this one's swap frees the shadow registers.
        column = Signal(range(spec.cols + 1))
        loaded = Signal()  # The sequencer's tile is in the shadow registers, and waits for its turn.
        completes = Signal()
        m.d.comb += [
            self.b.ready.eq(sequencer.tile.valid & ~loaded & (~unswapped | issue)),
            grid.load.eq(self.b.valid & self.b.ready),
            completes.eq(grid.load & (column == spec.cols - 1)),
            sequencer.tile.ready.eq((loaded | completes) & (~active | (issue & ~tile.more_rows.any()))),
        ]
        with m.If(grid.load):
            m.d.sync += [column.eq(Mux(completes, 0, column + 1)), loaded.eq(completes)]
        with m.If(sequencer.tile.ready):
            m.d.sync += [tile.eq(sequencer.tile.payload), active.eq(1), unswapped.eq(1), loaded.eq(0)]

        starts, next_tile = list(range(0, spec.tile_k, spec.pe.lanes)), sequencer.tile.payload
        m.d.comb += [
            grid.a.eq(padded_vector(spec.pe, "a", self.a.payload, mode_of(tile), tile.live, starts)),
            grid.b.eq(padded_vector(spec.pe, "b", self.b.payload, mode_of(next_tile), next_tile.live, starts)),
            grid.swap.eq(issue & unswapped),
            grid.first.eq(column == 0),
            grid.c.eq(Mux(tile.first_k, self.c.payload, accumulator.o.payload)),
            accumulator.i.payload.eq(grid.d),
            accumulator.i.valid.eq(delayed_flag(m, "partial", issue & ~tile.last_k, grid.latency)),
            [results.order.eq(issue & tile.last_k), results.word.eq(grid.d)],
        ]
        return m
