"""A compact chip's SRAM, at whose two ports the units take turns."""

from collections.abc import Mapping, Sequence

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec

from ..delay import delayed
from ..fifo import SKID_LATENCY, Skid
from ..logic import transfers
from .layouts import FAULT
from .ports import READ_LATENCY, read_port, request_layout, write_port
from .sram import Sram

LATENCY = SKID_LATENCY


class SharedSram(wiring.Component):
    """An `Sram` with one read port and one write port, and so with one shifter for each. It has the same members.

    Of the ports that ask in a cycle, the first listed is served. A request takes `LATENCY` cycles more than it does
    there, and throughput is one read and one write a cycle.
    """

    def __init__(self, spec: ChipSpec, reads: Mapping[str, int], writes: Mapping[str, int]) -> None:
        self.spec = spec
        members = {name: In(read_port(spec, octets)) for name, octets in reads.items()}
        members |= {name: In(write_port(spec, octets)) for name, octets in writes.items()}
        super().__init__(members | {"fault": Out(FAULT), "conflict": Out(1), "working": Out(1)})
        self._readers = [getattr(self, name) for name in reads]
        self._writers = [getattr(self, name) for name in writes]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word_bytes = self.spec.word_bytes
        m.submodules.banks = sram = Sram(self.spec, {"read": word_bytes}, {"write": word_bytes})
        self._share_reads(m, sram.read)
        self._share_writes(m, sram.write)

        requests = [port.request for port in self._readers + self._writers]
        m.d.comb += self.conflict.eq(Cat(request.valid & ~request.ready for request in requests).any())
        m.d.comb += self.working.eq(sram.working)
        m.d.comb += self.fault.eq(sram.fault)
        return m

    def _share_reads(self, m: Module, shared: wiring.PureInterface) -> None:
        layout = data.StructLayout({"request": request_layout(self.spec), "reader": len(self._readers)})
        m.submodules.waiting_read = skid = Skid(layout)  # A read waits while its word is being written.
        requests = [port.request for port in self._readers]
        chosen = _take_turns(m, requests, skid.i.ready)
        m.d.comb += skid.i.valid.eq(chosen.any())
        m.d.comb += skid.i.payload.reader.eq(chosen)
        _pass_first(m, requests, skid.i.payload.request, [request.payload for request in requests])

        m.d.comb += shared.request.valid.eq(skid.o.valid)
        m.d.comb += shared.request.payload.eq(skid.o.payload.request)
        m.d.comb += skid.o.ready.eq(transfers(shared.request))
        reader = delayed(m, "reader", skid.o.payload.reader, READ_LATENCY)
        for port, has_asked in zip(self._readers, reader, strict=True):
            m.d.comb += port.answered.eq(shared.answered & has_asked)
            m.d.comb += port.data.eq(shared.data)

    def _share_writes(self, m: Module, shared: wiring.PureInterface) -> None:
        """A lone write port never waits, unless it ends the program with a fault."""
        requests = [port.request for port in self._writers]
        write = Signal(len(Cat(shared.request.payload, shared.data)))
        _pass_first(m, requests, write, [Cat(port.request.payload, port.data) for port in self._writers])
        m.d.sync += shared.request.valid.eq(_take_turns(m, requests, Const(1)).any())
        m.d.comb += Cat(shared.request.payload, shared.data).eq(delayed(m, "write", write, LATENCY))


def _take_turns(m: Module, requests: Sequence[stream.Interface], is_free: Value) -> Value:
    """Drives each `ready`. Returns a bit for each request, of which only that of the first to ask is set."""
    chosen = []
    none_before: Value = Const(1)
    for request in requests:
        m.d.comb += request.ready.eq(is_free & none_before)
        chosen.append(request.valid & none_before)
        none_before &= ~request.valid
    return Cat(chosen)


def _pass_first(m: Module, requests: Sequence[stream.Interface], target: Value, values: Sequence[Value]) -> None:
    m.d.comb += target.eq(values[-1])
    for request, value in reversed(list(zip(requests[:-1], values, strict=False))):
        with m.If(request.valid):
            m.d.comb += target.eq(value)
