"""Checks each job, and cuts it into tasks that fit the scratchpads."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arrays import DIMENSION_BITS

from ..logic import at_most
from .addresses import times
from .checks import descriptor_errors
from .layouts import ERROR_BITS, descriptor_layout, fault_layout, job_id_bits, queue_slot, task_layout

FIRST_TASK_LATENCY = 3
"""From a job's being on offer until its first task is: the states "check", "admit" and "measure"."""
NEXT_TASK_LATENCY = 1
"""The cycles without a task between two of a job: the state "measure"."""


class Planner(wiring.Component):
    """Loops over a job's blocks of M, its blocks of N and its slices of K, outermost first, and offers each as a task.

    The job stays at its input until its last task is taken, so whoever takes tasks can read the descriptor too.
    Latency is `FIRST_TASK_LATENCY` cycles, and throughput one task every 2 cycles.

    States
    ------
    check : Wait for a job. Note any error in its descriptor, and set the three loops to their starts.
    admit : End a bad job, once those before it have finished. Let a good one go on; with a fence, it waits likewise.
    measure : Work out the next task's sizes, and which loops end with it.
    offer : Wait until the task is taken. Then step the loops, or after the last task, take the job.

    A job that has failed on the bus is not stopped at once: the next block that it starts becomes its last. So every
    block is whole, and nothing is left half done in the core.

    Members
    -------
    job : In(stream of `descriptor_layout`)
    task : Out(stream of `task_layout`)
    job_id : Out. The ID of the job at the input.
    oldest_id, failed : In. As `Registers` has them.
    fault, finish : Out. Report a bad descriptor, and end its job.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "job": In(stream.Signature(descriptor_layout())),
                "task": Out(stream.Signature(task_layout(spec))),
                "job_id": Out(job_id_bits(spec)),
                "oldest_id": In(job_id_bits(spec)),
                "failed": In(spec.queue),
                "fault": Out(fault_layout(spec)),
                "finish": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        job = self.job.payload
        task = self.task.payload
        square, wide, tall = self.spec.blocks

        error = Signal(ERROR_BITS)
        is_wide = Signal()  # The job has so few rows that it takes the wide block.
        last_n = Signal()  # The task's block is the last of its row of blocks.
        # The most that one task takes along each axis.
        step = {"m": Mux(task.tall, tall.m, square.m), "n": Mux(is_wide, wide.n, square.n), "k": square.k}

        restart = Signal(data.StructLayout(dict.fromkeys("mnk", 1)))
        advance = Signal.like(restart, name="advance")
        left = {}  # From the task's start on.
        for axis in "mnk":
            start = task[f"{axis}_start"]
            left[axis] = (job[axis] - start)[:DIMENSION_BITS]
            with m.If(restart[axis]):
                m.d.sync += start.eq(0)
            with m.Elif(advance[axis]):
                m.d.sync += start.eq(start + step[axis])

        d_block_stride = Signal.like(task.d_row_address, name="d_block_stride", reset_less=True)
        m.d.sync += d_block_stride.eq(Mux(task.tall, times(job.d_stride, tall.m), times(job.d_stride, square.m)))
        with m.If(restart.m):
            m.d.sync += task.d_row_address.eq(job.d_address)
        with m.Elif(advance.m):
            m.d.sync += task.d_row_address.eq(task.d_row_address + d_block_stride)

        m.d.comb += self.fault.job_id.eq(self.job_id)
        with m.If(self.job.ready):
            m.d.sync += self.job_id.eq(self.job_id + 1)

        with m.FSM():
            with m.State("check"), m.If(self.job.valid):
                m.d.sync += error.eq(0)
                for code, applies in reversed(descriptor_errors(self.spec, job).items()):  # The last assignment wins.
                    with m.If(applies):
                        m.d.sync += error.eq(code)
                for axis in "mnk":
                    m.d.comb += restart[axis].eq(1)
                m.d.sync += task.first_k.eq(1)
                if wide != square:
                    m.d.sync += is_wide.eq(job.m <= wide.m)
                if tall != square:
                    m.d.sync += task.tall.eq(job.n <= tall.n)
                m.next = "admit"

            with m.State("admit"):
                is_bad = error.any()
                earlier_jobs_finished = self.oldest_id == self.job_id
                with m.If(is_bad & earlier_jobs_finished):
                    m.d.comb += self.fault.code.eq(error)
                    m.d.comb += self.finish.eq(1)
                    m.d.comb += self.job.ready.eq(1)
                    m.next = "check"
                with m.Elif(~is_bad & (earlier_jobs_finished | ~job.flags.fence)):
                    m.next = "measure"

            with m.State("measure"):
                ends = {axis: at_most(left[axis], step[axis]) for axis in "mnk"}
                for axis in "mnk":
                    m.d.sync += task[axis].eq(Mux(ends[axis], left[axis], step[axis]))
                m.d.sync += last_n.eq(ends["n"])
                m.d.sync += task.last_k.eq(ends["k"])
                with m.If(task.first_k):
                    has_failed = self.failed.bit_select(queue_slot(self.job_id), 1)
                    m.d.sync += task.last_block.eq((ends["m"] & ends["n"]) | has_failed)
                m.next = "offer"

            with m.State("offer"):
                m.d.comb += self.task.valid.eq(1)
                with m.If(self.task.ready):
                    m.d.sync += task.first_k.eq(task.last_k)
                    m.next = "measure"
                    with m.If(~task.last_k):
                        m.d.comb += advance.k.eq(1)
                    with m.Elif(task.last_block):
                        m.d.comb += self.job.ready.eq(1)
                        m.next = "check"
                    with m.Elif(~last_n):
                        m.d.comb += restart.k.eq(1)
                        m.d.comb += advance.n.eq(1)
                    with m.Else():
                        m.d.comb += restart.k.eq(1)
                        m.d.comb += restart.n.eq(1)
                        m.d.comb += advance.m.eq(1)
        return m
