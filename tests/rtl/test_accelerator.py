import dataclasses

import numpy as np
import pytest

import macgrid
from macgrid import Arithmetic, Design, Epilogue, MacgridError, Memory, golden
from macgrid.golden.epilogue import attach
from macgrid.golden.operands import prepare
from macgrid.golden.product import product
from macgrid.sim import accelerator as system
from macgrid.sim.accelerator import run_accelerator
from macgrid.sim.bench.noise import Traffic
from macgrid.sim.image import Image, Job, lay_out
from macgrid.sim.jit.program import Machine
from macgrid.spec.registers import CYCLE_COUNTERS, REGISTERS, Error
from macgrid.verify.stimulus import hard_words, random_product
from support import assert_same_bits, quick

MODES = ("int8", "fp16", "bf16")
SCALED = Arithmetic("e2m1", "e3m2", lanes=4, kept_bits=24, scale="e8m0", scale_block=2, name="scaled")
BARE = {"queue": 1, "transposes": False, "epilogue": False, "counters": False}


def accelerator(*arguments, **options):
    return Design(*arguments, top="accelerator", **options)


SMALL, MIXED = accelerator("int8", 4, 4, scratchpad=1024), accelerator(MODES, 3, 2, "os", stages=3, scratchpad=1200)
DESIGNS = [
    SMALL,
    MIXED,
    accelerator("bf16", 1, 1, bus_bits=1024, scratchpad=2000, queue=2),
    accelerator("int4", 5, 3, bus_bits=64, scratchpad=400),
    accelerator("int8x4", 2, 9, "os", **BARE),
    accelerator(("v100-fp16-fp16", SCALED), 3, 2, stages=2, scratchpad=4000),
    accelerator(SCALED, 2, 3, "os", stages=2, bus_bits=256, epilogue=False),
    accelerator("int8", 2, 4, scratchpad=400, epilogue_lanes=1, address_bits=20, longest_burst=2, axcache=15),
    accelerator(("int8", "bf16"), 3, 6, "os", stages=3, scratchpad=2000, epilogue_lanes=2, address_bits=40, axprot=2),
]


def any_epilogue(rng, arithmetic, n):
    if arithmetic.is_integer:
        multiplier = 2.0 ** rng.uniform(-33, 2, n)
        return rng.choice(
            [None, Epilogue(clamp=(-999, 5000)), Epilogue(multiplier=multiplier, zero_point=-7, relu=True)]
        )
    outputs = [None, "fp16", "bf16"] if arithmetic.output.name == "fp32" else [None]
    return rng.choice([None, Epilogue(relu=True, output=rng.choice(outputs)), Epilogue(clamp=(-1.5, 3))])


def any_job(rng, design, *shape):
    arithmetic = design.modes[rng.integers(len(design.modes))]
    operands = random_product(rng, arithmetic, *(shape or rng.choice([1, 2, 3, 8, 17, 33, 50], 3).tolist()))
    c = [operands.c, np.broadcast_to(operands.c[:1], operands.c.shape), 0 * operands.c][rng.integers(3)]
    operands = dataclasses.replace(operands, c=c, transposed=tuple(rng.random(2) < 0.5))
    return attach(operands, any_epilogue(rng, arithmetic, c.shape[1]) if design.epilogue else None)


def laid_out(rng, design, products, start=0):
    image = Image(design.accelerator.bus_bytes, start=start, rng=rng)
    return [lay_out(image, operands, design) for operands in products], image.memory()


def check(design, products, jobs, before, errors=None, memory=None, **options):
    """Run the jobs. Each that is not meant to fail must write its D, and no other byte may change."""
    outcome = run_accelerator(before, jobs, design, memory or Memory(), **options)
    errors, expected = errors or [Error.NONE] * len(jobs), before.copy()
    assert outcome.errors == errors
    for operands, laid, error in zip(products, jobs, errors, strict=True):
        if not error:
            np.testing.assert_array_equal(laid.d.read(outcome.memory), product(operands), str(laid))
        laid.d.rows(expected)[:] = laid.d.rows(outcome.memory)
    np.testing.assert_array_equal(outcome.memory, expected)
    return outcome


