"""A design as files for other tools: Verilog-2005, a C driver, and project files."""

import re

from macgrid.rtl.tops import build
from macgrid.spec.design import Design, describe
from macgrid.spec.errors import MacgridError

from .projects import fusesoc_core, vivado_script
from .software.header import header
from .software.page import page
from .verilog.convert import convert


def export(design: Design, prefix: str = "macgrid") -> dict[str, str]:
    """The design's files by name. The top module is `PREFIX_TOP`, and all others start with PREFIX.

    With them comes a script for Vivado. An accelerator also has a C driver, a page of its registers and a FuseSoC core.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", prefix):
        raise MacgridError(f"the prefix {prefix!r} is no Verilog name; use up to 64 letters, digits and underscores")
    top = f"{prefix}_{design.top}"
    verilog = convert(build(design.hardware), top, prefix, reset=design.traits.has_reset)
    verilog[f"{top}.v"] = f"// Written by macgrid: {describe(design)!a}.\n" + verilog[f"{top}.v"]
    files = dict(verilog)
    if design.traits.has_memory:
        accelerator = design.accelerator
        software = {f"{prefix}.h": header(accelerator, prefix), f"{prefix}_registers.md": page(accelerator, prefix)}
        files |= software
        files[f"{prefix}.core"] = fusesoc_core(top, verilog, software)
    files[f"{top}_vivado.tcl"] = vivado_script(top, list(verilog))
    return files
