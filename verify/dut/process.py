"""A tool's process that never outlives its use."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def running(
    command: Sequence[str], log: Path, stdin: int = subprocess.DEVNULL, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """It has a process group of its own, since `iverilog` and `make` start further programs."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=stdin, stdout=output, stderr=output, process_group=0, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # A zero-delay loop never gets to a gentler signal.
            process.wait()
