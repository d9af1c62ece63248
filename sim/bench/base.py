"""All that a back end knows of a simulation: ports onto the host's arrays, and a flag that ends it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from amaranth.hdl import Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

Words = NDArray[np.uint64]
"""A host array: one row per address, of as many little-endian 64-bit pieces as the port is wide."""

ADDRESS_BITS = 32
PIECE_BITS = 64
DIRECTIONS = {"forward": 1, "backward": -1}
"""The two links of a bench in a ring, and how many places along each one leads."""


class Bench(wiring.Component):
    """A closed system that reaches the host's arrays as if they were synchronous memories.

    A back end holds the reset for the first cycle. At every clock edge it serves the reads, then the writes; an address
    past an array's end reads zero and writes nothing. The cycle in which `done` is high is the last.

    A read's latency is 1 cycle, and each port moves one word a cycle.

    Members
    -------
    NAME.address : Out; NAME.data : In. A *read port*, for each name in `reads`, which gives its width.
    NAME.address, NAME.data, NAME.enable : Out. A *write port*, for each name in `writes`.
    DIRECTION_out : Out; DIRECTION_in : In. For each of `DIRECTIONS` in `links`, which gives its width.
        A bench with links runs only in a `Ring`.
    done : Out
    halt : Out. Ends a whole `Ring`, and means nothing elsewhere.
    """

    def __init__(self, reads: Mapping[str, int], writes: Mapping[str, int], links: Mapping[str, int] = {}) -> None:
        self.reads = dict(reads)
        self.writes = dict(writes)
        self.links = dict(links)
        members: dict[str, Any] = {"done": Out(1), "halt": Out(1)}
        for direction, width in links.items():
            members |= {f"{direction}_out": Out(width), f"{direction}_in": In(width)}
        for name, width in reads.items():
            members[name] = Out(wiring.Signature({"address": Out(ADDRESS_BITS), "data": In(width)}))
        for name, width in writes.items():
            members[name] = Out(wiring.Signature({"address": Out(ADDRESS_BITS), "data": Out(width), "enable": Out(1)}))
        super().__init__(members)


def pieces(width: int) -> int:
    """The 64-bit pieces that a word of this width takes."""
    return -(-width // PIECE_BITS)


def blank(rows: int, width: int) -> Words:
    return np.zeros((rows, pieces(width)), np.uint64)


def element_type(bits: int) -> np.dtype[Any]:
    """The smallest unsigned type that has this many bits."""
    return np.min_scalar_type((1 << bits) - 1)


def pack(elements: NDArray[Any], bits: int) -> Words:
    """Join the last axis into one word per row, element 0 lowest. The other axes become the address."""
    per_word = elements.shape[-1]
    in_one_slot = elements.reshape(-1, 1, per_word)
    return pack_fields([(in_one_slot, bits)], per_word * bits)


def pack_fields(fields: Sequence[tuple[NDArray[Any], int]], slot_bits: int) -> Words:
    """Words that are made of equal slots, each of which holds all the fields, the first one lowest.

    A field is an array indexed [address, slot, element], and the bits of one element.
    """
    # The words are put together from bytes where everything is whole bytes, and otherwise from single bits.
    by_bytes = slot_bits % 8 == 0 and all(bits in (8, 16, 32, 64) for _, bits in fields)
    units_per_slot = slot_bits // 8 if by_bytes else slot_bits
    first_field, _ = fields[0]
    addresses, slots = first_field.shape[:2]
    joined = np.zeros((addresses, slots, units_per_slot), np.uint8)

    start = 0
    for elements, bits in fields:
        units = np.ascontiguousarray(elements, element_type(bits))[..., None].view(np.uint8)
        if not by_bytes:
            units = np.unpackbits(units, axis=3, count=bits, bitorder="little")
        units = units.reshape(addresses, slots, -1)
        stop = start + units.shape[2]
        joined[..., start:stop] = units
        start = stop

    octets = joined.reshape(addresses, -1)
    if not by_bytes:
        octets = np.packbits(octets, axis=1, bitorder="little")
    words = blank(addresses, slots * slot_bits)
    words.view(np.uint8)[:, : octets.shape[1]] = octets
    return words


def unpack(words: Words, bits: int, count: int) -> NDArray[Any]:
    """The inverse of `pack`, as [address, element]."""
    dtype = element_type(bits)
    if bits == 8 * dtype.itemsize:
        return words.view(dtype)[:, :count]
    single_bits = np.unpackbits(words.view(np.uint8), axis=1, count=count * bits, bitorder="little")
    octets = np.packbits(single_bits.reshape(-1, count, bits), axis=2, bitorder="little")
    elements = np.zeros((len(words), count, dtype.itemsize), np.uint8)
    elements[..., : octets.shape[2]] = octets
    return elements.view(dtype)[..., 0]


def pack_record(names: Sequence[str], values: Mapping[str, int]) -> Words:
    """A *record* is an array of one word, with a piece for each name. A bench's settings and its status are records."""
    return np.array([[values[name] for name in names]], np.uint64)


def unpack_record(names: Sequence[str], record: Words) -> dict[str, int]:
    return dict(zip(names, record[0].tolist(), strict=True))


def named_pieces(names: Sequence[str], record: Value) -> dict[str, Value]:
    """Like `unpack_record`, for the data of a read port."""
    return {name: record.word_select(index, PIECE_BITS) for index, name in enumerate(names)}


def read_word(words: Words, address: int) -> int:
    if address >= len(words):
        return 0
    return int.from_bytes(words[address].tobytes(), "little")


def write_word(words: Words, address: int, value: int) -> None:
    if address < len(words):
        word_bytes = words.itemsize * words.shape[1]
        words[address] = np.frombuffer(value.to_bytes(word_bytes, "little"), np.uint64)
