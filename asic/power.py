"""The energy that each instance of a netlist takes, from its nets' values in each cycle and the library's tables."""

from collections import defaultdict
from typing import Any

import numpy as np

from macgrid.golden.codes import Array

from .cells import CONSTANTS, EDGES, FALL, RISE, Power
from .netlist import Gates, Netlist

KINDS = ("switching", "internal", "clock", "leakage")
_PICOJOULES_A_NANOWATT_NANOSECOND = 1e-6
_UNLIKELY = 1e-9  # The weight of a table whose condition fails. It counts only where no other applies.


class Meter:
    """`picojoules` has an array over the instances for each of `KINDS`. `transitions` are the nets' times in ns.

    A net's switching goes to the cell that drives it, and an input's to nothing. "clock" is all that clock pins take.
    """

    def __init__(self, netlist: Netlist, transitions: Array, voltage: float, period: float) -> None:
        self._netlist, self._transitions, self._voltage, self._period = netlist, transitions, voltage, period
        self.picojoules = {kind: np.zeros(len(netlist.blocks)) for kind in KINDS}

    def add(self, values: Array) -> None:
        """For values[cycle, net]. The first cycle is only what the second changes from."""
        cycles = len(values) - 1
        for gates in self._netlist.kinds:
            cell, own = gates.cell, dict.fromkeys(KINDS, np.zeros(len(gates.numbers)))
            own["leakage"] = own["leakage"] + cell.leakage * cycles * self._period * _PICOJOULES_A_NANOWATT_NANOSECOND
            now = {pin: values[1:, nets] for pin, nets in gates.nets.items()}
            changes = {pin: now[pin] != values[:-1, nets] for pin, nets in gates.nets.items()}
            clock = cell.flip_flop and cell.flip_flop.clock
            if clock:  # It pulses in every cycle, and all else changes while it is high.
                now[clock] = changes[clock] = np.ones_like(now[clock])
            for pin in cell.pins:
                edges = (changes[pin],) * 2 if pin == clock else (changes[pin] & now[pin], changes[pin] & ~now[pin])
                kind = "clock" if pin == clock else "internal"
                own[kind] = own[kind] + self._internal(gates, pin, edges, now, changes)
                if pin == clock:
                    own[kind] = own[kind] + self._charging(np.array(cell.pins[pin].capacitance), edges)
                elif pin in cell.outputs:
                    own["switching"] = own["switching"] + self._charging(self._netlist.loads[gates.nets[pin]].T, edges)
            for kind in KINDS:
                self.picojoules[kind][gates.numbers] += own[kind]

    def _charging(self, loads: Array, edges: tuple[Array, ...]) -> Any:
        return sum(0.5 * loads[edge] * self._voltage**2 * edges[edge].sum(axis=0) for edge in EDGES)

    def _internal(
        self, gates: Gates, pin: str, edges: tuple[Array, ...], now: dict[str, Array], changes: dict[str, Array]
    ) -> Array:
        """A transition takes the mean of the tables that apply to it, on each rail.

        An input's table applies only under its condition, as it is for a change that does not reach the output.
        """
        total, rails = np.zeros(len(gates.numbers)), defaultdict(list)
        for power in gates.cell.pins[pin].powers:
            rails[power.rail].append(power)
        floor = _UNLIKELY if pin in gates.cell.outputs else 0
        for edge in (RISE, FALL) if rails else ():
            events = np.nonzero(edges[edge])
            state = CONSTANTS | {name: each[events] for name, each in now.items()}
            moved = {name: each[events] for name, each in changes.items()}
            for powers in rails.values():
                energy = weights = np.zeros(len(events[1]))
                for power in powers:
                    weight = np.where(power.when(state), 1, floor) if power.when else 1.0
                    weight = weight * moved[power.source or pin]
                    energy = energy + weight * self._energy(gates, pin, power, edge)[events[1]]
                    weights = weights + weight
                total += np.bincount(events[1], energy / np.where(weights > 0, weights, 1), len(total))
        return total

    def _energy(self, gates: Gates, pin: str, power: Power, edge: int) -> Array:
        """For each instance."""
        if (table := power.energy[edge]) is None:
            return np.zeros(len(gates.numbers))
        slope = self._transitions[gates.nets[power.source or pin]].mean(axis=1)
        return table.at(slope, self._netlist.loads[gates.nets[pin], edge])
