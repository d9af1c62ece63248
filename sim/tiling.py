"""Lays a product out as the streams that a design takes, and puts its results back together. It only moves bits."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import PIECE_SIZE, Array
from macgrid.golden.operands import Operands
from macgrid.golden.pieces import spans
from macgrid.rtl.ports import job_layout
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.schedule import blocks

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


def tile(operands: Operands, design: Design) -> Tiling:
    """Each word of D takes the place of its word of C, which the design has taken by then. So a tiling runs once."""
    m, n, _ = operands.mnk
    height = m if design.kind == "ws" else m + -m % design.rows
    rows, cols = piece = (design.rows if design.kind == "mma" else 1, design.cols)
    counts = (-(-n // cols), height // rows)
    c = blank(counts[0] * counts[1], rows * cols * design.sum_bits)
    strips = c.reshape(*counts, -1)
    for across, down in _batches(counts, rows * cols):
        tiles = _tiles(_window(operands.c, _times(down, rows), _times(across, cols)), piece).swapaxes(0, 1)
        strips[across, down] = pack(tiles, design.sum_bits).reshape(*tiles.shape[:2], -1)
    feeds = {"ws": _weight_stationary, "os": _output_stationary, "mma": _mma}[design.kind](operands, design, c)
    feeds["d"] = Feed(c, feeds["c"].starts, feeds["c"].counts)
    return Tiling(feeds, (m, n), height, piece, design.sum_bits, operands.arithmetic)


def _weight_stationary(operands: Operands, design: Design, c: Words) -> dict[str, Feed]:
    (m, n, k), cols = operands.mnk, design.cols
    n_tiles, k_tiles = -(-n // cols), -(-k // design.tile_k)
    (m_count, m_size, m_last), (n_count, n_size, n_last) = blocks(m, n, design)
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
    a, b = (operand_words(operands, design, side, 1, design.rows, lines) for side, lines in (("a", 1), ("b", cols)))
    return {
        "job": Feed.in_order(_jobs(operands, design, [{"m": m, "n": n, "k": k}])),
        "a": Feed(_by_k(a), a_starts, heights.repeat(len(k_tile))),
        "b": Feed(_by_k(b), b_starts, np.broadcast_to(cols, len(b_starts))),
        "c": Feed(c, c_starts, heights.repeat(n_tiles)),
    }


def _output_stationary(operands: Operands, design: Design, c: Words) -> dict[str, Feed]:
    (m, n, k), rows, slots = operands.mnk, design.rows, design.sum_latency
    m_tiles, n_tiles, k_blocks = -(-m // rows), -(-n // design.cols), -(-k // design.lanes)
    m_tile, n_tile = np.divmod(np.arange(m_tiles * n_tiles), n_tiles)

    def feed(words: Words, starts: Array, count: int) -> Feed:
        """The tiles of a round take turns. The last round may have fewer."""
        rounds = np.insert(starts, len(starts) // slots * slots, [-1] * (-len(starts) % slots)).reshape(-1, slots)
        return Feed(words.reshape(-1, words.shape[-1]), rounds, np.broadcast_to(count, len(rounds)))

    return {
        "job": Feed.in_order(_jobs(operands, design, [{"m": m, "n": n, "k": k}])),
        "a": feed(operand_words(operands, design, "a", rows, 1), m_tile * k_blocks, k_blocks),
        "b": feed(operand_words(operands, design, "b", design.cols, 1), n_tile * k_blocks, k_blocks),
        "c": feed(c, (n_tile * m_tiles + m_tile) * rows, rows),
    }


def _mma(operands: Operands, design: Design, c: Words) -> dict[str, Feed]:
    """Every output tile in turn, once per K tile, so that a tile's D has time to come back as its C."""
    chain, size = design.tile_k // design.lanes, design.tile_k
    a = operand_words(operands, design, "a", design.rows, chain)
    b = operand_words(operands, design, "b", design.cols, chain << design.sparse)
    (m_tiles, k_tiles, _), n_tiles = a.shape, len(b)
    passes, counts = np.arange(k_tiles)[:, None], np.full(k_tiles * n_tiles, m_tiles)
    jobs = _jobs(operands, design, [{"k": size}, {"k": (operands.a.shape[1] - 1) % size + 1}])
    feeds = {
        "job": Feed(jobs, (passes == k_tiles - 1).astype(int), np.full(k_tiles, len(c)), holds=True),
        "a": Feed(_by_k(a), passes.repeat(n_tiles, axis=0) * m_tiles, counts),
        "b": Feed(_by_k(b), np.arange(len(counts))[:, None], counts, holds=True),
        "c": Feed(c, 0 * passes, np.full(k_tiles, len(c))),
    }
    if operands.metadata is not None:
        shape = (design.rows, size // design.pattern.stored)
        whole = slice(0, m_tiles * shape[0]), slice(0, k_tiles * shape[1])
        metadata = _tiles(_window(operands.metadata, *whole, design.pattern.codes[0]), shape)
        feeds["meta"] = Feed(pack(metadata.swapaxes(0, 1), 4), feeds["a"].starts, counts)
    return feeds


def operand_words(operands: Operands, design: Design, side: str, lines: int, depth: int, multiple: int = 1) -> Words:
    """Words of `lines` rows of A, or columns of B, with `depth` PE operands each: [tile of lines, K tile, piece].

    The lines are padded to a multiple of `multiple` tiles.
    """
    arithmetic = operands.arithmetic
    elements, scales = (operands.a, operands.a_scale) if side == "a" else (operands.b, operands.b_scale)
    if side == "b" and design.sparse:  # A stored zero of the last group may pick a row beyond K, which counts as +0.
        elements = np.pad(elements, ((0, -len(elements) % design.pattern.span), (0, 0)))
    fields = [(elements if side == "a" else elements.T, arithmetic.lanes, getattr(arithmetic, side).bits)]
    if scales is not None and arithmetic.scale:
        fields.append((scales if side == "a" else scales.T, arithmetic.scales, arithmetic.scale.bits))
    line_count, length = fields[0][0].shape
    counts = (-(-line_count // (lines * multiple)) * multiple, -(-length // (depth * arithmetic.lanes)))
    words = blank(counts[0] * counts[1], lines * depth * design.operand_bits(side))
    # They lie in the order in which the design's feed wants them, which spares it a copy.
    words = words.reshape(*counts, -1) if design.kind == "os" else words.reshape(*counts[::-1], -1).swapaxes(0, 1)
    for down, along in _batches(counts, lines * depth * arithmetic.lanes):
        slots = []
        for values, count, bits in fields:
            tiles = _tiles(_window(values, _times(down, lines), _times(along, depth * count)), (lines, depth * count))
            slots.append((tiles.reshape(-1, lines * depth, count), bits))
        words[down, along] = pack_fields(slots, design.operand_bits(side)).reshape(*tiles.shape[:2], -1)
    return words


def _by_k(words: Words) -> Words:
    return np.ascontiguousarray(words.swapaxes(0, 1)).reshape(-1, words.shape[-1])


def _jobs(operands: Operands, design: Design, jobs: list[dict[str, int]]) -> Words:
    layout = job_layout(design)
    words = blank(len(jobs), layout.size)
    for address, job in enumerate(jobs):
        mode = {"mode": design.modes.index(operands.arithmetic)} if design.mode_bits else {}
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
