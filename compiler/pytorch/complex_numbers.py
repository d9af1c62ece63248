"""Spells complex numbers as pairs of real ones, as far as rotary embeddings use them."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .nodes import called, example
from .rewriting import CannotRewrite, Rewriter

aten = torch.ops.aten

_MOVING = ("view", "reshape", "unsqueeze", "squeeze", "slice", "select", "expand", "transpose", "permute", "clone")


class _Pair(NamedTuple):
    real: Node
    imaginary: Node


def without_complex_numbers(module: GraphModule) -> GraphModule:
    return _AsPairs().rewritten(module) if any(map(_is_complex, module.graph.nodes)) else module


def _is_complex(node: Node) -> bool:
    return isinstance(example(node), Tensor) and example(node).is_complex()


class _AsPairs(Rewriter):
    def visit(self, node: Node) -> Any:
        name, times = called(node), partial(self.emit, aten.mul.Tensor)
        args = [self.new.get(each, each) if isinstance(each, Node) else each for each in node.args]
        match name, args:
            case "view_as_complex", [pairs]:
                return _Pair(*(self.emit(aten.select.int, pairs, -1, part) for part in range(2)))
            case "view_as_real", [_Pair() as pair]:
                return self.emit(aten.stack.default, list(pair), -1)
            case "polar", [length, angle]:
                return _Pair(*(times(length, self.emit(each, angle)) for each in (aten.cos.default, aten.sin.default)))
            case "mul", [_Pair(a, b), _Pair(c, d)]:
                real = self.emit(aten.sub.Tensor, times(a, c), times(b, d))
                return _Pair(real, self.emit(aten.add.Tensor, times(a, d), times(b, c)))
            case "mul", [_Pair() as pair, Node() | float() | int() as factor]:
                return _Pair(*(times(each, factor) for each in pair))
            case "to", [_Pair() as pair, *_] if _is_complex(node):
                return pair
            case _, [_Pair() as pair, *others] if name in _MOVING and _is_complex(node):
                return _Pair(*(self.emit(node.target, each, *others) for each in pair))
        if _is_complex(node):
            raise CannotRewrite
        return super().visit(node)
