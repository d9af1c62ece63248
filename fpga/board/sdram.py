"""A controller for single-data-rate SDRAM of 32 MiB and 16 bits, such as the ULX3S's."""

import enum
import math

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

WORD_BYTES = 2
ADDRESS = data.StructLayout({"column": 9, "bank": 2, "row": 13})
"""Of a word."""
SIZE = WORD_BYTES << ADDRESS.size

MOST_MHZ = 100  # At this CAS latency.
CAS_LATENCY = 2
NANOSECONDS = {
    "power_up": 200_000,
    "tREFI": 64e6 / 8192,  # The most between two refreshes, on average. All the others are the least.
    "tRP": 20,  # From PRECHARGE to the next command.
    "tRCD": 20,  # From ACTIVATE to READ or WRITE.
    "tRAS": 50,  # From ACTIVATE to PRECHARGE. With tRP, this covers tRC.
    "tWR": 20,  # From WRITE to PRECHARGE.
    "tRFC": 70,  # From REFRESH to the next command.
}
"""The slowest of the parts that boards are fitted with: MT48LC16M16, IS42S16160, AS4C16M16 and AS4C32M16."""
FIRST_REFRESHES = 8
TAPS = 16
"""The half cycles in which read data may be sampled."""

_LEAST_WAIT = 2  # Cycles. Data sheets give tMRD, and the least tWR, in cycles.
_ALL_BANKS = 1 << 10
_MODE = CAS_LATENCY << 4  # With sequential bursts of one word.
_FIRST_TAP = CAS_LATENCY + 1  # Cycles after a READ is at `pins`.
_TURNAROUND = CAS_LATENCY + 2  # Until the part has let go of DQ after a READ.


class Command(enum.IntEnum):
    """RAS, CAS and WE from the low bit up, each active high."""

    NOP = 0b000
    ACTIVATE = 0b001
    READ = 0b010
    REFRESH = 0b011
    PRECHARGE = 0b101
    WRITE = 0b110
    LOAD_MODE = 0b111


PINS = wiring.Signature(
    {
        "clock_enable": Out(1),
        "command": Out(3),
        "bank": Out(ADDRESS["bank"].width),
        "address": Out(ADDRESS["row"].width),
        "mask": Out(WORD_BYTES),
        "drive": Out(1),
        "write_data": Out(8 * WORD_BYTES),
        "read_data": In(data.ArrayLayout(8 * WORD_BYTES, 2)),  # At a rising edge, and at the falling edge after it.
    }
)
"""The part's clock must rise in the middle of each cycle, and its chip select be always active."""

ACCESS = data.StructLayout({"write": 1, "address": ADDRESS, "data": 8 * WORD_BYTES, "strobes": WORD_BYTES})


