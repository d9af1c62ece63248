"""Files for a flow in standard cells: timing constraints, the RAMs to supply, and a start for OpenROAD."""

from collections.abc import Mapping

from .inventory import RamShape


def tape_out_files(
    top: str, sources: list[str], mhz: float, rams: Mapping[RamShape, int], prefix: str
) -> dict[str, str]:
    return {
        f"{top}.sdc": _constraints(top, mhz),
        f"{top}_rams.csv": _ram_list(rams, prefix),
        f"{top}_openroad.mk": _openroad(top, sources),
    }


def _constraints(top: str, mhz: float) -> str:
    return f"""\
# Timing constraints for {top}. It has one clock, its reset is synchronous, and there are no false or multicycle paths.
# Times are in the library's unit, here taken to be ns. For a library in ps, multiply the period by 1000.
set period {1000 / mhz:.6g}
create_clock -name clk -period $period [get_ports clk]

# The logic outside gets a fifth of the period on each side.
foreach port [all_inputs] {{
  if {{[get_full_name $port] ne "clk"}} {{
    set_input_delay [expr {{0.2 * $period}}] -clock clk $port
  }}
}}
set_output_delay [expr {{0.2 * $period}}] -clock clk [all_outputs]
"""


def _ram_list(rams: Mapping[RamShape, int], prefix: str) -> str:
    lines = ["module,words,width,strobes,instances"]
    for (depth, width, strobes), count in sorted(rams.items()):
        lines.append(f"{prefix}_{'strobed_ram' if strobes else 'ram'},{depth},{width},{strobes},{count}")
    return "\n".join(lines) + "\n"


def _openroad(top: str, sources: list[str]) -> str:
    return f"""\
# UNTRIED: this configuration has never been run in OpenROAD.
# In the folder flow/ of OpenROAD-flow-scripts: make DESIGN_CONFIG=PATH/{top}_openroad.mk
HERE := $(dir $(abspath $(lastword $(MAKEFILE_LIST))))

export DESIGN_NAME = {top}
export PLATFORM ?= sky130hd
export VERILOG_FILES = $(addprefix $(HERE),{" ".join(sources)})
export SDC_FILE = $(HERE){top}.sdc
export CORE_UTILIZATION = 40
export PLACE_DENSITY = 0.6

# As they are, the RAMs become flip-flops, and the flow refuses large ones. {top}_rams.csv lists them.
# Make their modules instantiate your macros, and name those in ADDITIONAL_LEFS and ADDITIONAL_LIBS.
"""
