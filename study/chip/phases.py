"""Many runs of a chip's programs, added up for a report."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from macgrid.spec.commands import Move

from ..target import Target
from ..trace import Product, Trace
from .profile import Profile, moves_of, part_costs, slices
from .timeline import Slice

MOST_DRAWN_RUNS = 32


class Phases:
    """A phase is all runs of one program. Modules' names lose their `module_prefix`."""

    def __init__(self, target: Target, module_prefix: str = "") -> None:
        self.target = target
        self._module_prefix = module_prefix
        self.runs: list[tuple[str, Profile]] = []

    def add(self, phase: str, profile: Profile) -> None:
        self.runs.append((phase, profile))

    def _distinct(self, phase: str | None = None) -> Iterator[tuple[str, Profile, int]]:
        """One profile may stand for many runs."""
        times = Counter(id(profile) for _, profile in self.runs)
        for name, profile in {id(run[1]): run for run in self.runs}.values():
            if phase in (None, name):
                yield name, profile, times[id(profile)]

    def _module(self, name: str) -> str:
        return f"{name}.".removeprefix(self._module_prefix).removesuffix(".")

    def counters(self, phase: str | None = None) -> dict[str, int]:
        totals = Counter[str]()
        for _, profile, times in self._distinct(phase):
            totals.update({name: count * times for name, count in profile.counters.items()})
        return dict(totals)

    def bytes_moved(self, phase: str, is_counted: Callable[[int, Move], bool]) -> int:
        return sum(
            times * move.size * math.prod(move.counts)
            for _, profile, times in self._distinct(phase)
            for chip, move in moves_of(profile)
            if is_counted(chip, move)
        )

    def trace(self) -> Trace:
        """A row for each op of each phase."""
        rows: dict[object, Product] = {}
        for phase, profile, times in self._distinct():
            for number, (part, cost, macs) in enumerate(part_costs(profile)):
                key = phase, number, part.module, part.kind, part.sizes
                m, n, k, count = part.sizes
                module = self._module(part.module)
                row = rows.get(key) or Product(module, part.kind, phase, m, n, k, 0, cost * 0, 0)
                skipped = row.skipped_macs + times * (count * m * n * k - macs)
                rows[key] = replace(
                    row, count=row.count + times * count, cost=row.cost + cost * times, skipped_macs=skipped
                )
        busy = (replace(row, utilization=self.target.utilization(row.macs, row.cycles)) for row in rows.values())
        return Trace(self.target, list(busy))

    def timelines(self) -> Iterator[tuple[str, Profile, list[Slice]]]:
        """Of the first `MOST_DRAWN_RUNS` runs, each of which starts as the one before it ends."""
        start = 0
        for phase, profile in self.runs[:MOST_DRAWN_RUNS]:
            own = slices(profile, start)
            yield phase, profile, [each._replace(module=self._module(each.module)) for each in own]
            start += profile.cycles
