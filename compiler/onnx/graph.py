"""Walks a model's graph, and describes it to a builder. What is constant is folded on the way."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper

from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format

from ..builder import Unsupported
from ..encodings import word_format
from ..model_file import Damaged, ModelFile
from ..operators import Operators, missing_error
from ..products import Products
from ..signatures import Signature, TensorType, checked, fixed_shapes, in_order, is_integer
from ..values import Value
from ..views import View
from . import layers, moves, pointwise, quantized, recurrent, resizing, statistics  # noqa: F401  They fill the table.
from .bodies import LAYOUTS, spelled_out
from .call import TRANSLATIONS, Call, Tensor, check, value_of
from .nodes import Node, defaults_of, schema_of
from .reading import MOST_ELEMENTS, declared_type, domain_of, is_real, opsets_of, read_model, read_tensor, text

_ONLY_TYPE_MATTERS = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
"""The operators that read no value of one input, with its place."""
_CONSTANT_MAKERS = ("Constant", "ConstantOfShape", "Range")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_MOST_SETTINGS = 16  # The elements of an input that may be built into the program, as a shape or as axes.
_MOST_DEPTH = 32
_CAUSE_CHARACTERS = 200

_UNKNOWN = Tensor((), np.dtype(object))
"""Stands for the result of an operator that is missing, if even its shape is not known."""
_LEFT_OUT = Tensor((), np.dtype(object))
"""Stands for an optional input that a function's caller did not give."""

Results = Sequence[Tensor | None]


class _Scope(NamedTuple):
    """In a function's body, `attributes` are those of its caller."""

    tensors: MutableMapping[str, Tensor]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = {}
    depth: int = 0


class _Invalid(Exception):
    """A node cannot take its inputs or its attributes."""


def describe(file: ModelFile, examples: Sequence[Any], products: Products) -> Signature:
    model = read_model(file)
    graph, builder = model.graph, products.builder
    weights = {each.name for each in graph.initializer}  # Before IR version 4, they are listed as inputs too.
    declared = {text(each.name): declared_type(each) for each in graph.input if each.name not in weights}
    shapes = fixed_shapes({name: shape for name, (_, shape) in declared.items()}, examples)
    inputs = [
        TensorType(name, shape, dtype) for (name, (dtype, _)), shape in zip(declared.items(), shapes, strict=True)
    ]
    given = in_order(list(declared), examples) if examples else [None] * len(inputs)

    translator = _Translator(file, model, products)
    tensors = {each.name: translator.input(each, example) for each, example in zip(inputs, given, strict=True)}
    try:
        results = translator.run_graph(graph, _Scope(tensors, opsets_of(model)))
    except _Invalid as invalid:
        if shapes == [shape for _, shape in declared.values()]:
            raise Damaged(invalid) from invalid.__cause__
        raise MacgridError(f"{invalid}; check the shapes of the example inputs") from invalid.__cause__

    builder.module = ""
    outputs = [TensorType(info.name, each.shape, each.dtype) for info, each in zip(graph.output, results, strict=True)]
    for output, result in zip(outputs, results, strict=True) if not translator.missing else ():
        try:
            builder.output(value_of(translator.operators, result), _port_format(result.dtype))
        except Unsupported as reason:
            raise MacgridError(f"the chip cannot give the output {output.name!r}: {reason}") from None
    if translator.missing:
        raise missing_error(translator.missing)
    return Signature(inputs, outputs, translator.built_in)


def _port_format(dtype: np.dtype[Any]) -> Format:
    return Format.named(dtype.name) if dtype.name in ("int8", "uint8") else word_format(not is_integer(dtype))


