"""ONNX models against ONNX Runtime, and what the front end says to bad ones."""

import numpy as np
import onnx
import pytest
from onnx import helper

import macgrid
from macgrid import Chip, Design, MacgridError
from onnx_models import (
    BF16,
    EXACT,
    INT8,
    assert_like_runtime,
    normal,
    quantized,
    residual_network,
    runtime_outputs,
    saved,
)

ENCODER = """encoder (int64[batch, tokens] ids, int64[batch, tokens] mask) => (float[batch, tokens, 16] y) {
    x = Gather(table, ids)
    sizes = Shape(ids)
    heads = Concat<axis = 0>(sizes, two_of_eight)
    qkv = MatMul(x, w)
    flat_q, flat_k, flat_v = Split<axis = 2>(qkv)
    q0 = Reshape(flat_q, heads)
    k0 = Reshape(flat_k, heads)
    v0 = Reshape(flat_v, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(q0)
    k = Transpose<perm = [0, 2, 3, 1]>(k0)
    v = Transpose<perm = [0, 2, 1, 3]>(v0)
    scores = MatMul(q, k)
    wide = Unsqueeze(mask, middle)
    is_seen = Cast<to = 9>(wide)
    bias = Where(is_seen, zero, hidden)
    logits = Add(scores, bias)
    weights = Softmax(logits)
    mixed = MatMul(weights, v)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    shape = Shape(x)
    merged = Reshape(back, shape)
    total = Add(merged, x)
    y = LayerNormalization(total, gain)
}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def encoder(path, rng):
    settings = {"two_of_eight": [2, 8], "middle": [1, 2], "zero": np.float32(0), "hidden": np.float32(-1e30)}
    weights = {"table": normal(rng, 30, 16), "w": normal(rng, 16, 48, deviation=0.2), "gain": normal(rng, 16)}
    return saved(path, ENCODER, **settings, **weights)


def test_an_encoder_takes_its_shapes_from_the_examples_and_fuses_attention(encoder, rng):
    ids, mask = rng.integers(-30, 30, (2, 5)), np.array([[1] * 5, [1, 1, 1, 0, 0]])
    program = assert_like_runtime(encoder, ids, mask)
    assert [(each.name, each.shape) for each in program.outputs] == [("y", (2, 5, 16))]
    assert "attention" in {part.kind for part in program._machine.executables[0].entries["program"].parts}
    by_name = program.run({"mask": mask, "ids": ids}, backend="golden")
    np.testing.assert_array_equal(by_name.outputs, program.run(ids, mask, backend="golden").outputs)


def test_a_convolutional_network(path, rng):
    assert_like_runtime(residual_network(path, rng), normal(rng, 1, 3, 12, 12))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax<axis = 1>(x)"),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (10, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 0], mode = "reflect">(x)'),
        (10, "y = Clip<min = -0.5>(x)"),
        (10, 'y = Resize<mode = "linear">(x, scales)'),
        (11, "y = ReduceL2<axes = [1, -1], keepdims = 0>(x)"),
        (11, 'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)'),
        (11, "y = HardSigmoid<alpha = 0.3>(x)"),
        (17, 'y = ConvTranspose<strides = [2, 3], auto_pad = "SAME_LOWER", group = 2>(x, w)'),
        (
            17,
            "c = Conv<pads = [0, 1, 2, 0], group = 2>(x, w) y = BatchNormalization(c, scales, scales, scales, scales)",
        ),
        (11, "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)"),
        (17, "y = LRN<size = 3>(x)"),
        (17, 'y = Einsum<equation = "...ij,...kj->...ki">(x, x)'),
    ],
)
def test_an_operator_as_its_opset_defines_it(path, rng, opset, body):
    weights = {"scales": np.float32([1, 1, 2, 1.5]), "w": normal(rng, 4, 2, 3, 3)}
    saved(path, f"g (float[2,4,5,6] x) => (float[] y) {{ {body} }}", opset, **weights)
    assert_like_runtime(path, normal(rng, 2, 4, 5, 6))


def test_a_function_and_a_branch_that_is_known_are_inlined(path, rng):
    text = """g (float[3] x) => (float[3] y) {
        size = Size(x)
        is_long = Greater(size, two)
        y = If(is_long) <
            then_branch = long () => (float[3] a) { a = own.leaky<slope = 0.25>(x) },
            else_branch = short () => (float[3] b) { b = Atan(x) }
        >
    }
    <domain: "own", opset_import: ["" : 17]>
    leaky <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    assert_like_runtime(saved(path, text, two=2), np.float32([-4, 0, 3]))


