"""Mixtures of experts: each expert works on the tokens that chose it, and adds its results into one sum."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from . import reductions
from .operators import Operators
from .ops import Condition, Gather
from .recomputing import Choice, History, Recomputation
from .sorting import arranged
from .values import Value
from .views import Buffer, Role, View

MOST_EXPERTS = 1 << 10
_HEADROOM = 1.25  # An expert's shortest run of ops takes this many times an even share of the tokens.
_MOST_GATHERED = 0.75  # For a larger share of the tokens, an expert just works on all.


class _Term(NamedTuple):
    """The work of the expert with a `number`. `chosen` says for each token whether it matters."""

    work: Recomputation
    number: int
    chosen: Value


def weighted_sum(
    operators: Operators, history: History, terms: Sequence[Value], gates: Sequence[Buffer], picks: int | None
) -> Value | None:
    """The sum of terms of [..., column], or None unless they have weights and gates of their own.

    A term is left out for the tokens at which one of the `gates` makes it zero. A token `picks` about so many, or all.
    """
    if not 1 < len(terms) <= MOST_EXPERTS or not terms[0].shape:
        return None
    works = [Recomputation(history, term) for term in terms]
    has_own_gates = len({tuple(part for gate in gates for part in work.reads(gate)) for work in works}) > 1
    if not has_own_gates or (numbers := _numbers(works)) is None:
        return None
    *outer, columns = terms[0].shape
    chosen = [_chosen(operators, history, work, gates if picks else [], math.prod(outer)) for work in works]
    total = _mixed(operators, list(map(_Term, works, numbers, chosen)), columns, picks or len(terms))
    return operators.builder.reshape(total, terms[0].shape)


def picked_by_index(operators: Operators, history: History, value: Value) -> Value | None:
    """The same value without the copies, if each of its rows comes from constant matrices that an index picked."""
    builder = operators.builder
    gathers = [op for ops in history.writers.values() for op in ops if isinstance(op, Gather)]
    gather = next((op for op in gathers if op.table.buffer.role == Role.CONSTANT), None)
    if gather is None or value.size % gather.indices.size or gather.table.shape[0] > MOST_EXPERTS:
        return None
    count, indices = gather.table.shape[0], gather.indices
    if (rows := _with_rows(value, indices.size)) is None:
        return None
    works = [Recomputation(history, rows, Choice(indices, number)) for number in range(count)]
    if _numbers(works) is None:
        return None
    chosen = layers(checked_choices(operators, Value.of(indices), count))
    terms = list(map(_Term, works, range(count), chosen))
    return builder.reshape(_mixed(operators, terms, rows.shape[-1], picks=1), value.shape)


def checked_choices(operators: Operators, indices: Value, count: int) -> Value:
    """For each of so many experts, whether each index is its number. An index out of range stops the chip."""
    checked = operators.builder.gather(operators.known(np.arange(count)), indices)
    numbers = operators.positions((count, *indices.shape), 0)
    return operators.builder.computed(operators.compare("eq", checked, numbers))


def layers(stack: Value) -> list[Value]:
    """Along its first axis. Of more than a mixture can have, only enough to tell."""
    return [_row(stack, number) for number in range(min(stack.shape[0], MOST_EXPERTS + 1))]


def _with_rows(value: Value, count: int) -> Value | None:
    """As [..., column], where the first axes are its own, and hold so many rows."""
    leads = (value.shape[:lead] for lead in range(len(value.shape) + 1))
    outer = next((shape for shape in leads if math.prod(shape) == count), None)
    return None if outer is None else value.reshape((*outer, value.size // count))


def _numbers(works: Sequence[Recomputation]) -> list[int] | None:
    """Terms with the same weights are one expert's."""
    weights = [work.weights for work in works]
    numbers = {each: number for number, each in enumerate(dict.fromkeys(weights))}
    return [numbers[each] for each in weights] if sum(map(bool, numbers)) > 1 else None


def _chosen(operators: Operators, history: History, work: Recomputation, gates: Sequence[Buffer], tokens: int) -> Value:
    builder = operators.builder
    all_open = []
    for gate in gates:
        for closed in (0, 1) if gate.format.is_integer else (0,):
            if work.reads(gate) and work.vanishes(gate, closed):
                any_open = []
                for part in work.reads(gate):
                    is_open = operators.compare("ne", history.table(part), closed)
                    is_open = reductions.reduce(builder, is_open, "max", range(1, len(is_open.shape)))
                    any_open.append(builder.reshape(is_open, (tokens,)))
                all_open.append(reduce(partial(operators.compute, "bitwise_or", is_float=False), any_open))
    if not all_open:
        return Value.uniform(1, (tokens,))
    return reduce(partial(operators.compute, "bitwise_and", is_float=False), all_open)


