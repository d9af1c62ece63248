"""A DRAM's banks, with a queue for each, and the choice of the commands that they get."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from macgrid.rtl.logic import select

from .dram_parts import (
    FRACTION_BITS,
    TIME_BITS,
    Choice,
    Table,
    Timers,
    first_of,
    latest,
    lowest,
    named,
    only_if,
    where,
    without,
)
from .dram_settings import DISTANCES, LINE_BITS, Geometry

TAG_BITS = 12
ACCESS = data.StructLayout({"line": LINE_BITS, "tag": TAG_BITS})
"""A read's tag says which it is."""

QUEUE_DEPTH = 8
HITS_BEFORE_A_MISS = 4  # A row that has been used this often is closed for an older miss, although hits are waiting.
ACTIVATES_IN_WINDOW = 4
# An access stays in one slot of a table. Its place in the queue is its age, and is a bit in each of these masks.
_SLOT_MASKS = tuple(f"slot_bit{bit}" for bit in range(exact_log2(QUEUE_DEPTH)))
_MASKS = ("filled", "hits", "writes", *_SLOT_MASKS)
_STATE = data.StructLayout(
    {
        **dict.fromkeys(_MASKS, QUEUE_DEPTH),
        "slots_taken": QUEUE_DEPTH,
        "uses": QUEUE_DEPTH,  # Of the open row: so many bits are set, from the lowest.
        "row": LINE_BITS,
    }
)


class Column(NamedTuple):
    """A read or write command."""

    valid: Value
    is_write: Value
    is_hit: Value
    """Its row has been used since it was opened."""
    access: Any
    time: Value


