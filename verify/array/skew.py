"""Signals whose elements come some cycles after their beat."""

from collections import deque
from typing import TypeVar

import numpy as np

from ..dut.streams import Cycles, rewritten
from ..dut.wiring import Words
from .interface import MARKS, MATRICES, ArrayInterface, Stream
from .layout import indices

T = TypeVar("T")


class Skew:
    """`lags` has, for each role, the cycles by which each element follows its beat, from the lowest element."""

    def __init__(self, interface: ArrayInterface, widths: dict[str, int]) -> None:
        self.lags: dict[str, list[int]] = {}
        self.longest: dict[str, int] = {}
        self._widths = widths
        self._masks: dict[str, dict[int, int]] = {}
        for name, stream in interface.streams.items():
            own = {
                f"{name}.{kind}": _lags(interface, stream, kind, widths[f"{name}.{kind}"]) for kind in stream.signals
            }
            self.lags |= own
            self.longest[name] = max(map(max, own.values()), default=0)
            if stream.is_input:
                self._masks |= {role: _masks(lags, widths[role]) for role, lags in own.items() if any(lags)}

    def applied(self, cycles: Cycles[T]) -> Cycles[T]:
        """With each element of the inputs delayed by its lag."""
        lines = {role: deque([0] * (max(masks) + 1), max(masks) + 1) for role, masks in self._masks.items()}

        def delayed(words: Words) -> list[Words]:
            skewed = {}
            for role, line in lines.items():
                line.appendleft(words.get(role, line[0]))
                skewed[role] = sum(line[lag] & mask for lag, mask in self._masks[role].items())
            return [words | skewed]

        return rewritten(cycles, delayed)

    def earliest(self, role: str) -> int:
        return self.lags[role].index(min(self.lags[role]))

    def elements(self, role: str, digits: list[str], cycle: int) -> list[str]:
        """Of an output's beat in that cycle, from its digits in every cycle."""
        lags = self.lags[role]
        bits = self._widths[role] // len(lags)
        ends = range(self._widths[role], 0, -bits)  # The highest element's digits come first.
        return [digits[cycle + lag][end - bits : end] for lag, end in zip(lags, ends, strict=True)]


def _lags(interface: ArrayInterface, stream: Stream, kind: str, width: int) -> list[int]:
    """The elements of a skewed mark, such as a valid, are its bits."""
    signal = stream.signals[kind]
    if kind in MATRICES:
        order = stream.order(kind)
        grids = indices(order, interface.counts(order))
        places = sum(grids, np.zeros((), int))
    else:
        places = np.arange(width if kind in MARKS else 1)
    steps = places.reshape(-1) * signal.skew
    return list((signal.delay + steps - steps.min()).tolist())


def _masks(lags: list[int], width: int) -> dict[int, int]:
    """The bits that have each lag."""
    bits, masks = width // len(lags), dict.fromkeys(lags, 0)
    for place, lag in enumerate(lags):
        masks[lag] |= (1 << bits) - 1 << place * bits
    return masks
