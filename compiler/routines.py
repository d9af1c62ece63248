"""From expressions to the vector unit's instructions."""

import enum
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import REGISTERS, Define, Instruction, Origin, Source
from macgrid.spec.lanes import Operation

from .expressions import Constant, Expression, Input, Scalar, Step, as_expression, nodes_of
from .functions import factors_of

Stores = tuple[tuple[int, Expression], ...]
"""Each stream that is written, with its words. `Input(n)` is the words of stream n."""

_ONE = {Operation.FMA: as_expression(1.0), Operation.INT_MULTIPLY_ADD: as_expression(1)}
_ZERO = Constant(0)


@dataclass(frozen=True, eq=False)
class Routine:
    """The body is the instructions from the place `body` up to `epilogue`."""

    instructions: tuple[Instruction, ...]
    body: int
    epilogue: int


class _Phase(enum.IntEnum):
    """The earliest at which a value is known."""

    PROLOGUE = 0
    BODY = 1
    EPILOGUE = 2


@dataclass
class _Line:
    """An instruction on values that have no registers yet."""

    operation: Operation
    result: Hashable
    operands: Sequence[Expression]
    store: int | None = None
    swap: int = 0


class _OutOfRegisters(Exception):
    pass


def definitions(instructions: Sequence[Instruction], slot: int, spec: ChipSpec) -> Iterator[Define]:
    for first in range(0, len(instructions), spec.instructions_per_define):
        some = tuple(instructions[first : first + spec.instructions_per_define])
        yield Define(slot=slot + first, count=len(some), instructions=some)


@lru_cache(maxsize=1024)
def live_values(result: Expression) -> int:
    """The most registers that computing it takes at once."""
    nodes = [node for node in nodes_of(result) if isinstance(node, Step | Input)]
    last_use = {each: at for at, node in enumerate(nodes) if isinstance(node, Step) for each in node.operands}
    return max((sum(last_use.get(node, 0) > at for node in nodes[:at]) + 1 for at in range(len(nodes))), default=0)


@lru_cache(maxsize=1024)
def routine(stores: Stores, per_row: tuple[bool, ...], lanes: int) -> Routine:
    """`per_row` says of each stream whether it has one element a row."""
    try:
        return _Writer(stores, per_row, lanes, hoists=True).routine()
    except _OutOfRegisters:
        return _Writer(stores, per_row, lanes, hoists=False).routine()


