"""Properties that every quantiser has, on seeded random operands."""

import hashlib
import warnings

import ml_dtypes
import numpy as np
import pytest

import macgrid
from macgrid import Arithmetic, MacgridWarning
from macgrid.cli.matmul_result import error_fields
from macgrid.golden.operands import prepare
from macgrid.golden.product import product
from macgrid.spec.presets import find_arithmetic
from macgrid.study.accuracy import relative_error

MX_INTO_FP16 = Arithmetic("e4m3", output="fp16", lanes=32, kept_bits=25, scale="e8m0", scale_block=32)
UNBLOCKED = {
    "int8": "int8",
    "uint8": "uint8",
    "int4": "int4",
    "int24": Arithmetic("int24"),
    "int8-int16": Arithmetic("int8", output="int16"),
    "uint16-sat": Arithmetic("uint16", lanes=4, saturate=True),
    "e4m3-fp32": "e4m3",
    "e4m3-fp16": "h100-e4m3-fp16",
    "e5m2-fp16": "b200-e5m2-fp16",
    "e2m3-fp16": "b200-e2m3-fp16",
    "e2m1-fp16": "b200-e2m1-fp16",
}
BY_LINE = {f"{name}-channel": (arithmetic, "channel") for name, arithmetic in UNBLOCKED.items()} | {
    "mxfp8": ("b200-mxe4m3-fp32", None),
    "mxfp8-fp16": (MX_INTO_FP16, None),
    "mxfp4-ceil": ("b200-mxfp4-fp32", "ceil"),
    "nvfp4": ("b200-nvfp4-fp32", None),
}
EVERY = BY_LINE | {f"{name}-tensor": (arithmetic, "tensor") for name, arithmetic in UNBLOCKED.items()}
by_line = pytest.mark.parametrize("scheme", BY_LINE.values(), ids=BY_LINE)
every = pytest.mark.parametrize("scheme", EVERY.values(), ids=EVERY)
pytestmark = pytest.mark.filterwarnings("ignore::macgrid.MacgridWarning")


def multiply(a, b, c, scheme):
    arithmetic, quantize = scheme
    operands = prepare(a, b, c, find_arithmetic(arithmetic), quantize)
    return operands.values(product(operands))


def error(values, exact):
    peak = np.abs(exact).max()
    return np.linalg.norm((values.astype(np.float64) - exact) / peak) / np.linalg.norm(exact / peak)


def normal_operands(rng, k=32):
    return rng.normal(size=(8, k)), rng.normal(size=(k, 8))


def biases(rng, shape):
    return rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)


def allowance(a, b, scheme):
    """Somewhat more than the error of healthy operands."""
    return 1.5 * error(multiply(a, b, None, scheme), a @ b) + 1e-3


@every
@pytest.mark.parametrize("dead", ["column", "row", "both"])
@pytest.mark.parametrize("size", [0, 1e-7, 1e-45, 1e-300])
def test_dead_lines_keep_their_bias_and_harm_no_other(rng, scheme, dead, size):
    a, b = normal_operands(rng)
    allowed = allowance(a, b, scheme)
    rows, cols = np.ones(8, bool), np.ones(8, bool)
    rows[2], cols[5] = dead == "column", dead == "row"
    a[~rows] *= size
    b[:, ~cols] *= size
    healthy = np.outer(rows, cols)
    for c in (biases(rng, 8), biases(rng, (8, 1)), biases(rng, (8, 8)), np.where(healthy, 0, biases(rng, (8, 8)))):
        values, exact = multiply(a, b, c, scheme), a @ b + c
        assert error(values[healthy], exact[healthy]) < allowed
        np.testing.assert_allclose(values[~healthy], exact[~healthy], rtol=0.02)


