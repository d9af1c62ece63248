"""What a product costs, without simulating it. docs/estimates.md says how, and how well."""

import functools

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.memory import Memory

from ..workload import Cost, Layer
from .accelerator import accelerator_cost
from .core import core_cost

__all__ = ["predict"]


def predict(layer: Layer, design: Design, arithmetic: Arithmetic, memory: Memory | None = None) -> Cost:
    """The cost of all the layer's products, one after the other. Exact for a core or an MMA unit."""
    shape = Layer("", layer.m, layer.n, layer.k, bias=layer.bias, transposed=layer.transposed)
    return _one_product(shape, design, arithmetic, memory) * layer.count


@functools.lru_cache(maxsize=4096)
def _one_product(layer: Layer, design: Design, arithmetic: Arithmetic, memory: Memory | None) -> Cost:
    if design.traits.has_memory:
        return accelerator_cost(layer, design.accelerator, arithmetic, memory or Memory())
    return core_cost(layer, design.array, arithmetic)
