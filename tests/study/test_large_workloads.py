"""The work of costing a workload follows its distinct shapes, and not their sizes."""

import json

import pytest
import transformers

import macgrid
from macgrid.study import target, trace
from macgrid.study.pytorch import outline
from macgrid.study.sweep.points import Setup, by_shape
from macgrid.study.sweep.settings import settings_of
from macgrid.study.workload import Layer


def limit_calls(monkeypatch, module, name, most):
    """Fails at once, rather than after all the work that it is meant to rule out."""
    function = getattr(module, name)
    calls = []

    def counted(*args, **kwargs):
        calls.append(args)
        assert len(calls) <= most
        return function(*args, **kwargs)

    monkeypatch.setattr(module, name, counted)


@pytest.fixture
def language_model(tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 24}
    config = transformers.MistralConfig(
        **sizes, num_hidden_layers=2, vocab_size=30, max_position_embeddings=1 << 24, sliding_window=700
    )
    config.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("top", ["core", "mma", "accelerator"])
@pytest.mark.parametrize("workload", ["300000x300000x300000", "9999x9999x9999 --batch 16777215"])
def test_a_huge_product_takes_four_predictions(cli, monkeypatch, workload, top):
    limit_calls(monkeypatch, target, "predict", 4)
    status, out, err = cli(f"model {workload} --backend golden --top {top} --json")
    assert status == 0, err
    assert 0.5 < json.loads(out)["utilization"] <= 1


@pytest.mark.parametrize("backend", ["golden", "jit"])
def test_equal_pieces_are_costed_once(monkeypatch, rng, backend):
    monkeypatch.setattr(target, "_PIECE", 20)
    runner = target.Target.of(macgrid.Design("int8", 2, 2), backend=backend)
    every_piece = runner.multiply(rng.standard_normal((15, 5)), rng.standard_normal((5, 14)))[1]
    limit_calls(monkeypatch, target, "predict", 4)
    assert runner.cost(Layer("", 15, 14, 5, count=3)) == every_piece * 3


def test_errors_are_measured_at_few_depths(monkeypatch):
    limit_calls(monkeypatch, trace, "typical_errors", 3)
    runner = target.Target.of(macgrid.Design(), backend="golden")
    trace.Trace.of_layers([Layer("", 1, 1, k) for k in range(400, 1200)], runner, [runner.arithmetic])


def test_a_product_cut_into_slivers_says_so(cli):
    assert "jobs of 4x4x16000000" in cli("model 99x99x16000000 --backend golden")[2]
    assert not cli("model 300000x300000x300000 --backend golden")[2]


def test_the_longest_generation_has_few_rows(cli, monkeypatch, language_model):
    limit_calls(monkeypatch, trace.Trace, "add", 3000)
    flags = "--prompt-tokens 1000000 --tokens 100000 --batch 1000 --backend golden --json"
    status, out, err = cli(f"model {language_model} {flags}")
    assert status == 0, err
    fields = json.loads(out)
    assert fields["phases"]["decode"]["tokens"] == 99_999_000 and len(fields["host"]) < 10


@pytest.mark.full
def test_a_sampled_generation_has_the_figures_of_every_step(monkeypatch, language_model):
    def costed():
        layers = outline.Outline(language_model).layers(2, 10, 900)
        settings = settings_of(Setup({"top": "core"}), by_shape(layers), [], None)
        return trace.Trace.of_layers(layers, target.Target.of(macgrid.Design(), backend="golden")), settings

    sampled, sampled_settings = costed()
    monkeypatch.setattr(outline, "_MOST_STEPS", 1000)
    whole, whole_settings = costed()
    assert (sampled.macs, sampled_settings) == (whole.macs, whole_settings) and len(sampled) < len(whole) / 10
    assert (sampled.cycles, sampled.bytes) == pytest.approx((whole.cycles, whole.bytes), 0.002)
    assert (sampled.sources["cycles"], whole.sources["cycles"]) == ("formula, sampled", "formula")
