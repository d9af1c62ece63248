"""The requantiser against TensorFlow Lite Micro's own interpreter, on models of one operator."""

import numpy as np
import pytest

from macgrid import Epilogue, golden

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason="tflite-micro is for x86-64 Linux")
schema = pytest.importorskip("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")
flatbuffers = pytest.importorskip("flatbuffers")

ROWS, COLUMNS, DEPTH = 256, 32, 4
INPUT_SCALE, OUTPUT_SCALE = 0.5, 0.25  # Powers of two, so that the interpreter's multipliers are exactly ours.
INPUT_ZERO, OUTPUT_ZERO = -7, 11


def table(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made


def tensor(shape, kind, buffer, scales, zero_point=0):
    scales = np.atleast_1d(scales).tolist()
    quantization = table(schema.QuantizationParametersT, scale=scales, zeroPoint=[zero_point] * len(scales))
    return table(schema.TensorT, shape=list(shape), type=kind, buffer=buffer, quantization=quantization)


def model(operator, weights, bias, weight_scales, relu):
    """x · weights + bias. A convolution has 1×1 windows, on an image of one column."""
    activation = schema.ActivationFunctionType.RELU if relu else schema.ActivationFunctionType.NONE
    if operator == "CONV_2D":
        rows, filters = (1, ROWS, 1), (COLUMNS, 1, 1)
        kind = schema.BuiltinOptions.Conv2DOptions
        options = table(schema.Conv2DOptionsT, strideW=1, strideH=1, fusedActivationFunction=activation)
    else:
        rows, filters = (ROWS,), (COLUMNS,)
        kind = schema.BuiltinOptions.FullyConnectedOptions
        options = table(schema.FullyConnectedOptionsT, fusedActivationFunction=activation)
    tensors = [
        tensor((*rows, DEPTH), schema.TensorType.INT8, 0, INPUT_SCALE, INPUT_ZERO),
        tensor((*filters, DEPTH), schema.TensorType.INT8, 1, weight_scales),
        tensor((COLUMNS,), schema.TensorType.INT32, 2, INPUT_SCALE * weight_scales),
        tensor((*rows, COLUMNS), schema.TensorType.INT8, 0, OUTPUT_SCALE, OUTPUT_ZERO),
    ]
    node = table(schema.OperatorT, inputs=[0, 1, 2], outputs=[3], builtinOptionsType=kind, builtinOptions=options)
    graph = table(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[3], operators=[node])
    number = getattr(schema.BuiltinOperator, operator)
    code = table(schema.OperatorCodeT, builtinCode=number, deprecatedBuiltinCode=number)
    constants = [table(schema.BufferT, data=list(each.tobytes())) for each in (weights.T, bias)]
    buffers = [schema.BufferT(), *constants]
    whole = table(schema.ModelT, version=3, operatorCodes=[code], subgraphs=[graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(whole.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def interpret(flatbuffer, x):
    interpreter = runtime.Interpreter.from_bytes(flatbuffer, arena_size=1 << 20)
    interpreter.set_input(x.reshape(interpreter.get_input_details(0)["shape"]), 0)
    interpreter.invoke()
    return interpreter.get_output(0).reshape(ROWS, COLUMNS)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("scales", [1, COLUMNS], ids=["per-tensor", "per-column"])
@pytest.mark.parametrize("operator", ["FULLY_CONNECTED", "CONV_2D"])
def test_requantisation_gives_the_interpreters_bits(rng, operator, scales, relu):
    unlike_one_rounding = 0
    for exponent in range(-24, 3):
        fractions = rng.choice([1, 1.5, *rng.uniform(1, 2, 2)], scales)  # Short ones make ties.
        multipliers = (fractions * 2.0**exponent).astype(np.float32)
        reach = 2.0 ** (5 - exponent)  # Of the sums, so that most results are not clamped.
        most = int(np.clip(np.sqrt(reach / 2), 1, 120))
        x = (rng.integers(-most, most + 1, (ROWS, DEPTH)) + INPUT_ZERO).astype(np.int8)
        weights = rng.integers(-most, most + 1, (DEPTH, COLUMNS)).astype(np.int8)
        bias = rng.uniform(-reach, reach, COLUMNS).astype(np.int32)

        theirs = interpret(model(operator, weights, bias, multipliers * OUTPUT_SCALE / INPUT_SCALE, relu), x)
        epilogue = Epilogue(multiplier=multipliers, zero_point=OUTPUT_ZERO, a_zero_point=INPUT_ZERO, relu=relu)
        np.testing.assert_array_equal(golden.matmul(x, weights, bias, arithmetic="int8", epilogue=epilogue), theirs)

        sums = (x.astype(int) - INPUT_ZERO) @ weights + bias
        once = np.floor(sums * multipliers.astype(float) + 0.5) + OUTPUT_ZERO
        unlike_one_rounding += np.count_nonzero(once.clip(OUTPUT_ZERO if relu else -128, 127) != theirs)
    assert unlike_one_rounding > 100, "these cases do not tell one rounding from two"
