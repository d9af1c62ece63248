"""A model's inputs from files, and its outputs to one."""

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from macgrid.files import npy
from macgrid.files.sources import is_text, read_array
from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

OUTPUT_SUFFIXES = (".npy", ".npz")
_UNNAMED = re.compile(r"arr_\d+")  # What `np.savez` calls an array without a name.


def read_inputs(sources: Sequence[str]) -> tuple[Any, ...]:
    """Arrays in order, or one dictionary by name. A source is FILE, NAME=FILE, or an .npz of several arrays."""
    arrays: list[Array] = []
    by_name: dict[str, Array] = {}
    for source in sources:
        for name, values in _arrays_in(source):
            if name is None:
                arrays.append(values)
            elif by_name.setdefault(name, values) is not values:
                raise MacgridError(f"--input gives {name!r} twice")
    if arrays and by_name:
        raise MacgridError("--input gives some inputs by name and some in order; write NAME=FILE for each")
    return (by_name,) if by_name else tuple(arrays)


def _arrays_in(source: str) -> list[tuple[str | None, Array]]:
    path = Path(os.path.expanduser(source))  # noqa: PTH111  `Path.expanduser` raises for a file such as `~a.npy`.
    name, _, rest = source.partition("=")
    if rest and not os.path.lexists(path):
        return [(name, _read(rest))]
    if source.lower().endswith(".npz") and len(names := npy.npz_names(path)) > 1:
        return [(None if _UNNAMED.fullmatch(name) else name, npy.read_npz(path, name)) for name in names]
    return [(None, _read(source))]


def _read(source: str) -> Any:
    """A table has no type of its own, so it comes as lists, in which 1 may stand for 1.0."""
    values = read_array(source)
    return values.tolist() if is_text(source) else values


def write_outputs(path: Path, suffix: str, outputs: Mapping[str, Array]) -> None:
    """All of them by name, or only the first as .npy. `np.savez` would take some names for its own arguments."""
    if suffix == ".npy":
        with path.open("wb") as file:
            _save(file, next(iter(outputs.values())))
        return
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _save(member, values)


def _save(file: IO[bytes], values: Array) -> None:
    """Plain NumPy cannot load the types of `ml_dtypes`, and FP32 holds their values."""
    np.save(file, values if values.dtype.type.__module__ == "numpy" else values.astype(np.float32))
