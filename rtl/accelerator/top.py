"""The accelerator's top level."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arrays import OutputStationarySpec

from ..fifo import Queue, buffered
from ..logic import resized, select, transfers
from ..ports import job_layout
from .axi import axi_lite_signature, axi_signature, connect_channels
from .counters import Counters
from .drain import Drain, destination_of
from .feeder import Feeder
from .fetcher import Fetcher
from .layouts import queue_slot
from .operands import operands_of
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

    def __init__(self, spec: AcceleratorSpec, core: wiring.Component) -> None:
        self.spec = spec
        self.core = core
        master = axi_signature(spec.bus_bytes, address_bits=spec.axi.address_bits)
        super().__init__({"s_axil": In(axi_lite_signature()), "m_axi": Out(master), "irq": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        operands = operands_of(spec)
        feeders = {operand.name: Feeder(operand) for operand in operands}
        m.submodules.core = core = self.core
        m.submodules.registers = registers = Registers(spec)
        m.submodules.planner = planner = Planner(spec)
        m.submodules.fetcher = fetcher = Fetcher(spec, operands)
        m.submodules.reader = reader = Reader(spec, [operand.formats for operand in operands])
        m.submodules.drain = drain = Drain(spec, feeders["d"].o.payload.shape())
        m.submodules.writer = writer = Writer(spec)
        for name, feeder in feeders.items():
            m.submodules[f"{name}_feeder"] = feeder

        # From software to tasks.
        wiring.connect(m, wiring.flipped(self.s_axil), registers.bus)
        wiring.connect(m, registers.job, planner.job)
        wiring.connect(m, planner.task, fetcher.task)
        m.d.comb += planner.oldest_id.eq(registers.oldest_id)
        m.d.comb += planner.failed.eq(registers.failed)
        m.d.comb += fetcher.job.eq(registers.job.payload)
        m.d.comb += fetcher.job_id.eq(planner.job_id)

        # From memory to the scratchpads.
        wiring.connect(m, fetcher.rows, reader.i)
        connect_channels(m, self.m_axi, reader.bus)
        for target, operand in enumerate(operands):
            feeder = feeders[operand.name]
            wiring.connect(m, fetcher.block_of(operand), feeder.block)
            m.d.comb += fetcher.reserve_next_of(operand).eq(feeder.reserve_next)
            if operand.formats:
                m.d.comb += feeder.write.eq(reader.write[target])
                for field, _ in feeder.word.shape():  # Field by field, as the reader's are as wide as any target's.
                    m.d.comb += feeder.word[field].eq(reader.word[field])
            if operand.name != "c":  # A block of C waits until the core can be given its job.
                m.d.comb += feeder.start.ready.eq(1)

        # From the scratchpads to the core.
        self._feed_factor(m, "a", feeders["a"], feeders.get("a_scale"))
        self._feed_factor(m, "b", feeders["b"], feeders.get("b_scale"))
        self._start_core_jobs(m, feeders["c"], drain)
        self._feed_sums(m, feeders["c"], drain)

        # From the core to memory.
        m.d.comb += drain.destination.valid.eq(transfers(feeders["d"].block))
        m.d.comb += drain.destination.payload.eq(destination_of(spec, registers.job.payload, planner.task.payload))
        wiring.connect(m, core.d, drain.sums)
        wiring.connect(m, feeders["d"].o, drain.positions)
        wiring.connect(m, drain.requests, writer.i)
        connect_channels(m, self.m_axi, writer.bus)
        m.d.comb += writer.failed.eq(registers.failed.bit_select(queue_slot(registers.oldest_id), 1))

        for address, own_bits in ((self.m_axi.araddr, reader.bus.araddr), (self.m_axi.awaddr, writer.bus.awaddr)):
            m.d.comb += address.eq(Cat(own_bits, registers.address_high))

        # Back to software.
        m.d.comb += registers.planner_fault.eq(planner.fault)
        m.d.comb += registers.read_fault.eq(reader.fault)
        m.d.comb += registers.write_fault.job_id.eq(registers.oldest_id)
        m.d.comb += registers.write_fault.code.eq(writer.error)
        m.d.comb += registers.finish.eq(planner.finish | writer.finish)
        m.d.comb += self.irq.eq(registers.irq)
        if spec.counters:
            self._add_counters(m, registers, feeders, drain, writer)
        return m

    def _feed_factor(self, m: Module, side: str, elements: Feeder, scales: Feeder | None) -> None:
        """Pack a vector of elements, and any of scales, into one operand for each PE: its lanes, then its scales."""
        pe = self.spec.pe
        port = getattr(self.core, side)
        sources = [elements] if scales is None else [elements, scales]
        m.d.comb += port.valid.eq(Cat(source.o.valid for source in sources).all())
        for source in sources:
            m.d.comb += source.o.ready.eq(transfers(port))

        operand_bits = pe.operand_bits(side)
        vectors = {}
        for number, mode in enumerate(pe.modes):
            operands = []
            for place in range(len(port.payload) // operand_bits):
                fields = _elements(elements, place * mode.lanes, mode.lanes, getattr(mode, side).bits)
                if scales and mode.scale:
                    fields += _elements(scales, place * mode.scales, mode.scales, mode.scale.bits)
                operands.append(resized(Cat(fields), operand_bits))
            vectors[number] = Cat(operands)
        m.d.comb += port.payload.eq(select(elements.o.payload.tag.mode, vectors))

    def _start_core_jobs(self, m: Module, feeder: Feeder, drain: Drain) -> None:
        """Each block of C starts a job of the core, which its tag describes."""
        tag = feeder.start.payload
        # The queue has only the bits that a block's sizes need, so synthesis can also drop the core's higher ones.
        layout = data.StructLayout({field: tag[field].shape() for field, _ in job_layout(self.spec.core)})
        m.submodules.core_jobs = jobs = Queue(layout, 2)
        job = buffered(m, "core_job_skid", jobs.o)
        m.d.comb += self.core.job.valid.eq(job.valid)
        m.d.comb += job.ready.eq(self.core.job.ready)
        for field, _ in layout:
            m.d.comb += jobs.i.payload[field].eq(tag[field])
            m.d.comb += self.core.job.payload[field].eq(job.payload[field])

        may_start: Value | int = 1
        if isinstance(self.spec.core, OutputStationarySpec):
            # This core loads a job's C in the same steps in which it finishes the job before, and stalls without it.
            # If that C is the earlier job's D, a start that comes too soon would deadlock. So wait for D's first
            # vector: the rest then leaves at least as fast as C is needed. Once the feeder has sent all of the earlier
            # block, whatever is in the FIFO is the right job's.
            partial_sums_arrive = ~feeder.sending & drain.partial.valid
            may_start = ~tag.from_partial | partial_sums_arrive
        m.d.comb += jobs.i.valid.eq(feeder.start.valid & may_start)
        m.d.comb += feeder.start.ready.eq(jobs.i.ready & may_start)

    def _feed_sums(self, m: Module, feeder: Feeder, drain: Drain) -> None:
        """The core's C is the scratchpad's vector, or zero, or the partial sums of the task before."""
        spec, port = self.spec, self.core.c
        tag = feeder.o.payload.tag
        stored = Cat(_elements(feeder, 0, spec.core.cols, spec.pe.sum_bits))
        m.d.comb += port.payload.eq(Mux(tag.from_memory, stored, 0))
        m.d.comb += port.valid.eq(feeder.o.valid)
        m.d.comb += feeder.o.ready.eq(transfers(port))
        if isinstance(spec.core, OutputStationarySpec):
            with m.If(tag.from_partial):
                m.d.comb += port.payload.eq(drain.partial.payload)
                m.d.comb += port.valid.eq(feeder.o.valid & drain.partial.valid)
                m.d.comb += drain.partial.ready.eq(transfers(port))

    def _add_counters(
        self, m: Module, registers: Registers, feeders: dict[str, Feeder], drain: Drain, writer: Writer
    ) -> None:
        core, bus = self.core, self.m_axi
        m.submodules.counters = counters = Counters(self.spec.bus_bytes)

        sums_lack_room = core.d.valid & drain.full
        only_writes_are_left = writer.busy & feeders["d"].empty
        lacks_factor = Cat(feeder.starved for name, feeder in feeders.items() if name not in ("c", "d")).any()
        lacks_c = feeders["c"].starved & ~core.d.valid  # While sums leave, the core is draining and not yet waiting.
        lacks_multipliers = core.d.valid & ~feeders["d"].o.valid  # Only a finished sum has to wait for those.

        m.d.comb += counters.busy.eq(registers.busy)
        m.d.comb += counters.takes_a.eq(transfers(core.a))
        m.d.comb += counters.takes_b.eq(transfers(core.b))
        m.d.comb += counters.output_stalls.eq(sums_lack_room | only_writes_are_left)
        m.d.comb += counters.input_stalls.eq(lacks_factor | lacks_c | lacks_multipliers)
        m.d.comb += counters.reads_beat.eq(bus.rvalid & bus.rready)
        m.d.comb += counters.writes_beat.eq(bus.wvalid & bus.wready)
        m.d.comb += counters.clear.eq(registers.clear)
        m.d.comb += registers.counters.eq(counters.counts)


def _elements(feeder: Feeder, first: int, count: int, bits: int) -> list[Value]:
    """The low bits of some elements of the feeder's vector."""
    assert feeder.scratchpad is not None
    room = feeder.scratchpad.element_bits
    return [feeder.o.payload.vector.word_select(at, room)[:bits] for at in range(first, first + count)]
