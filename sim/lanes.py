"""Operations through a lone lane of the vector unit."""

import os
from collections.abc import Callable
from functools import lru_cache

from macgrid.golden.codes import Array
from macgrid.rtl.vector.lane import LATENCY, Lane
from macgrid.spec.lanes import OPERATION_BITS, WORD_BITS

from .backends import find_backend
from .backends.base import Backend
from .bench.base import pack, unpack
from .bench.trace import TraceBench
from .driver import run_timed


@lru_cache(maxsize=4)
def _built(floats: bool, backend: type[Backend], waves: bool) -> tuple[TraceBench, Backend]:
    bench = TraceBench(Lane(floats), "lane")
    return bench, backend(bench, waves=waves)


def run_lane(
    operations: Array,
    operands: Array,
    *,
    floats: bool,
    backend: str = "jit",
    waves: str | os.PathLike[str] | None = None,
    poll: Callable[[], None] = lambda: None,
) -> Array:
    """The results of operations[n] on operands[n], which are the words x, y and z. One starts in every cycle."""
    bench, simulator = _built(floats, find_backend(backend), waves is not None)
    inputs = {port: pack(operands[:, [at]], WORD_BITS) for at, port in enumerate(("x_in", "y", "z"))}
    inputs["operation"] = pack(operations[:, None], OPERATION_BITS)
    arrays = bench.arrays(inputs, len(operations) + LATENCY)
    run_timed(simulator, arrays, waves, poll)
    return unpack(arrays["x_out"], WORD_BITS, 1)[LATENCY:, 0]
