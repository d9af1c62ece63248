"""What goes on a unit's ports in a reset and in a run, whichever simulator drives them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from macgrid.golden.codes import Array

from ..dut.streams import (
    LOOKAHEAD,
    After,
    Beat,
    Cycles,
    End,
    Sink,
    Source,
    exchange,
    frozen_at_times,
    resetting,
    willingness,
)
from ..dut.wiring import Digits, Words
from ..dut.words import numbers
from .interface import INPUTS, Interface
from .schedule import Schedule

_OPERANDS, _RESULTS, _CLEARS = "the operands", "the results", "the clear"
_LATENCY_ASSUMED = 30  # For a reset's length, where it varies.


@dataclass(frozen=True, eq=False)
class Trace:
    """A run that began in the driver's cycle `start`: its inputs, and each output's binary digits in every cycle.

    Unless the unit is timed, its results came in the cycles `arrivals`. `stalled` and `faults` are as in a `Record`.
    Cycles with the enable low are not counted, and `frozen` says how many came before each of the others.
    """

    interface: Interface
    schedule: Schedule
    start: int
    outputs: dict[str, list[str]]
    arrivals: Array | None = None
    stalled: list[int] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    frozen: list[int] = field(default_factory=list)

    def driver_cycle(self, cycle: int) -> int:
        return self.start + cycle + sum(self.frozen[: cycle + 1])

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
    quiet = dict.fromkeys(INPUTS, 0) | {"enable": 1} | _between_sums(interface)
    return resetting(depth + 2 if cycles is None else cycles, quiet)


def run(
    interface: Interface,
    schedule: Schedule,
    start: int,
    *,
    stalls: int | None = None,
    lazy: bool = False,
    lookahead: int = LOOKAHEAD,
    limit: int | None = None,
) -> Cycles[Trace]:
    """`stalls` seeds any back-pressure and any enable. A `lazy` ready also waits for valid."""
    rng = np.random.default_rng(stalls or 0)
    columns = schedule.inputs()
    words = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    streams = _sources(interface, schedule, words)
    if not interface.is_timed:
        willing = itertools.repeat(True) if stalls is None else willingness(rng)
        count, ready_out = len(result_rows(interface, schedule)), "ready_out" if interface.ready_out else None
        payload = ["d", *interface.flag_ports]
        streams[_RESULTS] = Sink(count, "valid_out", payload, ready_out, willing, lazy, interface.rising)
    cycles, frozen = exchange(streams, tail=(interface.latency or 0) + lookahead, limit=limit), list[int]()
    if interface.enable and stalls is not None:
        noise = itertools.repeat({}) if interface.one_at_a_time else _unrelated(words)
        cycles = frozen_at_times(cycles, rng, noise, frozen)
    record = yield from cycles
    taken = replace(schedule, cycles=np.array(record.transfers[_OPERANDS], int))
    arrivals = None if interface.is_timed else np.array(record.transfers[_RESULTS], int)
    stalled = sorted({*record.stalled, *(cycle - 1 for cycle, count in enumerate(frozen) if count)})
    return Trace(interface, taken, start, record.outputs, arrivals, stalled, record.faults, frozen)


def _sources(interface: Interface, schedule: Schedule, words: list[Words]) -> dict[str, End]:
    results = {row: number for number, row in enumerate(result_rows(interface, schedule).tolist())}

    def once_done(row: int) -> tuple[After, ...]:
        """With that dot product, if it has a result."""
        if row not in results:
            return ()
        if interface.is_timed:
            return (After(_OPERANDS, row, (interface.latency or 0) + 1),)
        return (After(_RESULTS, results[row]),)

    starts = np.flatnonzero(schedule.places == 0).tolist() if interface.clear else []
    waits = [once_done(row - 1) if interface.one_at_a_time else () for row in range(len(words))]
    for number, row in enumerate(starts):
        waits[row] = (After(_CLEARS, number),)
    gaps = (np.diff(schedule.cycles, prepend=-1) - 1).tolist()
    beats = [Beat(*each) for each in zip(words, gaps, waits, strict=True)]
    ready_in = "ready_in" if interface.ready_in else None
    sources: dict[str, End] = {_OPERANDS: Source(beats, _idle(interface, words), "valid_in", ready_in)}
    if interface.clear:
        clears = [Beat({"c": words[row]["c"]}, after=once_done(row - 1)) for row in starts]
        sources[_CLEARS] = Source(clears, itertools.repeat({}), "clear")
    return sources


def _idle(interface: Interface, words: list[Words]) -> Iterator[Words]:
    if interface.one_at_a_time:
        return itertools.repeat({})
    if interface.clear and not interface.valid_in:  # It adds in every cycle.
        return itertools.repeat({"a": 0, "b": 0, "last": 0})
    return (each | _between_sums(interface) for each in _unrelated(words))


def _unrelated(words: list[Words]) -> Iterator[Words]:
    """Operands that show up a unit which lets them in."""
    rng = np.random.default_rng(0)
    while True:
        yield from (words[row] for row in rng.integers(0, len(words), 64).tolist())


def _between_sums(interface: Interface) -> Words:
    """A unit without a valid takes idle cycles for operands, so each must be a sum of its own."""
    return {} if interface.valid_in or interface.clear else {"first": 1, "last": 1}
