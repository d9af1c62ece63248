"""A design as files for other tools: Verilog-2005, a C driver, and project files."""

import re

from macgrid.rtl.tops import build
from macgrid.spec import chip_registers, registers
from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.chip import Chip
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.design import Design, Hardware, describe
from macgrid.spec.errors import MacgridError

from .projects import fusesoc_core, lint_waivers, vivado_script
from .software.chip_page import chip_page
from .software.header import chip_header, header
from .software.page import page
from .verilog.convert import convert


def export(design: Design | Chip, prefix: str = "macgrid", *, initial_values: bool = True) -> dict[str, str]:
    """The design's files by name. The top module is `PREFIX_TOP`, and all others start with PREFIX.

    With them come a script for Vivado and waivers for Verilator's lint. An accelerator or a chip also has a C driver,
    a page of its registers and a FuseSoC core. Without `initial_values`, registers are undefined until a reset or a
    write.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", prefix):
        raise MacgridError(f"the prefix {prefix!r} is no Verilog name; use up to 64 letters, digits and underscores")
    hardware, top = design.hardware, top_module(design, prefix)
    has_reset = isinstance(design, Chip) or design.traits.has_reset
    verilog = convert(build(hardware), top, prefix, reset=has_reset, initial_values=initial_values)
    description = str(design) if isinstance(design, Chip) else describe(design)
    verilog[f"{top}.v"] = f"// Written by macgrid: {description!a}.\n" + verilog[f"{top}.v"]
    files = dict(verilog)
    if software := _software(hardware, prefix):
        files |= software
        version = chip_registers.MAP_VERSION if isinstance(design, Chip) else registers.MAP_VERSION
        files[f"{prefix}.core"] = fusesoc_core(top, version, verilog, software)
    files[f"{top}_vivado.tcl"] = vivado_script(top, list(verilog))
    files[f"{top}.vlt"] = lint_waivers(top)
    return files


def top_module(design: Design | Chip, prefix: str) -> str:
    return f"{prefix}_{'chip' if isinstance(design, Chip) else design.top}"


def _software(hardware: Hardware | ChipSpec, prefix: str) -> dict[str, str]:
    if isinstance(hardware, ChipSpec):
        return {f"{prefix}.h": chip_header(hardware, prefix), f"{prefix}_commands.md": chip_page(hardware, prefix)}
    if isinstance(hardware, AcceleratorSpec):
        return {f"{prefix}.h": header(hardware, prefix), f"{prefix}_registers.md": page(hardware, prefix)}
    return {}
