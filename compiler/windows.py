"""Sliding windows, and how those of a convolution lie along K."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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

    def only_taps(self, taps: range) -> "Window":
        return self._replace(size=len(taps), before=self.before - taps.start * self.dilation)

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


class Part(NamedTuple):
    """What a span of K reads of a window: some taps along y and x, and of each pixel some channels."""

    y: range
    x: range
    channels: range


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

    @cached_property
    def bands(self) -> list[Band]:
        count = self._groups_in_band
        channels, filters = self.channels // self.groups * count, self.filters // self.groups * count
        return [
            Band(range(self.channels)[at * channels :][:channels], range(self.filters)[at * filters :][:filters])
            for at in range(-(-self.groups // count))
        ]

    @cached_property
    def _groups_in_band(self) -> int:
        """So many that all bands together take the fewest tiles."""

        def tiles(count: int) -> int:
            along_k = -(-count * self.channels // self.groups // self.tile_k)
            along_n = -(-count * self.filters // self.groups // self.tile_n)
            return -(-self.groups // count) * along_k * along_n

        return min(range(min(self.groups, max(self.tile_k, self.tile_n)), 0, -1), key=tiles)

    @property
    def pixels_follow(self) -> bool:
        return self._groups_in_band == self.groups and self.x.dilation == 1 and self.x.size > 1

    @property
    def runs(self) -> int:
        """In a line."""
        return 1 if self.pixels_follow else self.x.size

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

    @property
    def whole(self) -> Part:
        return Part(range(self.y.size), range(self.x.size), range(self.channels))

    def part(self, band: Band, span: range) -> Part:
        first_line, first_run = divmod(span.start // self.room, self.runs)
        last_line, last_run = divmod((span.stop - 1) // self.room, self.runs)
        lines = range(first_line, last_line + 1)
        if self.pixels_follow:
            return self.whole._replace(y=lines)
        channels = band.channels[span.start % self.room :][: len(span)]
        return Part(lines, range(first_run, last_run + 1), channels or band.channels[:1])

    def covered(self, part: Part, lines: int, places: int) -> int:
        """The elements of the rectangle around that part of so many windows, padding included."""
        y, x = self.y._replace(count=lines).only_taps(part.y), self.x._replace(count=places).only_taps(part.x)
        return y.reach * x.reach * len(part.channels)

    @property
    def few_places(self) -> int:
        """With fewer windows at a time, the grid would mostly wait for weights."""
        return min(self.x.count, 2 * self.tile_n)

    def panels(self, most: int, room: int) -> Iterator[range]:
        """Spans of K that one command can take: whole lines, or whole runs of one line, or a part of one run.

        Each has at most `most` elements. What it covers of the image should fit a `room` of so many.
        """
        while most > self.tile_k:
            spans = list(self._panels(most))
            if self.pixels_follow and most <= self.room:  # Cutting such a run would not make it cover less.
                break
            if self.covered(self.part(self.bands[0], spans[0]), 1, self.few_places) <= room:
                break
            most = max(len(spans[0]) // 2, self.room * self.pixels_follow)
        return self._panels(most)

    def _panels(self, most: int) -> Iterator[range]:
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
