"""Compiles a user's module with Verilator, which takes most of SystemVerilog but has no X and ignores delays."""

import itertools
import json
import math
import re
import shutil
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from macgrid.sim.backends.verilator import PROGRAMS, make_command
from macgrid.spec.errors import MacgridError

from .compiler import Compiler
from .module import Module
from .pins import Port
from .sources import Sources
from .wiring import Wiring

_PREFIX = "Vmacgrid"
_COMPILE = ("--cc", "--exe", "harness.cpp", "-o", "unit")
_FLAGS = (
    f"--Mdir . --prefix {_PREFIX} --no-MMD --unroll-count 2048 "
    "--no-timing --timescale-override 1ns/1ps "
    "--x-assign unique --x-initial unique "  # What would be X gets random bits.
    "-Wno-fatal -Wno-lint -Wno-style "
    "-Wno-ENUMVALUE "  # Parameters are given as numbers.
    "-Wno-BLKANDNBLK"  # Older versions refuse an array of stages whose first is a wire.
).split()
_PLAIN_VERILOG = "+1364-2005ext+v"
_DIRECTIONS = {"IN": "input", "OUT": "output", "INOUT": "inout"}
# The two ways in which the model's header declares a port. The second has no direction.
_MACRO = re.compile(r"VL_(INOUT|IN|OUT)(?:8|16|64|W)?\(\(?&(\w+)\)?((?:\[\d+\])*),(-?\d+),(-?\d+)")
_UNPACKED = re.compile(r"VlUnpacked<.*/\*(-?\d+):(-?\d+)\*/((?:, \d+>)+) &(\w+);")


class _Member(NamedTuple):
    """A port in C++. An unpacked array has a `shape`, and its elements count as one port with the first lowest."""

    name: str
    direction: str
    bits: int
    shape: list[int]

    def elements(self) -> list[str]:
        indices = itertools.product(*map(range, self.shape))
        return [self.name + "".join(f"[{at}]" for at in index) for index in indices]


class Verilator(Compiler):
    name = "Verilator"

    def __init__(self, module: Module, sources: Sources, folder: Path) -> None:
        for program, package in PROGRAMS.items():
            if shutil.which(program) is None:
                raise MacgridError(f"--backend verilator needs `{program}` on the PATH; install {package}")
        super().__init__(module, sources, folder)
        self._language: list[str] = []
        status, log = self._verilate()
        if status and "syntax error" in log:  # A .v file may use SystemVerilog's keywords as names.
            self._language = [_PLAIN_VERILOG]
            status, _ = self._verilate()
        if status:
            raise self._compile_error(log)
        self._members = _members((folder / f"{_PREFIX}.h").read_text())
        directions = {} if all(member.direction for member in self._members.values()) else self._directions()
        self.ports = {
            name: Port(member.direction or directions[name], member.bits * math.prod(member.shape))
            for name, member in self._members.items()
        }

    def build(self, wiring: Wiring, *, waves: bool) -> list[str]:
        def listed(ports: dict[str, int]) -> str:
            members = (self._members[port] for port in ports)
            return " ".join(f"X({element}, {member.bits})" for member in members for element in member.elements())

        header = [f"#define INPUTS(X) {listed(wiring.driven)}", f"#define OUTPUTS(X) {listed(wiring.watched)}"]
        header.append(f"#define CLOCK {f'unit.{self._members[wiring.clock].name}' if wiring.clock else 'no_clock'}")
        (self.folder / "ports.h").write_text("\n".join(header) + "\n")
        (self.folder / "harness.cpp").write_text(files(__package__).joinpath("harness.cpp").read_text())
        status, log = self._verilate("--trace", "--trace-structs") if waves else (0, "")
        if not status:  # Python takes longer over a cycle than even unoptimised code does.
            status, log = self._run([*make_command(_PREFIX), "-s", "OPT_FAST=-O0", "OPT_GLOBAL=-O0"])
        if status:
            raise self._failure(log.splitlines(), lacks_include=False, lacks_module=False)
        return [str(self.folder / "unit"), "+verilator+rand+reset+2", "+verilator+seed+1"]

    def _directions(self) -> dict[str, str]:
        """The versions whose header lacks some all have this listing."""
        self._verilate("--json-only", "--json-only-output", "tree.json", mode=())
        top = json.loads((self.folder / "tree.json").read_text())["modulesp"][0]
        return {node["name"]: node["direction"].lower() for node in top["stmtsp"] if node["type"] == "VAR"}

    def _verilate(self, *more: str, mode: Sequence[str] = _COMPILE) -> tuple[int, str]:
        top = ["--top-module", self.module.name.removeprefix("\\")]
        top += [f"-G{name}={value}" for name, value in self.module.literals.items()]
        return self._run(
            ["verilator", *mode, *_FLAGS, *self._language, *more, *top, *self._search_flags(), *self._files("-v")]
        )

    def _compile_error(self, log: str) -> MacgridError:
        if re.search(r"--top-module '.*' was not found|No top level module found", log):
            return self._no_such_module()
        if unknown := re.search(r"were not found in the design: (\S+)", log):
            return self._no_such_parameter(unknown[1])
        messages = re.split(r"^(?=%)", log, flags=re.MULTILINE)
        errors = [each for each in messages if each.startswith("%Error") and "Exiting due to" not in each]
        lines = [line for each in errors or messages for line in each.splitlines()[:3] if " ... " not in line]
        lacks_module = "Cannot find file containing module" in log
        return self._failure(lines, lacks_include="Cannot find include file" in log, lacks_module=lacks_module)


def _members(header: str) -> dict[str, _Member]:
    """By their names in Verilog."""
    found = [
        _Member(name, _DIRECTIONS[direction], abs(int(high) - int(low)) + 1, _numbers(shape))
        for direction, name, shape, high, low in _MACRO.findall(header)
    ]
    found += [
        _Member(name, "", abs(int(high) - int(low)) + 1, _numbers(shape)[::-1])
        for high, low, shape, name in _UNPACKED.findall(header)
    ]
    return {_verilog_name(member.name): member for member in found}


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _verilog_name(name: str) -> str:
    return re.sub(r"__0([0-9a-fA-F]{2})", lambda code: chr(int(code[1], 16)), name.removeprefix("__SYM__"))
