"""The IEEE cell equals Z3's fused multiply-add, on every input."""

import pytest
import z3

from macgrid import Arithmetic, Design
from macgrid.rtl.pe import ieee, parts
from macgrid.spec.arithmetic import ROUNDINGS
from support import quick

from .fma import Comparison

full = pytest.mark.full


def cell(factors="e3m2-ieee", output="e3m2-ieee", rounding="nearest_even", stages=None):
    return Design(Arithmetic(factors, output=output, rounding=rounding), 1, 1, top="pe", stages=stages)


def prove(design, folder):
    fma = Comparison(design, folder)
    assert fma.mismatch() is None
    finite = z3.And([z3.Not(z3.Or(z3.fpIsInf(x), z3.fpIsNaN(x))) for x in (fma.a, fma.b, fma.c)])
    covers = {
        "subnormal": z3.fpIsSubnormal(fma.d),
        "cancellation": z3.And(z3.fpIsZero(fma.d), z3.fpIsNormal(fma.c)),
        "minus zero": fma.d == z3.fpMinusZero(fma.d.sort()),
        "infinity": z3.fpIsInf(fma.d),
        "invalid": z3.And(z3.fpIsNaN(fma.d), z3.fpIsInf(fma.a), z3.fpIsInf(fma.c), z3.fpIsNormal(fma.b)),
        "tie": z3.And(finite, z3.fpFMA(z3.RNE(), fma.a, fma.b, fma.c) != z3.fpFMA(z3.RNA(), fma.a, fma.b, fma.c)),
    }
    assert [name for name, condition in covers.items() if fma.example(condition) is None] == []


@pytest.mark.parametrize("rounding", quick(ROUNDINGS, [0, 1]))
def test_small_cell(tmp_path, rounding):
    prove(cell(rounding=rounding), tmp_path)


@full
@pytest.mark.parametrize(("rounding", "stages"), list(zip(ROUNDINGS, (1, 2, 3, 5, 16), strict=True)))
def test_wider_sum_at_other_depths(tmp_path, rounding, stages):
    prove(cell("e4m3-ieee", "e5m5", rounding, stages), tmp_path)


@full
def test_e5m2_preset(tmp_path):
    prove(Design("e5m2", 1, 1, top="pe"), tmp_path)


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        pytest.param(ieee._aligned, "Cat(sticky, aligned)", "Cat(0, aligned)", id="no sticky bit"),
        pytest.param(ieee._added, 'rounding == "down"', "True", id="cancels to minus zero", marks=full),
        pytest.param(
            parts._remainder_counts, "(sticky | significand[guard_index + 1])", "1", id="ties away", marks=full
        ),
    ],
)
def test_a_planted_fault_gives_a_mismatch(tmp_path, plant, function, right, wrong):
    plant(function, right, wrong)
    assert set(Comparison(cell(), tmp_path).mismatch()) == set("abcd")
