"""Chips with executables in their memories. The host writes inputs, starts a program, and reads outputs."""

import os
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from macgrid.compiler.constants import Tensors
from macgrid.compiler.linking import Entry, Executable, Port
from macgrid.fpga.board.chip_host import ChipHost
from macgrid.golden.chip.interpreter import interpret_ring
from macgrid.golden.codes import Array
from macgrid.sim.bench.channels import Channels
from macgrid.sim.chip import check_finished, run_chips
from macgrid.sim.driver import Progress, built_ring
from macgrid.sim.script import Surroundings
from macgrid.spec.chip import Chip
from macgrid.spec.commands import SCALARS, Launch
from macgrid.spec.errors import MacgridError

from ..target import GOLDEN, Mismatch
from .profile import Profile, estimated, simulated, stretched


class Machine:
    """A ring of chips, one for each executable.

    The memories are filled from the `tensors` at the first run, and keep the states from run to run. Without tensors,
    all constants are zero, and the cycles are the same.
    """

    def __init__(self, chip: Chip, executables: Sequence[Executable], tensors: Tensors | None) -> None:
        self.chip = chip
        self.executables = executables
        self._tensors = tensors
        self._estimates: dict[object, Profile] = {}

    @property
    def chips(self) -> int:
        return len(self.executables)

    @cached_property
    def memories(self) -> list[Array]:
        return [executable.image(self._tensors) for executable in self.executables]

    def entries(self, name: str) -> list[Entry]:
        return [executable.entries[name] for executable in self.executables]

    def path(self, name: str, scalars: Sequence[int]) -> object:
        """Two runs with the same one skip the same commands."""
        return name, *(entry.path(_all_scalars(scalars)) for entry in self.entries(name))

    def estimate(self, name: str, scalars: Sequence[int] = ()) -> Profile:
        key = self.path(name, scalars)
        if key not in self._estimates:
            self._estimates[key] = estimated(self.chip, self.entries(name), _all_scalars(scalars))
        return self._estimates[key]

    def run(
        self,
        name: str,
        inputs: Sequence[Array],
        scalars: Sequence[int] = (),
        *,
        backend: str,
        checked: bool = False,
        waves: str | os.PathLike[str] | None = None,
        progress: Progress = lambda _: None,
        board: ChipHost | None = None,
    ) -> tuple[list[Array], Profile]:
        """The entry with this name. If it is `checked`, the interpreter must leave the same bytes in memory.

        A `board` takes the simulator's place. It records no timeline, so the estimate's is stretched to its cycles.
        """
        entries = self.entries(name)
        launches = [entry.launch(_all_scalars(scalars)) for entry in entries]
        if backend != GOLDEN and board is None:  # What building takes is free again before the weights are laid out.
            built_ring(self.chip.hardware, len(entries), backend, waves, Channels.of(self.chip.memory))
        for entry, memory in zip(entries, self.memories, strict=True):
            for port, values in zip(entry.inputs, inputs, strict=True):
                _write(port, values, memory)

        changes = [range(x.regions["states"].start, x.regions["scratch"].stop) for x in self.executables]
        if board is None:
            on_rtl = partial(self._simulate, entries, launches, backend, waves)
        else:
            wanted = changes[0] if checked else self.executables[0].regions["ports"]
            on_rtl = partial(self._run_on_board, name, launches[0], board, wanted)

        if backend == GOLDEN:
            if self.chips > 1 and self.chip.link and self.chip.link.cut is not None:
                raise MacgridError("the interpreter has no wire to cut; choose a simulator, or mend the link")
            self._interpret(launches, progress)
            profile = self.estimate(name, scalars)
        elif checked:
            changing = [memory[span.start : span.stop] for memory, span in zip(self.memories, changes, strict=True)]
            before = np.concatenate(changing)
            self._interpret(launches, lambda share: progress(share / 2))
            expected = np.concatenate(changing)
            for own, old in zip(changing, np.split(before, np.cumsum(list(map(len, changes)))), strict=False):
                own[:] = old
            profile = on_rtl(lambda share: progress((1 + share) / 2))
            if wrong := np.count_nonzero(np.concatenate(changing) != expected):
                raise Mismatch(f"after the {name}, {wrong:,} bytes of memory differ from the interpreter's")
        else:
            profile = on_rtl(progress)
        outputs = zip(*(entry.outputs for entry in entries), strict=True)
        return [_read(ports, self.memories) for ports in outputs], profile

    def _interpret(self, launches: Sequence[Launch], progress: Progress) -> None:
        blanks = [executable.regions["scratch"] for executable in self.executables]
        interpret_ring(self.chip.hardware, self.memories, launches, blanks=blanks, progress=progress)

    def _simulate(
        self,
        entries: Sequence[Entry],
        launches: Sequence[Launch],
        backend: str,
        waves: str | os.PathLike[str] | None,
        progress: Progress,
    ) -> Profile:
        surroundings = Surroundings(self.chip.connected_memory, link=self.chip.link)
        scripts = [[launch] for launch in launches]
        runs = run_chips(
            self.chip.hardware, self.memories, scripts, surroundings, backend, waves=waves, progress=progress
        )
        outcomes = [outcome for (outcome,) in runs]
        check_finished(outcomes)
        return simulated(self.chip, entries, outcomes)

    def _run_on_board(self, name: str, launch: Launch, board: ChipHost, wanted: range, progress: Progress) -> Profile:
        estimate = self.estimate(name, launch.scalars)
        counters = board.run(self.memories[0], launch, wanted, estimate.cycles, progress)
        return stretched(estimate, counters)


def _octets(tensor: Array) -> Array:
    return tensor.reshape(-1).view(np.uint8)


def _write(port: Port, values: Array, memory: Array) -> None:
    tensor = np.empty(port.shape, port.format.dtype)
    tensor[...] = values
    for in_tensor, in_memory in port.pieces:
        in_memory.of(memory, port.format)[...] = in_tensor.of(_octets(tensor), port.format)


def _read(ports: Sequence[Port], memories: Sequence[Array]) -> Array:
    """One output, from its port on each chip. Chips that have the same piece must agree on every bit."""
    fmt = ports[0].format
    tensor = np.empty(ports[0].shape, fmt.dtype)
    seen = set()
    for chip, (port, memory) in enumerate(zip(ports, memories, strict=True)):
        for in_tensor, in_memory in port.pieces:
            place, piece = in_tensor.of(_octets(tensor), fmt), in_memory.of(memory, fmt)
            if in_tensor in seen and place.tobytes() != piece.tobytes():
                raise Mismatch(f"an output of chip {chip} differs from that of a chip before it")
            place[...] = piece
            seen.add(in_tensor)
    return tensor


def _all_scalars(scalars: Sequence[int]) -> tuple[int, ...]:
    return (*scalars, *[0] * (SCALARS - len(scalars)))
