"""Finds where a graph may merge the results of experts. What is found here changes the cycles, and never the result."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from torch import Tensor
from torch.export.graph_signature import ExportGraphSignature
from torch.fx import Graph, Node

from .. import experts
from ..operators import Number, Operators
from ..ops import Op
from ..recomputing import History
from ..values import Value
from .nodes import PRODUCTS, called, example, same_as, users

_DISCRETE = ("topk", "argmax", "argmin", "sort", "argsort", "kthvalue", "max")
_SOFT = ("softmax", "_softmax")
_WEIGHING = ("mul", "where", "masked_fill")
_PICKING = ("index", "index_select", "embedding")

Lookup = Callable[[Any], Any]
"""From a node, or a number, to its value."""


@dataclass
class Mixture:
    """At the node `merge`. The experts' work is in the `region`, and the router's results that it reads are `gates`."""

    merge: Node
    region: list[Node]
    gates: list[Node]
    picks: int | None

    def routed(self, operators: Operators, value_of: Lookup, ops: Iterable[Op]) -> Value | None:
        """`ops` are those that were described for the region. None if these are no experts after all."""
        history = History(operators.products, ops)
        if not self.gates:
            return experts.picked_by_index(operators, history, value_of(self.merge))
        gates = [value_of(node) for node in self.gates]
        terms, others = self._terms(operators, value_of, gates)
        if not 1 < len(terms) <= experts.MOST_EXPERTS or not terms[0].shape:
            return None
        buffers = dict.fromkeys(leaf.buffer for gate in gates for leaf in gate.leaves)
        total = experts.weighted_sum(operators, history, terms, buffers, self.picks)
        if total is None:
            return None
        total = reduce(partial(operators.compute, "add"), others, total)
        return operators.builder.reshape(total, tuple(example(self.merge).shape))

    def _terms(self, operators: Operators, value_of: Lookup, gates: list[Value]) -> tuple[list[Value], list[Number]]:
        """The experts' terms, and any others. Adds the gates that it makes."""
        merge, shape = self.merge, tuple(example(self.merge).shape)
        if called(merge) == "add":
            terms, others = [], []
            for each in _addends(merge):
                if each in self.region:
                    terms.append(value_of(each).expand(shape))
                else:
                    others.append(value_of(each))
            return terms, others
        if called(merge) == "where":
            *links, last = _alternatives(merge)
            terms, is_free = [], Value.uniform(1)
            for condition, choice in (map(value_of, link.args[:2]) for link in links):
                gates.append(operators.builder.computed(operators.where(condition, is_free, 0)))
                terms.append(operators.where(gates[-1], choice, 0.0).expand(shape))
                is_free = operators.builder.computed(operators.where(condition, 0, is_free))
            return terms[::-1], [operators.where(is_free, value_of(last), 0.0)]
        if called(merge) == "sum":
            stack = value_of(merge.args[0]).move_axis(merge.args[1][0], 0)
        else:
            stack = _unsummed(operators, merge, value_of)
        layers = range(min(stack.shape[0], experts.MOST_EXPERTS + 1))
        return [stack.viewed(stack.shape[1:], partial(_layer, number)) for number in layers], []


def _layer(number: int, leaf: Any) -> Any:
    return leaf.at([number])


def find_mixtures(graph: Graph, signature: ExportGraphSignature) -> list[Mixture]:
    inputs = [node for node in graph.find_nodes(op="placeholder") if node.name in signature.user_inputs]
    routing = _Routing(graph, inputs)
    found = [routing.mixture_at(node) for node in graph.nodes if _is_float(node) and node not in routing.picks]
    return [*filter(None, found), *_picked_by_index(graph, routing.varying)]


