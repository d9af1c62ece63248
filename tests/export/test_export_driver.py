"""The exported folder, used without Python: by a C compiler, Verilator and FuseSoC."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from macgrid import Design, Epilogue, golden
from macgrid.export import export
from macgrid.sim.image import Matrix

SOURCES = Path(__file__).parent / "driver"
STRICT = "-O2 -Wall -Wextra -Werror -pedantic -Wconversion -Wshadow"


def run(folder, command, *more):
    words = [*command.split(), *map(str, more)]
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    design = Design(("uint8", "int8"), 2, 3, top="accelerator", bus_bits=32, scratchpad=256, queue=2)
    for name, text in export(design, "npu", initial_values=False).items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


@pytest.mark.full
def test_the_driver_runs_a_job_on_the_verilated_accelerator_after_a_reset_from_a_random_state(folder, tmp_path, rng):
    run(tmp_path, f"cc -std=c99 {STRICT} -c -I", folder, SOURCES / "firmware.c")
    sources = [*folder.glob("*.v"), SOURCES / "soc.cpp", tmp_path / "firmware.o"]
    run(tmp_path, "verilator --cc --exe --Mdir . --top-module npu_accelerator -o soc -CFLAGS", f"-I{folder}", *sources)
    run(tmp_path, "make -f Vnpu_accelerator.mk -j2 CXX=c++ LINK=c++ AR=ar OPT_FAST=-O0 OPT_GLOBAL=-O0")

    memory = rng.integers(0, 256, 4096, np.uint8)
    a = Matrix(0x101, 23, (9, 20), 8).rows(memory).view(np.int8)
    b = Matrix(0x403, 21, (7, 20), 8).rows(memory).view(np.int8).T
    bias = memory[0x604:].view(np.int32)[:7]
    bias >>= 20
    expected = memory.copy()
    d = golden.matmul(a, b, bias, arithmetic="int8", epilogue=Epilogue(clamp=(-20000, 30000)))
    Matrix(0x804, 36, (9, 7), 32).rows(expected)[:] = d.view(np.uint8)
    for seed in range(1, 21):
        memory.tofile(tmp_path / "memory.bin")
        run(tmp_path, "./soc", seed)
        np.testing.assert_array_equal(np.fromfile(tmp_path / "memory.bin", np.uint8), expected)


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11 -DWITH_CLOCK"])
def test_the_driver_on_mock_registers(folder, tmp_path, compiler):
    run(tmp_path, f"{compiler} {STRICT} -o mock -I", folder, SOURCES / "mock.c")
    run(tmp_path, "./mock")


def test_the_pages_example_needs_no_c_library(folder, tmp_path):
    [example] = re.findall(r"```c\n(.*?)```", (folder / "npu_registers.md").read_text(encoding="utf-8"), re.S)
    (tmp_path / "example.c").write_text(example, encoding="utf-8")
    run(tmp_path, f"cc -std=c99 {STRICT} -ffreestanding -c example.c -I", folder)
    assert re.findall("#include (.*)", (folder / "npu.h").read_text()) == ["<stdbool.h>", "<stdint.h>"]


@pytest.mark.parametrize("options", ["--target lint", "--target default --tool icarus --setup"])
def test_fusesoc_accepts_the_core(folder, tmp_path, monkeypatch, options):
    for variable in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(variable, os.fspath(tmp_path))
    fusesoc = Path(sys.executable).with_name("fusesoc")
    run(tmp_path, "", fusesoc, "--cores-root", folder, "run", *options.split(), "::npu_accelerator")
    fetched = {path.name for path in tmp_path.glob("build/*/*/src/*/*")}
    wanted = folder.glob("*.v*" if "lint" in options else "*")
    unlisted = {"npu.core", "npu_accelerator_vivado.tcl", "npu_litex.py", "component.xml", "npu_accelerator.dtsi"}
    unlisted |= {"npu_accelerator.sdc", "npu_accelerator_rams.csv", "npu_accelerator_openroad.mk"}
    if "lint" not in options:
        unlisted.add("npu_accelerator.vlt")
    assert fetched == {path.name for path in wanted} - unlisted
