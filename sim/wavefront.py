"""What each cell of a grid holds, cycle by cycle, read from the waveforms of a simulation.

A grid has no valid bits. So a cell counts as busy when a vector that the core took is due there, and its values are
then whatever its own signals hold.
"""

import math
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from macgrid.golden.codes import decode
from macgrid.golden.operands import Operands
from macgrid.rtl.ports import job_layout
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import ArraySpec, WeightStationarySpec
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format
from macgrid.spec.memory import Memory

from .product import simulate
from .vcd import Signals, signals_by_cycle

MAX_MACS, MAX_CELLS, MAX_CYCLES = 32**3, 32 * 32, 2000
_ENTRY = 2  # Cycles from the core's port to the first cell's registers.

Place = tuple[int, int]


class NoWavefront(MacgridError):
    """This product has no wavefront to show. The message says why."""


@dataclass
class Cell:
    """The lanes of the operands that enter a PE, if any, and the sum that leaves it, if any. No scale is applied."""

    a: tuple[float, ...] = ()
    b: tuple[float, ...] = ()
    sum: float | None = None


@dataclass(frozen=True)
class Wavefront:
    """A frame per cycle, from the one that takes the first vector of A. Each has the busy cells, by row and column."""

    dataflow: str
    rows: int
    cols: int
    frames: list[dict[Place, Cell]]


def record_wavefront(
    operands: Operands, design: Design, cycles: int, memory: Memory | None = None, backend: str = "jit"
) -> Wavefront:
    """Run a product that took `cycles` again, on "jit" or "amaranth", whose waveforms keep the RTL's names."""
    if design.array.kind == "mma":
        raise NoWavefront("an MMA unit takes a whole tile in one cycle, so no wavefront crosses it")
    if math.prod(operands.mnk) > MAX_MACS or design.rows * design.cols > MAX_CELLS or cycles > MAX_CYCLES:
        raise NoWavefront(
            f"this product is too large for the cycle-by-cycle view, which takes an M·N·K of up to {MAX_MACS:,}, "
            f"on up to {MAX_CELLS:,} cells, in up to {MAX_CYCLES:,} cycles"
        )
    with tempfile.TemporaryDirectory(prefix="macgrid-") as folder:
        waves = Path(folder, "waves.vcd")
        simulate(operands, design, backend, memory=memory, waves=waves)
        with waves.open() as lines:
            core = ".dut.core." if design.traits.has_memory else ".dut."
            frames = list(_frames(signals_by_cycle(lines, core), design, operands.arithmetic))
    busy = [cycle for cycle, frame in enumerate(frames) if frame]
    return Wavefront(design.dataflow, design.rows, design.cols, frames[busy[0] - _ENTRY : busy[-1] + 1])


def _frames(cycles: Iterable[Signals], design: Design, arithmetic: Arithmetic) -> Iterator[dict[Place, Cell]]:
    weight_stationary = design.dataflow == "ws"
    per_row, weight = (design.pe_spec.sum_latency, "active_weight") if weight_stationary else (1, "b_out")
    extents: deque[tuple[int, int]] = deque()
    due: dict[int, list[Place]] = defaultdict(list)

    @cache
    def lanes(word: int, fmt: Format, count: int) -> tuple[float, ...]:
        codes = [(word >> (lane * fmt.bits)) & ((1 << fmt.bits) - 1) for lane in range(count)]
        return tuple(decode(np.array(codes), fmt).tolist())

    for cycle, signal in enumerate(cycles):
        if signal("sequencer.job__valid") and signal("sequencer.job__ready"):
            job = job_layout(design.array).from_bits(signal("sequencer.job__payload"))
            extents += _extents(job.m, job.n, job.k, design.array)
        if signal("do_issue") if weight_stationary else signal("do_advance") and signal("takes_ab"):
            for row, col in np.ndindex(extents.popleft()):
                due[cycle + _ENTRY + row * per_row + col].append((row, col))

        frame: dict[Place, Cell] = defaultdict(Cell)
        for place in due[cycle]:
            cell = "grid.mesh.cell_{}_{}.".format(*place)
            frame[place].a = lanes(signal(cell + "a_out"), arithmetic.a, design.pe_spec.lanes)
            frame[place].b = lanes(signal(cell + weight), arithmetic.b, design.pe_spec.lanes)
        for place in due[cycle - design.pe_spec.stages]:
            cell = "grid.mesh.cell_{}_{}.".format(*place)
            if weight_stationary:
                result = "sum_out"
            else:  # The PE's result has no name of its own in the cell: a swap decides where it goes.
                swaps = signal(cell + "swap_out")
                result = "parked" if swaps else "c"
            (frame[place].sum,) = lanes(signal(cell + result), arithmetic.output, 1)
        yield dict(frame)


def _extents(m: int, n: int, k: int, array: ArraySpec) -> Iterator[tuple[int, int]]:
    """For each vector of a job, how many rows and columns of the grid are not padding."""
    return _ws_extents(m, n, k, array) if isinstance(array, WeightStationarySpec) else _os_extents(m, n, k, array)


def _ws_extents(m: int, n: int, k: int, array: WeightStationarySpec) -> Iterator[tuple[int, int]]:
    depths, widths = _cut(-(-k // array.pe.lanes), array.rows), _cut(n, array.cols)
    (m_count, m_size, m_last), (n_count, n_size, _) = array.output_blocks(m, n)
    groups = [widths[at * n_size :][:n_size] for at in range(n_count)] + [widths[n_count * n_size :]]
    for height, group in product([m_size] * m_count + [m_last], groups):
        for extent in product(depths, group):
            yield from [extent] * height


def _os_extents(m: int, n: int, k: int, array: ArraySpec) -> Iterator[tuple[int, int]]:
    """The tiles of a round take turns."""
    tiles, slots = list(product(_cut(m, array.rows), _cut(n, array.cols))), array.pe.sum_latency
    for first in range(0, len(tiles), slots):
        yield from tiles[first : first + slots] * -(-k // array.pe.lanes)


def _cut(total: int, size: int) -> list[int]:
    return [min(size, total - start) for start in range(0, total, size)]
