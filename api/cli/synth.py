"""`macgrid synth`: the area and the clock of a design on an FPGA."""

from pathlib import Path
from typing import Annotated

from typer import Option

from macgrid.fpga.devices import DEVICES, RESOURCES, find_device
from macgrid.fpga.synth import synthesize
from macgrid.spec.design import Design, describe
from macgrid.spec.errors import whole_number

from .options import Json, PlacerSeed, takes_design
from .output import design_fields, print_json, print_table, progress_bar


@takes_design
def synth(
    design: Design,
    device: Annotated[str, Option(metavar="|".join(DEVICES), help="The FPGA.")] = "ecp5-85f",
    dsps: Annotated[bool, Option("--dsps/--no-dsps", help="Whether multipliers may use DSP blocks.")] = True,
    seed: PlacerSeed = 1,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Run afresh, and keep the tools' files here.")] = None,
    json: Json = False,
) -> None:
    """Synthesise, place and route the design, with a register on every port."""
    target, seed = find_device(device), whole_number("--seed", seed, 1, 2**31 - 1)
    with progress_bar() as show:
        figures = synthesize(
            design, target, dsps=dsps, seed=seed, keep=keep, report=lambda activity: show(activity, None)
        )
    if json:
        print_json(design_fields(design) | figures)
        return
    lines = [["design", describe(design)], ["device", target.name + " (from the cache)" * figures["cached"]]]
    for resource, label in RESOURCES.items():
        share = f" ({figures[resource] / target.capacity[resource]:.0%})" if target.capacity else ""
        lines.append([label, f"{figures[resource]:,}{share}"])
    lines.append(["latency", f"{figures['latency']} cycles" + " through the core" * (design.traits.has_memory)])
    if figures["routed"]:
        lines += [["clock", f"{figures['fmax_mhz']} MHz, routed"], ["peak", f"{figures['peak_gops']} GOP/s"]]
        steps = enumerate(figures["critical_path"])
        lines += [["" if index else "critical path", f"{step['ns']:5.2f} ns  {step['name']}"] for index, step in steps]
    else:
        lines.append(["clock", "not routed: these are Yosys's counts alone"])
    print_table(lines)
