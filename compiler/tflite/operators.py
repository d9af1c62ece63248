"""Each operator, by the rules of TensorFlow Lite Micro's reference kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from tflite import ActivationFunctionType as Activation
from tflite import Padding

from macgrid.golden.codes import Array

from .. import functions, integers
from ..builder import Unsupported
from ..elementwise import FLOAT, to_float, to_int
from ..encodings import INT8
from ..expressions import Expression
from ..fixed_point import add
from ..integers import Codes
from ..values import Value
from ..views import Shape, View
from ..windows import Window
from .layer import FORMATS, Layer, activated

SHAPE_ONLY = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_INTEGERS = ("int8", "uint8", "int16")
_NEARLY_HALF = 0.5 - 2.0**-25  # With a half itself, the sum would round up from just below one.
_INDICES = ("int32", "int64")


def _windows(layer: Layer, image: Shape, sizes: Sequence[int]) -> list[Window]:
    axes = []
    for axis, length, size in zip("HW", image[1:3], sizes, strict=True):
        stride, dilation = layer.option(f"Stride{axis}"), layer.option(f"Dilation{axis}Factor", 1)
        layer.require(min(stride, dilation, size) > 0, "a stride, a dilation or a window's size is not positive")
        span = (size - 1) * dilation + 1
        count = -(-(length if layer.option("Padding") == Padding.SAME else length - span + 1) // stride)
        layer.require(count > 0, "its window is larger than its input")
        axes.append(Window(count, size, stride, max(0, (count - 1) * stride + span - length) // 2, dilation))
    return axes


def _weighted_sums(layer: Layer, x: Codes, weights: Array, axes: Sequence[Window] = ()) -> Value:
    filters, tensor, target = len(weights), layer.tensor(1), layer.target()
    bias = layer.constant(2, "int32").ravel() if layer.has_input(2) else None
    layer.require(len(tensor.scales) in (1, filters), "its weights need one scale, or one for each filter")
    layer.require(bias is None or len(bias) == filters, "its bias does not fit its weights")
    if any(tensor.zero_points):
        raise Unsupported("its weights have a zero point other than 0")
    multipliers = np.broadcast_to(x.scale * np.array(tensor.scales) / target.scale, filters).tolist()
    return integers.weighted_sums(layer.products, x, weights, bias, multipliers, target, axes)


def _convolution(layer: Layer, is_depthwise: bool) -> Value:
    x, weights = layer.codes(0, axes=4), layer.constant(1, "int8", axes=4)
    if is_depthwise:
        layer.require(len(weights) == 1, "its weights' first axis is not 1")
        weights = weights.transpose(3, 1, 2, 0).copy()
    groups, rest = divmod(x.value.shape[-1], weights.shape[-1])
    layer.require(not rest and len(weights) % groups == 0, "its weights do not fit its input's channels")
    return _weighted_sums(layer, x, weights, _windows(layer, x.value.shape, weights.shape[1:3]))


def _fully_connected(layer: Layer) -> Value:
    x, weights = layer.codes(0), layer.constant(1, "int8", axes=2)
    if layer.option("WeightsFormat"):
        raise Unsupported("its weights are shuffled")
    rows, rest = divmod(x.value.size, weights.shape[1])
    layer.require(not rest, "its weights do not fit its input")
    matrix = layer.builder.reshape(x.value, (rows, weights.shape[1]), INT8)
    return layer.shaped(_weighted_sums(layer, x._replace(value=matrix), weights))


def _pool(layer: Layer, function: Callable[..., Value]) -> Value:
    x = layer.value(0, "int8", axes=4)
    axes = _windows(layer, x.shape, (layer.option("FilterHeight"), layer.option("FilterWidth")))
    return function(layer.builder, x, axes, layer.target())


def _binary(layer: Layer, function: Callable[..., Value]) -> Value:
    x, y = layer.codes(0), layer.codes(1)
    sizes = zip(x.value.shape[::-1], y.value.shape[::-1], strict=False)
    layer.require(all(one == other or 1 in (one, other) for one, other in sizes), "its inputs do not broadcast")
    return function(layer.builder, x, y, layer.target())


def _axes(layer: Layer, numbers: Array | int, rank: int) -> list[int]:
    axes = np.ravel(numbers).tolist()
    layer.require(all(-rank <= axis < rank for axis in axes), "it names an axis that its input lacks")
    return [axis % rank for axis in axes]


def _mean(layer: Layer) -> Value:
    x = layer.codes(0)
    axes = sorted(set(_axes(layer, layer.constant(1, *_INDICES), len(x.value.shape))))
    return layer.shaped(integers.mean(layer.builder, x, axes, layer.target()))


def _softmax(layer: Layer) -> Value:
    x, beta = layer.codes(0), layer.option("Beta")
    layer.require(x.value.shape and 0 < beta < math.inf, "it needs an axis, and a beta above 0")
    layer.target("int8", "int16")
    return integers.softmax(layer.builder, x, beta, FORMATS[layer.output.type].bits)


def _relu(layer: Layer) -> Value:
    x, target = layer.codes(0), layer.target(activation=Activation.RELU)
    return integers.requantize(layer.builder, x, x.scale / target.scale, target)


def _relu6(layer: Layer) -> Value:
    """This kernel keeps the input's scale, whatever the output declares."""
    x = layer.codes(0)
    layer.target()
    return layer.builder.map(activated(x.scale, x.zero_point, INT8, Activation.RELU6).clamped, x.value)


