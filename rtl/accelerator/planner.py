"""Checks each job, and cuts it into tasks that fit the scratchpads."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.design import DIMENSION_BITS, Design
from macgrid.spec.epilogue import CONVERSIONS
from macgrid.spec.registers import REGISTERS, Addend, Convert, Error

from ..names import signals
from ..pe.inputs import by_mode
from .layouts import descriptor_layout, fault_layout, result_size, sum_size, task_layout, ticket_bits


class Planner(wiring.Component):
    """Walks a job's blocks of M, of N and of K, outermost first. The job stays on offer until its last task is taken.

    A job's first task follows it by 4 cycles, and each other task the one before by 2. A job that has failed on the
    bus ends with the next block that it starts.

    Members
    -------
    job : In(stream of descriptors); task : Out(stream of `task_layout`); ticket : Out. The job's.
    oldest, failed : In. As `Registers` has them.
    fault, finish : Out. For a bad descriptor, once the jobs before it have finished.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        members = {"job": In(stream.Signature(descriptor_layout())), "task": Out(stream.Signature(task_layout(design)))}
        members |= {"ticket": Out(ticket_bits(design)), "oldest": In(ticket_bits(design)), "failed": In(design.queue)}
        super().__init__(members | {"fault": Out(fault_layout(design)), "finish": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        job, task = self.job.payload, self.task.payload
        left = dict(zip("mnk", signals(DIMENSION_BITS, "m_left n_left k_left"), strict=True))
        square, wide, tall = self.design.blocks
        is_wide = Signal()
        block = {"m": Mux(task.tall, tall.m, square.m), "n": Mux(is_wide, wide.n, square.n), "k": square.k}
        last = dict(zip("mn", signals(1, "last_m last_n"), strict=True)) | {"k": task.last_k}
        error = Signal(4)
        m.d.comb += self.fault.ticket.eq(self.ticket)
        m.d.sync += self.ticket.eq(self.ticket + self.job.ready)

        def restart(axis: str) -> list[object]:
            return [left[axis].eq(job[axis]), task[f"{axis}_start"].eq(0)]

        def advance(axis: str) -> list[object]:
            start = task[f"{axis}_start"]
            return [left[axis].eq(left[axis] - block[axis]), start.eq(start + block[axis])]

        with m.FSM():
            with m.State("check"), m.If(self.job.valid):
                m.d.sync += [error.eq(0), task.first_k.eq(1), *map(restart, "mnk")]
                if wide != square:
                    m.d.sync += is_wide.eq(job.m <= wide.m)
                if tall != square:
                    m.d.sync += task.tall.eq(job.n <= tall.n)
                for code, wrong in reversed(_faults(self.design, job)):
                    with m.If(wrong):
                        m.d.sync += error.eq(code)
                m.next = "admit"
            with m.State("admit"):
                alone = self.oldest == self.ticket
                with m.If(error.any() & alone):
                    m.d.comb += [self.fault.code.eq(error), self.finish.eq(1), self.job.ready.eq(1)]
                    m.next = "check"
                with m.Elif(~error.any() & (alone | ~job.flags.fence)):
                    m.next = "measure"
            with m.State("measure"):
                fits = {axis: left[axis] <= block[axis] for axis in "mnk"}
                for axis in "mnk":
                    m.d.sync += [task[axis].eq(Mux(fits[axis], left[axis], block[axis])), last[axis].eq(fits[axis])]
                with m.If(task.first_k):
                    failed = self.failed.bit_select(self.ticket[:-1], 1)
                    m.d.sync += task.last_block.eq((fits["m"] & fits["n"]) | failed)
                m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.task.valid.eq(1)
                with m.If(self.task.ready):
                    m.d.sync += task.first_k.eq(task.last_k)
                    m.next = "measure"
                    with m.If(~task.last_k):
                        m.d.sync += advance("k")
                    with m.Elif(task.last_block):
                        m.d.comb += self.job.ready.eq(1)
                        m.next = "check"
                    with m.Elif(~last["n"]):
                        m.d.sync += [restart("k"), advance("n")]
                    with m.Else():
                        m.d.sync += [restart("k"), restart("n"), advance("m")]
        return m


def _faults(design: Design, job: data.View) -> list[tuple[Error, Value]]:
    """What can be wrong with a descriptor, the most basic first."""
    flags, modes = job.flags, dict(enumerate(design.modes))
    known = sum((1 << field.width) - 1 << field.start for field in REGISTERS["flags"].fields)
    unsupported = [flags.as_value() & (~known & 0xFFFF_FFFF), flags.mode >= len(modes), flags.addend > Addend.BIAS]
    for name, source in CONVERSIONS.items():
        suits = by_mode(flags.mode, {n: Const(design.epilogue and x.output.name == source) for n, x in modes.items()})
        unsupported.append((flags.convert == Convert[name.upper()]) & ~suits)
    unsupported += [flags.clamp] * (not design.epilogue) + [flags.transpose_a | flags.transpose_b] * (
        not design.transposes
    )

    def off(value: Value, size: Value) -> Value:
        return (value[:2] & ~(Const(3) << size)[:2]).any()

    def operand_size(side: str) -> Value:
        return by_mode(flags.mode, {n: Const((getattr(x, side).stored_bits // 16), 2) for n, x in modes.items()})

    misaligned = [off(job[f"{side}_address"] | job[f"{side}_stride"], operand_size(side)) for side in "ab"]
    misaligned += [
        flags.addend.any()
        & off(job.c_address | Mux(flags.addend == Addend.MATRIX, job.c_stride, 0), sum_size(design, flags.mode)),
        off(job.d_address | job.d_stride, result_size(design, flags)),
        (flags.convert == Convert.INT8) & job.multipliers_address[:2].any(),
    ]
    return [
        (Error.SIZE, Cat(~job[axis].any() | job[axis][DIMENSION_BITS:].any() for axis in "mnk").any()),
        (Error.UNSUPPORTED, Cat(unsupported).any()),
        (Error.ALIGNMENT, Cat(misaligned).any()),
        (Error.OVERLAP, job.m[1:].any() & (job.d_stride < job.n[:DIMENSION_BITS] << result_size(design, flags))),
    ]
