"""Lays jobs out in the accelerator's memory, and writes their descriptors. It only moves bits."""

from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array, encode
from macgrid.golden.epilogue import bound_values, fixed_point
from macgrid.golden.operands import Operands
from macgrid.golden.pieces import compact, pieces, piecewise
from macgrid.rtl.accelerator.layouts import sum_stored_bits
from macgrid.spec.accelerator import JOB_ADDRESS_BITS, MAX_BUS_BITS
from macgrid.spec.arithmetic import STORED_SCALE_BITS
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format
from macgrid.spec.registers import REGISTERS, Addend, Convert

from .bench.base import Words, element_type, pack, unpack

FILL = 0xA5
"""What lies between and around the matrices."""

_MOST_ALIGNMENT = 4  # An element lies on a multiple of its own size in bytes, or of this if it is larger.
_RANDOM_PADDING = 70  # A random layout leaves fewer elements than this before a matrix, and after each row.


def bytes_to_words(octets: Array) -> Words:
    """Rows of bytes as the rows of a bench's array, padded with zeros."""
    row_bytes = octets.shape[1]
    padding = _round_up(row_bytes, 8) - row_bytes
    return np.pad(octets, ((0, 0), (0, padding))).view(np.uint64)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _bytes_for(elements: int, bits: int) -> int:
    return _round_up(elements * bits, 8) // 8


@dataclass(frozen=True)
class Matrix:
    """Rows of `bits`-wide elements in memory. Nibbles are packed, the first in a byte's low half."""

    address: int
    stride: int
    shape: tuple[int, int]
    bits: int

    @property
    def row_bytes(self) -> int:
        return _bytes_for(self.shape[1], self.bits)

    def rows(self, memory: Array) -> Array:
        """A view of its bytes."""
        shape = (self.shape[0], self.row_bytes)
        return np.ndarray(shape, np.uint8, buffer=memory, offset=self.address, strides=(self.stride, 1))

    def read(self, memory: Array) -> Array:
        """Its elements. Like `write`, this works in pieces that start on even columns, and so on whole bytes."""

        def read_piece(rows: slice, cols: slice) -> Array:
            words = bytes_to_words(self._octets(memory, rows, cols))
            return unpack(words, self.bits, cols.stop - cols.start)

        return piecewise(self.shape, element_type(self.bits), read_piece, multiple=2)

    def write(self, memory: Array, elements: Array) -> None:
        for rows, cols in pieces(self.shape, multiple=2):
            octets = self._octets(memory, rows, cols)
            packed = pack(elements[rows, cols], self.bits).view(np.uint8)
            octets[:] = packed[:, : octets.shape[1]]

    def _octets(self, memory: Array, rows: slice, cols: slice) -> Array:
        first_byte = cols.start * self.bits // 8
        return self.rows(memory)[rows, first_byte : _bytes_for(cols.stop, self.bits)]


