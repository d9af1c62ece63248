"""How many processor cores there are to use."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from macgrid.spec.errors import whole_number

THREADS = "MACGRID_THREADS"
_LONG_ENOUGH = 0.02  # Seconds. Within less, a scheduler may not have let anyone else run.
_OWN_CORE = 0.75  # A thread that runs for less of the time is sharing its core.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def threads() -> int:
    """The most that one simulation may use."""
    given = os.environ.get(THREADS, "").strip()
    if not given:
        return cores()
    return whole_number(THREADS, int(given) if given.isdecimal() else given, 1, 1024)


class Allowance:
    """The threads for each slice of a simulation.

    Threads that wait for each other are slower than one if they must share cores. So unless their number is given,
    there is only one after a slice in which this thread did not have a core to itself.
    """

    def __init__(self) -> None:
        self._is_crowded = False

    @contextmanager
    def slice(self) -> Iterator[int]:
        start, cpu_start = time.perf_counter(), time.thread_time()
        yield 1 if self._is_crowded and not os.environ.get(THREADS, "").strip() else threads()
        if (seconds := time.perf_counter() - start) > _LONG_ENOUGH:
            self._is_crowded = time.thread_time() - cpu_start < _OWN_CORE * seconds
