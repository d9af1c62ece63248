"""What an array's failures have in common, from further runs that each change one thing."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands
from macgrid.golden.product import product
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError

from ..dut.differences import Findings, differences, mismatched, other_arithmetic, set_apart
from ..dut.streams import LOOKAHEAD
from .bench import Bench, Outcome, Result
from .case import Case
from .interface import MATRICES, Stream
from .layout import Layout
from .products import Products
from .traffic import HINDRANCES, Traffic

_SURVEY = 24  # Products that fill the array, to see where it fails.
_TIMED = 6
_CHANCE = 1e-3  # A place counts only if failures at random would keep to it more rarely than this.
_PLACES = {(True,): "one PE", (True, True): "one PE", (True, False): "one row", (False, True): "one column"}

_REARRANGED: dict[str, tuple[str, Callable[[Operands], Operands]]] = {
    "A is taken transposed": ("transposed", lambda job: replace(job, a=job.a.T)),
    "B is taken transposed": ("transposed", lambda job: replace(job, b=job.b.T)),
    "C is taken transposed": ("transposed", lambda job: replace(job, c=job.c.T)),
    "A and B are taken transposed": ("transposed", lambda job: replace(job, a=job.a.T, b=job.b.T)),
    "A and B are taken in opposite orders along k": ("reversed", lambda job: replace(job, b=job.b[::-1])),
    "the products are added in falling k": ("reversed", lambda job: replace(job, a=job.a[:, ::-1], b=job.b[::-1])),
    "C is left out": ("no c", lambda job: replace(job, c=np.zeros_like(job.c))),
}


def diagnose(bench: Bench, products: Products, case: Case, outcome: Outcome) -> Findings:
    found = _circumstances(bench, case)
    if not outcome.mismatches:
        return outcome.faults | found | _other_interface(bench, case)
    survey = replace(case, jobs=tuple(products.square() for _ in range(_SURVEY)))
    surveyed = bench.run(survey)
    if not found and (explanation := _timing(bench, survey.jobs[:_TIMED]) or _rearrangement(bench, surveyed.results)):
        return outcome.faults | explanation
    results = outcome.results + surveyed.results
    if not outcome.faults:  # Or else beats are likely out of step, and their places say nothing.
        found |= _places(bench, products, case, results) | _values(bench, results)
    return outcome.faults | found | _other_interface(bench, case)


def _other_interface(bench: Bench, case: Case) -> Findings:
    """A setting that is easily forgotten, and under which the case passes."""
    interface = bench.interface
    for name, stream in interface.streams.items():
        for setting, other in _settings(stream):
            with suppress(MacgridError):  # Not every stream can have it.
                changed = replace(interface, streams={**interface.streams, name: other})
                if other != stream and not Bench(changed, bench.program, bench.any_nan).run(case).failed:
                    return {"interface": f"this case would pass with {setting} in the stream {name}"}
    return {}


def _settings(stream: Stream) -> Iterator[tuple[str, Stream]]:
    if stream.is_input:
        yield from ((f'idle = "{idle}"', replace(stream, idle=idle)) for idle in ("zero", "hold"))
        yield "gaps = false", replace(stream, gaps=False)
    else:
        yield "rising = true", replace(stream, rising=True)
    matrices = [kind for kind in stream.signals if kind in MATRICES]
    for skew in (0, 1, -1):
        skewed = {kind: replace(stream.signals[kind], skew=skew) for kind in matrices}
        yield f"skew = {skew} on {' and '.join(matrices)}", replace(stream, signals={**stream.signals, **skewed})


def _circumstances(bench: Bench, case: Case) -> Findings:
    """What else than its operands a product needs to fail."""
    if case.cut is not None and not bench.run(replace(case, cut=None)).failed:
        return {"reset": "only after a reset in mid-stream; see reset_cycles and reset_recovery if it needs longer"}

    def run_with(*hindrances: str) -> Outcome:
        return bench.run(Case(case.jobs, Traffic(hindrances, case.traffic.seed)))

    if not (outcome := run_with()).failed:
        enough = [HINDRANCES[name] for name in case.traffic.hindrances if run_with(name).failed]
        when = f"with {' or '.join(enough)}" if enough else case.traffic
        return {"stalls": f"only under stalls: it passes at full rate, and fails {when}"}
    at = min(outcome.first_failure, len(case.jobs) - 1)
    if bench.run(Case(case.jobs[at : at + 1])).failed or not outcome.mismatches:
        return {}
    lasts = bench.run(Case(case.jobs[: at + 1], Traffic(apart=True))).failed
    how = "even after a pause" if lasts else "but only if it follows closely"
    return {"state": f"state left from the job before: a product that passes alone fails after another, {how}"}


def _timing(bench: Bench, jobs: tuple[Operands, ...]) -> Findings:
    if not (outcome := bench.run(Case(jobs, Traffic(apart=True)))).mismatches:
        return {}
    layouts = [Layout(bench.interface, job) for job in jobs]

    def matches(shift: int) -> bool:
        return [result.wrong.any() for result in bench.results(layouts, outcome.record, shift)] == [False] * len(jobs)

    if (shift := next(filter(matches, sorted(range(-LOOKAHEAD, LOOKAHEAD), key=abs)), None)) is None:
        return {}
    name = bench.interface.home_of("d")
    if (stream := bench.interface.streams[name]).is_timed:
        return {"delay": f"a product would match if {name} had a delay of {stream.delay + shift}, not {stream.delay}"}
    cycles = f"{abs(shift)} cycle{'s' * (abs(shift) > 1)}"
    return {"delay": f"the right results are on d {cycles} {'after' if shift > 0 else 'before'} their valid"}


def _rearrangement(bench: Bench, results: list[Result]) -> Findings:
    """These products have one shape."""
    if not any(result.wrong.any() for result in results):
        return {}
    got, expected = np.array([x.got for x in results]), np.array([x.expected for x in results])
    checked, job = results[0].checked, results[0].seen

    def is_like(other: Array) -> bool:
        return other.shape == got.shape and not (mismatched(got, other, job.result, bench.any_nan) & checked).any()

    if is_like(expected.swapaxes(1, 2)):
        return {"transposed": "every result would match if D were transposed"}
    for text, (name, change) in _REARRANGED.items() if job.a_scale is None else ():
        other = change(job)
        fits = (other.a.shape, other.b.shape, other.c.shape) == (job.a.shape, job.b.shape, job.c.shape)
        if fits and is_like(np.array([product(change(result.seen)) for result in results], np.int64)):
            return {name: f"every result is as if {text}"}
    for axis, lines in ((1, "rows"), (2, "columns")):
        known = expected.swapaxes(0, axis)
        order = [int((known == line).sum(axis=(1, 2)).argmax()) for line in got.swapaxes(0, axis)]
        if is_like(expected.take(order, axis)):
            return {"order": f"every result is right, but D's {lines} come in the order {order}"}
    return {}


def _places(bench: Bench, products: Products, case: Case, results: list[Result]) -> Findings:
    interface, failed = bench.interface, [result.wrong for result in results if result.wrong.any()]
    # For each dimension, the places along it at which each failing product is wrong.
    failures = {
        x: [np.flatnonzero(wrong.any(axis=1 - axis)).tolist() for wrong in failed] for axis, x in enumerate("mn")
    }
    if "k" in interface.grid:
        failures["k"] = [[place] for place in _failing_k(bench, products, case)]
    narrowed = {}
    for dimension in interface.grid:
        places = sorted({place for each in failures[dimension] for place in each})
        if places and (len(places) / interface.places(dimension)) ** len(failures[dimension]) < _CHANCE:
            narrowed[dimension] = places
    if not narrowed:
        return {}
    single = tuple(len(narrowed.get(dimension, ())) == 1 for dimension in interface.grid)
    name = _PLACES.get(single, "some PEs")
    where = " and ".join(f"{dimension} = {_listed(places)}" for dimension, places in narrowed.items())
    return {name: f"only {name}: every wrong result has {where}"}


def _failing_k(bench: Bench, products: Products, case: Case) -> list[int]:
    """Of products that have nothing but at one place along k, that place for each that fails."""
    interface, jobs = bench.interface, []
    places = list(range(interface.places("k"))) * max(4, 2 * _SURVEY // interface.places("k"))
    for place in places:
        job = products.square()
        is_live = np.arange(job.mnk[2]) // interface.arithmetic.lanes == place
        jobs.append(replace(job, a=job.a * is_live, b=job.b * is_live[:, None], c=np.zeros_like(job.c)))
    results = bench.run(replace(case, jobs=tuple(jobs))).results
    return [place for place, result in zip(places, results, strict=False) if result.wrong.any()]


def _listed(places: list[int]) -> str:
    is_run = len(places) > 2 and places[-1] - places[0] == len(places) - 1
    return f"{places[0]} to {places[-1]}" if is_run else " or ".join(map(str, places))


def _values(bench: Bench, results: list[Result]) -> Findings:
    arithmetic = bench.interface.arithmetic
    got = np.concatenate([result.got[result.wrong] for result in results])
    expected = np.concatenate([result.expected[result.wrong] for result in results])

    def matches(other: Arithmetic) -> bool:
        for result in sorted(results, key=lambda each: not each.wrong.any()):
            d = product(replace(result.seen, arithmetic=other))
            if (mismatched(result.got, d, arithmetic.output, bench.any_nan) & result.checked).any():
                return False
        return True

    with np.errstate(all="ignore"):
        apart = {
            name: text for name, (text, members) in set_apart(got, expected, arithmetic.output).items() if members.all()
        }
        found = {name: f"only {text}" for name, text in apart.items()} or differences(got, expected, arithmetic)
        return found | other_arithmetic(arithmetic, matches)