@pytest.mark.parametrize("design", quick(DESIGNS, range(0, len(DESIGNS), 2)), ids=range(len(DESIGNS)))
class TestEveryDesign:
    @pytest.mark.parametrize(
        ("memory", "stalls"), [(Memory(latency=0), 0), (Memory(3.5, 70), 0), (Memory(), 0.6)], ids=str
    )
    def test_queued_jobs_at_any_address(self, rng, design, memory, stalls):
        products = [any_job(rng, design, 17, 40, 9), *(any_job(rng, design) for _ in range(20))]
        outcome = check(
            design, products, *laid_out(rng, design, products), memory=memory, traffic=Traffic(stalls=stalls)
        )
        assert (outcome.counters is not None) == design.counters
        if design.counters:
            assert sum(outcome.counters[name] for name in CYCLE_COUNTERS) == outcome.cycles

    def test_a_reset_clears_any_state(self, rng, design, monkeypatch):
        start = Machine.__init__
        monkeypatch.setattr(Machine, "__init__", lambda self, *more: start(self, *more) or self.scramble(rng))
        for _ in range(8):
            products = [any_job(rng, design)]
            check(design, products, *laid_out(rng, design, products))


@pytest.mark.full
@pytest.mark.parametrize("dataflow", ["ws", "os"])
@pytest.mark.parametrize("name", {arithmetic: name for name, arithmetic in macgrid.PRESETS.items()}.values())
def test_every_preset(rng, name, dataflow):
    design = accelerator(name, 2, 3, dataflow)
    products = [any_job(rng, design, 9, 50, 300), *(any_job(rng, design) for _ in range(5))]
    check(design, products, *laid_out(rng, design, products))


@pytest.mark.parametrize("backend", quick(["amaranth", "icarus", "verilator"], [1]))
def test_the_same_on_every_back_end(rng, backend):
    design = accelerator("int8", 2, 2, scratchpad=64)
    products = [any_job(rng, design, 5, 3, 6), any_job(rng, design, 1, 2, 1)]
    arguments = design, products, *laid_out(rng, design, products)
    ours, theirs = (
        check(*arguments, memory=Memory(3, 5), traffic=Traffic(stalls=0.3), backend=x) for x in ("jit", backend)
    )
    assert (ours.cycles, ours.counters) == (theirs.cycles, theirs.counters)


@pytest.mark.full
def test_a_narrow_epilogue_reads_nothing_undefined(rng):
    design = accelerator("int8", 2, 4, "os", scratchpad=256, epilogue_lanes=1, address_bits=40)
    products = [any_job(rng, design, 5, 7, 12), any_job(rng, design, 1, 1, 1)]
    check(design, products, *laid_out(rng, design, products), backend="icarus", address_high=0xA5)


@pytest.mark.parametrize(
    ("name", "epilogue"),
    [
        ("bf16", Epilogue(output="fp16")),
        ("bf16", Epilogue(output="bf16", clamp=(-0.0, 1e30))),
        ("int8", Epilogue(multiplier=2.0 ** np.linspace(-34, 28, 4000), zero_point=100)),
        ("int8", Epilogue(multiplier=2.0 ** -(np.arange(4000) % 9), clamp=(-100, 90))),
    ],
)
def test_the_epilogue_on_hard_sums(rng, name, epilogue):
    arithmetic = macgrid.PRESETS[name]
    c = hard_words(rng, arithmetic.output, (20, 4000))
    if arithmetic.is_integer:
        c = (c.view(np.int32) >> rng.integers(0, 32, c.shape, np.int32)).view(np.uint32)
    else:  # Many where FP16 is subnormal, or overflows.
        c[10:] = c[10:] & 0x807FFFFF | rng.integers(100, 146, c[10:].shape, np.uint32) << 23
    a, b, c = np.zeros((20, 1), int), np.zeros((1, 4000), int), c.view(arithmetic.output.dtype)
    run = macgrid.matmul(a, b, c, design=MIXED, arithmetic=name, epilogue=epilogue)
    assert_same_bits(run.d, golden.matmul(a, b, c, arithmetic=name, epilogue=epilogue))


