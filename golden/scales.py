"""The scale of each row of A and column of B, and how lines give way to a C that their sums' format cannot hold.

Sizes here are in bits, as base-2 logarithms, since two operands' sizes multiplied may lie outside float64.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from macgrid.spec.errors import warn

from .arrays import as_float64
from .codes import PIECE_SIZE, Array
from .pieces import compact, pieces, spans

NO_SCALE = -4096
"""The exponent of the scale of a line of zeros, until a C needs a larger one."""
_DEAD_BITS = 8  # A line is dead if it lies this far below its matrix's typical one, or below its C.


def bits_of(values: Array) -> Array:
    """The logarithm of each magnitude. It is -Inf for zero, and for Inf and NaN, which no scale changes."""
    magnitudes = np.abs(as_float64(values))
    counted = np.isfinite(magnitudes) & (magnitudes > 0)
    return np.log2(magnitudes, out=np.full(magnitudes.shape, -np.inf), where=counted)


class Lines:
    """The rows of A, or of B transposed. A line's scale, `fraction`·2^`exponent`, is the real value of its 1."""

    def __init__(self, name: str, values: Array, *, movable: bool = True) -> None:
        self.name, self.values, self.movable = name, values, movable
        self.fraction = np.ones(len(values))
        self.exponent = np.zeros(len(values), np.int32)
        self.peak = np.zeros(len(values))
        for rows, cols in pieces(values.shape):
            self.peak[rows] = np.maximum(self.peak[rows], self._magnitudes(rows, cols).max(axis=1))
        self.live = self.peak > 0
        squares = np.zeros(len(values))
        for rows, cols in pieces(values.shape):
            peak = np.where(self.live[rows], self.peak[rows], 1)
            squares[rows] += np.square(self._magnitudes(rows, cols) / peak[:, None]).sum(axis=1)
        self.norm_bits = bits_of(self.peak) + bits_of(squares) / 2

    def _magnitudes(self, rows: slice, cols: slice) -> Array:
        values = as_float64(self.values[rows, cols])
        return np.where(np.isfinite(values), np.abs(values), 0)

    @property
    def scale_bits(self) -> Array:
        return np.asarray(np.log2(self.fraction) + self.exponent)

    @property
    def load(self) -> Array:
        """The norm of each line once it is scaled. By Cauchy-Schwarz, two loads add up to a bound on a sum."""
        return np.asarray(self.norm_bits - self.scale_bits)

    def coarsen(self, bits: Array) -> None:
        whole = np.floor(bits)
        self.fraction = self.fraction * np.exp2(bits - whole)
        self.exponent = self.exponent + whole.astype(np.int32)

    def scaled(self, rows: slice, cols: slice) -> Array:
        shifted = np.ldexp(as_float64(self.values[rows, cols]), -self.exponent[rows, None])
        return np.asarray(shifted / self.fraction[rows, None])


