"""A program as an export takes it: its memory, and an example that the interpreter has run."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from macgrid.compiler.linking import Port
from macgrid.compiler.signatures import TensorType, checked, in_order, integer_range, is_integer, random_inputs
from macgrid.export.model.linked import Linked, Tensor
from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

from ..target import GOLDEN
from .program import ENTRY, Program

_QUIETER = (4, 32)


class _Example(NamedTuple):
    inputs: list[Array]
    outputs: list[Array]
    cycles: int

    def variety(self) -> int:
        return sum(len(np.unique(each)) for each in self.outputs)


def packaged(program: Program, name: str, inputs: Sequence[Any] = ()) -> Linked:
    """Without `inputs`, the example is random. A model's state is exported as earlier runs have left it."""
    machine = program._machine
    (executable,) = machine.executables
    entry, regions = executable.entries[ENTRY], executable.regions
    memory = machine.memories[0].copy()

    def run(given: Sequence[Any]) -> _Example:
        ordered = in_order([wanted.name for wanted in program.inputs], given)
        arrays = [checked(wanted, values) for wanted, values in zip(program.inputs, ordered, strict=True)]
        outputs, estimate = machine.run(ENTRY, arrays, backend=GOLDEN)
        machine.memories[0][:] = memory
        return _Example(arrays, outputs, estimate.cycles)

    candidates = [inputs] if inputs else _noises(program.inputs)
    examples, outputs, cycles = max(map(run, candidates), key=_Example.variety)
    if not any(each.size for each in outputs):
        raise MacgridError(f"{name} has no output with any elements, so there is nothing to export")

    def tensor(declared: TensorType, port: Port, example: Array) -> Tensor:
        stored = example.astype(port.format.dtype)
        is_built_in = declared.name in program._built_in
        return Tensor(declared.name, port.address, stored, declared.scale, declared.zero_point, is_built_in)

    return Linked(
        name,
        memory,
        weights=regions["constants"],
        states=regions["states"],
        code=regions["code"],
        inputs=list(map(tensor, program.inputs, entry.inputs, examples)),
        outputs=list(map(tensor, program.outputs, entry.outputs, outputs)),
        cycles=cycles,
    )


def _noises(inputs: Sequence[TensorType]) -> Iterator[list[Array]]:
    """Loud noise saturates many quantised models, and their outputs then hide errors. So those get quieter ones too."""
    loud = random_inputs(inputs)
    yield loud
    if any(each.zero_point is not None for each in inputs):
        for divisor in _QUIETER:
            yield [_quieter(each, values, divisor) for each, values in zip(inputs, loud, strict=True)]


def _quieter(declared: TensorType, values: Array, divisor: int) -> Array:
    if declared.zero_point is None:
        return values
    if not is_integer(declared.dtype):  # Only its port holds codes.
        return values / divisor
    return np.asarray(np.clip(declared.zero_point + values // divisor, *integer_range(declared.dtype)))