def test_any_multiplier_and_shift_in_memory_follow_the_manuals_three_steps(rng):
    """`Epilogue` makes only multipliers from 2^30 on. With smaller ones, the first step's saturation shows."""
    count = 6000
    sums = (rng.integers(-(2**31), 2**31, count) >> rng.integers(0, 32, count)).tolist()
    pairs = np.stack([rng.integers(2**31, size=count) >> rng.integers(0, 31, count), rng.integers(-31, 31, count)], 1)

    def by_the_manual(total, multiplier, shift):
        total = max(-(2**31), min(2**31 - 1, total << max(shift, 0)))
        scaled, divisor = (total * multiplier + 2**30) >> 31, 1 << max(-shift, 0)
        quotient = (abs(scaled) + divisor // 2) // divisor
        return max(-128, min(127, (quotient if scaled > 0 else -quotient) + 5))

    operands = prepare([[0]], np.zeros((1, count), int), np.int32([sums]), SMALL.arithmetic)
    image = Image(4)
    job = lay_out(image, attach(operands, Epilogue(multiplier=1, zero_point=5)), SMALL)
    job.registers["multipliers_address"] = image.place(pairs.astype(np.uint32).reshape(1, -1), 32).address
    results = job.d.read(run_accelerator(image.memory(), [job], SMALL, Memory()).memory).view(np.int8)
    assert results[0].tolist() == [by_the_manual(x, *pair) for x, pair in zip(sums, pairs.tolist(), strict=True)]


def test_a_product_beyond_the_address_bits_is_refused():
    with pytest.raises(MacgridError, match="16 address bits reach 65,536"):
        macgrid.matmul(np.ones((200, 1), int), np.ones((1, 100), int), design=accelerator(address_bits=16))


def test_requantisation_ties():
    run = macgrid.matmul([[1]], [[2, 6, 10, -2, -6, -10]], design=SMALL, epilogue=Epilogue(multiplier=0.25))
    assert run.d.tolist() == [[1, 2, 3, -1, -2, -3]]


def test_a_transposed_view_is_not_copied(rng):
    a, image = rng.integers(-9, 9, (6, 5)), Image(4)
    flags = lay_out(image, prepare(a.T, a, None, SMALL.arithmetic), SMALL).registers["flags"]
    assert [REGISTERS["flags"].decode(flags)[f"transpose_{side}"] for side in "ab"] == [1, 0]
    np.testing.assert_array_equal(macgrid.matmul(a.T, a, design=SMALL).d, a.T @ a)


def test_a_two_layer_network_needs_no_host(rng):
    x, w1, w2 = (rng.integers(-128, 128, shape) for shape in ((9, 300), (300, 13), (13, 10)))
    first = Epilogue(multiplier=rng.uniform(3e-4, 9e-4, 13), zero_point=-20, a_zero_point=4, relu=True)
    second = Epilogue(multiplier=rng.uniform(1e-3, 3e-3, 10), zero_point=3, a_zero_point=-20)
    bias1, bias2, arithmetic = rng.integers(-9000, 9000, 13), rng.integers(-9000, 9000, 10), SMALL.arithmetic
    hidden = golden.matmul(x, w1, bias1, arithmetic="int8", epilogue=first)
    expected = golden.matmul(hidden, w2, bias2, arithmetic="int8", epilogue=second)

    image = Image(4)
    one = lay_out(image, attach(prepare(x, w1, bias1, arithmetic), first), SMALL)
    two = lay_out(image, attach(prepare(0 * hidden, w2, bias2, arithmetic), second), SMALL, a=one.d)
    unfenced = Job(two.registers | {"flags": two.registers["flags"] ^ REGISTERS["flags"].encode(fence=1)}, two.d)
    results = [
        two.d.read(run_accelerator(image.memory(), [one, last], SMALL, Memory()).memory) for last in (two, unfenced)
    ]
    assert_same_bits(results[0].view(np.int8), expected)
    assert (results[0] != results[1]).any()


def test_the_next_job_loads_while_this_one_computes(rng):
    products = [random_product(rng, SMALL.arithmetic, 16, 8, 32)] * 8
    designs = SMALL, dataclasses.replace(SMALL, queue=False)
    queued, alone = (
        check(x, products, *laid_out(None, x, products), memory=Memory(latency=100)).cycles for x in designs
    )
    assert queued < 0.75 * alone


def flags(**fields):
    return {"flags": REGISTERS["flags"].encode(**fields)}


@pytest.mark.parametrize(
    ("design", "change", "error"),
    [
        (MIXED, {"m": 0}, Error.SIZE),
        (MIXED, {"k": 1 << 24}, Error.SIZE),
        (MIXED, flags(mode=3), Error.UNSUPPORTED),
        (MIXED, flags(addend=3), Error.UNSUPPORTED),
        (MIXED, flags(mode=1, convert=3), Error.UNSUPPORTED),
        (MIXED, {"flags": 1 << 20}, Error.UNSUPPORTED),
        (DESIGNS[4], flags(transpose_b=1), Error.UNSUPPORTED),
        (DESIGNS[4], flags(clamp=1), Error.UNSUPPORTED),
        (MIXED, flags(mode=1) | {"a_address": 1}, Error.ALIGNMENT),
        (MIXED, flags(addend=1) | {"c_stride": 42}, Error.ALIGNMENT),
        (MIXED, flags(convert=3) | {"multipliers_address": 2}, Error.ALIGNMENT),
        (MIXED, flags() | {"d_address": 0, "d_stride": 36}, Error.OVERLAP),
        (SMALL, {"b_address": 1 << 30}, Error.READ_DECERR),
        (MIXED, {"a_address": 1 << 30}, Error.READ_DECERR),
        (MIXED, {"d_address": 1 << 30}, Error.WRITE_DECERR),
    ],
)
def test_a_faulty_job_writes_nothing_and_its_neighbours_run(rng, design, change, error):
    products = [any_job(rng, design, 20, 10, 40) for _ in range(3)]
    jobs, before = laid_out(rng, design, products)
    jobs[1].registers.update(change)
    outcome = check(design, products, jobs, before, [Error.NONE, error, Error.NONE])
    np.testing.assert_array_equal(jobs[1].d.rows(outcome.memory), jobs[1].d.rows(before))


@pytest.mark.parametrize("design", [SMALL, MIXED], ids=["ws", "os"])
@pytest.mark.parametrize(("matrix", "error"), [("b", Error.READ_SLVERR), ("d", Error.WRITE_SLVERR)])
def test_slverr_ends_a_long_job_early(rng, design, matrix, error):
    products = [any_job(rng, design, 200, 100, 40), any_job(rng, design)]
    jobs, before = laid_out(rng, design, products)
    start = jobs[0].registers[f"{matrix}_address"] + 3 * jobs[0].registers[f"{matrix}_stride"] + 8
    failed = check(design, products, jobs, before, [error, Error.NONE], faulty=range(start, start + 1))
    assert failed.cycles < check(design, products, jobs, before).cycles / 4


def test_the_watchdog_says_what_it_waited_for(monkeypatch):
    def without_the_interrupt(*arguments):
        script = make_script(*arguments)
        del script.entries[0]
        return script

    make_script = system._script
    monkeypatch.setattr(system, "_script", without_the_interrupt)
    with pytest.raises(MacgridError, match=r"waited for the interrupt, after reading 2 beats and writing 1"):
        macgrid.matmul([[1]], [[1]], design=SMALL)


def test_the_memory_keeps_to_its_bandwidth_and_latency():
    def run(size, *memory):
        return macgrid.matmul(np.ones((1, size), int), np.ones((size, size), int), design=SMALL, memory=Memory(*memory))

    assert run(1, None, 110).cycles - run(1, None, 10).cycles == 200  # One read's wait, and one write's.
    slow = run(64, 0.25, 10)
    assert 0.24 < (slow.counters["bytes_read"] + slow.counters["bytes_written"]) / slow.cycles <= 0.251


@pytest.mark.parametrize(("m", "bandwidth", "bound", "share"), [(512, 16, "compute", 0.95), (1, 4, "memory", 0.9)])
def test_it_reaches_the_roof(rng, m, bandwidth, bound, share):
    a, b = rng.integers(-128, 128, (m, 512)), rng.integers(-128, 128, (512, 512))
    run = macgrid.matmul(a, b, design=accelerator("int8", 16, 16), memory=Memory(bandwidth, 100))
    roof = max(m * 512 * 512 / 256, (a.size + b.size + run.d.nbytes) / bandwidth)
    np.testing.assert_array_equal(run.d, a @ b)
    assert share <= roof / run.cycles <= 1 and run.bound == bound
    assert (run.counters["computing"], run.counters["bytes_written"], run.counters["idle"]) == (
        m * 1024,
        run.d.nbytes,
        0,
    )
