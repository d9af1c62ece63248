"""A component as Verilog that reads like its source: a module for each component, with its names and its docstring."""

from importlib.resources import files
from typing import Any

from amaranth.hdl import Cat, Const, Elaboratable, Fragment, Instance, Module, ResetSignal, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.rtl.copies import Copies
from macgrid.rtl.mesh import Mesh
from macgrid.rtl.ram import Ram

from .foreign import foreign_netlist
from .hierarchy import Node
from .library import Library, kind_of
from .logic import CLOCK, RESET
from .mesh import mesh_module
from .module import Writer
from .partition import Inseparable, writable
from .ports import Port, flat_ports, instance_of, module_ports
from .signals import Signals
from .words import ZERO, Net, whole

# These are on by default, so they are waived here and not in the .vlt file.
_LINT = """\
/* verilator lint_off CMPCONST */ /* verilator lint_off UNSIGNED */  // Some sizes make comparisons constant.
/* verilator lint_off UNOPTFLAT */  // Some bits of a word may follow others; no bit follows itself.
"""


def convert(
    component: wiring.Component, name: str, prefix: str, *, reset: bool = True, initial_values: bool = True
) -> dict[str, str]:
    """The files for a top module `name` with the ports `clk`, `rst` (if `reset`) and those of `module_ports`.

    Without `initial_values`, registers are undefined until a reset or a write.
    """
    other_files: dict[str, str] = {}
    verilog = _Platform(prefix, other_files, initial_values).verilog(component, name, reset)
    return {f"{name}.v": f"{_LINT}\n{verilog}", **other_files}


class Separate(Elaboratable):
    """Makes a component the Verilog module `PREFIX_name`, exactly as if it were the top.

    `reset` replaces the domain's, in Verilog only.
    """

    def __init__(self, component: wiring.Component, name: str, reset: Value | None = None) -> None:
        self.component = component
        self.name = name
        self.reset = reset

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "get_separate"):
            return platform.get_separate(self)
        for port, _, value in flat_ports(self.component):
            if isinstance(value, Signal):
                value.name = port  # Waveforms then name the ports as the Verilog does.
        return self.component


class _Platform:
    """Elaborates meshes, copies and memories as instances, and collects the modules of one top."""

    def __init__(self, prefix: str, other_files: dict[str, str], initial_values: bool) -> None:
        self._prefix = prefix
        self._other_files = other_files
        self._initial_values = initial_values
        self._library = Library()
        self._separate_tops: list[str] = []

    def verilog(self, component: wiring.Component, name: str, reset: bool = True) -> str:
        top = self._add(component, reset)
        text = self._library.verilog(top, name, initial_values=self._initial_values)
        return "\n".join([text, *self._separate_tops])

    def _add(self, component: wiring.Component, reset: bool = True) -> str:
        """Put the component into the library, with exactly the ports of its signature."""
        fragment = Fragment.get(component, self)
        if type(fragment) is not Fragment:  # An instance or a memory can hold no statements.
            inner = fragment
            fragment = Fragment()
            fragment.origins = inner.origins
            fragment.add_subfragment(inner, "unit")
        ports = _add_ports(fragment, module_ports(component))
        try:
            text = self._write(writable(fragment, self._library), ports, reset)
        except (Inseparable, RecursionError):  # Amaranth takes deeper expressions than the writer.
            netlist = foreign_netlist(fragment, ports, reset=reset)
            return self._library.add(netlist, kind_of(component), is_netlist=True)
        return self._library.add(text, kind_of(component))

    def _write(self, fragment: Fragment, ports: list[Port], reset: bool) -> str:
        signals = Signals(fragment, [port for _, flow, port in ports if flow == In])
        nets = [net for *_, port in ports if isinstance(net := whole(signals.word(port)), Net)]
        node = Node(fragment, "", signals)
        node.connect(set(nets))
        if reset:
            nets = [CLOCK, RESET, *nets]
        else:
            nets = [CLOCK, *nets]
            node.wires[RESET] = ZERO
        return Writer(node, signals, self._library, self._initial_values, nets).text

    def get_separate(self, separate: Separate) -> Instance:
        name = f"{self._prefix}_{separate.name}"
        platform = _Platform(self._prefix, self._other_files, self._initial_values)
        self._separate_tops.append(platform.verilog(separate.component, name))
        reset = ResetSignal() if separate.reset is None else separate.reset
        return instance_of(name, module_ports(separate.component), i_rst=reset)

    def get_ram(self, ram: Ram) -> Instance:
        kind = "strobed_ram" if ram.strobes else "ram"
        name = f"{self._prefix}_{kind}"
        if f"{name}.v" not in self._other_files:
            text = (files(__package__) / f"{kind}.v").read_text()
            self._other_files[f"{name}.v"] = text.replace(f"macgrid_{kind}", name)
        parameters = {"p_WIDTH": ram.width, "p_ADDRESS_BITS": len(ram.read_address)}
        if ram.strobes:
            parameters["p_STROBES"] = ram.strobes
        return instance_of(name, flat_ports(ram), **parameters)

    def get_copies(self, copies: Copies) -> Module:
        m = Module()
        module = self._add(copies.component)
        for number, ports in enumerate(copies.ports):
            # An output may be a constant, such as the `ready` of a stream that is always ready.
            pins = [
                (name, flow, Signal(len(value)) if isinstance(value, Const) else value)
                for name, flow, value in module_ports(ports)
            ]
            m.submodules[f"{copies.name}{number}"] = instance_of(module, pins, i_rst=ResetSignal())
        return m

    def get_mesh(self, mesh: Mesh) -> Instance:
        module = self._library.add(mesh_module(mesh, self._add(mesh.cell)), "mesh")
        ports: list[Port] = [("rst", In, ResetSignal())]
        ports += [(f"{wire}_in", In, Cat(edge)) for wire, edge in mesh.inputs.items()]
        ports += [(f"{wire}_out", Out, Cat(edge)) for wire, edge in mesh.outputs.items()]
        return instance_of(module, ports)


def _add_ports(fragment: Fragment, members: list[Port]) -> list[Port]:
    """Connect each member to a signal of its own, since a member may be a field or a constant."""
    ports = []
    for name, flow, value in members:
        port = Signal(len(value), name=name)
        fragment.add_statements("comb", value.eq(port) if flow == In else port.eq(value))
        ports.append((name, flow, port))
    return ports
