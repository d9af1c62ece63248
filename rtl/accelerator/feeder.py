"""Owns one operand's scratchpad, and sends its blocks to the core, a vector at a time."""

from amaranth.hdl import Array, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..fifo import Skid
from ..logic import transfers
from .loops import LoopCounters
from .operands import Operand
from .scratchpad import Scratchpad

LATENCY = 3
"""From the cycle in which a block counts as loaded until its first vector is at `o`."""
READ_AHEAD = 3
"""The vectors that may have been read before the core takes them: one from the banks, and two in the skid buffer."""
BLOCKS_IN_FLIGHT = 2 + READ_AHEAD
"""The most that have been reserved and have not left: one in each buffer, and one for each of those vectors."""


class Feeder(wiring.Component):
    """Keeps track of a scratchpad's two buffers, which are used in turn. Each goes through four stages:

    1. It is *reserved* for a block, before any of that is asked for. So read data never has to wait for room.
    2. It is *loaded*: the block's last word has been written, or the block needs nothing from memory.
    3. It is *read*, in the order of the operand's loops.
    4. With the last read it is free again.

    Latency is `LATENCY` cycles. Throughput is one vector a cycle, also from one block to the next. An operand without
    formats has no scratchpad: its vectors are empty, and only their indices and tags count.

    Members
    -------
    block : In(stream of `Operand.block_layout`). Reserves the buffer `reserve_next`.
    reserve_next : Out. The buffer whose turn it is. `block.ready` says whether it is free.
    write, word : In. As `Scratchpad` has them.
    start : Out(stream of tags). The next block is loaded. Reading it starts when this is taken.
    o : Out(stream). A `vector`, its loops' `index`, whether it is the `last` of its block, and the block's `tag`.
        Of an operand with `pieces`, it is one piece at a time, and the last one `ends_vector`.
    sending : Out. Some vectors of a block that has been started have not left yet.
    starved : Out. Nothing is being sent, because the next block is reserved but not loaded.
    empty : Out. Nothing is being sent, and no buffer is reserved.
    """

    def __init__(self, operand: Operand) -> None:
        self.operand = operand
        self.scratchpad = Scratchpad(operand.formats) if operand.formats else None
        vector_bits = len(self.scratchpad.vector) if self.scratchpad else 0
        output = data.StructLayout(
            {"vector": vector_bits, "index": operand.loops.layout, "ends_vector": 1, "last": 1, "tag": operand.tag}
        )
        members = {
            "block": In(stream.Signature(operand.block_layout)),
            "reserve_next": Out(1),
            "start": Out(stream.Signature(operand.tag)),
            "o": Out(stream.Signature(output)),
            "sending": Out(1),
            "starved": Out(1),
            "empty": Out(1),
        }
        if self.scratchpad:
            members["write"] = In(1)
            members["word"] = In(self.scratchpad.word.shape())
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        operand = self.operand
        m.submodules.loops = loops = LoopCounters(operand.loops)
        m.submodules.skid = skid = Skid(self.o.payload.shape())
        wiring.connect(m, skid.o, wiring.flipped(self.o))

        # For each buffer: its block, and a bit for each stage. `loaded` is cleared again when reading starts.
        blocks = Array(Signal(operand.block_layout, name=f"block{buffer}", reset_less=True) for buffer in range(2))
        reserved = Signal(2)
        loaded = Signal(2)

        read_next = Signal()  # The buffer that is to be read next.
        next_block = Signal(operand.block_layout)
        reading = Signal()  # The loops are running over `current_block`, in `current_buffer`.
        current_buffer = Signal()
        current_block = Signal(operand.block_layout)
        read_valid = Signal()  # The banks' outputs hold a vector that the skid buffer has not taken.

        can_advance = skid.i.ready
        do_read = Signal()
        do_last_read = Signal()
        piece = Signal(range(operand.pieces))
        ends_vector = (piece == operand.pieces - 1) | ~operand.is_split(current_block.tag)
        is_last = loops.last & ends_vector
        do_start = Signal()
        m.d.comb += do_read.eq(reading & can_advance)
        m.d.comb += do_last_read.eq(do_read & is_last)
        m.d.comb += do_start.eq(transfers(self.start))

        m.d.comb += self.block.ready.eq(~_bit(reserved, self.reserve_next))
        m.d.comb += next_block.eq(Mux(read_next, blocks[1], blocks[0]))
        m.d.comb += self.start.payload.eq(next_block.tag)
        m.d.comb += self.start.valid.eq(_bit(loaded, read_next) & (~reading | do_last_read))
        m.d.comb += self.sending.eq(reading | read_valid | self.o.valid)
        m.d.comb += self.starved.eq(~self.sending & _bit(reserved & ~loaded, read_next))
        m.d.comb += self.empty.eq(~self.sending & ~reserved.any())

        with m.If(do_last_read):
            m.d.sync += reading.eq(0)
            m.d.sync += _bit(reserved, current_buffer).eq(0)
        with m.If(transfers(self.block)):
            m.d.sync += blocks[self.reserve_next].eq(self.block.payload)
            m.d.sync += _bit(reserved, self.reserve_next).eq(1)
            m.d.sync += _bit(loaded, self.reserve_next).eq(~self.block.payload.from_memory)
            m.d.sync += self.reserve_next.eq(~self.reserve_next)
        with m.If(do_start):
            m.d.sync += reading.eq(1)
            m.d.sync += current_block.eq(next_block)
            m.d.sync += current_buffer.eq(read_next)
            m.d.sync += _bit(loaded, read_next).eq(0)
            m.d.sync += read_next.eq(~read_next)

        m.d.comb += loops.start.eq(do_start)
        m.d.comb += loops.sizes.eq(next_block.sizes)
        m.d.comb += loops.advance.eq(do_read & ends_vector)
        with m.If(do_read):
            m.d.sync += piece.eq(Mux(ends_vector, 0, piece + 1))

        # The banks take a cycle to read, and what goes with the vector waits for it here.
        m.d.comb += skid.i.valid.eq(read_valid)
        with m.If(can_advance):
            m.d.sync += read_valid.eq(reading)
            m.d.sync += skid.i.payload.index.eq(loops.index)
            m.d.sync += skid.i.payload.ends_vector.eq(ends_vector)
            m.d.sync += skid.i.payload.last.eq(is_last)
            m.d.sync += skid.i.payload.tag.eq(current_block.tag)

        if self.scratchpad:
            m.submodules.scratchpad = scratchpad = self.scratchpad
            m.d.comb += scratchpad.write.eq(self.write)
            m.d.comb += scratchpad.word.eq(self.word)
            with m.If(self.write & self.word.ends_block):
                m.d.sync += _bit(loaded, self.word.buffer).eq(1)

            group, step = operand.locate(loops.index, current_block.tag)
            m.d.comb += scratchpad.read.eq(do_read)
            m.d.comb += scratchpad.buffer.eq(current_buffer)
            m.d.comb += scratchpad.format.eq(current_block.format)
            m.d.comb += scratchpad.group.eq(group)
            m.d.comb += scratchpad.step.eq(step * operand.pieces + piece)
            m.d.comb += skid.i.payload.vector.eq(scratchpad.vector)
        return m


def _bit(flags: Value, buffer: Value) -> Value:
    return flags.bit_select(buffer, 1)
