"""Writes .tflite files, and holds their programs against TensorFlow Lite Micro."""

import flatbuffers
import numpy as np
import pytest

import macgrid

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
schema = pytest.importorskip("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def saved(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def with_every_layer(source, path):
    """The same model, with each operator's result as an output."""
    model = schema.ModelT.InitFromPackedBuf(source.read_bytes())
    model.subgraphs[0].outputs = [int(operator.outputs[0]) for operator in model.subgraphs[0].operators]
    return saved(model, path)


def random_inputs(program, rng):
    """Noise of a random loudness. At full scale it would saturate most layers."""
    spread = rng.choice([8, 40, 200])
    return [
        (rng.normal(rng.integers(-60, 60), spread, each.shape).clip(-128, 127) + 128 * (each.dtype == np.uint8)).astype(
            each.dtype
        )
        for each in program.inputs
    ]


def assert_like_micro(path, chip="tiny", *, inputs=1, backend="golden"):
    """Returns the last run."""
    program, rng = macgrid.compile(path, chip=chip), np.random.default_rng(0)
    keeping = runtime.InterpreterConfig.kPreserveAllTensors
    micro = runtime.Interpreter.from_file(str(path), arena_size=16 << 20, intrepreter_config=keeping)
    for _ in range(inputs):
        given = random_inputs(program, rng)
        for number, values in enumerate(given):
            micro.set_input(values, number)
        micro.invoke()
        result = program.run(*given, backend=backend)
        for number, (ours, output) in enumerate(zip(result.outputs, program.outputs, strict=True)):
            np.testing.assert_array_equal(ours, micro.get_output(number), err_msg=output.name, strict=True)
    return result


class Model:
    """Each method adds an operator with random weights and scales, and returns the number of its result."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def save(self, path, outputs=None):
        self.graph.outputs = outputs or [operator.outputs[0] for operator in self.graph.operators]
        return saved(self.model, path)

    def shape(self, x):
        return tuple(self.graph.tensors[x].shape)

    def quantization(self, x):
        known = self.graph.tensors[x].quantization
        return known.scale[0], known.zeroPoint[0]

    def tensor(self, shape, scale=None, zero_point=None, kind="INT8", data=None, axis=0):
        scales = np.atleast_1d(self.rng.uniform(0.01, 0.06) if scale is None else scale).astype(np.float32).tolist()
        if zero_point is None:
            zero_point = self.rng.choice([-128, 0, self.rng.integers(-128, 64)])
        quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=[int(zero_point)] * len(scales), quantizedDimension=axis
        )
        tensor = schema.TensorT(
            shape=[int(size) for size in shape], type=getattr(schema.TensorType, kind), quantization=quantization
        )
        tensor.name = f"t{len(self.graph.tensors)}"
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.array(data, kind.lower()).ravel().view(np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *shape, **settings):
        self.graph.inputs.append(self.tensor(shape, **settings))
        return self.graph.inputs[-1]

    def constant(self, *shape):
        return self.tensor(shape, data=self.rng.integers(-128, 128, shape))

    def indices(self, values):
        return self.tensor(np.shape(values), kind="INT32", data=values)

    def operator(self, name, inputs, output, options=None, **fields):
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        operator = schema.OperatorT(opcodeIndex=len(self.graph.operators), inputs=inputs, outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)
        return output

    def _activation(self):
        return int(self.rng.choice([0, 0, 0, 1, 1, 2, 3]))

    def _weighted(self, name, options, x, weights, axis, places, **fields):
        filters, rng = weights[axis], self.rng
        gain = 100 * np.sqrt(np.prod(weights) / filters)  # So that the layers' scales stay alike.
        scales = rng.uniform(0.3, 1.7, filters if name != "FULLY_CONNECTED" or rng.random() < 0.5 else 1) / gain
        sum_scales = np.float32(self.quantization(x)[0]) * scales.astype(np.float32)
        inputs = [x, self.tensor(weights, scales, 0, data=rng.integers(-127, 128, weights), axis=axis)]
        if rng.random() < 0.8:
            inputs.append(self.tensor([filters], sum_scales, 0, "INT32", rng.integers(-5000, 5000, filters)))
        output = self.tensor([*places, filters], sum_scales.mean() * gain)
        return self.operator(name, inputs, output, options, fusedActivationFunction=self._activation(), **fields)

    def _places(self, x, size, stride, dilation, padding):
        batch, *lengths, _ = self.shape(x)
        spans = (np.array(size) - 1) * dilation * (padding == VALID)
        return [batch, *-(-(np.array(lengths) - spans) // stride)]

    def conv(self, x, filters, size, stride=(1, 1), dilation=(1, 1), padding=SAME, groups=1):
        """Without `groups` it is depthwise."""
        channels, places = self.shape(x)[-1], self._places(x, size, stride, dilation, padding)
        fields = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
        fields |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        if groups:
            return self._weighted("CONV_2D", "Conv2D", x, (filters, *size, channels // groups), 0, places, **fields)
        fields["depthMultiplier"] = filters // channels
        return self._weighted("DEPTHWISE_CONV_2D", "DepthwiseConv2D", x, (1, *size, filters), 3, places, **fields)

    def dense(self, x, filters):
        *places, k = self.shape(x)
        return self._weighted("FULLY_CONNECTED", "FullyConnected", x, (filters, k), 0, places, keepNumDims=True)

    def pool(self, name, x, size, stride=(1, 1), padding=SAME):
        output = self.tensor([*self._places(x, size, stride, 1, padding), self.shape(x)[-1]], *self.quantization(x))
        fields = {"filterHeight": size[0], "filterWidth": size[1], "strideH": stride[0], "strideW": stride[1]}
        return self.operator(
            name, [x], output, "Pool2D", padding=padding, fusedActivationFunction=self._activation(), **fields
        )

    def binary(self, name, x, y):
        scales = self.quantization(x)[0], self.quantization(y)[0]
        scale = (60 * np.prod(scales) if name == "MUL" else max(scales)) * self.rng.uniform(0.3, 1.5)
        output = self.tensor(np.broadcast_shapes(self.shape(x), self.shape(y)), scale)
        return self.operator(name, [x, y], output, name.title(), fusedActivationFunction=self._activation())

    def softmax(self, x, beta=1.0, bits=8):
        output = self.tensor(self.shape(x), 2.0**-bits, -(2 ** (bits - 1)), f"INT{bits}")
        return self.operator("SOFTMAX", [x], output, "Softmax", beta=beta)

    def alike(self, name, inputs, shape, options=None, **fields):
        """An operator that keeps its first input's scale."""
        return self.operator(name, inputs, self.tensor(shape, *self.quantization(inputs[0])), options, **fields)

    def random_layer(self, x):
        rng, (batch, height, width, channels) = self.rng, self.shape(x)

        def pair(most):
            return rng.integers(1, most + 1, 2).tolist()

        size, stride, dilation = pair(rng.choice([1, 3, 5])), pair(rng.choice([1, 3])), pair(rng.choice([1, 1, 3]))
        fits = all((np.array(size) - 1) * dilation < (height, width))
        padding = rng.choice([SAME, VALID]) if fits else SAME
        groups = rng.choice([count for count in range(1, channels + 1) if channels % count == 0])
        other = [size if rng.random() < 0.7 else 1 for size in self.shape(x)]
        amounts = [(0, 0), *rng.integers(0, 3, (3, 2)).tolist()]
        layers = [
            lambda: self.conv(x, rng.integers(1, 40), size, stride, dilation, padding),
            lambda: self.conv(x, groups * rng.integers(1, 4), size, stride, dilation, padding, groups),
            lambda: self.conv(x, channels * rng.choice([1, 1, 2, 3]), size, stride, dilation, padding, groups=None),
            lambda: self.dense(x, rng.integers(1, 30)),
            lambda: self.pool("AVERAGE_POOL_2D", x, size, stride, padding),
            lambda: self.pool("MAX_POOL_2D", x, size, stride, padding),
            lambda: self.binary("ADD", x, self.conv(x, channels, size)),
            lambda: self.binary(
                rng.choice(["ADD", "SUB", "MUL"]), *rng.permutation([x, self.constant(*other)]).tolist()
            ),
            lambda: self.softmax(x, rng.choice([1, 0.3, 4])),
            lambda: self.alike("RESHAPE", [x], (batch, width, height, channels)),
            lambda: self.alike("TRANSPOSE", [x, self.indices([0, 3, 1, 2])], (batch, channels, height, width)),
            lambda: self.alike("PAD", [x, self.indices(amounts)], self.shape(x) + np.sum(amounts, axis=1)),
            lambda: self.alike("CONCATENATION", [x, x], (batch, height, width, 2 * channels), "Concatenation", axis=-1),
            lambda: self.alike("RELU6", [x], self.shape(x)),
            lambda: self.operator(
                rng.choice(["RELU", "QUANTIZE"]),
                [x],
                self.tensor(self.shape(x), self.quantization(x)[0] * rng.uniform(0.4, 2)),
            ),
            lambda: self.operator(
                "MEAN",
                [x, self.indices([1, 2])],
                self.tensor((batch, 1, 1, channels), self.quantization(x)[0] * rng.choice([1, 0.4])),
                "Reducer",
                keepDims=True,
            ),
        ]
        return layers[rng.integers(len(layers)) if rng.random() < 0.6 else rng.integers(3)]()


def random_model(seed, path):
    """Every other one keeps its layers on the chip, and gives only the last."""
    model = Model(seed)
    x = model.input(model.rng.choice([1, 1, 2]), *model.rng.integers(1, 20, 2), model.rng.choice([1, 3, 8, 12, 21]))
    for _ in range(4):
        x = model.random_layer(x)
    return model.save(path, [x] * (seed % 2))
