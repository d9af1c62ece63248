"""Serving and training on chips from data sheets."""

import json
import re
from dataclasses import replace

import pytest
from configurations import DEEPSEEK_V3, LLAMA_8B, written

import macgrid
from macgrid.compiler.quantization import Formats
from macgrid.spec.chips.tables import from_table
from macgrid.spec.parallelism import Split
from macgrid.study.pytorch.dissection import dissect
from macgrid.study.pytorch.loading import load_model
from macgrid.study.serving.estimate import Demand, estimate
from macgrid.study.serving.job import Job

WEIGHTS, READ_WEIGHTS, CACHE_A_TOKEN = 8_030_261_248, 7_504_658_432, 131_072
LLAMA_7B = LLAMA_8B | {"intermediate_size": 11008, "num_key_value_heads": 32, "vocab_size": 32000}


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    configs = {"8b": LLAMA_8B, "7b": LLAMA_7B, "deepseek": DEEPSEEK_V3}
    folders = {name: written(tmp_path_factory.mktemp(name), config) for name, config in configs.items()}
    anatomies = {name: dissect(load_model(folder, weights=False)) for name, folder in folders.items()}

    def serve(demand, model="8b", chip="h100", split="tensor=1", weights=None, kv=None, sparse=False, **options):
        chip = macgrid.CHIPS.get(chip, chip)
        formats = Formats.named(chip.hardware, weights, 32, kv)
        return estimate(Job(anatomies[model], chip, formats, Split.on(chip, None, split), sparse), demand, **options)

    return serve


@pytest.mark.parametrize("batch", [1, 16])
def test_decoding_nears_the_bandwidths_roof(serve, batch):
    answer = serve(Demand(batch, 4096, 1, prefill=False), chip="tpu-v4")
    roof = batch * 1200e9 / (2 * READ_WEIGHTS + batch * 4096 * CACHE_A_TOKEN)
    assert 0.7 < answer.tokens_per_second / roof < 1
    assert list(answer.phases) == ["decode"] and answer.phases["decode"].bound == "memory"
    assert answer.memory[:2] == (2 * WEIGHTS, batch * 4097 * CACHE_A_TOKEN)


@pytest.mark.parametrize(
    ("chips", "weights", "published"),
    [(1, None, 104.9), (2, None, 168.8), (4, None, 254), (8, None, 328.4), (1, "int8", 155.6), (1, "int4", 196.8)],
)
def test_gpt_fasts_figures(serve, chips, weights, published):
    answer = serve(Demand(1, 5, 200), "7b", "a100", f"tensor={chips}", weights)
    assert answer.tokens_per_second == pytest.approx(published, rel=0.15)


@pytest.mark.parametrize("split", ["tensor=1", "pipeline=2", "data=2", "tensor=2+pipeline=2"])
def test_the_advice_for_a_model_that_does_not_fit_is_exact(serve, split):
    demand = Demand(256, 4096, 2)
    with pytest.raises(macgrid.MacgridError, match=r"it needs [\d,]+ bytes") as refusal:
        serve(demand, chip="tpu-v4", split=split)
    largest = int(re.search(r"fits here is (\d+)", str(refusal.value))[1])
    assert serve(replace(demand, batch=largest), chip="tpu-v4", split=split).largest_batch == largest
    with pytest.raises(macgrid.MacgridError):
        serve(replace(demand, batch=largest + 1), chip="tpu-v4", split=split)

    fewest, advised = re.search(r"would do are (\d+), with --parallel ([\w=+]+)", str(refusal.value)).groups()
    assert serve(demand, chip="tpu-v4", split=advised).job.split.chips == int(fewest) == 6
    assert serve(demand, chip="tpu-v4", split="tensor=6", any_split=True).job.split.chips == 6
    with pytest.raises(macgrid.MacgridError, match="does not fit"):
        serve(demand, chip="tpu-v4", split="tensor=5", any_split=True)


def test_experts_get_only_the_tokens_that_there_are_and_their_copies_share_the_optimiser(serve):
    def expert_cycles(batch):
        rows = serve(Demand(batch, 4000, 1), "deepseek", split="expert=32").phases["prefill"].rows
        return sum(row.tally.cycles for row in rows if row.module.endswith(".experts") and row.kind == "product")

    with pytest.warns(macgrid.MacgridWarning, match="groups without any"):
        assert expert_cycles(1) < expert_cycles(32) / 8
    copied, repeated = (
        serve(Demand(1024, 64, 1, trains=True), "deepseek", split=f"pipeline=4+{split}").memory
        for split in ("expert=1024", "expert=256+data=4")
    )
    assert copied == repeated


def test_each_phase_names_what_bounds_it(serve):
    h100 = macgrid.CHIPS["h100"]
    slow_launch = from_table(h100, {"fitted": {"launch": "1 ms"}})
    assert serve(Demand(1, 2048, 2)).phases["prefill"].bound == "matrix"
    assert serve(Demand(1, 8000, 2), chip=replace(h100, vector_lanes=2)).phases["prefill"].bound == "vector"
    assert serve(Demand(1, 8, 2), split="tensor=32").phases["decode"].bound == "links"
    assert serve(Demand(1, 8, 2), chip=slow_launch).phases["decode"].bound == "launches"


