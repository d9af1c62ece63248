"""An AXI memory with a bandwidth and a latency, whose contents are an array of the host."""

from collections.abc import Mapping
from typing import NamedTuple

from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from macgrid.rtl.accelerator.axi import DECERR, OKAY, SLVERR, channel
from macgrid.rtl.fifo import Queue
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.axi import Axi

from .base import ADDRESS_BITS
from .dram_port import DramPort
from .noise import chance, noise_byte
from .protocol import breaches

SETTINGS = (
    "base",  # The address of the memory's first beat, in beats. The other settings count from there.
    "beats",  # The memory's size. Any beat outside it answers DECERR.
    "latency",  # Cycles from a read's address to its first data.
    "write_latency",  # Cycles from a write's last data to its response.
    "bandwidth",  # Bytes a cycle, in units of `ONE_BYTE`.
    "faulty_from",  # The first beat that answers SLVERR.
    "faulty_to",  # The beat after the last such one.
    "stalls",  # The threshold of `Traffic` for stalls.
)
ONE_BYTE = 1 << 16
"""Bandwidth is a fixed-point number, and this is its 1."""

_OUTPUT_LATENCY = 1  # The registers of the R and B channels.
LEAST_LATENCY = FIFO_LATENCY + _OUTPUT_LATENCY
"""A smaller setting has the effect of this one."""
WRITE_DATA_WAIT = FIFO_LATENCY
"""From taking a write's address until the memory can take its data."""
SAVED_BEATS = 3
"""An idle memory saves up the bandwidth for this many beats."""

_BURSTS_IN_FLIGHT = 2048
_BUS_ADDRESS_BITS = 64
_FAR_OUTSIDE = 1 << (ADDRESS_BITS - 1)  # Stands for any beat beyond it.
_TIME_BITS = 32
_CREDIT_BITS = 40
_CHANNELS = ("ar", "aw", "r", "w", "b")  # Each stalls by its own byte of the noise, in this order.


class Ports(NamedTuple):
    """Two read ports and a write port of the bench. All lead to the one array, which has a row for each beat."""

    load: wiring.PureInterface
    old: wiring.PureInterface
    store: wiring.PureInterface


