"""Whole programs on the chip's RTL: random ones, compiled ones, and language models. They share one build."""

import json
import math
from collections import defaultdict

import numpy as np
import pytest
import torch

import macgrid
from chips import SMALL, SMALL_FLAGS, Function
from language_models import save
from macgrid import MacgridError
from macgrid.study.pytorch.loading import load_model
from random_models import random_program
from support import ROOT, assert_same_bits

PROMPT = "w3 w4 w5 w6 w7 w8 w9 w10"


@pytest.fixture
def run(cli):
    def run(command, *more):
        status, out, err = cli(f"model --json {command}", *more)
        assert status == 0, err
        return json.loads(out)

    return run


def test_random_programs_with_stalls_and_faults_cover_the_plan(cli):
    status, out, _ = cli(f"verify {SMALL_FLAGS} --cases 90 --jobs 1 --json")
    assert (status, json.loads(out)["failures"], json.loads(out)["coverage"]) == (0, [], 1)


def test_the_regression_reports_a_wrong_bit(cli, monkeypatch):
    from macgrid.golden.chip import core

    multiply = core.multiply
    monkeypatch.setattr(core, "multiply", lambda *arguments: multiply(*arguments) ^ 1)
    monkeypatch.setattr("macgrid.verify.shrinking._RUNS", 3)
    monkeypatch.setattr("macgrid.verify.chip_case.run_chips", without_waves(macgrid.verify.chip_case.run_chips))
    status, out, _ = cli(f"verify {SMALL_FLAGS} --cases 10 --jobs 1 --json")
    (failure,) = json.loads(out)["failures"]
    assert status == 1 and "bytes are wrong" in failure["fault"] and "--chip edge" in failure["command"]


def without_waves(function):
    """A build that records them takes as long as all these tests."""
    return lambda *arguments, waves=None, **options: function(*arguments, **options)


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_a_compiled_model_has_the_interpreters_bits_and_the_estimated_cycles(seed):
    program, x = random_program(seed, SMALL, largest=40)
    result, golden = program.run(x), program.run(x, backend="golden")
    assert_same_bits(result.outputs[0], golden.outputs[0])
    assert result.simulated and not golden.simulated
    assert program.estimate().cycles == golden.cycles == pytest.approx(result.cycles, rel=0.03)
    for name in ("computing", "vector_operations", "bytes_written"):
        assert golden.counters[name] == result.counters[name]
    assert sum(result.layers.values()) == result.cycles


def test_an_index_out_of_range_stops_the_rtl_and_the_next_run_is_right():
    table = torch.nn.Embedding(5, 3)
    program = macgrid.compile(table, torch.tensor([0, 1]), chip=SMALL)
    with pytest.raises(MacgridError, match="command 1 with INDEX_RANGE"):
        program.run(np.array([2, 5]))
    assert_same_bits(program.run(np.array([4, 0])).outputs[0], table.weight.detach().numpy()[[4, 0]])


def test_of_rows_with_one_index_the_last_counts_and_named_inputs_may_come_in_any_order():
    model = Function(lambda given: torch.zeros(3, 5).index_put([given["places"]], given["rows"]))
    places, rows = torch.tensor([2, 0, 2, 2, 0]), torch.arange(25.0).reshape(5, 5)
    program = macgrid.compile(model, ({"places": places, "rows": rows},), chip=SMALL)
    for backend in ("jit", "golden"):
        (output,) = program.run({"rows": rows, "places": places}, backend=backend).outputs
        assert output[:, 0].tolist() == [20, 0, 15]


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("llama", "--batch 3"),
        ("mistral", ""),
        ("gpt2", "--weights int8 --group 16"),
        ("opt", "--kv fp16"),
        ("gpt_neo", ""),
        pytest.param("mixtral", "", marks=pytest.mark.full),
    ],
)
def test_the_rtl_generates_what_pytorch_does(run, tmp_path, kind, flags):
    folder = save(tmp_path / "model", kind)
    fields = run(f"{folder} {SMALL_FLAGS} {flags} --tokens 4 --prompt", PROMPT)
    assert fields["matches_golden"] and fields["host"] == [] and fields["sources"]["cycles"] == "simulated"
    expected = load_model(folder, weights=True).generate(torch.arange(3, 11)[None], max_new_tokens=4, do_sample=False)
    assert fields["token_ids"] == expected[0, 8:].tolist()
    assert 0 < fields["agreement"]["logit_error"] < 0.05


def keys_of(value, path=""):
    if isinstance(value, list):
        return set().union(*(keys_of(each, f"{path}[]") for each in value))
    if isinstance(value, dict):
        return {path}.union(*(keys_of(each, f"{path}.{key}") for key, each in value.items()))
    return {path}


