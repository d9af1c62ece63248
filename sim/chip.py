"""Runs programs on a simulated chip, or on a ring of them, through their registers and their memories."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.rtl.chip.layouts import trace_layout
from macgrid.spec.chip_registers import ARGUMENTS, COUNTERS, REGISTERS, ProgramError, Stop, argument_words
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import LINK_UNITS, Launch, Unit
from macgrid.spec.errors import MacgridError, Misbehaviour
from macgrid.spec.link import Link

from .bench.accelerator import Action
from .bench.base import Words, blank, read_word
from .bench.channels import Channels
from .bench.chip import ChipBench
from .bench.wire import wire_settings
from .driver import Progress, built_ring, run_ring_timed
from .script import Script, Surroundings, check_rules

_START_DELAY = 1  # The chip is busy from this many cycles after the write that starts it has ended.
_INTERRUPT_DELAY = 1  # The interrupt rises this many cycles after the chip's first idle one.
_WRITE_CYCLES = 3  # Of a register.
START_CYCLE = (len(ARGUMENTS) + 2) * _WRITE_CYCLES + _START_DELAY
"""The bench's cycle in which the first program starts. A DRAM's refreshes count from cycle 0."""
_EVENTS_PER_COMMAND = 2
_MOST_EVENTS = 1 << 25
_FRAMES_KEPT = 128
_WAITS_NAMED = 8


class Frame(NamedTuple):
    cycle: int
    word: int


@dataclass(frozen=True)
class ChipOutcome:
    """How a program ended on one chip.

    `spans` has for each core, and each unit, a row for each command that it finished: its start and its end. A message
    is `unread` if it has arrived, and is still in the link port once all chips have ended.

    `observed` has the bench's own values of `cycles`, and of the bytes on the bus in all programs together. `frames`
    are the first that core 0 sent since the reset, and `working` counts that bit of all the traces since then.
    """

    stop: Stop
    stopped_at: int
    counters: dict[str, int]
    spans: list[dict[Unit, Array]]
    seconds: float
    launch: Launch
    unread: bool
    observed: dict[str, int]
    frames: list[Frame]
    working: int


def run_chip(
    spec: ChipSpec,
    contents: Array,
    launches: Sequence[Launch],
    surroundings: Surroundings,
    backend: str = "jit",
    **options: Any,
) -> list[ChipOutcome]:
    """`run_chips` for one chip. Its link leads back to itself."""
    (outcomes,) = run_chips(spec, [contents], [launches], surroundings, backend, **options)
    return outcomes


def run_chips(
    spec: ChipSpec,
    memories: Sequence[Array],
    launches: Sequence[Sequence[Launch]],
    surroundings: Surroundings,
    backend: str = "jit",
    *,
    abort_in: int | None = None,
    resets_links: bool = False,
    most_cycles: float = math.inf,
    waves: str | os.PathLike[str] | None = None,
    progress: Progress = lambda _: None,
) -> list[list[ChipOutcome]]:
    """Run each chip's programs one after another, with no reset between them. The `memories` change in place.

    All chips start each program in the same cycle, after a reset of the links if that is asked for. Chip 0's first
    program is aborted in the bench's cycle `abort_in`, or just after. The outcomes are by chip, and then by program.
    """
    chips = len(memories)
    lap = _lap(_link_of(spec, surroundings, chips), chips)
    scripts = [
        _script(own, abort_in if chip == 0 else None, lap, meets=chips > 1, resets_links=resets_links)
        for chip, own in enumerate(launches)
    ]
    commands = max(sum(launch.commands for launch in own) for own in launches)
    options: dict[str, Any] = {"waves": waves, "progress": progress, "most_cycles": most_cycles}
    records = run_scripts(spec, scripts, memories, surroundings, backend, commands=commands, **options)
    return [_outcomes(spec, *each) for each in zip(scripts, launches, records, strict=True)]


def run_scripts(
    spec: ChipSpec,
    scripts: Sequence[Script],
    memories: Sequence[Array],
    surroundings: Surroundings,
    backend: str = "jit",
    *,
    commands: int = 0,
    most_cycles: float = math.inf,
    waves: str | os.PathLike[str] | None = None,
    progress: Progress = lambda _: None,
) -> list[Mapping[str, Words]]:
    """With a script and a memory for each chip. Returns each bench's arrays, with the events of so many `commands`."""
    chips = len(memories)
    link = _link_of(spec, surroundings, chips)
    simulator = built_ring(spec, chips, backend, waves, Channels.of(surroundings.memory))
    bench = simulator.bench
    assert isinstance(bench, ChipBench)
    pause = max((entry.value for entry in scripts[0].entries if entry.action == Action.AWAIT_CYCLE), default=0)
    patience = spec.core.latency + pause + spec.link_timeout + 2 * _lap(link, chips)
    rows = {"events": min(_MOST_EVENTS, _EVENTS_PER_COMMAND * spec.cores * commands + 1), "frames": _FRAMES_KEPT}

    arrays = []
    for chip, (contents, script) in enumerate(zip(memories, scripts, strict=True)):
        wire = wire_settings(spec, link, chip) if spec.link_bytes else {}
        records = {name: blank(count, bench.writes[name]) for name, count in rows.items() if name in bench.writes}
        arrays.append(script.arrays(bench, contents, surroundings, patience, **wire) | records)

    def poll() -> None:
        statuses = [bench.status_of(own) for own in arrays]
        if statuses[0]["cycle"] > most_cycles:  # The bench's watchdog does not see a hang that keeps a unit busy.
            raise Misbehaviour(f"the run goes on after {most_cycles:,} cycles, far more than its programs need")
        progress(sum(status["events"] for status in statuses) / (chips * rows["events"]))

    seconds = run_ring_timed(simulator, arrays, link.latency, waves, poll)
    _check_endings(spec, scripts, [bench.status_of(own) for own in arrays], [own["events"] for own in arrays])
    for script, own in zip(scripts, arrays, strict=True):
        script.collect(bench, own)
        script.seconds = seconds
    return list(arrays)


