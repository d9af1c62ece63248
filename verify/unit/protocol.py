"""What goes on a unit's ports in a reset and in a run, whichever simulator drives them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from macgrid.golden.codes import Array

from ..dut.streams import LOOKAHEAD, Beat, Cycles, Sink, Source, Stream, exchange, resetting, willingness
from ..dut.wiring import Digits, Words
from ..dut.words import numbers
from .interface import Interface
from .schedule import Schedule

_OPERANDS, _RESULTS = "the operands", "the results"
_LATENCY_ASSUMED = 30  # For a reset's length, where it varies.


@dataclass(frozen=True, eq=False)
class Trace:
    """A run that began in the driver's cycle `start`: its inputs, and each output's binary digits in every cycle.

    Unless the unit is timed, its results came in the cycles `arrivals`. `stalled` and `faults` are as in a `Record`.
    """

    interface: Interface
    schedule: Schedule
    start: int
    outputs: dict[str, list[str]]
    arrivals: Array | None = None
    stalled: list[int] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Array:
        """The dots that have a result in this run."""
        due = result_rows(self.interface, self.schedule)
        due = due[due < len(self.schedule.cycles)]
        return due if self.arrivals is None else due[: len(self.arrivals)]

    def result_cycles(self, latency: int | None) -> Array:
        if self.arrivals is not None:
            return self.arrivals[: len(self.rows)]
        return np.asarray(self.schedule.cycles[self.rows] + latency)

    @property
    def latencies(self) -> range:
        """Those at which every result of a timed unit would lie within the trace."""
        if self.arrivals is not None or not len(self.rows):
            return range(0)
        return range(len(self.outputs["d"]) - int(self.schedule.cycles[-1]))

    @cached_property
    def words(self) -> dict[str, Array]:
        return {role: numbers(digits) for role, digits in self.outputs.items()}


def result_rows(interface: Interface, schedule: Schedule) -> Array:
    """Without `last`, every running sum is a result."""
    return np.flatnonzero(schedule.is_last | (interface.last is None))


def reset(interface: Interface, cycles: int | None = None) -> Cycles[list[Digits]]:
    """By default for as long as the pipeline is deep. It then idles, until power-up's X has left the pipeline."""
    depth = _LATENCY_ASSUMED if interface.latency is None else interface.latency
    quiet = dict.fromkeys(("valid_in", "a", "b", "c", "first", "last", "ready_out"), 0) | _between_sums(interface)
    return resetting(depth + 2 if cycles is None else cycles, quiet)


def run(
    interface: Interface,
    schedule: Schedule,
    start: int,
    *,
    stalls: int | None = None,
    lookahead: int = LOOKAHEAD,
    limit: int | None = None,
) -> Cycles[Trace]:
    """`stalls` seeds the back-pressure. With an odd seed, ready also waits for valid."""
    columns = schedule.inputs()
    words = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    gaps = np.diff(schedule.cycles, prepend=-1) - 1
    beats = [Beat(each, gap) for each, gap in zip(words, gaps.tolist(), strict=True)]
    ready_in = "ready_in" if interface.ready_in else None
    streams: dict[str, Stream] = {_OPERANDS: Source(beats, _idle(interface, words), "valid_in", ready_in)}
    if not interface.is_timed:
        willing = itertools.repeat(True) if stalls is None else willingness(np.random.default_rng(stalls))
        count, ready_out = len(result_rows(interface, schedule)), "ready_out" if interface.ready_out else None
        is_lazy = stalls is not None and stalls % 2 == 1
        streams[_RESULTS] = Sink(count, "valid_out", ["d", *interface.flag_ports], ready_out, willing, is_lazy)
    record = yield from exchange(streams, tail=(interface.latency or 0) + lookahead, limit=limit)
    taken = replace(schedule, cycles=np.array(record.transfers[_OPERANDS], int))
    arrivals = None if interface.is_timed else np.array(record.transfers[_RESULTS], int)
    return Trace(interface, taken, start, record.outputs, arrivals, record.stalled, record.faults)


def _idle(interface: Interface, words: list[Words]) -> Iterator[Words]:
    """Gaps carry unrelated operands, which show up a unit that lets them in."""
    rng = np.random.default_rng(0)
    while True:
        for row in rng.integers(0, len(words), 64).tolist():
            yield words[row] | _between_sums(interface)


def _between_sums(interface: Interface) -> Words:
    """A unit without a valid takes idle cycles for operands, so each must be a sum of its own."""
    return {} if interface.valid_in else {"first": 1, "last": 1}
