"""Lays a product out as the streams that a design takes, and puts its results back together. It only moves bits."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from macgrid.golden.codes import PIECE_SIZE, Array
from macgrid.golden.operands import Operands
from macgrid.golden.pieces import spans
from macgrid.rtl.ports import job_layout
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import ArraySpec, MmaSpec, OutputStationarySpec, WeightStationarySpec
from macgrid.spec.pe import PeSpec

from .bench.base import Words, blank, pack, pack_fields, unpack, write_word
from .bench.streams import Feed


@dataclass(frozen=True)
class Tiling:
    """A job's feeds. A word of C or D is a `piece` of the matrix, and they lie column of pieces after column."""

    feeds: dict[str, Feed]
    shape: tuple[int, int]
    height: int
    """The rows of D, padding included."""
    piece: tuple[int, int]
    bits: int
    arithmetic: Arithmetic

    def assemble(self, results: Words) -> Array:
        d = np.empty(self.shape, self.arithmetic.output.code_dtype)
        rows, cols = self.piece
        strips = results.reshape(-1, self.height // rows, results.shape[-1])
        for across, down in _batches(strips.shape[:2], rows * cols):
            words = strips[across, down]
            elements = unpack(words.reshape(-1, words.shape[-1]), self.bits, rows * cols)
            block = elements.reshape(len(words), -1, cols).swapaxes(0, 1).reshape(-1, len(words) * cols)
            target = d[_times(down, rows), _times(across, cols)]
            target[:] = block[: len(target), : target.shape[1]]
        return d


def tile(operands: Operands, array: ArraySpec) -> Tiling:
    """Each word of D takes the place of its word of C, which the design has taken by then. So a tiling runs once."""
    m, n, _ = operands.mnk
    height = m if array.kind == "ws" else m + -m % array.rows
    rows, cols = piece = (array.rows if array.kind == "mma" else 1, array.cols)
    counts = (-(-n // cols), height // rows)
    c = blank(counts[0] * counts[1], rows * cols * array.pe.sum_bits)
    strips = c.reshape(*counts, -1)
    for across, down in _batches(counts, rows * cols):
        tiles = _tiles(_window(operands.c, _times(down, rows), _times(across, cols)), piece).swapaxes(0, 1)
        strips[across, down] = pack(tiles, array.pe.sum_bits).reshape(*tiles.shape[:2], -1)
    feeds = _FEEDS[type(array)](operands, array, c)
    feeds["d"] = Feed(c, feeds["c"].starts, feeds["c"].counts)
    return Tiling(feeds, (m, n), height, piece, array.pe.sum_bits, operands.arithmetic)


def _weight_stationary(operands: Operands, array: WeightStationarySpec, c: Words) -> dict[str, Feed]:
    (m, n, k), cols = operands.mnk, array.cols
    n_tiles, k_tiles = -(-n // cols), -(-k // array.tile_k)
    (m_count, m_size, m_last), (n_count, n_size, n_last) = array.output_blocks(m, n)
    tops = np.arange(m_count + 1)[:, None] * m_size
    heights = np.array([m_size] * m_count + [m_last])

    # Every block of rows walks the same tiles: each block of N tiles in turn, once per K tile.
    block, whole_k, within = np.indices((n_count, k_tiles, n_size)).reshape(3, -1)
    last_k, last_within = np.indices((k_tiles, n_last)).reshape(2, -1)
    k_tile = np.concatenate([whole_k, last_k])
    n_tile = np.concatenate([block * n_size + within, n_count * n_size + last_within])
    a_starts = (tops + k_tile * m).reshape(-1, 1)
    b_starts = np.tile((k_tile * n_tiles + n_tile) * cols, len(tops))[:, None]
    c_starts = (tops + np.arange(n_tiles) * m).reshape(-1, 1)
    a, b = (operand_words(operands, array.pe, side, 1, array.rows, lines) for side, lines in (("a", 1), ("b", cols)))
    return {
        "job": Feed.in_order(_jobs(operands, array, [{"m": m, "n": n, "k": k}])),
        "a": Feed(_by_k(a), a_starts, heights.repeat(len(k_tile))),
        "b": Feed(_by_k(b), b_starts, np.broadcast_to(cols, len(b_starts))),
        "c": Feed(c, c_starts, heights.repeat(n_tiles)),
    }


def _output_stationary(operands: Operands, array: ArraySpec, c: Words) -> dict[str, Feed]:
    (m, n, k), rows, slots = operands.mnk, array.rows, array.pe.sum_latency
    m_tiles, n_tiles, k_blocks = -(-m // rows), -(-n // array.cols), -(-k // array.pe.lanes)
    m_tile, n_tile = np.divmod(np.arange(m_tiles * n_tiles), n_tiles)

    def feed(words: Words, starts: Array, count: int) -> Feed:
        """The tiles of a round take turns. The last round may have fewer."""
        rounds = np.insert(starts, len(starts) // slots * slots, [-1] * (-len(starts) % slots)).reshape(-1, slots)
        return Feed(words.reshape(-1, words.shape[-1]), rounds, np.broadcast_to(count, len(rounds)))

    return {
        "job": Feed.in_order(_jobs(operands, array, [{"m": m, "n": n, "k": k}])),
        "a": feed(operand_words(operands, array.pe, "a", rows, 1, k_major=False), m_tile * k_blocks, k_blocks),
        "b": feed(operand_words(operands, array.pe, "b", array.cols, 1, k_major=False), n_tile * k_blocks, k_blocks),
        "c": feed(c, (n_tile * m_tiles + m_tile) * rows, rows),
    }


def _mma(operands: Operands, array: MmaSpec, c: Words) -> dict[str, Feed]:
    """Every output tile in turn, once per K tile, so that a tile's D has time to come back as its C."""
    size = array.tile_k
    if array.sparse:  # A stored zero of the last group may pick a row beyond K, which counts as +0.
        operands = replace(operands, b=np.pad(operands.b, ((0, -len(operands.b) % array.pattern.span), (0, 0))))
    a = operand_words(operands, array.pe, "a", array.rows, array.chain)
    b = operand_words(operands, array.pe, "b", array.cols, array.tile_span // array.pe.lanes)
    (m_tiles, k_tiles, _), n_tiles = a.shape, len(b)
    passes, counts = np.arange(k_tiles)[:, None], np.full(k_tiles * n_tiles, m_tiles)
    jobs = _jobs(operands, array, [{"k": size}, {"k": (operands.a.shape[1] - 1) % size + 1}])
    feeds = {
        "job": Feed(jobs, (passes == k_tiles - 1).astype(int), np.full(k_tiles, len(c)), holds=True),
        "a": Feed(_by_k(a), passes.repeat(n_tiles, axis=0) * m_tiles, counts),
        "b": Feed(_by_k(b), np.arange(len(counts))[:, None], counts, holds=True),
        "c": Feed(c, 0 * passes, np.full(k_tiles, len(c))),
    }
    if operands.metadata is not None:
        shape = (array.rows, size // array.pattern.stored)
        whole = slice(0, m_tiles * shape[0]), slice(0, k_tiles * shape[1])
        metadata = _tiles(_window(operands.metadata, *whole, array.pattern.codes[0]), shape)
        feeds["meta"] = Feed(pack(metadata.swapaxes(0, 1), 4), feeds["a"].starts, counts)
    return feeds


_FEEDS: dict[type, Callable[[Operands, Any, Words], dict[str, Feed]]] = {
    WeightStationarySpec: _weight_stationary,
    OutputStationarySpec: _output_stationary,
    MmaSpec: _mma,
}


def operand_words(
    operands: Operands, pe: PeSpec, side: str, lines: int, depth: int, multiple: int = 1, *, k_major: bool = True
) -> Words:
    """Words of `lines` rows of A, or columns of B, with `depth` PE operands each: [tile of lines, K tile, piece].

    The lines are padded to a multiple of `multiple` tiles. If `k_major`, the words lie in memory K tile by K tile,
    which spares a feed that wants that order a copy.
    """
    arithmetic = operands.arithmetic
    elements, scales = (operands.a, operands.a_scale) if side == "a" else (operands.b, operands.b_scale)
    fields = [(elements if side == "a" else elements.T, arithmetic.lanes, getattr(arithmetic, side).bits)]
    if scales is not None and arithmetic.scale:
        fields.append((scales if side == "a" else scales.T, arithmetic.scales, arithmetic.scale.bits))
    line_count, length = fields[0][0].shape
    counts = (-(-line_count // (lines * multiple)) * multiple, -(-length // (depth * arithmetic.lanes)))
    words = blank(counts[0] * counts[1], lines * depth * pe.operand_bits(side))
    words = words.reshape(*counts[::-1], -1).swapaxes(0, 1) if k_major else words.reshape(*counts, -1)
    for down, along in _batches(counts, lines * depth * arithmetic.lanes):
        slots = []
        for values, count, bits in fields:
            tiles = _tiles(_window(values, _times(down, lines), _times(along, depth * count)), (lines, depth * count))
            slots.append((tiles.reshape(-1, lines * depth, count), bits))
        words[down, along] = pack_fields(slots, pe.operand_bits(side)).reshape(*tiles.shape[:2], -1)
    return words


def _by_k(words: Words) -> Words:
    return np.ascontiguousarray(words.swapaxes(0, 1)).reshape(-1, words.shape[-1])


def _jobs(operands: Operands, array: ArraySpec, jobs: list[dict[str, int]]) -> Words:
    layout = job_layout(array)
    words = blank(len(jobs), layout.size)
    for address, job in enumerate(jobs):
        mode = {"mode": array.pe.modes.index(operands.arithmetic)} if array.pe.mode_bits else {}
        write_word(words, address, layout.const(job | mode).as_bits())
    return words


def _batches(counts: tuple[int, ...], size: int) -> Iterator[tuple[slice, slice]]:
    """Cuts a grid of words, of `size` elements each, into parts that are small enough to spread into single bits."""
    most = max(1, PIECE_SIZE // size)
    width = min(counts[1], max(math.isqrt(most), most // counts[0]))
    return itertools.product(spans(counts[0], most // width), spans(counts[1], width))


def _times(span: slice, factor: int) -> slice:
    return slice(span.start * factor, span.stop * factor)


def _window(matrix: Array, rows: slice, cols: slice, fill: int | None = None) -> Array:
    """Past the matrix's edges by default all-ones words, NaN in most formats: the hardware must ignore them itself."""
    inside = matrix[rows, cols]
    shape = (rows.stop - rows.start, cols.stop - cols.start)
    window = np.full(shape, np.iinfo(matrix.dtype).max if fill is None else fill, matrix.dtype)
    window[: len(inside), : inside.shape[1]] = inside
    return window


def _tiles(matrix: Array, shape: tuple[int, int]) -> Array:
    """As [row of tiles, column of tiles, element], each tile row by row."""
    tiles = matrix.reshape(len(matrix) // shape[0], shape[0], -1, shape[1]).swapaxes(1, 2)
    return tiles.reshape(*tiles.shape[:2], -1)
