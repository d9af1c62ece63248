"""The SRAM's ports, and the buffers through which a unit uses them."""

from amaranth.hdl import Cat, Module, ShapeLike, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.chip_spec import MAX_WORD_BYTES
from macgrid.spec.commands import COUNT_BITS, SRAM_ADDRESS_BITS

from ..delay import delayed
from ..logic import transfers
from ..results import Results

READ_LATENCY = 3
BUFFERED_READ_LATENCY = READ_LATENCY + FIFO_LATENCY
ADDRESS_BITS = SRAM_ADDRESS_BITS + 1
"""Every address is a stride or less from one that was in range, so none wraps before it has faulted."""

REQUEST = data.StructLayout(
    {
        "address": ADDRESS_BITS,  # Of the first byte. It needs no alignment.
        "size": range(MAX_WORD_BYTES + 1),  # With no bytes, a request reaches no bank, and cannot fault.
        "skip": range(MAX_WORD_BYTES),  # The bytes of the port's data that come before the first.
        "command": COUNT_BITS,  # To blame for an address that is out of range.
    }
)


def read_port(octets: int) -> wiring.Signature:
    """As a unit sees it. `data` follows a request by `READ_LATENCY` cycles, and its other bytes are undefined."""
    return wiring.Signature({"request": Out(stream.Signature(REQUEST)), "data": In(8 * octets)})


def write_port(octets: int) -> wiring.Signature:
    """As a unit sees it. `data` comes with the request, and any later read finds it."""
    return wiring.Signature({"request": Out(stream.Signature(REQUEST)), "data": Out(8 * octets)})


class BufferedRead(wiring.Component):
    """Reads the SRAM for a stream of requests, and gives a stream of the results.

    Latency is `BUFFERED_READ_LATENCY` cycles, and throughput one read a cycle while its banks are free.

    Members
    -------
    i : In(stream). A `request`, and a `tag` that comes out with its result.
    o : Out(stream). The `data`, and the `tag`.
    port : Out(`read_port`)
    """

    def __init__(self, octets: int, tag: ShapeLike) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout({"request": REQUEST, "tag": tag}))),
                "o": Out(stream.Signature(data.StructLayout({"data": 8 * octets, "tag": tag}))),
                "port": Out(read_port(octets)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request = self.port.request
        # The spare places let reads run ahead, so that a lost turn at a bank need not stall the unit.
        m.submodules.results = results = Results(len(Value.cast(self.o.payload)), READ_LATENCY, depth=8)
        m.d.comb += request.valid.eq(self.i.valid & results.room)
        m.d.comb += request.payload.eq(self.i.payload.request)
        m.d.comb += self.i.ready.eq(request.ready & results.room)

        tag = delayed(m, "tag", Value.cast(self.i.payload.tag), READ_LATENCY)
        m.d.comb += results.order.eq(transfers(request))
        m.d.comb += results.word.eq(Cat(self.port.data, tag))
        m.d.comb += self.o.valid.eq(results.o.valid)
        m.d.comb += self.o.payload.eq(results.o.payload)
        m.d.comb += results.o.ready.eq(self.o.ready)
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

    def __init__(self, octets: int, latency: int) -> None:
        self.latency = latency
        super().__init__(
            {
                "room": Out(1),
                "order": In(1),
                "request": In(REQUEST),
                "last": In(1),
                "data": In(8 * octets),
                "port": Out(write_port(octets)),
                "finish": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        entry = data.StructLayout({"data": len(self.data), "request": REQUEST, "last": 1})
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
