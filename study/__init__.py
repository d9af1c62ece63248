"""Whole models on a design: traces, estimates, sweeps and reports. The names here are public."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.errors import require_extra
from macgrid.spec.memory import Memory

from .chip.collectives import collective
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
    m: int, n: int, k: int, *, design: Design, arithmetic: Arithmetic | str | None = None, memory: Memory | None = None
) -> Cost:
    """What an M×K by K×N product costs, without simulating it. Only an accelerator's cycles are inexact."""
    return Target.of(design, arithmetic=arithmetic, memory=memory).predict(Layer.checked("", m, n, k))
