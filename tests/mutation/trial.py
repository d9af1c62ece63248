"""Runs mutants against the regression, and says what became of each."""

import enum
import hashlib
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from amaranth.back import rtlil

from macgrid import Design
from macgrid.rtl.tops import build
from macgrid.verify.case import Case, Rig
from macgrid.verify.regression import Regression

from .isolation import Crash, forked
from .mutants import RTL, Mutant, shuffled
from .parts import Part

_CASES = {"pe": 20, "core": 300, "accelerator": 400}
_CASE_SECONDS = 2  # Hundreds of times what one needs.


class Fate(enum.Enum):
    CAUGHT = "caught"
    SURVIVED = "survived"
    CRASHED = "crashed the harness"
    UNBUILDABLE = "did not elaborate"
    UNREACHED = "never executed"
    IDENTICAL = "same circuit"

    @property
    def counts(self) -> bool:
        return self in (Fate.CAUGHT, Fate.SURVIVED, Fate.CRASHED)


@dataclass(frozen=True)
class Verdict:
    fate: Fate
    detail: str = ""


@dataclass(frozen=True)
class Original:
    """A digest of a design's circuit but for its names, and the lines of RTL that ran to make it."""

    circuit: bytes
    lines: set[tuple[str, int]]


def sample(part: Part, seed: int) -> Iterator[tuple[Mutant, Verdict]]:
    """Judge the part's mutants in the seed's order, until enough have counted."""
    counted = 0
    for mutant in shuffled(part.files, seed):
        yield mutant, (verdict := judge(mutant, part.designs))
        if (counted := counted + verdict.fate.counts) == part.mutants:
            return


def judge(mutant: Mutant, designs: Sequence[Design]) -> Verdict:
    """Only a fault that a case reports is a catch."""
    using = [design for design in designs if mutant.lines & _original(design).lines]

    @cache
    def changes(design: Design) -> bool:
        return forked(partial(_circuit, design, mutant)) != _original(design).circuit

    crash = None
    try:
        for design in using:
            # The first design catches most mutants. After it, comparing circuits saves more time than it takes.
            if design is not using[0] and not changes(design):
                continue
            try:
                if fault := forked(partial(_first_fault, design, _cases(design), mutant)):
                    return Verdict(Fate.CAUGHT, fault)
            except Crash as error:
                crash = Verdict(Fate.CRASHED, str(error))
                changes(design)  # This crashes too if the mutant does not elaborate.
        if crash:
            return crash
        if any(map(changes, using)):
            return Verdict(Fate.SURVIVED)
    except Crash as error:
        return Verdict(Fate.UNBUILDABLE, str(error))
    return Verdict(Fate.IDENTICAL if using else Fate.UNREACHED)


@cache
def _cases(design: Design) -> list[Case]:
    """The regression's first. Only a lone PE gets the PE's cases, which would cost any other design a second build."""
    count = _CASES[design.top] * (len(design.modes) if design.top == "pe" else 1)
    cases = map(Regression(design).case, range(count))
    return [case for kind, case in cases if design.top == "pe" or kind == "products"]


@cache
def _original(design: Design) -> Original:
    fault = forked(partial(_first_fault, design, _cases(design)))
    assert fault is None, f"{design} fails with no mutant in it: {fault}"
    return forked(partial(_traced, design))


def _first_fault(design: Design, cases: list[Case], mutant: Mutant | None = None) -> str | None:
    if mutant:
        mutant.plant()
    return next(filter(None, (case.fault(Rig(design, poll=_stopwatch())) for case in cases)), None)


def _stopwatch() -> Callable[[], None]:
    """A poll that ends a case which runs on and on. It starts at its first call, which comes after the build."""
    start = cache(time.process_time)

    def poll() -> None:
        if start() + _CASE_SECONDS < time.process_time():
            raise TimeoutError("a case does not end")

    return poll


def _circuit(design: Design, mutant: Mutant | None = None) -> bytes:
    if mutant:
        mutant.plant()
    text, numbers = rtlil.convert(build(design.hardware), emit_src=False), {}
    nameless = re.sub(r"\\\S+", lambda name: f"n{numbers.setdefault(name[0], len(numbers))}", text)
    return hashlib.sha256(nameless.encode()).digest()


def _traced(design: Design) -> Original:
    lines, folder = set(), f"{RTL}/"

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(folder):
            return None
        lines.add((frame.f_code.co_filename.removeprefix(folder), frame.f_lineno))
        return trace

    sys.settrace(trace)
    return Original(_circuit(design), lines)
