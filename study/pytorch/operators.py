"""PyTorch's operators that hold matrix products, each written in terms of one `multiply`.

Linear layers, `matmul`, `einsum`, attention and recurrent cells all come down to these, and so do their gradients.
Each takes the operator's own result on the meta device, which has checked the arguments and knows the shapes.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .convolution import Multiply, Window, convolve, convolve_transposed, weight_gradient

MAY_MULTIPLY = re.compile(
    r"mm(_|$)|mv$|matmul|linear(?!\dd)|conv(?!er)|attention|transformer|rnn|lstm|gru|dot$|^addr|euclidean|cdist"
    r"|affine_grid|to_mkldnn|matrix_exp|matrix_power|householder|ormqr|cholesky|solve|linalg_(inv|pinv|lstsq|qr|lu|eig|svd|det|slogdet)"
)
"""The names of the operators that are listed as left on the host, if they are not among `OPERATORS`."""

_MASK = 1e4  # An addend this large is a mask, as that of a stack is. It would spoil a quantised product.


def _product(multiply: Multiply, _: Tensor, a: Tensor, b: Tensor, *__: Any) -> Tensor:
    return multiply(torch.atleast_2d(a), b[:, None] if b.ndim == 1 else b, None)


def _add_product(
    multiply: Multiply, result: Tensor, c: Tensor, a: Tensor, b: Tensor, *_: Any, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    if a.ndim > result.ndim and b.ndim == 3:  # `addbmm` sums over the stack, which is a longer K.
        a, b = a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    if b.ndim == 1:
        b, c = b[:, None], c[..., None]
    if a.ndim == 2 and alpha == beta == 1 and (c.is_meta or c.abs().max() < _MASK):
        return multiply(a, b, torch.atleast_2d(c))
    products = alpha * multiply(a, b, None)
    return products + beta * c if beta else products


def _grouped(
    multiply: Multiply, result: Tensor, a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any, **__: Any
) -> Tensor:
    """A mixture of experts: `offs` cuts the matrices that are not stacks into one piece for each expert."""
    if offs is None:
        return multiply(a, b, None)
    d = a.new_zeros(result.shape)
    ends = offs.tolist() if not offs.is_meta else even_ends(a, b, len(offs))
    for index, piece in enumerate(slice(*pair) for pair in pairwise([0, *ends])):
        if piece.start == piece.stop:
            continue
        if b.ndim == 3:
            d[piece] = multiply(a[piece], b[index], None)
        elif a.ndim == 3:
            d[:, piece] = multiply(a[index], b[:, piece], None)
        else:
            d[index] = multiply(a[:, piece], b[piece], None)
    return d


def even_ends(a: Tensor, b: Tensor, pieces: int) -> list[int]:
    """Without values nobody knows the routing, and every expert gets the same share."""
    size = len(a) if b.ndim == 3 else b.shape[1] if a.ndim == 3 else len(b)
    return [size * (index + 1) // pieces for index in range(pieces)]


def _convolution(
    multiply: Multiply,
    result: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: list[int],
    groups: int,
    *_: Any,
) -> Tensor:
    window = Window.of(weight, stride, padding, dilation, groups)
    return (convolve_transposed if transposed else convolve)(multiply, x, weight, bias, window, result.shape[2:])


def _convolution_backward(
    multiply: Multiply,
    _: Any,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: list[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    window = Window.of(weight, stride, padding, dilation, groups)
    backward, pair = (convolve, (gradient, x)) if transposed else (convolve_transposed, (x, gradient))
    return (
        backward(multiply, gradient, weight, None, window, x.shape[2:]) if wanted[0] else None,
        weight_gradient(multiply, *pair, window) if wanted[1] else None,
        gradient.sum([0, *range(2, gradient.ndim)]) if wanted[2] else None,
    )


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm"), _product),
    **dict.fromkeys(("addmm", "baddbmm", "addmv", "addbmm"), _add_product),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "convolution_backward": _convolution_backward,
    "_grouped_mm": _grouped,
}
