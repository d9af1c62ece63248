"""From a design to a board's bitstream, and on to the board."""

import os
import pkgutil
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from amaranth.hdl import ClockDomain, Elaboratable, Module, Signal
from amaranth.lib import cdc, io, wiring

from macgrid.export.outputs import replacing
from macgrid.export.synthesis.tools import Report, find_tool, run_tool, work_folder
from macgrid.export.verilog.convert import convert
from macgrid.export.verilog.ports import instance_of, module_ports
from macgrid.spec.chip import Chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError, require_extra

from ..flow import Routed, check_before_synthesis, check_fit, placer_arguments, run_nextpnr, run_yosys
from .boards import Board
from .pll import Settings
from .protocol import DEFAULT_BAUD
from .system import System
from .uart import LEAST_DIVISOR

_SYSTEM = "macgrid_system"
_BAUD_TOLERANCE = 0.02
_NARROW_MISS = 0.9  # Seeds differ by about a tenth of the clock.
_BACK_ENDS = {  # Each nextpnr's arguments, the packer, and its arguments.
    "nextpnr-ecp5": ("--lpf top.lpf --textcfg top.config", "ecppack", "--compress top.config top.bit"),
    "nextpnr-ice40": ("--pcf top.pcf --asc top.asc", "icepack", "top.asc top.bit"),
}


class _Top(Elaboratable):
    """The system's Verilog on the board's pins, clocked by the PLL and in reset until that locks."""

    def __init__(self, board: Board, settings: Settings, system: System) -> None:
        self.system = system
        self.board = board
        self.settings = settings

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.domains.sync = ClockDomain(reset_less=True)
        locked = self.board.pll.add(m, platform.request(platform.default_clk, dir="-"), self.settings)
        uart = platform.request("uart", dir="-")
        reset = Signal()
        m.submodules.reset = cdc.FFSynchronizer(~locked, reset, init=1, stages=4)
        m.submodules.rx = rx = io.Buffer("i", uart.rx)
        m.submodules.tx = tx = io.Buffer("o", uart.tx)
        m.submodules.system = instance_of(_SYSTEM, module_ports(self.system), i_rst=reset)
        m.d.comb += self.system.rx.eq(rx.i)
        m.d.comb += tx.o.eq(self.system.tx)
        if self.system.description.chip is not None:
            _add_sdram_pads(m, platform.request("sdram", dir="-"), self.system.sdram)
        return m


def _add_sdram_pads(m: Module, ports: Any, pins: wiring.PureInterface) -> None:
    """All have DDR registers, so all have one latency, and the part's clock rises midway between their changes."""
    ras, cas, we = pins.command
    outputs = {"clk_en": pins.clock_enable, "cs": 1, "ras": ras, "cas": cas, "we": we}
    outputs |= {"ba": pins.bank, "a": pins.address, "dqm": pins.mask, "dq": pins.write_data}
    halves = {name: (value, value) for name, value in outputs.items()} | {"clk": (0, 1)}
    for name, (first, second) in halves.items():
        m.submodules[f"sdram_{name}"] = pad = io.DDRBuffer("io" if name == "dq" else "o", getattr(ports, name))
        m.d.comb += pad.o[0].eq(first)
        m.d.comb += pad.o[1].eq(second)
        if name == "dq":
            m.d.comb += pad.oe.eq(pins.drive)
            m.d.comb += pins.read_data.eq(pad.i)