class Image:
    """The memory's contents before a run. Rows start on a multiple of `alignment`, or with `rng`, anywhere they may."""

    def __init__(self, alignment: int, *, start: int = 0, rng: np.random.Generator | None = None) -> None:
        self.alignment = alignment
        self.size = start
        self.rng = rng
        self._contents: list[tuple[Matrix, Array]] = []

    def reserve(self, shape: tuple[int, int], bits: int) -> Matrix:
        """Room for a matrix, after all that the image has so far."""
        rows, cols = shape
        alignment = self.alignment
        gap_before = 0
        row_padding = 0
        if self.rng is not None:
            element_bytes = max(1, bits // 8)
            alignment = min(element_bytes, _MOST_ALIGNMENT)
            gap_before, row_padding = alignment * self.rng.integers(0, _RANDOM_PADDING, 2)

        address = int(_round_up(self.size, alignment) + gap_before)
        stride = int(_round_up(_bytes_for(cols, bits), alignment) + row_padding)
        self.size = address + rows * stride
        if self.size > 1 << JOB_ADDRESS_BITS:
            raise MacgridError("the operands need more than the accelerator's 4 GiB of addresses; split the product")
        return Matrix(address, stride, shape, bits)

    def place(self, elements: Array, bits: int) -> Matrix:
        """Reserve room for a matrix, and fill it with these elements."""
        matrix = self.reserve((elements.shape[0], elements.shape[1]), bits)
        self._contents.append((matrix, elements))
        return matrix

    def memory(self) -> Array:
        """As bytes, to a whole number of the widest beats."""
        memory = np.full(_round_up(self.size, MAX_BUS_BITS // 8), FILL, np.uint8)
        for matrix, elements in self._contents:
            matrix.write(memory, elements)
        return memory


@dataclass(frozen=True)
class Job:
    """The values of the descriptor's registers, by name, and where its D will be."""

    registers: dict[str, int]
    d: Matrix


def lay_out(image: Image, operands: Operands, design: Design, *, a: Matrix | None = None) -> Job:
    """Place a product's matrices, each as `operands.transposed` says. An `a` already in memory gets a fence."""
    arithmetic = operands.arithmetic
    m, n, k = operands.mnk
    registers = {"m": m, "n": n, "k": k}
    flags: dict[str, int] = {"mode": design.modes.index(arithmetic), "fence": a is not None}
    matrices = {} if a is None else {"a": a}

    for side, wants_transposed in zip("ab", operands.transposed, strict=True):
        is_transposed = wants_transposed and design.transposes
        flags[f"transpose_{side}"] = is_transposed
        element_bits = {side: getattr(arithmetic, side).stored_bits, f"{side}_scale": STORED_SCALE_BITS}
        for name, bits in element_bits.items():
            elements = getattr(operands, name)
            if elements is not None and name not in matrices:
                matrices[name] = image.place(elements.T if is_transposed else elements, bits)

    addend = _addend_for(operands.c)
    flags["addend"] = addend
    if addend != Addend.NONE:
        stored_rows = operands.c[:1] if addend == Addend.BIAS else operands.c
        matrices["c"] = image.place(stored_rows, sum_stored_bits(arithmetic))

    matrices["d"] = image.reserve((m, n), max(8, operands.result.stored_bits))  # D is never packed two to a byte.
    for name, matrix in matrices.items():
        registers[f"{name}_address"] = matrix.address
        registers[f"{name}_stride"] = matrix.stride

    epilogue = operands.epilogue
    if epilogue is not None:
        flags["clamp"] = epilogue.bounds is not None
        flags["convert"] = Convert[epilogue.output.upper()] if epilogue.output else Convert.NONE
        if epilogue.bounds:
            bounds_format = Format.named("int32") if arithmetic.is_integer else arithmetic.output
            low, high = encode(bound_values(epilogue, arithmetic), bounds_format).tolist()
            registers["clamp_low"] = low
            registers["clamp_high"] = high
        if epilogue.multiplier:
            # Each column has two 32-bit numbers, its multiplier and its shift. All lie in one row.
            pairs = np.stack(fixed_point(epilogue.multiplier), axis=1)
            row = np.broadcast_to(pairs, (n, 2)).astype(np.uint32).reshape(1, -1)
            registers["multipliers_address"] = image.place(row, 32).address
            registers["zero_point"] = epilogue.zero_point % 2**32

    if image.size > (reach := 1 << design.address_bits):
        raise MacgridError(
            f"the matrices take {image.size:,} bytes, and {design.address_bits} address bits reach {reach:,}; "
            "split the product, or give more --address-bits"
        )
    registers["flags"] = REGISTERS["flags"].encode(**flags)
    return Job(registers, matrices["d"])


def _addend_for(c: Array) -> Addend:
    """The least that has to be stored of C: nothing if it is zero, and one row if all its rows are the same."""
    distinct = compact(c)
    if not distinct.any():
        return Addend.NONE
    rows_are_equal = (distinct == distinct[0]).all()
    return Addend.BIAS if rows_are_equal else Addend.MATRIX
