"""Reads the program."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.commands import COMMAND_BYTES, COUNT_BITS, MEMORY_ADDRESS_BITS

from ..accelerator.axi import READ_CHANNELS, axi_signature, channel
from ..fifo import Fifo
from ..logic import transfers
from .layouts import LAUNCH

FETCH_AHEAD = 32
FETCHED = data.StructLayout({"bits": 8 * COMMAND_BYTES, "failed": 1})


class Fetcher(wiring.Component):
    """Reads each command in a burst of its own, up to `FETCH_AHEAD` before they are taken.

    A command leaves 1 + `FIFO_LATENCY` cycles after its last beat, and throughput is one beat a cycle.

    Members
    -------
    launch : In. Steady from the reset on.
    bus : Out(AXI's read channels). It is always ready for data.
    o : Out(stream of `FETCHED`). `failed` says that the memory answered with an error.
    """

    def __init__(self, bus_bytes: int) -> None:
        self.bus_bytes = bus_bytes
        super().__init__(
            {
                "launch": In(LAUNCH),
                "bus": Out(axi_signature(bus_bytes, READ_CHANNELS, MEMORY_ADDRESS_BITS)),
                "o": Out(stream.Signature(FETCHED)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        m.submodules.fifo = fifo = Fifo(FETCHED.size, FETCH_AHEAD)
        m.d.comb += self.o.valid.eq(fifo.o.valid)
        m.d.comb += self.o.payload.eq(fifo.o.payload)
        m.d.comb += fifo.o.ready.eq(self.o.ready)

        asked = Signal(COUNT_BITS)
        credits = Signal(range(FETCH_AHEAD + 1), init=FETCH_AHEAD)
        do_ask = transfers(channel(bus, "ar"))
        m.d.comb += bus.arvalid.eq(credits.any() & (asked != self.launch.commands))
        m.d.comb += bus.araddr.eq(self.launch.address + asked * COMMAND_BYTES)
        m.d.comb += bus.arlen.eq(COMMAND_BYTES // self.bus_bytes - 1)
        m.d.sync += asked.eq(asked + do_ask)
        m.d.sync += credits.eq(credits + transfers(self.o) - do_ask)

        bits = Signal(8 * COMMAND_BYTES, reset_less=True)  # Beats come in at the top.
        has_failed = Signal()  # It stays set, since the first command that has it ends the program.
        m.d.comb += bus.rready.eq(1)
        m.d.comb += fifo.i.payload.eq(Cat(bits, has_failed))
        m.d.sync += fifo.i.valid.eq(bus.rvalid & bus.rlast)
        with m.If(bus.rvalid):
            m.d.sync += bits.eq(Cat(bits[len(bus.rdata) :], bus.rdata))
            m.d.sync += has_failed.eq(has_failed | bus.rresp[1])
        return m
