"""What several sections need: operands, checked runs, and medians."""

import os
import statistics
from unittest import mock

import numpy as np

import macgrid
from macgrid.sim.cores import THREADS

H100 = "h100-fp16-fp32"
one_thread = mock.patch.dict(os.environ, {THREADS: "1"})


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def checked(a, b, design):
    run = macgrid.matmul(a, b, design=design)
    assert run.d.tobytes() == macgrid.golden.matmul(a, b, arithmetic=design.arithmetic, sparse=design.sparse).tobytes()
    assert run.cycles == macgrid.golden.cycles(len(a), b.shape[1], len(b), design=design)
    return run


def median_of(rounds, measurements):
    """The median of each measurement. They take turns, so that a slow spell of the machine falls on all alike."""
    results = [{name: measure() for name, measure in measurements.items()} for _ in range(rounds)]
    return {name: statistics.median_low(each[name] for each in results) for name in measurements}


def headline(work, figure, unit):
    print(f"=> {work}: {figure:.2f} {unit}")
