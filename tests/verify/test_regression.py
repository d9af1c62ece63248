"""`macgrid verify`."""

import json
import re
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from amaranth.hdl import Module, Mux
from amaranth.lib import wiring

import macgrid
from macgrid import PRESETS, Chip, Design
from macgrid.rtl.accelerator import checks
from macgrid.sim import driver
from macgrid.spec.axi import Axi
from macgrid.study.expected_times import JobTimes
from macgrid.verify.dots import Dots
from macgrid.verify.frames import crc32c
from macgrid.verify.plan import points
from macgrid.verify.regression import Regression
from support import ROOT

GPUS = ["v100-fp16-fp32", "t4-fp16-fp16", "a100-bf16-fp32", "a2-tf32-fp32", "ada-e4m3-fp32", "l40s-e5m2-fp16"]
GPUS += ["h100-fp16-fp32", "h200-e4m3-fp16-viafp16", "b200-nvfp4-fp32"]


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    "flags",
    [
        "--arithmetic int8 --array 4x4 --top accelerator --scratchpad 1024",
        "--arithmetic fp16 --array 3x2 --dataflow os",
        "--arithmetic v100-fp16-fp32 --array 2x2x4 --top mma --sparse",
        *(full(f"--arithmetic {name} {more}") for name in ("int8", "fp16", "bf16") for more in ("", "--dataflow os")),
        *(full(f"--arithmetic {name} --array 3x2") for name in GPUS),
        full("--arithmetic int8,fp16,bf16 --array 3x5 --top accelerator --dataflow os --cases 600"),
        full("--arithmetic b200-mxe4m3-fp32 --array 2x2 --top accelerator --no-transposes --queue 1"),
    ],
)
def test_the_plan_is_covered(cli, flags):
    status, out, err = cli(f"verify --jobs 1 --json --cases 200 {flags}")
    fields = json.loads(out)
    assert status == 0 and fields["passed"], (fields["failures"], err)
    assert [name for bins in fields["points"].values() for name, count in bins.items() if not count] == []
    assert fields["coverage"] == 1
    page = (ROOT / "docs/verification.md").read_text()
    assert [point for point in fields["points"] if f"| `{point.rpartition(': ')[2]}` |" not in page] == []


class Hasty(JobTimes):
    def estimate(self, job, memory):
        counters = super().estimate(job, memory)
        return counters | {"cycles": counters["cycles"] * 9 // 10}


@pytest.mark.full
def test_the_pace_is_checked_only_on_request(cli):
    flags = "verify --top accelerator --array 2x2 --case 6 --json"
    assert ["timing" in json.loads(cli(f"{flags} {more}")[1])["points"] for more in ("", "--pace")] == [False, True]


def test_a_job_that_is_slower_than_the_timing_model_is_a_failure():
    design = Design("int8", 4, 4, top="accelerator", scratchpad=1024)
    (failure,) = Regression(design, model=Hasty(design)).run(range(6, 7), jobs=1).failures
    assert failure.kind == "timing" and "cycles, and the timing model has" in failure.fault


def test_the_frames_crc_has_the_check_value_of_crc_32c():
    assert crc32c(int.from_bytes(b"123456789", "little"), 72) == 0xE3069283


@pytest.mark.parametrize("name", ["bf16", *GPUS[1:]])
def test_the_stimulus_reaches_every_bin_of_each_gpu(name):
    regression = Regression(Design(name, top="pe"))
    dots = Dots.joined([regression.case(number)[1].dots for number in range(4)])
    assert [name for bins in points(dots).values() for name, inside in bins.items() if not inside.any()] == []


@pytest.mark.parametrize(
    ("a", "b", "c", "point", "bins"),
    [
        (1, 2**-24, 1, "rounding", ["a tie, even, +"]),
        (-1, 2**-24, -1 - 2**-23, "rounding", ["a tie, odd, -"]),
        (1 + 2**-7, 2**-24, 2 - 2**-23, "rounding", ["above half, +", "up into the next exponent, +"]),
        (-1, 2**-100, 1, "rounding", ["above half, +"]),
        (2, 4, 0.5, "alignment", ["c leads by -4"]),
        (1, 1, 2**-9 - 1, "cancellation", ["9 bits cancel"]),
        (2**-130, np.inf, 0, "classes", ["subnormal × Inf + zero"]),
        (2.0**100, 2.0**100, 1, "results", ["Inf", "overflow, +"]),
    ],
)
def test_a_dot_falls_into_its_own_bins(a, b, c, point, bins):
    a, b = (np.array([[x]], PRESETS["bf16"].a.dtype).view(np.uint16) for x in (a, b))
    found = points(Dots(PRESETS["bf16"], a, b, np.float32([c]).view(np.uint32)))[point]
    assert [name for name, inside in found.items() if inside[0]] == bins


def test_workers_give_what_one_process_does_and_junit_lists_it(cli, tmp_path):
    alone, shared = (cli(f"verify --array 2x2 --cases 50 --json --junit r.xml --jobs {jobs}")[1] for jobs in (1, 2))
    assert alone == shared != cli("verify --array 2x2 --cases 50 --json --jobs 1 --seed 1")[1]
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("testcase"))) == ("50", "0", 50)