@every
@pytest.mark.parametrize(("size", "bias"), [(1e-30, 1e-4), (0, 1e-2), (1e-30, 1e6)])
def test_one_dead_column_s_bias_survives_beside_a_dead_row(rng, scheme, size, bias):
    a, b = normal_operands(rng)
    a[0] *= size
    b[:, 7] *= size
    c = np.eye(8)[7] * bias
    values = multiply(a, b, c, scheme)
    np.testing.assert_allclose(values[:, 7], bias, rtol=0.02)
    assert error(values[1:, :7], (a @ b)[1:, :7]) < allowance(a[1:], b[:, :7], scheme)


@every
def test_a_bias_survives_however_small_the_products(rng, scheme):
    for _ in range(12):
        a, b = (x * 10.0 ** rng.integers(-300, -5) * rng.choice([0, 1, 1, 1]) for x in normal_operands(rng))
        c = biases(rng, 8) * 10.0 ** rng.integers(-3, 300)
        np.testing.assert_allclose(multiply(a, b, c, scheme), np.broadcast_to(c, (8, 8)), rtol=0.01)


@every
def test_a_huge_bias_harms_no_other_column(rng, scheme):
    a, b = normal_operands(rng)
    c = np.eye(8)[3] * 1e60
    values = multiply(a, b, c, scheme)
    np.testing.assert_allclose(values[:, 3], 1e60, rtol=0.01)
    assert error(values[:, 4:], (a @ b)[:, 4:]) < allowance(a, b, scheme)


@by_line
@pytest.mark.parametrize("decades", [3, 10, 140])
def test_each_line_has_a_scale_of_its_own(rng, scheme, decades):
    a, b = normal_operands(rng)
    row_sizes, col_sizes = (10.0 ** rng.uniform(-decades, decades, shape) for shape in ((8, 1), (1, 8)))
    values = multiply(a * row_sizes, b * col_sizes, None, scheme)
    assert error(values / row_sizes / col_sizes, a @ b) < allowance(a, b, scheme)


@every
@pytest.mark.parametrize(
    "sizes", [(1e300, 1e-300), (1e-300, 1e300), (1e-200, 1e-100), (1e200, 1e100), (3e307, 1e-9), (1e-315, 1e300)]
)
def test_magnitudes_do_not_matter(rng, scheme, sizes):
    a, b = normal_operands(rng)
    for c in (np.zeros(8), biases(rng, 8)):
        size = sizes[0] * sizes[1]
        values = multiply(a * sizes[0], b * sizes[1], c * size, scheme)
        assert error(values / size, a @ b + c) < allowance(a, b, scheme)


@every
def test_results_beyond_float64_are_named(scheme):
    with pytest.warns(MacgridWarning, match="1 of the results overflow float64"):
        assert multiply([[1e300]], [[-1e300]], None, scheme) == -np.inf
    assert multiply([[1e-300]], [[1e-300]], None, scheme) == 0


@pytest.mark.parametrize("quantize", ["channel", "tensor"])
@pytest.mark.parametrize(("k", "output"), [(8, "int32"), (4096, "int32"), (256, "int16")])
@pytest.mark.parametrize("kinds", ["int{0} int{0}", "uint{0} uint{0}", "int8 uint{0}", "int{0} int10"])
def test_wider_integers_are_never_worse(rng, quantize, k, output, kinds):
    a, b = rng.normal(size=(24, k)), rng.normal(size=(k, 24))
    best = np.inf
    for bits in (4, 8, 12, 16, 20, 24):
        arithmetic = Arithmetic(*kinds.format(bits).split(), output=output)
        found = error(multiply(a, b, None, (arithmetic, quantize)), a @ b)
        assert found < 1.15 * best  # Other roundings of the same size differ by chance.
        best = min(best, found)


def test_sums_do_not_wrap_where_rounding_raises_them():
    for k in range(8000, 30000, 2000):  # Each element is then one or two steps.
        values = multiply(np.ones((1, k)), np.ones((k, 1)), None, (Arithmetic("int8", output="int16"), None))
        assert 0.4 * k < values.item() < 2 * k


