"""The exception flags, against MPFR's and against cases from the standard."""

import gmpy2
import numpy as np
import pytest

from macgrid import Arithmetic
from macgrid.golden.codes import encode
from macgrid.golden.exceptions import FLAGS, Convention, exceptions
from macgrid.sim.testbench import stimulus

HALF = Arithmetic("fp16", output="fp16")
ROUNDINGS = {"nearest_even": gmpy2.RoundToNearest, "toward_zero": gmpy2.RoundToZero, "up": gmpy2.RoundUp}


def raised(a, b, c, arithmetic=HALF, **convention):
    words = [x if isinstance(x, int) else int(encode(np.array(x), HALF.a)) for x in (a, b, c)]
    a, b, c = (np.array([word], np.uint16) for word in words)
    flags = exceptions(a[:, None], b[:, None], c, arithmetic, Convention(**convention))[0]
    return {name for name, bit in FLAGS.items() if flags & bit}


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_finite_operands_against_mpfr(rounding):
    arithmetic = Arithmetic("fp16", output="fp16", rounding=rounding)
    dots = stimulus(arithmetic, 2000)
    values = np.column_stack([dots.values("a"), dots.values("b"), dots.values("c")])
    flags = exceptions(dots.a, dots.b, dots.c, arithmetic, Convention())
    seen = set()
    for row in np.flatnonzero(np.isfinite(values).all(axis=1)):
        operands = [gmpy2.mpfr(x, 53) for x in values[row]]
        bounded, unbounded = gmpy2.ieee(16), gmpy2.context(precision=11)
        bounded.round = unbounded.round = ROUNDINGS[rounding]
        bounded.fma(*operands)
        is_tiny = abs(unbounded.fma(*operands)) < 2.0**-14
        expected = {"inexact": bounded.inexact, "overflow": bounded.overflow, "underflow": bounded.inexact and is_tiny}
        assert flags[row] == sum(FLAGS[name] for name, is_set in expected.items() if is_set), dots.show(row)
        seen.add(int(flags[row]))
    assert seen == {0, 1, 3, 5}


def test_invalid_operations():
    signalling = 0x7C01
    assert raised(np.inf, 0.0, 1.0) == raised(np.inf, 1.0, -np.inf) == raised(1.0, 1.0, signalling) == {"invalid"}
    assert raised(np.nan, 0.0, np.inf) == raised(np.inf, 2.0, 1.0) == set()
    assert raised(np.inf, 0.0, np.nan) == {"invalid"}
    assert raised(np.inf, 0.0, np.nan, nan_hides_invalid=True) == set()


def test_tininess_before_and_after_rounding():
    a, b = (1 + 2.0**-10) * 2.0**-7, (1 - 2.0**-10) * 2.0**-7
    assert raised(a, b, 0.0) == {"inexact"}
    assert raised(a, b, 0.0, tininess="exact") == {"inexact", "underflow"}


def test_a_rounded_product_has_flags_of_its_own():
    unfused = Arithmetic("fp16", output="fp16", product="fp16")
    assert raised(256.0, 256.0, -32768.0) == set()
    assert raised(256.0, 256.0, -32768.0, unfused) == {"overflow", "inexact"}
    assert raised(256.0, 256.0, -np.inf, unfused) == {"overflow", "inexact", "invalid"}


def test_a_flushed_result_underflows_though_it_was_exact():
    flushing = Arithmetic("fp16", output="fp16", flush_results=True)
    assert raised(2.0**-8, 2.0**-8, 0.0) == set()
    assert raised(2.0**-8, 2.0**-8, 0.0, flushing) == {"underflow", "inexact"}
    assert raised(2.0**-8, 2.0**-8, 0.0, flushing, flush_is_inexact=False) == {"underflow"}
