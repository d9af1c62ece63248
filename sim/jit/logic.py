"""One clock cycle of a component as LLVM IR: its scalar logic and memories, around the meshes' kernels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..bench.base import Words, pieces
from .branches import Branch, Store
from .emit import Code, Emitter, Word, stored_bits
from .graph import Memory, Nets, Write
from .guards import Guard, Splitter
from .host import Host
from .kernel import Kernel
from .layout import Buffer, Layout
from .netlist import Netlist
from .registers import Registers
from .relay import Relay
from .team import Helper, Team

BUFFERS = ("now", "next", "memories", "planes", "edges", "hosts")
PARAMETERS = ", ".join(f"ptr noalias %{buffer}" for buffer in BUFFERS)
_FUNCTION_SIZE = 6000  # LLVM's time grows faster than a block's length, so long logic is cut into functions.
_SMALL_MEMORY_BITS = 1 << 15

Drive = tuple[Nets, int]
"""At most a word, and the offset among the edges to store it at."""


class Functions(NamedTuple):
    """Their definitions, the calls that must come before each cycle, and those that are the cycle."""

    text: str
    showing: list[str]
    clocking: list[str]


class Logic:
    """The functions of a netlist whose graph is finished. Their names start with `name`.

    Registers are read from `now` and written to `next`, which trade places every cycle. `hosts` holds an address and a
    length for each host array. `edges` holds what passes to and from meshes, copies and links.

    Attributes
    ----------
    work : About the instructions of a cycle, with every branch taken.
    small_memories : The bytes of `memories` that the small ones fill.
    write_flag : Unless None, the offset among the edges of a byte that a write to any other memory sets.
    """

    def __init__(
        self, netlist: Netlist, name: str, host: Host, edges: Layout, *, hosts: Sequence[str] = (), probes: bool = False
    ) -> None:
        self.name, self.hosts = name, hosts
        self.graph = graph = netlist.graph
        self.layouts = {"now": Layout(), "memories": Layout(), "planes": Layout(), "edges": edges}
        self.kernels = [
            Kernel(mesh, f"{name}_mesh{number}", host, self.layouts["planes"], edges, probes)
            for number, mesh in enumerate(netlist.meshes)
        ]
        self.work = len(graph.nodes) + sum(kernel.work for kernel in self.kernels)
        self._banded = max((each for each in self.kernels if each.bands > 1), key=lambda x: x.bands, default=None)
        self.teams = [Team(f"{self._banded.name}_step", self._banded.bands, edges)] if self._banded else []
        self._splitter = Splitter(graph)
        self._state = Registers(graph, self._splitter, self.layouts["now"])
        self.registers = self._state.offsets
        self.write_flag: int | None = None

        memories = [node.detail[0] for node in graph.nodes.values() if node.op == "read"]
        memories += [write.memory for write in graph.writes]
        widest = pieces(max((memory.width for memory in memories), default=0)) + 1
        self._zeros, self._discard = (self.layouts["memories"].reserve(0, 8 * widest) for _ in range(2))
        own = [memory for memory in dict.fromkeys(memories) if memory.host is None]
        start = self.layouts["memories"].align()
        self._memories = self._place([memory for memory in own if _is_small(memory)])
        self.small_memories = range(start, self.layouts["memories"].align())
        self._memories |= self._place([memory for memory in own if not _is_small(memory)])

    def helpers(self, buffers: Mapping[str, Buffer], threads: int) -> Iterator[Helper]:
        """Those that a cycle can use, if it may have this many threads in all."""
        if self._banded:
            bands, work = self._banded.bands, self._banded.work
            yield from self.teams[0].helpers(buffers["planes"], buffers["edges"], bands, threads, work)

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

    def functions(self, drives: Sequence[Drive] = (), shown: Sequence[Drive] = ()) -> Functions:
        """Clocking also stores the `drives`. Showing stores the values `shown`, which follow no input."""
        relay = Relay(self.layouts["memories"])
        showing = self._cut("show", [partial(self._drive_edge, *drive) for drive in shown], relay)
        clocking = self._cut("logic", self._stores(drives), relay)
        text = "".join(code.function(name, PARAMETERS) for name, code in (showing | clocking).items())
        shows = [f"call void @{kernel.name}_taps(ptr %planes, ptr %edges)" for kernel in self.kernels]
        shows += [f"call void @{name}({PARAMETERS})" for name in showing]
        clocks = [f"call void @{name}({PARAMETERS})" for name in clocking]
        for kernel in self.kernels:
            text += kernel.functions()
            if kernel is self._banded:
                text += self.teams[0].functions()
                clocks.append(f"call void @{kernel.name}_step_shared(ptr %planes, ptr %edges, i64 {kernel.bands})")
            else:
                clocks += [
                    f"call void @{kernel.name}_step(ptr %planes, ptr %edges, i64 {x})" for x in range(kernel.bands)
                ]
        return Functions(text, shows, clocks)

    def _stores(self, drives: Sequence[Drive]) -> list[Callable[[Emitter], None]]:
        edges = [
            (self.graph.outputs[number, wire, line][span], offset + line * stored_bits(span.stop - span.start) // 8)
            for number, kernel in enumerate(self.kernels)
            for wire, spans in kernel.inputs.items()
            for span, offset in spans
            for line in range(1 if wire == "rst" else len(kernel.mesh.inputs[wire]))
        ]
        driving = [[((), Store(edge[0], partial(self._drive_edge, *edge)))] for edge in [*edges, *drives]]
        stores: list[Callable[[Emitter], None]] = [self._state.copy]
        stores += Branch.of([*driving, *self._state.stores.values()]).steps(self.graph, {})
        # Every read comes before any write, also the reads that writes depend on.
        ports: dict[Memory, list[Write]] = {}
        for write in self.graph.writes:
            ports.setdefault(write.memory, []).append(write)
        entangled = [writes for writes in ports.values() if any(map(self._follows_read, writes))]
        stores.append(partial(self._write, [write for writes in entangled for write in writes]))
        apart = [list(map(self._guarded, writes)) for writes in ports.values() if writes not in entangled]
        stores += Branch.of(apart).steps(self.graph, {})
        return stores

    def _cut(self, kind: str, stores: Iterable[Callable[[Emitter], None]], relay: Relay) -> dict[str, Code]:
        codes: dict[str, Code] = {}
        remaining = iter(stores)
        for first in remaining:
            emitter = Emitter(self.graph, Code(), partial(self._fetch, relay), self.registers, relay)
            first(emitter)
            while len(emitter.code.lines) < _FUNCTION_SIZE and (store := next(remaining, None)):
                store(emitter)
            relay.offer(emitter)
            codes[f"{self.name}_{kind}{len(codes)}"] = emitter.code
        return codes

    def drop_netlist(self) -> None:
        """Once the functions are written, only probes need it, and a chip's takes hundreds of megabytes."""
        del self.graph, self._splitter, self._state

    def _fetch(self, relay: Relay, emitter: Emitter, index: int) -> Word:
        code, node = emitter.code, self.graph.nodes[index]
        if index in relay:
            return relay.take(code, index)
        if node.op == "reg":
            return code.load(code.pointer("%now", self.registers[index]), node.width)
        if node.op == "input":
            return code.load(code.pointer("%edges", node.detail), node.width)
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
    def _drive_edge(nets: Nets, offset: int, emitter: Emitter) -> None:
        bits = stored_bits(len(nets))
        emitter.code.store(emitter.code.pointer("%edges", offset), emitter.value(nets, bits), bits)

    def _guarded(self, write: Write) -> tuple[Guard, Store]:
        enabled = replace(write, enable=(1,))
        return self._splitter.guard(write.enable[0]), Store(enabled.needs, partial(self._write, [enabled]))

    def _write(self, writes: list[Write], emitter: Emitter) -> None:
        code, stores = emitter.code, []
        for write in writes:
            row = self._row(emitter, write.memory, write.address, write.enable, self._discard)
            if self.write_flag is not None and not _is_small(write.memory):
                flag = code.pointer("%edges", self.write_flag)
                code.store(flag, code.apply("or", 8, code.load(flag, 8).name, emitter.value(write.enable, 8)), 8)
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


def _is_small(memory: Memory) -> bool:
    return memory.width * memory.depth <= _SMALL_MEMORY_BITS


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