class SdramController(wiring.Component):
    """Starts the part, refreshes it, and reads and writes words in order. It keeps one row open.

    Within that row and in one direction, throughput is a word a cycle. Another row takes about 10 cycles at 75 MHz,
    and a change of direction 7. A read's latency is 5 + `tap` / 2 cycles.

    Members
    -------
    i : In(stream of `ACCESS`)
    o : Out(stream that is always ready). The words that were read.
    tap : In. When read data is sampled. That depends on the pads, the board and the clock, so the host finds it.
    pins : Out(`PINS`). All are registers.
    """

    def __init__(self, clock_mhz: float) -> None:
        self._cycles = {name: max(_LEAST_WAIT, math.ceil(ns * clock_mhz / 1000)) for name, ns in NANOSECONDS.items()}
        self._refresh_interval = math.floor(NANOSECONDS["tREFI"] * clock_mhz / 1000)
        super().__init__(
            {
                "i": In(stream.Signature(ACCESS)),
                "o": Out(stream.Signature(8 * WORD_BYTES, always_ready=True)),
                "tap": In(range(TAPS)),
                "pins": Out(PINS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pins, access, cycles = self.pins, self.i.payload, self._cycles

        wait = Signal(range(cycles["power_up"] + 1), init=cycles["power_up"])
        waiting = Signal(init=1)  # `wait` is not 0, so no command may be given.
        with m.If(waiting):
            m.d.sync += wait.eq(wait - 1)
            m.d.sync += waiting.eq(wait != 1)

        def pause(least: int) -> None:
            """The next command comes this many cycles after this one."""
            m.d.sync += wait.eq(least - 1)
            m.d.sync += waiting.eq(1)

        is_started = Signal()  # The mode register is loaded.
        refreshes_due = Signal(range(FIRST_REFRESHES + 1), init=FIRST_REFRESHES)
        since_refresh = Signal(range(self._refresh_interval))
        do_refresh = Signal()
        interval_ends = since_refresh == self._refresh_interval - 1
        m.d.sync += since_refresh.eq(Mux(interval_ends | ~is_started, 0, since_refresh + 1))
        m.d.sync += refreshes_due.eq(refreshes_due + interval_ends - do_refresh)

        open_row = Signal(len(access.address.bank) + len(access.address.row))
        wanted_row = Cat(access.address.bank, access.address.row)
        m.d.sync += pins.clock_enable.eq(1)
        m.d.sync += pins.command.eq(Command.NOP)
        m.d.sync += pins.mask.eq((~is_started).replicate(WORD_BYTES))
        m.d.sync += pins.write_data.eq(access.data)

        with m.FSM():
            with m.State("close"), m.If(~waiting):
                m.d.sync += pins.command.eq(Command.PRECHARGE)
                m.d.sync += pins.address.eq(_ALL_BANKS)
                pause(cycles["tRP"])
                m.next = "closed"

            with m.State("closed"), m.If(~waiting):
                with m.If(refreshes_due.any()):
                    m.d.comb += do_refresh.eq(1)
                    m.d.sync += pins.command.eq(Command.REFRESH)
                    pause(cycles["tRFC"])
                with m.Elif(~is_started):
                    m.d.sync += pins.command.eq(Command.LOAD_MODE)
                    m.d.sync += pins.address.eq(_MODE)
                    m.d.sync += is_started.eq(1)
                    pause(_LEAST_WAIT)
                with m.Elif(self.i.valid):
                    m.d.sync += pins.command.eq(Command.ACTIVATE)
                    m.d.sync += Cat(pins.bank, pins.address).eq(wanted_row)
                    m.d.sync += open_row.eq(wanted_row)
                    pause(cycles["tRCD"])
                    m.next = "open"

            with m.State("open"), m.If(~waiting):
                with m.If(refreshes_due.any() | (self.i.valid & (wanted_row != open_row))):
                    pause(max(cycles["tWR"], cycles["tRAS"] - cycles["tRCD"]))
                    m.next = "close"
                with m.Elif(self.i.valid & (access.write != pins.drive)):
                    pause(_TURNAROUND)
                    m.next = "turn"
                with m.Elif(self.i.valid):
                    m.d.comb += self.i.ready.eq(1)
                    m.d.sync += pins.command.eq(Mux(access.write, Command.WRITE, Command.READ))
                    m.d.sync += pins.address.eq(access.address.column)
                    m.d.sync += pins.mask.eq(Mux(access.write, ~access.strobes, 0))

            with m.State("turn"), m.If(~waiting):  # DQ changes hands well away from any data.
                m.d.sync += pins.drive.eq(~pins.drive)
                pause(_LEAST_WAIT)
                m.next = "open"

        reads = Signal(_FIRST_TAP + TAPS // 2 - 1)  # Bit n: a READ was at the pins n + 1 cycles ago.
        m.d.sync += reads.eq(Cat(pins.command == Command.READ, reads))
        m.d.sync += self.o.valid.eq(reads[_FIRST_TAP - 1 :].bit_select(self.tap[1:], 1))
        m.d.sync += self.o.payload.eq(pins.read_data[self.tap[0]])
        return m
