"""What a unit's wrong results have in common."""

from dataclasses import replace

import numpy as np

from macgrid.golden.codes import Array, show_word
from macgrid.spec.arithmetic import Arithmetic

from ..dut.differences import ENOUGH, Findings, differences, mismatched, other_arithmetic, set_apart
from ..dut.words import UNKNOWN
from .kinds import Kind, kinds
from .protocol import Trace
from .sums import chained

_CHANCE = 1e-4  # A pattern counts only if failures at random would fit it more rarely than this.
_WIDEST = 0.85  # A kind that takes in more of the dots than this tells nothing.
_FIRST_FAILURES = 50


def diagnose(trace: Trace, got: Array, expected: Array, wrong: Array, any_nan: bool) -> Findings:
    arithmetic, total = trace.interface.rules, int(wrong.sum())
    fmt = arithmetic.output
    if not total:
        return {}
    if (got == UNKNOWN).all():
        return {"unknown": "d has X or Z in every result; look for an undriven wire or a register without a reset"}
    if (got == got[0]).all() and len(np.unique(expected)) > ENOUGH:
        return {"constant": f"d is {show_word(got[0], fmt)} whatever the operands"}
    if trace.arrivals is not None and (slip := _out_of_step(trace, got, expected, wrong)):
        return slip

    def matches(other: Arithmetic) -> bool:
        schedule = trace.schedule
        if not trace.interface.keeps_sum:  # A few of the failures rule out most candidates, and cost far less.
            few = np.flatnonzero(wrong)[:_FIRST_FAILURES]
            if mismatched(got[few], replace(schedule.dots[few], arithmetic=other).expected(), fmt, any_nan).any():
                return False
        results = chained(replace(schedule.dots, arithmetic=other), schedule.lengths)[trace.rows].expected()
        return not mismatched(got, results, fmt, any_nan).any()

    with np.errstate(all="ignore"):
        candidates, explanation = kinds(trace), other_arithmetic(arithmetic, matches)
        found, rest = {}, wrong
        for name, (text, members) in set_apart(got, expected, fmt).items():
            if count := int((wrong & members).sum()):
                found[name] = f"only {text}" if count == total else f"in {count:,} of them, {text}"
                rest = rest & ~members
        if not rest.any():
            return found | (confines(candidates, wrong) if list(found) == ["unknown"] else {}) | explanation
        # What is set apart is no second pattern if the first one takes it in.
        shared = next(iter(confines(candidates, rest)), None)
        if "unknown" not in found and (explanation or shared in confines(candidates, wrong)):
            found, rest = {}, wrong
        others = confines(candidates, rest) | differences(got[rest], expected[rest], arithmetic)
        prefix = f"in the other {rest.sum():,}, " * bool(found)
        return found | {name: prefix + text for name, text in others.items()} | explanation


def _out_of_step(trace: Trace, got: Array, expected: Array, wrong: Array) -> Findings:
    """Results that are right, but lost, repeated or out of order."""
    at = int(wrong.argmax())
    where = f"result {at:,}, in cycle {trace.driver_cycle(trace.result_cycles(None)[at]):,}"
    if wrong.sum() >= ENOUGH and np.array_equal(np.sort(got), np.sort(expected)):
        return {"order": f"the results are right, but out of order from {where}"}
    is_miscounted = "stuck" in trace.faults or "surplus" in trace.faults
    if is_miscounted and wrong.sum() >= ENOUGH and np.isin(got[wrong], trace.schedule.dots.expected()).mean() > 0.9:
        how = "too many come" if "surplus" in trace.faults else "some are lost"
        return {"out of step": f"the results are out of step from {where}, as {how}"}
    return {}


def confines(candidates: list[Kind], wrong: Array) -> Findings:
    """The narrowest kind that holds every failure, and then any that narrow it further."""
    holding = [kind for kind in candidates if kind.members[wrong].all()]
    if sum(kind.name.startswith("lane") for kind in holding) > 1:  # Then no one lane is to blame.
        holding = [kind for kind in holding if not kind.name.startswith("lane")]
    found: Findings = {}
    inside, failures = np.ones_like(wrong), int(wrong.sum())
    while holding:
        sizes = [int((kind.members & inside).sum()) for kind in holding]
        kind, size, before = holding[int(np.argmin(sizes))], min(sizes), int(inside.sum())
        if size / before > _WIDEST or (size / before) ** failures > _CHANCE:
            break
        counts = f"{failures:,} of {size:,} such dots fail, and none of the other {before - size:,}"
        found[kind.name] = f"{'of those, ' * bool(found)}only {kind.text}: {counts}"
        inside, holding = inside & kind.members, [other for other in holding if other.name != kind.name]
    return found
