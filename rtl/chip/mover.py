"""The mover's two halves, which work at the same time: the load unit and the store unit."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from macgrid.spec.axi import LONGEST_BURST
from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec

from ..accelerator.addresses import Bursts
from ..accelerator.axi import READ_CHANNELS, WRITE_CHANNELS, axi_signature, channel, connect_channels
from ..fifo import Queue, Skid
from ..logic import transfers
from .layouts import FAULT, NEW_SCALAR, UNIT, pass_faults, raise_fault
from .ports import BufferedRead, read_port, write_port
from .rows import Beats, Rows, index_ports, move_tag

BEATS_IN_FLIGHT = 1024
"""The load unit starts no burst with this many beats still to come. More would only keep the fetcher waiting."""
LOAD_ROWS_IN_FLIGHT = 256
STORE_ROWS_IN_FLIGHT = 4


def _rows_to_beats(m: Module, rows: Rows, bursts: Bursts, in_flight: int) -> stream.Interface:
    """Ask for each row's bursts. Returns the stream of its beats."""
    m.submodules.open_rows = open_rows = Queue(rows.o.payload.shape(), in_flight)
    m.submodules.beats = beats = Beats(rows.spec, rows.spec.bus_bytes, move_tag(rows.spec))
    m.submodules.ranges = ranges = Skid(bursts.i.payload.shape())
    wiring.connect(m, open_rows.o, beats.i)
    wiring.connect(m, ranges.o, bursts.i)

    row = rows.o.payload
    m.d.comb += rows.o.ready.eq(open_rows.i.ready & ranges.i.ready)
    m.d.comb += open_rows.i.valid.eq(transfers(rows.o))
    m.d.comb += open_rows.i.payload.eq(row)
    m.d.comb += ranges.i.valid.eq(transfers(rows.o) & ~row.tag.is_fill)
    m.d.comb += ranges.i.payload.address.eq(row.memory)
    m.d.comb += ranges.i.payload.size.eq(row.size)
    return beats.o


def _list_rows(m: Module, unit: "LoadUnit | StoreUnit") -> Rows:
    m.submodules.row_list = rows = Rows(unit.spec)
    for name in index_ports(unit.spec):
        wiring.connect(m, getattr(rows, name), wiring.flipped(getattr(unit, name)))
    pass_faults(m, unit.fault, [rows.fault])
    return rows


def _is_error(response: Value) -> Value:
    return response[1]