def build_bitstream(
    design: Design | Chip,
    board: Board,
    out: Path,
    *,
    clock_mhz: float | None = None,
    baud: int = DEFAULT_BAUD,
    seeds: Sequence[int] = (1,),
    keep: Path | None = None,
    report: Report = lambda _: None,
) -> dict[str, Any]:
    """Write the bitstream to `out`, if the design fits and meets timing, and return its figures.

    If it narrowly misses timing, it is placed again with the next of the `seeds`.
    """
    device, description, (clock, settings) = board.device, board.holding(design, clock_mhz), board.clock(clock_mhz)
    board.check_baud(baud)
    divisor = _divisor(clock, baud)
    check_before_synthesis(design, device)
    assert device.family.nextpnr is not None
    constraints, packer, packing = _BACK_ENDS[device.family.nextpnr]
    for tool in ("yosys", device.family.nextpnr, packer):
        find_tool(tool)
    require_extra("a bitstream", "fpga", "amaranth_boards")
    platform = pkgutil.resolve_name(f"amaranth_boards.{board.platform}")()

    with work_folder(keep) as folder, replacing(out) as draft:
        report("writing Verilog")
        system = System(description, divisor)
        sources = convert(system, _SYSTEM, "macgrid")
        for name, text in sources.items():
            platform.add_file(name, text)
        platform.prepare(_Top(board, settings, system), "top").extract(folder)

        script = f"read_verilog {' '.join(sources)}\nread_rtlil top.il\n{device.family.script('top')}"
        used = run_yosys(f"{script}\nwrite_json netlist.json", device, folder, report)
        check_fit(used, device, design, at_least=True)
        arguments = ["--json", "netlist.json", "--freq", str(clock), *constraints.split()]
        runs = {}
        for seed in seeds:
            runs[seed] = _route([*arguments, "--seed", str(seed)], board, design, folder, report)
            if not _NARROW_MISS * clock <= runs[seed].fmax_mhz < clock:
                break
            report(f"seed {seed} reaches only {runs[seed].fmax_mhz:g} MHz")
        seed, routed = max(runs.items(), key=lambda run: run[1].fmax_mhz)
        _check_timing(routed, clock, board, baud)
        run_tool(packer, packing.split(), folder, "packing", report)
        shutil.copyfile(folder / "top.bit", draft)
    figures = {"board": board.name, "device": device.name, "clock_mhz": round(clock, 3), "baud": baud, "seed": seed}
    return figures | used | routed.used | {"fmax_mhz": routed.fmax_mhz, "critical_path": routed.critical_path}


def _nearest_divisor(clock_mhz: float, baud: int) -> int:
    return max(LEAST_DIVISOR, round(clock_mhz * 1e6 / baud))


def _makes(clock_mhz: float, baud: int) -> bool:
    return abs(clock_mhz * 1e6 / baud / _nearest_divisor(clock_mhz, baud) - 1) <= _BAUD_TOLERANCE


def _divisor(clock_mhz: float, baud: int) -> int:
    divisor = _nearest_divisor(clock_mhz, baud)
    if not _makes(clock_mhz, baud):
        raise MacgridError(
            f"a clock of {clock_mhz:g} MHz cannot make {baud:,} baud, as the nearest is "
            f"{clock_mhz * 1e6 / divisor:,.0f}; use a lower --baud, such as 115200"
        )
    return divisor


def _route(arguments: list[str], board: Board, design: Design | Chip, folder: Path, report: Report) -> Routed:
    """Packing can show that a design does not fit, though each of Yosys's counts did."""
    family = board.device.family
    try:
        return run_nextpnr([*arguments, *placer_arguments(design, board.device)], board.device, folder, report)
    except MacgridError:
        packed = dict(re.findall(r"(\w+): +(\d+)/", (folder / f"{family.nextpnr}.log").read_text()))
        used = {resource: int(packed.get(cell, 0)) for resource, cell in (family.placed or {}).items()}
        check_fit(used, board.device, design)
        raise


def _check_timing(routed: Routed, clock_mhz: float, board: Board, baud: int = DEFAULT_BAUD) -> None:
    if routed.fmax_mhz >= clock_mhz:
        return
    slower = [mhz for mhz, _ in board.pll.choices(board.oscillator_mhz) if mhz <= routed.fmax_mhz]
    slower = [mhz for mhz in slower if _makes(mhz, baud)]
    path = " -> ".join(step["name"] for step in routed.critical_path)
    raise MacgridError(
        f"the design misses {clock_mhz:g} MHz by {1000 / routed.fmax_mhz - 1000 / clock_mhz:.2f} ns, and reaches "
        f"{routed.fmax_mhz:g} MHz; use {f'--clock {max(slower):g}, ' if slower else ''}more --stages, a smaller "
        f"array or another --seed. The critical path is {path}"
    )


def find_loader() -> str:
    """OPENFPGALOADER overrides the search, as it does for amaranth-boards."""
    if (found := shutil.which(name := os.environ.get("OPENFPGALOADER") or "openFPGALoader")) is None:
        raise MacgridError(f"--program needs {name} on the PATH; install it, or leave --program out")
    return found


def load_bitstream(board: Board, path: Path) -> None:
    # The type is given, as openFPGALoader would go by the file's suffix.
    kind = "bit" if board.device.family.nextpnr == "nextpnr-ecp5" else "bin"
    command = [find_loader(), "--board", board.loader, "--file-type", kind, str(path.expanduser().absolute())]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = " ".join((done.stdout + done.stderr).splitlines()[-3:])
        raise MacgridError(f"{path} is written, but openFPGALoader could not load it: {cause}")
