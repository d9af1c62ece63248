"""What puts an accelerator or a chip into an SoC: a LiteX core, an IP-XACT package, and a device-tree fragment."""

from collections.abc import Mapping
from typing import NamedTuple

from macgrid.spec.axi import Axi
from macgrid.spec.registers import ADDRESS_BITS, Register

from ..text import render
from ..verilog.ports import Pin, masters_of


class Peripheral(NamedTuple):
    """A top module with the ports `s_axil` and `irq`, and AXI masters. Its `kind` is "accelerator" or "chip"."""

    kind: str
    description: str
    pins: Mapping[str, Pin]
    axi: Axi
    registers: Mapping[str, Register]
    map_version: tuple[int, int]
    sources: list[str]


def soc_files(peripheral: Peripheral, prefix: str) -> dict[str, str]:
    top = f"{prefix}_{peripheral.kind}"
    values = peripheral._asdict() | {
        "top": top,
        "masters": masters_of(peripheral.pins),
        "version": "{}.{}".format(*peripheral.map_version),
        "register_bytes": 1 << ADDRESS_BITS,
    }
    templates = {f"{prefix}_litex.py": "litex.py", "component.xml": "component.xml", f"{top}.dtsi": "fragment.dtsi"}
    return {name: render(__package__, template, prefix, **values) for name, template in templates.items()}
