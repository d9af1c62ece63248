"""When a DRAM's banks can serve runs of lines. They are timed one after another, in the order in which they came."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from macgrid.sim.bench.dram_banks import ACTIVATES_IN_WINDOW, HITS_BEFORE_A_MISS, QUEUE_DEPTH
from macgrid.sim.bench.dram_settings import delays
from macgrid.spec.dram import Dram

_LONG_AGO = -math.inf


@dataclass(slots=True)
class _Bank:
    row: int | None = None
    uses: int = 0
    first_column: float = _LONG_AGO
    closable: float = _LONG_AGO
    columns: list[float] = field(default_factory=lambda: [_LONG_AGO] * QUEUE_DEPTH)
    """The times of its latest commands. Each made room in its queue."""
    # The row before, when that was closed, and how many more hits could have gone ahead of the miss that closed it.
    old_row: int | None = None
    old_row_closed: float = _LONG_AGO
    old_row_hits: int = 0


@dataclass(slots=True)
class _Rank:
    refresh_due: float
    banks: dict[int, _Bank] = field(default_factory=lambda: defaultdict(_Bank))
    refreshed: float = _LONG_AGO
    activates: deque[float] = field(default_factory=lambda: deque([_LONG_AGO] * ACTIVATES_IN_WINDOW))


class _Calendar:
    """When something that serves one at a time is free: in some gaps, and from its `end` on."""

    def __init__(self) -> None:
        self.end = _LONG_AGO
        self._gaps: list[tuple[float, float]] = []

    def first_free(self, time: float) -> float:
        for start, end in self._gaps:
            if end > time:
                return max(start, time)
        return max(self.end, time)

    def take(self, now: float, ready: float, cycles: float) -> float:
        """The earliest so many cycles from `ready` on. Returns their end. Nothing will ask for a time before `now`."""
        gaps, last = [], ready
        for start, end in self._gaps:
            first = max(start, ready)
            if cycles and first < end:
                last = min(end, first + cycles)
                cycles = max(0, first + cycles - end)
                gaps += [(start, first), (last, end)]
            else:
                gaps.append((start, end))
        if cycles:
            gaps.append((self.end, ready))
            self.end = last = max(self.end, ready) + cycles
        self._gaps = [(start, end) for start, end in gaps if end > start and end > now]
        return last

    def close_until(self, time: float) -> None:
        self.end, self._gaps = max(self.end, time), []


class Served(NamedTuple):
    """The times of a run's first and last commands, and when its lines found room in their banks' queues."""

    first: float
    last: float
    moves: list[float]


class Banks:
    """A *run* is neighbouring lines that lie in one row of one bank, or of several that the mapping interleaves.

    The controller's reordering shows in three ways: a row is opened as soon as its request is there, a run may use
    the pins while an earlier one waits for its row, and a few hits may pass a miss. Times are cycles of the chip's
    clock, which started `lead` cycles after the DRAM.
    """

    def __init__(self, dram: Dram, clock_mhz: float, lead: float) -> None:
        self.delay = delay = {name: max(0, each) / dram.periods(clock_mhz) for name, each in delays(dram).items()}
        self.row_hits = self.row_misses = 0
        self.idle_from = _LONG_AGO

        def mask(*names: str) -> int:
            return sum(1 << bit for name in names for bit in dram.address_bits(name))

        columns = dram.address_bits("column")
        self._stripe, self._run_lines = 1 << columns.start, 1 << columns.stop
        self._row_mask, self._bank_mask = ~mask("column"), mask("bank", "group", "rank")
        self._group_mask, self._rank_mask = mask("group", "rank"), mask("rank")
        self._refresh_period = delay["refresh_interval"] * dram.ranks
        self._ranks = {
            number << dram.address_bits("rank").start: _Rank((number + 1) * delay["refresh_interval"] - lead)
            for number in range(dram.ranks)
        }
        # The controller gives a command a cycle.
        self._line_cycles = max(1, delay["read_to_read_in_rank"])
        self._group_cycles = max(1, delay["read_to_read_in_group"])
        self._rank_gap = max(0, delay["read_to_read_in_channel"] - self._line_cycles)
        self._pins, self._groups = _Calendar(), defaultdict[int, _Calendar](_Calendar)
        self._is_writing = False
        self._last_rank = 0

    def runs(self, line: int, count: int) -> Iterator[tuple[int, int]]:
        while count:
            length = min(count, self._run_lines - line % self._run_lines)
            yield line, length
            line, count = line + length, count - length

    def hold(self, cycles: float) -> None:
        """Keeps the pins busy for so much longer."""
        self.idle_from += cycles
        self._pins.close_until(self.idle_from + self._line_cycles)

    def serve(self, time: float, line: int, count: int, is_write: bool) -> Served:
        """A run whose first line can have a command from `time` on."""
        if is_write != self._is_writing:
            turn = self.delay["read_to_write_in_rank" if is_write else "write_to_read_in_rank"]
            self._pins.close_until(self.idle_from + turn)
            self._is_writing = is_write

        lines = range(line, line + min(count, self._stripe))
        opened = [self._open(time + place, each) for place, each in enumerate(lines)]
        ready = min(opened)[0]
        start = self._pins.first_free(ready)
        due = min(self._ranks[each & self._rank_mask].refresh_due for each in lines)
        step = self._line_cycles if len(lines) > 1 else self._group_cycles
        if 0 < (before_refresh := math.ceil((due - start) / step)) < count:
            head = self.serve(time, line, before_refresh, is_write)
            tail = self.serve(max(time, due), line + before_refresh, count - before_refresh, is_write)
            return Served(head.first, tail.last, head.moves + tail.moves)

        rank, self._last_rank = self._last_rank, line & self._rank_mask
        cycles = count * self._line_cycles + self._rank_gap * (rank != self._last_rank and not is_write)
        last = self._pins.take(time, ready, cycles) - self._line_cycles
        shares = [len(range(each, line + count, self._stripe)) for each in lines]
        if self._group_cycles > self._line_cycles:
            for share, (own_ready, each, _) in zip(shares, opened, strict=True):
                end = self._groups[each & self._group_mask].take(time, own_ready, share * self._group_cycles)
                last = max(last, end - self._group_cycles)

        moves: list[float] = []
        to_close = self.delay["write_to_precharge" if is_write else "read_to_precharge"]
        for share, (_, _, bank) in zip(shares, opened, strict=True):
            pace = (last - start) / share if share > 1 else 0
            columns = bank.columns + [last - pace * left for left in range(share - 1, -1, -1)]
            moves += columns[:share]
            bank.columns = columns[share:]
            bank.closable = max(bank.closable, last + to_close)
            self.row_hits += share - (not bank.uses)
            self.row_misses += not bank.uses
            bank.uses += share
        self.idle_from = max(self.idle_from, last)
        return Served(start, last, moves)

    def _open(self, time: float, line: int) -> tuple[float, int, _Bank]:
        """Returns from when the line's row is open, the line, and its bank."""
        delay, rank, row = self.delay, self._ranks[line & self._rank_mask], line & self._row_mask
        bank = rank.banks[line & self._bank_mask]
        time = max(time, bank.columns[0])
        if (turn := self._pins.first_free(max(time, bank.columns[-1]))) >= rank.refresh_due:
            self._refresh(rank, turn)
        if row == bank.old_row and time < bank.old_row_closed and bank.old_row_hits > 0:
            bank.old_row_hits -= 1
        elif row != bank.row:
            closed = time
            if bank.row is not None:
                closed = max(time, bank.closable)
                bank.old_row, bank.old_row_closed, bank.old_row_hits = bank.row, closed, HITS_BEFORE_A_MISS - bank.uses
                closed += delay["precharge_to_activate"]
            time = self._activate(rank, time, closed)
            bank.row, bank.uses = row, 0
            bank.first_column = time + delay["activate_to_column"]
            bank.closable = time + delay["activate_to_precharge"]
        return max(time, bank.first_column), line, bank

    def _activate(self, rank: _Rank, asked: float, closed: float) -> float:
        """A bank that is closed late holds up no other, so the limits count from when each was asked for."""
        delay, activates = self.delay, rank.activates
        if closed >= rank.refresh_due:
            self._refresh(rank, closed)
        window_end = activates.popleft() + delay["four_activates"]
        activates.append(max(asked, rank.refreshed, window_end, activates[-1] + delay["activate_to_activate_in_rank"]))
        return max(closed, activates[-1])

    def _refresh(self, rank: _Rank, time: float) -> None:
        """The last one that is due by this time. It starts once the banks have been closed, one a cycle."""
        due = rank.refresh_due + (time - rank.refresh_due) // self._refresh_period * self._refresh_period
        closed = _LONG_AGO
        for closable in sorted(bank.closable for bank in rank.banks.values() if bank.row is not None):
            closed = max(closed + 1, min(max(closable, due), due + self.delay["activate_to_precharge"]))
        for bank in rank.banks.values():
            bank.row = bank.old_row = None
        rank.refreshed = max(due, closed + self.delay["precharge_to_activate"]) + self.delay["refresh_to_activate"]
        rank.refresh_due = due + self._refresh_period
