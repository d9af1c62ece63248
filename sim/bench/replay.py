"""A bench that offers a list of requests to one channel of DRAM."""

from collections.abc import Mapping

from amaranth.hdl import Cat, Module, ResetSignal, Signal

from macgrid.rtl.logic import transfers

from . import dram_settings
from .base import PIECE_BITS, Bench, Words, blank, named_pieces, pack_record, unpack_record
from .dram import COUNTS, Controller

_SETTINGS = (*dram_settings.SETTINGS, "requests", "patience")
_STATUS = ("taken", "open_reads", "last_request", "last_data", *COUNTS)


class ReplayBench(Bench):
    """Offers the requests in order, one a cycle. It is done when all are taken and all reads are answered,
    or when nothing has moved for `patience` cycles.

    Members
    -------
    settings : Read port. One row: the controller's, the number of `requests`, and the `patience`.
    requests : Read port. A row for each: twice its line, and 1 more for a write.
    status : Write port. One row, which is written in every cycle. See `status_of`.
    done : Out
    """

    def __init__(self, geometry: dram_settings.Geometry) -> None:
        self.geometry = geometry
        super().__init__(
            reads={"settings": PIECE_BITS * len(_SETTINGS), "requests": PIECE_BITS},
            writes={"status": PIECE_BITS * len(_STATUS)},
        )

    def arrays(self, requests: Words, settings: Mapping[str, int]) -> dict[str, Words]:
        return {
            "settings": pack_record(_SETTINGS, {**settings, "requests": len(requests)}),
            "requests": requests,
            "status": blank(1, self.writes["status"]),
        }

    @staticmethod
    def status_of(arrays: Mapping[str, Words]) -> dict[str, int]:
        """The requests taken, the reads still open, the cycles of the last request and data, and the `COUNTS`."""
        return unpack_record(_STATUS, arrays["status"])

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings = named_pieces(_SETTINGS, self.settings.data)
        cycle, taken, open_reads, last_request, idle_cycles = (
            Signal(PIECE_BITS, name=name) for name in ("cycle", "taken", "open_reads", "last_request", "idle_cycles")
        )
        m.submodules.dram = dram = Controller(self.geometry, settings, cycle)
        started = Signal()  # The arrays have been read.
        m.d.sync += started.eq(1)
        m.d.comb += self.settings.address.eq(0)
        m.d.sync += cycle.eq(cycle + started)

        is_write, line = self.requests.data[0], self.requests.data[1:]
        has_more = taken < settings["requests"]
        for port, is_chosen in ((dram.reads, ~is_write), (dram.writes, is_write)):
            m.d.comb += port.valid.eq(started & has_more & is_chosen)
            m.d.comb += port.payload.line.eq(line)

        is_taken = transfers(dram.reads) | transfers(dram.writes)
        m.d.comb += self.requests.address.eq(taken + is_taken)
        m.d.sync += open_reads.eq(open_reads + transfers(dram.reads) - dram.answers.valid)
        m.d.sync += idle_cycles.eq(idle_cycles + 1)
        with m.If(is_taken):
            m.d.sync += taken.eq(taken + 1)
            m.d.sync += last_request.eq(cycle)
        with m.If(is_taken | dram.answers.valid):
            m.d.sync += idle_cycles.eq(0)

        counts = (getattr(dram, name) for name in COUNTS)
        m.d.comb += self.status.address.eq(0)
        m.d.comb += self.status.data.eq(Cat(taken, open_reads, last_request, dram.last_data, *counts))
        m.d.comb += self.status.enable.eq(1)
        has_ended = ~has_more & (open_reads == 0)
        m.d.comb += self.done.eq(~ResetSignal() & started & (has_ended | (idle_cycles > settings["patience"])))
        return m