def test_a_chip_keeps_every_key_and_its_figures_add_up(run, tmp_path):
    request = f"{save(tmp_path / 'model', 'gpt2')} --tokens 3 --score --prompt"
    without = run(f"{request} w1 --top accelerator --backend golden")
    fields = run(f"{request}", PROMPT, *SMALL_FLAGS.split(), "--report", "page.html", "--trace", "trace.json")
    assert {key for key in keys_of(without) - keys_of(fields) if "relative_error" not in key} == set()

    counters, (prefill, decode) = fields["counters"], fields["phases"].values()
    assert fields["cycles"] == counters["cycles"] == sum(row["cycles"] for row in fields["layers"])
    assert fields["cycles"] == prefill["counters"]["cycles"] + decode["counters"]["cycles"]
    assert fields["bytes"] == counters["bytes_read"] + counters["bytes_written"]
    assert fields["cost"]["computing"] == counters["computing"]
    per_token = 2 * 2 * 16 * 2  # Keys and values, layers, their width, bytes.
    assert fields["kv_cache"] == {
        "bytes_per_token": per_token,
        "bytes_written": 10 * per_token,
        "bytes_read": 20 * per_token,
    }

    assert 'id="timeline"' in (tmp_path / "page.html").read_text()
    tracks = defaultdict(list)
    for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]:
        if event["ph"] == "X":
            tracks[event["tid"]] += [event["args"]["start"], event["args"]["start"] + event["args"]["cycles"]]
    assert len(tracks) == 4 and all(times == sorted(times) for times in tracks.values())
    assert max(map(max, tracks.values())) == pytest.approx(fields["cycles"], abs=5)


def test_tokens_are_printed_as_they_come_and_a_wrong_byte_is_a_mismatch(cli, tmp_path, monkeypatch):
    from macgrid.study.chip.machine import Machine

    def simulate_then_spoil(machine, entries, launches, *others):
        profile = simulate(machine, entries, launches, *others)
        machine.memories[0][machine.executables[0].regions["states"].start] ^= launches[0].scalars[0] == 9
        return profile

    simulate = Machine._simulate
    monkeypatch.setattr(Machine, "_simulate", simulate_then_spoil)
    status, out, err = cli(f"model {save(tmp_path / 'model', 'gpt2')} {SMALL_FLAGS} --tokens 3 --prompt", PROMPT)
    assert status == 1 and "1 bytes of memory differ" in err
    assert [line.split()[:2] for line in out.splitlines()] == [["token", "1"], ["token", "2"]]


def test_shapes_alone_give_the_same_cycles(run, tmp_path):
    folder = save(tmp_path / "model", "gpt2")
    real = run(f"{folder} {SMALL_FLAGS} --tokens 3 --prompt", PROMPT)
    simulated, estimated = (
        run(f"{folder} {SMALL_FLAGS} --tokens 3 --prompt-tokens 8 --backend {x}") for x in ("jit", "golden")
    )
    assert simulated["cycles"] == real["cycles"] == pytest.approx(estimated["cycles"], rel=0.03)
    assert estimated["sources"]["cycles"] == "performance model"


def test_the_clock_is_the_chips_unless_a_flag_gives_one(run, tmp_path):
    command = f"{save(tmp_path / 'model', 'gpt2')} --prompt-tokens 2 --tokens 1 --backend golden --chip"
    chip = ROOT / "examples/chip.toml"
    assert [run(command, chip, *flags)["clock_mhz"] for flags in ([], ["--clock", 1000])] == [400, 1000]


def test_a_decode_step_skips_the_cache_that_is_not_yet_filled(run, tmp_path):
    folder = save(tmp_path / "model", "llama")
    config = json.loads((folder / "config.json").read_text()) | {
        "max_position_embeddings": 1000,
        "num_hidden_layers": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    cache = run(f"{folder} {SMALL_FLAGS} --tokens 300 --prompt-tokens 1 --backend golden")["kv_cache"]
    assert 1 <= cache["bytes_read"] / (cache["bytes_per_token"] * sum(range(2, 301))) < 1.2


@pytest.mark.parametrize("hardware", [SMALL_FLAGS, "--arithmetic bf16"])
def test_a_text_file_gets_the_perplexity_that_transformers_gives(run, tmp_path, hardware):
    folder, tokens = save(tmp_path / "model", "gpt2"), np.random.default_rng(0).integers(30, size=40)
    (tmp_path / "text.txt").write_text("\r\n".join(f"w{token}" for token in tokens), "utf-16")
    agreement = run(f"{folder} {hardware} --backend golden --score text.txt --score-tokens 29 --window 12")["agreement"]

    model, windows = load_model(folder, weights=True), torch.tensor(tokens[:29])[None].split(12, dim=1)
    loss = sum(model(each, labels=each).loss.item() * (each.numel() - 1) for each in windows) / 26
    assert (agreement["positions"], agreement["predicted_tokens"]) == (29, 26)
    assert agreement["float32_perplexity"] == pytest.approx(math.exp(loss), rel=1e-5)
    assert 1e-5 < abs(agreement["perplexity"] / math.exp(loss) - 1) < 0.02
    assert 0 < agreement["kl_divergence"] < 1e-3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--weights int4", "add --chip"),
        ("--sram 1M", "add --chip"),
        ("--trace t.json", "add --chip"),
        ("--chip edge --host lm_head", "nothing stays on the host"),
        ("--chip edge --kv int8", "e4m3"),
        ("--chip edge --top mma", "weight-stationary"),
        ("--chip edge --array 12x12", "power of two"),
        ("--chip edge notes.txt", "follows --score"),
        ("--chip edge --score missing.txt", "missing.txt"),
        ("--chip edge --window 5", "--score FILE"),
    ],
)
def test_bad_flags_are_refused_before_a_model_is_read(cli, flags, message):
    status, _, err = cli(f"model nowhere {flags}")
    assert status == 2 and message in err
