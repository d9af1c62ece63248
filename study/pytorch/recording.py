"""Records every operator of a model that has no weights, and supplies the few values that its code asks for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from macgrid.spec.design import Design

from ..target import GOLDEN, Target
from ..workload import Layer
from .loading import HOST_MODULES
from .offload import Offload, is_composite
from .operators import even_ends


def storage(tensor: Tensor) -> int:
    """Views of one tensor have the same."""
    return int(tensor.untyped_storage()._cdata)


@dataclass(eq=False)
class Node:
    """One call of an operator. `layers` are its products, and `sources` has what wrote each storage that it reads."""

    operator: Any
    module: str
    args: Any
    kwargs: dict[str, Any]
    outputs: list[Tensor]
    layers: list[Layer]
    sources: dict[int, list["Node"]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(getattr(self.operator, "overloadpacket", self.operator).__name__)

    @property
    def inputs(self) -> list[Tensor]:
        return _tensors((self.args, self.kwargs))

    @property
    def factors(self) -> Sequence[Tensor]:
        """Of a product."""
        return self.inputs[1:3] if "add" in self.name else self.inputs[:2]


class Recording(Offload):
    """Code that routes tokens looks at values. It gets those that follow if every product gives zeros."""

    def __init__(self, host: Iterable[str] = ()) -> None:
        super().__init__(Target.of(Design(), backend=GOLDEN), host, also_host=HOST_MODULES)
        self.nodes: list[Node] = []
        """Without views."""
        self._writers: dict[int, list[Node]] = {}
        self._values: dict[int, Tensor] = {}
        self._replayed: set[Node] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, len(self.layers)
        if is_composite(func) or getattr(func, "is_view", False):
            return super().__torch_dispatch__(func, types, args, kwargs)
        try:
            result = super().__torch_dispatch__(func, types, args, kwargs)
        except (NotImplementedError, RuntimeError):
            result = self._from_values(func, args, kwargs)
        node = Node(func, self.modules.current, args, kwargs, _tensors(result), self.layers[first:])
        node.sources = {storage(each): self._writers.get(storage(each), []) for each in node.inputs}
        for written in map(storage, node.outputs):
            self._writers[written] = [*self._writers.get(written, ()), node]
        self.nodes.append(node)
        return result

    def _run(self, func: Any, operator: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """A stack of experts needs no tensor for each."""
        if func.overloadpacket.__name__ != "_grouped_mm" or (args[0].ndim, args[1].ndim) != (2, 3):
            return super()._run(func, operator, args, kwargs)
        a, b = args[:2]
        with _disable_current_modes():
            result = self._multiply("_grouped_mm", a, b[0], None)
        layer = self.layers.pop()
        ends = pairwise([0, *even_ends(a, b, len(b))])
        self.layers += [replace(layer, m=end - start) for start, end in ends if end > start]
        return result

    def _from_values(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with _disable_current_modes():
            self._replay(_tensors((args, kwargs)))
            result = self._on_cpu(func, args, kwargs)
            wants_values = str(kwargs.get("device")) == "cpu"
            return result if wants_values else tree_map_only(Tensor, lambda each: each.to("meta"), result)

    def _on_cpu(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map_only(Tensor, self._value, (args, kwargs))
        return func(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))

    def _value(self, tensor: Tensor) -> Tensor:
        """A view of zeros, until a replay writes them. Pages that are never touched take no memory."""
        if not tensor.is_meta:
            return tensor
        if storage(tensor) not in self._values:
            self._values[storage(tensor)] = torch.from_numpy(np.zeros(tensor.untyped_storage().nbytes(), np.uint8))
        octets = self._values[storage(tensor)].untyped_storage()
        return torch.empty(0, dtype=tensor.dtype).set_(octets, tensor.storage_offset(), tensor.shape, tensor.stride())

    def _replay(self, wanted: Iterable[Tensor]) -> None:
        needed = set(self._needed(node for each in wanted for node in self._writers.get(storage(each), ())))
        for node in filter(needed.__contains__, self.nodes):
            results = _tensors(self._on_cpu(node.operator, node.args, node.kwargs))
            for output, result in zip(node.outputs, results, strict=True):
                self._value(output).copy_(result)

    def _needed(self, nodes: Iterable[Node]) -> Iterator[Node]:
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node not in self._replayed and not node.layers:
                self._replayed.add(node)
                waiting += [source for writers in node.sources.values() for source in writers]
                yield node


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
