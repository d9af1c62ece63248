"""Attention with an online softmax: the scores of a block of keys stay in the SRAM, and only for that block."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from macgrid.spec.commands import Guard
from macgrid.spec.lanes import Operation

from .. import functions as f
from ..encodings import FP32
from ..expressions import Expression, Input, apply, as_expression, fold, substitute
from ..ops import Attention
from ..reductions import LEAST_PEAK, LEAST_TOTAL
from ..values import Value
from ..views import View, even_spans
from .emitter import ALWAYS, Emitter

_TASKS_AT_ONCE = 4
_LEAST_QUERY_TILES = 8  # With fewer, too little of a causal mask could be skipped.
_MOST_KEY_TILES = 8
_LOG2_E = math.log2(math.e)


class _Block(NamedTuple):
    keys: range
    guard: Guard


def lower_attention(emitter: Emitter, op: Attention, budget: int) -> None:
    spec = emitter.spec
    core = spec.core
    *heads, queries, group, key_size = op.q.shape
    value_size = op.v.shape[-1]
    key_multiple = max(core.cols, core.tile_k, spec.lanes)

    # A task has its sums and its scores, and at times the weights and a block of keys or values.
    room = budget * 2 // _TASKS_AT_ONCE
    value_tiles = -(-value_size // core.cols)
    accumulator_rows = _power_of_two_up_to(core.accumulator // value_tiles)
    most_rows = min(accumulator_rows, math.isqrt(room // 4), room // 8 // value_size)
    members = even_spans(group, most_rows)
    most_queries = max(1, most_rows // len(members[0]))
    if most_queries > key_multiple:
        most_queries = (
            min(most_queries, max(key_multiple, queries // _LEAST_QUERY_TILES)) // key_multiple * key_multiple
        )
    query_spans = even_spans(queries, most_queries, key_multiple if most_queries >= key_multiple else 1)
    rows = len(query_spans[0]) * len(members[0])
    key_bytes = op.k.format.stored_bytes(max(key_size, value_size))
    most_keys = min(
        spec.most_tiles(rows) * core.cols, room // 4 // rows, room // key_bytes, _MOST_KEY_TILES * key_multiple
    )
    if most_keys < key_multiple:
        key_multiple = core.cols

    tasks = (
        _Task(emitter, op, head, (own_queries, own_members)).run(most_keys, key_multiple)
        for head in itertools.product(*map(range, heads))
        for own_members in members
        for own_queries in query_spans
    )
    _interleave(tasks)


def _power_of_two_up_to(limit: int) -> int:
    return (1 << limit.bit_length()) // 2


def _interleave(tasks: Iterable[Iterator[None]]) -> None:
    """Each round starts a task, and takes every other a stage further. So the units work on different ones."""
    waiting = iter(tasks)
    running: list[Iterator[None]] = []
    while True:
        if len(running) < _TASKS_AT_ONCE:
            running += itertools.islice(waiting, 1)
        if not running:
            return
        running = [task for task in running if next(task, "finished") != "finished"]


class _Task:
    """Some queries of the heads that share one head of keys. Views in the SRAM are [query, member, column]."""

    def __init__(self, emitter: Emitter, op: Attention, head: tuple[int, ...], rows: tuple[range, range]) -> None:
        def own(view: View) -> View:
            return view.at(head).tile([*rows, range(view.shape[-1])])

        self.emitter = emitter
        self.q = own(op.q)
        self.target = own(op.target)
        self.k = op.k.at(head)
        self.v = op.v.at(head)
        self.rows = self.q.shape[:2]
        self.logits = op.logits.viewed((*self.rows, op.logits.shape[-1]), own)

    def run(self, most_keys: int, key_multiple: int) -> Iterator[None]:
        """Yields between the stages that different units work on."""
        emitter, arithmetic = self.emitter, self.emitter.spec.arithmetic
        blocks = self._blocks(most_keys, key_multiple)
        q = self._queries()
        sums = emitter.scratch(self.target.shape, arithmetic.output)
        # For each row: its largest logit so far, the total of its weights, and their latest decay.
        peak, total, decay = statistics = [emitter.scratch((*self.rows, 1), FP32) for _ in range(3)]

        is_first = blocks[0].guard == ALWAYS
        if not is_first:
            emitter.vector([(sums, as_expression(0.0))], [])
            emitter.vector([(peak, as_expression(LEAST_PEAK)), (total, as_expression(0.0))], [])
        for keys, guard in blocks:
            scores = emitter.scratch((*self.rows, len(keys)), arithmetic.output)
            with emitter.guarded(guard):
                self._multiply(q, self.k.narrow(0, keys.start, len(keys)), None, scores)
            yield
            weights = emitter.scratch(scores.shape, arithmetic.a)
            with emitter.guarded(guard):
                logits = self._raise_peak(scores, keys, peak, None if is_first else decay)
                self._weigh(logits, weights, peak, total, None if is_first else decay)
                if not is_first:
                    emitter.vector([(sums, f.multiply(Input(0), Input(1)))], [sums, _along(decay, sums)])
            emitter.free(scores, logits)
            yield
            with emitter.guarded(guard):
                values = self.v.narrow(0, keys.start, len(keys)).permute([1, 0])
                self._multiply(weights, values, None if is_first else sums, sums)
            emitter.free(weights)
            is_first = False
        yield
        result = emitter.landing(self.target)
        emitter.vector(
            [(result, f.divide(Input(0), apply(Operation.MAX, Input(1), LEAST_TOTAL)))], [sums, _along(total, sums)]
        )
        emitter.put(result, self.target)
        emitter.free(q, sums, *statistics)

    def _queries(self) -> View:
        """As rows with one pitch."""
        q = self.emitter.fetch(self.q)
        if q.reshape((math.prod(self.rows), q.shape[-1])):
            return q
        copy = self.emitter.scratch(q.shape, q.format)
        self.emitter.vector([(copy, Input(0))], [q])
        return copy

    def _blocks(self, most_keys: int, multiple: int) -> list[_Block]:
        """The blocks in which some key may be seen, each for the values of scalar 0 at which one may."""
        masks = self.emitter.masks
        visible = masks.visible(self.logits)
        seen = np.flatnonzero(visible.any(axis=0)).tolist() or [0]
        start = seen[0] - seen[0] % multiple
        blocks = []
        for span in even_spans(seen[-1] + 1 - start, most_keys, multiple):
            keys = range(start + span.start, start + span.stop)
            pieces = np.flatnonzero(visible[:, keys.start : keys.stop].any(axis=1))
            if len(pieces) and pieces[-1] - pieces[0] + 1 == len(masks.pieces):
                blocks.append(_Block(keys, ALWAYS))
            elif len(pieces):
                blocks.append(_Block(keys, Guard(0, masks.pieces[pieces[0]][0], masks.pieces[pieces[-1]][-1])))
        return blocks or [_Block(range(1), ALWAYS)]

    def _multiply(self, a: View, b: View, addend: View | None, result: View) -> None:
        emitter = self.emitter
        a_rows, result_rows = (view.reshape((math.prod(self.rows), view.shape[-1])) for view in (a, result))
        assert a_rows is not None and result_rows is not None
        staged = emitter.fetch(b)
        factors = emitter.factor("a", a_rows), emitter.factor("b", staged)
        emitter.matmul(*factors, b.shape[1], addend and result_rows, result_rows)
        emitter.free(staged)

    def _block_logits(self, keys: range) -> Value:
        """Masks that are the same throughout the block are not read."""
        logits = self.logits.narrow(-1, keys.start, len(keys))
        inputs = [self.emitter.masks.only_value(leaf) or Input(number) for number, leaf in enumerate(logits.leaves)]
        return replace(logits, expression=substitute(logits.expression, (Input(0), *inputs[1:])))

    def _raise_peak(self, scores: View, keys: range, peak: View, decay: View | None) -> View:
        """Returns the logits. Without a `decay`, there is no earlier peak."""
        emitter = self.emitter
        value = self._block_logits(keys)
        used = value.pruned().leaves
        masks = [emitter.fetch(leaf) if leaf in used else scores for leaf in value.leaves[1:]]
        logits = scores if scores.format == FP32 else emitter.scratch(scores.shape, FP32)
        inputs = [scores, *masks, _along(peak, scores)]
        old_peak = Input(len(inputs) - 1)

        new_peak = fold(Operation.MAX, value.expression, LEAST_PEAK)
        stores = [] if logits is scores and value.expression == Input(0) else [(logits, value.expression)]
        if decay is not None:
            new_peak = apply(Operation.MAX, new_peak, old_peak)
            stores.append((_along(decay, scores), _weight(old_peak, new_peak)))
        emitter.vector([*stores, (_along(peak, scores), new_peak)], inputs)
        emitter.free(*(mask for mask in masks if mask is not scores))
        return logits

    def _weigh(self, logits: View, weights: View, peak: View, total: View, decay: View | None) -> None:
        weight = _weight(Input(0), Input(1))
        inputs = [logits, _along(peak, logits)]
        new_total = fold(Operation.FMA, weight, 0.0)
        if decay is not None:
            inputs += [_along(total, logits), _along(decay, logits)]
            new_total = f.fma(Input(2), Input(3), new_total)
        self.emitter.vector([(weights, weight), (_along(total, logits), new_total)], inputs)


def _weight(logit: Expression, peak: Expression) -> Expression:
    return apply(Operation.EXP2, f.multiply(f.subtract(logit, peak), _LOG2_E))


def _along(statistic: View, rows: View) -> View:
    """One number for each row, as a view of the rows' shape."""
    return View(statistic.buffer, rows.shape, (*statistic.strides[:-1], 0))
