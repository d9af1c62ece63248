"""An exported model: its C runtime on the interpreter, and its bench on Icarus and Verilator."""

import ctypes
import json
import re
import shutil
import struct
import subprocess
import zlib
from ctypes import CFUNCTYPE, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import macgrid
from macgrid import CHIPS, Chip, Design, Memory
from macgrid.export import export
from macgrid.export.model.runtime import runtime_files
from macgrid.export.outputs import write_folder
from macgrid.export.text import with_prefix
from macgrid.golden.chip.interpreter import interpret
from macgrid.spec.chip_registers import REGISTERS, Stop
from macgrid.spec.commands import Launch
from macgrid.study.chip.packaging import packaged
from support import ROOT

CHIP = Chip(Design("bf16", 2, 2), vector_lanes=2, sram=4096, memory=Memory(8), address_bits=40)
RUNTIME = Path(__file__).parent / "driver/runtime.c"
STRICT = "-Wall -Wextra -Werror -pedantic -Wconversion -Wshadow"
TIMEOUT, BUSY, WRONG_CHIP, BAD_IMAGE, WRONG_IMAGE, SMALL_ARENA, OUT_OF_REACH = range(-3, -10, -1)


class Network(torch.nn.Module):
    """It has weights, a gather, a state, and two inputs and outputs."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 6)
        self.linear = torch.nn.Linear(6, 5)
        self.register_buffer("total", torch.arange(5.0))

    def forward(self, x, tokens):
        y = self.linear(x + self.table(tokens))
        self.total.add_(y.sum(0))
        return y + self.total, y.argmax(1)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(1)
    inputs = torch.randn(3, 6), torch.tensor([4, 0, 2])
    program = macgrid.compile(Network().eval(), inputs, chip=CHIP)
    model = packaged(program, "network", inputs)
    folder = tmp_path_factory.mktemp("model")
    write_folder(folder, export(CHIP, "npu", initial_values=False, model=model))
    runs = [program.run(*inputs, backend="golden").outputs for _ in range(2)]
    return SimpleNamespace(folder=folder, model=model, runs=runs, image=(folder / "npu_model.bin").read_bytes())


def shell(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True, timeout=600)


def build(folder, command):
    done = shell(folder, command)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def runtime_in(folder):
    build(folder, f"cc -std=c99 {STRICT} -shared -fPIC -I. -o runtime.so '{RUNTIME}' npu_model.c")
    return ctypes.CDLL(folder / "runtime.so")


@pytest.fixture(scope="module")
def library(exported):
    return runtime_in(exported.folder)


class Soc:
    """The interpreter behind the chip's registers. Only the hooks move bytes between `cache` and `memory`."""

    def __init__(self, library, image, *, chip=CHIP, base=0x12_3456_7800, image_at=0x4003, arena_at=0x105):
        self.library, self.base, self.image_at, self.arena_at = library, base, image_at, arena_at
        self.cache = np.full(image_at + len(image) + 0x8000, 0xA5, np.uint8)
        self.cache[image_at:][: len(image)] = np.frombuffer(image, np.uint8)
        self.memory = np.full_like(self.cache, 0x5A)
        self.is_stuck = False
        self.chip = chip
        self.words = dict.fromkeys(REGISTERS, 0) | {"version": 0x10000, "sram": chip.sram}
        self.words["features"] = chip.vector_lanes << 16 | 1
        self.words["array"] = chip.design.cols << 16 | chip.design.rows
        self.words["cores"] = chip.cores - 1
        self.names = {register.offset: name for name, register in REGISTERS.items()}
        self.hooks = {
            "read_register": CFUNCTYPE(c_uint32, c_uint32)(lambda offset: self.words[self.names[offset]]),
            "write_register": CFUNCTYPE(None, c_uint32, c_uint32)(self.write),
            "bus_address": CFUNCTYPE(c_uint64, c_void_p)(lambda pointer: base + self.span(pointer, 0).start),
            "clean": CFUNCTYPE(None, c_void_p, c_size_t)(lambda *at: self.copy(self.memory, self.cache, *at)),
            "invalidate": CFUNCTYPE(None, c_void_p, c_size_t)(lambda *at: self.copy(self.cache, self.memory, *at)),
        }
        for name, hook in self.hooks.items():
            c_void_p.in_dll(library, name).value = ctypes.cast(hook, c_void_p).value

    def span(self, pointer, size):
        start = pointer - self.cache.ctypes.data
        return slice(start, start + size)

    def copy(self, target, source, pointer, size):
        target[self.span(pointer, size)] = source[self.span(pointer, size)]

    def write(self, offset, value):
        self.words[self.names[offset]] = value
        if self.names[offset] == "control":
            starts = REGISTERS["control"].decode(value)["start"]
            self.words["status"] = starts
            if starts and not self.is_stuck:
                self.finish()

    def finish(self):
        launch = Launch(self.words["program_high"] << 32 | self.words["program_low"], self.words["commands"])
        interpret(self.chip.hardware, self.memory, launch, base=self.base)
        self.words["status"] = 4

    def init(self, arena_bytes):
        start = self.cache.ctypes.data
        return self.library.init(
            c_void_p(start + self.image_at), c_void_p(start + self.arena_at), c_size_t(arena_bytes)
        )

    def tensors(self, count):
        """The bytes of the first inputs and outputs, as the processor sees them."""
        pairs = (c_size_t * 2 * count).in_dll(self.library, "model")
        return [self.cache[self.span(*pair)] for pair in pairs]

    def outputs(self):
        *_, scores, best = self.tensors(4)
        return [scores.view(np.float32).tolist(), best.view(np.int32).tolist()]


