"""Elementwise computations, as graphs of lane operations."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.lanes import compute
from macgrid.spec.lanes import WORD_BITS, Operation


@dataclass(frozen=True)
class Input:
    name: str


@dataclass(frozen=True)
class Constant:
    word: int


@dataclass(frozen=True, eq=False)
class Step:
    """One lane operation. It is computed once, however many others use it."""

    operation: Operation
    operands: tuple["Expression", ...]


Expression = Input | Constant | Step
Operand = Expression | float | int
"""A Python float stands for the nearest FP32, and an int for an INT32."""


def apply(operation: Operation, *operands: Operand) -> Expression:
    """An operation on constants alone is folded, to the bits that a lane would give."""
    expressions = tuple(map(_expression, operands))
    words = [each.word for each in expressions if isinstance(each, Constant)]
    if len(words) == len(expressions):
        return Constant(int(compute(operation, *words)))
    return Step(operation, expressions)


def _expression(operand: Operand) -> Expression:
    if isinstance(operand, float):
        return Constant(int(np.float32(operand).view(np.uint32)))
    return Constant(operand % 2**WORD_BITS) if isinstance(operand, int) else operand


def steps_of(result: Expression) -> list[Step]:
    """Those that the result needs, each after its operands."""
    sources: dict[Step, list[Step]] = {}
    pending = [result]
    while pending:
        step = pending.pop()
        if isinstance(step, Step) and step not in sources:
            sources[step] = [operand for operand in step.operands if isinstance(operand, Step)]
            pending += sources[step]
    return list(graphlib.TopologicalSorter(sources).static_order())


def evaluate(result: Expression, inputs: Mapping[str, Array]) -> Array:
    """The words that lanes would give, from the words of each input."""
    computed: dict[Step, Array] = {}

    def words(expression: Expression) -> Array:
        if isinstance(expression, Step):
            return computed[expression]
        return inputs[expression.name] if isinstance(expression, Input) else np.asarray(expression.word, np.uint32)

    for step in steps_of(result):
        computed[step] = compute(step.operation, *map(words, step.operands))
    return words(result)
