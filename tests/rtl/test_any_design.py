"""Whatever `Design` accepts elaborates, exports and matches the golden model."""

import subprocess

import pytest

from macgrid import Arithmetic, Design
from macgrid.export import export
from macgrid.verify.regression import Regression
from strategies import random_design
from support import quick

AWKWARD = {
    "16-bit sums": Design("v100-fp16-fp16", 2, 2, top="accelerator"),
    "7-bit sums": Design(Arithmetic("int4", output="int7"), 1, 2, "os", top="accelerator"),
    "a scale for every 3": Design(
        Arithmetic("e4m3", lanes=3, kept_bits=20, scale="e8m0", scale_block=3), 1, 1, top="accelerator", stages=2
    ),
}


def check(design, cases, folder):
    sources = {name: text for name, text in export(design).items() if name.endswith(".v")}
    for name, text in sources.items():
        (folder / name).write_text(text)
    subprocess.run(["iverilog", "-g2005", "-t", "null", *sources], cwd=folder, check=True)
    summary = Regression(design).run(range(cases), jobs=1)
    assert [(each.number, each.fault, str(each.shrunk)) for each in summary.failures] == [], design
    assert len(summary.results) == cases


@pytest.mark.parametrize("name", quick(AWKWARD, [0]))
def test_awkward_accelerators(name, tmp_path):
    check(AWKWARD[name], 8, tmp_path)


@pytest.mark.parametrize(
    "design", quick([random_design(33, "core"), Design("h100-e4m3-fp16-viafp16", 1, 1, stages=1)], [0])
)
def test_several_passes_in_one_stage(design, tmp_path):
    assert "Yosys" not in export(design)["macgrid_core.v"]
    check(design, 2, tmp_path)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in (0, *range(2, 10)))])
@pytest.mark.parametrize("top", ["pe", "core", "mma", "accelerator"])
def test_any_design(top, seed, tmp_path):
    check(random_design(seed, top), 8, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(100, 120))
def test_500_cases(seed, tmp_path):
    top = ("accelerator", "core", "accelerator", "mma")[seed % 4]
    check(random_design(seed, top), 500, tmp_path)
