"""The errors that docs/lanes.md states, against MPFR."""

import math
import re

import gmpy2
import numpy as np
import pytest

from macgrid.compiler import functions
from macgrid.compiler.expressions import Constant, Input, apply, evaluate, steps_of
from macgrid.spec.lanes import Operation
from support import ROOT

X = Input("x")
LARGEST = float(np.finfo(np.float32).max)

# The expression, and MPFR's function.
FUNCTIONS = {
    "EXP2": (apply(Operation.EXP2, X), gmpy2.exp2),
    "LOG2": (apply(Operation.LOG2, X), gmpy2.log2),
    "RECIPROCAL": (apply(Operation.RECIPROCAL, X), lambda x: 1 / x),
    "RSQRT": (apply(Operation.RSQRT, X), lambda x: 1 / gmpy2.sqrt(x)),
    "sqrt": (functions.sqrt(X), gmpy2.sqrt),
    "exp": (functions.exp(X), gmpy2.exp),
    "log": (functions.log(X), gmpy2.log),
    "sigmoid": (functions.sigmoid(X), lambda x: 1 / (1 + gmpy2.exp(-x))),
    "tanh": (functions.tanh(X), gmpy2.tanh),
    "erf": (functions.erf(X), gmpy2.erf),
    "sin": (functions.sin(X), gmpy2.sin),
    "cos": (functions.cos(X), gmpy2.cos),
}
ROW = r"\| `(\w+)` \| (\d+) \| ([\d.]+) \| (?:2\^(-\d+))? ?\|"


def stated(name):
    """The operations, the error in units of the last place, and any absolute error that is allowed besides."""
    rows = {row[0]: row[1:] for row in re.findall(ROW, (ROOT / "docs/lanes.md").read_text())}
    operations, units, exponent = rows[name]
    return int(operations), float(units), 2.0 ** int(exponent) if exponent else 0


def run(name, x):
    return evaluate(FUNCTIONS[name][0], {"x": x.view(np.uint32)}).view(np.float32).astype(np.float64)


def exact(name, x):
    with gmpy2.context(precision=53):
        return np.array([float(FUNCTIONS[name][1](gmpy2.mpfr(each))) for each in x.tolist()])


def arguments(rng, name, count):
    """Any word; numbers of ordinary sizes; numbers near 1; and those nearest to multiples of π/2."""
    parts = [
        rng.integers(0, 1 << 32, count, np.uint32).view(np.float32),
        rng.normal(size=count) * 2.0 ** rng.integers(-6, 8, count),
        1 + rng.normal(size=count) * 2.0 ** rng.integers(-24, 0, count),
        rng.integers(0, 2 ** rng.integers(1, 20, count)) * math.pi / 2,
    ]
    x = np.concatenate([part[np.isfinite(part)].astype(np.float32) for part in parts])
    return x[np.abs(x) <= functions.LARGEST_ANGLE] if name in ("sin", "cos") else x


def errors(name, x, floor):
    """In units of the last place of the exact result. Inf stands for the first number beyond the range."""
    got, expected = run(name, x), exact(name, x)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    got, expected = (each[~np.isnan(expected)].clip(-(2.0**128), 2.0**128) for each in (got, expected))
    unit = np.ldexp(1.0, np.maximum(np.frexp(np.maximum(np.abs(expected), 2.0**-149))[1] - 24, -149))
    return np.maximum(np.abs(got - expected) - floor, 0) / unit


@pytest.mark.parametrize("count", [4000, pytest.param(250_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_stated_error_holds(rng, name, count):
    operations, units, floor = stated(name)
    assert len(steps_of(FUNCTIONS[name][0])) == operations
    assert units / 3 < errors(name, arguments(rng, name, count), floor).max() <= units


@pytest.mark.parametrize("name", FUNCTIONS)
def test_zeros_infinities_and_nan_give_mpfrs_results(name):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], np.float32)
    got, expected = run(name, x), exact(name, x)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))


def test_powers_of_two_are_exact():
    powers = np.arange(-126, 127, 2, dtype=np.float32)
    x = np.exp2(powers)
    np.testing.assert_array_equal(run("EXP2", powers), x)
    for name, expected in (("LOG2", powers), ("RECIPROCAL", 1 / x), ("sqrt", np.exp2(powers / 2))):
        np.testing.assert_array_equal(run(name, x), expected)


def test_an_angle_too_large_to_reduce_gives_nan():
    assert np.isnan(run("sin", np.array([2 * functions.LARGEST_ANGLE, -LARGEST], np.float32))).all()


def test_constants_fold_to_what_a_lane_gives():
    assert functions.tanh(0.7) == Constant(int(evaluate(FUNCTIONS["tanh"][0], {"x": np.float32(0.7).view(np.uint32)})))
