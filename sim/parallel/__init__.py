"""One function over many items, in local processes or on a Dask cluster, where one failure loses nothing else."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import closing
from typing import TypeVar

from macgrid.spec.errors import whole_number

from ..cores import cores
from .cluster import Cluster
from .local import Processes
from .pool import Death, Failure, Pool

__all__ = ["MAX_JOBS", "Failure", "run_all"]

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_JOBS = 1024


def run_all(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    group: Callable[[Item], Hashable] | None = None,
) -> Generator[tuple[Item, Result | Failure], None, None]:
    """Yield each item with its result, as they complete. The function, the items and the results must pickle.

    `jobs` is the most that run at once: by default one for each core, or for each worker of the Dask `scheduler`.
    Items of one `group` go to one worker, unless another would stand idle. Without groups, an item is drawn only when
    a worker is free for it. An item whose worker dies is tried once more. Closing the generator cancels the rest, so
    use it inside `contextlib.closing`.
    """
    jobs = None if jobs is None else whole_number("jobs", jobs, 1, MAX_JOBS)
    undrawn = enumerate(items)
    drawn: dict[int, Item] = {}
    backlog = _Backlog()
    running: dict[Hashable, int] = {}  # Each busy worker's item.
    retried: set[int] = set()

    def enqueue(index: int) -> None:
        backlog.add(index, group(drawn[index]) if group else None)

    def has_work() -> bool:
        """Draws all the items if they are grouped, and else one if none is waiting."""
        while group or not backlog.waiting:
            if (entry := next(undrawn, None)) is None:
                break
            index, item = entry
            drawn[index] = item
            enqueue(index)
        return bool(backlog.waiting)

    if not has_work():
        return
    pool: Pool = Processes(jobs or cores()) if scheduler is None else Cluster(scheduler)
    with closing(pool):
        while running or has_work():
            for worker in pool.workers():
                may_start = worker not in running and len(running) < (jobs or MAX_JOBS)
                if may_start and has_work():
                    running[worker] = backlog.take(worker)
                    pool.start(worker, pickle.dumps((function, drawn[running[worker]])))
            for worker, outcome in pool.finished():
                index = running.pop(worker)
                if isinstance(outcome, Death) and index not in retried:
                    retried.add(index)
                    enqueue(index)
                else:
                    yield drawn.pop(index), outcome


class _Backlog:
    """The indices of the items that have not started, by group."""

    def __init__(self) -> None:
        self.waiting: dict[Hashable, deque[int]] = {}
        self._last_group: dict[Hashable, Hashable] = {}

    def add(self, index: int, group: Hashable) -> None:
        self.waiting.setdefault(group, deque()).append(index)

    def take(self, worker: Hashable) -> int:
        """From the worker's own group, or else from one that nobody has begun, or else from the longest."""
        if worker not in self._last_group or self._last_group[worker] not in self.waiting:
            begun = [group for group in self._last_group.values() if group in self.waiting]
            longest = max(begun, key=lambda group: len(self.waiting[group]), default=None)
            self._last_group[worker] = next((group for group in self.waiting if group not in begun), longest)
        group = self._last_group[worker]
        index = self.waiting[group].popleft()
        if not self.waiting[group]:
            del self.waiting[group]
        return index