@dataclass(frozen=True)
class Units:
    """The real value of a 1 in each element of D: its row's scale times its column's."""

    row_fraction: Array
    row_exponent: Array
    col_fraction: Array
    col_exponent: Array

    @classmethod
    def of(cls, a: Lines, b: Lines) -> "Units":
        return cls(a.fraction[:, None], a.exponent[:, None], b.fraction, b.exponent)

    def to_real(self, d: Array, rows: slice, cols: slice) -> Array:
        fraction = self.row_fraction[rows] * self.col_fraction[cols]
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.ldexp(d * fraction, self.row_exponent[rows] + self.col_exponent[cols]))

    def from_real(self, c: Array, rows: slice, cols: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = np.ldexp(as_float64(c), -self.row_exponent[rows] - self.col_exponent[cols])
            return np.asarray(shifted / self.row_fraction[rows] / self.col_fraction[cols])


def make_room(a: Lines, b: Lines, c: Array, limit: float, *, integers: bool) -> list[Array]:
    """Coarsen lines until each scaled C is within `limit`. Return the bits by which that drowned each line's products.

    Integers give way just enough, and count their products in. Floats give way by powers of two.
    Of an element's row and column, the one gives way that is smaller for its matrix, or more outweighed by its C.
    """
    largest = _largest_bits(c) - a.scale_bits.min() - b.scale_bits.min()
    if largest == -np.inf or (np.logaddexp2(largest, a.load.max() + b.load.max()) if integers else largest) <= limit:
        return [np.zeros(count) for count in c.shape]
    sides = (_Concessions(a, b, c, limit, integers), _Concessions(b, a, c.T, limit, integers))
    turns = list(_turns(sides[0].willingness, sides[1].willingness))

    # The least willing lines settle first, so that no element is paid for by both its row and its column.
    for index, lines in turns:
        side, other = sides[index], sides[1 - index]
        side.give_way(lines, other, np.flatnonzero(other.settled), side.cheap)
        side.settled[lines] = True
    # What is left goes to the dead lines, as far as it is cheap for them, and then to the most willing at any cost.
    for at_any_cost in (False, True):
        if any(side.fell_short for side in sides):
            for index, lines in reversed(turns):
                side, other = sides[index], sides[1 - index]
                asked = lines if at_any_cost else lines[side.willingness[lines] > _DEAD_BITS]
                side.give_way(asked, other, np.arange(len(other.given)), side.most if at_any_cost else side.cheap)

    a.coarsen(sides[0].given)
    b.coarsen(sides[1].given)
    return [
        np.where(lines.live, np.maximum(side.given - side.room, 0), 0)
        for lines, side in zip((a, b), sides, strict=True)
    ]


class _Concessions:
    """The bits by which one side's lines have given way, and may. `addends` is C, with a row for each line."""

    def __init__(self, lines: Lines, others: Lines, addends: Array, limit: float, integers: bool) -> None:
        count = len(addends)
        self.addends, self.limit, self.integers = addends, limit, integers
        self.scale, self.load = lines.scale_bits, lines.load
        self.given, self.settled, self.fell_short = np.zeros(count), np.zeros(count, bool), False
        self.room = _room(lines, others, addends, limit)
        self.most = np.full(count, np.inf if lines.movable else 0)
        # Past its room a line would lose its C. Without room, it may go as far as a scale per tensor would take it.
        self.cheap = np.minimum(self.most, np.where(self.room > 0, self.room, self.scale.max() - self.scale))
        typical = lines.norm_bits[lines.live].mean() if lines.live.any() else 0
        self.willingness = self.room + typical - lines.norm_bits if lines.movable else np.full(count, -np.inf)

    def give_way(self, lines: Array, other: "_Concessions", crossing: Array, most: Array) -> None:
        """These lines take up what their elements lack in the `crossing` lines of the other side."""
        if not len(crossing):
            return
        for part in spans(len(lines), max(1, PIECE_SIZE // len(crossing))):
            own = lines[part]
            sums = bits_of(self.addends[np.ix_(own, crossing)]) - self.scale[own, None] - other.scale[crossing]
            if self.integers:
                sums = np.logaddexp2(sums, self.load[own, None] + other.load[crossing])
            wanted = (sums - self.limit - other.given[crossing]).max(axis=1)
            self.fell_short |= bool((wanted > most[own]).any())
            granted = np.minimum(wanted, most[own])
            self.given[own] = np.maximum(self.given[own], granted if self.integers else np.ceil(granted))


def _room(lines: Lines, others: Lines, addends: Array, limit: float) -> Array:
    """The bits by which C outweighs the products all along each line. Coarsening it so far spoils no result.

    A line of zeros has room until its least C has half the bits of the sums.
    """
    room = np.full(len(addends), np.inf)
    own_scale, other_scale = lines.scale_bits, others.scale_bits
    for rows, cols in pieces(addends.shape):
        bits, live = bits_of(compact(addends[rows, cols])), lines.live[rows, None]
        products = lines.norm_bits[rows, None] + others.norm_bits[cols]
        floor = np.where(live, products, own_scale[rows, None] + other_scale[cols] + limit / 2)
        counted = np.where(live, products > -np.inf, bits > -np.inf)
        lead = np.subtract(bits, floor, out=np.full(floor.shape, np.inf), where=counted)
        room[rows] = np.minimum(room[rows], lead.min(axis=1))
    return np.asarray(np.maximum(room, 0))


def _largest_bits(c: Array) -> float:
    c = compact(c)
    return max(float(bits_of(c[piece]).max()) for piece in pieces(c.shape))


def least_bits(c: Array) -> float:
    """Of the elements that are not zero."""
    c = compact(c)
    sizes = (bits_of(c[piece]) for piece in pieces(c.shape))
    return min(float(bits.min(initial=np.inf, where=bits > -np.inf)) for bits in sizes)


def _turns(row_willingness: Array, col_willingness: Array) -> Iterator[tuple[int, Array]]:
    """Runs of rows (side 0) and of columns (side 1), from the least willing to the most."""
    rows = len(row_willingness)
    order = np.argsort(np.concatenate([row_willingness, col_willingness]), kind="stable")
    for run in np.split(order, np.flatnonzero(np.diff(order < rows)) + 1):
        yield (0, run) if run[0] < rows else (1, run - rows)


def warn_of_lines(lines: Lines, harmed: Array, what: str) -> None:
    if harmed.any():
        kind = "row" if lines.name == "A" else "column"
        warn(f"{kind} {harmed.argmax():,} of {lines.name} ({np.count_nonzero(harmed):,} such in all) {what}")
