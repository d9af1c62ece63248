"""Whether a command has a meaning on this chip."""

from collections.abc import Iterator

from amaranth.hdl import Cat, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import (
    KINDS,
    LEAST_GROUP_LOG2,
    ROUTINE_SLOTS,
    STREAMS,
    VERSION,
    WIDENING_SCALES,
    Command,
    Define,
    Load,
    Matmul,
    Mode,
    Receive,
    Scales,
    Send,
    Store,
    Stored,
    Vector,
)
from macgrid.spec.records import size_of

from ..logic import at_most
from .layouts import command_in

Rules = Iterator[Value]
"""Each must hold."""


def kinds_of(spec: ChipSpec) -> dict[type[Command], int]:
    """The `KINDS` that this chip has units for."""
    return {kind: number for kind, number in KINDS.items() if kind.unit in spec.units}


def is_legal(spec: ChipSpec, order: data.View) -> Value:
    verdicts = []
    for kind, number in kinds_of(spec).items():
        command = command_in(order, kind)
        spare_bits = Cat(command.spare, order.body[size_of(kind) :], command.as_value() & spec.absent_bits[kind])
        verdicts.append(Cat(order.prefix.kind == number, spare_bits == 0, *_RULES[kind](command, spec)).all())
    return (order.prefix.version == VERSION) & Cat(verdicts).any()


def _transfer_rules(transfer: data.View) -> Rules:
    for count in (transfer.size, *transfer.counts):
        yield count != 0


def _move_rules(move: data.View, modes: list[Mode]) -> Rules:
    yield move.mode.matches(*modes)
    yield from _transfer_rules(move)
    if Mode.SCALAR in modes:
        yield (move.mode != Mode.SCALAR) | Cat(count == 1 for count in move.counts).all()


def _message_rules(message: data.View, spec: ChipSpec) -> Rules:
    yield message.ring.matches(*spec.rings)
    yield from _transfer_rules(message)


def _matmul_rules(matmul: data.View, spec: ChipSpec) -> Rules:
    for size in (matmul.m, matmul.n, matmul.k):
        yield size != 0
    heights = [1 << power for power in range(spec.core.accumulator.bit_length())]
    yield Cat(
        at_most(matmul.m, rows) & at_most(matmul.n, spec.most_tiles(rows) * spec.core.cols) for rows in heights
    ).any()
    yield matmul.convert.matches(*spec.result_formats)

    yield ~matmul.a.transposed
    yield ~matmul.b.transposed | ((matmul.b.scaled == Scales.NONE) & spec.transposes)
    yield (matmul.window.as_value() == 0) | spec.has_windows
    for side in "ab":
        factor = matmul[side]
        unscaled = [] if spec.arithmetic.scale else [Scales.NONE]
        can_be_scaled = (factor.stored != Stored.NATIVE) & (factor.group_log2 >= LEAST_GROUP_LOG2)
        yield factor.stored.matches(*spec.stored_formats(side))
        yield factor.scaled.matches(*unscaled, *spec.scale_formats(side))
        yield can_be_scaled | ~factor.scaled.matches(*WIDENING_SCALES)


def _define_rules(define: data.View, spec: ChipSpec) -> Rules:
    yield define.count != 0
    yield define.count <= spec.instructions_per_define
    yield define.slot + define.count <= ROUTINE_SLOTS
    for place, instruction in enumerate(define.instructions[: spec.instructions_per_define]):
        has_streams = (instruction.load < STREAMS) & (instruction.store < STREAMS)
        has_lane = instruction.swap <= exact_log2(spec.lanes)
        yield (instruction.operation.matches(*spec.operations) & has_streams & has_lane) | (define.count <= place)


def _vector_rules(vector: data.View, _: ChipSpec) -> Rules:
    for count in (vector.planes, vector.rows, vector.columns):
        yield count != 0
    yield vector.prologue <= vector.body
    yield vector.body <= vector.epilogue
    yield vector.epilogue <= vector.end
    yield vector.end <= ROUTINE_SLOTS
    yield vector.prologue != vector.end


_RULES = {
    Load: lambda load, spec: _move_rules(load, list(spec.move_modes)),
    Store: lambda store, spec: _move_rules(store, [x for x in spec.move_modes if x in (Mode.PLAIN, Mode.INDEXED)]),
    Matmul: _matmul_rules,
    Define: _define_rules,
    Vector: _vector_rules,
    Send: _message_rules,
    Receive: _message_rules,
}
