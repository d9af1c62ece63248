"""The prefill, the decode steps and a training step of a job, on all its chips."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from macgrid.compiler.ops import Sizes
from macgrid.compiler.views import even_spans
from macgrid.spec.parallelism import Split

from ..coarse.network import ALL_REDUCE, POINT_TO_POINT
from ..coarse.ops import Collective, Map, Tally
from .anatomy import Block
from .job import ACTIVATION_BYTES, Job
from .memory import OPTIMIZER_BYTES, Load, fits, stage_weights, updated_weights
from .passes import Pass, Step, steps

PREFILL, DECODE, TRAINING = "prefill", "decode", "training"
_SAMPLED_STEPS = 16
_ADAM_OPERATIONS = 12


class Row(NamedTuple):
    """One op of all blocks of a kind. Its cycles are its share of the phase, and its counts are those of all chips."""

    module: str
    kind: str
    sizes: Sizes
    tally: Tally


@dataclass(frozen=True)
class Phase:
    """A chip takes its sequences in so many `parts`."""

    name: str
    rows: list[Row]
    parts: int

    @property
    def tally(self) -> Tally:
        return sum((row.tally for row in self.rows), Tally())

    @property
    def bound(self) -> str:
        bounds = self.tally.bounds
        return max(bounds, key=bounds.__getitem__)


def prefill(job: Job, batch: int, tokens: int) -> Phase:
    run = Pass(batch, tokens, tokens)
    parts = min(_part_counts(job, batch), key=lambda parts: _cycles(job, run, parts))
    return Phase(PREFILL, _rows(job, run, parts), parts)


def decode(job: Job, batch: int, context: int, count: int) -> Phase:
    """So many steps, before the first of which the cache holds the `context`. Neighbours are timed by their middle."""
    spans = even_spans(count, -(-count // _SAMPLED_STEPS))
    middle = Pass(batch, 1, context + (count + 1) / 2)
    parts = min(_part_counts(job, batch), key=lambda parts: _cycles(job, middle, parts))
    samples = [_rows(job, Pass(batch, 1, context + 1 + (span[0] + span[-1]) / 2), parts) for span in spans]
    rows = []
    for own in zip(*samples, strict=True):
        tally = sum((row.tally * len(span) for row, span in zip(own, spans, strict=True)), Tally())
        rows.append(own[-1]._replace(sizes=_repeated(own[-1].sizes, count), tally=tally))
    return Phase(DECODE, rows, parts)


def training(job: Job, batch: int, tokens: int) -> Phase:
    """The gradients of a chip's parts add up. Then come their all-reduce and the optimiser, which overlap nothing."""
    run, sequences = Pass(batch, tokens, tokens, trains=True), job.sequences(batch)
    load = Load(batch, tokens, trains=True)
    counts = [parts for parts in _powers_of_two(sequences) if fits(job, load, math.ceil(sequences / parts))]
    parts = min(counts, key=lambda parts: _cycles(job, run, parts))
    return Phase(TRAINING, [*_rows(job, run, parts), *_update(job)], parts)


def rough_cycles(job: Job, run: Pass) -> float:
    """Of one pass of a whole batch, for comparing splits."""
    return _cycles(job, run, min(job.split.pipeline, job.sequences(int(run.sequences))))


def _powers_of_two(most: int) -> list[int]:
    """And that number itself."""
    return sorted({1 << power for power in range(most.bit_length())} | {most})


def _part_counts(job: Job, batch: int) -> list[int]:
    sequences, stages = job.sequences(batch), job.split.pipeline
    return sorted({*_powers_of_two(sequences), min(stages, sequences)}) if stages > 1 else [1]


def _one_part(job: Job, run: Pass, parts: int) -> Pass:
    batch = int(run.sequences)
    pooled = math.ceil(math.ceil(batch / job.split.data) / parts)
    return replace(run, sequences=math.ceil(job.sequences(batch) / parts), pooled=pooled)


