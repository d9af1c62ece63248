"""Simulates a mapped netlist cycle by cycle, without delays, from the functions that its library gives."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array

from .cells import CONSTANTS
from .netlist import ONE, ZERO, Gates, Netlist, RamInstance


class _Level(NamedTuple):
    """Each of `outputs` takes the entry of the truth tables at its `starts`, plus the number that its `inputs` make."""

    outputs: Array
    inputs: Array
    starts: Array


class GateSimulator:
    """Every register and every word of a RAM starts at 0. `values` has each net's, as the latest cycle ended."""

    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        self.values: Array = np.zeros(len(netlist.loads), bool)
        self.values[ONE] = True
        widest = max((len(gates.cell.inputs) for level in netlist.levels for gates in level), default=1)
        self._weights = 1 << np.arange(widest)
        self._starts: dict[tuple[str, str], int] = {}
        self._tables: Array = np.zeros(0, bool)
        self._levels = [self._level(level) for level in netlist.levels]
        self._rams = [_Ram(ram) for ram in netlist.rams]
        # A flip-flop that inverts has the state 1 where its register is 0.
        self._states = [
            self._next_state(gates, np.zeros(len(gates.numbers), bool), at_rest=True) for gates in netlist.flip_flops
        ]

    def cycle(self, inputs: dict[str, int]) -> None:
        """From a rising edge until just before the next."""
        values, flip_flops = self.values, self._netlist.flip_flops
        for gates, state in zip(flip_flops, self._states, strict=True):
            for pin, function in gates.cell.outputs.items():
                values[gates.nets[pin]] = function(_named_state(gates, state))
        for ram in self._rams:
            ram.drive(values)
        for name, word in inputs.items():
            _write(values, self._netlist.inputs[name], word)
        for outputs, nets, starts in self._levels:
            values[outputs] = self._tables[starts + self._weights @ values[nets]]
        self._states = [self._next_state(gates, state) for gates, state in zip(flip_flops, self._states, strict=True)]
        for ram in self._rams:
            ram.sample(values)

    def output(self, name: str, bits: int | None = None) -> int:
        return _read(self.values, self._netlist.outputs[name][:bits])

    def _next_state(self, gates: Gates, state: Array, *, at_rest: bool = False) -> Array:
        assert gates.cell.flip_flop is not None
        pins = {pin: self.values[gates.nets[pin]] & (not at_rest) for pin in gates.cell.inputs}
        return np.asarray(gates.cell.flip_flop.next_state(pins | _named_state(gates, state)))

    def _level(self, level: list[Gates]) -> _Level:
        outputs, inputs, starts = [], [], []
        for gates in level:
            nets = np.full((len(self._weights), len(gates.numbers)), ZERO)
            for place, pin in enumerate(gates.cell.inputs):
                nets[place] = gates.nets[pin]
            for pin in gates.cell.outputs:
                outputs.append(gates.nets[pin])
                inputs.append(nets)
                starts.append(np.full(len(gates.numbers), self._start_of(gates, pin)))
        return _Level(np.concatenate(outputs), np.hstack(inputs), np.concatenate(starts))

    def _start_of(self, gates: Gates, pin: str) -> int:
        cell = gates.cell
        if (cell.name, pin) not in self._starts:
            rows = np.arange(1 << len(cell.inputs))
            table = cell.outputs[pin](
                CONSTANTS | {name: rows >> place & 1 == 1 for place, name in enumerate(cell.inputs)}
            )
            self._starts[cell.name, pin] = len(self._tables)
            self._tables = np.concatenate([self._tables, np.broadcast_to(table, rows.shape)])
        return self._starts[cell.name, pin]


class _Ram:
    def __init__(self, instance: RamInstance) -> None:
        self._nets, self._read_data = instance.nets, 0
        self._words: dict[int, int] = defaultdict(int)

    def drive(self, values: Array) -> None:
        _write(values, self._nets["read_data"], self._read_data)

    def sample(self, values: Array) -> None:
        nets = self._nets
        if values[nets["read"][0]]:
            self._read_data = self._words[_read(values, nets["read_address"])]
        if values[nets["write"][0]]:
            strobes = nets.get("write_strobes", nets["write"])
            mask = _read(values, strobes.repeat(len(nets["write_data"]) // len(strobes)))
            address = _read(values, nets["write_address"])
            self._words[address] = self._words[address] & ~mask | _read(values, nets["write_data"]) & mask


def _named_state(gates: Gates, state: Array) -> dict[str, Array]:
    assert gates.cell.flip_flop is not None
    return {gates.cell.flip_flop.state: state, gates.cell.flip_flop.inverse: ~state}


def _read(values: Array, nets: Array) -> int:
    return int.from_bytes(np.packbits(values[nets], bitorder="little").tobytes(), "little")


def _write(values: Array, nets: Array, word: int) -> None:
    octets = np.frombuffer(word.to_bytes(-(-len(nets) // 8), "little"), np.uint8)
    values[nets] = np.unpackbits(octets, count=len(nets), bitorder="little")
