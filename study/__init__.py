"""Whole models on a design: traces, estimates, sweeps and reports. The names here are public."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.chip import Chip
from macgrid.spec.chips import find_chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError, require_extra
from macgrid.spec.memory import Memory

from .chip.collectives import collective
from .chip.linear import linear_cost
from .energy import EnergyTable
from .streams import Replay, replay
from .target import Target
from .trace import Trace
from .workload import Cost, Layer

__all__ = ["Cost", "EnergyTable", "Replay", "Trace", "collective", "estimate", "offload", "replay"]


def offload(
    design: Design,
    *,
    backend: str = "jit",
    arithmetic: Arithmetic | str | None = None,
    memory: Memory | None = None,
    quantize: str | None = None,
    host: str | Iterable[str] = (),
) -> AbstractContextManager[Trace]:
    """Inside this block, PyTorch's matrix products run on the design, and the trace gets a row for each.

    `backend` is a simulator, or "golden" for the same bits with predicted cycles. Modules whose names match a pattern
    of `host`, such as "lm_head" or "*.router", stay on the host. The other options are those of `macgrid.matmul`.
    """
    target = Target.of(design, arithmetic=arithmetic, memory=memory, backend=backend, quantize=quantize)
    require_extra("offload", "models", "torch")
    from .pytorch.offload import Offload

    return Offload(target, [host] if isinstance(host, str) else host)


def estimate(
    m: int,
    n: int,
    k: int,
    *,
    design: Design | None = None,
    chip: Chip | str | None = None,
    arithmetic: Arithmetic | str | None = None,
    memory: Memory | None = None,
) -> Cost:
    """What an M×K by K×N product costs on a `design` or on a `chip`, without simulating it.

    A core's and an MMA unit's cycles are exact. On a chip it is a linear layer, with a result as wide as its input.
    """
    layer = Layer.checked("", m, n, k)
    if design is not None and chip is None:
        return Target.of(design, arithmetic=arithmetic, memory=memory).predict(layer)
    if chip is None or design is not None or memory is not None:
        raise MacgridError("give either a design, with any memory, or a chip, which has its own")
    return linear_cost(layer, find_chip(chip), arithmetic)
