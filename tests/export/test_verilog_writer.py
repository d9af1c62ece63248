"""The Verilog writer against Amaranth's own simulator, on random circuits."""

import operator

import pytest
from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from circuits import BINARY, Circuit, Maker, compare, seeds


class Part(wiring.Component):
    """Drives one field of a signal that is not among its ports."""

    i: In(data.StructLayout({"low": 3, "begin": 5}))
    o: Out(8)

    def __init__(self, field):
        self.field = field
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.o.eq(self.o + self.i.low * self.i.begin)
        m.d.comb += self.field.eq(self.o ^ self.i.low)
        return m


class Writable(Maker):
    """Only what the writer takes itself: nests of operators, repetition, state machines and submodules."""

    def binary(self, depth=2):
        if self.random.random() < 0.2:
            return self.random.choice([self.lanes, self.machine, self.parts, self.scatter])()
        name = self.random.choice([name for name in BINARY if name not in ("floordiv", "mod")])
        return getattr(operator, name)(*(self.nested(depth) for _ in range(2)))

    def nested(self, depth):
        if not depth or self.random.random() < 0.4:
            return self.pick()
        value = self.random.choice([lambda: self.binary(depth - 1), self.unary, self.shift, self.choice])()
        low = self.random.randrange(len(value)) * self.random.randrange(2)
        self.pool.append(value := value[low:][:70] if low or len(value) > 140 else value)
        return value

    def lanes(self):
        x, test, step = self.pool[self.random.randrange(4)], self.narrow(6), self.random.randint(-3, 3)
        order = range(12)[:: self.random.choice([1, -1])]
        return Cat(Cat(Mux(test > Const(40 + step * n, 7), x.word_select(n, 5), n), x[n] ^ x[0]) for n in order)

    def machine(self):
        m, seen = self.m, Signal(3, name="small")
        with m.FSM():
            for number in range(5):
                with m.State(f"state {number}"):
                    m.d.comb += seen.eq(self.pick())
                    with m.If(self.pool[0][number]):
                        m.next = f"state {self.random.randrange(5)}"
        return seen

    def parts(self):
        shared, parts = Signal(data.StructLayout({"a": 4, "many": 40, "idle": 2}), init={"idle": 2}), []
        for number in range(9):
            parts.append(part := Part(shared.many[4 * number :][:4]))
            self.m.submodules[f"part{shared.as_value().duid}x{number}"] = part
            self.m.d.comb += part.i.eq(self.pool[1].word_select(number, 8))
        self.m.d.sync += shared.a.eq(self.pick())
        return Cat(shared, (part.o for part in parts))

    def scatter(self):
        targets = [self.signal(init=True) for _ in range(4)]
        domain = self.m.d[self.random.choice(["comb", "sync"])]
        domain += Array(targets)[self.pool[2][:2]].eq(self.pick())
        with self.m.If(self.narrow(1)):
            domain += Cat(targets[:2])[1:].eq(self.pick())
        return Cat(target[:35] for target in targets)


class Written(Circuit):
    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(Cat(Writable(m, self.seed, [self.i0, self.i1, self.i2, self.i3], memories=0).made))
        return m


@pytest.mark.parametrize("seed", seeds(2, 150))
def test_icarus_gives_amaranths_values(seed):
    compare(Written, seed, 40, "icarus")


@pytest.mark.parametrize("seed", seeds(0, 10))
def test_verilator_gives_amaranths_values(seed):
    compare(Written, seed, 40, "verilator")


class Product(Circuit):
    def elaborate(self, platform):
        m = Module()
        m.submodules.part = part = Part(Signal(4))
        m.d.comb += [part.i.begin.eq(self.i0[:3] * self.i1[:2]), part.i.low.eq(self.i2)]
        m.d.comb += self.o.eq(Cat(part.o, self.i3))
        return m


def test_a_product_that_only_feeds_a_port_keeps_its_high_bits():
    compare(Product, 0, 40, "icarus")
