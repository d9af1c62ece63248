"""`macgrid model` on model files, encoders and vision models, and how a name finds them."""

import fractions
import json
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest
import torch
import transformers

import macgrid
from chips import PRECISE, SMALL_FLAGS
from macgrid import MacgridError
from onnx_models import EXACT, assert_like_runtime, normal, quantized, residual_network, runtime_outputs, saved

GOLDEN = f"{SMALL_FLAGS} --backend golden"
TWO_INPUTS = 'g (float[n,3] a, int64[n] b) => (float[n,3] "a/out", int64[n] file) { "a/out" = Neg(a) file = Neg(b) }'


@pytest.mark.full
def test_a_file_runs_on_the_rtl_and_is_checked(cli, rng):
    path = saved(Path("net.onnx"), "g (float[2,5] x) => (float[2,3] y) { y = MatMul(x, w) }", w=normal(rng, 5, 3))
    np.save("x.npy", x := normal(rng, 2, 5))
    status, out, _ = cli(f"model net.onnx {SMALL_FLAGS} --input x.npy --out y.npy --json --report net.html")
    fields = json.loads(out)
    assert (status, fields["matches_golden"], fields["macs"], fields["sources"]["cycles"]) == (0, True, 30, "simulated")
    assert (fields["outputs"][0]["name"], fields["outputs"][0]["argmax"]) == ("y", np.load("y.npy").argmax())
    np.testing.assert_allclose(np.load("y.npy"), runtime_outputs(path, x)[0], atol=0.05)


@pytest.mark.full
def test_a_quantised_file_of_floats_runs_on_tiny_and_exports_ports_of_codes(cli, rng):
    examples = [{"image": normal(rng, 1, 3, 12, 12)} for _ in range(8)]
    path = quantized(residual_network(Path("net.onnx"), rng), examples, "QDQ", "QUInt8")
    np.save("x.npy", x := examples[0]["image"])
    fields = json.loads(cli(f"model {path} --chip tiny --input x.npy --out y.npy --json")[1])
    step = fields["outputs"][0]["scale"]
    assert fields["matches_golden"]
    np.testing.assert_allclose(np.load("y.npy"), runtime_outputs(path, x)[0], atol=2.01 * step)
    port = json.loads(cli(f"export --chip tiny --model {path} --out ip --json")[1])["model"]["outputs"][0]
    assert (port["dtype"], port["scale"]) == ("int8", step)


def test_without_inputs_they_are_random_and_the_same_each_time(cli, rng):
    residual_network(Path("net.onnx"), rng)
    first, second = (cli(f"model net.onnx {GOLDEN}") for _ in range(2))
    assert first == second and "image, float32 (1, 3, 12, 12), from seeded random values" in first[1]


@pytest.mark.parametrize("inputs", ["named.npz", "unnamed.npz", "a.csv --input b.npy", "b=b.npy --input a=named.npz:a"])
def test_inputs_come_in_order_or_by_name(cli, inputs):
    saved(Path("net.onnx"), TWO_INPUTS)
    a, b = np.arange(6.0).reshape(2, 3), np.array([7, 8])
    np.savez("named.npz", b=b, a=a)
    np.savez("unnamed.npz", a, b)
    np.savetxt("a.csv", a, "%d", ",")
    np.save("b.npy", b)
    assert cli(f"model net.onnx {GOLDEN} --input {inputs} --out y.npz")[0] == 0
    with np.load("y.npz") as outputs:
        assert {name: each.tolist() for name, each in outputs.items()} == {"a/out": (-a).tolist(), "file": [-7, -8]}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("net.onnx", "add --chip"),
        (f"net.onnx {GOLDEN}", "'a' has the open shape ('n', 3)"),
        (f"gone.onnx {GOLDEN}", "gone.onnx: no such file"),
        (f"net.onnx {GOLDEN} --input a.npy", "takes 2 inputs ('a', 'b'), and not 1"),
        (f"net.onnx {GOLDEN} --input a.npy --input b=a.npy", "some inputs by name and some in order"),
        (f"net.onnx {GOLDEN} --input a=a.npy --input a=a.npy", "'a' twice"),
        (f"net.onnx {GOLDEN} --input a.npy --input a.npy", "'b' has the shape ('n',), and not (2, 3)"),
        (f"net.onnx {GOLDEN} --input a.npy --out a.npy", "would replace the input"),
        (f"net.onnx {GOLDEN} --out y.csv", "--out"),
        (f"net.onnx {GOLDEN} --tokens 3", "for a causal language model"),
        (f"net.onnx {GOLDEN} --prompt hello", "no tokenizer"),
        (f"net.onnx {GOLDEN} --batch 2", "leave out --batch"),
        ("4x4x4 --input a.npy", "--input and --out are for a model file"),
    ],
)
def test_bad_flags_are_refused(cli, flags, message):
    saved(Path("net.onnx"), TWO_INPUTS)
    np.save("a.npy", np.ones((2, 3)))
    status, _, err = cli(f"model {flags}")
    assert status == 2 and message in err
    assert np.load("a.npy").shape == (2, 3)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A folder stands for hf://owner/name. As in the Hub's cache, a file appears as a link once it is asked for."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    (remote / "onnx").mkdir(parents=True)

    def download(repo, file, **_):
        (cache / file).parent.mkdir(parents=True, exist_ok=True)
        if not (cache / file).exists():
            (cache / file).symlink_to(remote / file)
        return cache / file

    def listing(repo, **_):
        return [path.relative_to(remote).as_posix() for path in remote.rglob("*.*")]

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
    return remote


