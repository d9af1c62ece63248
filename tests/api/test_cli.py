import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from macgrid import Design, golden
from support import ROOT, assert_same_bits

SMALL = "--array 3x2"


def report(cli, command):
    status, out, _ = cli(f"{command} --json")
    assert status == 0
    return json.loads(out)


@pytest.mark.parametrize("name", ["int8", "uint8", "fp16", "bf16"])
def test_a_random_product(cli, name):
    fields = report(cli, f"matmul --random 5x6x7 --seed 2 --arithmetic {name} {SMALL}")
    assert fields["matches_golden"] is True
    assert fields["cycles"] == golden.cycles(5, 6, 7, design=Design(name, 3, 2))
    assert fields["utilization"] == 5 * 6 * 7 / (6 * fields["cycles"])
    assert (fields["relative_error"] == 0) if "int" in name else (0 < fields["relative_error"] < 0.01)


def test_the_seed_decides(cli):
    errors = [report(cli, f"matmul --random 5x6x7 --seed {s} --arithmetic bf16 {SMALL}")["max_error"] for s in "112"]
    assert errors[0] == errors[1] != errors[2]


def test_files_transposes_and_a_bias(cli, rng):
    a, b = rng.normal(size=(4, 3)), rng.normal(size=(2, 4)).astype(ml_dtypes.bfloat16)
    np.save("a.npy", a)
    np.savez("b.npz", w=b)
    Path("c.csv").write_text("0,5;-1,25\n")
    status, out, _ = cli(
        f"matmul a.npy b.npz:w --c c.csv --transpose-a --transpose-b --arithmetic bf16 {SMALL} --out d.npy"
    )
    assert status == 0 and "all 6 results match" in out
    assert_same_bits(np.load("d.npy"), golden.matmul(a.T, b.T, [0.5, -1.25], arithmetic="bf16"))


def test_out_is_in_real_units_unless_raw(cli):
    Path("a.csv").write_text("1.27\n")
    cli(f"matmul a.csv a.csv {SMALL} --out real.csv")
    cli(f"matmul a.csv a.csv {SMALL} --out raw.npy --raw")
    assert float(Path("real.csv").read_text()) == pytest.approx(1.27**2)
    assert_same_bits(np.load("raw.npy"), np.int32([[127 * 127]]))


def test_overflow_warns_on_standard_error_and_json_stays_valid(cli):
    Path("a.csv").write_text("70000;1\n1;1e6\n")
    status, out, err = cli(f"matmul a.csv random:2x2 --arithmetic fp16 {SMALL} --json")
    assert status == 0 and "warning: 2 of the values in A overflow fp16" in err
    assert json.loads(out, parse_constant=pytest.fail)["max_error"] is None


def test_a_mismatch_shows_both_bit_patterns(cli):
    Path("pe.py").write_text((ROOT / "examples/own_pe.py").read_text().replace("<< 4", "<< 3"))
    Path("a.csv").write_text("1\n")
    Path("b.csv").write_text("5;16\n")
    status, out, _ = cli(f"matmul a.csv b.csv {SMALL} --pe pe.py:NibblePE")
    assert status == 1
    assert "MISMATCH in 1 of 2; the first is D[0, 1]: RTL 0x00000008 (8), golden 0x00000010 (16)" in out


def test_a_design_file_under_flags(cli):
    Path("d.toml").write_text('version = 1\narithmetic = "bf16"\narray = "3x2"\nstages = 2\n', encoding="utf-8-sig")
    fields = report(cli, "matmul --random 2x2x2 --design d.toml --stages 3")
    assert [fields[key] for key in ("arithmetic", "rows", "cols", "stages")] == ["bf16", 3, 2, 3]


