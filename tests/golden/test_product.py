import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rational
from macgrid import Arithmetic, golden
from macgrid.golden.product import dots
from macgrid.spec.arithmetic import ROUNDINGS
from macgrid.spec.presets import PRESETS
from macgrid.verify.stimulus import random_dots


@pytest.mark.parametrize(("name", "low", "high"), [("int8", -128, 128), ("uint8", 0, 256)])
def test_integers_equal_numpy_and_wrap(rng, name, low, high):
    a, b = rng.integers(low, high, (70, 90)), rng.integers(low, high, (90, 600))
    c = rng.choice([-(2**31), 0, 2**31 - 1], (70, 600))
    d = golden.matmul(a, b, c, arithmetic=name)
    assert d.dtype == np.int32
    np.testing.assert_array_equal(d, (a @ b + c).astype(np.int32))


@pytest.mark.parametrize(("name", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_floats_lie_within_the_textbook_bound(rng, name, dtype):
    k = 300
    a, b = (rng.normal(size=shape).astype(dtype) for shape in ((70, k), (k, 600)))
    d = golden.matmul(a, b, arithmetic=name)
    a, b, unit = a.astype(np.float64), b.astype(np.float64), 2.0**-24
    assert d.dtype == np.float32
    assert (np.abs(d - a @ b) <= k * unit / (1 - k * unit) * (np.abs(a) @ np.abs(b))).all()


@pytest.mark.parametrize("name", ["fp16", "bf16"])
@given(
    terms=st.lists(st.tuples(st.integers(0, 0xFFFF), st.integers(0, 0xFFFF)), min_size=1, max_size=4),
    c=st.integers(0, 2**32 - 1),
)
def test_any_chain_equals_rational_arithmetic(name, terms, c):
    expected = c
    for a, b in terms:
        expected = rational.fma(a, b, expected, PRESETS[name])
    a, b = np.array(terms).T[:, None]
    assert dots(a, b, np.array([c]), PRESETS[name])[0] == expected


@pytest.mark.parametrize(
    "arithmetic",
    [PRESETS["fp16"], PRESETS["bf16"], Arithmetic("fp32"), Arithmetic("bf16", "e4m3", output="fp16")]
    + [Arithmetic("fp16", output="fp16", rounding=rounding) for rounding in ROUNDINGS],
)
def test_hard_cases_equal_rational_arithmetic(rng, arithmetic):
    a, b, c = random_dots(rng, arithmetic, 1500).words.values()
    expected = [rational.fma(*words, arithmetic) for words in zip(a[:, 0], b[:, 0], c, strict=True)]
    assert dots(a, b, c, arithmetic).tolist() == expected
    # Alone, most take the float32 short cut, which one extreme operand turns off for all.
    assert [dots(a[i, None], b[i, None], c[i, None], arithmetic)[0] for i in range(300)] == expected[:300]
