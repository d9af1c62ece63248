"""The three kinds of array, as data: the widths of their streams, their latency, and the order of their tiles."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from .errors import MacgridError
from .pe import PeSpec
from .sparsity import METADATA_BITS, Pattern

DIMENSION_BITS = 24
MAX_DIMENSION = (1 << DIMENSION_BITS) - 1
MAX_ACCUMULATOR = 1 << 22
MAX_MMA_PES = 8192
MAX_PORT_BITS = 64_000  # Amaranth numbers a module's input bits in 16 bits; the rest is left for control.

INPUT_LATENCY = 1
"""The register between an array's ports and its first PE."""
FIFO_LATENCY = 2
"""From a write to a FIFO until the word is at its output."""


@dataclass(frozen=True)
class ArraySpec(ABC):
    """`rows` × `cols` sums in progress, or weights held, and the streams around them."""

    kind: ClassVar[str]

    pe: PeSpec
    rows: int
    cols: int

    def __post_init__(self) -> None:
        bits = sum(self.vector_bits.values())
        if bits > MAX_PORT_BITS:
            raise MacgridError(
                f"a {self.rows}x{self.cols} {self.pe.name} array takes in {bits:,} bits a cycle, "
                f"and the limit is {MAX_PORT_BITS:,}; use fewer rows or columns"
            )

    @property
    @abstractmethod
    def tile_k(self) -> int:
        """How many products go into each sum at one step."""

    @property
    def sparsity(self) -> Pattern | None:
        """The pattern that A must have, if the array skips its zeros."""
        return None

    @property
    def tile_span(self) -> int:
        """How much of K one step covers."""
        return 2 * self.tile_k if self.sparsity else self.tile_k

    @property
    def multipliers(self) -> int:
        return self.rows * self.cols * self.pe.lanes

    @property
    @abstractmethod
    def vector_bits(self) -> dict[str, int]:
        """The width of one transfer on each input stream. D is as wide as C."""

    @property
    @abstractmethod
    def _crossing(self) -> int:
        """Cycles from the first PE's `c` until all of a vector's sums have left the last PEs."""

    @property
    def grid_latency(self) -> int:
        """Cycles from a transfer of C until the sums that it sets off leave the grid."""
        return INPUT_LATENCY + self.pe.c_delay + self._crossing

    @property
    def latency(self) -> int:
        """The round trip: cycles until those sums have passed a FIFO too, and are D or can be added to again."""
        return self.grid_latency + FIFO_LATENCY

    def describe(self, top: str) -> str:
        return f"{self.rows}x{self.cols} {self.pe.name} {self.kind} {top}, {self.pe.stages}-stage PEs"

    def __str__(self) -> str:
        return self.describe("core")


