"""A memory's kind and channels, a chip's cores and its link: in flags, in files, and in what commands print."""

import csv
import json
from dataclasses import asdict, replace

import pytest

from macgrid import CHIPS, DRAMS, Link, Memory
from macgrid.cli.chip_flags import hardware_from_flags
from macgrid.files.chip import read_chip
from macgrid.files.memory import read_kind
from support import ROOT

EDGE = CHIPS["edge"]
MLP = ROOT / "examples/mlp.csv"


@pytest.mark.parametrize(
    ("flags", "text", "fields"),
    [
        (
            {"memory_kind": "HBM2", "channels": 4, "cores": 4},
            'cores = 4\n[memory]\nkind = "hbm2"\nchannels = 4',
            {"cores": 4, "memory": Memory(kind="hbm2", channels=4)},
        ),
        ({"channels": 2}, "[memory]\nchannels = 2", {"memory": replace(EDGE.memory, channels=2)}),
        ({"memory_kind": "plain"}, '[memory]\nkind = "plain"', {}),
        ({"link": False}, "link = false", {"link": None}),
        (
            {"link_latency": 7, "link_error_rate": 1e-6, "link_cut": 1},
            "[link]\nlatency = 7\nerror_rate = 1e-6\ncut = 1",
            {"link": Link(EDGE.link.bandwidth, 7, error_rate=1e-6, cut=1)},
        ),
    ],
)
def test_flags_and_files_say_the_same(tmp_path, flags, text, fields):
    (tmp_path / "chip.toml").write_text(text)
    assert hardware_from_flags(chip="edge", **flags).chip == replace(EDGE, **fields)
    assert read_chip(str(tmp_path / "chip.toml")) == replace(EDGE, **fields)


def test_own_timings_start_from_a_kind_or_from_nothing(tmp_path):
    slower = replace(DRAMS["ddr4"], trcd=30)
    (tmp_path / "some.toml").write_text('version = 1\npreset = "ddr4"\ntRCD = 30')
    (tmp_path / "all.toml").write_text("\n".join(f"{key} = {json.dumps(x)}" for key, x in asdict(slower).items()))
    (tmp_path / "chip.toml").write_text('[memory]\nkind = "ddr4"\n[memory.timings]\ntrcd = 30')
    assert read_kind(str(tmp_path / "some.toml")) == read_kind(str(tmp_path / "all.toml")) == slower
    assert read_chip(str(tmp_path / "chip.toml")).memory == Memory(kind=slower)
    assert not slower.is_validated


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        ("--chip edge --memory hbm", "", "choose from hbm2, ddr4, hbm3, lpddr5, plain"),
        ("--chip edge --memory own.toml", "", "it has no timings"),
        ("--chip edge --memory own.toml", "cl = 5", "the timings lack tck, burst"),
        ("--chip edge --memory own.toml", 'preset = "hbm2"\ntrc = 5', "unknown key 'trc'"),
        ("--chip edge --memory own.toml", 'preset = "hbm2"\ncl = 5\nCL = 6', "given twice"),
        ("--chip edge --memory own.toml", 'version = 2\npreset = "hbm2"', "reads version 1"),
        ("--chip own.toml", "[memory]\nkind = 2", "unknown kind of memory 2"),
        ("--chip own.toml", "[memory]\ntimings = 2", "reads [memory.timings]"),
        ("--chip own.toml", "link = 16", "link must be false, or a table"),
        ("--chip own.toml", "[link]\nspeed = 16", "unknown key 'speed'"),
        ("--chip edge --no-link --link-latency 5", "", "--no-link leaves no link"),
        ("--chip edge --memory hbm2 --clock 2", "", "hbm2 needs a clock from"),
        ("--cores 2", "", "are for a chip"),
        ("--memory hbm2", "", "a memory belongs to the accelerator"),
    ],
)
def test_bad_flags_and_files(cli, tmp_path, flags, text, message):
    (tmp_path / "own.toml").write_text(text)
    status, out, err = cli(f"model {flags}", MLP)
    assert (status, out) == (2, "") and message in err and err.count("\n") == 1


def test_kinds_from_public_figures_are_marked_wherever_they_show(cli, tmp_path):
    assert [line.split()[0] for line in cli("list")[1].splitlines() if "not validated" in line] == ["hbm3", "lpddr5"]
    command = "model --top accelerator --backend golden --memory"
    assert "hbm3 (not validated)" in cli(f"{command} hbm3 --report page.html", MLP)[1]
    assert "hbm3 (not validated)" in (tmp_path / "page.html").read_text()
    memories = [json.loads(cli(f"{command} {kind} --json", MLP)[1])["memory"] for kind in ("lpddr5", "hbm2")]
    assert [memory["validated"] for memory in memories] == [False, True]


def test_a_faster_clock_waits_more_cycles_for_the_dram(cli):
    command = "model --top accelerator --backend golden --memory lpddr5 --json --clock"
    slow, fast = (json.loads(cli(f"{command} {mhz}", MLP)[1]) for mhz in (500, 4000))
    assert fast["memory"]["bandwidth_both_ways"] == pytest.approx(12.8 / 4) and fast["cycles"] > 2 * slow["cycles"]


@pytest.mark.full
def test_a_sweep_keeps_its_memory_among_its_settings(cli, tmp_path):
    command = "sweep --array 32x32 --bandwidth default,4 --jobs 1 --out rows.csv --memory"
    assert cli(f"{command} lpddr5", MLP)[0] == 0
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert [float(row["bandwidth_each_way"]) for row in rows] == [4, pytest.approx(12.8)]
    assert all("lpddr5 (not validated)" in row["method"] for row in rows)
    assert "2 reused" in cli(f"{command} lpddr5", MLP)[1]
    for other in ("hbm2", "lpddr5 --channels 2", "lpddr5 --clock 500"):
        assert "other settings" in cli(f"{command} {other}", MLP)[2]
