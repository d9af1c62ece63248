"""Runs a program's commands one after another, and makes sure that the chip could give no other result."""

from collections.abc import Callable

import numpy as np

from macgrid.spec.chip_registers import ProgramError, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import (
    COMMAND_BYTES,
    INDEX_BYTES,
    ROUTINE_SLOTS,
    Command,
    Define,
    Instruction,
    Launch,
    Load,
    Matmul,
    Mode,
    Move,
    Unit,
    Vector,
    Window,
    disassemble,
)

from ..codes import Array
from .footprints import Access, Footprint, index_access, matmul_accesses, move_accesses, self_overlap, vector_accesses
from .history import Clock, History
from .legality import flaw
from .matmul import multiply
from .spaces import Refusal, Space, to_words
from .vector import VectorRun
from .windows import Windows


def interpret(
    spec: ChipSpec,
    memory: Array,
    launch: Launch,
    *,
    base: int = 0,
    blank: range = range(0),
    progress: Callable[[float], None] = lambda _: None,
) -> None:
    """Run a program on the bytes of `memory`, which start at the address `base`, and change them in place.

    Raises `ProgramError` where the chip stops, and `Refusal` at a race or a read of what nothing wrote. The SRAM starts
    blank, and so do the bytes `blank` of the memory.
    """
    if (
        launch.address % COMMAND_BYTES
        or launch.address >> spec.memory_address_bits
        or launch.commands > spec.most_count
    ):
        raise ProgramError(Stop.BAD_COMMAND, 0, "the program is misaligned, out of reach, or too long")
    if not spec.has_scalars:
        launch = Launch(launch.address, launch.commands)
    space = Space("memory", memory, base, blank)
    interpreter = _Interpreter(spec, space, launch)
    for number in range(launch.commands):
        try:
            interpreter.step(number)
        except Refusal as refusal:
            raise Refusal(f"command {number:,} has no defined result: {refusal}") from None
        progress((number + 1) / launch.commands)


class _Interpreter:
    def __init__(self, spec: ChipSpec, memory: Space, launch: Launch) -> None:
        self.spec = spec
        self.launch = launch
        self.memory = memory
        self.sram = Space("SRAM", np.zeros(spec.sram_bytes, np.uint8), 0, range(spec.sram_bytes))
        self.spaces = {space.name: space for space in (self.sram, memory)}
        self.code = Access("code", "memory", Footprint(launch.address, COMMAND_BYTES * launch.commands, (1,), (0,)))
        self.routines: list[Instruction | None] = [None] * ROUTINE_SLOTS
        self.history = History()
        self.number = 0

    def step(self, number: int) -> None:
        self.number = number
        command = self._fetch()
        if any(command.after[unit] > self.history.dispatched(unit) for unit in Unit):
            raise ProgramError(Stop.ENDLESS_WAIT, number)
        clock = self.history.clock(command.unit, command.after)
        accesses = self._execute(command, clock) if command.guard.passes(self.launch.scalars) else []
        self.history.add(command.unit, clock, accesses)

    def _fetch(self) -> Command:
        place = Footprint(self.launch.address + self.number * COMMAND_BYTES, COMMAND_BYTES, (1,), (0,))
        if not self.memory.holds(place):
            raise ProgramError(Stop.READ_ERROR, self.number)
        try:
            command = next(disassemble(self.memory.read(place).tobytes()))
        except Refusal:
            raise
        except ValueError as error:
            raise ProgramError(Stop.BAD_COMMAND, self.number, str(error)) from None
        if text := flaw(command, self.spec):
            raise ProgramError(Stop.BAD_COMMAND, self.number, text)
        return command

    def _execute(self, command: Command, clock: Clock) -> list[Access]:
        match command:
            case Move():
                return self._move(command, clock)
            case Matmul():
                return self._matmul(command, clock)
            case Vector():
                return self._vector(command, clock)
        assert isinstance(command, Define)
        self.routines[command.slot : command.slot + command.count] = command.instructions[: command.count]
        return []

    def _move(self, move: Move, clock: Clock) -> list[Access]:
        indices = None
        if move.mode == Mode.INDEXED:
            (access,) = self._checked([index_access(move)], clock)
            indices = to_words(self.sram.read(access.footprint), 8 * INDEX_BYTES, 1)[..., 0]
            if (indices >= move.index_limit).any():
                raise ProgramError(Stop.INDEX_RANGE, self.number)
        accesses = self._checked(list(move_accesses(move, indices)), clock)
        places = {access.name: access.footprint for access in accesses}
        if move.mode == Mode.FILL:
            self.sram.write(places["sram"], np.resize(np.array([move.pattern], "<u4").view(np.uint8), move.size))
        elif isinstance(move, Load):
            self.sram.write(places["sram"], self.memory.read(places["memory"]))
        else:
            self.memory.write(places["memory"], self.sram.read(places["sram"]))
        return accesses

    def _matmul(self, matmul: Matmul, clock: Clock) -> list[Access]:
        accesses = list(matmul_accesses(matmul, self.spec))
        *reads, d = self._checked(accesses, clock)
        has_windows = matmul.window != Window()
        rows = {"a": self._read_windows(matmul)} if has_windows else {}
        rows |= {access.name: self.sram.read(access.footprint) for access in reads if access.name not in rows}
        self.sram.write(d.footprint, multiply(matmul, self.spec, rows))
        return accesses

    def _read_windows(self, matmul: Matmul) -> Array:
        windows = Windows(matmul, self.spec)
        if windows.reach >> self.spec.sram_address_bits:
            raise Refusal("its windows reach further than an address of this chip can")
        places = windows.places()
        octets = np.full(places.shape, matmul.window.fill, np.uint8)
        if len(offsets := places[places >= 0]):
            footprint = Footprint(matmul.a.elements.address, 1, offsets.shape, (0,), offsets)
            octets[places >= 0] = self.sram.read(footprint)[:, 0]
        return octets

    def _vector(self, vector: Vector, clock: Clock) -> list[Access]:
        routine = [instruction for instruction in self.routines[vector.prologue : vector.end] if instruction]
        if len(routine) < vector.end - vector.prologue:
            raise Refusal("it runs a slot that nothing defined")
        accesses = self._checked(list(vector_accesses(vector, routine)), clock)
        VectorRun(vector, self.spec.lanes, self.sram, self.launch.scalars).run(routine)
        return accesses

    def _checked(self, accesses: list[Access], clock: Clock) -> list[Access]:
        for access in accesses:
            if not self.spaces[access.space].holds(access.footprint):
                bus_error = Stop.WRITE_ERROR if access.writes else Stop.READ_ERROR
                raise ProgramError(Stop.SRAM_RANGE if access.space == "SRAM" else bus_error, self.number)
        for _, _, past in self.history.hazards(clock, accesses):
            raise Refusal(f"it races with command {past.number:,}, which it does not wait for")
        if text := self_overlap([*accesses, self.code]):
            raise Refusal(text)
        return accesses
