"""What the TOML formats share: a version, known keys, and errors that name the file."""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from macgrid.spec.errors import MacgridError

from .disk import read_input


@contextmanager
def reading(kind: str, path: Path, version: int) -> Iterator[dict[str, Any]]:
    """Yield the file's keys but `version`. An error inside the block is the file's."""
    text = read_input(path.expanduser())
    try:
        fields = tomllib.loads(text)
        _check_version(fields.pop("version", version), version)
        yield fields
    except (tomllib.TOMLDecodeError, MacgridError) as error:
        raise MacgridError(f"cannot use the {kind} file {path}: {error}") from error


def _check_version(given: object, version: int) -> None:
    """Quotes round the number make no difference."""
    number = re.fullmatch(r"([0-9]+)(\.0)?", str(given).strip())
    if number is None:
        raise MacgridError(f"its version is {given!r}, which is not a whole number; write version = {version}")
    if number[1].lstrip("0") != str(version):
        raise MacgridError(f"its version is {number[1]}, and this macgrid reads version {version}")


def names_a_file(source: str, names: Collection[str]) -> bool:
    """For a flag that takes one of these names or a file. A mistyped name is not taken for a missing file."""
    path = Path(source)
    return source.strip().lower() not in names and bool(path.suffix or len(path.parts) > 1 or path.exists())
