"""Holds the performance model against the accelerator's RTL. The tests draw their cases from here too."""

import math
import statistics
import warnings
from dataclasses import dataclass, replace

import numpy as np

from macgrid import Design, Memory
from macgrid.golden.operands import prepare
from macgrid.sim.product import Run, simulate
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridWarning
from macgrid.study.performance import predict
from macgrid.study.workload import Cost, Layer

ARITHMETICS = ("int8", "bf16", "int4", ("int8", "fp16"), "tf32", "e4m3", "h100-fp16-fp32", "b200-nvfp4-fp32")
WIDE_RUN = range(1000, 1016)
"""Seeds of designs, which meet each of `ARITHMETICS` in both dataflows."""
CASES_PER_DESIGN = 25
MOST_CYCLES = 300_000
SIZE_RANGES = (
    ((1, 1), (16, 2000), (16, 2000)),  # Decode.
    ((1, 64), (1, 64), (1, 64)),
    ((8, 600), (8, 600), (8, 600)),
)
"""Of M, N and K."""


@dataclass(frozen=True)
class Case:
    layer: Layer
    design: Design
    arithmetic: Arithmetic
    memory: Memory

    def predicted(self) -> Cost:
        return predict(self.layer, self.design, self.arithmetic, self.memory)

    def simulated(self) -> Run:
        """On ones, as no cycle depends on a value."""
        m, n, k = self.layer.m, self.layer.n, self.layer.k
        bias = np.full((1, n), 4.0) if self.layer.bias else None
        operands = prepare(np.ones((m, k)), np.ones((k, n)), bias, self.arithmetic, None)
        operands = replace(operands, transposed=self.layer.transposed)
        return simulate(operands, self.design, "jit", memory=self.memory)[0]

    def rough_cycles(self) -> float:
        """A guess that does not use the model, to leave out cases that would take long to simulate."""
        m, n, k = self.layer.m, self.layer.n, self.layer.k
        spec = self.design.accelerator
        block_m = spec.blocks.largest.m
        moved_bytes = m * n * 4 + (m + block_m) * n * k * 4 / block_m
        padded_products = (m + self.design.rows + self.design.cols) * n * k
        return max(padded_products / spec.multipliers, moved_bytes / (self.memory.bandwidth or spec.bus_bytes))


def random_design(seed: int) -> Design:
    rng = np.random.default_rng(seed)
    arithmetic = ARITHMETICS[seed // 2 % len(ARITHMETICS)]
    sides = (2, 3, 4) if Design(arithmetic, 1, 1).pe_spec.lanes > 1 else (2, 3, 4, 5, 7, 8, 12, 16)
    rows, cols = rng.choice(sides, 2).tolist()
    with warnings.catch_warnings(action="ignore", category=MacgridWarning):  # Of scratchpads that tiles outgrow.
        return Design(
            arithmetic,
            rows,
            cols,
            "ws" if seed % 2 == 0 else "os",
            top="accelerator",
            bus_bits=(None, None, None, 32, 64, 128, 512)[rng.integers(7)],
            scratchpad=(None, None, None, 1024, 6000, 40_000)[rng.integers(6)],
            epilogue=bool(rng.integers(2)),
        )


def random_cases(design: Design, seed: int, count: int, most_cycles: int = MOST_CYCLES) -> list[Case]:
    """Decode, small products and large ragged ones in turn, from a trickle of bandwidth to no limit."""
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    cases = []
    while len(cases) < count:
        ranges = SIZE_RANGES[len(cases) % len(SIZE_RANGES)]
        m, n, k = (round(between(low, high)) for low, high in ranges)
        bias, transpose_a, transpose_b = (rng.random(3) < 0.4).tolist()
        layer = Layer("", m, n, k, bias=bias, transposed=(transpose_a, transpose_b))
        bandwidth = None if rng.random() < 0.35 else round(between(0.25, 2 * design.accelerator.bus_bytes), 2)
        latency = round(between(1, 501)) - 1
        arithmetic = design.modes[rng.integers(len(design.modes))]
        case = Case(layer, design, arithmetic, Memory(bandwidth, latency))
        if case.rough_cycles() <= most_cycles:
            cases.append(case)
    return cases


def estimates() -> None:
    """The performance model against the accelerator's RTL on jit: 25 seeded products on each of 16 seeded designs."""
    cases = [case for seed in WIDE_RUN for case in random_cases(random_design(seed), seed, CASES_PER_DESIGN)]
    runs = [case.simulated() for case in cases]
    errors = [abs(case.predicted().cycles / run.cycles - 1) for case, run in zip(cases, runs, strict=True)]
    print(f"{len(cases)} cases, {sum(run.bound == 'memory' for run in runs)} of them memory-bound")
    print(f"error in cycles: median {statistics.median(errors):.2%}, worst {max(errors):.2%}")
    print(f"{sum(error <= 0.01 for error in errors)} within 1 %, {sum(error <= 0.03 for error in errors)} within 3 %")
