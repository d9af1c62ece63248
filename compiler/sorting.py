"""Sorting, by counting the elements that come before each."""

import math

from macgrid.spec.lanes import Operation

from . import functions
from .builder import Unsupported
from .elementwise import select
from .encodings import INT32
from .expressions import Expression, apply
from .operators import Operators
from .reductions import reduce
from .values import Value
from .views import View

_LONGEST = 1 << 14  # The work grows with the square of the length.


def _float_key(x: Expression) -> Expression:
    """An integer in the same order. The two zeros are equal, and NaN is the largest."""
    magnitude = functions.absolute(x)
    negated = apply(Operation.INT_MULTIPLY_ADD, magnitude, -1, 0)
    signed = select(apply(Operation.INT_LESS, x, 0), negated, magnitude)
    return select(apply(Operation.EQUAL, x, x), signed, int(INT32.largest))


def _comes_before(key: Expression, place: Expression, other_key: Expression, other_place: Expression) -> Expression:
    is_tie = apply(Operation.INT_EQUAL, key, other_key)
    return select(is_tie, apply(Operation.INT_LESS, place, other_place), apply(Operation.INT_LESS, key, other_key))


def ranks(operators: Operators, x: Value, descending: bool = False) -> Value:
    """Where each element goes in a stable sort along the last axis."""
    builder = operators.builder
    *outer, length = x.shape
    if length > _LONGEST:
        raise Unsupported(f"it sorts more than {_LONGEST:,} elements")
    keys = builder.map(_float_key, x, is_float=False) if x.is_float else x
    if descending:
        keys = operators.compute("bitwise_xor", keys, -1, is_float=False)
    keys = Value.of(builder.store(keys))
    others, own = (builder.reshape(keys, (*outer, *shape)) for shape in ((1, length), (length, 1)))
    other_places, own_places = (operators.positions((length, length), axis) for axis in (1, 0))
    is_before = builder.map(_comes_before, others, other_places, own, own_places)
    return builder.reshape(reduce(builder, is_before, "sum", [-1]), x.shape)


def arranged(operators: Operators, x: Value, places: Value) -> Value:
    """Each element of x at its place along the last axis. The places are a permutation of that axis."""
    builder = operators.builder
    *outer, length = places.shape
    rows = builder.reshape(operators.positions((math.prod(outer),), 0), (*outer, 1))
    flat = operators.compute("add", operators.compute("mul", rows, length, is_float=False), places, is_float=False)
    elements = builder.store(builder.reshape(x.expand(places.shape), (places.size,)))
    table = View.new(elements.shape, elements.format)
    builder.scatter(table, flat, Value.of(elements))
    return builder.reshape(Value.of(table), places.shape)


def sort(operators: Operators, x: Value, axis: int, descending: bool) -> list[Value]:
    """The values, and the places that they came from."""
    x = operators.builder.computed(x).move_axis(axis, -1)
    places = ranks(operators, x, descending)
    return [arranged(operators, each, places).move_axis(-1, axis) for each in (x, operators.positions(x.shape, -1))]
