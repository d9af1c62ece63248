"""The host's memory follows the job's bytes, and cutting the work into pieces changes no bit."""

import tracemalloc

import numpy as np
import pytest

from macgrid import Design, Epilogue, golden, matmul
from macgrid.cli.matmul_result import comparison
from macgrid.golden.codes import PIECE_SIZE
from macgrid.golden.operands import prepare
from macgrid.golden.product import dots, product
from macgrid.spec.presets import PRESETS

WORKSPACE = 6 << 20
"""Bytes for the pieces in progress, whatever the job."""


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("flags", "shape", "bytes_each"),
    [
        ("", "1024x1024x1", 12),
        ("--c random:1x1024 --out d.npy", "1024x1024x1", 12),
        ("--dataflow os", "1024x1024x1", 12),
        ("--top mma", "1024x1024x1", 12),
        ("--top accelerator", "1024x1024x1", 12),
        ("--arithmetic bf16", "1024x1024x1", 12),
        ("", "1024x1x1024", 4),
        ("", "1x1x1000000", 26),  # A word of the streams has at least 8 bytes, and B has 4 columns.
    ],
)
def test_the_command_s_memory_follows_its_largest_matrix(cli, flags, shape, bytes_each):
    def run(size):
        assert cli(f"matmul --random {size} --array 4x4 {flags}")[0] == 0

    run("1x1024x1")  # Builds the simulator.
    m, n, k = map(int, shape.split("x"))
    assert peak_bytes(lambda: run(shape)) < bytes_each * max(m * n, m * k, k * n) + WORKSPACE


@pytest.mark.filterwarnings("ignore::macgrid.MacgridWarning")
@pytest.mark.parametrize("name", ["int8", "uint8", "h100-e4m3-fp16", "b200-nvfp4-fp32"])
@pytest.mark.parametrize("shape", [(1024, 1024, 1), (1024, 1, 1024), (1, 1, 1 << 20)])
def test_quantising_widens_no_whole_matrix(rng, name, shape):
    m, n, k = shape
    a, b, c = (rng.standard_normal(size, np.float32) for size in ((m, k), (k, n), n))
    quantize = "channel" if PRESETS[name].is_narrow_float else None
    assert peak_bytes(lambda: prepare(a, b, c, PRESETS[name], quantize)) < (4 << 20) + WORKSPACE


@pytest.mark.parametrize("name", ["int8x32-sat", "bf16", "h100-e4m3-fp16-viafp16", "b200-nvfp4-fp32"])
def test_the_golden_model_carries_sums_from_one_span_of_k_to_the_next(rng, name):
    operands = prepare(rng.normal(size=(1, 300)), rng.normal(size=(300, 2000)), 1.0, PRESETS[name])
    a, a_scale = (None if x is None else x.repeat(2000, axis=0) for x in (operands.a, operands.a_scale))
    b_scale = None if operands.b_scale is None else operands.b_scale.T
    whole = dots(a, operands.b.T, operands.c[0], operands.arithmetic, a_scale, b_scale)
    np.testing.assert_array_equal(product(operands)[0], whole)


def test_a_sparse_product_spans_k_too(rng):
    a = rng.integers(-9, 9, (2, 301)) * np.resize([1, 0, 0, 1, 0, 1, 1, 0], 301)
    b = rng.integers(-9, 9, (301, 3000))
    np.testing.assert_array_equal(golden.matmul(a, b, arithmetic="int8", sparse=True), a @ b)


@pytest.mark.parametrize("options", [{}, {"dataflow": "os"}, {"top": "mma"}, {"top": "accelerator"}])
@pytest.mark.parametrize("shape", [(301, 403, 3), (2, PIECE_SIZE + 3, 1), (301, 2, 403)])
def test_streams_and_images_of_several_pieces(rng, options, shape):
    m, n, k = shape
    a, b, c = (rng.integers(-8, 8, size) for size in ((m, k), (k, n), (m, n)))
    np.testing.assert_array_equal(matmul(a, b, c, design=Design("int4", 3, 2, **options)).d, a @ b + c)


def test_each_column_keeps_its_multiplier(rng):
    b, multipliers = rng.integers(-9, 9, (1, PIECE_SIZE)), rng.integers(1, 9, PIECE_SIZE)
    after = Epilogue(output="int8", multiplier=multipliers.astype(float), a_zero_point=1)
    d = golden.matmul([[2], [0]], b, arithmetic="int8", epilogue=after)
    np.testing.assert_array_equal(d, [[1], [-1]] * b * multipliers)


def test_mismatches_are_found_in_any_piece():
    words = np.zeros((3, PIECE_SIZE + 9), np.uint32)
    expected = words.copy()
    expected[1:, -2] = 1
    found = comparison(words, expected, PRESETS["int8"].output)
    first = found["first_mismatch"]
    assert (found["mismatches"], first["row"], first["col"]) == (2, 1, PIECE_SIZE + 7)
