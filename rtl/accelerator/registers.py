"""The register file, the job queue, and the results of finished jobs."""

from amaranth.hdl import Array, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.registers import COUNTER_BITS, COUNTERS, MAP_VERSION, REGISTERS

from ..fifo import Queue
from .axi import axi_lite_signature
from .layouts import ERROR_BITS, descriptor_layout, fault_layout, job_id_bits, queue_slot, register_layout
from .register_port import counter_words, serve_reads, serve_writes

WRITE_CYCLES = 3
START_LATENCY = 3
"""From the cycle in which a job is started until it is on offer at `job`, if the queue was empty."""


class Registers(wiring.Component):
    """The map of `spec.registers`. Other addresses read as 0 and ignore writes.

    A write takes `WRITE_CYCLES` cycles and a read 2, one at a time. A job is started by software, finished by the
    hardware, and then acknowledged by software, all in order. It keeps its slot in the queue until then.

    Members
    -------
    bus : In(AXI4-Lite)
    irq : Out. A finished job waits to be acknowledged, and the interrupt is enabled.
    job : Out(stream of `descriptor_layout`). The jobs that were started. Their IDs count up from 0.
    planner_fault, read_fault, write_fault : In(`fault_layout`). The first to name a job sets that job's error.
    finish : In. The oldest unfinished job is over.
    busy : Out. There is an unfinished job.
    oldest_id : Out. The ID of the oldest one.
    failed : Out. A bit for each slot of the queue: the job there has an error.
    counters : In. The value of each of `COUNTERS`.
    clear : Out. Set the counters to 0.
    address_high : Out. The bits of the bus's addresses above those of a job, if it has any.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "bus": In(axi_lite_signature()),
                "irq": Out(1),
                "job": Out(stream.Signature(descriptor_layout())),
                "planner_fault": In(fault_layout(spec)),
                "read_fault": In(fault_layout(spec)),
                "write_fault": In(fault_layout(spec)),
                "finish": In(1),
                "busy": Out(1),
                "oldest_id": Out(job_id_bits(spec)),
                "failed": Out(spec.queue),
                "counters": In(data.StructLayout(dict.fromkeys(COUNTERS, COUNTER_BITS))),
                "clear": Out(1),
                "address_high": Out(spec.axi.address_bits - spec.address_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        descriptor = Signal(descriptor_layout())
        control = Signal(register_layout(REGISTERS["control"]))  # Each bit is high for one cycle after it is written.
        status = Signal(register_layout(REGISTERS["status"]))
        interrupt = Signal(register_layout(REGISTERS["interrupt"]))

        self._queue_jobs(m, descriptor, control.start)
        self._track_jobs(m, control, status)
        m.d.comb += self.clear.eq(control.clear)
        # `done` falls only a cycle after an acknowledge. The interrupt falls at once, lest a handler be called again.
        m.d.sync += self.irq.eq(status.done & interrupt.enable & ~control.acknowledge)

        writable = {name: Value.cast(descriptor[name]) for name, _ in descriptor_layout()}
        writable["interrupt"] = interrupt.as_value()
        if len(self.address_high):
            writable["address_high"] = self.address_high
        serve_writes(m, self.bus, REGISTERS, writable, control, refuses_start=status.full)
        serve_reads(m, self.bus, REGISTERS, writable | self._read_only(status))
        return m

    def _queue_jobs(self, m: Module, descriptor: data.View, start: Value) -> None:
        m.submodules.queue = queue = Queue(descriptor_layout(), self.spec.queue)
        m.d.comb += queue.i.payload.eq(descriptor)
        m.d.comb += queue.i.valid.eq(start)  # There is room: a start is refused while the queue is full.

        # The job on offer is in a register, because a block RAM's output comes late in the cycle.
        job = Signal(descriptor_layout(), reset_less=True)
        m.d.comb += self.job.payload.eq(job)
        m.d.comb += queue.o.ready.eq(~self.job.valid)
        m.d.sync += self.job.valid.eq(Mux(self.job.valid, ~self.job.ready, queue.o.valid))
        with m.If(~self.job.valid):
            m.d.sync += job.eq(queue.o.payload)

    def _track_jobs(self, m: Module, control: data.View, status: data.View) -> None:
        """Three IDs chase each other: the next to be started, to be finished (`oldest_id`), and to be acknowledged."""
        next_id = Signal.like(self.oldest_id, name="next_id")
        unacknowledged_id = Signal.like(self.oldest_id, name="unacknowledged_id")
        errors = Array(Signal(ERROR_BITS, name=f"error{slot}") for slot in range(self.spec.queue))

        has_finished_job = unacknowledged_id != self.oldest_id
        one_lap_ahead = unacknowledged_id ^ self.spec.queue  # The same slot, with the other value of the lap bit.
        m.d.comb += self.busy.eq(next_id != self.oldest_id)
        m.d.comb += status.busy.eq(self.busy)
        m.d.comb += status.full.eq(next_id == one_lap_ahead)
        m.d.comb += status.done.eq(has_finished_job)
        m.d.comb += status.error.eq(Mux(has_finished_job, errors[queue_slot(unacknowledged_id)], 0))

        with m.If(control.start):
            m.d.sync += next_id.eq(next_id + 1)
        with m.If(self.finish):
            m.d.sync += self.oldest_id.eq(self.oldest_id + 1)
        with m.If(control.acknowledge & status.done):
            m.d.sync += unacknowledged_id.eq(unacknowledged_id + 1)

        for slot, error in enumerate(errors):
            m.d.comb += self.failed[slot].eq(error.any())
            for fault in (self.planner_fault, self.read_fault, self.write_fault):
                names_this_job = (queue_slot(fault.job_id) == slot) & fault.code.any()
                with m.If(names_this_job & ~error.any()):
                    m.d.sync += error.eq(fault.code)
            with m.If(control.start & (queue_slot(next_id) == slot)):
                m.d.sync += error.eq(0)

    def _read_only(self, status: data.View) -> dict[str, Value]:
        spec = self.spec
        major, minor = MAP_VERSION
        features = REGISTERS["features"].encode(
            transposes=spec.transposes,
            epilogue=spec.epilogue,
            counters=spec.counters,
            modes=len(spec.pe.modes),
            queue=spec.queue,
        )
        words = {
            "version": Const(REGISTERS["version"].encode(major=major, minor=minor), 32),
            "features": Const(features, 32),
            "array": Const(REGISTERS["array"].encode(rows=spec.core.rows, cols=spec.core.cols), 32),
            "status": status.as_value(),
        }
        return words | counter_words(self.counters)
