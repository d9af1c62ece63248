"""The bytes that a command reads and writes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import (
    INDEX_BYTES,
    MULTIPLIER_BYTES,
    SCALE_BYTES,
    Instruction,
    Load,
    Matmul,
    Mode,
    Move,
    Receive,
    Rows,
    Transfer,
    Vector,
    Window,
)
from macgrid.spec.registers import Convert

from ..codes import Array
from .windows import Windows


class Footprint:
    """Rows of `width` bytes, at `low` plus each loop's index times its stride, plus any of `offsets` for each row."""

    def __init__(
        self, low: int, width: int, counts: Sequence[int], strides: Sequence[int], offsets: Array | None = None
    ) -> None:
        self.low = low
        self.width = width
        self.counts = tuple(counts)
        self.strides = tuple(strides)
        self.offsets = offsets
        if offsets is None:
            last_row = sum((count - 1) * stride for count, stride in zip(counts, strides, strict=True))
        else:
            last_row = int(self.rows().max())
        self.high = low + last_row + width

    def rows(self) -> Array:
        """Where each row starts, from `low`, in the loops' shape."""
        steps = (np.arange(count) * stride for count, stride in zip(self.counts, self.strides, strict=True))
        return np.asarray(sum(np.ix_(*steps), 0 if self.offsets is None else self.offsets))

    @cached_property
    def _sorted_rows(self) -> Array:
        return np.sort(self.rows(), axis=None)

    @cached_property
    def _is_nested(self) -> bool:
        """Whether each loop steps past all that the loops with smaller strides cover."""
        reach = self.width
        for stride, count in sorted(zip(self.strides, self.counts, strict=True)):
            if count > 1 and stride < reach:
                return False
            reach += (count - 1) * stride
        return self.offsets is None

    @property
    def _is_dense(self) -> bool:
        return self._is_nested and self.high - self.low == math.prod(self.counts) * self.width

    def overlaps(self, other: "Footprint") -> bool:
        if self.high <= other.low or other.high <= self.low:
            return False
        if self._is_dense and other._is_dense:
            return True
        own = self._sorted_rows + (self.low - other.low)
        theirs = other._sorted_rows
        end_too_soon = np.searchsorted(theirs, own - other.width, side="right")
        start_in_time = np.searchsorted(theirs, own + self.width, side="left")
        return bool((start_in_time > end_too_soon).any())

    @property
    def overlaps_itself(self) -> bool:
        """Indices may repeat a whole row. The bus keeps writes in order, so the last of them counts."""
        if self._is_nested:
            return False
        rows = self._sorted_rows if self.offsets is None else np.unique(self._sorted_rows)
        return bool((np.diff(rows) < self.width).any())


class Access(NamedTuple):
    """`space` is "SRAM" or "memory". `name` says which part of its command this is."""

    name: str
    space: str
    footprint: Footprint
    writes: bool = False

    def conflicts_with(self, other: "Access") -> bool:
        return (self.writes or other.writes) and self.space == other.space and self.footprint.overlaps(other.footprint)


def index_access(move: Move) -> Access:
    return Access("indices", "SRAM", Footprint(move.index, INDEX_BYTES, move.counts, move.index_strides))


def sram_access(transfer: Transfer) -> Access:
    footprint = Footprint(transfer.sram, transfer.size, transfer.counts, transfer.sram_strides)
    return Access("sram", "SRAM", footprint, writes=isinstance(transfer, Load | Receive))


def move_accesses(move: Move, indices: Array | None = None) -> Iterator[Access]:
    """Without the `indices`, an indexed move reaches wherever they could take it."""
    yield index_access(move) if move.mode == Mode.SCALAR else sram_access(move)
    if move.mode in (Mode.FILL, Mode.SCALAR):
        return
    offsets = None
    size = move.size
    if move.mode == Mode.INDEXED:
        yield index_access(move)
        if indices is None:
            size += (move.index_limit - 1) * move.index_step
        else:
            offsets = indices.astype(np.int64) * move.index_step
    in_memory = Footprint(move.memory, size, move.counts, move.memory_strides, offsets)
    yield Access("memory", "memory", in_memory, writes=not isinstance(move, Load))


def matmul_accesses(matmul: Matmul, spec: ChipSpec) -> Iterator[Access]:
    def matrix(name: str, rows: Rows, count: int, width: int) -> Access:
        return Access(name, "SRAM", Footprint(rows.address, width, (count,), (rows.pitch,)), writes=name == "d")

    for side, factor, count in (("a", matmul.a, matmul.m), ("b", matmul.b, matmul.n)):
        rows, columns = (matmul.k, count) if factor.transposed else (count, matmul.k)
        if side == "b" or matmul.window == Window():
            yield matrix(side, factor.elements, rows, spec.stored_formats(side)[factor.stored].stored_bytes(columns))
        elif span := Windows(matmul, spec).span:
            yield matrix(side, Rows(factor.elements.address + span.start), 1, len(span))
        if factor.scaled:
            groups = -(-matmul.k // spec.group(factor))
            yield matrix(f"{side}_scales", factor.scales, count, groups * SCALE_BYTES[factor.scaled])
    if matmul.has_c:
        yield matrix("c", matmul.c, matmul.m, spec.arithmetic.output.stored_bytes(matmul.n))
    if matmul.convert == Convert.INT8:
        yield matrix("multipliers", Rows(matmul.requantize.multipliers), 1, matmul.n * MULTIPLIER_BYTES)
    yield matrix("d", matmul.d, matmul.m, spec.result_formats[matmul.convert].stored_bytes(matmul.n))


def stream_footprint(vector: Vector, number: int, in_body: bool) -> Footprint:
    stream = vector.streams[number]
    elements = vector.columns if in_body else 1
    width = -(-elements * stream.width.bits // 8)
    return Footprint(stream.address, width, (vector.planes, vector.rows), stream.strides)


def vector_accesses(vector: Vector, routine: Sequence[Instruction]) -> Iterator[Access]:
    """`routine` holds the instructions from the prologue's first."""
    uses: dict[tuple[int, bool], bool] = {}  # By stream and whether it is written: whether the body does that.
    for slot, instruction in enumerate(routine, vector.prologue):
        in_body = vector.body <= slot < vector.epilogue
        for writes, is_used, number in (
            (False, instruction.loads, instruction.load),
            (True, instruction.stores, instruction.store),
        ):
            if is_used:
                uses[number, writes] = uses.get((number, writes), False) or in_body
    for (number, writes), in_body in uses.items():
        yield Access(f"stream {number}", "SRAM", stream_footprint(vector, number, in_body), writes)


def self_overlap(accesses: Sequence[Access]) -> str | None:
    """What is wrong, if one command's accesses race with each other."""
    for access in accesses:
        if access.writes and access.footprint.overlaps_itself:
            return f"the rows of its {access.name} overlap"
    for first, second in itertools.combinations(accesses, 2):
        if first.conflicts_with(second) and not _is_in_place(first, second):
            return f"its {first.name} and its {second.name} overlap"
    return None


def _is_in_place(first: Access, second: Access) -> bool:
    """D may replace C, and a stream may be loaded and then stored. Each element is then read before it is written."""
    one, other = first.footprint, second.footprint
    if (first.name, second.name) == ("c", "d"):
        return (one.low, one.width, one.strides) == (other.low, other.width, other.strides)
    return first.name == second.name and not one.overlaps_itself and not other.overlaps_itself
