"""Runs a list of requests through one simulated channel of DRAM."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.dram import Dram
from macgrid.spec.errors import Misbehaviour

from .backends import find_backend
from .backends.base import Backend
from .bench.dram_settings import Geometry, dram_settings, longest_silence
from .bench.replay import ReplayBench


class Replayed(NamedTuple):
    cycles: int
    """From the first request to the last answer. A write is answered in the cycle after it is taken."""
    row_hits: int
    row_misses: int


def replay_lines(lines: Array, writes: Array, dram: Dram, clock_mhz: float, backend: str = "jit") -> Replayed:
    """`lines` are numbered within the channel. They are offered in order, one in each cycle of that clock."""
    settings = dram_settings(dram, clock_mhz) | {"patience": longest_silence(dram, clock_mhz)}
    bench, simulator = _built(Geometry.of(dram), find_backend(backend))
    requests = lines.astype(np.uint64) << np.uint64(1) | writes
    arrays = bench.arrays(requests[:, None], settings)
    simulator.run(arrays)

    status = bench.status_of(arrays)
    if status["taken"] < len(lines) or status["open_reads"]:
        raise Misbehaviour(f"the DRAM stopped after {status['taken']:,} requests, with {status['open_reads']} open")
    return Replayed(max(status["last_request"] + 1, status["last_data"]), status["row_hits"], status["row_misses"])


@lru_cache(maxsize=16)
def _built(geometry: Geometry, backend: type[Backend]) -> tuple[ReplayBench, Backend]:
    bench = ReplayBench(geometry)
    return bench, backend(bench)
