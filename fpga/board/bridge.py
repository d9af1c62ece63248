"""From the host's frames to accesses on the bus."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.rtl.ram import Ram

from .bus import BUS, WORD_BYTES
from .framing import CRC_BYTES, Deframer, Framer
from .protocol import HEADER, MAX_WORDS

_HEADER = data.StructLayout({"sequence": 16, "write": 8, "count": 8, "address": 32})
_BUFFER_BYTES = MAX_WORDS * WORD_BYTES + CRC_BYTES


class Bridge(wiring.Component):
    """Carries out a request once all of it has arrived intact, and answers with its header and any words read.

    A damaged request gets no answer. A write that repeats the last sequence number is answered and not carried out,
    so the host may always try again. The answer starts within 5 cycles and goes at the line's speed; bytes that
    arrive meanwhile are lost.

    Members
    -------
    i : In(stream of bytes that is always ready). From the host.
    o : Out(stream of bytes). To the host.
    bus : Out(`BUS`)
    """

    def __init__(self) -> None:
        super().__init__(
            {"i": In(stream.Signature(8, always_ready=True)), "o": Out(stream.Signature(8)), "bus": Out(BUS)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        m.submodules.deframer = deframer = Deframer()
        m.submodules.framer = framer = Framer()
        m.submodules.buffer = buffer = Ram(8, _BUFFER_BYTES, name="buffer")  # All that follows a request's header.
        wiring.connect(m, wiring.flipped(self.i), deframer.i)
        wiring.connect(m, framer.o, wiring.flipped(self.o))

        header = Signal(_HEADER)  # After the echo, its `count` and `address` follow the accesses.
        word = bus.data  # The word to write, or the one that was read.
        previous_sequence = Signal.like(header.sequence)
        is_repeat = Signal()  # The request has the same sequence number as the one before.
        bytes_shifted = Signal(range(HEADER.size + 1))  # Into or out of `header` or `word`.
        buffer_address = Signal.like(buffer.write_address)
        header_complete = bytes_shifted == HEADER.size
        is_write = header.write[0]

        m.d.comb += buffer.write_address.eq(buffer_address)
        m.d.comb += buffer.write_data.eq(deframer.o.payload)
        m.d.comb += buffer.read.eq(1)
        m.d.comb += buffer.read_address.eq(buffer_address)

        m.d.comb += Cat(bus.offset, bus.region).eq(header.address)
        m.d.comb += bus.write.eq(is_write)
        m.d.sync += bus.request.eq(0)  # A state overrides this for one cycle.

        def shift_in(register: Signal, byte: Signal) -> None:
            """Bytes come least significant first, so they enter at the top."""
            m.d.sync += register.eq(Cat(register[8:], byte))
            m.d.sync += bytes_shifted.eq(bytes_shifted + 1)

        def send(register: Signal) -> None:
            """Send a register, and go on to the next word. Its bytes rotate, so it ends as it began."""
            low_byte = register[:8]
            is_last_byte = bytes_shifted == len(register) // 8 - 1
            m.d.comb += framer.i.valid.eq(1)
            m.d.comb += framer.i.payload.eq(low_byte)
            with m.If(framer.i.ready):
                shift_in(register, low_byte)
                with m.If(is_last_byte):
                    m.next = "next_word"

        with m.FSM() as fsm:
            with m.State("restart"):  # Wait until any answer has left.
                m.d.sync += bytes_shifted.eq(0)
                m.d.sync += buffer_address.eq(0)
                with m.If(framer.idle):
                    m.next = "listen"

            with m.State("listen"):  # Receive a frame: its header into `header`, and the rest into the buffer.
                with m.If(deframer.o.valid & ~header_complete):
                    shift_in(header.as_value(), deframer.o.payload)
                with m.If(deframer.o.valid & header_complete):
                    m.d.comb += buffer.write.eq(1)
                    m.d.sync += buffer_address.eq(buffer_address + 1)
                with m.If(deframer.end):
                    m.next = "restart"
                    with m.If(deframer.intact & header_complete):
                        m.next = "accept"

            with m.State("accept"):
                m.d.sync += is_repeat.eq(header.sequence == previous_sequence)
                m.d.sync += previous_sequence.eq(header.sequence)
                m.d.sync += bytes_shifted.eq(0)
                m.d.sync += buffer_address.eq(0)
                m.next = "echo"

            with m.State("echo"):  # The answer starts with the request's header.
                send(header.as_value())

            with m.State("next_word"):  # Finish, or start on the next word.
                m.d.sync += bytes_shifted.eq(0)
                m.d.sync += header.count.eq(header.count - 1)
                with m.If((header.count == 0) | (is_write & is_repeat)):
                    m.next = "restart"
                with m.Elif(is_write):
                    m.next = "fetch"
                with m.Else():
                    m.d.sync += bus.request.eq(1)
                    m.next = "access"

            with m.State("fetch"):  # The buffer takes a cycle to read a byte.
                m.d.sync += buffer_address.eq(buffer_address + 1)
                m.next = "gather"

            with m.State("gather"):  # Add that byte to the word to write.
                shift_in(word, buffer.read_data)
                m.next = "fetch"
                with m.If(bytes_shifted == WORD_BYTES - 1):
                    m.d.sync += bus.request.eq(1)
                    m.next = "access"

            with m.State("access"):  # Wait for the bus.
                with m.If(bus.done):
                    m.d.sync += word.eq(bus.result)
                    m.d.sync += header.address[: len(bus.offset)].eq(bus.offset + 1)
                    m.next = "reply"
                    with m.If(is_write):
                        m.next = "next_word"

            with m.State("reply"):  # Send the word that was read.
                send(word)

        m.d.comb += framer.open.eq(~fsm.ongoing("restart") & ~fsm.ongoing("listen"))
        return m
