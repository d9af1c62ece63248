"""Runs programs on a board that holds a chip. It only moves bytes."""

from collections.abc import Iterable, Iterator

import numpy as np

from macgrid.golden.codes import Array
from macgrid.sim.driver import Progress
from macgrid.spec import commands
from macgrid.spec.chip import Chip
from macgrid.spec.chip_registers import COUNTERS, MAP_VERSION, REGISTERS, ProgramError, Stop, argument_words
from macgrid.spec.errors import MacgridError

from .bus import WORD_BYTES
from .drivers import FORGOTTEN, JOB_SECONDS, wait_until
from .host import describe_board
from .link import Link
from .protocol import CONTROL, MEMORY, OFFSET_BITS, SDRAM_PAGE, SDRAM_TAP
from .sdram import TAPS

_PAGE_BYTES = WORD_BYTES << OFFSET_BITS
_CHUNK_BYTES = 512  # The most that one request moves.
_PATTERN = np.random.default_rng(0).bytes(_CHUNK_BYTES)
_SLOWEST_HZ = 1000  # Estimated cycles a second. The board may be a simulated one, and its SDRAM is slow.


class ChipHost:
    """Asks the board for its `chip`, whose capacity and clock are the board's, and readies it for a program."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.description = describe_board(link)
        if self.description.chip is None:
            raise MacgridError(
                f"the board holds a {self.description.design.hardware}, and a model needs a chip; "
                "load a bitstream from `macgrid bitstream --chip`"
            )
        self.chip: Chip = self.description.chip
        if (self._fields("version")["major"], self._fields("features")["commands"]) != (
            MAP_VERSION[0],
            commands.VERSION,
        ):
            raise MacgridError("the board's chip takes other commands; build its bitstream again with this macgrid")
        self._held = np.empty(0, np.uint8)  # The host's memory, when the board's was last made equal to it.

        self._write("interrupt", enable=1)
        self._write("control", abort=1)  # An earlier host may have left a program running.
        wait_until(lambda: not self._fields("status")["busy"])
        self._find_tap()

    def run(
        self, memory: Array, launch: commands.Launch, wanted: range, cycles: int, progress: Progress
    ) -> dict[str, int]:
        """Send what has changed in `memory`, run the program, and fetch the `wanted` bytes. Returns the counters.

        Both are whole 32-bit words. `cycles` is an estimate, for the time limit.
        """
        if len(memory) > self.description.capacity:
            raise MacgridError(
                f"the program needs {len(memory):,} bytes of memory, and the board has {self.description.capacity:,}"
            )
        self._send(memory, progress)
        for register, value in argument_words(launch):
            self.link.write_words(_address(register.name), value)
        self._write("control", start=1)
        wait_until(lambda: not self._fields("status")["busy"], JOB_SECONDS + cycles / _SLOWEST_HZ)

        status = self._fields("status")
        self._write("control", acknowledge=1)
        if not status["done"]:
            raise MacgridError(FORGOTTEN)
        if status["stop"] != Stop.FINISHED:
            raise ProgramError(Stop(status["stop"]), self.link.read_word(_address("stopped_at")))
        self._fetch(memory, wanted)
        return {name: int.from_bytes(self.link.read(_address(f"{name}_low"), 2), "little") for name in COUNTERS}

    def _find_tap(self) -> None:
        """Read a pattern back at each moment at which the SDRAM's data can be sampled, and keep the middle good one."""

        def reads_back(tap: int) -> bool:
            self.link.write_words(SDRAM_TAP, tap)
            # Most taps fail at once, which saves the line's time.
            return all(self.link.read(MEMORY, size // WORD_BYTES) == _PATTERN[:size] for size in (8, len(_PATTERN)))

        self.link.write_words(SDRAM_PAGE, 0)
        self.link.write(MEMORY, _PATTERN)
        good = [tap for tap in range(TAPS) if reads_back(tap)]
        if not good:
            raise MacgridError(
                "the board's SDRAM does not read back what is written; try a bitstream with a lower --clock"
            )
        self.link.write_words(SDRAM_TAP, good[len(good) // 2])

    def _send(self, memory: Array, progress: Progress) -> None:
        changed = list(_changes(self._held, memory))
        self._held = np.empty(0, np.uint8)  # Until all is sent, nothing is known.
        for number, (address, chunk) in enumerate(self._in_pages(changed), 1):
            self.link.write(address, memory[chunk].tobytes())
            progress(number / len(changed))
        self._held = memory.copy()

    def _fetch(self, memory: Array, span: range) -> None:
        for address, chunk in self._in_pages(_chunks(span)):
            octets = self.link.read(address, (chunk.stop - chunk.start) // WORD_BYTES)
            memory[chunk] = self._held[chunk] = np.frombuffer(octets, np.uint8)

    def _in_pages(self, parts: Iterable[slice]) -> Iterator[tuple[int, slice]]:
        """Turn to each part's page, and yield its first word's address on the link."""
        current = None
        for part in parts:
            page, offset = divmod(part.start, _PAGE_BYTES)
            if page != current:
                self.link.write_words(SDRAM_PAGE, current := page)
            yield MEMORY + offset // WORD_BYTES, part

    def _fields(self, name: str) -> dict[str, int]:
        return REGISTERS[name].decode(self.link.read_word(_address(name)))

    def _write(self, name: str, **fields: int) -> None:
        self.link.write_words(_address(name), REGISTERS[name].encode(**fields))


def _chunks(span: range) -> Iterator[slice]:
    """Of a span of whole words. None crosses a page."""
    for start in range(span.start - span.start % _CHUNK_BYTES, span.stop, _CHUNK_BYTES):
        yield slice(max(start, span.start), min(start + _CHUNK_BYTES, span.stop))


def _changes(old: Array, new: Array) -> Iterator[slice]:
    """Each chunk from its first changed word to its last. Beyond those, the board may hold a program's newer state."""
    for chunk in _chunks(range(len(new))):
        if len(old) != len(new):
            yield chunk
        elif len(words := np.flatnonzero(old[chunk] != new[chunk]) // WORD_BYTES):
            yield slice(chunk.start + WORD_BYTES * int(words[0]), chunk.start + WORD_BYTES * (int(words[-1]) + 1))


def _address(register: str) -> int:
    return CONTROL + REGISTERS[register].offset // WORD_BYTES
