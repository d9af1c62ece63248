"""A bench for any component whose ports are streams: feeds from arrays, with random gaps and stalls on request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In
from numpy.typing import NDArray

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.logic import transfers

from .base import ADDRESS_BITS, PIECE_BITS, Bench, Words, blank, named_pieces, pack_record, unpack_record
from .noise import Traffic, chance, noise_byte, noise_from

_SETTINGS = ("results", "patience", "seed", "gaps", "stalls")
_STATUS = ("cycle", "first_operand", "received", "valid", "ready")
_TABLE_ENTRY = data.StructLayout({"start": ADDRESS_BITS, "count": 30, "holds": 1, "ends_group": 1})


@dataclass(frozen=True)
class Feed:
    """What one stream carries. A product sends the same vectors many times, and this lists them without copying them.

    The words come in *groups*. A group interleaves several runs of equal length, its *ways*:

        for group in range(len(counts)):
            for offset in range(counts[group]):
                for start in starts[group]:
                    yield words[start + offset]

    A feed that `holds` does not add the offset, and so repeats each way's first word. A group with fewer ways than the
    others has -1 for its first starts.
    """

    words: Words
    starts: NDArray[Any]
    counts: NDArray[Any]
    holds: bool = False

    @classmethod
    def in_order(cls, words: Words) -> "Feed":
        return cls(words, starts=np.zeros((1, 1), np.int64), counts=np.array([len(words)]))

    @classmethod
    def joined(cls, feeds: Sequence["Feed"]) -> "Feed":
        """One feed after the other."""
        if len(feeds) == 1:
            return feeds[0]
        starts = []
        words_before = np.int64(0)
        for feed in feeds:
            starts.append(np.where(feed.starts < 0, -1, feed.starts + words_before))
            words_before += len(feed.words)
        return cls(
            words=np.concatenate([feed.words for feed in feeds]),
            starts=np.concatenate(starts),
            counts=np.concatenate([feed.counts for feed in feeds]),
            holds=feeds[0].holds,
        )

    def __len__(self) -> int:
        ways = np.count_nonzero(self.starts >= 0, axis=1)
        return int(ways @ self.counts)

    def table(self) -> Words:
        """What the bench follows: an entry for each way of each group."""
        counts = self.counts.astype(np.uint64)[:, None]
        entries: Words = self.starts.astype(np.uint64) | (counts << _TABLE_ENTRY["count"].offset)
        if self.holds:
            entries |= np.uint64(1 << _TABLE_ENTRY["holds"].offset)
        entries[:, -1] |= np.uint64(1 << _TABLE_ENTRY["ends_group"].offset)
        return entries[self.starts >= 0].reshape(-1, 1)


class _Cursor(NamedTuple):
    """Where a stream is in its feed."""

    has_word: Value
    """A word is due, and has not been transferred yet."""
    address: Value
    next_address: Value
    """What `address` will be in the next cycle."""


class StreamBench(Bench):
    """Drives each input stream of `dut` from a `Feed`, and stores its output stream `d` where the feed "d" says.

    It adds no latency of its own, and moves a word a cycle on each stream: without gaps, every source is valid until
    its feed ends. It is done when all results are in, or when nothing has moved for `patience` cycles.

    With `in_place`, D overwrites C, and a word of C waits until the D of the group before has been stored there.

    Members
    -------
    NAME : Read port. For each input stream, the words of its feed.
    NAME_table : Read port. For each stream, `d` too, its `Feed.table`.
    settings : Read port. One row: the number of `results`, the `patience`, and `Traffic.settings`.
    d : Write port. The results.
    stamps : Write port. The cycle in which each was stored.
    status : Write port. One row, which is written in every cycle. See `status_of`.
    done : Out
    """

    def __init__(self, dut: wiring.Component, name: str, *, in_place: bool = False) -> None:
        self.dut = dut
        self.name = name
        self.in_place = in_place
        self.sources = [port for port, member in dut.signature.members.items() if member.flow == In]
        reads = {port: len(Value.cast(getattr(dut, port).payload)) for port in self.sources}
        for port in [*self.sources, "d"]:
            reads[f"{port}_table"] = _TABLE_ENTRY.size
        reads["settings"] = PIECE_BITS * len(_SETTINGS)
        writes = {"d": len(dut.d.payload), "stamps": PIECE_BITS, "status": PIECE_BITS * len(_STATUS)}
        super().__init__(reads, writes)

    def arrays(self, feeds: Mapping[str, Feed], patience: int, traffic: Traffic) -> dict[str, Words]:
        settings = {"results": len(feeds["d"]), "patience": patience, **traffic.settings()}
        arrays = {"settings": pack_record(_SETTINGS, settings), "status": blank(1, self.writes["status"])}
        for port, feed in feeds.items():
            arrays[port] = feed.words
            arrays[f"{port}_table"] = feed.table()
        if self.in_place:
            arrays["d"] = arrays["c"]
        arrays["stamps"] = blank(len(arrays["d"]), PIECE_BITS)
        return arrays

    @staticmethod
    def status_of(arrays: Mapping[str, Words]) -> dict[str, int]:
        """How far the run is. `valid` and `ready` have a bit per source, and one above those for `d`."""
        return unpack_record(_STATUS, arrays["status"])

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, self.name)
        settings = named_pieces(_SETTINGS, self.settings.data)
        streams = {port: getattr(self.dut, port) for port in [*self.sources, "d"]}
        moves = {port: transfers(stream) for port, stream in streams.items()}
        m.d.comb += self.settings.address.eq(0)

        started = Signal()  # The first cycle after the reset is over.
        cycle = Signal(PIECE_BITS)
        received = Signal(PIECE_BITS)  # The words of D so far.
        m.d.sync += started.eq(1)
        m.d.sync += cycle.eq(cycle + 1)
        m.d.sync += received.eq(received + moves["d"])
        noise = noise_from(m, settings["seed"], started)

        # The sources. The noise's byte 0 is the sink's.
        for number, port in enumerate(self.sources, 1):
            waits_for_results = self.in_place and port == "c"
            cursor = self._follow_table(m, port, started, moves[port], received if waits_for_results else None)
            has_gap = noise_byte(noise, number) < chance(settings["gaps"])
            self._drive_source(m, port, cursor, has_gap)

        # The sink.
        sink = streams["d"]
        cursor = self._follow_table(m, "d", started, moves["d"], None)
        not_stalled = noise_byte(noise, 0) >= chance(settings["stalls"])
        m.d.comb += sink.ready.eq(cursor.has_word & not_stalled)
        m.d.comb += self.d.data.eq(sink.payload)
        m.d.comb += self.stamps.data.eq(cycle)
        for write_port in (self.d, self.stamps):
            m.d.comb += write_port.address.eq(cursor.address)
            m.d.comb += write_port.enable.eq(moves["d"] & ~ResetSignal())

        # The status.
        seen_operand = Signal()
        first_operand = Signal(PIECE_BITS)  # The cycle of the first transfer of A, B or C.
        valid = Signal(PIECE_BITS)
        ready = Signal(PIECE_BITS)
        with m.If(~seen_operand):
            m.d.sync += first_operand.eq(cycle)
            m.d.sync += seen_operand.eq(Cat(moves[port] for port in "abc").any())
        m.d.comb += valid.eq(Cat(stream.valid for stream in streams.values()))
        m.d.comb += ready.eq(Cat(stream.ready for stream in streams.values()))
        m.d.comb += self.status.address.eq(0)
        m.d.comb += self.status.data.eq(Cat(cycle, first_operand, received, valid, ready))
        m.d.comb += self.status.enable.eq(1)

        # The watchdog, and the end.
        idle_cycles = Signal(PIECE_BITS)
        something_moves = Cat(moves.values()).any()
        has_all_results = received == settings["results"]
        has_timed_out = idle_cycles > settings["patience"]
        m.d.sync += idle_cycles.eq(Mux(something_moves, 0, idle_cycles + 1))
        m.d.comb += self.done.eq(started & ~ResetSignal() & (has_all_results | has_timed_out))
        return m

    def _drive_source(self, m: Module, port: str, cursor: _Cursor, has_gap: Value) -> None:
        stream = getattr(self.dut, port)
        words = getattr(self, port)
        offered = Signal(name=f"{port}_offered")  # A word that is on offer may not be withdrawn for a gap.
        m.d.comb += words.address.eq(cursor.next_address)
        m.d.comb += stream.payload.eq(words.data)
        m.d.comb += stream.valid.eq(cursor.has_word & (offered | ~has_gap))
        m.d.sync += offered.eq(stream.valid & ~stream.ready)

    def _follow_table(self, m: Module, port: str, started: Value, moves: Value, received: Value | None) -> _Cursor:
        """Run the loops of a `Feed`, a word at a time. An entry with a count of 0, as past the table's end, stops them.

        If the count of `received` results is given, the cursor stays less than one run of words ahead of that.
        """
        table = getattr(self, f"{port}_table")
        entry = _TABLE_ENTRY(table.data)
        index = Signal(ADDRESS_BITS, name=f"{port}_index")  # Of `entry` in the table.
        group_index = Signal(ADDRESS_BITS, name=f"{port}_group_index")  # Of the group's first entry.
        offset = Signal(ADDRESS_BITS, name=f"{port}_offset")
        address = Signal(ADDRESS_BITS, name=f"{port}_address")
        next_address = Signal(ADDRESS_BITS, name=f"{port}_next_address")
        fetched = Signal(ADDRESS_BITS, name=f"{port}_fetched")  # The words so far.
        has_word = Signal(name=f"{port}_has_word")
        do_fetch = Signal(name=f"{port}_do_fetch")

        words_ahead = 0 if received is None else (fetched - received)[:ADDRESS_BITS]
        may_fetch = entry.count > words_ahead
        needs_word = ~has_word | moves
        m.d.comb += do_fetch.eq(started & needs_word & may_fetch)
        m.d.sync += has_word.eq(do_fetch | (has_word & ~moves))

        # Both arrays take a cycle to read, so they are given the next cycle's addresses.
        next_index = table.address
        m.d.comb += next_index.eq(index)
        m.d.comb += next_address.eq(address)
        m.d.sync += index.eq(next_index)
        m.d.sync += address.eq(next_address)
        with m.If(do_fetch):
            m.d.comb += next_index.eq(index + 1)
            m.d.comb += next_address.eq(entry.start + Mux(entry.holds, 0, offset))
            m.d.sync += fetched.eq(fetched + 1)
            has_more_offsets = offset + 1 < entry.count
            with m.If(entry.ends_group & has_more_offsets):
                m.d.comb += next_index.eq(group_index)
                m.d.sync += offset.eq(offset + 1)
            with m.Elif(entry.ends_group):
                m.d.sync += group_index.eq(index + 1)
                m.d.sync += offset.eq(0)
        return _Cursor(has_word, address, next_address)
