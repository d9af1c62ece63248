"""Runs a program on every core of every chip, and makes sure that they could give no other result."""

from collections.abc import Callable, Sequence

import numpy as np

from macgrid.spec.chip_registers import ProgramError, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COMMAND_BYTES, Launch, Ring, next_core

from ..codes import Array
from .core import Core
from .deadlock import stuck
from .spaces import Refusal, Space

Progress = Callable[[float], None]


def interpret(
    spec: ChipSpec,
    memory: Array,
    launch: Launch,
    *,
    base: int = 0,
    blank: range = range(0),
    progress: Progress = lambda _: None,
) -> None:
    """Run a program on the bytes of `memory`, which start at the address `base`, and change them in place.

    Raises `ProgramError` where the chip stops, and `Refusal` at a race or a read of what nothing wrote. The SRAM starts
    blank, and so do the bytes `blank` of the memory.
    """
    interpret_ring(spec, [memory], [launch], base=base, blanks=[blank], progress=progress)


def interpret_ring(
    spec: ChipSpec,
    memories: Sequence[Array],
    launches: Sequence[Launch],
    *,
    base: int = 0,
    blanks: Sequence[range] | None = None,
    progress: Progress = lambda _: None,
) -> None:
    """As `interpret`, for each chip of a ring. It also refuses messages that do not match, or that could deadlock."""
    chips = [
        _cores_of(spec, Space("memory", memory, base, blank), launch)
        for memory, launch, blank in zip(memories, launches, blanks or [range(0)] * len(memories), strict=True)
    ]
    cores = [core for chip in chips for core in chip]
    successors = [
        {ring: next_core(place, ring, len(chips), spec.cores) for ring in Ring} for place in range(len(cores))
    ]
    for core, following in zip(cores, successors, strict=True):
        core.outbox = {ring: cores[place].inbox[ring] for ring, place in following.items()}

    def refusal(place: int, number: int, text: object) -> Refusal:
        chip = f" of chip {place // spec.cores}" * (len(chips) > 1)
        return Refusal(f"command {number:,}{chip} has no defined result: {text}")

    done, total = 0, sum(core.launch.commands for core in cores)
    while done < total:
        done_before = done
        for place, core in enumerate(cores):
            try:
                while not core.has_ended and core.step():
                    done += 1
                    progress(done / total)
            except Refusal as refused:
                raise refusal(place, core.number, refused) from None
        if done == done_before:
            place = next(place for place, core in enumerate(cores) if not core.has_ended)
            raise refusal(place, cores[place].number, "no command before it sends what it receives")

    for place, number in stuck([core.steps for core in cores], successors):
        raise refusal(place, cores[place].first + number, "it may wait for ever, as nothing takes a message in time")
    for place, chip in enumerate(chips):
        if race := _race_between(chip):
            raise refusal(place * spec.cores, race[0], f"it races with command {race[1]:,}, of another core")


def _cores_of(spec: ChipSpec, memory: Space, launch: Launch) -> list[Core]:
    is_out_of_reach = launch.address >> spec.memory_address_bits or launch.commands > spec.most_count
    if launch.address % COMMAND_BYTES or is_out_of_reach:
        raise ProgramError(Stop.BAD_COMMAND, 0, "the program is misaligned, out of reach, or too long")
    if not spec.has_scalars:
        launch = Launch(launch.address, launch.commands)
    return [Core(spec, memory, launch, number * launch.commands) for number in range(spec.cores)]


def _race_between(cores: Sequence[Core]) -> tuple[int, int] | None:
    """The numbers of two commands, if one writes bytes of memory that the other, of another core, reaches."""
    for core in cores:
        others = [each for other in cores if other is not core for each in other.in_memory]
        lows = np.array([access.footprint.low for _, access in others], np.uint64)
        highs = np.array([access.footprint.high for _, access in others], np.uint64)
        for number, access in core.in_memory if others else ():
            if access.writes:
                for near in np.flatnonzero((lows < access.footprint.high) & (access.footprint.low < highs)):
                    if access.conflicts_with(others[near][1]):
                        return number, others[near][0]
    return None