@pytest.mark.full
def test_a_cluster_gives_what_one_process_does(cli):
    distributed, command = pytest.importorskip("distributed"), "verify --array 2x2 --cases 50 --json"
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        status, out, err = cli(command, "--scheduler", cluster.scheduler_address)
        assert status == 0 and cluster.scheduler.n_tasks > 0, err
    assert out == cli(f"{command} --jobs 1")[1]


def test_few_cases_cover_little_and_the_budget_ends_a_run(cli):
    assert re.search(r"shapes +0 of 18 .* M is 1;", cli("verify --array 2x2 --cases 1")[1])
    status, _, err = cli("verify --array 2x2 --jobs 1 --cases 100000000 --time 1")
    assert status in (0, 2) and "1 s were up" in err


FAULTY = """
from amaranth import *
from amaranth.lib import wiring
import macgrid

class Faulty(wiring.Component):
    latency = 1
    def __init__(self):
        super().__init__(macgrid.pe_signature("int8"))
    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.d.eq(self.c + self.a.as_signed() * self.b.as_signed() + (self.a == 0x5A))
        return m
"""


@pytest.mark.parametrize("backend", ["jit", full("icarus")])
def test_a_failure_is_shrunk_and_can_be_repeated(cli, tmp_path, backend):
    (tmp_path / "my pe.py").write_text(FAULTY)
    flags = "--case 1 --array 1x1" if backend == "icarus" else "--array 2x2 --cases 1000"
    status, out, _ = cli(
        f"verify {flags} --backend {backend} --json --junit r.xml --failures f --pe", "my pe.py:Faulty"
    )
    (failure,) = json.loads(out)["failures"]
    assert status == 1 and "MxNxK = int8 1x1x1; a = [[0x5a]]; b = [[0x0]]; c = [[0x0]]" in failure["shrunk"]
    assert "$enddefinitions" in (tmp_path / failure["waves"]).read_text()
    assert failure["command"] in ElementTree.parse(tmp_path / "r.xml").find(".//failure").text
    status, out, _ = cli("", *shlex.split(failure["command"])[1:])
    assert status == 1 and failure["shrunk"] in out


class Forgetful(wiring.Component):
    """Right, unless the last cycle's b was 0x33."""

    latency = 1

    def __init__(self):
        super().__init__(macgrid.pe_signature("uint8"))

    def elaborate(self, platform):
        m, last = Module(), self.b.like(self.b)
        m.d.sync += [last.eq(self.b), self.d.eq(Mux(last == 0x33, 7, self.c + self.a * self.b))]
        return m


def test_a_fault_that_needs_history_keeps_it():
    (failure,) = Regression(Design("uint8", top="pe", pe=Forgetful)).run(range(9)).failures
    assert len(failure.shrunk.dots) == 2 and failure.shrunk.dots.b[0] == 0x33


def test_a_burst_across_4_kib_is_a_failure(monkeypatch, request):
    monkeypatch.setattr(Axi, "burst_beats", lambda *_: 256)
    request.addfinalizer(driver.build_once.cache_clear)
    design = Design("int8", 1, 1, top="accelerator", bus_bits=256, scratchpad=40_000, epilogue=False, counters=False)
    (failure,) = Regression(replace(design, transposes=False)).run(range(200), jobs=1).failures
    assert "a burst crossed 4 KiB" in failure.fault and len(failure.shrunk.jobs) == 1


def test_a_check_that_overlooks_one_bit_of_a_stride_is_a_failure(monkeypatch, request):
    splits = checks._splits_an_element
    monkeypatch.setattr(checks, "_splits_an_element", lambda address, stride, size: splits(address, stride[:1], size))
    request.addfinalizer(driver.build_once.cache_clear)
    design = Design("int8", 1, 1, top="accelerator", scratchpad=192, epilogue=False, transposes=False, counters=False)
    (failure,) = Regression(design).run(range(3, 4), jobs=1).failures
    assert [error.name for error in failure.shrunk.errors] == ["ALIGNMENT"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time 0", "--time"),
        ("--case 1 --cases 2", "either"),
        ("--junit r.txt", ".xml"),
        ("--junit no/r.xml", "cannot write"),
        ("--jobs 0", "--jobs"),
        ("--pace", "for an accelerator or a chip"),
        ("--json recordings .", "put the flags after it"),
    ],
)
def test_bad_flags(cli, flags, message):
    status, out, err = cli(f"verify {flags}")
    assert (status, out) == (2, "") and message in err


def test_what_comes_before_an_illegal_command_waits_as_any_command_does():
    chip = Chip(Design("int8", 2, 2), vector_lanes=2, sram=1 << 15, float_lanes=False, compact=True)
    case = replace(Regression(chip.hardware).case(1)[1], upset="too large an index", place=0, victim=0)
    assert case.run.ending[1].name == "BAD_COMMAND"