def test_a_scratchpad_has_the_same_units_everywhere(cli):
    Path("d.toml").write_text('scratchpad = "1 KiB"\n')
    command = "model 64x64x64 --top accelerator --array 2x2 --backend golden"
    ways = ("--scratchpad 1024", "--scratchpad 1K", "--design d.toml", "")
    plain, *others, usual = (report(cli, f"{command} {way}")["cost"] for way in ways)
    assert others == [plain, plain] and plain != usual


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2\nrows = 1", "version is 2"),
        ("version = true\nrows = 1", "version is True"),
        ('scratchpad = "big"', "scratchpad takes bytes"),
        ("row = 1", "unknown key 'row'"),
        ('pe = "x.py:X"', "unknown key 'pe'"),
        ('array = "2x2"\nrows = 2', "either array"),
        ("rows = ", "line 1"),
        ("", "no design"),
        ("[arithmetic]\nlanes = 2", "missing.*'a'"),
    ],
)
def test_a_bad_design_file(cli, text, message):
    Path("d.toml").write_text(text + "\n")
    status, _, err = cli("export --design d.toml --out v")
    assert status == 2 and "d.toml" in err
    assert re.search(message, err)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("matmul", "give either"),
        ("matmul random:2x2", "give either"),
        ("matmul random:2x3 random:2x3", "A is 2x3 and B is 2x3"),
        ("matmul missing.npy random:2x3", "missing.npy"),
        ("matmul --random 2x2", "--random takes MxNxK"),
        ("matmul --random 0x2x2", "positive"),
        ("matmul --random 999999x999999x2", "too large"),
        ("matmul --random 2x2x2 --seed -1", "--seed must be"),
        ("matmul --random 2x2x2 --array 99999x2", "rows must be"),
        ("matmul --random 2x2x2 --backend vcs", "unknown back end"),
        ("matmul --random 2x2x2 --waves d.npy", "a .vcd file"),
        ("matmul --random 2x2x2 --arithmetic int8,fp16", "choose one"),
        ("matmul --random 2x2x4 --top mma --sparse", "prune it first"),
        ("matmul --random 2x2x2 --relu", "belongs to the accelerator"),
        ("matmul --random 2x2x2 --top accelerator --no-epilogue --relu", "without an epilogue"),
        ("matmul --random 2x2x2 --top accelerator --bandwidth 0", "bandwidth must be"),
        ("matmul --random 2x2x2 --top accelerator --clamp 6", "LOW,HIGH"),
        ("matmul --random 2x2x2 --top accelerator --bus-bits 48", "power of two"),
        ("matmul --random 2x2x2 --top pe", "lone PE"),
        ("matmul --random 2x2x2 --pe nothing.py:X", "cannot load nothing.py"),
        ("matmul --random 2x2x2 --waves no/w.vcd", "cannot write no/w.vcd"),
    ],
)
def test_bad_input_is_one_message_and_loses_nothing(cli, command, message):
    Path("d.npy").write_text("precious")
    status, out, err = cli(f"{command} --out d.npy")
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_loses_nothing(tmp_path, number):
    (tmp_path / "d.npy").write_text("precious")
    command = "-m macgrid matmul --random 2000x2000x2000 --array 1x1 --arithmetic bf16 --out d.npy"
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job would pass on that it ignores Ctrl-C.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, *command.split()], **options) as process:
        while len(list(tmp_path.iterdir())) == 1 and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 128 + number
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_export_writes_a_folder(cli):
    fields = report(cli, f"export {SMALL} --out a/b --prefix npu")
    assert fields["module"] == "npu_core"
    names = ("core.sdc", "core.v", "core.vlt", "core_openroad.mk", "core_rams.csv", "core_vivado.tcl", "ram.v")
    assert sorted(fields["files"]) == sorted(map(str, Path("a/b").iterdir())) == [f"a/b/npu_{name}" for name in names]


def test_list(cli):
    assert {"int8", "uint8", "fp16", "bf16"} <= {row["name"] for row in report(cli, "list")["arithmetics"]}
    assert "verilator" in cli("list")[1]
    evidence = {row["name"]: row["evidence"] for row in report(cli, "list")["arithmetics"]}
    assert [evidence[name] for name in ("v100-fp16-fp32", "t4-fp16-fp32", "bf16")] == [
        "recorded",
        "published model",
        "our own definition",
    ]


@pytest.mark.parametrize(
    "flags",
    [
        f"{SMALL} --dataflow os --arithmetic int8,fp16,bf16 --mode bf16",
        "--top mma --array m16n8k16 --arithmetic a100-bf16-fp32",
        "--top mma --array 4x4x4 --arithmetic fp16 --sparse --prune",
        f"{SMALL} --arithmetic b200-mxe4m3-fp32 --quantize ceil",
    ],
)
def test_other_machines(cli, flags):
    fields = report(cli, f"matmul --random 9x10x37 {flags}")
    assert fields["matches_golden"] and fields["cycles"] == fields["predicted_cycles"]
    assert 0 < fields["relative_error"] < 0.1


def test_block_scales_come_from_files(cli):
    np.save("a.npy", np.ones((40, 1)))
    Path("s.csv").write_text("0.5\n4\n")
    operands = "a.npy a.npy --transpose-a --a-scale s.csv --b-scale s.csv"
    fields = report(
        cli,
        f"matmul {operands} --arithmetic b200-mxe4m3-fp32 {SMALL} --out d.npy",
    )
    assert (np.load("d.npy"), fields["max_error"], fields["quantized"]) == (32 / 4 + 8 * 16, 0, False)


def test_an_arithmetic_from_a_design_file(cli):
    Path("d.toml").write_text("""array = "2x2"
        [[arithmetic]]
        preset = "v100-fp16-fp32"
        name = "short"
        kept_bits = 2
        [[arithmetic]]
        a = {exponent_bits = 3, fraction_bits = 4, specials = "none"}
        lanes = 4
        kept_bits = 20
    """)
    Path("a.csv").write_text("1;0.25\n")
    for mode, expected in (("short", 1), ("custom", 1.0625)):
        assert (
            cli(f"matmul a.csv a.csv --transpose-b --decimal point --design d.toml --mode {mode} --out d.npy")[0] == 0
        )
        assert np.load("d.npy") == expected


def test_a_slip_in_the_users_pe_names_its_line(cli):
    Path("pe.py").write_text((ROOT / "examples/own_pe.py").read_text().replace("m = Module()", "m = Modul()"))
    status, _, err = cli("matmul --random 1x1x1 --pe pe.py:NibblePE")
    assert status == 2 and re.fullmatch(r"error: .*pe.py, line \d+: NameError: .*\n", err)


def test_the_accelerators_report(cli):
    Path("m.csv").write_text("0.001\n0.002\n0.0005\n")
    command = f"matmul --random 9x3x50 {SMALL} --top accelerator --bandwidth 0.5 --latency 30"
    command += " --multiplier m.csv --relu --zero-point -9"
    fields = report(cli, f"{command} --a-zero-point 3 --out d.npy")
    assert fields["matches_golden"] and fields["bound"] == "memory" and fields["max_error"] < 1
    assert np.load("d.npy").dtype == np.int8 and np.load("d.npy").min() == -9
    assert re.search(r"waiting for operands +[\d,]+ .*\n(.*\n)+limit +memory-bound", cli(command)[1])
