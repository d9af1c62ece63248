"""What an operator's translation is given, and the table of those translations."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx import Node

from macgrid.spec.formats import Format

from ..encodings import INT32
from ..operators import Number, Operators
from ..values import Value
from ..views import Shape

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call(Operators):
    """One use of an operator, at a `node` of the graph."""

    cache_format: Format
    node: Node
    arguments: dict[str, Any]

    @property
    def operator(self) -> Any:
        return self.node.target

    @property
    def result(self) -> Any:
        """An example of it: one or more tensors without values."""
        return self.node.meta["val"]

    @property
    def name(self) -> str:
        return name_of(self.operator)

    @property
    def shape(self) -> Shape:
        return tuple(self.result.shape)

    @property
    def is_float(self) -> bool:
        return bool(self.result.dtype.is_floating_point)

    def in_range(self, value: Value) -> Value:
        """As the result's type holds it: a narrow integer wraps."""
        dtype = self.result.dtype
        if dtype == torch.bool:
            return self.compare("ne", value, 0)
        if dtype.is_floating_point or dtype.itemsize >= INT32.stored_bytes(1):
            return value
        return self.wrapped(value, Format.named(str(dtype).removeprefix("torch.")))

    def element(self, number: Number) -> Value:
        """As an element of the result. A Python number is converted to its type."""
        if isinstance(number, Value):
            return self.cast(number, self.is_float)
        return self.in_range(self.cast(bool(number) if self.result.dtype == torch.bool else number, self.is_float))


def name_of(operator: Any) -> str:
    """Without its overload, and without its namespace if that is ATen."""
    name = str(operator.overloadpacket.__name__)
    return name if operator.namespace == "aten" else f"{operator.namespace}.{name}"


def on_cpu(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """So that a model on the meta device has its constants too."""
    return {key: torch.device("cpu") if key == "device" else each for key, each in arguments.items()}


class Translation(NamedTuple):
    function: Callable[..., Any]
    takes: frozenset[str]
    folds: bool


TRANSLATIONS: dict[str, Translation] = {}
"""By the operator's name, for all its overloads."""


def translates(names: str, *, folds: bool = True) -> Callable[[F], F]:
    """The function gets a `Call`, and those of the operator's arguments that it names. `self` and `input` are `x`.

    Unless it `folds`, it is used on parameters too, as it costs nothing.
    """

    def register(function: F) -> F:
        takes = frozenset(list(inspect.signature(function).parameters)[1:])
        TRANSLATIONS.update(dict.fromkeys(names.split(), Translation(function, takes, folds)))
        return function

    return register


def along_an_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch lets a tensor without axes have one of one element, where an operator needs an axis."""

    @wraps(function)
    def translate(call: Call, **arguments: Any) -> Any:
        for name, each in arguments.items():
            if isinstance(each, Value) and not each.shape:
                arguments[name] = each.expand((1,))
        result = function(call, **arguments)
        if isinstance(result, Value):
            return call.builder.reshape(result, call.shape)
        return [call.builder.reshape(each, tuple(call.result[0].shape)) for each in result]

    return translate
