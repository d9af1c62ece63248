"""The tasks that the accelerator cuts a product into, and what each of them moves over the bus."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arithmetic import Arithmetic

from ..workload import Layer
from .core import ceil_div, result_bits

_MOST_KINDS = 4  # Of whole blocks on an axis. Where they lie in more ways than this, each kind is an average.


@dataclass(frozen=True)
class Span:
    """`count` stretches of an axis, each `size` elements long, that start `stride` apart from `start`."""

    start: int
    size: int
    count: int = 1
    stride: int = 0

    def divided(self, unit: int) -> "Span":
        return Span(self.start // unit, ceil_div(self.size, unit), self.count, self.stride // unit)

    def offsets(self, bits: int, beat: int) -> list[tuple[int, Fraction]]:
        """The bits of a beat at which stretches start, each with its share of them. They repeat, so there are few."""
        period = beat // math.gcd(beat, self.stride * bits)
        return [
            ((self.start + at * self.stride) * bits % beat, Fraction(ceil_div(self.count - at, period), self.count))
            for at in range(min(period, self.count))
        ]


@dataclass(frozen=True)
class Axis:
    """M, N or K, cut into blocks. Blocks that are `period` apart lie alike on the bus, and only the last is short."""

    size: int
    block: int
    period: int

    @property
    def count(self) -> int:
        return ceil_div(self.size, self.block)

    def spans(self) -> list[Span]:
        """Each kind of block, with the last one last."""
        whole, block, period = self.count - 1, self.block, self.period
        kinds = [
            Span(at * block, block, ceil_div(whole - at, period), period * block) for at in range(min(period, whole))
        ]
        return [*kinds, Span(whole * block, self.size - whole * block)]

    def kinds(self, count: int) -> list[int]:
        """The index in `spans` of each block, were there only `count` of them."""
        return [at % self.period for at in range(count - 1)] + [min(self.period, self.count - 1)]


def axes(layer: Layer, spec: AcceleratorSpec, arithmetic: Arithmetic) -> list[Axis]:
    beat, bits = 8 * spec.bus_bytes, min(arithmetic.a.stored_bits, arithmetic.b.stored_bits)
    blocks = spec.blocks.for_job(layer.m, layer.n)
    along_rows = (layer.transposed[0], True, not layer.transposed[0] or layer.transposed[1])
    return [
        Axis(
            size,
            block,
            min(_MOST_KINDS, beat // math.gcd(beat, block * bits)) if stored and beat % (block * bits) else 1,
        )
        for size, block, stored in zip((layer.m, layer.n, layer.k), blocks, along_rows, strict=True)
    ]


@dataclass(frozen=True)
class Bursts:
    """`count` bursts, each of `beats` beats and `cycles` cycles of the DMA on average. They carry `bits` in all."""

    count: int = 0
    beats: Fraction = Fraction(0)
    cycles: float = 0
    bits: int = 0


@dataclass(frozen=True)
class Task:
    """A block of D and a stretch of K. Of those that differ only in their addresses, this is the average."""

    m: int
    n: int
    k: int
    factors: tuple[tuple[str, Bursts], ...]
    """The rows of "a" and of "b", and then of their scales, in the order of fetching."""
    bias: Bursts
    whole_tiles: Bursts
    last_tile: Bursts
    """With `whole_tiles`, one row of the block of D."""

    @classmethod
    def of(cls, m: Span, n: Span, k: Span, layer: Layer, spec: AcceleratorSpec, arithmetic: Arithmetic) -> "Task":
        beat = 8 * spec.bus_bytes

        def factor(side: str, bits: int, shared: int) -> Bursts:
            lines, depth, depths = (m if side == "a" else n), spec.core.tile_k // shared, k.divided(shared)
            width = 1 if spec.core.kind == "ws" else spec.core.rows if side == "a" else spec.core.cols
            if (side == "a") != (layer.transposed[side == "b"] and spec.transposes):  # Stored rows run along K.
                return _reads(lines.size, depths, bits, _power_of_two(width) * depth, beat)
            return _reads(depths.size, lines, bits, _power_of_two(depth) * width, beat)

        factors = [(side, factor(side, getattr(arithmetic, side).stored_bits, 1)) for side in "ab"]
        if any(mode.scale for mode in spec.pe.modes):
            shared = arithmetic.scale_block
            factors += [(side, factor(side, 8, shared) if shared else Bursts()) for side in "ab"]
        bits = result_bits(arithmetic)
        bias = _reads(1, n, bits, spec.core.cols, beat) if layer.bias else Bursts()
        # How many rows of one tile leave the core before those of the next.
        run = m.size if spec.core.kind == "ws" else min(m.size, spec.core.rows) if spec.pe.sum_latency == 1 else 1
        return cls(m.size, n.size, k.size, tuple(factors), bias, *_writes(n, bits, spec.core.cols, beat, run))


class Step(NamedTuple):
    """A task, and its place in its block of D."""

    task: Task
    first_k: bool
    last_k: bool


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@functools.lru_cache(maxsize=1024)
def _reads(rows: int, columns: Span, bits: int, piece: int, beat: int) -> Bursts:
    """The reader cuts a row into the scratchpad's pieces, and those into parts of up to a beat: one part a cycle."""
    length, piece = columns.size * bits, piece * bits
    parts = length // piece * ceil_div(piece, beat) + ceil_div(length % piece, beat)
    beats = cycles = Fraction(0)
    for offset, share in columns.offsets(bits, beat):
        beats += share * ceil_div(offset + length, beat)
        cycles += share * (parts + (offset + min(length, piece, beat) > beat))  # The first part may need two beats.
    return Bursts(rows, beats, float(cycles), rows * length)


@functools.lru_cache(maxsize=1024)
def _writes(columns: Span, bits: int, cols: int, beat: int, run: int) -> tuple[Bursts, Bursts]:
    """A burst for each tile of a row."""
    sizes = [min(cols, columns.size - start) * bits for start in range(0, columns.size, cols)]
    offsets = columns.offsets(bits, beat)
    beats = [
        [ceil_div((offset + at * cols * bits) % beat + size, beat) for at, size in enumerate(sizes)]
        for offset, _ in offsets
    ]
    cycles = [_writer_cycles(row, run) for row in beats]

    def bursts(tiles: slice) -> Bursts:
        if not (count := len(sizes[tiles])):
            return Bursts()
        all_beats = sum(share * sum(row[tiles]) for (_, share), row in zip(offsets, beats, strict=True))
        all_cycles = sum(share * sum(row[tiles]) for (_, share), row in zip(offsets, cycles, strict=True))
        return Bursts(count, Fraction(all_beats, count), all_cycles / count, sum(sizes[tiles]))

    return bursts(slice(-1)), bursts(slice(-1, None))


def _writer_cycles(beats: list[int], run: int) -> list[float]:
    """Per burst of each tile, of which `run` come in a row.

    A burst's data waits two cycles for its address to reach the memory. A single beat fits the bus's register, so the
    next address overlaps its wait, and only every second of such bursts waits.
    """
    cycles, singles = [float(each) for each in beats], 0
    for lap in range(3):  # A row's last burst may pair with the next row's first, so the first lap only sets that up.
        for at, count in enumerate(beats):
            waits, singles = divmod(singles + run, 2) if count == 1 else (run, 0)
            cycles[at] += waits / run if lap else 0
    return cycles
