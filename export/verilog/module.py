"""The text of one module."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .expressions import Expressions
from .hierarchy import Cell, Node
from .library import Library, kind_of
from .logic import CLOCK, RESET, Choice, Set, Statement
from .loops import SERIAL, rolled
from .names import THIS_MODULE
from .nets import Nets
from .signals import Signals
from .text import bit_range, block, docstring_comment, indented, literal, select, wrapped
from .words import Net, Op, Piece, Word, cut, join, nets_in, repeat, whole, width_of

_MANY = 8  # Pieces of a word that are worth looking for a loop in, and instances that are worth an array.


class Writer:
    """Writes a node as `text`, names its `ports`, and puts its children into the library.

    A top has exactly the `given` ports, in their order.
    """

    def __init__(
        self, node: Node, signals: Signals, library: Library, initial_values: bool, given: list[Net] | None = None
    ) -> None:
        self._node = node
        self._signals = signals
        self._initial_values = initial_values
        self._nets = Nets(node, signals)
        self._names = self._nets.names
        self._scope = self._nets.scope
        if given is None:
            self._nets.name(net for net in (CLOCK, RESET) if net in node.inputs)
            self._nets.name(self._crossing_nets())
        else:
            self._names |= {net: self._scope.new(net.name) for net in given}
        self.ports = dict(self._names)
        self._index = self._scope.new("n", "lane")

        self._cells = [part if isinstance(part, Cell) else self._child(part, library) for part in node.parts]
        self._wires = dict(node.wires)
        self._left_out: dict[Net, Word] = {}
        self._declarations: list[str] = []
        self._leave_out_wiring()
        self._share_names()
        self._wires = {net: self._wired(word) for net, word in self._wires.items()}
        self._cells = [self._connected(cell) for cell in self._cells]
        self._nets.learn(self._cells)
        self._expressions = Expressions(self._roots(), self._wired, self._nets)
        self.text = self._write()

    def _crossing_nets(self) -> list[Net]:
        crossing = self._node.inputs | self._node.outputs
        return self._nets.in_signature_order(net for net in self._signals.fields if net in crossing)

    def _child(self, node: Node, library: Library) -> Cell:
        writer = Writer(node, self._signals, library, self._initial_values)
        cell = Cell(node.name, library.add(writer.text, kind_of(node.origin)), {})
        cell.inputs = {port: net.word for net, port in writer.ports.items() if net in node.inputs}
        cell.outputs = {port: net for net, port in writer.ports.items() if net in node.outputs}
        return cell

    def _leave_out_wiring(self) -> None:
        """Of nets that nothing reads, that only rename some bits, or that only lead to one input of a cell."""
        readers = Counter(nets_in(word for cell in self._cells for word in cell.inputs.values()))
        for net, word in self._node.wires.items():
            renames = len(word) == 1 and not isinstance(word[0].source, Op) and word[0].source is not net
            is_shared = net in self._node.own_reads or readers[net] > 1
            if net not in self.ports and (renames or not is_shared):
                self._left_out[net] = self._wires.pop(net)

    def _wired(self, word: Word) -> Word:
        def follow(piece: Piece) -> Word:
            if not isinstance(piece.source, Net) or piece.source not in self._left_out:
                return (piece,)
            bits = self._wired(cut(self._left_out[piece.source], piece.low, 1 if piece.repeated else piece.width))
            return repeat(bits, piece.width) if piece.repeated else bits

        return join(map(follow, word))

    def _share_names(self) -> None:
        """A net that an output only copies is that output, and like outputs of numbered cells are an array."""
        for port in self.ports:
            source = whole(self._wired(self._wires.get(port, ())))
            if isinstance(source, Net) and source not in self._names:
                self._names[source] = self.ports[port]
                del self._wires[port]
        families: dict[tuple[str, int], dict[int, Net]] = defaultdict(dict)
        for cell in self._cells:
            if numbered := re.fullmatch(r"(.*\D)(\d+)", cell.name):
                for output, net in cell.outputs.items():
                    if net not in self._names:
                        families[f"{numbered[1]}_{output}", net.width][int(numbered[2])] = net
        for (wish, width), nets in families.items():
            if len(nets) >= _MANY:
                name = self._scope.new(wish)
                self._declarations.append(f"wire {bit_range(width)}{name}[{min(nets)}:{max(nets)}];")
                self._names |= {net: f"{name}[{number}]" for number, net in nets.items()}

    def _connected(self, cell: Cell) -> Cell:
        """The cell with its inputs' own words, or with a new wire where a word does not suit a connection."""
        inputs = {}
        for port, word in cell.inputs.items():
            inputs[port] = self._wired(word)
            if len(inputs[port]) >= _MANY or _needs_target(inputs[port]):
                net = Net(f"{cell.name}_{port}", width_of(word))
                self._wires[net] = inputs[port]
                inputs[port] = net.word
        return replace(cell, inputs=inputs)

    def _roots(self) -> Iterator[tuple[str, Word]]:
        for net, word in self._wires.items():
            yield self._names.get(net) or self._nets.wish(net), word
        for cell in self._cells:
            for port, word in cell.inputs.items():
                yield f"{cell.name}_{port}", word
        for name, word in self._node.clocked_words():
            yield name, self._wired(word)

    def _write(self) -> str:
        node = self._node
        declared = set(self._names)
        cell_outputs = [net for cell in self._cells for net in cell.outputs.values()]
        self._nets.name([*node.registers, *cell_outputs, *self._wires])
        self._nets.name(self._expressions.wires)
        for kind, nets in (("reg", node.registers), ("wire", cell_outputs)):
            self._declarations += [self._declaration(kind, net) for net in nets if net not in declared]

        assignments = self._assignments(self._wires | self._expressions.wires, declared)
        clocked = self._clocked()
        instances = rolled([self._instance(cell) for cell in self._cells], self._scope, self._index, "lanes")
        declarations = "\n".join([*self._state_constants(), *self._declarations])
        paragraphs = [declarations, self._initial(), "\n".join(assignments), clocked, *instances, self._unused()]
        body = "\n\n".join(filter(None, paragraphs))
        if "endgenerate" in body:
            body = f"genvar {self._index};\n{body}"
        registers = {self._names[net] for net in node.registers}
        ports = ",\n".join(self._port(net, registers) for net in self.ports)
        head = f"{docstring_comment(node.origin)}module {THIS_MODULE}"
        return f"{head} (\n{indented(ports)}\n);\n{indented(body)}\nendmodule\n"

    def _declaration(self, kind: str, net: Net) -> str:
        return f"{kind} {bit_range(net.width)}{self._names[net]};"

    def _port(self, port: Net, registers: set[str]) -> str:
        direction = "output" if port in self._node.outputs else "input"
        kind = "reg" if self.ports[port] in registers else "wire"
        return f"{direction} {kind} {bit_range(port.width)}{self.ports[port]}"

    def _state_constants(self) -> Iterator[str]:
        for net, names in self._nets.states.items():
            if constants := [f"{name} = {literal(value, net.width)}" for value, name in sorted(names.items())]:
                yield wrapped(f"localparam {bit_range(net.width)}{', '.join(constants)};")

    def _initial(self) -> str:
        if not self._initial_values or not self._node.registers:
            return ""
        lines = [f"{self._names[net]} = {literal(net.init, net.width)};" for net in self._node.registers]
        return block("initial", lines)

    def _unused(self) -> str:
        """Linters know by its name that this wire, and so all that it reads, is left unused on purpose."""
        outputs = {name for net, name in self.ports.items() if net in self._node.outputs}
        bits = ", ".join(self._nets.unread(outputs))
        return wrapped(f"wire {self._scope.new('unused')} = &{{1'b0, {bits}}};") if bits else ""

    def _assignments(self, wires: Mapping[Net, Word], declared: set[Net]) -> list[str]:
        """A wire is defined before its first use, or in a cycle of words, declared before it."""
        values = {}
        reads = {}
        for net, word in wires.items():
            self._nets.recent.clear()
            values[net] = self._expressions.text(word)
            reads[net] = [source for source in self._nets.recent if source in wires]

        lines = []
        for net in _sources_first(reads):
            for source in reads[net]:
                if source not in declared:
                    declared.add(source)
                    self._declarations.append(self._declaration("wire", source))
            name = self._names[net]
            if loops := self._loops(net, wires[net]):
                if net not in declared:
                    lines.append(self._declaration("wire", net))
                lines += loops
            elif net in declared:
                lines.append(wrapped(f"assign {name} = {values[net]};"))
            else:
                lines.append(wrapped(f"wire {bit_range(net.width)}{name} = {values[net]};"))
            declared.add(net)
        return lines

    def _loops(self, net: Net, word: Word) -> list[str]:
        """The net's assignments piece by piece, if loops make those fewer."""
        if len(word) < _MANY:
            return []
        name = self._names[net]
        items = []
        low = 0
        for piece in word:
            target = select(name, net.width, low, piece.width)
            items.append(wrapped(f"assign {target} = {self._expressions.text((piece,))};"))
            low += piece.width
        loops = rolled(items, self._scope, self._index, f"{name}_part")
        return loops if len(loops) < len(items) else []

    def _clocked(self) -> str:
        if not self._node.registers:
            return ""
        return block(f"always @(posedge {self._nets.read(CLOCK, 0, 1)})", self._statements(self._node.clocked))

    def _statements(self, statements: Sequence[Statement]) -> list[str]:
        lines = []
        for each in statements:
            if isinstance(each, Set):
                target = select(self._names[each.net], each.net.width, each.low, width_of(each.word))
                lines.append(wrapped(f"{target} <= {self._expressions.text(self._wired(each.word), each.net)};"))
            else:
                lines += self._choice(each)
        return lines

    def _choice(self, choice: Choice) -> list[str]:
        needs_else = bool(choice.otherwise) or not choice.exclusive
        blocks = []
        for condition, body in choice.branches:
            lines = self._statements(body)
            if lines or needs_else:
                blocks.append(block(f"if ({self._expressions.text(self._wired(condition))})", lines))
        if not needs_else:
            return blocks
        if choice.otherwise:
            blocks.append(block("", self._statements(choice.otherwise)).lstrip())
        return [re.sub(r"(?m)^end\nelse", "end else", "\nelse ".join(blocks))]

    def _instance(self, cell: Cell) -> str:
        ports = [wrapped(f".{port}({self._expressions.text(word)})") for port, word in cell.inputs.items()]
        ports += [f".{port}({self._names[net]})" for port, net in cell.outputs.items()]
        name = re.sub(r"(?<=\D)(?=\d+$)", SERIAL, self._scope.new(cell.name, f"{cell.name}_unit"))
        module = cell.module
        if cell.parameters:
            parameters = ", ".join(f".{key}({value})" for key, value in cell.parameters.items())
            module += f" #({parameters})"
        connections = indented(",\n".join(ports))
        return f"{module} {name} (\n{connections}\n);"


def _needs_target(word: Word) -> bool:
    """A product wider than its factors. In a port's connection, tools compute it only as wide as those."""
    op = word[0].source
    return isinstance(op, Op) and op.kind == "*" and max(map(width_of, op.operands)) < word[0].width


def _sources_first(reads: Mapping[Net, list[Net]]) -> Iterator[Net]:
    """Each net after those that it reads, but for cycles. Logic may be deeper than Python's stack."""
    seen = set()
    ahead = [(net, False) for net in reversed(list(reads))]
    while ahead:
        net, is_ready = ahead.pop()
        if is_ready:
            yield net
        elif net not in seen:
            seen.add(net)
            ahead.append((net, True))
            ahead += [(source, False) for source in reversed(reads[net])]