def _handover(job: Job, part: Pass) -> Tally:
    """From one stage of a pipeline to the next, and in training back again."""
    split = job.split
    octets = part.sequences * part.tokens * job.anatomy.width * ACTIVATION_BYTES
    send = Collective(POINT_TO_POINT, octets, split.pipeline, split.chips // split.pipeline)
    return job.timing.of(send) * (2 if part.trains else 1)


def _cycles(job: Job, run: Pass, parts: int) -> float:
    """Parts follow each other through the stages. In decoding, a part starts its next step as soon as it is out."""
    part = _one_part(job, run, parts)
    blocks = {block: sum(x.tally(job).cycles for x in steps(job, block, part)) for block, _ in job.anatomy.kinds()}
    handover = _handover(job, part).cycles
    through = sum(times * blocks[block] for block, times in job.anatomy.kinds()) + (job.split.pipeline - 1) * handover
    slowest = max(handover, *(sum(times * blocks[block] for block, times in own.items()) for own in job.stages))
    return max(through, parts * slowest) if run.tokens < run.context else through + (parts - 1) * slowest


def _rows(job: Job, run: Pass, parts: int) -> list[Row]:
    """Sizes and MACs are those of the whole batch on one chip, so they leave out what several chips repeat."""
    part, whole = _one_part(job, run, parts), replace(job, split=Split())
    split = job.split
    in_use = {
        "product": parts * split.tensor * min(run.sequences, split.data * split.expert),
        "experts": parts * split.tensor * min(run.sequences, split.data) * split.expert,
    }
    timed: list[tuple[Row, float]] = []
    for block, times in job.anatomy.kinds():
        routed = {linear.module for linear in block.linears if linear.routed}
        for own, entire in zip(steps(job, block, part), steps(whole, block, run), strict=True):
            # Each chip in use reads its weights. All else follows the sequences, which need not divide evenly.
            kind = "experts" if own.kind == "product" and own.module in routed else own.kind
            tally = own.tally(job).scaled(
                times, times * in_use.get(kind, split.tensor * run.sequences / part.sequences)
            )
            row = Row(_module(job, block, own), own.kind, _repeated(entire.sizes, times), tally)
            timed.append((row, times * sum(getattr(op, "macs", 0) for op in entire.ops)))
    handovers = _handover(job, part) * (split.pipeline - 1)
    timed.append((Row("", POINT_TO_POINT, Sizes(), handovers.scaled(1, in_use["product"])), 0))

    stretch = _cycles(job, run, parts) / sum(row.tally.cycles for row, _ in timed)
    peak = job.chip.multipliers * job.split.chips
    rows = []
    for row, macs in timed:
        tally = row.tally.scaled(stretch, 1)
        if tally.cycles:
            rows.append(row._replace(tally=replace(tally, macs=macs, computing=min(macs / peak, tally.computing))))
    return rows


def _repeated(sizes: Sizes, times: int) -> Sizes:
    return Sizes(*sizes[:3], sizes[3] * times)


def _module(job: Job, block: Block, step: Step) -> str:
    """The first block of a kind names them all."""
    anatomy = job.anatomy
    prefix = anatomy.names[anatomy.blocks.index(block)] if block in anatomy.blocks else ""
    return ".".join(filter(None, (prefix, step.module)))


def _update(job: Job) -> Iterator[Row]:
    """The chips that have the same weights share the optimiser's state, and so its work."""
    split = job.split
    common, experts = max((stage_weights(job, stage) for stage in job.stages), key=sum)
    sums = [Collective(ALL_REDUCE, common * ACTIVATION_BYTES, split.expert * split.data, split.tensor)]
    if experts:
        stride = split.tensor * split.expert * split.data // job.expert_copies
        sums.append(Collective(ALL_REDUCE, experts * ACTIVATION_BYTES, job.expert_copies, stride))
    weights = updated_weights(job, common, experts)
    moved = weights * (OPTIMIZER_BYTES + ACTIVATION_BYTES)
    adam = Map(weights * _ADAM_OPERATIONS, moved, moved)

    def row(module: str, kind: str, own: Iterable[Collective | Map]) -> Row:
        return Row(module, kind, Sizes(), sum(map(job.timing.of, own), Tally()).scaled(1, split.chips))

    if split.expert * split.data > 1:
        yield row("gradients", ALL_REDUCE, sums)
    yield row("optimizer", "map", [adam])
