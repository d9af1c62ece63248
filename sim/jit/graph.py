"""A circuit as word-level nodes, and the passes that make it ready for code generation."""

import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from macgrid.spec.errors import MacgridError

Nets = tuple[int, ...]
"""Bits, lowest first. 0 and 1 are constants, and any other is `node << 16 | bit`."""

BITWISE = ("~", "&", "|", "^", "mux")
# The low bits of these results need only the low bits of these inputs.
_LOW_BITS = dict.fromkeys(("+", "-", "*", "&", "|", "^"), (0, 1)) | dict.fromkeys(("~", "<<", "reg"), (0,))
_LOW_BITS["mux"] = (1, 2)


class Uncompilable(MacgridError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the jit back end cannot compile {what}; change the design, or use another back end")


@dataclass
class Node:
    """An operator of Amaranth's netlist, or one of these, with its `detail`:

    "reg" (initial value), "read" (memory, piece), "input" (port, piece), "tap" (mesh, wire, line, piece), "clock".
    Outside a mesh, an input's detail ends up as its offset among the edges.
    """

    op: str
    width: int
    inputs: tuple[Nets, ...] = ()
    detail: Any = None

    def sources(self, known: Mapping[int, int] = {}) -> list[int]:
        """The nodes that this one's value follows within a cycle, where some selects have a `known` value."""
        if self.op == "mux" and self.inputs[0][0] in known:
            return nodes_of(self.inputs[2 - known[self.inputs[0][0]]])
        return [] if self.op == "reg" else [index for nets in self.inputs for index in nodes_of(nets)]


@dataclass(frozen=True, eq=False)
class Memory:
    """`depth` words of `width` bits, zero without an `init`. One with a `host` name is an array given at run time."""

    width: int
    depth: int = 0
    init: tuple[int, ...] = ()
    host: str | None = None


@dataclass
class Write:
    """If `enable`, which is one net, the data's bits go to the address: all of them, or those set in the `mask`."""

    memory: Memory
    address: Nets
    data: Nets
    enable: Nets
    mask: Nets = ()

    @property
    def inputs(self) -> tuple[Nets, Nets, Nets, Nets]:
        return self.address, self.data, self.enable, self.mask

    @property
    def needs(self) -> Nets:
        return sum(self.inputs, ())


@dataclass
class Graph:
    """`outputs` holds what is observed, by any key. Registers, ports and bitwise nodes are at most `word` bits wide."""

    word: int
    nodes: dict[int, Node] = field(default_factory=dict)
    writes: list[Write] = field(default_factory=list)
    outputs: dict[Any, Nets] = field(default_factory=dict)
    aliases: dict[int, int] = field(default_factory=dict)
    next_index: int = 1
    order: list[int] = field(default_factory=list)
    """Once it is finished: each node after its sources."""

    def add(self, op: str, width: int, *inputs: Nets, detail: Any = None) -> Nets:
        index = self.next_index
        self.next_index += 1
        self.nodes[index] = Node(op, width, inputs, detail)
        return nets_of(index, width)

    def spans(self, width: int, size: int = 0) -> list[slice]:
        size = size or self.word
        return [slice(start, min(start + size, width)) for start in range(0, width, size)]

    def source(self, op: str, width: int, *detail: Any, inputs: tuple[Nets, ...] = ()) -> Nets:
        """A value that comes from storage, a word at a time."""
        nets: list[int] = []
        for piece, span in enumerate(self.spans(width)):
            nets += self.add(op, span.stop - span.start, *inputs, detail=(*detail, piece))
        return tuple(nets)

    def bitwise(self, op: str, *inputs: Nets, size: int = 0) -> Nets:
        select = inputs[:1] if op == "mux" else ()
        if select in (((0,),), ((1,),)):
            return inputs[2 - select[0][0]]
        nets: list[int] = []
        for span in self.spans(len(inputs[-1]), size):
            nets += self.add(op, span.stop - span.start, *select, *(data[span] for data in inputs[len(select) :]))
        return tuple(nets)

    def register(self, data: Nets, init: int = 0) -> Nets:
        nets: list[int] = []
        for span in self.spans(len(data)):
            nets += self.add("reg", span.stop - span.start, data[span], detail=init >> span.start)
        return tuple(nets)

    def connect(self, placeholder: Nets, nets: Nets) -> None:
        self.aliases.update(zip(placeholder, nets, strict=True))

    def resolve(self, nets: Nets) -> Nets:
        aliases, resolved = self.aliases, []
        if aliases.keys().isdisjoint(nets):
            return nets
        for first in nets:
            net, hops = first, 0
            while net in aliases:
                net, hops = aliases[net], hops + 1
                if hops > len(aliases):
                    raise Uncompilable("a combinational loop")
            if hops > 1:
                aliases[first] = net
            resolved.append(net)
        return tuple(resolved)

    def cone(self, nets: Nets, known: Mapping[int, int] = {}) -> set[int]:
        """The nodes that the nets follow within a cycle, where some selects have a `known` value."""
        pending = nodes_of(nets)
        found = set(pending)
        while pending:
            pending += (fresh := set(self.nodes[pending.pop()].sources(known)) - found)
            found |= fresh
        return found

    def finish(self) -> None:
        """Resolve all wiring, drop what nothing observes, and make sure that the rest can be put in order."""
        while True:
            for node in self.nodes.values():
                node.inputs = tuple(map(self.resolve, node.inputs))
            for write in self.writes:
                write.address, write.data, write.enable, write.mask = map(self.resolve, write.inputs)
            self.outputs = {key: self.resolve(nets) for key, nets in self.outputs.items()}
            self._narrow()
            try:
                sources = {index: node.sources() for index, node in self.nodes.items()}
                self.order = list(graphlib.TopologicalSorter(sources).static_order())
                return
            except graphlib.CycleError as error:
                self._split_into_bits(error.args[1])

    def _narrow(self) -> None:
        """Cut each node to the bits that are used. Amaranth's results grow, and most are then truncated."""
        used: dict[int, int] = {}
        pending = [*self.outputs.values()]
        pending += [nets for write in self.writes for nets in write.inputs]
        while pending:
            for index, start, length, _ in runs(pending.pop()):
                if index and start + length > used.get(index, 0):
                    used[index] = start + length
                    pending += self._inputs_for(self.nodes[index], start + length)
        self.nodes = {index: node for index, node in self.nodes.items() if index in used}
        for index, node in self.nodes.items():
            if node.op in _LOW_BITS:
                node.width, node.inputs = used[index], self._inputs_for(node, used[index])

    @staticmethod
    def _inputs_for(node: Node, width: int) -> tuple[Nets, ...]:
        return tuple(nets[:width] if at in _LOW_BITS.get(node.op, ()) else nets for at, nets in enumerate(node.inputs))

    def _split_into_bits(self, cycle: list[int]) -> None:
        """A word may depend on itself while no bit does, as in a ripple carry."""
        splittable = {index for index in cycle if self.nodes[index].op in BITWISE and self.nodes[index].width > 1}
        if not splittable:
            raise Uncompilable("a combinational loop")
        for index in splittable:
            node = self.nodes.pop(index)
            self.connect(nets_of(index, node.width), self.bitwise(node.op, *node.inputs, size=1))


def constant(value: int, width: int) -> Nets:
    return tuple(value >> bit & 1 for bit in range(width))


def nets_of(index: int, width: int) -> Nets:
    return tuple(range(index << 16, (index << 16) + width))


def nodes_of(nets: Nets) -> list[int]:
    return [index for index in dict.fromkeys(net >> 16 for net in nets) if index]


def runs(nets: Nets) -> Iterator[tuple[int, int, int, int]]:
    """Each stretch (node, start, length, repeats): consecutive bits of one node, then repeats of the last of them.

    Constants are node 0, with their value as `start`.
    """
    at, count = 0, len(nets)
    while at < count:
        first, end = nets[at], at + 1
        if first < 2:
            while end < count and nets[end] < 2:
                end += 1
            yield 0, sum(bit << place for place, bit in enumerate(nets[at:end])), end - at, 0
            at = end
            continue
        while end < count and nets[end] == first + end - at:
            end += 1
        length = end - at
        while end < count and nets[end] == nets[end - 1]:
            end += 1
        yield first >> 16, first & 0xFFFF, length, end - at - length
        at = end
