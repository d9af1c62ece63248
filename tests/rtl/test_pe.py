import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from macgrid import PRESETS, Arithmetic, Design
from macgrid.export import export
from macgrid.golden.codes import decode, encode, round_to_grid
from macgrid.golden.product import dots
from macgrid.sim.dots import run_dots
from macgrid.spec.arithmetic import ROUNDINGS
from macgrid.verify.case import Rig
from macgrid.verify.dots import Dots
from macgrid.verify.pe_case import PeCase
from macgrid.verify.stimulus import corners, random_dots
from strategies import arithmetics
from support import quick

DISTINCT = list({arithmetic: name for name, arithmetic in reversed(PRESETS.items())}.values())


def check(rng, design, count, backend="jit"):
    for arithmetic in design.modes:
        assert PeCase(random_dots(rng, arithmetic, count)).fault(Rig(design, backend)) is None, arithmetic


def every_pair(arithmetic):
    """Each pair in one lane, which moves along, with the corners of c and with others aimed at the product."""
    pairs = np.mgrid[: 1 << arithmetic.a.bits, : 1 << arithmetic.b.bits].reshape(2, -1, 1).astype(np.uint8)
    a, b = pairs * (np.arange(pairs.shape[1])[:, None] % 251 % arithmetic.lanes == np.arange(arithmetic.lanes))
    fmt, scales = arithmetic.output, []
    if arithmetic.scale:
        scales = [np.full((len(a), arithmetic.scales), corners(arithmetic.scale)["+1"], np.uint8)] * 2
    fixed = corners(fmt)
    for word in fixed.values() if fmt.is_integer else map(fixed.get, ["-0", "+least subnormal", "-largest", "+Inf"]):
        yield Dots(arithmetic, a, b, np.full(len(a), word, fmt.code_dtype), *scales)
    with np.errstate(invalid="ignore"):
        product = (decode(pairs[0], arithmetic.a) * decode(pairs[1], arithmetic.b))[:, 0]
    unit = 2.0 ** -(arithmetic.result_bits or fmt.fraction_bits)
    factors = [-1, unit - 1, unit / 3, 0.25 / unit, -2 / unit]  # Cancellation, the window's two edges, ties.
    for c in (
        [x - product for x in (0, fmt.least - 1, fmt.largest + 1)] if fmt.is_integer else np.outer(factors, product)
    ):
        yield Dots(arithmetic, a, b, encode(c if fmt.is_integer else round_to_grid(c, fmt), fmt), *scales)


@pytest.mark.parametrize("name", quick(DISTINCT, range(0, len(DISTINCT), 2)))
def test_hard_cases_and_every_pair_of_narrow_operands(rng, name):
    design, arithmetic = Design(name, 1, 1), PRESETS[name]
    check(rng, design, 200_000 // arithmetic.lanes)
    for each in every_pair(arithmetic) if max(arithmetic.a.bits, arithmetic.b.bits) <= 8 else ():
        assert PeCase(each).fault(Rig(design)) is None


@settings(max_examples=30, phases=[Phase.generate])  # Shrinking would build hundreds of circuits.
@given(arithmetics(), st.integers(1, 12))
def test_any_arithmetic_equals_golden(arithmetic, stages):
    check(np.random.default_rng(1), Design(arithmetic, 1, 1, stages=stages), 10_000)


@pytest.mark.full
@settings(max_examples=1000)
@given(arithmetics(), st.integers(1, 16))
def test_many_more_arithmetics(arithmetic, stages):
    check(np.random.default_rng(2), Design(arithmetic, 1, 1, stages=stages), 30_000)


@pytest.mark.parametrize(
    ("modes", "stages"),
    quick(
        [
            (("int8", "fp16", "bf16"), None),
            (("int8", "fp16", "bf16"), 1),
            (("bf16", "uint8", "tf32", "int4", "e4m3"), 3),
            (("int8", "uint8"), None),
            (("h100-fp16-fp32", "h100-bf16-fp32", "h100-fp16-fp16", "ada-e4m3-fp32"), None),
            (("int8x32-sat", "b200-mxe4m3-fp32", "h100-e4m3-fp16-viafp16"), 9),
        ],
        range(4),
    ),
)
def test_each_mode_gives_the_bits_of_its_own_design(rng, modes, stages):
    check(rng, Design(modes, 1, 1, stages=stages), 20_000)


def test_the_modes_share_one_multiplier():
    assert export(Design(("int8", "fp16", "bf16"), top="pe"))["macgrid_pe.v"].count(" * ") == 1


@pytest.mark.full
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("name", ["fp16", "bf16"])
def test_many_more_hard_cases(name, seed):
    check(np.random.default_rng(100 + seed), Design(name), 5_000_000)


@pytest.mark.parametrize("stages", [1, 2, 3, 4, 5, 7, 8, 16])
@pytest.mark.parametrize("name", ["int8", "int8x4", "bf16", "v100-fp16-fp16"])
def test_depth_changes_only_the_latency(rng, name, stages):
    check(rng, Design(name, stages=stages), 20_000)


@pytest.mark.parametrize("name", ["int8", "fp16", "bf16", "v100-fp16-fp32"])
def test_on_amaranths_own_simulator(rng, name):
    check(rng, Design(name), 1000, "amaranth")


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_small_format_on_every_input(rounding):
    arithmetic = Arithmetic("e3m2-ieee", output="e3m3", rounding=rounding)
    a, b, c = (axis.reshape(-1, 1).astype(np.uint8) for axis in np.mgrid[:64, :64, :128])
    np.testing.assert_array_equal(run_dots(a, b, c[:, 0], Design(arithmetic)), dots(a, b, c[:, 0], arithmetic))


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [
        (0x7F80, 0x0000, 0x3F800000, 0x7FC00000),  # Inf · 0
        (0x7F80, 0x3F80, 0xFF800000, 0x7FC00000),  # Inf - Inf
        (0x3F80, 0x3F80, 0xFF800001, 0x7FC00000),  # No sign or payload survives.
        (0x8000, 0x3F80, 0x80000000, 0x80000000),  # -0 + -0
        (0xBF80, 0x3F80, 0x3F800000, 0x00000000),  # Cancellation is +0.
        (0x8001, 0x0001, 0x00000000, 0x80000000),  # Underflow keeps its sign.
        (0x0001, 0x3780, 0x00000000, 0x00000001),  # 2^-133 · 2^-16
        (0x0001, 0x3700, 0x00000001, 0x00000002),  # A subnormal tie goes to even.
        (0x7F00, 0x4000, 0xFF000000, 0x7F000000),  # The product alone would overflow.
        (0x7300, 0x3F80, 0x7F7FFFFF, 0x7F800000),  # Half a unit past the largest.
    ],
)
def test_bf16_corners(a, b, c, d):
    assert run_dots(
        np.uint16([[a]]), np.uint16([[b]]), np.uint32([c]), Design("bf16"), backend="amaranth"
    ).tolist() == [d]