def check_finished(outcomes: Sequence[ChipOutcome]) -> None:
    """Given one program's outcome on each chip, raise a `ProgramError` for the cause if any of them stopped."""
    chips = len(outcomes)
    consequences = (Stop.DEAD_LINK_OUT, Stop.DEAD_LINK_IN, Stop.LINK_DOWN)  # The most telling first.

    def rank(chip: int) -> tuple[int, int]:
        stop = outcomes[chip].stop
        return consequences.index(stop) if stop in consequences else -1, outcomes[chip].counters["cycles"]

    if stopped := [chip for chip in range(chips) if outcomes[chip].stop != Stop.FINISHED]:
        chip = min(stopped, key=rank)
        outcome = outcomes[chip]
        core = outcome.stopped_at // max(1, outcome.launch.commands)
        sender = {Stop.DEAD_LINK_OUT: chip, Stop.DEAD_LINK_IN: (chip - 1) % chips}.get(outcome.stop)
        detail = "" if sender is None else f"{_link_from(sender, chips)} is dead, or damages too many frames"
        raise ProgramError(outcome.stop, outcome.stopped_at, detail, _place(chip, chips, core, len(outcome.spans)))
    for chip, outcome in enumerate(outcomes):
        if outcome.unread:
            detail = f"no command has received a message that came over {_link_from((chip - 1) % chips, chips)}"
            raise ProgramError(Stop.MISMATCH, outcome.stopped_at, detail, _place(chip, chips))


def _lap(link: Link, chips: int) -> int:
    """The cycles in which news gets round the ring."""
    return chips * (link.latency + 1) + 1


def _link_from(chip: int, chips: int) -> str:
    return f"the link from chip {chip} to chip {(chip + 1) % chips}"


def _place(chip: int, chips: int, core: int = 0, cores: int = 1) -> str:
    """Such as "core 1 of chip 2". What there is only one of goes unnamed."""
    return " of ".join([f"core {core}"] * (cores > 1) + [f"chip {chip}"] * (chips > 1))


def _link_of(spec: ChipSpec, surroundings: Surroundings, chips: int) -> Link:
    link = surroundings.link if spec.link_bytes else None
    if link is None and chips > 1:
        raise MacgridError(f"{chips} chips need a link to join them, and this chip has none")
    if link is not None and link.cut is not None and link.cut >= chips:
        raise MacgridError(f"the link of chip {link.cut} cannot be cut, since the last chip is {chips - 1}")
    return link or Link(max(1, spec.message_bytes * spec.cores), latency=1)


