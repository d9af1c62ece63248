"""A design as files for other tools: Verilog-2005, a C driver, and project files."""

import re

from macgrid.rtl.tops import build
from macgrid.spec.design import Design, describe
from macgrid.spec.errors import MacgridError

from .projects import fusesoc_core, lint_waivers, vivado_script
from .software.header import header
from .software.page import page
from .verilog.convert import convert


def export(design: Design, prefix: str = "macgrid", *, initial_values: bool = True) -> dict[str, str]:
    """The design's files by name. The top module is `PREFIX_TOP`, and all others start with PREFIX.

    With them come a script for Vivado and waivers for Verilator's lint. An accelerator also has a C driver, a page of
    its registers and a FuseSoC core. Without `initial_values`, registers are undefined until a reset or a write.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", prefix):
        raise MacgridError(f"the prefix {prefix!r} is no Verilog name; use up to 64 letters, digits and underscores")
    top = f"{prefix}_{design.top}"
    verilog = convert(build(design.hardware), top, prefix, reset=design.traits.has_reset, initial_values=initial_values)
    verilog[f"{top}.v"] = f"// Written by macgrid: {describe(design)!a}.\n" + verilog[f"{top}.v"]
    files = dict(verilog)
    if design.traits.has_memory:
        accelerator = design.accelerator
        software = {f"{prefix}.h": header(accelerator, prefix), f"{prefix}_registers.md": page(accelerator, prefix)}
        files |= software
        files[f"{prefix}.core"] = fusesoc_core(top, verilog, software)
    files[f"{top}_vivado.tcl"] = vivado_script(top, list(verilog))
    files[f"{top}.vlt"] = lint_waivers(top)
    return files
