"""What cores, channels and chips gain. These are cycles of the RTL, so no host changes them."""

from dataclasses import replace

import numpy as np
from chip import EDGE, simulated, smollm2
from common import headline

import macgrid
from macgrid.compiler.pytorch.language import DECODE, PREFILL
from macgrid.spec.parallelism import Parallelism


def all_reduce():
    """1 MiB of FP32 on each `edge` chip, from memory to memory, on a clean wire and on one that flips bits."""
    noisy = replace(EDGE, link=replace(EDGE.link, error_rate=1e-6))
    for chips in (2, 4, 8):
        x = np.random.default_rng(chips).standard_normal((chips, 1 << 18), np.float32)
        clean, spoilt = (macgrid.study.collective("all_reduce", x, chip=chip).run(x) for chip in (EDGE, noisy))
        assert clean.outputs[0].tobytes() == spoilt.outputs[0].tobytes() == clean.outputs[0][0].tobytes() * chips
        bound = 2 * (chips - 1) / chips * x[0].nbytes / EDGE.link.bandwidth
        headline(f"{chips} chips, {clean.cycles:,} cycles", 100 * bound / clean.cycles, "% of the ring's bound")
        print(
            f"with errors: the same bits in {spoilt.cycles:,} cycles, after {spoilt.counters['link_retries']} retries"
        )


def speed_up():
    """SmolLM2's decode step after 128 tokens: on cores with HBM2 channels, and on tensor-parallel chips."""
    _, machine = smollm2(128, 2)
    one, four = (replace(EDGE, cores=count, memory=macgrid.Memory(kind="hbm2", channels=count)) for count in (1, 4))
    alone, shared = (simulated(machine(chip), DECODE, 128) for chip in (one, four))
    moved = shared.counters["bytes_read"] + shared.counters["bytes_written"]
    headline("four cores", 100 * moved / shared.cycles / four.memory.peak(four.clock_mhz), "% of the channels' peak")
    headline("four cores", alone.cycles / shared.cycles, "times one core with one channel")

    machines = machine(), machine(parallel=Parallelism(3, "tensor"))
    alone, shared = (simulated(each, DECODE, 128) for each in machines)
    headline("three chips", alone.cycles / shared.cycles, "times one chip's tokens a second")
    alone, shared = (each.estimate(PREFILL) for each in machines)
    headline("their prefill, estimated", alone.cycles / shared.cycles, "times one chip's")
