"""Convolutions by addressing, pools, and folded batch norms."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import macgrid
from chips import PRECISE, SMALL, assert_like_torch
from macgrid import Chip, Design
from macgrid.compiler.windows import Window
from macgrid.study.chip.profile import part_costs
from support import assert_same_bits


def random_convolution(rng):
    groups = int(rng.choice([1, 1, 2, 5, 12]))
    channels, filters = (groups * int(rng.choice([1, 1, 3, 9])) for _ in range(2))
    size, stride, dilation, padding = (
        rng.integers(least, most + 1, 2).tolist() for least, most in [(1, 4), (1, 3), (1, 2), (0, 4)]
    )
    return nn.Conv2d(channels, filters, size, stride, padding, dilation, groups, bias=rng.random() < 0.5)


class SideBySide(nn.ModuleList):
    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


@pytest.mark.parametrize("sram", [16 << 10, 256 << 10])
def test_random_convolutions_give_what_pytorch_does(sram):
    rng = np.random.default_rng(sram)
    torch.manual_seed(0)
    layers = SideBySide(random_convolution(rng) for _ in range(6))
    inputs = [torch.randn(rng.integers(1, 3), layer.in_channels, *rng.integers(7, 12, 2)) for layer in layers]
    assert_like_torch(layers, *inputs, chip=replace(PRECISE, sram=sram))


@pytest.mark.parametrize(("arithmetic", "error"), [("int8", 0.03), ("uint8", 0.03), ("e4m3", 0.1), ("int4", 0.4)])
def test_a_quantised_arithmetic_convolves_too(arithmetic, error):
    torch.manual_seed(0)
    images = torch.randn(2, 6, 7, 7) * torch.tensor([1, 50]).view(2, 1, 1, 1)
    chip = Chip(Design(arithmetic, 4, 4), vector_lanes=4, sram=64 << 10)
    assert_like_torch(nn.Conv2d(6, 6, 3, padding=1, groups=2), images, chip=chip, error=error)


def test_narrow_weights_take_fewer_bytes_wherever_a_panel_ends():
    torch.manual_seed(0)
    layer, x = nn.Conv2d(200, 16, 3, padding=1), torch.randn(1, 200, 2, 2)
    chip = Chip(Design("bf16", 8, 8), vector_lanes=8, sram=128 << 10)
    wide, narrow = (assert_like_torch(layer, x, chip=chip, error=0.03, weights=each) for each in (None, "int8"))
    assert narrow.estimate().counters["bytes_read"] < 0.7 * wide.estimate().counters["bytes_read"]


def with_statistics(norm):
    for values in (norm.running_mean, norm.running_var, *norm.parameters()):
        values.data.uniform_(0.5, 2)
    return norm


@pytest.mark.parametrize("affine", [True, False])
def test_a_batch_norm_costs_nothing_after_a_convolution(affine):
    torch.manual_seed(0)
    convolution, x = nn.Conv2d(4, 8, 3), torch.randn(1, 4, 6, 6)
    folded = assert_like_torch(nn.Sequential(convolution, with_statistics(nn.BatchNorm2d(8, affine=affine))), x)
    assert folded.estimate().cycles == macgrid.compile(convolution, x, chip=PRECISE).estimate().cycles


def test_no_window_is_copied():
    """The lanes only round the image, and put the channels last and back. That is less than one unrolled copy."""
    layer, x = nn.Conv2d(8, 1, 7, padding=3), torch.randn(1, 8, 12, 12)
    counters = macgrid.compile(layer, x, chip=SMALL).estimate().counters
    assert counters["vector_operations"] <= 2 * x.numel() and counters["computing"] == 12 * 12 * 7 * 7 * 8 // 4


def test_a_depthwise_layer_fills_a_diagonal_of_the_grid():
    layer, x = nn.Conv2d(16, 16, 3, padding=1, groups=16), torch.randn(1, 16, 10, 10)
    profile = macgrid.compile(layer, x, chip=SMALL).estimate()
    assert profile.counters["computing"] == 10 * 10 * 9 * 16 // 4
    assert sum(macs for *_, macs in part_costs(profile)) == 10 * 10 * 9 * 16  # The zeros beside it are no work.


def test_a_small_network_runs_on_the_rtl_as_on_the_interpreter():
    torch.manual_seed(0)
    stem = [nn.Conv2d(3, 8, 5, 2, 2), with_statistics(nn.BatchNorm2d(8)), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    x = torch.randn(2, 3, 15, 14)
    program = assert_like_torch(
        nn.Sequential(*stem, nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8)), x, chip=SMALL, error=0.02
    )
    result = program.run(x)
    assert_same_bits(result.outputs[0], program.run(x, backend="golden").outputs[0])
    assert program.estimate().cycles == pytest.approx(result.cycles, rel=0.03)


@pytest.mark.parametrize("window", [Window(6, 3, 2, 4), Window(9, 4, 1, 5, 3), Window(3, 2, 5, -1, 2)])
def test_a_window_knows_its_taps_within_the_input(window):
    for number in range(window.count):
        places = [number * window.stride - window.before + tap * window.dilation for tap in range(window.size)]
        assert list(window.taps(number, 7)) == [tap for tap, place in enumerate(places) if 0 <= place < 7]


class Block(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        stride = filters // channels
        self.conv1, self.bn1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)
        self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), nn.BatchNorm2d(filters)
        shortcut = [nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)]
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        return torch.relu(self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet_18():
    layers = OrderedDict(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), relu=nn.ReLU())
    layers["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for number, filters in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{number}"] = nn.Sequential(Block(max(64, filters // 2), filters), Block(filters, filters))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    model = nn.Sequential(layers)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


@pytest.mark.full
def test_resnet_18_keeps_the_multipliers_of_edge_busy():
    model, x = resnet_18(), torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    program = assert_like_torch(model, x, chip="edge", error=0.02)
    result = program.run(x)
    assert_same_bits(result.outputs[0], program.run(x, backend="golden").outputs[0])
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        exact = model(x).numpy()
    busy = counter.get_total_flops() / 2 / (32 * 32 * result.cycles)
    error = np.abs(result.outputs[0] - exact).max() / np.abs(exact).max()
    print(
        f"{result.cycles:,} cycles, {busy:.1%} busy, an error of {error:.2%}; estimated {program.estimate().cycles:,}"
    )
    assert busy >= 0.75
