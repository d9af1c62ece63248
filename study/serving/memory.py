"""What the fullest chip holds, and the largest batch that fits."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .anatomy import Block
from .job import ACTIVATION_BYTES, STATE_BYTES, Job

OPTIMIZER_BYTES = 12  # Adam keeps the weight and two moments in FP32.
_CHUNK_TOKENS = 8192  # A server takes a longer prefill in parts, so as to bound its activations.
_MOST_BATCH = 1 << 40


@dataclass(frozen=True)
class Load:
    """A `batch` of sequences, on all chips together, that reach so many `tokens` each."""

    batch: int
    tokens: int
    trains: bool = False


class Footprint(NamedTuple):
    """Bytes."""

    weights: int
    cache: int
    activations: int
    gradients: int = 0
    optimizer: int = 0

    @property
    def total(self) -> int:
        return sum(self)


def footprint(job: Job, load: Load, at_once: int = 1) -> Footprint:
    """In training, a chip takes so many sequences `at_once`, and a pipeline holds such a part for each stage."""
    return max((_of_stage(job, stage, load, at_once) for stage in job.stages), key=sum)


def fits(job: Job, load: Load, at_once: int = 1) -> bool:
    return footprint(job, load, at_once).total <= job.chip.reach


def _of_stage(job: Job, stage: Counter[Block], load: Load, at_once: int) -> Footprint:
    split, sequences = job.split, job.sequences(load.batch)
    others = job.anatomy.other_weights / split.tensor / split.pipeline
    weights = others * ACTIVATION_BYTES
    cache = 0.0
    for block, times in stage.items():
        weights += times * sum(own_weights(job, block)) * job.weight_bytes(job.is_sparse(block))
        tokens = sum(job.cached(each) * each.tokens(load.tokens) for each in block.caches)
        cache += times * sequences * (tokens * job.cache_bytes + block.state / split.tensor * STATE_BYTES)
    if not load.trains:
        rows = {block: sequences * (1 if block is job.anatomy.head else load.tokens) for block in stage}
        activations = max(min(rows[block], _CHUNK_TOKENS) * _activations(job, block) for block in stage)
        return Footprint(*map(math.ceil, (weights, cache, activations)))

    common, experts = stage_weights(job, stage)
    rows_held = min(sequences, at_once * split.pipeline) * load.tokens
    activations = rows_held * sum(times * _activations(job, block) for block, times in stage.items())
    optimizer = updated_weights(job, common, experts) * OPTIMIZER_BYTES
    return Footprint(*map(math.ceil, (weights, 0, activations, (common + experts) * ACTIVATION_BYTES, optimizer)))


def own_weights(job: Job, block: Block) -> tuple[float, float]:
    """A chip's weights of the block: those that all tokens use, and the experts'."""
    shares = [(linear.routed, math.prod(job.share(linear)) * job.anatomy.distinct_share) for linear in block.matrices]
    return sum(size for routed, size in shares if not routed), sum(size for routed, size in shares if routed)


def stage_weights(job: Job, stage: Counter[Block]) -> tuple[float, float]:
    """Likewise."""
    common, experts = (sum(times * own_weights(job, block)[kind] for block, times in stage.items()) for kind in (0, 1))
    return common + job.anatomy.other_weights / job.split.tensor / job.split.pipeline, experts


def updated_weights(job: Job, common: float, experts: float) -> float:
    """The chips that have the same weights share the optimiser's state for them."""
    return common / job.split.expert / job.split.data + experts / job.expert_copies


def _activations(job: Job, block: Block) -> float:
    """The bytes that one token's products read and write."""
    elements = 0.0
    for linear in block.matrices:
        count, n, k = job.share(linear)
        elements += linear.times * (1 if linear.routed else count / linear.count) * (n + k)
    return elements * ACTIVATION_BYTES


def largest_batch(job: Job, load: Load) -> int | None:
    """None if any fits, as in training, which adds up the gradients of a batch's parts."""
    first_too_large = first_of(range(1, _MOST_BATCH), lambda batch: not fits(job, replace(load, batch=batch)))
    return None if first_too_large is None else first_too_large - 1


def first_of(numbers: range, holds: Callable[[int], bool]) -> int | None:
    place = bisect_left(numbers, True, key=holds)
    return numbers[place] if place < len(numbers) else None
