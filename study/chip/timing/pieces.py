"""Cuts a move into pieces, which the model follows as if each were one burst."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.rtl.chip.mover import BEATS_IN_FLIGHT, LOAD_ROWS_IN_FLIGHT
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Mode, Move
from macgrid.spec.dram import LINE_BYTES
from macgrid.spec.memory import INTERLEAVE_BYTES

from ..activity import CoreProgram
from ..work import Work

_PIECES_IN_FLIGHT = 8
_PIECE_ROWS = LOAD_ROWS_IN_FLIGHT // _PIECES_IN_FLIGHT
_LEAST_ADDRESSED_PIECES = 16  # So that the bursts of several cores mingle, as far as a move has them.
_STEPS = 1 << 17  # The lines and rows that are followed one by one in a few seconds.
_LEAST_PIECE_BEATS = 16
_MOST_EVEN_PIECES = 64
_MOST_ADDRESSED_PIECES = 512
_SCATTER = 0x9E3779B1  # Multiplying by it spreads neighbouring numbers far apart.


class Share(NamedTuple):
    """What a piece asks of one channel. Each of its `bursts` is an address within the channel, and a size in beats."""

    channel: int
    beats: float
    bursts: Sequence[tuple[int, int]] = ()
    beats_after: float = 0
    """Those of the piece that follow this share's last."""


class Piece(NamedTuple):
    """It takes as long as `times` pieces like it. A long burst has `parts`, each of which frees its own room."""

    rows: float
    beats: float
    shares: Sequence[Share]
    times: float = 1
    parts: Sequence["Piece"] = ()


def grain_of(programs: Sequence[CoreProgram], work: Sequence[Sequence[Work]], spec: ChipSpec) -> int:
    """How many lines, or rows, may count as one. A short run depends on each, while in a long one they average out."""
    steps = 0
    for program, own in zip(programs, work, strict=True):
        for command, each in zip(program.commands, own, strict=True):
            if isinstance(command, Move) and each.steps:
                steps += each.steps * spec.bus_bytes // LINE_BYTES + math.prod(command.counts)
    return 1 << (steps // _STEPS).bit_length()


def even_pieces(move: Move, beats: int, spec: ChipSpec) -> list[Piece]:
    """For a fill, and for a memory to which all addresses are alike."""
    rows = math.prod(move.counts)
    count = min(_MOST_EVEN_PIECES, max(-(-beats // spec.axi.burst_beats(spec.bus_bytes)), -(-rows // _PIECE_ROWS)))
    shares = [] if move.mode == Mode.FILL else [Share(0, beats / count)]
    return [Piece(rows / count, beats / count, shares) for _ in range(count)]


def addressed_pieces(move: Move, spec: ChipSpec, grain: int) -> list[Piece]:
    """Of a very long move, the first pieces stand for all."""
    bus, boundary = spec.bus_bytes, spec.axi.burst_beats(spec.bus_bytes)
    addresses = _row_addresses(move)
    firsts, lasts = addresses // bus, (addresses + move.size - 1) // bus
    all_beats = int((lasts - firsts + 1).sum())
    piece_beats = min(INTERLEAVE_BYTES // bus, BEATS_IN_FLIGHT // _PIECES_IN_FLIGHT)
    piece_beats = min(piece_beats, _LEAST_PIECE_BEATS * grain)
    piece_rows = min(_PIECE_ROWS, grain, -(-len(addresses) // _LEAST_ADDRESSED_PIECES))
    most_pieces = max(_MOST_ADDRESSED_PIECES, _STEPS // grain)

    pieces: list[Piece] = []
    bursts: list[tuple[int, int]] = []
    rows = beats = 0
    most_rows = most_pieces * _PIECE_ROWS
    for first, last in zip(firsts[:most_rows].tolist(), lasts[:most_rows].tolist(), strict=True):
        while first <= last and len(pieces) < most_pieces:
            length = min(last, first | (boundary - 1)) - first + 1
            if bursts and (beats + length > piece_beats or rows == piece_rows):
                pieces.append(_in_parts(bursts, rows, piece_beats, spec))
                bursts, rows, beats = [], 0, 0
            bursts.append((first * bus, length))
            first += length
            beats += length
            rows += first > last
    pieces.append(_in_parts(bursts, rows, piece_beats, spec))
    times = all_beats / sum(piece.beats for piece in pieces)
    return pieces if times == 1 else [piece._replace(times=times, parts=()) for piece in pieces]


def _in_parts(bursts: Sequence[tuple[int, int]], rows: int, most_beats: int, spec: ChipSpec) -> Piece:
    piece, (address, beats) = piece_of(bursts, rows, spec), bursts[0]
    if beats <= most_beats:
        return piece
    step = most_beats * spec.bus_bytes
    end = address + beats * spec.bus_bytes
    cuts = [address, *range(address - address % step + step, end, step), end]
    parts = [
        piece_of([(start, (stop - start) // spec.bus_bytes)], rows * (stop == end), spec)
        for start, stop in itertools.pairwise(cuts)
    ]
    return piece._replace(parts=parts)


def piece_of(bursts: Sequence[tuple[int, int]], rows: int, spec: ChipSpec) -> Piece:
    """From each burst's whole address, and its beats."""
    own_bursts: dict[int, list[tuple[int, int]]] = {}
    ends = {}
    beats = 0
    for address, length in bursts:
        block, channel = divmod(address // INTERLEAVE_BYTES, spec.channels)
        own_bursts.setdefault(channel, []).append((block * INTERLEAVE_BYTES + address % INTERLEAVE_BYTES, length))
        ends[channel] = beats = beats + length
    shares = [
        Share(channel, sum(length for _, length in own), own, beats - ends[channel])
        for channel, own in own_bursts.items()
    ]
    return Piece(rows, beats, shares)


def _row_addresses(move: Move) -> Array:
    """The indices are not known. Each place in the SRAM holds a random one."""
    addresses = _walk(move.memory, move.counts, move.memory_strides)
    if move.mode == Mode.INDEXED:
        indices = _walk(move.index, move.counts, move.index_strides) * _SCATTER % 2**32 * move.index_limit >> 32
        addresses += indices % max(1, move.index_limit) * move.index_step
    return addresses


def _walk(start: int, counts: Sequence[int], strides: Sequence[int]) -> Array:
    places = np.array([start % 2**62], np.int64)
    for count, stride in zip(counts, strides, strict=True):
        if count > 1:
            places = np.add.outer(places, np.arange(count) * stride).ravel()
    return places
