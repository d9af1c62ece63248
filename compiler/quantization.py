"""The formats of a product's factors, and how the lanes fit activations into a narrow one."""

import math
from dataclasses import dataclass

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import LEAST_GROUP_LOG2, Scales, Stored
from macgrid.spec.errors import MacgridError, one_of, power_of_two
from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.lanes import Operation, Rounding

from . import functions
from .builder import Builder
from .constants import Quantizer
from .encodings import FP32, INT32, decoded, encoded
from .expressions import Expression, apply
from .ops import Matrices
from .reductions import reduce
from .values import Value

DEFAULT_GROUP = 32
_MOST_GROUP = 1 << 10

WEIGHT_FORMATS = {
    "bf16": (Stored.BF16, Scales.NONE),
    "fp16": (Stored.FP16, Scales.NONE),
    "e4m3": (Stored.E4M3, Scales.BF16),
    "e5m2": (Stored.E5M2, Scales.BF16),
    "int8": (Stored.INT8, Scales.BF16),
    "int4": (Stored.INT4, Scales.BF16),
    "mxfp4": (Stored.E2M1, Scales.E8M0),
}
CACHE_FORMATS = ("bf16", "fp16", "e4m3", "e5m2")


@dataclass(frozen=True)
class Formats:
    """How `weights` are stored, if not as the arithmetic takes them, and the KV `cache`."""

    weights: Quantizer | None
    cache: Format

    @classmethod
    def named(cls, spec: ChipSpec, weights: str | None, group: int, cache: str | None = None) -> "Formats":
        return cls(_stored_weights(spec, weights, group), _cache_format(spec, cache))


def _stored_weights(spec: ChipSpec, name: str | None, group: int) -> Quantizer | None:
    group = power_of_two("group", group, 1 << LEAST_GROUP_LOG2, _MOST_GROUP)
    native = spec.arithmetic.b
    if name is None or name == native.name:
        return None
    stored, scaled = WEIGHT_FORMATS[one_of("format of weights", name, WEIGHT_FORMATS)]
    if not spec.widens or is_quantized(spec):
        raise MacgridError(
            f"only a matrix unit of wide floats can widen {name} weights, and this one has {spec.arithmetic.name}; "
            "leave the weights' format out, or choose an arithmetic such as bf16"
        )
    scale = FORMATS["e8m0" if scaled == Scales.E8M0 else "bf16"]
    return Quantizer(stored.format(native), stored, scaled, scale, group if scaled else 1)


def _cache_format(spec: ChipSpec, name: str | None) -> Format:
    """By default, B's own format, or BF16 where that needs scales."""
    if name is not None:
        return FORMATS[one_of("format of the KV cache", name, CACHE_FORMATS)]
    return FORMATS["bf16"] if is_quantized(spec) else spec.arithmetic.b


def is_quantized(spec: ChipSpec) -> bool:
    """Whether factors need scales to fit the arithmetic."""
    arithmetic = spec.arithmetic
    return arithmetic.is_integer or arithmetic.is_narrow_float or arithmetic.scale is not None


