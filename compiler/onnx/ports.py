"""A model's inputs and outputs, as ports of the program."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto

from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format

from ..builder import Unsupported
from ..encodings import INT8, word_format
from ..integers import Target
from ..operators import Operators
from ..signatures import Signature, TensorType, checked, fixed_shapes, in_order, is_integer
from ..values import Value
from .call import Deferred, Tensor, value_of
from .integer_lanes import NO_FLOATS
from .reading import MOST_ELEMENTS, declared_type, text

_MOST_SETTINGS = 16  # The elements of an input that may be built into the program, as a shape or as axes.


class Ports:
    """Where the lanes have no floats, a port of real numbers holds the codes that the model quantises them to."""

    def __init__(self, operators: Operators, graph: GraphProto, examples: Sequence[Any]) -> None:
        self._operators = operators
        self._builder = operators.builder
        weights = {each.name for each in graph.initializer}  # Before IR version 4, they are listed as inputs too.
        declared = {text(each.name): declared_type(each) for each in graph.input if each.name not in weights}
        open_shapes = {name: shape for name, (_, shape) in declared.items()}
        shapes = dict(zip(declared, fixed_shapes(open_shapes, examples), strict=True))
        self.has_open_shapes = shapes != open_shapes
        self._types = {name: TensorType(name, shapes[name], dtype) for name, (dtype, _) in declared.items()}
        self._built_in: dict[str, Array] = {}
        given = in_order(list(declared), examples) if examples else [None] * len(declared)
        self.inputs = {name: self._input(name, example) for name, example in zip(declared, given, strict=True)}

    def _format(self, dtype: np.dtype[Any]) -> Format:
        if is_integer(dtype):
            return Format.named(dtype.name) if dtype.name in ("int8", "uint8") else word_format(False)
        return word_format(True) if self._builder.spec.float_lanes else INT8

    def _input(self, name: str, example: Any) -> Tensor:
        wanted = self._types[name]
        shape, dtype = wanted.shape, wanted.dtype
        if math.prod(shape) > MOST_ELEMENTS:
            raise MacgridError(f"the input {name!r} has the shape {shape}, of more than {MOST_ELEMENTS:,} elements")
        value = self._builder.input(shape, self._format(dtype))
        if not value.size:
            return Tensor.of(np.empty(shape, dtype))

        def build_in() -> Array:
            self._built_in[name] = checked(wanted, example)
            return self._built_in[name].astype(dtype)

        def codes(target: Target) -> Value:
            if self._types[name].scale is None:
                self._types[name] = wanted._replace(scale=target.scale, zero_point=target.zero_point)
            if (self._types[name].scale, self._types[name].zero_point) != target[:2]:
                raise Unsupported(f"{NO_FLOATS}, and the input {name!r} is quantised in more than one way")
            return value if target == Target(*target[:2]) else self._builder.map(target.clamped, value)

        if not value.is_float and not is_integer(dtype):
            return Tensor(shape, dtype, deferred=Deferred(codes))
        is_setting = example is not None and len(shape) <= 1 and value.size <= _MOST_SETTINGS
        return Tensor(shape, dtype, value=value, example=build_in if is_setting else None)

    def signature(self, outputs: Sequence[tuple[str, Tensor]]) -> Signature:
        self._builder.module = ""
        types = []
        for name, tensor in outputs:
            try:
                types.append(self._output(TensorType(name, tensor.shape, tensor.dtype), tensor))
            except Unsupported as reason:
                raise MacgridError(f"the chip cannot give the output {name!r}: {reason}") from None
        return Signature(list(self._types.values()), types, self._built_in)

    def _output(self, wanted: TensorType, tensor: Tensor) -> TensorType:
        if self._builder.spec.float_lanes or not tensor.is_float:
            self._builder.output(value_of(self._operators, tensor), self._format(tensor.dtype))
            return wanted
        if tensor.deferred is None or (grid := tensor.deferred.grid) is None:
            raise Unsupported(f"{NO_FLOATS}, and it is not quantised; quantise the model, or use --float-lanes")
        self._builder.output(tensor.deferred.codes(grid), INT8)
        return wanted._replace(scale=grid.scale, zero_point=grid.zero_point)
