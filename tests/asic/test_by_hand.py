"""Timing and energy of a few gates, against sums on paper. conftest.py has the library's figures."""

import itertools

import numpy as np
import pytest

from macgrid.asic import activity
from macgrid.asic.liberty import boolean
from macgrid.asic.library import Library
from macgrid.asic.netlist import Netlist
from macgrid.asic.power import Meter
from macgrid.asic.timing import Timing
from macgrid.spec.errors import Misbehaviour

CLK, X, Q, NAND, INV = range(2, 7)


@pytest.fixture
def netlist(made_up):
    """A register q that takes NAND(x, q), and an inverter on that NAND. While x is 1, q toggles."""

    def cell(kind, **pins):
        return {"type": kind, "connections": {pin: [net] for pin, net in pins.items()}}

    ports = {"clk": ("input", CLK), "x": ("input", X), "y": ("output", INV)}
    module = {
        "ports": {name: {"direction": way, "bits": [net]} for name, (way, net) in ports.items()},
        "cells": {
            "q": cell("DFF", CK=CLK, D=NAND, Q=Q),
            "g": cell("NAND", A=X, B=Q, Y=NAND),
            "i": cell("INV", A=NAND, Y=INV),
        },
    }
    return Netlist.of(module, {}, Library({"made_up.lib": made_up["text"]}))


def test_the_critical_path(netlist):
    # q drives 1 fF, and so rises at 12 ps with a transition of 5. The NAND drives 2 fF, and falls 20 + 5 + 4 later.
    # Its transition is 6, and the inverter rises 10 + 6 after it, at 57. The other way is 22 + 19 + 26 = 67.
    period, path = Timing(netlist).critical_path()
    assert period == pytest.approx(0.067)
    assert [(step.cell, round(1000 * step.ns)) for step in path] == [("DFF", 22), ("NAND", 41), ("INV", 67)]


def test_the_energy(netlist):
    meter = Meter(netlist, Timing(netlist).transitions, 2, period=10)
    xs, ys = [1, 1, 1, 0, 0], [0, 1, 0, 0, 0]  # q is 0 1 0 1 1, and the NAND is 1 0 1 1 1.
    activity.run(netlist, activity.Stimulus([{"x": x} for x in xs], [{"y": y} for y in ys], (1, 1, 1)), meter)
    femtojoules = {kind: 1000 * each for kind, each in meter.picojoules.items()}
    # ½CV² is 2 fJ for each fF. q changes 3 times with 1 fF, the NAND twice with 2 fF, and the inverter drives nothing.
    np.testing.assert_allclose(femtojoules["switching"], [6, 8, 0])
    # q rises twice at 2 and falls once at 2, and its D falls at 0.25 and rises at 0.5.
    # The NAND takes 2 + 3, the inverter 1 + 2.
    np.testing.assert_allclose(femtojoules["internal"], [6.75, 5, 3])
    # In each of 4 cycles, the clock's pin takes 3 + 4 inside, and CV² = 4.
    np.testing.assert_allclose(femtojoules["clock"], [44, 0, 0])
    np.testing.assert_allclose(femtojoules["leakage"], [40, 40, 40])  # 1 µW for 40 ns.


def test_a_netlist_with_other_results_is_refused(netlist):
    with pytest.raises(Misbehaviour, match="in cycle 1, the mapped netlist has 0x1 on y"):
        activity.run(netlist, activity.Stimulus([{"x": 1}] * 2, [{"y": 0}] * 2, (1, 1, 1)), None)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("A+B C", lambda a, b, c: a or (b and c)),
        ("(!A&B) | (C)", lambda a, b, c: (not a and b) or c),
        ("A*B^C", lambda a, b, c: a and b != c),
        ("(A B)' !C", lambda a, b, c: not (a and b) and not c),
    ],
)
def test_libertys_operators(text, function):
    for values in itertools.product((np.False_, np.True_), repeat=3):
        assert boolean(text)(dict(zip("ABC", values, strict=True))) == function(*values)
