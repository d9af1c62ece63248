"""Walks a model's operators, and gives each the values of its tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from macgrid.spec.errors import MacgridError

from ..builder import Unsupported
from ..model_file import Damaged, ModelFile
from ..products import Products
from ..signatures import Signature, TensorType, fixed_shapes
from ..values import Value
from .layer import FORMATS, Layer
from .operators import OPERATORS, SHAPE_ONLY
from .reading import Model, Operator, Tensor, read


def describe(file: ModelFile, examples: Sequence[Any], products: Products) -> Signature:
    builder, model = products.builder, read(file.path)
    operators = _needed(model)
    _refuse_unknown(operators, model)
    inputs = [_declared(model.tensors[number]) for number in model.inputs]
    fixed_shapes({each.name: each.shape for each in inputs}, examples)
    values: dict[int, Value] = {
        number: builder.input(each.shape, FORMATS[each.dtype.name])
        for number, each in zip(model.inputs, inputs, strict=True)
    }

    for place, operator in enumerate(operators):
        builder.module = f"{place}.{operator.name.lower()}"
        layer = Layer(products, operator, model.tensors, values)
        try:
            values[operator.outputs[0]] = layer.checked(OPERATORS[operator.name](layer))
        except Unsupported as reason:
            raise MacgridError(f"the chip cannot run the {layer}: {reason}") from None
        except Damaged as reason:
            raise Damaged(f"in the {layer}, {reason}") from None

    outputs = [_declared(model.tensors[number]) for number in model.outputs]
    for number, output in zip(model.outputs, outputs, strict=True):
        if number not in values:
            raise Damaged(f"nothing computes its output {output.name!r}")
        builder.output(values[number], FORMATS[output.dtype.name])
    return Signature(inputs, outputs)


def _needed(model: Model) -> list[Operator]:
    """Every shape is declared, so those that only compute one are left out."""
    wanted: set[int | None] = set(model.outputs)
    needed = []
    for operator in reversed(model.operators):
        if wanted.intersection(operator.outputs):
            needed.append(operator)
            wanted.update(operator.inputs[:1] if operator.name in SHAPE_ONLY else operator.inputs)
    return needed[::-1]


def _refuse_unknown(operators: Sequence[Operator], model: Model) -> None:
    unknown = {each.name: model.tensors[each.outputs[0]].name for each in operators[::-1] if each.name not in OPERATORS}
    if unknown:
        listed = ", ".join(f"{name} (for {tensor!r})" for name, tensor in sorted(unknown.items()))
        raise MacgridError(f"the compiler lacks these operators of TensorFlow Lite: {listed}")


def _declared(tensor: Tensor) -> TensorType:
    if tensor.type not in FORMATS or not all(tensor.shape):
        raise MacgridError(f"the chip has no port for {tensor.name!r}, which is {tensor.type} {tensor.shape}")
    declared = TensorType(tensor.name, tensor.shape, np.dtype(tensor.type))
    if tensor.type == "float32" or len(tensor.scales) != 1 or len(tensor.zero_points) != 1:
        return declared
    return declared._replace(scale=tensor.scales[0], zero_point=tensor.zero_points[0])
