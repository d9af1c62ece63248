"""Norms, and the largest elements with their places."""

import math
from collections.abc import Sequence

from .convolutions import folded_batch_norm
from .encodings import INT32
from .operators import Operators
from .reductions import mean, position_of, reduce
from .sorting import sort
from .values import Value

_MOST_TOP = 64  # For more, a sort takes fewer commands.


def moments(operators: Operators, x: Value, axes: Sequence[int], correction: float = 0) -> tuple[Value, Value, Value]:
    """The mean, the distances from it, and the variance."""
    builder = operators.builder
    x = builder.computed(x)
    centre = mean(builder, x, axes)
    distances = operators.compute("sub", x, centre)
    return centre, distances, mean(builder, operators.compute("mul", distances, distances), axes, correction)


def _inverse_deviation(operators: Operators, variance: Value, eps: float) -> Value:
    return operators.compute("rsqrt", operators.compute("add", variance, eps))


def normalized(operators: Operators, x: Value, rows: int, eps: float) -> tuple[Value, Value, Value]:
    """Each of this many equal runs of its elements by itself. Also their means and their inverse deviations."""
    builder = operators.builder
    outer = next((x.shape[:axis] for axis in range(len(x.shape)) if math.prod(x.shape[:axis]) == rows), (rows,))
    centre, distances, variance = moments(operators, builder.reshape(x, (*outer, x.size // rows)), [-1])
    scale = _inverse_deviation(operators, variance, eps)
    return builder.reshape(operators.compute("mul", distances, scale), x.shape), centre, scale


def affine(operators: Operators, x: Value, weight: Value | None, bias: Value | None, axes_after: int = 0) -> Value:
    for name, each in (("mul", weight), ("add", bias)):
        if each is not None:
            x = operators.compute(name, x, operators.builder.reshape(each, each.shape + (1,) * axes_after))
    return x


def batch_norm(
    operators: Operators, x: Value, centre: Value, variance: Value, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    """Of [batch, channel, ...], with given statistics. A convolution just before takes it into its weights."""
    if folded := folded_batch_norm(operators.products, x, centre, variance, weight, bias, eps):
        return folded
    builder = operators.builder
    scale = builder.computed(affine(operators, _inverse_deviation(operators, variance, eps), weight, None))
    shift = builder.computed(affine(operators, operators.compute("neg", centre), scale, bias))
    return affine(operators, x, scale, shift, len(x.shape) - 1 - len(scale.shape))


def log_softmax(operators: Operators, x: Value, axis: int) -> Value:
    """The peak's 1 is kept out of the sum, which would otherwise lose a probability that is nearly 1."""
    builder = operators.builder
    x = builder.computed(x)
    shifted = operators.compute("sub", x, reduce(builder, x, "max", [axis]))
    is_peak = operators.compare("eq", shifted, 0.0)
    lower = reduce(builder, operators.where(is_peak, 0.0, operators.compute("exp", shifted)), "sum", [axis])
    ties = operators.compute("sub", reduce(builder, is_peak, "sum", [axis]), 1)
    logarithm = builder.computed(operators.compute("log1p", operators.compute("add", lower, ties)))
    return operators.compute("sub", shifted, logarithm)


def extreme(operators: Operators, x: Value, kind: str, axis: int) -> tuple[Value, Value]:
    """The "max" or the "min", and where it first is."""
    x = operators.builder.computed(x)
    best = reduce(operators.builder, x, kind, [axis])
    return best, position_of(operators.builder, x, best, operators.positions(x.shape, axis), axis)


def top(operators: Operators, x: Value, k: int, axis: int, largest: bool) -> list[Value]:
    """The values and their places. Takes the best of those that are left, k times."""
    builder = operators.builder
    if k > _MOST_TOP:
        return [each.narrow(axis, 0, k) for each in sort(operators, x, axis, descending=largest)]
    worst = operators.cast(-math.inf if largest else math.inf, x.is_float)
    positions = operators.positions(x.shape, axis)
    found = []
    for _ in range(k):
        x, positions = builder.computed(x), builder.computed(positions)
        best = reduce(builder, x, "max" if largest else "min", [axis])
        found.append((best, position_of(builder, x, best, positions, axis)))
        is_taken = operators.compare("eq", positions, found[-1][1])
        x = operators.where(is_taken, worst, x)
        positions = operators.where(is_taken, int(INT32.largest), positions)
    return [builder.concatenate(each, axis) for each in zip(*found, strict=True)]
