"""`compile`, and the `Program` that it makes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from macgrid.compiler.encodings import INT32
from macgrid.compiler.quantization import DEFAULT_GROUP, Formats
from macgrid.golden.codes import Array
from macgrid.sim.backends import BACKENDS
from macgrid.spec.chip import Chip, find_chip
from macgrid.spec.commands import listing
from macgrid.spec.errors import MacgridError, one_of, require_extra

from ..target import GOLDEN
from .caching import cached
from .machine import Machine
from .profile import Profile

_ENTRY = "program"


@dataclass(frozen=True, kw_only=True)
class Result(Profile):
    """A run's `outputs`, in the model's order and types, and its profile."""

    outputs: list[Array]


class Program:
    """A model, compiled for one chip and for inputs of fixed shapes. Make one with `macgrid.compile`."""

    def __init__(
        self,
        machine: Machine,
        examples: Sequence[Any],
        output_types: Sequence[np.dtype[Any]],
        flatten: Callable[[Sequence[Any]], list[Any]],
    ) -> None:
        self._machine = machine
        self._examples = examples
        self._output_types = output_types
        self._flatten = flatten

    @property
    def chip(self) -> Chip:
        return self._machine.chip

    def run(self, *inputs: Any, backend: str = "jit", waves: str | os.PathLike[str] | None = None) -> Result:
        """On a simulator, or with "golden" on the interpreter, whose cycles are those of `estimate`.

        The first run reads the model's weights. `waves` names a VCD file to write.
        """
        backend = one_of("back end", backend, [*BACKENDS, GOLDEN])
        if waves is not None and backend == GOLDEN:
            raise MacgridError("the interpreter has no waves; choose a simulator")
        given = self._flatten(inputs)
        if len(given) != len(self._examples):
            raise MacgridError(f"the program takes {len(self._examples)} inputs, and not {len(given)}")
        arrays = [_checked(number, *pair) for number, pair in enumerate(zip(given, self._examples, strict=True))]
        words, profile = self._machine.run(
            _ENTRY, [each for each in arrays if each is not None], backend=backend, waves=waves
        )
        with np.errstate(over="ignore"):
            outputs = [each.astype(dtype, copy=False) for each, dtype in zip(words, self._output_types, strict=True)]
        return Result(outputs=outputs, **{each.name: getattr(profile, each.name) for each in fields(Profile)})

    def estimate(self) -> Profile:
        """By the timing model, with no simulation and no weights."""
        return self._machine.estimate(_ENTRY)

    def listing(self) -> str:
        """A line for each command."""
        return listing(self._machine.executable.entries[_ENTRY].commands)


def _checked(number: int, given: Any, example: Any) -> Array | None:
    """None for an input that is no array, and so was built into the program."""
    if not isinstance(example, np.ndarray):
        if type(given) is not type(example) or given != example:
            raise MacgridError(f"input {number} was compiled as {example!r}; compile again for another value")
        return None
    values = np.asarray(given)
    if values.shape != example.shape:
        raise MacgridError(f"input {number} was compiled with the shape {example.shape}, and not {values.shape}")
    takes_integers = example.dtype.kind in "biu"
    if not np.can_cast(values.dtype, np.int64 if takes_integers else np.float64, "same_kind"):
        raise MacgridError(f"input {number} was compiled as {example.dtype}, and cannot take {values.dtype}")
    if takes_integers and values.size:
        least, most = (0, 1) if example.dtype == bool else (np.iinfo(example.dtype).min, np.iinfo(example.dtype).max)
        least, most = max(least, int(INT32.least)), min(most, int(INT32.largest))
        if values.min() < least or values.max() > most:
            raise MacgridError(f"input {number} must hold integers from {least:,} to {most:,}")
    with np.errstate(over="ignore"):
        return values.astype(np.int32 if takes_integers else np.float32, copy=False)


def compile(
    model: Any, inputs: Any = (), *, chip: Chip | str = "edge", weights: str | None = None, group: int = DEFAULT_GROUP
) -> Program:
    """Compile a `torch.nn.Module` for a tuple of example `inputs`. All of it runs on the chip.

    `weights` is how matrices are stored, such as "int8", "int4" or "mxfp4", with a scale for each `group` along K.
    """
    chip = find_chip(chip)
    formats = Formats.named(chip.hardware, weights, group)
    require_extra("compiling a PyTorch model", "models", "torch")
    from macgrid.compiler.pytorch import graph, models

    exported = models.export(model, inputs)
    key = (models.graph_digest(exported), chip.hardware, chip.capacity, formats)
    examples, output_types = models.input_examples(exported), models.output_types(exported)
    compiled = cached(key, lambda: models.compile_graphs({_ENTRY: models.Exported(exported)}, chip, formats))
    machine = Machine(chip, compiled.executable, compiled.tensors(graph.stored_tensors(exported)))
    return Program(machine, examples, output_types, models.input_flattener(exported))
