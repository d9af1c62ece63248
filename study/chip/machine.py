"""A chip with an executable in its memory. The host writes inputs, starts a program, and reads outputs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from macgrid.compiler.constants import Tensors
from macgrid.compiler.linking import Entry, Executable, Port
from macgrid.fpga.board.chip_host import ChipHost
from macgrid.golden.chip.interpreter import interpret
from macgrid.golden.codes import Array
from macgrid.sim.bench.channels import Channels
from macgrid.sim.chip import run_chip
from macgrid.sim.driver import Progress, built_ring
from macgrid.sim.script import Surroundings
from macgrid.spec.chip import Chip
from macgrid.spec.chip_registers import ProgramError, Stop
from macgrid.spec.commands import SCALARS, Launch

from ..target import GOLDEN, Mismatch
from .profile import Profile, estimated


class Machine:
    """The memory is filled from the `tensors` at the first run, and keeps the states from run to run.

    Without tensors, all constants are zero. The cycles are the same.
    """

    def __init__(self, chip: Chip, executable: Executable, tensors: Tensors | None) -> None:
        self.chip = chip
        self.executable = executable
        self._tensors = tensors
        self._estimates: dict[object, Profile] = {}

    @cached_property
    def memory(self) -> Array:
        return self.executable.image(self._tensors)

    def estimate(self, name: str, scalars: Sequence[int] = ()) -> Profile:
        entry, values = self.executable.entries[name], _all_scalars(scalars)
        key = name, entry.path(values)
        if key not in self._estimates:
            self._estimates[key] = estimated(self.chip, entry, values)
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
        entry, regions = self.executable.entries[name], self.executable.regions
        launch = Launch(entry.address, len(entry.commands), _all_scalars(scalars))
        if backend != GOLDEN and board is None:  # What building takes is free again before the weights are laid out.
            built_ring(self.chip.hardware, 1, backend, waves, Channels.of(self.chip.memory))
        for port, values in zip(entry.inputs, inputs, strict=True):
            self._at(port)[...] = values

        changes = range(regions["states"].start, regions["scratch"].stop)
        if board is None:
            on_rtl = partial(self._simulate, entry, launch, backend, waves)
        else:
            on_rtl = partial(self._run_on_board, name, launch, board, changes if checked else regions["ports"])

        if backend == GOLDEN:
            self._interpret(launch, progress)
            profile = self.estimate(name, scalars)
        elif checked:
            changing = self.memory[changes.start : changes.stop]
            before = changing.copy()
            self._interpret(launch, lambda share: progress(share / 2))
            expected, changing[:] = changing.copy(), before
            profile = on_rtl(lambda share: progress((1 + share) / 2))
            if wrong := np.count_nonzero(changing != expected):
                raise Mismatch(f"after the {name}, {wrong:,} bytes of memory differ from the interpreter's")
        else:
            profile = on_rtl(progress)
        return [self._at(port).copy() for port in entry.outputs], profile

    def _at(self, port: Port) -> Array:
        return np.ndarray(port.shape, port.format.dtype, self.memory, port.address)

    def _interpret(self, launch: Launch, progress: Progress) -> None:
        interpret(self.chip.hardware, self.memory, launch, blank=self.executable.regions["scratch"], progress=progress)

    def _simulate(
        self, entry: Entry, launch: Launch, backend: str, waves: str | os.PathLike[str] | None, progress: Progress
    ) -> Profile:
        surroundings = Surroundings(self.chip.connected_memory, link=self.chip.link)
        (outcome,) = run_chip(
            self.chip.hardware, self.memory, [launch], surroundings, backend, waves=waves, progress=progress
        )
        if outcome.stop != Stop.FINISHED:
            raise ProgramError(outcome.stop, outcome.stopped_at)
        return Profile(
            cycles=outcome.counters["cycles"],
            counters=outcome.counters,
            simulated=True,
            _chip=self.chip,
            _entry=entry,
            _scalars=launch.scalars,
            _spans=outcome.spans[0],
        )

    def _run_on_board(self, name: str, launch: Launch, board: ChipHost, wanted: range, progress: Progress) -> Profile:
        estimate = self.estimate(name, launch.scalars)
        counters = board.run(self.memory, launch, wanted, estimate.cycles, progress)
        cycles = counters["cycles"]
        spans = {unit: own * cycles // max(1, estimate.cycles) for unit, own in estimate._spans.items()}
        return replace(estimate, cycles=cycles, counters=counters, simulated=True, _spans=spans)


def _all_scalars(scalars: Sequence[int]) -> tuple[int, ...]:
    return (*scalars, *[0] * (SCALARS - len(scalars)))
