"""The exact cost of a job on a core or an MMA unit."""

from dataclasses import dataclass

from macgrid.golden.timing import array_cycles
from macgrid.rtl.accelerator.layouts import sum_stored_bits
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import ArraySpec, OutputStationarySpec, WeightStationarySpec

from ..workload import Cost, Layer


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


@dataclass(frozen=True)
class Vectors:
    """The vectors that a job takes of A, B and C, and that pass through the accumulator. D has as many as C."""

    a: int
    b: int
    c: int
    partial: int = 0

    @classmethod
    def of(cls, m: int, n: int, k: int, array: ArraySpec) -> "Vectors":
        n_tiles = ceil_div(n, array.cols)
        k_tiles = ceil_div(k, array.tile_span)
        if isinstance(array, WeightStationarySpec):
            m_split, _ = array.output_blocks(m, n)
            m_blocks = m_split.count + 1
            weight_tiles = m_blocks * n_tiles * k_tiles  # Each block of M loads all the weights again.
            sums = m * n_tiles
            return cls(a=sums * k_tiles, b=weight_tiles * array.cols, c=sums, partial=sums * (k_tiles - 1))

        tiles = ceil_div(m, array.rows) * n_tiles
        steps = tiles * k_tiles
        if isinstance(array, OutputStationarySpec):
            return cls(a=steps, b=steps, c=tiles * array.rows)
        return cls(a=steps, b=steps, c=steps)  # Each instruction of an MMA unit takes a whole tile of all three.

    def factor_bits(self, array: ArraySpec) -> int:
        """In all the vectors of A and B, with any sparsity metadata."""
        widths = array.vector_bits
        return self.a * (widths["a"] + widths.get("meta", 0)) + self.b * widths["b"]

    @property
    def sum_accesses(self) -> int:
        """Each vector of sums is written to a memory and read again: the accumulator, or after all of K, a FIFO."""
        return 2 * (self.c + self.partial)


def core_cost(layer: Layer, array: ArraySpec, arithmetic: Arithmetic) -> Cost:
    m, n, k = layer.m, layer.n, layer.k
    vectors = Vectors.of(m, n, k, array)
    sum_bytes = sum_stored_bits(arithmetic) // 8
    a_bytes = ceil_div(m * k * arithmetic.a.stored_bits, 8)
    b_bytes = ceil_div(k * n * arithmetic.b.stored_bits, 8)
    scale_bytes = (m + n) * ceil_div(k, arithmetic.scale_block) if arithmetic.scale_block else 0
    bias_bytes = n * sum_bytes if layer.bias else 0
    on_chip_bits = vectors.factor_bits(array) + vectors.sum_accesses * array.vector_bits["c"]
    return Cost(
        computing=vectors.a,
        filling_or_draining=array_cycles(m, n, k, array) - vectors.a,
        bytes_read=a_bytes + b_bytes + scale_bytes + bias_bytes,
        bytes_written=m * n * sum_bytes,
        scratchpad_bytes=ceil_div(on_chip_bits, 8),
    )
