"""Records what a release promises, in a folder beside this file that is named after its version.

With the release installed, and its extra `all` and Icarus Verilog, run `python tests/api/released/record.py` once and
commit the folder. It uses only the public interface. test_released.py asks today's code the same questions, and finds
each answer by its question: so add to the tables here as the interface grows, and never change an entry.
"""

import inspect
import io
import json
import os
import re
import runpy
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from contextlib import chdir, contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import serial
import tokenizers
import torch
import transformers

import macgrid
from macgrid.sim import testbench


def run(command, status=0):
    """Runs a command in this process, and returns its output."""
    with mock.patch.object(sys, "argv", ["macgrid", *command.split()]), redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_module("macgrid", run_name="__main__")
        except SystemExit as stop:
            assert stop.code == status, f"`macgrid {command}` ended with status {stop.code}"
    return output.getvalue()


def run_json(command, status=0):
    return json.loads(run(f"{command} --json", status))


# Python

MODULES = ["macgrid", "macgrid.golden", "macgrid.study", "macgrid.sim.testbench"]
ONLY_RETURNED = (macgrid.Run, macgrid.study.Trace)  # Their constructors are not public.
METHODS = {
    macgrid.Sparse: "pack prune",
    macgrid.study.EnergyTable: "mac",
    macgrid.study.Trace: "__getitem__ __iter__ __len__ energy phases",
    testbench.Dots: "__getitem__ __len__",
    testbench.Driver: "cycle reset run",
    testbench.Scoreboard: "check findings",
}
DESCRIPTIONS = (macgrid.Arithmetic, macgrid.Design, macgrid.Epilogue, macgrid.Format, macgrid.Memory)


def signature(function):
    found = {"awaited": inspect.iscoroutinefunction(function)}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = parameter.kind.description
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            kind = f"position {position}, {kind}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found[parameter.kind.description] = "accepted"
        elif parameter.default is parameter.empty:
            found[parameter.name] = f"{kind}, required"
        elif isinstance(parameter.default, str | int | float | tuple | None):
            found[parameter.name] = f"{kind}, default {parameter.default!r}"
        else:
            found[parameter.name] = f"{kind}, optional"
    return found


def python_names():
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                found[path] = {base.__name__: "a base" for base in value.__mro__ if base.__module__ == "builtins"}
            elif callable(value) and value not in ONLY_RETURNED:
                found[path] = signature(value)
            else:
                found[path] = {}
            if inspect.isclass(value):
                methods = [method for method in METHODS.get(value, "").split() if hasattr(value, method)]
                for method in methods:
                    found[f"{path}.{method}"] = {} if method.startswith("__") else signature(getattr(value, method))
    return found


def fields(value):
    """A description's constructor arguments, read back as plain data."""
    if isinstance(value, DESCRIPTIONS):
        return {name: fields(getattr(value, name)) for name in inspect.signature(type(value)).parameters}
    return [fields(each) for each in value] if isinstance(value, tuple) else value


def kind_of(value):
    kinds = (bool, int, float, str, tuple, list, dict, np.ndarray, type(None), object)
    return next(kind.__name__ for kind in kinds if isinstance(value, kind))


