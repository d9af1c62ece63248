"""The latencies and capacities that the timing model needs, put together from those of the RTL and the bench."""

from macgrid.rtl.accelerator import addresses, feeder, fetcher, planner, reader, registers, writer
from macgrid.rtl.accelerator.drain import drain_latency, output_fifo_depth
from macgrid.rtl.fifo import SKID_DEPTH, SKID_LATENCY
from macgrid.rtl.results import CREDIT_LATENCY
from macgrid.sim.bench import memory
from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.registers import DESCRIPTOR

REGISTER_LATENCY = 1
"""A flag that is set in one cycle has its effect in the next."""

_SETUP_WRITES = ("interrupt", *(register.name for register in DESCRIPTOR), "control")
RESET_TO_START = registers.WRITE_CYCLES * len(_SETUP_WRITES)
"""The cycles before a job's start, in which its registers are written."""
FIRST_TASK = registers.START_LATENCY + planner.FIRST_TASK_LATENCY
"""When the fetcher gets the job's first task."""
FIRST_A_RESERVED = FIRST_TASK + fetcher.CYCLES_TO_SKIP + REGISTER_LATENCY
"""When A's first buffer is reserved, if C needs nothing from memory. From then on, the core counts as waiting."""

ADDRESS_LATENCY = addresses.BURST_LATENCY
"""From a request until its address is on the bus."""
RESERVE_TO_READ = fetcher.CYCLES_TO_FETCH
"""From reserving a buffer until its reads start to flow, apart from the memory's latency.

The first row is requested 1 cycle sooner than this, and its address takes 2. A flow starts 1 before its first beat.
"""
WRITER_TO_MEMORY = writer.LATENCY + memory.WRITE_DATA_WAIT
"""From the writer's taking a request until the memory takes its first beat."""

CORE_JOB_LATENCY = FIFO_LATENCY + SKID_LATENCY + REGISTER_LATENCY
"""From the start of a block of C until the core begins its job: a queue, a skid buffer, and the core's own register."""

READ_WINDOW = reader.ROWS_IN_FLIGHT + SKID_DEPTH
"""The most rows that wait for their data: in the reader's queue, and in the skid buffer behind it."""
LAST_VECTORS = feeder.READ_AHEAD + 1
"""A feeder reads a block's last vector when the core takes the first of this many last ones."""


def core_to_writer(spec: AcceleratorSpec) -> int:
    """From the transfer that sets off a vector of D until the writer can take it."""
    return spec.core.latency + drain_latency(spec)


def room_behind_core(spec: AcceleratorSpec) -> int:
    """The vectors of D that fit the output FIFO, the skid buffer behind it, and the writer's register."""
    writer_register = 1
    return output_fifo_depth(spec) + SKID_DEPTH + writer_register


def room_in_core(spec: AcceleratorSpec) -> int:
    """The vectors of D that fit the core's own FIFO, which has one for each cycle until a credit is back."""
    return spec.core.latency + CREDIT_LATENCY
