"""Workloads as the command line names them."""

import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from macgrid.files.design import sizes
from macgrid.files.hub import model_folder
from macgrid.files.topology import read_topology
from macgrid.spec.errors import require_extra
from macgrid.study.serving.anatomy import Anatomy
from macgrid.study.serving.estimate import Demand
from macgrid.study.workload import Layer, Workload

PROMPT_TOKENS, TOKENS, MAX_TOKENS = 128, 8, 100_000

WorkloadName = Annotated[
    str, Argument(metavar="WORKLOAD", help="A Hugging Face model or its folder, a SCALE-Sim topology CSV, or MxNxK.")
]


def is_model(source: str) -> bool:
    return not (_is_shape(source) or source.lower().endswith((".csv", ".tsv", ".txt")))


def read_workload(source: str) -> Workload:
    """Of a topology, or of one shape."""
    if _is_shape(source):
        layers = [Layer.checked(source, *sizes("the workload", source, "MxNxK"))]
    else:
        layers = read_topology(source)
    # Weights lie as PyTorch stores them, with K along memory.
    return lambda batch: [replace(layer, m=layer.m * batch, transposed=(False, True)) for layer in layers]


def read_workloads(source: str, prompt_tokens: int, tokens: int) -> tuple[Workload, Workload]:
    """The shapes that a server does, and those of a language model's own code. It reads a prompt and generates."""
    if not is_model(source):
        shapes = read_workload(source)
        return shapes, shapes
    folder = language_folder(source, weights=False)
    from macgrid.study.pytorch.outline import Outline

    served = partial(Outline(folder).layers, prompt_tokens=prompt_tokens, tokens=tokens)
    return served, partial(served, as_written=True)


def read_anatomy(source: str, longest: Demand) -> Anatomy:
    """Of a language model that must have the positions for the `longest` demand."""
    folder = language_folder(source, weights=False)
    from macgrid.study.pytorch.dissection import dissect
    from macgrid.study.pytorch.loading import check_length, load_model

    model = load_model(folder, weights=False)
    check_length(model, longest.prompt_tokens, longest.decode_steps + 1)
    return dissect(model)


def language_folder(source: str, *, weights: bool, tokenizer: bool = True) -> Path:
    """Call this before importing Transformers."""
    require_extra("a language model", "models", "torch", "transformers")
    sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]  # Some models would use it to download code.
    return model_folder(source, weights=weights, tokenizer=tokenizer)


def _is_shape(source: str) -> bool:
    return re.fullmatch(r"[\d\s,x×X-]+", source) is not None
