"""The controller of one channel of DRAM. It keeps the time, and holds no data."""

from collections.abc import Mapping

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.rtl.logic import transfers
from macgrid.spec.dram import LINE_BYTES

from .base import PIECE_BITS
from .dram_banks import TAG_BITS, Banks, Column
from .dram_parts import FRACTION_BITS, TIME_BITS, Table, named
from .dram_settings import LINE_BITS, Geometry
from .dram_waiting import WaitingRoom

REQUEST = data.StructLayout({"line": LINE_BITS, "bytes": range(LINE_BYTES + 1)})
"""The controller only hands `bytes` back, with a read's answer."""
COUNTS = ("row_hits", "row_misses")

_HASH_BITS = 12
_CYCLE_BITS = TIME_BITS - FRACTION_BITS
_NEVER = (1 << _CYCLE_BITS) - 1


class Controller(wiring.Component):
    """Takes requests for lines, and says when each read's data has come.

    They pass through a `WaitingRoom` to the `Banks`. A read of a line that is still to be read or written needs no
    command of its own, and nor does a write of a line that is still to be written.

    It takes one request a cycle, reads and writes in turn. Reads are served in any order, and answered in order, one
    a cycle. A read's command can come 2 cycles after its request.

    Parameters
    ----------
    settings : A value for each of `dram_settings.SETTINGS`.
    cycle : The bench's count of cycles.

    Members
    -------
    reads, writes : In(stream of `REQUEST`)
    answers : Out(stream that is always ready, of the `bytes` of each read)
    has_work : Out. Without that or a request, its clock may stop.
    row_hits, row_misses : Out. The commands so far. A miss is the first use of a row after it was opened.
    last_data : Out. The cycle in which the data of the latest read command comes.
    """

    def __init__(self, geometry: Geometry, settings: Mapping[str, Value], cycle: Value) -> None:
        self.geometry = geometry
        self.settings = settings
        self.cycle = cycle[:_CYCLE_BITS]
        super().__init__(
            {
                "reads": In(stream.Signature(REQUEST)),
                "writes": In(stream.Signature(REQUEST)),
                "answers": Out(stream.Signature(REQUEST["bytes"].shape, always_ready=True)),
                "has_work": Out(1),
                **dict.fromkeys((*COUNTS, "last_data"), Out(PIECE_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        banks = Banks(m, self.geometry, self.settings, self.cycle)
        waiting = WaitingRoom(m, banks, self.geometry, self.settings)
        newest = Signal(TAG_BITS)  # The tag of the next read.
        oldest = Signal(TAG_BITS)  # And of the next answer.

        writes_go_first = Signal()
        can_read = self.reads.valid & waiting.takes_read & ((newest + 1)[:TAG_BITS] != oldest)
        can_write = self.writes.valid & waiting.takes_write
        m.d.comb += self.writes.ready.eq(can_write & (writes_go_first | ~can_read))
        m.d.comb += self.reads.ready.eq(can_read & ~self.writes.ready)
        is_write = self.writes.ready
        arrives = self.reads.ready | self.writes.ready
        with m.If(arrives):
            m.d.sync += writes_go_first.eq(~is_write)

        line = named(m, "line", Mux(is_write, self.writes.payload.line, self.reads.payload.line))
        is_merged = self._merge(m, arrives, is_write, line, banks.column)
        waiting.finish(named(m, "enters", arrives & ~is_merged), is_write, line, newest)
        next_answer = self._answer(m, newest, oldest, is_merged, banks.column)

        wake = Signal(_CYCLE_BITS)  # The first cycle in which anything may happen by itself.
        next_event = Mux(next_answer < banks.next_refresh, next_answer, banks.next_refresh)
        m.d.sync += wake.eq(Mux(arrives | banks.has_work | waiting.has_work, 0, next_event))
        m.d.comb += self.has_work.eq(wake <= self.cycle)

        with m.If(banks.column.valid):
            m.d.sync += self.row_hits.eq(self.row_hits + banks.column.is_hit)
            m.d.sync += self.row_misses.eq(self.row_misses + ~banks.column.is_hit)
        return m

    def _merge(self, m: Module, arrives: Value, is_write: Value, line: Value, column: Column) -> Value:
        """Whether an earlier request does this one's work. Lines with one hash can only make it overlook that."""
        pending = Table(m, "pending", LINE_BITS + 1, _HASH_BITS + 1, writers=2)
        mark = Cat(line, 1)
        place = _hash(m, line)
        is_being_read, is_being_written = (pending[Cat(place, Const(way, 1))] == mark for way in (0, 1))
        is_merged = named(m, "is_merged", is_being_written | (is_being_read & ~is_write))
        pending.write(arrives & ~is_merged, Cat(place, is_write), mark)
        pending.write(column.valid, Cat(_hash(m, column.access.line), column.is_write), 0)
        return is_merged

    def _answer(self, m: Module, newest: Signal, oldest: Signal, is_merged: Value, column: Column) -> Value:
        """The reorder buffer. Returns the cycle in which its oldest read is due.

        A merged read is due at once, since the read that it shares is answered before it.
        """
        dues = Table(m, "dues", _CYCLE_BITS, TAG_BITS, writers=2)
        sizes = Table(m, "sizes", len(self.answers.payload), TAG_BITS)
        is_asked = transfers(self.reads)
        dues.write(is_asked, newest, Mux(is_merged, 0, _NEVER))
        sizes.write(is_asked, newest, self.reads.payload.bytes)

        is_read = column.valid & ~column.is_write
        due = named(m, "due", (column.time + self.settings["read_to_data"])[FRACTION_BITS:], _CYCLE_BITS)
        dues.write(is_read, column.access.tag, due)
        with m.If(is_read):
            m.d.sync += self.last_data.eq(due)

        next_answer = named(m, "next_answer", Mux(oldest == newest, _NEVER, dues[oldest]))
        m.d.comb += self.answers.valid.eq(next_answer <= self.cycle)
        m.d.comb += self.answers.payload.eq(sizes[oldest])
        m.d.sync += newest.eq(newest + is_asked)
        m.d.sync += oldest.eq(oldest + self.answers.valid)
        return next_answer


def _hash(m: Module, line: Value) -> Value:
    """The top bits of a product with the golden ratio, which spreads any stride."""
    return named(m, "hash", (line[:32] * Const(0x9E3779B1, 32))[32 - _HASH_BITS : 32])
