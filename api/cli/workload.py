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
from macgrid.study.workload import Layer, Workload

PROMPT_TOKENS, TOKENS, MAX_TOKENS = 128, 8, 100_000

WorkloadName = Annotated[
    str, Argument(metavar="WORKLOAD", help="A Hugging Face model or its folder, a SCALE-Sim topology CSV, or MxNxK.")
]


def is_model(source: str) -> bool:
    return not (_is_shape(source) or source.lower().endswith((".csv", ".tsv", ".txt")))


def read_workload(source: str, prompt_tokens: int = PROMPT_TOKENS, tokens: int = TOKENS) -> Workload:
    """The shapes alone. A language model reads a prompt of `prompt_tokens`, and generates `tokens`."""
    if is_model(source):
        folder = language_folder(source, weights=False)
        from macgrid.study.pytorch.outline import Outline

        return partial(Outline(folder).layers, prompt_tokens=prompt_tokens, tokens=tokens)
    if _is_shape(source):
        layers = [Layer.checked(source, *sizes("the workload", source, "MxNxK"))]
    else:
        layers = read_topology(source)
    # Weights lie as PyTorch stores them, with K along memory.
    return lambda batch: [replace(layer, m=layer.m * batch, transposed=(False, True)) for layer in layers]


def language_folder(source: str, *, weights: bool, tokenizer: bool = True) -> Path:
    """Call this before importing Transformers."""
    require_extra("a language model", "models", "torch", "transformers")
    sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]  # Some models would use it to download code.
    return model_folder(source, weights=weights, tokenizer=tokenizer)


def _is_shape(source: str) -> bool:
    return re.fullmatch(r"[\d\s,x×X-]+", source) is not None
