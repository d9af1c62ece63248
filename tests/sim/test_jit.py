"""The netlist compiler against Amaranth's own simulator, on random circuits."""

import platform
import random
from itertools import pairwise

import numpy as np
import pytest
from amaranth.hdl import (
    Assert,
    Cat,
    ClockDomain,
    ClockSignal,
    Instance,
    Module,
    Mux,
    Print,
    Signal,
)
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from circuits import Circuit, Maker, compare, seeds
from macgrid import Arithmetic, Design, MacgridError
from macgrid.rtl.mesh import Mesh, Route
from macgrid.sim.bench.base import blank
from macgrid.sim.bench.trace import TraceBench
from macgrid.sim.dots import run_dots
from macgrid.sim.jit import guards, tables
from macgrid.sim.jit.host import Host
from macgrid.sim.jit.program import Machine, Program
from macgrid.sim.jit.step import Step
from support import trace


class Cell(wiring.Component):
    def __init__(self, seed):
        self.seed = seed
        links = {"e_in": In(70), "e_out": Out(70), "s_in": In(130), "s_out": Out(130)}
        super().__init__({**links, "r": In(66), "c": In(33)})

    def elaborate(self, platform):
        m = Module()
        digest = Signal(141, init=self.seed)
        mixed = digest.rotate_left(1)
        for index, value in enumerate(Maker(m, self.seed, [self.s_in, self.e_in, self.r, self.c], memories=0).made):
            m.d.comb += (folded := Signal(141)).eq(mixed ^ value.as_unsigned().shift_left(index % 7))
            mixed = folded
        m.d.sync += digest.eq(mixed)
        m.d.comb += [self.e_out.eq(digest[:70] + digest[70:]), self.s_out.eq(digest ^ digest[11:])]
        return m


class Cells(Circuit):
    def elaborate(self, platform):
        m = Module()
        rows, cols = [(2, 3), (1, 1), (3, 1), (1, 17)][self.seed % 4]
        routes = {
            "e": Route.EAST,
            "s": Route.SOUTH,
            "r": Route.ROW,
            "c": (Route.COLUMN, Route.CELL)[self.seed % 3 == 0],
        }
        m.submodules.mesh = mesh = Mesh(lambda: Cell(self.seed), rows, cols, routes, ["s"])
        for source, edge in zip([self.i0, self.i1, self.i2, self.i3], mesh.inputs.values(), strict=True):
            m.d.comb += [line.eq(source.rotate_right(9 * index)) for index, line in enumerate(edge)]
        m.d.comb += self.o.eq(Cat(mesh.outputs["s"]))
        return m


class Control(Circuit):
    """Small registers under nested conditions, delay lines and modes: what the compiler packs and branches around."""

    def elaborate(self, platform):
        m, choose = Module(), random.Random(self.seed)
        widths = [1, 1, 1, *choose.choices([1, 5, 8, 8, 16, 32], k=17)]
        held = [Signal(x, init=choose.getrandbits(x), reset_less=choose.random() < 0.5) for x in widths]
        width = choose.choice([3, 8, 16])
        line = [Signal(width, reset_less=True) for _ in range(4)]
        everything = Cat(held, line, self.i0)

        def field(most=20):
            return everything[choose.randrange(len(everything)) :][: choose.randint(1, most)]

        def condition():
            return choose.choice([*held[:3], field(1), field(1) & ~field(1), self.i1[choose.randrange(4)]])

        def value(depth=2):
            if depth and choose.random() < 0.7:
                return Mux(condition(), value(depth - 1), value(depth - 1))
            return choose.choice([field(), field() + field(), field().as_signed(), 0, 1])

        def statements(depth):
            for _ in range(choose.randint(1, 3)):
                target = choose.choice(held)
                part = choose.choice([target, target[choose.randrange(len(target)) :][: choose.randint(1, 9)]])
                m.d.sync += part.eq(choose.choice([value(), value(), Mux(condition(), part, value())]))
                if depth and choose.random() < 0.7:
                    with m.If(condition()):
                        statements(depth - 1)
                    with m.Elif(condition()) if choose.random() < 0.5 else m.Else():
                        statements(depth - 1)

        m.d.sync += [late.eq(early) for early, late in pairwise([self.i2, *line])]
        m.d.sync += [mode.eq(self.i3[at]) for at, mode in enumerate(held[:3])]
        for _ in range(3):
            statements(2)
        m.d.comb += self.o.eq(Cat(held, line, *(field() for _ in range(30))))
        return m


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="runs x86 code")
@pytest.mark.parametrize("cpu", ["x86-64", "haswell"])
@pytest.mark.parametrize(("make", "seed"), [(Circuit, 1), (Cells, 2)])
def test_random_circuits_on_lesser_hosts(monkeypatch, cpu, make, seed):
    if cpu == "haswell" and Host.native().vector_bits < 256:
        pytest.skip("needs AVX2")
    monkeypatch.setenv("MACGRID_CPU", cpu)
    compare(make, seed, 25)