def _script(launches: Sequence[Launch], abort_in: int | None, lap: int, *, meets: bool, resets_links: bool) -> Script:
    script = Script(REGISTERS)
    script.write("interrupt", 1)
    for number, launch in enumerate(launches):
        for level in (1, 0) if number and resets_links else ():
            script.write("link_control", level)
            script.meet(lap)
        for register, value in argument_words(launch):
            script.write(register.name, value)
        script.command(start=1)
        if number == 0 and abort_in is not None:
            script.await_cycle(abort_in)
            script.command(abort=1)
        script.await_interrupt()
        if meets:
            script.meet(lap)
        for name in ("status", "stopped_at", "link_status"):
            script.read(name)
        script.command(acknowledge=1)
        for name in COUNTERS:
            script.read_counter(name)
    return script


def _check_endings(
    spec: ChipSpec, scripts: Sequence[Script], statuses: Sequence[Mapping[str, int]], events: Sequence[Words]
) -> None:
    """Raise if the run ended before the scripts did."""
    chips = len(scripts)
    subjects = [_place(chip, chips) or "the chip" for chip in range(chips)]
    for status, subject in zip(statuses, subjects, strict=True):
        check_rules(status, subject)
    pending = [script.pending(status) for script, status in zip(scripts, statuses, strict=True)]
    stuck = [chip for chip, entry in enumerate(pending) if entry and entry.action != Action.MEET]
    waits = [
        f"{_place(chip, chips, core, spec.cores) or 'the chip'} waits to {unit.name.lower()}"
        for chip in stuck
        for core in range(spec.cores)
        for unit in LINK_UNITS
        if len(_cycles_of(spec, events[chip], core, "started", unit))
        > len(_cycles_of(spec, events[chip], core, "finished", unit))
    ]
    if waits:
        more = f", and {len(waits) - _WAITS_NAMED} more" if len(waits) > _WAITS_NAMED else ""
        cycle = statuses[stuck[0]]["cycle"]
        raise Misbehaviour(f"the run is deadlocked in cycle {cycle:,}: {', '.join(waits[:_WAITS_NAMED])}{more}")
    for chip in [*stuck, *range(chips)]:
        scripts[chip].check_end(statuses[chip], subjects[chip])


def _outcomes(
    spec: ChipSpec, script: Script, launches: Sequence[Launch], records: Mapping[str, Words]
) -> list[ChipOutcome]:
    """What the memory counted, since the reset, goes with the last."""
    events = records["events"]
    frames = [Frame(int(row[0]), read_word(row[None, 1:], 0)) for row in records.get("frames", ()) if row[0]]
    working = ChipBench.status_of(records)["working"]
    counts = {name: script.counts(name) for name in COUNTERS}
    outcomes = []
    for number, (launch, interrupt) in enumerate(zip(launches, script.interrupts(), strict=True)):
        counters = {name: counts[name][number] for name in COUNTERS}
        if number == len(launches) - 1:
            counters |= script.memory_counters
        start = script.writes("commands")[number].cycle
        start = next(write.cycle for write in script.writes("control") if write.cycle > start) + _START_DELAY
        own_events = events[(events[:, 0] >= start) & (events[:, 0] <= interrupt.cycle)]
        spans = [_spans(spec, own_events, core, start) for core in range(spec.cores)]
        stop = Stop(REGISTERS["status"].decode(script.reads("status")[number].value)["stop"])
        stopped_at = script.reads("stopped_at")[number].value
        unread = REGISTERS["link_status"].decode(script.reads("link_status")[number].value)["unread"]
        observed = {"cycles": interrupt.cycle - _INTERRUPT_DELAY - start, **script.bus_bytes}
        ending = (stop, stopped_at, counters, spans, script.seconds, launch, bool(unread))
        outcomes.append(ChipOutcome(*ending, observed, frames, working))
    return outcomes


def _cycles_of(spec: ChipSpec, events: Words, core: int, field: str, unit: Unit) -> Array:
    """Those in which this unit's bit of the trace's field is set."""
    traces = events[:, 1:].view(np.uint16)[:, core]
    bit = 1 << (trace_layout(spec)[field].offset + unit) if unit in spec.units else 0
    return np.asarray(events[traces & bit != 0, 0].astype(np.int64))


def _spans(spec: ChipSpec, events: Words, core: int, start: int) -> dict[Unit, Array]:
    spans = {}
    for unit in Unit:
        ends = _cycles_of(spec, events, core, "finished", unit)
        spans[unit] = np.stack([_cycles_of(spec, events, core, "started", unit)[: len(ends)], ends], axis=1) - start
    return spans
