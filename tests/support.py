"""What many tests need: hard operands, and ways to run them."""

from pathlib import Path

import numpy as np
import pytest

from macgrid.golden.product import product
from macgrid.sim.backends import find_backend
from macgrid.sim.bench.trace import TraceBench
from macgrid.sim.driver import run_jobs

ROOT = Path(__file__).parent.parent
SILICON = ROOT.parent / "shared/silicon"
needs_recordings = pytest.mark.skipif(not SILICON.is_dir(), reason="the GPU recordings are not in ../shared/silicon")


def trace(component, inputs, cycles, backend="jit"):
    """Apply one row of each input a cycle, and return the arrays of the outputs."""
    bench = TraceBench(component)
    arrays = bench.arrays(inputs, cycles)
    find_backend(backend)(bench).run(arrays)
    return {name: arrays[name] for name in bench.writes}


def run_and_check(jobs, design, backend="jit", **options):
    outcome = run_jobs(jobs, design, backend, **options)
    for operands, words in zip(jobs, outcome.words, strict=True):
        np.testing.assert_array_equal(words, product(operands), f"M, N, K = {operands.mnk} on {design}")
    return outcome


def assert_same_bits(got, expected):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), expected.view(f"u{got.itemsize}"))


def quick(cases, places):
    """For `parametrize`: the cases at these places run in `make test`, and the others in `make verify-full`."""
    spread = (case if type(case) is tuple else (case,) for case in cases)
    return [pytest.param(*case, marks=() if at in places else pytest.mark.full) for at, case in enumerate(spread)]


def changed(text, old, new):
    assert text.count(old) == 1, old
    return text.replace(old, new)
