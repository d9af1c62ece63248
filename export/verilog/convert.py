"""A component as Verilog that reads like its source: a module for each component, with its names and its docstring."""

import re
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from amaranth.hdl import Cat, ClockSignal, Const, Elaboratable, Fragment, Instance, ResetSignal, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from macgrid.rtl.foreign import Foreign
from macgrid.rtl.mesh import Mesh
from macgrid.rtl.ram import Ram

from .foreign import foreign_modules
from .hierarchy import Node
from .logic import CLOCK, RESET
from .mesh import mesh_module
from .module import NAME, Writer
from .names import Names
from .ports import Port, flat_ports
from .signals import Signals
from .words import ZERO, Net, whole

_LINT = """\
/* verilator lint_off CMPCONST */ /* verilator lint_off UNSIGNED */  // Some sizes make comparisons constant.
/* verilator lint_off UNOPTFLAT */  // Some bits of a word may follow others; no bit follows itself.
"""


def convert(component: wiring.Component, name: str, prefix: str, *, reset: bool = True) -> dict[str, str]:
    """The files for a top module `name` with the ports `clk`, `rst` (if `reset`) and those of `flat_ports`."""
    platform = _Platform(prefix, name, {})
    platform.add(component, name, reset)
    return {f"{name}.v": "\n".join([_LINT, *reversed(platform.modules)]), **platform.files}


class Separate(Elaboratable):
    """Makes a component the Verilog module `PREFIX_name`, exactly as if it were the top.

    `reset` replaces the domain's, in Verilog only.
    """

    def __init__(self, component: wiring.Component, name: str, reset: Value | None = None) -> None:
        self.component, self.name, self.reset = component, name, reset

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "get_separate"):
            return platform.get_separate(self)
        for port, _, value in flat_ports(self.component):
            if isinstance(value, Signal):
                value.name = port  # Waveforms then name the ports as the Verilog does.
        return self.component


def _instance(module: str, members: Iterable[Port], **more: Any) -> Instance:
    ports = [("i" if flow == In else "o", port, value) for port, flow, value in members]
    return Instance(module, ("i", "clk", ClockSignal()), *ports, **more)


def _add_ports(fragment: Fragment, members: Iterable[Port]) -> list[tuple[wiring.Flow, Signal]]:
    ports = []
    for name, flow, value in members:
        if len(value):
            ports.append((flow, port := Signal(len(value), name=name)))
            fragment.add_statements("comb", value.eq(port) if flow == In else port.eq(value))
    return ports


def _foreign_ports(component: wiring.Component) -> list[Port]:
    """A user's members may be constants, and their names keywords, `clk`, `rst`, or alike once they are flat."""
    scope = Names()
    for net in (CLOCK, RESET):
        scope.new(net.name)
    return [(scope.new(name), flow, x) for name, flow, x in flat_ports(component) if not isinstance(x, Const)]


class _Platform:
    """Elaborates meshes and memories as instances, and collects the `modules` of a top, users after the used."""

    def __init__(self, prefix: str, top: str, files: dict[str, str]) -> None:
        self.prefix, self.top, self.files = prefix, top, files
        self.modules: list[str] = []
        self._scope = Names()
        self._names: dict[str, str] = {}

    def add(self, component: wiring.Component, name: str, reset: bool = True) -> None:
        fragment = Fragment.get(component, self)
        ports = _add_ports(fragment, flat_ports(component))
        signals = Signals(fragment, [port for flow, port in ports if flow == In])
        nets = [net for _, port in ports if isinstance(net := whole(signals.word(port)), Net)]
        node = Node(fragment, name, signals)
        node.connect(set(nets))
        if not reset:
            node.wires[RESET] = ZERO
        given = {net: net.name for net in (CLOCK, *[RESET] * reset, *nets)}
        self.modules.append(Writer(node, signals, self._register, given).text.replace(NAME, name))

    def _module_name(self, kind: str) -> str:
        return f"{self.top}_{self._scope.new(f'the_{kind}').removeprefix('the_')}"

    def _register(self, node: Node, text: str) -> str:
        """Components that come out alike are one module."""
        if text not in self._names:
            kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(node.origin).__name__).lower()
            self._names[text] = self._module_name(node.name if node.name.endswith(kind) else kind)
            self.modules.append(text.replace(NAME, self._names[text]))
        return self._names[text]

    def get_separate(self, separate: Separate) -> Instance:
        name = f"{self.prefix}_{separate.name}"
        platform = _Platform(self.prefix, name, self.files)
        platform.add(separate.component, name)
        self.modules += platform.modules
        reset = ResetSignal() if separate.reset is None else separate.reset
        return _instance(name, flat_ports(separate.component), i_rst=reset)

    def get_foreign(self, foreign: Foreign) -> Instance:
        name, members = self._module_name(foreign.name), _foreign_ports(foreign.component)
        fragment = inner = Fragment.get(foreign.component, None)
        if isinstance(inner, Instance):  # It can hold no statements.
            (fragment := Fragment()).add_subfragment(inner, "unit")
        self.modules.append(foreign_modules(fragment, name, [port for _, port in _add_ports(fragment, members)]))
        return _instance(name, members, i_rst=ResetSignal())

    def get_ram(self, ram: Ram) -> Instance:
        name = f"{self.prefix}_ram"
        if f"{name}.v" not in self.files:
            self.files[f"{name}.v"] = (files(__package__) / "ram.v").read_text().replace("macgrid_ram", name)
        return _instance(name, flat_ports(ram), p_WIDTH=ram.width, p_ADDRESS_BITS=len(ram.read_address))

    def get_mesh(self, mesh: Mesh) -> Instance:
        name, cell = self._module_name("mesh"), self._module_name("cell")
        self.add(mesh.cell, cell)
        self.modules.append(mesh_module(mesh, name, cell))
        ports: list[tuple[str, str, Any]] = [("i", f"{wire}_in", Cat(edge)) for wire, edge in mesh.inputs.items()]
        ports += [("o", f"{wire}_out", Cat(edge)) for wire, edge in mesh.outputs.items()]
        return Instance(name, ("i", "clk", ClockSignal()), ("i", "rst", ResetSignal()), *ports)
