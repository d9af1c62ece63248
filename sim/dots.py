"""Independent dot products through a lone PE."""

import os
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands
from macgrid.rtl.pe.element import PE
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.pe import PeSpec

from .backends import find_backend
from .backends.base import Backend
from .bench.base import blank, pack, unpack
from .bench.trace import TraceBench
from .driver import run_timed
from .tiling import operand_words


@lru_cache(maxsize=8)
def _built(pe: PeSpec, backend: type[Backend], waves: bool) -> tuple[TraceBench, Backend]:
    bench = TraceBench(PE(pe), "pe")
    return bench, backend(bench, waves=waves)


def run_dots(
    a: Array,
    b: Array,
    c: Array,
    design: Design,
    a_scale: Array | None = None,
    b_scale: Array | None = None,
    *,
    backend: str = "jit",
    arithmetic: Arithmetic | None = None,
    waves: str | os.PathLike[str] | None = None,
    poll: Callable[[], None] = lambda: None,
) -> Array:
    """The words of d[n], from words a[n, k], b[n, k], c[n] and scales [n, blocks], one block a cycle.

    A short block is filled with zeros. Each block's d comes back as the next block's c.
    """
    arithmetic = design.mode(arithmetic)
    pe = design.pe_spec
    bench, simulator = _built(pe, find_backend(backend), waves is not None)
    a, b = (np.pad(x, ((0, 0), (0, -x.shape[1] % arithmetic.lanes))) for x in (a, b))
    operands = Operands(arithmetic, a, b.T, c, a_scale, None if b_scale is None else b_scale.T)
    words = {side: operand_words(operands, pe, side, 1, 1) for side in "ab"}
    mode = blank(len(c), 1) + design.modes.index(arithmetic)
    for block in range(a.shape[1] // arithmetic.lanes):
        inputs = {side: np.ascontiguousarray(words[side][:, block]) for side in "ab"}
        arrays = bench.arrays(inputs | {"c": pack(c[:, None], pe.sum_bits), "mode": mode}, len(c) + pe.stages)
        run_timed(simulator, arrays, waves, poll)
        c = unpack(arrays["d"], pe.sum_bits, 1)[pe.stages :, 0]
    return c.astype(arithmetic.output.code_dtype)
