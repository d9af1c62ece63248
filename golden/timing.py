"""Exact cycle counts, in closed form."""

from dataclasses import replace

from macgrid.spec.arrays import MAX_DIMENSION, ArraySpec, OutputStationarySpec, WeightStationarySpec
from macgrid.spec.design import Design, require_design
from macgrid.spec.errors import MacgridError, whole_number


def cycles(m: int, n: int, k: int, *, design: Design) -> int:
    """The cycles from the first operand in to the last result out, when no stream keeps the design waiting."""
    m, n, k = (whole_number(name, size, 1, MAX_DIMENSION) for name, size in zip("mnk", (m, n, k), strict=True))
    if require_design(design).traits.has_memory:
        raise MacgridError("an accelerator's cycles depend on its memory; simulate it, or ask about top 'core'")
    return array_cycles(m, n, k, _array_of(design))


def _array_of(design: Design) -> ArraySpec:
    """A design whose top is a lone PE stands for the core that its other fields describe."""
    return design.array if design.traits.runs_products else replace(design, top="core").array


def array_cycles(m: int, n: int, k: int, array: ArraySpec) -> int:
    if isinstance(array, WeightStationarySpec):
        return _weight_stationary(m, n, k, array)
    return _output_stationary(m, n, k, array) if isinstance(array, OutputStationarySpec) else _mma(m, n, k, array)


def _weight_stationary(m: int, n: int, k: int, array: WeightStationarySpec) -> int:
    k_tiles = -(-k // array.tile_k)

    def block(rows: int, n_tiles: int) -> int:
        # A tile lasts until its rows are in and the next weights are loaded; a pass, until its sums have come round.
        one_pass = n_tiles * max(rows, array.cols)
        return (k_tiles - 1) * max(one_pass, array.latency) + one_pass

    (m_count, m_size, m_last), (n_count, n_size, n_last) = array.output_blocks(m, n)
    issuing = sum(
        m_times * n_times * block(rows, n_tiles)
        for m_times, rows in ((m_count, m_size), (1, m_last))
        for n_times, n_tiles in ((n_count, n_size), (1, n_last))
    )
    # The first weights load before anything else, and the last tile has no next weights to wait for.
    return array.cols + issuing - max(0, array.cols - m_last) + array.latency


def _output_stationary(m: int, n: int, k: int, array: ArraySpec) -> int:
    tiles, slots, rows = -(-m // array.rows) * -(-n // array.cols), array.pe.sum_latency, array.rows
    # Each round computes one tile per slot, while the next tiles' C goes in and the last ones' D comes out, a row a
    # step. One more round loads the first C, and another drains the last D.
    steps = rows + -(-tiles // slots) * max(rows, -(-k // array.tile_k)) + rows
    return (steps - 1) * slots + (tiles - 1) % slots + array.latency + 1


def _mma(m: int, n: int, k: int, array: ArraySpec) -> int:
    tiles = -(-m // array.rows) * -(-n // array.cols)
    # A tile's D returns as the next C through the issuer's memory, which takes a cycle to write and one to read.
    one_pass = max(tiles, array.latency + 2)
    passes = -(-k // array.tile_span)
    return (passes - 1) * one_pass + tiles + array.latency
