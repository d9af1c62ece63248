import runpy
import time
from dataclasses import astuple, replace

import numpy as np
import pytest

from macgrid import Design, Memory, golden
from macgrid.golden.operands import prepare
from macgrid.sim.tiling import tile
from macgrid.study.performance import accelerator, predict
from macgrid.study.workload import Layer
from support import ROOT

BENCH = runpy.run_path(str(ROOT / "bench" / "estimates.py"))
WAITS = ("waiting_for_operands", "waiting_to_write", "filling_or_draining")


def cost_of(layer, design, memory=None):
    return predict(layer, design, design.modes[0], memory)


def held_against_rtl(cases):
    """Returns the runs."""
    runs = [case.simulated() for case in cases]
    misplaced = []
    for case, run in zip(cases, runs, strict=True):
        cost = case.predicted()
        assert cost.cycles == pytest.approx(run.cycles, rel=0.03), case
        assert all(type(each) is int and each >= 0 for each in astuple(cost))
        for exact in ("computing", "bytes_read", "bytes_written"):
            assert getattr(cost, exact) == run.counters[exact], case
        misplaced.append(max(abs(getattr(cost, name) - run.counters[name]) for name in WAITS) / run.cycles)
    assert np.median(misplaced) < 0.05
    return runs


@pytest.mark.parametrize(
    "design",
    [
        Design(("int8", "int4"), 5, 3, top="accelerator", bus_bits=64, epilogue=False),
        Design("bf16", 2, 3, "os", top="accelerator", stages=3, epilogue=False),
    ],
    ids=["ws", "os"],
)
def test_the_model_matches_the_rtl_on_both_sides_of_the_ridge(design):
    bounds = [run.bound for run in held_against_rtl(BENCH["random_cases"](design, 0, 45, 100_000))]
    assert min(bounds.count("memory"), bounds.count("compute")) >= 10


@pytest.mark.parametrize("dataflow", ["ws", pytest.param("os", marks=pytest.mark.full)])
def test_the_model_knows_a_narrow_epilogue_and_short_bursts(dataflow):
    design = Design("int8", 4, 4, dataflow, top="accelerator", bus_bits=128, epilogue_lanes=1, longest_burst=2)
    cases = [BENCH["Case"](Layer("", 90, 70, k), design, design.modes[0], Memory()) for k in (1, 8, 70)]
    shortest, *_ = held_against_rtl(cases + BENCH["random_cases"](design, 2, 9, 30_000))
    assert shortest.cycles > 90 * 70


@pytest.mark.full
@pytest.mark.parametrize("seed", BENCH["WIDE_RUN"])
def test_the_model_matches_the_rtl_on_many_designs(seed):
    held_against_rtl(BENCH["random_cases"](BENCH["random_design"](seed), seed, BENCH["CASES_PER_DESIGN"]))


@pytest.mark.parametrize("dataflow", ["ws", "os"])
@pytest.mark.parametrize("memory", [Memory(), Memory(2.5, 400)])
def test_shortened_loops_give_the_time_of_whole_ones(dataflow, memory, monkeypatch):
    design = Design("int8", 3, 5, dataflow, top="accelerator", bus_bits=64)
    job = (Layer("", 330, 520, 700, bias=True), design.accelerator, design.modes[0], memory)
    shortened = accelerator.accelerator_cost(*job)
    monkeypatch.setattr(accelerator, "_TASKS_TO_TIME", 10**9)
    assert shortened.cycles == pytest.approx(accelerator.accelerator_cost(*job).cycles, rel=0.002)


@pytest.mark.parametrize("dataflow", ["ws", "os"])
def test_huge_products_take_no_time_and_lie_under_their_roofs(dataflow):
    design = Design("int8", 256, 256, dataflow, top="accelerator")
    start = time.process_time()
    square = cost_of(Layer("", 100_000, 100_000, 100_000), design, Memory(latency=500))
    decode = cost_of(Layer("", 1, 128_000, 4096), design, Memory(bandwidth=16))
    assert time.process_time() - start < 1
    assert square.cycles >= 100_000**3 / design.hardware.multipliers
    assert decode.cycles == pytest.approx(decode.bytes / 16, rel=0.01)


def test_a_block_scaled_job_reads_its_scales():
    design = Design("b200-nvfp4-fp32", 2, 2, top="accelerator", bus_bits=32)
    cost = cost_of(Layer("", 3, 8, 128), design)
    assert cost.bytes_read == (3 + 8) * (128 // 2 + 128 // 16)


@pytest.mark.parametrize("options", [{}, {"accumulator_depth": 16}, {"dataflow": "os"}, {"top": "mma", "k": 4}])
def test_a_core_costs_its_golden_cycles_and_the_words_of_its_streams(options):
    design = Design("bf16", 3, 4, **options)
    m, n, k = 37, 10, 14
    feeds = tile(prepare(np.ones((m, k)), np.ones((k, n)), None, design.modes[0], None), design.array).feeds
    words = {name: len(feeds[name]) for name in "abcd"}
    accumulated = 2 * (words["a"] - words["c"]) if design.array.kind == "ws" else 0
    widths = design.array.vector_bits | {"d": design.array.vector_bits["c"]}

    cost = cost_of(Layer("", m, n, k, bias=True), design)
    assert (cost.cycles, cost.computing) == (golden.cycles(m, n, k, design=design), words["a"])
    assert (cost.bytes_read, cost.bytes_written) == (2 * (m + n) * k + 4 * n, 4 * m * n)
    assert 8 * cost.scratchpad_bytes == sum(words[name] * widths[name] for name in words) + accumulated * widths["c"]


def test_scratchpad_bytes_count_each_way_in_and_out():
    design = Design("int8", 4, 4, top="accelerator")
    layer = Layer("", 8, 4, 12)
    sums = 8 * 4 * 4
    factors_in_and_out = 2 * (8 * 12 + 12 * 4)
    accumulator = 2 * 2 * sums
    results = 2 * sums
    plain = cost_of(layer, design).scratchpad_bytes
    assert plain == factors_in_and_out + accumulator + results
    assert cost_of(replace(layer, bias=True), design).scratchpad_bytes == plain + 4 * 4 + sums


def test_a_layer_costs_as_much_as_its_products():
    design = Design("int8", 4, 4, top="accelerator")
    layer = Layer("heads", 20, 20, 64)
    assert cost_of(replace(layer, count=12), design) == cost_of(layer, design, Memory()) * 12
