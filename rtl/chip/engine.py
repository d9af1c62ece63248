"""All that runs a program."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COUNT_BITS, LINK_UNITS, Ring, Unit

from ..accelerator.axi import READ_CHANNELS, WRITE_CHANNELS, axi_signature
from ..vector.unit import VectorUnit
from .dispatcher import Dispatcher
from .fetcher import Fetcher
from .layouts import FAULT, LAUNCH, pass_faults, trace_layout
from .matrix import MatrixUnit
from .messages import ReceiveUnit, SendUnit, inlet, outlet
from .mover import LoadUnit, StoreUnit
from .rows import index_ports
from .sharing import SharedSram
from .sram import Sram


def program_ports(spec: ChipSpec) -> dict[str, wiring.Member]:
    """An engine's ports, but for those of the bus."""
    busy = [f"{unit.name.lower()}_busy" for unit in spec.units]
    link = ["link_waits"] if spec.link_bytes else []
    events = [*busy, "computing", "vector_operations", "bank_conflicts", *link]
    rings = {"outlets": Out(outlet(spec)).array(len(spec.rings)), "inlets": Out(inlet(spec)).array(len(spec.rings))}
    return (rings if spec.rings else {}) | {
        "launch": In(LAUNCH),
        "all_finished": Out(1),
        "dispatched": Out(COUNT_BITS),
        "fault": Out(FAULT),
        "events": Out(data.StructLayout(dict.fromkeys(events, 1))),
        "trace": Out(trace_layout(spec)),
    }


class Engine(wiring.Component):
    """Runs the program that `launch` names, from the cycle after its reset.

    Latency and throughput depend on the program and the memory.

    Members
    -------
    launch : In. Steady from the reset on.
    fetch, load, store : Out. The masters that `BusPort` merges.
    answered : In. No write is open on the bus.
    dispatched : Out. As `Dispatcher` has it.
    outlets : Out(`outlet`); inlets : Out(`inlet`). One for each ring, if the chip has any.
    all_finished, fault : Out. A cycle after they happen. A program has finished only once its messages are delivered.
    events : Out. Whether each of the engine's counters counts in this cycle.
    trace : Out(`trace_layout`)
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        reads = axi_signature(spec.bus_bytes, READ_CHANNELS, spec.memory_address_bits)
        super().__init__(
            {
                "fetch": Out(reads),
                "load": Out(reads),
                "store": Out(axi_signature(spec.bus_bytes, WRITE_CHANNELS, spec.memory_address_bits)),
                "answered": In(1),
                **program_ports(spec),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        m.submodules.fetcher = fetcher = Fetcher(spec)
        m.submodules.dispatcher = dispatcher = Dispatcher(spec)
        m.submodules.load_unit = load = LoadUnit(spec)
        m.submodules.store_unit = store = StoreUnit(spec)
        m.submodules.matrix_unit = matrix = MatrixUnit(spec)
        m.submodules.vector_unit = vector = VectorUnit(spec)
        messengers = self._add_messengers(m, dispatcher) if spec.rings else ()

        wiring.connect(m, fetcher.o, dispatcher.i)
        units: list[wiring.Component] = [load, store, matrix, vector, *messengers]
        for port, unit in zip(dispatcher.units, units, strict=True):
            wiring.connect(m, port, unit.unit)
        m.d.comb += dispatcher.scalar.eq(load.scalar)
        m.d.comb += fetcher.launch.eq(self.launch)
        m.d.comb += dispatcher.launch.eq(self.launch)
        m.d.comb += vector.scalars.eq(self.launch.scalars)

        wiring.connect(m, fetcher.bus, wiring.flipped(self.fetch))
        wiring.connect(m, load.bus, wiring.flipped(self.load))
        wiring.connect(m, store.bus, wiring.flipped(self.store))
        m.d.comb += store.answered.eq(self.answered)

        # In their order of priority. The grid is the dearest to keep waiting, and then a link, which cannot catch up.
        reads = {name: getattr(matrix, name) for name in matrix.read_ports}
        writes = {"d": matrix.d}
        if messengers:
            reads["send_rows"], writes["receive_rows"] = (unit.rows for unit in messengers)
        reads |= {"vector_load": vector.load, "store_rows": store.rows}
        if index_ports(spec):
            reads |= {"load_indices": load.indices, "store_indices": store.indices}
        writes |= {"load_rows": load.rows, "vector_store": vector.store}
        if spec.compact:  # But A and D ask in every cycle, and at a shared port would leave no turn to the lanes.
            reads = {"vector_load": vector.load} | reads
            reads["a"] = reads.pop("a")
            writes = {"vector_store": vector.store} | writes
        widths = [{name: len(port.data) // 8 for name, port in ports.items()} for ports in (reads, writes)]
        m.submodules.sram = sram = (SharedSram if spec.compact else Sram)(spec, *widths)
        for name, port in (reads | writes).items():
            wiring.connect(m, port, getattr(sram, name))

        fault = Signal(FAULT)
        pass_faults(
            m, fault, [dispatcher.fault, load.fault, store.fault, *(unit.fault for unit in messengers), sram.fault]
        )
        m.d.sync += self.fault.eq(fault)
        undelivered = Cat(send.undelivered for send in messengers[:1])
        m.d.sync += self.all_finished.eq(dispatcher.all_finished & ~undelivered.any())
        m.d.comb += self.dispatched.eq(dispatcher.dispatched)

        for number in spec.units:
            m.d.comb += self.events[f"{number.name.lower()}_busy"].eq(dispatcher.busy[number])
        m.d.comb += self.events.computing.eq(matrix.computing)
        m.d.comb += self.events.vector_operations.eq(vector.operating)
        m.d.comb += self.events.bank_conflicts.eq(sram.conflict)
        m.d.comb += self.trace.started.eq(dispatcher.started)
        m.d.comb += self.trace.finished.eq(dispatcher.finished)
        m.d.comb += self.trace.working.eq(sram.working)
        return m

    def _add_messengers(self, m: Module, dispatcher: Dispatcher) -> tuple[SendUnit, ReceiveUnit]:
        spec = self.spec
        m.submodules.send_unit = send = SendUnit(spec)
        m.submodules.receive_unit = receive = ReceiveUnit(spec)
        for inner, outer in zip((*send.rings, *receive.rings), (*self.outlets, *self.inlets), strict=True):
            wiring.connect(m, inner, wiring.flipped(outer))
        if spec.link_bytes:
            link = spec.rings.index(Ring.CHIPS)
            works = Cat(dispatcher.busy[unit] for unit in Unit if unit not in LINK_UNITS).any()
            m.d.comb += self.events.link_waits.eq(~works & (send.undelivered[link] | receive.rings[link].flits.ready))
        return send, receive
