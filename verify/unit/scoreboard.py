"""What a unit put out, held against the golden model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from macgrid.golden.codes import Array, show_word

from .diagnosis import UNKNOWN, diagnose, mismatched
from .interface import Interface
from .schedule import Schedule


@dataclass(frozen=True, eq=False)
class Trace:
    """A run that began in the driver's cycle `start`: its inputs, and each output's binary digits in every cycle."""

    interface: Interface
    schedule: Schedule
    start: int
    outputs: dict[str, list[str]]

    @property
    def latencies(self) -> range:
        """Those at which every result would lie within the trace."""
        return range(len(self.outputs["d"]) - int(self.schedule.cycles[-1]))

    @cached_property
    def words(self) -> dict[str, Array]:
        return {
            role: np.array([UNKNOWN if digits.strip("01") else int(digits, 2) for digits in cycles])
            for role, cycles in self.outputs.items()
        }


class Scoreboard:
    """Compares a trace with the golden model, bit for bit. With `any_nan`, every NaN stands for every other.

    `got`, `expected` and `wrong` have an element for each of `dots`. `wrong_valid` has one for each cycle.
    """

    def __init__(self, trace: Trace, *, any_nan: bool = False) -> None:
        self.trace, self.any_nan, self.dots = trace, any_nan, trace.schedule.dots
        self._latency, self._format = trace.interface.latency, self.dots.arithmetic.output
        self.expected = self.dots.expected().astype(np.int64)
        self.got = self._results(self._latency)
        self.wrong = self._wrong(self._latency)
        self.wrong_valid = self._wrong_valid(self._latency)

    @property
    def passed(self) -> bool:
        return not (self.wrong.any() or self.wrong_valid.any())

    def check(self) -> None:
        """Fail the test on a mismatch, with the findings and the first wrong result."""
        if not self.passed:
            first = [f"{self.dots.show(row)}: {self.outcome(row)}" for row in np.flatnonzero(self.wrong)[:1]]
            raise AssertionError("\n".join([self.summary(), *self.findings().values(), *first]))

    def summary(self) -> str:
        wrong, total = int(self.wrong.sum()), len(self.dots)
        if wrong:
            return f"{wrong:,} of {total:,} results differ from the golden model"
        return f"all {total:,} results match the golden model" + ", but the valid output is wrong" * (not self.passed)

    def cycle_of(self, row: int) -> int:
        """The driver's cycle in which this dot product's result was read."""
        return self.trace.start + int(self.trace.schedule.cycles[row]) + self._latency

    def show_result(self, row: int) -> str:
        if self.got[row] == UNKNOWN:
            return "0b" + self.trace.outputs["d"][self.cycle_of(row) - self.trace.start]
        return show_word(self.got[row], self._format)

    def outcome(self, row: int) -> str:
        return f"d is {self.show_result(row)}, and golden has {show_word(self.expected[row], self._format)}"

    @cached_property
    def better_latency(self) -> int | None:
        """Another latency, at which all of the results would be right, or most of those that now are wrong."""
        if not self.wrong.any():
            return None
        counts = [int(self._wrong(latency).sum()) for latency in self.trace.latencies]
        best = int(np.argmin(counts))
        # Neighbouring corners often share a result, so a count must fall well below the others to mean anything.
        return best if counts[best] < 0.6 * min(counts[self._latency], np.median(counts)) else None

    @property
    def matching_latency(self) -> int | None:
        """Another latency, at which every result would be right."""
        return None if self.better_latency is None or self._wrong(self.better_latency).any() else self.better_latency

    def findings(self) -> dict[str, str]:
        """What the failures have in common: a sentence for each finding, under its short name."""
        if (latency := self.better_latency) is None:
            found = diagnose(self.trace.schedule, self.got, self.expected, self.wrong, self.any_nan)
        elif left := int(self._wrong(latency).sum()):
            found = {"latency": f"at latency {latency}, only {left:,} results would be wrong; check at that one"}
        else:
            found = {"latency": f"every result would match at latency {latency}, not {self._latency}"}
        if "constant" in found and (self.trace.interface.reset or self.trace.interface.reset_n):
            found["constant"] += "; is the reset's polarity right?"
        return found | ({"valid": self._valid_finding()} if self.wrong_valid.any() else {})

    def _results(self, latency: int) -> Array:
        return np.asarray(self.trace.words["d"][self.trace.schedule.cycles + latency])

    def _wrong(self, latency: int) -> Array:
        return mismatched(self._results(latency), self.expected, self._format, self.any_nan)

    def _wrong_valid(self, latency: int) -> Array:
        if (seen := self.trace.words.get("valid_out")) is None:
            return np.zeros(len(self.trace.words["d"]), bool)
        due = np.isin(np.arange(len(seen)), self.trace.schedule.cycles + latency)
        # A unit without a valid input cannot know which cycles are idle.
        return np.asarray((seen != due) & (due | (self.trace.interface.valid_in is not None)))

    def _valid_finding(self) -> str:
        name, at = self.trace.interface.valid_out, int(self.wrong_valid.argmax())
        for latency in self.trace.latencies if self.trace.interface.valid_in else ():
            if not self._wrong_valid(latency).any():
                return f"{name} has latency {latency}, not {self._latency}"
        due = int(at - self._latency in self.trace.schedule.cycles)
        return (
            f"{name} is wrong in {self.wrong_valid.sum():,} cycles; in the first, cycle {self.trace.start + at:,}, "
            f"it is {self.trace.outputs['valid_out'][at]} and should be {due}"
        )
