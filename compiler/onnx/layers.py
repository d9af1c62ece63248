"""Operators that hold products or windows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from macgrid.golden.codes import Array

from ..builder import Unsupported
from ..convolutions import convolve
from ..encodings import INT32
from ..exact import has_exact_floats
from ..pools import pool
from ..reductions import mean, reduce
from ..transposed import convolve_transposed
from ..values import Value
from ..views import Shape
from ..windows import Window
from . import exact_bytes, exact_floats
from .call import Call, Scaled, Tensor, check, translates
from .quantized import dequantized, is_zero, scaled


def _sums(call: Call, a: Scaled, b: Scaled, axes: Sequence[Window] = ()) -> Value:
    """Of a convolution, or without `axes` of a product."""
    spec = call.builder.spec
    if has_exact_floats(spec):
        return exact_floats.convolve_codes(call, a, b, axes) if axes else exact_floats.multiply_codes(call, a, b)
    if exact_bytes.is_exact(spec):
        return exact_bytes.convolve_codes(call, a, b, axes) if axes else exact_bytes.multiply_codes(call, a, b)
    raise Unsupported(
        f"{spec.arithmetic.name} cannot multiply bytes exactly; choose an arithmetic such as int8 or bf16"
    )


def _transposed(call: Call, x: Tensor) -> Tensor:
    """Its last two axes, and those of any codes."""
    if len(x.shape) < 2:
        return x
    *batch, rows, columns = range(len(x.shape))
    transpose = partial(call.apply, "Transpose", perm=[*batch, columns, rows])
    return replace(transpose(x), scaled=x.scaled and Scaled(*map(transpose, x.scaled)))


def _has_codes(call: Call, x: Tensor, summed_axes: Sequence[int]) -> bool:
    """Whether it was dequantised from bytes, with one scale along the axes that a product sums over."""
    spec = call.builder.spec
    if x.scaled is None or len(x.shape) < 2 or not (has_exact_floats(spec) or exact_bytes.is_exact(spec)):
        return False
    codes, *settings = x.scaled
    is_uniform = all(each.shape[axis] == 1 for each in settings for axis in summed_axes)
    return is_uniform and not codes.is_float and codes.dtype.itemsize == 1


def _real_sums(call: Call, sums: Value, scale: Tensor, bias: Tensor | None) -> Tensor:
    """A bias with the sums' own scale is added to them as an integer."""
    if bias and bias.scaled and is_zero(bias.scaled.zero) and _is_same(bias.scaled.scale, scale):
        sums, bias = call.compute("add", sums, call.value(bias.scaled.codes), is_float=False), None
    codes = Tensor(sums.shape, np.dtype(np.int32), value=sums)
    real = dequantized(call, scaled(call, codes, scale, None, -1))
    return call.apply("Add", real, bias) if bias else real


def _is_same(one: Tensor, other: Tensor) -> bool:
    return one.array is not None and other.array is not None and np.allclose(one.array, other.array, 1e-6, 0)


