"""Where the matrix is among a table's titles, header and labels. Whatever is left out or in doubt gets a note."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from macgrid.files.rows import Row
from macgrid.files.spelling import is_number, is_word
from macgrid.spec.errors import MacgridError

_INDEX_NAMES = {"", "#", "id", "idx", "index", "row", "name", "label", "unnamed: 0"}
_WHOLE = re.compile(r"[+-]?\d+")


@dataclass
class Layout:
    rows: list[Row]  # Those of the matrix, all of one length.
    columns: list[int] = field(default_factory=list)  # Which of each row's cells belong to it.
    labels: list[int] = field(default_factory=list)  # Which of them name the row.
    headers: list[Row] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def find(path: Path, rows: list[Row], header: bool | None, *, spaced: bool) -> Layout:
    """`spaced` says that white space parts the cells, and with them the words of a title."""
    # A lone "" is how pandas writes NaN in a single column: a missing value, not an empty row.
    rows = [row._replace(cells=[""]) if row.text == '""' else row for row in rows]
    layout = _find_rows(path, [row for row in rows if row.cells], header, spaced)
    first, last = layout.rows[0], layout.rows[-1]
    if gaps := [row.line for row in rows if not row.cells and first.line < row.line < last.line]:
        layout.skipped.append(f"the empty line {gaps[0]}" + (f" and {len(gaps) - 1:,} more" if gaps[1:] else ""))
    _find_columns(path, layout)
    if header is None and not layout.headers:
        _doubt_first_row(path, layout)
    return layout


def quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def _find_rows(path: Path, rows: list[Row], header: bool | None, spaced: bool) -> Layout:
    data = [row for row in rows if not _is_words(row)]
    if not data:
        raise MacgridError(f"{path} holds no rows of numbers; save the matrix with one row to a line")
    width = Counter(len(row.cells) for row in reversed(data)).most_common(1)[0][0]
    labelled = is_word(data[-1].cells[0])

    def is_heading(row: Row) -> bool:
        """A row of words, or a detail such as `Layer: 3` that does not have the form of a row of data."""
        if _is_words(row):
            return header is not False or len(row.cells) != width
        return is_word(row.cells[0]) and len(row.cells) != width and (not labelled or row.line < last_words)

    last_words = max((row.line for row in rows if _is_words(row)), default=0)
    start = next(at for at, row in enumerate(rows) if not is_heading(row))
    above, body = rows[:start], rows[start:]
    headers = [row for row in above if _is_words(row) and (len(row.cells) == width or _is_r_header(row, body))]
    adjacent = [row for row in above[-1:] if row.line + 1 == body[0].line and _is_words(row)]
    if not headers and not spaced and header is not False:
        headers = [row for row in adjacent if len(row.cells) > width]  # Names over columns that have lost their values.
    is_named = headers or any(len(row.cells) > 1 for row in adjacent)
    if (header and not is_named) or (header is None and not headers and _is_numeric_header(body)):
        above, headers, body = rows[: start + 1], body[:1], body[1:]
    if not body:
        raise MacgridError(f"{path} holds nothing below its header; pass --no-header if line {above[-1].line} is data")

    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    usual = next(row for row in body if len(row.cells) == width)
    for row in body:
        if len(row.cells) != width:
            raise MacgridError(
                f"{path}, line {row.line}: {quote(row.text)} has {_values(len(row.cells))} where line {usual.line} "
                f"has {width}; fill or delete it" + (", or pass --decimal comma" if _may_be_decimal(body) else "")
            )
    layout = Layout(body, headers=headers)
    for row in above[-3:]:
        layout.skipped.append(f"the {'header' if row in headers else 'title'} on line {row.line} ({quote(row.text)})")
    if above[:-3]:
        layout.skipped.append(f"all text above line {above[-3].line}")
    return layout


def _find_columns(path: Path, layout: Layout) -> None:
    rows, headers = layout.rows, layout.headers
    width = len(rows[0].cells)
    if longer := [row for row in headers if len(row.cells) > width]:
        raise MacgridError(
            f"{path}: the header on line {longer[0].line} names columns with no values; fill them or delete the names"
        )
    # Where R leaves out the name of the index, the names belong to the last columns.
    names = [[""] * (width - len(row.cells)) + row.cells for row in headers]
    leftmost = True
    for at in range(width):
        if width > 1 and not any(row.cells[at] for row in (*rows, *headers) if len(row.cells) == width):
            layout.skipped.append(f"the empty column {at + 1}")
            continue
        cells = [row.cells[at] for row in rows]
        leading = not layout.columns and at < width - 1
        is_index = leftmost and leading and names and all(_names_index(row[at:]) for row in names)
        # A word is as likely to be a fault as a label, unless its place or a header vouches for it.
        is_text = all(map(is_word, cells)) and ((leading and headers) or (rows[1:] and (leading or headers)))
        if is_index or is_text:
            layout.labels.append(at)
            layout.skipped.append(f"the labels in column {at + 1} ({quote(cells[0])} and below)")
        else:
            layout.columns.append(at)
            if leftmost and leading and len(cells) > 2 and _counts(cells) and (headers or cells[0] == "0"):
                layout.doubts.append(f"column {at + 1} counts the rows and is read as data (delete it if it is not)")
        leftmost = False
    if not layout.columns:
        raise MacgridError(f"{path} holds no columns of numbers; save the matrix with one row to a line")


def _doubt_first_row(path: Path, layout: Layout) -> None:
    """pandas names unnamed columns 0, 1, 2, and a matrix can start that way too."""
    first, *below = layout.rows
    names = [first.cells[at] for at in layout.columns]
    if not below or names[0] != "0" or not _counts(names):
        return
    if not any(_WHOLE.fullmatch(row.cells[at]) for row in below for at in layout.columns):
        raise MacgridError(
            f"{path}, line {first.line}: {quote(first.text)} could be pandas' column numbers or a row of data; "
            "pass --header or --no-header"
        )
    layout.doubts.append(
        f"line {first.line} ({quote(first.text)}) is read as data (pass --header if it numbers the columns, "
        "or --no-header to confirm)"
    )


def _is_words(row: Row) -> bool:
    return any(row.cells) and all(is_word(cell) for cell in row.cells if cell)


def _is_r_header(row: Row, body: Sequence[Row]) -> bool:
    """R's write.table quotes the names, and has none for its column of row names."""
    if len(row.cells) != len(body[0].cells) - 1:
        return False
    if row.cells[0] == "V1" and _counts([other.cells[0] for other in body]):
        return True
    return row.text.startswith('"') and all(other.text[0] == '"' and other.text.count('"') == 2 for other in body)


def _is_numeric_header(rows: Sequence[Row]) -> bool:
    """Whether the first row's corner shows it to be a header, although its names are numbers, as in `,0,1,2`."""
    (corner, *names), labels = rows[0].cells, [row.cells[0] for row in rows[1:]]
    if not labels or not names or is_number(corner):
        return False
    if all(map(is_word, labels)):
        return corner.lower() in _INDEX_NAMES and corner not in labels
    return (not corner or is_word(corner)) and _counts(names) and _counts(labels)


def _names_index(names: Sequence[str]) -> bool:
    return names[0].lower() in _INDEX_NAMES or (is_word(names[0]) and _counts(names[1:]))


def _counts(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(all(cell == str(count) for count, cell in enumerate(cells, start)) for start in (0, 1))


def _may_be_decimal(rows: Sequence[Row]) -> bool:
    return all(is_number(row.text) for row in rows)


def _values(count: int) -> str:
    return "1 value" if count == 1 else f"{count} values"
