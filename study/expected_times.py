"""The timing models, in the form in which the regression holds the RTL to them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from macgrid.golden.operands import Operands
from macgrid.spec.chip import Chip
from macgrid.spec.commands import COMMAND_BYTES, Launch
from macgrid.spec.design import Design
from macgrid.spec.link import Link
from macgrid.spec.memory import Memory, MemoryOnBus
from macgrid.verify.timed_job import JobModel
from macgrid.verify.timed_program import ProgramModel, Programs, Spans

from .chip.activity import CoreProgram
from .chip.timing import time_programs
from .chip.work import likely_runs, work_of
from .performance import predict
from .workload import Layer


@dataclass(frozen=True)
class JobTimes(JobModel):
    design: Design

    def estimate(self, job: Operands, memory: Memory) -> Mapping[str, int]:
        layer = Layer("", *job.mnk, bias=bool(job.c.any()), transposed=job.transposed)
        cost = predict(layer, self.design, job.arithmetic, memory)
        return {"cycles": cost.cycles, **asdict(cost)}


@dataclass(frozen=True)
class ProgramTimes(ProgramModel):
    chip: Chip

    @property
    def memory(self) -> MemoryOnBus:
        return self.chip.connected_memory

    @property
    def link(self) -> Link | None:
        """The model knows no errors on the wire."""
        return self.chip.link and replace(self.chip.link, error_rate=0, cut=None)

    def estimate(self, programs: Programs, launch: Launch) -> tuple[int, Spans]:
        addresses = (launch.address + core * launch.commands * COMMAND_BYTES for core in range(len(programs)))
        placed = [CoreProgram(0, core, address, programs[core], ()) for core, address in enumerate(addresses)]
        work = [work_of(own, self.chip.hardware, likely_runs(own, launch.scalars)) for own in programs]
        timed = time_programs(replace(self.chip, link=self.link), placed, work)
        return timed.cycles, timed.spans
