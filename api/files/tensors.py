"""What the binary formats share: choosing a tensor by name, and loading its bytes within the size limit."""

import difflib
import math
from collections.abc import Collection, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from macgrid.spec.errors import MacgridError

MAX_ELEMENTS = 1 << 31
_CHUNK_BYTES = 1 << 24
_NAMES_SHOWN = 8


def choose(where: object, name: str | None, names: Collection[str]) -> str:
    """Return `name` if it is among `names`, or the only one of them if no name is given."""
    if not names:
        raise MacgridError(f"{where} holds no arrays; save it again")
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is not None and name in names:
        return name
    listing = ", ".join(sorted(names)[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        listing += f" and {len(names) - _NAMES_SHOWN:,} more"
    if name is None:
        raise MacgridError(f"{where} holds {len(names):,} arrays; choose one, as in {where}:NAME, from {listing}")
    # Checkpoints of one model differ in a prefix such as `transformer.`, so a name that holds the other comes first.
    near = [other for other in sorted(names) if name.lower() in other.lower() or name.endswith(f".{other}")]
    near = near[:3] or difflib.get_close_matches(name, names)
    hint = f"did you mean {' or '.join(near)}?" if near else f"choose from {listing}"
    raise MacgridError(f"{where} has no array named {name!r}; {hint}")


def check_size(where: object, shape: Sequence[int]) -> None:
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
        raise MacgridError(
            f"{where} has the shape {'×'.join(map(str, shape))}, past the limit of {MAX_ELEMENTS:,} elements; "
            "save a smaller part of it"
        )


def load(file: IO[bytes], shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Read a C-ordered array from the file's position, in chunks, so that inflating it needs no second copy."""
    raw = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    for start in range(0, raw.size, _CHUNK_BYTES):
        part = raw[start : start + _CHUNK_BYTES]
        if len(chunk := file.read(part.size)) < part.size:
            raise EOFError("the data ends early")
        part[:] = np.frombuffer(chunk, np.uint8)
    array = raw.view(dtype).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def load_nibbles(file: IO[bytes], shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Read 4-bit elements that lie two to a byte, the earlier in the low half, as in PyTorch's `float4_e2m1fn_x2`."""
    pairs = load(file, [math.prod(shape) // 2], np.dtype(np.uint8))
    return np.stack([pairs & 0xF, pairs >> 4], axis=-1).view(dtype).reshape(shape)
