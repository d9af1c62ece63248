"""A DRAM's banks, and the commands that the controller gives them. The rules are those of the bench's `Banks`."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from macgrid.sim.bench.dram_banks import ACTIVATES_IN_WINDOW, HITS_BEFORE_A_MISS, QUEUE_DEPTH
from macgrid.sim.bench.dram_parts import FRACTION_BITS
from macgrid.sim.bench.dram_settings import DISTANCES, delays, dram_settings
from macgrid.spec.dram import Dram

_LONG_AGO = -1e18
_NEVER = 1e18
_WAYS = ("read", "write")


@dataclass(slots=True, eq=False)
class Access:
    """Some `lines` in one `row` of one `bank`, which are served together. They take as long as `times` as many.

    `is_striped` says that their neighbours lie in other banks. `first` and `last` are the times of their commands.
    """

    lines: range
    bank: "Bank"
    row: int
    is_write: bool
    is_striped: bool
    times: float
    first: float | None = None
    last: float = _LONG_AGO


@dataclass(slots=True, eq=False)
class _Group:
    """When its banks may next be activated, and be read and written."""

    activate: float = _LONG_AGO
    columns: list[float] = field(default_factory=lambda: [_LONG_AGO, _LONG_AGO])


@dataclass(slots=True, eq=False)
class _Rank(_Group):
    refresh_due: float = 0
    window_ends: deque[float] = field(default_factory=lambda: deque([_LONG_AGO] * (ACTIVATES_IN_WINDOW - 1)))
    banks: list["Bank"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Bank:
    """Its `queue` has so many `lines`. `hits` counts the reads and the writes in it that are for the open `row`."""

    number: int
    group: _Group
    rank: _Rank
    queue: list[Access] = field(default_factory=list)
    lines: int = 0
    hits: list[int] = field(default_factory=lambda: [0, 0])
    row: int | None = None
    uses: int = 0
    row_time: float = _LONG_AGO
    column_time: float = _LONG_AGO

    def time_of_column(self, is_write: bool) -> float:
        return max(self.column_time, self.group.columns[is_write], self.rank.columns[is_write])

    def next_commands(self) -> tuple[float, float]:
        """The earliest times of the row command and of the column command that it wants."""
        if self.row is None:
            return max(self.row_time, self.group.activate, self.rank.activate), _NEVER
        reads, writes = self.hits
        column = self.time_of_column(False) if reads else _NEVER
        if writes:
            column = min(column, self.time_of_column(True))
        wants_closing = self.queue[0].row != self.row and (self.uses >= HITS_BEFORE_A_MISS or not reads + writes)
        return self.row_time if wants_closing else _NEVER, column


class Banks:
    """Rows stay open, each bank serves its hits first, and the banks that are ready take turns.

    Times are cycles of the chip's clock, which started `lead` cycles after the DRAM.
    """

    def __init__(self, dram: Dram, clock_mhz: float, latency: int, lead: int) -> None:
        settings = dram_settings(dram, clock_mhz, latency)
        self.delay = delay = {name: settings[name] / (1 << FRACTION_BITS) for name in delays(dram)}
        self.row_hits = self.row_misses = 0.0
        self.busy: list[Bank] = []
        self._shares_pins = settings["shares_pins"]
        # By the last command's direction, the next one's, and the distance between their banks.
        self._gaps = [[[delay[f"{x}_to_{y}_in_{near}"] for near in DISTANCES] for y in _WAYS] for x in _WAYS]
        self._to_precharge = [delay[f"{way}_to_precharge"] for way in _WAYS]

        columns = dram.address_bits("column")
        self._stripe = 1 << columns.start
        self._page_lines = 1 << columns.stop
        self._row_mask = settings["row_mask"]

        self._ranks = [_Rank(refresh_due=(at + 1) * delay["refresh_interval"] - lead) for at in range(dram.ranks)]
        self._next_refresh = self._ranks[0].refresh_due // 1
        groups = [_Group() for _ in range(dram.ranks * dram.groups)]
        bits = [bit for name in ("bank", "group", "rank") for bit in dram.address_bits(name)]
        self._bank_mask = sum(1 << bit for bit in bits)
        self._banks: dict[int, Bank] = {}
        for number in range(1 << len(bits)):
            bank = Bank(number, groups[number // dram.banks], self._ranks[number // dram.banks // dram.groups])
            bank.rank.banks.append(bank)
            self._banks[sum((number >> place & 1) << bit for place, bit in enumerate(bits))] = bank
        self._next_in_turn = 0

    def accesses(self, lines: range, most: int, is_write: bool, times: float) -> Iterator[Access]:
        """Cuts neighbouring lines by bank and by row, with at most so many in each access."""
        first, stripe = lines.start, self._stripe
        if stripe > 1:  # Here the order of the banks decides who waits, so they must take their turns often.
            most = min(most, QUEUE_DEPTH)
        while first < lines.stop:
            stop = min(lines.stop, first + most * stripe, first - first % self._page_lines + self._page_lines)
            starts = range(first, min(stop, first + stripe))
            for line in starts:
                bank = self._banks[line & self._bank_mask]
                yield Access(range(line, stop, stripe), bank, line & self._row_mask, is_write, len(starts) > 1, times)
            first = stop

    def add(self, access: Access) -> None:
        bank = access.bank
        if not bank.queue:
            self.busy.append(bank)
        bank.queue.append(access)
        bank.lines += len(access.lines)
        bank.hits[access.is_write] += access.row == bank.row

    def step(self, cycle: int) -> tuple[Access | None, float]:
        """Gives this cycle's commands. Returns what they served, and the next cycle that may have any."""
        if cycle >= self._next_refresh:
            self._refresh(cycle)
        end, count = cycle + 1, len(self._banks)
        row_bank = column_bank = None
        row_turn = column_turn = count
        wake = self._next_refresh if self.busy else math.inf
        for bank in self.busy:
            row_time, column_time = bank.next_commands()
            turn = (bank.number - self._next_in_turn) % count
            if row_time < end:
                if turn < row_turn:
                    row_bank, row_turn = bank, turn
            elif column_time < end and turn < column_turn:
                column_bank, column_turn = bank, turn
            wake = min(wake, row_time, column_time)

        if self._shares_pins:
            row_bank, column_bank = (row_bank, None) if row_turn < column_turn else (None, column_bank)
        if last := (row_bank or column_bank if row_turn > column_turn else column_bank or row_bank):
            self._next_in_turn = last.number + 1
        if row_bank:
            self._give_row_command(row_bank, cycle)
        return self._serve(column_bank, cycle) if column_bank else None, wake

    def _give_row_command(self, bank: Bank, cycle: int) -> None:
        """Closes an open bank, or opens a closed one for its oldest access."""
        delay, rank = self.delay, bank.rank
        if bank.row is not None:
            self._close(bank, cycle)
            return
        time = max(cycle, bank.row_time, bank.group.activate, rank.activate)
        bank.group.activate = time + delay["activate_to_activate_in_group"]
        rank.activate = max(time + delay["activate_to_activate_in_rank"], rank.window_ends.popleft())
        rank.window_ends.append(time + delay["four_activates"])
        bank.row_time = time + delay["activate_to_precharge"]
        bank.column_time = time + delay["activate_to_column"]
        bank.row = bank.queue[0].row
        bank.uses = 0
        bank.hits = [0, 0]
        for access in bank.queue:
            bank.hits[access.is_write] += access.row == bank.row

    def _close(self, bank: Bank, cycle: float) -> None:
        bank.row = None
        bank.row_time = max(cycle, bank.row_time) + self.delay["precharge_to_activate"]

    def _serve(self, bank: Bank, cycle: int) -> Access:
        """Its oldest hit that the timings allow."""
        for access in bank.queue:
            if access.row == bank.row and (time := bank.time_of_column(access.is_write)) < cycle + 1:
                break
        is_write, count = access.is_write, len(access.lines)
        gaps = self._gaps[is_write]
        pace = max(1, gaps[is_write][access.is_striped])
        access.first = max(cycle, time)
        access.last = last = access.first + (count * access.times - 1) * pace

        for way, (in_group, in_rank, in_channel) in enumerate(gaps):
            bank.group.columns[way] = max(bank.group.columns[way], last + in_group)
            for rank in self._ranks:
                gap = in_rank if rank is bank.rank else in_channel
                rank.columns[way] = max(rank.columns[way], last + gap, last // 1 + 1)
        bank.row_time = max(bank.row_time, last + self._to_precharge[is_write])

        misses = not bank.uses
        self.row_misses += misses * access.times
        self.row_hits += (count - misses) * access.times
        bank.uses += count
        bank.lines -= count
        bank.hits[is_write] -= 1
        bank.queue.remove(access)
        if not bank.queue:
            self.busy.remove(bank)
        return access

    def _refresh(self, cycle: int) -> None:
        """Those that are due. Each starts once its rank's banks have been closed, one a cycle."""
        period = self.delay["refresh_interval"] * len(self._ranks)
        for rank in self._ranks:
            while (start := rank.refresh_due // 1) <= cycle:
                for bank in sorted(rank.banks, key=lambda bank: bank.row_time):
                    if bank.row is not None:
                        start = max(start, bank.row_time // 1)
                        self._close(bank, start)
                        start += 1
                start = max(start, *(bank.row_time // 1 for bank in rank.banks))
                rank.activate = start + self.delay["refresh_to_activate"]
                for bank in rank.banks:  # A refresh that is overdue follows this one.
                    bank.row_time = rank.activate
                rank.refresh_due += period * max(1, (cycle - start) // period)  # While idle, only the last one matters.
        self._next_refresh = min(rank.refresh_due for rank in self._ranks) // 1
