"""The chip's one port to memory, which keeps AXI's rules even when a program stops halfway."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec

from ..accelerator.axi import READ_CHANNELS, WRITE_CHANNELS, axi_signature, channel, set_attributes
from ..accelerator.writer import WRITES_IN_FLIGHT
from ..fifo import Queue
from ..logic import at_most, tallied, transfers

LATENCY = 1
BURSTS_AHEAD_OF_DATA = 16
_LOAD_ID, _FETCH_ID = 0, 1


class BusPort(wiring.Component):
    """Merges the engine's three masters. Commands are read under an ID of their own, and go first.

    When `running` falls, the engine is reset and forgets its transfers. This port finishes them: it drops read data,
    and completes write bursts with beats that have no strobes. Addresses and write data take `LATENCY` cycles, and
    responses none. Throughput is one transfer a cycle on each channel.

    Members
    -------
    running : In
    fetch, load : In(AXI's read channels). The fetcher must always be ready for data.
    store : In(AXI's write channels). Its WLAST is not used.
    bus : Out(AXI4)
    answered : Out. No write is open.
    idle : Out. Nor is any read.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        bus_bytes, address_bits = spec.bus_bytes, spec.memory_address_bits
        reads = axi_signature(bus_bytes, READ_CHANNELS, address_bits)
        super().__init__(
            {
                "running": In(1),
                "fetch": In(reads),
                "load": In(reads),
                "store": In(axi_signature(bus_bytes, WRITE_CHANNELS, address_bits)),
                "bus": Out(axi_signature(bus_bytes, address_bits=address_bits)),
                "answered": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for name in ("ar", "aw"):
            set_attributes(m, channel(self.bus, name), self.spec.bus_bytes, self.spec.axi)
        open_reads = self._read(m)
        open_writes = self._write(m)
        m.d.comb += self.answered.eq(open_writes == 0)
        m.d.comb += self.idle.eq(self.answered & (open_reads == 0))
        return m

    def _read(self, m: Module) -> Value:
        """Returns the number of open bursts."""
        bus, fetch, load = self.bus, self.fetch, self.load
        can_take = self.running & (bus.arready | ~bus.arvalid)
        do_take = can_take & (fetch.arvalid | load.arvalid)
        m.d.comb += fetch.arready.eq(can_take)
        m.d.comb += load.arready.eq(can_take & ~fetch.arvalid)
        m.d.sync += bus.arvalid.eq(do_take | (bus.arvalid & ~bus.arready))
        with m.If(do_take):
            m.d.sync += bus.arid.eq(Mux(fetch.arvalid, _FETCH_ID, _LOAD_ID))
            m.d.sync += bus.araddr.eq(Mux(fetch.arvalid, fetch.araddr, load.araddr))
            m.d.sync += bus.arlen.eq(Mux(fetch.arvalid, fetch.arlen, load.arlen))

        for master, number in ((fetch, _FETCH_ID), (load, _LOAD_ID)):
            m.d.comb += master.rvalid.eq(bus.rvalid & (bus.rid == number))
            m.d.comb += master.rdata.eq(bus.rdata)
            m.d.comb += master.rresp.eq(bus.rresp)
            m.d.comb += master.rlast.eq(bus.rlast)
        m.d.comb += bus.rready.eq(~self.running | fetch.rvalid | load.rready)

        open_reads = Signal(16)
        m.d.sync += open_reads.eq(tallied(open_reads, do_take, transfers(channel(bus, "r")) & bus.rlast))
        return open_reads

    def _write(self, m: Module) -> Value:
        """Returns the number of open bursts."""
        bus, store = self.bus, self.store
        m.submodules.lengths = lengths = Queue(len(bus.awlen), BURSTS_AHEAD_OF_DATA)  # Of bursts that are owed data.
        open_writes = Signal(range(WRITES_IN_FLIGHT + 1))

        has_room = lengths.i.ready & at_most(open_writes, WRITES_IN_FLIGHT - 1)
        do_take = lengths.i.valid
        m.d.comb += store.awready.eq(self.running & has_room & (bus.awready | ~bus.awvalid))
        m.d.comb += do_take.eq(transfers(channel(store, "aw")))
        m.d.comb += lengths.i.payload.eq(store.awlen)
        m.d.sync += bus.awvalid.eq(do_take | (bus.awvalid & ~bus.awready))
        with m.If(do_take):
            m.d.sync += bus.awaddr.eq(store.awaddr)
            m.d.sync += bus.awlen.eq(store.awlen)

        sent = Signal.like(bus.awlen)  # The beats of the oldest such burst so far.
        ends_burst = sent == lengths.o.payload
        do_send = store.wready & (store.wvalid | ~self.running)
        m.d.comb += store.wready.eq(lengths.o.valid & (bus.wready | ~bus.wvalid))
        m.d.comb += lengths.o.ready.eq(do_send & ends_burst)
        m.d.sync += bus.wvalid.eq(do_send | (bus.wvalid & ~bus.wready))
        with m.If(do_send):
            strobes = Mux(self.running, store.wstrb, 0)
            # The other bytes are zero, so that nothing else of the SRAM, and no X, shows on the bus.
            m.d.sync += bus.wdata.eq(store.wdata & Cat(strobe.replicate(8) for strobe in strobes))
            m.d.sync += bus.wstrb.eq(strobes)
            m.d.sync += bus.wlast.eq(ends_burst)
            m.d.sync += sent.eq(Mux(ends_burst, 0, sent + 1))

        m.d.comb += store.bvalid.eq(bus.bvalid)
        m.d.comb += store.bresp.eq(bus.bresp)
        m.d.comb += bus.bready.eq(1)
        m.d.sync += open_writes.eq(tallied(open_writes, do_take, bus.bvalid))
        return open_writes
