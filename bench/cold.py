"""Whole commands from a cold start: Python's own, elaboration, compiling, the run, and its check against golden."""

import json
import tempfile
from functools import partial
from pathlib import Path

import rival
from common import headline, median_of
from fresh import measure


def matmul(arithmetic, array, product, backend="jit", prelude="pass"):
    command = f"matmul --arithmetic {arithmetic} --array {array} --random {product} --backend {backend} --json"
    return measure(command.split(), prelude)


def edit():
    """To the first result of a 16x16 BF16 core that no cache knows, as after a change to its PE."""
    print(rival.version())
    first = partial(matmul, "bf16", "16x16", "16x16x16")
    rebuilt = partial(first, "verilator", "import rival; rival.use(rival.SOONEST)")
    usages = median_of(3, {"jit": first, "Verilator, built in haste": rebuilt})
    usages["Verilator at its best"] = first("verilator", "import rival; rival.use(rival.FASTEST['1 thread'])")
    for name, usage in usages.items():
        print(f"{name}: {usage}")
    ours, hasty, best = (usage.seconds for usage in usages.values())
    print(f"against the hasty build: {hasty / ours:.1f} times sooner")
    headline("a changed PE", best / ours, "times sooner")


def large():
    """512x512x512 on the largest arrays: the median of three runs each."""
    for arithmetic, array in (("int8", "256x256"), ("bf16", "128x128")):
        (usage,) = median_of(3, {array: partial(matmul, arithmetic, array, "512x512x512")}).values()
        print(f"{array} {arithmetic}: {usage}")
        headline(f"{array} {arithmetic}, time", usage.seconds, "s")
        headline(f"{array} {arithmetic}, memory", usage.gibibytes, "GiB")


def scaling():
    """Ten times the work on one INT8 array, and ten times the PEs on one product: the median of three runs each."""
    steps = {
        "the work": [("32x32", "1024x1024x1024"), ("32x32", "10240x1024x1024")],
        "the PEs": [("80x80", "512x512x512"), ("250x256", "512x512x512")],
    }
    for what, cases in steps.items():
        usages = median_of(3, {case: partial(matmul, "int8", *case) for case in cases})
        for (array, product), usage in usages.items():
            report = json.loads(usage.output)
            print(f"{product} on {array}: {usage}; {report['wall_seconds'] / report['cycles'] * 1e9:,.0f} ns a cycle")
        small, big = usages.values()
        headline(f"ten times {what}, time", big.seconds / small.seconds, "times")
        headline(f"ten times {what}, memory", big.gibibytes / small.gibibytes, "times")


def export():
    """The 256x256 INT8 core as Verilog."""
    with tempfile.TemporaryDirectory() as folder:
        usage = measure(["export", "--array", "256x256", "--out", folder])
        texts = [path.read_bytes() for path in Path(folder).rglob("*.v")]
    lines, size = sum(text.count(b"\n") for text in texts), sum(map(len, texts))
    print(f"{usage}; {lines:,} lines, {size / 1000:,.0f} kB in {len(texts)} files")
    headline("export of 256x256", usage.seconds, "s")
