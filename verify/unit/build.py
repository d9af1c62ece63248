"""Compiles a user's unit with Icarus, inside a top module whose signals are named after the roles."""

import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from macgrid.sim.backends.base import build_environment
from macgrid.spec.errors import MacgridError

from .instance import Unit, string
from .interface import INPUTS
from .ports import Port, check_ports
from .process import running
from .sources import Copies, Sources

TOP, PROGRAM, WAVES = "macgrid_top", "unit.vvp", "waves.vcd"
_VERILOG, _SYSTEM_VERILOG = ("-g2005", "-gno-xtypes"), ("-g2012",)
_COMPILE_SECONDS, _LINES_SHOWN = 300, 15


@dataclass(frozen=True)
class Build:
    """`period` is in ns, and so long that the unit's own delays end within it."""

    unit: Unit
    copies: Copies
    period: int


def build(unit: Unit, sources: Sources, folder: Path, *, waves: Path | None) -> Build:
    """Leaves `PROGRAM` in the folder. It will record to any `waves`."""
    copies = Copies(sources, folder)
    (folder / "defines.v").write_text("".join(f"`define {x} {y}\n" for x, y in sources.defines.items()), "utf-8")
    (folder / "options").write_text("+timescale+1ns/1ps\n")  # For files that have none.

    def compile_in(languages: list[tuple[str, ...]], top: str) -> tuple[str, ...]:
        (folder / "top.v").write_text(f"module {TOP};\n{top}\nendmodule\n")
        failures = []
        for language in languages:
            status, log = _iverilog(language, copies, folder)
            if unknown := re.search(rf"parameter `?(\S+?)`? not found in `?{TOP}\.unit`?\.$", log, re.MULTILINE):
                raise MacgridError(f"{unit.module} has no parameter {unknown[1]!r} that can be set")
            if not status:
                return language
            failures.append(log)
        raise _compile_error(max(failures, key=_progress), unit.module, copies)

    # Plain Verilog goes first: it may use SystemVerilog's keywords as names, and it starts up differently.
    languages: list[tuple[str, ...]] = [_SYSTEM_VERILOG] if sources.is_system_verilog else [_VERILOG, _SYSTEM_VERILOG]
    language = compile_in(languages, unit.instance(connected=False))
    program = (folder / PROGRAM).read_text("utf-8", "replace")
    unit = _with_clock_as_found(unit, ports := _ports(program))
    check_ports(unit, ports)

    lines = [
        f"  {'reg' if role in INPUTS else 'wire'} [{unit.interface.width(role) - 1}:0] {role};"
        for role in unit.interface.ports
    ]
    recorder = "" if waves is None else f"  initial begin $dumpfile({string(str(waves))}); $dumpvars(0, {TOP}); end"
    # Icarus would drop a signal that nothing reads or writes.
    keeper = f"  initial if (0 === $time + 1) $display({', '.join(unit.interface.ports)});"
    compile_in([language], "\n".join([*lines, unit.instance(), keeper, recorder]))
    coarsest = max(map(int, re.findall(r"^ \.timescale (-?\d+) ", program, re.MULTILINE)), default=-9)
    return Build(unit, copies, 10 ** max(3, min(coarsest, -2) + 12))


def _iverilog(language: tuple[str, ...], copies: Copies, folder: Path) -> tuple[int, str]:
    search = [f"-I{path.resolve()}" for path in copies.search]  # For a name that a macro makes.
    command = ["iverilog", *language, "-s", TOP, "-o", PROGRAM, "-f", "options", *search]
    command += ["defines.v", *copies.files, "top.v"]
    with running(command, folder / "build.log", cwd=folder, env=build_environment()) as process:
        try:
            status = process.wait(_COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise MacgridError(f"Icarus was still compiling after {_COMPILE_SECONDS} s; look for a loop") from None
    log = (folder / "build.log").read_text("utf-8", "replace")
    return status or "Include file" in log, log  # Icarus 11 carries on without the rest of such a file.


def _progress(log: str) -> tuple[bool, int]:
    """How far a failed compile got. The language that got further is the likelier one."""
    line = re.search(r":(\d+):", log)
    return "syntax error" not in log, int(line[1]) if line else 0


def _compile_error(log: str, module: str, copies: Copies) -> MacgridError:
    if re.search(r"^top\.v:\d+: error: Unknown module type", log, re.MULTILINE) and "Include file" not in log:
        known = f"they define {', '.join(copies.modules[:20])}" if copies.modules else "they define none"
        return MacgridError(f"the files have no module {module!r}; {known}. Name yours with --module")
    log = re.sub(r"\Atop\.v:\d+: syntax error", "syntax error after the last line; is an endmodule missing?", log)
    lines = [line for line in copies.with_original_names(log).splitlines() if not re.search(f'[ "]{TOP}["\']', line)]
    shown = "\n".join(lines[:_LINES_SHOWN])
    if len(lines) > _LINES_SHOWN:
        shown += f"\n(and {len(lines) - _LINES_SHOWN:,} more lines)"
    mend = "\nGive its folder with --include." * ("Include file" in log)
    mend += "\nList the files of those modules too." * ("Unknown module type" in log)
    return MacgridError(f"Icarus could not compile the unit:\n{shown}{mend}")


def _ports(program: str) -> dict[str, Port]:
    """Icarus lists them under each instance. Ours comes straight after the top."""
    scopes = re.split(r"^(?=S_\w+ \.scope )", program, flags=re.MULTILINE)
    scope = next(each for each in scopes if re.match(r'S_\w+ \.scope module, "unit" ', each))
    found = re.findall(r'\.port_info \d+ /(\w+) (\d+) "(.*)";', scope)
    return {name: Port(direction.lower(), int(width)) for direction, width, name in found}


def _with_clock_as_found(unit: Unit, ports: dict[str, Port]) -> Unit:
    """A combinational unit may have the default clock port or not."""
    if unit.interface.clk is None and "clk" in ports.keys() - unit.ties.keys() - set(unit.interface.ports.values()):
        return replace(unit, interface=replace(unit.interface, clk="clk"))
    return unit