class AxiMemory:
    """Answers the AXI master `bus` from a host array, with logic that it adds to the bench's module `m`.

    Every beat costs its full width of bandwidth, and reads and writes take turns when that is short. A write's data is
    taken only after its address. Latency is as the settings say, and at least `LEAST_LATENCY` cycles. Throughput is at
    most one beat a cycle each way.

    Parameters
    ----------
    settings : A value for each of `SETTINGS`.
    cycle : The bench's count of cycles.
    noise : From `noise_from`.
    """

    def __init__(
        self,
        m: Module,
        bus: wiring.PureInterface,
        ports: Ports,
        settings: Mapping[str, Value],
        cycle: Value,
        noise: Value,
    ) -> None:
        self.m = m
        self.bus = bus
        self.ports = ports
        self.settings = settings
        self.now = cycle[:_TIME_BITS]
        self.beat_bytes = len(bus.wstrb)
        threshold = chance(settings["stalls"])
        self.not_stalled = {name: noise_byte(noise, number) >= threshold for number, name in enumerate(_CHANNELS)}

    def serve(self, axi: Axi, dram: DramPort | None = None) -> Value:
        """Add the logic. Returns the `protocol.breaches` of a master that was built for this `axi`.

        With a `dram`, beats also wait for that.
        """
        m, bus = self.m, self.bus
        due = self._due_after("latency")
        reads = self._queue_bursts("reads", "ar", due)
        writes = self._queue_bursts("writes", "aw", due)  # A write ignores this `due`: it is the response that waits.
        response_layout = data.StructLayout({"resp": 2, "id": len(bus.bid), "due": _TIME_BITS})
        m.submodules.responses = responses = Queue(response_layout, _BURSTS_IN_FLIGHT)

        wants_read = Signal()
        wants_write = Signal()
        r_channel_free = bus.rready | ~bus.rvalid
        m.d.comb += wants_read.eq(self._is_due(reads) & r_channel_free & self.not_stalled["r"])
        m.d.comb += wants_write.eq(writes.o.valid & responses.i.ready & bus.wvalid & self.not_stalled["w"])
        if dram is None:
            do_read, do_write = self._share_bandwidth(wants_read, wants_write)
        else:
            do_read, do_write = self._share_bandwidth(wants_read & dram.can_read, wants_write & dram.can_write)
            dram.count_reads(do_read)

        self._read(reads, do_read)
        is_last_write_beat = self._write(writes, responses, do_write)
        self._respond(responses)
        return breaches(m, bus, axi, is_last_write_beat)

    def _due_after(self, setting: str) -> Value:
        """The cycle in which an item that is queued now must leave its queue, to be on the bus after that latency."""
        return self.now + self.settings[setting][:_TIME_BITS] - _OUTPUT_LATENCY

    def _is_due(self, queue: Queue) -> Value:
        is_early = (self.now - queue.o.payload.due)[_TIME_BITS - 1]  # The sign bit, as the time wraps round.
        return queue.o.valid & ~is_early

    def _response_for(self, beat: Value) -> Value:
        settings = self.settings
        is_faulty = (beat >= settings["faulty_from"]) & (beat < settings["faulty_to"])
        is_outside = beat >= settings["beats"]
        return Mux(is_outside, DECERR, Mux(is_faulty, SLVERR, OKAY))

    def _queue_bursts(self, name: str, channel_name: str, due: Value) -> Queue:
        """Take the bursts of one address channel into a queue."""
        m = self.m
        burst = channel(self.bus, channel_name)
        not_stalled = self.not_stalled[channel_name]
        offset_bits = exact_log2(self.beat_bytes)
        layout = data.StructLayout({"first_beat": ADDRESS_BITS, "len": 8, "id": len(burst.id), "due": _TIME_BITS})
        first_beat = (burst.addr[offset_bits:] - self.settings["base"])[:_BUS_ADDRESS_BITS]
        first_beat = Mux(first_beat > _FAR_OUTSIDE, _FAR_OUTSIDE, first_beat)[:ADDRESS_BITS]
        m.submodules[name] = queue = Queue(layout, _BURSTS_IN_FLIGHT)
        m.d.comb += queue.i.payload.eq(Cat(first_beat, burst.len, burst.id, due))
        m.d.comb += queue.i.valid.eq(burst.valid & not_stalled)
        m.d.comb += burst.ready.eq(queue.i.ready & not_stalled)
        return queue

    def _share_bandwidth(self, wants_read: Value, wants_write: Value) -> tuple[Value, Value]:
        """A token bucket. Returns whether a beat is read in this cycle, and whether one is written."""
        m = self.m
        beat_cost = self.beat_bytes * ONE_BYTE
        most_credit = SAVED_BEATS * beat_cost
        credit = Signal(_CREDIT_BITS)
        writes_go_first = Signal()
        do_read = Signal()
        do_write = Signal()

        # The side that goes second needs the credit for both beats.
        read_goes_second = wants_write & writes_go_first
        write_goes_second = wants_read & ~writes_go_first
        can_pay_read = credit >= Mux(read_goes_second, 2 * beat_cost, beat_cost)
        can_pay_write = credit >= Mux(write_goes_second, 2 * beat_cost, beat_cost)
        m.d.comb += do_read.eq(wants_read & can_pay_read)
        m.d.comb += do_write.eq(wants_write & can_pay_write)

        credit_left = credit - Mux(do_read, beat_cost, 0) - Mux(do_write, beat_cost, 0)
        refilled = credit_left + self.settings["bandwidth"][: _CREDIT_BITS - 1]
        m.d.sync += credit.eq(Mux(refilled > most_credit, most_credit, refilled))
        only_one_moves = do_read ^ do_write
        with m.If(only_one_moves):
            m.d.sync += writes_go_first.eq(do_read)
        return do_read, do_write

    def _read(self, reads: Queue, do_read: Value) -> None:
        """The R channel. The array gives a beat for one cycle only, so a beat that has to wait is held here."""
        m, bus, load = self.m, self.bus, self.ports.load
        burst = reads.o.payload
        read_count = Signal(8)  # The beats of this burst that have been read.
        read_beat = Signal(ADDRESS_BITS)
        was_read = Signal()  # The array's port has the beat that is on the bus.
        held_data = Signal(len(bus.rdata))

        ends_burst = reads.o.ready
        m.d.comb += ends_burst.eq(do_read & (read_count == burst.len))
        m.d.comb += read_beat.eq(Mux(do_read, burst.first_beat + read_count, 0))
        m.d.comb += load.address.eq(read_beat)
        m.d.comb += bus.rdata.eq(Mux(was_read, load.data, held_data))

        m.d.sync += bus.rvalid.eq(do_read | (bus.rvalid & ~bus.rready))
        m.d.sync += was_read.eq(do_read)
        with m.If(was_read & ~bus.rready):
            m.d.sync += held_data.eq(bus.rdata)
        with m.If(do_read):
            m.d.sync += read_count.eq(Mux(ends_burst, 0, read_count + 1))
            m.d.sync += bus.rid.eq(burst.id)
            m.d.sync += bus.rlast.eq(ends_burst)
            m.d.sync += bus.rresp.eq(self._response_for(read_beat))

    def _write(self, writes: Queue, responses: Queue, do_write: Value) -> Value:
        """The W channel. Returns whether the next beat is its burst's last, going by AWLEN."""
        m, bus = self.m, self.bus
        burst = writes.o.payload
        write_count = Signal(8)  # The beats of this burst that have been taken.
        write_beat = Signal(ADDRESS_BITS)
        # A burst gets the worst response of its beats. The codes are such that this is their bitwise OR.
        earlier_response = Signal(2)
        burst_response = Signal(2)
        new_data = Signal(len(bus.wdata))  # Of the beat that was taken last.
        new_mask = Signal(len(bus.wdata))

        ends_burst = writes.o.ready
        m.d.comb += bus.wready.eq(do_write)
        m.d.comb += ends_burst.eq(do_write & bus.wlast)
        m.d.comb += write_beat.eq(Mux(writes.o.valid, burst.first_beat + write_count, 0))
        m.d.comb += burst_response.eq(earlier_response | self._response_for(write_beat))
        m.d.comb += responses.i.payload.eq(Cat(burst_response, burst.id, self._due_after("write_latency")))
        m.d.comb += responses.i.valid.eq(ends_burst)
        with m.If(do_write):
            m.d.sync += write_count.eq(Mux(bus.wlast, 0, write_count + 1))
            m.d.sync += earlier_response.eq(Mux(bus.wlast, 0, burst_response))
            m.d.sync += new_data.eq(bus.wdata)
            m.d.sync += new_mask.eq(Cat(strobe.replicate(8) for strobe in bus.wstrb))

        self._store(write_beat, do_write, new_data, new_mask)
        return write_count == burst.len

    def _store(self, write_beat: Value, do_write: Value, new_data: Value, new_mask: Value) -> None:
        """The array has no strobes, so a write reads the old beat, and stores the merged one a cycle later."""
        m, bus = self.m, self.bus
        old, store = self.ports.old, self.ports.store
        do_store = Signal()
        store_beat = Signal(ADDRESS_BITS)
        # If the same beat was stored a cycle ago, `old` has missed that store, so its data is forwarded.
        must_forward = Signal()
        last_stored = Signal(len(bus.wdata))

        old_data = Mux(must_forward, last_stored, old.data)
        m.d.comb += old.address.eq(write_beat)
        m.d.comb += store.address.eq(store_beat)
        m.d.comb += store.data.eq((old_data & ~new_mask) | (new_data & new_mask))
        m.d.comb += store.enable.eq(do_store & ~ResetSignal())

        is_writable = self._response_for(write_beat) == OKAY
        m.d.sync += do_store.eq(do_write & is_writable)
        m.d.sync += store_beat.eq(write_beat)
        m.d.sync += must_forward.eq(do_store & (store_beat == write_beat))
        with m.If(do_store):
            m.d.sync += last_stored.eq(store.data)

    def _respond(self, responses: Queue) -> None:
        """The B channel."""
        m, bus = self.m, self.bus
        do_respond = responses.o.ready
        b_channel_free = bus.bready | ~bus.bvalid
        m.d.comb += do_respond.eq(self._is_due(responses) & b_channel_free & self.not_stalled["b"])
        m.d.sync += bus.bvalid.eq(do_respond | (bus.bvalid & ~bus.bready))
        with m.If(do_respond):
            m.d.sync += bus.bresp.eq(responses.o.payload.resp)
            m.d.sync += bus.bid.eq(responses.o.payload.id)
