"""A bench for any component whose ports are streams: feeds from arrays, with random gaps and stalls on request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In
from numpy.typing import NDArray

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.names import signals

from .base import ADDRESS_BITS, Bench, Words, blank, pack
from .noise import Traffic, noise_from

_SETTINGS = ("results", "patience", "seed", "gaps", "stalls")
_STATUS = ("cycle", "first_operand", "received", "valid", "ready")
_ENTRY = data.StructLayout({"start": ADDRESS_BITS, "count": 30, "holds": 1, "closes": 1})


@dataclass(frozen=True)
class Feed:
    """What one stream carries: for each g, for i in range(counts[g]), for each way w, words[starts[g, w] + i].

    A product sends the same vectors many times, and this lists them without copying them. Where the feed
    `holds`, it does not add i. A group with fewer ways starts with some that are -1.
    """

    words: Words
    starts: NDArray[Any]
    counts: NDArray[Any]
    holds: bool = False

    @classmethod
    def in_order(cls, words: Words) -> "Feed":
        return cls(words, np.zeros((1, 1), np.int64), np.array([len(words)]))

    @classmethod
    def joined(cls, feeds: Sequence["Feed"]) -> "Feed":
        if len(feeds) == 1:
            return feeds[0]
        offsets = np.cumsum([0, *(len(feed.words) for feed in feeds)])
        return cls(
            np.concatenate([feed.words for feed in feeds]),
            np.concatenate(
                [
                    np.where(feed.starts < 0, -1, feed.starts + offset)
                    for feed, offset in zip(feeds, offsets, strict=False)
                ]
            ),
            np.concatenate([feed.counts for feed in feeds]),
            feeds[0].holds,
        )

    def __len__(self) -> int:
        return int((self.starts >= 0).sum(axis=1) @ self.counts)

    def table(self) -> Words:
        entries: Words = (
            self.starts.astype(np.uint64) | self.counts.astype(np.uint64)[:, None] << _ENTRY["count"].offset
        )
        entries |= np.uint64(self.holds << _ENTRY["holds"].offset)
        entries[:, -1] |= np.uint64(1 << _ENTRY["closes"].offset)
        return entries[self.starts >= 0].reshape(-1, 1)


class StreamBench(Bench):
    """Drives each input stream of `dut` from a `Feed`, and stores its output stream `d` where the feed "d" says.

    It adds no delay of its own: without gaps, every source is valid until its feed ends. It is done when all results
    are in, or when nothing has moved for `patience` cycles. The array "stamps" gets the cycle of each stored word.

    With `in_place`, D overwrites C, and a word of C waits until the D of the group before has been stored there.
    """

    def __init__(self, dut: wiring.Component, name: str, *, in_place: bool = False) -> None:
        self.dut, self.name, self.in_place = dut, name, in_place
        self.sources = [port for port, member in dut.signature.members.items() if member.flow == In]
        reads = {port: len(Value.cast(getattr(dut, port).payload)) for port in self.sources}
        reads |= {f"{port}_table": _ENTRY.size for port in [*self.sources, "d"]} | {"settings": 64 * len(_SETTINGS)}
        super().__init__(reads, {"d": len(dut.d.payload), "stamps": 64, "status": 64 * len(_STATUS)})

    def arrays(self, feeds: Mapping[str, Feed], patience: int, traffic: Traffic) -> dict[str, Words]:
        settings = [len(feeds["d"]), patience, *traffic.settings()]
        arrays = {"settings": pack(np.array([settings]), 64), "status": blank(1, self.writes["status"])}
        for port, feed in feeds.items():
            arrays |= {port: feed.words, f"{port}_table": feed.table()}
        if self.in_place:
            arrays["d"] = arrays["c"]
        return arrays | {"stamps": blank(len(arrays["d"]), 64)}

    @staticmethod
    def status_of(arrays: Mapping[str, Words]) -> dict[str, int]:
        """How far the run is. `valid` and `ready` have a bit per source, and one above those for `d`."""
        return dict(zip(_STATUS, arrays["status"][0].tolist(), strict=True))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, self.name)
        settings = {name: self.settings.data.word_select(index, 64) for index, name in enumerate(_SETTINGS)}
        started, seen_operand = signals(1, "started seen_operand")
        cycle, first_operand, received, idle = signals(64, "cycle first_operand received idle")
        noise = noise_from(m, settings["seed"], started)
        m.d.comb += self.settings.address.eq(0)
        m.d.sync += [started.eq(1), cycle.eq(cycle + 1)]

        sink = self.dut.d
        streams = {port: getattr(self.dut, port) for port in [*self.sources, "d"]}
        moves = {port: stream.valid & stream.ready for port, stream in streams.items()}
        for index, port in enumerate(self.sources, 1):
            stream, offered = streams[port], Signal(name=f"{port}_offered")
            awaited = received if self.in_place and port == "c" else None
            loaded, _, upcoming = self._walk(m, port, started, moves[port], awaited)
            gap = noise.word_select(index, 8) < settings["gaps"][:8]
            m.d.comb += [stream.valid.eq(loaded & (offered | ~gap)), stream.payload.eq(getattr(self, port).data)]
            m.d.comb += getattr(self, port).address.eq(upcoming)
            m.d.sync += offered.eq(stream.valid & ~stream.ready)

        loaded, address, _ = self._walk(m, "d", started, moves["d"], None)
        m.d.comb += sink.ready.eq(loaded & (noise[:8] >= settings["stalls"][:8]))
        for record, value in ((self.d, sink.payload), (self.stamps, cycle)):
            m.d.comb += [record.address.eq(address), record.data.eq(value)]
            m.d.comb += record.enable.eq(moves["d"] & ~ResetSignal())

        m.d.sync += [received.eq(received + moves["d"]), idle.eq(Mux(Cat(moves.values()).any(), 0, idle + 1))]
        with m.If(~seen_operand):
            m.d.sync += [first_operand.eq(cycle), seen_operand.eq(Cat(moves[port] for port in "abc").any())]
        valid, ready = signals(64, "valid ready")
        m.d.comb += [
            valid.eq(Cat(stream.valid for stream in streams.values())),
            ready.eq(Cat(stream.ready for stream in streams.values())),
            self.status.data.eq(Cat(cycle, first_operand, received, valid, ready)),
            [self.status.address.eq(0), self.status.enable.eq(1)],
            self.done.eq(
                started & ~ResetSignal() & ((received == settings["results"]) | (idle > settings["patience"]))
            ),
        ]
        return m

    def _walk(self, m: Module, port: str, started: Value, moves: Value, received: Value | None) -> tuple[Value, ...]:
        """Follow a feed's table: whether a word is due, its address, and the address for the next cycle.

        A count of zero, as past the table's end, stops it. Given `received`, it stays less than a group ahead of that.
        """
        table = getattr(self, f"{port}_table")
        entry = _ENTRY(table.data)
        names = ("index", "group", "offset", "address", "upcoming", "fetched")
        index, group, offset, address, upcoming, fetched = (Signal(32, name=f"{port}_{name}") for name in names)
        loaded, fetch = (Signal(name=f"{port}_{name}") for name in ("loaded", "fetch"))
        allowed = entry.count > (0 if received is None else (fetched - received)[:32])
        m.d.comb += [fetch.eq(started & (~loaded | moves) & allowed), table.address.eq(index), upcoming.eq(address)]
        m.d.sync += [loaded.eq(fetch | (loaded & ~moves)), index.eq(table.address), address.eq(upcoming)]
        with m.If(fetch):
            m.d.comb += [table.address.eq(index + 1), upcoming.eq(entry.start + Mux(entry.holds, 0, offset))]
            m.d.sync += fetched.eq(fetched + 1)
            with m.If(entry.closes & (offset + 1 < entry.count)):
                m.d.comb += table.address.eq(group)
                m.d.sync += offset.eq(offset + 1)
            with m.Elif(entry.closes):
                m.d.sync += [group.eq(index + 1), offset.eq(0)]
        return loaded, address, upcoming
