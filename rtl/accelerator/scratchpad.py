"""A double-buffered, banked memory that is written row by row, and read a vector at a time in any order."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..logic import resized, select
from ..ram import Ram

INDEX_BITS = 16
"""Enough to count the rows of a block, or the vectors along one."""


@dataclass(frozen=True)
class BlockFormat:
    """How a block of `bits`-wide elements is cut into vectors, as the block lies in memory.

    A vector is a patch of the block, `patch_rows` high and `patch_cols` wide. The part of it in one row is a *run*,
    and the rows that it spans are a *band*. The block is `bands` patches high and `runs_per_row` wide.

    If `transposed`, the core sees the block the other way round: a vector lists its patch column by column.
    """

    patch_rows: int
    patch_cols: int
    bands: int
    runs_per_row: int
    bits: int
    transposed: bool = False

    def transpose(self) -> "BlockFormat":
        """The format that gives the same vectors, from a block that is stored transposed."""
        return BlockFormat(
            patch_rows=self.patch_cols,
            patch_cols=self.patch_rows,
            bands=self.runs_per_row,
            runs_per_row=self.bands,
            bits=self.bits,
            transposed=not self.transposed,
        )

    @property
    def runs_per_word(self) -> int:
        """A word has room for a run from each row of a band, rounded up to a power of two."""
        return 1 << (self.patch_rows - 1).bit_length()

    @property
    def word_elements(self) -> int:
        return self.runs_per_word * self.patch_cols

    @property
    def word_bits(self) -> int:
        return self.word_elements * self.bits

    @property
    def row_bits(self) -> int:
        return self.runs_per_row * self.patch_cols * self.bits

    @property
    def vector_elements(self) -> int:
        return self.patch_rows * self.patch_cols

    def address(self, band: Value, row: Value, word: Value) -> Value:
        """Within a buffer, of the given word of a row, for a row that is numbered within its band."""
        words_per_row = -(-self.runs_per_row // self.runs_per_word)
        return Cat(
            word[: ceil_log2(words_per_row)], row[: ceil_log2(self.runs_per_word)], band[: ceil_log2(self.bands)]
        )


Formats = Mapping[int, BlockFormat]
"""The formats that one scratchpad can hold, by their index."""


def format_index_bits(formats: Formats) -> int:
    return max(formats, default=0).bit_length()


def word_layout(data_bits: int, index_bits: int) -> data.StructLayout:
    """The next word of a block. Words come in order: along each row, and row after row."""
    return data.StructLayout(
        {
            "data": data_bits,  # Its elements, packed as in memory.
            "format": index_bits,
            "buffer": 1,
            "ends_row": 1,
            "ends_block": 1,
        }
    )


class Scratchpad(wiring.Component):
    """Two buffers, each for one block in any of `formats`. It is written a word at a time, and read by vectors.

    A vector needs the same run of several rows, and those would all lie in the same banks. So row i of each band is
    stored rotated by i runs. With four rows to a band, where "c1" is run 1 of row c:

        banks    0    1    2    3
        row a    a0   a1   a2   a3
        row b    b3   b0   b1   b2
        row c    c2   c3   c0   c1
        row d    d1   d2   d3   d0

    Now a1, b1, c1 and d1 are in four different banks. Each bank gets its own read address, and the result is rotated
    back. A read takes 1 cycle, and there may be a read and a write in every cycle.

    Members
    -------
    write : In. Store `word`.
    word : In(`word_layout`)
    read : In. Read a vector from `buffer`, which holds a block in the format with the index `format`.
    group, step : In. The vector's band, and its run along the rows. In a transposed format they trade places.
    vector : Out. Its elements, each in `element_bits`. They stay until the next read.
    """

    def __init__(self, formats: Formats) -> None:
        self.formats = formats
        self.element_bits = max(each.bits for each in formats.values())
        # In the banks, every element has the room of the widest.
        self._stored = {index: replace(each, bits=self.element_bits) for index, each in formats.items()}
        self._word_elements = max(each.word_elements for each in formats.values())
        index_bits = format_index_bits(formats)
        super().__init__(
            {
                "write": In(1),
                "word": In(word_layout(max(each.word_bits for each in formats.values()), index_bits)),
                "read": In(1),
                "buffer": In(1),
                "format": In(index_bits),
                "group": In(INDEX_BITS),
                "step": In(INDEX_BITS),
                "vector": Out(self.element_bits * max(each.vector_elements for each in formats.values())),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        write_address, write_data = self._prepare_write(m)

        # A bank is as wide as it can be while no format's runs cut through it.
        bank_elements = math.gcd(*(each.patch_cols for each in self.formats.values()))
        banks = []
        for number, first_element in enumerate(range(0, self._word_elements, bank_elements)):
            name = f"bank{number}"
            m.submodules[name] = bank = Ram(bank_elements * self.element_bits, 2 << len(write_address), name=name)
            read_address = self._by_format(self.format, partial(self._read_address, first_element))
            m.d.comb += bank.write.eq(self.write)
            m.d.comb += bank.write_address.eq(Cat(self.word.buffer, write_address))
            m.d.comb += bank.write_data.eq(write_data[first_element * self.element_bits :])
            m.d.comb += bank.read.eq(self.read)
            m.d.comb += bank.read_address.eq(Cat(self.buffer, read_address))
            banks.append(bank)

        read_data = Signal(len(write_data))
        read_format = Signal.like(self.format, name="read_format")
        read_run = Signal(INDEX_BITS)
        m.d.comb += read_data.eq(Cat(bank.read_data for bank in banks))
        with m.If(self.read):
            m.d.sync += read_format.eq(self.format)
            m.d.sync += read_run.eq(self._by_format(self.format, self._run))
        m.d.comb += self.vector.eq(self._by_format(read_format, partial(_vector, m, read_data, read_run)))
        return m

    def _prepare_write(self, m: Module) -> tuple[Value, Value]:
        """Count the words as they come. Returns where this one goes in its buffer, and its data as it is stored."""
        word = self.word
        band = Signal(INDEX_BITS)
        row_in_band = Signal(INDEX_BITS)
        word_in_row = Signal(INDEX_BITS)
        with m.If(self.write):
            m.d.sync += word_in_row.eq(Mux(word.ends_row, 0, word_in_row + 1))
        with m.If(self.write & word.ends_row):
            ends_band = row_in_band == self._by_format(word.format, lambda fmt: Const(fmt.patch_rows - 1))
            with m.If(word.ends_block):
                m.d.sync += row_in_band.eq(0)
                m.d.sync += band.eq(0)
            with m.Elif(ends_band):
                m.d.sync += row_in_band.eq(0)
                m.d.sync += band.eq(band + 1)
            with m.Else():
                m.d.sync += row_in_band.eq(row_in_band + 1)

        def rotated_by_row(fmt: BlockFormat) -> Value:
            return _rotated(m, elements, fmt, row_in_band, left=True)

        address = self._by_format(word.format, lambda fmt: fmt.address(band, row_in_band, word_in_row))
        write_address = Signal(len(address))
        elements = Signal(self._word_elements * self.element_bits)
        write_data = Signal(len(elements))
        m.d.comb += write_address.eq(address)
        m.d.comb += elements.eq(self._widened(word))
        m.d.comb += write_data.eq(self._by_format(word.format, rotated_by_row))
        return write_address, write_data

    def _widened(self, word: data.View) -> Value:
        """The word's elements, each in `element_bits`."""
        if self.formats == self._stored:
            return word.data
        choices = {}
        for index, fmt in self.formats.items():
            elements = (word.data[at * fmt.bits :][: fmt.bits] for at in range(self._word_elements))
            choices[index] = Cat(resized(element, self.element_bits) for element in elements)
        return select(word.format, choices)

    def _band(self, fmt: BlockFormat) -> Value:
        return self.step if fmt.transposed else self.group

    def _run(self, fmt: BlockFormat) -> Value:
        return self.group if fmt.transposed else self.step

    def _read_address(self, first_element: int, fmt: BlockFormat) -> Value:
        """For the bank that starts at this element of a word.

        Run r of row i is stored at position r + i. So the bank at position p has the wanted run in row p - r. Both
        are modulo `runs_per_word`, a power of two, so `address` only has to drop the high bits.
        """
        position = first_element // fmt.patch_cols
        run = self._run(fmt)
        return fmt.address(self._band(fmt), row=position - run, word=run >> ceil_log2(fmt.runs_per_word))

    def _by_format(self, index: Value, make: Callable[[BlockFormat], Value]) -> Value:
        """What `make` gives for the format with this index. Formats that are stored alike share their logic."""
        made = {fmt: make(fmt) for fmt in dict.fromkeys(self._stored.values())}
        if len(made) == 1:
            return next(iter(made.values()))
        return select(index, {number: made[fmt] for number, fmt in self._stored.items()})


def _vector(m: Module, read_data: Value, run: Value, fmt: BlockFormat) -> Value:
    """From what the banks gave for this run, the patch's elements in the core's order."""
    patch = _rotated(m, read_data, fmt, run, left=False)
    rows, cols = range(fmt.patch_rows), range(fmt.patch_cols)
    if fmt.transposed:
        order = [(row, col) for col in cols for row in rows]
    else:
        order = [(row, col) for row in rows for col in cols]
    return Cat(patch.word_select(row * fmt.patch_cols + col, fmt.bits) for row, col in order)


def _rotated(m: Module, word: Value, fmt: BlockFormat, runs: Value, *, left: bool) -> Value:
    """A barrel shifter that rotates a word by a number of runs."""
    word = word[: fmt.word_bits]
    run_bits = fmt.patch_cols * fmt.bits
    for level in range(ceil_log2(fmt.runs_per_word)):
        distance = run_bits << level
        moved = word.rotate_left(distance) if left else word.rotate_right(distance)
        stage = Signal(len(word), name=f"{'write' if left else 'read'}_rotation{level}")
        m.d.comb += stage.eq(Mux(runs[level], moved, word))
        word = stage
    return word
