"""SCALE-Sim's topology files: a GEMM or a convolution to a line. docs/operands.md has the columns and the formulas."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest
from pathlib import Path

from macgrid.files import disk, foreign, rows, spelling, summaries
from macgrid.files.layout import quote
from macgrid.files.topology_header import CONVOLUTION, FORMS, GEMM, find_headers, kind_by_width, read_header
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.errors import MacgridError, warn
from macgrid.study.workload import Layer

_RATIO = re.compile(r"(\d+) *: *(\d+)(:00)?")  # A spreadsheet saves 2:4 as the time 02:04:00.
_PLAIN_SIZE = re.compile(r'[\s"]*\d+([.,]0+)?[\s"]*')
_SAMPLE_CHARACTERS = 1 << 14
_SIZES_IN_TEXT = re.compile(r"([,;|\t ]+\d+){3}")


def read_topology(source: str) -> list[Layer]:
    """The file's layers, each as a product. Whatever is left out or in doubt is in one warning."""
    path = Path(source)
    with suppress(RuntimeError, ValueError):  # `~draft.csv` names a file, not a user.
        path = path.expanduser()
    text = disk.read_input(path)
    if kind := foreign.identify(path, text):
        raise MacgridError(f"{path} is {kind}, and no topology; {FORMS}")
    lines, delimiter = rows.split(path, text, None, _delimiter(text))
    headers = find_headers(text, lines, delimiter)
    reader = _Reader(marks=("point",) if delimiter == "," else ("point", "comma"))
    for row in sorted([*(row for row in lines if row.line not in headers), *headers.values()]):
        try:
            reader.read(row, is_header=row.line in headers)
        except MacgridError as error:
            raise MacgridError(f"{path}, line {row.line}: {error}") from None
    if not reader.layers:
        raise MacgridError(f"{path} holds no layers; {FORMS}")
    if reader.notes:
        notes = (
            f"{note} (line {first}{f' and {len(rest):,} more' if rest else ''})"
            for note, (first, *rest) in reader.notes.items()
        )
        warn(f"{path}: {'; '.join(notes)}")
    return reader.layers


def _delimiter(text: str) -> str | None:
    """The one that sets the most sizes apart. The rule for matrices trips on remarks and on padding tabs."""
    sample = [line for line in text[:_SAMPLE_CHARACTERS].split("\n") if not line.startswith("#")]
    sizes = Counter(
        each for line in sample for each in "\t;|, " for cell in line.split(each) if _PLAIN_SIZE.fullmatch(cell)
    )
    return sizes.most_common(1)[0][0] if sizes else None


