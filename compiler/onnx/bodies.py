"""The operators that take and give codes, as their real counterparts between dequantising and quantising.

Those of `com.microsoft` are what ONNX Runtime's quantiser writes beside QLinearConv and QLinearMatMul.
"""

from typing import NamedTuple

import onnx
from onnx import FunctionProto, helper

from ..builder import Unsupported
from .nodes import Node

_MICROSOFT = "com.microsoft"


class _Layout(NamedTuple):
    """Places among the inputs. Each of the `operands` is followed by its scale and its zero point, as is the `result`'s
    scale by its zero point. `axes` are those along which the operands' scales may vary."""

    operator: str
    operands: tuple[int, ...]
    result: int
    axes: tuple[int, ...] = (1, 1)
    bias: int | None = None


LAYOUTS = {
    ("", "QLinearConv"): _Layout("Conv", (0, 3), 6, axes=(1, 0), bias=8),
    ("", "QLinearMatMul"): _Layout("MatMul", (0, 3), 6, axes=(-2, -1)),
    (_MICROSOFT, "QGemm"): _Layout("Gemm", (0, 3), 7, bias=6),
    **{(_MICROSOFT, f"QLinear{name}"): _Layout(name, (0, 3), 6) for name in ("Add", "Mul")},
    **{
        (_MICROSOFT, f"QLinear{name}"): _Layout(name, (0,), 3)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    (_MICROSOFT, "QLinearConcat"): _Layout("Concat", (), 0),
}


def spelled_out(node: Node) -> FunctionProto:
    layout, attributes = LAYOUTS[node.domain, node.name], dict(node.attributes)
    operands, axes = layout.operands, layout.axes
    if layout.operator == "Concat":
        operands = tuple(range(2, len(node.inputs), 3))
        axes = (1,) * len(operands)
    if "transB" in attributes and attributes["transB"].i:
        axes = (1, 0)
    if "channels_last" in attributes and attributes.pop("channels_last").i:
        raise Unsupported("its channels come last")
    version = attributes.pop("opset").i if "opset" in attributes else onnx.defs.onnx_opset_version()

    names = [f"input_{place}" if each else "" for place, each in enumerate(node.inputs)] + [""] * 3
    reals = [f"real_{place}" for place in operands]
    protos = [
        helper.make_node("DequantizeLinear", names[place : place + 3], [real], axis=axis)
        for place, real, axis in zip(operands, reals, axes, strict=False)
    ]
    if layout.bias is not None and names[layout.bias]:
        protos.append(helper.make_node("Mul", [names[place + 1] for place in operands], ["bias_scale"]))
        protos.append(helper.make_node("DequantizeLinear", [names[layout.bias], "bias_scale"], ["bias"], axis=-1))
        reals.append("bias")
    if layout.operator == "Softmax" and version < 13 and attributes["axis"].i not in (-1, len(node.given[0].shape) - 1):
        raise Unsupported("it takes several axes as one")
    protos.append(helper.make_node(layout.operator, reals, ["real"]))
    protos[-1].attribute.extend(attributes.values())
    if scale := names[layout.result]:
        dtype = (node.inputs[layout.result + 1] if names[layout.result + 1] else None) or node.inputs[operands[0]]
        assert dtype is not None
        output_dtype = helper.np_dtype_to_tensor_dtype(dtype.dtype)
        inputs = ["real", scale, names[layout.result + 1]]
        protos.append(helper.make_node("QuantizeLinear", inputs, ["codes"], output_dtype=output_dtype))
    opsets = [helper.make_opsetid("", onnx.defs.onnx_opset_version())]
    return helper.make_function(node.domain, node.name, names[:-3], protos[-1].output, protos, opsets)
