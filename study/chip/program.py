"""The `Program` that `macgrid.compile` makes, and the results of its runs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from macgrid.compiler.signatures import Signature, checked, from_port, in_order
from macgrid.fpga.board.chip_host import ChipHost
from macgrid.golden.codes import Array
from macgrid.sim.backends import BACKENDS
from macgrid.sim.driver import Progress
from macgrid.spec.chip import Chip
from macgrid.spec.commands import listing
from macgrid.spec.errors import MacgridError, one_of

from ..target import GOLDEN
from .machine import Machine
from .profile import Profile

ENTRY = "program"


@dataclass(frozen=True, kw_only=True)
class Result(Profile):
    """A run's `outputs`, in the model's order and types, and its profile."""

    outputs: list[Array]


class Program:
    """A model, compiled for a chip or a ring of them, and for inputs of fixed shapes. Make one with `macgrid.compile`.

    `inputs` and `outputs` have the `name`, the `shape` and the `dtype` of each.
    """

    def __init__(
        self, machine: Machine, signature: Signature, flatten: Callable[[Sequence[Any]], list[Any]] | None = None
    ) -> None:
        self._machine = machine
        self._flatten = flatten or partial(in_order, [each.name for each in signature.inputs])
        self.inputs, self.outputs, self._built_in = signature

    @property
    def chip(self) -> Chip:
        return self._machine.chip

    @property
    def chips(self) -> int:
        return self._machine.chips

    def run(self, *inputs: Any, backend: str = "jit", waves: str | os.PathLike[str] | None = None) -> Result:
        """On a simulator, or with "golden" on the interpreter, whose cycles are those of `estimate`.

        The first run reads the model's weights. `waves` names a VCD file to write.
        """
        return self._run(inputs, one_of("back end", backend, [*BACKENDS, GOLDEN]), waves=waves)

    def _run(
        self,
        inputs: Sequence[Any],
        backend: str,
        against_interpreter: bool = False,
        waves: str | os.PathLike[str] | None = None,
        progress: Progress = lambda _: None,
        board: ChipHost | None = None,
    ) -> Result:
        if waves is not None and backend == GOLDEN:
            raise MacgridError("the interpreter has no waves; choose a simulator")
        arrays = [checked(wanted, given) for wanted, given in zip(self.inputs, self._flatten(inputs), strict=True)]
        for (name, *_), values in zip(self.inputs, arrays, strict=True):
            if name in self._built_in and not np.array_equal(values, example := self._built_in[name]):
                raise MacgridError(f"the input {name!r} was compiled as {example}; compile again for another value")
        words, profile = self._machine.run(
            ENTRY, arrays, backend=backend, checked=against_interpreter, waves=waves, progress=progress, board=board
        )
        outputs = [from_port(wanted, each) for wanted, each in zip(self.outputs, words, strict=True)]
        return Result(outputs=outputs, **{each.name: getattr(profile, each.name) for each in fields(Profile)})

    def estimate(self) -> Profile:
        """By the timing model, with no simulation and no weights."""
        return self._machine.estimate(ENTRY)

    def listing(self) -> str:
        """A line for each command. Those of several cores come under a heading for each."""
        programs = [program for entry in self._machine.entries(ENTRY) for program in entry.programs]
        if len(programs) == 1:
            return listing(programs[0])
        places = (divmod(place, len(programs) // self.chips) for place in range(len(programs)))
        return "".join(
            f"chip {chip}, core {core}\n{listing(own)}" for (chip, core), own in zip(places, programs, strict=True)
        )
