"""Where the cycles of one run of a program went, by unit and by layer."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from macgrid.compiler.linking import Entry, Part
from macgrid.compiler.ops import Sizes
from macgrid.export.outputs import replacing
from macgrid.sim.chip import ChipOutcome
from macgrid.spec.chip import Chip
from macgrid.spec.commands import Move

from ..coarse.graphs import Row
from ..coarse.ops import Tally
from ..workload import Cost
from .activity import Activity, programs_of
from .timeline import Slice, perfetto_json
from .timing import time_programs
from .work import likely_runs, work_of

_CYCLE_KINDS = ("computing", "waiting_for_operands", "waiting_to_write", "filling_or_draining")


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The `cycles` and the `counters` come from the RTL if they are `simulated`, or else from the timing model.

    The `cycles` are those of the last chip to end. The other counters are sums over all cores of all chips.
    """

    cycles: int
    counters: dict[str, int]
    simulated: bool
    _chip: Chip = field(repr=False)
    _cores: tuple[Activity, ...] = field(repr=False, compare=False)
    _coarse: Sequence[Sequence[Row]] = field(default=(), repr=False, compare=False)
    """In place of the cores, the rows of each chip, if the coarse model made it. Its timeline is then empty."""

    @property
    def chips(self) -> int:
        return len(self._coarse) or len(self._cores) // self._chip.cores

    @property
    def layers(self) -> dict[str, int]:
        """The cycles of each module on the mean core, in the order of their first use. They add up to the whole."""
        cycles = Counter[str]()
        for part, cost, _ in self._costs:
            cycles[part.module] += cost.cycles
        return dict(cycles)

    @property
    def waiting_for_links(self) -> int:
        """The cycles in which the mean core had no work but a message between chips."""
        return sum(cost.waiting_for_links for _, cost, _ in self._costs)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """A timeline of the units, as a JSON file that Perfetto opens."""
        with replacing(path) as draft:
            draft.write_text(perfetto_json(slices(self), self._chip.clock_mhz, simulated=self.simulated), "utf-8")

    @cached_property
    def _costs(self) -> list[tuple[Part, Cost, int]]:
        if self._coarse:
            return _merged([[(part, x.cost, round(x.macs)) for part, x in own] for own in self._coarse])
        return _merged([list(core.part_costs(self.cycles)) for core in self._cores])


def estimated(chip: Chip, entries: Sequence[Entry], scalars: Sequence[int]) -> Profile:
    """With an entry for each chip. It has every counter but those of the banks' conflicts and the links' retries."""
    programs = list(programs_of(entries))
    runs = [likely_runs(each.commands, scalars) for each in programs]
    work = [work_of(each.commands, chip.hardware, own) for each, own in zip(programs, runs, strict=True)]
    timed = time_programs(chip, programs, work)
    cores = tuple(map(Activity, [chip.hardware] * len(programs), programs, runs, timed.spans, work))
    counters = Counter(cycles=timed.cycles)
    for core in cores:
        counters.update(core.counters())
    counters.update(timed.counters)
    return Profile(cycles=timed.cycles, counters=dict(counters), simulated=False, _chip=chip, _cores=cores)


def coarse(chip: Chip, rows: Sequence[Sequence[Row]]) -> Profile:
    """With the rows of each chip."""
    cycles = max(sum(tally.cost.cycles for _, tally in own) for own in rows)
    counters = sum((tally for own in rows for _, tally in own), Tally()).counters | {"cycles": cycles}
    return Profile(cycles=cycles, counters=counters, simulated=False, _chip=chip, _cores=(), _coarse=rows)


def simulated(chip: Chip, entries: Sequence[Entry], outcomes: Sequence[ChipOutcome]) -> Profile:
    """With an entry and an outcome for each chip."""
    counters = Counter[str]()
    for outcome in outcomes:
        counters.update(outcome.counters)
    counters["cycles"] = cycles = max(outcome.counters["cycles"] for outcome in outcomes)
    spans = [own for outcome in outcomes for own in outcome.spans]
    cores = (Activity.seen(chip.hardware, *each) for each in zip(programs_of(entries), spans, strict=True))
    return Profile(cycles=cycles, counters=dict(counters), simulated=True, _chip=chip, _cores=tuple(cores))


def stretched(estimate: Profile, counters: dict[str, int]) -> Profile:
    """A run of which only the counters are known. Its timeline is the estimate's, stretched to its cycles."""
    cycles = counters["cycles"]
    cores = tuple(
        replace(core, spans={unit: own * cycles // max(1, estimate.cycles) for unit, own in core.spans.items()})
        for core in estimate._cores
    )
    return replace(estimate, cycles=cycles, counters=counters, simulated=True, _cores=cores)


def moves_of(profile: Profile) -> Iterator[tuple[int, Move]]:
    """Those that ran, on any core, each with the number of its chip."""
    for place, core in enumerate(profile._cores):
        chip = place // profile._chip.cores
        yield from ((chip, each) for each in compress(core.program.commands, core.runs) if isinstance(each, Move))


def part_costs(profile: Profile) -> Iterator[tuple[Part, Cost, int]]:
    """With each part's MACs. Cycles are those of the mean core, and bytes and MACs those of all."""
    return iter(profile._costs)


def _merged(cores: Sequence[Sequence[tuple[Part, Cost, int]]]) -> list[tuple[Part, Cost, int]]:
    """Cores share an op where they have a part of the same module and kind, for the same time in their programs."""
    shares: dict[tuple[str, str, int], list[tuple[Part, Cost, int]]] = {}
    for rows in cores:
        seen = Counter[tuple[str, str]]()
        for row in rows:
            name = row[0].module, row[0].kind
            shares.setdefault((*name, seen[name]), []).append(row)
            seen[name] += 1
    costs = [sum((cost for _, cost, _ in rows), Cost()) for rows in shares.values()]

    # Rounding the running sum keeps the total.
    sums = np.array([[getattr(cost, kind) for kind in _CYCLE_KINDS] for cost in costs], np.int64)
    means = np.diff(sums.T.cumsum() // len(cores), prepend=0).reshape(sums.T.shape).T.tolist()
    merged = []
    for rows, cost, own_means in zip(shares.values(), costs, means, strict=True):
        largest = max((part for part, _, _ in rows), key=lambda part: math.prod(part.sizes[:3]))
        sizes = Sizes(*largest.sizes[:3], sum(part.sizes[3] for part, _, _ in rows))
        mean = replace(cost, **dict(zip(_CYCLE_KINDS, own_means, strict=True)))
        mean = replace(
            mean, waiting_for_links=min(round(cost.waiting_for_links / len(cores)), mean.waiting_for_operands)
        )
        merged.append((largest._replace(sizes=sizes), mean, sum(macs for _, _, macs in rows)))
    return merged


def slices(profile: Profile, offset: int = 0) -> Iterator[Slice]:
    """Of every core. `offset` is added to each time."""
    for core in profile._cores:
        yield from core.slices(offset)
