"""Tensors in the chip's memories: flat buffers, and strided views of them."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from macgrid.spec.formats import Format

if TYPE_CHECKING:
    from .constants import Contents

Shape = tuple[int, ...]


class Role(enum.Enum):
    """A temporary lives in the SRAM if there is room, and staging always. The others lie in memory."""

    TEMPORARY = enum.auto()
    STAGING = enum.auto()
    CONSTANT = enum.auto()
    STATE = enum.auto()
    INPUT = enum.auto()
    OUTPUT = enum.auto()


@dataclass(eq=False)
class Buffer:
    """`size` elements. A constant has its `contents`, and a state may have them to start with."""

    size: int
    format: Format
    role: Role = Role.TEMPORARY
    contents: "Contents | None" = None
    in_sram: bool = False
    address: int = -1

    @property
    def octets(self) -> int:
        return self.format.stored_bytes(self.size)


class View(NamedTuple):
    """Strides and the offset count elements, and none is negative. A stride of 0 broadcasts."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def new(cls, shape: Sequence[int], fmt: Format, role: Role = Role.TEMPORARY) -> "View":
        """Of a buffer of its own, in row-major order. Rows of nibbles start on whole bytes."""
        padded = list(shape)
        if fmt.stored_bits < 8:
            padded[-1] += padded[-1] % 2
        return cls(Buffer(math.prod(padded), fmt, role), tuple(shape), row_major(padded))

    @property
    def format(self) -> Format:
        return self.buffer.format

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def address(self) -> int:
        return self.buffer.address + self.in_bytes(self.offset)

    def in_bytes(self, elements: int) -> int:
        return elements * self.buffer.format.stored_bits // 8

    @property
    def is_dense(self) -> bool:
        """Whether its elements follow each other in row-major order."""
        return self.reshape((self.size,)) == (self.buffer, (self.size,), (1,), self.offset)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in row-major order."""
        return self.size == self.buffer.size and not self.offset and self.is_dense

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = length
        strides[axis] *= step
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def tile(self, spans: Sequence[range]) -> "View":
        """A span of each axis."""
        offset = self.offset + sum(span.start * stride for span, stride in zip(spans, self.strides, strict=True))
        return View(self.buffer, tuple(map(len, spans)), self.strides, offset)

    def at(self, indices: Sequence[int]) -> "View":
        """Without its first axes, which take these indices."""
        offset = self.offset + sum(index * stride for index, stride in zip(indices, self.strides, strict=False))
        return View(self.buffer, self.shape[len(indices) :], self.strides[len(indices) :], offset)

    def permute(self, axes: Sequence[int]) -> "View":
        """Axes that are left out must have one element."""
        return View(self.buffer, pick(self.shape, axes), pick(self.strides, axes), self.offset)

    def expand(self, shape: Shape) -> "View":
        new_axes = len(shape) - len(self.shape)
        kept = (stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return self if shape == self.shape else View(self.buffer, shape, (*[0] * new_axes, *kept), self.offset)

    def compact(self) -> "View":
        """With one element along each axis that broadcasts."""
        return self._replace(
            shape=tuple(size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True))
        )

    def reshape(self, shape: Shape) -> "View | None":
        """None if the elements would have to move."""
        runs = [(size, strides[0]) for size, strides in merge_axes(self.shape, [self.strides])]
        strides = []
        left, stride = 1, 1  # Of the run that is being shared out, from the innermost axis.
        for size in reversed(shape):
            if left == 1 and size > 1 and runs:
                left, stride = runs.pop()
            if size and left % size:
                return None
            strides.append(stride)
            left //= size or 1
            stride *= size
        return View(self.buffer, shape, tuple(reversed(strides)), self.offset)


def pick(items: Sequence[int], places: Sequence[int]) -> Shape:
    return tuple(items[place] for place in places)


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def memory_order(view: View) -> list[int]:
    """The axes from the largest stride to the smallest. Those that take no room come first."""

    def step(axis: int) -> float:
        takes_room = view.shape[axis] > 1 and view.strides[axis] > 0
        return view.strides[axis] if takes_room else math.inf

    return sorted(range(len(view.shape)), key=step, reverse=True)


def merge_axes(shape: Sequence[int], all_strides: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """The fewest loops that step through several views at once: each one's count, and its stride in every view."""
    loops: list[tuple[int, Shape]] = []
    for size, *strides in zip(shape, *all_strides, strict=True):
        if size == 1:
            continue
        if loops and loops[-1][1] == tuple(size * stride for stride in strides):
            size *= loops.pop()[0]
        loops.append((size, tuple(strides)))
    return loops


def even_spans(total: int, most: int, multiple: int = 1) -> list[range]:
    """The fewest spans of at most `most`, as equal as they can be. Each starts on a multiple, whatever `most` is."""
    units = -(-total // multiple)
    count = -(-units // max(1, most // multiple))
    edges = [min(total, multiple * -(-units * number // count)) for number in range(count + 1)]
    return [range(edges[number], edges[number + 1]) for number in range(count)]


def even_shares(total: int, count: int, multiple: int = 1) -> list[range]:
    """So many spans, as equal as they can be. Each starts on a multiple, so the last ones may be empty."""
    each, spare = divmod(-(-total // multiple), count)
    edges = [min(total, multiple * (number * each + min(number, spare))) for number in range(count + 1)]
    return [range(edges[number], edges[number + 1]) for number in range(count)]