@pytest.mark.parametrize("seed", seeds(15, 400))
def test_scalar_code(seed):
    compare(Circuit, seed, 60)


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_control_logic(seed):
    compare(Control, seed, 100)


@pytest.mark.parametrize("seed", seeds(3, 100))
def test_vector_code(seed):
    compare(Cells, seed, 25)


def test_the_circuits_reach_every_operator_at_every_size():
    graphs = [Step(TraceBench(Circuit(seed)), Host.this(), False).graph for seed in range(30)]
    nodes = [node for graph in graphs for node in graph.nodes.values() if node.inputs]
    seen = {(node.op, (len(node.inputs[0]) > 32) + (len(node.inputs[0]) > 64)) for node in nodes}
    signed = [sign + op for sign in "us" for op in ("//", "%", ">>", "<", ">", "<=", ">=")]
    assert {(op, size) for op in ["+", "-", "*", "<<", "==", "!=", *signed] for size in range(3)} <= seen
    assert {"r|", "r&", "r^", "~", "&", "|", "^", "mux", "reg", "read"} <= {op for op, _ in seen}


class Small(wiring.Component):
    i: In(8)
    o: Out(8)

    def __init__(self, build):
        self.build = build
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        self.build(m, self.i, self.o)
        return m


def comb(statement):
    return lambda m, i, o: m.d.comb.__iadd__(statement(i, o))


def clocked_by(connect, **options):
    def build(m, i, o):
        m.domains.other = ClockDomain(local=True, **options)
        m.d.comb += ClockSignal("other").eq(connect(i))
        m.d.other += o.eq(i)

    return build


def test_a_word_may_depend_on_itself_bit_by_bit():
    ripple = Small(comb(lambda i, o: o.eq(i | Cat(0, o))))
    assert trace(ripple, {"i": np.array([[0b10100]], np.uint64)}, 1)["o"].item() == 0b11111100


def same_as_amaranth(build, cycles=100):
    inputs = {"i": np.random.default_rng(0).integers(0, 256, (cycles, 1), np.uint64)}
    ours, theirs = (trace(Small(build), inputs, cycles, backend)["o"] for backend in ("jit", "amaranth"))
    np.testing.assert_array_equal(ours, theirs)
    assert len(np.unique(ours)) > 8


def test_fields_may_straddle_registers_that_lie_side_by_side():
    def build(m, i, o):
        line = [Signal(8, reset_less=True) for _ in range(3)]
        m.d.sync += [late.eq(early) for early, late in pairwise([i, *line])]
        fields = (Cat(line)[start : start + width] for start in range(17) for width in (2, 5, 7, 8))
        m.d.comb += o.eq(sum(field * (2 * at + 1) for at, field in enumerate(fields)))

    same_as_amaranth(build)


def test_llvm_keeps_a_mask_that_it_uses_twice():
    """With AVX-512, LLVM 22.1 loses the sign of this design's last lane."""
    scaled = {"scale": "e8m0", "scale_block": 4, "kept_bits": 25, "exponent_floor": -133, "rounding": "toward_zero"}
    design = Design((Arithmetic("e4m3", lanes=4, name="scaled", **scaled), "a100-tf32-fp32"), top="pe", stages=3)
    a, b = (np.float32([[0, 0, 0, last]]).view(np.uint32) for last in (1, -np.inf))
    assert run_dots(a, b, np.uint32([0]), design, arithmetic=design.modes[1]).view(np.float32) == -np.inf


