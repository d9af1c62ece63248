"""The chip's RTL in other shapes and arithmetics, and on every back end."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import macgrid
from macgrid import Chip, Design, Link, Memory
from macgrid.sim.backends import BACKENDS
from macgrid.verify.regression import Regression
from support import assert_same_bits

full = pytest.mark.full
SMALLEST = Chip(Design("int8", 2, 2), vector_lanes=2, sram=1 << 15, memory=Memory(4), float_lanes=False)
NARROW = {"compact": True, "epilogue_lanes": 1, "memory": Memory(4), "address_bits": 40, "longest_burst": 16}


@pytest.mark.parametrize(
    "chip",
    [
        pytest.param(replace(macgrid.CHIPS["tiny"], design=Design("int8", 4, 4), sram=5000), id="compact"),
        pytest.param(Chip(Design("int8", 8, 2), vector_lanes=2, sram=5000, memory=Memory(4)), id="int8", marks=full),
        pytest.param(Chip(Design("fp16", 2, 4), vector_lanes=2, **NARROW), id="narrow", marks=full),
        pytest.param(macgrid.CHIPS["tiny"], id="tiny", marks=full),
        pytest.param(Chip(Design("b200-mxfp4-fp32", 1, 2), vector_lanes=8, sram=1 << 16), id="mxfp4", marks=full),
        pytest.param(Chip(Design("v100-fp16-fp16", 2, 8), vector_lanes=4, sram=1 << 15), id="v100", marks=full),
        pytest.param(Chip(Design("tf32", 2, 4), vector_lanes=64, memory=Memory(128)), id="tf32", marks=full),
        pytest.param(Chip(Design("int4", 4, 4, accumulator_depth=4), vector_lanes=2), id="int4", marks=full),
        pytest.param(macgrid.CHIPS["edge"], id="edge", marks=full),
        pytest.param(replace(SMALLEST, cores=3, link=None), id="cores", marks=full),
        pytest.param(replace(SMALLEST, memory=Memory(8, channels=3), link=Link(64, 5)), id="channels", marks=full),
        pytest.param(replace(SMALLEST, cores=2, compact=True, link=Link(2, 900)), id="compact cores", marks=full),
        pytest.param(replace(SMALLEST, cores=2, memory=Memory(kind="hbm2", channels=2)), id="dram", marks=full),
    ],
)
def test_random_programs_match_the_interpreter(chip):
    cases = 100 if chip.hardware.has_interconnect else 40  # Enough for every upset.
    summary = Regression(chip.hardware, memory=chip.connected_memory).run(range(cases), jobs=1)
    assert [result.fault for result in summary.failures] == [] and len(summary.results) == cases


@full
@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "jit"])
def test_every_back_end_gives_the_same_values_on_the_same_cycles(backend):
    torch.manual_seed(0)
    chip = Chip(Design("bf16", 2, 2, stages=2), vector_lanes=2, sram=4 << 10, memory=Memory(bandwidth=8, latency=3))
    model = torch.nn.Sequential(torch.nn.Embedding(4, 3), torch.nn.Linear(3, 3), torch.nn.SiLU())
    program = macgrid.compile(model, torch.tensor([2, 0]), chip=chip, weights="int4")
    ours, theirs = (program.run(np.array([3, 1]), backend=each) for each in ("jit", backend))
    assert_same_bits(theirs.outputs[0], ours.outputs[0])
    assert theirs.counters == ours.counters
    for unit, spans in ours._cores[0].spans.items():
        np.testing.assert_array_equal(theirs._cores[0].spans[unit], spans)