def attributes():
    """The types of the documented attributes, and the values that the descriptions read back by default."""
    design = macgrid.Design("int8", 1, 1, top="accelerator", transposes=False, epilogue=False)
    product = macgrid.matmul([[1]], [[2]], design=design)
    with macgrid.study.offload(macgrid.Design("bf16", 2, 2), backend="golden") as trace:
        torch.ones(2, 2) @ torch.ones(2, 2)
        torch.ones(2, 2, dtype=torch.complex64) @ torch.ones(2, 2, dtype=torch.complex64)
    counters = "computing waiting_for_operands waiting_to_write filling_or_draining bytes_read bytes_written"
    documented = {
        "Run": (product, "d values cycles utilization counters bound seconds"),
        "Sparse": (macgrid.Sparse.pack([[1.0, 0.0, 2.0, 0.0]]), "values metadata"),
        "Trace": (trace, "rows host cycles macs bytes utilization cost method"),
        "Trace.rows[]": (trace[0], "module op phase shape m n k count macs cycles utilization bytes cost error"),
        "Trace.host[]": (trace.host[0], "module op phase shapes reason"),
        "Cost": (trace.cost, f"{counters} cycles bytes scratchpad_bytes"),
        "Dots": (testbench.stimulus("int8", count=1), "arithmetic a b c a_scale b_scale"),
    }
    found = {
        name: {each: kind_of(getattr(value, each)) for each in names.split() if hasattr(value, each)}
        for name, (value, names) in documented.items()
    }
    found["Run.counters"] = {name: kind_of(count) for name, count in product.counters.items()}
    found["Trace.energy()"] = {name: kind_of(joules) for name, joules in trace.energy().items()}
    ports = macgrid.pe_signature("bf16").members
    found["pe_signature('bf16')"] = {name: f"{port.flow.name} {port.shape}" for name, port in ports.items()}

    # Only a cocotb test can make a scoreboard, so look at what its class has and its constructor sets.
    has = {*dir(testbench.Scoreboard), *testbench.Scoreboard.__init__.__code__.co_names}
    found["Scoreboard"] = {name: "present" for name in ("passed", "got", "expected", "wrong") if name in has}

    defaults = (
        macgrid.Design(),
        macgrid.Arithmetic("bf16"),
        macgrid.Format(3, 4),
        macgrid.Memory(),
        macgrid.Epilogue(),
    )
    return found | {type(value).__name__: fields(value) for value in defaults}


def presets():
    return {name: fields(arithmetic) for name, arithmetic in macgrid.PRESETS.items()}


# Arguments and flags


def help_entries(text, heading):
    """The first column and the description of each entry in one section of a help page."""
    section = re.search(rf"^{heading}:\n((?: .*\n)+)", text, re.MULTILINE)
    for entry in re.split(r"\n(?=  \S)", section[1]) if section else []:
        names, _, description = entry.strip().replace("\n", "  ").partition("  ")
        yield names, " ".join(description.split())


def commands(command=""):
    """The arguments and flags of a command and of those under it, from their help."""
    text, found = run(f"{command} --help"), {}
    for position, (name, description) in enumerate(help_entries(text, "Arguments")):
        count = "several" if "..." in name else "one"
        found[f"argument {position}"] = f"{count}, {'required' if 'required]' in description else 'optional'}"
    for names, description in help_entries(text, "Options"):
        flags = re.findall(r"(?:^|, | / )(--?[\w-]+)", names)
        takes = "a switch" if names.endswith(flags[-1]) else "takes a value"
        first, *others = sorted(flags, key=lambda flag: not flag.startswith("--"))
        if "required]" in description:
            found[first] = f"{takes}, required"
        elif default := re.search(r"\[default: (\S+)\]", description):
            found[first] = f"{takes}, default {default[1]}"
        else:
            found[first] = takes
        for flag in others:
            found[flag] = f"the opposite of {first}" if f"/ {flag}" in names else f"the same as {first}"
    pages = {f"macgrid {command}".strip(): found}
    for name, _ in help_entries(text, "Commands"):
        pages |= commands(f"{command} {name}".strip())
    return pages


# JSON

WRONG_PE = """
from amaranth import Module
from amaranth.lib import wiring
import macgrid

class Wrong(wiring.Component):
    latency = 1

    def __init__(self):
        super().__init__(macgrid.pe_signature("int8"))

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.d.eq(self.c + self.a + self.b)
        return m
"""
WRONG_UNIT = """
module wrong(input [3:0] a, input [3:0] b, input [31:0] c, output [31:0] d);
  initial $display("hello");
  assign d = 0;
endmodule
"""
CELLS = "TRELLIS_COMB TRELLIS_FF MULT18X18D DP16KD ICESTORM_LC ICESTORM_DSP ICESTORM_RAM"
ROUTED = {
    "utilization": {cell: {"used": 1} for cell in CELLS.split()},
    "fmax": {"clk": {"achieved": 100.5}},
    "critical_paths": [{"from": "posedge clk", "to": "posedge clk", "path": [{"delay": 1.5, "net": "sum"}]}],
}
FPGA_TOOL = f"""#!/bin/sh
echo '{json.dumps({"design": {"num_cells_by_type": {}}})}' > cells.json
echo '{json.dumps(ROUTED)}' > routed.json
echo bits > top.bit
"""
"""Stands in for Yosys, nextpnr and the packer, which take minutes."""

