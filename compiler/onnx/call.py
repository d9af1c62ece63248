"""What an operator's translation is given, and the table of those translations."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.formats import Format

from ..builder import Unsupported
from ..encodings import INT32
from ..integers import Target
from ..operators import Operators
from ..signatures import is_integer
from ..values import Value
from ..views import Shape
from .reading import is_real

F = TypeVar("F", bound=Callable[..., Any])


class Scaled(NamedTuple):
    """Real numbers as (codes − zero) · scale. The last two have the codes' number of axes."""

    codes: "Tensor"
    scale: "Tensor"
    zero: "Tensor"


class Deferred(NamedTuple):
    """Real numbers that lanes without floats can give only as INT8 `codes`. Those for any `grid` are exact."""

    codes: Callable[[Target], Value]
    grid: Target | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    """Either its `array` is known while compiling, or the chip computes its `value`, or that is `deferred`."""

    shape: Shape
    dtype: np.dtype[Any]
    array: Array | None = field(default=None, repr=False)
    value: Value | None = field(default=None, repr=False)
    deferred: Deferred | None = None
    signed: Value | None = field(default=None, repr=False)
    """If it is unsigned, and was made by adding 128 to INT8 codes: those."""
    scaled: Scaled | None = None
    """If it was dequantised: from what."""
    example: Callable[[], Array] | None = None
    """If it follows from inputs that are small enough to be shapes or axes: builds those in, and gives its values."""

    @classmethod
    def of(cls, values: Any, dtype: Any = None) -> "Tensor":
        array = np.asarray(values, dtype)
        return cls(array.shape, array.dtype, array)

    @property
    def is_float(self) -> bool:
        return not is_integer(self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


@dataclass(frozen=True)
class Call(Operators):
    """One use of the operator `name`, as its opset `version` defines it.

    `arguments` are its attributes and its constant inputs, by name. `results` have the inferred shapes and types alone,
    with None for an output that nothing reads. `users` names the operators that read the first.
    `apply(name, *inputs, **attributes)` is the result of any other operator, folded if it is constant.
    """

    name: str
    version: int
    inputs: Sequence[Tensor]
    arguments: Mapping[str, Any]
    results: Sequence[Tensor | None]
    users: frozenset[str]
    apply: Callable[..., Tensor]

    @property
    def result(self) -> Tensor:
        return next(each for each in self.results if each)

    @property
    def shape(self) -> Shape:
        return self.result.shape

    @property
    def is_float(self) -> bool:
        return self.result.is_float

    def in_range(self, value: Value) -> Value:
        """As the result's type holds it: a narrow integer wraps."""
        dtype = self.result.dtype
        return value if self.is_float or dtype.kind == "b" else self.wrapped(value, integer_format(dtype))

    def value(self, tensor: Tensor) -> Value:
        return value_of(self, tensor)

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor if tensor.shape == tuple(shape) else self.apply("Reshape", tensor, Tensor.of(shape, np.int64))


def value_of(operators: Operators, tensor: Tensor) -> Value:
    """The extremes of INT64 only ever mean "no limit", so they become those of the chip's integers."""
    if tensor.value is not None:
        return tensor.value
    array = tensor.array
    assert array is not None
    if not is_real(array.dtype):
        raise Unsupported("it takes strings or complex numbers")
    if array.dtype.kind in "iu" and array.itemsize >= INT32.stored_bytes(1):
        beyond = array[(array > int(INT32.largest)) | (array < int(INT32.least))]
        for number in map(int, beyond):
            if abs(number) < np.iinfo(np.int64).max:
                raise Unsupported(f"{number:,} does not fit the chip's integers of 32 bits")
    return operators.known(array)


def integer_format(dtype: np.dtype[Any]) -> Format:
    return Format.named(dtype.name) if dtype.itemsize < INT32.stored_bytes(1) else INT32


class Translation(NamedTuple):
    """`takes` has each parameter's kind: `Value`, `Tensor`, or None for Python's numbers, lists and strings."""

    function: Callable[..., Any]
    takes: dict[str, type | None]
    folds: bool


TRANSLATIONS: dict[str, Translation] = {}
"""By the operator's name, for all its versions."""


def translates(names: str, *, folds: bool = True) -> Callable[[F], F]:
    """The function gets a `Call`, and those of the operator's inputs and attributes that it names, in lower case.

    The first input is `x`. So it does not matter which opset made an attribute an input: each comes as its annotation
    says, and what is neither a `Value` nor a `Tensor` must be known while compiling. The function returns either of
    those for each output, in any shape of the right size. Unless it `folds`, it is used on constants too.
    """

    def register(function: F) -> F:
        _, *parameters = inspect.signature(function).parameters.values()
        takes = {each.name: _kind(each.annotation) for each in parameters}
        TRANSLATIONS.update(dict.fromkeys(names.split(), Translation(function, takes, folds)))
        return function

    return register


def _kind(annotation: Any) -> type | None:
    return next((kind for kind in (Value, Tensor) if kind is annotation or kind in get_args(annotation)), None)


def check(condition: object, complaint: str) -> None:
    """For the rules that shape inference does not hold a node to."""
    if not condition:
        raise ValueError(complaint)
