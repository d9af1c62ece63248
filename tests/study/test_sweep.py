import csv
import io
import os
import re
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from sweeps import OUT, counts

import macgrid
from macgrid.files.sweep import open_sweep
from macgrid.study.sweep import points
from macgrid.study.sweep.pareto import mark_front
from support import ROOT

SWEEP = "16x16x16 --array 2x2,4x4 --bandwidth 0.5 --batch 1,3"
FORMAT_1 = (  # Never change it: files like it exist.
    "array,arithmetic,dataflow,scratchpad,bandwidth,batch,pareto,cycles,cycles_per_item,utilization,clock_mhz,sec"
    "onds_per_item,bytes_per_item,estimated_joules,estimated_joules_per_item,macs,multipliers,bus_bytes,scratchpa"
    "d_built,computing,waiting_for_operands,waiting_to_write,filling_or_draining,bytes_read,bytes_written,relativ"
    "e_error,estimated_joules_arithmetic,estimated_joules_scratchpad,estimated_joules_dram,luts,ffs,dsps,brams,fm"
    "ax_mhz,method,warning,failure,made_by,workload,sweep_format,settings,check\n4x4,bf16,ws,64,0.5,8,true,6553627"
    ",819203.375,0.0199999,,,409600,0.000561988,0.0000702485,2097152,16,8,96,131072,5963700,39,458816,3145728,131"
    '072,0.00233664,0.00000329343,0.0000262144,0.00053248,,,,,,"golden model with estimated cycles, not simulated'
    '","whole tiles of this array make the scratchpads 96 bytes, and not 64",,macgrid 0.1.0,64x64x64,1,backend=go'
    "lden top=accelerator workload=h1443737e5d,he29e5f5568\n"
)


def table():
    return list(csv.reader(io.StringIO(OUT.read_text())))


def save(rows, encoding="utf-8", **dialect):
    with OUT.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def test_simulated_rows_are_those_of_matmul_with_own_pe(sweep):
    result = sweep(f"5x6x7 --top core --array 2x2 --batch 1,2 --backend jit --pe {ROOT}/examples/own_pe.py:NibblePE")
    design = macgrid.Design("int8", 2, 2, pe=import_module("macgrid_own_pe").NibblePE)
    for row, batch in zip(result["rows"], (1, 2), strict=True):
        run = macgrid.matmul(np.ones((5 * batch, 7), np.int8), np.ones((7, 6), np.int8), design=design)
        assert (row["cycles"], row["cycles_per_item"], row["macs"]) == (run.cycles, run.cycles / batch, 210 * batch)
        assert row["utilization"] == pytest.approx(run.utilization, 1e-5) and row["method"] == "simulated RTL on jit"


def test_a_failed_point_loses_no_others_and_is_retried(sweep, cli):
    flags = "8x8x8 --array 2x2,2000x2 --array 4x4,2X2 --arithmetic int8,bf16 --clock 100 --report s.html"
    result = sweep(flags)
    assert counts(result) == (4, 0, 2, 0) and "<html" in Path("s.html").read_text()
    for row in result["rows"][:4]:
        assert "not simulated" in row["method"] and 0 < row["relative_error"] < 0.05
        assert row["seconds_per_item"] == pytest.approx(row["cycles"] / 1e8, 1e-5)
    assert all("not 2000" in row["failure"] and not row["pareto"] for row in result["rows"][4:])
    status, out, _ = cli(f"sweep {flags} --out {OUT}")
    assert status == 0 and "0 computed, 4 reused, 2 failed" in out and "not 2000" in out and len(table()) == 7


def test_the_front_is_what_nothing_beats(rng):
    scores = rng.integers(0, 6, (80, 3))
    scores = scores[scores.sum(axis=1) > 5]
    rows = [dict(zip("abc", map(int, each), strict=True), failure=None) for each in scores]
    rows += [{"a": 0, "b": 0, "c": 0, "failure": "no"}, {"a": 5, "b": 5, "c": None, "failure": None}]
    mark_front(rows, "abc")
    beaten = [any((other <= own).all() and (other < own).any() for other in scores) for own in scores]
    assert [row["pareto"] for row in rows] == [not each for each in beaten] + [False, False]


def test_surplus_is_off_the_front(sweep, in_process):
    rows = sweep("16x16x16 --array 2x2 --bandwidth 1,64,128,default --scratchpad 8K,64K")["rows"]
    assert len({row["cycles"] for row in rows}) == 2
    assert [(row["bandwidth"], row["scratchpad"]) for row in rows if row["pareto"]] == [(64, 8192)]


