"""Feeds a module's streams, takes its results, and holds it to the rules of a handshake.

It knows no simulator. A run is a generator that yields each cycle's inputs and is sent that cycle's outputs.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from macgrid.golden.codes import Array

from .module import ALL_ONES
from .wiring import Digits, Words

T = TypeVar("T")
Cycles = Generator[Words, Digits, T]

MAX_DELAY = 1000
LOOKAHEAD = 32
"""The cycles for which outputs are watched after a reset, and after the last result is due."""
QUIET_CYCLES = 2500
"""Without a transfer, after which a module is stuck. It is well over the longest delay, gap and stall together."""
_LONG_PORT = 256
_RUNNING = {"reset": 0, "reset_n": 1, "enable": 1}
_PAUSES, _PAUSE_SHARES = (0, 1, 2, 5, 20), (0.85, 0.1, 0.03, 0.015, 0.005)


class After(NamedTuple):
    """At least `delay` cycles after that beat of that stream."""

    stream: str
    beat: int
    delay: int = 1


class Beat(NamedTuple):
    """It waits for all of `after`, and then for `gap` cycles more."""

    words: Words
    gap: int = 0
    after: tuple[After, ...] = ()


@dataclass(frozen=True)
class Source:
    """Beats that the bench sends, with the roles of any `valid` and `ready`. `idle` gives the words between them."""

    beats: Sequence[Beat]
    idle: Iterator[Words]
    valid: str | None = None
    ready: str | None = None


@dataclass(frozen=True)
class Sink:
    """`count` beats that the module sends, on the roles of its `payload`. `willing` says in which cycles to take one.

    A `lazy` sink is ready only once it has seen valid. With `rising`, a beat is where valid rises. `bit` is the one
    that counts, of a valid that has several.
    """

    count: int
    valid: str
    payload: Sequence[str]
    ready: str | None
    willing: Iterator[bool]
    lazy: bool = False
    rising: bool = False
    bit: int = 0


@dataclass(frozen=True)
class Timed:
    """Beats that the module sends without a valid. Each is there in the first cycle that it could be."""

    beats: Sequence[Beat]


End = Source | Sink | Timed
"""The bench's end of a stream."""


@dataclass
class Record:
    """Each output in every cycle, the cycles of each stream's `transfers`, and those in which a result was `stalled`.

    `faults` has a sentence for each rule that the module broke, under its short name.
    """

    outputs: dict[str, list[str]] = field(default_factory=dict)
    transfers: dict[str, list[int]] = field(default_factory=dict)
    stalled: list[int] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)


def pauses(rng: np.random.Generator, count: int) -> Array:
    """Lengths of gaps or stalls. Most are 0, and a few are long enough to drain a pipeline."""
    return rng.choice(_PAUSES, count, p=_PAUSE_SHARES)


def willingness(rng: np.random.Generator) -> Iterator[bool]:
    """Spells of short stalls, of stalls long enough to fill a queue, and of none."""
    while True:
        share = rng.choice([1, 0.8, 0.5, 0.2, 0])
        yield from (rng.random(rng.integers(1, 64)) < share).tolist()
        yield True


def resetting(cycles: int, quiet: Words, settling: int = LOOKAHEAD) -> Cycles[list[Digits]]:
    """Hold any reset with these words on the other inputs, and then idle. Returns the outputs after the reset."""
    for _ in range(cycles):
        yield quiet | {"reset": 1, "reset_n": 0}
    seen = []
    for _ in range(settling):
        seen.append((yield quiet | _RUNNING))
    return seen


def rewritten(cycles: Cycles[T], rewrite: Callable[[Words], list[Words]]) -> Cycles[T]:
    """Each cycle becomes one or more with other inputs, of which the last gives its outputs."""
    try:
        words = next(cycles)
        while True:
            for each in rewrite(words):
                outputs = yield each
            words = cycles.send(outputs)
    except StopIteration as end:
        result: T = end.value
        return result


def frozen_at_times(
    cycles: Cycles[T], rng: np.random.Generator, noise: Iterator[Words], delays: list[int] | None = None
) -> Cycles[T]:
    """With cycles put in between that have the enable low, and `noise` on other inputs. `delays` gets each count."""

    def preceded(words: Words) -> list[Words]:
        frozen = [words | next(noise) | {"enable": 0} for _ in range(pauses(rng, 1)[0])]
        if delays is not None:
            delays.append(len(frozen))
        return [*frozen, words]

    return rewritten(cycles, preceded)


def exchange(
    streams: dict[str, End],
    *,
    tail: int = LOOKAHEAD,
    limit: int | None = None,
    patience: int = QUIET_CYCLES,
    forgets: bool = False,
) -> Cycles[Record]:
    """Run until `tail` cycles after the last beat, or until the module fails for good or `limit` cycles are over.

    If it `forgets`, the record has a long port only within `tail` cycles of a beat from the module.
    """
    record = Record(transfers={name: [] for name in streams})
    workers = {name: _worker(name, stream, record) for name, stream in streams.items()}
    cycle = latest = latest_result = 0
    while cycle != limit:
        words = dict(_RUNNING)
        for worker in workers.values():
            words |= worker.drive(cycle)
        outputs = yield words
        for role, digits in outputs.items():
            record.outputs.setdefault(role, []).append(digits)
        for name, worker in workers.items():
            if worker.observe(cycle, outputs):
                latest = cycle
                latest_result = latest_result if isinstance(streams[name], Source) else cycle
        if forgets and cycle > latest_result + 2 * tail:
            _forget(record, cycle - tail)
        waiting = [worker for worker in workers.values() if not worker.is_done]
        if "surplus" in record.faults or (not waiting and cycle >= latest + tail):
            break
        if waiting and cycle > latest + patience:
            stuck = "; ".join(filter(None, (worker.complaint() for worker in waiting)))
            record.faults["stuck"] = f"nothing moved for {patience:,} cycles: {stuck}"
            break
        cycle += 1
    return record


