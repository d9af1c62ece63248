"""The front end for .onnx files. The onnx library infers shapes, folds constants and defines composite operators."""

from collections.abc import Sequence
from typing import Any

from macgrid.spec.errors import MacgridError

from ..model_file import Damaged, ModelFile
from ..operators import Operators, missing_error
from ..products import Products
from ..signatures import Signature
from .graph import Invalid, Translator
from .ports import Ports
from .reading import read_model, text


def describe(file: ModelFile, examples: Sequence[Any], products: Products) -> Signature:
    model = read_model(file)
    ports = Ports(Operators(products), model.graph, examples)
    translator = Translator(file, model, products)
    try:
        results = translator.translate(ports.inputs)
    except Invalid as invalid:
        if ports.has_open_shapes:
            raise MacgridError(f"{invalid}; check the shapes of the example inputs") from invalid.__cause__
        raise Damaged(invalid) from invalid.__cause__
    if translator.missing:
        raise missing_error(translator.missing)
    return ports.signature(
        [(text(each.name), result) for each, result in zip(model.graph.output, results, strict=True)]
    )
