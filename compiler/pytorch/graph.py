"""Walks an exported graph, and describes it to a builder. What is constant is folded on the way."""

import operator as python
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves

from macgrid.spec.formats import Format

from ..builder import Builder, Unsupported, constant_source
from ..constants import Source, digest
from ..encodings import BYTE, FP32, INT32, word_format
from ..operators import NARROW_FLOATS, Operators, known
from ..ops import Op
from ..products import Products
from ..values import Value
from ..views import Role, View, row_major
from . import layers, moves, pointwise, statistics  # noqa: F401  They fill the table.
from .call import TRANSLATIONS, Call, name_of, on_cpu
from .complex_numbers import without_complex_numbers
from .decomposition import Decompositions, is_decomposable
from .mixtures import Mixture, find_mixtures
from .nodes import is_check, users
from .selections import without_selections
from .tensors import Argument, Recipe, as_array, is_literal, numpy_type

_RENAMED = {"self": "x", "input": "x"}
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
_STATE_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


class _Unknown:
    """Stands for the result of an operator that is missing, if even its shape is not known."""


class Translator:
    """Gathers what the programs of one model share: `recipes`, and the operators that are `missing`."""

    def __init__(self, cache_format: Format) -> None:
        self.cache_format = cache_format
        self.recipes: dict[str, Recipe] = {}
        self.missing: dict[tuple[str, str], list[str]] = {}
        """For each operator and any reason, the modules that use it."""
        self._decompositions = Decompositions()

    def translate(self, exported: ExportedProgram, products: Products, scalars: Mapping[int, range]) -> None:
        """The graph changes nothing in place. The inputs at the places `scalars` are run-time scalars."""
        self._products = products
        self._known: dict[object, tuple[Tensor, Value]] = {}
        builder, signature = products.builder, exported.graph_signature
        changed = {spec.target for spec in signature.output_specs if spec.kind in _STATE_UPDATES}
        tensors = stored_tensors(exported)
        names = {id(tensor): name for name, tensor in reversed(tensors.items())}  # Tied weights get one name.

        inputs: list[Any] = []
        states = {}
        user_inputs = 0
        for spec, node in zip(signature.input_specs, exported.graph.find_nodes(op="placeholder"), strict=True):
            example = node.meta["val"]
            if spec.kind == InputKind.USER_INPUT:
                inputs.append(self._input(example, scalars.get(user_inputs)))
                user_inputs += 1
            elif spec.target in changed:
                states[spec.target] = self._state(spec.target, example)
                inputs.append(Value.of(states[spec.target]))
            elif spec.kind == InputKind.PARAMETER or not is_literal(tensors[spec.target]):
                inputs.append(self._named(names[id(tensors[spec.target])], example))
            else:
                inputs.append(tensors[spec.target].detach().cpu())

        module = without_selections(without_complex_numbers(exported.graph_module))
        results = self._run(module, inputs, find_mixtures(module.graph, signature))
        if self.missing:
            return
        builder.module = ""
        updates = []
        for spec, result in zip(signature.output_specs, results, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT and isinstance(result, Tensor | Value):
                builder.output(self._value(result))
            elif spec.kind in _STATE_UPDATES:
                state, update = states[spec.target], self._value(result)
                reads_others = any(leaf.buffer.role == Role.STATE and leaf != state for leaf in update.leaves)
                updates.append((state, Value.of(builder.copy(update)) if reads_others else update))
        for state, update in updates:  # Only now has all been computed from the old ones.
            builder.assign(state, update)

    @property
    def _builder(self) -> Builder:
        return self._products.builder

    def _input(self, example: Any, scalar: range | None) -> Any:
        if not isinstance(example, Tensor):
            return example
        shape = tuple(example.shape)
        if scalar:
            return self._builder.scalar(scalar, shape)
        return self._builder.input(shape, word_format(example.is_floating_point()))

    def _state(self, name: str, example: Tensor) -> View:
        shape = tuple(example.shape)
        fmt = FP32 if example.is_floating_point() else INT32
        buffer = self._builder.shared.state(name, example.numel(), fmt, Source(name, shape, row_major(shape)))
        return View(buffer, shape, row_major(shape))

    def _named(self, name: str, example: Tensor) -> Value:
        shape, dtype = tuple(example.shape), example.dtype
        plain = FP32 if dtype.is_floating_point else BYTE if dtype == torch.bool else INT32
        source = Source(name, shape, row_major(shape))
        return Value.of(self._builder.constant(source, NARROW_FLOATS.get(numpy_type(dtype).name, plain)))

    def _value(self, tensor: Tensor | Value) -> Value:
        if isinstance(tensor, Value):
            return tensor
        place = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        if place not in self._known:
            self._known[place] = tensor, self._literal(tensor)  # Keeping the tensor keeps its address its own.
        return self._known[place][1]

    def _literal(self, tensor: Tensor) -> Value:
        if tensor.is_complex():
            raise Unsupported("it takes complex numbers")
        distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        if tensor.dtype != torch.bool:
            distinct = distinct.float() if tensor.is_floating_point() else distinct.long()
        return known(self._builder, np.broadcast_to(as_array(distinct), tuple(tensor.shape)))

    def _run(self, module: GraphModule, inputs: Iterable[Any], mixtures: Sequence[Mixture] = ()) -> Any:
        results: dict[Node, Any] = {}
        merges = {mixture.merge: mixture for mixture in mixtures}
        gates = {node for mixture in mixtures for node in mixture.gates}
        ops_of: dict[Node, list[Op]] = {node: [] for mixture in mixtures for node in mixture.region}
        ops = self._builder.graph.ops
        given = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            example = node.meta.get("val")
            if _has_known_shape(example) and not example.numel():  # It has no values, so it is as good as constant.
                results[node] = torch.empty(example.shape, dtype=example.dtype)
            elif node.op == "placeholder":
                results[node] = given[node]
            elif node.op == "get_attr":
                results[node] = python.attrgetter(node.target)(module)
            elif node.op == "output":
                return map_arg(node.args[0], results.__getitem__)
            elif not is_check(node):
                if stack := node.meta.get("nn_module_stack"):
                    self._builder.module = list(stack.values())[-1][0]
                if mixtures:
                    self._products.keeps_origins = node in ops_of
                first_op = len(ops)
                results[node] = self._call(node, results)
                if node in merges and not self.missing:
                    ops_of[node] = ops[first_op:]
                    if routed := self._routed(merges[node], results, ops_of):
                        results[node], first_op = routed, len(ops)
                if (len(users(node)) > 1 or node in gates) and isinstance(results[node], Value):
                    results[node] = self._builder.computed(results[node])
                if node in ops_of:
                    ops_of[node] = ops[first_op:]
        raise AssertionError("a graph ends with its output")

    def _routed(self, mixture: Mixture, results: Mapping[Node, Any], ops_of: Mapping[Node, list[Op]]) -> Value | None:
        def value_of(argument: Any) -> Any:
            result = results[argument] if isinstance(argument, Node) else argument
            return self._value(result) if isinstance(result, Tensor) else result

        ops = [op for node in mixture.region for op in ops_of[node]]
        return mixture.routed(Operators(self._products), value_of, ops)

    def _call(self, node: Node, results: Mapping[Node, Any]) -> Any:
        target = node.target
        args, kwargs = map_arg((node.args, node.kwargs), results.__getitem__)
        is_aten = isinstance(target, torch._ops.OpOverload)
        try:
            if any(results[each] is _Unknown for each in node.all_input_nodes):
                if is_aten and name_of(target) not in TRANSLATIONS and not is_decomposable(target):
                    raise Unsupported
                return _stand_in(node.meta.get("val"))
            if is_aten:
                return self._apply(node, args, kwargs)
            if target.__name__ in _WRAPPERS:
                place = next(place for place, each in enumerate(args) if isinstance(each, GraphModule))
                return self._run(args[place], args[place + 1 :])
            if isinstance(target, torch._ops.HigherOrderOperator):
                raise Unsupported("the chip runs no branches or loops")
            result = target(*args, **kwargs)
            if result is None and node.users:
                raise Unsupported("the chip gives only this operator's first result")
            return result
        except Unsupported as reason:
            culprit = node.args[0].target if target is python.getitem else target
            name = str(getattr(culprit, "overloadpacket", culprit.__name__))
            self.missing.setdefault((name, str(reason)), []).append(self._builder.module)
            return _stand_in(node.meta.get("val"))

    def _apply(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        operator, example = node.target, node.meta.get("val")
        name = name_of(operator)
        translation = TRANSLATIONS.get(name)
        arguments = _by_name(operator, args, kwargs)
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        if not is_random and (name.endswith("_like") or name.startswith("new_")):  # Only the shape matters.
            like = node.args[0].meta["val"]
            arguments["self"] = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
        values = [each for each in tree_leaves(arguments) if isinstance(each, Value)]
        can_fold = not is_random and operator.namespace != "macgrid"
        if can_fold and not values:
            result = operator(**on_cpu(arguments))
            return result.zero_() if "empty" in name else result
        if _stand_in(example) is _Unknown:
            raise Unsupported("the shape or the type of its result depends on the data, or is complex")

        is_free = translation is not None and not translation.folds
        if can_fold and not is_free and isinstance(example, Tensor) and all(map(constant_source, values)):
            return self._deferred(node, arguments)
        if name.startswith(("bernoulli", "native_dropout")):
            raise Unsupported("the chip has no random numbers; set each dropout to 0, or call its eval()")
        if translation is None:
            return self._decomposed(node, args, kwargs)
        if name in ("index", "index_put", "_unsafe_index_put"):
            arguments["indices"] = self._without_masks(node, arguments["indices"])
        arguments = map_aggregate(arguments, lambda each: self._value(each) if isinstance(each, Tensor) else each)
        renamed = ((_RENAMED.get(key, key), each) for key, each in arguments.items())
        call = Call(self._products, self.cache_format, node, arguments)
        return translation.function(call, **{key: each for key, each in renamed if key in translation.takes})

    def _without_masks(self, node: Node, indices: Sequence[Any]) -> list[Any]:
        """A known mask is the same as the places where it is set."""
        plain = []
        for index, given in zip(indices, node.args[1], strict=True):
            if given is None or given.meta["val"].dtype not in (torch.bool, torch.uint8):
                plain.append(index)
            elif isinstance(index, Tensor):
                plain += index.nonzero(as_tuple=True)
            else:
                plain.append(moves.Mask(index))
        return plain

    def _deferred(self, node: Node, arguments: dict[str, Any]) -> Value:
        """An operator on parameters runs once, when they are loaded."""
        examples = _by_name(node.target, *map_arg((node.args, node.kwargs), lambda each: each.meta["val"]))

        def described(given: Any, example: Any) -> Any:
            if isinstance(given, list | tuple):
                return list(map(described, given, example))
            if isinstance(given, Tensor):
                return Argument(self._builder.shared.literal(np.array(as_array(given))), given.dtype)
            source = constant_source(given) if isinstance(given, Value) else None
            return Argument(source, example.dtype) if source else given

        recipe = Recipe(
            str(node.target), {key: described(each, examples[key]) for key, each in on_cpu(arguments).items()}
        )
        name = digest(recipe)
        self.recipes[name] = recipe
        return self._named(name, node.meta["val"])

    def _decomposed(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (module := self._decompositions.of(node)) is None:
            raise Unsupported
        pairs = zip(tree_leaves((node.args, node.kwargs)), tree_leaves((args, kwargs)), strict=True)
        return self._run(module, [given for source, given in pairs if isinstance(source, Node)])


def stored_tensors(exported: ExportedProgram) -> dict[str, Tensor]:
    """The parameters, the buffers and the constants, by name."""
    return {name: each for name, each in (exported.state_dict | exported.constants).items() if isinstance(each, Tensor)}


def _by_name(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All its arguments, in the order of its schema."""
    schema = operator._schema.arguments
    return {
        each.name: args[at] if at < len(args) else kwargs.get(each.name, each.default_value)
        for at, each in enumerate(schema)
    }


def _has_known_shape(example: Any) -> TypeGuard[Tensor]:
    return isinstance(example, Tensor) and all(type(size) is int for size in example.shape)


def _stand_in(example: Any) -> Any:
    """A result of the example's shape, so that the search for missing operators can go on."""
    if isinstance(example, list | tuple):
        parts = [None if part is None else _stand_in(part) for part in example]
        return _Unknown if any(part is _Unknown for part in parts) else parts
    if not _has_known_shape(example) or example.is_complex():
        return _Unknown
    return Value.of(View.new(tuple(example.shape), FP32 if example.is_floating_point() else INT32))
