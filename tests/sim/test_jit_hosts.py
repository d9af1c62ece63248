"""The same designs, built for each kind of processor, and run where this one can."""

import platform
import subprocess
import tempfile
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from macgrid import Design, MacgridError
from macgrid.fpga.board.boards import BOARDS
from macgrid.fpga.board.simulated import USUAL_DELAY, _SerialBench
from macgrid.sim import dots, driver
from macgrid.sim.backends.base import Backend
from macgrid.sim.jit import codegen
from macgrid.sim.jit.codegen import compile_module
from macgrid.sim.jit.host import CPU, Host
from macgrid.sim.jit.logic import BUFFERS
from macgrid.sim.jit.step import Step
from macgrid.spec.design import describe
from macgrid.verify.regression import Regression
from support import quick

X86 = {"x86-64-v2": 128, "x86-64-v3": 256, "x86-64-v4": 512}
ARM = Host("aarch64-unknown-linux-gnu", "cortex-a72")
HOSTS = {name: Host("x86_64-unknown-linux-gnu", name) for name in X86} | {"arm": ARM}
DESIGNS = [
    Design("int8", 12, 33),
    Design(("int8", "bf16"), 3, 5, "os"),
    Design("v100-fp16-fp32", 2, 4, top="mma", sparse=True),
    Design(("int8", "bf16"), 4, 4, top="accelerator"),
]

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="runs x86 code")


@pytest.fixture(autouse=True)
def nothing_built():
    for built in (driver.build_once, dots._built):
        built.cache_clear()
    yield
    for built in (driver.build_once, dots._built):
        built.cache_clear()


def can_run(name):
    return name in X86 and Host.native().triple.startswith("x86_64") and X86[name] <= Host.native().vector_bits


def assert_regression_passes(design):
    summary = Regression(design).run(range(12), jobs=1)
    assert (len(summary.results), summary.failures) == (12, [])


def test_the_vectors_follow_from_the_name():
    assert {name: host.vector_bits for name, host in HOSTS.items()} == X86 | {"arm": 128}
    assert HOSTS["x86-64-v4"].without_avx512().vector_bits == 256


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize("design", quick(DESIGNS, [0, 2]), ids=describe)
def test_designs_build_for_every_host_and_run_on_those_that_this_one_can(monkeypatch, design, name):
    if can_run(name):
        monkeypatch.setenv(CPU, name)
        assert_regression_passes(design)
        return
    bench, _ = driver.build_once(design, lambda bench, waves: None, False)
    code = compile_module(Step(bench, HOSTS[name], False).module(), HOSTS[name])
    assert (code[:4], code[18]) == (b"\x7fELF", 183 if name == "arm" else 62)  # ELF's numbers for the machines.


@pytest.mark.parametrize("name", [pytest.param("x86-64-v2", marks=pytest.mark.full), "x86-64-v3"])
def test_a_board_whose_code_the_slp_vectoriser_breaks(name):
    design = Design(("int8", "bf16"), 4, 4, top="accelerator")
    bench = _SerialBench(BOARDS["ulx3s-85f"].holding(design), USUAL_DELAY)
    assert compile_module(Step(bench, HOSTS[name], False).module(), HOSTS[name]).startswith(b"\x7fELF")


def test_no_code_comes_from_an_invalid_module():
    text = "define i8 @f() {\n%early = add i8 %late, 1\n%late = add i8 1, 1\nret i8 %early\n}"
    with pytest.raises(RuntimeError, match="does not dominate"):
        codegen.compile_module(text, Host.native())


@pytest.mark.parametrize("name", ["no-such-cpu", "i386", "help"])
def test_a_name_that_llvm_cannot_use_is_refused(monkeypatch, name):
    monkeypatch.setenv(CPU, name)
    with pytest.raises(MacgridError, match=f"{CPU} is '{name}', which LLVM does not know"):
        Host.this()


@on_x86
def test_a_processor_whose_code_cannot_run_here_is_refused(monkeypatch):
    Host.native()
    monkeypatch.setattr(Host, "native", lambda: HOSTS["x86-64-v2"])
    monkeypatch.setenv(CPU, "icelake-client")
    with pytest.raises(MacgridError, match="512-bit vectors this x86-64-v2 cannot run"):
        Host.this()


class EmulatedArm(Backend):
    """Runs the Arm code in qemu-user, on a file that holds all its buffers and the host's arrays."""

    def __init__(self, bench, *, waves=False):
        super().__init__(bench)
        self.step, self.folder = Step(bench, ARM, False), tempfile.TemporaryDirectory()
        Path(self.folder.name, "bench.o").write_bytes(compile_module(self.step.module(), ARM))
        harness = Path(__file__).with_name("arm_harness.c")
        link = ["aarch64-linux-gnu-gcc", "-static", "-no-pie", "-o", "bench", harness, "bench.o"]
        subprocess.run(link, cwd=self.folder.name, check=True)

    def _run(self, arrays, waves, poll):
        buffers = {name: layout.allocate() for name, layout in self.step.layouts.items()}
        buffers["next"] = buffers["now"]
        buffers["hosts"] = np.zeros((len(self.step.hosts), 2), np.uint64)
        contents = {name: buffers[name] for name in BUFFERS} | {id(words): words for words in arrays.values()}
        ends = np.cumsum([each.nbytes + 64 - each.nbytes % 64 for each in contents.values()]).tolist()
        offsets = dict(zip(contents, [0, *ends], strict=False))
        buffers["hosts"][:] = [(offsets[id(arrays[name])], len(arrays[name])) for name in self.step.hosts]

        image = np.memmap(Path(self.folder.name, "image"), np.uint8, "w+", shape=ends[-1])
        places = {key: np.ndarray(x.shape, x.dtype, image, offsets[key]) for key, x in contents.items()}
        for key, place in places.items():
            place[:] = contents[key]
        numbers = [len(image), len(self.step.hosts), *(offsets[name] for name in BUFFERS)]
        subprocess.run(["qemu-aarch64", "bench", "image", *map(str, numbers)], cwd=self.folder.name, check=True)
        for words in arrays.values():
            words[:] = places[id(words)]


@pytest.mark.full
@pytest.mark.parametrize("design", [*DESIGNS, Design("bf16", 9, 17, stages=2, accumulator_depth=16)], ids=describe)
def test_the_arm_code_runs(monkeypatch, design):
    for module in (driver, dots):
        monkeypatch.setattr(module, "find_backend", lambda name: EmulatedArm)
    assert_regression_passes(design)