def test_near_ties_are_surplus_but_do_not_add_up(rng):
    def row(bandwidth, cycles, error=0.1):
        return {"bandwidth": bandwidth, "cycles": cycles, "relative_error": error, "failure": None}

    def front(rows):
        rng.shuffle(rows)
        mark_front(rows, ["cycles", "relative_error"])
        return sorted(each["bandwidth"] for each in rows if each["pareto"])

    assert front([row(1, 10_000), row(2, 9993)]) == [1]
    assert front([row(1, 10_000), row(2, 9993), row(4, 9986)]) == [4]
    assert front([row(1, 10_000), row(2, 10_000, error=0.09999)]) == [2]


def test_objectives_are_per_item(sweep, in_process):
    result = sweep("1x16x16 --top core --array 2x2,4x4 --batch 1,8 --pareto cycles")
    assert result["objectives"] == ["cycles_per_item"]
    assert [(row["array"], row["batch"]) for row in result["rows"] if row["pareto"]] == [("4x4", 8)]


def test_a_design_file_is_the_base(sweep, in_process):
    rows = sweep(f"8x8x8 --design {ROOT}/examples/own_arithmetic.toml --arithmetic hopper-long,int8")["rows"]
    assert [(row["array"], row["arithmetic"], row["dataflow"]) for row in rows] == [
        ("4x4", "hopper-long", "os"),
        ("4x4", "int8", "os"),
    ]
    OUT.unlink()
    Path("both.toml").write_text('arithmetic = ["int8", "bf16"]\ntop = "mma"\narray = "2x2x2"')
    rows = sweep("8x8x8 --design both.toml")["rows"]
    cycles = macgrid.golden.cycles(8, 8, 8, design=macgrid.Design(("int8", "bf16"), 2, 2, top="mma", k=2))
    assert [(row["arithmetic"], row["cycles"]) for row in rows] == [("bf16", cycles), ("int8", cycles)]


def test_each_design_is_synthesised_once(sweep, in_process, monkeypatch):
    def synthesize(design, device):
        asked.append(design.rows)
        if design.rows == 4:
            raise macgrid.MacgridError("it does not fit")
        return {"luts": 10, "ffs": 20, "dsps": 4, "brams": 0, "fmax_mhz": 123.4}

    asked = []
    monkeypatch.setattr(points, "synthesize", synthesize)
    result = sweep(f"{SWEEP} --synth ecp5-25f")
    assert asked == [2, 4] and "luts" in result["objectives"]
    figures = [(row["luts"], row["clock_mhz"], row["failure"]) for row in result["rows"][1:3]]
    assert figures == [(10, 123.4, None), (None, None, "it does not fit")]
    assert counts(sweep(f"{SWEEP} --synth ecp5-25f")) == (0, 2, 2, 0) and asked == [2, 4, 4]


def test_axes_grow_and_shrink(sweep, in_process):
    sweep(SWEEP)
    assert counts(sweep(f"{SWEEP} --dataflow ws,os")) == (4, 4, 0, 0)
    whole = OUT.read_text()
    assert counts(sweep("16x16x16 --array 4x4 --bandwidth .50 --latency 20 --queue 4")) == (0, 1, 0, 7)
    assert OUT.read_text() == whole


