"""Small ONNX models that the tests write themselves, and ONNX Runtime's answers for them."""

import logging

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

import macgrid
from macgrid import Arithmetic, Chip, Design

EXACT = Chip(Design(Arithmetic("fp32"), 4, 8), vector_lanes=8, sram=256 << 10)
BF16 = Chip(Design("bf16", 8, 8), vector_lanes=8, sram=128 << 10)
INT8 = Chip(Design("int8", 8, 8), vector_lanes=8, sram=128 << 10)


def saved(path, text, opset=17, **weights):
    """`text` is a graph in ONNX's own notation."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in weights.items())
    onnx.save(model, path)
    return path


def normal(rng, *shape, deviation=1.0):
    return rng.standard_normal(shape, np.float32) * np.float32(deviation)


def runtime_outputs(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, {each.name: values for each, values in zip(session.get_inputs(), inputs, strict=True)})


def assert_like_runtime(path, *inputs, chip=EXACT, error=2e-5):
    """Integers exactly, and floats within `error` of the largest."""
    program = macgrid.compile(path, inputs, chip=chip)
    outputs = program.run(*inputs, backend="golden").outputs
    for ours, theirs in zip(outputs, runtime_outputs(path, *inputs), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error * np.abs(theirs).max())
        else:
            np.testing.assert_array_equal(ours, theirs)
    return program


def residual_network(path, rng):
    text = """net (float[1,3,12,12] image) => (float[1,10] scores, float[1,10] logits) {
        a = Conv<pads = [1, 1, 1, 1]>(image, w1, b1)
        b = Relu(a)
        c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
        d = Conv<auto_pad = "SAME_UPPER", group = 8>(c, w2)
        e = Clip(d, zero, six)
        f = Conv(e, w3)
        g = Add(c, f)
        h = Concat<axis = 1>(g, c)
        i = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(h)
        j = GlobalAveragePool(i)
        k = Flatten(j)
        logits = Gemm<transB = 1>(k, w4, b4)
        scores = Softmax(logits)
    }"""
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (10, 16), "b4": (10,)}
    weights = {name: normal(rng, *shape, deviation=0.25) for name, shape in shapes.items()}
    return saved(path, text, zero=np.float32(0), six=np.float32(6), **weights)


def quantized(source, examples, form, activations, **options):
    """By ONNX Runtime's own quantiser. Its products of full weights would saturate on some processors."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(examples)

        def get_next(self):
            return next(self.feeds, None)

    target = source.with_name(f"{form}_{activations}.onnx")
    logging.disable(logging.WARNING)
    try:
        kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
        quantization.quantize_static(source, target, Reader(), reduce_range=True, **kinds, **options)
    finally:
        logging.disable(logging.NOTSET)
    return target
