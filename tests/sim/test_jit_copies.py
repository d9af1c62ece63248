"""Copies that are compiled once, on threads and asleep, against Amaranth's simulator of every one."""

import threading
from functools import cache

import numpy as np
import pytest
from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from circuits import Circuit, Maker, compare, seeds
from macgrid import MacgridError
from macgrid.export.verilog.convert import convert
from macgrid.rtl.copies import Copies
from macgrid.rtl.mesh import Mesh, Route, cell_members
from macgrid.rtl.ram import Ram
from macgrid.sim.bench.trace import TraceBench
from macgrid.sim.cores import THREADS
from macgrid.sim.jit import kernel, team
from macgrid.sim.jit.program import Machine, Program
from support import trace

ROUTES = {"s": Route.SOUTH}
COUNT = 3
SLOW = 90  # Cycles for which each kind of state changes unseen.


class Cell(wiring.Component):
    """Counts down from what it is given, and then passes a pulse on."""

    def __init__(self):
        super().__init__(cell_members(ROUTES, {"s": 8}))

    def elaborate(self, platform):
        m = Module()
        left = Signal(8)
        m.d.sync += left.eq(Mux(self.s_in, self.s_in, left - (left != 0)))
        m.d.sync += self.s_out.eq(Mux(left == 1, SLOW, 0))
        return m


class Worker(wiring.Component):
    """Each bit of `order` starts slow work in one kind of state, which shows only later, or when `look` asks."""

    i: In(stream.Signature(data.StructLayout({"order": 4, "look": 1}), always_ready=True))
    o: Out(40)

    def elaborate(self, platform):
        m = Module()
        order, look = Mux(self.i.valid, self.i.payload.order, 0), self.i.payload.look

        phase = Signal(3, init=2)  # It never stops, and its period is no power of two.
        m.d.sync += phase.eq(Mux(phase == 5, 0, phase + 1))
        blink = Signal()
        m.d.sync += blink.eq(order[0] & (phase == 0))

        m.submodules.mesh = mesh = Mesh(Cell, 2, 33, ROUTES, ["s"])
        m.d.comb += mesh.inputs["s"][0].eq(Mux(order[1], SLOW, 0))

        # Each memory counts in its first word, which is in a register for only one cycle of the six.
        m.submodules.small = small = Ram(8, 2)
        m.submodules.large = large = Ram(9, 1 << 12)
        for ram, counts in ((small, order[2]), (large, order[3])):
            m.d.comb += ram.read.eq(1)
            m.d.comb += ram.read_address.eq((phase != 2) & ~look)
            m.d.comb += ram.write.eq(counts & (phase == 3))
            m.d.comb += ram.write_data.eq(ram.read_data + 1)

        seen = Signal(20)
        m.d.sync += seen.eq(Mux(look, Cat(phase, small.read_data, large.read_data), 0))
        m.d.comb += self.o.eq(Cat(look, blink, mesh.outputs["s"][0], seen + look))
        return m


class Crew(wiring.Component):
    """Each worker's `look` comes through the one before it, within the cycle."""

    i: In(4 * COUNT + 1)
    o: Out(40 * COUNT)

    def elaborate(self, platform):
        m = Module()
        m.submodules.workers = workers = Copies(Worker, COUNT, name="worker")
        look = self.i[-1]
        for number, worker in enumerate(workers.ports):
            m.d.comb += worker.i.valid.eq(1)
            m.d.comb += worker.i.payload.eq(Cat(self.i.word_select(number, 4), look))
            m.d.comb += self.o.word_select(number, 40).eq(worker.o)
            look = worker.o[0]
        return m


def orders():
    """Pulses and steady orders, each for one worker and then for another, with waits that end at any phase."""
    spells = [(0, 60)]
    for number, (order, cycles) in enumerate([(1, 100), (2, 1), (4, 100), (8, 100)]):
        spells += [(order << 4 * (number % COUNT), cycles), (0, 2 * SLOW + 20 + number), (1 << 4 * COUNT, 4)]
    values, cycles = zip(*spells, strict=True)
    return np.repeat(np.array(values, np.uint64), cycles)[:, None]


@cache
def expected():
    return trace(Crew(), {"i": orders()}, len(orders()), "amaranth")["o"]


@pytest.fixture(scope="module")
def compiled():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "_BAND_WORK", 1)
        bench = TraceBench(Crew())
        return bench, Program(bench)


def asleep(machine):
    [group] = machine.program.step._groups
    return machine.buffers["edges"][group._asleep :][:COUNT].tolist()


@pytest.mark.parametrize(("threads", "helpers"), [(1, 0), (2, 1), (3, 2), (5, 2), (6, 5)])
def test_copies_give_the_same_values_on_any_threads(compiled, monkeypatch, threads, helpers):
    monkeypatch.setenv(THREADS, str(threads))
    monkeypatch.setattr(team, "_WORTH_A_THREAD", 1)
    bench, program = compiled
    arrays, before = bench.arrays({"i": orders()}, len(orders())), threading.active_count()
    machine = Machine(program, arrays)
    assert len(list(program.step.helpers(machine.buffers, threads))) == helpers
    assert not machine.advance(501)
    assert machine.advance(10_000)
    np.testing.assert_array_equal(arrays["o"], expected())
    assert threading.active_count() == before


@pytest.mark.parametrize(("order", "sleeps"), [(0, 1), (1, 0), (8, 0)], ids=["idle", "blinking", "writing"])
def test_only_a_copy_that_waits_sleeps(compiled, order, sleeps):
    bench, program = compiled
    machine = Machine(program, bench.arrays({"i": np.full((4000, 1), order << 4, np.uint64)}, 4000))
    machine.advance(3000)
    assert asleep(machine) == [1, sleeps, 1]


class Mixed(Circuit):
    """Its output follows its inputs at once through one random circuit, and a cycle later through one with a memory."""

    def elaborate(self, platform):
        m, inputs = Module(), [self.i0, self.i1, self.i2, self.i3]
        late = Signal.like(self.o)
        m.d.sync += late.eq(Cat(Maker(m, self.seed + 1000, inputs, memories=1).made))
        m.d.comb += self.o.eq(late ^ Cat(Maker(m, self.seed, inputs, memories=0).made))
        return m


class Several(Circuit):
    """Random circuits, each fed by the one before."""

    kind = Mixed

    def elaborate(self, platform):
        m = Module()
        m.submodules.copies = copies = Copies(lambda: self.kind(self.seed), 2)
        passed = 0
        for copy in copies.ports:
            for name in ("i0", "i1", "i2", "i3"):
                m.d.comb += getattr(copy, name).eq(getattr(self, name) ^ passed)
            passed = copy.o
        m.d.comb += self.o.eq(passed)
        return m


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_random_circuits(seed):
    compare(Several, seed, 40)


def test_an_output_may_not_follow_an_input_through_a_memory(monkeypatch):
    monkeypatch.setattr(Several, "kind", Circuit)
    with pytest.raises(MacgridError, match="cannot compile copies whose output follows an input through a memory"):
        Program(TraceBench(Several(1)))


def test_the_verilog_has_the_module_once():
    text = convert(Crew(), "crew", "macgrid")["crew.v"]
    assert (text.count("module crew_worker "), text.count("crew_worker worker")) == (1, COUNT)
    cycles = 300  # Before a look finds X in the memories.
    np.testing.assert_array_equal(trace(Crew(), {"i": orders()}, cycles, "icarus")["o"], expected()[:cycles])
