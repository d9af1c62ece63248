import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings

import rational
from macgrid import PRESETS, MacgridError, golden
from macgrid.golden.codes import decode
from macgrid.golden.operands import prepare
from macgrid.golden.product import dots
from macgrid.verify.stimulus import random_dots
from strategies import arithmetics

E8M0, E4M3, E2M1 = ml_dtypes.float8_e8m0fnu, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
TINY = 2.0**-12


def check(arithmetic, count):
    rng = np.random.default_rng(1)
    a, b, c, *scales = random_dots(rng, arithmetic, count).words.values()
    block = {"fused": rational.block, "unfused": rational.unfused, "late": rational.late}[arithmetic.kind]
    expected = [block(a[i], b[i], c[i], arithmetic, *(s[i] for s in scales if s is not None)) for i in range(count)]
    assert dots(a, b, c, arithmetic, *scales).tolist() == expected


@pytest.mark.parametrize(
    "name",
    [
        "v100-fp16-fp16",
        "a100-tf32-fp32",
        "h100-bf16-fp32",
        "ada-e4m3-fp32",
        "b200-mxe4m3-fp32",
        "b200-nvfp4-fp32",
        "cdna2-bf16-fp32",
        "cdna3-bf16-fp32",
        "cdna3-e5m2fnuz-fp32",
    ],
)
def test_presets_equal_rational_arithmetic(name):
    check(PRESETS[name], 400)


@settings(max_examples=90)
@given(arithmetics(["fused", "scaled", "grouped", "unfused", "late"]))
def test_any_block_equals_rational_arithmetic(arithmetic):
    check(arithmetic, 80)


@pytest.mark.parametrize(
    ("c", "a", "b", "words"),
    [
        (1, [TINY] * 4, [TINY / 2] * 4, [0x3F800000, 0x3F800000, 0x3F800001]),
        (1, [TINY], [-TINY], [0x3F800000, 0x3F7FFFFF, 0x3F7FFFFF]),
        (0, [1.5] + [TINY] * 4, [1.5] + [TINY] * 4, [0x40100000, 0x40100001, 0x40100001]),
        (0, [2.25] + [TINY] * 4, [1] + [TINY] * 4, [0x40100000, 0x40100000, 0x40100001]),
    ],
)
def test_worked_examples_tell_the_generations_apart(c, a, b, words):
    results = [
        golden.matmul([a], np.transpose([b]), c, arithmetic=f"{gpu}-fp16-fp32") for gpu in ("v100", "a100", "h100")
    ]
    assert [d.view(np.uint32).item() for d in results] == words


def test_via_fp16_is_two_fp16_blocks_and_an_addition(rng):
    a, b = rng.normal(size=(2, 32, 32)).astype(E4M3)
    c, total = rng.normal(size=(32, 32)).astype(np.float16), None
    for half in (np.arange(32) % 4 < 2, np.arange(32) % 4 >= 2):
        total = golden.matmul(a[:, half], b[half], total, arithmetic="h100-fp16-fp16")
    np.testing.assert_array_equal(golden.matmul(a, b, c, arithmetic="h100-e4m3-fp16-viafp16"), total + c)


def test_saturation_acts_once_a_block():
    a, top = np.zeros((2, 64), int), 2**31 - 1
    a[0, :2], a[1, 31:33] = [9, -5], [9, -5]
    assert golden.matmul(a, np.ones((64, 1), int), top, arithmetic="int8x32-sat").ravel().tolist() == [top, top - 5]


def test_tf32_drops_the_low_bits_of_float32_and_rounds_float64():
    almost = 1 + 2.0**-10 - 2.0**-20
    assert golden.matmul(np.float32([[almost]]), [[1]], arithmetic="tf32") == 1
    assert golden.matmul(np.float64([[almost]]), [[1]], arithmetic="tf32") == 1 + 2.0**-10


@pytest.mark.parametrize(
    ("quantize", "scales", "top"), [(None, [1, 2**-127, 2**-5], 6), ("ceil", [2, 2**-127, 2**-5], 4)]
)
def test_microscaling(quantize, scales, top):
    arithmetic, a = PRESETS["b200-mxfp4-fp32"], np.zeros((1, 65))
    a[0, :2], a[0, 64] = [7.5, -2], 0.125
    operands = prepare(a, a.T, None, arithmetic, quantize)
    assert decode(operands.a_scale, arithmetic.scale).tolist() == [scales]
    assert decode(operands.a, arithmetic.a)[0, [0, 1, 64]].tolist() == [top, -2 / scales[0], 4]
    assert (operands.b_scale == operands.a_scale.T).all() and operands.unit is None


def test_nvfp4_has_a_scale_per_tensor_and_c_is_in_real_units():
    arithmetic, a = PRESETS["b200-nvfp4-fp32"], np.zeros((1, 17))
    a[0, :2], a[0, 16] = [2 * 6 * 448, 896], 12
    operands = prepare(a, np.ones((17, 1), E2M1), 8.0, arithmetic)
    assert decode(operands.a_scale, arithmetic.scale).tolist() == [[448, 1]]
    assert decode(operands.a, arithmetic.a)[0, [0, 1, 16]].tolist() == [6, 1, 6]
    assert (operands.unit, decode(operands.c, arithmetic.output)) == (2, 4)


@pytest.mark.parametrize(
    ("name", "scale", "message"),
    [
        ("b200-mxfp4-fp32", np.ones((1, 1), E8M0), r"needs \(1, 2\)"),
        ("b200-mxfp4-fp32", np.full((1, 2), 127, np.uint8), "values or raw bytes"),
        ("b200-mxfp4-fp32", np.zeros((1, 2)), "no e8m0 scale"),
        ("b200-nvfp4-fp32", -np.ones((1, 3)), "no e4m3 scale"),
        ("fp16", np.ones((1, 2)), "takes no block scales"),
    ],
)
def test_bad_scales_name_the_cause(name, scale, message):
    with pytest.raises(MacgridError, match=message):
        golden.matmul(np.ones((1, 40)), np.ones((40, 1)), arithmetic=name, a_scale=scale)
