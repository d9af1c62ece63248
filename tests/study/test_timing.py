"""The timing model against the RTL, with DRAM, cores and links. All cases share one build."""

from dataclasses import replace

import pytest
import torch

import macgrid
from chips import SMALL, Function
from macgrid import Link, Memory
from macgrid.study.chip.timing import pieces
from random_models import random_system

CHIP = replace(SMALL, cores=2, memory=Memory(kind="hbm2", channels=2), link=Link(4, 50))


@pytest.mark.parametrize("seed", range(3000, 3008))
def test_a_model_on_a_ring_takes_the_estimated_cycles(seed):
    program, x = random_system(seed, CHIP, largest=64)
    assert program.estimate().cycles == pytest.approx(program.run(x).cycles, rel=0.03)


def transposing(kind):
    """Only the memory holds it up, with short rows that are read and written at the same time."""
    x = torch.zeros(24, 40, 48)
    chip = replace(CHIP, memory=replace(CHIP.memory, kind=kind))
    return macgrid.compile(Function(lambda x: x.transpose(0, 1).contiguous()), x, chip=chip), x


@pytest.mark.parametrize("kind", ["hbm2", "ddr4"])
def test_the_estimate_finds_the_drams_row_misses(kind):
    program, x = transposing(kind)
    estimate, result = program.estimate(), program.run(x)
    assert estimate.cycles == pytest.approx(result.cycles, rel=0.02)
    for name in ("row_hits", "row_misses"):
        assert estimate.counters[name] == pytest.approx(result.counters[name], rel=0.05)


@pytest.mark.parametrize("kind", ["hbm2", "ddr4"])
def test_the_groups_of_a_long_program_take_as_long_as_their_lines(kind, monkeypatch):
    def cycles():
        layer = torch.nn.Linear(512, 512, device="meta")
        chip = replace(macgrid.CHIPS["edge"], cores=4, memory=Memory(kind=kind, channels=2))
        return macgrid.compile(layer, torch.zeros(1, 512, device="meta"), chip=chip).estimate().cycles

    line_by_line = cycles()
    monkeypatch.setattr(pieces, "_STEPS", 256)
    assert line_by_line != cycles() == pytest.approx(line_by_line, rel=0.05)
