"""A user's module in a simulator's process, stepped a cycle at a time through a pair of pipes."""

import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from macgrid.export.outputs import writing
from macgrid.spec.errors import MacgridError, Misbehaviour, one_of

from .compiler import Compiler
from .icarus import Icarus
from .module import Module
from .process import running
from .sources import Sources
from .streams import Cycles
from .verilator import Verilator
from .wiring import Digits, Wiring, Words

T = TypeVar("T")
SIMULATORS: dict[str, Callable[[Module, Sources, Path], Compiler]] = {"icarus": Icarus, "verilator": Verilator}
PATIENCE = 10.0
_WAVES, _LOG = "waves.vcd", "run.log"
_LINES_SHOWN, _LOG_BYTES_READ = 5, 2000
_CYCLES_A_REPORT = 256


@dataclass(frozen=True)
class Setup:
    """What to simulate, and how. A cycle that takes `patience` seconds is a hang."""

    sources: Sources
    backend: str = "icarus"
    patience: float = PATIENCE
    waves: Path | None = None

    @contextmanager
    def reading(self, module: Module) -> Iterator[Compiler]:
        simulator = SIMULATORS[one_of("back end", self.backend, SIMULATORS)]
        with tempfile.TemporaryDirectory(prefix="macgrid-") as name:
            with writing(f"the temporary files in {name}"):
                compiler = simulator(module, self.sources, Path(name))
            yield compiler


class Program:
    """The compiled module, which can be started any number of times."""

    def __init__(self, compiler: Compiler, wiring: Wiring, setup: Setup) -> None:
        self.compiler, self.wiring, self.setup = compiler, wiring, setup
        start = time.monotonic()
        with writing(f"the temporary files in {compiler.folder}"):
            self._command = compiler.build(wiring, waves=setup.waves is not None)
        self.start_seconds = 2 + 5 * (time.monotonic() - start)  # What is slow to compile is slow to load.

    @contextmanager
    def started(
        self, *, record: bool = True, progress: Callable[[int], None] = lambda _: None
    ) -> Iterator["Simulation"]:
        """From power-up. It runs in the user's folder, where a $readmemh expects its files."""
        folder, waves = self.compiler.folder, self.setup.waves if record else None
        with ExitStack() as stack:
            ours, theirs = os.pipe()
            answers = stack.enter_context(os.fdopen(ours, "rb"))
            command = [*self._command, f"+macgrid_outputs=/dev/fd/{theirs}"]
            if waves is not None:
                command.append(f"+macgrid_waves={stack.enter_context(_in_ascii(folder)) / _WAVES}")
            with os.fdopen(theirs, "wb"):
                process = stack.enter_context(running(command, folder / _LOG, subprocess.PIPE, pass_fds=[theirs]))
            assert process.stdin is not None
            stack.callback(_close, process.stdin)
            yield Simulation(self, process.stdin, answers, progress)
            _close(process.stdin)
            with suppress(subprocess.TimeoutExpired):
                process.wait(self.setup.patience + self.start_seconds)
        if waves is not None:
            if not (folder / _WAVES).exists():
                raise MacgridError("the module records waveforms itself; remove its $dumpfile, or leave out --waves")
            shutil.copyfile(folder / _WAVES, waves)

    def printed(self) -> list[str]:
        """The last lines that the module printed in the latest run."""
        log = self.compiler.folder / _LOG
        with log.open("rb") as file:
            start = file.seek(max(0, log.stat().st_size - _LOG_BYTES_READ))
            lines = file.read().decode(errors="replace").splitlines()
        if start and len(lines) > 1:
            del lines[0]  # Only its end was read.
        own = [line for line in lines if line.strip() and not line.startswith("VCD info")]
        return [self.compiler.copies.with_original_names(line) for line in own[-_LINES_SHOWN:]]


class Simulation:
    """One run of a program. `cycles` counts them, and `progress` hears that count now and then."""

    def __init__(self, program: Program, lines: IO[bytes], answers: IO[bytes], progress: Callable[[int], None]) -> None:
        self.cycles, self._program, self._progress = 0, program, progress
        self._lines, self._answers = lines, answers
        self._line_format = f"0{sum(program.wiring.driven.values())}b"
        self._answered = select.poll()
        self._answered.register(answers, select.POLLIN)

    def run(self, cycles: Cycles[T]) -> T:
        try:
            words = next(cycles)
            while True:
                words = cycles.send(self._cycle(words))
        except StopIteration as end:
            result: T = end.value
            return result

    def time_ns(self, cycle: int) -> int:
        """The middle of that cycle in the waveform. The first starts after one period."""
        period = self._program.compiler.period
        return (cycle + 1) * period + period // 2

    def _cycle(self, words: Words) -> Digits:
        program, wiring = self._program, self._program.wiring
        with suppress(BrokenPipeError):  # Then no answer comes either.
            self._lines.write(f"{wiring.inputs(words):{self._line_format}}\n".encode())
            self._lines.flush()
        patience = program.setup.patience + program.start_seconds * (self.cycles == 0)
        if not self._answered.poll(min(1000 * patience, 2**31 - 1)):
            raise self._stopped(
                f"hangs: cycle {self.cycles:,} had not ended after {program.setup.patience:g} s. "
                "Look for a loop without a delay, or give a longer --timeout"
            )
        if not (answer := self._answers.readline()):
            raise self._stopped(f"ended the simulation in cycle {self.cycles:,}, as $finish, $stop or $fatal do")
        self.cycles += 1
        if not self.cycles % _CYCLES_A_REPORT:
            self._progress(self.cycles)
        return wiring.outputs(answer.decode().rstrip().upper())

    def _stopped(self, how: str) -> Misbehaviour:
        output = "".join(f"\n  {line}" for line in self._program.printed())
        return Misbehaviour(f"the unit {how}" + (output and f". Its last output:{output}"))


def _close(pipe: IO[bytes]) -> None:
    with suppress(BrokenPipeError):
        pipe.close()


@contextmanager
def _in_ascii(folder: Path) -> Iterator[Path]:
    """A path to the folder that `$dumpfile` takes. Given any but printable ASCII, Icarus records somewhere else."""
    if str(folder).isascii() and str(folder).isprintable():
        yield folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{descriptor}")
    finally:
        os.close(descriptor)
