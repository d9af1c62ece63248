"""One node with its inputs, and what the onnx library knows of it: its results' types, their values, and its body."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper, numpy_helper
from onnx.defs import OpSchema
from onnx.reference import ReferenceEvaluator

from macgrid.golden.codes import Array

from ..builder import Unsupported
from .call import Tensor
from .reading import MOST_ELEMENTS, numpy_type

_MOST_SHAPE_DATA = 1024  # A larger constant cannot be a shape, so inference is spared its values.


@dataclass(frozen=True)
class Node:
    """An input that is left out is None. `outputs` says which of those are there."""

    name: str
    domain: str
    version: int
    inputs: Sequence[Tensor | None]
    attributes: Mapping[str, AttributeProto]
    outputs: Sequence[bool]

    @property
    def given(self) -> list[Tensor]:
        return [each for each in self.inputs if each]

    @cached_property
    def schema(self) -> OpSchema:
        if (schema := schema_of(self.name, self.domain, self.version)) is None:
            raise Unsupported
        return schema

    @cached_property
    def input_names(self) -> list[str]:
        """As translations spell them. Any further inputs have no names."""
        return ["x", *(each.name.lower() for each in self.schema.inputs[1:])]

    @cached_property
    def named_inputs(self) -> dict[str, Tensor]:
        return {name: each for name, each in zip(self.input_names, self.inputs, strict=False) if each}

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Its attributes with their defaults, and its constant inputs, by their names in lower case."""
        attributes = defaults_of(self.schema) | dict(self.attributes)
        constants = {name: each.array for name, each in self.named_inputs.items() if each.array is not None}
        return {name.lower(): _plain(each) for name, each in attributes.items()} | constants

    def inferred(self) -> list[Tensor | None]:
        """Tensors without values. Raises `Unsupported` if only the data could tell a shape."""
        known = {name: each.array for name, each in self._by_name.items() if each.array is not None}
        data = {name: numpy_helper.from_array(each) for name, each in known.items() if each.size <= _MOST_SHAPE_DATA}
        found = onnx.shape_inference.infer_node_outputs(
            self.schema, self._proto, self._types, data, opset_imports=self._opsets
        )
        return [_outline(found.get(name, TypeProto())) if name else None for name in self._proto.output]

    def check(self) -> None:
        """Against its schema, whatever can be inferred."""
        with suppress(Unsupported):
            self.inferred()

    def evaluated(self, arrays: Sequence[Array]) -> list[Tensor | None]:
        """By the library's reference, from an array for each input that is given."""
        inputs = [helper.make_value_info(name, each) for name, each in self._types.items()]
        names = [name for name in self._proto.output if name]
        graph = helper.make_graph(
            [self._proto], self.name, inputs, list(map(helper.make_empty_tensor_value_info, names))
        )
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            try:
                evaluator = ReferenceEvaluator(graph, opsets={self.domain: self.version})
            except RuntimeError:  # It lacks the old versions of some operators, which later ones only extend.
                evaluator = ReferenceEvaluator(graph, opsets={self.domain: onnx.defs.onnx_opset_version()})
            results = dict(zip(names, evaluator.run(None, dict(zip(self._types, arrays, strict=True))), strict=True))
        if not all(isinstance(each, np.ndarray | np.generic) for each in results.values()):
            raise Unsupported("its result is no tensor")
        return [Tensor.of(results[name]) if name else None for name in self._proto.output]

    def body(self) -> FunctionProto | None:
        """Its definition in other operators. One that only a later opset spelled out holds for this one too."""
        schemas: list[Any] = [self.schema, onnx.defs.get_schema(self.name, self.domain)]  # Their stubs lack these.
        if (schema := next((each for each in schemas if each.all_function_opset_versions), None)) is None:
            return None
        versions = schema.all_function_opset_versions
        version = max((each for each in versions if each <= self.version), default=min(versions))
        if version in schema.function_opset_versions:
            made = schema.get_function_with_opset_version(version)
        else:
            types = [self._types.get(name, TypeProto()).SerializeToString() for name in self._proto.input]
            made = schema.get_context_dependent_function_with_opset_version(
                version, self._proto.SerializeToString(), types
            )
        return FunctionProto.FromString(made) if made else None

    @cached_property
    def _proto(self) -> NodeProto:
        return NodeProto(
            op_type=self.name,
            domain=self.domain,
            input=[f"input_{place}" if each else "" for place, each in enumerate(self.inputs)],
            output=[f"output_{place}" if is_there else "" for place, is_there in enumerate(self.outputs)],
            attribute=self.attributes.values(),
        )

    @property
    def _by_name(self) -> dict[str, Tensor]:
        return {name: each for name, each in zip(self._proto.input, self.inputs, strict=True) if each}

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        return {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
            for name, each in self._by_name.items()
        }

    @property
    def _opsets(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid(self.domain, self.version)]


def schema_of(name: str, domain: str, version: int) -> OpSchema | None:
    return onnx.defs.get_schema(name, version, domain) if onnx.defs.has(name, version, domain) else None


def defaults_of(schema: OpSchema) -> dict[str, AttributeProto]:
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}


def _plain(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _outline(inferred: TypeProto) -> Tensor:
    found = inferred.tensor_type
    if inferred.WhichOneof("value") not in (None, "tensor_type"):
        raise Unsupported("its result is no tensor")
    if not found.HasField("shape") or not all(each.HasField("dim_value") for each in found.shape.dim):
        raise Unsupported("the shape of its result depends on the data")
    shape = tuple(each.dim_value for each in found.shape.dim)
    if min(shape, default=0) < 0 or math.prod(shape) > MOST_ELEMENTS:
        raise ValueError(f"its result would have the shape {shape}")
    return Tensor(shape, numpy_type(found.elem_type))
