"""The wavefront, against the operands, a textbook skew, and a second simulator."""

from collections import Counter

import numpy as np
import pytest

from macgrid import Arithmetic, Design, Memory
from macgrid.golden.operands import prepare
from macgrid.sim.wavefront import NoWavefront, record_wavefront


def watch(a, b, design, *more, mode=None, cycles=0):
    return record_wavefront(prepare(a, b, None, design.mode(mode)), design, cycles, *more)


def events(wavefront, field):
    return [
        (cycle, *place, getattr(cell, field))
        for cycle, frame in enumerate(wavefront.frames)
        for place, cell in frame.items()
        if getattr(cell, field) not in ((), None)
    ]


@pytest.mark.parametrize(("dataflow", "arithmetic"), [("ws", "int8"), ("os", "int8"), ("ws", "bf16"), ("os", "bf16")])
def test_one_tile_crosses_the_grid_on_the_diagonal(dataflow, arithmetic, rng):
    design = Design(arithmetic, 2, 3, dataflow, stages=2)
    a, b = rng.integers(-9, 9, (2, 2)), rng.integers(-9, 9, (2, 3))
    wavefront, slow = watch(a, b, design), design.pe_spec.sum_latency
    expected = {"a": [], "b": [], "sum": []}
    for m, n, k in np.ndindex(2, 3, 2):
        cycle, row = 2 + m + n + k * slow, k if dataflow == "ws" else m
        expected["a"].append((cycle, row, n, (a[m, k],)))
        expected["b"].append((cycle, row, n, (b[k, n],)))
        expected["sum"].append((cycle + design.stages, row, n, a[m, : k + 1] @ b[: k + 1, n]))
    assert {field: sorted(events(wavefront, field)) for field in expected} == {
        field: sorted(each) for field, each in expected.items()
    }


@pytest.mark.parametrize(
    ("design", "memory"),
    [
        (Design("int8", 2, 3, "ws", accumulator_depth=4), None),
        (Design("int8", 2, 3, "ws", stages=2), None),
        (Design("bf16", 2, 3, "os", stages=2), None),
        (Design("int8", 2, 2, "ws", top="accelerator", scratchpad=64, epilogue=False), Memory(2)),
        pytest.param(Design("int8", 2, 2, "os", top="accelerator", scratchpad=64), Memory(2), marks=pytest.mark.full),
    ],
)
def test_every_product_shows_once_and_padding_never(design, memory):
    a, b = np.arange(1, 26).reshape(5, 5), -np.arange(1, 36).reshape(5, 7)
    wavefront = watch(a, b, design, memory)
    seen = Counter(cell.a + cell.b for frame in wavefront.frames for cell in frame.values() if cell.a)
    assert seen == Counter((a[m, k], b[k, n]) for m, n, k in np.ndindex(5, 7, 5))
    partial_sums = np.cumsum(a[:, :, None] * b, axis=1)
    assert sorted(value for *_, value in events(wavefront, "sum")) == sorted(partial_sums.ravel())


def test_lanes_are_decoded_in_the_mode_of_the_job():
    wide, narrow = Arithmetic("int8", lanes=2), Arithmetic("int4", lanes=2)
    wavefront = watch([[1, -2]], [[-3], [4]], Design((wide, narrow), 1, 1), mode=narrow)
    assert [events(wavefront, field)[0][-1] for field in ("a", "b", "sum")] == [(1, -2), (-3, 4), -11]


@pytest.mark.parametrize("dataflow", ["ws", "os"])
def test_amaranths_simulator_shows_the_same(dataflow, rng):
    a, b, design = rng.integers(-9, 9, (3, 3)), rng.integers(-9, 9, (3, 4)), Design("int8", 2, 3, dataflow, stages=2)
    assert watch(a, b, design, None, "amaranth") == watch(a, b, design)


@pytest.mark.parametrize(
    ("side", "design", "cycles", "reason"),
    [
        (2, Design(top="mma"), 9, "MMA unit"),
        (33, Design(), 9, "too large"),
        (2, Design(rows=33, cols=32), 9, "too large"),
        (2, Design(), 2001, "too large"),
    ],
)
def test_what_cannot_be_shown_says_why(side, design, cycles, reason):
    with pytest.raises(NoWavefront, match=reason):
        watch(np.ones((side, side), int), np.ones((side, side), int), design, cycles=cycles)
