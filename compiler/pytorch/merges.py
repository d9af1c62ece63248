"""The ways in which models merge their experts' results. Each is a sum of terms, one or more for each expert."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from torch.fx import Node

from ..experts import MOST_EXPERTS, checked_choices, layers
from ..operators import Number, Operators
from ..recomputing import contracted
from ..values import Value
from .nodes import called, example, is_float, only_user, size

Lookup = Callable[[Any], Any]
"""From a node, or a number, to its value."""


@dataclass
class Terms:
    """The `experts`' terms, any `others`, and any `gates` that were made for them."""

    experts: list[Value]
    others: list[Number] = field(default_factory=list)
    gates: list[Value] = field(default_factory=list)


def is_plain_sum(node: Node | None) -> bool:
    is_sum = node is not None and called(node) == "add" and is_float(node)
    return is_sum and len(node.args) == 2 and node.kwargs.get("alpha", 1) == 1  # type: ignore[union-attr]


def addends(node: Node) -> list[Any]:
    """Of a tree of additions."""
    found, waiting = [], list(node.args)
    while waiting:
        each = waiting.pop()
        if isinstance(each, Node) and is_plain_sum(each) and only_user(each):
            waiting += each.args
        else:
            found.append(each)
    return found[::-1]


def of_additions(node: Node, region: Sequence[Node], value_of: Lookup) -> Terms:
    terms, inside = Terms([]), set(region)
    for each in addends(node):
        if each in inside:
            terms.experts.append(value_of(each).expand(tuple(example(node).shape)))
        else:
            terms.others.append(value_of(each))
    return terms


def alternatives(node: Any) -> list[Any]:
    """A chain of `where`, each of which falls back on the next, and then what the last falls back on."""
    chain = [node]
    while isinstance(node, Node) and called(node) == "where" and len(node.args) == 3:
        if len(chain) > 1 and not only_user(node):
            break
        node = node.args[2]
        chain.append(node)
    return chain


def of_alternatives(operators: Operators, node: Node, value_of: Lookup) -> Terms:
    computed = operators.builder.computed
    *links, last = alternatives(node)
    terms, is_free = Terms([]), Value.uniform(1)
    for condition, choice in (map(value_of, link.args[:2]) for link in links):
        terms.gates.append(computed(operators.where(condition, is_free, 0)))
        terms.experts.insert(0, operators.where(terms.gates[-1], choice, 0.0).expand(tuple(example(node).shape)))
        is_free = computed(operators.where(condition, 0, is_free))
    terms.others.append(operators.where(is_free, value_of(last), 0.0))
    return terms


def is_sum_along_an_axis(node: Node) -> bool:
    has_one_axis = called(node) == "sum" and len(node.args) > 1 and len(node.args[1] or ()) == 1
    return has_one_axis and example(node.args[0]).ndim > 1


def of_sum(node: Node, value_of: Lookup) -> Terms:
    return Terms(layers(value_of(node.args[0]).move_axis(node.args[1][0], 0)))


def is_choice(node: Node) -> bool:
    """Whether it may take each token's row from one layer of a stack."""
    if called(node) == "index":
        return len(node.args[1]) == 2 and all(node.args[1]) and example(node.args[0]).ndim == 3
    rank = example(node).ndim if called(node) == "gather" else 0
    return rank > 1 and node.args[1] not in (-1, rank - 1)


