"""Where accesses wait for room in their bank's queue. The rules are those of the bench's `WaitingRoom`."""

from macgrid.sim.bench.dram_banks import QUEUE_DEPTH
from macgrid.sim.bench.dram_waiting import DEPTH, IDLE_BATCH

from .dram_banks import Access, Banks


class WaitingRoom:
    """Each pair has the reads first, and then the writes."""

    def __init__(self, banks: Banks) -> None:
        self._banks = banks
        self._accesses: tuple[list[Access], list[Access]] = [], []
        self._lines = [0, 0]
        self._pending: tuple[set[int], set[int]] = set(), set()  # The first and the last line of each access.
        self._batch = 0  # The lines of writes that must move before any read does.

    def has_room(self, is_write: bool) -> bool:
        lines = self._lines[is_write]
        if not is_write:  # What a long access has beyond its bank's queue is still waiting.
            for bank in self._banks.busy:
                if bank.lines > QUEUE_DEPTH:
                    lines += bank.lines - QUEUE_DEPTH
        return lines < DEPTH

    def enter(self, access: Access) -> bool:
        """Returns whether it needs a command. It does not if an earlier access does its work."""
        lines, own, writing = access.lines, self._pending[access.is_write], self._pending[True]
        if lines[0] in own or lines[0] in writing:
            if lines[-1] in own or lines[-1] in writing:
                return False
            access.lines = lines = lines[1:]
        own.update((lines[0], lines[-1]))
        self._accesses[access.is_write].append(access)
        self._lines[access.is_write] += len(lines)
        return True

    def forget(self, served: Access) -> None:
        self._pending[served.is_write].difference_update((served.lines[0], served.lines[-1]))

    def move_oldest(self) -> bool:
        """The oldest whose bank has room. Writes move in batches, and reads in between. Returns whether one did."""
        if not self._batch and self._lines[True] >= (DEPTH if self._banks.busy else IDLE_BATCH):
            self._batch = self._lines[True]
        is_writing = self._batch > 0
        for access in self._accesses[is_writing]:
            if access.bank.lines < QUEUE_DEPTH:
                self._accesses[is_writing].remove(access)
                self._lines[is_writing] -= len(access.lines)
                self._batch = max(0, self._batch - len(access.lines))
                self._banks.add(access)
                return True
        return False
