"""The SRAM's ports, and the buffers through which a unit uses them."""

from amaranth.hdl import Cat, Module, ShapeLike, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.chip_spec import ChipSpec

from ..delay import delayed
from ..fifo import SKID_LATENCY, Fifo, Skid
from ..logic import tallied, transfers
from ..results import Results

READ_LATENCY = 3
BUFFERED_READ_LATENCY = SKID_LATENCY + READ_LATENCY + FIFO_LATENCY
READS_AHEAD = 16
"""More than the latency needs, so that a lost turn at the SRAM need not stall the unit."""


def address_bits(spec: ChipSpec) -> int:
    """Every address is a stride or less from one that was in range, so none wraps before it has faulted."""
    return spec.sram_address_bits + 1


def request_layout(spec: ChipSpec) -> data.StructLayout:
    return data.StructLayout(
        {
            "address": address_bits(spec),  # Of the first byte. It needs no alignment.
            "size": range(spec.word_bytes + 1),  # With no bytes, a request reaches no bank, and cannot fault.
            "skip": range(spec.word_bytes),  # The bytes of the port's data that come before the first.
            "command": spec.count_bits,  # To blame for an address that is out of range.
        }
    )


def read_port(spec: ChipSpec, octets: int) -> wiring.Signature:
    """As a unit sees it. Each request has bytes, and is `answered` in its turn. Other bytes are undefined."""
    request = stream.Signature(request_layout(spec))
    return wiring.Signature({"request": Out(request), "answered": In(1), "data": In(8 * octets)})


def write_port(spec: ChipSpec, octets: int) -> wiring.Signature:
    """As a unit sees it. `data` comes with the request, and any later command's read finds it."""
    return wiring.Signature({"request": Out(stream.Signature(request_layout(spec))), "data": Out(8 * octets)})


class BufferedRead(wiring.Component):
    """Reads the SRAM for a stream of requests, and gives a stream of the results.

    Latency is `BUFFERED_READ_LATENCY` cycles, and throughput one read a cycle while the port takes them. A request
    with no bytes goes to no port, and takes `FIFO_LATENCY`.

    Members
    -------
    i : In(stream). A `request`, and a `tag` that comes out with its result.
    o : Out(stream). The `data`, and the `tag`.
    port : Out(`read_port`)
    """

    def __init__(self, spec: ChipSpec, octets: int, tag: ShapeLike) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout({"request": request_layout(spec), "tag": tag}))),
                "o": Out(stream.Signature(data.StructLayout({"data": 8 * octets, "tag": tag}))),
                "port": Out(read_port(spec, octets)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        asked = self.i.payload
        m.submodules.requests = requests = Skid(asked.request.shape())
        wiring.connect(m, requests.o, wiring.flipped(self.port.request))
        m.submodules.tags = tags = Fifo(1 + len(Value.cast(asked.tag)), READS_AHEAD)
        m.submodules.answers = answers = Fifo(len(self.port.data), READS_AHEAD)

        open_reads = Signal(range(READS_AHEAD + 1))
        has_room = ~open_reads[-1]
        has_bytes = asked.request.size.any()
        m.d.sync += open_reads.eq(tallied(open_reads, transfers(self.i), transfers(self.o)))
        m.d.comb += requests.i.valid.eq(self.i.valid & has_room & has_bytes)
        m.d.comb += requests.i.payload.eq(asked.request)
        m.d.comb += self.i.ready.eq(has_room & requests.i.ready)
        m.d.comb += tags.i.valid.eq(transfers(self.i))
        m.d.comb += tags.i.payload.eq(Cat(has_bytes, asked.tag))
        m.d.comb += answers.i.valid.eq(self.port.answered)
        m.d.comb += answers.i.payload.eq(self.port.data)

        needs_answer, tag = tags.o.payload[0], tags.o.payload[1:]
        m.d.comb += self.o.valid.eq(tags.o.valid & (answers.o.valid | ~needs_answer))
        m.d.comb += self.o.payload.eq(Cat(answers.o.payload, tag))
        m.d.comb += tags.o.ready.eq(transfers(self.o))
        m.d.comb += answers.o.ready.eq(transfers(self.o) & needs_answer)
        return m


class BufferedWrite(wiring.Component):
    """Writes the results of a pipeline that cannot stall to the SRAM.

    Latency from `order` to the port is `latency` + `FIFO_LATENCY` cycles, and throughput one write a cycle.

    Members
    -------
    room : Out. There may be an order in this cycle.
    order : In. Work enters the pipeline.
    request, last : In, with the order. Where its result goes, and whether that ends its command.
    data : In, `latency` cycles later. The result.
    port : Out(`write_port`)
    finish : Out. A command's last result is written.
    """

    def __init__(self, spec: ChipSpec, octets: int, latency: int) -> None:
        self.latency = latency
        super().__init__(
            {
                "room": Out(1),
                "order": In(1),
                "request": In(request_layout(spec)),
                "last": In(1),
                "data": In(8 * octets),
                "port": Out(write_port(spec, octets)),
                "finish": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        entry = data.StructLayout({"data": len(self.data), "request": self.request.shape(), "last": 1})
        m.submodules.results = results = Results(entry.size, self.latency)
        destination = delayed(m, "destination", Cat(self.request, self.last), self.latency)
        m.d.comb += self.room.eq(results.room)
        m.d.comb += results.order.eq(self.order)
        m.d.comb += results.word.eq(Cat(self.data, destination))

        oldest = entry(results.o.payload)
        m.d.comb += self.port.request.valid.eq(results.o.valid)
        m.d.comb += self.port.request.payload.eq(oldest.request)
        m.d.comb += self.port.data.eq(oldest.data)
        m.d.comb += results.o.ready.eq(self.port.request.ready)
        m.d.comb += self.finish.eq(transfers(results.o) & oldest.last)
        return m
