"""Gives commands the waits that let the units run at once, with the result of running them one after another."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from macgrid.golden.chip.footprints import Access, matmul_accesses, move_accesses, sram_access, vector_accesses
from macgrid.golden.chip.history import History
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import ROUTINE_SLOTS, Command, Define, Instruction, Matmul, Message, Move, Unit, Vector


def with_accesses(commands: Iterable[Command], spec: ChipSpec) -> Iterator[tuple[Command, list[Access]]]:
    """Each command, with all that it could reach."""
    routines = [Instruction()] * ROUTINE_SLOTS
    for command in commands:
        accesses: Iterable[Access] = ()
        match command:
            case Move():
                accesses = move_accesses(command)
            case Message():
                accesses = [sram_access(command)]
            case Matmul():
                accesses = matmul_accesses(command, spec)
            case Vector():
                accesses = vector_accesses(command, routines[command.prologue : command.end])
            case Define():
                routines[command.slot : command.slot + command.count] = command.instructions[: command.count]
        yield command, list(accesses)


def with_waits(commands: Iterable[Command], spec: ChipSpec) -> Iterator[Command]:
    """A command waits for the last of each unit that it conflicts with, unless an earlier wait covers that."""
    history = History()
    for command, accesses in with_accesses(commands, spec):
        after = [0] * len(Unit)
        for unit, place, _ in history.hazards(history.clock(command.unit, after), accesses):
            after[unit] = place + 1
        history.add(command.unit, history.clock(command.unit, after), accesses)
        yield replace(command, after=tuple(after))
