"""The accelerator, as data: its core, its bus, and the blocks into which it cuts a job."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from .arrays import MAX_ACCUMULATOR, ArraySpec, WeightStationarySpec
from .axi import Axi
from .epilogue import CONVERSIONS
from .errors import MacgridError, warn
from .pe import PeSpec

MIN_BUS_BITS, MAX_BUS_BITS = 32, 1024
# Amaranth takes no signal of more than 65,536 bits, and these two travel with a few hundred bits of control.
MAX_WORD_BITS = 65_280
MAX_REQUANTIZED_COLS = 1020  # Each has a multiplier of 64 bits.
JOB_ADDRESS_BITS = 32  # Of the addresses and strides in a descriptor.
_TOLERATED_STALL = 1.1  # A pass along K may take this much longer than its work before a warning names the cause.


class Block(NamedTuple):
    m: int
    n: int
    k: int


class Blocks(NamedTuple):
    """A job is cut into `square` blocks, unless all its rows fit the `wide` one, or all its columns the `tall` one.

    A weight-stationary grid cannot add to a sum until that has come round. A job with few rows or few columns needs
    more of the other kind in a block to fill that time.
    """

    square: Block
    wide: Block
    tall: Block

    @classmethod
    def only(cls, square: Block) -> "Blocks":
        return cls(square, square, square)

    @property
    def largest(self) -> Block:
        """The most of M, N and K that one buffer of the scratchpads has to hold."""
        return Block(self.tall.m, self.wide.n, self.square.k)

    def for_job(self, m: int, n: int) -> Block:
        block_m = self.tall.m if n <= self.tall.n else self.square.m
        block_n = self.wide.n if m <= self.wide.m else self.square.n
        return Block(block_m, block_n, self.square.k)


@dataclass(frozen=True)
class AcceleratorSpec:
    """A `core` behind AXI ports, with a queue of `queue` jobs. docs/accelerator.md describes the options."""

    core: ArraySpec
    blocks: Blocks
    bus_bytes: int
    queue: int
    transposes: bool
    epilogue: bool
    counters: bool
    epilogue_lanes: int
    axi: Axi

    def __post_init__(self) -> None:
        if self.core.cols % self.epilogue_lanes:
            raise MacgridError(
                f"epilogue_lanes must divide the array's {self.core.cols} columns, and {self.epilogue_lanes} does not"
            )
        if self.requantizes and self.epilogue_lanes > MAX_REQUANTIZED_COLS:
            raise MacgridError(
                f"an epilogue for INT32 sums has at most {MAX_REQUANTIZED_COLS:,} columns; use fewer, "
                "--epilogue-lanes or --no-epilogue"
            )
        word_bits = max(_scratchpad_word_bits(self.core, side) for side in "ab")
        if word_bits > MAX_WORD_BITS:
            raise MacgridError(
                f"this array needs scratchpads {word_bits:,} bits wide, and the limit is {MAX_WORD_BITS:,}; "
                "use fewer rows or columns"
            )

    @classmethod
    def around(
        cls,
        core: ArraySpec,
        *,
        bus_bits: int | None,
        scratchpad: int | None,
        queue: int,
        transposes: bool,
        epilogue: bool,
        counters: bool,
        epilogue_lanes: int | None,
        axi: Axi,
    ) -> "AcceleratorSpec":
        """Work out the bus, the blocks and the core's accumulator, where they are left to their defaults."""
        blocks = _default_blocks(core) if scratchpad is None else _blocks_within(core, scratchpad)
        if isinstance(core, WeightStationarySpec):
            least = _accumulator_for(blocks, core)
            if core.accumulator_depth is not None and core.accumulator_depth < least:
                raise MacgridError(
                    f"accumulator_depth is {core.accumulator_depth:,}, but a block of {blocks.square.m}x"
                    f"{blocks.square.n} sums needs {least:,}; leave it out, or give a smaller scratchpad"
                )
            core = replace(core, accumulator_depth=core.accumulator_depth or least)
        bus_bytes = (bus_bits or _default_bus_bits(core)) // 8
        if epilogue_lanes is not None and not epilogue:
            raise MacgridError("epilogue_lanes is for an accelerator with an epilogue; leave it out")
        lanes = min(epilogue_lanes or core.cols, core.cols)
        return cls(core, blocks, bus_bytes, queue, transposes, epilogue, counters, lanes, axi)

    @property
    def pe(self) -> PeSpec:
        return self.core.pe

    @property
    def multipliers(self) -> int:
        return self.core.multipliers

    @property
    def latency(self) -> int:
        """The core's. The rest depends on the memory."""
        return self.core.latency

    @property
    def requantizes(self) -> bool:
        """Whether the epilogue can turn sums into INT8."""
        return self.epilogue and any(mode.output.name == CONVERSIONS["int8"] for mode in self.pe.modes)

    @property
    def epilogue_pieces(self) -> int:
        """The cycles that a vector of finished sums takes to enter the epilogue."""
        return self.core.cols // self.epilogue_lanes

    @property
    def address_bits(self) -> int:
        """Those that a job decides. A wider bus takes the rest from the register `address_high`."""
        return min(self.axi.address_bits, JOB_ADDRESS_BITS)

    @property
    def job_axi(self) -> Axi:
        """The bus, as the DMA sees it."""
        return replace(self.axi, address_bits=self.address_bits)

    @property
    def block_vectors(self) -> int:
        """The most vectors of sums that a block of D has."""
        return max(block.m * block.n // self.core.cols for block in self.blocks)

    @property
    def scratchpad_bytes(self) -> int:
        return _scratchpad_bytes(self.blocks.largest, self.pe)

    def warn_if_blocks_stall(self, m: int, n: int, k: int) -> None:
        """Name the cause where larger blocks would keep a weight-stationary grid from waiting for its own sums."""
        core = self.core
        if not isinstance(core, WeightStationarySpec) or k <= core.tile_k:
            return

        def one_pass(rows: int, columns: int) -> int:
            return max(rows, core.cols) * -(-columns // core.cols)

        block = self.blocks.for_job(m, n)
        in_a_block = one_pass(min(m, block.m), min(n, block.n))
        if in_a_block * _TOLERATED_STALL < min(core.latency, one_pass(m, n)):
            warn(
                f"a sum takes {core.latency} cycles to come round {core.rows} rows of {core.pe.stages}-stage PEs, and "
                f"a block of {block.m}x{block.n} has too little work to fill that time, so the grid waits; "
                "give a larger --scratchpad or --accumulator-depth, or fewer --stages"
            )

    def __str__(self) -> str:
        return self.core.describe("accelerator")


def _default_bus_bits(core: ArraySpec) -> int:
    """Enough to bring one vector of B a cycle."""
    bits = _vector_elements(core, "b") * max(mode.b.stored_bits for mode in core.pe.modes)
    return min(max(_power_of_two(bits), MIN_BUS_BITS), MAX_BUS_BITS)


def _default_blocks(core: ArraySpec) -> Blocks:
    """A square of about four tiles a side, and where that cannot cover the core's latency, longer ones."""
    side = max(32, 4 * _power_of_two(max(core.rows, core.cols)))
    square = _square_block(core, side)
    blocks = Blocks.only(square)
    if not isinstance(core, WeightStationarySpec):
        return blocks

    # In the square block, a job with no more rows, or no more tiles, than this would leave the grid waiting.
    tiles = square.n // core.cols
    few_rows = min(square.m, (core.latency - 1) // tiles)
    few_tiles = min(tiles, (core.latency - 1) // square.m)
    while blocks.wide.n < core.latency:
        side *= 2
        larger = _square_block(core, side)
        wide = Block(few_rows, larger.n, square.k)
        tall = Block(larger.m, few_tiles * core.cols, square.k) if few_tiles else square
        if _accumulator_for(Blocks(square, wide, tall), core) > (core.accumulator_depth or MAX_ACCUMULATOR):
            break
        blocks = Blocks(square, wide, tall)
    return blocks


def _blocks_within(core: ArraySpec, scratchpad: int) -> Blocks:
    element_bits = max(fmt.stored_bits for mode in core.pe.modes for fmt in (mode.a, mode.b))
    buffers = 4  # Two each for A and B.
    block = _square_block(core, math.isqrt(8 * scratchpad // buffers // element_bits))
    taken = _scratchpad_bytes(block, core.pe)
    if taken > scratchpad:
        warn(f"whole tiles of this array make the scratchpads {taken:,} bytes, and not {scratchpad:,}")
    return Blocks.only(block)


def _square_block(core: ArraySpec, side: int) -> Block:
    """As near to a square as whole tiles allow. Each size is even, so that each block starts on a byte."""
    if isinstance(core, WeightStationarySpec):
        units = (1, core.cols, core.tile_k)
    else:  # The block fills the core's rounds, and K is long enough to hide the sums' way out and back in.
        units = (core.rows, core.cols * core.pe.sum_latency, 2 * core.rows * core.pe.lanes)
    even_units = (math.lcm(2, unit) for unit in units)
    return Block(*(max(1, side // unit) * unit for unit in even_units))


def _scratchpad_word_bits(core: ArraySpec, side: str) -> int:
    """A word holds one vector's elements, with its extent down the stored rows rounded up to a power of two."""
    along_k = core.tile_k
    lines = _vector_elements(core, side) // along_k
    elements = max(_power_of_two(lines) * along_k, _power_of_two(along_k) * lines)
    return elements * max(mode.a.stored_bits if side == "a" else mode.b.stored_bits for mode in core.pe.modes)


def _vector_elements(core: ArraySpec, side: str) -> int:
    return core.vector_bits[side] // core.pe.operand_bits(side) * core.pe.lanes


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _scratchpad_bytes(block: Block, pe: PeSpec) -> int:
    """For A and B, in both their buffers."""
    return max(2 * block.k * (block.m * mode.a.stored_bits + block.n * mode.b.stored_bits) // 8 for mode in pe.modes)


def _accumulator_for(blocks: Blocks, core: ArraySpec) -> int:
    """The least depth at which the core does not cut any of these blocks again."""
    return max(_power_of_two(block.m) * _power_of_two(block.n // core.cols) for block in blocks)
