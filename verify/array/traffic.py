"""When each beat of some products goes, and what gets in its way."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from ..dut import streams
from ..dut.streams import After, Beat, Cycles, Record, Sink, Source, Timed
from ..dut.wiring import Words
from ..stimulus import Random
from .interface import ArrayInterface, Stream
from .layout import Layout
from .skew import Skew

T = TypeVar("T")
HINDRANCES = {
    "gaps": "gaps in the inputs",
    "stalls": "back-pressure",
    "freezes": "the enable low at times",
    "lazy": "a ready that waits for valid",
}


@dataclass(frozen=True)
class Traffic:
    """Some of the `HINDRANCES`. With `apart`, a product starts only well after the one before has ended."""

    hindrances: tuple[str, ...] = ()
    seed: int = 0
    apart: bool = False

    def __str__(self) -> str:
        texts = [HINDRANCES[name] for name in self.hindrances]
        return f"with {' and '.join(texts)}" if texts else "at full rate"

    def without(self, hindrance: str) -> "Traffic":
        return replace(self, hindrances=tuple(name for name in self.hindrances if name != hindrance))


@dataclass(frozen=True)
class Plan:
    """For a run of these products. The array's roles have these `widths`, and it comes to rest in `settling` cycles."""

    interface: ArrayInterface
    widths: dict[str, int]
    skew: Skew
    settling: int
    layouts: list[Layout]
    traffic: Traffic

    def cycles(self, limit: int | None = None) -> Cycles[Record]:
        rng = np.random.default_rng(self.traffic.seed)
        # A timed output looks at the beats of this very cycle, so it comes last.
        names = sorted(self.interface.streams, key=lambda name: self.interface.streams[name].is_timed)
        ends = {name: self._end(name, *rng.spawn(1)) for name in names}
        run = streams.exchange(ends, tail=self.settling, limit=limit, patience=self.interface.patience, forgets=True)
        cycles = self.skew.applied(run)
        return self._frozen_at_times(cycles, rng) if "freezes" in self.traffic.hindrances else cycles

    def _end(self, name: str, rng: Random) -> streams.End:
        stream, hindrances = self.interface.streams[name], self.traffic.hindrances
        valid, ready = (f"{name}.{kind}" if kind in stream.signals else None for kind in ("valid", "ready"))
        waits = list(self._waits(stream))
        if stream.is_input:
            noise, pacing = rng.spawn(2)
            words = [
                each
                for layout in self.layouts
                for each in _words(name, layout.inputs(stream, noise), layout.count(stream))
            ]
            gaps = [gap for layout in self.layouts for gap in self._gaps(stream, layout.count(stream), pacing)]
            beats = [Beat(*each) for each in zip(words, gaps, waits, strict=True)]
            return Source(beats, self._idle(stream, list(words[0]), noise), valid, ready)
        if valid is None:
            return Timed([Beat({}, after=each) for each in waits])
        payload = [f"{name}.{kind}" for kind in stream.signals if kind not in ("valid", "ready")]
        willing = streams.willingness(rng) if "stalls" in hindrances else itertools.repeat(True)
        return Sink(
            len(waits), valid, payload, ready, willing, "lazy" in hindrances, stream.rising, self.skew.earliest(valid)
        )

    def _waits(self, stream: Stream) -> Iterator[tuple[After, ...]]:
        """For each beat of all the products."""
        others = self.interface.streams
        starts = {
            name: list(itertools.accumulate((layout.count(other) for layout in self.layouts), initial=0))
            for name, other in others.items()
        }

        def end_of(name: str, job: int, delay: int) -> After:
            lag = 0 if others[name].is_input else self.skew.longest[name]
            return After(name, starts[name][job + 1] - 1, delay + lag)

        in_step = [name for name in stream.after if stream.is_timed and _shape(others[name]) == _shape(stream)]
        may_wait = stream.is_input and not stream.after and ("valid" in stream.signals or stream.after_previous)
        for job, layout in enumerate(self.layouts):
            first = [end_of(name, job, stream.delay) for name in stream.after if name not in in_step]
            if job:
                first += [end_of(name, job - 1, stream.delay) for name in stream.after_previous]
            if job and may_wait and self.traffic.apart:
                first.append(end_of(self.interface.home_of("d"), job - 1, self.settling))
            for beat in range(layout.count(stream)):
                own = [After(name, starts[name][job] + beat, stream.delay) for name in in_step]
                yield tuple(own if beat else own + first)

    def _gaps(self, stream: Stream, count: int, rng: Random) -> list[int]:
        """Before each beat of one product. Some products trickle in, so that each stream is at times the late one."""
        if "gaps" not in self.traffic.hindrances or "valid" not in stream.signals:
            return [0] * count
        gaps = streams.pauses(rng, count) + rng.integers(0, rng.choice([1, 1, 1, 4]), count)
        gaps[0] += rng.choice([0, 0, 1, 3, 40])
        if not stream.gaps:
            gaps[0 if stream.after else 1 :] = 0
        return list(gaps.tolist())

    def _idle(self, stream: Stream, roles: list[str], rng: Random) -> Iterator[Words]:
        if stream.idle == "zero":
            return itertools.repeat(dict.fromkeys(roles, 0))
        if stream.idle == "hold":
            return itertools.repeat({})  # An input that gets no word keeps the one that it has.
        return self._noise(roles, rng)

    def _noise(self, roles: list[str], rng: Random) -> Iterator[Words]:
        noise = random.Random(rng.bytes(8))  # NumPy has no integers as wide as a port.
        return ({role: noise.getrandbits(self.widths[role]) for role in roles} for _ in itertools.count())

    def _frozen_at_times(self, cycles: Cycles[T], rng: Random) -> Cycles[T]:
        """Cycles with the enable low do not count, so a stream that may idle at random has anything on its ports."""
        wild = [
            f"{name}.{kind}"
            for name, stream in self.interface.streams.items()
            for kind, signal in stream.signals.items()
            if stream.is_input and stream.idle == "random" and kind != "ready" and signal.pins != self.interface.reset
        ]
        return streams.frozen_at_times(cycles, rng, self._noise(wild, rng))


def _shape(stream: Stream) -> list[tuple[str, int | None]]:
    return [(axis.dimension, axis.group) for axis in stream.each]


def _words(name: str, columns: dict[str, list[Any]], count: int) -> list[Words]:
    return [{f"{name}.{kind}": column[beat] for kind, column in columns.items()} for beat in range(count)]
