"""The time of one op on one chip: a launch, a ramp, and the roofs of the units and the memory."""

import math
from dataclasses import replace

from macgrid.spec.chip import Chip
from macgrid.spec.presets import find_arithmetic
from macgrid.spec.sheet import Fit

from .network import collective_tally
from .ops import Attention, Collective, Map, Op, Product, Tally

_SOFTMAX_OPERATIONS = 9  # For each score: scale, mask, peak, subtract, two for exp, sum, round, and rescale the sums.
_SRAM_A_SUM = 16  # A block of FP32 sums has a quarter of the SRAM.
_RESIDENT_SHARE = 4  # As in the compiler, a tensor stays on the chip if it takes one part in this many of the SRAM.
_FACTOR_BYTES = 2


class Timing:
    """A chip with RTL has nothing fitted: it reaches its roofs, and its commands overlap, so no op has a launch.

    Where ops are `chained`, each is launched while the one before it ramps down.
    """

    def __init__(self, chip: Chip, *, chained: bool = False) -> None:
        self.chip = chip
        self._chained = chained
        dram = chip.memory.dram
        self.fit = chip.sheet.fitted if chip.sheet else Fit(memory_share=1 - dram.trfc / dram.trefi if dram else 1)
        self._sram = chip.cores * chip.sram
        self._lanes = chip.cores * chip.vector_lanes
        self._bandwidth = chip.connected_memory.each_way * self.fit.memory_share

    def width(self, elements: float, width: float) -> float:
        """That of a temporary tensor in memory: none, if it stays on the chip."""
        return width if elements * width > self._sram / _RESIDENT_SHARE else 0

    def of(self, op: Op) -> Tally:
        match op:
            case Product():
                return self._product(op)
            case Attention():
                return self._attention(op)
            case Map():
                work = Tally(vector_operations=op.operations, bytes_read=op.bytes_read, bytes_written=op.bytes_written)
                return self._timed(work, matrix=0)
            case Collective():
                return collective_tally(op, self.chip, self.fit)

    def _product(self, op: Product) -> Tally:
        """Square blocks of D are summed on the chip. Each reads its rows of A, unless they stay, and columns of B."""
        sheet, design = self.chip.sheet, self.chip.design
        side = math.sqrt(self._sram / _SRAM_A_SUM)
        a_passes = math.ceil(op.n / side) if self.width(min(op.m, side) * op.k, op.widths.a) else 1
        b_passes = math.ceil(op.m / side) if self.width(op.n * op.k, op.widths.b) else 1
        work = Tally(
            macs=op.macs,
            bytes_read=op.count * op.k * (op.m * op.widths.a * a_passes + op.n * op.widths.b * b_passes),
            bytes_written=op.count * op.m * op.n * op.widths.d,
        )
        peak = self.chip.multipliers * (sheet.sparse if sheet and op.sparse else 1)
        tiled = op.count * self._rows(op.m) * _round_up(op.n, design.cols) * _round_up(op.k, design.array.tile_k)
        matrix = tiled * (1 + self._idle_share(op)) / peak
        return self._timed(replace(work, computing=op.macs / self.chip.multipliers), matrix, self.fit.launch_us)

    def _attention(self, op: Attention) -> Tally:
        """A block of queries takes half a block of keys in vain, and as long as a whole one to start and finish."""
        chip = self.chip
        block = 2 * chip.design.cols
        keys = op.keys + (1.5 * block if op.queries > 1 else 0)
        rows = op.queries * op.group
        peak = chip.multipliers
        if chip.sheet and op.arithmetic:
            peak *= chip.sheet.rate(find_arithmetic(op.arithmetic)) / chip.sheet.rate(chip.hardware.arithmetic)
        work = Tally(
            computing=op.macs / peak,
            macs=op.macs,
            vector_operations=op.count * rows * keys * _SOFTMAX_OPERATIONS,
            bytes_read=op.bytes_read,
            bytes_written=op.bytes_written,
        )
        tiled = op.count * self._rows(rows) * keys * (op.key_size + op.value_size)
        return self._timed(work, tiled / peak, self.fit.attention_launch_us)

    def _rows(self, m: float) -> float:
        """Loading a tile of B takes a cycle for each column. A real machine's kernels also take rows in such tiles."""
        cols = self.chip.design.cols
        return _round_up(m, cols) if self.chip.sheet else max(m, cols)

    def _idle_share(self, op: Product) -> float:
        """Cores take large tiles of D in waves. Some of what the last wave leaves idle is lost."""
        cores, side = self.chip.cores, 2 * self.chip.design.cols
        shapes = ((side, 2 * side), (2 * side, side))
        counts = (op.count * math.ceil(op.m / rows) * math.ceil(op.n / cols) for rows, cols in shapes)
        return self.fit.ramp / 2 * min(_round_up(tiles, cores) / tiles - 1 if tiles > cores else 0 for tiles in counts)

    def _timed(self, work: Tally, matrix: float, launch_us: float = 0) -> Tally:
        """With its cycles. The matrix units and the lanes take turns, beside the memory."""
        fit, clock = self.fit, self.chip.clock_mhz
        moved = work.bytes_read + work.bytes_written
        units = {"matrix": matrix / fit.matrix_share, "vector": work.vector_operations / self._lanes}
        busy, memory = sum(units.values()), moved / self._bandwidth
        longer, shorter = max(busy, memory), min(busy, memory)
        if not longer:
            return work
        roof = longer * (1 + (shorter / longer) ** fit.overlap) ** (1 / fit.overlap)
        bounds = {"memory": roof} if memory >= busy else {name: roof * own / busy for name, own in units.items()}
        ramp = fit.ramp * math.sqrt(fit.launch_us * clock * roof) if launch_us else 0
        launch = launch_us * clock
        overhead = max(launch, ramp) if self._chained else launch + ramp
        through_sram = 2 * moved + _FACTOR_BYTES * work.macs / self.chip.design.cols
        return replace(work, **bounds, launches=overhead, scratchpad_bytes=through_sram)


def _round_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple
