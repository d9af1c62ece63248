"""Figures say where they came from, and a bandwidth that the bus cannot carry is warned of."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import macgrid
from macgrid import study

ACCELERATOR = macgrid.Design("int8", 2, 2, top="accelerator")  # Its bus has 4 bytes.
TOO_FAST = "32-bit bus moves only 4 bytes a cycle each way"


@pytest.mark.parametrize(
    ("flags", "cycles", "moved"),
    [
        ("--top core --backend jit", "simulated", "formula"),
        ("--top core --backend golden", "formula", "formula"),
        ("--top accelerator --backend jit", "simulated", "simulated"),
        ("--top accelerator --backend golden", "performance model", "performance model"),
    ],
)
def test_each_figure_names_its_source(cli, flags, cycles, moved):
    expected = {"cycles": cycles, "utilization": cycles, "bytes": moved, "estimated_joules": "formula"}
    for command in ("model", "sweep --jobs 1 --out s.csv"):
        command = f"{command} 4x4x4 --array 2x2 {flags}"
        assert expected.items() <= json.loads(cli(f"{command} --json --report r.html")[1])["sources"].items()
        for shown in (cli(command)[1], Path("r.html").read_text()):
            sources = next(line for line in shown.splitlines() if "sources" in line.lower())
            assert sources.split("cycles", 1)[1].split("(")[1].startswith(cycles)
            assert sources.split("bytes", 1)[1].split("(")[1].startswith(moved)


def test_a_products_page_and_a_trace_name_their_sources(cli):
    described = (
        "cycles, utilisation, error (simulated); cycles by kind, bytes, MACs, scratchpad bytes, energy (formula)"
    )
    assert cli("matmul --random 4x4x4 --array 2x2 --report r.html")[0] == 0
    with study.offload(macgrid.Design("int8", 2, 2)) as trace:
        torch.ones(2, 2) @ torch.ones(2, 2)
    assert described in Path("r.html").read_text() and described in str(trace)


@pytest.mark.parametrize("command", ["matmul --random 4x4x4", "model 4x4x4", "sweep 4x4x4 --jobs 1 --out s.csv"])
def test_commands_warn_once_of_a_bandwidth_beyond_the_bus(cli, command):
    status, _, err = cli(f"{command} --array 2x2 --top accelerator --bandwidth 1143 --report r.html")
    assert status == 0 and err.count(TOO_FAST) == 1
    header = Path("r.html").read_text().split("<header>")[1].split("</header>")[0]
    assert "1,143" not in header and ("4 bytes a cycle each way" in header or "sweep" in command)


def offloaded(memory):
    with study.offload(ACCELERATOR, memory=memory):
        torch.ones(3, 2, 2) @ torch.ones(3, 2, 2)


@pytest.mark.parametrize(
    "run",
    [
        lambda memory: macgrid.matmul([[1]], np.ones((1, 1), np.int8), design=ACCELERATOR, memory=memory),
        lambda memory: study.estimate(4, 4, 4, design=ACCELERATOR, memory=memory),
        offloaded,
    ],
)
@pytest.mark.parametrize(("bandwidth", "times"), [(None, 0), (4, 0), (4.5, 1), (1143, 1)])
def test_functions_warn_once_of_a_bandwidth_beyond_the_bus(run, bandwidth, times):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(macgrid.Memory(bandwidth))
    assert len([each for each in caught if TOO_FAST in str(each.message)]) == times


def test_one_warning_of_a_sweep_hides_no_other(cli):
    err = cli("sweep 4x4x4 --array 8x8 --scratchpad 16,default --bandwidth 1,64 --jobs 1 --out s.csv")[2]
    assert "whole tiles" in err and "64-bit bus" in err
