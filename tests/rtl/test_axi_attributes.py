"""What the manual tells an integrator about the master's address channels."""

import re

import numpy as np
import pytest
from amaranth.lib.wiring import In

from macgrid import Design
from macgrid.export.software.page import page
from macgrid.export.verilog.ports import flat_ports
from macgrid.rtl.accelerator.addresses import Bursts
from macgrid.rtl.tops import build
from macgrid.sim.bench.base import blank
from macgrid.spec.axi import Axi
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
