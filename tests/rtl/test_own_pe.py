import runpy
import subprocess

import numpy as np
import pytest
from amaranth.hdl import Assert, Instance, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

import macgrid
from macgrid import Design, MacgridError, golden
from macgrid.export import export
from macgrid.export.outputs import write_folder
from support import ROOT, quick

NibblePE = runpy.run_path(str(ROOT / "examples/own_pe.py"))["NibblePE"]


class OffByOne(wiring.Component):
    """Adds one too many, so that it shows how often it ran. It has an inner signal from the start, as users' PEs do."""

    def __init__(self, domain="sync", arithmetic="uint8"):
        super().__init__(macgrid.pe_signature(arithmetic))
        self.domain, self.total = domain, Signal(32)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.total.eq(self.c + self.a * self.b + 1)
        m.d[self.domain] += self.d.eq(self.total)
        return m


@pytest.mark.parametrize("backend", ["jit", "amaranth"])
@pytest.mark.parametrize("make", [lambda: OffByOne, OffByOne], ids=["class", "instance"])
@pytest.mark.parametrize("machine", [{"dataflow": "ws"}, {"dataflow": "os"}, {"top": "mma", "k": 3}], ids=str)
def test_the_result_is_the_pes_and_padding_passes_it_by(rng, backend, make, machine):
    a, b = rng.integers(0, 256, (3, 7)), rng.integers(0, 256, (7, 4))
    run = macgrid.matmul(a, b, design=Design("uint8", 3, 2, pe=make(), stages=1, **machine), backend=backend)
    np.testing.assert_array_equal(run.d, a @ b + 7)


def test_the_example_matches_golden_and_its_cycles(rng):
    a, b = rng.integers(-128, 128, (2, 30, 30))
    design = Design("int8", 7, 5, pe=NibblePE)
    run = macgrid.matmul(a, b, design=design)
    np.testing.assert_array_equal(run.d, a @ b)
    assert run.cycles == golden.cycles(30, 30, 30, design=design)


@pytest.mark.parametrize(
    ("pe", "stages", "message"),
    [
        (lambda: OffByOne(arithmetic="bf16"), 1, r"needs the port a: In\(8\), but has In\(16\)"),
        (lambda: OffByOne("comb"), 1, "without a register"),
        (lambda width: None, 1, "without arguments"),
        (NibblePE, 3, "latency of 2"),
    ],
)
def test_an_unfit_pe_is_named(pe, stages, message):
    with pytest.raises(MacgridError, match=message):
        macgrid.matmul([[1]], [[1]], design=Design("uint8", 2, 2, pe=pe, stages=stages))


class Step(wiring.Component):
    """Adds one, or has a submodule of the name `inner` do it."""

    i: In(32)
    o: Out(32)

    def __init__(self, inner=None):
        self.inner = inner
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        if self.inner:
            m.submodules[self.inner] = step = Step()
            m.d.comb += step.i.eq(self.i)
        m.d.comb += self.o.eq(step.o if self.inner else self.i + 1)
        return m


class Odd(wiring.Component):
    """A right PE for uint8, with other or further `members`, and a function that adds to its module."""

    latency, members, more = 1, (), staticmethod(lambda m, total: total)

    def __init__(self):
        super().__init__(dict(macgrid.pe_signature("uint8").members) | dict(self.members))

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.d.eq(self.more(m, self.c + Value.cast(self.a) * self.b))
        return m


def alike_paths(m, total):
    m.submodules.x, m.submodules.x_y = first, second = Step("y"), Step()
    m.d.comb += [first.i.eq(total), second.i.eq(first.o)]
    return second.o - 2


def asserting(m, total):
    m.d.sync += Assert(total < 1 << 31, "too large")
    m.d.comb += Assert(total != 1 << 31)
    return total


def odd_states(m, total):
    for _ in range(2):
        with m.FSM():
            for state, following in (("a-b", "a b"), ("a b", 7), (7, "a-b")):
                with m.State(state):
                    m.next = following
    return total


ODD = {
    "odd states": {"more": staticmethod(odd_states)},
    "nested fields": {"members": {"a": In(data.StructLayout({"x": data.StructLayout({"y": 6}), "z": 2}))}},
    "alike ports": {"members": {"a": In(data.StructLayout({"x": 4, "y": 4})), "a_x": In(3)}},
    "keywords": {"members": {"small": Out(1), "input": In(1)}},
    "clock and reset": {"members": {"clk": In(1), "rst": In(1, init=1)}},
    "constant port": {"members": {"log": Out(stream.Signature(4, always_ready=True))}},
    "alike paths": {"more": staticmethod(alike_paths)},
    "assertion": {"more": staticmethod(asserting)},
}


@pytest.mark.parametrize("case", quick(ODD, [0, 1]))
def test_an_odd_pe_is_right_in_verilog(rng, tmp_path, case):
    a, b = rng.integers(0, 256, (2, 3, 3))
    pe = type("Case", (Odd,), ODD[case])
    np.testing.assert_array_equal(macgrid.matmul(a, b, design=Design("uint8", 2, 2, pe=pe), backend="icarus").d, a @ b)
    write_folder(tmp_path, export(Design("uint8", top="pe", pe=pe)))
    for command in ("iverilog -g2005 -o out", "verilator --lint-only", "verilator --lint-only -Wall macgrid_pe.vlt"):
        result = subprocess.run([*command.split(), "macgrid_pe.v"], cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")


def test_a_pe_is_elaborated_without_a_platform():
    class Watchful(Odd):
        def elaborate(self, platform):
            assert platform is None
            return super().elaborate(platform)

    export(Design("uint8", 2, 2, pe=Watchful))


class BlackBox(Odd):
    def elaborate(self, platform):
        return Instance("my_mac", i_x=self.a, i_y=self.b, i_z=self.c, o_sum=self.d)


def test_a_pe_that_is_only_an_instance_is_exported():
    assert "my_mac " in export(Design("uint8", top="pe", pe=BlackBox))["macgrid_pe.v"]
