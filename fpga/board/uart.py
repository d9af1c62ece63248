"""A UART: 8 data bits, no parity and one stop bit, at `divisor` cycles a bit."""

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

LEAST_DIVISOR = 8
FRAME_BITS = 10


class Receiver(wiring.Component):
    """Samples each bit in its middle. A byte comes out half way through its stop bit, unless that is missing.

    It keeps up with frames that follow each other without a gap.

    Members
    -------
    pin : In. It may be asynchronous.
    o : Out(stream of bytes that is always ready)
    """

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__({"pin": In(1, init=1), "o": Out(stream.Signature(8, always_ready=True))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        synchronizer = Signal(2, init=0b11)
        m.d.sync += synchronizer.eq(Cat(self.pin, synchronizer[0]))
        level = synchronizer[1]

        timer = Signal(range(self.divisor))  # The cycles until the next sample.
        bits_left = Signal(range(FRAME_BITS + 1))  # The frame's bits that are still to be sampled.
        is_idle = bits_left == 0
        at_start_bit = bits_left == FRAME_BITS
        at_stop_bit = bits_left == 1

        m.d.sync += timer.eq(timer - 1)
        m.d.sync += self.o.valid.eq(0)
        with m.If(is_idle):
            m.d.sync += timer.eq(self.divisor // 2 - 1)
            with m.If(~level):
                m.d.sync += bits_left.eq(FRAME_BITS)
        with m.Elif(timer == 0):
            m.d.sync += timer.eq(self.divisor - 1)
            m.d.sync += bits_left.eq(bits_left - 1)
            with m.If(at_stop_bit):
                m.d.sync += self.o.valid.eq(level)
            with m.Elif(at_start_bit & level):  # It was a glitch, and no start bit.
                m.d.sync += bits_left.eq(0)
            with m.Else():  # The start bit is shifted in too, and the last data bit pushes it out.
                m.d.sync += self.o.payload.eq(Cat(self.o.payload[1:], level))
        return m


class Transmitter(wiring.Component):
    """The start bit follows a byte's transfer by 1 cycle. Throughput is a byte in 10·`divisor` + 1 cycles.

    Members
    -------
    i : In(stream of bytes)
    pin : Out. It is high when idle.
    """

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__({"i": In(stream.Signature(8)), "pin": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        busy = Signal()
        shifter = Signal(FRAME_BITS - 1, init=1)  # The start bit and the data. Ones follow, for the stop bit.
        timer = Signal(range(self.divisor))  # The cycles until the next bit.
        bits_left = Signal(range(FRAME_BITS))  # The frame's bits that follow the one on the pin.
        m.d.comb += self.i.ready.eq(~busy)
        m.d.comb += self.pin.eq(shifter[0])

        m.d.sync += timer.eq(timer - 1)
        with m.If(~busy):
            start_bit = ~self.i.valid  # Without a byte, the pin stays high.
            m.d.sync += busy.eq(self.i.valid)
            m.d.sync += shifter.eq(Cat(start_bit, self.i.payload))
            m.d.sync += timer.eq(self.divisor - 1)
            m.d.sync += bits_left.eq(FRAME_BITS - 1)
        with m.Elif(timer == 0):
            m.d.sync += busy.eq(bits_left != 0)
            m.d.sync += shifter.eq(Cat(shifter[1:], Const(1)))
            m.d.sync += timer.eq(self.divisor - 1)
            m.d.sync += bits_left.eq(bits_left - 1)
        return m
