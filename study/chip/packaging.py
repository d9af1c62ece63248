"""A program as an export takes it: its memory, and an example that the interpreter has run."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from macgrid.compiler.linking import Port
from macgrid.compiler.signatures import TensorType, checked, in_order, integer_range, is_integer
from macgrid.export.model.linked import Linked, Tensor
from macgrid.golden.codes import Array

from ..target import GOLDEN
from .program import ENTRY, Program


def packaged(program: Program, name: str, inputs: Sequence[Any] = ()) -> Linked:
    """Without `inputs`, the example is random. A model's state is exported as earlier runs have left it."""
    machine = program._machine
    entry, regions = machine.executable.entries[ENTRY], machine.executable.regions
    rng = np.random.default_rng(0)
    given = inputs or [_random(wanted, rng) for wanted in program.inputs]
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


def _random(wanted: TensorType, rng: np.random.Generator) -> Array:
    """Integers of more than a byte are likely to be indices or masks, so they are 0 or 1."""
    if not is_integer(wanted.dtype):
        return rng.standard_normal(wanted.shape, np.float32)
    least, most = integer_range(wanted.dtype) if wanted.dtype.itemsize == 1 else (0, 1)
    return rng.integers(least, most, wanted.shape, endpoint=True)


def _tensors(types: Iterable[TensorType], ports: Iterable[Port], examples: Iterable[Array]) -> list[Tensor]:
    return [
        Tensor(each.name, port.address, example.astype(port.format.dtype), each.scale, each.zero_point)
        for each, port, example in zip(types, ports, examples, strict=True)
    ]
