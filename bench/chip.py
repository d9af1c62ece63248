"""The chip `edge`: its speed in simulation, its timing model's error, and SmolLM2 on it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import rival
import torch
from common import headline, median_of, one_thread
from steady import Stopwatch, race

import macgrid
from macgrid.compiler.pytorch.language import DECODE, PREFILL, Step, export_steps
from macgrid.compiler.pytorch.models import compile_graphs
from macgrid.compiler.quantization import DEFAULT_GROUP, Formats
from macgrid.files.hub import model_folder
from macgrid.sim import driver
from macgrid.spec.parallelism import ALONE
from macgrid.study.chip.machine import Machine
from macgrid.study.chip.profile import part_costs
from macgrid.study.pytorch.loading import load_model

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from random_models import CASES_PER_CHIP, random_chip, random_program, random_system

EDGE = macgrid.CHIPS["edge"]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class ChipStopwatch(Stopwatch):
    """On a Transformer's layer, which uses every unit."""

    def nanoseconds(self, tokens):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(256, 4, 512, activation="gelu", batch_first=True).eval()
        x = torch.randn(1, tokens, 256)
        program = macgrid.compile(layer if tokens > 1 else torch.nn.ReLU(), x, chip=self.design)
        with mock.patch.object(driver, "find_backend", return_value=self.backend):
            result = program.run(x)
        assert result.outputs[0].tobytes() == program.run(x, backend="golden").outputs[0].tobytes()
        return self.seconds / result.cycles * 1e9


@one_thread
def chip():
    """The chip on jit beside its bare core, and a 16x16 one beside Verilator: the median of five runs each."""
    whole, core = ChipStopwatch(EDGE), Stopwatch(EDGE.design)
    times = median_of(5, {"edge": lambda: whole.nanoseconds(64), "its core": lambda: core.nanoseconds(384)})
    print(", ".join(f"{name} {nanoseconds:,.0f} ns a cycle" for name, nanoseconds in times.items()))
    headline("edge", times["its core"] / times["edge"], "of its core's speed")

    print(rival.version())
    smaller = replace(EDGE, design=macgrid.Design("bf16", 16, 16), vector_lanes=16)  # Verilator builds it far sooner.
    watches = {
        "jit": ChipStopwatch(smaller),
        "Verilator": ChipStopwatch(smaller, "verilator", rival.FASTEST["1 thread"]),
    }
    times = race(watches, 4, 5)
    for name, watch in watches.items():
        print(f"16x16, {name}: {times[name]:,.0f} ns a cycle, built in {watch.build_seconds:.0f} s")
    headline("16x16 chip", times["Verilator"] / times["jit"], "times Verilator's speed")


def compiling():
    """`macgrid.compile` beside `torch.export` alone, on SmolLM2 with 128 tokens: the median of three runs each."""
    model, inputs = load_model(model_folder(SMOLLM2, weights=True), weights=True), (torch.zeros(1, 128, dtype=int),)
    model.config.use_cache = False

    def seconds(function, cache):
        with mock.patch.dict("os.environ", MACGRID_CACHE=cache), torch.no_grad():
            start = time.process_time()
            function(model, inputs)
            return time.process_time() - start

    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "export": lambda: seconds(torch.export.export, folder),
            "compile": lambda: seconds(macgrid.compile, tempfile.mkdtemp(dir=folder)),
            "from the cache": lambda: seconds(macgrid.compile, folder),
        }
        times = median_of(3, runs)
    print(", ".join(f"{name} {each:.1f} s" for name, each in times.items()))
    headline("compile, its export included", times["compile"] / times["export"], "times the export's time")


def print_errors(cases):
    errors = [abs(program.estimate().cycles / program.run(x).cycles - 1) for program, x in cases]
    above = sum(error > 0.05 for error in errors)
    print(f"the median error is {statistics.median(errors):.2%}, and the largest {max(errors):.2%}")
    print(f"{above} of {len(errors)} are above 5 %")


def timing():
    """The estimate against the RTL, on 50 seeded models, formats and memories that the timing model never saw."""
    print_errors(random_program(seed, EDGE, largest=256) for seed in range(5000, 5050))


def edge_system(seed):
    drawn = random_chip(seed // CASES_PER_CHIP)
    return random_system(seed, replace(EDGE, cores=drawn.cores, memory=drawn.memory, link=drawn.link))


def systems():
    """The estimate against the RTL with DRAM, cores and links: 10 seeded models on each of 5 seeded `edge`s."""
    print_errors(map(edge_system, range(9000, 9050)))


def smollm2(prompt_tokens, tokens):
    """Without weights, since no cycle depends on them."""
    model = load_model(model_folder(SMOLLM2, weights=False), weights=False)
    graphs = export_steps(Step(model, prompt_tokens + tokens - 1, scores=False), 1, prompt_tokens)

    def machine(chip=EDGE, weights=None, parallel=ALONE):
        formats = Formats.named(chip.hardware, weights, DEFAULT_GROUP)
        return Machine(chip, compile_graphs(graphs, chip, formats, parallel).executables, None)

    return model, machine


def simulated(machine, name, *scalars):
    profile = machine.run(name, [0], scalars, backend="jit")[1]
    print(f"{name}: {profile.cycles:,} cycles simulated, {machine.estimate(name, scalars).cycles:,} estimated")
    return profile


def prefill():
    """SmolLM2's prefill: 128 tokens on the RTL, and 2,048 by the estimate."""
    profile = simulated(smollm2(128, 1)[1](), PREFILL)
    layers = [(cost.cycles, macs) for part, cost, macs in part_costs(profile) if ".layers." in part.module]
    cycles, macs = map(sum, zip(*layers, strict=True))
    headline("through the layers", 100 * macs / cycles / EDGE.hardware.multipliers, "% of the multipliers' cycles")

    long = smollm2(2048, 1)[1]().estimate(PREFILL)
    written = sum(cost.bytes_written for part, cost, _ in part_costs(long) if part.kind == "attention")
    print(f"2,048 tokens, estimated: {long.cycles:,} cycles; attention writes {written:,} bytes, and")
    print(f"its results alone are {30 * 2048 * 576 * 4:,}")


def decode():
    """One of SmolLM2's decode steps after 128 tokens, on the RTL."""
    model, machine = smollm2(128, 2)
    own = machine()
    once = 2 * model.num_parameters() + own.executables[0].state_bytes
    headline("edge", 100 * once / EDGE.memory.bandwidth / simulated(own, DECODE, 128).cycles, "% of the roof")

    slow = replace(EDGE, memory=replace(EDGE.memory, bandwidth=8))
    int4, bf16 = (simulated(machine(slow, weights), DECODE, 128).cycles for weights in ("int4", "bf16"))
    headline("INT4 at 8 bytes a cycle", bf16 / int4, "times BF16's tokens a second")


def perplexity():
    """SmolLM2 on the first 2,048 tokens of the file that the variable TEXT names, by the interpreter."""
    if not (text := os.environ.get("TEXT")):
        print("skipped, as TEXT is not set")
        return
    for weights in ("bf16", "int8", "int4", "mxfp4"):
        command = f"-m macgrid model {SMOLLM2} --chip edge --weights {weights} --backend golden --json --score"
        if weights != "bf16":
            command = command.replace("edge", "edge --sram 16M --accumulator-depth 8192")
        print(weights, json.loads(subprocess.check_output([sys.executable, *command.split(), text]))["agreement"])
