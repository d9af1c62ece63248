"""Which splits fit: the fewest chips that would do, and the fastest split of some chips."""

from collections.abc import Iterator
from dataclasses import replace

from macgrid.spec.errors import MacgridError
from macgrid.spec.parallelism import MOST_ESTIMATED_CHIPS, Split

from .job import Job
from .memory import Load, first_of, fits, footprint, largest_batch
from .passes import Pass
from .phases import rough_cycles


def require_fit(job: Job, load: Load) -> None:
    if fits(job, load):
        return
    taken, chips = footprint(job, load), job.split.chips
    names = taken._asdict()
    parts = ", ".join(f"{size:,} of {name.replace('cache', 'KV cache')}" for name, size in names.items() if size)
    where = f" on the fullest of its {chips:,} chips" if chips > 1 else ""
    if job.chip.link is None:
        remedies = ["it has no link, so more chips would not help"]
    elif fewest := _fewest(job, load):
        remedies = [f"the fewest chips that would do are {fewest.chips:,}, with --parallel {fewest}"]
    else:
        remedies = ["no number of chips would do, so use narrower formats or a shorter context"]
    if most := largest_batch(job, load):
        remedies.append(f"the largest batch that fits here is {most:,}")
    raise MacgridError(
        f"the model does not fit: it needs {taken.total:,} bytes{where} ({parts}), and a chip holds "
        f"{job.chip.reach:,}; {'; '.join(remedies)}"
    )


def chosen(job: Job, load: Load, run: Pass) -> Job:
    """The job's own split if it fits and leaves each chip a head. Else the fastest of as many chips that fits."""
    chips = job.split.chips
    if fits(job, load) and job.split.tensor <= job.anatomy.heads:
        return job
    splits = (replace(base, **{kind: chips // base.chips}) for base, kind in _families(job) if chips % base.chips == 0)
    fitting = [each for each in (replace(job, split=split) for split in splits) if fits(each, load)]
    return min(fitting, key=lambda each: rough_cycles(each, run), default=job)


def _families(job: Job) -> Iterator[tuple[Split, str]]:
    """Each way to cut the heads evenly and the layers into stages, with a kind that may take any further chips."""
    anatomy = job.anatomy
    for pipeline in range(1, max(1, len(anatomy.blocks)) + 1):
        for tensor in (count for count in range(anatomy.heads, 0, -1) if anatomy.heads % count == 0):
            for kind in ("expert", "data") if anatomy.experts else ("data",):
                yield Split(tensor=tensor, pipeline=pipeline), kind


def _fewest(job: Job, load: Load) -> Split | None:
    best = None
    for base, kind in _families(job):

        def holds(count: int, base: Split = base, kind: str = kind) -> bool:
            return fits(replace(job, split=replace(base, **{kind: count})), load)

        most = (best.chips - 1 if best else MOST_ESTIMATED_CHIPS) // base.chips
        if most and holds(most):
            best = replace(base, **{kind: first_of(range(1, most + 1), holds) or most})
    return best
