"""Cuts jobs into the tiles of the output-stationary core."""

from amaranth.hdl import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import DIMENSION_BITS, OutputStationarySpec

from ..names import signals
from ..ports import job_layout, mode_field


class Sequencer(wiring.Component):
    """Counts a job's output tiles, row by row.

    Latency is 1 cycle and throughput one tile a cycle, also from one job to the next.

    Members
    -------
    job : In(stream of `job_layout`)
    tile : Out(stream of the job's `k` and `mode`, and whether this is its `last` tile)
    """

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        tile = data.StructLayout({"k": DIMENSION_BITS, "last": 1, **mode_field(spec)})
        super().__init__({"job": In(stream.Signature(job_layout(spec))), "tile": Out(stream.Signature(tile))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, tile = self.spec, self.tile.payload
        job = Signal(job_layout(spec))
        m_left, n_left = signals(DIMENSION_BITS, "m_left n_left")
        m.d.comb += [getattr(tile, field).eq(job[field]) for field in ("k", *mode_field(spec))]
        m.d.comb += [
            tile.last.eq((m_left <= spec.rows) & (n_left <= spec.cols)),
            self.job.ready.eq(~self.tile.valid | (self.tile.ready & tile.last)),
        ]
        with m.If(self.job.ready):
            new = self.job.payload
            m.d.sync += [job.eq(new), m_left.eq(new.m), n_left.eq(new.n)]
            m.d.sync += self.tile.valid.eq(self.job.valid & new.m.any() & new.n.any() & new.k.any())
        with m.Elif(self.tile.ready & (n_left <= spec.cols)):
            m.d.sync += [n_left.eq(job.n), m_left.eq(m_left - spec.rows)]
        with m.Elif(self.tile.ready):
            m.d.sync += n_left.eq(n_left - spec.cols)
        return m
