"""A greedy search for the simplest case that fails."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

Case = TypeVar("Case")
Failure = TypeVar("Failure")

_RUNS, _SECONDS = 400, 60


def shrunk(
    case: Case, failure: Failure, simpler: Callable[[Case], Iterator[Case]], attempt: Callable[[Case], Failure | None]
) -> tuple[Case, Failure]:
    """`simpler` gives cases with less in them, the boldest first. `attempt` runs one, and returns any failure."""
    candidates, deadline = simpler(case), time.monotonic() + _SECONDS
    for _ in range(_RUNS):
        if (candidate := next(candidates, None)) is None or time.monotonic() > deadline:
            break
        if found := attempt(candidate):
            case, failure, candidates = candidate, found, simpler(candidate)
    return case, failure
