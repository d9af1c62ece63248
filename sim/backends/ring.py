"""Runs a ring of benches on a back end that knows nothing of rings."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..bench.base import Bench, Words
from ..bench.ring import Ring
from .base import Backend, RingBackend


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