def _mixed(operators: Operators, terms: Sequence[_Term], columns: int, picks: int) -> Value:
    """A term has a run of ops for each of a few numbers of tokens. The shortest that holds its own tokens runs."""
    builder = operators.builder
    module, tokens, experts = builder.module, terms[0].chosen.size, 1 + max(term.number for term in terms)
    chosen = Value.of(builder.store(_stacked(operators, [term.chosen for term in terms])))
    counts = builder.store(reductions.reduce(builder, chosen, "sum", [1]))
    sizes = _sizes(operators, tokens, tokens * picks / len(terms))
    lists = _chosen_first(operators, chosen, Value.of(counts)) if len(sizes) > 1 else None
    total = builder.copy(Value.uniform(0.0, (tokens, columns)))
    builder.fixed_formats.add(total.buffer)

    for place, term in enumerate(terms):
        count = counts.at([place])
        is_routed = bool(term.chosen.leaves) and builder.spec.has_scalars
        likely = min(tokens, _even_share(tokens * picks, len(terms), place))
        least = 1
        for size in sizes if is_routed else [tokens]:
            condition = Condition(count, range(least, size + 1), likely) if is_routed else None
            with builder.marking(expert=term.number, experts=experts, condition=condition):
                if lists and size < tokens:
                    is_own = operators.compare("lt", operators.positions((size,), 0), Value.of(count))
                    _add(operators, total, term.work, is_own, _row(lists, place).narrow(0, 0, size))
                else:
                    is_sure = not term.chosen.leaves or (is_routed and tokens == 1)
                    _add(operators, total, term.work, Value.uniform(1, (1,)) if is_sure else _row(chosen, place), None)
            builder.module = module
            least = size + 1
    return Value.of(total)


def _add(operators: Operators, total: View, work: Recomputation, is_own: Value, rows: Value | None) -> None:
    """Other tokens fill up the expert's rows. What it makes of those, which may be NaN, is left out."""
    builder = operators.builder
    results = operators.where(builder.reshape(is_own, (is_own.size, 1)), work.compute(rows), 0.0)
    if rows is None:
        builder.assign(total, operators.compute("add", Value.of(total), results))
    else:
        builder.scatter(total, rows, operators.compute("add", builder.gather(Value.of(total), rows), results))


def _even_share(total: int, shares: int, place: int) -> int:
    return (place + 1) * total // shares - place * total // shares


def _sizes(operators: Operators, tokens: int, even_share: float) -> list[int]:
    """Fewer rows than the core has columns would save nothing, as loading the weights takes that long."""
    size = max(operators.builder.spec.core.cols, math.ceil(_HEADROOM * even_share))
    sizes = []
    while size <= _MOST_GATHERED * tokens:
        sizes.append(size)
        size *= 2
    return [*sizes, tokens]


def _chosen_first(operators: Operators, chosen: Value, counts: Value) -> Value:
    """For each row of [expert, token], all the tokens' numbers."""
    compute = partial(operators.compute, is_float=False)
    numbers = operators.positions(chosen.shape, 1)
    so_far = operators.builder.computed(reductions.running_sum(operators.builder, chosen, 1))
    places = operators.where(chosen, compute("sub", so_far, 1), compute("add", counts, compute("sub", numbers, so_far)))
    return arranged(operators, numbers, places)


def _row(matrix: Value, number: int) -> Value:
    return matrix.viewed(matrix.shape[1:], lambda leaf: leaf.at([number]))


def _stacked(operators: Operators, rows: Sequence[Value]) -> Value:
    """As [row, column]. Rows that are evenly spaced slices of one value need no op each."""
    first, second = rows[:2]
    shape = (len(rows), first.size)
    if first.expression == second.expression:
        steps = {
            leaf: max(0, after.offset - leaf.offset) for leaf, after in zip(first.leaves, second.leaves, strict=True)
        }
        whole = first.viewed(shape, lambda leaf: View(leaf.buffer, shape, (steps[leaf], *leaf.strides), leaf.offset))
        if all(_row(whole, number) == row for number, row in enumerate(rows)):
            return whole
    return operators.builder.concatenate([row.expand((1, row.size)) for row in rows], 0)
