"""A chip's hardware, as data: its units' sizes, and the formats that its matrix unit takes and gives."""

from dataclasses import dataclass
from functools import cached_property

from .arithmetic import Arithmetic
from .arrays import WeightStationarySpec
from .commands import (
    LEAST_GROUP_LOG2,
    NARROW_SUMS,
    SCALE_BYTES,
    WIDENED_FORMATS,
    WIDENING_SCALES,
    Factor,
    Scales,
    Stored,
)
from .formats import FORMATS, Format
from .lanes import WORD_BITS
from .registers import Convert

MAX_WORD_BYTES = 2048  # Two words must fit one of Amaranth's signals.
BANKS = 16
STRIP_ROWS = 16
"""The rows that each vector instruction works on before the next one starts. They hide the lanes' latency."""


@dataclass(frozen=True)
class ChipSpec:
    core: WeightStationarySpec
    lanes: int
    sram_bytes: int
    bus_bytes: int

    @property
    def arithmetic(self) -> Arithmetic:
        return self.core.pe.modes[0]

    @property
    def multipliers(self) -> int:
        return self.core.multipliers

    @property
    def widens(self) -> bool:
        """Whether B's format is a wide float, which narrower elements times their scales can be rounded to."""
        fmt = self.arithmetic.b
        return fmt.specials == "ieee" and fmt.bits > 8 and self.arithmetic.scale is None

    def stored_formats(self, side: str) -> dict[Stored, Format]:
        """How the elements of "a" or "b" may be stored."""
        native = {Stored.NATIVE: getattr(self.arithmetic, side)}
        return native | WIDENED_FORMATS if side == "b" and self.widens else native

    def scale_formats(self, side: str) -> dict[Scales, Format]:
        if self.arithmetic.scale:
            return {Scales.NATIVE: self.arithmetic.scale}
        return WIDENING_SCALES if side == "b" and self.widens else {}

    def group(self, factor: Factor) -> int:
        """The elements along K that share a scale."""
        return self.arithmetic.scale_block or 1 << factor.group_log2

    @cached_property
    def result_formats(self) -> dict[Convert, Format]:
        sums = self.arithmetic.output
        return {Convert.NONE: sums} | (NARROW_SUMS if sums == FORMATS["fp32"] else {})

    def factor_elements(self, side: str) -> int:
        """The most that one read of the SRAM brings. A transposed B comes by rows of the tile."""
        return self.core.tile_k if side == "a" else max(self.core.tile_k, self.core.cols)

    def element_bits(self, side: str) -> int:
        """The room of the widest way to store one."""
        return max(fmt.stored_bits for fmt in self.stored_formats(side).values())

    def factor_bytes(self, side: str) -> int:
        return self.factor_elements(side) * self.element_bits(side) // 8

    @property
    def scale_bytes(self) -> int:
        """The most that the scales of one vector take."""
        if self.arithmetic.scale_block:
            return self.core.tile_k // self.arithmetic.scale_block
        return SCALE_BYTES[Scales.BF16] * max(1, self.core.tile_k >> LEAST_GROUP_LOG2)

    @property
    def sum_bytes(self) -> int:
        """Of a vector of C or D."""
        return self.core.cols * self.arithmetic.output.stored_bits // 8

    @property
    def vector_bytes(self) -> int:
        return self.lanes * WORD_BITS // 8

    @cached_property
    def word_bytes(self) -> int:
        """The width of a bank, which is the most that any unit moves in a cycle."""
        factors = (self.factor_bytes("a"), self.factor_bytes("b"), self.scale_bytes)
        return max(*factors, self.sum_bytes, self.vector_bytes, self.bus_bytes)

    def most_tiles(self, m: int) -> int:
        """The tiles along N whose sums fit the accumulator, with m rows each."""
        return self.core.accumulator >> (m - 1).bit_length()

    def __str__(self) -> str:
        return f"{self.core.describe('chip')}, {self.lanes} vector lanes, {self.sram_bytes:,} bytes of SRAM"
