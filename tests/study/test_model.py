"""`macgrid model`, on tiny language models with random weights."""

import json
import os
import subprocess
import sys

import pytest
import torch
import transformers

import macgrid
from language_models import CONFIGS, save
from macgrid.study.pytorch.language import step
from macgrid.study.pytorch.loading import load_model
from macgrid.study.pytorch.offload import Offload
from macgrid.study.pytorch.outline import Outline
from macgrid.study.target import Target
from support import ROOT

RUN = "--arithmetic bf16 --array 4x4 --json --tokens 4 --prompt"


@pytest.fixture
def run(cli):
    def run(command, *more):
        status, out, err = cli(f"model {command}", *more)
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_rtl_generates_what_golden_does(run, tmp_path, kind):
    folder = save(tmp_path / "model", kind, max_shard_size="10KB")
    rtl, golden = (run(f"{folder} --backend {backend} {RUN}", "w3 w4 w5") for backend in ("jit", "golden"))
    assert rtl["matches_golden"] and "simulated RTL" in rtl["method"] and "not simulated" in golden["method"]
    for key in ("text", "logits_sha256", "cycles", "products"):
        assert rtl[key] == golden[key]
    assert [each for each in rtl["host"] if "rotary" not in each["module"]] == []
    assert 0 < rtl["agreement"]["logit_error"] < 0.05

    expected = load_model(folder, weights=True).generate(torch.tensor([[3, 4, 5]]), max_new_tokens=4, do_sample=False)
    assert rtl["token_ids"] == expected[0, 3:].tolist() and rtl["agreement"]["top1"] == 1


def test_phases_rates_and_the_kv_cache(run, tmp_path):
    fields = run(f"{save(tmp_path / 'model', 'llama')} --batch 2 --clock 50 --score {RUN}", "w3 w4 w5")
    prefill, decode = fields["phases"].values()
    assert (prefill["tokens"], decode["tokens"], fields["agreement"]["positions"]) == (6, 6, 6)
    assert prefill["cycles"] + decode["cycles"] == fields["cycles"]
    assert decode["tokens_per_second"] == pytest.approx(6 * 50e6 / decode["cycles"])
    per_token = 2 * 2 * 2 * 4 * 2  # Keys and values, layers, shared heads, their width, bytes.
    assert fields["kv_cache"] == {
        "bytes_per_token": per_token,
        "bytes_written": 2 * 6 * per_token,
        "bytes_read": 2 * (4 + 5 + 6) * per_token * 2,  # Two query heads read each.
    }


def test_a_rate_of_tokens_says_what_it_leaves_out(cli, tmp_path):
    out = cli(f"model {save(tmp_path / 'model', 'gpt2')} --prompt-tokens 3 --backend golden --report r.html")[1]
    for shown in (out, (tmp_path / "r.html").read_text()):
        assert shown.count("a second, counting softmax, norms and activations as free") == 2


@pytest.mark.parametrize("kind", ["gpt2", "mistral"])
def test_shapes_without_weights_are_those_of_a_real_run(tmp_path, kind):
    model, state = load_model(save(tmp_path, kind), weights=True), {}
    offload = Offload(Target.of(macgrid.Design("bf16"), backend="golden"), also_host=["*rotary*"])
    with offload, torch.no_grad():
        for token in range(14):
            offload.phase = "decode" if token else "prefill"
            state = step(model, torch.ones(2, 1 if token else 3, dtype=torch.long), state)[1]
    (tmp_path / "model.safetensors").unlink()
    assert Outline(tmp_path).layers(2, 3, 14) == offload.layers


def test_a_model_too_large_to_load(run, tmp_path):
    sizes = {"hidden_size": 8192, "num_attention_heads": 64, "intermediate_size": 28672, "vocab_size": 128_256}
    transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_key_value_heads=8).save_pretrained(tmp_path)
    fields = run(
        f"{tmp_path} --prompt-tokens 1000 --tokens 2 --backend golden --array 256x256 --top accelerator --json"
    )
    weights = 2 * (2 * 8192 * (8192 + 1024) + 3 * 8192 * 28672) + 8192 * 128_256
    assert fields["phases"]["decode"]["macs"] == weights + 2 * 2 * 8192 * 1001
    assert "estimated" in fields["method"] and "text" not in fields


def test_a_topology_and_a_report(cli, run, tmp_path):
    (tmp_path / "net.csv").write_text("Layer, M, N, K,\n<b>one</b>, 3, 5, 7,\ntwo, 4, 4, 9,\n")
    design = macgrid.Design("int8", 4, 4)
    fields = run("net.csv --array 4x4 --batch 2 --report net.html --json")
    assert fields["cycles"] == sum(macgrid.golden.cycles(*mnk, design=design) for mnk in ((6, 5, 7), (8, 4, 9)))
    page = (tmp_path / "net.html").read_text()
    assert "one" in page and "<b>one" not in page
    assert "<b>one</b>" in cli("model net.csv --array 4x4")[1]


