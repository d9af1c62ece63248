"""TensorFlow Lite files, against the bits of TensorFlow Lite Micro."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import macgrid
from macgrid import CHIPS, Chip, Design, MacgridError
from macgrid.compiler import fixed_point
from macgrid.compiler.expressions import Input, evaluate
from tflite_models import SAME, VALID, Model, assert_like_micro, random_model, runtime, schema, with_every_layer

MLPERF_TINY = Path(__file__).parents[3] / "shared" / "tiny"
MOST_CYCLES = {"pretrainedResnet_quant": 300_000, "kws_ref_model": 120_000, "vww_96_int8": 400_000, "ad01_int8": 50_000}
TINY = CHIPS["tiny"]
WITH_FLOATS = replace(TINY, float_lanes=True)

full = pytest.mark.full
needs_mlperf_tiny = pytest.mark.skipif(not MLPERF_TINY.is_dir(), reason="needs the models of MLPerf Tiny")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.mark.parametrize(
    ("chip", "seeds"),
    [
        pytest.param(TINY, range(30), id="tiny"),
        pytest.param(replace(TINY, sram=4096), range(30, 40), id="little SRAM"),
        pytest.param(Chip(Design("int8", 16, 4), vector_lanes=8, sram=1 << 14), range(40, 50), id="16x4"),
        pytest.param(CHIPS["edge"], range(50, 60), id="bf16"),
        pytest.param(TINY, range(60, 500), id="many", marks=full),
    ],
)
def test_random_models_give_micros_bits(chip, seeds, path):
    for seed in seeds:
        assert_like_micro(random_model(seed, path), chip)


def test_a_network_of_every_kind_of_layer_gives_micros_bits_on_the_rtl(path):
    model = Model(2)
    first = model.conv(model.input(1, 13, 11, 3), 12, (3, 3), stride=(2, 1))
    second = model.conv(model.conv(first, 12, (3, 2), dilation=(2, 3), groups=None), 12, (1, 1))
    pooled = model.pool("AVERAGE_POOL_2D", model.binary("ADD", first, second), (3, 3), (2, 2))
    model.softmax(model.dense(model.pool("MAX_POOL_2D", pooled, (2, 2), padding=VALID), 10))
    result = assert_like_micro(model.save(path), inputs=2, backend="jit")
    assert all(len(np.unique(each)) > 4 for each in result.outputs)  # No layer is saturated.


@needs_mlperf_tiny
@pytest.mark.parametrize("name", MOST_CYCLES)
def test_mlperf_tiny_gives_micros_bits_in_few_cycles(name):
    assert assert_like_micro(MLPERF_TINY / f"{name}.tflite", backend="jit").cycles <= MOST_CYCLES[name]


@full
@needs_mlperf_tiny
@pytest.mark.parametrize("name", MOST_CYCLES)
def test_every_layer_of_mlperf_tiny_gives_micros_bits(name, path):
    assert_like_micro(with_every_layer(MLPERF_TINY / f"{name}.tflite", path), inputs=20, backend="jit")


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(("scale", "classes"), [(0.002, 70), (0.05, 2), (0.3, 37), (7, 1), (40, 5)])
def test_softmax_gives_micros_bits_at_any_scale(scale, classes, bits, path):
    model = Model()
    model.softmax(model.input(40, classes, scale=scale), bits=bits)
    assert_like_micro(model.save(path), inputs=2)


@pytest.mark.parametrize("count", [1, 2, 3, 6, 49, 64, 125, 3136, 65_537])
def test_an_average_rounds_ties_away_from_zero(count):
    near_ties = (np.arange(-128, 127)[:, None] * count + count // 2 + np.arange(-1, 2)).ravel().clip(-128 * count)
    quotient = fixed_point.divided(Input(0), *fixed_point.reciprocal_parts(count))
    ours = evaluate(quotient, {0: near_ties.astype(np.int32).view(np.uint32)}).view(np.int32)
    np.testing.assert_array_equal(ours, np.sign(near_ties) * ((np.abs(near_ties) + count // 2) // count))


@pytest.mark.parametrize("chip", ["tiny", "edge"])
def test_long_rows_are_summed_in_parts(chip, path):
    model = Model()
    model.dense(model.input(3, 9000), 20)
    model.conv(model.input(1, 4, 5, 700), 9, (3, 3))
    assert_like_micro(model.save(path), chip)


def test_round_scales_give_micros_ties(path):
    """There, the last bit of a multiplier shows."""
    model, scales = Model(), [0.05, 0.06, 0.1, 0.35, 0.7, 6 / 255]
    for first, second in itertools.permutations(scales, 2):
        x = model.input(100, 1, scale=first, zero_point=3)
        weights = model.tensor((8, 1), second, 0, data=[1, 2, 3, 5, -1, -3, 10, 25])
        model.operator("FULLY_CONNECTED", [x, weights], model.tensor((100, 8), second, 0), "FullyConnected")
        for name in ("RELU", "RELU6"):
            model.operator(name, [x], model.tensor((100, 1), second, -128))
    assert_like_micro(model.save(path))


@pytest.mark.parametrize(
    ("shape", "size", "dilation", "groups"),
    [
        ((25, 25, 160), (3, 3), (12, 12), 1),
        ((1, 2100, 64), (1, 3), (1, 1024), 1),
        ((14, 14, 200), (14, 14), (1, 1), None),
    ],
)
def test_a_window_may_cover_more_than_the_sram_holds(shape, size, dilation, groups, path):
    model = Model()
    model.conv(
        model.input(1, *shape),
        16 if groups else shape[-1],
        size,
        dilation=dilation,
        groups=groups,
        padding=SAME if groups else VALID,
    )
    result = assert_like_micro(model.save(path))
    assert not groups or result.cycles < 2.5 * result.counters["computing"]


def test_ports_get_names_of_their_own(path):
    model = Model()
    total = model.binary("ADD", model.input(1, 4), model.input(1, 4))
    for tensor in model.graph.tensors:
        tensor.name = None
    program = macgrid.compile(model.save(path, [total, total, model.constant(2)]), chip="tiny")
    assert [each.name for each in program.inputs + program.outputs] == [
        "input_0",
        "input_1",
        "output_0",
        "output_1",
        "t3",
    ]


def test_weights_keep_their_format(path):
    with pytest.raises(MacgridError, match="already quantised"):
        macgrid.compile(random_model(0, path), chip="edge", weights="int4")


def test_a_model_may_take_and_give_other_integers(path):
    model = Model()
    x = model.operator("QUANTIZE", [model.input(4, 9, kind="UINT8", zero_point=120)], model.tensor((4, 9)))
    model.operator("QUANTIZE", [model.dense(x, 5)], model.tensor((4, 5), kind="UINT8", zero_point=100))
    assert_like_micro(model.save(path), inputs=3)


def with_float_ports(path):
    model = Model()
    x = model.operator("QUANTIZE", [model.input(50, 9, kind="FLOAT32")], model.tensor((50, 9), 0.25, 3))
    model.operator("DEQUANTIZE", [model.dense(x, 5)], model.tensor((50, 5), kind="FLOAT32"))
    return model.save(path)


def test_float_ports_need_float_lanes(path):
    with pytest.raises(MacgridError, match="QUANTIZE that gives 't1': this chip's lanes have no floats"):
        macgrid.compile(with_float_ports(path), chip="tiny")
    x = (np.arange(450).reshape(50, 9) / 8 - 30).astype(np.float32)  # Every other one is a tie.
    micro = runtime.Interpreter.from_file(str(path))
    micro.set_input(x, 0)
    micro.invoke()
    ours = macgrid.compile(path, chip=WITH_FLOATS).run(x, backend="golden").outputs
    np.testing.assert_array_equal(ours[-1], micro.get_output(len(ours) - 1), strict=True)


def test_operators_that_only_compute_a_shape_are_left_out(path):
    model = Model()
    x = model.input(2, 6)
    shape = model.operator("SHAPE", [x], model.tensor([2], kind="INT32"))
    reshaped = model.alike("RESHAPE", [x, shape], (2, 6))
    given = np.arange(12, dtype=np.int8).reshape(2, 6)
    (ours,) = macgrid.compile(model.save(path, [reshaped]), chip="tiny").run(given, backend="golden").outputs
    np.testing.assert_array_equal(ours, given)


def test_every_unknown_operator_is_named(path):
    model = Model()
    x = model.input(1, 4)
    model.alike("COS", [model.alike("SVDF", [x], (1, 4))], (1, 4))
    with pytest.raises(MacgridError, match=r"lacks these operators of TensorFlow Lite: COS \(for 't2'\), SVDF"):
        macgrid.compile(model.save(path), chip="tiny")


def test_a_model_of_floats_is_told_to_be_quantised(path):
    model = Model()
    model.dense(model.input(1, 4, kind="FLOAT32"), 3)
    with pytest.raises(MacgridError, match="'t0' is float32, and not int8; quantise the whole model"):
        macgrid.compile(model.save(path), chip="tiny")


def test_weights_with_a_zero_point_are_refused(path):
    model = Model()
    model.dense(model.input(1, 4), 1)
    model.graph.tensors[1].quantization = schema.QuantizationParametersT(scale=[0.1], zeroPoint=[5])
    with pytest.raises(MacgridError, match="its weights have a zero point other than 0"):
        macgrid.compile(model.save(path), chip="tiny")


def test_a_damaged_file_compiles_or_gets_a_message(path):
    rng, whole = np.random.default_rng(0), random_model(4, path).read_bytes()
    for cut in (0, 7, len(whole) // 2):
        path.write_bytes(whole[:cut])
        with pytest.raises(MacgridError, match=r"model\.tflite"):
            macgrid.compile(path, chip="tiny")
    refused = 0
    for _ in range(100):
        octets = np.frombuffer(whole, np.uint8).copy()
        octets[rng.integers(len(whole), size=3)] = rng.integers(256, size=3)
        path.write_bytes(octets)
        try:
            macgrid.compile(path, chip="tiny")
        except MacgridError:
            refused += 1
    assert refused > 20
