"""How many processor cores there are to use."""

import os
import sys

from macgrid.spec.errors import whole_number

THREADS = "MACGRID_THREADS"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def threads() -> int:
    """The most that one simulation may use."""
    given = os.environ.get(THREADS, "").strip()
    if not given:
        return cores()
    return whole_number(THREADS, int(given) if given.isdecimal() else given, 1, 1024)
