"""A whole bench as one LLVM module: its own logic, its arrays, its links, and the copies in it."""

from collections.abc import Iterator, Mapping

from ..bench.base import Bench, pieces
from .copies import Group
from .emit import DIVISION_ROUTINES
from .graph import Graph, Memory, Nets, Write, nodes_of
from .host import Host
from .layout import Buffer, Layout
from .logic import Logic
from .netlist import Netlist
from .simplify import simplify
from .sleep import LINE_ROUTINES
from .team import IDLE, Helper


class Step(Logic):
    """The function `run(BUFFERS..., cycles)`, which returns the cycles run, negated if the bench is done.

    With `probes`, every named signal is also kept, as it was before the edge, and each copy is compiled by itself.

    Attributes
    ----------
    links : For each link port, the bytes of the edges that hold its word.
    flags : Where the registers "rst", "done" and "halt" lie. The last two are a cycle late.
    """

    def __init__(self, bench: Bench, host: Host, probes: bool) -> None:
        netlist = Netlist(bench, word=64, keep_copies=not probes)
        graph, edges = netlist.graph, Layout()
        graph.outputs["rst"] = graph.register((0,), init=1)
        graph.connect(netlist.inputs["rst"], graph.outputs["rst"])
        for flag in ("done", "halt"):
            graph.outputs[flag] = graph.register(netlist.outputs[flag])
        _connect_arrays(bench, netlist)
        self.links: dict[str, range] = {}
        self._driven: list[int] = []
        for direction, width in bench.links.items():
            self._connect_link(netlist, direction, width, edges)
        self._groups = []
        for number, (component, sockets) in enumerate(netlist.copies):
            self._groups.append(group := Group(component, f"copies{number}", len(sockets), host, edges))
            for offset, nets in group.plug_into(graph, sockets):
                self._drive(graph, offset, nets)
        self.probes = []
        if probes:
            registers: dict[Nets, Nets] = {}
            for path, nets in netlist.named_signals():
                graph.outputs[path] = registers.get(nets) or registers.setdefault(nets, graph.register(nets))
                self.probes.append(path)
        graph.finish()
        simplify(graph)

        super().__init__(netlist, "bench", host, edges, hosts=[*bench.reads, *bench.writes], probes=probes)
        self.mesh_paths = netlist.mesh_paths()
        self.flags = {flag: self.probe_nets(flag)[0][0] for flag in ("rst", "done", "halt")}
        self._own_work = self.work
        for group in self._groups:
            group.place(self.layouts["memories"])
            self.work += group.work
            self.teams += group.teams

    def _connect_link(self, netlist: Netlist, direction: str, width: int, edges: Layout) -> None:
        graph, size = netlist.graph, 8 * pieces(width)
        arriving, leaving = edges.reserve(0, size), edges.reserve(0, size)
        self.links[f"{direction}_in"] = range(arriving, arriving + size)
        self.links[f"{direction}_out"] = range(leaving, leaving + size)
        for piece, span in enumerate(graph.spans(width)):
            port = netlist.inputs[f"{direction}_in"][span]
            graph.connect(port, graph.add("input", len(port), detail=arriving + 8 * piece))
            self._drive(graph, leaving + 8 * piece, netlist.outputs[f"{direction}_out"][span])

    def _drive(self, graph: Graph, offset: int, nets: Nets) -> None:
        graph.outputs[offset] = nets
        self._driven.append(offset)

    def helpers(self, buffers: Mapping[str, Buffer], threads: int) -> Iterator[Helper]:
        """All go to the part with the most work, since a thread that waits for its turn still spins."""
        largest = max(self._groups, key=lambda group: group.work, default=None)
        if largest and largest.work > self._own_work:
            return largest.helpers(buffers, threads)
        return super().helpers(buffers, threads)

    def module(self) -> str:
        text, showing, clocking = self.functions([(self.graph.outputs[offset], offset) for offset in self._driven])
        text += "".join(group.functions() for group in self._groups)
        clocking += [f"call void @{group.name}_clock(ptr %memories, ptr %edges)" for group in self._groups]
        text += self._run(showing + clocking)
        return (
            text + DIVISION_ROUTINES * ("div " in text) + IDLE * bool(self.teams) + LINE_ROUTINES * bool(self._groups)
        )

    def _run(self, calls: list[str]) -> str:
        body = "\n".join(calls)
        power_up = "\n".join(f"call void @{group.name}_power_up(ptr %memories, ptr %edges)" for group in self._groups)
        return f"""
define i64 @run(ptr %first, ptr %second, ptr %memories, ptr %planes, ptr %edges, ptr %hosts, i64 %cycles) #0 {{
entry:
  %reset = getelementptr i8, ptr %first, i64 {self.flags["rst"]}
  %is_new = load i1, ptr %reset
  br i1 %is_new, label %power_up, label %cycle
power_up:
  {power_up}
  br label %cycle
cycle:
  %now = phi ptr [%first, %entry], [%first, %power_up], [%next, %cycle]
  %next = phi ptr [%second, %entry], [%second, %power_up], [%now, %cycle]
  %before = phi i64 [0, %entry], [0, %power_up], [%count, %cycle]
  {body}
  %count = add i64 %before, 1
  %flag = getelementptr i8, ptr %next, i64 {self.flags["done"]}
  %done = load i1, ptr %flag
  %spent = icmp sge i64 %count, %cycles
  %stop = or i1 %done, %spent
  br i1 %stop, label %exit, label %cycle
exit:
  %negated = sub i64 0, %count
  %result = select i1 %done, i64 %negated, i64 %count
  ret i64 %result
}}
attributes #0 = {{ noinline nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }}
"""

    def probe_nets(self, path: tuple[str, ...] | str) -> list[tuple[int, int]]:
        """The offset and width of each register that holds a probed signal, lowest bits first."""
        return [(self.registers[index], self.graph.nodes[index].width) for index in nodes_of(self.graph.outputs[path])]


def _connect_arrays(bench: Bench, netlist: Netlist) -> None:
    graph = netlist.graph
    for name, width in bench.reads.items():
        word = graph.source("read", width, Memory(width, host=name), inputs=(netlist.outputs[f"{name}_address"],))
        graph.connect(netlist.inputs[f"{name}_data"], graph.register(word))
    for name, width in bench.writes.items():
        address, data, enable = (netlist.outputs[f"{name}_{port}"] for port in ("address", "data", "enable"))
        graph.writes.append(Write(Memory(width, host=name), address, data, enable))