class _Routing:
    """`picks` has the nodes that say who goes where, each with how many experts a token gets, or None for all."""

    def __init__(self, graph: Graph, inputs: Sequence[Node]) -> None:
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.varying = set(inputs)
        self.picks: dict[Node, int | None] = {node: 1 for node in inputs if not _is_float(node)}
        for node in graph.nodes:
            name, sources = called(node), node.all_input_nodes
            if self.varying.isdisjoint(sources) or name.endswith("_like") or name.startswith("new_"):
                continue
            self.varying.add(node)
            inherited = [self.picks[each] for each in sources if each in self.picks]
            if name in _DISCRETE:
                self.picks[node] = node.args[1] if name in ("topk", "kthvalue") else 1
            elif name in _SOFT or (inherited and not self._applies_gates(node)):
                self.picks[node] = max(filter(None, inherited), default=None)

    def _applies_gates(self, node: Node) -> bool:
        name, sources = called(node), node.all_input_nodes
        gates = [each for each in sources if each in self.picks]
        if name in PRODUCTS:
            return len(gates) < len(sources)
        grows = isinstance(example(node), Tensor) and _size(node) > max(map(_size, gates))
        if name in _PICKING:
            return grows and node.args[0] not in self.picks
        return name in _WEIGHING and grows and any(each in self.varying for each in sources if each not in gates)

    def mixture_at(self, node: Node) -> Mixture | None:
        name, user = called(node), _only_user(node)
        if name == "add" and _is_plain_sum(node) and not (user and _is_plain_sum(user)):
            regions = [self._region(each) for each in _addends(node) if isinstance(each, Node) and _only_user(each)]
            regions = list(filter(self._is_gated_work, regions))
            region = [each for own in regions for each in own] if len(regions) > 1 else []
        elif (name == "where" and len(_alternatives(node)) > 2 and not (user and _alternatives(user)[1:2] == [node])) or (name == "sum" and _is_along_one_axis(node)) or _labels(node):
            region = self._region(node)
        else:
            return None
        if not self._is_gated_work(region):
            return None
        gates = self._gates(region)
        return Mixture(node, region, gates, max(filter(None, map(self.picks.get, gates)), default=None))

    def _region(self, last: Node) -> list[Node]:
        """The nodes that serve this one alone, without the router."""
        region = {last: None}
        waiting = set(last.all_input_nodes)
        while waiting:
            node = max(waiting, key=self.places.__getitem__)
            waiting.remove(node)
            if node in self.varying and node not in self.picks and all(each in region for each in users(node)):
                region[node] = None
                waiting.update(node.all_input_nodes)
        return [] if last in self.picks else list(region)

    def _gates(self, region: Iterable[Node]) -> list[Node]:
        sources = (each for node in region for each in node.all_input_nodes)
        return list(dict.fromkeys(each for each in sources if each in self.picks and isinstance(example(each), Tensor)))

    def _is_gated_work(self, region: Sequence[Node]) -> bool:
        multiplies = (node for node in region if called(node) in PRODUCTS)
        return bool(self._gates(region)) and any(
            not self.varying.issuperset(each.all_input_nodes) for each in multiplies
        )


def _picked_by_index(graph: Graph, varying: set[Node]) -> Iterator[Mixture]:
    """Each ends at the last of the products whose matrices one index picks from stacks of constants."""
    groups: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if called(node) in _PICKING and node in varying and node.args[0] not in varying and _is_float(node):
            index = same_as(node.all_input_nodes[-1], groups)
            groups.setdefault(index, []).append(node)
    for picks in groups.values():
        matrices = {each for each in picks if example(each.args[0]).ndim > 2 or _is_reshaped_to_matrices(each)}
        if not matrices:
            continue
        follows, products = dict.fromkeys(picks), []
        for node in graph.nodes:
            if not matrices.isdisjoint(node.all_input_nodes):
                if called(node) in PRODUCTS:
                    products.append(node)
                else:
                    matrices.add(node)
            if any(each in follows for each in node.all_input_nodes):
                follows[node] = None
        covered: set[Node] = set()
        for merge in reversed(products):
            if merge not in covered:
                region = _ancestors(merge, follows)
                covered.update(region)
                yield Mixture(merge, region, [], 1)


