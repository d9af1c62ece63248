"""What the manual tells an integrator about the master's address channels."""

import re

import numpy as np
import pytest
from amaranth.lib.wiring import In

from macgrid import Design, MacgridError, matmul
from macgrid.export.software.page import page
from macgrid.export.verilog.ports import flat_ports
from macgrid.rtl.accelerator.addresses import Bursts
from macgrid.rtl.tops import build
from macgrid.sim.bench.base import blank
from macgrid.spec.axi import Axi
from macgrid.verify.regression import Regression
from support import ROOT, trace

MANUAL = (ROOT / "docs/accelerator.md").read_text(encoding="utf-8")


def documented(signal):
    return int(re.search(rf"\| `Ax{signal}` \| `(0b[01]+)` \|", MANUAL)[1], 2)


def test_the_attributes_are_the_manuals():
    accelerator = build(Design("int8", 1, 1, top="accelerator").hardware)
    idle = {name: blank(2, len(value)) for name, flow, value in flat_ports(accelerator) if flow == In}
    ports = trace(accelerator, idle, 2)
    for channel in ("m_axi_ar", "m_axi_aw"):
        assert ports[f"{channel}prot"][-1] == documented("PROT") == 0
        assert ports[f"{channel}cache"][-1] == documented("CACHE") == 0b0011
        assert ports[f"{channel}burst"][-1] == documented("BURST")
        assert ports[f"{channel}id"][-1] == ports[f"{channel}lock"][-1] == 0


def test_the_options_reach_the_ports_and_the_exported_page():
    spec = Design("int8", 1, 1, top="accelerator", address_bits=40, axcache=0b1110, axprot=0b010).hardware
    accelerator = build(spec)
    idle = {name: blank(2, len(value)) for name, flow, value in flat_ports(accelerator) if flow == In}
    ports = trace(accelerator, idle, 2)
    assert [ports[f"m_axi_{name}"][-1] for name in ("arprot", "awprot", "arcache", "awcache")] == [2, 2, 14, 14]
    assert len(accelerator.m_axi.araddr) == len(accelerator.m_axi.awaddr) == 40
    assert "40 address bits. `AxPROT` is `0b010`, and `AxCACHE` is `0b1110`" in page(spec)


@pytest.mark.parametrize(("address_bits", "longest_burst"), [(16, 2), pytest.param(49, 16, marks=pytest.mark.full)])
def test_the_regression_knows_the_options(address_bits, longest_burst):
    options = {"address_bits": address_bits, "longest_burst": longest_burst, "epilogue_lanes": 1}
    summary = Regression(Design("int8", 2, 2, top="accelerator", **options)).run(range(25), jobs=1)
    assert (len(summary.results), summary.failures) == (25, [])


def test_the_bench_sees_a_burst_that_is_too_long(monkeypatch):
    monkeypatch.setattr(Axi, "burst_beats", lambda *_: 8)
    design = Design("int8", 1, 1, top="accelerator", longest_burst=4, epilogue=False)
    with pytest.raises(MacgridError, match="longer than `longest_burst`"):
        matmul(np.ones((1, 32), int), np.ones((32, 1), int), design=design, backend="amaranth")


@pytest.mark.parametrize(("bus_bytes", "beats"), [(4, 256), (16, 256), (128, 32)])
def test_bursts_are_too_long_for_axi3(bus_bytes, beats):
    cycles = 4
    values = {"i_valid": 1, "i_address": 0, "i_size": 8192, "hold": 0, "bus_arready": 1}
    inputs = {name: np.full((cycles, 1), value, np.uint64) for name, value in values.items()}
    assert trace(Bursts("ar", bus_bytes, 8192, Axi(32)), inputs, cycles)["bus_arlen"].max() == beats - 1


@pytest.mark.parametrize("text", [MANUAL, page()], ids=["manual", "exported"])
def test_the_pages_warn_of_what_follows(text):
    for words in ("`AxPROT`", "`0b0011`", "can come before D is in memory", "AXI3"):
        assert words in text
