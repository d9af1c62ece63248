"""The read-only memories of a mesh's cell. All cells share one copy of each, and every lane looks up its own word."""

from .emit import Emitter, Word, stored_bits
from .graph import Graph


class Roms:
    """A constant array for each of the graph's "read" nodes, with a zero after its last word."""

    def __init__(self, graph: Graph, prefix: str) -> None:
        self._graph = graph
        self._names = {index: f"@{prefix}_rom{index}" for index, node in graph.nodes.items() if node.op == "read"}

    def definitions(self) -> str:
        lines = []
        for index, name in self._names.items():
            node = self._graph.nodes[index]
            memory, piece = node.detail
            bits = stored_bits(node.width)
            words = [(word >> (piece * self._graph.word)) % (1 << node.width) for word in (*memory.init, 0)]
            elements = ", ".join(f"i{bits} {word}" for word in words)
            lines.append(f"{name} = private constant [{len(words)} x i{bits}] [{elements}]\n")
        return "".join(lines)

    def read(self, emitter: Emitter, index: int) -> Word:
        """Lane by lane, which is as fast as a processor's own gather. An address past the end reads the zero."""
        code = emitter.code
        node = self._graph.nodes[index]
        memory, _ = node.detail
        bits = stored_bits(node.width)
        addresses = emitter.value(node.inputs[0], 32)
        exists = code.apply("icmp ult", 32, addresses, memory.depth)
        addresses = code.select(32, exists, addresses, code.literal(memory.depth, 32))

        words = "poison"
        for lane in range(code.lanes):
            address = code(f"extractelement {code.type(32)} {addresses}, i32 {lane}")
            pointer = code(f"getelementptr i{bits}, ptr {self._names[index]}, i32 {address}")
            word = code(f"load i{bits}, ptr {pointer}")
            words = code(f"insertelement {code.type(bits)} {words}, i{bits} {word}, i32 {lane}")
        return Word(words, bits, node.width)