def native_quantizer(spec: ChipSpec, side: str, k: int) -> Quantizer:
    """Rows reach as far as their format does, or less far where sums of K products could overflow."""
    arithmetic = spec.arithmetic
    element, scale = getattr(arithmetic, side), arithmetic.scale
    if not is_quantized(spec):
        return Quantizer(element)

    def furthest(fmt: Format) -> float:
        return (fmt.largest if fmt.signed else fmt.largest // 2) * (scale.largest if scale else 1)

    unsigned_sides = sum(not fmt.signed for fmt in (arithmetic.a, arithmetic.b))  # Their codes are twice as large.
    largest_sum = k * furthest(arithmetic.a) * furthest(arithmetic.b) * 2**unsigned_sides
    reach = furthest(element) * min(1, math.sqrt(min(arithmetic.output.largest, 2.0**100) / largest_sum))
    if scale is None:
        return Quantizer(element, reach=reach)
    assert arithmetic.scale_block is not None
    has_the_range = scale.is_power_of_two and arithmetic.output.exponent_bits == FP32.exponent_bits
    return Quantizer(
        element, Stored.NATIVE, Scales.NATIVE, scale, arithmetic.scale_block, None if has_the_range else reach
    )


@dataclass(frozen=True)
class Quantized:
    """A factor. For each row, as [..., rows, 1]: what a 1 in it stands for, and the sum of its codes."""

    matrices: Matrices
    row_scales: Value | None = None
    row_sums: Value | None = None


def quantize(builder: Builder, value: Value, quantizer: Quantizer) -> Quantized:
    """On the lanes, by the rules that the quantizer has for weights."""
    value = builder.computed(value)
    row_scales = None
    if reach := quantizer.reach:
        least_scale = 2.0**FP32.min_exponent
        row_scales = builder.map(
            lambda largest: apply(Operation.MAX, functions.multiply(largest, 1 / reach), least_scale),
            _largest_magnitudes(builder, value),
        )
        value = builder.map(functions.divide, value, row_scales)
    if quantizer.scaled:
        return Quantized(_in_blocks(builder, value, quantizer), row_scales)
    if not quantizer.element.is_integer:
        return Quantized(Matrices(builder.store(value, quantizer.element)), row_scales)

    def code(x: Expression) -> Expression:
        return apply(Operation.TO_INT, functions.add(x, float(quantizer.zero)), Rounding.NEAREST_EVEN)

    codes = builder.store(builder.map(code, value, is_float=False), quantizer.element)
    row_sums = reduce(builder, builder.map(code, value, is_float=False), "sum", [-1])
    return Quantized(Matrices(codes), row_scales, row_sums)


def _largest_magnitudes(builder: Builder, value: Value) -> Value:
    return reduce(builder, builder.map(functions.absolute, value), "max", [-1])


def _in_blocks(builder: Builder, value: Value, quantizer: Quantizer) -> Matrices:
    element, scale, group = quantizer.element, quantizer.scale, quantizer.group
    *outer, k = value.shape
    count = -(-k // group)
    padded = builder.pad(value, -1, 0, count * group - k, Value.uniform(0.0))
    blocks = builder.reshape(padded, (*outer, count, group))

    def scale_for(largest: Expression) -> Expression:
        share = 2.0**-element.max_exponent if scale.is_power_of_two else 1 / element.largest
        wanted = apply(
            Operation.MAX, functions.multiply(largest, share), 2.0 ** max(scale.min_exponent, FP32.min_exponent)
        )
        return decoded(encoded(wanted, scale), scale)

    scales = builder.computed(builder.map(scale_for, _largest_magnitudes(builder, blocks)))
    elements = builder.store(builder.map(functions.divide, blocks, scales), element).reshape(padded.shape)
    assert elements is not None
    stored_scales = builder.store(builder.reshape(scales, (*outer, count)), scale)
    return Matrices(elements.narrow(-1, 0, k), stored_scales)


def real_sums(builder: Builder, sums: Value, a: Quantized, b: Quantized, zeros: tuple[int, int], k: int) -> Value:
    """In the units of the factors before they were quantised. `zeros` has the code of 0 in A, and in B."""
    a_zero, b_zero = zeros
    if not sums.is_float:
        # Σ (a - a_zero)(b - b_zero) = Σ ab - a_zero Σ b - b_zero Σ a + k · a_zero · b_zero
        for zero, other_sums in ((a_zero, _as_columns(b.row_sums)), (b_zero, a.row_sums)):
            if zero and other_sums:
                weight = Value.uniform(-zero)
                sums = builder.map(lambda *terms: apply(Operation.INT_MULTIPLY_ADD, *terms), other_sums, weight, sums)
        if overlap := k * a_zero * b_zero:
            sums = builder.map(lambda x: apply(Operation.INT_MULTIPLY_ADD, x, 1, overlap % 2**INT32.bits), sums)
        sums = builder.map(lambda x: apply(Operation.TO_FLOAT, x), sums, is_float=True)
    for scales in (a.row_scales, _as_columns(b.row_scales)):
        if scales:
            sums = builder.map(functions.multiply, sums, scales)
    return sums


def _as_columns(per_row: Value | None) -> Value | None:
    """A row of B is a column of the product."""
    return None if per_row is None else per_row.move_axis(-1, -2)
