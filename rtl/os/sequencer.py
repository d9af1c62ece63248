"""Cuts jobs into the tiles of the output-stationary core."""

from amaranth.hdl import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import DIMENSION_BITS, OutputStationarySpec

from ..ports import job_layout, mode_field


class Sequencer(wiring.Component):
    """Lists a job's tiles of D, row by row.

    Latency is 1 cycle and throughput one tile a cycle, also from one job to the next.

    Members
    -------
    job : In(stream of `job_layout`)
    tile : Out(stream). The job's `k` and `mode`, and whether this is its `last` tile.
    """

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        tile = data.StructLayout({"k": DIMENSION_BITS, "last": 1, **mode_field(spec)})
        super().__init__({"job": In(stream.Signature(job_layout(spec))), "tile": Out(stream.Signature(tile))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        tile = self.tile.payload
        next_job = self.job.payload

        current_job = Signal(job_layout(spec))
        m_left = Signal(DIMENSION_BITS)  # The rows of D from this tile's first on.
        n_left = Signal(DIMENSION_BITS)  # The columns of D from this tile's first on.
        is_last_along_m = m_left <= spec.rows
        is_last_along_n = n_left <= spec.cols

        m.d.comb += tile.k.eq(current_job.k)
        m.d.comb += tile.last.eq(is_last_along_m & is_last_along_n)
        if spec.pe.mode_bits:
            m.d.comb += tile.mode.eq(current_job.mode)

        last_tile_leaves = self.tile.ready & tile.last
        m.d.comb += self.job.ready.eq(~self.tile.valid | last_tile_leaves)

        with m.If(self.job.ready):  # Take the next job. One with a size of zero is dropped.
            m.d.sync += self.tile.valid.eq(self.job.valid & next_job.m.any() & next_job.n.any() & next_job.k.any())
            m.d.sync += current_job.eq(next_job)
            m.d.sync += m_left.eq(next_job.m)
            m.d.sync += n_left.eq(next_job.n)
        with m.Elif(self.tile.ready & is_last_along_n):
            m.d.sync += m_left.eq(m_left - spec.rows)
            m.d.sync += n_left.eq(current_job.n)
        with m.Elif(self.tile.ready):
            m.d.sync += n_left.eq(n_left - spec.cols)
        return m
