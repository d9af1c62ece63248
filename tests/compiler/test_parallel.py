"""Models that are shared out among cores and chips, on the interpreter. It also looks for races and deadlocks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import macgrid
from chips import PRECISE, SMALL, as_module, assert_like_torch
from macgrid import Design, MacgridError
from macgrid.spec.commands import Matmul, Send

RINGS = [(1, 2, "tensor"), (1, 3, "data"), (1, 2, "pipeline"), (3, 1, None), (2, 3, "tensor"), (2, 2, "data")]


def mlp():
    return nn.Sequential(nn.Linear(24, 50), nn.GELU(), nn.Linear(50, 37), nn.LayerNorm(37), nn.Linear(37, 5)), (7, 24)


def transformer():
    return nn.TransformerEncoderLayer(24, 3, 40, dropout=0, batch_first=True), (3, 9, 24)


def convolutions():
    layers = nn.Conv2d(3, 10, 3, padding=1), nn.ReLU(), nn.Conv2d(10, 10, 3, 2, groups=10), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(40, 6), nn.Softmax(-1)), (4, 3, 9, 9)


def made(make):
    torch.manual_seed(0)
    model, shape = make()
    return as_module(model), torch.randn(shape)


def programs_of(program):
    return [commands for entry in program._machine.entries("program") for commands in entry.programs]


@pytest.mark.parametrize(("cores", "chips", "parallel"), RINGS)
@pytest.mark.parametrize("make", [mlp, transformer, convolutions])
def test_every_core_works_and_the_result_is_pytorchs(make, cores, chips, parallel):
    program = assert_like_torch(*made(make), chip=replace(PRECISE, cores=cores), chips=chips, parallel=parallel)
    assert all(any(isinstance(each, Matmul) for each in commands) for commands in programs_of(program))


@pytest.mark.parametrize(("arithmetic", "weights"), [("bf16", "int4"), ("int8", None), ("b200-mxe4m3-fp32", None)])
def test_no_sum_is_cut_so_the_bits_are_those_of_one_core(arithmetic, weights):
    model, x = made(mlp)
    chip = replace(SMALL, design=Design(arithmetic, 4, 4))
    alone, shared = (
        macgrid.compile(model, x, chip=replace(chip, cores=count), chips=count, weights=weights) for count in (1, 2)
    )
    np.testing.assert_array_equal(shared.run(x, backend="golden").outputs, alone.run(x, backend="golden").outputs)


@pytest.mark.parametrize("parallel", ["tensor", "pipeline"])
def test_each_chip_holds_its_share_of_the_weights(parallel):
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8)))
    program = macgrid.compile(model, torch.randn(2, 64), chip=SMALL, chips=4, parallel=parallel)
    assert [len(each.regions["constants"]) for each in program._machine.executables] == [2 * 64 * 64 * 2] * 4


def test_a_large_batch_goes_through_a_pipeline_in_parts():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4)))
    x = torch.randn(256, 32)
    program = assert_like_torch(model, x, chips=4, parallel="pipeline")
    assert sum(isinstance(each, Send) for each in programs_of(program)[0]) >= 16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chips": 8, "parallel": "data"}, "batch of 7, .* use 2 to 7 chips"),
        ({"chips": 4, "parallel": "pipeline"}, "3 layers with weights, .* use 2 to 3 chips"),
        ({"chips": 2, "parallel": "expert"}, "no mixture of experts"),
        ({"chips": 2, "parallel": "sideways"}, "tensor"),
        ({"chips": 0}, "chips must be"),
        ({"chips": 2, "chip": "tiny"}, "no link"),
    ],
)
def test_a_split_that_cannot_be_is_refused(options, message):
    with pytest.raises(MacgridError, match=message):
        macgrid.compile(*made(mlp), **options)
