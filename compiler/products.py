"""Matrix products, and attention where two of them meet through a softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from macgrid.spec.commands import STREAMS
from macgrid.spec.formats import Format

from . import functions
from .allocation import least_staging, tile_budget
from .builder import Builder, constant_source
from .constants import PerRow, Quantizer, Source, Weights
from .encodings import BYTE, FP32, INT8, INT32
from .ops import Attention, Convolution, Matrices, Product, Requantizing
from .quantization import Quantized, is_quantized, native_quantizer, quantize, real_sums
from .values import Value
from .views import Buffer, Shape, View, even_spans, inverse
from .windows import Patches, Window, spread

_MOST_MASKS = STREAMS - 3


class Products:
    """`stored_weights` says how constant matrices are stored, if not as the arithmetic takes them.

    With `wide_sums`, even large results are not rounded to BF16.
    """

    def __init__(self, builder: Builder, stored_weights: Quantizer | None, *, wide_sums: bool = False) -> None:
        self._wide_sums = wide_sums
        self.builder = builder
        self.spec = builder.spec
        self.stored_weights = stored_weights
        self._factors: dict[Buffer, tuple[Value, Value]] = {}  # Of each result that could be attention's scores.
        self.convolutions: dict[Value, tuple[Value, Value, Value | None, Sequence[Window]]] = {}
        """What each was made from."""
        self.keeps_origins = False
        self.origins: dict[Buffer, tuple[Value, Value, Value | None]] = {}
        """While it `keeps_origins`, each product is a buffer. These are its two factors and any bias."""

    @property
    def takes_bias(self) -> bool:
        """Whether the matrix unit can add a bias of floats."""
        return self.spec.arithmetic.output == FP32 and not is_quantized(self.spec)

    @property
    def factor_format(self) -> Format:
        """In which a tensor loses nothing that a product would keep, if it is only ever multiplied."""
        return FP32 if is_quantized(self.spec) else self.spec.arithmetic.a

    def multiply(self, a: Value, b: Value, bias: Value | None = None) -> Value:
        """a[..., m, k] · b[..., n, k] + bias, where the leading axes broadcast."""
        builder = self.builder
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        (m, k), n = a.shape[-2:], b.shape[-2]
        shape = (*batch, m, n)
        if not k or not math.prod(shape):
            result = Value.uniform(0.0, shape)
        elif (attention := self._attention(a, b.expand((*batch, n, k)))) is not None:
            result = attention
        else:
            if bias and self.takes_bias and bias.shape[-1:] == (n,) and bias.size == n:
                return self._product(a, b, batch, builder.store(builder.reshape(bias, (n,))))
            result = self._product(a, b, batch, None)
        return result if bias is None else builder.map(functions.fused_add, result, bias)

    def _product(self, a: Value, b: Value, batch: Shape, bias: View | None) -> Value:
        builder, spec = self.builder, self.spec
        (m, k), n = a.shape[-2:], b.shape[-2]
        shape = (*batch, m, n)
        factors = a.expand((*batch, m, k)), b.expand((*batch, n, k))
        if not any(b.varies_along(axis) for axis in range(len(b.shape) - 2)):  # One product, with more rows.
            a = builder.reshape(factors[0], (math.prod(batch) * m, k))
            b = b.viewed((n, k), lambda leaf: leaf.at([0] * len(leaf.shape[:-2])))
            batch = ()

        quantizers = {side: native_quantizer(spec, side, k) for side in "ab"}
        left = self._factor(a, "a", quantizers["a"])
        source = None if batch else constant_source(b)
        right = self.weights(source, quantizers["b"]) if source else self._factor(b, "b", quantizers["b"])

        target = self._target((*batch, a.shape[-2], n))
        builder.add(Product, target=target, a=_over(left.matrices, batch), b=_over(right.matrices, batch), bias=bias)
        if bias is None and source is None:
            self._factors[target.buffer] = factors
        zeros = quantizers["a"].zero, quantizers["b"].zero
        result = real_sums(builder, Value.of(target), left, right, zeros, k)
        if self.keeps_origins:
            stored = result.view or builder.store(result)
            self.origins[stored.buffer] = (*factors, bias and Value.of(bias))
            result = Value.of(stored)
        return builder.reshape(result, shape)

    def _target(self, shape: Shape, fmt: Format | None = None) -> View:
        arithmetic = self.spec.arithmetic
        if arithmetic.output == FP32:
            return View.new(shape, FP32 if self._wide_sums else self.builder.float_format(math.prod(shape)))
        target = View.new(shape, fmt or arithmetic.output)
        self.builder.fixed_formats.add(target.buffer)
        return target

    def patches(self, axes: Sequence[Window], channels: int, weights: Shape) -> Patches:
        """For weights of [filter, y, x, channel of its group]."""
        y, x = axes
        return Patches(y, x, channels, weights[0], channels // weights[-1], self.spec.core.tile_k, self.spec.core.cols)

    def pixels(self, images: Value, fmt: Format) -> View:
        """In row-major order, and without a copy if they lie so already."""
        view = images.view
        if view is None or view.format != fmt or not view.is_dense:
            return self.builder.store(images, fmt)
        self.builder.fixed_formats.add(view.buffer)
        return view

    def filters(self, source: Source, patches: Patches, native: Quantizer) -> Quantized:
        rows = Source.derived((patches.filters, patches.k), spread, source, patches)
        most = self._most_k(patches.y.count * patches.x.count)
        room = tile_budget(least_staging(self.spec)) // self.spec.arithmetic.a.stored_bytes(1)
        return self._weights(Weights(rows, self.stored_weights or native, tuple(patches.panels(most, room))))

    def convolve(
        self,
        images: View,
        filters: Matrices,
        patches: Patches,
        bias: View | None,
        requantizing: Requantizing | None = None,
        *,
        fill: int,
    ) -> View:
        shape = (images.shape[0], patches.y.count, patches.x.count, patches.filters)
        target = self._target(shape, INT8 if requantizing else None)
        fields = {"patches": patches, "fill": fill, "bias": bias, "requantizing": requantizing}
        self.builder.add(Convolution, target=target, a=Matrices(images), b=filters, **fields)
        return target

    def requantized(self, a: View, b: Source, bias: View, requantizing: Requantizing) -> View:
        """Of INT8 matrices, on a chip that requantises."""
        weights = self.weights(b, Quantizer(INT8), rows=a.shape[0]).matrices
        target = self._target((a.shape[0], b.shape[0]), INT8)
        self.builder.add(Product, target=target, a=Matrices(a), b=weights, bias=bias, requantizing=requantizing)
        return target

    def weights(self, source: Source, native: Quantizer, rows: int = 1) -> Quantized:
        """Laid out for products with at least so many rows."""
        quantizer = self.stored_weights or native
        spans = even_spans(source.shape[1], self._most_k(rows), max(self.spec.core.tile_k, quantizer.group))
        return self._weights(Weights(source, quantizer, tuple(spans)))

    def _most_k(self, rows: int) -> int:
        """A panel is as deep as it can be while a piece of it is wide enough to hide the core's latency."""
        spec, core = self.spec, self.spec.core
        wide_enough = core.cols + core.latency * core.cols // max(rows, core.cols)
        width = wide_enough if rows >= core.latency else wide_enough + core.cols
        return tile_budget(least_staging(spec)) // spec.arithmetic.b.stored_bytes(width)

    def _weights(self, weights: Weights) -> Quantized:
        shared, quantizer, source = self.builder.shared, weights.quantizer, weights.source
        n = source.shape[0]

        def per_row(fmt: Format) -> Value:
            return Value.of(View(shared.constant(PerRow(weights), n, fmt), (n, 1), (1, 1)))

        octets = View(shared.constant(weights, weights.size, BYTE), (weights.size,), (1,))
        row_scales = per_row(FP32) if quantizer.reach else None
        return Quantized(Matrices(octets), row_scales, per_row(INT32))

    def _factor(self, value: Value, side: str, quantizer: Quantizer) -> Quantized:
        if is_quantized(self.spec):
            return quantize(self.builder, value, quantizer)
        return Quantized(Matrices(self._operand(value, side)))

    def _operand(self, value: Value, side: str) -> View:
        """In a format and a layout that the matrix unit reads, and without a copy if it is so already."""
        builder = self.builder
        formats = list(self.spec.stored_formats(side).values())
        readable = [fmt for fmt in formats if not fmt.is_integer]
        view = value.view
        may_transpose = side == "b" and self.spec.transposes
        is_in_rows = view and (view.strides[-1] == 1 or (may_transpose and view.strides[-2] == 1))
        if view and is_in_rows and view.format in readable:
            builder.fixed_formats.add(view.buffer)
            return view
        if view and is_in_rows and view.buffer in builder.origins:  # Computing it again costs no more than a copy.
            return view._replace(buffer=builder.store(builder.origins[view.buffer], formats[0]).buffer)

        distinct_batch = value.compact().shape[:-2]
        distinct = value.tile([range(size) for size in distinct_batch + value.shape[-2:]])
        largest = distinct.largest_leaf
        order = list(range(len(value.shape)))
        if may_transpose and largest and largest.strides[-2] == 1 and largest.strides[-1] > 1:
            order[-2], order[-1] = order[-1], order[-2]  # The matrix unit reads B transposed too.
        return builder.store(distinct.permute(order), formats[0]).permute(order).expand(value.shape)

    def _attention(self, weights: Value, v_transposed: Value) -> Value | None:
        """If the weights are a softmax of some elementwise function of a product."""
        builder, arithmetic, logits = self.builder, self.spec.arithmetic, weights.logits
        can_fuse = self.spec.transposes and not is_quantized(self.spec)
        if logits is None or not can_fuse or weights.shape[:-2] != v_transposed.shape[:-2]:
            return None
        scores = next((leaf for leaf in logits.leaves if leaf.buffer in self._factors and leaf.is_whole), None)
        if scores is None or len(logits.leaves) > 1 + _MOST_MASKS or scores.shape != logits.shape:
            return None
        q, k = self._factors[scores.buffer]
        *batch, queries, keys = logits.shape
        if (q.shape[-2], k.shape[-2]) != (queries, keys) or not self._has_room(q.shape[-1], v_transposed.shape[-2]):
            return None

        batch = batch or [1]
        q, k, v = (builder.reshape(x, (*batch, *x.shape[-2:])) for x in (q, k, v_transposed.move_axis(-1, -2)))
        (k_group, k_shared), (v_group, v_shared) = self._shared_heads(k), self._shared_heads(v)
        group = k_group if k_group == v_group else 1
        if group > 1:
            k, v = k_shared, v_shared
        heads = (*batch[:-1], batch[-1] // group)

        def by_group(value: Value) -> Value:
            return builder.reshape(value, (*heads, group, *value.shape[-2:])).move_axis(-3, -2)

        # Heads lie side by side in each query's row, as the product after attention nearly always takes them.
        order = [*range(len(heads) - 1), len(heads), len(heads) - 1, len(heads) + 1, len(heads) + 2]
        shape = (*heads, queries, group, v.shape[-1])
        target = View.new([shape[axis] for axis in order], FP32).permute(inverse(order))
        logits = Value.combined(lambda _, logit: logit, [Value.of(scores), logits], is_float=True)
        builder.add(
            Attention,
            target=target,
            q=builder.store(by_group(q), arithmetic.a),
            k=self._operand(k, "b"),
            v=self._operand(v.move_axis(-1, -2), "b").permute([*range(len(heads)), -1, -2]),
            logits=self._with_masks_in_rows(by_group(logits)),
        )
        result = Value.of(target).move_axis(-2, -3)
        return builder.reshape(result, (*weights.shape[:-1], v.shape[-1]))

    def _with_masks_in_rows(self, logits: Value) -> Value:
        masks = self.builder.along_rows(replace(logits, leaves=logits.leaves[1:])).leaves
        return replace(logits, leaves=(logits.leaves[0], *masks))

    def _has_room(self, *head_sizes: int) -> bool:
        """Whether the SRAM holds a tile of keys and of values, for each of a few tiles of queries."""
        spec = self.spec
        keys = max(spec.core.cols, spec.core.tile_k, spec.lanes)
        fits_accumulator = max(head_sizes) <= spec.most_tiles(1) * spec.core.cols
        return fits_accumulator and FP32.stored_bytes(keys * sum(head_sizes)) <= tile_budget(least_staging(spec))

    def _shared_heads(self, value: Value) -> tuple[int, Value]:
        """How many neighbouring heads of [..., head, key, column] are the same, and the value with one of each."""
        *outer, heads, keys, columns = value.shape
        if not value.varies_along(-3):
            return heads, value.narrow(-3, 0, 1)
        view = value.view
        origin = self.builder.origins.get(view.buffer) if view and view.is_whole else None
        if origin is None or len(origin.shape) < 3 or origin.shape[-2:] != (keys, columns) or origin.varies_along(-3):
            return 1, value
        group = origin.shape[-3]
        if heads % group:
            return 1, value
        return group, self.builder.reshape(origin.narrow(-3, 0, 1), (*outer, heads // group, keys, columns))


def _over(matrices: Matrices, batch: Shape) -> Matrices:
    """With a matrix for every index of the batch."""
    return matrices if matrices.weights else matrices.changed(lambda view: view.expand((*batch, *view.shape[-2:])))
