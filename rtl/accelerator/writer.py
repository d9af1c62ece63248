"""The DMA's write side."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.registers import Error

from ..logic import transfers
from .addresses import Bursts
from .axi import WRITE_CHANNELS, axi_signature, connect_channels
from .layouts import ERROR_BITS

WRITES_IN_FLIGHT = 1024
LATENCY = 2
"""From taking a request until its address and its first beat are on the bus."""
_WIDEST_RESULT_BYTES = 4


def write_request_layout(spec: AcceleratorSpec) -> data.StructLayout:
    """One vector of D, which is a part of one row."""
    most_bytes = _WIDEST_RESULT_BYTES * spec.core.cols
    return data.StructLayout(
        {
            "data": 8 * most_bytes,
            "address": spec.address_bits,
            "size": range(most_bytes + 1),  # In bytes. It is 0 for a vector that lies outside D.
            "ends_job": 1,
        }
    )


class Writer(wiring.Component):
    """Writes each request as one burst, or more where it crosses a boundary, with strobes on its own bytes alone.

    At a job's end it takes no further request until every write has been answered. So all responses belong to the
    oldest unfinished job. Latency is `LATENCY` cycles, and throughput one beat a cycle.

    Members
    -------
    i : In(stream of `write_request_layout`)
    bus : Out(AXI's write channels)
    failed : In. The oldest unfinished job has an error, so its requests are dropped.
    error : Out. The `Error` for a response in this cycle, or 0.
    finish : Out. That job is over.
    busy : Out. There is something to write, or a response to wait for.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.bus_bytes = spec.bus_bytes
        self.axi = spec.job_axi
        super().__init__(
            {
                "i": In(stream.Signature(write_request_layout(spec))),
                "bus": Out(axi_signature(spec.bus_bytes, WRITE_CHANNELS, spec.address_bits)),
                "failed": In(1),
                "error": Out(ERROR_BITS),
                "finish": Out(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, bus_bytes = self.bus, self.bus_bytes
        request = self.i.payload
        most_bytes = len(request.data) // 8
        m.submodules.bursts = bursts = Bursts("aw", bus_bytes, most_bytes, self.axi)
        connect_channels(m, bus, bursts.bus)

        sending = Signal()  # A request has beats that are not on the bus yet.
        is_first_beat = Signal()
        first_byte = Signal(exact_log2(bus_bytes))  # Where in its first beat the request starts.
        beat_address = Signal(exact_log2(self.axi.burst_beats(bus_bytes)))  # A burst ends where this wraps.
        bytes_left = Signal(range(most_bytes + bus_bytes))  # From this beat's start to the request's end.
        unsent_data = Signal(len(request.data), reset_less=True)
        previous_data = Signal(8 * bus_bytes, reset_less=True)  # The previous beat's data, before alignment.
        finishing = Signal()  # The job's last request has been taken.
        open_writes = Signal(range(WRITES_IN_FLIGHT + 2))  # Bursts that have been sent and not answered.

        do_send = Signal()
        must_write = Signal()
        is_last_beat = bytes_left <= bus_bytes
        data_path_free = ~finishing & (~sending | (do_send & is_last_beat))
        m.d.comb += do_send.eq(sending & (bus.wready | ~bus.wvalid))
        m.d.comb += must_write.eq(request.size.any() & ~self.failed)

        # A request goes to the address channel and to the data path in the same cycle.
        m.d.comb += self.i.ready.eq(data_path_free & bursts.i.ready)
        m.d.comb += bursts.i.valid.eq(self.i.valid & data_path_free & must_write)
        m.d.comb += bursts.i.payload.address.eq(request.address)
        m.d.comb += bursts.i.payload.size.eq(request.size)
        m.d.comb += bursts.hold.eq(open_writes >= WRITES_IN_FLIGHT)

        # The responses.
        is_decerr, is_error = bus.bresp
        all_answered = ~sending & bursts.idle & ~open_writes.any()
        m.d.comb += bus.bready.eq(1)
        m.d.sync += open_writes.eq(open_writes + (bus.awvalid & bus.awready) - bus.bvalid)
        with m.If(bus.bvalid & is_error):
            m.d.comb += self.error.eq(Mux(is_decerr, Error.WRITE_DECERR, Error.WRITE_SLVERR))
        m.d.comb += self.busy.eq(self.i.valid | ~all_answered)
        m.d.comb += self.finish.eq(finishing & all_answered)
        with m.If(self.finish):
            m.d.sync += finishing.eq(0)

        # The data channel.
        aligned = _shifted_up(m, unsent_data, previous_data, first_byte)
        strobes = Signal(bus_bytes)
        for byte, strobe in enumerate(strobes):
            before_start = is_first_beat & (first_byte > byte)
            m.d.comb += strobe.eq((bytes_left > byte) & ~before_start)
        m.d.sync += bus.wvalid.eq(do_send | (bus.wvalid & ~bus.wready))
        with m.If(do_send):
            # The other bytes are zero, so that nothing of another job, and no X, shows on the bus.
            m.d.sync += bus.wdata.eq(aligned & Cat(strobe.replicate(8) for strobe in strobes))
            m.d.sync += bus.wstrb.eq(strobes)
            m.d.sync += bus.wlast.eq(is_last_beat | beat_address.all())
            m.d.sync += previous_data.eq(unsent_data)
            m.d.sync += unsent_data.eq(unsent_data[8 * bus_bytes :])
            m.d.sync += bytes_left.eq(bytes_left - bus_bytes)
            m.d.sync += beat_address.eq(beat_address + 1)
            m.d.sync += is_first_beat.eq(0)
            m.d.sync += sending.eq(~is_last_beat)
        with m.If(transfers(self.i)):
            offset = request.address[: len(first_byte)]
            m.d.sync += sending.eq(must_write)
            m.d.sync += is_first_beat.eq(1)
            m.d.sync += finishing.eq(request.ends_job)
            m.d.sync += unsent_data.eq(request.data)
            m.d.sync += first_byte.eq(offset)
            m.d.sync += beat_address.eq(request.address[len(first_byte) :])
            m.d.sync += bytes_left.eq(offset + request.size)
        return m


def _shifted_up(m: Module, current: Value, previous: Value, byte_count: Value) -> Value:
    """One beat of `current`, moved up by some bytes, with the top bytes of `previous` coming in below.

    This barrel shifter takes the longest step first, so each stage keeps only the bits that later ones can reach.
    """
    beat_bits = len(previous)
    window = Signal(2 * beat_bits)
    m.d.comb += window.eq(Cat(previous, current))
    for level in reversed(range(len(byte_count))):
        step = 8 << level
        later_steps = step - 8
        shifted = Signal(beat_bits + later_steps, name=f"window_shift{level}")
        unmoved = len(window) - len(shifted)  # The stage keeps the window's top bits, from this one up.
        m.d.comb += shifted.eq(Mux(byte_count[level], window[unmoved - step :], window[unmoved:]))
        window = shifted
    return window
