"""One clock cycle of a whole bench as LLVM IR: its scalar logic and memories, around the meshes' kernels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..bench.base import Bench, Words, pieces
from .bands import Bands
from .branches import Branch, Store
from .emit import DIVISION_ROUTINES, Code, Emitter, Word, stored_bits
from .graph import Memory, Nets, Write, nodes_of
from .guards import Guard, Splitter
from .host import Host
from .kernel import Kernel
from .layout import Layout
from .netlist import Netlist
from .registers import Registers
from .relay import Relay
from .simplify import simplify

BUFFERS = ("now", "next", "memories", "planes", "edges", "hosts")
_PARAMETERS = ", ".join(f"ptr noalias %{buffer}" for buffer in BUFFERS)
_FUNCTION_SIZE = 6000  # LLVM's time grows faster than a block's length, so long logic is cut into functions.


class Step:
    """The function `run(BUFFERS..., cycles)`, which returns the cycles run, negated if the bench is done.

    Registers are read from `now` and written to `next`, which trade places every cycle. `hosts` holds an address and a
    length for each of the bench's arrays. With `probes`, every named signal is also kept, as it was before the edge.
    """

    def __init__(self, bench: Bench, host: Host, probes: bool) -> None:
        netlist = Netlist(bench, word=64)
        self.graph = graph = netlist.graph
        self.hosts = [*bench.reads, *bench.writes]
        graph.outputs["rst"] = graph.register((0,), init=1)
        graph.connect(netlist.inputs["rst"], graph.outputs["rst"])
        for name, width in bench.reads.items():
            word = graph.source("read", width, Memory(width, host=name), inputs=(netlist.outputs[f"{name}_address"],))
            graph.connect(netlist.inputs[f"{name}_data"], graph.register(word))
        for name, width in bench.writes.items():
            address, data, enable = (netlist.outputs[f"{name}_{port}"] for port in ("address", "data", "enable"))
            graph.writes.append(Write(Memory(width, host=name), address, data, enable))
        graph.outputs["done"] = graph.register(netlist.outputs["done"])
        self.probes = []
        if probes:
            registers: dict[Nets, Nets] = {}
            for path, nets in netlist.named_signals():
                graph.outputs[path] = registers.get(nets) or registers.setdefault(nets, graph.register(nets))
                self.probes.append(path)
        graph.finish()
        simplify(graph)

        self.layouts = {buffer: Layout() for buffer in ("now", "memories", "planes", "edges")}
        self.mesh_paths = netlist.mesh_paths()
        self.kernels = [
            Kernel(mesh, f"mesh{number}", host, self.layouts["planes"], self.layouts["edges"], probes)
            for number, mesh in enumerate(netlist.meshes)
        ]
        self._banded = max((each for each in self.kernels if each.bands > 1), key=lambda x: x.bands, default=None)
        self.bands = None
        if self._banded:
            self.bands = Bands(f"{self._banded.name}_step", self._banded.bands, self.layouts["edges"])
        self._splitter = Splitter(graph)
        self._state = Registers(graph, self._splitter, self.layouts["now"])
        self.registers = self._state.offsets
        self._relay = Relay(self.layouts["memories"])
        self.reset_offset, self._done_offset = (self.probe_nets(flag)[0][0] for flag in ("rst", "done"))
        memories = [node.detail[0] for node in graph.nodes.values() if node.op == "read"]
        memories += [write.memory for write in graph.writes]
        widest = pieces(max(memory.width for memory in memories)) + 1
        self._zeros, self._discard = (self.layouts["memories"].reserve(0, 8 * widest) for _ in range(2))
        self._memories = self._place([memory for memory in dict.fromkeys(memories) if memory.host is None])

    def _place(self, memories: list[Memory]) -> dict[Memory, tuple[int, int]]:
        """The offset of each one's first word, and the bytes from word to word.

        Banks, which are alike and are written together, have their words side by side, and so move as one vector.
        """
        ports: dict[Memory, list[tuple[Nets, int]]] = {}
        for write in self.graph.writes:
            ports.setdefault(write.memory, []).append((write.address, write.enable[0]))
        groups: dict[object, list[Memory]] = {}
        for memory in memories:
            groups.setdefault((memory.width, memory.depth, *ports.get(memory, [memory])), []).append(memory)
        places: dict[Memory, tuple[int, int]] = {}
        for banks in groups.values():
            width, depth, count = banks[0].width, banks[0].depth, pieces(banks[0].width)
            size = count * stored_bits(min(width, 64)) // 8
            offset = self.layouts["memories"].reserve(min(width, 64), depth * len(banks) * count, _contents(banks))
            places |= {bank: (offset + at * size, len(banks) * size) for at, bank in enumerate(banks)}
        return places

    def module(self) -> str:
        edges = [
            (self.graph.outputs[number, wire, line][span], offset, line)
            for number, kernel in enumerate(self.kernels)
            for wire, spans in kernel.inputs.items()
            for span, offset in spans
            for line in range(1 if wire == "rst" else len(kernel.mesh.inputs[wire]))
        ]
        drives = [[((), Store(edge[0], partial(self._drive_edge, *edge)))] for edge in edges]
        stores: list[Callable[[Emitter], None]] = [self._state.copy]
        stores += Branch.of([*drives, *self._state.stores.values()]).steps(self.graph, {})
        # Every read comes before any write, also the reads that writes depend on.
        ports: dict[Memory, list[Write]] = {}
        for write in self.graph.writes:
            ports.setdefault(write.memory, []).append(write)
        entangled = [writes for writes in ports.values() if any(map(self._follows_read, writes))]
        stores.append(partial(self._write, [write for writes in entangled for write in writes]))
        apart = [list(map(self._guarded, writes)) for writes in ports.values() if writes not in entangled]
        stores += Branch.of(apart).steps(self.graph, {})

        codes: list[Code] = []
        remaining = iter(stores)
        for first in remaining:
            emitter = Emitter(self.graph, Code(), self._fetch, self.registers, self._relay)
            first(emitter)
            while len(emitter.code.lines) < _FUNCTION_SIZE and (store := next(remaining, None)):
                store(emitter)
            self._relay.offer(emitter)
            codes.append(emitter.code)
        functions = [code.function(f"logic{number}", _PARAMETERS) for number, code in enumerate(codes)]
        calls = [f"call void @logic{number}({_PARAMETERS})" for number in range(len(functions))]
        for kernel in self.kernels:
            steps = [f"call void @{kernel.name}_step(ptr %planes, ptr %edges, i64 {x})" for x in range(kernel.bands)]
            calls += ["call void @bands(ptr %planes, ptr %edges)"] if kernel is self._banded else steps
        functions += [self.bands.functions()] if self.bands else []
        text = "".join([*functions, *(kernel.functions() for kernel in self.kernels), self._run(calls)])
        return text + DIVISION_ROUTINES * ("div " in text)

    def drop_netlist(self) -> None:
        """Once the module is written, only probes need it, and a chip's takes hundreds of megabytes."""
        del self.graph, self._splitter, self._state, self._relay

    def _run(self, calls: list[str]) -> str:
        taps = [f"call void @{kernel.name}_taps(ptr %planes, ptr %edges)" for kernel in self.kernels]
        body = "\n".join(taps + calls)
        return f"""
define i64 @run(ptr %first, ptr %second, ptr %memories, ptr %planes, ptr %edges, ptr %hosts, i64 %cycles) #0 {{
entry:
  br label %cycle
cycle:
  %now = phi ptr [%first, %entry], [%next, %cycle]
  %next = phi ptr [%second, %entry], [%now, %cycle]
  %before = phi i64 [0, %entry], [%count, %cycle]
  {body}
  %count = add i64 %before, 1
  %flag = getelementptr i8, ptr %next, i64 {self._done_offset}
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

    def _fetch(self, emitter: Emitter, index: int) -> Word:
        code, node = emitter.code, self.graph.nodes[index]
        if index in self._relay:
            return self._relay.take(code, index)
        if node.op == "reg":
            return code.load(code.pointer("%now", self.registers[index]), node.width)
        if node.op == "read":
            (memory, piece), address = node.detail, node.inputs[0]
            row = emitter.once((memory, address), lambda: self._row(emitter, memory, address, (1,), self._zeros))
            word = code.load(code.pointer(row, 8 * piece), node.width)
            return word._replace(clean=word.bits) if piece else word  # `scramble` fills the whole of a last piece.
        number, wire, line, piece = node.detail
        halves = self.kernels[number].taps[wire][2 * piece : 2 * piece + 2]  # A kernel's words are half as wide.
        bits, joined = stored_bits(node.width), "0"
        for half, (span, offset) in enumerate(halves):
            width = span.stop - span.start
            word = code.load(code.pointer("%edges", offset + line * stored_bits(width) // 8), width)
            joined = code.apply("or", bits, joined, code.apply("shl", bits, code.resize(*word[:2], bits), 32 * half))
        return Word(joined, bits, node.width)

    def _row(self, emitter: Emitter, memory: Memory, address: Nets, enable: Nets, otherwise: int) -> str:
        """A pointer to the word, or to the spare row `otherwise` if there is no such word or no enable."""
        code, index = emitter.code, emitter.value(address, 64)
        if memory.host is None:
            offset, size = self._memories[memory]
            base, depth = code.pointer("%memories", offset), str(memory.depth)
        else:
            entry = 16 * self.hosts.index(memory.host)
            base = code(f"load ptr, ptr {code.pointer('%hosts', entry)}")
            depth = code.load(code.pointer("%hosts", entry + 8), 64).name
            size = 8 * pieces(memory.width)
        row = code.pointer(base, 0, code.apply("mul", 64, index, size))
        if enable == (1,) and memory.depth >> len(address):
            return row
        exists = code.apply("and", 1, code.apply("icmp ult", 64, index, depth), emitter.value(enable, 1))
        return code(f"select i1 {exists}, ptr {row}, ptr {code.pointer('%memories', otherwise)}")

    @staticmethod
    def _drive_edge(nets: Nets, offset: int, line: int, emitter: Emitter) -> None:
        bits = stored_bits(len(nets))
        emitter.code.store(emitter.code.pointer("%edges", offset + line * bits // 8), emitter.value(nets, bits), bits)

    def _guarded(self, write: Write) -> tuple[Guard, Store]:
        enabled = replace(write, enable=(1,))
        return self._splitter.guard(write.enable[0]), Store(enabled.needs, partial(self._write, [enabled]))

    def _write(self, writes: list[Write], emitter: Emitter) -> None:
        code, stores = emitter.code, []
        for write in writes:
            row = self._row(emitter, write.memory, write.address, write.enable, self._discard)
            for piece, span in enumerate(self.graph.spans(len(write.data))):
                bits = stored_bits(span.stop - span.start)
                mask = emitter.value(write.mask[span], bits) if write.mask else None
                stores.append((code.pointer(row, 8 * piece), emitter.value(write.data[span], bits), mask, bits))
        for pointer, value, mask, bits in stores:
            if mask is not None:
                old = code.load(pointer, bits).name
                value = code.apply("xor", bits, old, code.apply("and", bits, code.apply("xor", bits, old, value), mask))
            code.store(pointer, value, bits)

    def _follows_read(self, write: Write) -> bool:
        cone = self.graph.cone(write.needs)
        return any(self.graph.nodes[index].op == "read" for index in cone)

    def probe_nets(self, path: tuple[str, ...] | str) -> list[tuple[int, int]]:
        """The offset and width of each register that holds a probed signal, lowest bits first."""
        return [(self.registers[index], self.graph.nodes[index].width) for index in nodes_of(self.graph.outputs[path])]


def _contents(banks: list[Memory]) -> Words | int:
    """What the banks hold at power-up, their words side by side. Zeros cost nothing until a run touches them."""
    if not any(any(bank.init) for bank in banks):
        return 0
    width = banks[0].width
    contents = np.zeros((banks[0].depth, len(banks), pieces(width)), np.uint64)
    for at, bank in enumerate(banks):
        for address, word in enumerate(bank.init):
            contents[address, at] = np.frombuffer(
                (word % (1 << width)).to_bytes(8 * pieces(width), "little"), np.uint64
            )
    return contents.ravel()
