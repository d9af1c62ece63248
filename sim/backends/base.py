"""What every back end offers, and what several of them need."""

import os
import shutil
import subprocess
import tempfile
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from macgrid.export.outputs import writing
from macgrid.export.verilog.convert import convert
from macgrid.spec.errors import MacgridError

from ..bench.base import Bench, Words, pieces

SLICE_SECONDS = 0.1
_LINES_SHOWN = 25


class RingBackend(ABC):
    """A `Ring`, built once for one simulator, to be run any number of times. `bench` is one of its copies."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def run(
        self,
        arrays: Sequence[Mapping[str, Words]],
        latency: int,
        *,
        waves: Path | None = None,
        poll: Callable[[], None] = lambda: None,
    ) -> None:
        """As `Backend.run`, with the arrays of each copy. No copy may read an array that another writes."""
        if latency < 1 or not arrays:
            raise ValueError(f"a ring needs a copy and a latency of at least 1, not {len(arrays)} and {latency}")
        for own in arrays:
            check_arrays(self.bench, own)
        self._run(arrays, latency, waves, poll)

    @abstractmethod
    def _run(
        self, arrays: Sequence[Mapping[str, Words]], latency: int, waves: Path | None, poll: Callable[[], None]
    ) -> None: ...


class Backend(ABC):
    """A bench, built once for one simulator, to be run any number of times. `waves` builds it able to record."""

    any_ring: ClassVar[type[RingBackend] | None] = None
    """What runs a ring of any size from one build of its bench, without waves, if this simulator can."""

    def __init__(self, bench: Bench, *, waves: bool = False) -> None:
        self.bench = bench

    def run(
        self, arrays: Mapping[str, Words], *, waves: Path | None = None, poll: Callable[[], None] = lambda: None
    ) -> None:
        """Simulate from power-up until the bench is done, filling the arrays that it writes.

        `poll` is called several times a second, with those arrays up to date.
        """
        if self.bench.links:
            raise ValueError("a bench with links runs only in a ring")
        check_arrays(self.bench, arrays)
        self._run(arrays, waves, poll)

    @abstractmethod
    def _run(self, arrays: Mapping[str, Words], waves: Path | None, poll: Callable[[], None]) -> None: ...

    def _write_verilog(self) -> tuple[Path, list[Path]]:
        """A folder that lasts as long as this object, and the sources in it of the module `macgrid_bench`."""
        folder = Path(tempfile.mkdtemp(prefix="macgrid-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        sources = convert(self.bench, "macgrid_bench", "macgrid")
        write_files(folder, sources)
        return folder, [folder / name for name in sources]


def check_arrays(bench: Bench, arrays: Mapping[str, Words]) -> None:
    """Native code trusts their layout."""
    for name, width in (bench.reads | bench.writes).items():
        words = arrays[name]
        if words.dtype != "u8" or words.shape[1:] != (pieces(width),) or not words.flags.c_contiguous:
            raise ValueError(f"the array {name!r} does not hold contiguous words of {width} bits")


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        with writing(folder / name):
            (folder / name).write_text(text)


def build_environment() -> dict[str, str]:
    """For a tool that runs in a folder of its own. Tools paste these variables into shell commands unescaped."""
    return os.environ | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), ".")


def run_build(tool: str, command: Sequence[str], folder: Path) -> None:
    """The command's paths must be relative to the folder, whose own name may hold any character."""
    result = subprocess.run(
        command, cwd=folder, env=build_environment(), capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        raise MacgridError(f"{tool} could not build the design in {folder}:\n{last_lines(result.stderr)}")


def last_lines(log: str) -> str:
    return "\n".join(log.strip().splitlines()[-_LINES_SHOWN:])


def run_in_slices(advance: Callable[[int], bool], poll: Callable[[], None], longest: int = 1 << 40) -> None:
    """Call `advance(cycles)` until it returns true, often enough for progress and Ctrl-C to get their turn.

    No slice has more than `longest` cycles.
    """
    cycles = 16
    while True:
        start = time.perf_counter()
        if advance(cycles := min(cycles, longest)):
            return
        poll()
        cycles = max(1, int(cycles * min(8, SLICE_SECONDS / max(time.perf_counter() - start, 1e-9))))


def require_program(program: str, backend: str, package: str) -> None:
    if shutil.which(program) is None:
        raise MacgridError(
            f"the {backend} back end needs `{program}` on the PATH; install {package}, or use the jit back end"
        )
