"""Queued jobs on the accelerator: anywhere in a memory that stalls, and some of them meant to fail."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands
from macgrid.golden.product import product
from macgrid.rtl.accelerator.writer import WRITES_IN_FLIGHT
from macgrid.sim.accelerator import run_accelerator
from macgrid.sim.bench.noise import STEADY, Traffic
from macgrid.sim.image import Image, Job, lay_out
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError, Misbehaviour
from macgrid.spec.memory import Memory
from macgrid.spec.registers import CYCLE_COUNTERS, REGISTERS, Addend, Error

from .case import Hits, Rig
from .descriptors import backwards, flagged, nowhere, possible_errors, rubbish, spoilings
from .job_options import epilogue_kind, epilogues_for, telling_sums, with_options
from .jobs import Jobs, describe, job_hits, random_jobs, smaller, wrong_result
from .stimulus import Random, random_product

_DESCRIPTOR_ERRORS = (Error.SIZE, Error.UNSUPPORTED, Error.ALIGNMENT, Error.OVERLAP)
_DRAWS = 20


@dataclass(frozen=True)
class AcceleratorCase:
    jobs: Jobs
    errors: tuple[Error, ...]
    """What each job is spoilt to end with."""
    memory: Memory
    traffic: Traffic
    placement: int | None
    """A seed for the addresses and strides, which are aligned and positive without one."""
    write_delay: int = 0
    ways: tuple[int, ...] = ()
    """Which of its error's `spoilings` each job gets. If empty, they are drawn at random."""

    @classmethod
    def directed(cls, rng: Random, design: Design) -> tuple["AcceleratorCase", "AcceleratorCase"]:
        """One element on a memory that mostly stalls, and more writes than may be open on one that answers late."""
        rows_that_fit = nowhere(design) // (4 * design.accelerator.bus_bytes + 8)
        rows = min(WRITES_IN_FLIGHT + 100, rows_that_fit)
        one, many = (random_product(rng, design.modes[0], m, 1, 1) for m in (1, rows))
        stalling, good = Traffic(0, 0.9, int(rng.integers(2**31))), (Error.NONE,)
        late = cls((many,), good, Memory(), STEADY, None, write_delay=20 * WRITES_IN_FLIGHT)
        return cls((one,), good, Memory(), stalling, None), late

    @classmethod
    def bad_descriptors(cls, rng: Random, design: Design) -> "AcceleratorCase":
        """A small job for each way to spoil a descriptor, and then a good one. Random cases reach only some ways."""
        job = random_product(rng, design.modes[0], 2, 1, 1)
        laid = lay_out(Image(design.accelerator.bus_bytes), job, design)
        changes = spoilings(laid.registers, laid.d, job, design, faulty=0)
        refusals = [error for error in possible_errors(design) if error in _DESCRIPTOR_ERRORS]
        spoilt = [(error, way) for error in refusals for way in range(len(changes[error]))]
        errors, ways = zip(*spoilt, (Error.NONE, 0), strict=True)
        return cls((job,) * len(errors), errors, Memory(latency=0), STEADY, None, ways=ways)

    @classmethod
    def conversions(cls, rng: Random, design: Design) -> "AcceleratorCase":
        """A job for each epilogue, whose sums are those that it is likeliest to get wrong."""
        mode = design.modes[rng.integers(len(design.modes))]
        jobs = tuple(telling_sums(rng, mode, each) for each in epilogues_for(mode.output.name, design) if each)
        case = cls(jobs, (Error.NONE,) * len(jobs), Memory(latency=0), STEADY, None)
        return case if jobs and case._fits(design) else cls.random(rng, design)

    @classmethod
    def random(cls, rng: Random, design: Design) -> "AcceleratorCase":
        """One that does not fit the design's addresses is drawn again, and in the end gives way to a small one."""
        for _ in range(_DRAWS):
            if (case := cls._drawn(rng, design))._fits(design):
                return case
        return cls.directed(rng, design)[0]

    @classmethod
    def _drawn(cls, rng: Random, design: Design) -> "AcceleratorCase":
        count = int(rng.choice([1, 2, 3, design.queue + 2]))
        jobs = tuple(with_options(rng, job, design) for job in random_jobs(rng, design, count))
        possible = possible_errors(design)
        errors = tuple(Error(rng.choice(possible)) if rng.random() < 0.25 else Error.NONE for _ in jobs)
        bandwidth = design.accelerator.bus_bytes * rng.uniform(0.2, 1) if rng.random() < 0.4 else None
        memory = Memory(bandwidth, int(rng.choice([0, 3, 20, 300])))
        traffic = Traffic(0, float(rng.choice([0, 0, 0.2, 0.7])), int(rng.integers(2**31)))
        placement = int(rng.integers(2**31)) if rng.random() < 0.8 else None
        if rng.random() < 0.4 and not errors[-1] and not jobs[-1].epilogue:  # One more, which adds to the last D.
            jobs, errors = (*jobs, replace(jobs[-1], c=product(jobs[-1]))), (*errors, Error.NONE)
        return cls(jobs, errors, memory, traffic, placement)

    def __str__(self) -> str:
        notes = [describe(self.jobs), str(self.memory), f"{self.traffic.stalls:.0%} stalls"]
        for number, (job, error) in enumerate(zip(self.jobs, self.errors, strict=True), 1):
            options = [f"{side} transposed" for side, turned in zip("AB", job.transposed, strict=True) if turned]
            options += [epilogue_kind(job.epilogue)] * bool(job.epilogue) + [f"spoilt for {error.name}"] * bool(error)
            notes += [f"job {number}: {', '.join(options)}"] * bool(options)
        return "; ".join(notes + ["unaligned"] * (self.placement is not None))

    def _laid_out(self, design: Design) -> tuple[list[Job], Array, range]:
        """The descriptors, the memory, and its bytes that answer SLVERR."""
        rng = None if self.placement is None else np.random.default_rng(self.placement)
        image = Image(design.accelerator.bus_bytes, start=0 if rng is None else int(rng.integers(4096)), rng=rng)
        laid = [lay_out(image, job, design) for job in self.jobs]
        start = image.size + -image.size % 128
        image.reserve((1, 256 + max(4 * (job.mnk[0] * job.mnk[1] + job.mnk[2]) for job in self.jobs)), 8)
        for at, (job, error) in enumerate(zip(self.jobs, self.errors, strict=True)):
            registers, d = laid[at].registers, laid[at].d
            if at and not self.errors[at - 1] and _adds_to(job, self.jobs[at - 1]):
                registers |= {"c_address": laid[at - 1].d.address, "c_stride": laid[at - 1].d.stride}
                registers |= flagged(registers, addend=Addend.MATRIX, fence=1)
            if error:
                changes = spoilings(registers, d, job, design, start)[error]
                drawn = np.random.default_rng([*job.mnk, d.address]).integers(len(changes))
                registers |= changes[self.ways[at] if self.ways else drawn]
            elif rng is not None:
                registers |= backwards(registers) if rng.random() < 0.25 else {}
                registers |= rubbish(registers, design)
        return laid, image.memory(), range(start, image.size)

    def _fits(self, design: Design) -> bool:
        try:
            return len(self._laid_out(design)[1]) <= nowhere(design)
        except MacgridError:
            return False

    def _address_high(self, design: Design) -> int:
        """Which 4 GiB of a wider bus's addresses the memory lies in."""
        if self.placement is None:
            return 0
        windows = 1 << (design.address_bits - design.accelerator.address_bits)
        return int(np.random.default_rng(self.placement).integers(windows))

    def fault(self, rig: Rig) -> str | None:
        laid, before, faulty = self._laid_out(rig.design)
        options: dict[str, Any] = {"traffic": self.traffic, "faulty": faulty, "write_delay": self.write_delay}
        options |= {"waves": rig.waves, "progress": lambda _: rig.poll()}
        options["address_high"] = self._address_high(rig.design)
        try:
            outcome = run_accelerator(before, laid, rig.design, self.memory, rig.backend, **options)
        except Misbehaviour as misbehaviour:
            return str(misbehaviour)
        if tuple(outcome.errors) != self.errors:
            return f"the jobs ended with {[x.name for x in outcome.errors]}, and not {[x.name for x in self.errors]}"
        results = [None if error else job.d.read(outcome.memory) for job, error in zip(laid, self.errors, strict=True)]
        if wrong := wrong_result(self.jobs, results):
            return wrong
        for job, error in zip(laid, self.errors, strict=True):
            if not error:  # A spoilt job fails before it has a result, so it must write none.
                job.d.rows(before)[:] = job.d.rows(outcome.memory)
        if len(changed := np.flatnonzero(before != outcome.memory)):
            return f"the byte at {changed[0]:#x}, outside every good job's D, was written"
        if outcome.counters and (counted := sum(outcome.counters[name] for name in CYCLE_COUNTERS)) != outcome.cycles:
            return f"the counters add up to {counted:,} of {outcome.cycles:,} cycles"
        for name, count in outcome.bus_bytes.items():
            if outcome.counters and outcome.counters[name] != count:
                return f"the counter {name} is {outcome.counters[name]:,}, and not {count:,}"
        if outcome.counters and [job.mnk for job in self.jobs] == [(1, 1, 1)] and not self.errors[0]:
            prompt = run_accelerator(before, laid, rig.design, Memory(latency=0), rig.backend).counters or {}
            filling = outcome.counters["filling_or_draining"]
            if filling not in _possible_filling(prompt, self.jobs[0], rig.design):
                return f"{filling} cycles count as filling, but {prompt['filling_or_draining']} with a prompt memory"
        return None

    def hits(self, design: Design) -> Hits:
        good = [at for at, error in enumerate(self.errors) if not error]
        laid, seen = self._laid_out(design)[0], Counter[str]()
        for at in good:
            job, registers = self.jobs[at], laid[at].registers
            flags = REGISTERS["flags"].decode(registers["flags"])
            seen.update([f"transposes {flags['transpose_a']}{flags['transpose_b']}", epilogue_kind(job.epilogue)])
            seen[f"C is {Addend(flags['addend']).name.lower()}"] += 1
            seen.update({"a fence": flags["fence"], "a negative stride": registers["d_stride"] >> 31})
            for name in "abd":
                address, stride = registers[f"{name}_address"], registers[f"{name}_stride"]
                seen[
                    f"{name} is {'unaligned' if (address | stride) % design.accelerator.bus_bytes else 'aligned'}"
                ] += 1
            starts = laid[at].d.address + laid[at].d.stride * np.arange(job.mnk[0])
            seen["above 4 GiB"] += self._address_high(design) > 0
            seen["a row crosses 4 KiB"] += bool((starts % 4096 + laid[at].d.row_bytes > 4096).any())

        def bins(*names: str) -> dict[str, int]:
            return {name: seen[name] for name in names}

        turns = ["00", "01", "10", "11"][: 4 if design.transposes else 1]
        epilogues = {epilogue_kind(each) for mode in design.modes for each in epilogues_for(mode.output.name, design)}
        addends = [f"C is {x.name.lower()}" for x in Addend]
        alignments = [f"{x} is {y}aligned" for x in "abd" for y in ("", "un")]
        if design.address_bits > design.accelerator.address_bits:
            alignments.append("above 4 GiB")
        followed = [self.errors[at - 1] for at in good if at]
        latency, stalls = self.memory.latency, self.traffic.stalls
        memory = {"no latency": latency == 0, "long latency": latency > 100, "stalls": stalls > 0, "steady": not stalls}
        memory |= {"short of bandwidth": bool(self.memory.bandwidth), "queue full": len(self.jobs) > design.queue}
        return job_hits(tuple(self.jobs[at] for at in good) or self.jobs, design) | {
            "descriptors": bins(*(f"transposes {x}" for x in turns), *addends, "a fence"),
            "epilogues": bins(*sorted(epilogues)),
            "addresses": bins(*alignments, "a row crosses 4 KiB", "a negative stride"),
            "memory": {name: int(hit) for name, hit in memory.items()},
            "faults": {f"a job after {error.name}": followed.count(error) for error in possible_errors(design)},
        }

    def simpler(self, design: Design) -> Iterator["AcceleratorCase"]:
        jobs, errors = self.jobs, self.errors
        for at in range(len(jobs) if len(jobs) > 1 else 0):
            ways = self.ways[:at] + self.ways[at + 1 :]
            yield replace(self, jobs=jobs[:at] + jobs[at + 1 :], errors=errors[:at] + errors[at + 1 :], ways=ways)
        good = (Error.NONE,) * len(jobs)
        plain: dict[str, Any] = {"errors": good, "traffic": STEADY, "memory": Memory(), "placement": None}
        yield from (replace(self, **{name: x}) for name, x in plain.items() if getattr(self, name) != x)
        for at, job in enumerate(jobs):
            plainer = [replace(job, epilogue=None)] * bool(job.epilogue)
            plainer += [replace(job, transposed=(False, False))] * any(job.transposed)
            for each in (*plainer, *smaller(job, design)):
                yield replace(self, jobs=(*jobs[:at], each, *jobs[at + 1 :]))


def _possible_filling(prompt: dict[str, int], job: Operands, design: Design) -> range:
    """The cycles that a job of one element may count as filling, given its counters with a prompt memory.

    All that a memory adds to a weight-stationary job is waiting. An output-stationary core loads C while it waits for
    A and B, and drains padding while D is written, so the memory decides how much of those is hidden. And whatever
    arrives must wait for the turn of its slot.
    """
    usual = prompt["filling_or_draining"]
    if design.array.kind == "ws":
        return range(usual, usual + 1)
    longest_turn = design.pe_spec.sum_latency - 1
    most = usual + longest_turn
    if job.c.any():
        most += prompt["waiting_for_operands"] + longest_turn
    return range(most + 1)


def _adds_to(job: Operands, earlier: Operands) -> bool:
    """Whether the job's C is the earlier one's D."""
    alike = (job.arithmetic, job.c.shape) == (earlier.arithmetic, earlier.c.shape)
    return alike and not earlier.epilogue and np.array_equal(job.c, product(earlier))
