"""The blocks into which the accelerator cuts a job."""

from typing import NamedTuple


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
        return Block(self.tall.m, self.wide.n, self.square.k)

    def for_job(self, m: int, n: int) -> Block:
        block_m = self.tall.m if n <= self.tall.n else self.square.m
        block_n = self.wide.n if m <= self.wide.m else self.square.n
        return Block(block_m, block_n, self.square.k)

    def sum_vectors(self, cols: int) -> int:
        """The most vectors of sums that a block has."""
        return max(block.m * block.n // cols for block in self)

    def accumulator(self, cols: int) -> int:
        """The least depth of its accumulator at which a weight-stationary core takes each block as one."""
        return max(1 << (block.m - 1).bit_length() + (block.n // cols - 1).bit_length() for block in self)
