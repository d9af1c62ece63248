"""Copies of one bench in a ring. This circuit defines what a back end that steps the copies itself must do."""

from collections.abc import Callable, Mapping, Sequence

from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import wiring

from macgrid.rtl.copies import Copies

from .base import ADDRESS_BITS, DIRECTIONS, PIECE_BITS, Bench, Words, blank, named_pieces, pack_record

_SETTINGS = ("latency", "window")
_LONGEST_WINDOW = 256


def window(count: int, latency: int) -> int:
    """A ring ends only after a multiple of this many cycles. Within them no copy hears from another."""
    return min(latency, _LONGEST_WINDOW) if count > 1 else 1


class Ring(Bench):
    """`count` copies of a bench, each with its own arrays, whose links join each to its two neighbours.

    What copy i drives on `forward_out` is on `forward_in` of copy i + 1 `latency` cycles later, and `backward_out` goes
    to copy i - 1 likewise. Until then the inputs are zero, and what a copy drives during the reset is dropped.

    All copies run until the end of the `window` in which the last has been `done`, or in which any has raised `halt`.

    Members
    -------
    settings : Read port. One row: the latency and the window.
    copyI_NAME : Each array port of each copy.
    DIRECTIONI_sent : Write port; DIRECTIONI_due : Read port. One array, of what is on its way from copy I.
    done : Out
    """

    def __init__(self, make_bench: Callable[[], Bench], count: int) -> None:
        self._copies = Copies(make_bench, count)
        assert isinstance(self._copies.component, Bench)
        self.bench = bench = self._copies.component
        self.count = count
        reads = {"settings": PIECE_BITS * len(_SETTINGS)}
        writes: dict[str, int] = {}
        for number in range(count):
            reads |= {f"copy{number}_{name}": width for name, width in bench.reads.items()}
            writes |= {f"copy{number}_{name}": width for name, width in bench.writes.items()}
            reads |= {f"{direction}{number}_due": width for direction, width in bench.links.items()}
            writes |= {f"{direction}{number}_sent": width for direction, width in bench.links.items()}
        super().__init__(reads, writes)

    def arrays(self, copies: Sequence[Mapping[str, Words]], latency: int) -> dict[str, Words]:
        arrays = {"settings": pack_record(_SETTINGS, {"latency": latency, "window": window(self.count, latency)})}
        for number, own in zip(range(self.count), copies, strict=True):
            arrays |= {f"copy{number}_{name}": own[name] for name in self.bench.reads | self.bench.writes}
            for direction, width in self.bench.links.items():
                line = blank(latency, width)
                arrays |= {f"{direction}{number}_sent": line, f"{direction}{number}_due": line}
        return arrays

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.copies = self._copies
        copies = self._copies.ports
        settings = named_pieces(_SETTINGS, self.settings.data)
        m.d.comb += self.settings.address.eq(0)

        # The read port takes one of the latency's cycles, so a line has one row fewer.
        row = Signal(ADDRESS_BITS)
        m.d.sync += row.eq(Mux(row + 2 >= settings["latency"], 0, row + 1))
        for number, copy in enumerate(copies):
            for name in self.bench.reads | self.bench.writes:
                wiring.connect(m, getattr(copy, name), wiring.flipped(getattr(self, f"copy{number}_{name}")))
            for direction in self.bench.links:
                sent = getattr(copy, f"{direction}_out")
                arriving = self._delayed(m, f"{direction}{number}", sent, row, settings["latency"])
                neighbour = copies[(number + DIRECTIONS[direction]) % self.count]
                m.d.comb += getattr(neighbour, f"{direction}_in").eq(arriving)

        have_been_done = Signal(self.count)
        has_halted = Signal()
        are_done = have_been_done | Cat(copy.done for copy in copies)
        halts = has_halted | Cat(copy.halt for copy in copies).any()
        m.d.sync += have_been_done.eq(are_done)
        m.d.sync += has_halted.eq(halts)

        cycles_in_window = Signal(ADDRESS_BITS, init=1)
        ends_window = cycles_in_window >= settings["window"]
        m.d.sync += cycles_in_window.eq(Mux(ends_window, 1, cycles_in_window + 1))
        m.d.comb += self.done.eq(~ResetSignal() & ends_window & (are_done.all() | halts))
        return m

    def _delayed(self, m: Module, name: str, value: Value, row: Value, latency: Value) -> Value:
        sent, due = getattr(self, f"{name}_sent"), getattr(self, f"{name}_due")
        m.d.comb += sent.address.eq(row)
        m.d.comb += sent.data.eq(value)
        m.d.comb += sent.enable.eq(~ResetSignal())
        m.d.comb += due.address.eq(row)
        last = Signal(len(value), name=f"{name}_last")
        m.d.sync += last.eq(value)
        return Mux(latency == 1, last, due.data)
