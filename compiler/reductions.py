"""Sums, extremes and softmax along an axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from macgrid.spec.lanes import Operation

from . import functions
from .builder import Builder
from .encodings import FP32, INT32, word_format
from .expressions import Expression, Operand, Step, apply, fold
from .ops import Map
from .values import Value
from .views import View

_FOLDS: dict[tuple[str, bool], tuple[Operation, float]] = {
    ("sum", True): (Operation.FMA, 0.0),
    ("max", True): (Operation.MAX, -math.inf),
    ("min", True): (Operation.MIN, math.inf),
    ("sum", False): (Operation.INT_MULTIPLY_ADD, 0),
    ("max", False): (Operation.INT_MAX, INT32.least),
    ("min", False): (Operation.INT_MIN, INT32.largest),
}
"""By kind and whether the values are floats: the operation, and the result for no values."""

LEAST_PEAK = FP32.least  # Of a softmax. Unlike -Inf, it leaves zeros and not NaN where -Inf masks a whole row.
LEAST_TOTAL = 2.0**FP32.min_exponent

_LONGEST_ROW_VECTORS = 256
_PIECES = 16  # A longer row is cut into at least this many, which keep the lanes' pipeline full.
_SRAM_PER_COLUMN = 256


def reduce(builder: Builder, value: Value, kind: str, axes: Sequence[int]) -> Value:
    """The "sum", "max", "min" or "product" over these axes, which keep one element each."""
    for axis in sorted((axis % len(value.shape) for axis in axes), reverse=True):
        if value.shape[axis] == 1:
            continue
        rows = value.move_axis(axis, -1)
        largest = rows.largest_leaf
        if kind == "product" or (largest and largest.strides[-1] > 1):
            value = halve(builder, value, axis, combiner(kind, value.is_float))
        else:
            value = _fold_rows(builder, rows, kind).move_axis(-1, axis)
    return value


def kind_of_fold(step: Step) -> str:
    return next(kind for (kind, _), (operation, _) in _FOLDS.items() if operation == step.operation)


def combiner(kind: str, is_float: bool) -> Callable[[Operand, Operand], Expression]:
    if kind == "product":
        return functions.multiply if is_float else lambda x, y: apply(Operation.INT_MULTIPLY_ADD, x, y, 0)
    if kind == "sum":
        return functions.add if is_float else lambda x, y: apply(Operation.INT_MULTIPLY_ADD, x, 1, y)
    return lambda x, y: apply(_FOLDS[kind, is_float][0], x, y)


def halve(builder: Builder, value: Value, axis: int, combine: Callable[[Operand, Operand], Expression]) -> Value:
    """Combines the axis's two halves again and again, so that no element has to change its lane.

    Along a batch the halves are the even and the odd rows, since chips that share it out have neighbouring ones.
    """
    odd_ones = []
    while (size := value.shape[axis]) > 1:
        if size % 2:
            odd_ones.append(value.narrow(axis, size - 1, 1))
        half = size // 2
        second, step = (1, 2) if axis == 0 < len(value.shape) - 1 else (half, 1)
        value = builder.map(combine, value.narrow(axis, 0, half, step), value.narrow(axis, second, half, step))
    for odd_one in odd_ones:
        value = builder.map(combine, value, odd_one)
    return value


def _fold_rows(builder: Builder, value: Value, kind: str) -> Value:
    spec = builder.spec
    *outer, columns = value.shape
    operation, initial = _FOLDS[kind, value.is_float]
    if not value.size:
        return Value.uniform(initial, (*outer, 1))

    longest = min(_LONGEST_ROW_VECTORS * spec.lanes, max(spec.lanes, spec.sram_bytes // _SRAM_PER_COLUMN))
    if columns > longest:
        piece = max(spec.lanes, longest // _PIECES // spec.lanes * spec.lanes)
        count, rest = divmod(columns, piece)
        pieces = builder.reshape(value.narrow(-1, 0, count * piece), (*outer, count, piece))
        total = _fold_rows(builder, builder.reshape(_fold_rows(builder, pieces, kind), (*outer, count)), kind)
        if rest:
            last = _fold_rows(builder, value.narrow(-1, count * piece, rest), kind)
            total = builder.map(combiner(kind, value.is_float), total, last)
        return total

    target = View.new((*outer, 1), word_format(value.is_float))
    rows = builder.along_rows(value)
    each_row = View(target.buffer, value.shape, (*target.strides[:-1], 0))
    builder.add(Map, target=each_row, value=replace(rows, expression=fold(operation, rows.expression, initial)))
    return Value.of(target)


def mean(builder: Builder, value: Value, axes: Sequence[int], correction: float = 0) -> Value:
    count = math.prod(value.shape[axis] for axis in axes) - correction
    share = 1 / count if count > 0 else math.nan
    return builder.map(lambda total: functions.multiply(total, share), reduce(builder, value, "sum", axes))


def position_of(builder: Builder, value: Value, extreme: Value, positions: Value, axis: int) -> Value:
    """Where along the axis the value first equals its extreme, or is NaN."""

    def candidate(x: Expression, best: Expression, position: Expression) -> Expression:
        if value.is_float:
            is_number = apply(Operation.EQUAL, x, x)
            is_best = apply(Operation.SELECT, is_number, apply(Operation.EQUAL, x, best), 1)
        else:
            is_best = apply(Operation.INT_EQUAL, x, best)
        return apply(Operation.SELECT, is_best, position, int(INT32.largest))

    return reduce(builder, builder.map(candidate, value, extreme, positions, is_float=False), "min", [axis])


def running_sum(builder: Builder, value: Value, axis: int) -> Value:
    """Each step adds the values from twice as far back."""
    zero = Value.uniform(0.0 if value.is_float else 0)
    distance = 1
    while distance < value.shape[axis]:
        value = builder.computed(value)
        earlier = builder.pad(value, axis, distance, -distance, zero)
        value = builder.map(combiner("sum", value.is_float), value, earlier)
        distance *= 2
    return value


def softmax(builder: Builder, logits: Value, axis: int, may_hide_rows: bool = False) -> Value:
    """A product that takes the result may fuse it all into attention. What is built here is then never needed.

    If a mask `may_hide_rows`, a row that is all -Inf gives zeros and not NaN.
    """

    def at_least(value: Value, least: float) -> Value:
        return builder.map(lambda x: apply(Operation.MAX, x, least), value) if may_hide_rows else value

    stored = builder.computed(logits)
    peak = at_least(reduce(builder, stored, "max", [axis]), LEAST_PEAK)
    weights = builder.computed(builder.map(functions.exp, builder.map(functions.subtract, stored, peak)))
    total = at_least(reduce(builder, weights, "sum", [axis]), LEAST_TOTAL)
    result = builder.map(functions.divide, weights, total)
    return replace(result, logits=logits) if axis % len(logits.shape) == len(logits.shape) - 1 else result
