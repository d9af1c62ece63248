"""Faults that users of other accelerators have met."""

import ml_dtypes
import numpy as np
import pytest

import macgrid
from macgrid import Design
from macgrid.verify.stimulus import random_product
from support import assert_same_bits, run_and_check

IEEE = ["fp16", "bf16", "tf32", "e4m3", "e5m2"]
FLOATS = [*IEEE, "v100-fp16-fp16"]
pytestmark = pytest.mark.parametrize("dataflow", ["ws", "os"])


@pytest.fixture
def result(dataflow):
    return lambda name, *operands: macgrid.matmul(*operands, design=Design(name, 4, 4, dataflow)).d


def test_partial_sums_are_wide_enough(result):
    assert (result("int8", np.full((3, 32), -128), np.full((32, 3), -128)) == 524_288).all()


def test_a_float_result_keeps_its_width(result):
    operand = np.full((4, 4), 0x3F99, np.uint16).view(ml_dtypes.bfloat16)
    assert (result("bf16", operand, operand) == 5.715087890625).all()


@pytest.mark.parametrize("name", FLOATS)
def test_float_bits_are_not_taken_for_integers(result, name):
    assert result(name, [[1.5]], [[-2.0]]) == -3


@pytest.mark.parametrize("name", ["int8", "uint8", "int4", *FLOATS])
def test_a_ramp_times_the_identity(result, name):
    ramp = np.arange(7 * 9).reshape(7, 9) % (8 if name in ("int4", "e4m3", "e5m2") else 100)
    assert (result(name, ramp, np.eye(9, dtype=int)) == ramp).all()


@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (1, 7), (5, 3), (32, 32)])
@pytest.mark.parametrize("name", ["int8", "bf16"])
def test_odd_sizes_and_edge_tiles(rng, dataflow, name, rows, cols):
    design = Design(name, rows, cols, dataflow)
    assert run_and_check([random_product(rng, design.arithmetic, 17, 40, 37)], design).words[0].shape == (17, 40)


@pytest.mark.parametrize("name", IEEE)
def test_padding_keeps_minus_zero(result, name):
    minus_zero = np.full((2, 2), -0.0, np.float32)
    assert_same_bits(result(name, np.full((2, 5), -0.0), np.ones((5, 2)), minus_zero), minus_zero)
