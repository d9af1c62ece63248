"""The DRAM: its streams beside DRAMsim3's, what it costs the simulation, and the accelerator's estimates on it."""

import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from common import headline, median_of, normal, one_thread

import macgrid
from macgrid import Design, Memory
from macgrid.sim.backends import jit
from macgrid.sim.backends.base import run_in_slices

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from dram_streams import DRAMSIM3, stream


def streams():
    """The share of one channel's peak, with DRAMsim3's in brackets."""
    for pattern, theirs in DRAMSIM3.items():
        shares = {kind: macgrid.study.replay(*stream(pattern), memory=Memory(kind=kind)) for kind in macgrid.DRAMS}
        cells = (f"{x.kind} {x.share:.3f}" + (f" ({theirs[k]:.3f})" if k in theirs else "") for k, x in shares.items())
        print(f"{pattern}: {', '.join(cells)}")


def _nanoseconds(run):
    """Of a cycle, in CPU time, and of the simulation alone."""
    seconds = []

    def timed(*arguments):
        start = time.thread_time()
        run_in_slices(*arguments)
        seconds.append(time.thread_time() - start)

    with mock.patch.object(jit, "run_in_slices", timed):
        cycles = run().cycles
    return 1e9 * sum(seconds) / cycles


def _on_accelerator(side, m, k, n):
    a, b, design = normal(m, k), normal(k, n), Design("int8", side, side, top="accelerator")
    return lambda memory: lambda: macgrid.matmul(a, b, design=design, memory=memory)


def _on_chip(cores, tokens):
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, activation="gelu", batch_first=True).eval()
    x = torch.randn(1, tokens, 512)

    def runner(memory):
        program = macgrid.compile(layer, x, chip=replace(macgrid.CHIPS["edge"], cores=cores, memory=memory))
        return lambda: program.run(x)

    return runner


@one_thread
def dram():
    """HBM2 beside a plain memory of the same channels and peak: the median of five runs each."""
    works = {
        "accelerator, 32x32 int8, 512x512x512": (1, _on_accelerator(32, 512, 512, 512)),
        "accelerator, 32x32 int8, 1x2048x2048": (1, _on_accelerator(32, 1, 2048, 2048)),
        "edge, a layer on 1 token": (1, _on_chip(1, 1)),
        "edge with 4 cores and 4 channels, a layer on 1 token": (4, _on_chip(4, 1)),
    }
    for work, (channels, runner) in works.items():
        hbm2 = Memory(kind="hbm2", channels=channels)
        runs = {"plain": runner(Memory(hbm2.peak(), channels=channels)), "hbm2": runner(hbm2)}
        times = median_of(5, {name: lambda run=run: _nanoseconds(run) for name, run in runs.items()})
        print(", ".join(f"{name} {nanoseconds:,.0f} ns a cycle" for name, nanoseconds in times.items()))
        headline(work, times["plain"] / times["hbm2"], "of the plain memory's speed")


def dram_estimates():
    """`study.estimate` against the RTL: 20 seeded products on each of two accelerators, on each kind in turn."""
    rng, errors = np.random.default_rng(0), []
    for design in (Design("int8", 16, 16, top="accelerator"), Design("bf16", 8, 8, "os", top="accelerator")):
        for kind in [*macgrid.DRAMS] * 5:
            m, n, k = (round(2 ** rng.uniform(least, most)) for least, most in ((0, 8), (5, 11), (5, 11)))
            memory = Memory(kind=kind)
            run = macgrid.matmul(normal(m, k), normal(k, n), design=design, memory=memory)
            errors.append(macgrid.study.estimate(m, n, k, design=design, memory=memory).cycles / run.cycles - 1)
    print(
        f"the median error is {statistics.median(map(abs, errors)):.1%}, from {min(errors):+.1%} to {max(errors):+.1%}"
    )
