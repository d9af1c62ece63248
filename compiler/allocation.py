"""Where temporaries lie: in the SRAM while they fit, and otherwise in memory. The rest of the SRAM stages tiles."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from macgrid.spec.chip_spec import ChipSpec

from .ops import Attention, Gather, Map, Op, Product, Scatter
from .views import Buffer, Role

MEMORY_ALIGNMENT = 128  # A beat of the widest bus.


def least_staging(spec: ChipSpec) -> int:
    return spec.sram_bytes * 5 // 16


def most_resident(spec: ChipSpec) -> int:
    """A temporary of more bytes lies in memory."""
    return spec.sram_bytes // 4


def tile_budget(staging: int) -> int:
    """The bytes of one tile. While one is used, others are loaded or stored."""
    return staging // 4


@dataclass(eq=False)
class _Block:
    """Room that its buffers use in turn, from the op `first` to the op `last`."""

    buffers: list[Buffer]
    first: int
    last: int
    needs_memory: bool = False
    address: int = 0

    @property
    def octets(self) -> int:
        return self.buffers[0].octets


def place_temporaries(ops: Sequence[Op], spec: ChipSpec, scratch: int) -> tuple[int, int]:
    """Returns the bytes that they take from the start of the SRAM, and in memory from the address `scratch`."""
    blocks = _blocks(ops)
    heap = spec.sram_bytes - least_staging(spec)

    def heap_limit(block: _Block) -> int:
        """The last of the heap is kept for small ones, which cost little room and much waiting if they spill."""
        if block.needs_memory or block.octets > most_resident(spec):
            return 0
        return heap if block.octets <= heap // 256 else heap - heap // 64

    resident = _pack(blocks, spec.word_bytes, heap_limit)
    spilled = _pack(set(blocks) - set(resident), MEMORY_ALIGNMENT, lambda _: 1 << 64)
    for placed, base in ((resident, 0), (spilled, scratch)):
        for block in placed:
            for buffer in block.buffers:
                buffer.in_sram = placed is resident
                buffer.address = base + block.address
    sram_used, memory_used = (max((x.address + x.octets for x in placed), default=0) for placed in (resident, spilled))
    return sram_used, memory_used


def _blocks(ops: Sequence[Op]) -> list[_Block]:
    last_use = {view.buffer: place for place, op in enumerate(ops) for view in (op.target, *op.sources)}
    blocks: dict[Buffer, _Block] = {}
    last_product = 0
    for place, op in enumerate(ops):
        buffer = op.target.buffer
        if buffer.role == Role.TEMPORARY and buffer not in blocks:
            # An op overlaps with those back to the last product, unless it has to wait for their room.
            block = _Block([], max(0, min(place - 1, last_product)), place)
            if (replaced := _replaceable(op)) in blocks and last_use[replaced] == place:
                block = blocks[replaced]
            block.buffers.append(buffer)
            block.last = last_use[buffer]
            blocks[buffer] = block
        if isinstance(op, Gather | Scatter):
            table = op.table if isinstance(op, Gather) else op.target
            if table.buffer in blocks:
                blocks[table.buffer].needs_memory = True
        if isinstance(op, Product | Attention):
            last_product = place
    return list(dict.fromkeys(blocks.values()))


def _replaceable(op: Op) -> Buffer | None:
    """A buffer that the op could overwrite, since it reads each element of it only for the one that replaces it."""
    target = op.target
    if not isinstance(op, Map) or not target.is_whole:
        return None
    for leaf in op.value.leaves:
        is_alike = leaf.is_whole and leaf.strides == target.strides and leaf.buffer.octets == target.buffer.octets
        if is_alike and sum(other.buffer is leaf.buffer for other in op.value.leaves) == 1:
            return leaf.buffer
    return None


def _pack(blocks: Iterable[_Block], alignment: int, limit: Callable[[_Block], int]) -> list[_Block]:
    """The largest first, each at the lowest address that is free for all its life. Returns those that fit."""
    placed: list[_Block] = []
    for block in sorted(blocks, key=lambda block: (-block.octets, block.first, block.last)):
        rivals = [other for other in placed if other.first <= block.last and block.first <= other.last]
        address = 0
        for other in sorted(rivals, key=lambda other: other.address):
            if address + block.octets <= other.address:
                break
            address = max(address, aligned(other.address + other.octets, alignment))
        if address + block.octets <= limit(block):
            block.address = address
            placed.append(block)
    return placed


def aligned(address: int, alignment: int) -> int:
    return address + -address % alignment


class OutOfRoom(Exception):
    """The tiles are too large for the staging area."""


class Staging:
    """Hands out the SRAM's `area` in a circle. So a tile reuses the room of one long before it, and seldom waits."""

    def __init__(self, area: range, alignment: int) -> None:
        self.area = area
        self.alignment = alignment
        self.taken: list[Buffer] = []
        self._next = area.start

    def place(self, buffer: Buffer) -> None:
        ends = sorted(other.address + other.octets for other in self.taken)
        later = [end for end in ends if end > self._next]
        for start in (self._next, *later, self.area.start, *ends):
            start = aligned(start, self.alignment)
            stop = start + buffer.octets
            is_free = all(stop <= other.address or other.address + other.octets <= start for other in self.taken)
            if is_free and stop <= self.area.stop:
                buffer.in_sram = True
                buffer.address = start
                self.taken.append(buffer)
                self._next = stop
                return
        raise OutOfRoom