def _forget(record: Record, cycle: int) -> None:
    for digits in record.outputs.values():
        if len(digits[cycle]) > _LONG_PORT:
            digits[cycle] = ""


def _worker(name: str, stream: End, record: Record) -> "_Timer | _Receiver":
    """In each cycle it `drive`s, and then `observe` says whether a beat moved."""
    if isinstance(stream, Sink):
        return _Receiver(name, stream, record)
    return _Sender(name, stream, record) if isinstance(stream, Source) else _Timer(name, stream.beats, record)


class _Timer:
    def __init__(self, name: str, beats: Sequence[Beat], record: Record) -> None:
        self._name, self._beats, self._record = name, beats, record
        self._sent = record.transfers[name]

    @property
    def is_done(self) -> bool:
        return len(self._sent) == len(self._beats)

    def drive(self, cycle: int) -> Words:
        return {}

    def observe(self, cycle: int, outputs: Digits) -> bool:
        if is_due := self._is_due(cycle):
            self._sent.append(cycle)
        return is_due

    def complaint(self) -> str | None:
        return None

    def _is_due(self, cycle: int) -> bool:
        if self.is_done:
            return False
        beat, earliest = self._beats[len(self._sent)], self._sent[-1] + 1 if self._sent else 0
        for stream, number, delay in beat.after:
            if number >= len(transfers := self._record.transfers[stream]):
                return False
            earliest = max(earliest, transfers[number] + delay)
        return cycle >= earliest + beat.gap


class _Sender(_Timer):
    def __init__(self, name: str, source: Source, record: Record) -> None:
        super().__init__(name, source.beats, record)
        self._source, self._is_offering = source, False

    def drive(self, cycle: int) -> Words:
        source, self._is_offering = self._source, self._is_due(cycle)
        words = source.beats[len(self._sent)].words if self._is_offering else next(source.idle)
        return words if source.valid is None else words | {source.valid: ALL_ONES * self._is_offering}

    def observe(self, cycle: int, outputs: Digits) -> bool:
        if not self._is_offering:
            return False
        ready = "1" if self._source.ready is None else outputs[self._source.ready]
        if ready not in ("0", "1"):
            self._record.faults.setdefault("unknown ready", f"the ready of {self._name} is {ready}")
        if ready == "1":
            self._sent.append(cycle)
        return ready == "1"

    def complaint(self) -> str | None:
        progress = f"{len(self._sent):,} of {len(self._source.beats):,}"
        return f"{progress} beats of {self._name} were taken" if self._is_offering else None


class _Receiver:
    def __init__(self, name: str, sink: Sink, record: Record) -> None:
        self._name, self._sink, self._record = name, sink, record
        self._taken = record.transfers[name]
        self._is_ready = True
        self._was_valid = True  # One that is high from the start has not risen.
        self._held: list[str] | None = None

    @property
    def is_done(self) -> bool:
        return len(self._taken) >= self._sink.count

    def drive(self, cycle: int) -> Words:
        sink = self._sink
        if sink.ready is None:
            return {}
        self._is_ready = self.is_done or (next(sink.willing) and (self._held is not None or not sink.lazy))
        return {sink.ready: int(self._is_ready)}

    def observe(self, cycle: int, outputs: Digits) -> bool:
        sink, valid = self._sink, outputs[self._sink.valid][-1 - self._sink.bit]
        payload = [outputs[role] for role in sink.payload]
        if valid not in ("0", "1"):
            self._fail("unknown valid", f"the valid of {self._name} is {valid}")
        elif self._held is not None and valid == "0":
            self._fail("withdrawn", f"the valid of {self._name} fell before ready took the beat")
        elif self._held is not None and payload != self._held:
            self._fail("unstable", f"a beat of {self._name} changed while it waited for ready")
        is_offered = valid == "1" and not (sink.rising and self._was_valid and self._held is None)
        self._was_valid = valid == "1"
        self._held = payload if is_offered and not self._is_ready else None
        if self._held is not None:
            self._record.stalled.append(cycle)
        elif is_offered and self.is_done:
            self._fail("surplus", f"more beats of {self._name} came than the {sink.count:,} that were due")
        elif is_offered:
            self._taken.append(cycle)
            return True
        return False

    def complaint(self) -> str | None:
        lazily = ", with ready waiting for valid" * (self._sink.lazy and self._sink.ready is not None)
        return f"{len(self._taken):,} of {self._sink.count:,} beats of {self._name} came{lazily}"

    def _fail(self, rule: str, sentence: str) -> None:
        self._record.faults.setdefault(rule, sentence)
