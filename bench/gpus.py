"""The chips that are like real GPUs, against those GPUs' measured times.

`GPUS` names a folder with gemm.csv, attention.csv and all_reduce.csv. docs/serving.md says where they come from.
"""

import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from chip import SMOLLM2
from common import headline

import macgrid
from macgrid.compiler.quantization import Formats
from macgrid.spec.chips.tables import from_table
from macgrid.spec.parallelism import Split
from macgrid.study.coarse import ops
from macgrid.study.coarse.timing import Timing
from macgrid.study.serving.estimate import Demand, estimate
from macgrid.study.serving.job import Job

GPUS = ("a100", "h100")
LLAMA_7B = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32}
COARSE_CASES = (
    "--prompt-tokens 128",
    "--prompt-tokens 512 --array 64x64 --bandwidth 64",
    "--prompt-tokens 32 --batch 8 --weights int4 --bandwidth 8",
    "--prompt-tokens 64 --cores 4 --bandwidth 128 --channels 4",
    "--prompt-tokens 64 --chips 3",
)
# GPU, arithmetic, weights, cache, chips, demand, and the published tokens a second.
GPT_FAST = [
    *(
        ("a100", "bf16", None, None, chips, Demand(1, 5, 200), published)
        for chips, published in ((1, 104.9), (2, 168.8), (4, 254.0), (8, 328.4))
    ),
    ("a100", "bf16", "int8", None, 1, Demand(1, 5, 200), 155.6),
    ("a100", "bf16", "int4", None, 1, Demand(1, 5, 200), 196.8),
]
TENSORRT_LLM = [
    ("a100", "fp16", None, None, 1, Demand(60, 128, 2048), 1928),
    ("h100", "e4m3", None, "e4m3", 1, Demand(112, 128, 2048), 6818),
]


@cache
def _rows(table, gpu):
    with (Path(os.environ["GPUS"]) / f"{table}.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row.pop("gpu") == gpu]
    return [{name: cell if name == "phase" else float(cell) for name, cell in row.items()} for row in rows]


def _product(chip, m, n, k):
    return macgrid.study.estimate(int(m), int(n), int(k), chip=chip, arithmetic="bf16").cycles


def _attention(chip, phase, **sizes):
    """Through the compiler, from PyTorch's operator."""
    import torch

    class Attention(torch.nn.Module):
        def forward(self, q, k, v):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=phase == "prefill", enable_gqa=True
            )

    batch, context, heads, kv_heads, size = map(int, sizes.values())
    shapes = [(batch, heads, context if phase == "prefill" else 1, size), *[(batch, kv_heads, context, size)] * 2]
    inputs = tuple(torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes)
    return macgrid.compile(Attention(), inputs, chip=chip).estimate().cycles


