"""All that runs a program."""

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COUNT_BITS, Unit

from ..accelerator.axi import READ_CHANNELS, WRITE_CHANNELS, axi_signature
from ..vector.unit import VectorUnit
from .control import EVENTS
from .dispatcher import Dispatcher
from .fetcher import Fetcher
from .layouts import FAULT, LAUNCH, TRACE, pass_faults
from .matrix import MatrixUnit
from .mover import LoadUnit, StoreUnit
from .rows import index_ports
from .sharing import SharedSram
from .sram import Sram


class Engine(wiring.Component):
    """Runs the program that `launch` names, from the cycle after its reset.

    Latency and throughput depend on the program and the memory.

    Members
    -------
    launch : In. Steady from the reset on.
    fetch, load, store : Out. The masters that `BusPort` merges.
    answered : In. No write is open on the bus.
    dispatched : Out. As `Dispatcher` has it.
    all_finished, fault : Out. A cycle after they happen.
    events : Out(`EVENTS`). Those that do not concern the bus.
    trace : Out(`TRACE`)
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        reads = axi_signature(spec.bus_bytes, READ_CHANNELS, spec.memory_address_bits)
        super().__init__(
            {
                "launch": In(LAUNCH),
                "fetch": Out(reads),
                "load": Out(reads),
                "store": Out(axi_signature(spec.bus_bytes, WRITE_CHANNELS, spec.memory_address_bits)),
                "answered": In(1),
                "all_finished": Out(1),
                "dispatched": Out(COUNT_BITS),
                "fault": Out(FAULT),
                "events": Out(EVENTS),
                "trace": Out(TRACE),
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

        wiring.connect(m, fetcher.o, dispatcher.i)
        for port, unit in zip(dispatcher.units, (load.unit, store.unit, matrix.unit, vector.unit), strict=False):
            wiring.connect(m, port, unit)
        m.d.comb += fetcher.launch.eq(self.launch)
        m.d.comb += dispatcher.launch.eq(self.launch)
        m.d.comb += vector.scalars.eq(self.launch.scalars)

        wiring.connect(m, fetcher.bus, wiring.flipped(self.fetch))
        wiring.connect(m, load.bus, wiring.flipped(self.load))
        wiring.connect(m, store.bus, wiring.flipped(self.store))
        m.d.comb += store.answered.eq(self.answered)

        # In their order of priority. The grid is the dearest to keep waiting.
        reads = {name: getattr(matrix, name) for name in matrix.read_ports}
        reads |= {"vector_load": vector.load, "store_rows": store.rows}
        if index_ports(spec):
            reads |= {"load_indices": load.indices, "store_indices": store.indices}
        writes = {"d": matrix.d, "load_rows": load.rows, "vector_store": vector.store}
        if spec.compact:  # But A and D ask in every cycle, and at a shared port would leave no turn to the lanes.
            reads = {"vector_load": vector.load} | reads
            reads["a"] = reads.pop("a")
            writes = {"vector_store": vector.store} | writes
        widths = [{name: len(port.data) // 8 for name, port in ports.items()} for ports in (reads, writes)]
        m.submodules.sram = sram = (SharedSram if spec.compact else Sram)(spec, *widths)
        for name, port in (reads | writes).items():
            wiring.connect(m, port, getattr(sram, name))

        fault = Signal(FAULT)
        pass_faults(m, fault, [dispatcher.fault, load.fault, store.fault, sram.fault])
        m.d.sync += self.fault.eq(fault)
        m.d.sync += self.all_finished.eq(dispatcher.all_finished)
        m.d.comb += self.dispatched.eq(dispatcher.dispatched)

        for number in Unit:
            m.d.comb += self.events[f"{number.name.lower()}_busy"].eq(dispatcher.busy[number])
        m.d.comb += self.events.computing.eq(matrix.computing)
        m.d.comb += self.events.vector_operations.eq(vector.operating)
        m.d.comb += self.events.bank_conflicts.eq(sram.conflict)
        m.d.comb += self.trace.started.eq(dispatcher.started)
        m.d.comb += self.trace.finished.eq(dispatcher.finished)
        m.d.comb += self.trace.working.eq(sram.working)
        return m
