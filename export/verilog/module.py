"""The text of one module."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from amaranth.hdl import Signal, Value

from .expressions import Expressions, state_name
from .hierarchy import Cell, Node
from .logic import CLOCK, RESET, Set, Statement
from .loops import INDEX, SERIAL, rolled
from .names import Names
from .ports import port_name
from .signals import Signals
from .text import bit_range, block, docstring_comment, indented, literal, select, wrapped
from .words import Net, Op, Piece, Word, cut, join, nets_in, repeat, whole, width_of

NAME = "`name"
"""Stands for the module's name in its text."""

_MANY = 8  # Pieces of a word that are worth looking for a loop in, and instances that are worth an array.


class Writer:
    """Writes a node as `text`, and names its `ports`. `register` gives the module's name for a child's text.

    A top has exactly the `given` ports, in their order.
    """

    def __init__(
        self, node: Node, signals: Signals, register: Callable[[Node, str], str], given: dict[Net, str] | None = None
    ) -> None:
        self._node, self._signals, self._scope = node, signals, Names()
        self._wishes = self._members(node.origin, "")
        self._scope.new(INDEX)
        self.ports = {net: self._scope.new(name) for net, name in (given or self._own_ports()).items()}
        self._names = dict(self.ports)
        self._cells = [part if isinstance(part, Cell) else self._child(part, register) for part in node.parts]
        self._wires = dict(node.wires)
        self._left_out: dict[Net, Word] = {}
        self._declarations: list[str] = []
        self._items: list[str] = []
        self._leave_out_wiring()
        self._share_names()
        self.text = self._write()

    def _members(self, component: object, prefix: str) -> dict[int, str]:
        """The name of each signal of a signature, by its `duid`."""
        members = component.signature.flatten(component) if hasattr(component, "signature") else ()
        values = ((prefix + "_".join(map(str, path)), Value.cast(value)) for path, _, value in members)
        return {value.duid: name for name, value in values if isinstance(value, Signal)}

    def _wish(self, net: Net) -> str:
        signal, field = self._signals.fields.get(net, (-1, ""))
        return port_name(self._wishes[signal], field) if signal in self._wishes else net.name

    def _own_ports(self) -> dict[Net, str]:
        """The clock and reset, the signature's members in its order, and any other net that crosses the boundary."""
        members, crossing = list(self._wishes), self._node.inputs | self._node.outputs
        nets = [net for net in self._signals.fields if net in crossing]
        nets.sort(key=lambda net: [*members, self._signals.fields[net][0]].index(self._signals.fields[net][0]))
        return {net: self._wish(net) for net in (CLOCK, RESET, *nets) if net in crossing}

    def _child(self, node: Node, register: Callable[[Node, str], str]) -> Cell:
        self._wishes = self._members(node.origin, f"{node.name}_") | self._wishes
        writer = Writer(node, self._signals, register)
        cell = Cell(node.name, register(node, writer.text), {})
        cell.inputs = {port: net.word for net, port in writer.ports.items() if net in node.inputs}
        cell.outputs = {port: net for net, port in writer.ports.items() if net in node.outputs}
        return cell

    def _leave_out_wiring(self) -> None:
        """Of nets that nothing reads, that only rename some bits, or that only lead to one input of a cell."""
        readers = Counter(nets_in(word for cell in self._cells for word in cell.inputs.values()))
        for net, word in self._node.wires.items():
            renames = len(word) == 1 and not isinstance(word[0].source, Op) and word[0].source is not net
            if net not in self.ports and (renames or (net not in self._node.own_reads and readers[net] < 2)):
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

    def _write(self) -> str:
        node = self._node
        self._wires = {net: self._wired(word) for net, word in self._wires.items()}
        cells = [replace(x, inputs={port: self._wired(word) for port, word in x.inputs.items()}) for x in self._cells]
        roots = [(self._names.get(net) or self._wish(net), word) for net, word in self._wires.items()]
        roots += [(f"{cell.name}_{port}", word) for cell in cells for port, word in cell.inputs.items()]
        roots += [(name, self._wired(word)) for name, word in node.clocked_words()]
        self._expressions = Expressions(roots, self._wired, self._name)
        named, self._wires = list(self._wires), self._wires | self._expressions.wires

        for net in node.registers:
            states = [f"{state_name(net, value)} = {literal(value, net.width)}" for value in net.states]
            self._declarations += [wrapped(f"localparam {bit_range(net.width)}{', '.join(states)};")] * bool(states)
            self._declare(net, "reg", f" = {literal(net.init, net.width)}")
        for net in (net for cell in cells for net in cell.outputs.values()):
            self._declare(net, "wire")
        for net in named:
            self._name(net)
        clocked = block("always @(posedge clk)", self._statements(node.clocked)) if node.registers else ""
        instances = rolled([self._instance(cell) for cell in cells], self._scope, "lanes")
        paragraphs = ["\n".join(self._declarations), "\n".join(self._items), clocked, *instances]
        body = "\n\n".join(filter(None, paragraphs))
        body = f"genvar {INDEX};\n{body}" if "endgenerate" in body else body
        ports = ",\n".join(map(self._port, self.ports))
        return f"{docstring_comment(node.origin)}module {NAME} (\n{indented(ports)}\n);\n{indented(body)}\nendmodule\n"

    def _port(self, port: Net) -> str:
        name = self.ports[port]
        for net in self._node.registers:
            if self._names[net] == name:
                return f"output reg {bit_range(net.width)}{name} = {literal(net.init, net.width)}"
        return f"{'output' if port in self._node.outputs else 'input'} wire {bit_range(port.width)}{name}"

    def _declare(self, net: Net, kind: str, start: str = "") -> None:
        if net not in self._names:
            self._names[net] = self._scope.new(self._wish(net))
            self._declarations.append(f"{kind} {bit_range(net.width)}{self._names[net]}{start};")

    def _name(self, net: Net) -> str:
        """The net's name. A wire is defined before its first use, or in a cycle of words, declared before it."""
        if net in self._wires:
            self._define(net, self._wires.pop(net))
        self._declare(net, "wire")
        return self._names[net]

    def _define(self, net: Net, word: Word) -> None:
        text = self._expressions.text(word)
        declared = net in self._names
        name = self._names[net] = self._names.get(net) or self._scope.new(self._wish(net))
        head = f"assign {name}" if declared else f"wire {bit_range(net.width)}{name}"
        items, low = [], 0
        for piece in word if len(word) >= _MANY else ():
            target = select(name, net.width, low, piece.width)
            items.append(wrapped(f"assign {target} = {self._expressions.text((piece,))};"))
            low += piece.width
        loops = rolled(items, self._scope, f"{name}_part")
        if len(loops) < len(items):
            self._items += [f"{head};"] * (not declared) + loops
        else:
            self._items.append(wrapped(f"{head} = {text};"))

    def _statements(self, statements: Sequence[Statement]) -> list[str]:
        lines = []
        for each in statements:
            if isinstance(each, Set):
                target = select(self._names[each.net], each.net.width, each.low, width_of(each.word))
                lines.append(wrapped(f"{target} <= {self._expressions.text(self._wired(each.word), each.net)};"))
                continue
            apart = each.exclusive and not each.otherwise
            heads = [f"if ({self._expressions.text(self._wired(condition))})" for condition, _ in each.branches]
            bodies = [self._statements(body) for _, body in each.branches]
            blocks = [block(head, body) for head, body in zip(heads, bodies, strict=True) if body or not apart]
            blocks += [block("", self._statements(each.otherwise)).lstrip()] * bool(each.otherwise)
            lines += blocks if apart else [re.sub(r"(?m)^end\nelse", "end else", "\nelse ".join(blocks))]
        return lines

    def _instance(self, cell: Cell) -> str:
        ports = []
        for port, word in cell.inputs.items():
            if len(word) >= _MANY or _needs_target(word):
                self._define(net := Net(f"{cell.name}_{port}", width_of(word)), word)
                word = net.word
            ports.append(wrapped(f".{port}({self._expressions.text(word)})"))
        ports += [f".{port}({self._names[net]})" for port, net in cell.outputs.items()]
        name = re.sub(r"(?<=\D)(?=\d+$)", SERIAL, self._scope.new(cell.name))
        parameters = ", ".join(f".{key}({value})" for key, value in cell.parameters.items())
        connections = indented(",\n".join(ports))
        return f"{cell.module} {f'#({parameters}) ' * bool(parameters)}{name} (\n{connections}\n);"


def _needs_target(word: Word) -> bool:
    """A product wider than its factors. In a port's connection, tools compute it only as wide as those."""
    op = word[0].source
    return isinstance(op, Op) and op.kind == "*" and max(map(width_of, op.operands)) < word[0].width
