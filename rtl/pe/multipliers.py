"""Multipliers that are shared by the datapaths of a PE with several arithmetics."""

from collections.abc import Callable, Collection
from itertools import count
from typing import NamedTuple

from amaranth.hdl import Module, Signal, Value

from ..logic import select


class _Use(NamedTuple):
    """In these modes, a datapath wants `product` to be x · y."""

    modes: Collection[int]
    x: Value
    y: Value
    product: Signal


class Multipliers:
    """Each datapath's n-th product comes from the n-th multiplier, whose operands the mode selects.

    Call `lend` for each datapath, and `build` once they have all asked for their products. There are no registers.
    """

    def __init__(self) -> None:
        self._uses: dict[int, list[_Use]] = {}  # By multiplier.

    def lend(self, modes: Collection[int]) -> Callable[[Value, Value], Value]:
        """A function that multiplies, for the datapath of these modes. Each call takes the next multiplier."""
        indices = count()

        def times(x: Value, y: Value) -> Value:
            index = next(indices)
            product = Signal((x * y).shape(), name=f"product{index}")
            self._uses.setdefault(index, []).append(_Use(modes, x, y, product))
            return product

        return times

    def build(self, m: Module, mode: Value) -> None:
        for index, uses in self._uses.items():
            if len(uses) == 1:
                x = uses[0].x
                y = uses[0].y
            else:
                x = select(mode, {number: use.x for use in uses for number in use.modes})
                y = select(mode, {number: use.y for use in uses for number in use.modes})
            shared = Signal((x * y).shape(), name=f"multiplier{index}")
            m.d.comb += shared.eq(x * y)
            for use in uses:
                m.d.comb += use.product.eq(shared)
