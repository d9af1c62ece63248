"""Compiles a user's module with Icarus, which has X and Z and keeps delays."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

import jinja2

from macgrid.spec.errors import MacgridError

from .compiler import Compiler
from .module import Module
from .pins import Port
from .sources import Sources
from .wiring import Wiring, port_starts

_TOP, _PROGRAM = "macgrid_top", "unit.vvp"
_VERILOG: tuple[str, ...] = ("-g2005", "-gno-xtypes")
_SYSTEM_VERILOG: tuple[str, ...] = ("-g2012",)
_ADVICE = "Icarus knows only a part of SystemVerilog. If other tools accept this source, try --backend verilator."


class Icarus(Compiler):
    name = "Icarus"

    def __init__(self, module: Module, sources: Sources, folder: Path) -> None:
        for program in ("iverilog", "vvp"):
            if shutil.which(program) is None:
                raise MacgridError(
                    f"this check needs `{program}` on the PATH; install Icarus Verilog, or use --backend verilator"
                )
        super().__init__(module, sources, folder)
        (folder / "options").write_text("+timescale+1ns/1ps\n+libext+.v+.sv\n")  # For files that have no time scale.
        # Plain Verilog goes first: it may use SystemVerilog's keywords as names, and it starts up differently.
        languages = [_SYSTEM_VERILOG] if sources.is_system_verilog else [_VERILOG, _SYSTEM_VERILOG]
        self._language = self._compile(f"module {_TOP};\n{module.instance({})}\nendmodule\n", languages)
        program = (folder / _PROGRAM).read_text("utf-8", "replace")
        self.ports = _ports(program)
        # The period is so long that the module's own delays end within it.
        coarsest = max(map(int, re.findall(r"^ \.timescale (-?\d+) ", program, re.MULTILINE)), default=-9)
        self.period = 10 ** max(3, min(coarsest, -2) + 12)

    def build(self, wiring: Wiring, *, waves: bool) -> list[str]:
        connections = _slices("inputs", wiring.driven) | _slices("outputs", wiring.watched)
        if wiring.clock:
            connections[wiring.clock] = "clock"
        template = jinja2.Template(files(__package__).joinpath("harness.v.jinja").read_text())
        top = template.render(
            instance=self.module.instance(connections),
            input_bits=sum(wiring.driven.values()),
            output_bits=sum(wiring.watched.values()),
            tenth=self.period // 10,
        )
        self._compile(top, [self._language])
        return ["vvp", "-n", str(self.folder / _PROGRAM), "-vcd" if waves else "-none"]

    def _compile(self, top: str, languages: list[tuple[str, ...]]) -> tuple[str, ...]:
        """In the first of these languages that works, which it returns."""
        (self.folder / "top.v").write_text(top)
        failures = []
        for language in languages:
            command = ["iverilog", *language, "-s", _TOP, "-o", _PROGRAM, "-f", "options", *self._search_flags()]
            status, log = self._run([*command, *self._files("-l"), "top.v"])
            if unknown := re.search(rf"parameter `?(\S+?)`? not found in `?{_TOP}\.unit`?\.$", log, re.MULTILINE):
                raise self._no_such_parameter(unknown[1])
            if not status and "Include file" not in log:  # Icarus 11 carries on without the rest of such a file.
                return language
            failures.append(log)
        raise self._compile_error(max(failures, key=_progress))

    def _compile_error(self, log: str) -> MacgridError:
        lacks_include = "Include file" in log
        if re.search(r"^top\.v:\d+: error: Unknown module type", log, re.MULTILINE) and not lacks_include:
            return self._no_such_module()
        log = re.sub(r"\Atop\.v:\d+: syntax error", "syntax error after the last line; is an endmodule missing?", log)
        lines = [line for line in log.splitlines() if not re.search(f'[ "]{_TOP}["\']', line)]
        lacks_module = "Unknown module type" in log
        advice = "" if "already been declared" in log or "already declared" in log else _ADVICE
        return self._failure(lines, lacks_include=lacks_include, lacks_module=lacks_module, advice=advice)


def _slices(vector: str, widths: dict[str, int]) -> dict[str, str]:
    return {port: f"{vector}[{start} +: {widths[port]}]" for port, start in port_starts(widths).items()}


def _progress(log: str) -> tuple[bool, int]:
    """How far a failed compile got. The language that got further is the likelier one."""
    line = re.search(r":(\d+):", log)
    return "syntax error" not in log, int(line[1]) if line else 0


def _ports(program: str) -> dict[str, Port]:
    """Icarus lists them under each instance. Ours comes straight after the top."""
    scopes = re.split(r"^(?=S_\w+ \.scope )", program, flags=re.MULTILINE)
    scope = next(each for each in scopes if re.match(r'S_\w+ \.scope module, "unit" ', each))
    found = re.findall(r'\.port_info \d+ /(\w+) (\d+) "(.*)";', scope)
    return {name: Port(direction.lower(), int(width)) for direction, width, name in found}
