"""The exact cost of a job on a core or an MMA unit."""

from dataclasses import dataclass

from macgrid.golden.timing import array_cycles
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import ArraySpec, WeightStationarySpec

from ..workload import Cost, Layer


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def result_bits(arithmetic: Arithmetic) -> int:
    """The room that an element of C or D takes in memory."""
    return max(8, arithmetic.output.stored_bits)


@dataclass(frozen=True)
class Vectors:
    """The vectors that a job takes of A, B and C, and that pass through the accumulator. D has as many as C."""

    a: int
    b: int
    c: int
    partial: int = 0

    @classmethod
    def of(cls, m: int, n: int, k: int, array: ArraySpec) -> "Vectors":
        n_tiles, k_tiles = ceil_div(n, array.cols), ceil_div(k, array.tile_span)
        if isinstance(array, WeightStationarySpec):
            m_blocks, sums = array.output_blocks(m, n)[0][0] + 1, m * n_tiles
            return cls(sums * k_tiles, m_blocks * n_tiles * k_tiles * array.cols, sums, sums * (k_tiles - 1))
        tiles = ceil_div(m, array.rows) * n_tiles
        return cls(tiles * k_tiles, tiles * k_tiles, tiles * (array.rows if array.kind == "os" else k_tiles))

    def factor_bits(self, array: ArraySpec) -> int:
        width = array.vector_bits
        return self.a * (width["a"] + width.get("meta", 0)) + self.b * width["b"]


def core_cost(layer: Layer, array: ArraySpec, arithmetic: Arithmetic) -> Cost:
    m, n, k = layer.m, layer.n, layer.k
    total, vectors, element = array_cycles(m, n, k, array), Vectors.of(m, n, k, array), result_bits(arithmetic) // 8
    a, b = ceil_div(m * k * arithmetic.a.stored_bits, 8), ceil_div(k * n * arithmetic.b.stored_bits, 8)
    scales = (m + n) * ceil_div(k, arithmetic.scale_block) if arithmetic.scale_block else 0
    on_chip = vectors.factor_bits(array) + 2 * (vectors.c + vectors.partial) * array.vector_bits["c"]
    return Cost(
        computing=vectors.a,
        filling_or_draining=total - vectors.a,
        bytes_read=a + b + scales + layer.bias * n * element,
        bytes_written=m * n * element,
        scratchpad_bytes=ceil_div(on_chip, 8),
    )
