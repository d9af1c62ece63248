"""From the way a user names an operand to the reader for it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from macgrid.files import checkpoints, disk, hub, npy, table
from macgrid.spec.errors import MacgridError, one_of

_NAMED_READERS = {
    ".npz": npy.read_npz,
    ".safetensors": checkpoints.read_safetensors,
    ".index.json": checkpoints.read_index,
}
_REFUSED = {
    **dict.fromkeys((".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib"), disk.PICKLE),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"), disk.WORKBOOK),
    ".bin": f"is raw bytes with no shape, or it {disk.PICKLE}",
}


def read_array(source: str, *, decimal: str | None = None, header: bool | None = None) -> NDArray[Any]:
    """Read one operand from `FILE`, `FILE:name`, `FOLDER:name` or `hf://owner/model[@revision][/file]:name`.

    A binary file gives the shape and dtype that it stores. A text table gives a 2-D array, of int64 where every cell
    is written as a whole number and of float64 otherwise. For a table, `decimal` ("point" or "comma") and `header`
    settle what the text leaves open; binary files ignore them.
    """
    if decimal is not None:
        decimal = one_of("decimal mark", decimal, ("point", "comma"))
    if not source.strip():
        raise MacgridError("the operand's name is empty; give a file, such as a.npy or a.csv")
    if hub.is_address(source):
        return hub.read_tensor(source)
    path, name = _split(source)
    suffix = _binary_suffix(path)
    if _is_folder(path):
        return checkpoints.read_folder(path, name)
    if suffix in _NAMED_READERS:
        return _NAMED_READERS[suffix](path, name)
    if suffix in _REFUSED:
        raise MacgridError(f"{path} {_REFUSED[suffix]}")
    if name is not None:
        raise MacgridError(f"{path} holds one array, with no name; leave out ':{name}'")
    return npy.read_npy(path) if suffix else table.read_table(path, decimal=decimal, header=header)


def is_text(source: str) -> bool:
    """Whether `read_array` reads `source` as a text table."""
    if hub.is_address(source):
        return False
    path, _ = _split(source)
    return not _binary_suffix(path) and not _is_folder(path)


def _split(source: str) -> tuple[Path, str | None]:
    """Part the path from the array's name. Both may hold colons, so the disk decides where the path ends."""
    ends = [at for at, character in enumerate(source) if character == ":" and at] + [len(source)]
    readings = [(_expand(source[:end]), source[end + 1 :] or None) for end in ends]
    found = [(path, name) for path, name in reversed(readings) if os.path.lexists(path)]
    likely = [(path, name) for path, name in readings if _binary_suffix(path)]
    return (found or likely or readings[-1:])[0]


def _expand(spelled: str) -> Path:
    with suppress(RuntimeError, ValueError):  # `~draft.csv` names a file, not a user.
        return Path(spelled).expanduser()
    return Path(spelled)


def _binary_suffix(path: Path) -> str:
    return next((suffix for suffix in (".npy", *_NAMED_READERS, *_REFUSED) if path.name.lower().endswith(suffix)), "")


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  `Path.is_dir` raises where the path is too long or out of reach.
