"""Cuts jobs into the tiles of the weight-stationary core."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import WeightStationarySpec

from ..countdown import Countdown, countdowns
from ..fifo import Skid
from ..logic import at_most
from ..names import signals
from ..pe.element import mode_of
from ..ports import job_layout, mode_field


def tile_layout(spec: WeightStationarySpec) -> data.StructLayout:
    return data.StructLayout(
        {
            "more_rows": range(spec.accumulator),  # The A vectors that follow the first.
            "live": range(spec.tile_k + 1),  # The elements of a vector that lie within K.
            "first_k": 1,  # Sums start from C, and not from the accumulator.
            "last_k": 1,  # Sums leave as D.
            **mode_field(spec),
        }
    )


class Sequencer(wiring.Component):
    """Walks M blocks, N blocks, K tiles and a block's N tiles, outermost first, as `spec.output_blocks` describes.

    Latency is 2 cycles and throughput one tile a cycle, also from one job to the next.

    Members
    -------
    job : In(stream of `job_layout`)
    tile : Out(stream of `tile_layout`)
    """

    def __init__(self, spec: WeightStationarySpec) -> None:
        self.spec = spec
        super().__init__(
            {"job": In(stream.Signature(job_layout(spec))), "tile": Out(stream.Signature(tile_layout(spec)))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, job, depth = self.spec, self.job.payload, self.spec.accumulator
        m.submodules.buffer = buffer = Skid(tile_layout(spec))
        wiring.connect(m, buffer.o, wiring.flipped(self.tile))
        tile, step, busy = buffer.i.payload, buffer.i.ready, buffer.i.valid

        rows, cols, depths = Countdown(depth // 2, depth), Countdown(spec.cols), Countdown(spec.tile_k)
        n, k, m_left, n_left, k_left, n_left_at_block = countdowns("n k m_left n_left k_left n_left_at_block")
        # Whether all of N fits one block; whether what was left at this block's start does; and the most that may be
        # left at a block's last tile for the next block to take it all.
        n_fits, block_fits = signals(1, "n_fits block_fits")
        n_that_ends = Signal(range((depth + 1) * spec.cols + 1))
        tiles_left, more_in_half = signals(range(depth), "tiles_left more_in_half")
        first_k, ends_pass = signals(1, "first_k ends_pass")
        mode = Signal(spec.pe.mode_bits or 1)
        m.d.comb += [
            ends_pass.eq(Mux(block_fits, n_left.last, ~tiles_left.any())),
            self.job.ready.eq(~busy | (step & m_left.last & n_left.last & k_left.last)),
            tile.more_rows.eq(Mux(m_left.last, m_left.count - 1, depth // 2 - 1)),
            tile.live.eq(Mux(k_left.last, k_left.count, spec.tile_k)),
            [tile.first_k.eq(first_k), tile.last_k.eq(k_left.last)],
            [tile[field].eq(mode) for field in mode_field(spec)],
        ]

        with m.If(step):
            m.d.sync += [tiles_left.eq(Mux(ends_pass, more_in_half, tiles_left - 1)), n_left.eq(cols.after(n_left))]
            with m.If(ends_pass & ~k_left.last):
                m.d.sync += [first_k.eq(0), k_left.eq(depths.after(k_left)), n_left.eq(n_left_at_block)]
            with m.Elif(ends_pass):
                m.d.sync += [first_k.eq(1), k_left.eq(k), n_left_at_block.eq(cols.after(n_left))]
                m.d.sync += block_fits.eq(at_most(n_left.count, n_that_ends))
                with m.If(n_left.last):
                    m.d.sync += [
                        n_left.eq(n),
                        n_left_at_block.eq(n),
                        block_fits.eq(n_fits),
                        m_left.eq(rows.after(m_left)),
                    ]

        with m.If(self.job.ready):
            m.d.sync += [
                busy.eq(self.job.valid & job.m.any() & job.n.any() & job.k.any()),
                [each.eq(cols.start(job.n)) for each in (n, n_left, n_left_at_block)],
                [each.eq(depths.start(job.k)) for each in (k, k_left)],
                [m_left.eq(rows.start(job.m)), first_k.eq(1), mode.eq(mode_of(job))],
            ]
            for tiles in (1 << power for power in range(depth.bit_length())):
                with m.If(at_most(job.m, depth // tiles) | (tiles == 1)):
                    m.d.sync += [each.eq(at_most(job.n, tiles * spec.cols)) for each in (n_fits, block_fits)]
                    m.d.sync += [each.eq(max(tiles // 2 - 1, 0)) for each in (tiles_left, more_in_half)]
                    m.d.sync += n_that_ends.eq((tiles + 1) * spec.cols)
        return m
