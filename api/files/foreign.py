"""Text that could pass for a table of decimal numbers, and is something else. It is refused, and never guessed at."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from macgrid.files import spelling
from macgrid.files.rows import Row
from macgrid.spec.errors import MacgridError

SAVE = "save the matrix as .npy, or as CSV in decimal with one row to a line"
_MATRIX_MARKET = "a Matrix Market file"
_MEMORY_IMAGE = "a hex dump or a memory image"

_SUFFIXES = {
    **dict.fromkeys((".mtx", ".mm"), _MATRIX_MARKET),
    **dict.fromkeys((".hex", ".ihex", ".mem", ".memb", ".memh", ".vmem", ".coe", ".mif", ".srec"), _MEMORY_IMAGE),
}
_INDEX = "(s|[ _]?(index|idx|ind))?"
_VALUE = "(value|val|weight|data|v|x)s?"
# What a file is, by how one of its first lines starts. Most of these would be skipped as comments or titles.
_MARKS = {
    r"%+ *MatrixMarket\b": _MATRIX_MARKET,
    r"@[\da-f]+(\s|$)": _MEMORY_IMAGE,  # An address for $readmemh.
    r"// *0x[\da-f]+ *$": _MEMORY_IMAGE,  # An address from $writememh.
    r"// *(memory data file|format=(hex|bin|oct))": _MEMORY_IMAGE,  # ModelSim and Questa.
    r"(memory_initialization_|data_|address_)?radix *=": _MEMORY_IMAGE,  # Xilinx's .coe and Intel's .mif.
    r"v2\.0 raw|v3\.0 hex": _MEMORY_IMAGE,  # Logisim.
    r":[\da-f]{10,} *$|0{4,}: ": _MEMORY_IMAGE,  # Intel HEX, and xxd.
    r"# type: (sparse|diagonal|permutation|\w*range)|# ndims:": "one of Octave's packed forms",
    rf'([#%,;][ "]*)?(row|i){_INDEX}\W+(col|column|j){_INDEX}\W+{_VALUE}\W*$': "a list of coordinates and values",
    r"\AP[1-3]\s+(#.*\s+)*\d+ +\d+\s": "a Netpbm image",
}
_SAMPLE_CHARACTERS = 1 << 14

_HEX_WORD = re.compile(r"[\da-f]{2,}", re.IGNORECASE)
_UNSIGNED = re.compile(r"\d+(e\d+)?", re.IGNORECASE)  # 01e5 is a hexadecimal word too.
_ZERO_PADDED = re.compile(r"0\d")


def identify(path: Path, text: str) -> str | None:
    """Say what the file is, if its text or its suffix shows one of the other formats."""
    start = text[:_SAMPLE_CHARACTERS]
    for mark, kind in _MARKS.items():
        if re.search(rf'^[ \t"]*(?:{mark})', start, re.MULTILINE | re.IGNORECASE):
            return kind
    kind_by_suffix = _SUFFIXES.get(path.suffix.lower())
    return kind_by_suffix and f"named as {kind_by_suffix}"


def refuse_hex_words(path: Path, rows: Sequence[Row]) -> None:
    """Words such as `ff` would be skipped as a header or as labels, and the others read as decimal."""
    cells = {cell for row in rows for cell in row.cells}
    if len(set(map(len, cells))) != 1 or not all(map(_HEX_WORD.fullmatch, cells)):
        return
    for row in rows:
        if letters := [cell for cell in row.cells if not spelling.is_number(cell)]:
            raise MacgridError(
                f"{path}, line {row.line}: {letters[0]!r} and all other cells look like a hex dump's words; "
                f"{SAVE}, or pass --header if the first line is a header"
            )


def refuse_zero_padding(cells: Sequence[str], place: Callable[[int], str], *, spaced: bool) -> None:
    """A dump need not have a letter in it. A sign or a fraction anywhere shows that the table is none."""
    distinct = set(cells)
    laid_out_as_dump = spaced or len(set(map(len, distinct))) == 1
    if not laid_out_as_dump or not all(map(_UNSIGNED.fullmatch, distinct)):
        return
    if padded := set(filter(_ZERO_PADDED.match, distinct)):
        first = next(at for at, cell in enumerate(cells) if cell in padded)
        raise MacgridError(
            f"{place(first)} is padded with zeros, as in a hex, octal or binary dump; "
            "write the numbers in decimal, or pass --decimal point if they are"
        )
