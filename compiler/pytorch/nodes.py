"""Questions about the nodes of an exported graph."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from .call import name_of

PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum")

_CHECKS = ("_assert", "sym_constrain_range", "_functional_assert", "_linalg_check_errors")


def called(node: Node) -> str:
    """The name of its operator, if it has one."""
    if isinstance(node.target, torch._ops.OpOverload):
        return name_of(node.target)
    return str(node.target.__name__) if node.op == "call_function" else ""


def example(node: Node) -> Any:
    return node.meta.get("val")


def is_float(node: Node) -> bool:
    value = example(node)
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def size(node: Node) -> int:
    """Its elements, without any axis whose length depends on the data."""
    value = example(node)
    return math.prod(each for each in value.shape if type(each) is int) if isinstance(value, torch.Tensor) else 0


def has_open_shape(node: Node) -> bool:
    """Whether it depends on the data."""
    tensors = (each for each in tree_leaves(example(node)) if isinstance(each, torch.Tensor))
    return any(type(size) is not int for each in tensors for size in each.shape)


def is_check(node: Node) -> bool:
    return bool(node.op == "call_function" and node.target.__name__.startswith(_CHECKS))


def users(node: Node) -> list[Node]:
    return [user for user in node.users if not is_check(user)]


def only_user(node: Node) -> Node | None:
    return users(node)[0] if len(users(node)) == 1 else None


def are_equal(one: Any, other: Any) -> bool:
    """Whether two nodes, or arguments, are the same operators on the same inputs."""
    if one is other:
        return True
    if isinstance(one, Node) and isinstance(other, Node):
        is_same_call = one.op == other.op == "call_function" and one.target is other.target
        return is_same_call and one.kwargs == other.kwargs and are_equal(one.args, other.args)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(are_equal, one[::-1], other[::-1]))  # Weights differ soonest.
    return bool(one == other)


def same_as(node: Node, others: Iterable[Node]) -> Node:
    """The first of the others that equals it, or else the node itself."""
    return next((other for other in others if are_equal(node, other)), node)
