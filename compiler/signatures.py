"""The names, shapes and types of a model's inputs and outputs, and the checks of what a user gives for them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

from .encodings import INT8, INT32
from .views import Shape

OpenShape = tuple[int | str, ...]
"""An axis whose size the model leaves open has a name instead."""


class TensorType(NamedTuple):
    """An input or an output, as the model declares it. A quantised one stands for `scale` · (x − `zero_point`).

    If it has a scale and yet is of floats, it is its port that holds such codes, as INT8.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    scale: float | None = None
    zero_point: int | None = None

    def __str__(self) -> str:
        return f"{self.name!r}, {self.dtype} {self.shape}"


class Signature(NamedTuple):
    """In the order of the program's ports. An input that decides a shape is `built_in`, and can have no other value."""

    inputs: list[TensorType]
    outputs: list[TensorType]
    built_in: Mapping[str, Array] = {}


class Offered(dict[str, Any]):
    """Inputs by name, of which a model takes those that it has. A tokenizer makes such."""


def in_order(names: Sequence[str], given: Sequence[Any]) -> list[Any]:
    """One value for each name, from one for each in order, or from one dictionary of them all."""
    listed = ", ".join(map(repr, names))
    if len(given) == 1 and isinstance(by_name := given[0], Mapping):
        for name in () if isinstance(by_name, Offered) else by_name:
            if name not in names:
                raise MacgridError(f"the model has no input {name!r}; its inputs are {listed or 'none'}")
        for name in names:
            if name not in by_name:
                raise MacgridError(f"the input {name!r} is missing; the model takes {listed}")
        return [by_name[name] for name in names]
    if len(given) != len(names):
        count = "1 input" if len(names) == 1 else f"{len(names)} inputs"
        raise MacgridError(f"the model takes {count} ({listed or 'none'}), and not {len(given)}")
    return list(given)


def fixed_shapes(declared: Mapping[str, OpenShape | None], examples: Sequence[Any]) -> list[Shape]:
    """The inputs' shapes, with the examples' sizes where they are open. None leaves even the number of axes open."""
    if not examples:
        for name, shape in declared.items():
            if shape is None or not all(isinstance(size, int) for size in shape):
                known = "no shape" if shape is None else f"the open shape {shape}"
                raise MacgridError(f"the input {name!r} has {known}; give an example of each input, which fixes it")
        return list(declared.values())  # type: ignore[arg-type]
    shapes = []
    for (name, shape), example in zip(declared.items(), in_order(list(declared), examples), strict=True):
        shapes.append(_as_array(name, example).shape)
        if shape is not None:
            _check_shape(name, shape, shapes[-1])
    return shapes


def checked(wanted: TensorType, given: Any) -> Array:
    """As an array whose every value the input's port holds. Floats may have any width, and so may integers."""
    name, dtype = wanted.name, wanted.dtype
    values = _as_array(name, given)
    _check_shape(name, wanted.shape, values.shape)
    if not hasattr(given, "dtype") and not is_integer(dtype):  # In a list, 1 may stand for 1.0.
        values = values.astype(np.float64)
    has_other_sign = {values.dtype.name, dtype.name} == {"int8", "uint8"}
    if is_integer(values.dtype) != is_integer(dtype) or has_other_sign:
        rule = f": a real x becomes round(x / {wanted.scale:.9g}) + {wanted.zero_point}" if wanted.scale else ""
        raise MacgridError(f"the input {name!r} is {dtype}, and cannot take {values.dtype}; convert it first{rule}")
    if is_integer(dtype) and values.size:
        least, most = integer_range(dtype)
        if int(values.min()) < least or int(values.max()) > most:
            raise MacgridError(f"the input {name!r} must hold integers from {least:,} to {most:,}")
    if is_integer(dtype):
        return values.astype(np.int32, copy=False)
    with np.errstate(over="ignore"):
        reals = values.astype(np.float32, copy=False)
        if wanted.scale is None:
            return reals
        steps = np.rint(np.nan_to_num(reals / np.float32(wanted.scale)))
    return np.asarray(np.clip(steps + (wanted.zero_point or 0), INT8.least, INT8.largest), np.int32)


def from_port(wanted: TensorType, words: Array) -> Array:
    """In the type that the model declares."""
    if wanted.scale is not None and not is_integer(wanted.dtype):
        words = np.asarray((words.astype(np.float32) - (wanted.zero_point or 0)) * np.float32(wanted.scale))
    with np.errstate(over="ignore"):
        return words.astype(wanted.dtype, copy=False)


def random_inputs(inputs: Sequence[TensorType]) -> list[Array]:
    """Always the same. Integers of more than a byte are likely to be indices or masks, so they are 0 or 1."""
    rng = np.random.default_rng(0)

    def random(wanted: TensorType) -> Array:
        if not is_integer(wanted.dtype):
            return rng.standard_normal(wanted.shape, np.float32)
        least, most = integer_range(wanted.dtype) if wanted.dtype.itemsize == 1 else (0, 1)
        return rng.integers(least, most, wanted.shape, endpoint=True)

    return list(map(random, inputs))


def is_integer(dtype: np.dtype[Any]) -> bool:
    """Booleans are, and so are the narrow integers of `ml_dtypes`."""
    return dtype.kind in "biu" or dtype.name.startswith(("int", "uint"))


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """As far as the chip's words reach."""
    if dtype.kind == "b":
        return 0, 1
    import ml_dtypes  # It is slow to import.

    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return max(int(limits.min), int(INT32.least)), min(int(limits.max), int(INT32.largest))


def _as_array(name: str, given: Any) -> Array:
    try:
        values = np.asarray(given.detach() if hasattr(given, "detach") else given)
    except (TypeError, ValueError):
        values = np.asarray(None)
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise MacgridError(f"the input {name!r} must be an array of real numbers, and this is {_described(given)}")
    return values


def _described(given: Any) -> str:
    return f"one of {given.dtype}" if hasattr(given, "dtype") else f"a {type(given).__name__}"


def _check_shape(name: str, wanted: OpenShape, shape: Shape) -> None:
    if not _fits(wanted, shape):
        raise MacgridError(f"the input {name!r} has the shape {wanted}, and not {shape}{_hint(wanted, shape)}")


def _fits(wanted: OpenShape, shape: Shape) -> bool:
    pairs = zip(wanted, shape, strict=False)
    return len(wanted) == len(shape) and all(isinstance(size, str) or size == given for size, given in pairs)


def _hint(wanted: OpenShape, shape: Shape) -> str:
    """For the usual mistakes: another layout of the channels, and no axis for the batch."""
    if _fits(wanted, (1, *shape)):
        return "; add an axis for the batch, as in x[None]"
    batched = shape if len(shape) == len(wanted) else (1, *shape)
    if len(batched) == len(wanted) and 3 <= len(wanted) <= 5:
        places = "DHW"[2 - len(wanted) :]
        first, last = f"NC{places}", f"N{places}C"
        array = "x" if batched is shape else "x[None]"
        if _fits(wanted, (batched[0], *batched[2:], batched[1])):
            return f"; its layout is {last}, and this looks like {first}, so pass np.moveaxis({array}, 1, -1)"
        if _fits(wanted, (batched[0], batched[-1], *batched[1:-1])):
            return f"; its layout is {first}, and this looks like {last}, so pass np.moveaxis({array}, -1, 1)"
    return ""
