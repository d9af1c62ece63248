"""The accelerator's memory, in block RAM."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from macgrid.rtl.accelerator.axi import axi_signature
from macgrid.rtl.delay import delayed, delayed_flag
from macgrid.rtl.fifo import Skid
from macgrid.rtl.ram import Ram
from macgrid.rtl.results import Results

from .bus import BUS, BYTE_IN_WORD_BITS, WORD_BITS, WORD_BYTES

_READ_LATENCY = 3  # A register before the RAM, its own, and one after it.
_READ_BUFFER_BEATS = 8


class AxiMemory(wiring.Component):
    """`size` bytes, which repeat through all addresses, for incrementing bursts of whole beats with one ID.

    A read's first beat follows its address by 7 cycles, and a write's response its last beat by 1. Throughput is one
    beat a cycle each way, with a cycle between read bursts and two between write bursts. Every output is a register's.

    Members
    -------
    axi : In(AXI4)
    bus : In(`BUS`). The host's words, which take the cycles between bursts.
    """

    def __init__(self, bus_bytes: int, size: int, address_bits: int) -> None:
        self.bus_bytes = bus_bytes
        self.depth = size // bus_bytes
        super().__init__({"axi": In(axi_signature(bus_bytes, address_bits=address_bits)), "bus": In(BUS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi = self.axi
        bus = self.bus
        beat_bytes = self.bus_bytes
        byte_in_beat_bits = exact_log2(beat_bytes)
        word_in_beat_bits = byte_in_beat_bits - BYTE_IN_WORD_BITS

        reading = Signal()  # A read burst has the RAMs' read port.
        writing = Signal()  # A write burst has their write port.
        read_beat = Signal(range(self.depth))  # The address of the read burst's next beat, in beats.
        write_beat = Signal(range(self.depth))  # The same for the write burst.
        read_len = Signal.like(axi.arlen)  # The beats that follow `read_beat`.

        # The host's access waits until no burst has the port that it needs.
        host_waiting = Signal()
        host_reads = Signal()
        host_writes = Signal()
        host_word = bus.offset[:word_in_beat_bits]
        host_beat = bus.offset[word_in_beat_bits:]
        m.d.comb += host_reads.eq(host_waiting & ~bus.write & ~reading)
        m.d.comb += host_writes.eq(host_waiting & bus.write & ~writing)
        m.d.sync += host_waiting.eq(bus.request | (host_waiting & ~host_reads & ~host_writes))

        # Write bursts.
        do_write_beat = writing & axi.wvalid
        m.d.comb += axi.awready.eq(~writing & ~axi.bvalid)
        m.d.comb += axi.wready.eq(writing)
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)
        with m.If(axi.awready):
            m.d.sync += writing.eq(axi.awvalid)
            m.d.sync += write_beat.eq(axi.awaddr[byte_in_beat_bits:])
        with m.If(do_write_beat):
            m.d.sync += writing.eq(~axi.wlast)
            m.d.sync += axi.bvalid.eq(axi.wlast)
            m.d.sync += write_beat.eq(write_beat + 1)

        # Read bursts. The RAMs cannot stall, so a beat is read only if the buffer has room for it and its `rlast`.
        beat_and_last_bits = 8 * beat_bytes + 1
        m.submodules.read_buffer = read_buffer = Results(beat_and_last_bits, _READ_LATENCY, _READ_BUFFER_BEATS)
        m.submodules.read_skid = read_skid = Skid(beat_and_last_bits)
        wiring.connect(m, read_buffer.o, read_skid.i)
        m.d.comb += axi.arready.eq(~reading)
        m.d.comb += read_buffer.order.eq(reading & read_buffer.room)
        with m.If(~reading):
            m.d.sync += reading.eq(axi.arvalid)
            m.d.sync += read_beat.eq(axi.araddr[byte_in_beat_bits:])
            m.d.sync += read_len.eq(axi.arlen)
        with m.If(read_buffer.order):
            m.d.sync += reading.eq(read_len != 0)
            m.d.sync += read_beat.eq(read_beat + 1)
            m.d.sync += read_len.eq(read_len - 1)

        # The RAMs, one for each byte lane, with registers before and after them.
        host_strobes = Cat(host_writes & (host_word == byte // WORD_BYTES) for byte in range(beat_bytes))
        host_data = bus.data.replicate(beat_bytes // WORD_BYTES)
        strobes = delayed(m, "strobes", Mux(do_write_beat, axi.wstrb, host_strobes), 1)
        write_data = delayed(m, "write_data", Mux(writing, axi.wdata, host_data), 1)
        write_address = delayed(m, "write_address", Mux(writing, write_beat, host_beat), 1)
        read_address = delayed(m, "read_address", Mux(reading, read_beat, host_beat), 1)
        read_bytes = []
        for byte in range(beat_bytes):
            m.submodules[f"lane{byte}"] = ram = Ram(8, self.depth, name=f"lane{byte}")
            m.d.comb += ram.write.eq(strobes[byte])
            m.d.comb += ram.write_address.eq(write_address)
            m.d.comb += ram.write_data.eq(write_data.word_select(byte, 8))
            m.d.comb += ram.read.eq(1)
            m.d.comb += ram.read_address.eq(read_address)
            read_bytes.append(ram.read_data)
        read_data = delayed(m, "read_data", Cat(read_bytes), 1)

        is_last_beat = delayed(m, "last", read_len == 0, _READ_LATENCY)
        m.d.comb += read_buffer.word.eq(Cat(read_data, is_last_beat))
        m.d.comb += Cat(axi.rdata, axi.rlast).eq(read_skid.o.payload)
        m.d.comb += axi.rvalid.eq(read_skid.o.valid)
        m.d.comb += read_skid.o.ready.eq(axi.rready)

        # The host's word passes one more register.
        m.d.sync += bus.result.eq(read_data.word_select(host_word, WORD_BITS))
        m.d.comb += bus.done.eq(delayed_flag(m, "served", host_reads | host_writes, _READ_LATENCY + 1))
        return m
