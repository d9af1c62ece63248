"""The copies of a component, compiled once. Each is a block of memory.

They are clocked after the logic around them, which needs their outputs first. So after each cycle a copy *shows* what
its outputs take from its state, and whatever lies on a path from an input to an output is repeated in that logic.
"""

from collections.abc import Iterator, Mapping, Sequence

from amaranth.lib import wiring

from .graph import Graph, Nets, Node, Uncompilable, nets_of, nodes_of
from .host import Host
from .layout import LINE, PAGE, Buffer, Layout
from .logic import Drive, Logic
from .netlist import Netlist, Socket
from .simplify import simplify
from .sleep import Sleep
from .team import Helper, Team


class Group:
    """The functions `NAME_power_up(memories, edges)` and `NAME_clock(memories, edges)`, for `count` copies.

    A copy's own edges start with its inputs and what it shows. The edges around it have the same again, its *ports*.
    """

    def __init__(self, component: wiring.Component, name: str, count: int, host: Host, edges: Layout) -> None:
        self.name, self.count = name, count
        netlist = Netlist(component, word=64)
        graph, own_edges = netlist.graph, Layout()
        for port, nets in netlist.inputs.items():
            graph.connect(nets, graph.source("input", len(nets), port))
        graph.outputs |= netlist.outputs
        graph.finish()
        simplify(graph)
        self._split_outputs(graph, {port: graph.outputs[port] for port in netlist.outputs}, own_edges)

        self._logic = logic = Logic(netlist, name, host, own_edges)
        logic.write_flag = own_edges.reserve(0)
        self._own = logic.functions(shown=self._shown)
        logic.drop_netlist()

        self._block = block = Layout()
        self._parity = block.reserve(0)
        self._offsets = {buffer: block.embed(layout, PAGE) for buffer, layout in logic.layouts.items()}
        self._offsets["next"] = block.embed(logic.layouts["now"], PAGE, PAGE // 2)
        planes, memories = self._offsets["planes"], self._offsets["memories"]
        state = [
            range(logic.layouts["now"].size),
            range(planes, planes + logic.layouts["planes"].size),
            range(memories + logic.small_memories.start, memories + logic.small_memories.stop),
        ]
        self._sleep = Sleep(name, state, block)
        self._stride = block.align(PAGE) + PAGE

        self._ports = edges.reserve(0, count * self._shown_bytes.stop + LINE)
        self._asleep = edges.reserve(0, count + LINE)  # A byte for each copy.
        self._team = Team(f"{name}_copy", count, edges)
        self.teams = [self._team, *logic.teams]
        self.work = count * logic.work

    def _split_outputs(self, graph: Graph, outputs: dict[str, Nets], edges: Layout) -> None:
        """Find the nodes between inputs and outputs, and a place for each input and for each value to show."""
        self._outputs = outputs
        self._inputs: dict[int, tuple[str, slice, int]] = {}
        self._between: dict[int, Node] = {}
        cone = graph.cone(sum(outputs.values(), ()))
        for index in graph.order:
            node = graph.nodes[index]
            if node.op == "input":
                port, piece = node.detail
                node.detail = edges.reserve(node.width)
                self._inputs[index] = port, slice(piece * graph.word, (piece + 1) * graph.word), node.detail
            elif index in cone and any(x in self._inputs or x in self._between for x in node.sources()):
                if node.op == "read":
                    raise Uncompilable("copies whose output follows an input through a memory")
                self._between[index] = node
        self._input_bytes = range(edges.align())

        needs = [*outputs.values(), *(nets for node in self._between.values() for nets in node.inputs)]
        self._shown: list[Drive] = []
        for index in nodes_of(sum(needs, ())):
            if index not in self._inputs and index not in self._between:
                nets = nets_of(index, graph.nodes[index].width)
                self._shown += [(nets[span], edges.reserve(len(nets[span]))) for span in graph.spans(len(nets))]
        self._shown_bytes = range(self._input_bytes.stop, edges.align())

    def plug_into(self, graph: Graph, sockets: Sequence[Socket]) -> Iterator[tuple[int, Nets]]:
        """Connect the outputs in the graph around the copies, and yield what it must store among its edges."""
        for number, socket in enumerate(sockets):
            ports = self._ports + number * self._shown_bytes.stop
            outer = {0: 0, 1: 1}  # For each of the component's nets, the one that stands for it there.
            for index, (port, span, offset) in self._inputs.items():
                nets = socket.inputs[port][span]
                outer.update(zip(nets_of(index, len(nets)), nets, strict=True))
                yield ports + offset, nets
            for nets, offset in self._shown:
                outer.update(zip(nets, graph.add("input", len(nets), detail=ports + offset), strict=True))
            for index, node in self._between.items():
                inputs = (tuple(outer[net] for net in nets) for nets in node.inputs)
                outer.update(zip(nets_of(index, node.width), graph.add(node.op, node.width, *inputs), strict=True))
            for port, nets in self._outputs.items():
                graph.connect(socket.outputs[port], tuple(outer[net] for net in nets))

    def place(self, memories: Layout) -> None:
        self._start = memories.align(PAGE)
        for _ in range(self.count):
            memories.embed(self._block, PAGE)

    def helpers(self, buffers: Mapping[str, Buffer], threads: int) -> Iterator[Helper]:
        """A thread for each copy comes first, and any more go to their meshes."""
        yield from self._team.helpers(buffers["memories"], buffers["edges"], self.count, threads, self._logic.work)
        for number in range(self.count):
            block = buffers["memories"][self._start + number * self._stride :]
            own = {buffer: block[offset:] for buffer, offset in self._offsets.items()}
            yield from self._logic.helpers(own, threads // self.count)

    def functions(self) -> str:
        return self._own.text + self._sleep.functions() + self._team.functions() + self._of_a_block() + self._of_all()

    def _of_a_block(self) -> str:
        name, offsets = self.name, self._offsets
        buffers = [f"%{x} = getelementptr i8, ptr %block, i64 {offsets[x]}" for x in ("memories", "planes", "edges")]
        buffers += [
            f"%now = call ptr @{name}_now(ptr %block)",
            f"%parity.at = getelementptr i8, ptr %block, i64 {self._parity}",
            "%parity = load i1, ptr %parity.at",
            f"%next.offset = select i1 %parity, i64 {offsets['now']}, i64 {offsets['next']}",
            "%next = getelementptr i8, ptr %block, i64 %next.offset",
            "%hosts = inttoptr i64 0 to ptr",
        ]
        showing = "\n".join([*buffers, *self._own.showing])
        clocking = "\n".join([*buffers, *self._own.clocking])
        return f"""
define internal ptr @{name}_now(ptr %block) {{
  %parity.at = getelementptr i8, ptr %block, i64 {self._parity}
  %parity = load i1, ptr %parity.at
  %offset = select i1 %parity, i64 {offsets["next"]}, i64 {offsets["now"]}
  %now = getelementptr i8, ptr %block, i64 %offset
  ret ptr %now
}}
define internal void @{name}_show(ptr %block) #0 {{
  {showing}
  ret void
}}
define internal void @{name}_cycle(ptr %block) #0 {{
  {clocking}
  %flipped = xor i1 %parity, true
  store i1 %flipped, ptr %parity.at
  call void @{name}_show(ptr %block)
  ret void
}}
"""

    def _of_all(self) -> str:
        name, count = self.name, self.count
        places = f"""
  %blocks = getelementptr i8, ptr %memories, i64 {self._start}
  %block = getelementptr [{self._stride} x i8], ptr %blocks, i64 %number
  %all_ports = getelementptr i8, ptr %edges, i64 {self._ports}
  %inputs.outside = getelementptr [{self._shown_bytes.stop} x i8], ptr %all_ports, i64 %number
  %shown.outside = getelementptr i8, ptr %inputs.outside, i64 {self._shown_bytes.start}
  %inputs.inside = getelementptr i8, ptr %block, i64 {self._offsets["edges"]}
  %shown.inside = getelementptr i8, ptr %inputs.inside, i64 {self._shown_bytes.start}"""
        inputs = f"ptr %inputs.inside, ptr %inputs.outside, i64 {len(self._input_bytes)}"
        shown = f"ptr %shown.outside, ptr %shown.inside, i64 {len(self._shown_bytes)}"
        return f"""
define internal void @{name}_power_up(ptr %memories, ptr %edges) {{
entry:
  br label %copy
copy:
  %number = phi i64 [0, %entry], [%after, %copy]{places}
  call void @{name}_show(ptr %block)
  call void @move({shown})
  %after = add i64 %number, 1
  %more = icmp ult i64 %after, {count}
  br i1 %more, label %copy, label %end
end:
  ret void
}}
define internal void @{name}_copy(ptr %memories, ptr %edges, i64 %number) #0 {{
entry:{places}
  %same_inputs = call i1 @same({inputs})
  %new_inputs = xor i1 %same_inputs, true
  %dozes = call i1 @{name}_dozes(ptr %block, i1 %new_inputs)
  br i1 %dozes, label %end, label %work
work:
  call void @move({inputs})
  %written.at = getelementptr i8, ptr %inputs.inside, i64 {self._logic.write_flag}
  store i8 0, ptr %written.at
  call void @{name}_cycle(ptr %block)
  %same_outputs = call i1 @same({shown})
  br i1 %same_outputs, label %watch, label %publish
publish:
  call void @move({shown})
  br label %watch
watch:
  %written = load i1, ptr %written.at
  %same_ports = and i1 %same_inputs, %same_outputs
  %stirred = select i1 %same_ports, i1 %written, i1 true
  %sleeps = call i1 @{name}_watch(ptr %block, i1 %stirred)
  %flags = getelementptr i8, ptr %edges, i64 {self._asleep}
  %slept.at = getelementptr i8, ptr %flags, i64 %number
  %slept = load i1, ptr %slept.at
  %turns = xor i1 %slept, %sleeps
  br i1 %turns, label %tell, label %end
tell:
  store i1 %sleeps, ptr %slept.at
  br label %end
end:
  ret void
}}
define internal void @{name}_clock(ptr %memories, ptr %edges) {{
  %flags = getelementptr i8, ptr %edges, i64 {self._asleep}
  %bytes = load <{count} x i8>, ptr %flags, align 1
  %words = zext <{count} x i8> %bytes to <{count} x i32>
  %asleep = call i32 @llvm.vector.reduce.add.v{count}i32(<{count} x i32> %words)
  %several_work = icmp slt i32 %asleep, {count - 1}
  br i1 %several_work, label %shared, label %alone
shared:
  call void @{name}_copy_shared(ptr %memories, ptr %edges, i64 {count})
  ret void
alone:
  call void @{name}_copy_each(ptr %memories, ptr %edges, i64 {count})
  ret void
}}
"""
