"""The back end that runs macgrid's own netlist compiler."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..bench.base import Bench, Words
from ..jit.program import Machine, Program
from ..jit.ring import RingMachine, RingProgram
from ..jit.waves import Waves
from .base import Backend, RingBackend, run_in_slices

_SLICE_WORK = 5 * 10**8  # About 0.15 s. A slice that is timed on sleeping copies may find them all awake.


class RingSimulator(RingBackend):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.ring = RingProgram(bench)

    def _run(
        self, arrays: Sequence[Mapping[str, Words]], latency: int, waves: Path | None, poll: Callable[[], None]
    ) -> None:
        assert waves is None
        longest = _longest_slice(len(arrays) * self.ring.program.step.work)
        run_in_slices(RingMachine(self.ring, arrays, latency).advance, poll, longest)


class Simulator(Backend):
    any_ring = RingSimulator

    def __init__(self, bench: Bench, *, waves: bool = False) -> None:
        super().__init__(bench)
        self.program = Program(bench, probes=waves)

    def _run(self, arrays: Mapping[str, Words], waves: Path | None, poll: Callable[[], None]) -> None:
        machine = Machine(self.program, arrays)
        if waves is None:
            run_in_slices(machine.advance, poll, _longest_slice(self.program.step.work))
            return
        with waves.open("w") as file:
            run_in_slices(Waves(machine, file).advance, poll)


def _longest_slice(work: int) -> int:
    return max(16, _SLICE_WORK // work)
