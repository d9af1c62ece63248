"""A library of standard cells, from one or more Liberty files. A cell is parsed only when it is used."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase

from macgrid.spec.errors import MacgridError

from .cells import Cell, Units, cell_from
from .liberty import Group, parse, without_comments

_CELL = re.compile(r'\bcell\s*\(\s*"?([^\s")]+)"?\s*\)\s*\{')
_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_FLIP_FLOP = re.compile(r"\bff\s*\(")
_SPECIAL = re.compile(r'\b(dont_use|is_isolation_cell|is_level_shifter|always_on|pad_cell)\s*:\s*"?true')
_BUFFER = re.compile(r'\bfunction\s*:\s*"\(?(?!IQ)[A-Za-z]\w*\)?"')


class File:
    """`spans` has the place of each cell in the `text`."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, without_comments(text)
        found = list(_CELL.finditer(self.text))
        starts = [*(cell.start() for cell in found), len(self.text)]
        self.spans = {cell[1]: span for cell, span in zip(found, itertools.pairwise(starts), strict=True)}
        with self.blamed():
            if not re.match(r"\s*library\s*\(", self.text):
                raise MacgridError("it does not start with `library (NAME) {`; it must be a .lib, and no compiled .db")
            self._check_braces(starts)
            header = parse(self.text, 0, starts[0]).groups[0]
            self.title, self.units = header.name, _units(header)
            self.voltage = float(header.attributes.get("nom_voltage", 0)) * self.units.voltage

    @contextmanager
    def blamed(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise MacgridError(f"the Liberty file {self.name} is damaged: {where}{error} is missing") from error
        except ValueError as error:
            raise MacgridError(f"the Liberty file {self.name} is damaged: {where}{error}") from error

    def has(self, cell: str, pattern: re.Pattern[str]) -> bool:
        return pattern.search(self.text, *self.spans[cell]) is not None

    def _check_braces(self, starts: list[int]) -> None:
        def opened(start: int, end: int) -> int:
            return self.text.count("{", start, end) - self.text.count("}", start, end)

        for name, (start, end) in itertools.islice(self.spans.items(), max(len(self.spans) - 1, 0)):
            if opened(start, end):
                raise MacgridError(f"the braces of the cell {name} do not match")
        if opened(0, len(self.text)):
            raise MacgridError("it is cut short, as its braces do not close")


class Library:
    """`avoided` has patterns for the names of cells that synthesis may not use, besides those that the files mark."""

    def __init__(self, texts: Mapping[str, str], avoided: Sequence[str] = ()) -> None:
        self.files = [File(name, text) for name, text in texts.items()]
        self._homes: dict[str, File] = {}
        self._cells: dict[str, Cell] = {}
        for file in self.files:
            if twice := file.spans.keys() & self._homes.keys():
                cell = min(twice)
                raise MacgridError(f"{self._homes[cell].name} and {file.name} both have {cell}; give one corner alone")
            self._homes |= dict.fromkeys(file.spans, file)
        if odd := [name for name in self._homes if not re.fullmatch(r"[\w.$]+", name, re.ASCII)]:
            raise MacgridError(f"{odd[0]!r} cannot be the name of a cell")  # It goes into Yosys's script.
        for pattern in avoided:
            if not any(fnmatchcase(name, pattern) for name in self._homes):
                raise MacgridError(f"no cell's name is like {pattern!r}")
        self.avoided = [
            name
            for name, file in self._homes.items()
            if file.has(name, _SPECIAL) or any(fnmatchcase(name, pattern) for pattern in avoided)
        ]
        if not self._usable(_FLIP_FLOP):
            raise MacgridError(f"{self._subject} no flip-flop; give the file with the sequential cells too")
        self.buffer = self._buffer()

    @property
    def name(self) -> str:
        return self.files[0].title + f" and {len(self.files) - 1} more" * (len(self.files) > 1)

    @property
    def voltage(self) -> float:
        return self.files[0].voltage

    @property
    def digest(self) -> list[str]:
        return [hashlib.sha256(file.text.encode()).hexdigest() for file in self.files]

    def has_flip_flops(self, file: File) -> bool:
        return _FLIP_FLOP.search(file.text) is not None

    def why_no_energy(self) -> str | None:
        if bare := [file.name for file in self.files if file.spans and "internal_power" not in file.text]:
            return f"{bare[0]} has no power tables (internal_power)"
        return None if self.voltage else f"{self.files[0].name} gives no supply voltage (nom_voltage)"

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def __getitem__(self, name: str) -> Cell:
        if name not in self._cells:
            file = self._homes[name]
            with file.blamed(f"in the cell {name}, "):
                self._cells[name] = cell_from(parse(file.text, *file.spans[name]).groups[0], file.units)
        return self._cells[name]

    @property
    def _subject(self) -> str:
        return f"{', '.join(file.name for file in self.files)} {'has' if len(self.files) == 1 else 'have'}"

    def _usable(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name, file in self._homes.items() if name not in self.avoided and file.has(name, pattern)]

    def _buffer(self) -> Cell:
        """The smallest, which stands for whatever drives the logic."""
        candidates = [self[name] for name in self._usable(_BUFFER) if self._is_plain(name)]
        if not (buffers := [cell for cell in candidates if len(cell.pins) == 2 and len(cell.inputs) == 1]):
            raise MacgridError(f"{self._subject} no buffer; give the file with the inverters and buffers too")
        return min(buffers, key=lambda cell: (cell.area, cell.name))

    def _is_plain(self, name: str) -> bool:
        return not self._homes[name].has(name, re.compile(r"\b(ff|latch|statetable|three_state)\b"))


def _units(header: Group) -> Units:
    def size(key: str, default: str, base: str) -> float:
        text = header.attributes.get(key, default)
        found = re.fullmatch(rf'"?([\d.]+)[\s,"]*([munpf]?){base}"?', text.strip().lower())
        if not found:
            raise MacgridError(f"its {key} is {text!r}")
        return float(found[1]) * _PREFIXES[found[2]]

    templates = {group.name: group for group in header.of_kind("lu_table_template", "power_lut_template")}
    return Units(
        time=size("time_unit", "1ns", "s") / 1e-9,
        capacitance=size("capacitive_load_unit", "1,pf", "f") / 1e-12,
        voltage=size("voltage_unit", "1V", "v"),
        leakage=size("leakage_power_unit", "1nW", "w") / 1e-9,
        templates=templates,
    )
