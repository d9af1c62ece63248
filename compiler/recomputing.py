"""Computes a value again for some of its rows, by following it back through the ops that were described for all.

So one expert's work comes out of the work of all of them, however the model spelled that. The first ops are then not
needed any more. Here, the first `lead` axes of a value or a view count the rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from macgrid.spec.lanes import Operation

from . import functions
from .builder import constant_source
from .expressions import Constant, Expression, Input, Step, apply, steps_of, substitute
from .ops import Gather, Map, Op
from .products import Products
from .reductions import kind_of_fold, reduce
from .values import Value
from .views import Buffer, Role, Shape, View, inverse, memory_order, merge_axes, pick, row_major

_MOST_PARTS = 256  # Of one value. Any further ones are read as they are.
_ZERO = Constant(0)
_FLOAT_ZEROS = (_ZERO, Constant(1 << 31))


class Part(NamedTuple):
    """Some elements of a buffer, in the one form that all views of them share."""

    view: View
    lead: int

    @classmethod
    def of(cls, leaf: View, lead: int) -> "Part":
        columns = leaf.at([0] * lead).compact()
        columns = columns.permute(memory_order(columns))
        rows = merge_axes(leaf.shape[:lead], [leaf.strides[:lead]])
        loops = rows + merge_axes(columns.shape, [columns.strides])
        view = View(leaf.buffer, tuple(size for size, _ in loops), tuple(each for _, (each,) in loops), leaf.offset)
        return cls(view, len(rows))

    @property
    def columns(self) -> Shape:
        return self.view.shape[self.lead :]

    @property
    def is_same_in_all_rows(self) -> bool:
        return bool(self.lead) and not any(self.view.strides[: self.lead])


class Origin(NamedTuple):
    """A part is a "map" of one operand, a fold of it by that name, or the "product" of two plus any third.

    The operands have the part's axes, some of them split. A fold's and a product's have one more, which is summed.
    """

    kind: str
    operands: list[Value]
    lead: int


class Choice(NamedTuple):
    """In the rows that matter, this list of indices has this number."""

    indices: View
    number: int


class History:
    """What `ops` wrote is computed again. All other buffers are read as they are."""

    def __init__(self, products: Products, ops: Iterable[Op]) -> None:
        self.products = products
        self.writers: dict[Buffer, list[Op]] = defaultdict(list)
        for op in ops:
            self.writers[op.target.buffer].append(op)
        self._tables: dict[Part, Value] = {}

    def origin(self, part: Part, choice: Choice | None) -> Origin | None:
        buffer = part.view.buffer
        if buffer not in self.writers or buffer.role != Role.TEMPORARY:
            return None
        if buffer in self.products.origins:
            return self._product_origin(part)
        writers = self.writers[buffer]
        if sum(op.target.compact().size for op in writers) != buffer.size:  # Some element is written twice.
            return None
        return next(filter(None, (_op_origin(op, part, choice) for op in writers)), None)

    def _product_origin(self, part: Part) -> Origin | None:
        a, b, bias = self.products.origins[part.view.buffer]
        *batch, m, k = a.shape
        shape = (*batch, m, b.shape[-2])
        reshape = self.products.builder.reshape
        operands = [reshape(a, (*batch, m, 1, k)), reshape(b, (*batch, 1, shape[-1], k))]
        operands = [each.expand((*shape, k)) for each in operands] + ([bias.expand(shape)] if bias else [])
        return _within("product", operands, View(part.view.buffer, shape, row_major(shape)), part)

    def table(self, part: Part) -> Value:
        """With one axis of rows. If that takes a copy, all experts share it."""
        if part not in self._tables:
            builder = self.products.builder
            with builder.marking():
                rows = math.prod(part.view.shape[: part.lead])
                self._tables[part] = builder.reshape(Value.of(part.view), (rows, *part.columns))
        return self._tables[part]


def _op_origin(op: Op, part: Part, choice: Choice | None) -> Origin | None:
    if isinstance(op, Map):
        expression = op.value.expression
        if not (isinstance(expression, Step) and expression.is_fold):
            return _within("map", [op.value], op.target, part)
        rows = op.target.permute(range(len(op.target.shape) - 1))
        return _within(kind_of_fold(expression), [replace(op.value, expression=expression.operands[0])], rows, part)
    if not (isinstance(op, Gather) and choice and op.indices == choice.indices):
        return None
    shape, indices = op.target.shape, op.indices
    index_of_each = View(indices.buffer, shape, (*indices.strides, *[0] * len(shape[1:])), indices.offset)
    chosen = op.table.at([choice.number]).expand(shape)
    if (origin := _within("map", [Value.of(chosen), Value.of(index_of_each)], op.target, part)) is None:
        return None
    has_own_index = Part.of(origin.operands[1].leaves[0], origin.lead) == Part.of(indices, 1)
    return origin._replace(operands=origin.operands[:1]) if has_own_index else None


def _within(kind: str, operands: Sequence[Value], target: View, part: Part) -> Origin | None:
    """The operands' first axes are those of the target. None unless the part lies in that, along its axes."""
    axes = [axis for axis in memory_order(target) if target.shape[axis] > 1]
    starts = [0] * len(target.shape)
    rest = part.view.offset - target.offset
    for axis in axes:
        starts[axis], rest = divmod(rest, target.strides[axis])

    split: list[list[tuple[int, int, int]]] = []  # For each piece of each axis: its size, the target's axis, its step.
    lasts = list(starts)
    for size, stride in zip(part.view.shape, part.view.strides, strict=True):
        split.append([] if stride else [(size, 0, 0)])
        while stride and size > 1:
            along = next((axis for axis in axes if target.strides[axis] <= stride), None)
            if along is None or stride % target.strides[along]:
                return None
            step = stride // target.strides[along]
            piece = min(size, -(-target.shape[along] // step))
            if piece == 1 or size % piece:
                return None
            split[-1].insert(0, (piece, along, step))
            lasts[along] += (piece - 1) * step
            size, stride = size // piece, stride * piece
    if rest or min(starts, default=0) < 0 or any(map(int.__ge__, lasts, target.shape)):
        return None

    pieces = [piece for each in split for piece in each]
    shape, rank = tuple(size for size, _, _ in pieces), len(target.shape)

    def seen_by_part(leaf: View) -> View:
        further = leaf.at(starts)
        strides = tuple(step and step * leaf.strides[along] for _, along, step in pieces)
        return View(leaf.buffer, shape + further.shape, strides + further.strides, further.offset)

    operands = [each.viewed(shape + each.shape[rank:], seen_by_part) for each in operands]
    return Origin(kind, operands, sum(map(len, split[: part.lead])))


class Recomputation:
    """Of one value, whose rows lie along all its axes but the last."""

    def __init__(self, history: History, value: Value, choice: Choice | None = None) -> None:
        self._history = history
        self._value = value
        self._lead = len(value.shape) - 1
        self._choice = choice
        self._followed = 0
        self.origins: dict[Part, Origin | None] = {}
        """Of all the parts that it needs, each after those that it is made from."""
        self._follow(value, self._lead)

    def _follow(self, value: Value, lead: int) -> None:
        for part in _parts(value, lead):
            if part not in self.origins:
                self._followed += 1
                origin = self._history.origin(part, self._choice) if self._followed <= _MOST_PARTS else None
                for operand in origin.operands if origin else ():
                    self._follow(operand, origin.lead)  # type: ignore[union-attr]
                self.origins[part] = origin

    @property
    def weights(self) -> frozenset[View]:
        """The constant matrices that it multiplies every row by."""
        found: set[View] = set()
        for origin in filter(None, self.origins.values()):
            for factor in origin.operands[:2] if origin.kind == "product" else ():
                if any(map(factor.varies_along, range(len(factor.shape) - 1))):
                    found.update(self._constants(factor, origin.lead))
        return frozenset(found)

    def _constants(self, value: Value, lead: int) -> Iterator[View]:
        for part in _parts(value, lead) if value.view else ():
            if (origin := self.origins[part]) and origin.kind == "map":
                yield from self._constants(origin.operands[0], origin.lead)
            elif part.view.buffer.role == Role.CONSTANT and not any(part.view.strides[: part.lead]):
                yield part.view

    def reads(self, buffer: Buffer) -> list[Part]:
        return [part for part, origin in self.origins.items() if origin is None and part.view.buffer is buffer]

    def vanishes(self, buffer: Buffer, word: int) -> bool:
        """Whether a row is zero if all that it reads of the buffer is this word. Zero times anything counts as zero."""
        known: dict[Part, Expression] = dict.fromkeys(self.reads(buffer), Constant(word))

        def is_zero(value: Value, lead: int) -> bool:
            inputs = [known.get(part, Input(number)) for number, part in enumerate(_parts(value, lead))]
            return _simplified(value.expression, inputs) in (_FLOAT_ZEROS if value.is_float else (_ZERO,))

        for part, origin in self.origins.items():
            if origin:
                zeros = [is_zero(operand, origin.lead) for operand in origin.operands]
                if any(zeros[:2]) and all(zeros[2:]):
                    known[part] = _ZERO
        return is_zero(self._value, self._lead)

    def compute(self, rows: Value | None) -> Value:
        """As [row, column], for a list of rows or for all."""
        products = self._history.products
        builder = products.builder
        count = rows.size if rows else math.prod(self._value.shape[:-1])
        made: dict[Part, Value] = {}

        def as_viewed(leaf: View, lead: int) -> Value:
            columns = leaf.at([0] * lead)
            order = memory_order(columns.compact())
            stored = builder.reshape(made[Part.of(leaf, lead)], (count, *pick(columns.compact().shape, order)))
            return stored.permute([0, *(1 + axis for axis in inverse(order))]).expand((count, *columns.shape))

        def again(value: Value, lead: int) -> Value:
            if not value.leaves:
                return replace(value, shape=(count, *value.shape[lead:]))
            leaves = [as_viewed(leaf, lead) for leaf in value.leaves]
            return builder.map(lambda *inputs: substitute(value.expression, inputs), *leaves, is_float=value.is_float)

        for part, origin in self.origins.items():
            if origin:
                builder.module = self._history.writers[part.view.buffer][-1].module
                result = _rebuilt(products, origin.kind, [again(each, origin.lead) for each in origin.operands])
                made[part] = builder.reshape(result, (count, *part.columns))
            elif part.is_same_in_all_rows:
                made[part] = Value.of(part.view.at([0] * part.lead)).expand((count, *part.columns))
            else:
                table = self._history.table(part)
                made[part] = builder.gather(table, rows) if rows else table
        return again(self._value, self._lead)


def _parts(value: Value, lead: int) -> list[Part]:
    return [Part.of(leaf, lead) for leaf in value.leaves]


def _simplified(result: Expression, inputs: Sequence[Expression]) -> Expression:
    new: dict[Expression, Expression] = {Input(number): each for number, each in enumerate(inputs)}
    for step in steps_of(result):
        operands = [new.get(operand, operand) for operand in step.operands]
        if step.operation == Operation.FMA and any(each in _FLOAT_ZEROS for each in operands[:2]):
            new[step] = operands[2]
        else:
            new[step] = apply(step.operation, *operands)
    return new.get(result, result)


def _rebuilt(products: Products, kind: str, operands: Sequence[Value]) -> Value:
    if kind == "product":
        return contracted(products, *operands)
    return products.builder.computed(
        operands[0] if kind == "map" else reduce(products.builder, operands[0], kind, [-1])
    )


def contracted(products: Products, a: Value, b: Value, bias: Value | None = None) -> Value:
    """Σ a · b along the last axis, plus the bias. The axes that each factor varies along tell what product that is."""
    builder = products.builder
    if constant_source(a) and not constant_source(b):
        a, b = b, a
    *shape, k = a.shape
    axes = range(len(shape))
    of_a, of_b = ({axis for axis in axes if each.varies_along(axis)} for each in (a, b))
    batch, rows, columns = sorted(of_a & of_b), sorted(of_a - of_b), sorted(of_b - of_a)
    order = [*batch, *(axis for axis in axes if axis not in of_a | of_b), *rows, *columns]

    def distinct(value: Value, varying: Iterable[int], *further: int) -> Value:
        spans = [range(size if axis in varying else 1) for axis, size in enumerate(shape)]
        return value.tile(spans + list(map(range, further))).permute([*order, *[-1] * len(further)])

    def matrices(value: Value, own: Sequence[int]) -> Value:
        sizes = (*pick(shape, batch), math.prod(pick(shape, own)), k)
        return builder.reshape(distinct(value, [*batch, *own], k), sizes)

    fuses_bias = bias is not None and not any(bias.varies_along(axis) for axis in axes if axis not in columns)
    fused = (
        builder.reshape(distinct(bias, columns), (math.prod(pick(shape, columns)),)) if bias and fuses_bias else None
    )
    sums = products.multiply(matrices(a, rows), matrices(b, columns), fused)
    sizes = tuple(shape[axis] if axis in of_a | of_b else 1 for axis in order)
    result = builder.reshape(sums, sizes).permute(inverse(order)).expand(tuple(shape))
    return builder.map(functions.fused_add, result, bias) if bias and not fuses_bias else result