class _Writer:
    """With `hoists`, steps that are the same along a row are computed before the body, and kept in registers."""

    def __init__(self, stores: Stores, per_row: tuple[bool, ...], lanes: int, hoists: bool) -> None:
        self.stores = stores
        self.per_row = per_row
        self.lanes = lanes
        self.hoists = hoists
        self.nodes = nodes_of(*(result for _, result in stores))
        self.uses = Counter(each for node in self.nodes if isinstance(node, Step) for each in node.operands)
        self.uses.update(result for _, result in stores)
        self.phases: dict[Expression, _Phase] = {}
        for node in self.nodes:
            self.phases[node] = self._phase_of(node)
        self.lines: dict[_Phase, list[_Line]] = {phase: [] for phase in _Phase}
        self.in_register: dict[Expression, _Line] = {}

    def _phase_of(self, node: Expression) -> _Phase:
        if isinstance(node, Step):
            return _Phase.EPILOGUE if node.is_fold else max(self.phases[operand] for operand in node.operands)
        is_per_column = isinstance(node, Input) and not self.per_row[node.name]  # type: ignore[call-overload]
        return _Phase.BODY if is_per_column else _Phase.PROLOGUE

    def routine(self) -> Routine:
        for stream, result in self.stores:
            if not self.per_row[stream]:
                self._store(stream, result, _Phase.BODY)
        for node in self.nodes:
            if isinstance(node, Step) and node.is_fold:
                self._fold(node)
        for stream, result in self.stores:
            if self.per_row[stream]:
                self._store(stream, result, _Phase.EPILOGUE)
        body = len(self.lines[_Phase.PROLOGUE])
        epilogue = body + len(self.lines[_Phase.BODY])
        return Routine(tuple(self._allocate(body, epilogue)), body, epilogue)

    def _emit(self, phase: _Phase, operation: Operation, result: Hashable, *operands: Expression) -> _Line:
        """An instruction loads one stream. Any other, and one that is needed again, goes through a register."""
        can_load = True
        for operand in dict.fromkeys(operands):
            if operand in self.in_register or not isinstance(operand, Step | Input):
                continue
            is_row_in_body = phase == _Phase.BODY and self.phases[operand] == _Phase.PROLOGUE
            if isinstance(operand, Step):
                self._compute(operand, _Phase.PROLOGUE if is_row_in_body and self.hoists else phase)
            elif can_load and not is_row_in_body and self.uses[operand] == operands.count(operand):
                can_load = False
            else:
                self.in_register[operand] = load = _Line(Operation.OR, operand, (operand, _ZERO))
                self.lines[_Phase.PROLOGUE if is_row_in_body else phase].append(load)
        self.lines[phase].append(_Line(operation, result, operands))
        return self.lines[phase][-1]

    def _compute(self, step: Step, phase: _Phase) -> None:
        self.in_register[step] = self._emit(phase, step.operation, step, *step.operands)

    def _store(self, stream: int, result: Expression, phase: _Phase) -> None:
        if isinstance(result, Step) and result not in self.in_register and self.phases[result] != _Phase.PROLOGUE:
            self._compute(result, phase)
        line = self.in_register.get(result)
        is_in_phase = any(line is other for other in self.lines[phase])
        if line is None or line.store is not None or not is_in_phase:
            line = self._emit(phase, Operation.OR, object(), result, _ZERO)
        line.store = stream

    def _fold(self, node: Step) -> None:
        """Each lane gathers its own columns, and then the lanes trade their totals until all have the whole."""
        operation, (operand, initial) = node.operation, node.operands
        self.in_register[node] = self._emit(_Phase.PROLOGUE, Operation.OR, node, initial, _ZERO)
        if operation in _ONE:
            is_fusable = operation == Operation.FMA and operand not in self.in_register and self.uses[operand] == 1
            factors = factors_of(operand) if is_fusable else None
            self._emit(_Phase.BODY, operation, node, *(factors or (operand, _ONE[operation])), node)
        else:
            self._emit(_Phase.BODY, operation, node, operand, node)
        trade = (_ONE[operation], node, node) if operation in _ONE else (node, node)
        for swap in range(1, self.lanes.bit_length()):
            self.in_register[node] = self._emit(_Phase.EPILOGUE, operation, node, *trade)
            self.in_register[node].swap = swap

    def _allocate(self, body: int, epilogue: int) -> Iterator[Instruction]:
        lines = [line for phase in _Phase for line in self.lines[phase]]
        before_body = {line.result for line in lines[:body]}
        last_use: dict[Hashable, int] = {}
        for place, line in enumerate(lines):
            for operand in line.operands:
                outlasts_body = operand in before_body and body <= place < epilogue  # The next vector needs it too.
                last_use[operand] = epilogue if outlasts_body else place

        registers: dict[Hashable, int] = {}
        for place, line in enumerate(lines):
            sources = tuple(_source(operand, registers) for operand in line.operands)
            loaded = [each.name for each in line.operands if isinstance(each, Input) and each not in registers]
            register = registers.get(line.result)
            registers = {value: number for value, number in registers.items() if last_use.get(value, 0) > place}
            if register is None:
                register = min(set(range(REGISTERS + 1)) - set(registers.values()))
            if register == REGISTERS:
                raise _OutOfRegisters
            registers[line.result] = register
            load: int = loaded[0] if loaded else 0  # type: ignore[assignment]
            yield Instruction(
                line.operation, register, sources, load, line.store is not None, line.store or 0, line.swap
            )


def _source(operand: Expression, registers: dict[Hashable, int]) -> Source:
    if operand in registers:
        return Source(Origin.REGISTER, registers[operand])
    if isinstance(operand, Constant):
        return Source(Origin.CONSTANT, operand.word)
    return Source(Origin.SCALAR, operand.number) if isinstance(operand, Scalar) else Source(Origin.STREAM)
