"""Jobs back to back through a core or an MMA unit, with gaps and stalls on its streams."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands
from macgrid.golden.timing import cycles
from macgrid.rtl.ports import job_layout
from macgrid.sim.bench.base import read_word, write_word
from macgrid.sim.bench.noise import STEADY, Traffic
from macgrid.sim.bench.streams import Feed, StreamBench
from macgrid.sim.driver import built, patience, run_jobs, run_timed
from macgrid.sim.tiling import tile
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.design import Design
from macgrid.spec.errors import Misbehaviour

from .case import Hits, Rig
from .jobs import Jobs, describe, job_hits, random_jobs, smaller, wrong_result
from .stimulus import Random


@dataclass(frozen=True)
class CoreCase:
    jobs: Jobs
    traffic: Traffic
    empty: str | None = None
    """An axis. The first job then runs once more, behind one with a size of 0 there, which a core must ignore."""

    @classmethod
    def random(cls, rng: Random, design: Design) -> "CoreCase":
        if rng.random() < 0.35:  # Only then are the cycles known.
            return cls(random_jobs(rng, design, 1), STEADY)
        gaps, stalls = rng.choice([0, 0, 0.1, 0.5, 0.85], 2).tolist()
        jobs = random_jobs(rng, design, int(rng.integers(2, 6)))
        traffic = Traffic(gaps, stalls, int(rng.integers(2**31)))
        return cls(jobs, traffic, "mnk"[rng.integers(3)] if design.array.kind != "mma" and rng.random() < 0.4 else None)

    def __str__(self) -> str:
        noise = f"; {self.traffic.gaps:.0%} gaps, {self.traffic.stalls:.0%} stalls"
        empty = f"; again after a job with {self.empty.upper()} = 0" if self.empty else ""
        return describe(self.jobs) + noise * (not self._is_steady) + empty

    @property
    def _is_steady(self) -> bool:
        return not (self.traffic.gaps or self.traffic.stalls)

    def fault(self, rig: Rig) -> str | None:
        try:
            return self._fault_back_to_back(rig) or self._fault_after_empty_job(rig)
        except Misbehaviour as error:
            return str(error)

    def _fault_after_empty_job(self, rig: Rig) -> str | None:
        wrong = self.empty and wrong_result(self.jobs[:1], [_after_empty_job(self.jobs[0], self.empty, rig)])
        return wrong and f"after an empty job, {wrong}"

    def _fault_back_to_back(self, rig: Rig) -> str | None:
        outcome = run_jobs(
            self.jobs, rig.design, rig.backend, traffic=self.traffic, waves=rig.waves, progress=lambda _: rig.poll()
        )
        if wrong := wrong_result(self.jobs, outcome.words):
            return wrong
        predicted = sum(cycles(*job.mnk, design=rig.design) for job in self.jobs)
        if self._is_steady and (
            outcome.cycles != predicted if len(self.jobs) == 1 else outcome.cycles > predicted + len(self.jobs)
        ):
            return f"it took {outcome.cycles:,} cycles, and golden has {predicted:,}"
        return None

    def hits(self, design: Design) -> Hits:
        noise = (self.traffic.gaps > 0, self.traffic.stalls > 0)
        kinds = {"steady": (False, False), "gaps": (True, False), "stalls": (False, True), "both": (True, True)}
        traffic = {name: int(noise == kind) for name, kind in kinds.items()}
        hits = job_hits(self.jobs, design)
        if design.array.kind != "mma":
            hits["sequences"] |= {f"a job after {axis.upper()} = 0": int(self.empty == axis) for axis in "mnk"}
        return hits | {"traffic": traffic | {"mostly stalled": int(self.traffic.stalls > 0.8)}}

    def simpler(self, design: Design) -> Iterator["CoreCase"]:
        jobs = self.jobs
        for at in range(len(jobs) if len(jobs) > 1 else 0):
            yield replace(self, jobs=jobs[:at] + jobs[at + 1 :])
        if self.empty:
            yield replace(self, empty=None)
        for noise in ("gaps", "stalls"):
            if getattr(self.traffic, noise):
                yield replace(self, traffic=replace(self.traffic, **{noise: 0}))
        for at, job in enumerate(jobs):
            yield from (replace(self, jobs=(*jobs[:at], each, *jobs[at + 1 :])) for each in smaller(job, design))


def _after_empty_job(job: Operands, axis: str, rig: Rig) -> Array:
    """The words of the job's D. The empty job has no operands, so it is only one more word on the stream `job`."""
    design, tiling = rig.design, tile(job, rig.design.array)
    bench, simulator = built(design, rig.backend, rig.waves)
    assert isinstance(bench, StreamBench)
    words = np.repeat(tiling.feeds["job"].words, 2, axis=0)
    write_word(words, 0, read_word(words, 0) & ~(MAX_DIMENSION << job_layout(design.array)[axis].offset))
    arrays = bench.arrays(tiling.feeds | {"job": Feed.in_order(words)}, patience(design), STEADY)
    run_timed(simulator, arrays, rig.waves, rig.poll)
    return tiling.assemble(arrays["d"])
