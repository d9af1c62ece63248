"""One job on the accelerator, which must keep the pace of a timing model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from macgrid.golden.operands import Operands
from macgrid.sim.accelerator import AcceleratorOutcome, run_accelerator
from macgrid.sim.image import Image, lay_out
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError, Misbehaviour
from macgrid.spec.memory import Memory

from .case import Hits, Rig
from .jobs import describe, random_jobs, smaller, wrong_result
from .stimulus import Random, random_product

_TOLERANCE = 0.03  # Above the largest error that docs/estimates.md gives.
_TOLERANCE_OF_ONE_BLOCK = 0.01
_TOLERANCE_OF_A_NARROW_EPILOGUE = 1.0  # Behind an output-stationary core with deep PEs, the model is far too low.
_SLACK_CYCLES = 4
_EXACT_COUNTERS = dict.fromkeys(("computing", "bytes_read", "bytes_written"), 0)
_SLACK_OF_WAITS = {"waiting_for_operands": 6, "waiting_to_write": 32}  # The model counts the drain as filling.


class JobModel(ABC):
    @abstractmethod
    def estimate(self, job: Operands, memory: Memory) -> Mapping[str, int]:
        """The `cycles` and the counters of a job with aligned rows, and at most a bias."""


@dataclass(frozen=True)
class TimedJob:
    job: Operands
    memory: Memory
    model: JobModel

    @classmethod
    def random(cls, rng: Random, design: Design, model: JobModel) -> "TimedJob":
        (job,) = random_jobs(rng, design, 1)
        c = np.broadcast_to(job.c[:1], job.c.shape) if rng.random() < 0.5 else np.zeros_like(job.c)
        turned = (rng.random(2) < 0.5 * design.transposes).tolist()
        job = replace(job, c=c, transposed=(turned[0], turned[1]))
        try:
            lay_out(Image(design.accelerator.bus_bytes), job, design)
        except MacgridError:  # The design has too few address bits.
            job = random_product(rng, job.arithmetic, 1, 1, 1)
        return cls(job, Memory(latency=int(rng.choice([0, 0, 20, 100]))), model)

    def __str__(self) -> str:
        return f"{describe((self.job,))}; transposed {self.job.transposed}; {self.memory}"

    def fault(self, rig: Rig) -> str | None:
        image = Image(rig.design.accelerator.bus_bytes)
        laid = lay_out(image, self.job, rig.design)
        try:
            outcome = run_accelerator(
                image.memory(),
                [laid],
                rig.design,
                self.memory,
                rig.backend,
                waves=rig.waves,
                progress=lambda _: rig.poll(),
            )
        except Misbehaviour as misbehaviour:
            return str(misbehaviour)
        if wrong := wrong_result((self.job,), [laid.d.read(outcome.memory)]):
            return wrong
        return self._disagreement(outcome, rig.design)

    def _disagreement(self, outcome: AcceleratorOutcome, design: Design) -> str | None:
        expected = self.model.estimate(self.job, self.memory)
        tolerance, slacks = _TOLERANCE, _EXACT_COUNTERS
        if design.array.kind == "os" and design.accelerator.epilogue_pieces > 1:
            tolerance = _TOLERANCE_OF_A_NARROW_EPILOGUE
        elif self._is_one_block(design):  # Where blocks overlap, the model and the counters sort waits differently.
            tolerance, slacks = _TOLERANCE_OF_ONE_BLOCK, _EXACT_COUNTERS | _SLACK_OF_WAITS
        # An output-stationary core takes a word only in its tile's turn, so one that is a cycle late loses a round.
        lost_round = design.pe_spec.sum_latency - 1 if design.array.kind == "os" else 0
        if outcome.cycles > expected["cycles"] * (1 + tolerance) + _SLACK_CYCLES + lost_round:
            return f"it took {outcome.cycles:,} cycles, and the timing model has {expected['cycles']:,}"
        for name, slack in slacks.items():
            if outcome.counters and abs(outcome.counters[name] - expected[name]) > slack:
                return f"the counter {name} is {outcome.counters[name]:,}, and the timing model has {expected[name]:,}"
        return None

    def _is_one_block(self, design: Design) -> bool:
        block = design.accelerator.blocks.for_job(*self.job.mnk[:2])
        return all(size <= most for size, most in zip(self.job.mnk, block, strict=True))

    def hits(self, design: Design) -> Hits:
        is_prompt = self.memory.latency == 0
        is_one_block = self._is_one_block(design)
        bins = {"a prompt memory": is_prompt, "a late memory": not is_prompt}
        bins |= {"one block": is_one_block, "several blocks": not is_one_block}
        return {"timing": {name: int(hit) for name, hit in bins.items()}}

    def simpler(self, design: Design) -> Iterator["TimedJob"]:
        return (replace(self, job=job) for job in smaller(self.job, design))
