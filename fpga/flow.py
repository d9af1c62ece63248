"""The steps that measuring a design and building a bitstream share, and how their reports are read."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from macgrid.export.synthesis.tools import Report, run_tool
from macgrid.spec.chip import Chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError

from .devices import ECP5, RESOURCES, Device

_MENDS = {
    "luts": "use a smaller array or a narrower arithmetic",
    "ffs": "use a smaller array, or fewer stages",
    "dsps": "use a smaller array",
    "brams": "use fewer columns, or a smaller --scratchpad or --accumulator-depth",
}


@dataclass(frozen=True)
class Routed:
    """What nextpnr used, the slowest clock, and the names along the critical path with their arrival in ns."""

    used: dict[str, int]
    fmax_mhz: float
    critical_path: list[dict[str, Any]]


def design_of(whole: Design | Chip) -> Design:
    return whole.design if isinstance(whole, Chip) else whole


def check_fit(used: Mapping[str, int], device: Device, design: Design | Chip, *, at_least: bool = False) -> None:
    """Fail with each resource that the device has too little of, and what to shrink."""
    faults = []
    for resource, count in used.items():
        if count > (capacity := device.capacity.get(resource, count)):
            faults.append(
                f"it needs {'at least ' * at_least}{count:,} {RESOURCES[resource]} and there are {capacity:,}, "
                f"{count - capacity:,} too few; {_mend(resource, design)}"
            )
    if faults:
        noun = "chip" if isinstance(design, Chip) else "design"
        raise MacgridError(f"the {noun} does not fit {device.name}: {'. And '.join(faults)}")


def _mend(resource: str, design: Design | Chip) -> str:
    if isinstance(design, Chip):
        mend = "use a smaller --sram" if resource == "brams" else f"{_MENDS[resource]}, or fewer --vector-lanes"
        return f"{mend}, or fewer --cores" if design.cores > 1 else mend
    if design.traits.has_memory and design.epilogue and resource != "brams":
        return f"{_MENDS[resource]}, or --no-epilogue"
    return _MENDS[resource]


def check_before_synthesis(whole: Design | Chip, device: Device, *, dsps: bool = True) -> None:
    """Refuse at once what surely cannot fit.

    A PE has a register and an adder for its sum, ten times the logic for a float, and a DSP for a wide multiplier.
    """
    design = design_of(whole)
    multipliers = design.hardware.multipliers
    pes, least = multipliers // design.pe_spec.lanes, {}
    if design.pe is None:
        least["ffs"] = pes * design.pe_spec.sum_bits
        if device.family.nextpnr:  # Xilinx's DSPs can hold the adders too.
            least["luts"] = pes * max(mode.output.bits * (1 if mode.is_integer else 10) for mode in design.modes)
    if dsps and design.pe is None and any(min(x.a.fraction_bits, x.b.fraction_bits) >= 7 for x in design.modes):
        least["dsps"] = multipliers
    if isinstance(whole, Chip):
        least["brams"] = whole.sram // device.family.bram_bytes
        least = {resource: count * whole.cores for resource, count in least.items()}
    check_fit(least, device, whole, at_least=True)


def run_yosys(script: str, device: Device, folder: Path, report: Report, *, afterwards: str = "") -> dict[str, int]:
    """Run a script that synthesises a design, and count the resources that it takes."""
    (folder / "flow.ys").write_text(f"{script}\ntee -q -o cells.json stat -json\n{afterwards}\n")
    run_tool("yosys", ["-q", "flow.ys"], folder, "synthesising", report)
    return device.family.area(json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"])


def placer_arguments(design: Design | Chip, device: Device) -> list[str]:
    """The default placer scatters a chip's units among its block RAMs and DSPs, which costs a third of the clock."""
    return ["--placer", "static"] * (isinstance(design, Chip) and device.family is ECP5)


def run_nextpnr(arguments: Sequence[str], device: Device, folder: Path, report: Report) -> Routed:
    """Place and route. Missing the requested clock is no failure here: the caller compares."""
    family = device.family
    assert family.nextpnr is not None and family.placed is not None
    common = [*device.part.split(), "--timing-allow-fail", "--report", "routed.json"]
    run_tool(family.nextpnr, [*common, *arguments], folder, "placing", report)
    routed = json.loads((folder / "routed.json").read_text())
    used = {resource: routed["utilization"][cell]["used"] for resource, cell in family.placed.items()}
    clock, timing = min(routed["fmax"].items(), key=lambda item: item[1]["achieved"])
    path = next(x["path"] for x in routed["critical_paths"] if x["from"] == x["to"] == f"posedge {clock}")
    return Routed(used, round(timing["achieved"], 1), _named(path))


def _named(path: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The path by the source's names. Yosys names a cell or a net after a signal, and then appends cell types."""
    steps: list[dict[str, Any]] = []
    arrival = 0.0
    for segment in path:
        arrival += segment["delay"]
        name = segment.get("net") or segment["to"]["cell"]
        name = re.sub(r"(_(TRELLIS|LUT4|CCU2C|PFUMX|L6MUX|MULT18|DP16KD|SB_)|\$|\[\d+\]$).*", "", name).removeprefix(
            "dut."
        )
        if steps and name in ("", steps[-1]["name"]):
            name = steps.pop()["name"]
        steps.append({"name": name, "ns": round(arrival, 2)})
    return steps
