"""From a model to a `Program`, through the front end for its kind.

A file's front end is a module with `describe(file, examples, products) -> Signature`. It makes the builder's inputs
and outputs in the signature's order, and its constants with `Builder.literal`. `examples` is what the user gave, for
`signatures.fixed_shapes`. It is imported only when it is used, as its library is an extra.
"""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from macgrid.compiler.builder import Builder, Shared
from macgrid.compiler.linking import link
from macgrid.compiler.model_file import ModelFile
from macgrid.compiler.products import Products
from macgrid.compiler.quantization import Formats
from macgrid.compiler.signatures import Signature
from macgrid.spec.chip import Chip
from macgrid.spec.errors import require_extra
from macgrid.spec.parallelism import ALONE, Parallelism

from .caching import cached
from .machine import Machine
from .program import ENTRY, Program
from .stand_in import CoarseMachine, stand_in


class Setup(NamedTuple):
    """What a model is compiled for."""

    chip: Chip
    formats: Formats
    parallel: Parallelism = ALONE

    @property
    def key(self) -> object:
        """All of it that a program depends on."""
        return self.chip.hardware, self.chip.capacity, self.chip.memory.dram, self.formats, self.parallel


def compile_module(module: Any, inputs: Any, setup: Setup) -> Program:
    require_extra("compiling a PyTorch model", "models", "torch")
    from macgrid.compiler.pytorch import models

    exported = models.export(module, inputs)
    return Program(_loaded(exported, setup), models.signature(exported), models.input_flattener(exported))


def _archived(file: ModelFile, examples: Sequence[Any], setup: Setup) -> Program:
    require_extra("reading a .pt2 file", "models", "torch")
    from macgrid.compiler.pytorch import archives, models

    exported, inputs = archives.load(file.path, examples)
    return Program(_loaded(exported, setup), models.signature(exported)._replace(inputs=inputs))


def _loaded(exported: Any, setup: Setup) -> Machine:
    from macgrid.compiler.pytorch import graph, models
    from macgrid.compiler.pytorch.tensors import ModelTensors

    if not setup.chip.has_rtl:
        spec = stand_in(setup.chip).hardware
        builders, recipes, literals = models.describe_graphs({ENTRY: models.Exported(exported)}, spec, setup.formats)
        tensors = ModelTensors(graph.stored_tensors(exported), recipes, literals)
        return CoarseMachine.of(builders, setup.chip, setup.parallel, tensors)
    key = (models.graph_digest(exported), setup.key)
    compiled = cached(key, lambda: models.compile_graphs({ENTRY: models.Exported(exported)}, *setup))
    return Machine(setup.chip, compiled.executables, compiled.tensors(graph.stored_tensors(exported)))


def _described(name: str, file: ModelFile, examples: Sequence[Any], setup: Setup) -> Program:
    """`name` is that of the format, of its library, of the extra that brings it, and of its front end."""
    require_extra(f"reading a .{name} file", name, name)
    front_end = importlib.import_module(f"macgrid.compiler.{name}")
    return program_of(partial(front_end.describe, file, examples), setup)


def program_of(describe: Callable[[Products], Signature], setup: Setup) -> Program:
    chip, builder = setup.chip, Builder(stand_in(setup.chip).hardware, Shared())
    signature = describe(Products(builder, setup.formats.weights))
    if not chip.has_rtl:
        return Program(CoarseMachine.of({ENTRY: builder}, chip, setup.parallel, {}), signature)
    return Program(Machine(chip, link({ENTRY: builder}, chip, setup.parallel), {}), signature)


FRONT_ENDS: dict[str, Callable[[ModelFile, Sequence[Any], Setup], Program]] = {
    ".onnx": partial(_described, "onnx"),
    ".pt2": _archived,
    ".tflite": partial(_described, "tflite"),
}
SUFFIXES = tuple(FRONT_ENDS)
