"""A unit's exception flags, held against the golden model's."""

from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.exceptions import CONVENTIONS, FLAGS, Convention, exceptions

from ..dut.differences import Findings
from ..dut.words import UNKNOWN
from .diagnosis import confines
from .kinds import kinds
from .protocol import Trace


class Reading(NamedTuple):
    """How a unit reads the standard. With `accrues`, a result has the flags of its whole sum so far."""

    convention: Convention
    accrues: bool

    def __str__(self) -> str:
        convention = self.convention
        parts = [f"tininess {'before' if convention.tininess == 'exact' else 'after'} rounding"]
        parts += ["Inf × 0 plus a quiet NaN is not invalid"] * convention.nan_hides_invalid
        parts += ["a flushed result is not inexact"] * (not convention.flush_is_inexact)
        parts += ["accrued over a sum"] * self.accrues
        return "; ".join(parts)


class Flags:
    """`got` and `expected` have the `FLAGS` of each result. Without a `reading`, it takes the one that fits best."""

    def __init__(self, trace: Trace, cycles: Array, reading: Reading | None = None) -> None:
        self._trace, ports = trace, trace.interface.flag_ports
        weights = {role: FLAGS.get(role, 1) for role in ports}
        self._present = sum(FLAGS.values()) if "flags" in ports else sum(weights.values())
        words = np.array([trace.words[role][cycles] for role in ports])
        self.got = np.where((words == UNKNOWN).any(axis=0), UNKNOWN, np.array(list(weights.values())) @ words)

        accruals = (False, True) if trace.interface.keeps_sum else (False,)
        readings = [Reading(each, accrues) for each in CONVENTIONS for accrues in accruals]
        self.reading = reading or min(readings, key=lambda each: int((self.got != self._golden(each)).sum()))
        self.expected = self._golden(self.reading)
        self.wrong: Array = self.got != self.expected

    def findings(self, among: Array) -> Findings:
        """For each flag that is wrong in some of these results."""
        found = {}
        if unknown := int((among & (self.got == UNKNOWN)).sum()):
            found["unknown flags"] = f"the flags have X or Z with {unknown:,} results"
        for name, bit in FLAGS.items():
            wrong = among & (self.got != UNKNOWN) & ((self.got ^ self.expected) & bit != 0)
            if wrong.any():
                missing = int((self.expected[wrong] & bit != 0).sum())
                counts = {"missing from": missing, "wrongly raised with": int(wrong.sum()) - missing}
                how = " and ".join(f"{text} {count:,} results" for text, count in counts.items() if count)
                patterns = confines(kinds(self._trace), wrong).values()
                found[f"{name} flag"] = "; ".join([f"the {name} flag is {how}", *patterns])
        return found

    def _golden(self, reading: Reading) -> Array:
        schedule = self._trace.schedule
        dots = schedule.dots
        flags = exceptions(dots.a, dots.b, dots.c, dots.arithmetic, reading.convention)
        for place in range(1, int(schedule.lengths.max()) if reading.accrues else 0):
            rows = np.flatnonzero(schedule.places == place)
            flags[rows] |= flags[rows - 1]
        return np.asarray(flags[self._trace.rows] & self._present)


def show_flags(word: int) -> str:
    return "X or Z" if word == UNKNOWN else ", ".join(name for name, bit in FLAGS.items() if word & bit) or "no flag"