def test_an_input_that_decides_a_shape_is_built_in(path):
    saved(path, "g (float[6] x, int64[2] less) => (float[] y) { shape = Add(less, one) y = Reshape(x, shape) }", one=1)
    x = np.float32([1, 2, 3, 4, 5, 6])
    with pytest.raises(MacgridError, match="Reshape in Reshape_1: its 'shape' must be a constant"):
        macgrid.compile(path)
    program = assert_like_runtime(path, x, np.array([1, 2]))
    np.testing.assert_array_equal(program.run(-x, [1, 2], backend="golden").outputs[0], -x.reshape(2, 3))
    with pytest.raises(MacgridError, match=r"'less' was compiled as \[1 2\]"):
        program.run(x, [2, 1], backend="golden")


@pytest.mark.parametrize("chip", [BF16, INT8, "tiny"], ids=["bf16", "int8", "tiny"])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_product_of_integers_is_exact_beyond_the_reach_of_fp32(path, rng, chip, is_constant):
    a, b = rng.integers(200, 256, (2, 3, 900), np.uint8), rng.integers(90, 128, (900, 5), np.int8)
    a_zero, b_zero = np.uint8(3), np.int8([-128, -100, 0, 7, 127])
    given = {"a": a, "a_zero": a_zero} | ({} if is_constant else {"b": b})
    inputs = "uint8[2,3,900] a, uint8 a_zero" + ("" if is_constant else ", int8[900,5] b")
    text = f"g ({inputs}) => (int32[2,3,5] y) {{ y = MatMulInteger(a, b, a_zero, b_zero) }}"
    saved(path, text, b_zero=b_zero, **({"b": b} if is_constant else {}))
    expected = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    assert expected.max() > 2**25
    np.testing.assert_array_equal(macgrid.compile(path, chip=chip).run(given, backend="golden").outputs[0], expected)


@pytest.mark.parametrize("chip", [BF16, INT8], ids=["bf16", "int8"])
def test_a_convolution_of_dynamic_codes_is_exact(path, rng, chip):
    text = """g (float[1,160,5,4] x) => (int32[] y, float scale) {
        codes, scale, zero = DynamicQuantizeLinear(x)
        y = ConvInteger<pads = [1, 0, 2, 1], strides = [2, 1], group = 2>(codes, w, zero, w_zero)
    }"""
    saved(path, text, w=rng.integers(180, 256, (4, 80, 3, 3), np.uint8), w_zero=np.uint8(9))
    assert_like_runtime(path, 4 + normal(rng, 1, 160, 5, 4, deviation=1.5).clip(-4.2, 1), chip=chip, error=0)


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_a_quantised_network_stays_within_a_few_codes(path, rng, form, activations):
    examples = [{"image": normal(rng, 1, 3, 12, 12)} for _ in range(8)]
    path = quantized(residual_network(path, rng), examples, form, activations, per_channel=True)
    x = examples[0]["image"]
    expected = runtime_outputs(path, x)
    tiny = macgrid.compile(path, chip="tiny")
    steps = [each.scale for each in tiny.outputs]
    assert np.ptp(expected[1]) > 100 * steps[1]
    for program, codes in ((macgrid.compile(path, chip=BF16), 1), (macgrid.compile(path, chip=INT8), 1), (tiny, 2)):
        for ours, theirs, step in zip(program.run(x, backend="golden").outputs, expected, steps, strict=True):
            assert ours.dtype == np.float32
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1.01 * codes * step)


@pytest.mark.parametrize(
    ("chip", "message"),
    [
        ("tiny", "Conv in Conv_0: this chip's lanes have no floats"),
        (Chip(Design("e4m3", 8, 8)), "MatMulInteger.*exactly"),
    ],
)
def test_a_chip_without_the_formats_is_refused(path, rng, chip, message):
    if chip == "tiny":
        residual_network(path, rng)
    else:
        saved(path, "g (uint8[2,2] x) => (int32[2,2] y) { y = MatMulInteger(x, x) }")
    with pytest.raises(MacgridError, match=message):
        macgrid.compile(path, chip=chip)


