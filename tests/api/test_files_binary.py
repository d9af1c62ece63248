"""NumPy files, safetensors, checkpoints and the Hub, and how a source names them."""

import io
import json
import pickle
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import errors
from huggingface_hub.utils import filter_repo_objects
from safetensors.numpy import load_file, save, save_file

from macgrid.files import is_text, read_array, tensors
from macgrid.files.hub import model_folder
from macgrid.spec.errors import MacgridError

A = np.arange(6, dtype=np.float32).reshape(2, 3) - 2.5
B = np.array([[7, -8]], np.int8)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same(got, want):
    assert (type(got), got.dtype, got.shape, got.tobytes()) == (np.ndarray, want.dtype, want.shape, want.tobytes())
    assert got.flags.writeable


def assert_refused(source, message):
    with pytest.raises(MacgridError, match=message):
        read_array(source)


def saved(write, *args, **options):
    write(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def npy_header(shape):
    return saved(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


def zipped(member, data=b""):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(member, data)
    return file.getvalue()


def every_code(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype).reshape(16, -1)


def write_sharded(folder):
    folder.mkdir(parents=True)
    save_file({"h.0.weight": A}, folder / "one.safetensors")
    save_file({"h.1.weight": B}, folder / "two.safetensors")
    shards = {"h.0.weight": "one.safetensors", "h.1.weight": "two.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


@pytest.mark.parametrize(
    "array",
    [A, A.T, B, A > 0, A[:0], np.array(3.0), every_code(ml_dtypes.bfloat16), every_code(ml_dtypes.float8_e5m2)],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_numpy_files_come_back_as_stored(array, monkeypatch):
    monkeypatch.setattr(tensors, "_CHUNK_BYTES", 13)
    np.save("a.npy", array)
    np.savez_compressed("a.npz", first=B, second=array)
    assert_same(read_array("a.npy"), array)
    assert_same(read_array("a.npz:second"), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions_and_byte_order(version):
    Path("a.npy").write_bytes(saved(np.lib.format.write_array, A.astype(">f4"), version))
    assert_same(read_array("a.npy"), A)


@pytest.mark.parametrize("dtype", [np.float16, np.int16, np.uint8, "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_safetensors_keep_every_code(dtype):
    save_file({"a": A, "w": every_code(dtype), "z": B}, "a.safetensors", metadata={"format": "pt"})
    assert_same(read_array("a.safetensors:w"), every_code(dtype))


def test_a_header_length_that_looks_like_a_pickle():
    header = json.dumps({"w": {"dtype": "I8", "shape": [1, 2], "data_offsets": [0, 2]}}).ljust(0x280).encode()
    data = len(header).to_bytes(8, "little") + header + B.tobytes()
    Path("a.safetensors").write_bytes(data)
    assert_same(read_array("a.safetensors"), B)
    Path("a.safetensors").write_bytes(data[:-1])
    assert_refused("a.safetensors", "cut short")


def test_awkward_paths_and_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("run 1").mkdir()
    Path("run 1:b.npz:c").mkdir()
    Path("run 1:b.npz:c/W.NPZ").write_bytes(saved(np.savez, **{"dense/kernel:0": A, "x.npy": B}))
    assert_same(read_array("~/run 1:b.npz:c/W.NPZ:dense/kernel:0"), A)
    assert_same(read_array("run 1:b.npz:c/W.NPZ:x.npy"), B)
    Path("~12:30.csv").write_text("1;2\n")
    assert read_array("~12:30.csv").tolist() == [[1, 2]]


def test_names():
    save_file({"only": A}, "one.safetensors", metadata={"format": "pt"})
    assert_same(read_array("one.safetensors"), A)
    np.savez("many.npz", **{f"model.h.{layer}.weight": A for layer in range(10)})
    assert_refused("many.npz", "holds 10 arrays.*many.npz:NAME.*model.h.0.weight.*and 2 more")
    assert_refused("many.npz:h.9.weight", r"did you mean model.h.9.weight\?")
    assert_refused("many.npz:model.h.3.wieght", "did you mean model.h.3.weight")
    np.save("a.npy", A)
    assert_refused("a.npy:w", "leave out ':w'")


def test_local_checkpoints():
    write_sharded(Path("model"))
    assert_same(read_array("model:h.1.weight"), B)
    assert_same(read_array("model/model.safetensors.index.json:h.0.weight"), A)
    Path("model/model.safetensors.index.json").unlink()
    assert_refused("model:h.1.weight", "2 checkpoint files")
    Path("model/two.safetensors").unlink()
    assert_same(read_array("model"), A)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.npy", b"", "is empty"),
        ("a.npy", b"1,2\n3,4\n", "not a .npy file"),
        ("a.npy", saved(np.save, np.array([{}])), "pickled Python objects"),
        ("a.npy", saved(np.save, np.array(["1"])), "not plain numbers"),
        ("a.npy", saved(np.save, np.zeros(2, "i1,i1")), "not plain numbers"),
        ("a.npy", saved(np.save, A.astype(ml_dtypes.float8_e4m3fn)), "does not record their format"),
        ("a.npy", saved(np.save, A) * 2, "promises 24 bytes of data and 176 follow"),
        ("a.npy", npy_header((40_000, 40_000)), "promises 6,400,000,000 bytes"),
        ("a.npy", npy_header((2**16, 2**16)), "past the limit of 2,147,483,648 elements"),
        ("a.npy", npy_header((-1, -1)) + bytes(4), "damaged"),
        ("a.npy", saved(np.savez, A), "give it the suffix .npz"),
        ("a.npz", zipped("w.npy", npy_header((2**16, 2**16))), "a.npz:w has the shape 65536×65536"),
        ("a.npz", zipped("archive/data.pkl"), "is a pickle"),
        ("a.npz", saved(np.savez), "holds no arrays"),
        ("a.npz", saved(np.savez, A).replace(A.tobytes(), (-A).tobytes()), "damaged.*CRC"),
        *((f"a.{suffix}", pickle.dumps(A), "a pickle") for suffix in ("pt", "bin", "npy", "npz", "safetensors", "csv")),
        ("a.txt", pickle.dumps(A, protocol=0), "is a pickle"),
        ("a.XLSX", b"", "save the sheet as CSV"),
        ("a.csv", zipped("[Content_Types].xml"), "save the sheet as CSV"),
        ("a.dat", saved(np.save, A), "give it the suffix .npy"),
        ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.safetensors", save({"w": A}).replace(b"[2,3]", b"[9,9]"), "damaged"),
        ("a.index.json", b'{"weight_map": [1]}', "not a checkpoint's index"),
        ("a.index.json", b'{"weight_map": {"w": "model.bin"}}', "only .safetensors shards"),
        ("a.index.json", b'{"weight_map": {"w": "../a.safetensors"}}', "within the checkpoint's folder"),
        ("a.index.json", b'{"weight_map": {"w": "gone.safetensors"}}', "gone.safetensors: no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(name, data, message):
    Path(name).write_bytes(data)
    assert_refused(name, message)


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.npy", saved(np.save, A)), ("a.npz", saved(np.savez_compressed, A)), ("a.safetensors", save({"w": A}))],
    ids=["npy", "npz", "safetensors"],
)
def test_every_cut_is_refused_and_no_damage_crashes(name, data):
    for at in range(1, len(data)):
        Path(name).write_bytes(data[:at])
        assert_refused(name, "cut short|unpack it")
        Path(name).write_bytes(data[:at] + bytes([data[at] ^ 0x81]) + data[at + 1 :])
        try:
            assert read_array(name).shape == A.shape
        except MacgridError:
            continue


def test_f4_is_unpacked_as_pytorch_packs_it():
    torch = pytest.importorskip("torch")
    save_torch = pytest.importorskip("safetensors.torch").save_file
    pairs = torch.tensor([[0x21, 0x43], [0xF7, 0x95], [0x00, 0x06]], dtype=torch.uint8)
    save_torch({"w": pairs.view(torch.float4_e2m1fn_x2)}, "a.safetensors")
    want = [[0.5, 1, 1.5, 2], [6, -6, 3, -0.5], [0, 0, 4, 0]]
    assert_same(read_array("a.safetensors"), np.array(want, ml_dtypes.float4_e2m1fn))


def test_safetensors_size_limit(monkeypatch):
    monkeypatch.setattr(tensors, "MAX_ELEMENTS", 5)
    save_file({"a": A, "b": B}, "a.safetensors")
    assert_same(read_array("a.safetensors:b"), B)
    assert_refused("a.safetensors:a", "2×3, past the limit")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "name is empty"),
        (".", "is a folder"),
        ("gone.csv", "^gone.csv: no such file"),
        ("gone.npz:a:b", "^gone.npz: no such file"),
        ("a\0.npy", "cannot be a file's name"),
        ("a" * 300, "cannot read"),
    ],
)
def test_bad_paths(source, message):
    assert_refused(source, message)


def test_is_text():
    Path("model").mkdir()
    assert all(map(is_text, ["a.csv", "a.TXT", "a", "12:30.tsv"]))
    assert not any(map(is_text, ["a.NPY", "a.npz:b.csv", "a.safetensors", "a.pt", "hf://o/m:w", "model:w", "model"]))


def hub_error(kind, status=None, cause=None):
    """One of the client's errors, made without its constructor, which differs between versions."""
    error = kind.__new__(kind)
    error.response, error.__cause__ = SimpleNamespace(status_code=status), cause
    if status is None:
        del error.response
    return error


@pytest.fixture
def hub(monkeypatch):
    """Serve the folder `hub` in place of the Hub. What is not there raises `hub.error`."""
    hub = SimpleNamespace(served=[], error=hub_error(errors.EntryNotFoundError, 404))

    def download(repo, file, *, revision, local_files_only):
        if not (path := Path("hub", repo, file)).exists():
            raise hub.error
        hub.served.append((file, revision))
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    write_sharded(Path("hub/owner/sharded"))
    Path("hub/owner/whole").mkdir()
    save_file({"h.0.weight": A, "a/b:0": B}, "hub/owner/whole/model.safetensors")
    return hub


@pytest.mark.parametrize(
    ("source", "files", "revision"),
    [
        ("hf://owner/whole:a/b:0", ["model.safetensors"], None),
        ("hf://owner/whole@refs/pr/1:a/b:0", ["model.safetensors"], "refs/pr/1"),
        ("hf://owner/sharded:h.1.weight@v2", ["model.safetensors.index.json", "two.safetensors"], "v2"),
        ("hf://owner/sharded/two.safetensors", ["two.safetensors"], None),
        ("hf://owner/sharded@v2/two.safetensors", ["two.safetensors"], "v2"),
        ("hf://owner/sharded/two.safetensors@v2", ["two.safetensors"], "v2"),
        ("hf://owner/sharded@refs/pr/1/two.safetensors:h.1.weight", ["two.safetensors"], "refs/pr/1"),
        ("hf://models/owner/sharded@a%2Fb/two.safetensors", ["two.safetensors"], "a/b"),
        ("hf://models/owner/whole:a/b:0", ["model.safetensors"], None),
        ("HF://owner/whole/@release/v1.0:a/b:0", ["model.safetensors"], "release/v1.0"),
        ("hf://owner/whole@release/v1.0:a/b:0", ["model.safetensors"], "release/v1.0"),
        ("https://huggingface.co/owner/sharded/blob/v2/two.safetensors", ["two.safetensors"], "v2"),
    ],
)
def test_hub_downloads_only_what_it_needs(hub, source, files, revision):
    assert_same(read_array(source), B)
    assert hub.served == [(file, revision) for file in files]


@pytest.mark.parametrize(
    ("source", "folder", "revision"),
    [
        ("owner/whole", "owner/whole", None),
        ("hf://models/owner/whole", "owner/whole", None),
        ("hf://owner/whole@v2/config.json", "owner/whole", "v2"),
        ("hf://owner/whole@release/v2", "owner/whole", "release/v2"),
        ("hf://owner/whole@main/small", "owner/whole/small", "main"),
        ("hf://owner/whole@v2/small/model.safetensors", "owner/whole/small", "v2"),
        ("https://huggingface.co/owner/whole/", "owner/whole", None),
        ("https://huggingface.co/owner/whole/tree/v2", "owner/whole", "v2"),
        ("gpt2", "gpt2", None),
        ("hf://gpt2@v2", "gpt2", "v2"),
        ("https://huggingface.co/gpt2", "gpt2", None),
    ],
)
def test_a_models_address(hub, source, folder, revision):
    Path("hub", folder).mkdir(exist_ok=True)
    Path("hub", folder, "config.json").touch()
    assert model_folder(source, weights=False) == Path("hub", folder)
    assert [served for _, served in hub.served] == [revision]


@pytest.fixture
def snapshots(hub, monkeypatch):
    """The patterns of each snapshot that was asked for. `hub.snapshot_error` is raised if it is set."""
    asked = []
    hub.snapshot_error = None

    def snapshot(repo, *, revision, allow_patterns):
        if hub.snapshot_error:
            raise hub.snapshot_error
        asked.append(allow_patterns)
        return f"hub/{repo}"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    Path("hub/owner/whole/config.json").touch()
    return asked


def test_a_tokenizer_comes_without_code_or_pickles(snapshots):
    Path("hub/owner/whole/tokenizer.json").touch()
    assert model_folder("owner/whole", weights=True) == Path("hub/owner/whole")
    files = ["tokenizer.json", "merges.txt", "tokenization.py", "pytorch_model.bin", "onnx/tokenizer.json"]
    assert list(filter_repo_objects(files, allow_patterns=snapshots[0])) == files[:2]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError("No space left on device"), "downloading the tokenizer of owner/whole failed.*No space left"),
        (hub_error(errors.LocalEntryNotFoundError), "cannot reach the Hub, and the tokenizer of owner/whole"),
        (None, "found no tokenizer in owner/whole"),
    ],
    ids=["disk", "connection", "listing"],
)
def test_a_tokenizer_that_fails_to_download_is_reported(hub, snapshots, error, message):
    hub.snapshot_error = error
    with pytest.raises(MacgridError, match=message):
        model_folder("owner/whole", weights=True)


def test_a_model_of_another_kind_is_named_before_its_weights_are_fetched(cli, hub, snapshots):
    config = '{"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {}}'
    Path("hub/owner/whole/config.json").write_text(config)
    status, _, err = cli("model hf://owner/whole")
    assert status == 2 and "timm_wrapper model is no causal language model" in err
    assert hub.served == [("config.json", None)]


def test_a_cached_sharded_model_works_offline(hub):
    hub.error = hub_error(errors.LocalEntryNotFoundError)
    assert_same(read_array("hf://owner/sharded:h.0.weight"), A)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (hub_error(errors.RepositoryNotFoundError, 401), "no model owner/other.*HF_TOKEN"),
        (hub_error(errors.GatedRepoError, 403), "is gated"),
        (hub_error(errors.RevisionNotFoundError, 404), "no revision 'v9'"),
        (hub_error(errors.EntryNotFoundError, 404), "found no model.safetensors"),
        (hub_error(errors.LocalEntryNotFoundError, cause=hub_error(errors.HfHubHTTPError, 404)), "found no model"),
        (hub_error(errors.LocalEntryNotFoundError), "cannot reach the Hub"),
        (OSError("No space left on device"), "failed.*No space left"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hub_failures(hub, error, message):
    hub.error = error
    assert_refused("hf://owner/other@v9:w", message)


def test_hub_names(hub):
    assert_refused("hf://owner/whole:transformer.h.0.weight", "^hf://owner/whole has no.*did you mean h.0.weight")
    assert_refused("hf://owner/sharded", "holds 2 arrays")
    assert_refused("hf://owner/whole/pytorch_model.bin:w", "write hf://owner/model:name")
    assert_refused("hf://owner/whole@v2/pytorch_model.bin:w", "only safetensors files")
    assert_refused("hf://datasets/owner/whole/a.safetensors:w", "is a dataset")
    assert_refused("hf://owner/whole@:w", "not a model's address")


def test_hub_without_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert_refused("hf://owner/model:w", r"pip install 'macgrid\[hub\]'")


@pytest.mark.full
def test_distilgpt2():
    name = "transformer.h.0.mlp.c_fc.weight"
    weights = read_array(f"hf://distilbert/distilgpt2:{name}")
    assert weights.shape == (768, 3072)
    assert_same(weights, load_file(huggingface_hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors"))[name])
