"""The probe finds an arithmetic from a unit's answers."""

import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from macgrid import PRESETS, Arithmetic
from macgrid.files.design import arithmetic_from
from macgrid.sim.testbench import Dots, stimulus
from macgrid.verify.probe.candidates import layouts, table
from macgrid.verify.probe.ladders import ladders
from macgrid.verify.probe.search import Answers, identify
from support import ROOT, changed, quick

full = pytest.mark.full
MAC = (ROOT / "examples/bf16_mac.v").read_text()
GPUS = list({arithmetic: name for name, arithmetic in reversed(PRESETS.items()) if name.count("-") >= 2}.values())
OWN = [
    Arithmetic("fp16", output="fp16", lanes=3, kept_bits=14, rounding="up", exponent_floor=-17, result_bits=8),
    Arithmetic("bf16", flush_inputs="plus", flush_addend=False, flush_results=True, tininess="exact", rounding="down"),
    Arithmetic("e5m2", "e4m3", output="bf16", lanes=5, product="e5m4", order="chain", rounding="toward_zero"),
    Arithmetic("fp16", lanes=6, kept_bits=20, late_bits=27, ways=3, flush_inputs=True),
    Arithmetic("e4m3", lanes=8, kept_bits=18, scale="e8m0", scale_block=4, rounding="nearest_away"),
    Arithmetic("int4", "uint4", output="int9", lanes=3, saturate=True),
    Arithmetic("fp16", output="fp16", lanes=4, product="fp16", flush_results="plus", tininess="unbounded"),
]


def identified(truth, spoil=lambda dots, words: words):
    """With the golden model as the unit."""

    def ask(dots):
        if (dots.arithmetic.lanes, dots.arithmetic.scale_block) != (truth.lanes, truth.scale_block):
            return Answers(dots, np.full(len(dots), -1))
        return Answers(dots, spoil(dots, replace(dots, arithmetic=truth).expected().astype(np.int64)))

    widths = truth.operand_bits("a"), truth.operand_bits("b")
    return identify(ask, layouts(truth.a, truth.b, truth.output, truth.scale, widths), np.random.default_rng(0), 1000)


def assert_alike(found, truth):
    """On operands that the probe has not seen."""
    rng = np.random.default_rng(99)
    dots = Dots.joined([stimulus(truth, 20_000, 99), ladders(rng, truth, 5000), ladders(rng, truth, 5000, tiny=True)])
    np.testing.assert_array_equal(replace(dots, arithmetic=found).expected(), dots.expected())


@pytest.mark.parametrize("truth", quick(OWN, [0, 1, 2, 5]), ids=range(len(OWN)))
def test_an_arithmetic_that_is_no_preset(truth):
    found = identified(truth)
    assert (found.arithmetic, found.mismatches) == (truth, 0)
    assert arithmetic_from(table(truth)) == truth


def test_a_floor_that_no_input_reaches_is_left_out():
    found = identified(PRESETS["a100-fp16-fp32"])
    assert found.arithmetic == replace(PRESETS["a100-fp16-fp32"], exponent_floor=None)
    assert "a100-fp16-fp32" in found.presets


def test_a_unit_that_no_table_describes():
    found = identified(PRESETS["fp16"], lambda dots, words: words ^ (dots.a[:, 0] % 64 == 33))
    assert found.arithmetic == PRESETS["fp16"] and found.mismatches > 0


@pytest.mark.parametrize("name", quick(GPUS, [GPUS.index("v100-fp16-fp16")]))
def test_every_gpu_preset_from_its_exported_pe(cli, name):
    truth = PRESETS[name]
    assert cli(f"export --top pe --out . --arithmetic {name}")[0] == 0
    flags = f"--input {truth.a.name} --output {truth.output.name} --count 500 --json"
    flags += f" --scale {truth.scale.name}" if truth.scale else ""
    status, out, err = cli(
        f"verify probe macgrid_pe.v {flags} --backend {'verilator' if truth.lanes > 4 else 'icarus'}"
    )
    assert status == 0, out + err
    assert name in json.loads(out)["presets"]
    assert_alike(arithmetic_from(json.loads(out)["arithmetic"]), truth)


def test_flushing_is_named_and_the_table_then_passes_the_unit(cli, tmp_path):
    unit = changed(MAC, "INF : magnitude", "INF : magnitude[30:23] == 0 ? 31'd0 : magnitude")
    (tmp_path / "unit.v").write_text(changed(unit, "32'h7FC00000;", "32'hFFC00000;"))
    status, out, err = cli("verify probe unit.v --module bf16_mac --input bf16 --count 0 --out found.toml")
    assert status == 0 and "with latency 3" in out and "--any-nan" in out, out + err
    assert tomllib.loads(out)["arithmetic"]["flush_results"] == "signed"
    assert cli("verify dot unit.v --module bf16_mac --design found.toml --latency 3 --count 0 --any-nan")[0] == 0


@full
def test_no_file_is_written_where_nothing_matches(cli, tmp_path):
    (tmp_path / "unit.v").write_text(changed(MAC, "(x >> by << by) != x", "1'b0"))
    status, out, _ = cli("verify probe unit.v --module bf16_mac --input bf16 --out found.toml")
    assert status == 1 and out.startswith("# No arithmetic") and not (tmp_path / "found.toml").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input fp32", "not the same number of lanes"),
        ("--input fp16", "does not add up small whole numbers"),
        ("--input bf16 --output fp16", "'c' has a width of 32 bits, and needs 16"),
        ("--input bf16 --output int32", "all integers or all floats"),
        ("--input bf16 --a x", "no port 'x'"),
        ("--input b16", "unknown format"),
    ],
)
def test_bad_input_gets_a_message(verify, flags, message):
    status, error = verify(MAC, f"--module bf16_mac {flags}", command="probe")
    assert status == 2 and message in error, error
