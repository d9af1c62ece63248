"""The IEEE cells against MPFR, and on all 2³² pairs of 16-bit operands."""

import gmpy2
import numpy as np
import pytest

import macgrid
from macgrid import PRESETS, Arithmetic, Design
from macgrid.golden.codes import decode
from macgrid.sim.dots import run_dots
from macgrid.verify.dots import Dots
from macgrid.verify.stimulus import directed_dots, random_dots

MODES = {
    "nearest_even": gmpy2.RoundToNearest,
    "toward_zero": gmpy2.RoundToZero,
    "up": gmpy2.RoundUp,
    "down": gmpy2.RoundDown,
}
CELLS = {name: arithmetic for name, arithmetic in PRESETS.items() if arithmetic.kind == "ieee"}
CELLS |= {f"fp16 into fp16, {mode}": Arithmetic("fp16", output="fp16", rounding=mode) for mode in MODES}


@pytest.mark.parametrize("count", [20_000, pytest.param(1_000_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("arithmetic", CELLS.values(), ids=CELLS)
def test_the_rtl_equals_mpfr(rng, arithmetic, count):
    dots, fmt = Dots.joined([directed_dots(arithmetic), random_dots(rng, arithmetic, count)]), arithmetic.output
    rtl = decode(run_dots(dots.a, dots.b, dots.c, Design(arithmetic)), fmt)
    # MPFR's significands lie from 1/2 to 1, and its least exponent is that of the least subnormal.
    limits = {"emax": fmt.max_exponent + 1, "emin": fmt.min_exponent - fmt.fraction_bits + 1, "subnormalize": True}
    context = gmpy2.context(precision=fmt.fraction_bits + 1, round=MODES[arithmetic.rounding], **limits)
    operands = (map(gmpy2.mpfr, dots.values(name).ravel().tolist()) for name in "abc")
    mpfr = np.array(list(map(float, map(context.fma, *operands))))
    np.testing.assert_array_equal(rtl, mpfr)
    np.testing.assert_array_equal(np.signbit(rtl[mpfr == 0]), np.signbit(mpfr[mpfr == 0]))


@pytest.mark.parametrize(
    "codes",
    [
        range(0x3BF0, 0x3C10),
        *(pytest.param(range(x, x + 0x4000), marks=pytest.mark.full) for x in range(0, 1 << 16, 0x4000)),
    ],
    ids=lambda codes: f"{codes[0]:04x}-{codes[-1]:04x}",
)
@pytest.mark.parametrize("name", ["fp16", "bf16"])
def test_every_pair(rng, name, codes):
    """With K = 1, a column of A's codes times a row of all codes takes each pair through a PE of a core once."""
    dtype, design, height = PRESETS[name].a.dtype, Design(name, 1, 32), 32
    row = np.arange(1 << 16, dtype=np.uint16).view(dtype)[None]
    # What c's word differs by from the product's: a few units, a few exponents, the adder's width, or anything.
    spans = rng.choice([2, 1 << 12, 3 << 23, 30 << 23, 30 << 23, 1 << 31], 2 * height << 16)
    offsets = (rng.integers(-spans, spans) + (rng.integers(0, 2, len(spans)) << 31)).astype(np.uint32)
    for start in codes[::height]:
        column = row[:, start : start + height].T
        with np.errstate(all="ignore"):
            products = column.astype(np.float32) * row.astype(np.float32)
        chosen = offsets[rng.integers(products.size) :][: products.size].reshape(products.shape)
        c = (products.view(np.uint32) + chosen).view(np.float32)
        run = macgrid.matmul(column, row, c, design=design)
        assert np.array_equal(
            run.d.view(np.uint32), macgrid.golden.matmul(column, row, c, arithmetic=name).view(np.uint32)
        )