class _Translator:
    """Gathers the operators that are `missing`, and the inputs whose examples had to be `built_in`."""

    def __init__(self, file: ModelFile, model: ModelProto, products: Products) -> None:
        self.missing: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.built_in: dict[str, Array] = {}
        self.operators = Operators(products)
        self._builder = products.builder
        self._file = file
        self._functions = {(domain_of(each), each.name, each.overload): each for each in model.functions}
        self._examples: dict[str, Array] = {}

    def input(self, wanted: TensorType, given: Any) -> Tensor:
        name, shape, dtype = wanted.name, wanted.shape, wanted.dtype
        if math.prod(shape) > MOST_ELEMENTS:
            raise MacgridError(f"the input {name!r} has the shape {shape}, of more than {MOST_ELEMENTS:,} elements")
        value = self._builder.input(shape, _port_format(dtype))
        if not value.size:
            return Tensor.of(np.empty(shape, dtype))
        if given is None or len(shape) > 1 or value.size > _MOST_SETTINGS:
            return Tensor(shape, dtype, value=value)

        def evaluate() -> Array:
            self.built_in[name] = checked(wanted, given)
            return self.built_in[name].astype(dtype)

        return Tensor(shape, dtype, value=value, example=evaluate)

    def run_graph(self, graph: GraphProto, outer: _Scope) -> list[Tensor]:
        weights = {each.name: Tensor.of(read_tensor(each, self._file)) for each in graph.initializer}
        scope = outer._replace(tensors=ChainMap(weights, outer.tensors))
        return self._run(graph.node, [text(each.name) for each in graph.output], scope)

    def _run(self, protos: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Tensor]:
        users: dict[str, list[str]] = defaultdict(list, {name: [""] for name in outputs})
        needed = []
        for number, proto in reversed(list(enumerate(protos))):
            if any(name in users for name in proto.output):
                needed.append((number, proto))
                for name in _names_read(proto):
                    users[name].append(proto.op_type)

        for number, proto in reversed(needed):
            if not scope.depth:
                self._builder.module = text(proto.name) or f"{text(proto.op_type)}_{number}"
            readers = [[each for each in users.get(name, ()) if each not in ("Shape", "Size")] for name in proto.output]
            results = self._visit(proto, scope, [name in users for name in proto.output], frozenset(readers[0]))
            for name, result, own_readers in zip(proto.output, results, readers, strict=False):
                if result and result.value and len(own_readers) > 1:
                    result = replace(result, value=self._builder.computed(result.value))
                if result:
                    scope.tensors[name] = result
        return [self._look_up(name, scope) for name in outputs]

    def _look_up(self, name: str, scope: _Scope) -> Tensor:
        if name not in scope.tensors:
            raise Damaged(f"{name!r} is read before anything gives it")
        return scope.tensors[name]

    def _visit(self, proto: NodeProto, scope: _Scope, is_used: Sequence[bool], users: frozenset[str]) -> Results:
        name, domain = text(proto.op_type), domain_of(proto)
        if domain not in scope.opsets:
            raise Damaged(f"it has no operator set {domain!r} for its {name!r}")
        inputs = [self._look_up(each, scope) if each else None for each in proto.input]
        inputs = [None if each is _LEFT_OUT else each for each in inputs]
        function = self._functions.get((domain, name, proto.overload))
        attributes = dict(self._attributes(proto, scope))
        node = Node(name, domain, scope.opsets[domain], inputs, attributes, list(map(bool, proto.output)))
        try:
            if _UNKNOWN in inputs and not function:
                if not _is_known(node):
                    raise Unsupported
                return [_UNKNOWN] * len(is_used)
            if function:
                return self._expanded(node, function, scope.depth, is_used)
            if (domain, name) == ("", "If"):
                return self._branch(node, scope)
            return self._apply(node, scope.depth, is_used, users)
        except Unsupported as reason:
            self.missing[f"{domain}.{name}".lstrip("."), str(reason)].append(self._builder.module)
            return _stand_ins(node)
        except (MacgridError, Damaged, _Invalid, MemoryError):
            raise
        except Exception as error:  # Inference, the reference and NumPy each have their own for a node that is wrong.
            cause = " ".join(str(error).split("] ")[-1].split())[:_CAUSE_CHARACTERS] or type(error).__name__
            taken = ", ".join(map(str, node.given)) or "no inputs"
            raise _Invalid(f"the {name} in {self._builder.module!r} cannot take {taken}: {cause}") from error

    def _attributes(self, proto: NodeProto, scope: _Scope) -> Iterator[tuple[str, AttributeProto]]:
        """With the caller's in place of references, and with no data left in other files."""
        for given in proto.attribute:
            if (source := scope.attributes.get(given.ref_attr_name) if given.ref_attr_name else given) is None:
                continue
            attribute = AttributeProto()
            attribute.CopyFrom(source)
            attribute.name = text(given.name)
            if attribute.t.data_location == onnx.TensorProto.EXTERNAL:
                attribute.t.CopyFrom(numpy_helper.from_array(read_tensor(attribute.t, self._file)))
            yield attribute.name, attribute

    def _branch(self, node: Node, scope: _Scope) -> Results:
        (condition,) = node.given
        graph = node.attributes["then_branch" if _known(condition, "condition").item() else "else_branch"].g
        check(len(graph.output) == len(node.outputs), "its branch has another number of outputs")
        return self.run_graph(graph, scope)

    def _expanded(self, node: Node, function: FunctionProto, depth: int, is_used: Sequence[bool]) -> Results:
        check(depth < _MOST_DEPTH, "its function calls itself")
        check(len(is_used) <= len(function.output), "it has more outputs than its function")
        tensors = dict.fromkeys(function.input, _LEFT_OUT)
        tensors |= {name: each for name, each in zip(function.input, node.inputs, strict=False) if each}
        defaults = {each.name: each for each in function.attribute_proto}
        if schema := schema_of(node.name, node.domain, node.version):
            defaults |= defaults_of(schema)
        scope = _Scope(tensors, opsets_of(function), defaults | dict(node.attributes), depth + 1)
        wanted = [name for name, used in zip(function.output, is_used, strict=False) if used]
        results = iter(self._run(function.node, wanted, scope))
        return [next(results) if used else None for used in is_used]

    def _apply(self, node: Node, depth: int, is_used: Sequence[bool], users: frozenset[str]) -> Results:
        if (node.domain, node.name) in LAYOUTS:
            return self._expanded(node, spelled_out(node), depth, is_used)
        if "axis" in node.attributes and "broadcast" in node.attributes:
            raise Unsupported("it broadcasts as before opset 7; convert the model to a later one")
        translation = None if node.domain else TRANSLATIONS.get(node.name)
        takes = translation.takes if translation else {}
        node = replace(node, inputs=[_prepared(node, place, takes) for place in range(len(node.inputs))])

        is_constant = all(each.array is not None for each in node.given)
        if is_constant and _can_fold(node) and (translation is None or translation.folds):
            with suppress(NotImplementedError):  # The reference lacks some old versions.
                return _folded(node, [each.array for each in node.given if each.array is not None])
        if translation is None:
            return self._by_definition(node, depth, is_used)

        outlines = [each if used else None for each, used in zip(node.inferred(), is_used, strict=True)]
        if not all(is_real(each.dtype) for each in filter(None, outlines)):
            raise Unsupported("it gives strings or complex numbers")
        if not any(math.prod(each.shape) for each in filter(None, outlines)):
            return [each and Tensor.of(np.empty(each.shape, each.dtype)) for each in outlines]
        products, attributes = self.operators.products, node.attribute_values
        call = Call(products, node.name, node.version, node.given, attributes, outlines, users, self._further)
        made = translation.function(call, **self._arguments(node, takes))
        made = made if isinstance(made, list) else [made]
        if any(outlines[len(made) :]):
            raise Unsupported("the chip gives only this operator's first result")
        return [
            outline and self._result(node, place, outline, each)
            for place, (outline, each) in enumerate(zip(outlines, made, strict=False))
        ]

    def _by_definition(self, node: Node, depth: int, is_used: Sequence[bool]) -> Results:
        node.check()
        if node.domain or not _can_fold(node) or (body := node.body()) is None:
            raise Unsupported
        try:
            return self._expanded(node, body, depth, is_used)
        except _Invalid as invalid:
            raise Unsupported(f"its definition fails here, as {invalid}") from None

    def _further(self, name: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        protos = {key: helper.make_attribute(key, each) for key, each in attributes.items()}
        node = Node(name, "", onnx.defs.onnx_opset_version(), inputs, protos, [True])
        (result,) = self._apply(node, 1, [True], frozenset([""]))
        assert result is not None
        return result

    def _arguments(self, node: Node, takes: Mapping[str, type | None]) -> dict[str, Any]:
        inputs = zip(node.input_names, node.inputs, strict=False)
        given = node.attribute_values | {name: each for name, each in inputs if each}
        arguments = {}
        for name in takes.keys() & given.keys():
            argument = given[name]
            if takes[name] is None:
                arguments[name] = _known(argument, name).tolist() if isinstance(argument, Tensor) else argument
                continue
            tensor = argument if isinstance(argument, Tensor) else Tensor.of(argument, node.given[0].dtype)
            arguments[name] = tensor if takes[name] is Tensor else value_of(self.operators, tensor)
        return arguments

    def _result(self, node: Node, place: int, outline: Tensor, made: Tensor | Value) -> Tensor:
        check(math.prod(made.shape) == math.prod(outline.shape), f"it would give {outline.shape} from {made.shape}")
        if isinstance(made, Tensor):
            if made.shape != outline.shape:
                made = self._further("Reshape", made, Tensor.of(outline.shape, np.int64))
            return made
        assert made.is_float == outline.is_float
        return replace(outline, value=self._builder.reshape(made, outline.shape), example=_example(node, place))


def _names_read(proto: NodeProto) -> Iterator[str]:
    """Its inputs, and all that its branches read."""
    yield from filter(None, proto.input)
    for attribute in proto.attribute:
        yield from (each.name for each in attribute.g.output)
        for inner in attribute.g.node:
            yield from _names_read(inner)


def _prepared(node: Node, place: int, takes: Mapping[str, type | None]) -> Tensor | None:
    """The input at this place, as a constant if its values do not matter, or must be known."""
    if (tensor := node.inputs[place]) is None:
        return None
    if _ONLY_TYPE_MATTERS.get(node.name) == place:
        return Tensor.of(np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape))
    name = node.input_names[place] if place < len(node.input_names) else ""
    if node.name in _CONSTANT_MAKERS:
        return Tensor.of(_known(tensor, node.schema.inputs[place].name))
    if name in takes and takes[name] is None:  # Inference reads some axes only as INT64.
        return Tensor.of(_known(tensor, name), np.int64 if tensor.dtype == np.int32 else None)
    return tensor


