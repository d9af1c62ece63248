"""Counters of the elements that are left, which know a cycle ahead whether they are on their last step."""

from dataclasses import dataclass

from amaranth.hdl import Cat, Value
from amaranth.lib import data

from macgrid.spec.arrays import DIMENSION_BITS

from .logic import at_most

COUNTDOWN = data.StructLayout(
    {
        "last": 1,  # The current step takes all that is left. As a register, it keeps a comparison off the path.
        "count": DIMENSION_BITS,  # The elements that are left, with those of the current step.
    }
)


@dataclass(frozen=True)
class Countdown:
    """Gives the values for a `COUNTDOWN` register. Each step takes `step` elements, and the last up to `last_step`."""

    step: int
    last_step: int

    def start(self, count: Value) -> Value:
        """The value at the first step over `count` elements."""
        is_last = at_most(count, self.last_step)
        return Cat(is_last, count)

    def after(self, left: data.View) -> Value:
        """The value at the step after `left`."""
        is_last = at_most(left.count, self.step + self.last_step)
        return Cat(is_last, left.count - self.step)
