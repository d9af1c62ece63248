"""A tensor that has not been computed yet: an elementwise expression of views."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .expressions import Expression, Input, Operand, as_expression, nodes_of, substitute
from .views import Shape, View, pick


@dataclass(frozen=True)
class Value:
    """`Input(n)` in the expression is `leaves[n]`, which has this shape. Booleans are the integers 0 and 1."""

    shape: Shape
    is_float: bool
    expression: Expression
    leaves: tuple[View, ...] = ()
    module: str | None = field(default=None, compare=False)
    """That made its last step."""
    logits: "Value | None" = field(default=None, compare=False)
    """If it is a softmax along its last axis: of what. Only the last two axes of that need be as its own."""

    @classmethod
    def of(cls, view: View) -> "Value":
        return cls(view.shape, not view.format.is_integer, Input(0), (view,))

    @classmethod
    def uniform(cls, number: Operand, shape: Shape = ()) -> "Value":
        return cls(shape, isinstance(number, float), as_expression(number))

    @classmethod
    def combined(cls, function: Callable[..., Operand], operands: Sequence["Value"], is_float: bool) -> "Value":
        """The function is given the expressions of operands that have one shape."""
        leaves = list(dict.fromkeys(leaf for operand in operands for leaf in operand.leaves))
        renamed = (
            substitute(operand.expression, tuple(Input(leaves.index(leaf)) for leaf in operand.leaves))
            for operand in operands
        )
        return cls(operands[0].shape, is_float, as_expression(function(*renamed)), tuple(leaves)).pruned()

    def pruned(self) -> "Value":
        """Without leaves that the expression does not use."""
        nodes = nodes_of(self.expression)
        used = [number for number in range(len(self.leaves)) if Input(number) in nodes]
        if len(used) == len(self.leaves):
            return self
        names = tuple(Input(used.index(number) if number in used else None) for number in range(len(self.leaves)))
        leaves = tuple(self.leaves[number] for number in used)
        return replace(self, expression=substitute(self.expression, names), leaves=leaves)

    @property
    def view(self) -> View | None:
        """If it needs no computing."""
        return self.leaves[0] if isinstance(self.expression, Input) else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def largest_leaf(self) -> View | None:
        """The one with the most distinct elements, whose layout costs most to change."""
        return max(self.leaves, key=lambda leaf: leaf.compact().size, default=None)

    def varies_along(self, axis: int) -> bool:
        return self.shape[axis] > 1 and any(leaf.strides[axis] for leaf in self.leaves)

    def viewed(self, shape: Shape, change: Callable[[View], Any]) -> "Value":
        """Each leaf changed alike, to this shape."""
        return Value(shape, self.is_float, self.expression, tuple(map(change, self.leaves)), self.module)

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "Value":
        shape = list(self.shape)
        shape[axis] = length
        return self.viewed(tuple(shape), lambda leaf: leaf.narrow(axis, start, length, step))

    def tile(self, spans: Sequence[range]) -> "Value":
        return self.viewed(tuple(map(len, spans)), lambda leaf: leaf.tile(spans))

    def permute(self, axes: Sequence[int]) -> "Value":
        return self.viewed(pick(self.shape, axes), lambda leaf: leaf.permute(axes))

    def move_axis(self, axis: int, to: int) -> "Value":
        axes = list(range(len(self.shape)))
        moved = axes.pop(axis)
        axes.insert(to % len(self.shape), moved)
        return self.permute(axes)

    def expand(self, shape: Shape) -> "Value":
        return self if shape == self.shape else self.viewed(shape, lambda leaf: leaf.expand(shape))

    def compact(self) -> "Value":
        """With one element along each axis that it does not vary along."""
        return self.tile([range(size if self.varies_along(axis) else 1) for axis, size in enumerate(self.shape)])

    def reshape(self, shape: Shape) -> "Value | None":
        """None if some leaf's elements would have to move."""
        if shape == self.shape:
            return self
        reshaped = self.viewed(shape, lambda leaf: leaf.reshape(shape))
        if not all(reshaped.leaves):
            return None
        return replace(reshaped, logits=self.logits) if shape[-2:] == self.shape[-2:] else reshaped
