"""What lies in memory before a program starts. These are recipes, so compiling never touches a weight."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided

from macgrid.golden.chip.spaces import to_octets
from macgrid.golden.codes import Array, decode, encode, round_to_grid
from macgrid.spec.commands import SCALE_BYTES, Scales, Stored
from macgrid.spec.formats import FORMATS, Format

from .views import Shape, even_spans, row_major

Tensors = Mapping[str, Array]
"""Flat arrays, by name."""

_PIECE = 1 << 18  # The weights that are quantised at a time.


def digest(*parts: object) -> str:
    """Of arrays' bytes, and of anything else's `repr`."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part.ravel().view(np.uint8).data if isinstance(part, np.ndarray) else repr(part).encode())
    return hasher.hexdigest()


class Contents(Protocol):
    @property
    def names(self) -> set[str]:
        """Of the tensors that it is made from."""

    def octets(self, tensors: Tensors, fmt: Format) -> Array:
        """The bytes of a buffer of this format."""


@dataclass(frozen=True)
class Source:
    """A strided view: of the tensor with a name, or of a row-major copy of other values."""

    storage: "str | Source | Derived"
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def derived(cls, shape: Shape, function: Callable[..., Array], *arguments: Any) -> "Source":
        return cls(Derived(function, arguments), shape, row_major(shape))

    @property
    def names(self) -> set[str]:
        return {self.storage} if isinstance(self.storage, str) else self.storage.names

    def values(self, tensors: Tensors) -> Array:
        flat = tensors[self.storage] if isinstance(self.storage, str) else self.storage.values(tensors).ravel()
        words = flat[self.offset :].view(f"V{flat.itemsize}")  # `as_strided` does not know every narrow float.
        return as_strided(words, self.shape, [flat.itemsize * each for each in self.strides]).view(flat.dtype)

    def octets(self, tensors: Tensors, fmt: Format) -> Array:
        return to_octets(rounded(self.values(tensors).ravel(), fmt), fmt.stored_bits)


@dataclass(frozen=True)
class Derived:
    """What a function of a module makes of its arguments. It is given the values of those that are sources."""

    function: Callable[..., Array]
    arguments: tuple[Any, ...]

    @property
    def names(self) -> set[str]:
        return {name for each in self.arguments if isinstance(each, Source) for name in each.names}

    def values(self, tensors: Tensors) -> Array:
        return self.function(*(each.values(tensors) if isinstance(each, Source) else each for each in self.arguments))


def rounded(values: Array, fmt: Format) -> Array:
    """The nearest words. Integers, and floats of up to 8 bits, saturate."""
    if fmt.is_integer:
        return encode(np.clip(np.rint(values.astype(np.float64)), fmt.least, fmt.largest), fmt)
    if fmt.bits <= 8:
        values = np.clip(values, fmt.least, fmt.largest)
    if fmt.native_name and not fmt.ignored_bits:
        with np.errstate(over="ignore"):
            return values.astype(fmt.dtype, copy=False).view(fmt.code_dtype)
    return encode(round_to_grid(values.astype(np.float64), fmt), fmt)