def test_every_missing_operator_is_listed_with_its_nodes(path):
    text = """g (float[4,4] x) => (float[] y) {
        a = Atan(x)
        [own_node] b = own.Frobnicate(a)
        c = Relu(b)
        d = Det(c)
        unused = Acos(x)
        e = NonZero(x)
        f = Cast<to = 1>(e)
        g = Atan(f)
        y = Add(d, g)
    }"""
    with pytest.raises(MacgridError) as error:
        macgrid.compile(saved(path, text))
    assert str(error.value).splitlines() == [
        "the chip cannot run 4 of the model's operators:",
        "  Atan in Atan_0, Atan_7",
        "  own.Frobnicate in own_node",
        "  Det in Det_3",
        "  NonZero in NonZero_5",
    ]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ((), r"'ids' has the open shape \('batch', 'tokens'\); give an example"),
        (np.ones((1, 3), int), r"takes 2 inputs \('ids', 'mask'\), and not 1"),
        ({"ids": np.ones((1, 3), int)}, "'mask' is missing"),
        ({"tokens": 1}, "no input 'tokens'"),
        ((np.ones(3, int), np.ones((1, 3), int)), "'ids' has the shape .* add an axis for the batch"),
        ((np.ones((1, 3), int), np.ones((1, 4), int)), "the Add in 'Add_15' cannot take .* example inputs"),
    ],
)
def test_bad_examples_are_refused(encoder, examples, message):
    with pytest.raises(MacgridError, match=message):
        macgrid.compile(encoder, examples)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((1, 3, 4, 5), np.int8), r"'image' has the shape \(1, 4, 5, 3\).* its layout is NHWC, .* like NCHW"),
        (np.zeros((1, 4, 5, 3), np.float32), "'image' is int8, and cannot take float32"),
        (np.zeros((1, 4, 5, 3), np.uint8), "'image' is int8, and cannot take uint8"),
        (np.full((1, 4, 5, 3), 128), "'image' must hold integers from -128 to 127"),
        ("cat.png", "'image' must be an array of real numbers, and this is a str"),
    ],
)
def test_a_wrong_input_is_named(path, given, message):
    program = macgrid.compile(saved(path, "g (int8[1,4,5,3] image) => (int8[] y) { y = Neg(image) }"), chip=EXACT)
    with pytest.raises(MacgridError, match=message):
        program.run(given, backend="golden")


@pytest.fixture
def external(path, rng):
    model = onnx.load(residual_network(path, rng))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path.with_name("weights.bin")


def test_weights_may_lie_in_another_file(path, external, rng):
    assert_like_runtime(path, normal(rng, 1, 3, 12, 12))
    external.write_bytes(external.read_bytes()[:-1])
    with pytest.raises(MacgridError, match=r"weights\.bin has .* bytes, and the tensor 'b4' ends at"):
        macgrid.compile(path)
    external.unlink()
    with pytest.raises(MacgridError, match=r"weights\.bin: no such file"):
        macgrid.compile(path)


def test_weights_outside_the_models_folder_are_not_read(path, external):
    model = onnx.load(path, load_external_data=False)
    (inner := path.parent / "inner").mkdir()
    for location in ("../weights.bin", str(external)):
        model.graph.initializer[0].external_data[0].value = location
        (inner / path.name).write_bytes(model.SerializeToString())
        with pytest.raises(MacgridError, match="only files in its own folder"):
            macgrid.compile(inner / path.name)


def without_weights(model):
    model.graph.initializer.pop()


def with_short_weights(model):
    model.graph.initializer[-1].raw_data = b"abc"


def with_other_channels(model):
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4


def with_a_later_opset(model):
    model.opset_import[0].CopyFrom(helper.make_opsetid("", 999))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without_weights, "damaged.*'b4' is read before anything gives it"),
        (with_short_weights, "damaged.*the tensor 'b4' does not fit"),
        (with_other_channels, "damaged.*the Conv in 'Conv_0' cannot take"),
        (with_a_later_opset, "opset 999"),
    ],
)
def test_a_model_that_breaks_the_rules_is_refused(path, rng, change, message):
    model = onnx.load(residual_network(path, rng))
    change(model)
    onnx.save(model, path)
    with pytest.raises(MacgridError, match=message):
        macgrid.compile(path)


def test_a_file_that_is_no_model_is_refused(path, rng):
    whole = residual_network(path, rng).read_bytes()
    for contents, message in ((b"", "is empty"), (whole[:999], "cut short"), (b"version https://git-lfs", "Git LFS")):
        path.write_bytes(contents)
        with pytest.raises(MacgridError, match=message):
            macgrid.compile(path)
    with pytest.raises(MacgridError, match=r"not a model file; name one that ends in \.onnx"):
        macgrid.compile(path.with_suffix(".h5"))


@pytest.mark.full
def test_random_damage_gives_a_program_or_a_message(path, rng):
    whole, refused = residual_network(path, rng).read_bytes(), 0
    structure = [*range(whole.index(b"Softmax") + 60), *range(len(whole) - 200, len(whole))]
    for _ in range(600):
        damaged = bytearray(whole)
        damaged[rng.choice(structure)] = rng.integers(256) if rng.random() < 0.5 else rng.integers(12)
        path.write_bytes(damaged)
        try:
            program = macgrid.compile(path, chip=BF16)
            program.run(*(np.zeros(each.shape, each.dtype) for each in program.inputs), backend="golden")
        except MacgridError:
            refused += 1
    assert 300 < refused < 600