def _all_reduce(chip, gpus, bytes):
    example = np.broadcast_to(np.float16(0), (int(gpus), int(bytes) // 2))
    return macgrid.study.collective("all_reduce", example, chip=chip).estimate().cycles


def _errors(rows, chip, cycles_of):
    for row in rows:
        sizes = {name: cell for name, cell in row.items() if name != "microseconds"}
        yield cycles_of(chip, **sizes) / chip.clock_mhz / row["microseconds"] - 1


def gpu_operators():
    """The estimates' mean error, on the rows that the constants were fitted to and on those that were held out."""
    if "GPUS" not in os.environ:
        print("skipped, as GPUS is not set")
        return
    for gpu in GPUS:
        for table, cycles_of in (("gemm", _product), ("attention", _attention), ("all_reduce", _all_reduce)):
            errors = np.abs([*_errors(_rows(table, gpu), macgrid.CHIPS[gpu], cycles_of)])
            print(f"{gpu} {table}: fitted {errors[::2].mean():.1%}, held out {errors[1::2].mean():.1%}")
            headline(f"{gpu} {table}, {len(errors)} rows, the worst {errors.max():.0%}", 100 * errors.mean(), "%")


def coarse():
    """The coarse model beside the timing of commands, on chips that have RTL: SmolLM2's phases."""
    errors = []
    for flags in COARSE_CASES:
        command = f"-m macgrid model {SMOLLM2} --chip edge --backend golden --tokens 2 --json {flags}".split()
        fine, rough = (json.loads(subprocess.check_output([sys.executable, *command, *x])) for x in ([], ["--coarse"]))
        own = {name: rough["phases"][name]["cycles"] / phase["cycles"] - 1 for name, phase in fine["phases"].items()}
        print(f"{flags}: {', '.join(f'{name} {error:+.1%}' for name, error in own.items())}")
        errors += map(abs, own.values())
    headline(f"the largest is {max(errors):.0%}", 100 * statistics.median(errors), "% in the median")


def gpu_models():
    """Tokens a second of a 7 B Llama, prefill included, beside the published ones."""
    from transformers import LlamaConfig

    from macgrid.study.pytorch.dissection import dissect
    from macgrid.study.pytorch.loading import load_model

    with tempfile.TemporaryDirectory() as folder:
        LlamaConfig(**LLAMA_7B, vocab_size=32000).save_pretrained(folder)
        anatomy = dissect(load_model(Path(folder), weights=False))
    for source, cases in (("gpt-fast", GPT_FAST), ("TensorRT-LLM", TENSORRT_LLM)):
        errors = []
        for gpu, arithmetic, weights, cache_format, chips, demand, published in cases:
            chip = from_table(macgrid.CHIPS[gpu], {"design": {"arithmetic": arithmetic}})
            formats = Formats.named(chip.hardware, weights, 32, cache_format)
            answer = estimate(Job(anatomy, chip, formats, Split(tensor=chips)), demand)
            ours = demand.batch * demand.tokens / sum(map(answer.seconds, answer.phases))
            errors.append(ours / published - 1)
            print(f"{chips} x {gpu}, {weights or arithmetic}: {ours:,.1f} for {published:,} ({errors[-1]:+.1%})")
        headline(source, 100 * statistics.mean(map(abs, errors)), "% on average")


def genz():
    """The same cases by GenZ with its defaults, if genz-llm is installed. It has one format for everything."""
    if find_spec("GenZ") is None:
        print("skipped, as genz-llm is not installed")
        return
    from GenZ import decode_moddeling, prefill_moddeling

    for source, cases in (("gpt-fast", GPT_FAST), ("TensorRT-LLM", TENSORRT_LLM)):
        errors = []
        for gpu, arithmetic, weights, _, chips, demand, published in cases:
            case = {"model": "llama2_7b", "batch_size": demand.batch, "input_tokens": demand.prompt_tokens}
            case |= {"system_name": {"a100": "A100_80GB_GPU", "h100": "H100_GPU"}[gpu], "tensor_parallel": chips}
            case["bits"] = weights or ("fp8" if arithmetic == "e4m3" else "bf16")
            step = decode_moddeling(**case, output_tokens=demand.tokens // 2, Bb=1)["Latency"]
            milliseconds = prefill_moddeling(**case)["Latency"] + demand.decode_steps * step
            theirs = 1000 * demand.batch * demand.tokens / milliseconds
            errors.append(theirs / published - 1)
            print(f"{chips} x {gpu}, {case['bits']}: {theirs:,.1f} for {published:,} ({errors[-1]:+.1%})")
        headline(source, 100 * statistics.mean(map(abs, errors)), "% on average")


def _product_op(chip, m, n, k):
    return Timing(chip).of(ops.Product(m, n, k, 1, ops.Widths(2, 2, 2))).cycles


def _attention_op(chip, phase, batch, context, heads, kv_heads, head_dim):
    queries, keys = (context, (context + 1) / 2) if phase == "prefill" else (1, context)
    q, kv = 2 * batch * queries * heads * head_dim, 4 * batch * context * kv_heads * head_dim
    op = ops.Attention(batch * kv_heads, queries, heads / kv_heads, keys, head_dim, head_dim, q + kv, q)
    return Timing(chip).of(op).cycles


def _all_reduce_op(chip, gpus, bytes):
    return Timing(chip).of(ops.Collective("all_reduce", bytes, int(gpus))).cycles


def gpu_fit():
    """The constants with the least mean error on every other row of each table, by a pattern search."""
    if "GPUS" not in os.environ:
        print("skipped, as GPUS is not set")
        return
    stages = (
        ("gemm", _product_op, ("launch_us", "ramp", "matrix_share", "memory_share", "overlap")),
        ("attention", _attention_op, ("attention_launch_us",)),
        ("all_reduce", _all_reduce_op, ("link_share", "step_us")),
    )
    for gpu in GPUS:
        chip = macgrid.CHIPS[gpu]
        for table, cycles_of, names in stages:
            chip = _fitted(chip, _rows(table, gpu)[::2], cycles_of, names)
        print(gpu, ", ".join(f"{name} {value:.3g}" for name, value in vars(chip.sheet.fitted).items()))


def _fitted(chip, rows, cycles_of, names):
    def error(chip):
        return statistics.mean(map(abs, _errors(rows, chip, cycles_of)))

    def moved(chip, name, factor):
        value = min(getattr(chip.sheet.fitted, name) * factor, 1 if name.endswith("share") else math.inf)
        return replace(chip, sheet=replace(chip.sheet, fitted=replace(chip.sheet.fitted, **{name: value})))

    least = error(chip)
    for step in (1.2, 1.05, 1.01):
        while True:
            tries = [moved(chip, name, factor) for name in names for factor in (step, 1 / step)]
            own, best = min(((error(each), each) for each in tries), key=lambda pair: pair[0])
            if own >= least:
                break
            least, chip = own, best
    return chip
