"""Transformers' models that run once and generate nothing: encoders of text and of sound, and vision models."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.utils._pytree import tree_leaves

from macgrid.compiler.signatures import Signature, TensorType, checked, fixed_shapes, is_integer
from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

from ..chip.front_ends import Setup, compile_module
from ..chip.program import Program
from .loading import explained, load_weights, most_positions

_RANDOM_TOKENS = 16
_IMAGE_SIDE = 224


class Encoder(torch.nn.Module):
    """With the head that it was saved with. Of a model that also has a decoder, only the encoder."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        with explained("load the model"):
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
            kind = getattr(transformers, (config.architectures or [""])[0], None)
        is_model = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
        whole = load_weights(kind if is_model else transformers.AutoModel, folder, config)
        self._main_input = whole.main_input_name
        self._config = config
        self.model = whole.get_encoder() if "decoder_input_ids" in _parameters(whole) else whole
        self._input_names: list[str] = []

    @property
    def takes(self) -> list[str]:
        """The names of the inputs that it may be given, with the main one first."""
        return list(dict.fromkeys([self._main_input, *_parameters(self.model)]))

    def random_inputs(self) -> dict[str, Array]:
        rng = np.random.default_rng(0)
        if self._main_input == "input_ids":
            return {"input_ids": rng.integers(self._config.vocab_size, size=(1, _RANDOM_TOKENS))}
        if self._main_input != "pixel_values":
            raise MacgridError(f"the input {self._main_input!r} has no fixed shape; give it with --input")
        return {"pixel_values": rng.standard_normal((1, *self._image), np.float32)}

    @property
    def _image(self) -> tuple[int, ...]:
        sides = np.broadcast_to(getattr(self._config, "image_size", _IMAGE_SIDE), 2).tolist()
        return getattr(self._config, "num_channels", 3), *sides

    def named(self, given: Sequence[Any]) -> dict[str, Array]:
        """From arrays in the order of its arguments, or from one dictionary."""
        takes = self.takes
        inputs = dict(given[0]) if isinstance(given[0], Mapping) else dict(zip(takes, given, strict=False))
        for name in inputs.keys() - takes:
            raise MacgridError(f"the model has no input {name!r}; it takes {', '.join(takes)}")
        if self._main_input not in inputs:
            raise MacgridError(f"the input {self._main_input!r} is missing")
        return inputs

    def compile(self, inputs: Mapping[str, Array], setup: Setup) -> Program:
        self._input_names = list(inputs)
        types = [self._type_of(name, values) for name, values in inputs.items()]
        examples = [checked(wanted, inputs[wanted.name]).astype(wanted.dtype) for wanted in types]
        with explained("run the model on these inputs"), torch.no_grad():
            result = self.model(**{name: torch.from_numpy(each) for name, each in zip(inputs, examples, strict=True)})
        names = [name for name, part in result.items() for leaf in tree_leaves(part) if torch.is_tensor(leaf)]
        names = [f"{name}.{names[:at].count(name)}" if names.count(name) > 1 else name for at, name in enumerate(names)]
        program = compile_module(self.eval(), examples, setup)
        outputs = [each._replace(name=name) for each, name in zip(program.outputs, names, strict=True)]
        return Program(program._machine, Signature(types, outputs))

    def _type_of(self, name: str, values: Array) -> TensorType:
        """Transformers declares none, but its names follow a convention."""
        is_discrete = name.endswith("_ids") or (name.endswith("mask") and is_integer(np.asarray(values).dtype))
        declared = {"input_ids": ("batch", "tokens"), "pixel_values": ("batch", self._image[0], "height", "width")}
        (shape,) = fixed_shapes({name: declared.get(name)}, [values])
        if name == "input_ids" and 0 < (most := most_positions(self.model)) < shape[1]:
            raise MacgridError(f"{shape[1]:,} tokens exceed this model's {most:,} positions")
        return TensorType(name, shape, np.dtype(np.int64 if is_discrete else np.float32))

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self._input_names, inputs, strict=True)))


def _parameters(model: torch.nn.Module) -> list[str]:
    found = inspect.signature(model.forward).parameters.values()
    return [each.name for each in found if each.kind == each.POSITIONAL_OR_KEYWORD]
