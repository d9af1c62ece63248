"""Where things lie in a block of memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .emit import stored_bits

LINE = 64  # Bytes in a cache line, and in the widest vector.
PAGE = 4096  # A load waits for an earlier store to the same place in any page.

Buffer = NDArray[np.uint8]


class Layout:
    """Hands out offsets in one buffer, and remembers what the buffer holds at the start."""

    def __init__(self) -> None:
        self.size = 0
        self._state: list[tuple[int, int, int]] = []
        self._contents: list[tuple[int, int, NDArray[Any]]] = []

    def reserve(self, width: int, count: int = 1, init: int | NDArray[Any] = 0) -> int:
        """Room for `count` values of this width, which start as `init`."""
        dtype = element_type(width)
        self.size += -self.size % (dtype.itemsize if count == 1 else LINE)
        offset = self.size
        self.size += count * dtype.itemsize
        self._state.append((offset, count, width))
        if np.any(init):
            self._contents.append((offset, count, np.asarray(init, dtype)))
        return offset

    def align(self, multiple: int = LINE, remainder: int = 0) -> int:
        """The next offset, once it is that far past a multiple."""
        self.size += (remainder - self.size) % multiple
        return self.size

    def embed(self, inner: "Layout", multiple: int = LINE, remainder: int = 0) -> int:
        """Room for a whole buffer of another layout."""
        start = self.align(multiple, remainder)
        self._state += [(start + offset, count, width) for offset, count, width in inner._state]
        self._contents += [(start + offset, count, init) for offset, count, init in inner._contents]
        self.size += inner.size + LINE
        return start

    def allocate(self, within_page: int = 0) -> Buffer:
        spare = np.zeros(self.size + 2 * PAGE, np.uint8)
        buffer = spare[(within_page - spare.ctypes.data) % PAGE :][: self.size + LINE]
        for offset, count, init in self._contents:
            buffer[offset : offset + count * init.itemsize].view(init.dtype)[:] = init
        return buffer

    def scramble(self, buffer: Buffer, rng: np.random.Generator) -> None:
        for offset, count, width in self._state:
            values = buffer[offset:][: count * element_type(width).itemsize].view(element_type(width))
            values[:] = rng.integers(0, 1 << width, count, np.uint64)


def element_type(width: int) -> np.dtype[Any]:
    return np.dtype(f"u{stored_bits(width) // 8}")
