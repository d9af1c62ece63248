"""Finds the keys that a mask hides, by interval arithmetic on the logits. It knows no kind of mask."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from macgrid.golden.codes import Array
from macgrid.spec.lanes import Operation

from .constants import Source, Tensors
from .encodings import INT32
from .expressions import Constant, Expression, Input, Scalar, as_expression
from .values import Value
from .views import Buffer, Role, View, even_spans

_HIDDEN = -2e9  # A logit below this has no weight, unless its whole row is masked.
_LARGEST_SCORE = 1e30
_SCALAR_PIECES = 64


class Bounds(NamedTuple):
    low: Array
    high: Array


_UNKNOWN = {
    True: Bounds(np.array(-_LARGEST_SCORE), np.array(_LARGEST_SCORE)),
    False: Bounds(np.array(float(INT32.least)), np.array(float(INT32.largest))),
}
"""By whether it is a float."""


class Masks:
    """Knows the `literals`, what the buffers in `origins` hold, and that scalar n is one of `scalars[n]`.

    `pieces` cuts the values of scalar 0 into ranges, which are considered one by one.
    """

    def __init__(self, literals: Tensors, origins: Mapping[Buffer, Value], scalars: Sequence[range]) -> None:
        self._literals = literals
        self._origins = origins
        self._scalars = scalars
        whole = scalars[0] if scalars else range(1)
        self.pieces = [
            whole[each.start : each.stop] for each in even_spans(len(whole), -(-len(whole) // _SCALAR_PIECES))
        ]
        self._visible: dict[object, Array] = {}
        self._words: dict[View, Expression | None] = {}
        self._buffers: dict[tuple[Buffer, range], Bounds] = {}

    def visible(self, logits: Value) -> Array:
        """For each piece and each key: whether any row may see it. The first leaf is the scores, which are unknown."""
        masks = tuple(leaf.compact() for leaf in logits.leaves[1:])
        key = logits.expression, masks, logits.shape[-1]
        if key not in self._visible:
            rows = []
            for piece in self.pieces:
                leaves = [_UNKNOWN[True], *(self._leaf(mask, piece) for mask in masks)]
                is_hidden = np.atleast_1d(self._bounds(logits.expression, True, leaves, piece).high < _HIDDEN)
                rows.append(np.broadcast_to(~is_hidden.reshape(-1, is_hidden.shape[-1]).all(axis=0), logits.shape[-1]))
            self._visible[key] = np.array(rows)
        return self._visible[key]

    def only_value(self, view: View) -> Expression | None:
        """The constant that all its elements are known to be, if there is one."""
        view = view.compact()
        if view not in self._words:
            values = self._values(view)
            self._words[view] = None
            if values is not None and (values == values.flat[0]).all():
                self._words[view] = as_expression(values.flat[0].item())
        return self._words[view]

    def _values(self, view: View) -> Array | None:
        contents = view.buffer.contents
        if (
            view.buffer.role != Role.CONSTANT
            or not isinstance(contents, Source)
            or contents.names - self._literals.keys()
        ):
            return None
        return Source(contents, view.shape, view.strides, view.offset).values(self._literals)

    def _leaf(self, view: View, piece: range) -> Bounds:
        view = view.compact()
        if (values := self._values(view)) is not None:
            return Bounds(*[values.astype(np.float64)] * 2)
        origin = self._origins.get(view.buffer)
        if origin is None:
            return _UNKNOWN[not view.format.is_integer]
        if (view.buffer, piece) not in self._buffers:
            leaves = [self._leaf(leaf, piece) for leaf in origin.leaves]
            self._buffers[view.buffer, piece] = self._bounds(origin.expression, origin.is_float, leaves, piece)

        def viewed(bound: Array) -> Array:
            if bound.size == 1:
                return bound.reshape(())
            flat = np.broadcast_to(bound, origin.shape).ravel()
            return as_strided(flat[view.offset :], view.shape, [flat.itemsize * each for each in view.strides])

        return Bounds(*map(viewed, self._buffers[view.buffer, piece]))

    def _bounds(self, result: Expression, is_float: bool, leaves: Sequence[Bounds], piece: range) -> Bounds:
        known: dict[tuple[Expression, bool], Bounds] = {}

        def bounds(node: Expression, as_float: bool) -> Bounds:
            if (node, as_float) not in known:
                known[node, as_float] = find(node, as_float)
            return known[node, as_float]

        def find(node: Expression, as_float: bool) -> Bounds:
            if isinstance(node, Input):
                return leaves[node.name]  # type: ignore[call-overload,no-any-return]
            if isinstance(node, Constant):
                number = np.array(node.word, np.uint32).view(np.float32 if as_float else np.int32).astype(np.float64)
                return Bounds(number, number)
            if isinstance(node, Scalar):
                values = self._scalars[node.number] if node.number else piece
                return Bounds(np.array(float(values[0])), np.array(float(values[-1])))
            if node.operation == Operation.SELECT:
                condition, yes, no = node.operands
                return _select(bounds(condition, False), bounds(yes, as_float), bounds(no, as_float))
            if node.operation not in _RULES:
                return _UNKNOWN[as_float]
            takes_floats, gives_floats, rule = _RULES[node.operation]
            if gives_floats != as_float:
                return _UNKNOWN[as_float]
            return rule(*(bounds(operand, takes_floats) for operand in node.operands))

        with np.errstate(all="ignore"):
            return bounds(result, is_float)


def _select(condition: Bounds, yes: Bounds, no: Bounds) -> Bounds:
    always = (condition.low > 0) | (condition.high < 0)
    never = (condition.low == 0) & (condition.high == 0)
    low = np.where(always, yes.low, np.where(never, no.low, np.minimum(yes.low, no.low)))
    high = np.where(always, yes.high, np.where(never, no.high, np.maximum(yes.high, no.high)))
    return Bounds(low, high)


def _multiply_add(x: Bounds, y: Bounds, z: Bounds) -> Bounds:
    corners = np.broadcast_arrays(*(one * other for one in x for other in y))
    return Bounds(np.min(corners, axis=0) + z.low, np.max(corners, axis=0) + z.high)


def _unless(is_unknown: Array, bounds: Bounds) -> Bounds:
    return Bounds(*(np.where(is_unknown, anything, own) for anything, own in zip(_UNKNOWN[False], bounds, strict=True)))


def _int_multiply_add(x: Bounds, y: Bounds, z: Bounds) -> Bounds:
    exact = _multiply_add(x, y, z)
    return _unless((exact.low < INT32.least) | (exact.high > INT32.largest), exact)


def _truth(surely: Array, possibly: Array) -> Bounds:
    return Bounds(np.asarray(surely, np.float64), np.asarray(possibly, np.float64))


def _less(x: Bounds, y: Bounds) -> Bounds:
    return _truth(x.high < y.low, x.low < y.high)


def _equal(x: Bounds, y: Bounds) -> Bounds:
    return _truth((x.low == y.high) & (x.high == y.low), (x.low <= y.high) & (y.low <= x.high))


def _is_no_boolean(x: Bounds) -> Array:
    return np.asarray((x.low < 0) | (x.high > 1))


def _and(x: Bounds, y: Bounds) -> Bounds:
    def sure_bit(each: Bounds) -> Array:
        return np.asarray((each.low == 1) & (each.high == 1))

    def possible_bit(each: Bounds) -> Array:
        return np.asarray((each.low != 0) | (each.high != 0))

    result = _truth(sure_bit(x) & sure_bit(y), possible_bit(x) & possible_bit(y))
    return _unless(_is_no_boolean(x) & _is_no_boolean(y), result)


def _or(x: Bounds, y: Bounds) -> Bounds:
    return _unless(_is_no_boolean(x) | _is_no_boolean(y), Bounds(np.maximum(x.low, y.low), np.maximum(x.high, y.high)))


def _xor(x: Bounds, y: Bounds) -> Bounds:
    same = _equal(x, y)
    return _unless(_is_no_boolean(x) | _is_no_boolean(y), Bounds(1 - same.high, 1 - same.low))


_RULES: dict[Operation, tuple[bool, bool, Callable[..., Bounds]]] = {
    Operation.FMA: (True, True, _multiply_add),
    Operation.INT_MULTIPLY_ADD: (False, False, _int_multiply_add),
    Operation.INT_LESS: (False, False, _less),
    Operation.INT_EQUAL: (False, False, _equal),
    Operation.AND: (False, False, _and),
    Operation.OR: (False, False, _or),
    Operation.XOR: (False, False, _xor),
    Operation.TO_FLOAT: (False, True, lambda x: x),
}
"""Whether each takes floats, whether it gives floats, and its rule. Of other operations, nothing is known."""
