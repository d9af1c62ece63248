"""Convolutions and their gradients as matrix products, by im2col. The host only moves elements."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad


class Multiply(Protocol):
    """A·B + C, of matrices or of stacks of them. `border_rows` is as in a `Layer`."""

    def __call__(self, a: Tensor, b: Tensor, c: Tensor | None, /, *, border_rows: int = 0) -> Tensor: ...


@dataclass(frozen=True)
class Window:
    """How a kernel slides over an input, along each spatial axis."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int

    @classmethod
    def of(cls, weight: Tensor, stride: list[int], padding: list[int], dilation: list[int], groups: int) -> "Window":
        kernel = weight.shape[2:]
        stride, padding, dilation = (list(x) * (len(kernel) // len(x)) for x in (stride, padding, dilation))
        return cls(kernel, stride, padding, dilation, groups)

    def patches(self, x: Tensor, size: Sequence[int]) -> Tensor:
        """[group, batch × the `size` positions, the group's channels × kernel]."""
        axes, margins = len(size), []
        spans = [(kernel - 1) * gap + 1 for kernel, gap in zip(self.kernel, self.dilation, strict=True)]
        for have, want, span, step, before in zip(x.shape[2:], size, spans, self.stride, self.padding, strict=True):
            margins.append((before, (want - 1) * step + span - have - before))
        x = pad(x, [max(0, margin) for pair in reversed(margins) for margin in pair])
        for axis, (before, after) in enumerate(margins, 2):
            x = x.narrow(axis, max(0, -before), x.shape[axis] + min(0, before) + min(0, after))
        for axis, (span, step, gap) in enumerate(zip(spans, self.stride, self.dilation, strict=True), 2):
            x = x.unfold(axis, span, step)[..., ::gap]
        x = x.unflatten(1, (self.groups, -1)).permute(1, 0, *range(3, 3 + axes), 2, *range(3 + axes, 3 + 2 * axes))
        return x.flatten(2 + axes).flatten(1, 1 + axes)


def convolve(
    multiply: Multiply, x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, size: Sequence[int]
) -> Tensor:
    filters = weight.flatten(1).unflatten(0, (window.groups, -1)).mT
    y = multiply(window.patches(x, size), filters, None if bias is None else bias.reshape(window.groups, 1, -1))
    return y.transpose(0, 1).reshape(len(x), *size, -1).movedim(-1, 1)


class _Slide(NamedTuple):
    """Along one axis, a convolution with a stride of 1 that gives `length` results."""

    kernel: int
    padding: int
    dilation: int
    length: int


class _Phase(NamedTuple):
    """Along one axis, every stride-th result of an uncropped transposed convolution, and the taps that reach them."""

    taps: slice
    results: slice


def convolve_transposed(
    multiply: Multiply, x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, size: Sequence[int]
) -> Tensor:
    """Phase by phase, each a plain convolution with the taps that reach it.

    Spreading the input out would multiply zeros, and scattering patches would leave sums to the host.
    """
    axes = list(zip(x.shape[2:], size, window.kernel, window.stride, window.padding, window.dilation, strict=True))
    uncropped = [
        max(before + want, (have - 1) * stride + (kernel - 1) * dilation + 1)
        for have, want, kernel, stride, before, dilation in axes
    ]
    y = x.new_zeros(len(x), weight.shape[1] * window.groups, *uncropped)
    if bias is not None:  # For the results that no tap reaches.
        y.movedim(1, -1).copy_(bias)
    for choice in itertools.product(*(_phases(*axis).items() for axis in axes)):
        slides, phases_by_axis = zip(*choice, strict=True)
        phases = list(itertools.product(*phases_by_axis))
        filters = torch.stack([weight[(..., *(axis.taps for axis in phase))] for phase in phases], 2)
        results = _convolve_phases(multiply, x, filters, bias, slides, window.groups)
        for phase, result in zip(phases, results, strict=True):
            y[(..., *(axis.results for axis in phase))] = result
    return y[(..., *(slice(before, before + want) for before, want in zip(window.padding, size, strict=True)))]


def _phases(have: int, want: int, kernel: int, stride: int, padding: int, dilation: int) -> dict[_Slide, list[_Phase]]:
    """The phases of one axis. Those that slide alike over the input can share a product."""
    common = math.gcd(stride, dilation)
    tap_step = stride // common
    input_step = dilation // common
    phases: dict[_Slide, list[_Phase]] = {}
    for first_tap in range(min(kernel, tap_step)):
        taps = len(range(first_tap, kernel, tap_step))
        overhang = (taps - 1) * input_step
        offset = first_tap * dilation
        first_kept = len(range(offset, padding, stride))
        end_kept = min(have + overhang, len(range(offset, padding + want, stride)))
        # No fewer results than inputs, so that every MAC that PyTorch counts is paid for, however much is cropped.
        length = max(have, end_kept - first_kept)
        first = min(first_kept, have + overhang - length)
        start = offset + first * stride
        phase = _Phase(slice(first_tap, None, tap_step), slice(start, start + length * stride, stride))
        phases.setdefault(_Slide(taps, overhang - first, input_step, length), []).append(phase)
    return phases


def _convolve_phases(
    multiply: Multiply, x: Tensor, filters: Tensor, bias: Tensor | None, slides: Sequence[_Slide], groups: int
) -> tuple[Tensor, ...]:
    """The results of each phase, from `filters` of [input channel, a group's output channel, phase, taps...]."""
    kernel, padding, dilation, size = zip(*slides, strict=True)
    phases = filters.shape[2]
    mirrored = filters.flip(list(range(3, filters.ndim))).flatten(1, 2)
    by_output = mirrored.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    biases = None if bias is None else bias.repeat_interleave(phases)
    border_rows = len(x) * (math.prod(size) - math.prod(x.shape[2:]))
    window = Window(kernel, [1] * len(slides), padding, dilation, groups)
    y = convolve(partial(multiply, border_rows=border_rows), x, by_output, biases, window, size)
    return tuple(y.unflatten(1, (-1, phases)).unbind(2))


def weight_gradient(multiply: Multiply, x: Tensor, gradient: Tensor, window: Window) -> Tensor:
    """Of a convolution of `x` whose result has this gradient."""
    by_filter = gradient.transpose(0, 1).flatten(1).unflatten(0, (window.groups, -1))
    products = multiply(by_filter, window.patches(x, gradient.shape[2:]), None)
    return torch.reshape(products, (gradient.shape[1], -1, *window.kernel))
