"""Counters of the elements that are left, which know a cycle ahead whether they are on their last step."""

from dataclasses import dataclass

from amaranth.hdl import Cat, Signal, Value
from amaranth.lib import data

from macgrid.spec.arrays import DIMENSION_BITS

from .logic import at_most

_LAYOUT = data.StructLayout({"last": 1, "count": DIMENSION_BITS})


def countdowns(names: str) -> list[data.View]:
    return [Signal(_LAYOUT, name=name, reset_less=True) for name in names.split()]


@dataclass(frozen=True)
class Countdown:
    """Values for one of `countdowns`. It takes `step` at a time, and is `last` once `fits`, or a step, is left."""

    step: int
    fits: int = 0

    def start(self, count: Value) -> Value:
        return Cat(at_most(count, self.fits or self.step), count)

    def after(self, left: data.View) -> Value:
        return Cat(at_most(left.count, self.step + (self.fits or self.step)), left.count - self.step)
