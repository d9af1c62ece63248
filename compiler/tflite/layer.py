"""One operator with its tensors, as a translation sees it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tflite import ActivationFunctionType as Activation

from macgrid.golden.codes import Array
from macgrid.spec.formats import Format

from ..builder import Unsupported
from ..encodings import FP32
from ..integers import Codes, Target
from ..model_file import Damaged
from ..products import Products
from ..values import Value
from .reading import Operator, Tensor

FORMATS = {name: Format.named(name) for name in ("int8", "uint8", "int16")} | {"float32": FP32}

_BOUNDS = {
    Activation.NONE: (-math.inf, math.inf),
    Activation.RELU: (0, math.inf),
    Activation.RELU_N1_TO_1: (-1, 1),
    Activation.RELU6: (0, 6),
}


class Layer:
    def __init__(
        self, products: Products, operator: Operator, tensors: Sequence[Tensor], values: Mapping[int, Value]
    ) -> None:
        self.products = products
        self.builder = products.builder
        self.operator = operator
        self.output = tensors[operator.outputs[0]]
        self._tensors = tensors
        self._values = values

    def __str__(self) -> str:
        return f"{self.operator.name} that gives {self.output.name!r}"

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def has_input(self, place: int) -> bool:
        return place < len(self.operator.inputs) and self.operator.inputs[place] is not None

    def tensor(self, place: int, *types: str, axes: int | None = None) -> Tensor:
        """An input, which must have one of any `types`."""
        if not self.has_input(place):
            raise Damaged(f"input {place} is missing")
        tensor = self._tensors[self.operator.inputs[place] or 0]
        if axes not in (None, len(tensor.shape)) or not all(tensor.shape):
            raise Damaged(f"{tensor.name!r} has the shape {tensor.shape}")
        return _typed(tensor, types)

    def constant(self, place: int, *types: str, axes: int | None = None) -> Array:
        tensor = self.tensor(place, *types, axes=axes)
        if tensor.data is None:
            raise Unsupported(f"{tensor.name!r} is not a constant")
        return tensor.data

    def value(self, place: int, *types: str, axes: int | None = None) -> Value:
        tensor = _typed(self.tensor(place, *types, axes=axes), list(FORMATS))
        if tensor.data is not None:
            return self.builder.literal(tensor.data, FORMATS[tensor.type])
        if (value := self._values.get(self.operator.inputs[place] or 0)) is None:
            raise Damaged(f"nothing has computed {tensor.name!r}")
        return value

    def codes(self, place: int, *types: str, axes: int | None = None) -> Codes:
        """By default of INT8."""
        return Codes(self.value(place, *types or ["int8"], axes=axes), *_quantization(self.tensor(place)))

    def target(self, *types: str, activation: int | None = None) -> Target:
        """By default of INT8, and with the operator's fused activation."""
        scale, zero_point = _quantization(_typed(self.output, types or ["int8"]))
        activation = self.option("FusedActivationFunction") if activation is None else activation
        return activated(scale, zero_point, FORMATS[self.output.type], activation)

    def shaped(self, value: Value) -> Value:
        """In the output's shape."""
        self.require(value.size == math.prod(self.output.shape), f"its {value.size:,} results do not fit its shape")
        return self.builder.reshape(value, self.output.shape)

    def checked(self, result: Value) -> Value:
        self.require(result.shape == self.output.shape, f"the result is {result.shape}, and not {self.output.shape}")
        self.require(result.is_float == (self.output.type == "float32"), f"the result is not {self.output.type}")
        return result

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise Damaged(otherwise)


def activated(scale: float, zero_point: int, fmt: Format, activation: int) -> Target:
    if activation not in _BOUNDS:
        raise Unsupported("its fused activation is none of RELU, RELU6 and RELU_N1_TO_1")
    with np.errstate(over="ignore"):
        steps = (np.array(_BOUNDS[activation], np.float32) / np.float32(scale)).astype(np.float64)
    low, high = (np.copysign(np.floor(np.abs(steps) + 0.5), steps) + zero_point).clip(fmt.least, fmt.largest)
    return Target(scale, zero_point, int(low), int(high))


def _typed(tensor: Tensor, types: Sequence[str]) -> Tensor:
    if types and tensor.type not in types:
        advice = "; quantise the whole model to INT8" * ("int8" in types)
        raise Unsupported(f"{tensor.name!r} is {tensor.type}, and not {' or '.join(types)}{advice}")
    return tensor


def _quantization(tensor: Tensor) -> tuple[float, int]:
    fmt = FORMATS[tensor.type]
    if len(tensor.scales) != 1 or not tensor.scales[0] or not fmt.least <= tensor.zero_points[0] <= fmt.largest:
        raise Damaged(f"{tensor.name!r} needs one scale above 0, and one zero point within {tensor.type}")
    return tensor.scales[0], tensor.zero_points[0]
