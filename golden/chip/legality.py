"""What makes a command bad on a chip, whatever the data."""

from collections.abc import Iterator

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import (
    LEAST_GROUP_LOG2,
    LOOPS,
    ROUTINE_SLOTS,
    STREAMS,
    WIDENING_SCALES,
    Command,
    Define,
    Matmul,
    Message,
    Mode,
    Move,
    Scales,
    Store,
    Stored,
    Transfer,
    Vector,
    Window,
)
from macgrid.spec.records import encode

Rules = Iterator[tuple[object, str]]
"""Whether each is broken, and what is wrong then."""


def flaw(command: Command, spec: ChipSpec) -> str | None:
    return next((text for is_broken, text in _rules(command, spec) if is_broken), None)


def _rules(command: Command, spec: ChipSpec) -> Rules:
    yield (
        any(spec.absent_bits.values()) and encode(command) & spec.absent_bits[type(command)],
        "a field is too large for this chip",
    )
    yield isinstance(command, Transfer) and not all((command.size, *command.counts)), "its size or a count is 0"
    match command:
        case Move():
            yield isinstance(command, Store) and command.mode in (Mode.FILL, Mode.SCALAR), "only a load has that mode"
            yield command.mode not in spec.move_modes, "a compact chip has no indexed moves"
            yield command.mode == Mode.SCALAR and command.counts != (1,) * LOOPS, "a scalar is one row"
        case Message():
            yield command.ring not in spec.rings, "this chip is not part of such a ring"
        case Matmul():
            yield from _matmul_rules(command, spec)
        case Define():
            yield not 1 <= command.count <= spec.instructions_per_define, "its count is out of range"
            yield command.slot + command.count > ROUTINE_SLOTS, "it reaches past the last slot"
            for instruction in command.instructions[: command.count]:
                yield (
                    instruction.operation not in spec.operations,
                    "its lanes have no floats; use an INT8 model, or --float-lanes",
                )
                yield max(instruction.load, instruction.store) >= STREAMS, "an instruction's stream does not exist"
                yield 2**instruction.swap > spec.lanes, "an instruction swaps with a lane that does not exist"
        case Vector():
            slots = [command.prologue, command.body, command.epilogue, command.end, ROUTINE_SLOTS]
            yield not all((command.planes, command.rows, command.columns)), "a count is 0"
            yield slots != sorted(slots) or command.prologue == command.end, "its slots are out of order, or none"


def _matmul_rules(matmul: Matmul, spec: ChipSpec) -> Rules:
    yield not all((matmul.m, matmul.n, matmul.k)), "M, N or K is 0"
    yield matmul.n > spec.most_tiles(matmul.m) * spec.core.cols, "D does not fit the accumulator"
    yield matmul.convert not in spec.result_formats, "this chip cannot convert its sums so"
    yield matmul.window != Window() and not spec.has_windows, "an A with scales has no windows"
    for side, factor in (("a", matmul.a), ("b", matmul.b)):
        name = side.upper()
        scales = {*spec.scale_formats(side)} if spec.arithmetic.scale else {Scales.NONE, *spec.scale_formats(side)}
        yield factor.stored not in spec.stored_formats(side), f"this chip cannot widen {name}"
        yield factor.scaled not in scales, f"this chip does not take such scales for {name}"
        yield (
            factor.transposed and (side == "a" or factor.scaled or not spec.transposes),
            f"this {name} cannot be transposed",
        )
        if factor.scaled in WIDENING_SCALES:
            yield factor.stored == Stored.NATIVE, "native elements are not scaled"
            yield factor.group_log2 < LEAST_GROUP_LOG2, "its groups are too small"
