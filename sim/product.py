"""D = A·B + C on the simulated RTL."""

import math
import os
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from macgrid.golden.codes import Array, to_array
from macgrid.golden.epilogue import attach
from macgrid.golden.operands import Operands, prepare
from macgrid.golden.sparse import Sparse
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design, require_design
from macgrid.spec.epilogue import Epilogue
from macgrid.spec.errors import MacgridError
from macgrid.spec.memory import Memory, MemoryOnBus, on_bus

from .accelerator import run_accelerator
from .driver import Progress, run_jobs
from .image import Image, lay_out


@dataclass(frozen=True, eq=False)
class Run:
    """What a simulated product returned."""

    d: Array = field(repr=False)
    """Exactly what the hardware returned, in its output dtype."""
    values: Array = field(repr=False)
    """The same in real units: `d` itself, or float64 where the operands were quantised."""
    cycles: int
    """Counted by the simulation, from the first operand in to the last result out."""
    utilization: float
    """The share of multiplier cycles that did useful work."""
    seconds: float
    """The time that the simulator ran, without building it."""
    counters: dict[str, int] | None = None
    """The accelerator's: the job's cycles by kind, and the bytes read and written. Also its memory's, if it has any."""
    bound: str | None = None
    """What limited the accelerator, by its counters: "compute" or "memory"."""


def matmul(
    a: ArrayLike | Sparse,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    design: Design,
    backend: str = "jit",
    arithmetic: Arithmetic | str | None = None,
    a_scale: ArrayLike | None = None,
    b_scale: ArrayLike | None = None,
    quantize: str | None = None,
    memory: Memory | None = None,
    epilogue: Epilogue | None = None,
    waves: str | os.PathLike[str] | None = None,
) -> Run:
    """Simulate D = A·B + C on the design, cycle by cycle. A is M×K, B is K×N, and C broadcasts to M×N.

    `arithmetic` chooses among those of a design that has several. Float operands of an integer or block-scaled one
    are quantised as `quantize` says, unless their block scales are given. `memory` and `epilogue` are for the
    accelerator. `waves` names a VCD file to write.
    """
    mode = require_design(design).mode(arithmetic)
    operands = prepare(a, b, c, mode, quantize, a_scale=a_scale, b_scale=b_scale, sparse=design.sparse)
    return simulate(attach(operands, epilogue), design, backend, memory=memory, waves=waves)[0]


def simulate(
    operands: Operands,
    design: Design,
    backend: str,
    *,
    memory: Memory | None = None,
    waves: str | os.PathLike[str] | None = None,
    progress: Progress = lambda _: None,
) -> tuple[Run, Array]:
    """The run, and the words of its D."""
    check_job(operands, design, memory)
    counters = bound = None
    if design.traits.has_memory:
        design.accelerator.warn_if_blocks_stall(*operands.mnk)
        image = Image(design.accelerator.bus_bytes)
        memory = on_bus(memory or Memory(), design.accelerator.bus_bytes)
        job = lay_out(image, operands, design)
        system = run_accelerator(image.memory(), [job], design, memory, backend, waves=waves, progress=progress)
        if error := system.errors[0]:
            raise RuntimeError(f"the accelerator ended a valid job with the error {error.name}")
        words, cycles, seconds = job.d.read(system.memory), system.cycles, system.seconds
        counters = system.counters
        bound = None if counters is None else _bound(counters, memory)
    else:
        outcome = run_jobs([operands], design, backend, waves=waves, progress=progress)
        words, cycles, seconds = outcome.words[0], outcome.cycles, outcome.seconds
    return replace(run_from(words, operands, design, cycles, seconds), counters=counters, bound=bound), words


def check_job(operands: Operands, design: Design, memory: Memory | None = None) -> None:
    """Refuse what the design has no hardware for."""
    check_memory(design, memory)
    if operands.epilogue is not None and not design.traits.has_memory:
        raise MacgridError("an epilogue belongs to the accelerator; choose top 'accelerator'")
    if operands.epilogue is not None and not design.epilogue:
        raise MacgridError("this accelerator is built without an epilogue")


def check_memory(design: Design, memory: Memory | None) -> None:
    if memory is not None and not design.traits.has_memory:
        raise MacgridError("a memory belongs to the accelerator; choose top 'accelerator'")
    if not isinstance(memory, Memory | None):
        raise MacgridError(f"memory must be a macgrid.Memory, not {memory!r}")


def run_from(words: Array, operands: Operands, design: Design, cycles: int, seconds: float) -> Run:
    utilization = math.prod(operands.mnk) / (cycles * design.hardware.multipliers << design.sparse)
    d = to_array(words, operands.result)
    return Run(d, d if operands.units is None else operands.values(words), cycles, utilization, seconds)


def _bound(counters: dict[str, int], memory: MemoryOnBus) -> str:
    """Memory-bound, where moving the bytes, or waiting for them, takes longer than the grid's own work."""
    read, written = counters["bytes_read"], counters["bytes_written"]
    moving = max((read + written) / memory.both_ways, max(read, written) / memory.each_way)
    waiting = counters["waiting_for_operands"] + counters["waiting_to_write"]
    return "memory" if max(moving, waiting) > counters["computing"] + counters["filling_or_draining"] else "compute"
