"""The fields of a design, and the widths, blocks and latencies that follow from them."""

import math
from dataclasses import dataclass
from typing import Any

from .arithmetic import Arithmetic
from .blocks import Block, Blocks
from .sparsity import Pattern

MAX_ACCUMULATOR = 1 << 22


@dataclass(frozen=True, init=False)
class Geometry:
    """The base of `Design`, which fills in and checks these fields."""

    arithmetic: Arithmetic | tuple[Arithmetic, ...]
    rows: int
    cols: int
    dataflow: str
    top: str
    stages: int
    accumulator_depth: int | None
    k: int | None
    sparse: bool
    bus_bits: int | None
    scratchpad: int | None
    queue: int
    transposes: bool
    epilogue: bool
    counters: bool
    pe: Any

    @property
    def modes(self) -> tuple[Arithmetic, ...]:
        """The arithmetics, in the order in which the hardware's `mode` numbers them."""
        return self.arithmetic if isinstance(self.arithmetic, tuple) else (self.arithmetic,)

    @property
    def name(self) -> str:
        return ",".join(mode.name for mode in self.modes)

    @property
    def lanes(self) -> int:
        return self.modes[0].lanes

    @property
    def mode_bits(self) -> int:
        return (len(self.modes) - 1).bit_length()

    @property
    def sum_bits(self) -> int:
        return max(mode.output.bits for mode in self.modes)

    def operand_bits(self, side: str) -> int:
        return max(mode.operand_bits(side) for mode in self.modes)

    @property
    def pattern(self) -> Pattern:
        return Pattern.of(self.modes[0])

    @property
    def kind(self) -> str:
        """Which machine walks the products: "ws", "os" or "mma"."""
        return "mma" if self.top == "mma" else self.dataflow

    @property
    def tile_k(self) -> int:
        """How many products go into each sum at one step. Under sparsity they span twice as much of K."""
        if self.kind == "mma":
            return self.k or max(self.lanes, self.pattern.stored * self.sparse)
        return self.lanes * (self.rows if self.kind == "ws" else 1)

    @property
    def multipliers(self) -> int:
        return self.rows * self.cols * (self.tile_k if self.kind == "mma" else self.lanes)

    @property
    def vector_bits(self) -> dict[str, int]:
        """The width of one transfer on each input stream. D is as wide as C."""
        rows, cols, a, b = self.rows, self.cols, self.operand_bits("a"), self.operand_bits("b")
        if self.kind != "mma":
            return {"a": rows * a, "b": (rows if self.kind == "ws" else cols) * b, "c": cols * self.sum_bits}
        chain = self.tile_k // self.lanes
        bits = {"a": rows * chain * a, "b": cols * chain * b << self.sparse, "c": rows * cols * self.sum_bits}
        return bits | ({"meta": rows * self.tile_k // self.pattern.stored * 4} if self.sparse else {})

    @property
    def bus_bytes(self) -> int:
        """The width of the accelerator's AXI master. By default it can bring one vector of B a cycle."""
        elements = self.lanes * (self.rows if self.kind == "ws" else self.cols)
        bits = 1 << (elements * max(mode.b.stored_bits for mode in self.modes) - 1).bit_length()
        return (self.bus_bits or min(max(bits, 32), 1024)) // 8

    @property
    def blocks(self) -> Blocks:
        """The shapes of the accelerator's blocks. Only the default ones stretch to cover the pipeline's depth."""
        if self.scratchpad is not None:
            element = max(fmt.stored_bits for mode in self.modes for fmt in (mode.a, mode.b))
            return Blocks.only(self._square_block(math.isqrt(self.scratchpad * 8 // 4 // element)))
        side = max(32, 4 << (max(self.rows, self.cols) - 1).bit_length())
        square = self._square_block(side)
        blocks = Blocks.only(square)
        if self.kind != "ws":
            return blocks
        # The square block keeps the grid waiting for its sums if a job has no more rows, or tiles, than this.
        few_rows = min(square.m, (self.round_trip - 1) // (square.n // self.cols))
        few_tiles = min(square.n // self.cols, (self.round_trip - 1) // square.m)
        while blocks.wide.n < self.round_trip:
            side *= 2
            m, n, _ = self._square_block(side)
            tall = Block(m, few_tiles * self.cols, square.k) if few_tiles else square
            stretched = Blocks(square, wide=Block(few_rows, n, square.k), tall=tall)
            if stretched.accumulator(self.cols) > (self.accumulator_depth or MAX_ACCUMULATOR):
                break
            blocks = stretched
        return blocks

    @property
    def block(self) -> Block:
        """The most of M, N and K that the accelerator's scratchpads hold at a time, in each of their halves."""
        return self.blocks.largest

    def _square_block(self, side: int) -> Block:
        """As near to a square as whole tiles allow. Each size is even, so that each block starts on a byte."""
        # Output-stationary, a block fills its rounds, and K is long enough to hide the sums' way out and back in.
        units = (1, self.cols, self.tile_k)
        if self.kind == "os":
            units = (self.rows, self.cols * self.sum_latency, 2 * self.rows * self.lanes)
        return Block(*(max(1, side // unit) * unit for unit in (math.lcm(2, unit) for unit in units)))

    @property
    def sum_latency(self) -> int:
        """Cycles from a PE's `c` to its `d`. The integer PE needs `c` in its last stage only."""
        return 1 if self.pe is None and all(mode.is_integer for mode in self.modes) else self.stages

    @property
    def round_trip(self) -> int:
        """Cycles from a transfer of C until the transfer of D that it sets off, through the grid and then a FIFO."""
        lag = self.stages - self.sum_latency
        if self.kind == "mma":
            return 1 + lag + self.tile_k // self.lanes * self.sum_latency + 2
        return 1 + lag + self.rows * (self.sum_latency if self.kind == "ws" else 1) + self.cols + 2

    @property
    def _least_accumulator(self) -> int:
        if self.top != "accelerator" or self.kind != "ws":
            return 2
        return self.blocks.accumulator(self.cols)

    @property
    def accumulator(self) -> int:
        """The accumulator's depth in vectors. A lone core fills more than a quarter: see `schedule.blocks`."""
        if self.top == "accelerator":
            return self.accumulator_depth or self._least_accumulator
        return self.accumulator_depth or max(256, 4 << (self.round_trip - 1).bit_length())
