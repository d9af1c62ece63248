"""The bits of D = A·B + C."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.epilogue import Epilogue
from macgrid.spec.presets import find_arithmetic
from macgrid.spec.sparsity import Pattern

from . import fused, ieee
from .codes import Array, decode, encode, to_array
from .epilogue import apply, attach
from .flushing import flushed
from .operands import Operands, prepare
from .pieces import spans
from .sparse import Sparse, columns

_TILE_ROWS, _TILE_SIZE = 64, 1 << 15  # Results in progress that stay in the cache.
_OPERAND_SIZE = 1 << 17  # The elements of A, or of B, that are decoded at a time.


def matmul(
    a: ArrayLike | Sparse,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    arithmetic: Arithmetic | str,
    a_scale: ArrayLike | None = None,
    b_scale: ArrayLike | None = None,
    quantize: str | None = None,
    sparse: bool = False,
    epilogue: Epilogue | None = None,
) -> Array:
    """D = A·B + C, with the bits that every design of this arithmetic returns as `run.d`.

    Those of a sparse design come with `sparse`, or where A is a `Sparse`.
    """
    arithmetic = find_arithmetic(arithmetic)
    sparse = sparse or isinstance(a, Sparse)
    operands = prepare(a, b, c, arithmetic, quantize, a_scale=a_scale, b_scale=b_scale, sparse=sparse)
    operands = attach(operands, epilogue)
    return to_array(product(operands), operands.result)


def product(operands: Operands, progress: Callable[[float], None] = lambda _: None) -> Array:
    """The words of D. `progress` hears what share is done."""
    arithmetic, metadata = operands.arithmetic, operands.metadata
    (m, n), k = operands.c.shape, operands.a.shape[1]
    height = min(m, max(_TILE_ROWS, _TILE_SIZE // max(n, k))) if metadata is None else 1
    width = min(n, _TILE_SIZE // height, 4096)
    step = 4 * arithmetic.lanes  # Whole blocks of lanes, and whole sparse groups.
    depth = max(1, _OPERAND_SIZE // max(height, width) // step) * step
    d, done = np.array(operands.c, arithmetic.output.code_dtype, order="C"), 0
    for cols, span in itertools.product(spans(n, width), spans(k, depth)):
        b, b_scale = _b_values(operands, span, cols)
        for rows in spans(m, height):
            a = decode(operands.a[rows, span], arithmetic.a).T[:, :, None]
            a_scale = None if operands.a_scale is None else _scale_values(operands.a_scale[rows].T, span, arithmetic)
            picked = b
            if metadata is not None:  # Each row of A picks its own rows of B.
                pattern = Pattern.of(arithmetic)
                groups = slice(span.start // pattern.stored, span.stop // pattern.stored)
                picked = b[columns(metadata[rows, groups], pattern)[0]]
            sums = decode(d[rows, cols], arithmetic.output)
            a_scale = None if a_scale is None else a_scale[:, :, None]
            d[rows, cols] = _chain(arithmetic, a, picked, sums, a_scale, b_scale)
            progress(done / (d.size * k))
            done += sums.size * len(a)
    return d if operands.epilogue is None else _after(d, operands, operands.epilogue)


def _b_values(operands: Operands, span: slice, cols: slice) -> tuple[Array, Array | None]:
    """The values and scales of B that meet this span of A's columns, as [k, 1, column]."""
    arithmetic = operands.arithmetic
    if operands.metadata is None:
        words = operands.b[span, cols]
    else:
        words = operands.b[2 * span.start : 2 * span.stop, cols]
        words = np.pad(words, ((0, 2 * (span.stop - span.start) - len(words)), (0, 0)))
    scales = None if operands.b_scale is None else _scale_values(operands.b_scale[:, cols], span, arithmetic)[:, None]
    return decode(words, arithmetic.b)[:, None], scales


def _scale_values(words: Array, span: slice, arithmetic: Arithmetic) -> Array:
    assert arithmetic.scale is not None and arithmetic.scale_block is not None
    block = arithmetic.scale_block
    return decode(words[span.start // block : -(-span.stop // block)], arithmetic.scale)


def _after(sums: Array, operands: Operands, epilogue: Epilogue) -> Array:
    d = np.empty(sums.shape, operands.result.code_dtype)
    for cols in spans(sums.shape[1], _TILE_SIZE):
        own = epilogue
        if epilogue.multiplier and len(epilogue.multiplier) > 1:
            own = replace(epilogue, multiplier=epilogue.multiplier[cols])
        for rows in spans(len(sums), max(1, _TILE_SIZE // sums.shape[1])):
            d[rows, cols] = apply(sums[rows, cols], operands.arithmetic, own)
    return d


def dots(
    a: Array, b: Array, c: Array, arithmetic: Arithmetic, a_scale: Array | None = None, b_scale: Array | None = None
) -> Array:
    """The words of independent dot products, from words a[n, k], b[n, k], c[n] and scales [n, blocks]."""
    return _chain(arithmetic, *(None if x is None else x.T for x in _values(arithmetic, a, b, c, a_scale, b_scale)))


def _values(arithmetic: Arithmetic, *words: Array | None) -> list[Any]:
    formats = (arithmetic.a, arithmetic.b, arithmetic.output, arithmetic.scale, arithmetic.scale)
    return [None if x is None or fmt is None else decode(x, fmt) for x, fmt in zip(words, formats, strict=True)]


def _chain(arithmetic: Arithmetic, a: Any, b: Any, c: Any, a_scale: Any, b_scale: Any) -> Array:
    """The words of c + Σ a[k]·b[k], from values that broadcast together."""
    fmt = arithmetic.output
    if arithmetic.is_integer and not arithmetic.saturate and len(a) << arithmetic.a.bits + arithmetic.b.bits < 1 << 53:
        # No sum is then too large for float64, in any order, and BLAS is many times faster.
        total = np.einsum("k...,k...->...", a.astype(np.float64), b.astype(np.float64), optimize=True)
        return encode(c + total.astype(np.int64), fmt)
    if arithmetic.is_integer:
        for k in range(len(a)):
            c = c + a[k] * b[k]
            if arithmetic.saturate and (k + 1 == len(a) or (k + 1) % arithmetic.lanes == 0):
                c = np.clip(c, fmt.least, fmt.largest)
        return encode(c, fmt)
    with np.errstate(invalid="ignore", over="ignore"):  # Inf and NaN are results here, not accidents.
        a, b = flushed(a, arithmetic.a, arithmetic.flush_inputs), flushed(b, arithmetic.b, arithmetic.flush_inputs)
        if arithmetic.kind in ("ieee", "unfused"):
            return encode(ieee.accumulate(a, b, c, arithmetic), fmt)
        total = fused.accumulate(a, b, c, arithmetic, a_scale, b_scale)
        return encode(total, fmt, nan_is_ones=not arithmetic.has_ieee_results)
