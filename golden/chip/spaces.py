"""The SRAM and the memory, as the interpreter sees them, and how elements lie in their bytes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from macgrid.spec.errors import MacgridError

from ..codes import Array
from .footprints import Footprint


class Refusal(MacgridError):
    """A program has no defined result. The chip would not notice."""


class Space:
    """The bytes `contents`, from the address `base`. Those at the offsets `blank` hold nothing until written."""

    def __init__(self, name: str, contents: Array, base: int, blank: range) -> None:
        self.name = name
        self.contents = contents
        self.base = base
        self._blank_span = blank
        self._blank = np.zeros(len(contents), bool)  # Pages that nothing touches take no memory.
        self._blank[blank.start : blank.stop] = True

    def holds(self, footprint: Footprint) -> bool:
        return self.base <= footprint.low and footprint.high <= self.base + len(self.contents)

    def read(self, footprint: Footprint) -> Array:
        """A copy of the rows, with an axis for each loop."""
        if self._may_be_blank(footprint):
            blank, place = self._locate(self._blank, footprint)
            if blank[place].any():
                raise Refusal(f"it reads bytes of the {self.name} that nothing wrote, from {footprint.low:#x} on")
        rows, place = self._locate(self.contents, footprint)
        return np.array(rows[place])

    def write(self, footprint: Footprint, octets: Array) -> None:
        rows, place = self._locate(self.contents, footprint)
        rows[place] = octets
        if self._may_be_blank(footprint):
            blank, place = self._locate(self._blank, footprint)
            blank[place] = False

    def _may_be_blank(self, footprint: Footprint) -> bool:
        return footprint.high - self.base > self._blank_span.start and footprint.low - self.base < self._blank_span.stop

    def _locate(self, target: Array, footprint: Footprint) -> tuple[Array, Array | slice]:
        """A view, and the index into it that gives the rows."""
        reach = target[footprint.low - self.base : footprint.high - self.base]
        if footprint.offsets is not None:
            return sliding_window_view(reach, footprint.width, writeable=True), footprint.rows()
        shape, strides = (*footprint.counts, footprint.width), (*footprint.strides, 1)
        return np.ndarray(shape, reach.dtype, reach, 0, strides), slice(None)


def to_words(octets: Array, bits: int, count: int) -> Array:
    """The first elements of each row of bytes. Two nibbles share a byte, the first in its low half."""
    if bits == 4:
        return np.stack([octets & 0xF, octets >> 4], axis=-1).reshape(*octets.shape[:-1], -1)[..., :count]
    return np.ascontiguousarray(octets).view(f"<u{bits // 8}")[..., :count]


def to_octets(words: Array, bits: int) -> Array:
    """Rows of the words' low bits. An odd number of nibbles is padded with a zero."""
    if bits > 4:
        return np.ascontiguousarray(words.astype(f"<u{bits // 8}", copy=False)).view(np.uint8)
    nibbles = words.astype(np.uint8) & 0xF
    octets = nibbles[..., ::2].copy()
    octets[..., : nibbles.shape[-1] // 2] |= nibbles[..., 1::2] << 4
    return octets
