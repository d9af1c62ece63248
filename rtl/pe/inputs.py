"""What a PE's datapath starts from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from amaranth.hdl import Value

from macgrid.spec.arithmetic import Arithmetic

from .pipeline import Pipeline


@dataclass(frozen=True)
class Inputs:
    """The PE's ports, for a datapath that serves the arithmetics in `modes`. Those differ in `a` and `b` alone.

    `c` arrives in stage `c_stage`, and the rest in stage 0. In the step "multiply", `times` lends a multiplier.
    """

    modes: Mapping[int, Arithmetic]
    mode: Value
    a: Value
    b: Value
    c: Value
    c_stage: int
    times: Callable[[Value, Value], Value]

    @property
    def arithmetic(self) -> Arithmetic:
        return next(iter(self.modes.values()))

    def addend(self, pipe: Pipeline) -> Value:
        return pipe.carry("c", self.c[: self.arithmetic.output.bits], self.c_stage)


def tree(pipe: Pipeline, step: str, items: Sequence[Value], join: Callable[[Value, Value], Value]) -> Value:
    """Join the items in pairs until one is left. Each level is a step, and there are `levels` of them."""
    while len(items) > 1:
        pairs = [pipe.wire(step, join(x, y)) for x, y in zip(items[::2], items[1::2], strict=False)]
        items = pipe.end(step, [*pairs, *items[2 * len(pairs) :]])
    return items[0]


def levels(step: str, items: int, delay: int) -> tuple[tuple[str, int], ...]:
    return ((step, delay),) * (items - 1).bit_length()
