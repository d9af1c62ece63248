"""Runs programs on a simulated chip, through its registers and its memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array
from macgrid.rtl.chip.layouts import TRACE
from macgrid.spec.chip_registers import COUNTERS, REGISTERS, Stop, argument_words
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Launch, Unit

from .bench.base import Words
from .bench.channels import Channels
from .driver import Progress, built
from .script import Script, Surroundings

_START_DELAY = 1  # The chip is busy from this many cycles after the write that starts it has ended.
_EVENTS_PER_COMMAND = 2
_MOST_EVENTS = 1 << 25


@dataclass(frozen=True)
class ChipOutcome:
    """How a program ended. `spans` has for each unit a row for each command that it finished: its start and its end."""

    stop: Stop
    stopped_at: int
    counters: dict[str, int]
    spans: dict[Unit, Array]
    seconds: float


def run_chip(
    spec: ChipSpec,
    contents: Array,
    launches: Sequence[Launch],
    surroundings: Surroundings,
    backend: str = "jit",
    *,
    abort_in: int | None = None,
    waves: str | os.PathLike[str] | None = None,
    progress: Progress = lambda _: None,
) -> list[ChipOutcome]:
    """Run the programs one after another, with no reset between them. The memory's `contents` change in place.

    The first is aborted in the bench's cycle `abort_in`, or just after.
    """
    _, simulator = built(spec, backend, waves, Channels.of(surroundings.memory))
    script = _script(launches, abort_in)
    most_events = min(_MOST_EVENTS, _EVENTS_PER_COMMAND * sum(launch.commands for launch in launches) + 1)
    events = np.zeros((most_events, 2), np.uint64)

    def poll(status: Mapping[str, int]) -> None:
        progress(status["events"] / most_events)

    patience = spec.core.latency + (abort_in or 0)
    script.run(simulator, contents, surroundings, patience=patience, poll=poll, waves=waves, events=events)

    counts = {name: script.counts(name) for name in COUNTERS}
    outcomes = []
    for number, interrupt in enumerate(script.interrupts()):
        counters = {name: counts[name][number] for name in COUNTERS}
        start = script.writes("commands")[number].cycle
        start = next(write.cycle for write in script.writes("control") if write.cycle > start) + _START_DELAY
        own_events = events[(events[:, 0] >= start) & (events[:, 0] <= interrupt.cycle)]
        stop = Stop(REGISTERS["status"].decode(script.reads("status")[number].value)["stop"])
        stopped_at = script.reads("stopped_at")[number].value
        outcomes.append(ChipOutcome(stop, stopped_at, counters, _spans(own_events, start), script.seconds))
    return outcomes


def _script(launches: Sequence[Launch], abort_in: int | None) -> Script:
    script = Script(REGISTERS)
    script.write("interrupt", 1)
    for number, launch in enumerate(launches):
        for register, value in argument_words(launch):
            script.write(register.name, value)
        script.command(start=1)
        if number == 0 and abort_in is not None:
            script.await_cycle(abort_in)
            script.command(abort=1)
        script.await_interrupt()
        script.read("status")
        script.read("stopped_at")
        script.command(acknowledge=1)
        for name in COUNTERS:
            script.read_counter(name)
    return script


def _spans(events: Words, start: int) -> dict[Unit, Array]:
    cycles, traces = events.astype(np.int64).T

    def cycles_of(field: str, unit: Unit) -> Array:
        return np.asarray(cycles[(traces >> (TRACE[field].offset + unit)) & 1 == 1] - start)

    spans = {}
    for unit in Unit:
        ends = cycles_of("finished", unit)
        spans[unit] = np.stack([cycles_of("started", unit)[: len(ends)], ends], axis=1)
    return spans
