"""Sliding windows, and how those of a convolution lie along K."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array

from .views import even_spans


class Window(NamedTuple):
    """Along one axis: `count` windows of `size` elements. The first starts `before` elements outside the input."""

    count: int  # type: ignore[assignment]
    size: int
    stride: int = 1
    before: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def only(self, windows: range) -> "Window":
        return self._replace(count=len(windows), before=self.before - windows.start * self.stride)

    def covers(self, length: int) -> range:
        """Which of an input's elements lie from the first window's start to the last one's end."""
        return range(length)[max(0, -self.before) : max(0, self.reach - self.before)]

    def taps(self, number: int, length: int) -> range:
        """The elements of a window that lie within the input."""
        start = number * self.stride - self.before
        return range(self.size)[max(0, -(start // self.dilation)) : max(0, -((start - length) // self.dilation))]


class Band(NamedTuple):
    """Neighbouring groups that are one product, whose weights are zero outside the blocks of its diagonal."""

    channels: range
    filters: range


@dataclass(frozen=True)
class Patches:
    """A window on an image of [y, x, channel] is a row of A.

    Along K it has a *line* for each of its rows of pixels. A line is made of *runs* of neighbouring elements: one for
    each pixel, or a single one where the pixels follow each other. Each run takes whole tiles.
    """

    y: Window
    x: Window
    channels: int
    filters: int
    groups: int
    tile_k: int
    tile_n: int

    @property
    def group_k(self) -> int:
        """The products that each sum really has."""
        return self.y.size * self.x.size * self.channels // self.groups

    @property
    def bands(self) -> list[Band]:
        count = self._groups_in_band
        channels, filters = self.channels // self.groups * count, self.filters // self.groups * count
        return [
            Band(range(self.channels)[at * channels :][:channels], range(self.filters)[at * filters :][:filters])
            for at in range(-(-self.groups // count))
        ]

    @property
    def _groups_in_band(self) -> int:
        """So many that all bands together take the fewest tiles."""

        def tiles(count: int) -> int:
            along_k = -(-count * self.channels // self.groups // self.tile_k)
            along_n = -(-count * self.filters // self.groups // self.tile_n)
            return -(-self.groups // count) * along_k * along_n

        return min(range(min(self.groups, max(self.tile_k, self.tile_n)), 0, -1), key=tiles)

    @property
    def runs(self) -> int:
        """In a line."""
        pixels_follow = self._groups_in_band == self.groups and self.x.dilation == 1
        return 1 if pixels_follow else self.x.size

    def run(self, band: Band) -> int:
        """Its elements."""
        return len(band.channels) * self.x.size // self.runs

    @property
    def room(self) -> int:
        """The elements of K that each run takes."""
        run = self.run(self.bands[0])
        return run + -run % self.tile_k

    @property
    def k(self) -> int:
        return self.y.size * self.runs * self.room

    def panels(self, most: int) -> Iterator[range]:
        """Spans of K that one command can take: whole lines, or whole runs of one line, or a part of one run."""
        whole = self.k
        for unit in (self.runs * self.room, self.room, self.tile_k):
            if unit <= max(most, self.tile_k):
                break
            whole = unit
        for start in range(0, self.k, whole):
            yield from (range(start + span.start, start + span.stop) for span in even_spans(whole, most, unit))


def spread(weights: Array, patches: Patches) -> Array:
    """From [filter, y, x, channel of its group] to the rows of B."""
    filters, height, width, group_channels = weights.shape
    rows = np.zeros((filters, height, patches.runs, patches.room), weights.dtype)
    for band in patches.bands:
        own = weights[band.filters.start : band.filters.stop]
        groups = np.arange(len(own)) // (filters // patches.groups)
        pixels = np.zeros((len(own), height, width, len(band.channels) // group_channels, group_channels), own.dtype)
        pixels[np.arange(len(own)), :, :, groups] = own
        rows[band.filters.start : band.filters.stop, ..., : patches.run(band)] = pixels.reshape(
            *own.shape[:2], patches.runs, -1
        )
    return rows.reshape(filters, -1)
