"""The DRAM: streams against DRAMsim3 and against what each timing alone allows, and behind the accelerator's bus."""

from dataclasses import replace

import numpy as np
import pytest
from dram_streams import DRAMSIM3, stream

import macgrid
from macgrid import CHIPS, DRAMS, Chip, Design, MacgridError, Memory, golden, study
from macgrid.golden.operands import prepare
from macgrid.sim.accelerator import run_accelerator
from macgrid.sim.bench.noise import Traffic
from macgrid.sim.chip import run_chips
from macgrid.sim.image import Image, lay_out
from macgrid.sim.script import Surroundings
from macgrid.spec.commands import Launch, Load, assemble

HBM2, DDR4 = DRAMS["hbm2"], DRAMS["ddr4"]
STEADY = replace(HBM2, trefi=1_000_000)  # No refresh falls in a short stream.
ROW, BANK, GROUP = 32 << 10, 2 << 10, 8 << 10  # From one of HBM2's to the next.
AT = np.arange(1000)
DESIGN = Design("int8", 2, 2, top="accelerator", bus_bits=256, address_bits=40)


def cycles(addresses, writes=False, dram=STEADY, **options):
    return study.replay(addresses, writes, memory=Memory(kind=dram), **options).cycles


@pytest.mark.parametrize("kind", ["hbm2", "ddr4"])
@pytest.mark.parametrize("pattern", DRAMSIM3, ids=str)
def test_a_stream_gets_what_dramsim3_gives_it(pattern, kind):
    share = study.replay(*stream(pattern), memory=Memory(kind=kind)).share
    assert share == pytest.approx(DRAMSIM3[pattern][kind], rel=0.01)


@pytest.mark.parametrize("dram", DRAMS.values(), ids=DRAMS)
def test_a_lone_read_opens_its_row_and_waits_for_its_data(dram):
    assert cycles([0], dram=dram) == 2 + dram.trcd + dram.cl + dram.burst


