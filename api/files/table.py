"""A matrix from CSV, TSV or plain text."""

import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from macgrid.files import disk, foreign, layout, rows, spelling, summaries
from macgrid.spec.errors import MacgridError, warn

_ONE_COMMA = re.compile(r"[+-]?[\d.]+,\d+([eE][+-]?\d+)?")
_ODD_AS_TWO_NUMBERS = re.compile(r"-0,|.*,0\d|.*\.\d{3},\d+$")


def read_table(path: Path, *, decimal: str | None, header: bool | None) -> NDArray[Any]:
    text = disk.read_input(path)
    if kind := foreign.identify(path, text):
        raise MacgridError(f"{path} is {kind}, and no table of decimal numbers; {foreign.SAVE}")
    lines, delimiter = rows.split(path, text, decimal)
    spaced = delimiter in " \t"
    if spaced and not header:
        foreign.refuse_hex_words(path, lines)
    table = layout.find(path, lines, header, spaced=delimiter == " ")
    if delimiter == "," and decimal is None and not table.headers:
        _doubt_two_columns(path, table)
    width = len(table.columns)
    cells = [row.cells[at] for row in table.rows for at in table.columns]

    def place(index: int) -> str:
        row, column = divmod(index, width)
        cell = layout.quote(cells[index]) if cells[index] else "the empty cell"
        return f"{cell} on line {table.rows[row].line}, column {table.columns[column] + 1}"

    try:
        if decimal is None:
            foreign.refuse_zero_padding(cells, place, spaced=spaced)
        # Programs that write decimal commas part their cells with semicolons or tabs.
        values, notes = spelling.parse(cells, place, decimal=decimal, prefer_point=delimiter in ", ")
        values = values.reshape(-1, width)
        notes += _check_summaries(values, table, _commented_names(text, table, delimiter))
    except MacgridError as error:
        in_first_row = isinstance(error, spelling.NotANumber) and error.at < width
        may_be_header = in_first_row and header is None and not table.headers and len(table.rows) > 1
        hint = ", or pass --header if the line is a header" if may_be_header else ""
        raise MacgridError(f"{path}: {error}{hint}") from None

    notes = table.doubts + notes
    if table.skipped:
        notes.insert(0, f"skipped {', '.join(table.skipped)}")
    if notes:
        warn(f"{path}: {'; '.join(notes)}")
    return values


def _check_summaries(values: NDArray[Any], table: layout.Layout, commented_names: list[str]) -> list[str]:
    """Hold each label and each column's name against its values, and return any doubts."""
    doubts = []
    for at in table.labels:
        labels = [row.cells[at] for row in table.rows]
        doubts += summaries.check(values, labels, [f"the row on line {row.line}" for row in table.rows])
    width = len(table.rows[0].cells)
    for names in filter(None, [*(row.cells for row in table.headers), commented_names]):
        padded = [""] * (width - len(names)) + names  # R has no name for its first column.
        labels = [padded[at] for at in table.columns]
        doubts += summaries.check(values.T, labels, [f"column {at + 1}" for at in table.columns])
    return list(dict.fromkeys(doubts))


def _commented_names(text: str, table: layout.Layout, delimiter: str) -> list[str]:
    """The columns' names in a comment straight above the numbers, where `numpy.savetxt` puts its header."""
    first = table.rows[0]
    above = text.split("\n", first.line - 1)[:-1]
    if not above or not above[-1].startswith("#"):
        return []
    names = above[-1].lstrip("# ").split(None if delimiter == " " else delimiter)
    return [name.strip() for name in names] if len(names) == len(first.cells) else []


def _doubt_two_columns(path: Path, table: layout.Layout) -> None:
    """Lines such as `1,5` are two columns, or one with decimal commas, and nothing in the file says which."""
    if not all(_ONE_COMMA.fullmatch(row.text) and spelling.is_number(row.text) for row in table.rows):
        return
    for row in table.rows:
        if _ODD_AS_TWO_NUMBERS.match(row.text):
            raise MacgridError(
                f"{path}, line {row.line}: {layout.quote(row.text)} could be one number or two; "
                "pass --decimal comma for one column, or --decimal point for two"
            )
    table.doubts.append(
        f"{layout.quote(table.rows[0].text)} on line {table.rows[0].line} is read as two columns "
        "(pass --decimal comma if it is one number, or --decimal point to confirm)"
    )
