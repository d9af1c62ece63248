"""Walks a model's operators, and gives each the values of its tensors."""

from collections import Counter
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
    if products.stored_weights:
        raise MacgridError("a TensorFlow Lite model is already quantised; leave the weights' format out")
    inputs = _ports([model.tensors[number] for number in model.inputs], "input")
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

    outputs = _ports([model.tensors[number] for number in model.outputs], "output")
    for number, output in zip(model.outputs, outputs, strict=True):
        fmt, data = FORMATS[output.dtype.name], model.tensors[number].data
        if data is None and number not in values:
            raise Damaged(f"nothing computes its output {output.name!r}")
        builder.output(values[number] if data is None else builder.literal(data, fmt), fmt)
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


def _ports(tensors: Sequence[Tensor], kind: str) -> list[TensorType]:
    """The format lets a name be empty, or be used twice."""
    uses = Counter(tensor.name for tensor in tensors)
    return [
        _declared(tensor if tensor.name and uses[tensor.name] == 1 else tensor._replace(name=f"{kind}_{place}"))
        for place, tensor in enumerate(tensors)
    ]


def _declared(tensor: Tensor) -> TensorType:
    if tensor.type not in FORMATS or not all(tensor.shape):
        raise MacgridError(f"the chip has no port for {tensor.name!r}, which is {tensor.type} {tensor.shape}")
    declared = TensorType(tensor.name, tensor.shape, np.dtype(tensor.type))
    if tensor.type == "float32" or len(tensor.scales) != 1 or len(tensor.zero_points) != 1:
        return declared
    return declared._replace(scale=tensor.scales[0], zero_point=tensor.zero_points[0])