@pytest.mark.parametrize(("image_at", "arena_at"), [(0x4003, 0x105), (0, 0x4000), (0x80, 0x4001)])
def test_the_runtime_runs_the_model_wherever_it_lies(exported, library, image_at, arena_at):
    soc, arena_bytes = Soc(library, exported.image, image_at=image_at, arena_at=arena_at), exported.model.arena_bytes
    first, second = ([each.ravel().tolist() for each in outputs] for outputs in exported.runs)
    assert first != second
    before = soc.cache.copy()
    for _ in range(2):
        assert soc.init(arena_bytes) == 0
        library.fill()
        assert library.run(0) == 0 and soc.outputs() == first and library.errors() == 0
        assert library.run(0) == 0 and soc.outputs() == second and library.errors() > 0

    outside = np.ones(len(before), bool)
    outside[arena_at:][:arena_bytes] = False
    assert (soc.cache == before)[outside].all()
    assert ((soc.memory == before) | (soc.memory == 0x5A))[outside].all()


def tflite_file(name, path):
    """With every layer as an output."""
    import tflite_models

    if name != "random":
        source = ROOT.parent / f"shared/tiny/{name}.tflite"
        return tflite_models.with_every_layer(source, path) if source.exists() else pytest.skip(f"{source} is absent")
    model = tflite_models.Model()
    model.softmax(model.dense(model.conv(model.input(1, 5, 4, 3, scale=0.25, zero_point=-7), 6, (3, 3)), 5))
    return model.save(path)


MLPERF_TINY = ["kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "ad01_int8"]


@pytest.mark.parametrize("name", ["random", *(pytest.param(name, marks=pytest.mark.full) for name in MLPERF_TINY)])
def test_from_a_tflite_file_to_the_bits_of_tflite_micro(cli, tmp_path, rng, name):
    path = tflite_file(name, tmp_path / "net.tflite")
    from tflite_models import runtime

    keeping = runtime.InterpreterConfig.kPreserveAllTensors
    micro = runtime.Interpreter.from_file(path, arena_size=16 << 20, intrepreter_config=keeping)
    x = rng.integers(-128, 128, micro.get_input_details(0)["shape"], np.int8)
    micro.set_input(x, 0)
    micro.invoke()
    np.save(tmp_path / "x.npy", x)

    status, out, err = cli("export --chip tiny --model net.tflite --input x.npy --prefix npu --out ip --json")
    assert status == 0, err
    model = json.loads(out)["model"]
    assert [(each["shape"], each["dtype"]) for each in model["inputs"]] == [(list(x.shape), "int8")]
    for tensor, details in (
        (model["inputs"][0], micro.get_input_details),
        (model["outputs"][0], micro.get_output_details),
    ):
        known = details(0)["quantization_parameters"]
        assert (tensor["scale"], tensor["zero_point"]) == (known["scales"][0], known["zero_points"][0])

    library, image = runtime_in(tmp_path / "ip"), (tmp_path / "ip/npu_model.bin").read_bytes()
    assert len(image) == model["image_bytes"]
    soc = Soc(library, image, chip=CHIPS["tiny"], base=0xC000_0000, image_at=0x105 + model["arena_bytes"])
    assert soc.init(model["arena_bytes"]) == 0
    library.fill()
    assert library.run(0) == 0
    count = len(model["outputs"])
    expected = [micro.get_output(number).tobytes() for number in range(count)]
    assert [each.tobytes() for each in soc.tensors(1 + count)] == [x.tobytes(), *expected]


@pytest.mark.full
def test_the_default_example_does_not_saturate():
    path = ROOT.parent / "shared/tiny/kws_ref_model.tflite"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    (scores,) = packaged(macgrid.compile(path, chip="tiny"), path.name).outputs
    assert len(np.unique(scores.example)) > 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model net.tflite", "--model is for a chip"),
        ("--chip tiny --input x.npy", "add --model"),
        ("--chip tiny --model absent.tflite", "absent.tflite"),
        ("--chip tiny --model net.tflite --input x.npy", "its layout is NHWC"),
    ],
)
def test_a_bad_export_writes_nothing(cli, tmp_path, flags, message):
    tflite_file("random", tmp_path / "net.tflite")
    np.save(tmp_path / "x.npy", np.zeros((1, 3, 5, 4), np.int8))
    status, _, err = cli(f"export --out ip {flags}")
    assert status == 2 and message in err and not (tmp_path / "ip").exists()


