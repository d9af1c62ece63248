"""The host's end of the serial line: reads and writes that happen exactly once, or fail."""

import errno
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from macgrid.spec.errors import MacgridError, require_extra, whole_number

from .boards import BOARDS
from .protocol import DEFAULT_BAUD, FLAG, HEADER, LEAST_BAUD, MAX_WORDS, frame, unframe

ATTEMPTS = 8
PATIENCE_SECONDS = 0.1
"""How long the first attempt waits, beyond the bytes' own time on the line. Each later one waits that much more."""
_MOST_PATIENCE_SECONDS = 1.6

_MENDS = {
    errno.ENOENT: "there is no such device; plug the board in, or start `macgrid board`",
    errno.EACCES: "permission is denied; join the group that owns it, often dialout",
    errno.EBUSY: "another program is using it; close that first",
    errno.EAGAIN: "another program is using it; close that first",
}


class Link:
    """Addresses count 32-bit words. `retries` counts the requests that were sent again."""

    def __init__(self, port: Any) -> None:
        self.port, self.retries, self._patience = port, 0, PATIENCE_SECONDS
        # An answer to an earlier host must not pass for one to this host.
        self._sequence, self._answered = secrets.randbits(16), False

    def read(self, address: int, words: int) -> bytes:
        starts = range(0, words, MAX_WORDS)
        return b"".join(self._request(address + at, min(MAX_WORDS, words - at), b"") for at in starts)

    def write(self, address: int, octets: bytes) -> None:
        if not self._answered:
            self.read(0, 1)  # The board now has our sequence number, and cannot take the write for a repeated one.
        for at in range(0, len(octets), 4 * MAX_WORDS):
            part = octets[at : at + 4 * MAX_WORDS]
            self._request(address + at // 4, len(part) // 4, part)

    def read_word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 1), "little")

    def write_words(self, address: int, *words: int) -> None:
        self.write(address, b"".join(word.to_bytes(4, "little") for word in words))

    def _request(self, address: int, words: int, payload: bytes) -> bytes:
        self._sequence = (self._sequence + 1) % 2**16
        header = HEADER.pack(self._sequence, bool(payload), words, address)
        request, expected = frame(header + payload), len(header) + 4 * words - len(payload)
        on_line = 10 * (len(request) + 2 * expected) / self.port.baudrate
        damaged, heard, pending = False, 0, b""
        try:
            for attempt in range(1, ATTEMPTS + 1):
                self.retries += attempt > 1
                self.port.write(request)
                deadline = time.monotonic() + on_line + attempt * self._patience
                while time.monotonic() < deadline:
                    arrived = self.port.read(max(1, self.port.in_waiting))
                    heard += len(arrived)
                    if arrived and heard < 4 * expected:  # An answer may be on its way, however slowly.
                        deadline = max(deadline, time.monotonic() + self._patience)
                    *bodies, pending = (pending + arrived).split(bytes([FLAG]))
                    for answer in map(unframe, bodies):
                        if answer and answer.startswith(header) and len(answer) == expected:
                            self._answered = True
                            return answer[len(header) :]
                        if answer:  # An earlier request was answered twice: the board is slow, as a simulated one is.
                            self._patience = min(2 * self._patience, _MOST_PATIENCE_SECONDS)
                            deadline += self._patience * (self._patience < _MOST_PATIENCE_SECONDS)
                    damaged |= any(body and not unframe(body) for body in bodies)
        except OSError as error:
            raise MacgridError(f"lost the link to {self.port.name}: {error}; check the cable") from error
        silent = "stopped answering" if self._answered else "does not answer"
        fault = "sent only damaged answers" if damaged or pending else silent
        mend = f"check that it holds a macgrid bitstream built for {self.port.baudrate:,} baud"
        for board in BOARDS.values():
            if self.port.baudrate > board.most_baud:
                mend += f"; the serial chip of {board.name} stops at {board.most_baud:,}"
        if self._answered:
            mend = "check the cable, or build the bitstream for a lower --baud"
        raise MacgridError(f"the board at {self.port.name} {fault}, in {ATTEMPTS} attempts; {mend}")


@contextmanager
def open_link(device: str, baud: int = DEFAULT_BAUD) -> Iterator[Link]:
    require_extra("--port", "fpga", "serial")
    import serial

    baud = whole_number("--baud", baud, LEAST_BAUD, max(board.most_baud for board in BOARDS.values()))
    try:
        port = serial.Serial(device, baud, timeout=0.02, write_timeout=5, exclusive=True)
    except (OSError, ValueError) as error:
        cause = _MENDS.get(getattr(error, "errno", None) or 0, f"it is no serial port for {baud:,} baud ({error})")
        raise MacgridError(f"cannot open {device}: {cause}") from error
    with port:
        yield Link(port)