class LoadUnit(wiring.Component):
    """Copies rows from memory to the SRAM, or fills them.

    It asks for later rows, and later commands' rows, while earlier ones arrive. So the memory's latency is paid once,
    and throughput is one beat a cycle.

    Members
    -------
    unit : In(`UNIT`)
    bus : Out(AXI's read channels)
    indices : As `Rows` has it.
    rows : Out(`write_port`)
    scalar : Out(`NEW_SCALAR`). As the load of a scalar finishes.
    fault : Out
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "unit": In(UNIT),
                "bus": Out(axi_signature(spec.bus_bytes, READ_CHANNELS, spec.memory_address_bits)),
                **index_ports(spec),
                "rows": Out(write_port(spec, spec.bus_bytes)),
                "scalar": Out(NEW_SCALAR),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, bus = self.spec, self.bus
        rows = _list_rows(m, self)
        m.submodules.bursts = bursts = Bursts("ar", spec.bus_bytes, spec.most_count, spec.axi)
        m.submodules.arrivals = arrivals = Skid(data.StructLayout({"data": len(bus.rdata), "failed": 1}))
        wiring.connect(m, wiring.flipped(self.unit.order), rows.order)
        connect_channels(m, bus, bursts.bus)
        beats = _rows_to_beats(m, rows, bursts, LOAD_ROWS_IN_FLIGHT)

        in_flight = Signal(range(BEATS_IN_FLIGHT + 3 * LONGEST_BURST + 1))
        asked = Mux(transfers(channel(bus, "ar")), bus.arlen + 1, 0)
        m.d.sync += in_flight.eq(in_flight + asked - transfers(arrivals.i))
        m.d.sync += bursts.hold.eq(in_flight >= BEATS_IN_FLIGHT)

        m.d.comb += arrivals.i.valid.eq(bus.rvalid)
        m.d.comb += arrivals.i.payload.data.eq(bus.rdata)
        m.d.comb += arrivals.i.payload.failed.eq(_is_error(bus.rresp))
        m.d.comb += bus.rready.eq(arrivals.i.ready)

        beat, arrival, write = beats.payload, arrivals.o.payload, self.rows.request
        is_fill, pattern = beat.tag.is_fill, beat.tag.pattern
        has_arrived = ~is_fill & arrivals.o.valid
        m.d.comb += write.valid.eq(beats.valid & (is_fill | (has_arrived & ~arrival.failed)))
        m.d.comb += write.payload.eq(beat.request)
        m.d.comb += self.rows.data.eq(Mux(is_fill, pattern.replicate(spec.bus_bytes // 4), arrival.data))
        m.d.comb += beats.ready.eq(transfers(write))
        m.d.comb += arrivals.o.ready.eq(transfers(write) & ~is_fill)
        m.d.comb += self.unit.finish.eq(transfers(write) & beat.last)
        with m.If(beat.tag.is_scalar.any()):
            m.d.comb += write.payload.size.eq(0)
            m.d.comb += self.scalar.valid.eq(transfers(write))
            m.d.comb += self.scalar.value.eq(pattern)
        with m.If(beats.valid & has_arrived & arrival.failed):
            raise_fault(m, self.fault, Stop.READ_ERROR, beat.request.command)
        return m


class StoreUnit(wiring.Component):
    """Copies rows from the SRAM to memory, with strobes on their own bytes alone. It leaves WLAST to the `BusPort`.

    A command ends when all its writes have been answered, and only then does the next start. So all responses belong
    to one command. Throughput within it is one beat a cycle.

    Members
    -------
    unit : In(`UNIT`)
    bus : Out(AXI's write channels)
    answered : In. No write is open on the bus.
    indices : As `Rows` has it.
    rows : Out(`read_port`)
    fault : Out
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "unit": In(UNIT),
                "bus": Out(axi_signature(spec.bus_bytes, WRITE_CHANNELS, spec.memory_address_bits)),
                "answered": In(1),
                **index_ports(spec),
                "rows": Out(read_port(spec, spec.bus_bytes)),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, bus, order = self.spec, self.bus, self.unit.order
        count_bits = ceil_log2(spec.bus_bytes + 1)
        tag = data.StructLayout({"skip": count_bits - 1, "size": count_bits, "last": 1})
        rows = _list_rows(m, self)
        m.submodules.bursts = bursts = Bursts("aw", spec.bus_bytes, spec.most_count, spec.axi)
        m.submodules.read = read = BufferedRead(spec, spec.bus_bytes, tag)
        wiring.connect(m, read.port, wiring.flipped(self.rows))
        connect_channels(m, bus, bursts.bus)
        beats = _rows_to_beats(m, rows, bursts, STORE_ROWS_IN_FLIGHT)

        m.d.comb += read.i.valid.eq(beats.valid)
        m.d.comb += read.i.payload.request.eq(beats.payload.request)
        m.d.comb += read.i.payload.tag.skip.eq(beats.payload.request.skip)
        m.d.comb += read.i.payload.tag.size.eq(beats.payload.request.size)
        m.d.comb += read.i.payload.tag.last.eq(beats.payload.last)
        m.d.comb += beats.ready.eq(read.i.ready)

        beat = read.o.payload
        m.d.comb += bus.wvalid.eq(read.o.valid)
        m.d.comb += bus.wdata.eq(beat.data)
        m.d.comb += bus.wstrb.eq(((Const(1) << beat.tag.size) - 1)[: spec.bus_bytes] << beat.tag.skip)
        m.d.comb += read.o.ready.eq(bus.wready)

        busy = Signal()
        all_sent = Signal()  # The command's last beat has left.
        command = Signal(spec.count_bits)
        m.d.comb += rows.order.valid.eq(order.valid & ~busy)
        m.d.comb += rows.order.payload.eq(order.payload)
        m.d.comb += order.ready.eq(rows.order.ready & ~busy)
        m.d.comb += self.unit.finish.eq(all_sent & self.answered)
        with m.If(transfers(order)):
            m.d.sync += busy.eq(1)
            m.d.sync += command.eq(order.payload.number)
        with m.If(transfers(read.o) & beat.tag.last):
            m.d.sync += all_sent.eq(1)
        with m.If(self.unit.finish):
            m.d.sync += Cat(busy, all_sent).eq(0)

        m.d.comb += bus.bready.eq(1)
        with m.If(bus.bvalid & _is_error(bus.bresp)):
            raise_fault(m, self.fault, Stop.WRITE_ERROR, command)
        return m