def test_a_run_behind_a_stuck_bus_times_out_and_can_be_taken_up_again(exported, library):
    soc = Soc(library, exported.image)
    soc.is_stuck = True
    assert soc.init(exported.model.arena_bytes) == 0
    library.fill()
    assert library.run(10) == TIMEOUT
    assert library.run(10) == soc.init(exported.model.arena_bytes) == BUSY
    soc.finish()
    assert library.wait_again(0) == 0 and library.errors() == 0

    assert library.run(0) == TIMEOUT
    soc.words["status"] = 4 | Stop.READ_ERROR << 4
    assert library.wait_again(0) == Stop.READ_ERROR


def test_the_runtime_refuses_what_cannot_work(exported, library):
    image, model = exported.image, exported.model

    def refusal(image=image, arena_bytes=model.arena_bytes, words=(), **places):
        soc = Soc(library, image, **places)
        soc.words.update(words)
        result = soc.init(arena_bytes)
        assert result == 0 or (soc.cache[soc.arena_at :][: model.arena_bytes] == 0xA5).all()
        return result

    assert refusal(b"\0" + image[1:]) == refusal(image[:4] + b"\2" + image[5:]) == BAD_IMAGE
    retrained = model.memory.copy()
    retrained[0] ^= 1
    assert refusal(runtime_files(replace(model, memory=retrained), "npu")["npu_model.bin"]) == WRONG_IMAGE
    assert refusal(arena_bytes=model.arena_bytes - 1) == SMALL_ARENA
    for words in ({"version": 0x20000}, {"features": 0x20002}, {"features": 0x40001}, {"array": 0x20004}, {"sram": 1}):
        assert refusal(words=words) == WRONG_CHIP
    assert refusal(words={"cores": 1}) == WRONG_CHIP

    end = 1 << CHIP.address_bits
    for places, last in (
        ({"image_at": 0x4000, "arena_at": 0}, 0x4080 + len(model.weights)),
        ({"image_at": 0, "arena_at": 0x4000}, 0x4000 + model.arena_bytes - 127),
    ):
        assert refusal(base=end - last, **places) == 0
        assert refusal(base=end - last + 128, **places) == OUT_OF_REACH


def test_the_image_has_its_documented_layout(exported, library):
    magic, version, checksum, *sizes = struct.unpack_from("<4sII4x3Q", exported.image)
    assert (magic, version, checksum) == (b"MGIM", 1, zlib.crc32(exported.image[128:]))
    assert all(sizes) and 128 + sum(sizes) == len(exported.image)
    assert bytes((ctypes.c_uint8 * len(exported.image)).in_dll(library, "npu_model_image")) == exported.image


def test_the_runtime_needs_no_library(exported, tmp_path):
    build(tmp_path, f"cc -std=c99 -O2 -ffreestanding -fno-stack-protector -I'{exported.folder}' -c '{RUNTIME}'")
    assert build(tmp_path, "nm --undefined-only runtime.o") == ""


