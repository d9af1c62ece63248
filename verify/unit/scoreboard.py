"""What a unit put out, held against the golden model."""

from functools import cached_property

import numpy as np

from macgrid.golden.codes import Array, show_word

from ..dut.differences import mismatched
from ..dut.words import UNKNOWN
from .diagnosis import diagnose
from .flags import Flags, Reading, show_flags
from .protocol import Trace


class Scoreboard:
    """Compares a trace with the golden model, bit for bit. With `any_nan`, every NaN stands for every other.

    `got`, `expected` and `wrong` have an element for each of `dots`, which are those with a result. A result is wrong
    in its d or in its `flags`. `wrong_valid` has an element for each cycle.
    """

    def __init__(self, trace: Trace, *, any_nan: bool = False, _reading: Reading | None = None) -> None:
        self.trace, self.any_nan, self.dots = trace, any_nan, trace.schedule.dots[trace.rows]
        self._latency, self._format = trace.interface.latency, self.dots.arithmetic.output
        self._cycles = trace.result_cycles(self._latency)
        self.expected = self.dots.expected().astype(np.int64) if len(self.dots) else np.zeros(0, np.int64)
        self.got = trace.words["d"][self._cycles]
        self._wrong_d = self._wrong_at(self._latency)
        self.flags = Flags(trace, self._cycles, _reading) if trace.interface.flags and len(self.dots) else None
        self.wrong = self._wrong_d if self.flags is None else self._wrong_d | self.flags.wrong
        self.wrong_valid = self._wrong_valid(self._latency)

    @property
    def passed(self) -> bool:
        return not (self.wrong.any() or self.wrong_valid.any() or self._broken_rules)

    def check(self) -> None:
        """Fail the test on a mismatch, with the findings and the first wrong result."""
        if not self.passed:
            first = [f"{self.dots.show(row)}: {self.outcome(row)}" for row in np.flatnonzero(self.wrong)[:1]]
            raise AssertionError("\n".join([self.summary(), *self.findings().values(), *first]))

    def summary(self) -> str:
        wrong, total = int(self.wrong.sum()), len(self.dots)
        if wrong:
            return f"{wrong:,} of {total:,} results differ from the golden model"
        matches = f"all {total:,} results match the golden model" if total else "no result came"
        if self.trace.faults:
            return f"{matches}, {'but' if total else 'and'} the handshake fails"
        if self._broken_rules:
            return f"{matches}, but the latency is wrong"
        return matches + ", but the valid output is wrong" * (not self.passed)

    def cycle_of(self, row: int) -> int:
        """The driver's cycle in which this dot product's result was read."""
        return self.trace.driver_cycle(int(self._cycles[row]))

    def show_result(self, row: int) -> str:
        flags = f" with {show_flags(self.flags.got[row])}" if self.flags else ""
        if self.got[row] == UNKNOWN:
            return f"0b{self.trace.outputs['d'][self._cycles[row]]}{flags}"
        return show_word(self.got[row], self._format) + flags

    def show_golden(self, row: int) -> str:
        flags = f" with {show_flags(self.flags.expected[row])}" if self.flags else ""
        return show_word(self.expected[row], self._format) + flags

    def outcome(self, row: int) -> str:
        return f"d is {self.show_result(row)}, and golden has {self.show_golden(row)}"

    @property
    def latency_range(self) -> tuple[int, int] | None:
        """The least and the most cycles from operands to their result, stalls included."""
        taken = self._cycles - self.trace.schedule.cycles[self.trace.rows]
        return (int(taken.min()), int(taken.max())) if len(taken) else None

    @cached_property
    def better_latency(self) -> int | None:
        """Another latency, at which all of the results would be right, or most of those that now are wrong."""
        if not self._wrong_d.any() or not self.trace.latencies:
            return None
        counts = [int(self._wrong_at(latency).sum()) for latency in self.trace.latencies]
        best = int(np.argmin(counts))
        # Neighbouring corners often share a result, so a count must fall well below the others to mean anything.
        return best if counts[best] < 0.6 * min(self._wrong_d.sum(), np.median(counts)) else None

    @property
    def matching_latency(self) -> int | None:
        """Another latency, at which every result would be right."""
        return None if self.better_latency is None or self._wrong_at(self.better_latency).any() else self.better_latency

    def findings(self) -> dict[str, str]:
        """What the failures have in common: a sentence for each finding, under its short name."""
        if (latency := self.better_latency) is None:
            found = diagnose(self.trace, self.got, self.expected, self._wrong_d, self.any_nan)
            found |= self.flags.findings(among=~self._wrong_d) if self.flags and not self.is_out_of_step(found) else {}
        elif left := int(self._wrong_at(latency).sum()):
            found = {"latency": f"at latency {latency}, only {left:,} results would be wrong; check at that one"}
        else:
            found = {"latency": f"every result would match at latency {latency}, not {self._latency}"}
        found = self._broken_rules | found
        if self.trace.interface.has_reset and ("constant" in found or not len(self.dots)):
            found[next(iter(found))] += "; is the reset's polarity right?"
        if found.keys() >= {"stuck", "out of step"} and not self.trace.interface.ready_in:
            found["out of step"] += "; if it is busy at times, give --ready-in or --one-at-a-time"
        if "surplus" in found and self.trace.interface.ready_out is None:
            found["surplus"] += "; if the valid output stays high, give --rising"
        return found | ({"valid": self._valid_finding()} if self.wrong_valid.any() else {})

    @staticmethod
    def is_out_of_step(findings: dict[str, str]) -> bool:
        """Whether results were compared with those of other operands, so that their values say nothing."""
        return bool(findings.keys() & {"latency", "order", "out of step"})

    @cached_property
    def _broken_rules(self) -> dict[str, str]:
        """Under back-pressure, a latency that is given is the least one."""
        found, taken = dict(self.trace.faults), self.latency_range
        if not found and self._latency is not None and taken and taken[0] < self._latency:
            found["early"] = f"a result came after {taken[0]} cycles, and the latency is {self._latency}"
        return found

    def _wrong_at(self, latency: int | None) -> Array:
        got = self.trace.words["d"][self.trace.result_cycles(latency)]
        return mismatched(got, self.expected, self._format, self.any_nan)

    def _wrong_valid(self, latency: int | None) -> Array:
        if (seen := self.trace.words.get("valid_out")) is None or self.trace.arrivals is not None:
            return np.zeros(len(self.trace.words["d"]), bool)
        due = np.isin(np.arange(len(seen)), self.trace.result_cycles(latency))
        # A unit without a valid input cannot know which cycles are idle.
        is_known = np.isin(np.arange(len(seen)), self.trace.schedule.cycles + latency)
        return np.asarray((seen != due) & (is_known | (self.trace.interface.valid_in is not None)))

    def _valid_finding(self) -> str:
        name, at = self.trace.interface.valid_out, int(self.wrong_valid.argmax())
        for latency in self.trace.latencies if self.trace.interface.valid_in else ():
            if not self._wrong_valid(latency).any():
                return f"{name} has latency {latency}, not {self._latency}"
        cycle, seen, due = self.trace.driver_cycle(at), self.trace.outputs["valid_out"][at], int(at in self._cycles)
        return (
            f"{name} is wrong in {self.wrong_valid.sum():,} cycles; in the first, cycle {cycle:,}, "
            f"it is {seen} and should be {due}"
        )