class Banks:
    """Adds to `m` the scheduler of a channel. Rows stay open, banks take turns, and each serves its row hits first.

    In a cycle it gives at most one column command (read or write) and one row command (activate or precharge). Each
    gets the earliest time that the timings allow, so throughput is exact at any clock that is fast enough. Ranks are
    refreshed in turn: all of a rank's banks are closed, and then wait for the refresh.

    Attributes
    ----------
    column : The command of this cycle.
    row_bank, column_bank : Those that get this cycle's commands.
    has_work, next_refresh : Without the one or a new access, no register changes until the other's cycle.
    is_idle, full : After those commands, no queue holds anything; the banks whose queues have no room.
    """

    def __init__(self, m: Module, geometry: Geometry, settings: Mapping[str, Value], cycle: Value) -> None:
        self._m = m
        self._geometry = geometry
        self._settings = settings
        self._cycle = cycle
        self._now = named(m, "now", cycle << FRACTION_BITS, TIME_BITS)

        banks = geometry.all_banks
        self._slots = Table(m, "slots", ACCESS, exact_log2(banks * QUEUE_DEPTH))
        self._states = Table(m, "states", _STATE, exact_log2(banks), writers=3)
        self._open = Signal(banks, name="open")
        self._flags = {name: Signal(banks, name=name) for name in _flags_of(Signal(_STATE))}

        # When each bank may have its next command of each kind, and when the other banks let each group have one.
        self._row_timers = Timers(m, "row_timers", banks, cycle, setters=2)
        self._column_timers = Timers(m, "column_timers", banks, cycle)
        self._group_times = {
            command: [Signal(TIME_BITS, name=f"{command}_time{group}") for group in range(geometry.groups)]
            for command in ("read", "write", "activate")
        }

        refreshing = self._refresh()
        row_is_free = self._row_timers.expired & ~refreshing
        to_close = named(m, "to_close", self._open & self._flags["wants_closing"] & row_is_free)
        to_open = ~self._open & self._flags["busy"] & row_is_free & self._allowed("activate")
        usable = self._open & self._column_timers.expired & ~refreshing & ~to_close
        to_read = named(m, "to_read", usable & self._flags["has_read_hit"] & self._allowed("read"))
        to_write = named(m, "to_write", usable & self._flags["has_write_hit"] & self._allowed("write"))

        for_refresh = named(m, "for_refresh", refreshing & self._open & self._row_timers.expired)
        self.row_bank, self.column_bank = self._take_turns(for_refresh, to_close | to_open, to_read | to_write)
        row_time = self._give_row_command()
        precharge_time = self._give_column_command(to_read, to_write)
        self._row_timers.set((self.row_bank, row_time), (self.column_bank, precharge_time))

        self.is_idle = ~(self._flags["busy"] & ~where(~self._served_state.filled[0], self.column_bank.bit)).any()
        are_timing = ~(self._row_timers.expired & self._column_timers.expired).all()
        self.has_work = self._flags["busy"].any() | are_timing | refreshing.any()
        self.full = self._flags["full"] & ~self.column_bank.bit

    def finish(self, bank: Choice, access: Value, is_write: Value) -> Value:
        """Add an access to the queue of a bank, if one is chosen, and store all that this cycle has changed.

        It must not be `full`. Returns whether it is full afterwards.
        """
        m = self._m
        was_served = (bank.bit & self.column_bank.bit).any()
        state = named(m, "state_before", Mux(was_served, self._served_state, self._states[bank.number]), _STATE)
        place = named(m, "free_place", state.filled + 1, QUEUE_DEPTH)
        slot = first_of(m, "free_slot", named(m, "free_slots", ~state.slots_taken))
        self._slots.write(bank.valid, Cat(slot.number, bank.number), access)

        grown = named(m, "grown_state", state, _STATE)
        is_hit = self._row_of(ACCESS(access)) == state.row
        for name, bit in zip(_MASKS, [Const(1), is_hit, is_write, *slot.number], strict=True):
            m.d.comb += grown[name].eq(state[name] | where(bit, place))
        m.d.comb += grown.slots_taken.eq(state.slots_taken | slot.bit)

        # Each change builds on those before it, if they are to the same bank.
        opened = self._with_row_open(bank, grown, place, access)
        changes = [(self.column_bank, self._served_state), (bank, grown), (self._opening, opened)]
        flags = dict[str, Value](self._flags)
        for changed, new_state in changes:
            for name, is_set in _flags_of(new_state).items():
                flags[name] = named(m, f"next_{name}", flags[name] & ~changed.bit | where(is_set, changed.bit))
            with m.If(changed.valid):
                m.d.sync += [self._flags[name].eq(flag) for name, flag in flags.items()]
        for changed, new_state in reversed(changes):
            self._states.write(changed.valid, changed.number, new_state)
        return grown.filled[-1]

    def _with_row_open(self, grown_bank: Choice, grown: Any, new_place: Value, new_access: Value) -> Any:
        """The state of the bank that is activated. A precharge changes none, since a closed bank's hits are unused."""
        m, bank = self._m, self._opening
        has_grown = named(m, "has_grown", (bank.bit & grown_bank.bit).any())
        state = named(m, "unopened_state", Mux(has_grown, grown, self._states[bank.number]), _STATE)
        rows = []
        for place in range(QUEUE_DEPTH):
            stored = self._slots[Cat(*(state[name][place] for name in _SLOT_MASKS), bank.number)]
            rows.append(self._row_of(named(m, "queued", Mux(has_grown & new_place[place], new_access, stored), ACCESS)))
        opened = named(m, "opened_state", state, _STATE)
        m.d.comb += opened.row.eq(rows[0])
        m.d.comb += opened.hits.eq(state.filled & Cat(row == rows[0] for row in rows))
        m.d.comb += opened.uses.eq(0)
        return opened

    def _take_turns(self, for_refresh: Value, for_row: Value, for_column: Value) -> tuple[Choice, Choice]:
        """One round robin serves both kinds of command, and a refresh goes before it.

        If the two kinds share their pins, only the first goes.
        """
        m = self._m
        passed = Signal(len(for_row), name="passed")
        pools, are_ahead = [], []
        for name, banks in (("row", named(m, "for_row", for_row)), ("column", named(m, "for_column", for_column))):
            ahead = named(m, f"{name}_ahead", banks & ~passed)
            pools.append(Mux(ahead.any(), ahead, banks))
            are_ahead.append(ahead.any())
        is_urgent = named(m, "is_urgent", for_refresh.any() | self._starts_refresh)
        row = first_of(m, "next_row", named(m, "row_pool", Mux(is_urgent, for_refresh, pools[0])))
        column = first_of(m, "next_column", named(m, "column_pool", pools[1]))

        row_comes_first = Mux(are_ahead[0] == are_ahead[1], row.bit < column.bit, are_ahead[0])
        row_is_first = named(m, "row_is_first", is_urgent | ~column.valid | (row.valid & row_comes_first))
        has_own_pins = ~self._settings["shares_pins"][0]
        row = only_if(m, "row_bank", has_own_pins | row_is_first, row)
        column = only_if(m, "column_bank", has_own_pins | ~row_is_first, column)

        last = named(m, "last_bank", Mux(column.valid & (row_is_first | ~row.valid), column.bit, row.bit))
        with m.If(column.valid | (row.valid & ~is_urgent)):
            m.d.sync += passed.eq(last | (last - 1))
        return row, column

    def _refresh(self) -> Value:
        """Returns the banks that wait to be refreshed. That starts once they are all closed."""
        m, settings = self._m, self._settings
        last_due = Signal(TIME_BITS)
        first_group = Signal(range(self._geometry.groups))  # Of the rank whose turn it is.
        due = named(m, "refresh_due", last_due + settings["refresh_interval"], TIME_BITS)
        in_rank = [self._same_rank(first_group, group) for group in range(self._geometry.groups)]
        self.next_refresh = due[FRACTION_BITS:]
        waiting = named(m, "refreshing", where(self._has_come(due), self._banks_of(in_rank)))

        not_closed = waiting & (self._open | ~self._row_timers.expired)
        self._starts_refresh = named(m, "starts_refresh", waiting.any() & ~not_closed.any())
        with m.If(self._starts_refresh):
            m.d.sync += last_due.eq(due)
            m.d.sync += first_group.eq((first_group + settings["groups_in_rank"]) & (settings["groups_in_channel"] - 1))
            for time, is_refreshed in zip(self._group_times["activate"], in_rank, strict=True):
                with m.If(is_refreshed):
                    m.d.sync += time.eq(self._now + settings["refresh_to_activate"])
        return waiting

    def _give_row_command(self) -> Value:
        """Close an open bank, or open a closed one for its oldest access. Returns the time of its next such command."""
        m, settings, bank = self._m, self._settings, self.row_bank
        group = self._group_of(bank)
        self._opening = only_if(m, "opening", (bank.bit & ~self._open).any(), bank)
        activates = self._opening.valid
        group_time = where(activates, self._group_time("activate", group))
        time = latest(m, "row_time", self._now, self._row_timers[bank.number], group_time)
        m.d.sync += self._open.eq(self._open ^ bank.bit)

        # Each rank's latest activates, newest first, as the times at which they leave the window of tFAW.
        window = data.ArrayLayout(64, ACTIVATES_IN_WINDOW - 1)
        windows = Table(m, "windows", window, len(group))
        rank = group & ~(settings["groups_in_rank"] - 1)
        earlier = windows[rank]
        window_end = named(m, "window_end", time + settings["four_activates"], 64)
        windows.write(activates, rank, Cat(window_end, earlier))

        in_group, in_rank, _ = (time + settings[f"activate_to_activate_in_{near}"] for near in DISTANCES)
        times = [latest(m, "next_activate", earlier[-1], each) for each in (in_group, in_rank)]
        self._hold_back("activate", activates, group, times)

        self._column_timers.set(
            (self._opening, named(m, "first_column", time + settings["activate_to_column"], TIME_BITS))
        )
        delay = Mux(activates, settings["activate_to_precharge"], settings["precharge_to_activate"])
        return named(m, "next_row_time", time + delay, TIME_BITS)

    def _give_column_command(self, to_read: Value, to_write: Value) -> Value:
        """Serve a bank's oldest hit that the timings allow. Returns the time from which the bank may be closed."""
        m, settings, bank = self._m, self._settings, self.column_bank
        group = self._group_of(bank)
        state = self._states[bank.number]
        allowed = where((to_read & bank.bit).any(), ~state.writes) | where((to_write & bank.bit).any(), state.writes)
        place = lowest(m, "place", state.hits & allowed)
        is_write = named(m, "is_write", (state.writes & place).any())
        slot = named(m, "served_slot", Cat((state[name] & place).any() for name in _SLOT_MASKS))
        access = self._slots[Cat(slot, bank.number)]

        group_time = Mux(is_write, self._group_time("write", group), self._group_time("read", group))
        time = latest(m, "column_time", self._now, self._column_timers[bank.number], group_time)
        self.column = Column(bank.valid, is_write, state.uses[0], access, time)

        older = named(m, "older", place - 1, QUEUE_DEPTH)
        self._served_state = served = named(m, "served_state", state, _STATE)
        for name in _MASKS:
            m.d.comb += served[name].eq(without(state[name], older))
        m.d.comb += served.slots_taken.eq(state.slots_taken & ~(1 << slot))
        m.d.comb += served.uses.eq(Cat(1, state.uses))

        def after(what: str) -> Value:
            delay = Mux(is_write, settings[f"write_to_{what}"], settings[f"read_to_{what}"])
            return named(m, f"next_{what}", time + delay, TIME_BITS)

        for command in ("read", "write"):
            self._hold_back(command, bank.valid, group, [after(f"{command}_in_{near}") for near in DISTANCES])
        return latest(m, "precharge_time", self._row_timers[bank.number], after("precharge"))

    def _hold_back(self, command: str, enable: Value, source: Value, times: Sequence[Value]) -> None:
        """Each group's next such command waits for the time at its distance from the group `source`, if any."""
        m = self._m
        in_group, in_rank, in_channel, *_ = *times, Const(0)
        for group, register in enumerate(self._group_times[command]):
            is_in_rank = self._same_rank(source, group)
            time = named(m, f"held_{command}", Mux(source == group, in_group, Mux(is_in_rank, in_rank, in_channel)))
            later = latest(m, f"next_{command}_time", register, time)
            with m.If(enable & is_in_rank if len(times) < len(DISTANCES) else enable):
                m.d.sync += register.eq(later)

    def _allowed(self, command: str) -> Value:
        return self._banks_of([self._has_come(time) for time in self._group_times[command]])

    def _has_come(self, time: Value) -> Value:
        return time[FRACTION_BITS:] <= self._cycle

    def _group_time(self, command: str, group: Value) -> Value:
        return named(self._m, f"{command}_time", select(group, dict(enumerate(self._group_times[command]))))

    def _banks_of(self, groups: Sequence[Value]) -> Value:
        return Cat(Mux(is_member, Const(-1, self._geometry.banks), 0) for is_member in groups)

    def _group_of(self, bank: Choice) -> Value:
        return bank.number[exact_log2(self._geometry.banks) :]

    def _same_rank(self, group: Value, other: int) -> Value:
        return (group ^ other) < self._settings["groups_in_rank"]

    def _row_of(self, access: Any) -> Value:
        return access.line & self._settings["row_mask"][:LINE_BITS]


def _flags_of(state: Any) -> dict[str, Value]:
    """What the choice of a bank needs to know of its state."""
    oldest_misses = state.filled[0] & ~state.hits[0]
    return {
        "busy": state.filled[0],
        "full": state.filled[-1],
        "has_read_hit": (state.hits & ~state.writes).any(),
        "has_write_hit": (state.hits & state.writes).any(),
        "wants_closing": oldest_misses & (~state.hits.any() | state.uses[HITS_BEFORE_A_MISS - 1]),
    }
