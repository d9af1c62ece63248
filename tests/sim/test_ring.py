"""Rings of benches: the delays and the ending that `Ring` promises, on every back end."""

import numpy as np
import pytest
from amaranth.hdl import Cat, Module, Signal

from macgrid.sim.backends import BACKENDS, find_backend, jit
from macgrid.sim.backends.ring import WholeRing
from macgrid.sim.bench.base import Bench, blank
from macgrid.sim.cores import THREADS
from macgrid.sim.jit import team
from support import quick

NEVER = 1 << 20
ROWS = 1100


class Talker(Bench):
    """Says its name and the cycle both ways, and logs what it hears. `done` and `halt` are pulses."""

    def __init__(self):
        super().__init__({"plan": 192}, {"log": 192}, {"forward": 96, "backward": 24})

    def elaborate(self, platform):
        m = Module()
        name, done_at, halt_at = (self.plan.data.word_select(piece, 64) for piece in range(3))
        cycle = Signal(16, reset_less=True)
        m.d.sync += cycle.eq(cycle + 1)
        m.d.comb += self.forward_out.eq(Cat(cycle, name, ~cycle))
        m.d.comb += self.backward_out.eq(Cat(cycle, name))
        m.d.comb += self.done.eq(cycle == done_at)
        m.d.comb += self.halt.eq(cycle == halt_at)
        m.d.comb += self.log.address.eq(cycle)
        m.d.comb += self.log.data.eq(self.forward_in | self.backward_in << 128 | 1 << 191)
        m.d.comb += self.log.enable.eq(1)
        return m


def heard(simulator, latency, done_at, halt_at, **options):
    plans = enumerate(zip(done_at, halt_at, strict=True), 1)
    arrays = [{"plan": np.array([[name, *ends]], np.uint64), "log": blank(ROWS, 192)} for name, ends in plans]
    simulator.run(arrays, latency, **options)
    return [[int.from_bytes(row.tobytes(), "little") for row in own["log"] if row.any()] for own in arrays]


def promised(count, latency, last_cycle):
    def word(number, cycle):
        if (sent := cycle - latency) < 1:
            return 1 << 191
        before, after = (number - 1) % count + 1, (number + 1) % count + 1
        return sent | before << 16 | (0xFFFF - sent) << 80 | (sent | after << 16) << 128 | 1 << 191

    return [[word(number, cycle) for cycle in range(last_cycle + 1)] for number in range(count)]


@pytest.mark.parametrize("backend", quick(BACKENDS, [0, 1, 2]))
def test_every_back_end_keeps_the_delays_and_the_ending(backend):
    simulator = WholeRing(Talker, 3, find_backend(backend))
    assert heard(simulator, 1, [3, 9, 5], [NEVER] * 3) == promised(3, 1, 9)
    assert heard(simulator, 2, [3, 9, 5], [NEVER] * 3) == promised(3, 2, 10)
    assert heard(simulator, 7, [3, NEVER, 5], [NEVER, NEVER, 15]) == promised(3, 7, 21)


def test_a_ring_of_one_hears_itself_and_ends_at_once():
    simulator = WholeRing(Talker, 1, find_backend("amaranth"))
    assert heard(simulator, 7, [16], [NEVER]) == promised(1, 7, 16)


@pytest.fixture(scope="module")
def stepped():
    return find_backend("jit").any_ring(Talker())


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("latency", [1, 2, 7, 256, 300])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_one_build_steps_any_ring_on_any_threads(stepped, monkeypatch, count, latency, threads):
    monkeypatch.setenv(THREADS, str(threads))
    monkeypatch.setattr(team, "_WORTH_A_THREAD", 1)
    size = min(latency, 256) if count > 1 else 1
    others, none = range(count - 1), [NEVER] * count
    for cycle in (1, 700, 3 * size, 3 * size + 1):
        expected = promised(count, latency, -(-cycle // size) * size)
        assert heard(stepped, latency, [*(1 for _ in others), cycle], none) == expected
        assert heard(stepped, latency, none, [cycle, *(NEVER for _ in others)]) == expected


def test_a_slice_may_end_within_a_window(stepped, monkeypatch):
    monkeypatch.setattr(jit, "_SLICE_WORK", 1)
    polls = []
    assert heard(stepped, 100, [1, 101], [NEVER] * 2, poll=lambda: polls.append(1)) == promised(2, 100, 200)
    assert len(polls) == 200 // 16


def test_waves_show_every_copy(tmp_path):
    simulator = WholeRing(Talker, 2, find_backend("jit"), waves=True)
    assert heard(simulator, 3, [4, 5], [NEVER] * 2, waves=tmp_path / "ring.vcd") == promised(2, 3, 6)
    assert (tmp_path / "ring.vcd").read_text().count(" cycle $end") == 2


def test_a_linked_bench_does_not_run_alone():
    with pytest.raises(ValueError, match="only in a ring"):
        find_backend("jit")(Talker()).run({})
