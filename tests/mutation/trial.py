"""Runs a mutant against the regression, and says what became of it."""

import enum
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from amaranth.back import rtlil

from macgrid.rtl.tops import build
from macgrid.verify.case import Case, Rig

from .circuits import Lines, watch_circuits, watch_lines
from .isolation import Crash, forked
from .mutants import RTL, Mutant
from .subjects import Subject

_CASE_SECONDS = 20  # Many times what the longest needs.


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
    """A digest of a subject's circuit, and the lines of RTL that ran to make it."""

    circuit: bytes
    lines: Lines


def judge(mutant: Mutant, subjects: Sequence[Subject]) -> Verdict:
    """Only a fault that a case reports is a catch."""
    verdicts = {}
    for subject in subjects:
        if mutant.lines & original(subject).lines:
            verdict = _verdict_on(subject, mutant)
            if verdict.fate in (Fate.CAUGHT, Fate.UNBUILDABLE):
                return verdict
            verdicts[verdict.fate] = verdict
    gravest = (verdicts[fate] for fate in (Fate.CRASHED, Fate.SURVIVED, Fate.IDENTICAL) if fate in verdicts)
    return next(gravest, Verdict(Fate.UNREACHED))


@cache
def original(subject: Subject) -> Original:
    return forked(partial(_run_original, subject, subject.cases))


def _run_original(subject: Subject, cases: Sequence[Case]) -> Original:
    subject.set_up()
    circuit = watch_circuits()
    lines = watch_lines()
    for case in cases:
        fault = _fault(subject, case)
        sys.settrace(None)  # The first case has built the design.
        assert fault is None, f"{subject.name} fails with no mutant in it: {fault}"
    return Original(circuit(), lines)


def _verdict_on(subject: Subject, mutant: Mutant) -> Verdict:
    try:
        return forked(partial(_run_mutant, subject, mutant))
    except Crash as crash:
        crashed = Verdict(Fate.CRASHED, f"{subject.name}: {crash}")
    try:  # Amaranth refuses some circuits only once it has them whole, such as one with a combinational loop.
        forked(partial(_convert, subject, mutant))
    except Crash as crash:
        return Verdict(Fate.UNBUILDABLE, str(crash))
    return crashed


def _run_mutant(subject: Subject, mutant: Mutant) -> Verdict:
    subject.set_up()
    circuit = watch_circuits()
    mutant.plant()
    for number, case in enumerate(subject.cases):
        try:
            fault = _fault(subject, case)
        except Exception as error:
            if any(frame.filename.startswith(f"{RTL}/") for frame in traceback.extract_tb(error.__traceback__)):
                return Verdict(Fate.UNBUILDABLE, repr(error))
            raise
        if circuit() == original(subject).circuit:
            return Verdict(Fate.IDENTICAL)
        if fault:
            return Verdict(Fate.CAUGHT, f"{subject.name}, after {number} cases: {fault}")
    return Verdict(Fate.SURVIVED)


def _convert(subject: Subject, mutant: Mutant) -> None:
    mutant.plant()
    rtlil.convert(build(subject.described.hardware))


def _fault(subject: Subject, case: Case) -> str | None:
    return case.fault(Rig(subject.design, poll=_stopwatch()))


def _stopwatch() -> Callable[[], None]:
    """A poll that ends a case which runs on and on. It starts at its first call, which comes after the build."""
    start = cache(time.process_time)

    def poll() -> None:
        if start() + _CASE_SECONDS < time.process_time():
            raise TimeoutError("a case does not end")

    return poll
