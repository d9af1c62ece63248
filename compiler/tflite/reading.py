"""The tensors and the operators of a .tflite file, as plain values. All that is damaged shows here."""

import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tflite

from macgrid.golden.codes import Array

from ..model_file import Damaged
from ..views import Shape

T = TypeVar("T")

_ABSENT = -1  # In place of an optional input.
_MOST_AXES = 8


def _names(numbers: type) -> dict[int, str]:
    return {number: name for name, number in vars(numbers).items() if isinstance(number, int)}


_TYPES, _OPERATORS, _OPTIONS = map(_names, (tflite.TensorType, tflite.BuiltinOperator, tflite.BuiltinOptions))
_NUMPY_TYPES = {"float16", "float32", "float64", "bool", *(f"{u}int{8 << n}" for u in ("", "u") for n in range(4))}


class Tensor(NamedTuple):
    """A constant has its `data`. A quantised one has a scale and a zero point, or one of each for every channel."""

    name: str
    shape: Shape
    type: str
    scales: list[float]
    zero_points: list[int]
    data: Array | None


class Operator(NamedTuple):
    """`inputs` and `outputs` are numbers of tensors. `options` has the schema's fields, by their accessors' names."""

    name: str
    inputs: list[int | None]
    outputs: list[int]
    options: dict[str, Any]


class Model(NamedTuple):
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: list[int]
    outputs: list[int]


def read(path: Path) -> Model:
    """The first subgraph, which is the model. Any others are the bodies of loops and branches."""
    octets = path.read_bytes()
    if not tflite.Model.ModelBufferHasIdentifier(octets, 0):
        raise Damaged("it lacks the mark TFL3 of a TensorFlow Lite model")
    try:
        return _Reader(octets).model()
    except (struct.error, ValueError, TypeError, IndexError, KeyError, AttributeError):  # The library checks nothing.
        raise Damaged("it is cut short, or one of its tables points beyond it") from None


class _Reader:
    def __init__(self, octets: bytes) -> None:
        self._octets = octets
        self._root = tflite.Model.GetRootAs(octets)

    def _list(self, table: Any, field: str, convert: Callable[[Any], T]) -> list[T]:
        length = getattr(table, f"{field}Length")() if table else 0
        if length > len(self._octets):
            raise IndexError
        return [convert(getattr(table, field)(at)) for at in range(length)]

    def model(self) -> Model:
        self._buffers = self._list(self._root, "Buffers", self._buffer)
        self._operator_names = self._list(self._root, "OperatorCodes", _operator_name)
        graph = self._list(self._root, "Subgraphs", lambda each: each)[0]
        self._tensors = self._list(graph, "Tensors", self._tensor)
        ports = (self._list(graph, field, self._tensor_number) for field in ("Inputs", "Outputs"))
        return Model(self._tensors, self._list(graph, "Operators", self._operator), *ports)

    def _buffer(self, buffer: Any) -> Array:
        if buffer.Offset() > 1:  # A large model keeps its data after the tables.
            return np.frombuffer(self._octets, np.uint8, buffer.Size(), buffer.Offset())
        return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else [], np.uint8)

    def _tensor_number(self, number: int) -> int:
        if number not in range(len(self._tensors)):
            raise Damaged(f"it names the tensor {number}, and has only {len(self._tensors)}")
        return number

    def _tensor(self, tensor: Any) -> Tensor:
        name, kind = (tensor.Name() or b"").decode(errors="replace"), _TYPES[tensor.Type()].lower()
        shape = tuple(self._list(tensor, "Shape", int))
        scales = self._list(tensor.Quantization(), "Scale", float)
        zero_points = self._list(tensor.Quantization(), "ZeroPoint", int) or [0] * len(scales)
        if len(shape) > _MOST_AXES or min(shape, default=0) < 0:
            raise Damaged(f"the tensor {name!r} has the shape {shape[:_MOST_AXES]}")
        if not all(0 <= scale < math.inf for scale in scales):
            raise Damaged(f"the tensor {name!r} has a scale that is negative, or no number")

        octets, data = self._buffers[tensor.Buffer()], None
        if tensor.Sparsity():
            kind = f"sparse {kind}"
        if octets.size and kind in _NUMPY_TYPES:
            if octets.size != math.prod(shape) * np.dtype(kind).itemsize:
                raise Damaged(f"the tensor {name!r} has {octets.size:,} bytes, which is not {kind} {shape}")
            data = octets.view(np.dtype(kind).newbyteorder("<")).reshape(shape)
        return Tensor(name, shape, kind, scales, zero_points, data)

    def _operator(self, operator: Any) -> Operator:
        inputs = self._list(operator, "Inputs", lambda each: None if each == _ABSENT else self._tensor_number(each))
        outputs = self._list(operator, "Outputs", self._tensor_number)
        return Operator(self._operator_names[operator.OpcodeIndex()], inputs, outputs, _options(operator))


def _operator_name(code: Any) -> str:
    if custom := code.CustomCode():
        return f"the custom operator {custom.decode(errors='replace')!r}"
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    return _OPERATORS.get(number, f"operator {number}")


def _options(operator: Any) -> dict[str, Any]:
    table, kind = operator.BuiltinOptions(), getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None)
    if table is None or kind is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    accessors = {name: each for name, each in vars(kind).items() if hasattr(each, "__code__")}
    return {name: each(options) for name, each in accessors.items() if each.__code__.co_argcount == 1}
