"""How the simulation scales with chips and cores: its build, its speed on one thread and two, and chips that wait."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import fresh
import numpy as np
from common import headline, median_of

import macgrid
from macgrid.compiler.waits import with_waits
from macgrid.golden.chip.interpreter import interpret_ring
from macgrid.sim.chip import check_finished, run_chips
from macgrid.sim.cores import THREADS
from macgrid.sim.script import Surroundings
from macgrid.spec import commands as c

EDGE = macgrid.CHIPS["edge"]
ROUNDS = 5
SIDE, DEPTH = 64, 128  # Of a product.
FACTOR, RESULT = 2 * SIDE * DEPTH, 4 * SIDE * SIDE  # In bytes.
PRODUCTS = 48


def _commands(core, products):
    """Products, whose last result goes to the next chip's memory."""
    a, b, d, received = 0, FACTOR, 2 * FACTOR, 2 * FACTOR + RESULT
    factors = {"a": c.Factor(c.Rows(a, 2 * DEPTH)), "b": c.Factor(c.Rows(b, 2 * DEPTH))}
    return [
        c.Load(size=2 * FACTOR),
        *[c.Matmul(m=SIDE, n=SIDE, k=DEPTH, **factors, d=c.Rows(d, 4 * SIDE))] * products,
        c.Send(ring=c.Ring.CHIPS, sram=d, size=RESULT // 16),
        c.Receive(ring=c.Ring.CHIPS, sram=received, size=RESULT // 16),
        c.Store(memory=2 * FACTOR + core * RESULT, sram=received, size=RESULT // 16),
    ]


class Ring:
    """`edge` chips, of which the first `busy` cores compute. The others do one product, and wait for them."""

    def __init__(self, chips, cores=1, *, busy=None, latency=EDGE.link.latency, products=PRODUCTS):
        self.chip = replace(EDGE, cores=cores, link=replace(EDGE.link, latency=latency))
        self.cores, spec = chips * cores, self.chip.hardware
        self.launch = c.Launch(2 * FACTOR + cores * RESULT, len(_commands(0, products)))
        self.before = []
        for chip in range(chips):
            values = np.random.default_rng(chip).standard_normal(self.launch.address // 2, np.float32)
            code = b""
            for core in range(cores):
                own = products if busy is None or chip * cores + core < busy else 1
                padding = [c.Load(size=1, guard=c.NEVER)] * (products - own)
                code += c.assemble([*with_waits(_commands(core, own), spec), *padding])
            bf16 = (values.view(np.uint32) >> 16).astype(np.uint16)
            self.before.append(np.concatenate([bf16.view(np.uint8), np.frombuffer(code, np.uint8)]))
        self.expected = [memory.copy() for memory in self.before]
        interpret_ring(spec, self.expected, [self.launch] * chips)
        self.cycles = None
        self.nanoseconds(1)

    def nanoseconds(self, threads, clock=time.perf_counter):
        """Of a cycle, for each core."""
        memories = [memory.copy() for memory in self.before]
        surroundings = Surroundings(self.chip.connected_memory, link=self.chip.link)
        with mock.patch.dict(os.environ, {THREADS: str(threads)}):
            start = clock()
            outcomes = run_chips(self.chip.hardware, memories, [[self.launch]] * len(memories), surroundings)
            seconds = clock() - start
        check_finished([outcome for (outcome,) in outcomes])
        cycles = [outcome.counters["cycles"] for (outcome,) in outcomes]
        assert np.array_equal(memories, self.expected) and self.cycles in (None, cycles)
        self.cycles = cycles
        return seconds / max(cycles) / self.cores * 1e9


def _build(chips, cores):
    """A new process with an empty cache, up to the end of the shortest run."""
    command = [sys.executable, fresh.__file__, sys.executable, "-c"]
    command.append(f"import chips\nchips.Ring({chips}, {cores}, products=1)")
    with tempfile.TemporaryDirectory() as cache:
        output = subprocess.check_output(command, cwd=Path(__file__).parent, env=os.environ | {"MACGRID_CACHE": cache})
    return fresh.Usage(*json.loads(output))


def chips():
    """`edge` alone, as eight chips and with four cores."""
    for part in (_building, _stepping, _threading):
        print(part.__doc__)
        part()


def _building():
    """From cold to the first result: the median of three runs each."""
    shapes = {"one chip": (1, 1), "eight chips": (8, 1), "four cores": (1, 4)}
    usages = median_of(3, {name: lambda shape=shape: _build(*shape) for name, shape in shapes.items()})
    for name, usage in usages.items():
        print(f"{name}: {usage}")
    for name in ("eight chips", "four cores"):
        headline(f"building {name}", usages[name].cpu_seconds / usages["one chip"].cpu_seconds, "times one's CPU time")


def _stepping():
    """CPU time on one thread: the median of five runs each."""
    rings = {
        "one chip": Ring(1),
        "eight chips": Ring(8),
        "eight chips, latency 1": Ring(8, latency=1),
        "four cores": Ring(1, 4),
        "one chip busy of eight": Ring(8, busy=1),
        "one core busy of four": Ring(1, 4, busy=1),
    }
    times = median_of(ROUNDS, {name: lambda x=x: x.nanoseconds(1, time.thread_time) for name, x in rings.items()})
    for name, nanoseconds in times.items():
        print(f"{name}: {nanoseconds:,.0f} ns a cycle for each core")
    for name in ("eight chips", "eight chips, latency 1", "four cores"):
        headline(name, times[name] / times["one chip"], "times one chip's time for each")
    for name in ("one chip busy of eight", "one core busy of four"):
        count = rings[name].cores
        headline(name, (count * times[name] / times["one chip"] - 1) / (count - 1), "of a busy one for each that waits")


def _threading():
    """Two threads beside one, by the clock: the median of five runs each. It needs two idle processor cores."""
    rings = {"eight chips": Ring(8), "eight chips, latency 1": Ring(8, latency=1), "four cores": Ring(1, 4)}
    for name, ring in rings.items():
        times = median_of(ROUNDS, {count: lambda x=ring, count=count: x.nanoseconds(count) for count in (1, 2)})
        print(f"{name}: {times[1]:,.0f} and {times[2]:,.0f} ns a cycle for each core")
        headline(f"{name} on two threads", times[1] / times[2], "times as fast")
