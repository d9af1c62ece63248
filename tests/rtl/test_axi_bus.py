"""The exported accelerator in Icarus, against cocotbext-axi. The tests themselves are in axi_cases.py."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from cocotb_tools.runner import get_runner

from macgrid import Design
from macgrid.export import export

TOP = "macgrid_accelerator"
PRODUCTS = "edges transposes epilogue"
FAULTS = "bus_error bad_descriptor reset"
CONTROL = "interrupt full_queue registers"
EVERYTHING = f"{PRODUCTS} boundary {FAULTS} {CONTROL}"
BARE = {"queue": 1, "transposes": False, "epilogue": False, "counters": False}


def build(arithmetic, rows, cols, dataflow, bus_bits, cases, *, full=False, **options):
    design = {"arithmetic": arithmetic, "rows": rows, "cols": cols, "dataflow": dataflow, "bus_bits": bus_bits}
    name = "-".join(map(str, design.values()))
    design |= {"top": "accelerator", "scratchpad": 576} | options
    return pytest.param(design, cases.split(), id=name, marks=[pytest.mark.full] * full)


@pytest.mark.parametrize(
    ("design", "cases"),
    [
        build("int8", 2, 3, "ws", 32, f"{PRODUCTS} {FAULTS} {CONTROL}"),
        build("int8", 3, 2, "os", 64, f"{PRODUCTS} reset", full=True, queue=2),
        build("int8", 6, 5, "ws", 128, "edges boundary full_queue", full=True, **BARE | {"scratchpad": None}),
        build("int8", 4, 5, "os", 32, EVERYTHING, full=True),
        build("int4", 3, 3, "ws", 64, EVERYTHING, full=True, queue=1),
        build("bf16", 2, 3, "ws", 256, EVERYTHING, full=True),
        build(("int8", "fp16"), 2, 3, "os", 512, EVERYTHING, full=True),
        build("uint8", 3, 7, "ws", 1024, EVERYTHING, full=True),
    ],
)
def test_against_cocotbext_axi(tmp_path, monkeypatch, design, cases):
    for name, text in export(Design(**design)).items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(Path(__file__).parent)  # cocotb hands this path to the simulator's Python.
    runner, sources = get_runner("icarus"), list(tmp_path.glob("*.v"))
    runner.build(sources=sources, hdl_toplevel=TOP, build_dir=tmp_path, build_args=["-g2005"], timescale=("1ns", "1ns"))
    results = runner.test(
        test_module="axi_cases",
        hdl_toplevel=TOP,
        test_filter=rf"\.({'|'.join(cases)})(/|$)",
        seed=1,
        extra_env={
            "MACGRID_DESIGN": json.dumps(design),
            "PYTHONWARNINGS": "ignore::DeprecationWarning",
            "COCOTB_REWRITE_ASSERTION_FILES": "axi_*.py",
        },
    )
    ran = list(ElementTree.parse(results).iter("testcase"))
    assert {each.get("name").split("/")[0] for each in ran} == set(cases)
    assert [each.get("name") for each in ran if {x.tag for x in each} & {"failure", "error", "skipped"}] == []
