"""Runs a product that fits a board's memory, on either top. It only moves bits."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands
from macgrid.golden.timing import cycles
from macgrid.sim.bench.streams import Feed
from macgrid.sim.image import Image, lay_out
from macgrid.sim.tiling import tile
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import WeightStationarySpec
from macgrid.spec.errors import MacgridError
from macgrid.spec.registers import DESCRIPTOR, REGISTERS, Error

from .description import Description
from .link import Link
from .protocol import CONTROL, CORE_CONTROL, CYCLES, MEMORY, STREAMS, lanes_for

JOB_SECONDS = 60
"""A job takes milliseconds on a board. This leaves room for a simulated one."""
FORGOTTEN = "the board has forgotten its job, so it may have been reset; try again"


class Driver(ABC):
    def __init__(self, link: Link, description: Description) -> None:
        self.link, self.design, self.capacity = link, description.design, description.capacity

    @abstractmethod
    def fits(self, arithmetic: Arithmetic, m: int, n: int, k: int) -> bool:
        """Whether the board holds a product of this size, with any C and any epilogue."""

    @abstractmethod
    def settle(self) -> None:
        """See off any job that an earlier host has left behind."""

    @abstractmethod
    def run(self, operands: Operands) -> Array:
        """The words of D."""


def wait_until(over: Callable[[], object], seconds: float = JOB_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not over():
        if time.monotonic() > deadline:
            raise MacgridError(f"the board has not finished a job in {seconds:,.0f} s; load its bitstream again")


class AcceleratorDriver(Driver):
    def fits(self, arithmetic: Arithmetic, m: int, n: int, k: int) -> bool:
        scales = -(-k // arithmetic.scale_block) if arithmetic.scale_block else 0
        sums = m, n, max(8, arithmetic.output.stored_bits)
        matrices = [(m, k, arithmetic.a.stored_bits), (k, n, arithmetic.b.stored_bits), (m, scales, 8), (scales, n, 8)]
        matrices += [sums, sums, (1, 2 * n, 32)]  # C, D and the multipliers.
        return sum(rows * 4 * -(-cols * bits // 32) for rows, cols, bits in matrices) <= self.capacity

    def settle(self) -> None:
        self._write("interrupt", enable=1)
        wait_until(lambda: not self._status()["busy"])
        for _ in range(self.design.queue):
            self._write("control", acknowledge=1)

    def run(self, operands: Operands) -> Array:
        image = Image(4)
        job = lay_out(image, operands, self.design)
        memory, start, end = image.memory(), job.d.address, job.d.address + job.d.shape[0] * job.d.stride
        self.link.write(MEMORY, memory[:start].tobytes())
        self.link.write(MEMORY + end // 4, memory[end : image.size].tobytes())
        descriptor = (job.registers.get(register.name, 0) for register in DESCRIPTOR)
        self.link.write_words(CONTROL + DESCRIPTOR[0].offset // 4, *descriptor)
        self._write("control", start=1)
        wait_until(lambda: not self._status()["busy"])
        status = self._status()
        self._write("control", acknowledge=1)
        if not status["done"]:
            raise MacgridError(FORGOTTEN)
        if status["error"]:
            raise MacgridError(f"the board ended a valid job with the error {Error(status['error']).name}")
        memory[start:end] = np.frombuffer(self.link.read(MEMORY + start // 4, (end - start) // 4), np.uint8)
        return job.d.read(memory)

    def _status(self) -> dict[str, int]:
        return REGISTERS["status"].decode(self.link.read_word(CONTROL + REGISTERS["status"].offset // 4))

    def _write(self, name: str, **fields: int) -> None:
        self.link.write_words(CONTROL + REGISTERS[name].offset // 4, REGISTERS[name].encode(**fields))


class CoreDriver(Driver):
    def fits(self, arithmetic: Arithmetic, m: int, n: int, k: int) -> bool:
        design = self.design
        n_tiles, k_tiles = -(-n // design.cols), -(-k // design.array.tile_k)
        if not isinstance(design.array, WeightStationarySpec):
            return -(-m // design.rows) * n_tiles * max(k_tiles, design.rows) <= self.capacity
        m_blocks = design.array.output_blocks(m, n)[0].count + 1
        return n_tiles * k_tiles * max(m, m_blocks * design.cols) <= self.capacity

    def settle(self) -> None:
        wait_until(lambda: not self.link.read_word(CONTROL))

    def run(self, operands: Operands) -> Array:
        tiling, before = tile(operands, self.design.array), self.link.read_word(CYCLES)
        for name, bits in self.design.array.vector_bits.items():
            feed, lanes = tiling.feeds[name], lanes_for(bits)
            words = feed.words[_order(feed)].view(np.uint32)
            self.link.write(STREAMS[name], np.pad(words, ((0, 0), (0, lanes)))[:, :lanes].tobytes())
        control = dict(zip("mnk", operands.mnk, strict=True)) | {"mode": self.design.modes.index(operands.arithmetic)}
        control |= {name: len(tiling.feeds[name]) for name in STREAMS}
        self.link.write_words(CONTROL, *(control[name] for name in CORE_CONTROL))
        self.settle()
        # A board that was reset is idle too, but has not counted this job's cycles.
        overhead = (self.link.read_word(CYCLES) - before) % 2**32 - cycles(*operands.mnk, design=self.design)
        if not 0 <= overhead < 64:
            raise MacgridError(FORGOTTEN)

        d, lanes = tiling.feeds["d"], lanes_for(self.design.array.vector_bits["c"])
        words = np.frombuffer(self.link.read(STREAMS["d"], len(d) * lanes), np.uint32).reshape(-1, lanes)
        results = d.words.view(np.uint32)
        results[_order(d), :lanes] = words[:, : results.shape[1]]
        return tiling.assemble(d.words)


def _order(feed: Feed) -> Array:
    """The addresses of a core's feed, in the order in which its words move."""
    groups = zip(feed.starts, feed.counts, strict=True)
    return np.concatenate([(np.arange(count)[:, None] + starts[starts >= 0]).ravel() for starts, count in groups])
