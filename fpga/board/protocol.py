"""What the board and the host agree on: frames, and the addresses behind them. docs/boards.md describes both."""

import struct
import zlib

DEFAULT_BAUD = 1_000_000
LEAST_BAUD = 9600

# Frames are delimited and escaped as in RFC 1662, so the next flag mends any loss of step.
FLAG, ESCAPE, FLIP = 0x7E, 0x7D, 0x20
HEADER = struct.Struct("<HBBI")
"""The sequence number, whether it writes, the count of 32-bit words, and the first word's address."""
MAX_WORDS = 255

OFFSET_BITS, REGION_BITS = 20, 3
DESCRIPTION, CYCLES, CONTROL, MEMORY = (region << OFFSET_BITS for region in range(4))
STREAMS = {name: region << OFFSET_BITS for region, name in enumerate("abcd", 4)}
CORE_CONTROL = ("m", "n", "k", "mode", "a", "b", "c", "d")
"""A core's words at CONTROL: the job, and then each stream's length. Writing the last starts the job."""
SDRAM_PAGE, SDRAM_TAP = 4 << OFFSET_BITS, (4 << OFFSET_BITS) + 1
"""With a chip: which part of the SDRAM is at MEMORY, and when its read data is sampled. They can only be written."""


def frame(message: bytes) -> bytes:
    body = message + zlib.crc32(message).to_bytes(4, "little")
    for special in (ESCAPE, FLAG):
        body = body.replace(bytes([special]), bytes([ESCAPE, special ^ FLIP]))
    return bytes([FLAG, *body, FLAG])


def unframe(body: bytes) -> bytes | None:
    """The message between two flags, or None if it is damaged."""
    for special in (FLAG, ESCAPE):
        body = body.replace(bytes([ESCAPE, special ^ FLIP]), bytes([special]))
    message, crc = body[:-4], body[-4:]
    return message if message and zlib.crc32(message).to_bytes(4, "little") == crc else None


def lanes_for(bits: int) -> int:
    """The addresses that one vector of a stream takes: its 32-bit words, up to a power of two."""
    return 1 << ((bits - 1) // 32).bit_length()
