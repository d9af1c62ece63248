"""A program as an export takes it: its memory, and an example that the interpreter has run."""

from collections.abc import Sequence
from typing import Any

from macgrid.compiler.linking import Port
from macgrid.compiler.signatures import TensorType, checked, in_order, random_inputs
from macgrid.export.model.linked import Linked, Tensor
from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

from ..target import GOLDEN
from .program import ENTRY, Program


def packaged(program: Program, name: str, inputs: Sequence[Any] = ()) -> Linked:
    """Without `inputs`, the example is random. A model's state is exported as earlier runs have left it."""
    machine = program._machine
    entry, regions = machine.executable.entries[ENTRY], machine.executable.regions
    given = in_order([wanted.name for wanted in program.inputs], inputs or random_inputs(program.inputs))
    examples = [checked(wanted, values) for wanted, values in zip(program.inputs, given, strict=True)]

    memory = machine.memory.copy()
    outputs, estimate = machine.run(ENTRY, examples, backend=GOLDEN)
    machine.memory[:] = memory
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
        cycles=estimate.cycles,
    )
