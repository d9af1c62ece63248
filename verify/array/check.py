"""Checks a user's array: ragged products in every traffic that its ports allow, and resets in mid-stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from macgrid.golden.codes import show_word
from macgrid.golden.operands import Operands
from macgrid.spec.errors import whole_number

from ..dut.differences import Findings
from ..dut.simulation import Program, Setup
from ..dut.streams import Record
from ..dut.words import UNKNOWN
from ..shrinking import shrunk
from ..stimulus import Random
from .bench import Bench, Outcome
from .case import Case, show_matrix
from .diagnosis import diagnose
from .interface import ArrayInterface
from .products import Products
from .traffic import HINDRANCES, Traffic

COUNT, MAX_COUNT = 300, 1_000_000
_STEADY_PRODUCTS, _PRODUCTS_A_CASE = 8, 25
_RESET_CASES, _CUTS, _PRODUCTS_AROUND_A_RESET = 4, 10, 3


@dataclass
class Verdict:
    """`utilisation` is that of the first case, `steady`: full products back to back. `case` is the simplest failure."""

    products: int = 0
    results: int = 0
    mismatches: int = 0
    traffic: list[str] = field(default_factory=list)
    utilisation: float | None = None
    steady: str = ""
    failure: str | None = None
    findings: Findings = field(default_factory=dict)
    case: dict[str, Any] | None = None
    printed: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return self.failure or f"all {self.results:,} results of {self.products:,} products match the golden model"


def check(
    interface: ArrayInterface, setup: Setup, count: int, seed: int, any_nan: bool, progress: Callable[[float], None]
) -> Verdict:
    count = whole_number("the count", count, 0, MAX_COUNT)
    rng = np.random.default_rng(whole_number("the seed", seed, 0, 2**64))
    products, verdict = Products(interface, rng), Verdict()
    with setup.reading(interface.module) as compiler:
        program = Program(compiler, interface.wiring(compiler.ports), setup)
        bench = Bench(interface, program, any_nan)
        for number, case in enumerate(_cases(bench, products, count, rng)):
            outcome = bench.run(case, record=number == 0)
            _tally(verdict, case, outcome)
            if outcome.failed:
                _explain(verdict, bench, products, case, outcome)
                break
            if number == 0:
                macs = sum(math.prod(job.mnk) for job in case.jobs)
                verdict.utilisation = macs / (interface.multipliers * outcome.cycles)
                verdict.steady = (
                    f"{len(case.jobs)} products of {'×'.join(map(str, case.jobs[0].mnk))} in {outcome.cycles:,} cycles"
                )
            progress(verdict.products / (count + _STEADY_PRODUCTS + _RESET_CASES * _CUTS * _PRODUCTS_AROUND_A_RESET))
        verdict.printed = bench.printed
    return verdict


def _cases(bench: Bench, products: Products, count: int, rng: Random) -> Iterator[Case]:
    """The calmest come first, so that a failure is found in the plainest case that has it."""
    interface = bench.interface

    def traffic(*hindrances: str) -> Traffic:
        return Traffic(hindrances, int(rng.integers(1 << 32)))

    def ragged(number: int) -> tuple[Operands, ...]:
        return tuple(products.ragged() for _ in range(number))

    yield Case(tuple(products.steady() for _ in range(_STEADY_PRODUCTS)))
    has_ready = any("ready" in x.signals and not x.is_input for x in interface.streams.values())
    possible = ["gaps", *["stalls"] * has_ready, *["freezes"] * bool(interface.enable)]
    mixes = [[], *([name] for name in possible), possible, ["gaps", "lazy"] if has_ready else ["gaps"]]
    for number, start in enumerate(range(0, count, _PRODUCTS_A_CASE)):
        yield Case(ragged(min(_PRODUCTS_A_CASE, count - start)), traffic(*mixes[number % len(mixes)]))
    longest = products.longest()
    yield Case((*longest, *ragged(1)))
    yield Case((products.steady(), products.steady(), *ragged(2)), traffic(*possible))
    for number in range(_RESET_CASES if interface.reset else 0):
        jobs = (products.square(), *ragged(_PRODUCTS_AROUND_A_RESET - 1))
        case = Case(jobs, traffic(*possible[1:] * (number % 2)))
        yield from (replace(case, cut=cut) for cut in _cuts(bench.run(case).record, rng))


def _cuts(record: Record, rng: Random) -> list[int]:
    """Half fall anywhere, and half next to where a stream starts or stops moving."""
    end = max(max(cycles, default=0) for cycles in record.transfers.values()) + 1
    moves = [set(cycles) for cycles in record.transfers.values()]
    turns = [cycle for own in moves for cycle in sorted(own) if not {cycle - 1, cycle + 1} <= own] or [1]
    near = rng.choice(turns, _CUTS // 2) + rng.integers(-1, 3, _CUTS // 2)
    return [max(int(cut), 1) for cut in (*near, *rng.integers(1, end + 1, _CUTS // 2))]


def _tally(verdict: Verdict, case: Case, outcome: Outcome) -> None:
    verdict.products += len(outcome.results)
    verdict.results += sum(int(result.checked.sum()) for result in outcome.results)
    verdict.mismatches += outcome.mismatches
    tried = [HINDRANCES[name] for name in case.traffic.hindrances] + ["resets in mid-stream"] * (case.cut is not None)
    verdict.traffic += [text for text in tried if text not in verdict.traffic]


def _explain(verdict: Verdict, bench: Bench, products: Products, case: Case, outcome: Outcome) -> None:
    def attempt(other: Case) -> Outcome | None:
        found = bench.run(other)
        return found if found.failed else None

    total = sum(int(result.checked.sum()) for result in outcome.results)
    what = f"{outcome.mismatches:,} of {total:,} results differ from the golden model"
    verdict.failure = f"{case.traffic}, {what if outcome.mismatches else 'the array breaks a rule of its streams'}"
    verdict.findings = diagnose(bench, products, case, outcome)
    if prefix := attempt(start := replace(case, jobs=case.jobs[: outcome.first_failure + 1])):
        case, outcome = start, prefix
    case, _ = shrunk(case, outcome, Case.simpler, attempt)
    verdict.case = _described(case, bench.run(case, record=True))


def _described(case: Case, outcome: Outcome) -> dict[str, Any]:
    at = min(outcome.first_failure, len(case.jobs) - 1)
    job = case.jobs[at]
    found: dict[str, Any] = {"products": str(case), "product": at}
    found |= {name: show_matrix(getattr(job, name), job, name) for name in "abc" if name != "c" or job.c.any()}
    if not outcome.mismatches:
        return found | {"fault": "; ".join(outcome.faults.values())}
    result = outcome.results[at]
    row, col = np.argwhere(result.wrong)[0].tolist()
    got = "X or Z" if result.got[row, col] == UNKNOWN else show_word(result.got[row, col], job.result)
    found["padding"] = row >= job.mnk[0] or col >= job.mnk[1]
    return found | {"element": [row, col], "unit": got, "golden": show_word(result.expected[row, col], job.result)}
