"""The chip's timing model. It follows each command through the fetcher, the queues and its unit, and computes nothing.

Latencies and capacities are the RTL's own constants, and nothing is fitted. Two things are averages: reads and writes
share a plain memory evenly, and two requests meet at the SRAM by chance.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.commands import Unit, next_core

from ..activity import CoreProgram
from ..work import Work
from .clock import REGISTER, Clock
from .core import Core
from .links import Path
from .memory import SharedMemory
from .pieces import grain_of


class Timed(NamedTuple):
    """`spans` has for each unit of each core a row for each command: its start and its end."""

    cycles: int
    spans: list[dict[Unit, Array]]
    counters: dict[str, int]
    """Those of the memories."""


def time_programs(chip: Chip, programs: Sequence[CoreProgram], work: Sequence[Sequence[Work]]) -> Timed:
    """With a program, and its commands' work, for each core of each chip."""
    clock, chips = Clock(), len(programs) // chip.cores
    grain = grain_of(programs, work, chip.hardware)
    memories = [SharedMemory(clock, chip, grain) for _ in range(chips)]
    cores = [Core(clock, memories[each.chip], each, own) for each, own in zip(programs, work, strict=True)]
    paths = []
    for place, core in enumerate(cores):
        for ring in chip.hardware.rings:
            paths.append(Path.of(clock, chip, ring))
            core.messages.outgoing[ring] = paths[-1]
            cores[next_core(place, ring, chips, chip.cores)].messages.incoming[ring] = paths[-1]
    clock.run()

    spans = [{unit: core.progress.spans(unit) for unit in Unit} for core in cores]
    ends = [int(each.max(initial=0)) for own in spans for each in own.values()]
    counters = Counter[str]()
    for memory in memories:
        counters.update(memory.counters())
    return Timed(round(np.max(ends + [path.settled for path in paths])) + 4 * REGISTER, spans, dict(counters))
