"""What a product costs, without simulating it. docs/estimates.md says how, and how well.

A core's cost is a formula, in `core`. The accelerator's is modelled task by task, in the terms of `rtl.accelerator`:

    accelerator            counts what needs no timing, and picks the tasks that are timed
    tasks                  cuts a job into tasks, and works out the bursts that each needs
    weight_stationary,
    output_stationary      when the core takes each task's vectors
    dma                    when those have arrived, and when results have room
    bus                    when the memory serves each burst
    dram                   the bandwidth and latency that channels and a DRAM come to
    constants              the latencies and capacities, from the RTL's own names

Times are in cycles since the job's start. They are floats, because bursts are averaged.
"""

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
    # Without its name and count, a layer finds the cached cost of any other of its shape.
    shape = Layer("", layer.m, layer.n, layer.k, bias=layer.bias, transposed=layer.transposed)
    return _one_product(shape, design, arithmetic, memory) * layer.count


@functools.lru_cache(maxsize=4096)
def _one_product(layer: Layer, design: Design, arithmetic: Arithmetic, memory: Memory | None) -> Cost:
    if design.traits.has_memory:
        return accelerator_cost(layer, design.accelerator, arithmetic, memory or Memory())
    return core_cost(layer, design.array, arithmetic)
