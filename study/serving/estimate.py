"""The answer to "this model, on these chips, how fast?"."""

import math
from dataclasses import dataclass, replace

from macgrid.spec.errors import warn

from ..coarse.ops import Tally
from ..target import Target
from ..trace import Product, Trace
from . import phases
from .anatomy import Anatomy
from .job import STATE_BYTES, Job
from .memory import Footprint, Load, footprint, largest_batch
from .passes import Pass
from .phases import DECODE, PREFILL, Phase
from .splits import chosen, require_fit


@dataclass(frozen=True)
class Demand:
    """The prefill of a prompt gives the first of the `tokens`, and a decode step each other.

    Without a `prefill`, the prompt is in the cache already, and each token is a decode step. If it `trains`, it is one
    training step on such prompts.
    """

    batch: int
    prompt_tokens: int
    tokens: int
    prefill: bool = True
    trains: bool = False

    @property
    def decode_steps(self) -> int:
        return 0 if self.trains else self.tokens - self.prefill

    @property
    def load(self) -> Load:
        return Load(self.batch, self.prompt_tokens + self.decode_steps, self.trains)


@dataclass(frozen=True)
class Estimate:
    job: Job
    demand: Demand
    phases: dict[str, Phase]
    memory: Footprint
    """Of the fullest chip."""
    largest_batch: int | None

    def seconds(self, phase: str) -> float | None:
        return self.phases[phase].tally.cycles / self.job.chip.clock_mhz / 1e6 if phase in self.phases else None

    @property
    def time_to_first_token(self) -> float | None:
        """If the whole batch arrives at once."""
        return self.seconds(PREFILL)

    @property
    def tokens_per_second_per_user(self) -> float | None:
        seconds = self.seconds(DECODE)
        return seconds and self.demand.decode_steps / seconds

    @property
    def tokens_per_second(self) -> float | None:
        """Of all users, while they decode."""
        each = self.tokens_per_second_per_user
        return each and each * self.demand.batch

    @property
    def cache_figures(self) -> dict[str, int]:
        return cache_figures(self.job.anatomy, self.demand, self.job.cache_bytes)

    def counters(self, phase: str | None = None) -> dict[str, int]:
        return sum((own.tally for name, own in self.phases.items() if phase in (None, name)), Tally()).counters

    def trace(self, target: Target) -> Trace:
        target = replace(target, coarse=True, parallel=self.job.split)
        rows = []
        for phase in self.phases.values():
            for module, kind, (m, n, k, count), tally in phase.rows:
                macs, cost = round(tally.macs), tally.cost
                busy = target.utilization(macs, cost.cycles)
                skipped = count * m * n * k - macs
                rows.append(Product(module, kind, phase.name, m, n, k, count, cost, busy, skipped_macs=skipped))
        return Trace(target, rows)


def cache_figures(anatomy: Anatomy, demand: Demand, width: float, *, by_each_head: bool = False) -> dict[str, int]:
    """For elements of so many bytes. A recurrent state is written by each pass, and read by each decode step."""
    steps, prefill = demand.decode_steps, demand.prefill and not demand.trains
    per_token, state = math.ceil(anatomy.cached_per_token * width), anatomy.state * STATE_BYTES
    read = math.ceil(anatomy.cache_reads(demand.prompt_tokens, steps, by_each_head=by_each_head) * width)
    written = (demand.prompt_tokens * prefill + steps) * per_token + (prefill + steps) * state
    return {
        "bytes_per_token": per_token,
        "bytes_written": demand.batch * written,
        "bytes_read": demand.batch * (read + steps * state),
    } | ({"state_bytes": state} if state else {})


def estimate(job: Job, demand: Demand, *, any_split: bool = False) -> Estimate:
    """Refuses a job that does not fit. With `any_split`, it first looks for another split of the same chips."""
    batch, prompt_tokens, load = demand.batch, demand.prompt_tokens, demand.load
    if any_split:
        job = chosen(job, load, Pass(batch, 1 if demand.decode_steps else prompt_tokens, load.tokens, demand.trains))
    require_fit(job, load)
    _warn(job, demand)
    found = []
    if demand.trains:
        found.append(phases.training(job, batch, prompt_tokens))
    elif demand.prefill:
        found.append(phases.prefill(job, batch, prompt_tokens))
    if demand.decode_steps:
        found.append(phases.decode(job, batch, prompt_tokens, demand.decode_steps))
    at_once = -(-job.sequences(batch) // found[0].parts)
    by_name = {phase.name: phase for phase in found}
    return Estimate(job, demand, by_name, footprint(job, load, at_once), largest_batch(job, load))


def _warn(job: Job, demand: Demand) -> None:
    for doubt in job.anatomy.doubts:
        warn(doubt)
    if job.anatomy.state and demand.prefill:
        warn("a recurrent layer's prefill counts as its decode steps on the lanes, and a chunked kernel may be faster")
    if job.sparse and not job.uses_sparsity:
        warn("this chip cannot use 2:4 sparse weights, so they count as dense")
    if job.split.tensor > job.anatomy.heads:
        warn(
            f"this model has {job.anatomy.heads} heads, so some of {job.split.tensor:,} tensor-parallel chips have none"
        )
    if (groups := job.split.data * job.split.expert) > demand.batch:
        warn(f"the batch is for all chips together, and {demand.batch:,} leaves some of {groups:,} groups without any")