@dataclass(frozen=True)
class Quantizer:
    """How a factor's values become `element` words, with any `scale` for each `group` of them along K.

    With a `reach`, each row is first scaled so that its largest magnitude is that. The lanes undo this on the sums.
    """

    element: Format
    stored: Stored = Stored.NATIVE
    scaled: Scales = Scales.NONE
    scale: Format = FORMATS["bf16"]
    group: int = 1
    reach: float | None = None

    @property
    def zero(self) -> int:
        """The code of 0, in a format without a sign."""
        return 0 if self.element.signed else 1 << (self.element.bits - 1)

    def row_scales(self, rows: Array) -> Array:
        largest = np.abs(rows).max(axis=-1, keepdims=True).astype(np.float32)
        return np.where(largest > 0, largest / np.float32(self.reach or 1), np.float32(1))

    def within_reach(self, rows: Array) -> Array:
        rows = rows.astype(np.float32, copy=False)
        return rows / self.row_scales(rows) if self.reach else rows

    def words(self, rows: Array) -> tuple[Array, Array | None]:
        """Of the elements and of the scales, for rows or parts of rows that are `within_reach`."""
        if not self.scaled:
            return rounded(rows + self.zero if self.zero else rows, self.element), None
        count, k = rows.shape
        groups = np.pad(rows, ((0, 0), (0, -k % self.group))).reshape(count, -1, self.group)
        scale_words = self._scale_words(groups)
        scales = decode(scale_words, self.scale).astype(np.float32)
        elements = np.divide(groups, scales, out=np.zeros_like(groups), where=scales != 0)
        return rounded(elements.reshape(count, -1)[:, :k], self.element), scale_words[..., 0]

    def _scale_words(self, groups: Array) -> Array:
        extreme = np.take_along_axis(groups, np.abs(groups).argmax(axis=-1, keepdims=True), axis=-1)
        if self.scale.is_power_of_two:  # The rule of the MX specification.
            exponent = np.frexp(extreme)[1] - 1 - self.element.max_exponent
            return np.asarray(np.clip(exponent + self.scale.bias, 1, 254), np.uint8)
        if self.element.is_integer:  # The extreme takes the one code that has no opposite, so all codes are of use.
            return rounded(extreme / self.element.least, self.scale)
        return rounded(np.abs(extreme) / self.element.largest, self.scale)


class Panel(NamedTuple):
    """A span of K for all of N, from the byte `offset`. Each row has its elements, then their groups' scales."""

    span: range
    offset: int
    element_bytes: int
    pitch: int


@dataclass(frozen=True)
class Weights:
    """B as N rows of K, cut into panels along K. So what one command multiplies by is one run of bytes."""

    source: Source
    quantizer: Quantizer
    spans: tuple[range, ...]

    @property
    def names(self) -> set[str]:
        return self.source.names

    @cached_property
    def panels(self) -> list[Panel]:
        n, quantizer = self.source.shape[0], self.quantizer
        panels = []
        offset = 0
        for span in self.spans:
            element_bytes = quantizer.element.stored_bytes(len(span))
            scale_bytes = SCALE_BYTES.get(quantizer.scaled, 0) * -(-len(span) // quantizer.group)
            panels.append(Panel(span, offset, element_bytes, element_bytes + scale_bytes))
            offset += n * panels[-1].pitch
        return panels

    @property
    def size(self) -> int:
        return self.source.shape[0] * sum(panel.pitch for panel in self.panels)

    def octets(self, tensors: Tensors, fmt: Format) -> Array:
        values, quantizer = self.source.values(tensors), self.quantizer
        n, k = values.shape
        octets = np.empty(self.size, np.uint8)
        for rows in even_spans(n, _PIECE // k):
            own = quantizer.within_reach(values[rows.start : rows.stop])
            for span, offset, element_bytes, pitch in self.panels:
                elements, scales = quantizer.words(own[:, span.start : span.stop])
                part = octets[offset + rows.start * pitch : offset + rows.stop * pitch].reshape(-1, pitch)
                part[:, :element_bytes] = to_octets(elements, quantizer.element.stored_bits)
                if scales is not None:
                    part[:, element_bytes:] = to_octets(scales, 8 * SCALE_BYTES[quantizer.scaled])
        return octets


@dataclass(frozen=True)
class PerRow:
    """For each row of quantised weights: in FP32 what a 1 in it stands for, or in INT32 the sum of its codes."""

    weights: Weights

    @property
    def names(self) -> set[str]:
        return self.weights.names

    def octets(self, tensors: Tensors, fmt: Format) -> Array:
        quantizer, rows = self.weights.quantizer, self.weights.source.values(tensors)
        if fmt.is_integer:
            numbers = decode(quantizer.words(quantizer.within_reach(rows))[0], quantizer.element).sum(axis=1)
        else:
            numbers = quantizer.row_scales(rows).ravel()
        return np.asarray(numbers.astype(fmt.dtype).view(np.uint8))
