"""Walks a model's graph, and describes it to a builder. What is constant is folded on the way."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

from ..builder import Unsupported
from ..encodings import INT8, word_format
from ..model_file import Damaged, ModelFile
from ..products import Products
from ..values import Value
from ..views import View
from . import integer_lanes, layers, moves, pointwise, quantized, recurrent, resizing, statistics  # noqa: F401  They fill the table.
from .bodies import LAYOUTS, spelled_out
from .call import TRANSLATIONS, Call, Tensor, Translation, check
from .nodes import Node, defaults_of, schema_of
from .reading import domain_of, is_real, opsets_of, read_tensor, text

_ONLY_TYPE_MATTERS = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
"""The operators that read no value of one input, with its place."""
_CONSTANT_MAKERS = ("Constant", "ConstantOfShape", "Range")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_COMPLAINTS = (
    ValidationError,
    InferenceError,
    ArithmeticError,
    AssertionError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
"""What the checker, inference, the reference and NumPy raise for a node that is wrong."""
_CEIL_MODE_OPSET = 22  # Before it, inference keeps a last window that is all padding, and runtimes do not.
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


class Invalid(Exception):
    """A node cannot take its inputs or its attributes."""


class Translator:
    """Gathers the operators that are `missing`."""

    def __init__(self, file: ModelFile, model: ModelProto, products: Products) -> None:
        self.missing: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._file = file
        self._model = model
        self._products = products
        self._builder = products.builder
        self._functions = {(domain_of(each), each.name, each.overload): each for each in model.functions}

    def translate(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        return self._run_graph(self._model.graph, _Scope(inputs, opsets_of(self._model)))

    def _run_graph(self, graph: GraphProto, outer: _Scope) -> list[Tensor]:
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
        except MacgridError:
            raise
        except _COMPLAINTS as error:
            cause = " ".join(str(error).split("] ")[-1].split())[:_CAUSE_CHARACTERS] or type(error).__name__
            taken = ", ".join(map(str, node.given)) or "no inputs"
            raise Invalid(f"the {name} in {self._builder.module!r} cannot take {taken}: {cause}") from error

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
        return self._run_graph(graph, scope)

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
        if "ceil_mode" in node.attributes:
            node = replace(node, version=max(node.version, _CEIL_MODE_OPSET))
        translation = None if node.domain else TRANSLATIONS.get(node.name)
        takes = translation.takes if translation else {}
        node = replace(node, inputs=[_prepared(node, place, takes) for place in range(len(node.inputs))])

        is_constant = all(each.array is not None for each in node.given)
        if is_constant and _can_fold(node) and (translation is None or translation.folds):
            return _folded(node, [each.array for each in node.given if each.array is not None])
        if translation is None:
            return self._by_definition(node, depth, is_used)

        outlines = [each if used else None for each, used in zip(node.inferred(), is_used, strict=True)]
        if not all(is_real(each.dtype) for each in filter(None, outlines)):
            raise Unsupported("it gives strings or complex numbers")
        if not any(math.prod(each.shape) for each in filter(None, outlines)):
            return [each and Tensor.of(np.empty(each.shape, each.dtype)) for each in outlines]
        call = Call(self._products, node.name, node.version, node.given, node.arguments, outlines, users, self._further)
        if integer_lanes.takes_part(call):
            made = integer_lanes.translate(call, partial(self._rerun, translation, call, node))
        else:
            made = self._translated(translation, call, node)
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
        except Invalid as invalid:
            raise Unsupported(f"its definition fails here, as {invalid}") from None

    def _further(self, name: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        protos = {key: helper.make_attribute(key, each) for key, each in attributes.items()}
        node = Node(name, "", onnx.defs.onnx_opset_version(), inputs, protos, [True])
        (result,) = self._apply(node, 1, [True], frozenset([""]))
        assert result is not None
        return result

    def _translated(self, translation: Translation, call: Call, node: Node) -> list[Any]:
        arguments: dict[str, Any] = {}
        for name in translation.takes.keys() & {*node.arguments, *node.named_inputs}:
            kind, given = translation.takes[name], node.arguments.get(name)
            if kind is None:
                arguments[name] = given.tolist() if isinstance(given, np.ndarray) else given
                continue
            tensor = node.named_inputs.get(name) or Tensor.of(given, node.given[0].dtype)
            arguments[name] = tensor if kind is Tensor else call.value(tensor)
        made = translation.function(call, **arguments)
        return made if isinstance(made, list) else [made]

    def _rerun(self, translation: Translation, call: Call, node: Node, given: Sequence[Tensor]) -> list[Value]:
        """On INT8 codes in place of real numbers."""
        waiting = iter(given)
        node = replace(node, inputs=[each and next(waiting) for each in node.inputs])
        results = [replace(each, dtype=INT8.dtype) if each and each.is_float else each for each in call.results]
        made = self._translated(translation, replace(call, inputs=given, results=results), node)
        return [each if isinstance(each, Value) else call.value(each) for each in made]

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
    if name in takes and takes[name] is None:  # A Pad's axes may be INT32, but inference reads only INT64.
        return Tensor.of(_known(tensor, name), np.int64 if node.name == "Pad" else None)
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
    return is_listed or (schema.domain, schema.name) in {
        (each.domain, each.name) for each in onnx.defs.get_function_ops()
    }


def _stand_ins(node: Node) -> Results:
    """Results of the right shapes where those can be inferred, so that the search for missing operators goes on."""
    try:
        outlines = node.inferred()
    except Exception:
        return [_UNKNOWN] * len(node.outputs)
    return [each and _stand_in(each) for each in outlines]


def _stand_in(outline: Tensor) -> Tensor:
    value = Value.of(View.new(outline.shape, word_format(outline.is_float)))
    return replace(outline, value=value, deferred=integer_lanes.stand_in(outline))