JSON_COMMANDS = {  # With their exit status.
    "list": 0,
    "export --top pe --out pe": 0,
    "matmul --random 2x2x2 --array 2x2": 0,
    "matmul --random 2x2x2 --array 1x1 --top accelerator --no-transposes --no-epilogue": 0,
    "matmul --random 2x2x2 --array 1x1 --pe wrong.py:Wrong": 1,
    "model 2x2x2 --array 2x2": 0,
    "model tiny --prompt-tokens 3 --tokens 2 --backend golden --top accelerator --host lm_head": 0,
    "model tiny --prompt w1 --tokens 2 --score --backend golden --arithmetic bf16": 0,
    "sweep 4x4x4 --array 2x2 --scratchpad 1K --bandwidth 0.5 --clock 99.5 --jobs 1 --out s.csv": 0,
    "synth --top pe --device ecp5-85f": 0,
    "synth --top pe --device xc7": 0,
    "bitstream --board icebreaker --array 1x1 --out top.bin": 0,
    "vectors --arithmetic int8 --count 1 --out vectors": 0,
    "verify --array 2x2 --cases 2 --jobs 1": 0,
    "verify --array 1x1 --case 0 --pe wrong.py:Wrong": 1,
    "verify dot wrong.v --module wrong --arithmetic int4 --latency 0 --count 1": 1,
    "verify recordings recordings": 1,
}
NAMED_BY_DATA = re.compile(r"findings|points\.[^.]+")  # The keys under these depend on what a run meets.
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def write_inputs():
    Path("wrong.py").write_text(WRONG_PE)
    Path("wrong.v").write_text(WRONG_UNIT)
    Path("tool").write_text(FPGA_TOOL)
    Path("tool").chmod(0o755)

    Path("recordings").mkdir()
    zeros, wrong = np.zeros((1, 4), np.uint16), np.ones(1, np.uint32)
    for name in ("v100_fp16_fp32", "unknown"):
        np.savez(f"recordings/{name}.npz", a=zeros, b=zeros, c=np.zeros_like(wrong), d=wrong)

    config = transformers.GPT2Config(vocab_size=4, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained("tiny")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{at}": at for at in range(4)}, "w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("tiny")


def typed_paths(value, path=""):
    """Each path into a JSON value, such as `sets[].rows`, with the type that is there."""
    if path:
        yield path, JSON_TYPES.get(type(value), "null")
    if isinstance(value, list):
        for each in value:
            yield from typed_paths(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            name = "*" if NAMED_BY_DATA.fullmatch(path) else key
            yield from typed_paths(each, f"{path}.{name}" if path else name)


def json_types(value):
    types = {}
    for path, name in typed_paths(value):
        types.setdefault(path, set()).add(name)
    return {path: " or ".join(sorted(names)) for path, names in types.items()}


@contextmanager
def board(flags):
    """The port of a simulated board."""
    command = [sys.executable, "-m", "macgrid", "board", *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = process.stdout.readline().strip()
            assert port, f"`macgrid board {flags}` gave no port"
            yield port
        finally:
            process.terminate()


def json_keys():
    write_inputs()
    tools = dict.fromkeys(["YOSYS", "NEXTPNR_ECP5", "NEXTPNR_ICE40", "ICEPACK"], str(Path("tool").resolve()))
    with mock.patch.dict(os.environ, tools):
        found = {command: json_types(run_json(command, status)) for command, status in JSON_COMMANDS.items()}
    with board("--board icebreaker --array 1x1") as port:
        found["matmul --random 1x1x1 --port PORT"] = json_types(run_json(f"matmul --random 1x1x1 --port {port}"))
    return found


# Verilog and C

ACCELERATOR = "--top accelerator --arithmetic int8,bf16 --array 2x2"
EXPORTS = [
    "--top pe --arithmetic int8,bf16",
    "--top pe --arithmetic b200-nvfp4-fp32 --prefix own",
    "--top core --dataflow ws --arithmetic int8 --array 2x3",
    "--top core --dataflow os --arithmetic int8,fp16 --array 2x3",
    "--top mma --arithmetic int8 --array 2x3x4",
    "--top mma --arithmetic v100-fp16-fp32 --array 2x3x4 --sparse",
    ACCELERATOR,
]


def without_comments(path):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", Path(path).read_text(), flags=re.DOTALL)


def ports(path):
    """The ports and parameters of the module that a file is named after."""
    head = re.search(rf"\bmodule {path.stem}\b(.*?);", without_comments(path), re.DOTALL)[1]
    found = dict.fromkeys(re.findall(r"parameter (\w+)", head), "parameter")
    for direction, top_bit, name in re.findall(r"\b(input|output|inout)(?: wire| reg)? +(?:\[(.+?):0\] *)?(\w+)", head):
        top_bit = top_bit or "0"
        width = int(top_bit) + 1 if top_bit.isdigit() else top_bit.removesuffix("-1")
        found[name] = f"{direction} {width}"
    return found


def exports():
    found = {}
    for number, flags in enumerate(EXPORTS):
        folder = Path(f"export{number}")
        module = run_json(f"export {flags} --out {folder}")["module"]
        found[flags] = {"module": module, "files": {path.name: "written" for path in folder.iterdir()}}
        for path in [folder / f"{module}.v", *folder.glob("*_ram.v")]:
            found[flags][path.stem] = ports(path)
    run("vectors --arithmetic int8 --count 1 --out vectors")
    return found | {"vectors": {"files": {path.name: "written" for path in Path("vectors").glob("macgrid*")}}}


def read_header(path):
    text, found = without_comments(path), {"macros": {}, "functions": {}}
    for name, parameters, body in re.findall(r"^#define (\w+)(\(.*?\))?(.*)", text, re.MULTILINE):
        if parameters:
            found["macros"][name] = f"arguments: {len(re.findall(r'[^(), ]+', parameters))}"
        else:
            found["macros"][name] = re.sub(r"UINT32_C\((\w+)\)", r"\1u", body.strip())
    found["macros"]["MACGRID_MAP_MINOR"] = "MACGRID_MAP_MINOR" in found["macros"]  # It grows with each addition.
    for result, name, parameters in re.findall(r"^static inline (.+?) (\w+)\((.*?)\) *\{", text, re.MULTILINE):
        types = [re.sub(r" ?\w+$", "", parameter) for parameter in parameters.split(", ")]
        found["functions"][name] = f"{result} ({', '.join(types)})"
    for name, body in re.findall(r"^(enum ?\w*?) ?\{(.*?)\}", text, re.MULTILINE | re.DOTALL):
        found.setdefault(name.strip(), {}).update(re.findall(r"(\w+) = ([-\w]+)", body))
    for name, body in re.findall(r"^(struct \w+) \{(.*?)\}", text, re.MULTILINE | re.DOTALL):
        members = enumerate(re.findall(r"(\w+) (\w+);", body))
        found[name] = {member: f"position {position}, {kind}" for position, (kind, member) in members}
    return found


def header():
    run(f"export {ACCELERATOR} --out ip")
    return read_header("ip/macgrid.h")


# What users store

STORED = {
    "design_accelerator.toml": """\
version = 1
arithmetic = ["int8", "fp16"]
rows = 2
cols = 3
top = "accelerator"
stages = 5
bus_bits = 128
scratchpad = "2K"
queue = 2
transposes = false
epilogue = false
counters = false
""",
    "design_mma.toml": """\
arithmetic = "v100-fp16-fp32"
rows = 1
cols = 2
k = 8
top = "mma"
sparse = true
""",
    "design_own.toml": """\
version = 1
array = "2x1"
dataflow = "os"

[arithmetic]
preset = "v100-fp16-fp32"
name = "own"
a = "e3m4"
b = { exponent_bits = 4, fraction_bits = 3, specials = "nan" }
lanes = 2
kept_bits = 12
rounding = "nearest_away"
""",
    "design_ws.toml": """\
arithmetic = "int4"
array = "3x2"
accumulator_depth = 8
""",
    "energy.toml": """\
version = 1
source = "our library"
scratchpad_byte = 1.5
dram_byte = 40

[mac_by_format]
int8 = 0.125
fp16 = 0.75

[mac_by_arithmetic]
v100-fp16-fp32 = 0.5
""",
}
SWEEPS = {
    "sweep.csv": "16x16x16 --array 2x2,2000x2 --arithmetic bf16 --bandwidth 2,1143 --stages 3",
    "sweep_own.csv": "8x8x8 --design design_own.toml --energy energy.toml --batch 1,2",
}
BOARDS = [
    "--board ulx3s-85f --top accelerator --arithmetic bf16 --array 2x2",
    "--board icebreaker --top core --dataflow ws --arithmetic int8 --array 2x3",
    "--board ulx3s-85f --top core --dataflow os --arithmetic fp16 --array 2x1",
]


def meanings():
    """What macgrid makes of the design files and the energy table in the current folder."""
    found = {}
    for path in Path().glob("design_*.toml"):
        result = run_json(f"export --design {path} --out {path.stem}")
        del result["files"]
        found[path.name] = result | {"ports": ports(Path(path.stem, f"{result['module']}.v"))}
    run("matmul --random 2x2x8 --design design_own.toml --out d.npy --raw")
    found["design_own.toml"]["d"] = np.load("d.npy").tobytes().hex()

    found["energy.toml"] = {}
    for name in ("int8", "fp16", "v100-fp16-fp32", "bf16"):  # The table leaves the last to the default.
        result = run_json(f"model 4x4x4 --array 2x2 --arithmetic {name} --backend golden --energy energy.toml")
        joules = {kind: f"{value:.6g}" for kind, value in result["estimated_joules"].items()}
        found["energy.toml"][name] = joules | {"cited": "our library" in result["energy_source"]}
    return found


def read_words(line, address, count):
    """One read in the protocol of docs/boards.md."""
    request = struct.pack("<HBBI", address, 0, count, address)
    request += struct.pack("<I", zlib.crc32(request))
    line.write(b"\x7e" + request.replace(b"\x7d", b"\x7d\x5d").replace(b"\x7e", b"\x7d\x5e") + b"\x7e")
    line.read_until(b"\x7e")
    answer = line.read_until(b"\x7e")[:-1].replace(b"\x7d\x5e", b"\x7e").replace(b"\x7d\x5d", b"\x7d")
    assert answer[:8] == request[:8] and answer[-4:] == struct.pack("<I", zlib.crc32(answer[:-4]))
    return answer[8:-4]


def rom(flags):
    """A simulated board's description of itself, as its bytes and as the JSON in them."""
    with board(flags) as port, serial.Serial(port, timeout=60) as line:
        preamble = read_words(line, 0, 1)
        _, length = struct.unpack("<HH", preamble)
        body = read_words(line, 1, -(-length // 4))
    return {"bytes": (preamble + body).hex(), "says": json.loads(zlib.decompress(body[:length]))}


# The folder

INTERFACE = {
    "python": python_names,
    "attributes": attributes,
    "presets": presets,
    "commands": commands,
    "json": json_keys,
    "exports": exports,
    "header": header,
}


def layout(value, depth, indent=""):
    """Sorted JSON, with a line for each key down to this depth."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value, sort_keys=True)
    inner = indent + "  "
    lines = [f"{inner}{json.dumps(key)}: {layout(value[key], depth - 1, inner)}" for key in sorted(value)]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def record(folder):
    """Works in the current folder, and makes the release's only once everything is known."""
    found = {name: observe() for name, observe in INTERFACE.items()}
    for name, text in STORED.items():
        Path(name).write_text(text)
    for name, flags in SWEEPS.items():
        run(f"sweep {flags} --jobs 1 --out {name}")
    found |= {"meanings": meanings(), "sweeps": SWEEPS, "roms": {flags: rom(flags) for flags in BOARDS}}

    (folder / "stored").mkdir(parents=True)
    for name in [*STORED, *SWEEPS]:
        shutil.copyfile(name, folder / "stored" / name)
    for name, value in found.items():
        (folder / f"{name}.json").write_text(layout(value, depth=1 if name == "presets" else 3) + "\n")


if __name__ == "__main__":
    release = Path(__file__).resolve().parent / run("--version").split()[-1]
    if release.exists():
        sys.exit(f"{release.name} is recorded already, and a record never changes")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["MACGRID_CACHE"] = str(Path("cache").resolve())
        record(release)