def test_a_line_torn_anywhere_is_made_again(sweep, in_process):
    sweep(SWEEP)
    whole = OUT.read_bytes()
    for cut in (2, 5, 13, 100, len(whole.splitlines()[-1]) - 1):
        OUT.write_bytes(whole[:-cut])
        result = sweep(SWEEP)
        assert counts(result) == (1, 3, 0, 0) and not result["err"] and OUT.read_bytes() == whole


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(sweep, in_process, number):
    Path("pe.py").write_text(
        (ROOT / "examples/own_pe.py").read_text()
        + "\nimport os, time\nfrom macgrid.study.target import Target\ncost = Target.cost\n"
        "def hang(target, layer):\n"
        "    if layer.m == 3 and 'HANG' in os.environ:\n"
        "        time.sleep(600)\n"
        "    return cost(target, layer)\n"
        "if 'HANG' in os.environ:\n"
        "    Target.cost = hang\n"
    )
    flags = "1x4x4 --top core --array 2x2 --batch 1,2,3,4 --jobs 1 --pe pe.py:NibblePE"
    start = "import signal; signal.signal(2, signal.default_int_handler); from macgrid.cli import main; main()"
    command = [sys.executable, "-c", start, "sweep", *flags.split(), "--out", OUT]
    with subprocess.Popen(command, env=os.environ | {"HANG": ""}, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not (OUT.exists() and OUT.read_text().count("\n") == 3):
                time.sleep(0.02)
            process.send_signal(number)
            _, err = process.communicate(timeout=120)  # The workers share the pipe, so they have gone too.
        finally:
            process.kill()
    assert "Traceback" not in err and ("resumes" in err) == (number == signal.SIGINT)
    assert counts(sweep(flags)) == (2, 2, 0, 0)
    assert [path.name for path in Path().glob("*.csv*")] == [OUT.name]


def test_a_spreadsheet_may_save_it(sweep, in_process):
    before = sweep(SWEEP)["rows"]
    header, *rows = table()
    local = [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]
    local = [[f"{int(cell):,}".replace(",", ".") if cell.isdigit() else cell for cell in row] for row in local]
    noted = [[f"{row[0]}\n{row[5]}", *row[::-1]] for row in local[::-1]]
    save([["My notes", *header[::-1]], *noted, [""] * 9], "utf-16", delimiter=";")
    result = sweep(SWEEP)
    assert counts(result) == (0, 4, 0, 0) and result["rows"] == before and not result["err"]
    assert [row[-1] for row in table()] == ["My notes", "2x2\n1", "2x2\n3", "4x4\n1", "4x4\n3"]


def test_changed_figures_are_neither_reused_nor_lost(sweep, in_process):
    before = sweep(SWEEP)["rows"]
    rows = table()
    rows[2][rows[0].index("computing")] = "1.2E+03"
    save([*rows, ["total", "7"]])
    edited = OUT.read_bytes()
    result = sweep(SWEEP)
    assert counts(result) == (1, 3, 0, 0) and result["rows"] == before
    assert "lines 3, 6" in result["err"] and Path("s.csv.1.bak").read_bytes() == edited


def test_format_1_still_resumes(sweep):
    OUT.write_text(FORMAT_1)
    result = sweep("64x64x64 --array 4x4 --arithmetic bf16 --scratchpad 64 --bandwidth 0.5 --batch 8")
    assert counts(result) == (0, 1, 0, 0) and result["rows"][0]["cycles"] == 6553627
    assert "some rows were made by macgrid 0.1.0" in result["err"]


def test_format_1_becomes_format_2_with_its_stages_on_the_axis(sweep, in_process):
    OUT.write_bytes((ROOT / "tests/study/sweep_format_1.csv").read_bytes())
    before = list(csv.DictReader(io.StringIO(OUT.read_text())))
    flags = "16x16x16 --array 2x2,2000x2 --arithmetic bf16 --bandwidth 2,1143"
    result = sweep(f"{flags} --stages 3")
    assert counts(result) == (0, 2, 2, 0) and result["sweep_format"] == 2
    assert "made by macgrid 0.1.0" in result["err"] and "32-bit bus moves only 4 bytes" in result["err"]
    for old, new in zip(before, csv.DictReader(io.StringIO(OUT.read_text())), strict=True):
        rewritten = {"sweep_format", "settings", "check", "warning"} | ({"made_by"} if old["failure"] else set())
        assert {name for name in old if old[name] != new[name]} <= rewritten
        assert (new["stages"], new["sweep_format"]) == ("3", "2")
    assert counts(sweep(f"{flags} --stages 3,4")) == (2, 2, 4, 0)
    assert counts(sweep(flags)) == (2, 0, 2, 8) and not list(Path().glob("*.bak"))


def test_an_own_column_of_format_1_makes_way_for_a_new_one(sweep):
    header, row = FORMAT_1.splitlines()
    OUT.write_text(f"{header},Stages\n{row},8\n")
    result = sweep("64x64x64 --array 4x4 --arithmetic bf16 --scratchpad 64 --bandwidth 0.5 --batch 8")
    assert counts(result) == (0, 1, 0, 0) and [line[-1] for line in table()] == ["own Stages", "8"]


def test_stages_are_an_axis(sweep, in_process):
    rows = sweep("4x4x64 --top core --array 2x2 --arithmetic e4m3 --stages 2,8 --stages default --report s.html")[
        "rows"
    ]
    assert [row["stages"] for row in rows] == [2, 8, None] and "2-stage PEs" in Path("s.html").read_text()
    for row in rows:
        assert row["cycles"] == macgrid.golden.cycles(
            4, 4, 64, design=macgrid.Design("e4m3", 2, 2, stages=row["stages"])
        )
    Path("d.toml").write_text("stages = 2")
    assert counts(sweep("4x4x64 --top core --array 2x2 --arithmetic e4m3 --design d.toml")) == (0, 1, 0, 2)


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        (SWEEP.replace("16x16x16", "16x16x17"), "workload"),
        (f"{SWEEP} --backend jit", "backend golden there and jit here"),
        (f"{SWEEP} --latency 0", "latency"),
        (f"{SWEEP} --no-epilogue", "epilogue"),
        (f"{SWEEP} --energy e.toml", "energy"),
        (f"{SWEEP} --synth xc7", "synth"),
        (f"{SWEEP} --pe {ROOT}/examples/own_pe.py:NibblePE", "pe"),
    ],
)
def test_other_settings_are_refused(sweep, cli, in_process, flags, setting):
    Path("e.toml").write_text("dram_byte = 1")
    sweep(SWEEP)
    before = OUT.read_bytes()
    status, _, err = cli(f"sweep {flags} --out {OUT}")
    assert status == 2 and f"other settings ({setting}" in err and OUT.read_bytes() == before


