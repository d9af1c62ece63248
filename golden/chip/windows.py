"""Where the bytes of A lie, when its rows are windows on an image."""

import numpy as np

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Matmul

from ..codes import Array


class Windows:
    """Indexed [row, run]: each run's offset from A's address, and which of its bytes lie in the image."""

    def __init__(self, matmul: Matmul, spec: ChipSpec) -> None:
        window = matmul.window
        self._k_bytes = k_bytes = spec.arithmetic.a.stored_bytes(matmul.k)
        self._room = min(window.run + -window.run % spec.factor_bytes("a") or k_bytes, k_bytes)
        starts = np.arange(0, k_bytes, self._room)
        lengths = np.minimum(window.run or k_bytes, k_bytes - starts)

        lines, places = np.divmod(np.arange(matmul.m)[:, None], window.width or matmul.m)
        run_lines, run_places = np.divmod(np.arange(len(starts)), window.runs or len(starts))
        y = lines * window.line_pitch + run_lines * window.run_line_pitch
        x = places * matmul.a.elements.pitch + run_places * window.run_pitch
        self.reach = int(y.max() + x.max() + self._room)
        """The chip counts no further than this, padding included."""

        y, x = y - window.before[0], x - window.before[1]
        height, width = (extent or self.reach for extent in window.extent)
        self._offsets = y + x
        self._first = (-x).clip(0, lengths)
        self._end = np.where((y >= 0) & (y < height), (width - x).clip(0, lengths), 0)

    @property
    def span(self) -> range:
        """The offsets from the first byte that is read to the last."""
        is_read = self._end > self._first
        end = int((self._offsets + self._end).max(where=is_read, initial=0))
        return range(int((self._offsets + self._first).min(where=is_read, initial=end)), end)

    def places(self) -> Array:
        """The offset of each byte of each row, or -1 for padding."""
        in_run = np.arange(self._room)
        is_read = (in_run >= self._first[..., None]) & (in_run < self._end[..., None])
        places = np.where(is_read, self._offsets[..., None] + in_run, -1)
        return places.reshape(len(places), -1)[:, : self._k_bytes]
