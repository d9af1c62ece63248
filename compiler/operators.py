"""What the front ends' operators are made of: constants, and elementwise arithmetic on values and Python numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import FORMATS, Format

from .builder import Builder
from .elementwise import COMPARISONS, FLOAT, INTEGER, select, to_float, to_int
from .encodings import BYTE, INT8, INT32, decoded, encoded, word_format
from .products import Products
from .signatures import is_integer
from .values import Value
from .views import Shape

Number = Value | float | int | bool
Missing = Mapping[tuple[str, str], Sequence[str]]
"""For each operator that the chip cannot run, and any reason: the parts of the model that use it."""

NARROW_FLOATS = {FORMATS[name].dtype.name: FORMATS[name] for name in ("bf16", "fp16", "e4m3", "e5m2")}
"""The formats that lanes convert, by the names of their dtypes."""

_BYTES = {"bool": BYTE, "uint8": BYTE, "int8": INT8}
_MOST_MODULES = 3


def known(builder: Builder, values: Array) -> Value:
    """An array as a constant, in its own format if lanes read that. Integers beyond 32 bits saturate."""
    is_float = not is_integer(values.dtype)
    if not values.size:
        return Value.uniform(0.0 if is_float else 0, values.shape)
    distinct = values[(*(slice(None if stride else 1) for stride in values.strides), ...)]
    fmt = (NARROW_FLOATS | _BYTES).get(values.dtype.name, word_format(is_float))
    if fmt == INT32:
        distinct = np.clip(distinct.astype(np.float64), INT32.least, INT32.largest)
    with np.errstate(over="ignore"):
        distinct = np.array(distinct, fmt.dtype, order="C")
    if (distinct == distinct.flat[0]).all():
        return Value.uniform((float if is_float else int)(distinct.flat[0]), values.shape)
    return builder.literal(distinct, fmt).expand(values.shape)


@dataclass(frozen=True)
class Operators:
    products: Products

    @property
    def builder(self) -> Builder:
        return self.products.builder

    def known(self, values: Array) -> Value:
        return known(self.builder, values)

    def cast(self, number: Number, is_float: bool) -> Value:
        if not isinstance(number, Value):
            return Value.uniform(float(number) if is_float else int(min(max(number, INT32.least), INT32.largest)))
        if number.is_float == is_float:
            return number
        return self.builder.map(to_float if is_float else to_int, number, is_float=is_float)

    def compute(self, name: str, *operands: Number, is_float: bool = True) -> Value:
        """The elementwise operator with this name."""
        function = (FLOAT if is_float else INTEGER)[name]
        return self.builder.map(function, *(self.cast(operand, is_float) for operand in operands))

    def compare(self, name: str, *operands: Number) -> Value:
        is_float = _any_float(operands)
        values = (self.cast(operand, is_float) for operand in operands)
        return self.builder.map(COMPARISONS[is_float][name], *values, is_float=False)

    def where(self, condition: Value, *choices: Number) -> Value:
        is_float = _any_float(choices)
        return self.builder.map(select, condition, *(self.cast(each, is_float) for each in choices), is_float=is_float)

    def wrapped(self, value: Value, fmt: Format) -> Value:
        """As an integer of this format holds it."""
        if fmt.bits >= INT32.bits:
            return value
        low_bits = self.compute("bitwise_and", value, (1 << fmt.bits) - 1, is_float=False)
        return self.builder.map(lambda word: decoded(word, fmt), low_bits)

    def rounded(self, value: Value, fmt: Format) -> Value:
        """To a narrow float. A softmax stays one that attention can fuse."""
        if value.view and value.view.format == fmt:
            return value
        return replace(self.builder.map(lambda word: decoded(encoded(word, fmt), fmt), value), logits=value.logits)

    def positions(self, shape: Shape, axis: int) -> Value:
        """Each element's index along the axis."""
        sizes = [1] * len(shape)
        sizes[axis] = shape[axis]
        return self.known(np.arange(shape[axis]).reshape(sizes))


def _any_float(numbers: Sequence[Number]) -> bool:
    return any(each.is_float if isinstance(each, Value) else isinstance(each, float) for each in numbers)


def missing_error(missing: Missing) -> MacgridError:
    lines = [f"the chip cannot run {len(missing)} of the model's operators:"]
    for (name, reason), modules in missing.items():
        distinct = [module or "the model itself" for module in dict.fromkeys(modules)]
        places = ", ".join(distinct[:_MOST_MODULES])
        if len(distinct) > _MOST_MODULES:
            places += f" and {len(distinct) - _MOST_MODULES} more"
        line = f"  {name} in {places}" + (f": {reason}" if reason else "")
        lines.append("".join(each if each.isprintable() else repr(each)[1:-1] for each in line))
    return MacgridError("\n".join(lines))