def test_other_files_are_left_alone(sweep, cli, in_process):
    sweep(SWEEP)
    newer = OUT.read_bytes().replace(b",2,backend", b",3,backend")
    for content, cause in [(newer, "upgrade"), (b"array,cycles\n2x2,5\n", "not a sweep"), (b"\0\1\2", "not")]:
        OUT.write_bytes(content)
        status, _, err = cli(f"sweep {SWEEP} --out {OUT}")
        assert status == 2 and cause in err and OUT.read_bytes() == content


def test_one_run_at_a_time(cli):
    with open_sweep(OUT, {}):
        status, _, err = cli(f"sweep {SWEEP} --out {OUT}")
    assert status == 2 and "another sweep is writing" in err


def test_names_stay_text(sweep, in_process):
    name = '=HYPERLINK("a,\nb").csv'
    Path(name).write_text("Layer,M,N,K\nfc,8,8,8\n")
    Path("d.toml").write_text('[arithmetic]\npreset = "int8"\nname = "@SUM(1,\\n2×)"')
    sweep("--design d.toml", name)
    header, row = table()
    assert [row[header.index(column)] for column in ("arithmetic", "workload")] == [
        "'@SUM(1, 2×)",
        "'" + name.replace("\n", " "),
    ]
    OUT.write_bytes(OUT.read_bytes() + "2x2,×".encode()[:-1])
    assert counts(sweep("--design d.toml", name)) == (0, 1, 0, 0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--array 2x2,", "--array takes"),
        ("--array 2000x1", "rows must be"),
        ("--arithmetic int8,int9", "unknown arithmetic"),
        ("--dataflow ws,is", "unknown dataflow"),
        ("--scratchpad 64K,big", "--scratchpad takes"),
        ("--bandwidth 1,nan", "bandwidth must be"),
        ("--batch 1,0", "--batch must be"),
        ("--stages 2,17", "--stages must be"),
        ("--top core --bandwidth 1", "belong to the accelerator"),
        ("--top pe", "unknown top"),
        ("--backend fast", "unknown back end"),
        ("--synth asic", "unknown device"),
        ("--pareto utilization", "unknown objective"),
        ("--pareto luts", "needs --synth"),
        ("--pareto seconds", "needs --clock"),
        ("--clock nan", "--clock must be"),
        ("--jobs 0", "--jobs must be"),
        ("--report s.csv", "--report writes .html"),
        ("--report s.html --out s.html", "a file of its own"),
        ("--tokens 4", "for a language model"),
        ("--text t.txt", "for a language model"),
        ("--window 8", "for --text"),
        ("--pareto perplexity", "needs --text"),
        ("--pareto ttft --clock 1", "needs a language model"),
        ("--link-latency 4", "--link-latency is for a chip"),
        ("--channels 1,2", "only with --chip"),
        ("--chip edge", "a list of shapes"),
        ("--report nowhere/s.html", "cannot write"),
        ("--out nowhere/s.csv", "cannot write"),
        (f"--scheduler= --pe {ROOT}/examples/own_pe.py:NibblePE", "leave out --scheduler"),
        ("--batch {0} --bandwidth {0}".format(",".join(map(str, range(1, 102)))), "limit is 10,000"),
    ],
    ids=lambda text: text[:25],
)
def test_bad_flags_fail_before_any_work(cli, flags, cause):
    status, _, err = cli(f"sweep 8x8x8 --out {OUT} {flags}")
    assert status == 2 and cause in err and list(Path().iterdir()) == []