def _require_floats(layer: Layer) -> None:
    if not layer.builder.spec.float_lanes:
        raise Unsupported(
            "this chip's lanes have no floats; give the model INT8 inputs and outputs, or use --float-lanes"
        )


def _quantize(layer: Layer) -> Value:
    target = layer.target(*_INTEGERS)
    if layer.tensor(0).type != "float32":
        x = layer.codes(0, *_INTEGERS)
        return integers.requantize(layer.builder, x, x.scale / target.scale, target)
    _require_floats(layer)

    def code(x: Expression) -> Expression:
        steps = FLOAT["exact_divide"](x, target.scale)
        within = FLOAT["minimum"](functions.absolute(steps), 2.0**16)
        nearest = FLOAT["floor"](functions.add(within, _NEARLY_HALF))
        return target.clamped(add(to_int(functions.multiply(nearest, FLOAT["sign"](steps))), target.zero_point))

    return layer.builder.map(code, layer.value(0), is_float=False)


def _dequantize(layer: Layer) -> Value:
    x = layer.codes(0, *_INTEGERS)
    _require_floats(layer)
    return layer.builder.map(
        lambda code: functions.multiply(to_float(add(code, -x.zero_point)), x.scale), x.value, is_float=True
    )


def _pad(layer: Layer) -> Value:
    x, amounts = layer.value(0, "int8"), layer.constant(1, *_INDICES)
    layer.require(amounts.shape == (len(x.shape), 2) and amounts.min() >= 0, "its paddings do not fit its input")
    layer.require(tuple(x.shape + amounts.sum(axis=1)) == layer.output.shape, "its paddings do not fit its output")
    filler = int(layer.constant(2, "int8").flat[0]) if layer.has_input(2) else layer.target().zero_point
    padded = inside = View.new(layer.output.shape, INT8)
    for axis, (before, after) in enumerate(amounts.tolist()):
        end = before + x.shape[axis]
        for border in (inside.narrow(axis, 0, before), inside.narrow(axis, end, after)):
            layer.builder.assign(border, Value.uniform(filler))
        inside = inside.narrow(axis, before, x.shape[axis])
    layer.builder.assign(inside, x)
    return Value.of(padded)


def _concatenation(layer: Layer) -> Value:
    parts, target = [layer.codes(place) for place in range(len(layer.operator.inputs) or 1)], layer.target()
    if any(part[1:] != target[:2] for part in parts) or layer.option("FusedActivationFunction"):
        raise Unsupported("it changes its inputs' scales or ranges")
    (axis,) = _axes(layer, layer.option("Axis"), len(layer.output.shape))
    others = {(*shape[:axis], *shape[axis + 1 :], len(shape)) for shape in (part.value.shape for part in parts)}
    layer.require(len(others) == 1 and len(parts[0].value.shape) > axis, "its inputs' shapes differ")
    return layer.builder.concatenate([part.value for part in parts], axis)


def _transpose(layer: Layer) -> Value:
    x = layer.value(0, layer.output.type)
    axes = _axes(layer, layer.constant(1, *_INDICES), len(x.shape))
    layer.require(sorted(axes) == list(range(len(x.shape))), "its axes are no permutation")
    return x.permute(axes)


OPERATORS: dict[str, Callable[[Layer], Value]] = {
    "CONV_2D": partial(_convolution, is_depthwise=False),
    "DEPTHWISE_CONV_2D": partial(_convolution, is_depthwise=True),
    "FULLY_CONNECTED": _fully_connected,
    "AVERAGE_POOL_2D": partial(_pool, function=integers.average_pool),
    "MAX_POOL_2D": partial(_pool, function=integers.max_pool),
    "MEAN": _mean,
    "ADD": partial(_binary, function=integers.add),
    "SUB": partial(_binary, function=partial(integers.add, sign=-1)),
    "MUL": partial(_binary, function=integers.multiply),
    "SOFTMAX": _softmax,
    "RELU": _relu,
    "RELU6": _relu6,
    "QUANTIZE": _quantize,
    "DEQUANTIZE": _dequantize,
    "PAD": _pad,
    "PADV2": _pad,
    "CONCATENATION": _concatenation,
    "TRANSPOSE": _transpose,
    **dict.fromkeys(SHAPE_ONLY, lambda layer: layer.shaped(layer.value(0))),
}
