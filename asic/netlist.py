"""A mapped netlist, with the instances of one cell side by side in arrays."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from macgrid.export.synthesis.blocks import BlockPath
from macgrid.golden.codes import Array

from .cells import EDGES, Cell
from .library import Library

ZERO, ONE, NOWHERE = 0, 1, -1
"""Nets. Yosys numbers the others from 2, and the last takes the outputs that nothing reads."""


class Gates(NamedTuple):
    """Instances of one cell: their `numbers` in the netlist, and the net on each pin."""

    cell: Cell
    numbers: Array
    nets: dict[str, Array]


class RamInstance(NamedTuple):
    block: BlockPath
    nets: dict[str, Array]


@dataclass(frozen=True)
class Netlist:
    """`levels` has the logic in an order in which it can be evaluated. `kinds` has every instance, by cell.

    `blocks` has the block of each instance, by its number, and `loads` the pF on each net as it rises and falls.
    """

    inputs: dict[str, Array]
    outputs: dict[str, Array]
    levels: list[list[Gates]]
    kinds: list[Gates]
    rams: list[RamInstance]
    blocks: list[BlockPath]
    loads: Array

    @classmethod
    def of(cls, module: Mapping[str, Any], blocks: Mapping[str, BlockPath], library: Library) -> "Netlist":
        """From a module in Yosys's JSON. Any cell that is not the library's is a RAM."""
        ports: dict[str, dict[str, Array]] = {"input": {}, "output": {}}
        for name, port in module["ports"].items():
            ports[port["direction"]][name] = _nets(port["bits"])
        names = [name for name, cell in module["cells"].items() if cell["type"] in library]
        instances = [module["cells"][name] for name in names]
        rams = [
            RamInstance(blocks.get(name, ()), {port: _nets(bits) for port, bits in cell["connections"].items()})
            for name, cell in module["cells"].items()
            if cell["type"] not in library
        ]
        kinds = list(_grouped(instances, range(len(instances)), library))
        used = [*ports["input"].values(), *ports["output"].values()]
        used += [nets for gates in kinds for nets in gates.nets.values()]
        used += [nets for ram in rams for nets in ram.nets.values()]
        loads = np.zeros((max(int(nets.max(initial=ONE)) for nets in used) + 2, len(EDGES)))
        for gates in kinds:
            for pin in gates.cell.inputs:
                np.add.at(loads, gates.nets[pin], gates.cell.pins[pin].capacitance)
        levels = [list(_grouped(instances, level, library)) for level in _levels(instances, library)]
        return cls(ports["input"], ports["output"], levels, kinds, rams, [blocks.get(x, ()) for x in names], loads)

    @property
    def flip_flops(self) -> list[Gates]:
        return [gates for gates in self.kinds if gates.cell.flip_flop]

    def each(self, figure: Any) -> Array:
        """For each instance, that function of its cell."""
        values = np.zeros(len(self.blocks))
        for gates in self.kinds:
            values[gates.numbers] = figure(gates.cell)
        return values


def _nets(bits: list[int | str]) -> Array:
    return np.array([bit if isinstance(bit, int) else ONE if bit == "1" else ZERO for bit in bits], np.int64)


def _grouped(instances: list[Any], numbers: Any, library: Library) -> Iterator[Gates]:
    by_cell = defaultdict(list)
    for number in numbers:
        by_cell[instances[number]["type"]].append(number)
    for name, own in sorted(by_cell.items()):
        cell = library[name]
        nets = {pin: _nets([instances[x]["connections"].get(pin, [NOWHERE])[0] for x in own]) for pin in cell.pins}
        yield Gates(cell, np.array(own), nets)


def _levels(instances: list[Any], library: Library) -> Iterator[tuple[int, ...]]:
    logic = {number: x for number, x in enumerate(instances) if library[x["type"]].flip_flop is None}

    def bits(instance: Any, pins: Any) -> Iterator[int]:
        return (bit for pin in pins for bit in instance["connections"].get(pin, ()))

    drivers = {bit: number for number, x in logic.items() for bit in bits(x, library[x["type"]].outputs)}
    sorter = TopologicalSorter(
        {
            number: {drivers[bit] for bit in bits(x, library[x["type"]].inputs) if bit in drivers}
            for number, x in logic.items()
        }
    )
    sorter.prepare()
    while level := sorter.get_ready():
        yield level
        sorter.done(*level)
