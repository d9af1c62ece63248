"""Messages to and from frames: flags, escapes and the CRC."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from .protocol import ESCAPE, FLAG, FLIP

CRC_BYTES = 4


class Deframer(wiring.Component):
    """Undoes the escapes and checks the CRC. Latency is 1 cycle, and it takes a byte every second cycle at most.

    Members
    -------
    i : In(stream of bytes that is always ready). Frames.
    o : Out(stream of bytes that is always ready). Each message, and its CRC.
    end : Out. A frame is over.
    intact : Out. With `end`: its CRC was right.
    """

    def __init__(self) -> None:
        byte_stream = stream.Signature(8, always_ready=True)
        super().__init__({"i": In(byte_stream), "o": Out(byte_stream), "end": Out(1), "intact": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(8).create()
        m.d.comb += crc.start.eq(self.end)
        m.d.comb += crc.valid.eq(self.o.valid)
        m.d.comb += crc.data.eq(self.o.payload)

        byte = self.i.payload
        escaped = Signal()  # The byte before this one was an escape.
        with m.If(self.i.valid):
            m.d.sync += escaped.eq(byte == ESCAPE)

        m.d.sync += self.o.valid.eq(self.i.valid & (byte != FLAG) & (byte != ESCAPE))
        m.d.sync += self.o.payload.eq(Mux(escaped, byte ^ FLIP, byte))
        m.d.sync += self.end.eq(self.i.valid & (byte == FLAG))
        m.d.sync += self.intact.eq(crc.match_detected)
        return m


class Framer(wiring.Component):
    """Frames a message as it goes by. Latency is 1 cycle to the opening flag, and a byte takes 3 cycles, or 4 escaped.

    Members
    -------
    i : In(stream of bytes). The message.
    o : Out(stream of bytes). Its frame.
    open : In. High from before a message's first byte until after its last. The next must wait for `idle`.
    idle : Out. No frame is being sent.
    """

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(8)), "o": Out(stream.Signature(8)), "open": In(1), "idle": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ISO_HDLC(8).create()
        byte = Signal(8)  # The byte to send next, of the message or of its CRC.
        crc_bytes_taken = Signal(range(CRC_BYTES + 1))
        next_crc_byte = crc.crc.word_select(crc_bytes_taken[: exact_log2(CRC_BYTES)], 8)
        m.d.comb += crc.data.eq(byte)

        def send(value: Signal | int, then: str) -> None:
            m.d.comb += self.o.valid.eq(1)
            m.d.comb += self.o.payload.eq(value)
            with m.If(self.o.ready):
                m.next = then

        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.idle.eq(1)
                m.d.comb += crc.start.eq(1)
                m.d.sync += crc_bytes_taken.eq(0)
                with m.If(self.open):
                    m.next = "opening"

            with m.State("opening"):
                send(FLAG, then="taking")

            with m.State("taking"):  # Take the message's next byte, or once it has ended, the CRC's.
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += byte.eq(self.i.payload)
                    m.next = "choosing"
                with m.Elif(crc_bytes_taken == CRC_BYTES):
                    m.next = "closing"
                with m.Elif(~self.open):
                    m.d.sync += byte.eq(next_crc_byte)
                    m.d.sync += crc_bytes_taken.eq(crc_bytes_taken + 1)
                    m.next = "choosing"

            with m.State("choosing"):  # Add a byte of the message to the CRC, and see if the byte needs an escape.
                m.d.comb += crc.valid.eq(crc_bytes_taken == 0)
                m.next = "sending"
                with m.If(byte.matches(FLAG, ESCAPE)):
                    m.d.sync += byte.eq(byte ^ FLIP)
                    m.next = "escaping"

            with m.State("escaping"):
                send(ESCAPE, then="sending")

            with m.State("sending"):
                send(byte, then="taking")

            with m.State("closing"):
                send(FLAG, then="idle")
        return m