def _known(tensor: Tensor, name: str) -> Array:
    if tensor.array is not None:
        return tensor.array
    if tensor.example is None:
        raise Unsupported(f"its {name!r} must be a constant, or follow from small inputs that have examples")
    return tensor.example()


def _example(node: Node, place: int) -> Callable[[], Array] | None:
    if not all(each.array is not None or each.example for each in node.given):
        return None

    @cache
    def evaluate() -> Array:
        result = node.evaluated([_known(each, "input") for each in node.given])[place]
        assert result is not None and result.array is not None
        return result.array

    return evaluate


def _can_fold(node: Node) -> bool:
    has_graphs = any(each.HasField("g") for each in node.attributes.values())
    return not has_graphs and not node.name.startswith(_RANDOM)


def _folded(node: Node, arrays: Sequence[Array]) -> Results:
    node.check()  # Else a damaged shape would take all the host's memory.
    return node.evaluated(arrays)


def _is_known(node: Node) -> bool:
    """Whether the chip may be able to run it, whatever its inputs."""
    if (node.domain, node.name) in LAYOUTS:
        return True
    if (schema := schema_of(node.name, node.domain, node.version)) is None:
        return False
    is_listed = node.name in (*TRANSLATIONS, *_ONLY_TYPE_MATTERS, *_CONSTANT_MAKERS, "If")
    return is_listed or bool(onnx.defs.get_schema(schema.name, schema.domain).all_function_opset_versions)


def _stand_ins(node: Node) -> Results:
    """Results of the right shapes where those can be inferred, so that the search for missing operators goes on."""
    try:
        outlines = node.inferred()
    except Exception:
        return [_UNKNOWN] * len(node.outputs)
    return [
        each and replace(each, value=Value.of(View.new(each.shape, word_format(each.is_float)))) for each in outlines
    ]
