"""A design as a tree of modules, each with its logic and the nets that cross its boundary."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from amaranth.hdl import Fragment, Instance

from .logic import CLOCK, RESET, Choice, Logic, Set, Statement, flattened, settled
from .signals import Signals
from .words import Net, Word, constant, nets_in, whole, width_of


@dataclass
class Cell:
    """An instance of a module that is written elsewhere."""

    name: str
    module: str
    parameters: dict[str, Any]
    inputs: dict[str, Word] = field(default_factory=dict)
    outputs: dict[str, Net] = field(default_factory=dict)


class Node:
    """One module: a fragment, and all under it.

    Attributes
    ----------
    origin : What the fragment was elaborated from.
    wires : The word of each combinational net.
    clocked, registers : The statements of the clock's edge, and the nets that they set.
    parts : The modules and cells in it.
    reads, drives : The nets that it or anything under it reads, and drives.
    inputs, outputs : Its ports, once `connect` has been called on the top.
    """

    def __init__(self, fragment: Fragment, name: str, signals: Signals) -> None:
        self.name = name
        self.origin = fragment.origins[0] if fragment.origins else fragment
        logic = Logic(signals)
        combinational, self.clocked = (logic.statements(fragment.statements.get(x, [])) for x in ("comb", "sync"))
        self.parts: list[Node | Cell] = []
        for child, label, _ in fragment.subfragments:
            if isinstance(child, Instance):
                self.parts.append(_cell(child, label, logic, combinational))
            else:
                self.parts.append(Node(child, label or "unit", signals))
        self.wires = settled(combinational)
        self.registers = list(dict.fromkeys(each.net for each in flattened(self.clocked) if isinstance(each, Set)))
        resets: list[Statement] = [Set(net, 0, constant(net.init, net.width)) for net in self.registers if net.resets]
        if resets:
            self.clocked.append(Choice([(RESET.word, resets)], [], False))

        cells = [part for part in self.parts if isinstance(part, Cell)]
        self.own_reads = set(nets_in([*self.wires.values(), *(word for _, word in self.clocked_words())]))
        if self.registers:
            self.own_reads.add(CLOCK)
        self._local = self.own_reads | set(nets_in(word for cell in cells for word in cell.inputs.values()))
        self.reads: set[Net] = self._local.union(*(child.reads for child in self.children))
        self.drives = {*self.wires, *self.registers, *(net for cell in cells for net in cell.outputs.values())}
        self.drives.update(*(child.drives for child in self.children))
        self.inputs: set[Net] = set()
        self.outputs: set[Net] = set()

    @property
    def children(self) -> list["Node"]:
        return [part for part in self.parts if isinstance(part, Node)]

    def clocked_words(self) -> Iterator[tuple[str, Word]]:
        """Each with the name of what it decides."""
        for each in flattened(self.clocked):
            if isinstance(each, Set):
                yield each.net.name, each.word
            else:
                yield from (("condition", condition) for condition, _ in each.branches)

    def connect(self, wanted: set[Net]) -> None:
        """Find the ports of every module, given the nets that are read outside this one."""
        self.inputs, self.outputs = self.reads - self.drives, self.drives & wanted
        around = self.outputs.union(self._local, *(child.reads - child.drives for child in self.children))
        for child in self.children:
            child.connect(around)


def _cell(instance: Instance, name: str, logic: Logic, statements: list[Statement]) -> Cell:
    """An output that is not one net gets one, and `statements` that pass it on."""
    cell = Cell(name, instance.type, dict(instance.parameters))
    for port, (value, direction) in instance.ports.items():
        if not (word := logic.word(value)):
            continue
        if direction == "i":
            cell.inputs[port] = word
        elif isinstance(net := whole(word), Net):
            cell.outputs[port] = net
        else:
            cell.outputs[port] = Net(f"{name}_{port}", width_of(word))
            statements += logic.assign(value, cell.outputs[port].word)
    return cell
