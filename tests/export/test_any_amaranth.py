"""Whatever Amaranth can convert exports as it is, and only what the writer does not take goes through Yosys."""

import re
import subprocess

import pytest
from amaranth.hdl import (
    Array,
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    Instance,
    IOBufferInstance,
    IOPort,
    Module,
    Print,
    ResetSignal,
    Signal,
)
from amaranth.lib import cdc, fifo, wiring
from amaranth.lib.wiring import In, Out

from circuits import AnyCircuit, compare, seeds
from macgrid.export.outputs import write_folder
from macgrid.export.projects import lint_waivers
from macgrid.export.verilog.convert import convert
from macgrid.sim.backends import verilator
from support import quick


@pytest.mark.parametrize("seed", seeds(1, 60))
def test_icarus_gives_amaranths_values(seed):
    compare(AnyCircuit, seed, 30, "icarus")


class Narrow(wiring.Component):
    def __init__(self, seed):
        super().__init__({**{f"i{n}": In(130) for n in range(4)}, "o": Out(48)})


class Lookup(Narrow):
    """A table of 256 entries, a division and one of Amaranth's FIFOs."""

    def elaborate(self, platform):
        m = Module()
        square = Signal(16)
        count = Signal(8)
        m.d.comb += square.eq(Array(n * n for n in range(256))[self.i0[:8]])
        m.d.sync += count.eq(count + 1)
        m.submodules.queue = queue = fifo.SyncFIFOBuffered(width=16, depth=5)
        m.d.comb += queue.w_data.eq(square // self.i1[:3])
        m.d.comb += queue.w_en.eq(self.i2[:2].any())
        m.d.comb += queue.r_en.eq(self.i3[0])
        m.d.comb += self.o.eq(Cat(queue.r_data, queue.r_rdy, queue.w_rdy, square, count))
        return m


@pytest.mark.parametrize("backend", quick(["jit", "icarus", "verilator"], [0, 1]))
def test_a_table_a_division_and_a_fifo_give_amaranths_values(monkeypatch, backend):
    monkeypatch.setattr(verilator.Simulator, "make_flags", ("OPT_FAST=-O0", "OPT_GLOBAL=-O0"))
    compare(Lookup, 0, 200, backend)


@pytest.mark.parametrize("initial_values", [True, False])
def test_the_rest_stays_readable_and_all_is_lint_clean(tmp_path, initial_values):
    files = convert(Lookup(0), "top", "macgrid", initial_values=initial_values)
    ours, theirs = files["top.v"].split("// Written by Yosys")
    assert "count <= count + 8'd1;" in ours and "module top_sync_fifo_buffered (" in ours
    assert sorted(re.findall(r"^module top_(\w+)", theirs, re.M)) == ["divider_and_lookup", "memory"]
    assert bool(re.search(r"initial (?!begin|.*verilog_backend)|\breg .*=", theirs)) == initial_values
    write_folder(tmp_path, files | {"top.vlt": lint_waivers("top")})
    command = ["verilator", "--lint-only", "-Wall", "top.vlt", "top.v"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr == ""


def own_domain(m, i, o):
    m.domains.copy = ClockDomain(local=True)
    m.d.comb += ClockSignal("copy").eq(ClockSignal())
    m.d.comb += ResetSignal("copy").eq(ResetSignal())
    m.submodules.synchronizer = cdc.FFSynchronizer(i, o, o_domain="copy")


def inner_domain(m, i, o):
    m.submodules.inner = inner = Module()
    own_domain(inner, i, o)


def synchronizer(m, i, o):
    m.submodules.synchronizer = cdc.FFSynchronizer(i, o)


def many_aliases(m, i, o):
    for _ in range(400):
        alias = Signal(16)
        m.d.comb += alias.eq(i)
        i = alias
    m.d.comb += o.eq(i)


def long_chain(m, i, o):
    for _ in range(1200):
        link = Signal(16)
        m.d.comb += link.eq(i + 3)
        i = link
    m.d.comb += o.eq(i)


def noisy(m, i, o):
    with m.If(i == 12345):
        m.d.sync += Print("seen", i)
    m.d.sync += o.eq(i)


def foreign_domain(m, i, o):
    m.d.video += o.eq(i)


def pin(m, i, o):
    m.submodules.buffer = IOBufferInstance(IOPort(16, name="pad"), i=o, o=i, oe=i[0])


def odd_instance(m, i, o):
    m.submodules += Instance("box", p_MODE="fast", p_INIT=Const(-1, 40), i_input=i // 3, o_q=o)


def built_by(build):
    class Built(Narrow):
        def elaborate(self, platform):
            m = Module()
            build(m, self.i0[:16], self.o[:16])
            return m

    return Built


@pytest.mark.parametrize("build", [own_domain, inner_domain, synchronizer, many_aliases, noisy])
def test_unusual_circuits_give_amaranths_values(build):
    compare(built_by(build), 0, 30, "icarus")


@pytest.mark.parametrize(
    ("build", "text"),
    [(foreign_domain, "input video_clk;"), (pin, "inout [15:0] pad;"), (odd_instance, '.MODE("fast")')],
)
def test_what_only_another_tool_can_run_is_exported(build, text):
    assert text in convert(built_by(build)(0), "top", "macgrid")["top.v"]


def test_nets_of_one_name_are_told_apart_by_their_owners():
    def build(m, i, o):
        counts = []
        for side in "ab":
            m.submodules[side] = counter = Module()
            counts.append(count := Signal(8, name="count"))
            counter.d.sync += count.eq(count + i)
        m.d.comb += o.eq(counts[0] * counts[1])

    assert "a_count * b_count" in convert(built_by(build)(0), "top", "macgrid")["top.v"]


def test_logic_may_be_deeper_than_pythons_stack():
    assert "Yosys" not in convert(built_by(long_chain)(0), "top", "macgrid")["top.v"]
