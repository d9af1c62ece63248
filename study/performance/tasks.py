"""The tasks that the accelerator cuts a product into, and what each of them moves over the bus.

A job may have millions of tasks, but only a few *kinds*. Tasks of one kind have the same sizes, and their rows start at
the same places within a beat.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from macgrid.rtl.accelerator.layouts import sum_stored_bits
from macgrid.sim.bench.memory import WRITE_DATA_WAIT
from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arithmetic import STORED_SCALE_BITS, Arithmetic
from macgrid.spec.arrays import ArraySpec, WeightStationarySpec

from ..workload import Layer
from .core import ceil_div

_MOST_KINDS = 4  # Of whole blocks on an axis. Where they lie in more ways than this, each kind is an average.


@dataclass(frozen=True)
class Span:
    """The blocks of one kind along an axis: `count` of them, each `size` elements long, `stride` apart from `start`."""

    start: int
    size: int
    count: int = 1
    stride: int = 0

    def divided(self, unit: int) -> "Span":
        """The same blocks, counted in groups of `unit` elements."""
        return Span(self.start // unit, ceil_div(self.size, unit), self.count, self.stride // unit)

    def offsets(self, element_bits: int, beat_bits: int) -> list[tuple[int, Fraction]]:
        """The bits of a beat at which blocks start, each with its share of the blocks. They repeat, so are few."""
        period = beat_bits // math.gcd(beat_bits, self.stride * element_bits)
        offsets = []
        for number in range(min(period, self.count)):
            first_bit = (self.start + number * self.stride) * element_bits
            blocks = ceil_div(self.count - number, period)
            offsets.append((first_bit % beat_bits, Fraction(blocks, self.count)))
        return offsets


@dataclass(frozen=True)
class Axis:
    """M, N or K, cut into blocks. Blocks that are `period` apart are of one kind, and only the last is short."""

    size: int
    block: int
    period: int

    @property
    def count(self) -> int:
        return ceil_div(self.size, self.block)

    def spans(self) -> list[Span]:
        """A span for each kind. The last block is a kind of its own, and comes last."""
        whole_blocks = self.count - 1
        spans = []
        for kind in range(min(self.period, whole_blocks)):
            count = ceil_div(whole_blocks - kind, self.period)
            spans.append(Span(kind * self.block, self.block, count, stride=self.period * self.block))
        last_start = whole_blocks * self.block
        return [*spans, Span(last_start, self.size - last_start)]

    def kinds(self, count: int) -> list[int]:
        """The index in `spans` of each block, if the axis were shortened to `count` of them."""
        whole_kinds = [number % self.period for number in range(count - 1)]
        last_kind = min(self.period, self.count - 1)
        return [*whole_kinds, last_kind]


def axes(layer: Layer, spec: AcceleratorSpec, arithmetic: Arithmetic) -> list[Axis]:
    """M, N and K."""
    beat_bits = 8 * spec.bus_bytes
    element_bits = min(arithmetic.a.stored_bits, arithmetic.b.stored_bits)

    def axis(size: int, block: int, *, runs_along_rows: bool) -> Axis:
        block_bits = block * element_bits
        divides_a_beat = beat_bits % block_bits == 0
        if not runs_along_rows or divides_a_beat:
            return Axis(size, block, period=1)
        period = beat_bits // math.gcd(beat_bits, block_bits)
        return Axis(size, block, min(period, _MOST_KINDS))

    # Where a block starts within a beat depends only on the axes that run along some matrix's rows in memory.
    a_transposed, b_transposed = layer.transposed
    block = spec.blocks.for_job(layer.m, layer.n)
    return [
        axis(layer.m, block.m, runs_along_rows=a_transposed),
        axis(layer.n, block.n, runs_along_rows=True),
        axis(layer.k, block.k, runs_along_rows=b_transposed or not a_transposed),
    ]


@dataclass(frozen=True)
class Requests:
    """`count` requests to the reader or the writer, which carry `bits` in all. Each is modelled as one burst.

    On average, one takes `beats` beats of the bus, and keeps the reader or the writer busy for `cycles`.
    """

    count: int = 0
    beats: Fraction = Fraction(0)
    cycles: float = 0
    bits: int = 0


class FactorReads(NamedTuple):
    """The rows of a block of A or of B, or of its scales."""

    side: str
    rows: Requests
    are_scales: bool = False


@dataclass(frozen=True)
class Task:
    """A block of D and a slice of K. This is the average of all the tasks of one kind."""

    m: int
    n: int
    k: int
    factors: tuple[FactorReads, ...]
    """In the order in which they are fetched."""
    bias: Requests
    whole_tiles: Requests
    """The writes of one row of the block of D, except for the last."""
    last_tile: Requests
    """That last write, which may be shorter."""

    @classmethod
    def of(cls, m: Span, n: Span, k: Span, layer: Layer, spec: AcceleratorSpec, arithmetic: Arithmetic) -> "Task":
        core = spec.core
        beat_bits = 8 * spec.bus_bytes
        wants_transposed = dict(zip("ab", layer.transposed, strict=True))

        def factor_rows(side: str, element_bits: int, k_per_element: int) -> Requests:
            # As in `Factor`, a line is a row of A or a column of B, and a vector is a patch of lines and of K.
            lines = m if side == "a" else n
            along_k = k.divided(k_per_element)
            patch_lines = _lines_per_vector(core, side)
            patch_k = core.tile_k // k_per_element
            is_transposed = wants_transposed[side] and spec.transposes
            k_picks_the_row = is_transposed if side == "a" else not is_transposed
            if k_picks_the_row:
                return _reads(along_k.size, lines, element_bits, _word_elements(patch_k, patch_lines), beat_bits)
            return _reads(lines.size, along_k, element_bits, _word_elements(patch_lines, patch_k), beat_bits)

        factors = [FactorReads(side, factor_rows(side, getattr(arithmetic, side).stored_bits, 1)) for side in "ab"]
        if any(mode.scale for mode in spec.pe.modes):  # The fetcher visits the scales even in a mode without any.
            for side in "ab":
                rows = (
                    factor_rows(side, STORED_SCALE_BITS, arithmetic.scale_block)
                    if arithmetic.scale_block
                    else Requests()
                )
                factors.append(FactorReads(side, rows, are_scales=True))

        sum_bits = sum_stored_bits(arithmetic)
        bias = _reads(1, n, sum_bits, core.cols, beat_bits) if layer.bias else Requests()
        whole_tiles, last_tile = _writes(n, sum_bits, core.cols, beat_bits, _consecutive_rows(core, m.size))
        return cls(m.size, n.size, k.size, tuple(factors), bias, whole_tiles, last_tile)


class ScheduledTask(NamedTuple):
    """A task, and whether it has the first and the last slice of K of its block."""

    task: Task
    first_k: bool
    last_k: bool


def _lines_per_vector(core: ArraySpec, side: str) -> int:
    if isinstance(core, WeightStationarySpec):
        return 1
    return core.rows if side == "a" else core.cols


def _word_elements(patch_rows: int, patch_cols: int) -> int:
    """As `BlockFormat.word_elements`."""
    runs_per_word = 1 << (patch_rows - 1).bit_length()
    return runs_per_word * patch_cols


def _consecutive_rows(core: ArraySpec, m: int) -> int:
    """How many rows of one tile of D leave the core before a row of the next tile does."""
    if isinstance(core, WeightStationarySpec):
        return m
    tiles_take_turns = core.pe.sum_latency > 1
    return 1 if tiles_take_turns else min(m, core.rows)


@functools.lru_cache(maxsize=1024)
def _reads(rows: int, columns: Span, element_bits: int, word_elements: int, beat_bits: int) -> Requests:
    """The reader cuts a row into words, and those into chunks of at most one beat. It cuts one chunk a cycle."""
    row_bits = columns.size * element_bits
    word_bits = word_elements * element_bits
    whole_words, last_word_bits = divmod(row_bits, word_bits)
    chunks = whole_words * ceil_div(word_bits, beat_bits) + ceil_div(last_word_bits, beat_bits)
    first_chunk_bits = min(row_bits, word_bits, beat_bits)

    beats = Fraction(0)
    cycles = Fraction(0)
    for offset, share in columns.offsets(element_bits, beat_bits):
        first_chunk_needs_two_beats = offset + first_chunk_bits > beat_bits
        moves = chunks + 1 if first_chunk_needs_two_beats else chunks
        beats += share * ceil_div(offset + row_bits, beat_bits)
        cycles += share * moves
    return Requests(rows, beats, float(cycles), rows * row_bits)


@functools.lru_cache(maxsize=1024)
def _writes(
    columns: Span, element_bits: int, tile_cols: int, beat_bits: int, consecutive_rows: int
) -> tuple[Requests, Requests]:
    """A row of D is written with a request for each tile. Returns those of all the tiles but the last, and its one."""
    tile_starts = range(0, columns.size, tile_cols)
    tile_bits = [min(tile_cols, columns.size - start) * element_bits for start in tile_starts]

    # For each place in a beat at which the row may start: its share of the rows, and each tile's beats and cycles.
    placements = []
    for row_offset, share in columns.offsets(element_bits, beat_bits):
        beats = []
        for start, bits in zip(tile_starts, tile_bits, strict=True):
            offset = (row_offset + start * element_bits) % beat_bits
            beats.append(ceil_div(offset + bits, beat_bits))
        placements.append((share, beats, _writer_cycles(beats, consecutive_rows)))

    def average(tiles: slice) -> Requests:
        count = len(tile_bits[tiles])
        if count == 0:
            return Requests()
        all_beats = sum(share * sum(beats[tiles]) for share, beats, _ in placements)
        all_cycles = sum(share * sum(cycles[tiles]) for share, _, cycles in placements)
        return Requests(count, Fraction(all_beats, count), all_cycles / count, sum(tile_bits[tiles]))

    return average(slice(None, -1)), average(slice(-1, None))


def _writer_cycles(tile_beats: list[int], consecutive_rows: int) -> list[float]:
    """For each tile, the average cycles of one of its bursts. `consecutive_rows` of them come one after the other.

    A burst's data waits `WRITE_DATA_WAIT` cycles for the memory to take it. But a single beat fits the bus's register,
    so the next burst's address overlaps its wait, and only the second of each pair of such bursts waits.
    """
    # The pairs may straddle the end of a lap over the tiles, so the pattern repeats after two laps. These are averaged,
    # after a first lap that only lets the pattern settle.
    averaged_laps = 2
    wait_per_lap = WRITE_DATA_WAIT / averaged_laps
    cycles = [float(beats) for beats in tile_beats]
    unpaired = 0
    for lap in range(1 + averaged_laps):
        for tile, beats in enumerate(tile_beats):
            if beats == 1:
                waiting_bursts, unpaired = divmod(unpaired + consecutive_rows, 2)
            else:
                waiting_bursts = consecutive_rows
                unpaired = 0
            if lap > 0:
                cycles[tile] += wait_per_lap * waiting_bursts / consecutive_rows
    return cycles
