"""The record of a workload on a target."""

import io
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import warn

from .accuracy import typical_errors
from .energy import DEFAULT_TABLE, EnergyTable, estimate_energy
from .sources import BOARD, FORMULA, PERFORMANCE_MODEL, describe_sources, figure_sources
from .target import GOLDEN, Target
from .workload import Cost, Layer

_ERROR_BUDGET = 1 << 17  # The sum of the Ks at which errors are measured one by one.


def printable(text: str) -> str:
    """With line breaks and a terminal's control codes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_table(rows: Iterable[Sequence[str]], *, right_from: int | None = None) -> str:
    """Plain text in columns, as wide as it needs to be. The columns from `right_from` on are aligned to the right."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        cells = [Text(cell.expandtabs()) for cell in row]  # Rich reads a `str` as markup, and wraps at a tab.
        table.add_row(*cells)
    if right_from is not None:
        for column in table.columns[right_from:]:
            column.justify = "right"
    text = io.StringIO()
    Console(file=text, width=sys.maxsize, height=1, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _family(module: str) -> str:
    """With a star for the number of a repeated block."""
    return re.sub(r"(?<=\.)\d+(?=\.)", "*", module)


def _error_depths(layers: Sequence[Layer]) -> dict[int, int]:
    """For each K, the one at which errors are measured. Each takes a golden product, and they change slowly with K."""
    depths = {layer.k for layer in layers}
    if sum(depths) <= _ERROR_BUDGET:
        return {k: k for k in depths}
    return {k: 1 << round(math.log2(k)) for k in depths}


def _warn_of_narrow_pieces(layers: Sequence[Layer], target: Target) -> None:
    for layer in layers:
        if piece := target.narrow_piece(layer):
            warn(
                f"{layer.m}x{layer.n}x{layer.k} is too large for one simulated job, and counts as jobs of "
                f"{piece[0]}x{piece[1]}x{layer.k}, which may fill the array poorly; "
                "macgrid.study.estimate costs it as one job"
            )
            return


@dataclass(frozen=True)
class Product:
    """One operation that ran on the target: `count` products of an M×K matrix and a K×N one."""

    module: str
    op: str
    phase: str
    m: int
    n: int
    k: int
    count: int
    cost: Cost
    utilization: float
    error: float | None = None
    """The 2-norm of its difference from the host's floating-point product, over the 2-norm of that."""
    format_errors: Mapping[str, float] = field(default_factory=dict)
    """The same for a sample of it in other arithmetics, by name, where a report asked for them."""
    border_rows: int = 0
    """As in a `Layer`."""
    sampled: bool = False
    """Whether it is one decode step, multiplied to stand for the steps around it."""
    skipped_macs: int = 0
    """Those that a chip leaves out, as a mask hides them."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    @property
    def macs(self) -> int:
        return self.count * (self.m - self.border_rows) * self.n * self.k - self.skipped_macs

    @property
    def cycles(self) -> int:
        return self.cost.cycles

    @property
    def bytes(self) -> int:
        return self.cost.bytes


@dataclass(frozen=True)
class HostProduct:
    """An operation that holds a product, or may, and did not run on the target."""

    module: str
    op: str
    phase: str
    shapes: tuple[tuple[int, ...], ...]
    reason: str
    count: int = 1


@dataclass
class Trace:
    """A row per product, in order, and what stayed on the host."""

    target: Target
    rows: list[Product] = field(default_factory=list)
    host: list[HostProduct] = field(default_factory=list)

    @classmethod
    def of_layers(
        cls,
        layers: Sequence[Layer],
        target: Target,
        formats: Iterable[Arithmetic] = (),
        progress: Callable[[float], None] = lambda _: None,
    ) -> "Trace":
        """Of products without values. Errors in `formats` are those of normally distributed operands."""
        trace = cls(target)
        formats = tuple(formats)
        depths = _error_depths(layers)
        errors = {k: typical_errors(k, formats) for k in set(depths.values())}
        _warn_of_narrow_pieces(layers, target)
        costs: dict[Layer, Cost] = {}
        for layer in layers:
            progress(len(trace.rows) / len(layers))
            if (shape := replace(layer, name="", phase="", op="", count=1)) not in costs:
                costs[shape] = target.cost(shape)
            trace.add(layer, layer.op, costs[shape] * layer.count, None, errors[depths[layer.k]])
        return trace

    def add(self, layer: Layer, op: str, cost: Cost, error: float | None, format_errors: Mapping[str, float]) -> None:
        utilization = self.target.utilization(layer.macs, cost.cycles)
        shape = (layer.m, layer.n, layer.k, layer.count)
        figures = (cost, utilization, error, format_errors)
        self.rows.append(Product(layer.name, op, layer.phase, *shape, *figures, layer.border_rows, layer.is_sample))

    def __iter__(self) -> Iterator[Product]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Product:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def method(self) -> str:
        return self.target.method

    @property
    def sources(self) -> dict[str, str]:
        """For each kind of figure: "simulated", "formula", "performance model", "golden model" or "board"."""
        simulated = self.target.backend != GOLDEN
        accelerator = self.target.memory is not None
        sampled = any(row.sampled for row in self.rows)
        sources = figure_sources(simulated=simulated, accelerator=accelerator, sampled=sampled)
        if self.target.chip:  # It has counters for the whole, but a row's bytes follow from its commands.
            sources["bytes"] = PERFORMANCE_MODEL if self.target.coarse else FORMULA
        if self.target.backend == BOARD:
            sources |= {"cycles": BOARD, "utilization": BOARD, "cycles_by_kind": PERFORMANCE_MODEL}
        if all(row.error is None for row in self.rows):
            del sources["relative_error"]
        return sources

    @property
    def cost(self) -> Cost:
        return sum((row.cost for row in self.rows), Cost())

    @property
    def cycles(self) -> int:
        return self.cost.cycles

    @property
    def bytes(self) -> int:
        return self.cost.bytes

    @property
    def macs(self) -> int:
        return sum(row.macs for row in self.rows)

    @property
    def utilization(self) -> float:
        return self.target.utilization(self.macs, self.cycles)

    def energy(self, table: EnergyTable = DEFAULT_TABLE) -> dict[str, float]:
        """An estimate, in joules by kind."""
        return estimate_energy(self.macs, self.cost, self.target.arithmetic, table)

    def grouped(self) -> "Trace":
        """A row for each phase, operator and kind of module, with the shape of its largest product."""
        groups: dict[tuple[str, str, str], list[Product]] = {}
        for row in self.rows:
            module = _family(row.module) if row.count else _family(f"{row.module}.")[:-1]  # A block's own sums too.
            groups.setdefault((row.phase, module, row.op), []).append(row)
        grouped = Trace(self.target, host=self.host)
        for (phase, module, op), rows in groups.items():
            part, largest = Trace(self.target, rows), max(rows, key=lambda row: row.macs)
            errors = [row.error for row in rows if row.error is not None]
            count = sum(row.count for row in rows)
            grouped.rows.append(
                Product(
                    module, op, phase, *largest.shape, count, part.cost, part.utilization, max(errors, default=None)
                )
            )
        return grouped

    def __str__(self) -> str:
        """A table of `grouped`, and of what stayed on the host."""
        cells = [["phase", "module", "op", "MxNxK", "products", "cycles", "utilisation", "bytes", "error"]]
        for row in self.grouped():
            figures = [f"{row.count:,}", f"{row.cycles:,}", f"{row.utilization:.1%}", f"{row.bytes:,}"]
            error = "" if row.error is None else f"{row.error:.1e}"
            shape = "x".join(map(str, row.shape)) if row.count else ""
            cells.append([row.phase, printable(row.module), row.op, shape, *figures, error])
        cells.append(["total", "", "", "", "", f"{self.cycles:,}", f"{self.utilization:.1%}", f"{self.bytes:,}", ""])
        lines = [format_table(cells, right_from=3)]
        left = Counter[tuple[str, str, str]]()
        for each in self.host:
            left[_family(each.module), each.op, each.reason] += each.count
        lines += [
            f"on the host: {times} x {op} in {module or 'no module'}, as {why}"
            for (module, op, why), times in left.items()
        ]
        return "\n".join([*lines, f"method: {self.method}", f"sources: {describe_sources(self.sources)}"])

    def phases(self) -> dict[str, "Trace"]:
        """The trace cut by phase, such as prefill and decode, or forward and backward."""
        names = dict.fromkeys(row.phase for row in self.rows)
        return {
            name: Trace(
                self.target,
                [row for row in self.rows if row.phase == name],
                [row for row in self.host if row.phase == name],
            )
            for name in names
        }