def test_a_mismatch_is_reported(cli, tmp_path):
    (tmp_path / "pe.py").write_text((ROOT / "examples/own_pe.py").read_text().replace("<< 4", "<< 3"))
    command = "model 4x4x4 --array 2x2 --pe pe.py:NibblePE"
    status, _, err = cli(command)
    assert status == 1 and "differ from the golden model" in err
    assert cli(command, "--no-check")[0] == 0


def edit(folder, **fields):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | fields))


def pickled(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def pickled_shard(folder):
    pickled(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"x": "pytorch_model.bin"}}')


def own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit(folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (pickled, "", "pickled ones are never loaded"),
        (pickled_shard, "", "only .safetensors shards"),
        (own_code, "", "code of its own, which is never run"),
        (lambda folder: (folder / "config.json").unlink(), "", "no config.json"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"x"), "", "cannot load the model"),
        (lambda folder: edit(folder, model_type="t5", is_encoder_decoder=True), "", "no causal language model"),
        (lambda folder: edit(folder, num_hidden_layers=3), "", "lacks 9 of"),
        (str, "--prompt=", "the prompt has no tokens"),
        (str, "--tokens 50", "40 positions"),
        (str, "--chat", "no chat template"),
        (str, "--prompt-tokens 3 --score", "without text"),
        (str, "--clock 0", "--clock"),
        (str, "--report x.txt", ".html"),
    ],
)
def test_bad_input_names_the_cause(cli, tmp_path, spoil, flags, message):
    spoil(folder := save(tmp_path / "model", "llama"))
    status, out, err = cli(f"model {folder} --backend golden {flags}")
    assert (status, out) == (2, "") and message in err
    assert not (folder / "ran").exists()


@pytest.mark.full
def test_a_model_runs_in_a_process_of_its_own(tmp_path):
    """Only there does the command hide the package `kernels` before Transformers has seen it."""
    command = [sys.executable, "-m", "macgrid", "model", save(tmp_path, "llama"), "--backend", "golden", *RUN.split()]
    done = subprocess.run([*command, "w3 w4"], capture_output=True, text=True)
    assert done.returncode == 0 and json.loads(done.stdout)["text"], done.stderr


@pytest.mark.full
def test_no_kernel_is_fetched(tmp_path):
    transformers.GPTNeoConfig(hidden_size=16, num_layers=2, attention_types=[[["global"], 2]]).save_pretrained(tmp_path)
    command = [sys.executable, "-m", "macgrid", "model", tmp_path, "--prompt-tokens", "4", "--backend", "golden"]
    done = subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True, check=True)
    assert "kernels" not in done.stdout + done.stderr


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "macgrid[models]" in cli("model distilbert/distilgpt2")[2]
    with pytest.raises(macgrid.MacgridError, match=r"\[models\]"):
        macgrid.study.offload(macgrid.Design())


@pytest.mark.full
def test_distilgpt2_on_the_rtl_is_the_golden_run(run):
    command = "distilbert/distilgpt2 --arithmetic bf16 --array 8x8 --tokens 4 --no-check --json --backend"
    rtl, golden = (run(command, backend) for backend in ("jit", "golden"))
    assert rtl["host"] == [] and rtl["agreement"]["top1"] == 1
    assert [rtl[key] == golden[key] for key in ("text", "logits_sha256", "cycles")] == [True] * 3


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "kind", "inputs"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM", lambda: torch.tensor([[504, 3575, 282, 4649, 314]])),
        ("timm/resnet18.a1_in1k", "ImageClassification", lambda: torch.rand(1, 3, 224, 224)),
    ],
)
def test_other_models_run_unchanged(name, kind, inputs):
    if name.startswith("timm"):
        model = (
            pytest.importorskip("timm", reason="timm needs a torchvision that suits this torch")
            .create_model(f"hf-hub:{name}", pretrained=True)
            .eval()
        )
    else:
        model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
            name, dtype=torch.float32, use_kernels=False
        )
    torch.manual_seed(0)
    x = inputs()
    with torch.no_grad():
        with macgrid.study.offload(macgrid.Design("bf16", 8, 8)) as trace:
            got = model(x)
        got, expected = (getattr(each, "logits", each) for each in (got, model(x)))
    assert not trace.host and trace.macs > 6e8
    assert 0 < (got - expected).norm() / expected.norm() < 0.02