@dataclass
class _Reader:
    marks: tuple[str, ...]  # The decimal marks that the delimiter allows.
    columns: list[str] = field(default_factory=list)  # What each holds, or "" if nothing that is read.
    layers: list[Layer] = field(default_factory=list)
    sizes: list[list[int]] = field(default_factory=list)  # Each layer's, as the file gives them.
    notes: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    line: int = 0

    def read(self, row: rows.Row, *, is_header: bool) -> None:
        self.line, cells = row.line, row.cells
        filled = [cell for cell in cells if cell]
        if not filled:
            return
        if is_header:
            self.columns = read_header(cells, self._note)
        elif summaries.is_total(filled[0]):
            self._note("skipped a row of totals")
        elif (len(filled) == 1 and not _SIZES_IN_TEXT.search(filled[0])) or (not self.columns and _is_title(filled)):
            self._note("skipped text with no sizes")
        elif summaries.is_sum_or_mean(filled[0]):
            raise _summary_error(filled[0])
        else:
            cells = cells[:1] + list(takewhile(lambda cell: not cell.startswith("#"), cells[1:]))
            self.columns = self.columns or ["Layer", *kind_by_width(len(cells))]
            self.layers.append(self._layer(cells))

    def _layer(self, cells: list[str]) -> Layer:
        given = {column: cell for column, cell in zip_longest(self.columns, cells, fillvalue="") if column}
        name = " ".join(given.get("Layer", "").split()) or f"layer{len(self.layers) + 1}"
        is_gemm = "M" in given
        sizes = [self._size(column, given[column]) for column in (GEMM if is_gemm else CONVOLUTION)]
        if summaries.sums_up(name, sizes, self.sizes):
            raise _summary_error(name)
        self.sizes.append(sizes)
        self._read_unnamed(cells, given)
        batch = self._size("Batch", given.get("Batch") or "1")
        if not _is_dense(given.get("Sparsity", "")):
            self._note("sparsity is not modelled, so sparse layers count as dense")
        if is_gemm:
            m, n, k = sizes
            return Layer(name, m, n, k, count=batch)
        stride_width = self._size("Stride Width", given.get("Stride Width") or given["Strides"])
        return self._im2col(name, [*sizes, stride_width], batch)

    def _read_unnamed(self, cells: list[str], given: dict[str, str]) -> None:
        """Add the cells past the header's end to `given`. Words there are remarks."""
        for at, cell in list(enumerate(cells))[len(self.columns) :]:
            if _RATIO.fullmatch(cell) and not given.get("Sparsity"):
                given["Sparsity"] = cell
            elif not spelling.is_number(cell):
                continue
            elif at == len(self.columns) and self.columns[-1] == "Strides" and "Stride Width" not in given:
                given["Stride Width"] = cell
                if cell != given["Strides"]:
                    self._note("read the number after Strides as Stride Width, which no header names")
            else:
                raise MacgridError(
                    f"{quote(cell)} in column {at + 1} has no heading, and could be a batch or come of a size that is "
                    "split at a thousands mark; name the column in a header, such as Batch, or take the mark out"
                )

    def _im2col(self, name: str, sizes: Sequence[int], batch: int) -> Layer:
        height, width, filter_height, filter_width, channels, filters, stride_height, stride_width = sizes
        if filter_height > height or filter_width > width:
            raise MacgridError(
                f"the {filter_height}×{filter_width} filter is larger than the {height}×{width} IFMAP; "
                "count any padding in the IFMAP's size"
            )
        m = batch * _positions(height, filter_height, stride_height) * _positions(width, filter_width, stride_width)
        count = channels if "DP" in name else 1
        k = filter_height * filter_width * channels // count
        if count > 1 and filters == channels:
            self._note("a DP layer has Num Filter filters for each channel, so 1 may be meant")
        for what, size in (("M", m), ("K", k)):
            if size > MAX_DIMENSION:
                raise MacgridError(f"its product has {what} = {size:,}, past the limit of {MAX_DIMENSION:,}; split it")
        return Layer(name, m, filters, k, count)

    def _size(self, column: str, cell: str) -> int:
        if not cell:
            raise MacgridError(f"{column} is missing; fill it in, and check the line's delimiters")
        if re.fullmatch(r"0\d\d", cell):
            raise MacgridError(f"{column} is {quote(cell)}, as if split at a thousands mark; write 1,024 as 1024")
        readings = sorted({value for mark in self.marks if (value := _whole(cell, mark)) is not None})
        if len(readings) > 1:
            raise MacgridError(f"{column} is {quote(cell)}, which could be {readings[0]} or {readings[1]}; write which")
        if not readings or not 1 <= readings[0] <= MAX_DIMENSION:
            raise MacgridError(f"{column} must be a whole number from 1 to {MAX_DIMENSION:,}, not {quote(cell)}")
        return readings[0]

    def _note(self, note: str) -> None:
        self.notes[note].append(self.line)


def _summary_error(name: str) -> MacgridError:
    return MacgridError(f"{quote(name)} seems to sum up other rows; delete it, or rename it if it is a layer")


def _positions(size: int, window: int, stride: int) -> int:
    """SCALE-Sim rounds up, and so counts a last window that overhangs the edge."""
    return -(-(size - window) // stride) + 1


def _whole(cell: str, mark: str) -> int | None:
    with suppress(MacgridError):
        (value,), _ = spelling.parse([cell], str, decimal=mark, prefer_point=True)
        return int(value) if float(value).is_integer() else None
    return None


def _is_dense(sparsity: str) -> bool:
    if ratio := _RATIO.fullmatch(sparsity):
        return ratio[1].lstrip("0") == ratio[2].lstrip("0")
    if sparsity.isdigit() and sparsity not in ("0", "1"):  # A size, which a thousands comma has pushed along.
        raise MacgridError(f"Sparsity is {quote(sparsity)}; write it as in 2:4, and sizes without thousands marks")
    return sparsity in ("", "0")


def _is_title(filled: Sequence[str]) -> bool:
    """Words, or a detail such as `Batch,4`."""
    return len(filled) == 2 or (not any(map(spelling.is_number, filled)) and not _SIZES_IN_TEXT.search(filled[0]))
