"""Products of 8-bit integers with zero points, on a matrix unit of INT8.

Unsigned codes and their zero points are lowered by 128. Then, with zero points p and q,
Σ (a − p)(b − q) = Σ ab − p Σ (b − q) − q Σ a.
"""

from collections.abc import Sequence

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.chip_spec import ChipSpec

from ..builder import Unsupported
from ..constants import Quantizer
from ..encodings import INT8, INT32
from ..ops import Matrices, Product
from ..products import Products
from ..reductions import reduce
from ..values import Value
from ..views import View
from ..windows import Window
from .call import Call, Scaled, Tensor


def is_exact(spec: ChipSpec) -> bool:
    arithmetic = spec.arithmetic
    return arithmetic.a == arithmetic.b == INT8 and arithmetic.output == INT32


def lowering(tensor: Tensor) -> int:
    """What takes its type's values into those of INT8."""
    return int(INT8.least) if tensor.dtype == np.uint8 else 0


def signed_array(tensor: Tensor) -> Array:
    assert tensor.array is not None
    return np.asarray(tensor.array.astype(np.int16) + lowering(tensor), np.int8)


def signed_value(call: Call, tensor: Tensor) -> Value:
    if tensor.array is not None:
        return call.known(signed_array(tensor))
    if tensor.signed or not lowering(tensor):
        return tensor.signed or call.value(tensor)
    return call.compute("add", call.value(tensor), lowering(tensor), is_float=False)


def _less(call: Call, sums: Value, zero: Value, totals: Value) -> Value:
    if zero.expression == Value.uniform(0).expression:
        return sums
    return call.compute("sub", sums, call.compute("mul", zero, totals, is_float=False), is_float=False)


def _centred_totals(weights: Scaled, axes: tuple[int, ...]) -> Array:
    centred = signed_array(weights.codes).astype(np.int32) - signed_array(weights.zero)
    return np.asarray(centred.sum(axes, keepdims=True))


def multiply_codes(call: Call, a: Scaled, b: Scaled) -> Value:
    """a[..., m, k] · b[..., k, n], without their scales."""
    builder, (k, n) = call.builder, b.codes.shape[-2:]
    rows = builder.store(signed_value(call, a.codes), INT8)
    if b.codes.array is not None and len(b.codes.shape) == 2:
        source = builder.shared.literal(signed_array(b.codes).T)
        left = rows.reshape((rows.size // k, k))
        right = Products(builder, None).weights(source, Quantizer(INT8)).matrices
        assert left is not None
        shape = (*rows.shape[:-1], n)
    else:
        batch = np.broadcast_shapes(rows.shape[:-2], b.codes.shape[:-2])
        columns = builder.store(signed_value(call, b.codes).move_axis(-1, -2), INT8)
        left, right = rows.expand((*batch, *rows.shape[-2:])), Matrices(columns.expand((*batch, n, k)))
        shape = (*left.shape[:-1], n)
    target = View.new((*left.shape[:-1], n), INT32)
    builder.fixed_formats.add(target.buffer)
    builder.add(Product, target=target, a=Matrices(left), b=right)

    a_zero, b_zero = signed_value(call, a.zero), signed_value(call, b.zero)
    if b.codes.array is not None and b.zero.array is not None:
        b_totals = call.known(_centred_totals(b, (-2,)))
    else:
        b_totals = reduce(
            builder, call.compute("sub", signed_value(call, b.codes), b_zero, is_float=False), "sum", [-2]
        )
    sums = _less(call, builder.reshape(Value.of(target), shape), a_zero, b_totals)
    return _less(call, sums, b_zero, reduce(builder, Value.of(rows), "sum", [-1]))


def can_convolve(spec: ChipSpec, w: Scaled) -> bool:
    return spec.has_windows and w.codes.array is not None and w.zero.array is not None and len(w.codes.shape) <= 4


def planar(x: Value, weights: Array, axes: Sequence[Window]) -> tuple[Value, Array, list[Window]]:
    """With the channels last, and with two axes of places even if there was one."""
    pixels, taps = x.move_axis(1, -1), np.moveaxis(weights, 1, -1)
    if len(axes) == 2:
        return pixels, taps, list(axes)
    return pixels.expand((1, *pixels.shape)).move_axis(0, 1), taps[:, None], [Window(1, 1), *axes]


def convolve_codes(call: Call, x: Scaled, w: Scaled, axes: Sequence[Window]) -> Value:
    """Likewise. Padding holds the zero point, so one that is not known takes a padded copy."""
    builder, products = call.builder, Products(call.builder, None)
    if not can_convolve(builder.spec, w):
        raise Unsupported("with int8, its weights must be constants with one or two axes of places")
    images, x_zero = signed_value(call, x.codes), builder.reshape(signed_value(call, x.zero), ())
    if x.zero.array is None:
        for axis, window in enumerate(axes, 2):
            images = builder.pad(images, axis, window.before, window.reach - window.before - images.shape[axis], x_zero)
        axes = [window._replace(before=0) for window in axes]
    fill = 0 if x.zero.array is None else signed_array(x.zero).item()
    images, taps, axes = planar(images, signed_array(w.codes), axes)
    pixels = products.pixels(images, INT8)

    def convolved(weights: Array) -> Value:
        patches = products.patches(axes, pixels.shape[-1], weights.shape)
        filters = products.filters(builder.shared.literal(weights), patches, Quantizer(INT8)).matrices
        return Value.of(products.convolve(pixels, filters, patches, None, fill=fill))

    totals = _centred_totals(w, tuple(range(1, len(w.codes.shape)))).ravel()
    sums = _less(call, convolved(taps), x_zero, call.known(totals))
    sums = _less(call, sums, call.known(signed_array(w.zero).ravel()), convolved(np.ones_like(taps)))
    return builder.reshape(sums.move_axis(-1, 1), call.shape)
