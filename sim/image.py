"""Lays jobs out in the accelerator's memory, and writes their descriptors. It only moves bits."""

from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array, encode
from macgrid.golden.epilogue import bound_values, fixed_point
from macgrid.golden.operands import Operands
from macgrid.golden.pieces import compact, pieces, piecewise
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format
from macgrid.spec.registers import REGISTERS, Addend, Convert

from .bench.base import pack, unpack

FILL = 0xA5
"""What lies between and around the matrices."""


@dataclass(frozen=True)
class Matrix:
    """Rows of `bits`-wide elements in memory. Nibbles are packed, the first in a byte's low half."""

    address: int
    stride: int
    shape: tuple[int, int]
    bits: int

    @property
    def row_bytes(self) -> int:
        return -(-self.shape[1] * self.bits // 8)

    def rows(self, memory: Array) -> Array:
        """A view of its bytes."""
        return np.ndarray((self.shape[0], self.row_bytes), np.uint8, memory, self.address, (self.stride, 1))

    def read(self, memory: Array) -> Array:
        def piece(rows: slice, cols: slice) -> Array:
            octets = self._octets(memory, rows, cols)
            padded = np.pad(octets, ((0, 0), (0, -octets.shape[1] % 8)))
            return unpack(padded.view(np.uint64), self.bits, cols.stop - cols.start)

        return piecewise(self.shape, np.min_scalar_type((1 << self.bits) - 1), piece, multiple=2)

    def write(self, memory: Array, words: Array) -> None:
        for rows, cols in pieces(self.shape, multiple=2):
            octets = self._octets(memory, rows, cols)
            octets[:] = pack(words[rows, cols], self.bits).view(np.uint8)[:, : octets.shape[1]]

    def _octets(self, memory: Array, rows: slice, cols: slice) -> Array:
        return self.rows(memory)[rows, cols.start * self.bits // 8 : -(-cols.stop * self.bits // 8)]


class Image:
    """The memory's contents before a run. Rows start on a multiple of `alignment`, or with `rng`, anywhere they may."""

    def __init__(self, alignment: int, *, start: int = 0, rng: np.random.Generator | None = None) -> None:
        self.alignment, self.size, self.rng = alignment, start, rng
        self._contents: list[tuple[Matrix, Array]] = []

    def reserve(self, shape: tuple[int, int], bits: int) -> Matrix:
        element = min(max(1, bits // 8), 4)
        step = self.alignment if self.rng is None else element
        gap, spare = (0, 0) if self.rng is None else element * self.rng.integers(0, 70, 2)
        row_bytes = Matrix(0, 0, shape, bits).row_bytes
        matrix = Matrix(
            int(self.size + -self.size % step + gap), int(row_bytes + -row_bytes % step + spare), shape, bits
        )
        self.size = matrix.address + shape[0] * matrix.stride
        if self.size > 1 << 32:
            raise MacgridError("the operands need more than the accelerator's 4 GiB of addresses; split the product")
        return matrix

    def place(self, words: Array, bits: int) -> Matrix:
        matrix = self.reserve((words.shape[0], words.shape[1]), bits)
        self._contents.append((matrix, words))
        return matrix

    def memory(self) -> Array:
        """As bytes, to a whole number of the widest beats."""
        memory = np.full(self.size + -self.size % 128, FILL, np.uint8)
        for matrix, words in self._contents:
            matrix.write(memory, words)
        return memory


@dataclass(frozen=True)
class Job:
    """The values of the descriptor's registers, by name, and where its D will be."""

    registers: dict[str, int]
    d: Matrix


def lay_out(image: Image, operands: Operands, design: Design, *, a: Matrix | None = None) -> Job:
    """Place a product's matrices, each as `operands.transposed` says. An `a` already in memory gets a fence."""
    arithmetic, (m, n, k), epilogue, c = operands.arithmetic, operands.mnk, operands.epilogue, operands.c
    turned = {side: turn and design.transposes for side, turn in zip("ab", operands.transposed, strict=True)}
    flags = {
        "mode": design.modes.index(arithmetic),
        "transpose_a": turned["a"],
        "transpose_b": turned["b"],
        "fence": bool(a),
    }
    registers, matrices = {"m": m, "n": n, "k": k}, {"a": a} if a else {}
    for side in "ab":
        for name, bits in ((side, getattr(arithmetic, side).stored_bits), (f"{side}_scale", 8)):
            if name not in matrices and (words := getattr(operands, name)) is not None:
                matrices[name] = image.place(words.T if turned[side] else words, bits)
    if (distinct := compact(c)).any():
        flags["addend"] = Addend.BIAS if (distinct == distinct[0]).all() else Addend.MATRIX
        matrices["c"] = image.place(
            c[:1] if flags["addend"] == Addend.BIAS else c, max(8, arithmetic.output.stored_bits)
        )
    matrices["d"] = image.reserve((m, n), max(8, operands.result.stored_bits))
    for name, matrix in matrices.items():
        registers |= {f"{name}_address": matrix.address, f"{name}_stride": matrix.stride}

    if epilogue is not None:
        flags |= {"clamp": epilogue.bounds is not None, "convert": Convert[(epilogue.output or "none").upper()]}
        if epilogue.bounds:
            fmt = Format.named("int32") if arithmetic.is_integer else arithmetic.output
            registers["clamp_low"], registers["clamp_high"] = encode(bound_values(epilogue, arithmetic), fmt).tolist()
        if epilogue.multiplier:
            pairs = np.broadcast_to(np.stack(fixed_point(epilogue.multiplier), axis=1), (n, 2))
            registers["multipliers_address"] = image.place(pairs.astype(np.uint32).reshape(1, -1), 32).address
            registers["zero_point"] = epilogue.zero_point % 2**32
    return Job(registers | {"flags": REGISTERS["flags"].encode(**flags)}, matrices["d"])
