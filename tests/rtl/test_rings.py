"""Messages between cores and chips, on the RTL: their bytes, their rate, and every way in which they can fail."""

from dataclasses import replace

import numpy as np
import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib.crc.catalog import CRC32_ISCSI
from amaranth.sim import Simulator

from macgrid import Chip, Design, MacgridError, Memory
from macgrid.compiler.waits import with_waits
from macgrid.golden.chip.interpreter import interpret_ring
from macgrid.rtl.crc import crc
from macgrid.sim.chip import check_finished, run_chips
from macgrid.sim.cores import THREADS
from macgrid.sim.jit.ring import RingMachine
from macgrid.sim.script import Surroundings
from macgrid.spec import commands as c
from macgrid.spec.chip_registers import ProgramError, Stop
from macgrid.spec.commands import Launch, Load, Receive, Ring, Send, Store, Unit, assemble
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.link import Link
from macgrid.verify.regression import Regression

LINK = Link(bandwidth=8, latency=20)
ONE_CORE = Chip(
    Design("int8", 2, 2), vector_lanes=2, sram=32 << 10, memory=Memory(8, latency=5), link=LINK, float_lanes=False
)
TWO_CORES = replace(ONE_CORE, cores=2, memory=Memory(16, latency=5, channels=2))
HALF = 16 << 10
CODE = 4 * HALF
NOTHING = Load(size=1, guard=c.NEVER)
BAD = Load(size=0)


class Run:
    """Each of `programs` has the commands of each core of each chip, chip by chip."""

    def __init__(self, chip, *programs, backend="jit", link=LINK, **options):
        self.spec = spec = chip.hardware
        chips = len(programs[0]) // spec.cores
        codes, self.launches = [b""] * chips, [[] for _ in range(chips)]
        for program in programs:
            length = max(map(len, program))
            for at in range(chips):
                self.launches[at].append(Launch(CODE + len(codes[at]), length))
                for own in program[at * spec.cores : (at + 1) * spec.cores]:
                    codes[at] += assemble([*with_waits(own, spec), *[NOTHING] * (length - len(own))])
        data = np.random.default_rng(1).integers(0, 256, (chips, CODE), np.uint8)
        self.before = [np.concatenate([data[at], np.frombuffer(codes[at], np.uint8)]) for at in range(chips)]
        self.after = [memory.copy() for memory in self.before]
        surroundings = Surroundings(chip.connected_memory, link=link)
        by_chip = run_chips(spec, self.after, self.launches, surroundings, backend, **options)
        self.outcomes = list(zip(*by_chip, strict=True))
        self.last = self.outcomes[-1]

    def is_right(self):
        check_finished(self.last)
        expected = [memory.copy() for memory in self.before]
        interpret_ring(self.spec, expected, [own[-1] for own in self.launches])
        assert not np.array_equal(expected, self.before)
        return np.array_equal(expected, self.after)

    def total(self, counter):
        return sum(outcome.counters[counter] for outcome in self.last)


def pass_on(size, ring=Ring.CHIPS, core=0, pieces=1, before=()):
    """Each core's bytes end up in the memory of the next."""
    piece = size // pieces
    starts = range(0, size, piece)
    return [
        Load(memory=core * HALF, size=size),
        *before,
        *(
            x
            for at in starts
            for x in (Send(ring=ring, sram=at, size=piece), Receive(ring=ring, sram=HALF + at, size=piece))
        ),
        Store(memory=(2 + core) * HALF, sram=HALF, size=size),
    ]


