"""Opening a file and decoding its text, with a message for each way that can fail."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from macgrid.export.outputs import declare_input
from macgrid.spec.errors import MacgridError

MAX_TEXT_BYTES = 128 << 20

PICKLE = "is a pickle, which can run code and is never loaded; save the array as .npy or .safetensors"
WORKBOOK = "is a spreadsheet workbook; save the sheet as CSV"

# What a file is, by its first bytes. The first match counts.
_SIGNATURES = {
    rb"PK\x03\x04.{26}[^/]*/data/(weights|constants|sample_inputs)/": "is a PyTorch program; give it the suffix .pt2",
    rb"\x80[\x02-\x05].(?!.{5}\{)|c(numpy|copy_reg)[\w.]*\n_|\(l?d?p0\n|PK\x03\x04.*data\.pkl": PICKLE,
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(Content_Types|xl/|_rels/|docProps/|opendocument)": WORKBOOK,
    rb"\x93NUMPY": "is a NumPy array; give it the suffix .npy",
    rb"PK\x03\x04.*\.npy": "is a NumPy archive; give it the suffix .npz",
    rb'.{4}\0{4}\{"': "is a safetensors file; give it the suffix .safetensors",
    rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd": "is compressed; unpack it first",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data; run `git lfs pull`",
    rb"(?i:\s*<(!doctype html|html))": "is a web page; download the raw file",
}
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_ENCODINGS = (*_UNICODE, "cp1252")  # A table of numbers has too few letters to tell one code page from another.
_SHORT_BYTES = 1 << 16
# chardet takes Ctrl-Z, a terminal's escapes and ASCII's separators for signs of binary data. And digits, unlike spaces,
# do not tell it UTF-16's byte order.
_AS_SPACES = bytes.maketrans(b"\x1a\x1b\x1c\x1d\x1e\x1f0123456789", b" " * 16)


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """Open `path` for reading bytes. A failure of the system, then or while reading, becomes a `MacgridError`."""
    if "\0" in str(path):
        raise MacgridError(f"{str(path)!r} cannot be a file's name; check the path")
    try:
        with path.open("rb") as file:
            yield file
    except (FileNotFoundError, NotADirectoryError):
        raise MacgridError(f"{path}: no such file; check the path") from None
    except IsADirectoryError:
        raise MacgridError(f"{path} is a folder; name a file in it") from None
    except OSError as error:
        raise MacgridError(f"cannot read {path}: {error.strerror or error}; check the path and permissions") from None
    except MemoryError:
        raise MacgridError(f"{path} does not fit in this computer's memory; save a smaller part of it") from None


def identify(start: bytes) -> str | None:
    """Say what a file that starts with these bytes is, and what to do with it, if it is of a well-known kind."""
    return next((what for pattern, what in _SIGNATURES.items() if re.match(pattern, start[:512], re.DOTALL)), None)


def unreadable(path: Path, file: BufferedReader, suffix: str, detail: object) -> MacgridError:
    """The error for a file that does not parse as its `suffix` promises."""
    file.seek(0)
    start = file.read(512)
    if not start:
        return MacgridError(f"{path} is empty; save or download it again")
    if (what := identify(start)) and not what.endswith(f"suffix {suffix}"):
        return MacgridError(f"{path} {what}")
    return MacgridError(f"{path} is cut short, damaged or not a {suffix} file ({detail}); save or download it again")


def read_input(path: Path) -> str:
    """Return the text of a file that the command may then not replace."""
    declare_input(path)
    return read_text(path)


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with every line end as a line feed."""
    with opened(path) as file:
        too_long = path.stat().st_size > MAX_TEXT_BYTES or len(data := file.read(MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES
    if too_long:
        raise MacgridError(f"{path} is past the limit of {MAX_TEXT_BYTES >> 20} MiB for text; save an array as .npy")
    return text_of(path, data)


def text_of(path: Path, data: bytes) -> str:
    """The same from the file's bytes."""
    if what := identify(data):
        raise MacgridError(f"{path} {what}")
    text = _decode(data)
    if text is None or "\0" in text:
        raise MacgridError(f"{path} is not text, or is damaged; save it as UTF-8, or an array as .npy or .safetensors")
    # Python's csv module writes \r\r\n on Windows unless told otherwise, and DOS ends a file with Ctrl-Z.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _decode(data: bytes) -> str | None:
    import chardet  # Slow to import, and most commands read no text.

    sample = data.translate(_AS_SPACES)
    if len(sample) < _SHORT_BYTES:
        sample *= 8  # A few characters are too little for chardet to go by.
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)["encoding"]
    try:
        return data.decode(encoding) if encoding else None
    except UnicodeDecodeError:
        return None
