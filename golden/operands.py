"""From the operands that a user gives to the words that the hardware takes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.epilogue import Epilogue
from macgrid.spec.errors import MacgridError, one_of, warn
from macgrid.spec.formats import Format
from macgrid.spec.sparsity import Pattern

from .arrays import (
    float_words,
    holds_floats,
    is_native,
    matrix,
    numbers,
    require_finite,
    require_fit,
    rounded_words,
    widen,
)
from .codes import Array, decode, encode, round_to_grid, to_array
from .pieces import compact, pieces, piecewise
from .quantize import block_values, float_addends, scale_for_blocks, scale_to_range, to_blocks, to_integers
from .scales import Lines, Units
from .sparse import Sparse, compress, expand, find_metadata

MAX_ELEMENTS = 1 << 28
QUANTIZERS = ("channel", "tensor", "floor", "ceil")


@dataclass(frozen=True)
class Operands:
    """The words of A [M, K], B [K, N] and C [M, N], and of any block scales. `units` turn D into real units.

    With `metadata`, `a` holds only the stored half of a 2:4 sparse A.
    """

    arithmetic: Arithmetic
    a: Array
    b: Array
    c: Array
    a_scale: Array | None = None
    b_scale: Array | None = None
    units: Units | None = None
    metadata: Array | None = None
    quantized: bool = False
    epilogue: Epilogue | None = None
    transposed: tuple[bool, bool] = (False, False)
    """Whether A, and B, was given as a view of a matrix that is stored the other way round."""

    @property
    def result(self) -> Format:
        """The format of D."""
        return self.arithmetic.output if self.epilogue is None else self.epilogue.result(self.arithmetic)

    @property
    def mnk(self) -> tuple[int, int, int]:
        return self.a.shape[0], self.b.shape[1], self.b.shape[0]

    @property
    def unit(self) -> Array | None:
        """The real value of a 1 in D, as a matrix that broadcasts to it."""
        if self.units is None:
            return None
        unit = self.units.to_real(np.ones(()), slice(None), slice(None))
        return unit[:1, :1] if (unit == unit[0, 0]).all() else unit

    def values(self, words: Array) -> Array:
        """The words of D in real units."""
        if self.units is None:
            return to_array(words, self.result)
        values, overflowed = np.empty(words.shape), 0
        for rows, cols in pieces(words.shape):
            d = decode(words[rows, cols], self.result)
            values[rows, cols] = self.units.to_real(d, rows, cols)
            overflowed += int(np.count_nonzero(np.isfinite(d) & np.isinf(values[rows, cols])))
        if overflowed:
            warn(f"{overflowed:,} of the results overflow float64 in real units, and became Inf")
        return values


def prepare(
    a: ArrayLike | Sparse,
    b: ArrayLike,
    c: ArrayLike | None,
    arithmetic: Arithmetic,
    quantize: str | None = None,
    *,
    a_scale: ArrayLike | None = None,
    b_scale: ArrayLike | None = None,
    sparse: bool = False,
) -> Operands:
    """Check the operands, and round, quantise and compress them as the arithmetic needs."""
    if quantize is not None:
        quantize = one_of("quantize", quantize, QUANTIZERS)
        microscaled = arithmetic.scale is not None and arithmetic.scale.is_power_of_two
        if (arithmetic.is_integer or arithmetic.scale or arithmetic.is_narrow_float) and not (
            microscaled if quantize in ("floor", "ceil") else arithmetic.scale is None
        ):
            raise MacgridError(f"{arithmetic.name} is not quantised by {quantize!r}; leave quantize out")
    pattern, b, c = Pattern.of(arithmetic), matrix("B", b), numbers("C", 0 if c is None else c)
    if isinstance(a, Sparse) and not sparse:
        raise MacgridError("A is packed as 2:4, which needs a design with top='mma' and sparse=True")
    dense = expand(a, pattern, len(b)) if isinstance(a, Sparse) else matrix("A", a)
    shape = _result_shape(dense, b, c)

    if arithmetic.scale is not None:
        if sparse:
            raise MacgridError(f"{arithmetic.name} has block scales, and cannot be sparse")
        operands = _block_scaled(dense, b, c, arithmetic, a_scale, b_scale, quantize == "ceil")
    elif a_scale is not None or b_scale is not None:
        raise MacgridError(f"{arithmetic.name} takes no block scales; leave them out, or choose one that does")
    elif arithmetic.is_integer:
        operands = _integer(dense, b, np.broadcast_to(c, shape), arithmetic, quantize == "tensor")
    elif quantize is not None and arithmetic.is_narrow_float:
        operands = _in_range(dense, b, np.broadcast_to(c, shape), arithmetic, quantize == "tensor")
    else:
        a_words, b_words = float_words("A", dense, arithmetic.a), float_words("B", b, arithmetic.b)
        operands = Operands(arithmetic, a_words, b_words, float_words("C", compact(c), arithmetic.output))
    a_turned, b_turned = (min(x.shape) > 1 and 0 < abs(x.strides[0]) < abs(x.strides[1]) for x in (dense, b))
    operands = replace(operands, c=np.broadcast_to(operands.c, shape), transposed=(a_turned, b_turned))
    if not sparse:
        return operands

    metadata = a.metadata if isinstance(a, Sparse) else find_metadata(dense, pattern)
    if arithmetic.is_integer and operands.a[widen(dense) == 0].any():
        raise MacgridError(f"{arithmetic.a.name} needs a zero point for negative values, so A would not stay sparse")
    return replace(operands, a=compress(operands.a, metadata, pattern), metadata=metadata)


def check_size(m: int, n: int, k: int) -> None:
    if max(m, n, k) > MAX_DIMENSION or max(m * k, k * n, m * n) > MAX_ELEMENTS:
        raise MacgridError(
            f"M, N, K = {m:,}, {n:,}, {k:,} is too large: the limits are {MAX_DIMENSION:,} a side "
            f"and {MAX_ELEMENTS:,} elements a matrix; split the product"
        )


def _result_shape(a: Array, b: Array, c: Array) -> tuple[int, int]:
    (m, k), (b_rows, n) = a.shape, b.shape
    if k != b_rows:
        hint = "; transpose B?" if k == n else "; transpose A?" if m == b_rows else ""
        raise MacgridError(f"A is {m}x{k} and B is {b_rows}x{n}, but A's columns must match B's rows{hint}")
    if c.ndim > 2 or any(have not in (1, want) for have, want in zip(c.shape[::-1], (n, m), strict=False)):
        raise MacgridError(f"C has shape {c.shape}, but A·B is {m}x{n}; give that shape, or one row of {n}")
    check_size(m, n, k)
    return m, n


def _integer(a: Array, b: Array, c: Array, arithmetic: Arithmetic, per_tensor: bool) -> Operands:
    for name, values, fmt in (("A", a, arithmetic.a), ("B", b, arithmetic.b)):
        if holds_floats(values):
            require_finite(name, values)
        else:
            require_fit(name, widen(values), fmt)
    require_finite("C", c)
    if holds_floats(a) or holds_floats(b):
        rows, cols = Lines("A", a), Lines("B", b.T)
        a, b, c = to_integers(rows, cols, c, arithmetic, per_tensor)
        return Operands(arithmetic, a, b.T, c, units=Units.of(rows, cols), quantized=True)
    addends = widen(compact(c))
    if holds_floats(addends) and any((addends[piece] % 1).any() for piece in pieces(addends.shape)):
        raise MacgridError("C has fractions, but A and B are integers; round C, or give A and B as floats")
    require_fit("C", addends, arithmetic.output)
    a, b = _integer_words(a, arithmetic.a), _integer_words(b, arithmetic.b)
    return Operands(arithmetic, a, b, _integer_words(addends, arithmetic.output))


def _integer_words(values: Array, fmt: Format) -> Array:
    return piecewise(values.shape, fmt.code_dtype, lambda rows, cols: encode(widen(values[rows, cols]), fmt))


def _in_range(a: Array, b: Array, c: Array, arithmetic: Arithmetic, per_tensor: bool) -> Operands:
    rows, cols = Lines("A", a), Lines("B", b.T)
    scale_to_range(rows, cols, c, arithmetic, per_tensor)

    def words(lines: Lines, fmt: Format) -> Array:
        if lines.exponent.any():
            return rounded_words(lines.name, lines.values.shape, lines.scaled, fmt)
        return float_words(lines.name, lines.values, fmt)

    a, b, units = words(rows, arithmetic.a), words(cols, arithmetic.b).T, Units.of(rows, cols)
    return Operands(arithmetic, a, b, float_addends(c, units, arithmetic.output), units=units, quantized=True)


def _block_scaled(
    a: Array,
    b: Array,
    c: Array,
    arithmetic: Arithmetic,
    a_scale: ArrayLike | None,
    b_scale: ArrayLike | None,
    ceil: bool,
) -> Operands:
    scale, block = arithmetic.scale, arithmetic.scale_block
    assert scale is not None and block is not None
    encoded: dict[str, tuple[Array, Array]] = {}  # Each side's words and scales, a line to a row.
    sides = (("A", a, a_scale, arithmetic.a, 1), ("B", b, b_scale, arithmetic.b, 0))
    for name, values, scales, fmt, axis in sides:
        if scales is None and holds_floats(values) and not is_native(values, fmt):
            require_finite(name, values)
            continue
        shape = tuple(-(-size // block) if at == axis else size for at, size in enumerate(values.shape))
        scales = _scale_words(f"{name.lower()}_scale", np.ones(shape) if scales is None else scales, scale, shape)
        encoded[name] = float_words(name, values, fmt).swapaxes(axis, 1), scales.swapaxes(axis, 1)

    units, quantized = None, len(encoded) < len(sides)
    addends = np.broadcast_to(c, (len(a), b.shape[1]))
    if quantized:
        rows, cols = (
            Lines(name, block_values(*encoded[name], fmt, scale, block), movable=False)
            if name in encoded
            else Lines(name, values.swapaxes(axis, 1))
            for name, values, _, fmt, axis in sides
        )
        scale_for_blocks(rows, cols, addends, arithmetic)
        for lines, fmt in ((rows, arithmetic.a), (cols, arithmetic.b)):
            if lines.movable:
                encoded[lines.name] = to_blocks(lines, fmt, scale, block, ceil)
        if rows.scale_bits.any() or cols.scale_bits.any():
            units = Units.of(rows, cols)
    if units is None:
        c = float_words("C", compact(c), arithmetic.output)
    else:
        c = float_addends(addends, units, arithmetic.output)
    (a, a_scales), (b, b_scales) = encoded["A"], encoded["B"]
    return Operands(arithmetic, a, b.T, c, a_scales, b_scales.T, units, quantized=quantized)


def _scale_words(name: str, given: ArrayLike, fmt: Format, shape: tuple[int, ...]) -> Array:
    scales = numbers(name, given)
    if scales.shape != shape:
        raise MacgridError(f"{name} has shape {scales.shape}, and needs {shape}: one scale per block along K")
    if is_native(scales, fmt):
        return float_words(name, scales, fmt)
    if scales.dtype == np.uint8:
        raise MacgridError(
            f"{name} is uint8, which could be values or raw bytes; give floats, or view it as {fmt.dtype}"
        )
    wide = widen(scales).astype(np.float64)
    words = encode(round_to_grid(wide, fmt), fmt)
    if (wrong := ((decode(words, fmt) != wide) & ~np.isnan(wide)) | (wide < 0)).any():
        raise MacgridError(f"{name} holds {wide[wrong][0]:g}, which is no {fmt.name} scale")
    return words