@pytest.mark.parametrize("bits", [8, 24, 176])
def test_the_crc_is_castagnolis(bits, rng):
    m, word, result = Module(), Signal(bits), Signal(32)
    m.d.comb += result.eq(crc(word))

    async def check(ctx):
        for octets in (bytes(bits // 8), *(rng.bytes(bits // 8) for _ in range(5))):
            ctx.set(word, int.from_bytes(octets, "little"))
            assert ctx.get(result) == CRC32_ISCSI(data_width=8).compute(octets)

    simulator = Simulator(m)
    simulator.add_testbench(check)
    simulator.run()


@pytest.mark.parametrize("bandwidth", [8, 5.5])
def test_a_link_gives_its_bandwidth_with_no_gap_between_commands(bandwidth):
    run = Run(ONE_CORE, [pass_on(HALF, pieces=16)] * 3, link=replace(LINK, bandwidth=bandwidth))
    assert run.is_right()
    for outcome in run.last:
        ends = outcome.spans[0][Unit.RECEIVE][:, 1]
        assert 0.99 < (HALF * 15 / 16) / (ends[-1] - ends[0]) / bandwidth < 1.001
        assert (outcome.counters["bytes_sent"], outcome.counters["link_retries"]) == (HALF, 0)
        assert 0.99 < outcome.counters["link_waits"] * bandwidth / HALF < 1.05


@pytest.mark.parametrize("error_rate", [1e-4, 5e-3])
def test_errors_on_the_wire_cost_time_and_no_bits(error_rate):
    runs = [Run(ONE_CORE, [pass_on(4000)] * 3, link=replace(LINK, error_rate=error_rate, seed=x)) for x in (1, 1, 2)]
    assert all(run.is_right() and run.total("link_retries") and run.total("bytes_sent") == 12000 for run in runs)
    assert runs[0].total("cycles") == runs[1].total("cycles") != runs[2].total("cycles")


@pytest.mark.parametrize(("cut", "cut_at"), [(0, 0), (1, 800), (2, 800)])
def test_a_dead_link_is_named(cut, cut_at):
    run = Run(ONE_CORE, [pass_on(4000)] * 3, link=replace(LINK, cut=cut, cut_at=cut_at))
    assert max(outcome.counters["cycles"] for outcome in run.last) < run.spec.link_timeout + 1500
    with pytest.raises(ProgramError, match=f"the link from chip {cut} to chip {(cut + 1) % 3} is dead"):
        check_finished(run.last)


def test_either_end_alone_finds_a_dead_link():
    cut = replace(LINK, cut=1)
    run = Run(ONE_CORE, [[], [], [Receive(ring=Ring.CHIPS, size=1)]], link=cut)
    assert [outcome.stop for outcome in run.last] == [Stop.FINISHED, Stop.FINISHED, Stop.DEAD_LINK_IN]
    run = Run(ONE_CORE, [[], [Load(size=1), Send(ring=Ring.CHIPS, size=1)], []], link=cut)
    assert [(x.stop, x.stopped_at) for x in run.last][1] == (Stop.DEAD_LINK_OUT, 1)


def test_a_wire_that_damages_nearly_everything_is_dead():
    run = Run(ONE_CORE, [pass_on(4000)] * 3, link=replace(LINK, error_rate=0.05))
    with pytest.raises(ProgramError, match="damages too many frames"):
        check_finished(run.last)


def test_a_busy_neighbour_is_no_error():
    """Chip 0 waits for credits, and chip 2 for flits, for longer than any time-out."""
    factor = c.Factor(c.Rows(100, 0))
    long = c.Matmul(m=16, n=10, k=1900, a=factor, b=factor, d=c.Rows(0, HALF // 8))  # Both messages wait for its D.
    run = Run(ONE_CORE, [pass_on(4000), pass_on(4000, before=[long]), pass_on(4000)])
    assert run.is_right()
    assert min(outcome.counters["cycles"] for outcome in run.last) > 4 * run.spec.link_timeout


def test_a_fault_ends_the_run_and_a_reset_of_the_links_mends_it():
    good = [pass_on(4000)] * 3
    faulty = [good[0], [*good[1][:2], BAD], good[2]]
    run = Run(ONE_CORE, faulty, good, resets_links=True)
    assert [outcome.stop for outcome in run.outcomes[0]] == [Stop.LINK_DOWN, Stop.BAD_COMMAND, Stop.LINK_DOWN]
    with pytest.raises(ProgramError, match="command 2, on chip 1, with BAD_COMMAND"):
        check_finished(run.outcomes[0])
    assert run.is_right()

    assert {outcome.stop for outcome in Run(ONE_CORE, faulty, good).last} == {Stop.LINK_DOWN}
    assert Run(ONE_CORE, faulty, [[Load(size=99), Store(memory=HALF, size=99)]] * 3).is_right()
    assert Run(ONE_CORE, good, good).is_right()


@pytest.mark.parametrize("rows", [{"size": 15}, {"size": 24}, {"size": 8, "counts": (1, 1, 2)}, {"counts": (2, 1, 1)}])
def test_a_message_of_another_shape_stops_its_receiver(rows):
    receive = Receive(**{"ring": Ring.CHIPS, "size": 16, "sram_strides": (32, 0, 32), **rows})
    run = Run(ONE_CORE, [[Load(size=16), Send(ring=Ring.CHIPS, size=16)], [NOTHING, receive], []])
    with pytest.raises(ProgramError, match="command 1, on chip 1, with MISMATCH"):
        check_finished(run.last)


def test_a_message_without_a_partner_is_reported():
    run = Run(ONE_CORE, [[], [Load(size=16), Send(ring=Ring.CHIPS, size=16)], []])
    with pytest.raises(ProgramError, match=r"no command has received .* from chip 1 to chip 2"):
        check_finished(run.last)
    with pytest.raises(Misbehaviour, match=r"deadlocked in cycle .*: chip 2 waits to receive$"):
        Run(ONE_CORE, [[], [], [Receive(ring=Ring.CHIPS, size=1)]])


@pytest.mark.parametrize("ring", Ring)
def test_cores_pass_bytes_on_and_their_counters_add_up(ring):
    run = Run(TWO_CORES, [pass_on(3001, ring, core) for _ in range(2) for core in range(2)])
    assert run.is_right()
    for outcome in run.last:
        assert outcome.stopped_at == 2 * 4
        assert outcome.counters["bytes_written"] == 2 * 3008
        assert outcome.counters["bytes_sent"] == 2 * 3008 * (ring == Ring.CHIPS)
        assert outcome.counters["send_busy"] == sum(np.diff(spans[Unit.SEND]).item() for spans in outcome.spans)


@pytest.mark.parametrize(
    ("commands", "stop"),
    [
        ([Load(size=8), BAD], Stop.BAD_COMMAND),
        ([Load(size=8), Send(size=8)], Stop.MISMATCH),
        ([Load(size=8), Receive(size=8)], Stop.MISMATCH),
    ],
)
def test_a_fault_is_counted_through_all_cores_code(commands, stop):
    good = [pass_on(500, Ring.CORES, core) for _ in range(2) for core in range(2)]
    run = Run(TWO_CORES, [[], [], [NOTHING] * 5, commands], good)
    with pytest.raises(ProgramError, match=f"command 6, on core 1 of chip 1, with {stop.name}"):
        check_finished(run.outcomes[0])
    assert run.is_right()


def test_random_programs_on_cores_and_channels_match_the_interpreter():
    summary = Regression(TWO_CORES.hardware).run(range(12), jobs=1)
    assert [result.fault for result in summary.failures] == []
    assert all(summary.hits["messages"].values()) and summary.hits["moves"]["load scalar"]


def test_bad_rings_are_refused():
    with pytest.raises(MacgridError, match="2 chips need a link"):
        Run(replace(ONE_CORE, link=None), [[], []])
    with pytest.raises(MacgridError, match="the last chip is 2"):
        Run(ONE_CORE, [[]] * 3, link=replace(LINK, cut=3))
    for bad in ({"error_rate": 1.5}, {"error_rate": float("nan")}, {"seed": -1}, {"cut": True}, {"cut_at": 0.5}):
        with pytest.raises(MacgridError, match=next(iter(bad))):
            Link(**bad)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["amaranth", "icarus", "verilator"])
def test_all_back_ends_agree_on_a_ring(backend):
    program = [[*pass_on(50, Ring.CORES, core), *pass_on(101, Ring.CHIPS, core)] for _ in range(2) for core in range(2)]
    noisy = replace(LINK, error_rate=2e-3)
    ours, theirs = (Run(TWO_CORES, program, backend=name, link=noisy) for name in ("jit", backend))
    assert ours.total("link_retries")
    assert theirs.is_right()
    assert [outcome.counters for outcome in theirs.last] == [outcome.counters for outcome in ours.last]


def test_threads_change_no_cycle(monkeypatch):
    program = [pass_on(400, core=core) for _ in range(3) for core in range(2)]
    runs = []
    for threads in (1, 2, 6):
        monkeypatch.setenv(THREADS, str(threads))
        runs.append(run := Run(TWO_CORES, program, link=replace(LINK, error_rate=1e-3)))
        assert run.is_right()
        np.testing.assert_equal(*([(x.counters, x.spans) for x in each.last] for each in (run, runs[0])))


def test_a_core_sleeps_while_it_waits_for_a_message(monkeypatch):
    asleep = set()

    def advance(ring, cycles, original=RingMachine.advance):
        cores = ring._ring.program.step._groups[0]
        asleep.add(tuple(machine.buffers["edges"][cores._asleep] for machine in ring._machines))
        return original(ring, 100)

    monkeypatch.setattr(RingMachine, "advance", advance)
    assert Run(ONE_CORE, [pass_on(64, before=[Load(size=HALF)]), pass_on(64)]).is_right()
    assert (0, 1) in asleep


@pytest.mark.full
def test_waves_show_every_chip(tmp_path):
    program = [pass_on(16)] * 2
    run, quick = Run(ONE_CORE, program, waves=tmp_path / "ring.vcd"), Run(ONE_CORE, program)
    assert run.is_right()
    assert [outcome.counters for outcome in run.last] == [outcome.counters for outcome in quick.last]
    assert (tmp_path / "ring.vcd").read_text().count("$scope module engine ") == 2
