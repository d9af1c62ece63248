import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from macgrid import PRESETS
from macgrid.golden.codes import decode
from macgrid.golden.product import dots
from macgrid.verify.stimulus import random_dots
from support import SILICON, needs_recordings


def replay(cli, folder, flags="", status=0):
    got, out, err = cli(f"verify recordings --json {flags}", folder)
    assert got == status, err
    return json.loads(out)


@pytest.mark.full
@needs_recordings
def test_every_recording_and_corner_matches(cli):
    report = replay(cli, SILICON)
    assert all(each["rows"] == each["rtl"] == each["golden"] for each in report["sets"])
    archives = [each for each in report["sets"] if each["set"].endswith(".npz")]
    assert sum(each["rows"] for each in archives if each["source"] == "recorded") >= 90_000
    assert sum(each["source"] == "computed" for each in archives) >= 50
    assert sum(each["set"].endswith(".txt") for each in report["sets"]) >= 3
    assert not report["skipped"]


@needs_recordings
@pytest.mark.parametrize("name", ["v100_fp16_fp32", "h100_e4m3_fp16_viafp16", "corners/b200_nvfp4_fp32"])
def test_a_sample_on_icarus(cli, name):
    assert replay(cli, SILICON / f"{name}.npz", "--backend icarus --count 20")["sets"][0]["rtl"] == 20


@needs_recordings
@pytest.mark.full
def test_a_sample_of_every_set_on_icarus(cli):
    assert replay(cli, SILICON, "--backend icarus --count 40")["passed"]


def test_a_wrong_row_is_shown(cli, rng):
    a, b, c = random_dots(rng, PRESETS["v100-fp16-fp16"], 9).words.values()
    d = dots(a, b, c, PRESETS["v100-fp16-fp16"])
    d[7] ^= 1
    np.savez("v100_fp16_fp16.npz", a=a, b=b, c=c, d=d)
    np.savez("other.npz", a=a)
    status, out, _ = cli("verify recordings .")
    assert status == 1 and "matches 8 of 9 rows" in out and "skipped 1" in out
    assert f"row 8: expected 0x{d[7]:04X}" in out and f"RTL 0x{d[7] ^ 1:04X}" in out


@pytest.fixture
def authors_folder(cli, rng):
    """Our own numbers in the authors' layout, with CRLF and trailing spaces."""
    folder = Path("repo/model_validation/H200/E5M2")
    folder.mkdir(parents=True)
    a, b = rng.normal(size=(2, 6, 32)).astype(ml_dtypes.float8_e5m2)
    c = rng.random(6, np.float32)
    files = {"a_H200_E5M2": a, "b_H200_E5M2": b, "c_H200_fp32": c}
    for name, addend in (
        ("h200-e5m2-fp32", np.uint32(0 * c)),
        ("h200-e5m2-fp16-viafp16", np.float16(c).view(np.uint16)),
    ):
        output = PRESETS[name].output
        files[f"d_H200_{output.name}"] = decode(dots(a.view(np.uint8), b.view(np.uint8), addend, PRESETS[name]), output)
    for name, values in files.items():
        rows, digits = values.astype(np.float32).view(np.uint32).reshape(6, -1), "08x" if name[0] in "ab" else "032b"
        (folder / f"{name}.txt").write_text("".join("".join(f"{x:{digits}} " for x in row) + "\r\n" for row in rows))
    return folder


@pytest.mark.parametrize("start", ["repo", "repo/model_validation/H200/E5M2"])
def test_the_authors_layout(cli, authors_folder, start):
    found = [(each["arithmetic"], each["rtl"]) for each in replay(cli, start)["sets"]]
    assert found == [("h200-e5m2-fp16-viafp16", 6), ("h200-e5m2-fp32", 6)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-9], "line 6: '"),
        (lambda text: text[:-12], "line 6: 31 words"),
        (lambda text: text.split("\n", 1)[1], "the same rows"),
        (lambda text: "3f800001" + text[8:], "no e5m2 value"),
        (lambda text: "", "the same rows"),
    ],
)
def test_a_damaged_file_is_named(cli, authors_folder, damage, message):
    path = authors_folder / "b_H200_E5M2.txt"
    path.write_text(damage(path.read_text() + "\n"))
    status, _, err = cli("verify recordings repo")
    assert status == 2 and message in err and "E5M2" in err


@pytest.mark.parametrize(("folder", "message"), [(".", "holds no recordings"), ("nowhere", "no folder")])
def test_nothing_to_replay_is_an_error(cli, folder, message):
    status, _, err = cli("verify recordings", folder)
    assert status == 2 and message in err
