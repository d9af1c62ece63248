"""NumPy's .npy and .npz files. `numpy.load` allocates whatever a header claims, so the header is checked here first."""

import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from macgrid.export.outputs import declare_input
from macgrid.files import disk, tensors
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import named_dtype

_MAX_HEADER_BYTES = 10_000  # NumPy's own limit.


def read_npy(path: Path) -> NDArray[Any]:
    with _parsing(path, ".npy") as file:
        return _read(str(path), file, path.stat().st_size)


def read_npz(path: Path, name: str | None) -> NDArray[Any]:
    with _parsing(path, ".npz") as file, zipfile.ZipFile(file) as archive:
        members = _members(archive)
        name = tensors.choose(path, name, members)
        with archive.open(members[name]) as member:
            return _read(f"{path}:{name}", member, members[name].file_size)


def npz_names(path: Path) -> list[str]:
    with _parsing(path, ".npz") as file, zipfile.ZipFile(file) as archive:
        return list(_members(archive))


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    if archive.infolist() and not members:
        raise ValueError("no member is an array")
    return members


@contextmanager
def _parsing(path: Path, suffix: str) -> Iterator[IO[bytes]]:
    declare_input(path)
    with disk.opened(path) as file:
        try:
            yield file
        except (MacgridError, MemoryError):
            raise
        except Exception as error:  # Damage comes out of zipfile, zlib and NumPy's parser as a dozen unrelated types.
            raise disk.unreadable(path, file, suffix, error) from None


def _read(where: str, file: IO[bytes], size: int) -> NDArray[Any]:
    shape, fortran_order, dtype = _read_header(file)
    if dtype.hasobject:
        raise MacgridError(
            f"{where} holds pickled Python objects, which can run code and are never loaded; save an array of numbers"
        )
    if dtype == np.dtype("V1"):
        raise MacgridError(
            f"{where} holds one-byte values and does not record their format (float8_e4m3fn, int4 and others are "
            "saved alike); save it as .safetensors, or as array.astype('float32'), which is exact"
        )
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise MacgridError(f"{where} holds {dtype} values, not plain numbers; save it with a dtype such as float32")
    tensors.check_size(where, shape)
    promised, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if promised != held:
        raise ValueError(f"the header promises {promised:,} bytes of data and {held:,} follow")
    return tensors.load(file, shape[::-1], dtype).T if fortran_order else tensors.load(file, shape, dtype)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse the header, with the two ml_dtypes formats that it identifies: bfloat16 and float8_e5m2."""
    major, _ = npy_format.read_magic(file)
    length = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    header = file.read(min(length, _MAX_HEADER_BYTES))
    # NumPy saves float8_e5m2, and nothing else, as '<f1', and then refuses to parse that.
    parsable = header.replace(b"'<f1'", b"'|u1'")
    shape, fortran_order, dtype = npy_format.read_array_header_2_0(io.BytesIO(length.to_bytes(4, "little") + parsable))
    if parsable != header and dtype == np.uint8:
        dtype = named_dtype("float8_e5m2")
    elif dtype == np.dtype("V2"):
        dtype = named_dtype("bfloat16")
    return shape, fortran_order, dtype
