"""A model's constant tensors: its parameters, literals that are known while compiling, and recipes that mix them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

from ..constants import Source


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def as_array(tensor: Tensor) -> Array:
    """In row-major order, and without a copy if it is so already."""
    flat = tensor.detach().cpu().contiguous().as_strided((tensor.numel(),), (1,))  # One element may have any stride.
    return np.asarray(flat.view(torch.uint8).numpy().view(numpy_type(tensor.dtype)).reshape(tuple(tensor.shape)))


def as_tensor(values: Array, dtype: torch.dtype | None = None) -> Tensor:
    """A copy. Unlike `torch.tensor`, this takes any strides, and the types of `ml_dtypes`."""
    dtype = dtype or getattr(torch, values.dtype.name)
    copy = np.array(values, numpy_type(dtype), order="C")
    if not copy.size:
        return torch.empty(copy.shape, dtype=dtype)
    return torch.from_numpy(copy.reshape(-1).view(np.uint8)).view(dtype).reshape(copy.shape)


def is_literal(tensor: Tensor) -> bool:
    """Whether compiling reads the values of this tensor of the model, and may build them into the program."""
    return not isinstance(tensor, torch.nn.Parameter) and not tensor.is_meta


@dataclass(frozen=True)
class Argument:
    source: Source
    dtype: torch.dtype


@dataclass(frozen=True)
class Recipe:
    """An ATen operator on constants, some of which come from parameters. It runs when the memory is filled."""

    operator: str
    arguments: dict[str, Any]

    @property
    def ingredients(self) -> set[str]:
        """The names of the tensors that it reads."""
        return {
            name for each in tree_leaves(self.arguments) if isinstance(each, Argument) for name in each.source.names
        }

    def result(self, tensors: Mapping[str, Array]) -> Array:
        def tensor_of(argument: Any) -> Any:
            if not isinstance(argument, Argument):
                return argument
            return as_tensor(argument.source.values(tensors), argument.dtype)

        namespace, name, overload = self.operator.split(".")
        operator = getattr(getattr(getattr(torch.ops, namespace), name), overload)
        return as_array(operator(**tree_map(tensor_of, self.arguments)))


class ModelTensors(Mapping[str, Array]):
    """Flat arrays of the parameters, and of what recipes make of them and of the literals."""

    def __init__(
        self, parameters: Mapping[str, Tensor], recipes: Mapping[str, Recipe], literals: Mapping[str, Array]
    ) -> None:
        self._parameters = parameters
        self._recipes = recipes
        self._literals = literals

    def __getitem__(self, name: str) -> Array:
        if name in self._literals:
            return self._literals[name]
        if name in self._recipes:
            return self._made(name)
        if self._parameters[name].is_meta:
            raise MacgridError(f"{name} is on the meta device, so the program can be estimated but not run")
        return as_array(self._parameters[name]).ravel()

    def _made(self, wanted: str) -> Array:
        """Each recipe that it depends on runs once. They are in an order in which they can run."""
        needed = {wanted}
        for name in reversed(list(self._recipes)):
            if name in needed:
                needed |= self._recipes[name].ingredients
        made = {name: self[name] for name in needed if name not in self._recipes}
        for name, recipe in self._recipes.items():
            if name in needed:
                made[name] = recipe.result(made).ravel()
        return made[wanted]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._literals, *self._recipes, *self._parameters])

    def __len__(self) -> int:
        return len(self._literals) + len(self._recipes) + len(self._parameters)
