"""Backward operators in simpler ones, where PyTorch has no decomposition, or one that suits the chip badly."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

_MEAN = 1  # Of a loss's reductions.


def _for_each_axis(rank: int, *settings: Sequence[int]) -> list[list[int]]:
    return [list(setting) * (rank // len(setting)) for setting in settings]


class _Windows:
    """On the last axes of an image. `taps` has the slices of the padded image that each place in a window sees."""

    def __init__(self, image: Sequence[int], counts: Sequence[int], *settings: Sequence[int]) -> None:
        """The settings are the windows' size, stride, padding and dilation."""
        self.padding: list[int] = []
        along_axes = []
        axes = zip(image, counts, *_for_each_axis(len(image), *settings), strict=True)
        for length, count, size, stride, before, dilation in axes:
            span = (count - 1) * stride + 1
            self.padding[:0] = before, span + (size - 1) * dilation - before - length
            along_axes.append([slice(tap * dilation, tap * dilation + span, stride) for tap in range(size)])
        self.taps = [(..., *slices) for slices in itertools.product(*along_axes)]

    def read(self, image: Tensor, filler: float = 0) -> list[Tensor]:
        padded = functional.pad(image, self.padding, value=filler)
        return [padded[tap] for tap in self.taps]

    def add_up(self, image: Tensor, parts: Sequence[Tensor]) -> Tensor:
        """The opposite of `read`, for an image of this shape."""
        total = functional.pad(torch.zeros_like(image), self.padding)
        for tap, part in zip(self.taps, parts, strict=True):
            total[tap].add_(part)
        return functional.pad(total, [-amount for amount in self.padding])


def _convolution(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Any,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    image, result = (grad, x) if transposed else (x, grad)
    rank, sizes = x.ndim - 2, weight.shape[2:]
    stride, padding, dilation = _for_each_axis(rank, stride, padding, dilation)
    windows = _Windows(image.shape[2:], result.shape[2:], sizes, stride, padding, dilation)

    of_x = of_weight = of_bias = None
    if wanted[0]:
        unread = [before - after for before, after in zip(padding, windows.padding[::-2], strict=True)]
        of_x = aten.convolution(grad, weight, None, stride, padding, dilation, not transposed, unread, groups)
        of_x = of_x[(..., *map(slice, x.shape[2:]))]
    if wanted[1]:
        patches = torch.stack(windows.read(image.transpose(0, 1)), 1).reshape(groups, math.prod(weight.shape[1:]), -1)
        rows = result.transpose(0, 1).reshape(groups, len(weight) // groups, -1)
        of_weight = (rows @ patches.mT).reshape(weight.shape)
    if wanted[2]:
        of_bias = grad.sum([0, *range(2, grad.ndim)])
    return of_x, of_weight, of_bias


def _max_pool(
    grad: Tensor, x: Tensor, size: list[int], stride: list[int], padding: list[int], dilation: list[int], *_: Any
) -> Tensor:
    """The first of a window's largest elements gets its gradient."""
    windows = _Windows(x.shape[-2:], grad.shape[-2:], size, stride or size, padding, dilation)
    taps = windows.read(x, -math.inf)
    first = torch.stack(taps).argmax(0)
    return windows.add_up(x, [torch.where(first == number, grad, 0) for number in range(len(taps))])


def _average_pool(
    grad: Tensor, x: Tensor, size: list[int], stride: list[int], padding: list[int], *rest: Any
) -> Tensor:
    windows = _Windows(x.shape[-2:], grad.shape[-2:], size, stride or size, padding, [1])
    ones = x.new_ones(1, *x.shape[-2:])
    averages, sums = (aten.avg_pool2d(ones, size, stride, padding, *rest[:2], each) for each in (rest[2], 1))
    return windows.add_up(x, [grad * (averages / sums)] * len(windows.taps))


def _adaptive_pool(grad: Tensor, x: Tensor) -> Tensor:
    for axis in (-1, -2):
        length, count = x.shape[axis], grad.shape[axis]
        places, windows = torch.arange(length)[:, None], torch.arange(count)
        is_inside = (places >= windows * length // count) & (places * count < (windows + 1) * length)
        shares = (is_inside / is_inside.sum(0)).to(grad)
        grad = (grad.movedim(axis, -1)[..., None, :] * shares).sum(-1).movedim(-1, axis)
    return grad


def _log_likelihood(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total_weight: Tensor
) -> Tensor:
    """With a comparison in place of PyTorch's scatter, which would go through memory."""
    axis = min(1, x.ndim - 1)
    along_classes = (-1, *[1] * (x.ndim - 1 - axis))
    target = target.unsqueeze(axis)
    is_target = (target == torch.arange(x.shape[axis], device=x.device).view(along_classes)) & (target != ignored)
    if reduction == _MEAN:
        grad = grad / total_weight
    if grad.ndim:
        grad = grad.unsqueeze(axis)
    if weight is not None:
        grad = grad * weight.view(along_classes)
    return torch.where(is_target, -grad, 0)


def decompositions() -> dict[Any, Any]:
    """Norms are spelled out too, because their gradients need statistics that their translations do not give."""
    norms = [aten.native_layer_norm, aten.native_group_norm, aten.native_batch_norm]
    return {
        **torch._decomp.get_decompositions([*norms, aten.native_batch_norm_backward]),
        aten.convolution_backward.default: _convolution,
        aten.max_pool2d_with_indices_backward.default: _max_pool,
        aten.avg_pool2d_backward.default: _average_pool,
        aten._adaptive_avg_pool2d_backward.default: _adaptive_pool,
        aten.nll_loss_backward.default: _log_likelihood,
        aten.nll_loss2d_backward.default: _log_likelihood,
    }
