"""The area and the clock of a design on an FPGA."""

import json
from pathlib import Path
from typing import Any

from macgrid.export.verilog.convert import convert
from macgrid.rtl.tops import build
from macgrid.sim.cache import Entry
from macgrid.spec.design import Design

from .devices import Device
from .flow import check_before_synthesis, check_fit, run_nextpnr, run_yosys
from .harness import Harness
from .tools import Report, identity, work_folder

_TOP = "macgrid_harness"
_TARGET_MHZ = 200  # Out of reach, so that nextpnr does its best.
_CACHE_VERSION = 1


def synthesize(
    design: Design,
    device: Device,
    *,
    dsps: bool = True,
    seed: int = 1,
    keep: Path | None = None,
    report: Report = lambda _: None,
) -> dict[str, Any]:
    """Synthesise, place and route the design with a register on every port. `keep` is a folder to work in.

    The figures are cached under everything that goes into the tools, unless their files are to be kept.
    """
    family = device.family
    check_before_synthesis(design, device, dsps=dsps)
    tools = [identity(tool) for tool in ("yosys", family.nextpnr) if tool]
    report("writing Verilog")
    sources = convert(Harness(build(design.hardware), design.top, serial=not family.out_of_context), _TOP, "macgrid")
    script = f"read_verilog {' '.join(sources)}\n{family.script(_TOP, dsps=dsps)}\nwrite_json netlist.json"
    arguments = ["--json", "netlist.json", "--freq", str(_TARGET_MHZ), "--seed", str(seed)]
    arguments += ["--out-of-context"] * family.out_of_context

    key = json.dumps([_CACHE_VERSION, tools, sources, script, device.part, arguments])
    entry = Entry("synth", key)
    if cached := not keep and entry.read():
        figures = json.loads(cached)
    else:
        with work_folder(keep) as folder:
            for name, text in sources.items():
                (folder / name).write_text(text)
            used = run_yosys(script, device, folder, report)
            check_fit(used, device, design, at_least=True)
            figures = used | {"fmax_mhz": None, "critical_path": []}
            if family.nextpnr:
                routed = run_nextpnr(arguments, device, folder, report)
                figures |= routed.used | {"fmax_mhz": routed.fmax_mhz, "critical_path": routed.critical_path}
        entry.write(json.dumps(figures).encode())

    multipliers, clock = design.hardware.multipliers, figures["fmax_mhz"]
    derived = {"latency": design.hardware.latency, "routed": clock is not None}
    derived |= {"peak_gops": clock and round(2 * multipliers * clock / 1000, 2), "cached": bool(cached)}
    return {"device": device.name, **figures, **derived}