def test_a_native_operand_leaves_the_other_less_range():
    b = np.full((32, 1), 448, ml_dtypes.float8_e4m3fn)
    assert multiply(np.ones((1, 32)), b, None, ("h100-e4m3-fp16", "channel")) == 32 * 448


@pytest.mark.parametrize(("arithmetic", "dtype"), [("int8", np.int8), ("h100-e4m3-fp16", ml_dtypes.float8_e4m3fn)])
def test_a_pruned_column_of_given_weights_keeps_its_bias(rng, arithmetic, dtype):
    a, b = rng.normal(size=(8, 32)), rng.integers(-8, 8, (32, 4)) * [1, 1, 1, 0]
    values = multiply(a, b.astype(dtype), [0, 0, 0, 1e12], (arithmetic, "channel"))
    np.testing.assert_allclose(values[:, 3], 1e12, rtol=0.01)
    assert error(values[:, :3], a @ b[:, :3]) < 0.05


@pytest.mark.parametrize("scheme", [("int8", "channel"), ("h100-e4m3-fp16", "channel"), ("b200-nvfp4-fp32", None)])
def test_what_no_scales_can_keep_is_named(rng, scheme):
    a, b = normal_operands(rng)
    c = np.zeros((8, 8))
    c[1, 2] = 1e60
    with pytest.warns(MacgridWarning, match=r"(row 1 of A|column 2 of B) \(1 such in all\)"):
        assert multiply(a, b, c, scheme)[1, 2] == pytest.approx(1e60, rel=0.01)


@pytest.mark.parametrize("scheme", [("int8", "channel"), ("h100-e4m3-fp16", "channel")])
def test_a_lost_c_is_named(scheme):
    with pytest.warns(MacgridWarning, match="of the values in C lose precision"):
        multiply(np.zeros((2, 1)), np.zeros((1, 2)), [[1, 1e-30], [1e-30, 1]], scheme)


@pytest.mark.parametrize("name", ["int8", "h100-e4m3-fp16", "b200-mxfp4-fp32", "b200-nvfp4-fp32"])
def test_a_dead_column_with_a_bias_needs_no_warning(rng, name):
    a, b = normal_operands(rng)
    b[:, 0] *= 1e-50
    with warnings.catch_warnings(action="error"):
        multiply(a, b, biases(rng, 8), (name, None if name.endswith("fp32") else "channel"))


@pytest.mark.parametrize(
    ("name", "quantize", "digest"),
    [
        ("int8", "channel", "65c23db40159"),
        ("uint8", "tensor", "e847235e2c09"),
        ("h100-e4m3-fp16", "channel", "fc983b258cd9"),
        ("e5m2", "tensor", "6098b2a81916"),
        ("b200-mxfp4-fp32", "floor", "2279b839ae1e"),
        ("b200-nvfp4-fp32", None, "fb66403d6900"),
    ],
)
def test_healthy_operands_keep_their_bits(name, quantize, digest):
    a, b, c = (np.arange(1.0, 1 + 48 * 48).reshape(48, 48) ** 2 * step % 101 / 13 - 3.7 for step in (3, 5, 7))
    d = macgrid.golden.matmul(a, b, c[0], arithmetic=name, quantize=quantize)
    assert hashlib.sha256(d.tobytes()).hexdigest()[:12] == digest


def test_run_values_of_extreme_operands():
    run = macgrid.matmul([[1e300] * 3], [[1e-300]] * 3, design=macgrid.Design("int8", 1, 1))
    assert run.values == pytest.approx(3)


@pytest.mark.parametrize("size", [1e-300, 1.0, 1e307])
def test_error_figures_do_not_depend_on_magnitude(size):
    exact = np.full((300, 300), size)
    assert relative_error(1.25 * exact, exact) == pytest.approx(0.25)
    figures = error_fields(exact[:, :1], np.ones((1, 300)), None, None, 1.25 * exact)
    assert figures == pytest.approx({"max_error": 0.25 * size, "relative_error": 0.25}, abs=0, rel=1e-9)