def test_each_kind_of_parallelism_gains_what_it_should(serve):
    one = serve(Demand(16, 1024, 9))
    data, pipeline = serve(Demand(64, 1024, 9), split="data=4"), serve(Demand(64, 1024, 9), split="pipeline=4")
    assert data.tokens_per_second == pytest.approx(4 * one.tokens_per_second) and data.memory == one.memory
    assert 2.8 < pipeline.tokens_per_second / one.tokens_per_second < 4
    assert pipeline.tokens_per_second_per_user < one.tokens_per_second_per_user
    assert pipeline.memory.weights < 0.3 * one.memory.weights

    tensor = serve(Demand(16, 1024, 9), split="tensor=4")
    assert 1.8 < tensor.tokens_per_second / one.tokens_per_second < 4
    assert tensor.memory[:2] == (one.memory.weights / 4, one.memory.cache / 4)
    mixed = serve(Demand(64, 1024, 9), split="tensor=2+data=2+pipeline=2")
    assert mixed.phases["decode"].tally.macs == pytest.approx(4 * one.phases["decode"].tally.macs)


def test_experts_are_spread_and_then_copied(serve):
    answers = {chips: serve(Demand(4096, 64, 2), "deepseek", split=f"expert={chips}") for chips in (64, 256, 1024)}
    one_expert = 58 * 3 * 7168 * 2048 * 2
    assert answers[64].memory.weights - answers[256].memory.weights == 3 * one_expert
    assert answers[1024].memory.weights == answers[256].memory.weights
    assert answers[64].tokens_per_second < answers[256].tokens_per_second < answers[1024].tokens_per_second
    assert any(row.kind == "all_to_all" for row in answers[64].phases["decode"].rows)


def test_narrow_and_sparse_weights_count_where_the_chip_has_them(serve):
    demand = Demand(1, 4096, 2)
    dense, sparse = serve(demand), serve(demand, sparse=True)
    in_blocks = READ_WEIGHTS - 4096 * 128256
    assert dense.memory.weights - sparse.memory.weights == in_blocks * (2 - 1.125)
    assert 1.4 < dense.time_to_first_token / sparse.time_to_first_token < 2
    assert dense.memory.weights - serve(demand, weights="int4").memory.weights == READ_WEIGHTS * (2 - 0.5625)
    fp8 = serve(demand, chip=from_table(macgrid.CHIPS["h100"], {"design": {"arithmetic": "e4m3"}}), kv="e4m3")
    assert 1.6 < dense.time_to_first_token / fp8.time_to_first_token < 2 and fp8.memory.cache == dense.memory.cache / 2
    with pytest.warns(macgrid.MacgridWarning, match="count as dense"):
        assert serve(demand, chip="tpu-v4", sparse=True).memory.weights == dense.memory.weights


def test_a_training_step_has_three_times_the_products_its_optimiser_and_an_all_reduce(serve):
    answer = serve(Demand(64, 2048, 1, trains=True), split="data=8")
    rows = answer.phases["training"].rows
    assert sum(row.tally.macs for row in rows if row.kind == "product") == 3 * 64 * 2048 * READ_WEIGHTS
    assert (answer.memory.gradients, answer.memory.optimizer) == (2 * WEIGHTS, 12 * WEIGHTS / 8)
    seconds = {row.module: row.tally.cycles / 1830e6 for row in rows}
    assert 1 < seconds["gradients"] / (2 * 7 / 8 * 2 * WEIGHTS / 450e9) < 1.4
    assert 1 < seconds["optimizer"] / (28 * WEIGHTS / 8 / 3350e9) < 1.2
    with pytest.raises(macgrid.MacgridError, match="of optimizer"):
        serve(Demand(64, 2048, 1, trains=True))


def test_the_command_reports_it_as_an_estimate_of_a_chip_like_that(cli, tmp_path):
    command = f"model {written(tmp_path / 'm', LLAMA_8B)} --chip h100 --chips 4 --parallel tensor=2,data --batch 6"
    status, out, err = cli(f"{command} --prompt-tokens 500 --tokens 40 --json --report page.html")
    assert status == 0, err
    fields = json.loads(out)
    prefill, decode = fields["phases"].values()
    assert (fields["chips"], fields["parallel"]) == (4, "tensor=2+data=2")
    assert fields["serving"]["time_to_first_token"] == pytest.approx(prefill["seconds"], rel=1e-4)
    assert fields["serving"]["tokens_per_second"] == pytest.approx(decode["tokens_per_second"], rel=1e-4)
    assert sum(decode["seconds_by_bound"].values()) == pytest.approx(decode["seconds"], rel=1e-4)
    assert decode["macs"] == 6 * (39 * READ_WEIGHTS + 32 * 32 * 256 * sum(range(501, 540)))
    assert "like an NVIDIA H100" in fields["method"] and "like an NVIDIA H100" in (tmp_path / "page.html").read_text()
    assert "for each user" in cli(f"{command} --context 100")[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--chip h100 --backend jit", "has no RTL"),
        ("--chip h100 --prompt hello", "reads no text"),
        ("--chip h100 --trace t.json", "no timeline"),
        ("--chip a100 --arithmetic e4m3", "cannot multiply e4m3"),
        ("--chip h100 --chips 6 --parallel tensor=4+data", "a multiple of 4 chips"),
        ("--chip h100 --chips 4 --parallel tensor+data", "all kinds but one"),
        ("--chip h100 --chips 2 --parallel expert", "no experts"),
        ("--chip h100 --chips 3 --parallel pipeline", "from 1 to 2 stages"),
        ("--chip h100 --context 9 --train", "only decodes"),
        ("--chip edge --context 9 --backend jit", "for an estimate"),
        ("--context 9", "for a chip"),
    ],
)
def test_what_cannot_be_estimated_is_refused(cli, tmp_path, flags, message):
    status, _, err = cli(f"model {written(tmp_path / 'm', 'llama')} {flags}")
    assert status == 2 and message in err
