"""Address generation for the DMA: where a row starts, and the AXI bursts that cover a range of bytes."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.axi import Axi

from ..delay import delayed
from ..logic import at_most
from .axi import axi_signature, channel, set_attributes

BURST_LATENCY = 2


def row_offset(m: Module, row: Value, stride: Value) -> Value:
    """The low 32 bits of row · stride, one cycle later.

    It is made from 16-bit multiplications, each of which fits a DSP block. They come before the register, and their
    sum after it. The product of both high halves lies above bit 31, and is left out.
    """
    row_low, row_high = row[:16], row[16:]
    stride_low, stride_high = stride[:16], stride[16:]
    low_by_low = delayed(m, "low_by_low", row_low * stride_low, 1)
    low_by_high = delayed(m, "low_by_high", (row_low * stride_high)[:16], 1)
    high_by_low = delayed(m, "high_by_low", (row_high * stride_low)[:16], 1)
    upper_half = low_by_low[16:] + low_by_high + high_by_low
    return Cat(low_by_low[:16], upper_half[:16])


def times(stride: Value, rows: int) -> Value:
    """stride · rows, by shifts and adders. Synthesis would give a multiplication DSP blocks, even by a constant."""
    terms = [stride.shift_left(bit) for bit in range(rows.bit_length()) if rows >> bit & 1]
    return sum(terms[1:], terms[0])[: len(stride)]


class Bursts(wiring.Component):
    """Covers ranges of bytes with bursts of whole beats, on the address channel "ar" or "aw".

    Latency is `BURST_LATENCY` cycles and throughput one burst a cycle.

    Parameters
    ----------
    longest : int
        The most bytes in a range.

    Members
    -------
    i : In(stream). A range: its `address`, and its `size` in bytes, which is not 0.
    hold : In. Start no further burst.
    bus : Out(the address channel)
    idle : Out. Every burst of every range has been accepted.
    """

    def __init__(self, channel: str, bus_bytes: int, longest: int, axi: Axi) -> None:
        self.channel = channel
        self.bus_bytes = bus_bytes
        self.axi = axi
        byte_range = data.StructLayout({"address": axi.address_bits, "size": range(longest + 1)})
        super().__init__(
            {
                "i": In(stream.Signature(byte_range)),
                "hold": In(1),
                "idle": Out(1),
                "bus": Out(axi_signature(bus_bytes, (channel,), axi.address_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        burst = channel(self.bus, self.channel)
        request = self.i.payload
        offset_bits = exact_log2(self.bus_bytes)  # The bits of an address that pick a byte within a beat.
        boundary = self.axi.burst_beats(self.bus_bytes)
        set_attributes(m, burst, self.bus_bytes, self.axi)

        busy = Signal()  # A range has bursts that are still to be issued.
        next_beat = Signal(len(request.address) - offset_bits)  # The next burst's address, in beats.
        # Like AxLEN, these two count the beats that follow `next_beat`: to the range's end, and to the next boundary.
        len_to_end = Signal(len(request.size) + 1)
        len_to_boundary = ~next_beat[: exact_log2(boundary)]

        is_last_burst = Signal()
        do_issue = Signal()
        channel_free = burst.ready | ~burst.valid
        m.d.comb += is_last_burst.eq(at_most(len_to_end, len_to_boundary))
        m.d.comb += do_issue.eq(busy & ~self.hold & channel_free)
        m.d.comb += self.i.ready.eq(~busy | (do_issue & is_last_burst))
        m.d.comb += self.idle.eq(~busy & ~burst.valid)

        m.d.sync += burst.valid.eq(do_issue | (burst.valid & ~burst.ready))
        with m.If(do_issue):
            last_beat_before_boundary = next_beat | (boundary - 1)
            m.d.sync += burst.addr.eq(next_beat << offset_bits)
            m.d.sync += burst.len.eq(Mux(is_last_burst, len_to_end, len_to_boundary))
            m.d.sync += next_beat.eq(last_beat_before_boundary + 1)
            m.d.sync += len_to_end.eq(len_to_end - len_to_boundary - 1)
        with m.If(self.i.ready):
            last_byte = request.address[:offset_bits] + request.size - 1  # Counted from the start of the first beat.
            m.d.sync += busy.eq(self.i.valid)
            m.d.sync += next_beat.eq(request.address[offset_bits:])
            m.d.sync += len_to_end.eq(last_byte >> offset_bits)
        return m
