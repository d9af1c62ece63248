"""`compile`, which takes a model in memory, in a file, or on the Hub."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from macgrid.compiler.model_file import Damaged, ModelFile
from macgrid.compiler.quantization import DEFAULT_GROUP, Formats
from macgrid.export.outputs import declare_input
from macgrid.files import disk, hub
from macgrid.spec.chip import Chip
from macgrid.spec.chips import find_chip
from macgrid.spec.errors import MacgridError
from macgrid.spec.parallelism import Parallelism
from macgrid.study.chip.front_ends import FRONT_ENDS, SUFFIXES, Setup, compile_module
from macgrid.study.chip.program import Program


def compile(
    model: Any,
    inputs: Any = (),
    *,
    chip: Chip | str = "edge",
    weights: str | None = None,
    group: int = DEFAULT_GROUP,
    chips: int = 1,
    parallel: str | None = None,
) -> Program:
    """Compile a `torch.nn.Module` for a tuple of example `inputs`, or a model file. All of it runs on the chip.

    A file is a path or hf://owner/name/path, and needs examples only where its shapes are open. `weights` is how
    matrices are stored, such as "int8", "int4" or "mxfp4", with a scale for each `group` along K. Several `chips` form
    a ring, and share the model by a kind of `parallel`: "tensor" by default, "pipeline", "data" or "expert".
    """
    chip = find_chip(chip)
    setup = Setup(chip, Formats.named(chip.hardware, weights, group), Parallelism.on(chip, chips, parallel))
    return compile_for(model, inputs, setup)


def compile_for(model: Any, inputs: Any, setup: Setup) -> Program:
    if not isinstance(model, str | os.PathLike):
        return compile_module(model, inputs, setup)
    source = os.fsdecode(model)
    file = find_model_file(source)
    suffix = file.path.suffix.lower()
    examples = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    try:
        return FRONT_ENDS[suffix](file, examples, setup)
    except Damaged as damage:
        with disk.opened(file.path) as opened:
            raise disk.unreadable(file.path, opened, suffix, damage) from None


def is_model_file(source: str) -> bool:
    return (hub.file_fetcher(source)[0] if hub.is_address(source) else source).lower().endswith(SUFFIXES)


def find_model_file(source: str) -> ModelFile:
    if hub.is_address(source):
        source = hub.lone_model_file(source) or source
    if not is_model_file(source):
        raise MacgridError(f"{source} is not a model file; name one that ends in {' or '.join(SUFFIXES)}")
    if hub.is_address(source):
        name, fetch = hub.file_fetcher(source)
    else:
        path = Path(os.path.expanduser(source))  # noqa: PTH111  `Path.expanduser` raises for a file such as `~a.onnx`.
        name, fetch = path.name, path.parent.joinpath

    def readable(name: str) -> Path:
        path = fetch(name)
        with disk.opened(path):
            declare_input(path)
        return path

    def beside(name: str) -> Path:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise MacgridError(f"{source} takes data from {name!r}, and only files in its own folder are read")
        return readable(name)

    return ModelFile(readable(name), beside)
