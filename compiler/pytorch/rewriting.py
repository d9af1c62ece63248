"""Writes a new graph from an exported one, with an example of every new node's result."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .nodes import example, is_check


class CannotRewrite(Exception):
    pass


class Rewriter:
    """`new` has what stands for each of the old nodes."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.new: dict[Node, Any] = {}
        self.fake = torch._subclasses.FakeTensorMode()
        self._meta: dict[str, Any] = {}

    def rewritten(self, module: GraphModule) -> GraphModule:
        """The module itself if that fails, so that the translation names the operators that it cannot run."""
        try:
            for node in module.graph.nodes:
                self._meta = node.meta
                if not is_check(node):
                    self.new[node] = self.visit(node)
        except CannotRewrite:
            return module
        self.graph.eliminate_dead_code()
        return GraphModule(module, self.graph)

    def visit(self, node: Node) -> Any:
        """Copies it, which takes a node for each of its inputs."""
        if not all(isinstance(self.new.get(each), Node) for each in node.all_input_nodes):
            raise CannotRewrite
        return self.graph.node_copy(node, self.new.__getitem__)

    def emit(self, target: Any, *args: Any, result: Any = None, **kwargs: Any) -> Node:
        def stand_in(node: Node) -> Any:
            value = example(node)
            return torch.empty(value.shape, dtype=value.dtype) if isinstance(value, Tensor) else value

        node = self.graph.call_function(target, args, kwargs)
        if result is None:
            with self.fake:
                result = target(*map_arg(args, stand_in), **map_arg(kwargs, stand_in))
        node.meta = self._meta | {"val": result}
        return node
