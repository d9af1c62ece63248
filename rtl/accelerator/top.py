"""The accelerator's top level."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.design import Design
from macgrid.spec.registers import COUNTER_BITS, COUNTERS

from ..fifo import Queue, buffered
from ..pe.inputs import by_mode
from ..ports import job_layout
from .axi import axi_lite_signature, axi_signature, join
from .drain import Drain
from .feeder import Feeder
from .fetcher import Fetcher
from .operands import operands
from .planner import Planner
from .reader import Reader
from .registers import Registers
from .writer import Writer


class Accelerator(wiring.Component):
    """Runs the jobs that its registers describe on `core`, from memory to memory.

    Latency and throughput depend on the memory; the counters say where the cycles went.

    Members
    -------
    s_axil : In(AXI4-Lite). The registers of `spec.registers`.
    m_axi : Out(AXI4). One ID, and incrementing bursts of whole beats.
    irq : Out. High while a finished job waits to be acknowledged, if enabled.
    """

    def __init__(self, design: Design, core: wiring.Component) -> None:
        self.design, self.core = design, core
        super().__init__(
            {"s_axil": In(axi_lite_signature()), "m_axi": Out(axi_signature(design.bus_bytes)), "irq": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        design = self.design
        m.submodules.core = core = self.core
        m.submodules.registers = registers = Registers(design)
        m.submodules.planner = planner = Planner(design)
        needs = operands(design, registers.job.payload, planner.task.payload)
        feeders = {name: operand.feeder for name, operand in needs.items()}
        m.submodules.reader = reader = Reader(design, [feeder.geometries for feeder in feeders.values()])
        m.submodules.fetcher = Fetcher(list(needs.values()), planner.task, planner.ticket, reader)
        m.submodules.drain = drain = Drain(design, feeders["d"].o.payload.shape())
        m.submodules.writer = writer = Writer(design)

        wiring.connect(m, wiring.flipped(self.s_axil), registers.bus)
        wiring.connect(m, registers.job, planner.job)
        wiring.connect(m, core.d, drain.sums)
        wiring.connect(m, feeders["d"].o, drain.places)
        wiring.connect(m, drain.pieces, writer.i)
        join(m, self.m_axi, reader.bus)
        join(m, self.m_axi, writer.bus)
        m.d.comb += [
            [self.irq.eq(registers.irq), planner.oldest.eq(registers.oldest), planner.failed.eq(registers.failed)],
            [registers.faults[0].eq(planner.fault), registers.faults[1].eq(reader.fault)],
            [registers.faults[2].ticket.eq(registers.oldest), registers.faults[2].code.eq(writer.error)],
            registers.finish.eq(planner.finish | writer.finish),
            writer.failed.eq(registers.failed.bit_select(registers.oldest[:-1], 1)),
        ]
        for number, (name, feeder) in enumerate(feeders.items()):
            m.submodules[f"{name}_feeder"] = feeder
            if feeder.geometries:
                m.d.comb += feeder.write.eq(reader.writes[number])
                m.d.comb += [feeder.piece[field].eq(reader.piece[field]) for field, _ in feeder.piece.shape()]
            if name != "c":
                m.d.comb += feeder.begin.ready.eq(1)
        for side in "ab":
            self._feed_factor(m, side, feeders[side], feeders.get(f"{side}_scale"))
        self._feed_sums(m, feeders["c"], drain)
        if design.counters:
            self._count(m, registers, feeders, drain, writer)
        return m

    def _feed_factor(self, m: Module, side: str, elements: Feeder, scales: Feeder | None) -> None:
        """Pack the scratchpads' slots into the operands that the PEs take."""
        design, port, bits = self.design, getattr(self.core, side), self.design.operand_bits(side)
        sources = [elements] if scales is None else [elements, scales]
        m.d.comb += port.valid.eq(Cat(source.o.valid for source in sources).all())
        m.d.comb += [source.o.ready.eq(port.valid & port.ready) for source in sources]

        def fields(source: Feeder | None, first: int, count: int, width: int) -> list[Value]:
            slot = source.scratchpad.slot if source and source.scratchpad else 0
            return [source.o.payload.vector[at * slot :][:width] for at in range(first, first + count) if source]

        vectors = {}
        for number, mode in enumerate(design.modes):
            words = (
                Cat(
                    fields(elements, pe * mode.lanes, mode.lanes, getattr(mode, side).bits),
                    fields(scales, pe * mode.scales, mode.scales, mode.scale.bits if mode.scale else 0),
                    Const(0, bits - mode.operand_bits(side)),
                )
                for pe in range(len(port.payload) // bits)
            )
            vectors[number] = Cat(words)
        m.d.comb += port.payload.eq(by_mode(elements.o.payload.at.tag.mode, vectors))

    def _feed_sums(self, m: Module, feeder: Feeder, drain: Drain) -> None:
        """Start a job of the core with each block of C, and feed it that block: fetched, zero, or partial sums."""
        design, core, tag = self.design, self.core, feeder.o.payload.at.tag
        m.submodules.jobs = jobs = Queue(job_layout(design), 2)
        wiring.connect(m, buffered(m, "next_job", jobs.o), core.job)
        # An output-stationary core that took a job before its C had started to come out would wait for itself.
        possible = ~feeder.begin.payload.partial | (~feeder.sending & drain.partial.valid)
        m.d.comb += [jobs.i.valid.eq(feeder.begin.valid & possible), feeder.begin.ready.eq(jobs.i.ready & possible)]
        m.d.comb += [jobs.i.payload[field].eq(feeder.begin.payload[field]) for field, _ in job_layout(design)]

        vector = feeder.o.payload.vector
        fetched = Cat(vector[col * len(vector) // design.cols :][: design.sum_bits] for col in range(design.cols))
        partial = tag.partial & (design.kind == "os")
        m.d.comb += [
            core.c.payload.eq(Mux(partial, drain.partial.payload, Mux(tag.fetched, fetched, 0))),
            core.c.valid.eq(feeder.o.valid & (~partial | drain.partial.valid)),
            feeder.o.ready.eq(core.c.valid & core.c.ready),
            drain.partial.ready.eq(feeder.o.ready & partial),
        ]

    def _count(self, m: Module, registers: Registers, feeders: dict[str, Feeder], drain: Drain, writer: Writer) -> None:
        core, bus, beat = self.core, self.m_axi, self.design.bus_bytes
        events = {name: Signal(name=name) for name in COUNTERS}
        loading = core.b.valid & core.b.ready
        lacks_factor = Cat(feeder.starved for name, feeder in feeders.items() if name not in ("c", "d")).any()
        lacks_addend = feeders["c"].starved & ~core.d.valid
        lacks_multipliers = core.d.valid & ~feeders["d"].o.valid  # Only a finished sum has to wait for those.
        with m.If(~registers.busy):
            m.d.comb += events["idle"].eq(1)
        with m.Elif(core.a.valid & core.a.ready):
            m.d.comb += events["computing"].eq(1)
        with m.Elif(~loading & ((drain.blocked & core.d.valid) | (writer.busy & feeders["d"].empty))):
            m.d.comb += events["waiting_to_write"].eq(1)
        with m.Elif(~loading & (lacks_factor | lacks_addend | lacks_multipliers)):
            m.d.comb += events["waiting_for_operands"].eq(1)
        with m.Else():
            m.d.comb += events["filling_or_draining"].eq(1)
        m.d.comb += [
            events["bytes_read"].eq(bus.rvalid & bus.rready),
            events["bytes_written"].eq(bus.wvalid & bus.wready),
        ]

        for (name, event), total in zip(events.items(), registers.counters, strict=True):
            seen, count = Signal(name=f"{name}_seen"), Signal(COUNTER_BITS, name=f"{name}_count")
            m.d.sync += [seen.eq(event & ~registers.clear), count.eq(Mux(registers.clear, 0, count + seen))]
            m.d.comb += total.eq(count * (beat if name.startswith("bytes") else 1))
