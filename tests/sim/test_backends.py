import numpy as np
import pytest
from amaranth.hdl import Const, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import Out
from vcd.reader import TokenKind, tokenize

import macgrid
from macgrid import Design, MacgridError
from macgrid.rtl.pe.multipliers import Multipliers
from macgrid.rtl.ram import Ram
from macgrid.sim import driver
from macgrid.sim.backends import BACKENDS
from macgrid.sim.bench.base import pack, unpack
from macgrid.sim.bench.noise import Traffic
from macgrid.sim.bench.streams import Feed
from macgrid.verify.stimulus import random_product
from support import quick, run_and_check, trace

SHAPES = [(5, 3, 7), (1, 13, 2), (2, 1, 19)]
DESIGNS = [
    Design("int8", 2, 12, accumulator_depth=4),
    Design("bf16", 3, 2),
    Design(("int8", "fp16"), 2, 2, "os", stages=3),
    Design("v100-fp16-fp32", 2, 1, top="mma", k=8, sparse=True),
]


@pytest.mark.parametrize("design", quick(DESIGNS, [2]), ids=range(len(DESIGNS)))
@pytest.mark.parametrize("backend", ["amaranth", "icarus", "verilator"])
def test_the_same_values_on_the_same_cycles(rng, design, backend):
    jobs = [random_product(rng, design.modes[-(at % 2)], *shape, design.sparse) for at, shape in enumerate(SHAPES)]
    lengths = []
    for traffic in (Traffic(), Traffic(gaps=0.4, stalls=0.6, seed=5)):
        ours, theirs = (run_and_check(jobs, design, name, traffic=traffic) for name in ("jit", backend))
        np.testing.assert_array_equal(ours.stamps, theirs.stamps)
        lengths.append(ours.cycles)
    assert lengths[0] < lengths[1]


@pytest.mark.full
@pytest.mark.parametrize("design", [Design("int8", 32, 32), Design("bf16", 8, 8)], ids=["int8", "bf16"])
def test_large_designs_on_verilator(rng, design):
    jobs, traffic = [random_product(rng, design.arithmetic, 130, 100, 200)], Traffic(0.1, 0.3)
    ours, theirs = (run_and_check(jobs, design, name, traffic=traffic) for name in ("jit", "verilator"))
    np.testing.assert_array_equal(ours.stamps, theirs.stamps)


@pytest.fixture
def unbuilt():
    driver.build_once.cache_clear()
    yield
    driver.build_once.cache_clear()


@pytest.mark.parametrize("backend", quick(BACKENDS, [0, 1, 2]))
def test_a_broken_multiplier_shows_on_every_back_end(monkeypatch, unbuilt, backend):
    monkeypatch.setattr(Multipliers, "lend", lambda *_: lambda x, y: Const(0, 16))
    assert macgrid.matmul([[3]], [[4]], [[5]], design=Design("int8", 1, 1), backend=backend).d == 5


@pytest.mark.parametrize("backend", quick(BACKENDS, [0, 1, 2]))
def test_waves_show_the_ports_and_the_cells(tmp_path, backend):
    macgrid.matmul([[77, 1]], [[-91], [2]], design=Design("int8", 2, 2), backend=backend, waves=tmp_path / "w.vcd")
    names, seen = {}, {}
    with (tmp_path / "w.vcd").open("rb") as file:
        for token in tokenize(file):
            if token.kind is TokenKind.VAR:
                names.setdefault(token.var.id_code, set()).add(token.var.reference)
            elif token.kind is TokenKind.CHANGE_VECTOR:
                for name in names[token.data.id_code]:
                    seen.setdefault(name, set()).add(token.data.value)
    assert (77 * -91 + 2) % 2**32 in {value % 2**32 for value in seen["d_data"] if isinstance(value, int)}
    assert 256 - 91 in seen["shadow_weight"]
    assert [path.name for path in tmp_path.iterdir()] == ["w.vcd"]


def test_a_design_is_built_once(unbuilt):
    for size in (1, 9):
        macgrid.matmul(np.ones((size, size)), np.ones((size, size)), design=Design("int8", 2, 2))
    assert driver.build_once.cache_info().misses == 1


def test_the_watchdog_says_what_is_missing(rng, monkeypatch):
    tile = driver.tile

    def without_b(*arguments):
        tiling = tile(*arguments)
        tiling.feeds["b"] = Feed.in_order(tiling.feeds["b"].words[:1])
        return tiling

    monkeypatch.setattr(driver, "tile", without_b)
    with pytest.raises(MacgridError, match=r"0 of 4 results out; it waits for .*b and refuses a, c"):
        run_and_check([random_product(rng, DESIGNS[0].arithmetic, 4, 4, 4)], DESIGNS[0])


def test_icarus_reports_x():
    class Unwritten(wiring.Component):
        word: Out(4)

        def elaborate(self, platform):
            m = Module()
            m.submodules.ram = ram = Ram(4, 2)
            m.d.comb += self.word.eq(ram.read_data)
            return m

    with pytest.raises(MacgridError, match="X or Z on word_data"):
        trace(Unwritten(), {}, 3, "icarus")


@pytest.mark.parametrize("backend", ["icarus", "verilator"])
def test_a_missing_simulator_is_named(monkeypatch, unbuilt, backend):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MacgridError, match=r"needs `.*` on the PATH"):
        macgrid.matmul([[1]], [[1]], design=Design(), backend=backend)


@pytest.mark.parametrize("bits", [1, 4, 8, 13, 24, 32, 64])
def test_packing_puts_element_0_lowest(rng, bits):
    elements = rng.integers(0, 1 << bits, (3, 11), np.uint64)
    words = pack(elements, bits)
    assert int.from_bytes(words[2].tobytes(), "little") == sum(int(x) << bits * i for i, x in enumerate(elements[2]))
    np.testing.assert_array_equal(unpack(words, bits, 11), elements)