def _multiply(call: Call, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Value | Tensor:
    if a.scaled and b.scaled and _has_codes(call, a, [-1]) and _has_codes(call, b, [-2]):
        scale = call.apply("Mul", a.scaled.scale, b.scaled.scale)
        return _real_sums(call, _sums(call, a.scaled, b.scaled), scale, bias)
    if not call.is_float:
        raise Unsupported("it multiplies wide integers; MatMulInteger takes bytes")
    left, right = call.value(a), call.value(b)
    rows = call.builder.reshape(left, (1,) * (2 - len(a.shape)) + a.shape)
    columns = right.move_axis(-1, -2) if len(b.shape) > 1 else call.builder.reshape(right, (1, *b.shape))
    return call.products.multiply(rows, columns, call.value(bias) if bias else None)


@translates("MatMul")
def _matmul(call: Call, x: Tensor, b: Tensor) -> Value | Tensor:
    return _multiply(call, x, b)


@translates("Gemm")
def _gemm(
    call: Call, x: Tensor, b: Tensor, alpha: float, beta: float, transa: int, transb: int, c: Tensor | None = None
) -> Value | Tensor:
    x, b = (_transposed(call, each) if flag else each for each, flag in ((x, transa), (b, transb)))
    check(x.shape[-1] == b.shape[0], "the matrices do not fit each other")
    if c and beta != 1:
        c = call.apply("Mul", c, Tensor.of(beta, c.dtype)) if beta else None
    if alpha == 1:
        return _multiply(call, x, b, c)
    product = _multiply(call, x, b)
    result = call.compute("mul", product if isinstance(product, Value) else call.value(product), alpha)
    return call.compute("add", result, call.value(c)) if c else result


@translates("MatMulInteger")
def _matmul_codes(
    call: Call, x: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Value:
    x = call.reshaped(x, (1,) * (2 - len(x.shape)) + x.shape)
    b = call.reshaped(b, b.shape + (1,) * (2 - len(b.shape)))
    return _sums(call, scaled(call, x, None, a_zero_point, -2), scaled(call, b, None, b_zero_point, -1))


@translates("Einsum")
def _einsum(call: Call, equation: str) -> Value:
    """Pair by pair, from the left. Each axis that an ellipsis stands for gets a digit as its label."""
    builder = call.builder
    left, has_arrow, wanted = equation.replace(" ", "").partition("->")
    terms, ellipsis = [], ""
    for term, tensor in zip(left.split(","), call.inputs, strict=True):
        digits = "9876543210"[10 - len(tensor.shape) + len(term.replace("...", "")) :]
        ellipsis = max(ellipsis, digits, key=len)
        terms.append(term.replace("...", digits))
    if not has_arrow:
        wanted = "..." + "".join(sorted(each for each, count in Counter(left).items() if count == 1 and each.isalpha()))
    wanted = wanted.replace("...", ellipsis)
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("it takes a diagonal")
    if len(terms) > 1 and not call.is_float:
        raise Unsupported("it multiplies wide integers")

    def arranged(value: Value, labels: str, order: str) -> Value:
        """Summed over the labels that are not in the order."""
        summed = reduce(builder, value, "sum", [axis for axis, each in enumerate(labels) if each not in order])
        return summed.permute([labels.index(each) for each in order])

    def as_matrices(value: Value, batch: str, sums: str) -> Value:
        sizes = value.shape[len(batch) :]
        k_start = len(sizes) - len(sums)
        return builder.reshape(
            value, (*value.shape[: len(batch)], math.prod(sizes[:k_start]), math.prod(sizes[k_start:]))
        )

    result, labels = call.value(call.inputs[0]), terms[0]
    for number, (tensor, term) in enumerate(zip(call.inputs[1:], terms[1:], strict=True), 2):
        needed = wanted + "".join(terms[number:])
        batch = "".join(each for each in labels if each in term and each in needed)
        sums = "".join(each for each in labels if each in term and each not in needed)
        rows = "".join(each for each in labels if each not in term and each in needed)
        columns = "".join(each for each in term if each not in labels and each in needed)
        a, b = arranged(result, labels, batch + rows + sums), arranged(call.value(tensor), term, batch + columns + sums)
        product = call.products.multiply(as_matrices(a, batch, sums), as_matrices(b, batch, sums))
        own_sizes = a.shape[len(batch) :][: len(rows)] + b.shape[len(batch) :][: len(columns)]
        result, labels = builder.reshape(product, product.shape[:-2] + own_sizes), batch + rows + columns
    return arranged(result, labels, wanted)


def windows(call: Call, sizes: Sequence[int]) -> list[Window]:
    """Of the node's attributes. Inference has counted the windows, so only the padding before them matters."""
    attributes, ones = call.arguments, [1] * len(sizes)
    strides, dilations = attributes.get("strides", ones), attributes.get("dilations", ones)
    check(min(*sizes, *strides, *dilations) > 0, "its window has a size, a stride or a dilation below 1")
    settings = zip(call.shape[2:], sizes, strides, attributes.get("pads", [0] * len(sizes)), dilations, strict=False)
    axes = [Window(*each) for each in settings]
    is_same = attributes["auto_pad"].startswith("SAME")
    if is_same or "output_shape" in attributes:
        extras = attributes.get("output_padding", [0] * len(axes))
        for number, (axis, size) in enumerate(zip(axes, call.inputs[0].shape[2:], strict=True)):
            total = axis.reach - size
            if call.name == "ConvTranspose":  # Its windows lie on its result.
                total = axis._replace(count=size).reach + extras[number] - axis.count
            has_more_before = attributes["auto_pad"] != "SAME_UPPER"
            axes[number] = axis._replace(before=(max(0, total) + has_more_before) // 2)
    return axes


def check_channels(x: Tensor, w: Tensor, b: Tensor | None, group: int) -> None:
    check(group > 0 and x.shape[1] == w.shape[1] * group and w.shape[0] % group == 0, "the channels do not fit")
    check(b is None or b.shape == w.shape[:1], "the bias does not fit")


def _per_channel(call: Call, tensor: Tensor, shape: Shape) -> Tensor:
    """To broadcast along the second axis of this shape."""
    return call.reshaped(tensor, (1, math.prod(tensor.shape), *[1] * (len(shape) - 2)))


@translates("Conv")
def _convolution(call: Call, x: Tensor, w: Tensor, group: int, b: Tensor | None = None) -> Value | Tensor:
    check_channels(x, w, b, group)
    spec, axes, all_axes = call.builder.spec, windows(call, w.shape[2:]), range(len(x.shape))
    is_quantized = _has_codes(call, x, all_axes) and _has_codes(call, w, all_axes[1:])
    can_be_exact = w.scaled and (has_exact_floats(spec) or exact_bytes.can_convolve(spec, w.scaled))
    if not (x.scaled and w.scaled and is_quantized and can_be_exact):
        return convolve(call.products, call.value(x), call.value(w), call.value(b) if b else None, axes)
    scale = _per_channel(call, call.apply("Mul", x.scaled.scale, w.scaled.scale), x.shape)
    if b:
        codes = b.scaled and Scaled(*(_per_channel(call, each, x.shape) for each in b.scaled))
        b = replace(_per_channel(call, b, x.shape), scaled=codes)
    return _real_sums(call, _sums(call, x.scaled, w.scaled, axes), scale, b)


@translates("ConvInteger")
def _convolution_of_codes(
    call: Call, x: Tensor, w: Tensor, group: int, x_zero_point: Tensor | None = None, w_zero_point: Tensor | None = None
) -> Value:
    check_channels(x, w, None, group)
    images, filters = scaled(call, x, None, x_zero_point, 1), scaled(call, w, None, w_zero_point, 0)
    return _sums(call, images, filters, windows(call, w.shape[2:]))


@translates("ConvTranspose")
def _transposed_convolution(call: Call, x: Value, w: Value, group: int, b: Value | None = None) -> Value:
    return convolve_transposed(call.products, x, w, b, windows(call, w.shape[2:]), group)


@translates("MaxPool")
def _max_pool(call: Call, x: Value, kernel_shape: Sequence[int]) -> Value:
    return pool(call.builder, x, windows(call, kernel_shape), "max", -math.inf if x.is_float else INT32.least)


def window_counts(call: Call, axes: Sequence[Window]) -> Array:
    """What each window of an average is divided by. What lies beyond the padding, by `ceil_mode`, never counts."""
    arguments, counts = call.arguments, np.ones((), int)
    counts_padding = arguments.get("count_include_pad")
    ends = arguments.get("pads", [0] * len(axes))[-len(axes) :]
    for axis, size, after in zip(axes, call.inputs[0].shape[2:], ends, strict=True):
        starts = np.arange(axis.count)[:, None] * axis.stride - axis.before
        places = starts + np.arange(axis.size) * axis.dilation
        padded_end = math.inf if arguments["auto_pad"].startswith("SAME") else size + after
        if counts_padding and axis.dilation > 1 and places.max() >= padded_end:
            raise Unsupported("runtimes disagree on how a dilated window counts what lies beyond the padding")
        is_counted = places < padded_end if counts_padding else (places >= 0) & (places < size)
        counts = np.multiply.outer(counts, is_counted.sum(axis=1))
    return np.maximum(counts, 1)


@translates("AveragePool")
def _average_pool(call: Call, x: Value, kernel_shape: Sequence[int]) -> Value:
    axes = windows(call, kernel_shape)
    return call.compute("mul", pool(call.builder, x, axes, "sum", 0), call.known(1 / window_counts(call, axes)))


@translates("LpPool GlobalLpPool")
def _norm_pool(call: Call, x: Value, p: int, kernel_shape: Sequence[int] = ()) -> Value:
    powers = call.compute("pow", call.compute("abs", x), p)
    if call.name == "LpPool":
        return call.compute("pow", pool(call.builder, powers, windows(call, kernel_shape), "sum", 0), 1 / p)
    return call.compute("pow", reduce(call.builder, powers, "sum", range(2, len(x.shape))), 1 / p)


@translates("GlobalAveragePool")
def _global_average(call: Call, x: Value) -> Value:
    return mean(call.builder, x, range(2, len(x.shape)))


@translates("GlobalMaxPool")
def _global_max(call: Call, x: Value) -> Value:
    return reduce(call.builder, x, "max", range(2, len(x.shape)))


@translates("LRN")
def _local_response(call: Call, x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    x = call.builder.computed(x)
    squares = call.builder.reshape(call.compute("mul", x, x), (1, *x.shape))  # So that the channels are a place.
    neighbours = [Window(x.shape[1], size, before=(size - 1) // 2), *(Window(count, 1) for count in x.shape[2:])]
    sums = pool(call.builder, squares, neighbours, "sum", 0)
    energy = call.compute("add", call.compute("mul", sums, alpha / size), bias)
    return call.compute("mul", x, call.compute("pow", energy, -beta))
