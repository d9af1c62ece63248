"""A chip's memory, in SDRAM."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.rtl.accelerator.axi import axi_signature, channel
from macgrid.rtl.fifo import Fifo, Queue, Skid, buffered
from macgrid.rtl.logic import transfers

from . import sdram
from .bus import BUS, BYTE_IN_WORD_BITS, WORD_BITS, WORD_BYTES
from .protocol import OFFSET_BITS

PAGES = sdram.SIZE // (WORD_BYTES << OFFSET_BITS)
"""The host's bus reaches one of these at a time."""
_READS_IN_FLIGHT = 8  # Beats.


class SdramPort(wiring.Component):
    """Turns incrementing bursts of whole beats, and the host's words, into accesses of an `SdramController`.

    The SDRAM repeats through all addresses. Reads are answered in order, whatever their IDs. The host, writes and
    reads take turns by the beat, in that order of priority, so no stalled channel holds up another. A beat takes a
    cycle for each of the SDRAM's words, and a read's latency is 7 cycles more than that and the controller's.

    Members
    -------
    axi : In(AXI4)
    bus : In(`BUS`); page : In. The host's words, and the high bits of their address.
    accesses : Out(stream of `sdram.ACCESS`)
    words : In(stream that is always ready). What the accesses read.
    """

    def __init__(self, bus_bytes: int, address_bits: int, id_bits: int = 1) -> None:
        self.bus_bytes = bus_bytes
        self._read_tag = data.StructLayout({"id": id_bits, "last": 1, "for_host": 1})
        self._beat = data.StructLayout(
            {"write": 1, "address": range(sdram.SIZE // bus_bytes), "data": 8 * bus_bytes, "strobes": bus_bytes}
        )
        super().__init__(
            {
                "axi": In(axi_signature(bus_bytes, address_bits=address_bits, id_bits=id_bits)),
                "bus": In(BUS),
                "page": In(range(PAGES)),
                "accesses": Out(stream.Signature(sdram.ACCESS)),
                "words": In(stream.Signature(8 * sdram.WORD_BYTES, always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.tags = tags = Queue(self._read_tag, _READS_IN_FLIGHT)  # Each also reserves room for its beat.
        m.d.sync += self.bus.done.eq(0)
        self._split(m, self._choose_beats(m, tags.i))
        self._answer_reads(m, tags.o)
        return m

    def _choose_beats(self, m: Module, tags: stream.Interface) -> stream.Interface:
        axi, bus = self.axi, self.bus
        beats = stream.Signature(self._beat).create(path=("beat",))
        beat = beats.payload
        byte_in_beat_bits = exact_log2(self.bus_bytes)

        m.submodules.write_skid = write_skid = Skid(len(axi.wdata) + len(axi.wstrb) + 1)
        m.d.comb += write_skid.i.payload.eq(Cat(axi.wdata, axi.wstrb, axi.wlast))
        m.d.comb += write_skid.i.valid.eq(axi.wvalid)
        m.d.comb += axi.wready.eq(write_skid.i.ready)
        ends_write = write_skid.o.payload[-1]

        host_waiting = Signal()
        writing = Signal()  # A write burst's address has been taken.
        reading = Signal()
        write_beat = Signal.like(beat.address, name="write_beat")  # The address of the burst's next beat, in beats.
        read_beat = Signal.like(beat.address, name="read_beat")
        read_len = Signal.like(axi.arlen)  # The beats that follow `read_beat`.
        read_id = Signal.like(axi.arid)

        m.d.comb += axi.awready.eq(~writing & ~axi.bvalid)
        m.d.comb += axi.arready.eq(~reading)
        with m.If(bus.request):
            m.d.sync += host_waiting.eq(1)
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)
        with m.If(axi.awready):
            m.d.sync += writing.eq(axi.awvalid)
            m.d.sync += write_beat.eq(axi.awaddr[byte_in_beat_bits:])
            m.d.sync += axi.bid.eq(axi.awid)
        with m.If(axi.arready):
            m.d.sync += reading.eq(axi.arvalid)
            m.d.sync += read_beat.eq(axi.araddr[byte_in_beat_bits:])
            m.d.sync += read_len.eq(axi.arlen)
            m.d.sync += read_id.eq(axi.arid)

        m.d.comb += Cat(beat.data, beat.strobes).eq(write_skid.o.payload)
        m.d.comb += tags.valid.eq(transfers(beats) & ~beat.write)
        m.d.comb += tags.payload.id.eq(read_id)
        m.d.comb += tags.payload.last.eq(read_len == 0)
        m.d.comb += tags.payload.for_host.eq(host_waiting)
        with m.If(host_waiting):
            word_in_beat_bits = byte_in_beat_bits - BYTE_IN_WORD_BITS
            host_word = bus.offset[:word_in_beat_bits]
            m.d.comb += beats.valid.eq(bus.write | tags.ready)
            m.d.comb += beat.write.eq(bus.write)
            m.d.comb += beat.address.eq(Cat(bus.offset[word_in_beat_bits:], self.page))
            m.d.comb += beat.data.eq(bus.data.replicate(self.bus_bytes // WORD_BYTES))
            m.d.comb += beat.strobes.eq(Cat(host_word == byte // WORD_BYTES for byte in range(self.bus_bytes)))
            with m.If(transfers(beats)):
                m.d.sync += host_waiting.eq(0)
                with m.If(bus.write):
                    m.d.sync += bus.done.eq(1)
        with m.Elif(writing & write_skid.o.valid):
            m.d.comb += beats.valid.eq(1)
            m.d.comb += beat.write.eq(1)
            m.d.comb += beat.address.eq(write_beat)
            m.d.comb += write_skid.o.ready.eq(beats.ready)
            with m.If(beats.ready):  # The response need not wait, as no later read can overtake this beat.
                m.d.sync += write_beat.eq(write_beat + 1)
                m.d.sync += writing.eq(~ends_write)
                m.d.sync += axi.bvalid.eq(ends_write)
        with m.Else():
            m.d.comb += beats.valid.eq(reading & tags.ready)
            m.d.comb += beat.address.eq(read_beat)
            with m.If(transfers(beats)):
                m.d.sync += read_beat.eq(read_beat + 1)
                m.d.sync += read_len.eq(read_len - 1)
                m.d.sync += reading.eq(read_len != 0)
        return beats

    def _split(self, m: Module, beats: stream.Interface) -> None:
        accesses = stream.Signature(sdram.ACCESS).create(path=("access",))
        wiring.connect(m, buffered(m, "access_skid", accesses), wiring.flipped(self.accesses))
        beat = Signal(self._beat, name="current_beat", reset_less=True)
        word = Signal(range(self.bus_bytes // sdram.WORD_BYTES))

        m.d.comb += accesses.payload.write.eq(beat.write)
        m.d.comb += accesses.payload.address.eq(Cat(word, beat.address))
        m.d.comb += accesses.payload.data.eq(beat.data.word_select(word, 8 * sdram.WORD_BYTES))
        m.d.comb += accesses.payload.strobes.eq(beat.strobes.word_select(word, sdram.WORD_BYTES))
        m.d.comb += beats.ready.eq(~accesses.valid | (accesses.ready & word.all()))
        m.d.sync += word.eq(word + transfers(accesses))
        with m.If(beats.ready):
            m.d.sync += accesses.valid.eq(beats.valid)
            m.d.sync += beat.eq(beats.payload)

    def _answer_reads(self, m: Module, tags: stream.Interface) -> None:
        bus, r = self.bus, channel(self.axi, "r")
        m.submodules.read_beats = beats = Fifo(len(r.data), _READS_IN_FLIGHT)
        word = Signal(range(self.bus_bytes // sdram.WORD_BYTES), name="word_read")
        m.d.sync += beats.i.valid.eq(self.words.valid & word.all())
        with m.If(self.words.valid):
            m.d.sync += word.eq(word + 1)
            m.d.sync += beats.i.payload.eq(Cat(beats.i.payload[len(self.words.payload) :], self.words.payload))

        # A beat's tag is always there before it.
        m.submodules.read_skid = skid = Skid(len(r.data) + self._read_tag.size)
        m.d.comb += skid.i.payload.eq(Cat(beats.o.payload, tags.payload))
        m.d.comb += skid.i.valid.eq(beats.o.valid & ~tags.payload.for_host)
        m.d.comb += beats.o.ready.eq(Mux(tags.payload.for_host, 1, skid.i.ready))
        m.d.comb += tags.ready.eq(transfers(beats.o))
        m.d.comb += Cat(r.data, r.id, r.last).eq(skid.o.payload)
        m.d.comb += r.valid.eq(skid.o.valid)
        m.d.comb += skid.o.ready.eq(r.ready)

        host_word = bus.offset[: exact_log2(self.bus_bytes // WORD_BYTES)]
        m.d.sync += bus.result.eq(beats.o.payload.word_select(host_word, WORD_BITS))
        with m.If(beats.o.valid & tags.payload.for_host):
            m.d.sync += bus.done.eq(1)
