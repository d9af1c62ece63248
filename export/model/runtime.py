"""The image of a program and its weights, and the C that loads and runs it. docs/soc.md gives the image's layout."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from macgrid.golden.codes import Array

from ..text import c_string, render
from .linked import IMAGE_HEADER_BYTES, Linked, Tensor

IMAGE_MAGIC = b"MGIM"
IMAGE_VERSION = 1
_HEADER = struct.Struct("<4sII4x3Q")
_C_TYPES = {"float32": "float"} | {
    f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32)
}
_BYTES_PER_LINE = 24


def runtime_files(model: Linked, prefix: str) -> dict[str, str | bytes]:
    body = b"".join(
        model.memory[span.start : span.stop].tobytes() for span in (model.weights, model.states, model.code)
    )
    checksum = zlib.crc32(body)
    sizes = (len(model.weights), len(model.states), len(model.code))
    image = _HEADER.pack(IMAGE_MAGIC, IMAGE_VERSION, checksum, *sizes).ljust(IMAGE_HEADER_BYTES, b"\0") + body
    values = {
        "model": model,
        "magic": int.from_bytes(IMAGE_MAGIC, "little"),
        "version": IMAGE_VERSION,
        "checksum": checksum,
        "header_bytes": IMAGE_HEADER_BYTES,
        "image": np.frombuffer(image, np.uint8),
        "constants": _constants,
        "initializer": _initializer,
    }
    return {
        f"{prefix}_model.h": render(__package__, "model.h", prefix, **values),
        f"{prefix}_model.c": render(__package__, "model.c", prefix, **values),
        f"{prefix}_model.bin": image,
        f"{prefix}_example.h": render(__package__, "example.h", prefix, **values),
    }


def _constants(tensor: Tensor) -> Iterator[tuple[str, object]]:
    example = tensor.example
    yield "NAME", c_string(tensor.name)
    yield "TYPE", _C_TYPES[example.dtype.name]
    yield "RANK", example.ndim
    yield "SHAPE", f"{{{', '.join(map(str, example.shape or (1,)))}}}"
    yield "ELEMENTS", example.size
    yield "BYTES", example.nbytes
    if tensor.is_built_in:
        yield "BUILT_IN", "1 /* The program is right only for the value in the example. */"
    if tensor.scale is not None and np.isfinite(tensor.scale):
        yield "SCALE", f"{np.format_float_scientific(np.float32(tensor.scale), trim='0')}f"
        yield "ZERO_POINT", f"({tensor.zero_point or 0})"


def _initializer(octets: Array) -> str:
    """The lines between an array's braces. C has no empty array, so no bytes give one 0."""
    data = octets.tobytes() or b"\0"
    lines = (data[start : start + _BYTES_PER_LINE].hex(" ") for start in range(0, len(data), _BYTES_PER_LINE))
    return "\n".join(f"0x{line.replace(' ', ',0x')}," for line in lines)
