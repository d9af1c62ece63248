"""CRC-32C, as a circuit that takes a whole word at once."""

from amaranth.hdl import Cat, Value

CRC_BITS = 32
_POLYNOMIAL = 0x82F63B78  # Castagnoli's, reflected.
_ONES = (1 << CRC_BITS) - 1


def crc(word: Value) -> Value:
    """Of the word's bits, from the lowest. Each bit of it is the parity of some of those."""
    masks = [0] * CRC_BITS
    effect, of_zeros = _POLYNOMIAL, _ONES  # What the bit at `place` adds to the result, and the result without any.
    for place in reversed(range(len(word))):
        for bit in range(CRC_BITS):
            masks[bit] |= (effect >> bit & 1) << place
        effect, of_zeros = _shifted(effect), _shifted(of_zeros)
    return Cat((word & mask).xor() for mask in masks) ^ (of_zeros ^ _ONES)


def _shifted(remainder: int) -> int:
    return (remainder >> 1) ^ (_POLYNOMIAL if remainder & 1 else 0)
