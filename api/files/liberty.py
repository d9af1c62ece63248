"""Liberty files, plain or gzipped."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path

from macgrid.asic.library import Library
from macgrid.export.outputs import declare_input
from macgrid.spec.errors import MacgridError

from .disk import opened, text_of

MAX_BYTES = 1 << 30


def read_library(paths: Sequence[Path], avoided: Sequence[str] = ()) -> Library:
    return Library({str(path): _text(path.expanduser()) for path in paths}, avoided)


def _text(path: Path) -> str:
    declare_input(path)
    with opened(path) as file:
        try:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(MAX_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise MacgridError(f"{path} is cut short or damaged ({error}); download it again") from None
    if len(data) > MAX_BYTES:
        raise MacgridError(f"{path} is past the limit of {MAX_BYTES >> 30} GiB; use the library's NLDM file")
    return text_of(path, data)
