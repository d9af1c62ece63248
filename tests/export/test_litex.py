"""C on a VexRiscv in `litex_sim` drives the exported chip, and the exported accelerator."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from macgrid import Design
from macgrid.export import export
from macgrid.export.outputs import write_folder
from support import ROOT

EXAMPLE = ROOT / "examples/litex/run.py"
KEYWORD_SPOTTING = ROOT.parent / "shared/tiny/kws_ref_model.tflite"

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not shutil.which("riscv64-unknown-elf-gcc"), reason="`make soc-tools` installs the compiler"),
]


@pytest.mark.skipif(not KEYWORD_SPOTTING.exists(), reason="MLPerf Tiny's models are not in ../shared/tiny")
def test_keyword_spotting_prints_the_bits_of_tflite_micro(tmp_path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    reference = runtime.Interpreter.from_file(KEYWORD_SPOTTING)
    zero_point = reference.get_input_details(0)["quantization_parameters"]["zero_points"][0]
    x = (zero_point + np.random.default_rng(1).integers(-3, 4, (1, 49, 10, 1))).astype(np.int8)
    reference.set_input(x, 0)
    reference.invoke()
    expected = reference.get_output(0)
    assert len(np.unique(expected)) > 3, "louder noise saturates the softmax, and would hide errors"

    np.save(tmp_path / "x.npy", x)
    flags = ["--chip", "tiny", "--model", KEYWORD_SPOTTING, "--input", tmp_path / "x.npy"]
    printed = subprocess.check_output([sys.executable, EXAMPLE, tmp_path, *flags], text=True, timeout=3600)
    print(printed)
    assert bytes.fromhex(re.search("output 0:(.*)", printed)[1]) == expected.tobytes()


@pytest.mark.parametrize(("bus_bits", "litex_flags"), [(64, ""), (32, "--bus-standard axi --bus-data-width 64")])
def test_the_accelerator_multiplies(tmp_path, bus_bits, litex_flags):
    design = Design("int8", 2, 2, top="accelerator", bus_bits=bus_bits, epilogue=False)
    write_folder(tmp_path / "ip", export(design))
    example = runpy.run_path(str(EXAMPLE))
    example["build"](tmp_path, [Path(__file__).parent / "driver/litex.c"], 0x4000, 0x4000, *litex_flags.split())
    assert example["simulate"](tmp_path)
