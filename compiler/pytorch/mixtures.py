"""Finds where a graph may merge the results of experts. What is found here changes the cycles, and never the result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from torch import Tensor
from torch.export.graph_signature import ExportGraphSignature
from torch.fx import Graph, Node

from .. import experts, reductions
from ..operators import Operators
from ..ops import Op
from ..recomputing import History
from ..values import Value
from . import merges
from .merges import Contraction, Lookup, Terms
from .nodes import PRODUCTS, called, example, is_float, only_user, same_as, size, users

_DISCRETE = ("argmax", "argmin", "sort", "argsort", "max")
_SOFT = ("softmax", "_softmax")
_THRESHOLDS = ("gt", "ge", "lt", "le")
_OTHER_LAYERS = ("scaled_dot_product", "conv", "embedding")
_WEIGHING = ("mul", "where", "masked_fill")
_PICKING = ("index", "index_select", "embedding")


@dataclass
class Mixture:
    """At the node `merge`. The experts' work is in the `region`, and the router's results that it reads are `gates`."""

    merge: Node
    region: list[Node]
    gates: list[Node]
    picks: int | None

    def routed(self, operators: Operators, value_of: Lookup, ops: list[Op]) -> Value | None:
        """`ops` are those that were described for the region. None if these are no experts after all."""
        builder, first_op = operators.builder, len(operators.builder.graph.ops)
        terms = self._terms(operators, value_of)
        gates = dict.fromkeys(
            leaf.buffer for gate in [*map(value_of, self.gates), *terms.gates] for leaf in gate.leaves
        )
        operators.products.keeps_origins = False
        own_ops = (op for op in ops + builder.graph.ops[first_op:] if op.target.buffer not in gates)
        history = History(operators.products, own_ops)
        if not self.gates:
            total = experts.picked_by_index(operators, history, terms.experts[0]) if terms.experts else None
            if total and total.size > size(self.merge):
                total = reductions.reduce(builder, total, "sum", [-2])
        else:
            total = experts.weighted_sum(operators, history, terms.experts, list(gates), self.picks)
        if total is None:
            return None
        total = reduce(partial(operators.compute, "add"), terms.others, total)
        return builder.reshape(total, tuple(example(self.merge).shape))

    def _terms(self, operators: Operators, value_of: Lookup) -> Terms:
        """Without gates, an index picks the matrices. Then one term has a row for each of its elements."""
        merge = self.merge
        contraction = Contraction.of(merge)
        if not self.gates and not (contraction and len(contraction.summed) > 1):
            return Terms([value_of(merge)])
        if contraction:
            if (stack := contraction.stack(operators, self.gates, value_of)) is None:
                return Terms([])
            return Terms(experts.layers(stack) if self.gates else [stack.move_axis(0, -2)])
        if called(merge) == "add":
            return merges.of_additions(merge, self.region, value_of)
        if called(merge) == "where":
            return merges.of_alternatives(operators, merge, value_of)
        if called(merge) == "sum":
            return merges.of_sum(merge, value_of)
        return merges.of_choice(operators, merge, value_of)


def find_mixtures(graph: Graph, signature: ExportGraphSignature) -> list[Mixture]:
    inputs = [node for node in graph.find_nodes(op="placeholder") if node.name in signature.user_inputs]
    routing = _Routing(graph, inputs)
    found = [routing.mixture_at(node) for node in graph.nodes if is_float(node) and node not in routing.picks]
    return [*filter(None, found), *_picked_by_index(graph, routing.varying)]


class _Routing:
    """`picks` has the nodes that say who goes where, each with how many experts a token gets, or None for all."""

    def __init__(self, graph: Graph, inputs: Sequence[Node]) -> None:
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.varying = set(inputs)
        self.picks: dict[Node, int | None] = {node: 1 for node in inputs if not is_float(node)}
        for node in graph.nodes:
            name, sources = called(node), node.all_input_nodes
            if self.varying.isdisjoint(sources) or name.endswith("_like") or name.startswith("new_"):
                continue
            self.varying.add(node)
            inherited = [self.picks[each] for each in sources if each in self.picks]
            if name in ("topk", "kthvalue") and isinstance(node.args[1], int):
                self.picks[node] = node.args[1]
            elif name in _DISCRETE and not is_float(node):
                self.picks[node] = 1
            elif name in _THRESHOLDS and (inherited or called(sources[0]) == "sigmoid"):
                self.picks[node] = max(filter(None, inherited), default=1)
            elif name in _SOFT or (inherited and not self._applies_gates(node)):
                self.picks[node] = max(filter(None, inherited), default=None)

    def _applies_gates(self, node: Node) -> bool:
        name, sources = called(node), node.all_input_nodes
        gates = [each for each in sources if each in self.picks]
        if name in PRODUCTS:
            return len(gates) < len(sources)
        grows = isinstance(example(node), Tensor) and size(node) > max(map(size, gates))
        if name in (*_PICKING, "gather"):
            grows |= name == "gather" and merges.is_choice(node)
            return grows and node.args[0] not in self.picks
        return name in _WEIGHING and grows and any(each in self.varying for each in sources if each not in gates)

    def mixture_at(self, node: Node) -> Mixture | None:
        user, contraction = only_user(node), Contraction.of(node)
        if merges.is_plain_sum(node) and not merges.is_plain_sum(user):
            addends = (each for each in merges.addends(node) if isinstance(each, Node) and only_user(each))
            regions = list(filter(self._is_gated_work, map(self._region, addends)))
            region = [each for own in regions for each in own] if len(regions) > 1 else []
        else:
            ends_chain = len(merges.alternatives(node)) > 2 and merges.alternatives(user)[1:2] != [node]
            is_merge = ends_chain or merges.is_sum_along_an_axis(node) or merges.is_choice(node) or contraction
            region = self._region(node) if is_merge else []
        if not self._is_gated_work(region):
            return None
        gates = self._gates(region)
        picks = max(filter(None, map(self.picks.get, gates)), default=None)
        if contraction and not (contraction.only_weighs(node) or (picks and len(contraction.summed) > 1)):
            return None
        return Mixture(node, region, gates, picks)

    def _region(self, last: Node) -> list[Node]:
        """The nodes that serve this one alone, without the router, and back to any layer that no expert has."""
        region = {last: None}
        waiting = set(last.all_input_nodes)
        while waiting:
            node = max(waiting, key=self.places.__getitem__)
            waiting.remove(node)
            is_work = node in self.varying and node not in self.picks and not called(node).startswith(_OTHER_LAYERS)
            if is_work and all(each in region for each in users(node)):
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
        if called(node) in _PICKING and node in varying and node.args[0] not in varying and is_float(node):
            index = same_as(node.all_input_nodes[-1], groups)
            groups.setdefault(index, []).append(node)
    for picks in groups.values():
        matrices = {each for each in picks if example(each.args[0]).ndim > 2 or _is_reshaped_to_matrices(each)}
        if not matrices:
            continue
        follows, products = dict.fromkeys(picks), []
        for node in graph.nodes:
            if not matrices.isdisjoint(node.all_input_nodes):
                if called(node) not in PRODUCTS:
                    matrices.add(node)
                elif varying.issuperset(node.all_input_nodes):
                    products.append(node)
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
