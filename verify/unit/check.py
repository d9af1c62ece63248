"""Checks a user's unit: builds it, runs the cocotb test on it, and watches that it gets on."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from macgrid.export.outputs import writing
from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError, Misbehaviour, require_extra

from ..dots import Dots
from .build import PROGRAM, TOP, WAVES, build
from .instance import Unit
from .job import CRASH, CYCLES, FOLDER_VARIABLE, JOB, VERDICT, Job, Verdict
from .process import running
from .schedule import Schedule
from .sources import Sources

PATIENCE = 10.0
_STARTING, _START_SECONDS = -1, 120
_PRODUCTS_A_SECOND = 50_000  # Between cycles the test packs and judges the dots, and does so faster than this.
_LINES_SHOWN = 5
_LOG_BYTES_READ = 2000


def check(
    unit: Unit,
    sources: Sources,
    dots: Dots,
    *,
    seed: int = 0,
    any_nan: bool = False,
    waves: Path | None = None,
    patience: float = PATIENCE,
    progress: Callable[[float], None] = lambda _: None,
) -> tuple[Verdict, list[str]]:
    """The verdict, and the last lines that the unit printed. A cycle that takes `patience` seconds is a hang."""
    for program in ("iverilog", "vvp"):
        if shutil.which(program) is None:
            raise MacgridError(f"checking a unit needs `{program}` on the PATH; install Icarus Verilog")
    require_extra("checking a unit", "icarus", "cocotb")

    with tempfile.TemporaryDirectory(prefix="macgrid-") as name, _in_ascii(name) as alias:
        folder = Path(name)
        with writing(f"the temporary files in {folder}"):
            built = build(unit, sources, folder, waves=None if waves is None else alias / WAVES)
            (folder / JOB).write_bytes(pickle.dumps(Job(built.unit.interface, dots, seed, any_nan, built.period)))
            (folder / CYCLES).write_bytes(np.int64(_STARTING).tobytes())
        cycles = np.memmap(folder / CYCLES, np.int64, "r", shape=1)
        total = len(Schedule.of(dots, unit.interface, seed=seed).valid)
        patience += len(dots) * unit.interface.rules.lanes // _PRODUCTS_A_SECOND

        # It runs in the user's folder, where the unit's own $readmemh expects its files.
        command, environment = _simulator(folder, waves=waves is not None)
        with running(command, folder / "run.log", env=environment) as process:
            ended = _watch(process, cycles, patience, lambda cycle: progress(min(max(cycle, 0) / total, 1)))
        printed = [built.copies.with_original_names(line) for line in _last_lines(folder / "run.log")]
        if not (folder / VERDICT).exists():
            raise _no_verdict(folder, int(cycles[0]), None if ended else patience, printed)
        if waves is not None:
            if not (folder / WAVES).exists():
                raise MacgridError("the unit records waveforms itself; remove its $dumpfile, or leave out --waves")
            shutil.copyfile(folder / WAVES, waves)
        return pickle.loads((folder / VERDICT).read_bytes()), printed


@contextmanager
def _in_ascii(folder: str) -> Iterator[Path]:
    """A path to the folder that `$dumpfile` takes. Given any but printable ASCII, Icarus records somewhere else."""
    if folder.isascii() and folder.isprintable():
        yield Path(folder)
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _simulator(folder: Path, *, waves: bool) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. cocotb's own runner cannot stop a simulator that hangs."""
    from cocotb_tools import config
    from find_libpython import find_libpython  # type: ignore[import-untyped, unused-ignore]

    if (libpython := os.environ.get("LIBPYTHON_LOC") or find_libpython()) is None:
        raise MacgridError("cocotb needs Python's shared library; install libpython, or a Python that has it")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("COCOTB_", "GPI_"))}
    environment |= {
        "GPI_USERS": f"{libpython};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "COCOTB_TOPLEVEL": TOP,
        "COCOTB_TEST_MODULES": f"{__package__}.server",
        "COCOTB_RESULTS_FILE": str(folder / "results.xml"),
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_LOG_LEVEL": "CRITICAL",  # The log is left to the unit.
        "GPI_LOG_LEVEL": "CRITICAL",
        FOLDER_VARIABLE: str(folder),
    }
    library = config.lib_entry("vpi", "icarus")
    return ["vvp", "-n", "-m", library, str(folder / PROGRAM), "-vcd" if waves else "-none"], environment


def _watch(process: "subprocess.Popen[bytes]", cycles: Array, patience: float, show: Callable[[int], None]) -> bool:
    """Whether the simulator ended by itself."""
    cycle, since = _STARTING, time.monotonic()
    while process.poll() is None:
        if cycles[0] != cycle:
            cycle, since = int(cycles[0]), time.monotonic()
            show(cycle)
        elif time.monotonic() > since + patience + _START_SECONDS * (cycle == _STARTING):
            return False
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    return True


def _last_lines(log: Path) -> list[str]:
    with log.open("rb") as file:
        start = file.seek(max(0, log.stat().st_size - _LOG_BYTES_READ))
        lines = file.read().decode(errors="replace").splitlines()
    if start and len(lines) > 1:
        del lines[0]  # Only its end was read.
    return [line for line in lines if line.strip() and not line.startswith("VCD info")][-_LINES_SHOWN:]


def _no_verdict(folder: Path, cycle: int, waited: float | None, printed: list[str]) -> Exception:
    output = "".join(f"\n  {line}" for line in printed)
    if (folder / CRASH).exists():
        return RuntimeError(f"the cocotb test failed:\n{(folder / CRASH).read_text()}")
    if cycle == _STARTING:
        return MacgridError(f"Icarus could not start the simulation{':' * bool(printed)}{output}")
    output = output and f". Its last output:{output}"
    if waited is None:
        return Misbehaviour(f"the unit ended the simulation in cycle {cycle:,}, as $finish, $stop or $fatal do{output}")
    return Misbehaviour(
        f"the unit hangs: cycle {cycle:,} had not ended after {waited:g} s. "
        f"Look for a loop without a delay, or give a longer --timeout{output}"
    )
