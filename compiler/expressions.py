"""Elementwise computations, as graphs of lane operations."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.lanes import compute
from macgrid.spec.lanes import WORD_BITS, Operation


@dataclass(frozen=True)
class Input:
    name: Hashable


@dataclass(frozen=True)
class Constant:
    word: int


@dataclass(frozen=True)
class Scalar:
    """One of the program's run-time scalars."""

    number: int


@dataclass(frozen=True, eq=False)
class Step:
    """One lane operation. Equal steps are one object, so each is computed once, and comparing them costs nothing.

    A *fold* reduces its first operand along each row, from the constant that is its second. There, FMA and
    INT_MULTIPLY_ADD stand for a sum.
    """

    operation: Operation
    operands: tuple["Expression", ...]
    is_fold: bool = False


Expression = Input | Constant | Scalar | Step
Operand = Expression | float | int
"""A Python float stands for the nearest FP32, and an int for an INT32."""

_STEPS: WeakValueDictionary[object, Step] = WeakValueDictionary()


def _step(operation: Operation, operands: tuple[Expression, ...], is_fold: bool = False) -> Step:
    return _STEPS.setdefault((operation, operands, is_fold), Step(operation, operands, is_fold))


def apply(operation: Operation, *operands: Operand) -> Expression:
    """An operation on constants alone is folded, to the bits that a lane would give."""
    expressions = tuple(map(as_expression, operands))
    first, *others = expressions
    if operation == Operation.SELECT and isinstance(first, Constant):
        return others[0] if first.word else others[1]
    words = [each.word for each in expressions if isinstance(each, Constant)]
    if len(words) == len(expressions):
        return Constant(int(compute(operation, *words)))
    return _step(operation, expressions)


def fold(operation: Operation, operand: Expression, initial: Operand) -> Expression:
    return _step(operation, (operand, as_expression(initial)), is_fold=True)


def as_expression(operand: Operand) -> Expression:
    if isinstance(operand, float):
        with np.errstate(over="ignore"):
            return Constant(int(np.float32(operand).view(np.uint32)))
    return Constant(operand % 2**WORD_BITS) if isinstance(operand, int) else operand


@lru_cache(maxsize=4096)
def nodes_of(*results: Expression) -> tuple[Expression, ...]:
    """All that the results need, depth first, and so each after its operands."""
    found: dict[Expression, None] = {}

    def visit(node: Expression) -> None:
        if node not in found:
            for operand in node.operands if isinstance(node, Step) else ():
                visit(operand)
            found[node] = None

    for result in results:
        visit(result)
    return tuple(found)


def steps_of(result: Expression) -> list[Step]:
    return [node for node in nodes_of(result) if isinstance(node, Step)]


@lru_cache(maxsize=4096)
def substitute(result: Expression, inputs: tuple[Expression, ...]) -> Expression:
    """With `inputs[n]` in place of each `Input(n)`."""
    new: dict[Expression, Expression] = {Input(number): each for number, each in enumerate(inputs)}
    for step in steps_of(result):
        operands = tuple(new.get(operand, operand) for operand in step.operands)
        new[step] = _step(step.operation, operands, is_fold=True) if step.is_fold else apply(step.operation, *operands)
    return new.get(result, result)


def evaluate(result: Expression, inputs: Mapping[Hashable, Array]) -> Array:
    """The words that lanes would give, from the words of each input. There must be no fold and no scalar."""
    words: dict[Expression, Array] = {}
    for node in nodes_of(result):
        match node:
            case Input(name):
                words[node] = inputs[name]
            case Constant(word):
                words[node] = np.asarray(word, np.uint32)
            case Step(operation, operands):
                words[node] = compute(operation, *(words[operand] for operand in operands))
    return words[result]
