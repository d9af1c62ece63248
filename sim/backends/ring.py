"""Runs a ring of benches, as `bench.ring.Ring` defines it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..bench.base import Bench, Words
from ..bench.ring import Ring
from .base import Backend, check_arrays


class RingBackend(ABC):
    """A ring, built once for one simulator, to be run any number of times. `bench` is one of its copies."""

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


class WholeRing(RingBackend):
    """All the copies as one bench, which any back end can run and record."""

    def __init__(
        self, make_bench: Callable[[], Bench], count: int, backend: type[Backend], *, waves: bool = False
    ) -> None:
        self._ring = Ring(make_bench, count)
        super().__init__(self._ring.bench)
        self._simulator = backend(self._ring, waves=waves)

    def _run(
        self, arrays: Sequence[Mapping[str, Words]], latency: int, waves: Path | None, poll: Callable[[], None]
    ) -> None:
        self._simulator.run(self._ring.arrays(arrays, latency), waves=waves, poll=poll)
