"""The run of a model that generates no text, for `macgrid model`: a model file, or an encoder or a vision model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from macgrid.compiler.quantization import Formats
from macgrid.compiler.signatures import Offered, TensorType, random_inputs
from macgrid.files import hub, models
from macgrid.files.model_data import read_inputs
from macgrid.fpga.board.chip_host import ChipHost
from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.errors import MacgridError, require_extra
from macgrid.spec.parallelism import ALONE, Parallelism
from macgrid.study.chip.front_ends import Setup
from macgrid.study.chip.phases import Phases
from macgrid.study.chip.program import Program
from macgrid.study.target import Target
from macgrid.study.trace import printable

from .language import ModelRun, Request, Show
from .workload import is_model, language_folder

_VALUES_SHOWN = 12


class Network(NamedTuple):
    """A program, the arguments for its `run`, and in words where those come from."""

    program: Program
    inputs: tuple[Any, ...]
    origin: str

    def fields(self, outputs: Sequence[Array]) -> dict[str, Any]:
        described = [
            _fields(each) | _summary(values) for each, values in zip(self.program.outputs, outputs, strict=True)
        ]
        return {"input_source": self.origin, "inputs": list(map(_fields, self.program.inputs)), "outputs": described}


def network_source(source: str, chip: Chip | None, request: Request) -> str | None:
    """The file that the source names or holds, or else the source itself. None for a language model or a topology."""
    if not is_model(source):
        return None
    if models.is_model_file(source):
        if chip is None:
            raise MacgridError("a model file runs on a chip; add --chip edge, or --chip tiny for INT8")
        return source
    if chip is None or request.is_of_shapes or request.text is not None:
        return None
    if hub.is_address(source) and (file := hub.lone_model_file(source)):
        return file
    folder = language_folder(source, weights=False)
    from macgrid.study.pytorch.loading import is_causal

    return None if is_causal(folder) else source


def load_network(
    source: str, request: Request, files: Sequence[str], chip: Chip, show: Show, parallel: Parallelism = ALONE
) -> Network:
    if replace(request, prompt=None, weights=None, group=Request.group) != Request():
        raise MacgridError(
            "--tokens, --chat, --score, --prompt-tokens, --host and --kv are for a causal language model"
        )
    if files and request.prompt is not None:
        raise MacgridError("--prompt and --input both give the inputs; leave one out")
    setup = Setup(chip, Formats.named(chip.hardware, request.weights, request.group), parallel)
    inputs = read_inputs(files)
    origin = ", ".join(files) or ("seeded random values" if request.prompt is None else "the prompt")
    show("compiling", None)
    if models.is_model_file(source):
        if request.prompt is not None:
            inputs = (_tokenized(source, request.prompt),)
        program = models.compile_for(source, inputs, setup)
        return Network(program, inputs or tuple(random_inputs(program.inputs)), origin)

    from macgrid.study.pytorch.encoders import Encoder

    encoder = Encoder(language_folder(source, weights=True, tokenizer=False))
    if request.prompt is None:
        by_name = encoder.named(inputs) if inputs else encoder.random_inputs()
    elif "input_ids" in encoder.takes:
        tokens = _tokenized(source, request.prompt)
        by_name = {name: each for name, each in tokens.items() if name in encoder.takes}
    else:
        raise MacgridError(f"this model takes {encoder.takes[0]}, and no text; leave out --prompt")
    return Network(encoder.compile(by_name, setup), (by_name,), origin)


def _tokenized(source: str, prompt: str) -> Offered:
    require_extra("--prompt", "models", "transformers")
    from macgrid.study.pytorch.loading import load_tokenizer

    tokenizer = load_tokenizer(hub.tokenizer_folder(source))
    return Offered(tokenizer([prompt], return_tensors="np", return_token_type_ids=True, return_attention_mask=True))


def run_network(
    network: Network, target: Target, show: Show, board: ChipHost | None
) -> tuple[ModelRun, dict[str, Array]]:
    """Also returns the outputs, by name."""
    program = network.program
    result = program._run(
        network.inputs, target.backend, target.checked, progress=partial(show, "running"), board=board
    )
    phases = Phases(target)
    phases.add("inference", result)
    outputs = {each.name: values for each, values in zip(program.outputs, result.outputs, strict=True)}
    return ModelRun(phases.trace(), network.fields(result.outputs), phases), outputs


def _fields(tensor: TensorType) -> dict[str, Any]:
    return tensor._asdict() | {"dtype": tensor.dtype.name}


def _summary(values: Array) -> dict[str, Any]:
    numbers = values.ravel().astype(np.float64)
    first = values.ravel()[:_VALUES_SHOWN].tolist()
    return {"first_values": first, "argmax": int(numbers.argmax()) if numbers.size else None}


def network_lines(fields: dict[str, Any]) -> list[list[str]]:
    def described(tensor: dict[str, Any]) -> str:
        return printable("{name}, {dtype} {shape}".format(**tensor))

    lines = [["input", f"{described(each)}, from {printable(fields['input_source'])}"] for each in fields["inputs"]]
    for each in fields["outputs"]:
        values = " ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in each["first_values"])
        more = " ..." if np.prod(each["shape"]) > _VALUES_SHOWN else ""
        lines.append(["output", f"{described(each)}: {values}{more}; the largest is at {each['argmax']}"])
    return lines