def _is_reshaped_to_matrices(node: Node) -> bool:
    return any(called(each) in ("view", "reshape") and example(each).ndim > example(node).ndim for each in users(node))


def _ancestors(last: Node, among: Iterable[Node]) -> list[Node]:
    found, allowed = [last], set(among)
    for node in found:
        for each in node.all_input_nodes:
            if each in allowed:
                allowed.remove(each)
                found.append(each)
    return found


def _is_float(node: Node) -> bool:
    value = example(node)
    return isinstance(value, Tensor) and value.is_floating_point()


def _size(node: Node) -> int:
    value = example(node)
    return math.prod(each for each in value.shape if type(each) is int) if isinstance(value, Tensor) else 0


def _only_user(node: Node) -> Node | None:
    return users(node)[0] if len(users(node)) == 1 else None


def _is_plain_sum(node: Node) -> bool:
    return called(node) == "add" and _is_float(node) and len(node.args) == 2 and node.kwargs.get("alpha", 1) == 1


def _addends(node: Node) -> list[Any]:
    addends, waiting = [], list(node.args)
    while waiting:
        each = waiting.pop()
        if isinstance(each, Node) and _is_plain_sum(each) and _only_user(each):
            waiting += each.args
        else:
            addends.append(each)
    return addends[::-1]


def _alternatives(node: Any) -> list[Any]:
    """A chain of `where`, each of which falls back on the next, and then what the last falls back on."""
    chain = [node]
    while isinstance(node, Node) and called(node) == "where" and len(node.args) == 3:
        if len(chain) > 1 and not _only_user(node):
            break
        node = node.args[2]
        chain.append(node)
    return chain


def _is_along_one_axis(node: Node) -> bool:
    return len(node.args) > 1 and len(node.args[1] or ()) == 1 and example(node.args[0]).ndim > 1


def _labels(node: Node) -> tuple[list[Node], list[list[Any]], list[Any]] | None:
    """For a product that only weighs one factor and sums it along one axis, as in `einsum`.

    Gives the factors, their labels, and the result's after that of the axis.
    """
    if called(node) == "einsum" and "->" in node.args[0]:
        equation, factors = node.args[0].replace(" ", ""), list(node.args[1])
    elif called(node) in ("matmul", "bmm") and min(example(each).ndim for each in node.args) > 1:
        equation, factors = "...ik,...kj->...ij", list(node.args)
    else:
        return None
    *labels, result = map(_spelled_out, equation.replace("->", ",").split(","), [*factors, node])
    summed = {each for own in labels for each in own} - set(result)
    if len(summed) != 1 or any(len(set(own)) < len(own) for own in labels):
        return None
    (label,) = summed
    count = max(
        example(each).shape[own.index(label)] for each, own in zip(factors, labels, strict=True) if label in own
    )
    if type(count) is not int or _size(node) * count > max(map(_size, factors)):
        return None
    return factors, labels, [label, *result]


def _spelled_out(letters: str, node: Node) -> list[Any]:
    before, dots, after = letters.partition("...")
    unnamed = example(node).ndim - len(before + after) if dots else 0
    return [*before, *range(-unnamed, 0), *after]


def _unsummed(operators: Operators, node: Node, value_of: Lookup) -> Value:
    """The product's terms, along the first axis."""
    factors, labels, order = _labels(node)  # type: ignore[misc]
    aligned = []
    for factor, own in zip(map(value_of, factors), labels, strict=True):
        shape = tuple(factor.shape[own.index(each)] if each in own else 1 for each in order)
        aligned.append(
            operators.builder.reshape(factor.permute([own.index(each) for each in order if each in own]), shape)
        )
    return reduce(partial(operators.compute, "mul"), aligned)
