"""The ways in which a mesh is made fast: folded rows, the skip once it has settled, bands, threads, and the host."""

import platform
import threading
import time
from functools import cache, reduce
from operator import xor

import numpy as np
import pytest
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid import Design, MacgridError
from macgrid.rtl.mesh import Mesh, Route, cell_members
from macgrid.sim import driver
from macgrid.sim.bench.noise import Traffic
from macgrid.sim.bench.trace import TraceBench
from macgrid.sim.cores import THREADS, Allowance, cores, threads
from macgrid.sim.jit import kernel, team
from macgrid.sim.jit.host import Host
from macgrid.sim.jit.program import Machine, Program
from macgrid.verify.stimulus import random_product
from support import run_and_check, trace

ROUTES = {"e": Route.EAST, "s": Route.SOUTH, "r": Route.ROW, "c": Route.COLUMN, "x": Route.CELL}
HOSTS = {"this": Host.this()}
if platform.machine() in ("x86_64", "AMD64"):
    HOSTS["sse2"] = Host.named("x86-64")
    if Host.native().vector_bits >= 256:
        HOSTS["avx2"] = Host.named("haswell")


class Cell(wiring.Component):
    """Every input reaches both outputs in two cycles. One that `counts` never settles."""

    def __init__(self, counts):
        self.counts = counts
        super().__init__(cell_members(ROUTES, {"e": 9, "s": 36, "r": 5, "c": 17, "x": 3}))

    def elaborate(self, platform):
        m = Module()
        mixed, flag = Signal(36, init=5), Signal(init=1)
        m.d.sync += mixed.eq(self.s_in * 3 + self.e_in + Cat(self.x, self.r, self.c))
        m.d.sync += flag.eq(self.e_in.xor() ^ (flag & self.counts if self.counts else 0))
        m.d.sync += [self.e_out.eq(mixed + flag), self.s_out.eq(mixed.rotate_left(7) ^ flag)]
        return m


class Grid(wiring.Component):
    i: In(64)
    o: Out(36)

    def __init__(self, rows, cols, counts=False):
        self.mesh = Mesh(lambda: Cell(counts), rows, cols, ROUTES, ["s"])
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.submodules.mesh = self.mesh
        lines = [line for edge in self.mesh.inputs.values() for line in edge]
        m.d.comb += [line.eq(self.i[7 * at % 61 :]) for at, line in enumerate(lines)]
        m.d.comb += self.o.eq(reduce(xor, (line.rotate_left(at) for at, line in enumerate(self.mesh.outputs["s"]))))
        return m


def stimulus(rows, cols):
    """Noise, with pauses that outlast any wave, between changes to all the edges or to a few lines."""
    noise = np.random.default_rng(0).integers(0, 1 << 64, 21, np.uint64)
    values = [*noise, noise[-1] ^ np.uint64(1 << 63), noise[0]]
    return np.repeat(values, [1] * 20 + [2 * (rows + cols) + 12] * 2 + [10])[:, None]


@cache
def expected(rows, cols, counts):
    words = stimulus(rows, cols)
    return trace(Grid(rows, cols, counts), {"i": words}, len(words), "amaranth")["o"]


def check(rows, cols, counts=False, host="this"):
    """Holds the compiled grid against Amaranth's simulator, and returns its kernel."""
    bench, words = TraceBench(Grid(rows, cols, counts)), stimulus(rows, cols)
    program, arrays = Program(bench, host=HOSTS[host]), bench.arrays({"i": words}, len(words))
    assert Machine(program, arrays).advance(1000)
    np.testing.assert_array_equal(arrays["o"], expected(rows, cols, counts))
    return program.step.kernels[0]


@pytest.fixture
def banded(monkeypatch):
    monkeypatch.setattr(kernel, "_BAND_WORK", 1)
    monkeypatch.setattr(team, "_WORTH_A_THREAD", 1)
    driver.build_once.cache_clear()
    yield
    driver.build_once.cache_clear()


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(("rows", "cols"), [(3, 1), (9, 3), (5, 7), (2, 33)])
def test_rows_that_share_a_vector_or_span_several(rows, cols, host):
    assert (check(rows, cols, host=host).fold > 1) == (cols < 8)


@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (4, 4)])
def test_only_a_mesh_that_has_settled_is_skipped(rows, cols):
    assert check(rows, cols)._settling is not None
    assert check(rows, cols, counts=True)._settling is None


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(("rows", "cols"), [(9, 3), (2, 33)])
def test_bands(banded, monkeypatch, rows, cols, host):
    monkeypatch.setenv(THREADS, "2")
    assert check(rows, cols, host=host).bands > 1


@pytest.mark.parametrize("design", [Design("int8", 7, 17), Design("bf16", 5, 9, "os")], ids=["ws", "os"])
def test_any_number_of_threads_gives_the_same_bits_and_cycles(rng, request, monkeypatch, design):
    jobs, traffic = [random_product(rng, design.arithmetic, 40, 40, 40)], Traffic(0.2, 0.2)
    whole = run_and_check(jobs, design, traffic=traffic)
    request.getfixturevalue("banded")
    library, helpers = driver.built(design, "jit", None)[1].program.library, set()
    [(bands, original)], before = library.help.items(), threading.active_count()
    library.help[bands] = lambda *arguments: (helpers.add(arguments[-1]), original(*arguments))
    for count in (1, 2, 3):
        helpers.clear()
        monkeypatch.setenv(THREADS, str(count))
        np.testing.assert_array_equal(run_and_check(jobs, design, traffic=traffic).stamps, whole.stamps)
        assert (len(helpers), threading.active_count()) == (count - 1, before)


def test_the_number_of_threads_is_checked(monkeypatch):
    monkeypatch.setenv(THREADS, "")
    assert threads() == cores()
    for text in ("0", "-1", "many"):
        monkeypatch.setenv(THREADS, text)
        with pytest.raises(MacgridError, match=THREADS):
            threads()


@pytest.mark.parametrize(("given", "then"), [("", 1), ("3", 3)])
def test_a_crowded_machine_gets_one_thread_unless_more_are_asked_for(monkeypatch, given, then):
    monkeypatch.setenv(THREADS, given)
    allowance = Allowance()
    with allowance.slice() as first:
        time.sleep(0.03)
    monkeypatch.setattr(time, "thread_time", time.perf_counter)  # From now on it has a core to itself.
    with allowance.slice() as second:
        time.sleep(0.03)
    with allowance.slice() as third:
        assert (first, second, third) == (threads(), then, threads())
