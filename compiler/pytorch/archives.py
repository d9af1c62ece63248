"""Reads what `torch.export.save` wrote."""

import importlib
import io
import logging
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram

from macgrid.spec.errors import MacgridError

from ..model_file import Damaged
from ..signatures import TensorType, fixed_shapes
from .models import export, user_inputs
from .tensors import numpy_type

_CAUSE_CHARACTERS = 200
_PICKLED = re.compile(rb'"use_pickle":\s*true')
_RESULT_MODULES = re.compile(rb'\\"(transformers(?:\.\w+)+)\.\w+\\"')


class _Flat(torch.nn.Module):
    """A saved program, as a function of its tensors alone."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.model = program.module()
        self._structure = program.call_spec.in_spec
        self._inputs = list(user_inputs(program).values())

    def forward(self, *tensors: Tensor) -> Any:
        waiting = iter(tensors)
        leaves = [next(waiting) if isinstance(each, Tensor) else each for each in self._inputs]
        args, kwargs = self._structure.unflatten(leaves)
        return self.model(*args, **kwargs)


def load(path: Path, examples: Sequence[Any]) -> tuple[ExportedProgram, list[TensorType]]:
    """With any open shapes fixed by the examples. Also returns its inputs."""
    with _reading(), path.open("rb") as file:
        _inspect(path)
        program = torch.export.load(file)
    saved = user_inputs(program)
    for name, each in saved.items():
        if isinstance(each, torch.SymInt):
            raise MacgridError(f"the input {name!r} is an integer that may vary; export the model with a fixed one")
    tensors = {name: each for name, each in saved.items() if isinstance(each, Tensor)}
    declared = {name: tuple(map(_size, each.shape)) for name, each in tensors.items()}
    shapes = fixed_shapes(declared, examples)
    inputs = [
        TensorType(name, shape, numpy_type(tensors[name].dtype)) for name, shape in zip(tensors, shapes, strict=True)
    ]
    if shapes != list(declared.values()):
        program = export(_Flat(program), [np.zeros(each.shape, each.dtype) for each in inputs])
    return program, inputs


def _size(size: Any) -> int | str:
    return size if isinstance(size, int) else str(size)


def _inspect(path: Path) -> None:
    """PyTorch checks no checksum, would unpickle and run whatever is in the file, and imports no result's class."""
    with zipfile.ZipFile(path) as archive:
        if min(member.header_offset for member in archive.infolist()):
            raise EOFError("its directory is missing")  # What was found is that of an archive within it.
        for member in archive.infolist():
            name = member.filename
            contents = archive.read(member) if member.CRC else b""
            if name.endswith(".so") or "/aotinductor/" in name:
                raise MacgridError(f"{path} holds compiled code; save the model with torch.export.save")
            is_json = name.endswith(".json")
            if name.endswith("data.pkl") or (is_json and _PICKLED.search(contents)) or _has_objects(name, contents):
                raise MacgridError(
                    f"{path} holds pickled objects, which can run code and are never loaded; "
                    "save a model of plain tensors with torch.export.save"
                )
            for module in set(_RESULT_MODULES.findall(contents)) if is_json else ():
                with suppress(ImportError):
                    importlib.import_module(module.decode())


def _has_objects(name: str, contents: bytes) -> bool:
    try:
        if name.endswith(".pt") and contents:
            torch.load(io.BytesIO(contents), weights_only=True, map_location="cpu")
    except pickle.UnpicklingError:
        return True
    return False


@contextmanager
def _reading() -> Iterator[None]:
    """PyTorch raises anything, and logs tracebacks besides."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MacgridError, MemoryError):
        raise
    except Exception as error:
        raise Damaged(" ".join(str(error).split())[:_CAUSE_CHARACTERS] or type(error).__name__) from error
    finally:
        logging.disable(level)
