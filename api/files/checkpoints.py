"""Safetensors files, and checkpoints that are sharded over several of them."""

import json
from pathlib import Path, PurePath
from typing import Any

from numpy.typing import NDArray
from safetensors import safe_open

from macgrid.export.outputs import declare_input
from macgrid.files import disk, tensors
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import named_dtype

WHOLE = "model.safetensors"
INDEX = "model.safetensors.index.json"

_DTYPES = {
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "C64": "<c8",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}


def read_safetensors(path: Path, name: str | None, where: str | None = None) -> NDArray[Any]:
    """Read one tensor. `where` is what messages about names call the file, if not its path."""
    where = where or str(path)
    declare_input(path)
    with disk.opened(path) as file:
        # The library checks the header against the file, but has no NumPy dtype for FP8, so the bytes are read here.
        try:
            with safe_open(path, framework="numpy"):
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        except Exception as error:  # Which type it raises depends on its version.
            raise disk.unreadable(path, file, ".safetensors", error) from None
        name = tensors.choose(where, name, header.keys() - {"__metadata__"})
        dtype, shape, (start, _) = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
        if dtype not in _DTYPES:
            raise MacgridError(f"{where}:{name} has the dtype {dtype}; save it as one of {', '.join(_DTYPES)}")
        tensors.check_size(f"{where}:{name}", shape)
        file.seek(file.tell() + start)
        try:
            load = tensors.load_nibbles if dtype == "F4" else tensors.load
            return load(file, shape, named_dtype(_DTYPES[dtype]))
        except (EOFError, ValueError) as error:
            raise disk.unreadable(path, file, ".safetensors", error) from None


def find_shard(index: Path, name: str | None, where: str) -> tuple[str, str]:
    """Return the shard that holds a tensor, relative to the index's folder, and the tensor's name."""
    places = _places(index)
    name = tensors.choose(where, name, places)
    return _checked(places[name], name, where), name


def shards(index: Path, where: str) -> list[str]:
    return sorted({_checked(shard, name, where) for name, shard in _places(index).items()})


def _places(index: Path) -> dict[str, PurePath]:
    text = disk.read_input(index)
    try:
        return {tensor: PurePath(shard) for tensor, shard in json.loads(text)["weight_map"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise MacgridError(f"{index} is not a checkpoint's index, JSON with a weight_map; download it again") from None


def _checked(shard: PurePath, name: str, where: str) -> str:
    if shard.suffix != ".safetensors" or shard.anchor or ".." in shard.parts:
        raise MacgridError(
            f"{where} keeps {name} in {shard}, and only .safetensors shards within the checkpoint's folder are read; "
            "save the checkpoint as safetensors"
        )
    return shard.as_posix()


def read_index(index: Path, name: str | None) -> NDArray[Any]:
    shard, name = find_shard(index, name, str(index))
    return read_safetensors(index.parent / shard, name)


def read_folder(folder: Path, name: str | None) -> NDArray[Any]:
    """Read from the folder's checkpoint: the one with the usual name, or else the only one."""
    try:
        files = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise MacgridError(f"cannot read {folder}: {error.strerror}; check its permissions") from None
    found = (
        [file for file in files if file in (WHOLE, INDEX)][:1]
        or [file for file in files if file.lower().endswith(".safetensors.index.json")]
        or [file for file in files if file.lower().endswith(".safetensors")]
    )
    if not found:
        raise MacgridError(f"{folder} is a folder with no safetensors checkpoint in it; name a file")
    if len(found) > 1:
        raise MacgridError(f"{folder} is a folder with {len(found)} checkpoint files; name one, such as {found[0]}")
    read = read_index if found[0].lower().endswith(".json") else read_safetensors
    return read(folder / found[0], name)
