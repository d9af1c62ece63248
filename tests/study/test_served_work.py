"""The work that is counted for a model without weights is a server's, on every top."""

import json

import pytest
import torch
from configurations import DEEPSEEK_V3, SMALL, written

import macgrid
from macgrid.study.pytorch.dissection import dissect
from macgrid.study.pytorch.loading import load_model
from macgrid.study.pytorch.outline import Outline
from macgrid.study.serving.anatomy import Cut

TOPS = ["--top core --arithmetic bf16", "--top accelerator --arithmetic bf16", "--chip edge --coarse", "--chip h100"]


@pytest.fixture
def run(cli, tmp_path):
    def run(config, flags, **changes):
        status, out, err = cli(f"model {written(tmp_path / 'm', config, **changes)} --backend golden --json {flags}")
        assert status == 0, err
        return json.loads(out) | {"warnings": err}

    return run


def decoding(fields, module):
    return [row for row in fields["products"] if row["phase"] == "decode" and row["module"].endswith(module)]


@pytest.mark.parametrize("top", TOPS)
def test_attention_runs_on_the_latent_cache(run, top):
    fields = run("deepseek_v3", f"{top} --prompt-tokens 99 --tokens 2 --batch 3")
    assert sum(row["macs"] for row in decoding(fields, "self_attn")) == 2 * 3 * 4 * 100 * (24 + 8 + 24)
    assert sum(row["macs"] for row in decoding(fields, "kv_b_proj")) == 2 * 3 * 24 * 4 * (16 + 20)
    assert fields["kv_cache"]["bytes_per_token"] == 2 * (24 + 8) * 2


def test_deepseek_v3_takes_70_g_macs_a_token(run):
    fields = run(DEEPSEEK_V3, "--chip h100 --chips 32 --context 4000 --tokens 1")
    assert fields["macs"] == pytest.approx(36.6e9 + 61 * 128 * 4001 * (576 + 512), rel=0.005)


@pytest.mark.parametrize("top", TOPS)
def test_only_the_chosen_experts_count(run, top):
    fields = run("llama4_text", f"{top} --prompt-tokens 4 --tokens 2")
    assert sum(row["macs"] for row in decoding(fields, ".experts")) == 36_864


@pytest.mark.parametrize("top", TOPS[1::2])
def test_a_batch_reads_the_experts_that_it_is_expected_to_touch(run, top):
    rows = decoding(run("llama4_text", f"{top} --prompt-tokens 4 --tokens 2 --batch 16"), ".experts")
    touched = 16 * (1 - (15 / 16) ** 16)
    assert sum(row["count"] for row in rows) / 4 == pytest.approx(touched, abs=0.75)
    assert sum(row["macs"] for row in rows) == 16 * 36_864


@pytest.mark.parametrize("kind", SMALL)
def test_both_counts_of_a_decode_step_agree(run, kind):
    """One is of all layers at the true sizes, and the other of one layer of each kind at two tokens."""
    top, chip = (run(kind, f"{flags} --prompt-tokens 13 --tokens 3 --batch 2") for flags in TOPS[::3])
    on_lanes = sum(row["macs"] for row in decoding(top, "") if row["op"] == "convolution" or row["k"] == 8)
    assert chip["phases"]["decode"]["macs"] == top["phases"]["decode"]["macs"] - on_lanes
    assert chip["kv_cache"]["bytes_written"] == top["kv_cache"]["bytes_written"]


def test_code_that_routes_by_values_is_counted_as_it_runs_with_weights(tmp_path):
    outline = Outline(written(tmp_path, "jetmoe"))
    model = type(outline.model)(outline.model.config).eval()
    model.set_attn_implementation("eager")
    with macgrid.study.offload(macgrid.Design("bf16"), backend="golden", host="*rotary*") as trace, torch.no_grad():
        model(torch.randint(100, (2, 7)), logits_to_keep=1)
    assert sum(layer.macs for layer in outline.layers(2, 7, 1)) == trace.macs


@pytest.mark.parametrize("top", ["--arithmetic bf16", "--chip edge"])
def test_a_hybrids_cache_is_that_of_its_attention_and_its_states(run, top):
    cache = run("jamba", f"{top} --prompt-tokens 5 --tokens 3")["kv_cache"]
    assert cache["bytes_per_token"] == 2 * 2 * 32 * 2
    assert cache["state_bytes"] == 4 * 128 * (8 + 4) * 2
    group = 2 if "arithmetic" in top else 1  # On a design, each query head reads its keys.
    assert cache["bytes_read"] == (6 + 7) * cache["bytes_per_token"] * group + 2 * cache["state_bytes"]


def test_the_cache_has_its_block_scales_and_ends_at_a_window(run):
    cache = run("mistral", "--arithmetic b200-nvfp4-fp32 --prompt-tokens 10 --tokens 5")["kv_cache"]
    assert cache["bytes_per_token"] == 128 * (4 + 8 / 16) / 8
    assert cache["bytes_read"] == (11 + 12 + 12 + 12) * cache["bytes_per_token"] * 2


def test_yarn_reaches_as_far_as_its_scaling(run, cli, tmp_path):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768, "rope_theta": 1e6}
    yarn = {"rope_parameters": rope, "max_position_embeddings": 40960}
    assert run("llama", "--chip h100 --prompt-tokens 131072 --tokens 1", **yarn)["prompt_tokens"] == 131072
    status, _, err = cli(f"model {tmp_path / 'm'} --chip h100 --prompt-tokens 131072 --tokens 2")
    assert status == 2 and "131,072 positions" in err


def test_a_choice_without_experts_is_warned_of(run):
    assert not run("mixtral", "--chip h100")["warnings"]
    sparse_attention = {"model_type": "deepseek_v32", "num_hidden_layers": 1}
    assert "indexer makes a choice" in run(sparse_attention, "--chip h100")["warnings"]


def test_products_between_the_expansion_and_the_attention_stay_as_they_are(run):
    fields = run({"model_type": "deepseek_v32", "num_hidden_layers": 1}, "--prompt-tokens 9 --tokens 2")
    assert [(row["m"], row["n"], row["k"]) for row in decoding(fields, "wk")] == [(1, 128, 7168)]
    assert sum(row["macs"] for row in decoding(fields, "self_attn")) == 128 * 10 * (576 + 512)


def test_a_wrapper_counts_as_its_language_model_and_quantised_weights_are_warned_of(run):
    wrapped = run(
        {"model_type": "llava", "text_config": SMALL["llama"] | {"model_type": "llama"}}, "--chip h100 --coarse"
    )
    quantized = run("llama", "--chip h100", quantization_config={"quant_method": "awq"})
    assert wrapped["cycles"] == quantized["cycles"] and "published quantised" in quantized["warnings"]


def test_products_are_cut_so_that_only_a_blocks_results_are_summed(tmp_path):
    anatomy = dissect(load_model(written(tmp_path, DEEPSEEK_V3, num_hidden_layers=9), weights=False))
    cuts = {(each.module.removesuffix("_proj"), each.cut, each.reduced) for each in anatomy.blocks[-1].linears}
    assert cuts >= {
        ("self_attn.q_a", Cut.NONE, False),
        ("self_attn.q_b", Cut.ALONG_N, False),
        ("self_attn.o", Cut.ALONG_K, True),
        ("mlp.gate", Cut.NONE, False),
        ("mlp.experts", Cut.ALONG_K, False),
        ("mlp.shared_experts.down", Cut.ALONG_K, True),
    }
    assert sorted(times for _, times in anatomy.kinds()) == [1, 1, 3, 6]
