"""What a study's products run on."""

import itertools
from dataclasses import dataclass, fields, replace

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import QUANTIZERS, Operands, prepare
from macgrid.golden.product import product
from macgrid.sim.backends import BACKENDS
from macgrid.sim.product import Run, check_memory, simulate
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.chip import Chip
from macgrid.spec.design import Design, require_design
from macgrid.spec.errors import MacgridError, one_of
from macgrid.spec.memory import Memory, MemoryOnBus, on_bus
from macgrid.spec.parallelism import ONE_CHIP, Split

from .performance import predict
from .sources import BOARD
from .workload import Cost, Layer

GOLDEN = "golden"
"""In place of a simulator: the golden model's bits, and predicted cycles."""

_PIECE = 1 << 26  # A product with a larger matrix runs as several jobs.
_PIECE_SIDE = 1 << 23
_NARROW_TILES = 8


class Mismatch(MacgridError):
    """The RTL of a checked target and the golden model disagree."""


@dataclass(frozen=True)
class Target:
    """A design, one of its arithmetics, its memory, and what runs it. Make one with `Target.of`."""

    design: Design
    arithmetic: Arithmetic
    memory: MemoryOnBus | None
    backend: str
    quantize: str | None
    checked: bool = False
    """Whether every simulated product is also held against the golden model."""
    chip: Chip | None = None
    """If the design is a chip's matrix unit, and runs that chip's programs."""
    parallel: Split = ONE_CHIP
    coarse: bool = False
    """Whether the coarse model gives that chip's cycles."""

    @classmethod
    def of_chip(cls, chip: Chip, backend: str, checked: bool, parallel: Split = ONE_CHIP) -> "Target":
        backend = one_of("back end", backend, [*BACKENDS, GOLDEN])
        if backend != GOLDEN:
            chip.require_rtl()
        arithmetic, memory = chip.hardware.arithmetic, chip.connected_memory
        return cls(chip.design, arithmetic, memory, backend, None, checked, chip, parallel, coarse=not chip.has_rtl)

    @classmethod
    def of_board(cls, chip: Chip, checked: bool) -> "Target":
        """Its memory is the board's own."""
        return cls(chip.design, chip.hardware.arithmetic, None, BOARD, None, checked, chip)

    @classmethod
    def of(
        cls,
        design: Design,
        *,
        arithmetic: Arithmetic | str | None = None,
        memory: Memory | None = None,
        backend: str = "jit",
        quantize: str | None = None,
        checked: bool = False,
        clock_mhz: float | None = None,
    ) -> "Target":
        mode = require_design(design).mode(arithmetic)
        check_memory(design, memory)
        if design.array.sparsity:
            raise MacgridError("a sparse unit needs a 2:4 sparse A, which a model's activations are not; make it dense")
        if not design.counters:  # They change no cycle, and a study lives on them.
            design = replace(design, counters=True)
        connected = None
        if design.traits.has_memory:
            connected = on_bus(memory or Memory(), design.accelerator.bus_bytes, clock_mhz=clock_mhz)
        quantize = None if quantize is None else one_of("quantize", quantize, QUANTIZERS)
        return cls(design, mode, connected, one_of("back end", backend, [*BACKENDS, GOLDEN]), quantize, checked)

    @property
    def method(self) -> str:
        """What ran the products. `Trace.sources` says which figures came from that."""
        if self.backend == BOARD:
            return "the chip on a board; the timing model shares its cycles out among the layers"
        on_dram = f", with {self.memory.parts}" if self.memory and self.memory.dram else ""
        if self.backend != GOLDEN:
            return f"simulated RTL on {self.backend}{on_dram}"
        if self.chip and self.chip.sheet:
            return f"an estimate by the coarse model, for a chip like {self.chip.sheet.like}, with fitted constants"
        if self.coarse:
            return f"an estimate by the coarse model, not simulated{on_dram}"
        if self.memory is None:
            return "golden model with predicted cycles, not simulated"
        return f"golden model with estimated cycles, not simulated{on_dram}"

    @property
    def cores(self) -> int:
        """Of all chips."""
        return self.parallel.chips * (self.chip.cores if self.chip else 1)

    @property
    def multipliers(self) -> int:
        return round(self.chip.multipliers * self.parallel.chips) if self.chip else self.design.hardware.multipliers

    def utilization(self, macs: int, cycles: int) -> float:
        return macs / (cycles * self.multipliers) if cycles else 0.0

    def multiply(self, a: Array, b: Array, c: Array | None = None) -> tuple[Array, Cost]:
        """A·B + C in real units, and its cost."""
        (m, k), n = a.shape, b.shape[1]
        most_rows, most_cols = _largest_piece(n, k)
        values, total = [], Cost()
        for rows in _slices(m, most_rows):
            strip = []
            for cols in _slices(n, most_cols):
                addend = None if c is None else c[rows if len(c) > 1 else slice(None), cols]
                piece, cost = self._run(operands_for(a[rows], b[:, cols], addend, self.arithmetic, self.quantize))
                strip.append(piece)
                total += cost
            values.append(strip)
        return np.block(values), total

    def cost(self, layer: Layer) -> Cost:
        """Of a layer without values. Its products are cut into pieces of at most four shapes, each costed once."""
        most_rows, most_cols = _largest_piece(layer.n, layer.k)
        total = Cost()
        for (m, down), (n, across) in itertools.product(_cut(layer.m, most_rows), _cut(layer.n, most_cols)):
            total += self._piece_cost(replace(layer, m=m, n=n, count=1)) * (down * across)
        return total * layer.count

    def narrow_piece(self, layer: Layer) -> tuple[int, int] | None:
        """The M and N of its pieces, if a long K leaves so few tiles in each that their edges cost much."""
        most_rows, most_cols = _largest_piece(layer.n, layer.k)
        narrow = _NARROW_TILES * max(self.design.rows, self.design.cols)
        if most_rows < min(layer.m, narrow) or most_cols < min(layer.n, narrow):
            return min(layer.m, most_rows), most_cols
        return None

    def _piece_cost(self, layer: Layer) -> Cost:
        """A simulator runs it on random values: no cycle depends on them."""
        if self.backend == GOLDEN:
            return self.predict(layer)
        rng = np.random.default_rng(0)
        a, b = (
            rng.standard_normal(shape[::-1], np.float32).T if turned else rng.standard_normal(shape, np.float32)
            for shape, turned in zip(((layer.m, layer.k), (layer.k, layer.n)), layer.transposed, strict=True)
        )
        return self.multiply(a, b, np.ones((1, layer.n)) if layer.bias else None)[1]

    def predict(self, layer: Layer) -> Cost:
        if self.design.traits.has_memory:
            self.design.accelerator.warn_if_blocks_stall(layer.m, layer.n, layer.k)
        return predict(layer, self.design, self.arithmetic, self.memory)

    def measured(self, operands: Operands, run: Run) -> Cost:
        """A simulated run's cost. What no counter counts follows from the shapes."""
        predicted = self.predict(_layer_of(operands))
        if run.counters is None:
            return Cost(
                **vars(predicted)
                | {"filling_or_draining": run.cycles - predicted.computing}
                | {"waiting_for_operands": 0, "waiting_to_write": 0}
            )
        return replace(
            predicted, **{each.name: run.counters[each.name] for each in fields(Cost) if each.name in run.counters}
        )

    def _run(self, operands: Operands) -> tuple[Array, Cost]:
        if self.backend == GOLDEN:
            return operands.values(product(operands)), self.predict(_layer_of(operands))
        run, words = simulate(operands, self.design, self.backend, memory=self.memory)
        if self.checked and (wrong := np.count_nonzero(words != product(operands))):
            raise Mismatch(f"{wrong:,} of {words.size:,} results differ from the golden model's")
        return run.values, self.measured(operands, run)


def operands_for(a: Array, b: Array, c: Array | None, arithmetic: Arithmetic, quantize: str | None) -> Operands:
    """As `prepare` makes them, but that FP8 and narrower floats get a scale per tensor, as they do in practice."""
    return prepare(a, b, c, arithmetic, quantize or ("tensor" if arithmetic.is_narrow_float else None))


def _layer_of(operands: Operands) -> Layer:
    return Layer("", *operands.mnk, bias=bool(operands.c.any()), transposed=operands.transposed)


def _largest_piece(n: int, k: int) -> tuple[int, int]:
    """The most rows and columns of D that one job takes."""
    cols = max(1, min(n, _PIECE // k, _PIECE_SIDE))
    rows = max(1, min(_PIECE // max(k, cols), _PIECE_SIDE))
    return rows, cols


def _slices(size: int, most: int) -> list[slice]:
    return [slice(start, start + most) for start in range(0, size, most)]


def _cut(size: int, most: int) -> list[tuple[int, int]]:
    """The lengths of `_slices`, each with how often it occurs."""
    whole, rest = divmod(size, most)
    return [(length, times) for length, times in ((most, whole), (rest, 1)) if length and times]
