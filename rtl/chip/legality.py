"""Whether a command has a meaning on this chip."""

from collections.abc import Iterator

from amaranth.hdl import Cat, Module, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import (
    INSTRUCTIONS_PER_DEFINE,
    KINDS,
    LEAST_GROUP_LOG2,
    ROUTINE_SLOTS,
    STREAMS,
    VERSION,
    WIDENING_SCALES,
    Define,
    Load,
    Matmul,
    Mode,
    Scales,
    Store,
    Stored,
    Vector,
)
from macgrid.spec.lanes import Operation
from macgrid.spec.records import size_of

from .layouts import command_in

Rules = Iterator[Value]
"""Each must hold."""


def decode(m: Module, spec: ChipSpec, order: data.View, is_legal: Value, unit: Value) -> None:
    """Clock the order's verdict and its unit into these registers."""
    m.d.sync += is_legal.eq(0)
    with m.Switch(order.prefix.kind):
        for kind, number in KINDS.items():
            command = command_in(order, kind)
            spare_bits = Cat(command.spare, order.body[size_of(kind) :])
            rules = [order.prefix.version == VERSION, spare_bits == 0, *_RULES[kind](command, spec)]
            with m.Case(number):
                m.d.sync += is_legal.eq(Cat(rules).all())
                m.d.sync += unit.eq(kind.unit)


def _move_rules(move: data.View, modes: list[Mode]) -> Rules:
    yield move.mode.matches(*modes)
    for count in (move.size, *move.counts):
        yield count != 0


def _matmul_rules(matmul: data.View, spec: ChipSpec) -> Rules:
    for size in (matmul.m, matmul.n, matmul.k):
        yield size != 0
    heights = [1 << power for power in range(spec.core.accumulator.bit_length())]
    yield Cat((matmul.m <= rows) & (matmul.n <= spec.most_tiles(rows) * spec.core.cols) for rows in heights).any()
    yield matmul.convert.matches(*spec.result_formats)

    yield ~matmul.a.transposed
    yield ~matmul.b.transposed | (matmul.b.scaled == Scales.NONE)
    for side in "ab":
        factor = matmul[side]
        unscaled = [] if spec.arithmetic.scale else [Scales.NONE]
        can_be_scaled = (factor.stored != Stored.NATIVE) & (factor.group_log2 >= LEAST_GROUP_LOG2)
        yield factor.stored.matches(*spec.stored_formats(side))
        yield factor.scaled.matches(*unscaled, *spec.scale_formats(side))
        yield can_be_scaled | ~factor.scaled.matches(*WIDENING_SCALES)


def _define_rules(define: data.View, spec: ChipSpec) -> Rules:
    yield define.count != 0
    yield define.count <= INSTRUCTIONS_PER_DEFINE
    yield define.slot + define.count <= ROUTINE_SLOTS
    for instruction in define.instructions:
        yield instruction.operation <= max(Operation)
        yield instruction.load < STREAMS
        yield instruction.store < STREAMS
        yield instruction.swap <= exact_log2(spec.lanes)


def _vector_rules(vector: data.View, _: ChipSpec) -> Rules:
    for count in (vector.planes, vector.rows, vector.columns):
        yield count != 0
    yield vector.prologue <= vector.body
    yield vector.body <= vector.epilogue
    yield vector.epilogue <= vector.end
    yield vector.end <= ROUTINE_SLOTS
    yield vector.prologue != vector.end


_RULES = {
    Load: lambda load, _: _move_rules(load, list(Mode)),
    Store: lambda store, _: _move_rules(store, [Mode.PLAIN, Mode.INDEXED]),
    Matmul: _matmul_rules,
    Define: _define_rules,
    Vector: _vector_rules,
}
