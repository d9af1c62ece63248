"""Has PyTorch spell an operator that has no translation in simpler ones."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from .call import TRANSLATIONS, name_of, on_cpu
from .mutation import mutates

_RESIZINGS = ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "bicubic2d", "trilinear3d")


@cache
def _table() -> dict[Any, Any]:
    resizings = [getattr(torch.ops.aten, f"upsample_{kind}") for kind in _RESIZINGS]
    table = {**torch._decomp.core_aten_decompositions(), **torch._decomp.get_decompositions(resizings)}
    return {operator: function for operator, function in table.items() if name_of(operator) not in TRANSLATIONS}


def without_cpu_kernels() -> Any:
    """Meanwhile, PyTorch spells a recurrent layer in plain operators."""
    return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)


def is_decomposable(operator: Any) -> bool:
    return operator in _table() or operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


class Decompositions:
    """Traces each operator once for each kind of arguments."""

    def __init__(self) -> None:
        self._traced: dict[str, GraphModule | None] = {}

    def of(self, node: Node) -> GraphModule | None:
        """It takes the node's tensors, in their order."""
        key = repr((node.target, map_arg((node.args, node.kwargs), _signature)))
        if key not in self._traced:
            self._traced[key] = _trace(node) if is_decomposable(node.target) else None
        return self._traced[key]


def _signature(node: Node) -> Any:
    example = node.meta["val"]
    return (tuple(example.shape), example.stride(), example.dtype) if isinstance(example, Tensor) else example


def _trace(node: Node) -> GraphModule | None:
    def apply(*tensors: Tensor) -> Any:
        waiting = iter(tensors)
        args, kwargs = map_arg((node.args, node.kwargs), lambda _: next(waiting))
        return node.target(*args, **on_cpu(kwargs))

    examples: list[Tensor] = []
    map_arg((node.args, node.kwargs), lambda each: examples.append(each.meta["val"]))
    if not all(map(torch.is_tensor, examples)):  # A number from `item()`, which a trace cannot take.
        return None
    with torch._subclasses.FakeTensorMode(), torch.no_grad(), without_cpu_kernels():
        tensors = [torch.empty_strided(each.shape, each.stride(), dtype=each.dtype) for each in examples]
        module = make_fx(apply, _table())(*tensors)
        if any(map(mutates, module.graph.nodes)):
            module = make_fx(torch.func.functionalize(module), _table())(*tensors)
    module.graph.eliminate_dead_code()
    return None if any(each.target is node.target for each in module.graph.nodes) else module