def test_a_repository_stands_for_its_usual_file_or_its_only_one(repository, rng):
    path = residual_network(repository / "onnx/large.onnx", rng)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="large.onnx_data", size_threshold=0)
    assert macgrid.compile("hf://owner/name").inputs[0].name == "image"
    saved(repository / "onnx/small.onnx", "g (float[1] small) => (float[1] y) { y = Neg(small) }")
    with pytest.raises(MacgridError, match=r"name one, as in hf://owner/name/onnx/large\.onnx"):
        macgrid.compile("hf://owner/name")
    assert macgrid.compile("hf://owner/name/onnx/small.onnx").inputs[0].name == "small"
    saved(repository / "onnx/model.onnx", "g (float[1] usual) => (float[1] y) { y = Neg(usual) }")
    assert macgrid.compile("hf://owner/name").inputs[0].name == "usual"


@pytest.mark.full
def test_an_onnx_file_needs_no_pytorch(tmp_path, rng):
    code = "import sys, macgrid; macgrid.compile(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, residual_network(tmp_path / "net.onnx", rng)], check=True)


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x, times, *, shift):
        return {"y": self.linear(x) * times + shift}


@pytest.mark.parametrize("rows", [2, 5], ids=["fixed", "open"])
def test_a_saved_pytorch_program(tmp_path, rows):
    model, path = Scaled().eval(), tmp_path / "model.pt2"
    shapes = None if rows == 2 else {"x": {0: torch.export.Dim("rows")}, "times": None, "shift": None}
    torch.export.save(
        torch.export.export(model, (torch.ones(2, 3), 3), {"shift": torch.ones(2)}, dynamic_shapes=shapes), path
    )
    inputs = {"shift": torch.randn(2), "x": torch.randn(rows, 3)}
    if shapes:
        with pytest.raises(MacgridError, match="'x' has the open shape"):
            macgrid.compile(path)
    program = macgrid.compile(path, inputs if shapes else (), chip=PRECISE)
    expected = model(times=3, **inputs)["y"].detach()
    np.testing.assert_allclose(program.run(inputs, backend="golden").outputs[0], expected, atol=1e-5)


def test_a_damaged_or_pickled_pytorch_program_is_refused(tmp_path):
    model, path = torch.nn.Linear(3, 2), tmp_path / "model.pt2"
    program = torch.export.export(model, (torch.ones(3),))
    torch.export.save(program, path)
    whole, weights = path.read_bytes(), model.weight.detach().numpy().tobytes()
    for contents in (whole[:-50], whole.replace(weights, weights[::-1])):
        path.write_bytes(contents)
        with pytest.raises(MacgridError, match="cut short, damaged"):
            macgrid.compile(path)
    program._example_inputs = ((fractions.Fraction(1, 2),), {})
    for save in (lambda: torch.export.save(program, path), lambda: torch.save(model, path)):
        save()
        with pytest.raises(MacgridError, match="pickled objects"):
            macgrid.compile(path)


SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def test_a_vision_model_of_transformers_keeps_its_head_and_its_names(cli, rng):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_labels=5, initializer_range=0.3, **SIZES)
    (model := transformers.ViTForImageClassification(config).eval()).save_pretrained("vit")
    np.save("x.npy", x := normal(rng, 2, 3, 8, 8))
    np.save("nhwc.npy", x.transpose(0, 2, 3, 1))
    assert cli(f"model vit {GOLDEN} --input x.npy --out y.npz")[0] == 0
    with np.load("y.npz") as outputs:
        np.testing.assert_allclose(outputs["logits"], model(torch.from_numpy(x)).logits.detach(), atol=0.05)
    assert "'pixel_values' has the shape" in (err := cli(f"model vit {GOLDEN} --input nhwc.npy")[2]) and "NHWC" in err


@pytest.mark.full
def test_an_encoder_of_transformers_reads_a_prompt(cli):
    torch.manual_seed(0)
    (model := transformers.BertModel(transformers.BertConfig(vocab_size=7, **SIZES)).eval()).save_pretrained("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "systolic", "array"]
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained("bert")
    assert cli(f"model bert {GOLDEN} --out y.npy --prompt", "systolic array")[0] == 0
    expected = model(torch.tensor([[2, 5, 6, 3]])).last_hidden_state.detach()
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=0.02)
    assert "input_ids, int64 (1, 16), from seeded random values" in cli(f"model bert {GOLDEN}")[1]


MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "The quick brown fox jumps over the lazy dog."


def tokens():
    encoded = transformers.AutoTokenizer.from_pretrained(MINILM)([SENTENCE], return_tensors="np")
    return encoded["input_ids"], encoded["attention_mask"], 0 * encoded["input_ids"]


def distance(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.full
@pytest.mark.parametrize(("file", "error"), [("", 0.01), ("/onnx/model_quantized.onnx", 0.16)])
def test_minilm_on_the_rtl(cli, file, error):
    status, out, _ = cli(f"model hf://{MINILM}{file} --chip edge --out y.npy --json --prompt", SENTENCE)
    assert status == 0 and json.loads(out)["matches_golden"]
    path = huggingface_hub.hf_hub_download(MINILM, file[1:] or "onnx/model.onnx")
    assert distance(np.load("y.npy"), runtime_outputs(path, *tokens())[0]) < error


@pytest.mark.full
def test_quantised_minilm_has_the_runtimes_sums_when_attention_is_in_fp32(tmp_path):
    model = onnx.load(huggingface_hub.hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    sums = [node.output[0] for node in model.graph.node if node.op_type == "MatMulInteger"]
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT32, None) for name in sums)
    onnx.save(model, tmp_path / "sums.onnx")
    assert len(sums) == 36
    assert_like_runtime(
        tmp_path / "sums.onnx", *tokens(), chip=macgrid.Chip(macgrid.Design(EXACT.design.modes[0], 32, 32))
    )
