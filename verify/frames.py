"""What the frames on a link must look like. Two ports that share a mistake would still understand each other."""

from collections.abc import Sequence
from itertools import pairwise

from macgrid.rtl.chip.link import frame_layout
from macgrid.sim.chip import Frame
from macgrid.spec.chip_spec import ChipSpec

_CASTAGNOLI = 0x82F63B78
_ONES = 0xFFFF_FFFF
_TOO_MANY_EMPTY, _WITHIN_CYCLES = 8, 16  # An empty frame asks or answers, and each end asks once in that time.


def crc32c(word: int, bits: int) -> int:
    """Of the word's low bits, from the lowest."""
    remainder = _ONES
    for place in range(bits):
        remainder = (remainder >> 1) ^ (_CASTAGNOLI if (remainder ^ (word >> place)) & 1 else 0)
    return remainder ^ _ONES


def wrong_frame(frames: Sequence[Frame], spec: ChipSpec) -> str | None:
    empty = [frame.cycle for frame in frames if not frame.word & 1]
    for first, last in zip(empty, empty[_TOO_MANY_EMPTY - 1 :], strict=False):
        if last - first < _WITHIN_CYCLES:
            return f"from cycle {first:,} on, the link carries empty frames that nobody has asked for"
    for number, (_, word) in enumerate(frames):
        layout = frame_layout(spec)
        if word >> layout.size != crc32c(word, layout.size):
            return f"frame {number} on the link, {word:#x}, does not end with its CRC-32C"
        flit = layout.from_bits(word % 2**layout.size).flit
        has_flit = word & 1
        if flit.data >> (8 * flit.framing.size) or bool(flit.framing.size) != has_flit:
            return f"frame {number} on the link, {word:#x}, has bytes that are no part of a message"
    return None


def attempts_begun(frames: Sequence[Frame], spec: ChipSpec) -> int:
    """The retries that these frames show."""
    if not frames:
        return 0
    layout = frame_layout(spec)["header"].shape
    attempts = (layout.from_bits(frame.word % 2**layout.size).attempt for frame in frames)
    return sum(before != after for before, after in pairwise(attempts))
