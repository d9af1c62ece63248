"""Multipliers that the datapaths of a design with several arithmetics take in turn."""

from collections.abc import Callable, Collection

from amaranth.hdl import Module, Signal, Value

from ..logic import select


class Multipliers:
    """Each datapath's n-th product comes from the n-th multiplier, whose operands the mode selects."""

    def __init__(self) -> None:
        self._uses: list[list[tuple[Collection[int], Value, Value, Signal]]] = []

    def lend(self, modes: Collection[int]) -> Callable[[Value, Value], Value]:
        taken = 0

        def times(x: Value, y: Value) -> Value:
            nonlocal taken
            if taken == len(self._uses):
                self._uses.append([])
            product = Signal((x * y).shape(), name=f"product{taken}")
            self._uses[taken].append((modes, x, y, product))
            taken += 1
            return product

        return times

    def build(self, m: Module, mode: Value) -> None:
        for index, uses in enumerate(self._uses):
            _, x, y, _ = uses[0]
            if len(uses) > 1:
                x, y = (select(mode, {number: use[side] for use in uses for number in use[0]}) for side in (1, 2))
            shared = Signal((x * y).shape(), name=f"multiplier{index}")
            m.d.comb += [shared.eq(x * y), *(product.eq(shared) for *_, product in uses)]
