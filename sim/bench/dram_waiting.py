"""Where accesses wait for room in their bank's queue."""

from collections.abc import Mapping
from functools import reduce
from operator import and_

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from .dram_banks import ACCESS, Banks
from .dram_parts import Choice, Table, lowest, named, where, without
from .dram_settings import LINE_BITS, Geometry

DEPTH = 32
IDLE_BATCH = 9  # So many writes are worth a batch when the banks have nothing else to do.


class WaitingRoom:
    """Adds to `m` room for `DEPTH` reads and as many writes. In each cycle, the oldest whose bank has room moves there.

    Writes move in batches, and reads in between. A batch starts when there is no more room for writes.

    The order of all the accesses is kept in masks, the oldest lowest. Each lies in a list for its bank and direction.

    Attributes
    ----------
    has_work : Without it, no access moves.
    takes_read, takes_write : There is room for `finish` to add one.
    """

    def __init__(self, m: Module, banks: Banks, geometry: Geometry, settings: Mapping[str, Value]) -> None:
        self._m = m
        self._banks = banks
        self._settings = settings
        bank_bits, place_bits = exact_log2(geometry.all_banks), exact_log2(DEPTH)
        self._lists = Table(m, "lists", ACCESS, place_bits + bank_bits + 1)
        self._heads = Table(m, "heads", place_bits, bank_bits + 1)
        self._tails = Table(m, "tails", place_bits, bank_bits + 1)
        self._filled, self._writes, self._blocked = (Signal(2 * DEPTH, name=x) for x in ("filled", "writes", "blocked"))
        self._bank_bits = [Signal(2 * DEPTH, name=f"bank_bit{place}") for place in range(bank_bits)]
        self._counts = [Signal(range(DEPTH + 1), name=f"{name}_waiting") for name in ("reads", "writes")]

        self._still_blocked = named(m, "still_blocked", self._blocked & ~self._accesses_of(banks.column_bank))
        self._is_writing = self._move_oldest()
        self._counts_left = [
            named(m, "count_left", count - (self._bank.valid & (self._is_writing == way)), len(count))
            for way, count in enumerate(self._counts)
        ]
        self.takes_read, self.takes_write = (count < DEPTH for count in self._counts_left)

    def finish(self, enters: Value, is_write: Value, line: Value, tag: Value) -> None:
        """Add an access if one `enters`, and store all that this cycle has changed."""
        m = self._m
        masks = (self._settings[f"bank_mask{place}"][:LINE_BITS] for place in range(len(self._bank_bits)))
        its_bank = named(m, "its_bank", Cat((line & mask).any() for mask in masks))
        its_list = Cat(its_bank, is_write)
        tail = self._tails[its_list]
        self._lists.write(enters, Cat(tail, its_list), Cat(line, tag))
        self._tails.write(enters, its_list, tail + 1)

        full_banks = named(m, "full_banks", self._banks.full | where(self._fills, self._bank.bit))
        blocked = self._still_blocked | where(self._fills, self._accesses_of(self._bank))
        older = named(m, "older_accesses", self._place - 1, len(self._filled))
        place = named(m, "new_place", where(enters, without(self._filled, older) + 1), len(self._filled))
        masks_and_bits = [
            (self._filled, self._filled, Const(1)),
            (self._writes, self._writes, is_write),
            (self._blocked, named(m, "now_blocked", blocked), full_banks.bit_select(its_bank, 1)),
            *zip(self._bank_bits, self._bank_bits, its_bank, strict=True),
        ]
        with m.If(enters | self._bank.valid | self._banks.column_bank.valid):
            for register, mask, new_bit in masks_and_bits:
                m.d.sync += register.eq(without(mask, older) | where(new_bit, place))
            for way, (count, left) in enumerate(zip(self._counts, self._counts_left, strict=True)):
                m.d.sync += count.eq(left + (enters & (is_write == way)))

    def _move_oldest(self) -> Value:
        """Returns whether a batch of writes is under way."""
        m, writes_waiting = self._m, self._counts[1]
        batch_left = Signal.like(writes_waiting)
        self.has_work = self._counts[0].any() | batch_left.any() | (writes_waiting >= IDLE_BATCH)
        starts_batch = (writes_waiting == DEPTH) | ((writes_waiting >= IDLE_BATCH) & self._banks.is_idle)
        batch = named(m, "batch", Mux(batch_left.any(), batch_left, where(starts_batch, writes_waiting)))
        is_writing = named(m, "is_writing", batch.any())

        in_turn = Mux(is_writing, self._writes, self._filled & ~self._writes)
        movable = named(m, "movable", in_turn & ~self._still_blocked)
        moves = named(m, "moves", movable.any())
        self._place = lowest(m, "oldest", movable)
        number = named(m, "taking_bank", Cat((mask & self._place).any() for mask in self._bank_bits))
        self._bank = Choice(moves, named(m, "taking_bank_bit", moves << number), number)
        m.d.sync += batch_left.eq(batch - (is_writing & moves))

        its_list = Cat(number, is_writing)
        head = self._heads[its_list]
        self._heads.write(moves, its_list, head + 1)
        access = Value.cast(self._lists[Cat(head, its_list)])
        self._fills = named(m, "fills", moves & self._banks.finish(self._bank, access, is_writing))
        return is_writing

    def _accesses_of(self, bank: Choice) -> Value:
        agreeing = (Mux(bit, mask, ~mask) for mask, bit in zip(self._bank_bits, bank.number, strict=True))
        return where(bank.valid, reduce(and_, agreeing, self._filled))