def of_choice(operators: Operators, node: Node, value_of: Lookup) -> Terms:
    """For `stack.gather(axis, chosen)`, and for `stack[tokens, chosen]` or `stack[chosen, tokens]`."""
    builder, stack, shape = operators.builder, value_of(node.args[0]), tuple(example(node).shape)
    if called(node) == "gather":
        axis, chosen = node.args[1], value_of(node.args[2]).compact()
        stack = stack.tile(
            [range(stack.shape[axis] if each == axis % len(shape) else length) for each, length in enumerate(shape)]
        )
        results = [stack.narrow(axis, number, 1) for number in range(min(stack.shape[axis], MOST_EXPERTS + 1))]
    else:
        indices = list(map(value_of, node.args[1]))
        spaced = (shape[0], *[1] * (len(shape) - 2))
        tokens = operators.known(np.arange(shape[0]).reshape(spaced))
        if tokens not in indices or stack.shape[indices.index(tokens)] != shape[0]:
            return Terms([])
        axis = 1 - indices.index(tokens)
        chosen = builder.reshape(indices[axis], (*indices[axis].shape, 1))
        count = stack.shape[axis]
        chosen = operators.where(
            operators.compare("lt", chosen, 0), operators.compute("add", chosen, count, is_float=False), chosen
        )
        results = [builder.reshape(each, (*spaced, shape[-1])) for each in layers(stack.move_axis(axis, 0))]
    gates = layers(checked_choices(operators, chosen, len(results)))
    return Terms([operators.where(*pair, 0.0).expand(shape) for pair in zip(gates, results, strict=True)], gates=gates)


class Contraction(NamedTuple):
    """A product, with the labels of its `factors`' axes, of its `result`'s, and of those that are `summed`."""

    factors: list[Node]
    labels: list[list[Any]]
    result: list[Any]
    summed: list[Any]

    @classmethod
    def of(cls, node: Node) -> "Contraction | None":
        if called(node) == "einsum" and "->" in node.args[0]:
            equation, factors = node.args[0].replace(" ", ""), list(node.args[1])
        elif called(node) in ("matmul", "bmm") and min(example(each).ndim for each in node.args) > 1:
            equation, factors = "...ik,...kj->...ij", list(node.args)
        else:
            return None
        *labels, result = map(_spelled_out, equation.replace("->", ",").split(","), [*factors, node])
        summed = [each for each in dict.fromkeys(label for own in labels for label in own) if each not in result]
        has_diagonal = any(len(set(own)) < len(own) for own in labels)
        return cls(factors, labels, result, summed) if summed and not has_diagonal else None

    def only_weighs(self, node: Node) -> bool:
        """Whether one factor has all the axes, so that the others just weigh its layers."""
        axes = (zip(own, example(each).shape, strict=True) for each, own in zip(self.factors, self.labels, strict=True))
        count = max(length for own in axes for label, length in own if label == self.summed[0])
        return len(self.summed) == 1 and type(count) is int and size(node) * count <= max(map(size, self.factors))

    def stack(self, operators: Operators, gates: Sequence[Node], value_of: Lookup) -> Value | None:
        """Summed along all axes but one, which comes first: that of a gate, or else the first."""
        builder = operators.builder
        of_gates = [
            label for each, own in zip(self.factors, self.labels, strict=True) if each in gates for label in own
        ]
        kept = next((label for label in self.summed if label in of_gates), self.summed[0])
        outer, inner = [kept, *self.result], [label for label in self.summed if label != kept]

        weights: list[Value] = []
        matrices: list[Value] = []
        for factor, own in zip(map(value_of, self.factors), self.labels, strict=True):
            is_weight = set(own).isdisjoint(inner)
            order = outer if is_weight else outer + inner
            shape = tuple(factor.shape[own.index(each)] if each in own else 1 for each in order)
            aligned = builder.reshape(factor.permute([own.index(each) for each in order if each in own]), shape)
            (weights if is_weight else matrices).append(aligned)
        if matrices:
            if len(matrices) != 2 or len({each.shape[len(outer) :] for each in matrices}) > 1:
                return None
            rows = [builder.reshape(x, (*x.shape[: len(outer)], math.prod(x.shape[len(outer) :]))) for x in matrices]
            shape = np.broadcast_shapes(*(each.shape for each in rows))
            weights.append(contracted(operators.products, *(each.expand(shape) for each in rows)))
        return reduce(partial(operators.compute, "mul"), weights)


def _spelled_out(letters: str, node: Node) -> list[Any]:
    before, dots, after = letters.partition("...")
    unnamed = example(node).ndim - len(before + after) if dots else 0
    return [*before, *range(-unnamed, 0), *after]
