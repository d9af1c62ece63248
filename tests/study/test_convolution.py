"""Convolutions have PyTorch's values, and the MACs that its own counter gives."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import macgrid
from macgrid.study import offload

DESIGN = macgrid.Design("fp16", 2, 2)


def counted_macs(function):
    with FlopCounterMode(display=False) as counter:
        result = function()
    return result, counter.get_total_flops() // 2


def random_convolution(rng):
    """A layer and its input, of small integers, which every order of summation gets exactly."""
    axes = int(rng.integers(1, 4))
    groups = int(rng.integers(1, 3))
    kernel, stride, dilation = rng.integers(1, 5 if axes < 3 else 4, (3, axes))
    padding = rng.integers(0, 4, axes)
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    if rng.random() < 0.5:
        kind = f"ConvTranspose{axes}d"
        options["output_padding"] = rng.integers(0, np.maximum(stride, dilation))
        least = 1 + -(-2 * padding // stride)
    else:
        kind = f"Conv{axes}d"
        least = np.maximum(1, (kernel - 1) * dilation + 1 - 2 * padding)
    options = {name: value.tolist() for name, value in options.items()}
    layer = getattr(nn, kind)(2 * groups, 3 * groups, kernel.tolist(), groups=groups, **options)
    for parameter in layer.parameters():
        parameter.data = torch.randint(-3, 4, parameter.shape).float()
    size = least + rng.integers(0, 4, axes)
    return layer, torch.randint(-3, 4, (2, 2 * groups, *size.tolist())).float().requires_grad_()


@pytest.mark.parametrize("seed", range(60))
def test_values_and_macs_are_pytorchs(seed):
    torch.manual_seed(seed)
    layer, x = random_convolution(np.random.default_rng(seed))
    expected, forward_macs = counted_macs(lambda: layer(x))
    gradient = torch.randint(-3, 4, expected.shape).float()
    with offload(DESIGN, backend="golden") as trace:
        got = layer(x)
    assert torch.equal(got, expected) and trace.macs == forward_macs

    # PyTorch counts the weights' gradient as if there were no groups.
    for wanted, overcount in ((x, 1), (layer.weight, layer.groups)):
        exact, macs = counted_macs(lambda: torch.autograd.grad(expected, wanted, gradient, retain_graph=True))  # noqa: B023
        with offload(DESIGN, backend="golden") as trace:
            ours = torch.autograd.grad(got, wanted, gradient, retain_graph=True)
        assert torch.equal(ours[0], exact[0]) and trace.macs == macs // overcount == forward_macs
        assert trace.utilization == trace.macs / (trace.cycles * DESIGN.array.multipliers)
        assert all(row.utilization <= 1 for row in trace)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_no_spread_zero_is_multiplied(device):
    layer = nn.ConvTranspose2d(6, 12, 2, stride=2, device=device)
    with offload(DESIGN) as trace:
        layer(torch.randn(2, 6, 5, 8, device=device))
    (row,) = trace
    assert (row.shape, row.macs) == ((80, 48, 6), 23_040)
    assert row.cycles == macgrid.golden.cycles(80, 48, 6, design=DESIGN)
