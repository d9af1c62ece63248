"""Runs one core's commands one after another, and makes sure that its units could give no other result."""

import math
from collections import deque

import numpy as np

from macgrid.spec.chip_registers import ProgramError, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import (
    COMMAND_BYTES,
    INDEX_BYTES,
    LOADED_SCALAR,
    ROUTINE_SLOTS,
    Command,
    Define,
    Instruction,
    Launch,
    Load,
    Matmul,
    Message,
    Mode,
    Move,
    Receive,
    Ring,
    Unit,
    Vector,
    Window,
    disassemble,
)

from ..codes import Array
from .deadlock import Step
from .footprints import (
    Access,
    Footprint,
    index_access,
    matmul_accesses,
    move_accesses,
    self_overlap,
    sram_access,
    vector_accesses,
)
from .history import Clock, History
from .legality import flaw
from .matmul import multiply
from .spaces import Refusal, Space, to_words
from .vector import VectorRun
from .windows import Windows


class Core:
    """One core's SRAM, and its place in its program. Its commands are numbered from `first`.

    A `Receive` takes from the ring's `inbox`, and a `Send` adds to its `outbox`.
    """

    def __init__(self, spec: ChipSpec, memory: Space, launch: Launch, first: int) -> None:
        self.spec = spec
        self.launch = launch
        self.memory = memory
        self.sram = Space("SRAM", np.zeros(spec.sram_bytes, np.uint8), 0, range(spec.sram_bytes))
        self.spaces = {space.name: space for space in (self.sram, memory)}
        all_code = Footprint(launch.address, COMMAND_BYTES * launch.commands * spec.cores, (1,), (0,))
        self.code = Access("code", "memory", all_code)
        self.routines: list[Instruction | None] = [None] * ROUTINE_SLOTS
        self.history = History()
        self.guard_scalars = list(launch.scalars)
        self.inbox: dict[Ring, deque[Array]] = {ring: deque() for ring in Ring}
        self.outbox: dict[Ring, deque[Array]] = {}
        self.first = first
        self.steps: list[Step] = []
        self.in_memory: list[tuple[int, Access]] = []
        """What each command, by its number, has reached there."""

    @property
    def number(self) -> int:
        return self.first + len(self.steps)

    @property
    def has_ended(self) -> bool:
        return len(self.steps) == self.launch.commands

    def step(self) -> bool:
        """Runs the next command, unless it needs a message that has not been sent."""
        command = self._fetch()
        if any(command.after[unit] > self.history.dispatched(unit) for unit in Unit):
            raise ProgramError(Stop.ENDLESS_WAIT, self.number)
        runs = command.guard.passes(self.guard_scalars)
        if runs and isinstance(command, Receive) and not self.inbox[command.ring]:
            return False
        clock = self.history.clock(command.unit, command.after)
        accesses = self._execute(command, clock) if runs else []
        self.history.add(command.unit, clock, accesses)
        self.in_memory += [(self.number, access) for access in accesses if access.space == "memory"]
        self.steps.append(Step.of(command, runs))
        return True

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
            case Load(mode=Mode.SCALAR):
                accesses = self._checked([index_access(command)], clock)
                self.guard_scalars[LOADED_SCALAR] = self._indices(accesses[0]).item()
                return accesses
            case Move():
                return self._move(command, clock)
            case Message():
                return self._message(command, clock)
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
            indices = self._indices(*self._checked([index_access(move)], clock))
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

    def _indices(self, access: Access) -> Array:
        return to_words(self.sram.read(access.footprint), 8 * INDEX_BYTES, 1)[..., 0]

    def _message(self, message: Message, clock: Clock) -> list[Access]:
        (access,) = self._checked([sram_access(message)], clock)
        shape = math.prod(message.counts), message.size
        if isinstance(message, Receive):
            rows = self.inbox[message.ring].popleft()
            if rows.shape != shape:
                raise Refusal(
                    "it receives {:,} rows of {:,} bytes, and {:,} of {:,} were sent".format(*shape, *rows.shape)
                )
            self.sram.write(access.footprint, rows.reshape(*message.counts, -1))
        else:
            self.outbox[message.ring].append(self.sram.read(access.footprint).reshape(shape))
        return [access]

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
            raise Refusal(f"it races with command {self.first + past.number:,}, which it does not wait for")
        if text := self_overlap([*accesses, self.code]):
            raise Refusal(text)
        return accesses