def test_the_manuals_example_compiles(exported, tmp_path):
    (example,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/soc.md").read_text(), re.S)
    (tmp_path / "example.c").write_text(with_prefix(example, "npu"))
    build(tmp_path, f"cc -std=c99 {STRICT} -I'{exported.folder}' -c example.c")


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11"])
def test_names_stay_text_and_numbers_keep_their_values(exported, tmp_path, compiler):
    names = ['*/ "a" \\ ??/\n#error', "größe {{ 1 }} $x", "macgrid_1\x017", "serving_default:0", ""]
    (x, tokens), (y, best) = exported.model.inputs, exported.model.outputs
    quantized = replace(x, name=names[1], example=np.zeros((1, 2, 3), np.int8), scale=0.1, zero_point=-128)
    inputs = [quantized, replace(tokens, name=names[2])]
    outputs = [replace(y, name=names[3], scale=1.0, zero_point=0), replace(best, name=names[4])]
    files = runtime_files(replace(exported.model, name=names[0], inputs=inputs, outputs=outputs), "npu")
    files["main.c"] = """
        #include <stdio.h>
        #include "npu_example.h"
        static const char *names[] = {
            NPU_MODEL_NAME, NPU_INPUT0_NAME, NPU_INPUT1_NAME, NPU_OUTPUT0_NAME, NPU_OUTPUT1_NAME
        };
        static const int shape[NPU_INPUT0_RANK] = NPU_INPUT0_SHAPE;
        int main(void) {
            NPU_INPUT0_TYPE least = NPU_INPUT0_ZERO_POINT;
            for (int i = 0; i < 5; i++) printf("%s%c", names[i], 0);
            printf("%d %d %.9g %g %c", shape[2], least, NPU_INPUT0_SCALE, NPU_OUTPUT0_SCALE, npu_model_image[0]);
        }
    """
    write_folder(tmp_path, files)
    shutil.copy(exported.folder / "npu.h", tmp_path)
    printed = build(tmp_path, f"{compiler} {STRICT} main.c npu_model.c && ./a.out")
    assert printed.split("\0") == [*names, "3 -128 0.100000001 1 M"]


@pytest.fixture(scope="module", params=["iverilog", pytest.param("verilator", marks=pytest.mark.full)])
def bench(exported, request):
    """The command that runs it, after the one that builds it. Both are from the bench's own comment."""
    text = (exported.folder / "bench/npu_bench.v").read_text()
    compile_command, run_command = re.search(rf"({request.param} -.*) && (.*)", text).groups()
    build(exported.folder, compile_command + " -MAKEFLAGS OPT_FAST=-O0" * (request.param == "verilator"))
    return run_command


@pytest.mark.parametrize("stalls", [pytest.param(0, marks=pytest.mark.full), 40])
def test_the_bench_passes(exported, bench, stalls):
    assert "PASS: 72 output bytes" in build(exported.folder, f"{bench} +stalls={stalls}")


@pytest.mark.full
def test_a_model_for_several_cores_and_channels_runs_in_c_and_in_the_bench(tmp_path):
    torch.manual_seed(1)
    chip, x = replace(CHIP, cores=3, memory=Memory(16, channels=2)), torch.randn(4, 24)
    layers = torch.nn.Sequential(torch.nn.Linear(24, 48), torch.nn.ReLU(), torch.nn.Linear(48, 48))
    program = macgrid.compile(layers.eval(), (x,), chip=chip)
    assert " send " in program.listing()
    model = packaged(program, "layers", (x,))
    write_folder(tmp_path, export(chip, "npu", initial_values=False, model=model))

    library = runtime_in(tmp_path)
    soc = Soc(library, (tmp_path / "npu_model.bin").read_bytes(), chip=chip, image_at=0x105 + model.arena_bytes)
    assert soc.init(model.arena_bytes) == 0
    library.fill()
    assert library.run(0) == 0 and library.errors() == 0
    build(tmp_path, "verilator --lint-only -Wall npu_chip.vlt *.v")
    assert "PASS: 768 output" in build(tmp_path, "iverilog -g2005 bench/npu_bench.v *.v && vvp a.out +stalls=20")


def wrong_last_byte(lines):
    lines[-1] = f"{int(lines[-1], 16) ^ 1:02x}"


def blank_last_command(lines):
    lines[-16:] = ["0"] * 16


@pytest.mark.parametrize(
    ("name", "damage", "flags", "message"),
    [
        ("expected", wrong_last_byte, "", "1 of 72 output bytes are wrong"),
        pytest.param("expected", list.pop, "", "1 of 72 output bytes are wrong", marks=pytest.mark.full),
        pytest.param("memory", blank_last_command, "", "the program stopped", marks=pytest.mark.full),
        ("memory", len, "+stalls=100 +limit=200", "the run has not ended after 200 cycles"),
        ("absent", None, "", "cannot open"),
    ],
)
def test_the_bench_fails(exported, bench, tmp_path, name, damage, flags, message):
    if damage:
        shutil.copytree(exported.folder / "bench", tmp_path, dirs_exist_ok=True)
        lines = (tmp_path / f"npu_{name}.hex").read_text().split()
        damage(lines)
        (tmp_path / f"npu_{name}.hex").write_text("".join(f"{line}\n" for line in lines))
    done = shell(exported.folder, f"{bench} '+data={tmp_path}' {flags}")
    assert done.returncode != 0 and f"FAIL: {message}" in done.stdout and "PASS" not in done.stdout
