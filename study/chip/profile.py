"""Where the cycles of one run of a program went, by unit and by layer."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from macgrid.compiler.linking import Entry, Part
from macgrid.export.outputs import replacing
from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.commands import COMMAND_BYTES, Command, Mode, Move, Unit

from ..workload import Cost
from .timeline import Slice, perfetto_json
from .timing import time_commands
from .work import Work, work_of

_PRECEDENCE = (Unit.MATRIX, Unit.VECTOR, Unit.STORE, Unit.LOAD)


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The `cycles` and the `counters` come from the RTL if they are `simulated`, or else from the timing model."""

    cycles: int
    counters: dict[str, int]
    simulated: bool
    _chip: Chip = field(repr=False)
    _entry: Entry = field(repr=False)
    _scalars: tuple[int, ...] = field(repr=False)
    _spans: dict[Unit, Array] = field(repr=False, compare=False)

    @property
    def layers(self) -> dict[str, int]:
        """The cycles of each module, in the order of their first use. They add up to the whole."""
        cycles = Counter[str]()
        for part, cost, _ in part_costs(self):
            cycles[part.module] += cost.cycles
        return dict(cycles)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """A timeline of the units, as a JSON file that Perfetto opens."""
        with replacing(path) as draft:
            draft.write_text(perfetto_json(slices(self), self._chip.clock_mhz, simulated=self.simulated), "utf-8")

    @cached_property
    def _work(self) -> list[Work]:
        return list(work_of(self._entry.commands, self._chip.hardware, self._scalars))

    @cached_property
    def _parts_of(self) -> dict[Unit, Array]:
        """For each of a unit's commands, the number of its part."""
        units = np.array([command.unit for command in self._entry.commands])
        parts = np.searchsorted([part.end for part in self._entry.parts], np.arange(len(units)), side="right")
        return {unit: parts[units == unit] for unit in Unit}


def estimated(chip: Chip, entry: Entry, scalars: tuple[int, ...]) -> Profile:
    """It has every counter but that of the banks' conflicts."""
    work = list(work_of(entry.commands, chip.hardware, scalars))
    cycles, spans = time_commands(chip, entry.commands, work)
    steps = _steps(entry.commands, work)
    counters = {"cycles": cycles}
    counters |= {f"{unit.name.lower()}_busy": int(np.diff(_exclusive(spans[unit])).sum()) for unit in Unit}
    counters |= {"computing": steps[Unit.MATRIX], "vector_operations": steps[Unit.VECTOR]}
    counters["bytes_read"] = steps[Unit.LOAD] * chip.hardware.bus_bytes + COMMAND_BYTES * len(work)
    counters["bytes_written"] = steps[Unit.STORE] * chip.hardware.bus_bytes
    return Profile(
        cycles=cycles, counters=counters, simulated=False, _chip=chip, _entry=entry, _scalars=scalars, _spans=spans
    )


def moves_of(profile: Profile) -> Iterator[Move]:
    """Those that ran."""
    return (each for each in profile._entry.commands if isinstance(each, Move) and each.guard.passes(profile._scalars))


def _steps(commands: Sequence[Command], work: Sequence[Work]) -> Counter[Unit]:
    """A fill's steps are no beats of the bus."""
    steps = Counter[Unit]()
    for command, each in zip(commands, work, strict=True):
        if not (isinstance(command, Move) and command.mode == Mode.FILL):
            steps[command.unit] += each.steps
    return steps


def _exclusive(spans: Array) -> Array:
    """A command that overlaps the one before counts from that one's end."""
    starts, ends = spans.reshape(-1, 2).T
    return np.stack([np.maximum(starts, np.concatenate([[0], ends])[:-1]), ends], axis=1)


def part_costs(profile: Profile) -> Iterator[tuple[Part, Cost, int]]:
    """With each part's MACs. A cycle counts for the part that the first busy unit in `_PRECEDENCE` works on."""
    entry, bus_bytes = profile._entry, profile._chip.hardware.bus_bytes
    cycles = _cycles_by_unit(profile)
    start = 0
    for number, part in enumerate(entry.parts):
        work = profile._work[start : part.end]
        steps = _steps(entry.commands[start : part.end], work)
        cost = Cost(
            computing=steps[Unit.MATRIX],
            waiting_for_operands=int(cycles[Unit.LOAD, number] + cycles[Unit.VECTOR, number]),
            waiting_to_write=int(cycles[Unit.STORE, number]),
            filling_or_draining=int(cycles[Unit.MATRIX, number]) - steps[Unit.MATRIX],
            bytes_read=steps[Unit.LOAD] * bus_bytes + COMMAND_BYTES * len(work),
            bytes_written=steps[Unit.STORE] * bus_bytes,
            scratchpad_bytes=sum(each.sram_bytes for each in work),
        )
        # Attention may skip some of its sizes' MACs, and a convolution's commands add some with weights of zero.
        yield part, cost, min(math.prod(part.sizes), sum(each.macs for each in work))
        start = part.end


def _cycles_by_unit(profile: Profile) -> Array:
    """[unit, part]. While no unit is busy, the first part that is not finished waits for the load of its commands."""
    last_part = len(profile._entry.parts) - 1
    edges = np.unique(np.concatenate([[0, profile.cycles], *(spans.ravel() for spans in profile._spans.values())]))
    moments = edges[:-1]
    units, parts = np.full(len(moments), Unit.LOAD), np.full(len(moments), last_part)
    is_taken = np.zeros(len(moments), bool)
    for unit in _PRECEDENCE:
        starts, ends = profile._spans[unit].reshape(-1, 2).T
        oldest = np.searchsorted(ends, moments, side="right")
        own_parts = np.append(profile._parts_of[unit], last_part)[oldest]
        takes = ~is_taken & (np.append(starts, profile.cycles)[oldest] <= moments)
        units[takes] = unit
        parts = np.where(takes, own_parts, np.where(is_taken, parts, np.minimum(parts, own_parts)))
        is_taken |= takes
    cycles = np.zeros((len(Unit), last_part + 2), np.int64)
    np.add.at(cycles, (units, parts), np.diff(edges))
    return cycles


def slices(profile: Profile, offset: int = 0) -> Iterator[Slice]:
    """One for each run of a part's commands that keeps a unit busy with no gap. `offset` is added to each time."""
    parts: Sequence[Part] = profile._entry.parts
    for unit in Unit:
        spans, numbers = _exclusive(profile._spans[unit]), profile._parts_of[unit]
        is_used = spans[:, 1] > spans[:, 0]
        (starts, ends), numbers = (spans[is_used] + offset).T, numbers[is_used]
        is_first = np.ones(len(starts), bool)
        is_first[1:] = (starts[1:] > ends[:-1] + 1) | (numbers[1:] != numbers[:-1])
        runs = zip(starts[is_first].tolist(), ends[np.roll(is_first, -1)].tolist(), numbers[is_first], strict=True)
        for start, end, number in runs:
            yield Slice(unit, start, end, parts[number].module, parts[number].kind)
