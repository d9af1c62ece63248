"""A program as an export takes it: its memory, and an example that the interpreter has run."""

from collections.abc import Iterable, Sequence
from typing import Any

from macgrid.compiler.linking import Port
from macgrid.compiler.signatures import TensorType, checked, in_order, random_inputs
from macgrid.export.model.linked import Linked, Tensor
from macgrid.golden.codes import Array

from ..target import GOLDEN
from .program import ENTRY, Program


def packaged(program: Program, name: str, inputs: Sequence[Any] = ()) -> Linked:
    """Without `inputs`, the example is random. A model's state is exported as earlier runs have left it."""
    machine = program._machine
    entry, regions = machine.executable.entries[ENTRY], machine.executable.regions
    given = inputs or random_inputs(program.inputs)
    ordered = in_order([wanted.name for wanted in program.inputs], given)
    examples = [checked(wanted, values) for wanted, values in zip(program.inputs, ordered, strict=True)]

    memory = machine.memory.copy()
    outputs, estimate = machine.run(ENTRY, examples, backend=GOLDEN)
    machine.memory[:] = memory
    return Linked(
        name,
        memory,
        weights=regions["constants"],
        states=regions["states"],
        code=regions["code"],
        inputs=_tensors(program.inputs, entry.inputs, examples),
        outputs=_tensors(program.outputs, entry.outputs, outputs),
        cycles=estimate.cycles,
    )


def _tensors(types: Iterable[TensorType], ports: Iterable[Port], examples: Iterable[Array]) -> list[Tensor]:
    return [
        Tensor(each.name, port.address, example.astype(port.format.dtype), each.scale, each.zero_point)
        for each, port, example in zip(types, ports, examples, strict=True)
    ]
