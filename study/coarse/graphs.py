"""From the compiler's ops to the coarse model's.

Copies are fused away, and a float has at most two bytes in memory, as on the machines that this stands for.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from macgrid.compiler import collectives, ops
from macgrid.compiler.expressions import steps_of
from macgrid.compiler.linking import Part
from macgrid.compiler.masks import Masks
from macgrid.compiler.views import Buffer, Role, View
from macgrid.spec.chip import Chip
from macgrid.spec.errors import MacgridError

from .network import ALL_GATHER, ALL_REDUCE, POINT_TO_POINT
from .ops import Attention, Collective, Map, Op, Product, Tally, Widths
from .timing import Timing

_FLOAT_BYTES = 2
_QUERIES_SAMPLED = 32

Row = tuple[Part, Tally]


def time_chips(chip: Chip, chips: Sequence[Sequence[ops.Op]], masks: Masks) -> list[list[Row]]:
    """The rows of each chip of a ring. A collective starts once the chip before has reached it."""
    timing = Timing(chip, chained=sum(isinstance(op, ops.Product | ops.Attention) for op in chips[0]) > 1)
    for compiled in chips:
        _check_fit(compiled, chip.capacity)
    waiting = [deque(_Translator(timing, masks, len(chips)).translate(own)) for own in chips]
    rows: list[list[Row]] = [[] for _ in chips]
    clocks = [0.0] * len(chips)
    sent_at: list[deque[float]] = [deque() for _ in chips]
    has_sent = [False] * len(chips)
    while any(waiting):
        for place, own in enumerate(waiting):
            while own:
                op, coarse = own[0]
                legs = op.legs if isinstance(op, collectives.Collective) else ()
                if any(leg.goes_on for leg in legs) and not has_sent[place]:
                    sent_at[place].append(clocks[place])
                    has_sent[place] = True
                tally = timing.of(coarse)
                if any(leg.hop for leg in legs):
                    if not sent_at[place - 1]:
                        break
                    tally += Tally(links=max(0, sent_at[place - 1].popleft() - clocks[place]))
                rows[place].append((Part(op.module, op.kind, 0, op.sizes), tally))
                clocks[place] += tally.cycles
                has_sent[place] = False
                own.popleft()
    for own_rows, clock in zip(rows, clocks, strict=True):
        if clock < max(clocks):
            own_rows.append((Part("", "idle", 0, ops.Sizes()), Tally(links=max(clocks) - clock)))
    return rows


def _check_fit(own: Iterable[ops.Op], capacity: int) -> None:
    buffers = {view.buffer for op in own for view in (op.target, *op.sources)}
    needed = round(sum(each.size * _width(each) for each in buffers if each.role != Role.TEMPORARY))
    if needed > capacity:
        raise MacgridError(
            f"the model does not fit the chip's memory: it needs {needed:,} bytes, and the capacity is {capacity:,}; "
            f"use narrower weights, a smaller batch, or {math.ceil(needed / capacity):,} times the chips or more"
        )


def _width(buffer: Buffer) -> float:
    octets = buffer.format.stored_bits / 8
    return octets if buffer.format.is_integer else min(octets, _FLOAT_BYTES)


class _Translator:
    def __init__(self, timing: Timing, masks: Masks, chips: int) -> None:
        self._timing = timing
        self._masks = masks
        self._chips = chips
        self._copied_from_memory: set[Buffer] = set()

    def translate(self, compiled: Iterable[ops.Op]) -> Iterator[tuple[ops.Op, Op]]:
        for op in compiled:
            if op.condition and op.condition.likely not in op.condition.values:
                continue
            if isinstance(op, ops.Map) and (source := op.value.view) and op.target.buffer.role == Role.TEMPORARY:
                if self._width(source):
                    self._copied_from_memory.add(op.target.buffer)
            else:
                yield op, self._op(op)

    def _width(self, view: View) -> float:
        buffer = view.buffer
        if buffer.role != Role.TEMPORARY or buffer in self._copied_from_memory:
            return _width(buffer)
        return self._timing.width(buffer.size, _width(buffer))

    def _bytes(self, *views: View) -> float:
        return sum(view.compact().size * self._width(view) for view in views)

    def _op(self, op: ops.Op) -> Op:
        written = self._bytes(op.target)
        match op:
            case ops.Product():
                return self._product(op)
            case ops.Attention():
                *heads, queries, group, key_size = op.q.shape
                sizes = math.prod(heads), queries, group, self._mean_keys(op), key_size, op.v.shape[-1]
                return Attention(*sizes, self._bytes(op.q, op.k, op.v), written)
            case ops.Map():
                return Map(op.value.size * len(steps_of(op.value.expression)), self._bytes(*op.operands), written)
            case ops.Gather():
                return Map(0, op.target.size * self._width(op.table), written)
            case ops.Scatter():
                return Map(0, self._bytes(op.rows), op.rows.size * self._width(op.target))
        assert isinstance(op, collectives.Collective)
        return self._collective(op)

    def _product(self, op: ops.Product) -> Product:
        m, n, k, count = op.sizes
        weights = op.b.weights
        b_bytes = op.b.elements.size if weights else self._bytes(op.b.elements)
        a_bytes = self._bytes(op.a.elements)  # Less than its rows have, if they are windows.
        widths = Widths(a_bytes / (count * m * k), b_bytes / (count * n * k), self._width(op.target))
        return Product(m, n, k, count, widths)

    def _mean_keys(self, op: ops.Attention) -> float:
        queries = op.q.shape[-3]
        samples = min(queries, _QUERIES_SAMPLED)
        rows = ((2 * number + 1) * queries // (2 * samples) for number in range(samples))
        return float(np.mean([self._masks.visible(op.logits.narrow(-3, row, 1))[-1].sum() for row in rows]))

    def _collective(self, op: collectives.Collective) -> Collective:
        def octets(legs: Iterable[collectives.Leg]) -> float:
            return sum(math.prod(leg.shape) * _width(Buffer(0, leg.format)) for leg in legs)

        if op.combine:
            return Collective(ALL_REDUCE, octets(leg for leg in op.legs if leg.visit.read), self._chips)
        is_exchange = any(leg.hop for leg in op.legs) and not all(leg.hop for leg in op.legs)
        return Collective(ALL_GATHER if is_exchange else POINT_TO_POINT, octets(op.legs), self._chips)