def table(cases):
    def build(m, i, o):
        with m.Switch(Cat(i, o)[: cases.bit_length()]):
            for case in range(cases):
                with m.Case(case):
                    m.d.sync += o.eq(7 * case % 256)

    return build


def test_a_switch_may_be_longer_than_pythons_stack_is_deep(monkeypatch):
    monkeypatch.setattr(tables, "_WIDEST_INDEX", 0)  # As for cases that are no exact matches.
    assert Step(TraceBench(Small(table(1100))), Host.this(), False).module()
    monkeypatch.setattr(guards, "_DEEPEST", 8)  # LLVM takes long over so many cases.
    same_as_amaranth(table(40))


@pytest.mark.parametrize("domain", ["comb", "sync"])
def test_a_large_table_keeps_its_priorities_gaps_and_default(domain):
    def build(m, i, o):
        choose = random.Random(0)
        with m.If(i[:2]), m.Switch(i):
            for _ in range(90):
                with m.Case(*choose.sample(range(256), 2)):
                    if choose.random() < 0.9:
                        m.d[domain] += o.eq(choose.getrandbits(8))
            with m.Default():
                m.d[domain] += o.eq(~i)

    same_as_amaranth(build, 600)


def banks(width):
    """Three memories that are written together and read apart, and one with an enable of its own."""

    def build(m, i, o):
        count, words = Signal(8), []
        m.d.sync += count.eq(count * 5 + i)
        for bank in range(4):
            memory = Memory(shape=width, depth=5, init=[(bank + 3) ** (40 + at) % 2**width for at in range(bank)])
            m.submodules += memory
            write, read = memory.write_port(), memory.read_port()
            m.d.comb += [write.addr.eq(i), write.en.eq(i[7 - bank // 3]), write.data.eq((count ^ bank).replicate(17))]
            m.d.comb += [read.addr.eq((count + bank) % 5), read.en.eq(i[6])]
            words.append(read.data[:8] ^ read.data[-8:].rotate_left(bank + 1))
        m.d.comb += o.eq(sum(words))

    return build


@pytest.mark.parametrize("width", [8, 20, 72, 132])
def test_banks_keep_their_own_words(width):
    places = Step(TraceBench(Small(banks(width))), Host.this(), False)._memories.values()
    assert sorted(stride // min(stride for _, stride in places) for _, stride in places) == [1, 3, 3, 3]
    same_as_amaranth(banks(width))


def test_a_scrambled_memory_has_no_more_bits_than_its_width(rng):
    def build(m, i, o):
        m.submodules.memory = memory = Memory(shape=66, depth=256, init=[])
        read = memory.read_port(domain="comb")
        m.d.comb += [read.addr.eq(i), o.eq(read.data[64:])]

    bench = TraceBench(Small(build))
    arrays = bench.arrays({"i": np.arange(50, dtype=np.uint64)[:, None]}, 50)
    machine = Machine(Program(bench), arrays)
    machine.scramble(rng)
    machine.buffers["now"][:] = machine.program.step.layouts["now"].allocate()
    assert machine.advance(100)
    assert set(arrays["o"].ravel()) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (comb(lambda i, o: o.eq(o + i)), "a combinational loop"),
        (comb(lambda i, o: o.eq(o)), "a combinational loop"),
        (comb(lambda i, o: o.eq(ClockSignal())), "reads the clock"),
        (comb(lambda i, o: Print(i)), "Print at .*test_jit.py"),
        (comb(lambda i, o: Assert(i)), "Assert"),
        (lambda m, i, o: m.submodules.__iadd__(Instance("DSP48", i_a=i, o_p=o)), "the Instance of 'DSP48'"),
        (clocked_by(lambda i: i[0]), "a second clock"),
        (clocked_by(lambda i: ClockSignal(), clk_edge="neg"), "falling edge"),
        (clocked_by(lambda i: ClockSignal(), async_reset=True), "asynchronous reset"),
    ],
)
def test_what_cannot_be_compiled_is_named(build, message):
    with pytest.raises(MacgridError, match=f"cannot compile .*{message}"):
        trace(Small(build), {"i": blank(1, 8)}, 1)