@pytest.mark.parametrize(
    ("addresses", "writes", "timings", "each"),
    [
        (64 * AT, False, {"burst": 5}, 5),
        (64 * (AT % 32) + BANK * (AT // 32 % 4) + ROW * (AT // 128), False, {"tccd_l": 7}, 7),
        (ROW * AT, False, {}, HBM2.tras + HBM2.trp),
        (ROW * AT, False, {"trtp": 50}, HBM2.trcd + 50 + HBM2.trp),
        (ROW * AT, True, {}, HBM2.trcd + HBM2.cwl + HBM2.burst + HBM2.twr + HBM2.trp),
        (BANK * AT, False, {"tfaw": 80}, 20),
        (GROUP * AT, False, {"trrd_s": 25, "trrd_l": 25}, 25),
        (BANK * (AT % 4) + ROW * AT, False, {"trrd_l": 30}, 30),
    ],
    ids=["burst", "tccd_l", "tras", "trtp", "twr", "tfaw", "trrd_s", "trrd_l"],
)
def test_one_timing_sets_the_pace(addresses, writes, timings, each):
    whole, half = (cycles(addresses[:count], writes, replace(STEADY, **timings)) for count in (1000, 488))
    assert whole - half == pytest.approx(512 * each, rel=0.02)


def test_a_refresh_takes_its_share_of_the_time():
    addresses = 64 * np.arange(40_000)
    lost = 1 - cycles(addresses) / cycles(addresses, dram=replace(HBM2, trfc=1000))
    assert lost == pytest.approx(1000 / HBM2.trefi, abs=0.015)


def test_turning_the_bus_round_costs_time_once_for_each_batch_of_writes():
    addresses, writes = stream("copy")
    quick, slow = (cycles(addresses, writes, replace(STEADY, twtr_s=twtr, twtr_l=twtr)) for twtr in (20, 60))
    assert (slow - quick) / 40 == pytest.approx(writes.sum() / 32, rel=0.25)


def test_row_hits_overtake_older_misses():
    result = study.replay([0, ROW, 64, ROW + 64, 128, ROW + 128], memory=Memory(kind="hbm2"))
    assert (result.row_hits, result.row_misses) == (4, 2)


def test_requests_for_a_line_that_is_under_way_need_no_command():
    result = study.replay([0, 8, 63, 64, 64], [0, 0, 0, 1, 0], memory=Memory(kind="hbm2"))
    assert (result.row_hits, result.row_misses) == (0, 1)


@pytest.mark.parametrize("clock", [650, 1000, 3333])
def test_another_clock_counts_the_same_time(clock):
    own, other = (study.replay(*stream("copy"), memory=Memory(kind="ddr4"), clock_mhz=x) for x in (None, clock))
    assert other.nanoseconds == pytest.approx(own.nanoseconds, rel=0.02)
    assert other.share == pytest.approx(own.share, rel=0.02)


@pytest.mark.parametrize("channels", [3, 4])
def test_channels_take_blocks_in_turn(channels):
    memory, alone = Memory(kind="hbm2", channels=channels), DRAMSIM3["sequential"]["hbm2"]
    lines = np.arange(64 * 300 * channels)
    spread = study.replay(64 * lines, memory=memory)
    assert spread.channel_shares == (1 / channels,) * channels and spread.share == pytest.approx(alone, rel=0.01)
    lopsided = study.replay(4096 * (1 + lines // 64 * channels) + 64 * (lines % 64), memory=memory)
    assert lopsided.channel_shares[1] == 1 and lopsided.share == pytest.approx(alone / channels, rel=0.01)


@pytest.mark.full
def test_a_dram_with_more_banks_gets_a_larger_controller():
    addresses, _ = stream("random")
    few, many = (replace(DDR4, ranks=ranks, banks=banks, tras=400) for ranks, banks in ((2, 4), (4, 8)))
    assert cycles(addresses[:5000], dram=many) < 0.5 * cycles(addresses[:5000], dram=few)


@pytest.mark.parametrize(
    "backend", ["amaranth", *(pytest.param(x, marks=pytest.mark.full) for x in ("icarus", "verilator"))]
)
def test_back_ends_agree_on_a_stream(backend, rng):
    requests = 64 * rng.integers(0, 1 << 13, 150), rng.random(150) < 0.4
    memory = Memory(kind=replace(DDR4, trfc=20, trefi=830))
    assert study.replay(*requests, memory=memory, backend=backend) == study.replay(*requests, memory=memory)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["amaranth", "icarus", "verilator"])
def test_back_ends_agree_on_a_product(backend, rng):
    a, b = rng.integers(-9, 9, (2, 9, 9))
    memory = Memory(kind="ddr4", channels=2)
    ours, theirs = (macgrid.matmul(a, b, design=DESIGN, memory=memory, backend=x) for x in ("jit", backend))
    assert np.array_equal(theirs.d, a @ b) and theirs.counters == ours.counters


@pytest.mark.parametrize(
    ("bus_bits", "channels"),
    [(256, 1), *(pytest.param(*x, marks=pytest.mark.full) for x in ((256, 3), (32, 1), (1024, 2)))],
)
@pytest.mark.parametrize("kind", DRAMS)
def test_a_product_is_right_at_any_alignment_and_with_stalls(kind, bus_bits, channels, rng):
    design = replace(DESIGN, bus_bits=bus_bits)
    a, b = rng.integers(-128, 128, (37, 150)), rng.integers(-128, 128, (150, 45))
    image = Image(bus_bits // 8, rng=rng)
    job = lay_out(image, prepare(a, b, None, design.modes[0], None), design)
    memory = Memory(kind=kind, channels=channels)
    outcome = run_accelerator(image.memory(), [job], design, memory, traffic=Traffic(stalls=0.3), address_high=5)
    assert job.d.read(outcome.memory).tobytes() == golden.matmul(a, b, arithmetic="int8").tobytes()
    counters = outcome.counters
    moved = [counters[f"channel_{number}_bytes"] for number in range(channels)]
    assert sum(moved) == counters["bytes_read"] + counters["bytes_written"] and min(moved) > 0
    assert counters["row_hits"] > counters["row_misses"] > 0


def test_bandwidth_and_latency_come_on_top_of_the_dram():
    a = np.ones((2, 2), int)

    def product_cycles(*arguments, kind="hbm2"):
        return macgrid.matmul(a, a, design=DESIGN, memory=Memory(*arguments, kind=kind)).cycles

    assert product_cycles(None, 1020) - product_cycles(None, 20) == 2000  # A read, and then a write.
    assert product_cycles(None, 20, kind=replace(HBM2, cl=114)) - product_cycles(None, 20) == 100
    assert product_cycles(0.1) > 5 * 32 / 0.1


@pytest.mark.full
@pytest.mark.parametrize(("kind", "channels"), [("hbm2", 1), ("ddr4", 1), ("hbm2", 2)])
def test_a_core_that_loads_long_rows_gets_what_a_sequential_stream_does(kind, channels):
    memory = Memory(kind=kind, channels=channels)
    chip = Chip(Design("int8", 2, 2), vector_lanes=2, sram=128 << 10, memory=memory, link=None, float_lanes=False)
    piece, pieces = 16 << 10, 200
    loads = [Load(memory=piece * at, sram=piece * (at % 8), size=piece) for at in range(pieces)]
    contents = np.concatenate([np.zeros(piece * pieces, np.uint8), np.frombuffer(assemble(loads), np.uint8)])
    launch = Launch(piece * pieces, pieces)
    ((outcome,),) = run_chips(chip.hardware, [contents], [[launch]], Surroundings(chip.connected_memory))
    counters = outcome.counters
    assert piece * pieces / counters["cycles"] / memory.peak() == pytest.approx(DRAMSIM3["sequential"][kind], rel=0.03)
    assert counters["row_hits"] > 20 * counters["row_misses"] > 0 and counters[f"channel_{channels - 1}_bytes"] > 0


def test_an_estimate_follows_the_dram():
    a, b, slow = np.ones((2, 512), int), np.ones((512, 256), int), replace(DDR4, burst=100)
    runs = [macgrid.matmul(a, b, design=DESIGN, memory=Memory(kind=kind)).cycles for kind in (DDR4, slow)]
    estimates = [study.estimate(2, 256, 512, design=DESIGN, memory=Memory(kind=kind)).cycles for kind in (DDR4, slow)]
    assert runs[1] > 2 * runs[0] and estimates == pytest.approx(runs, rel=0.15)


@pytest.mark.parametrize(
    ("fields", "bus_bytes", "rate"),
    [
        ({"cores": 4, "memory": Memory(kind="hbm2", channels=4)}, 32, 128),
        ({"memory": Memory(kind="hbm2", channels=4)}, 128, 128),
        ({"cores": 4, "memory": Memory(kind="ddr4")}, 32, 64 / 4 / 0.63),
        ({"memory": Memory(kind="hbm2"), "clock_mhz": 2000}, 16, 16),
        ({"memory": Memory(kind="hbm2"), "clock_mhz": 100}, 64, 64),
        ({"memory": Memory(8, kind="hbm2")}, 8, 8),
    ],
)
def test_a_chips_bus_carries_its_dram(fields, bus_bytes, rate):
    memory = replace(CHIPS["edge"], **fields).connected_memory
    assert (memory.bus_bytes, memory.each_way) == (bus_bytes, pytest.approx(rate))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Memory(kind="hbm9"), "choose from hbm2, ddr4, hbm3, lpddr5"),
        (lambda: Memory(channels=0), "channels must be a whole number"),
        (lambda: replace(HBM2, trp=1.5), "trp must be a whole number"),
        (lambda: replace(HBM2, tck=float("nan")), "tck must be from"),
        (lambda: replace(HBM2, banks=3), "banks must be a power of two"),
        (lambda: replace(HBM2, ranks=16, banks=16), "at most 256 banks"),
        (lambda: replace(HBM2, trefi=270), "no time between refreshes"),
        (lambda: replace(HBM2, mapping=("bank", "bank", "group", "rank")), "mapping must be"),
        (lambda: replace(CHIPS["edge"], memory=Memory(kind="hbm2"), clock_mhz=1), "hbm2 needs a clock from"),
        (lambda: study.replay([0], memory=Memory()), "without a kind"),
        (lambda: study.replay([0], memory="hbm2"), "must be a macgrid.Memory"),
        (lambda: cycles([]), "one or more"),
        (lambda: cycles([[0, 64]]), "flat list"),
        (lambda: cycles([[0], [0, 64]]), "list or an array"),
        (lambda: cycles([0.5]), "must be integers"),
        (lambda: cycles([-64]), "one is -0x40"),
        (lambda: cycles([1 << 50]), "must be from 0 to"),
        (lambda: cycles([0, 64], [True]), "one for each"),
        (lambda: cycles([0, 64], ["r", "w"]), "true or false"),
        (lambda: cycles([0], clock_mhz=0), "needs a clock from"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(MacgridError, match=message):
        make()
