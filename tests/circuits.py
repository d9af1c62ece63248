"""Seeded random circuits, and how a back end is held against Amaranth's own simulator on them."""

import operator
import random

import numpy as np
import pytest
from amaranth.hdl import Array, Assert, Cat, Const, Cover, EnableInserter, Module, Mux, Shape, Signal
from amaranth.lib import fifo, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from macgrid.sim.bench.base import blank, write_word
from support import trace

WIDTHS = [1, 1, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 100, 130]
BINARY = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "eq", "ne", "lt", "le", "gt", "ge"]


class Maker:
    """Grows random logic in a module, from a pool of values."""

    def __init__(self, m, seed, pool, memories):
        self.m, self.random, self.pool = m, random.Random(seed), list(pool)
        registers = [self.signal(init=True) for _ in range(5)]
        self.pool += registers
        kinds = [self.binary] * 5 + [self.unary, self.shift, self.wiring, self.part, self.choice, self.process]
        self.made = []
        for _ in range(45):
            value = self.random.choice(kinds + [self.memory] * memories)()
            self.made.append(signal := Signal(Shape(min(max(len(value), 1), 140), value.shape().signed)))
            m.d.comb += signal.eq(value)
            self.pool.append(signal)
        for register in registers:
            with m.If(self.narrow(2)):
                m.d.sync += register.eq(self.pick())

    def signal(self, init=False):
        shape = Shape(self.random.choice(WIDTHS), self.random.random() < 0.5)
        start = Const(self.random.getrandbits(130), shape).value if init else 0
        return Signal(shape, init=start, reset_less=self.random.random() < 0.3)

    def pick(self):
        if self.random.random() < 0.1:
            return Const(self.random.choice([0, 1, -1, -128, 2**31, 2**64 - 1]))
        value = self.random.choice(self.pool[: self.random.choice([4, 999])])
        if self.random.random() < 0.5:
            value = value[self.random.randrange(len(value)) * self.random.randrange(2) :][: self.random.choice(WIDTHS)]
        return value.as_signed() if self.random.random() < 0.4 else value

    def narrow(self, most):
        return self.pick()[: self.random.randint(1, most)]

    def binary(self):
        return getattr(operator, self.random.choice(BINARY))(self.pick(), self.pick())

    def unary(self):
        x = self.random.choice([self.pick(), self.narrow(3)])
        return self.random.choice([-x, ~x, abs(x), x.any(), x.all(), x.xor(), x.bool(), x[:0].all()])

    def shift(self):
        x = self.pick()
        return self.random.choice([x << self.narrow(7), x >> self.narrow(8), x >> self.narrow(8), x.rotate_left(5)])

    def wiring(self):
        return Cat(self.narrow(40), self.narrow(1).replicate(self.random.randrange(40)), self.pick())

    def part(self):
        value, width = self.pick(), self.random.choice(WIDTHS)
        x = Signal(value.shape())  # Amaranth's simulator forgets the sign of `as_signed()` here; its Verilog does not.
        self.m.d.comb += x.eq(value)
        return (
            x.bit_select(self.narrow(8), width) if self.random.random() < 0.5 else x.word_select(self.narrow(3), width)
        )

    def choice(self):
        x = self.narrow(3)
        patterns = ["".join(self.random.choices("01-", k=len(x))) for _ in range(self.random.randrange(3))]
        table = Array(self.pick() for _ in range(1 << len(x)))
        return self.random.choice([Mux(self.narrow(2), self.pick(), self.pick()), table[x] | 0, x.matches(*patterns)])

    def process(self):
        m, target, test = self.m, self.signal(init=True), self.narrow(3)
        domain = m.d[self.random.choice(["comb", "sync"])]
        with m.Switch(test):
            for _ in range(3):
                with m.Case("".join(self.random.choices("01-", k=len(test)))):
                    with m.If(self.narrow(1)):
                        domain += target[self.random.randrange(len(target)) :].eq(self.pick())
                    with m.Elif(self.narrow(1)):
                        domain += target.bit_select(self.narrow(4), 5).eq(self.pick())
            with m.Default():
                domain += target[: self.random.choice(WIDTHS)].eq(self.pick())
        return target

    def memory(self, depths=(1, 2, 5, 8)):
        m, width, depth = self.m, self.random.choice([4, 8, 32, 36, 64, 72, 132]), self.random.choice(depths)
        memory = Memory(shape=width, depth=depth, init=[self.random.getrandbits(width) for _ in range(depth - 1)])
        m.submodules += memory
        write = memory.write_port(granularity=self.random.choice([None, width // 4]))
        early = memory.read_port(domain="comb")
        late = memory.read_port(transparent_for=[write] * self.random.randrange(2))
        m.d.comb += [
            early.addr.eq(self.pick()),
            late.addr.eq(self.pick().as_unsigned() % depth),
            late.en.eq(self.pick()),
        ]
        m.d.comb += [write.addr.eq(self.pick()), write.en.eq(self.pick()), write.data.eq(self.pick() ^ early.data)]
        return Cat(late.data, early.data) if self.random.random() < 0.5 else late.data


class Circuit(wiring.Component):
    def __init__(self, seed):
        self.seed = seed
        super().__init__({**{f"i{n}": In(130) for n in range(4)}, "o": Out(45 * 140)})

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(Cat(Maker(m, self.seed, [self.i0, self.i1, self.i2, self.i3], memories=1).made))
        return m


class Anything(Maker):
    """Also what the Verilog writer leaves to Amaranth, in nested modules that share signals."""

    depth = 0

    def binary(self):
        if self.random.random() < 0.5:
            return self.random.choice([self.division, self.table, self.queue, self.check, self.nest, self.nest])()
        name = self.random.choice([name for name in BINARY if name not in ("floordiv", "mod")])
        return getattr(operator, name)(self.pick(), self.pick())

    def division(self):
        """Icarus 11 gives zero for some quotients of more than 64 bits."""
        x, y = (value if len(value) < 64 else value[:62].as_signed() for value in (self.pick(), self.pick()))
        return self.random.choice([x // y, x % y])

    def table(self):
        index = self.pool[self.random.randrange(4)][:8]
        entries = [self.random.getrandbits(12) for _ in range(254)] + [self.narrow(9), self.narrow(9)]
        if self.random.random() < 0.5:
            return Array(entries)[index] | 0
        result = Signal(12, init=5)
        domain = self.m.d[self.random.choice(["comb", "sync"])]
        with self.m.If(self.pool[3][:2]), self.m.Switch(index):
            for entry in entries[-100:]:
                with self.m.Case(*self.random.sample(range(256), 2)):
                    if self.random.random() < 0.9:
                        domain += result.eq(entry)
            if self.random.random() < 0.5:
                with self.m.Default():
                    domain += result.eq(self.pick())
        return result

    def queue(self):
        kind = self.random.choice([fifo.SyncFIFO, fifo.SyncFIFOBuffered])
        queue = kind(width=self.random.choice(WIDTHS), depth=self.random.choice([1, 2, 3, 8]))
        self.m.submodules += queue
        self.m.d.comb += queue.w_data.eq(self.pick())
        self.m.d.comb += queue.w_en.eq(self.pool[0][0])
        self.m.d.comb += queue.r_en.eq(self.pool[1][0])
        return Cat(queue.r_rdy, queue.w_rdy, queue.level, queue.r_data)

    def check(self):
        value = self.narrow(8)
        seen = Signal(8)
        with self.m.If(self.narrow(1)):
            self.m.d.sync += seen.eq(value)
            self.m.d.sync += Assert(value.as_unsigned() < 256, "too large")
        self.m.d.comb += Cover(seen == 3)
        return seen

    def nest(self):
        """A signal of which this module drives some bits, a module under it others, and nothing the rest."""
        if self.depth == 2:
            return self.pick()
        shared = Signal(24, init=self.random.getrandbits(24))
        outer = self.m
        self.m = Module()
        self.depth += 1
        self.m.d.comb += shared[:8].eq(self.random.choice([self.division, self.memory, self.binary])())
        self.m.d.sync += shared[8:12].eq(shared[12:] % 11)
        has_enable = self.random.random() < 0.5
        outer.submodules += EnableInserter(self.pool[2][0])(self.m) if has_enable else self.m
        self.m = outer
        self.depth -= 1
        self.m.d.sync += shared[14:20].eq(self.pick())
        return shared

    def memory(self):
        return super().memory(depths=(2, 8))  # A read beyond the end is undefined in Verilog.


class AnyCircuit(Circuit):
    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(Cat(Anything(m, self.seed, [self.i0, self.i1, self.i2, self.i3], memories=1).made))
        return m


def compare(make, seed, cycles, backend="jit"):
    choose, inputs = random.Random(seed), {f"i{n}": blank(cycles, 130) for n in range(4)}
    for words in inputs.values():
        for cycle in range(cycles):
            edge = choose.choice([0, 1, -1, 1 << choose.choice(WIDTHS) - 1, (1 << choose.choice(WIDTHS)) - 1])
            write_word(words, cycle, (edge if choose.random() < 0.3 else choose.getrandbits(130)) % 2**130)
    ours, theirs = (trace(make(seed), inputs, cycles, name)["o"] for name in (backend, "amaranth"))
    np.testing.assert_array_equal(ours, theirs)
    assert len(np.unique(ours, axis=0)) > cycles // 2


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]