class Split(NamedTuple):
    """A length, cut into `count` pieces of `size` and a `last` one."""

    count: int  # type: ignore[assignment]
    size: int
    last: int

    @classmethod
    def of(cls, total: int, capacity: int) -> "Split":
        """Take half the capacity at a time, until the rest fits.

        Unlike whole capacities and a remainder, this leaves no sliver at the end, and hardware needs no divider.
        """
        size = max(1, capacity // 2)
        count = max(0, -(-(total - capacity) // size))
        return cls(count, size, total - count * size)


@dataclass(frozen=True)
class WeightStationarySpec(ArraySpec):
    """Rows span K and columns N. Partial sums wait in an accumulator that holds `accumulator_depth` vectors.

    Finished ones wait in a FIFO of at least `results_depth`.
    """

    kind = "ws"

    accumulator_depth: int | None = None
    results_depth: int = 0

    @property
    def accumulator(self) -> int:
        """The depth as built. By default a quarter of it, the least that `output_blocks` fills, hides the latency."""
        return self.accumulator_depth or max(256, 4 << (self.latency - 1).bit_length())

    @property
    def tile_k(self) -> int:
        return self.rows * self.pe.lanes

    @property
    def vector_bits(self) -> dict[str, int]:
        pe = self.pe
        return {
            "a": self.rows * pe.operand_bits("a"),
            "b": self.rows * pe.operand_bits("b"),
            "c": self.cols * pe.sum_bits,
        }

    @property
    def _crossing(self) -> int:
        return self.rows * self.pe.sum_latency + self.cols

    def output_blocks(self, m: int, n: int) -> tuple[Split, Split]:
        """How M's rows and N's tiles are cut into blocks of D that fit the accumulator. This orders the streams.

        Where M is small a block takes several N tiles, which keep the grid busy while partial sums come round.
        """
        tiles_that_fit = max(1, self.accumulator >> (m - 1).bit_length())
        return Split.of(m, self.accumulator), Split.of(-(-n // self.cols), tiles_that_fit)


@dataclass(frozen=True)
class OutputStationarySpec(ArraySpec):
    """Rows span M and columns N. Each PE works on `pe.sum_latency` tiles in turn."""

    kind = "os"

    @property
    def tile_k(self) -> int:
        return self.pe.lanes

    @property
    def vector_bits(self) -> dict[str, int]:
        pe = self.pe
        return {
            "a": self.rows * pe.operand_bits("a"),
            "b": self.cols * pe.operand_bits("b"),
            "c": self.cols * pe.sum_bits,
        }

    @property
    def _crossing(self) -> int:
        return self.rows + self.cols


@dataclass(frozen=True)
class MmaSpec(ArraySpec):
    """One instruction is a whole `rows` × `cols` × `k` product. If `sparse`, A is 2:4, and it spans 2·`k`."""

    kind = "mma"

    k: int | None = None
    sparse: bool = False

    def __post_init__(self) -> None:
        pe = self.pe
        if self.tile_k % pe.lanes:
            raise MacgridError(f"k must be a multiple of {pe.name}'s {pe.lanes} lanes, not {self.k}")
        pes = self.multipliers // pe.lanes
        if pes > MAX_MMA_PES:
            raise MacgridError(f"this MMA unit has {pes:,} PEs, and the limit is {MAX_MMA_PES:,}; use a smaller tile")
        if self.sparse and any(mode.scale or Pattern.of(mode) != self.pattern for mode in pe.modes):
            raise MacgridError(f"{pe.name} cannot be sparse: that needs one 2:4 pattern, and no block scales")
        if self.sparse and self.tile_k % self.pattern.stored:
            raise MacgridError(f"a sparse {pe.name} unit needs k to be a multiple of {self.pattern.stored}")
        super().__post_init__()

    @property
    def pattern(self) -> Pattern:
        return Pattern.of(self.pe.modes[0])

    @property
    def tile_k(self) -> int:
        least = max(self.pe.lanes, self.pattern.stored) if self.sparse else self.pe.lanes
        return self.k or least

    @property
    def sparsity(self) -> Pattern | None:
        return self.pattern if self.sparse else None

    @property
    def chain(self) -> int:
        """The PEs that each sum passes through."""
        return self.tile_k // self.pe.lanes

    @property
    def multipliers(self) -> int:
        return self.rows * self.cols * self.tile_k

    @property
    def vector_bits(self) -> dict[str, int]:
        pe = self.pe
        bits = {
            "a": self.rows * self.chain * pe.operand_bits("a"),
            "b": self.cols * self.tile_span // pe.lanes * pe.operand_bits("b"),
            "c": self.rows * self.cols * pe.sum_bits,
        }
        if self.sparse:
            bits["meta"] = self.rows * self.tile_k // self.pattern.stored * METADATA_BITS
        return bits

    @property
    def _crossing(self) -> int:
        return self.chain * self.pe.sum_latency

    def __str__(self) -> str:
        unit = "sparse mma" if self.sparse else "mma"
        return f"{self.rows}x{self.cols}x{self.tile_k} {self.pe.name} {unit}, {self.pe.stages}-stage PEs"
