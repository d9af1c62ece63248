"""A job's timing on channels and DRAM, from that on a plain memory with the same bandwidth and latency.

What a DRAM sustains depends on the addresses. So a sample of the job's reads, and one of its writes, are replayed.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.rtl import interconnect
from macgrid.rtl.accelerator.layouts import sum_stored_bits
from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import FIFO_LATENCY
from macgrid.spec.dram import LINE_BYTES, LONGEST_REFRESH
from macgrid.spec.memory import Memory, MemoryOnBus

from ..streams import replay
from ..workload import Cost, Layer
from .core import ceil_div
from .dma import Timing

_SAMPLE = 12_000  # Requests, which take some tens of milliseconds.
_LONE_TASKS = 8
_INTERCONNECT_LATENCY = interconnect.READ_ADDRESS_LATENCY + interconnect.RETURN_LATENCY
_MOST_ADDRESS = 1 << 32
_CONTROLLER_LATENCY = 2 * FIFO_LATENCY + 2


class _Matrix(NamedTuple):
    address: int
    stride: int
    bits: int
    is_transposed: bool


class Traffic:
    """A job's bursts, in order, as rows of [start, end]. Scales and a bias are few, and are left out."""

    def __init__(self, layer: Layer, spec: AcceleratorSpec, arithmetic: Arithmetic) -> None:
        self._spec = spec
        self._layer = layer
        self._block = spec.blocks.for_job(layer.m, layer.n)
        self.tasks = math.prod(map(ceil_div, (layer.m, layer.n, layer.k), self._block))
        self._size = 0
        a_transposed, b_transposed = (wanted and spec.transposes for wanted in layer.transposed)
        self._a = self._place(layer.m, layer.k, arithmetic.a.stored_bits, a_transposed)
        self._b = self._place(layer.k, layer.n, arithmetic.b.stored_bits, b_transposed)
        self._d = self._place(layer.m, layer.n, sum_stored_bits(arithmetic), False)

    def reads(self) -> Iterator[Array]:
        """Task by task."""
        for m, n in self._blocks():
            for k in _spans(self._layer.k, self._block.k):
                yield np.concatenate([self._rows(self._a, m, k), self._rows(self._b, k, n)])

    def writes(self) -> Iterator[Array]:
        tile = self._spec.core.cols
        for m, n in self._blocks():
            for start in n[::tile]:
                yield self._rows(self._d, m, range(start, min(start + tile, n.stop)))

    def _blocks(self) -> Iterator[tuple[range, range]]:
        return ((m, n) for m in _spans(self._layer.m, self._block.m) for n in _spans(self._layer.n, self._block.n))

    def _place(self, rows: int, cols: int, bits: int, is_transposed: bool) -> _Matrix:
        """After the matrix before it, as `sim.image` does."""
        if is_transposed:
            rows, cols = cols, rows
        beat = self._spec.bus_bytes
        matrix = _Matrix(self._size, ceil_div(cols * bits, 8 * beat) * beat, bits, is_transposed)
        self._size += rows * matrix.stride
        return matrix

    def _rows(self, matrix: _Matrix, rows: range, cols: range) -> Array:
        if matrix.is_transposed:
            rows, cols = cols, rows
        beat = self._spec.bus_bytes
        starts = (matrix.address + rows.start * matrix.stride) % _MOST_ADDRESS + np.arange(len(rows)) * matrix.stride
        ends_in_row = (cols.start * matrix.bits // (8 * beat), ceil_div(cols.stop * matrix.bits, 8 * beat))
        return np.asarray(starts[:, None] + beat * np.array(ends_in_row))


def timing_on(memory: MemoryOnBus, job: Traffic, counted: Cost, time_plain: Callable[[Memory], Timing]) -> Timing:
    """`counted` has the job's bytes and computing cycles, and `time_plain` times it on one plain channel."""
    latency = memory.latency + (_INTERCONNECT_LATENCY if memory.channels > 1 else 0)
    if memory.dram is None:
        return time_plain(_plain(memory.bandwidth, latency))

    dram, clock = memory.dram, memory.clock_mhz
    steady = Memory(kind=replace(dram, trefi=LONGEST_REFRESH), channels=memory.channels)

    def cycles_of(bursts: Array, are_writes: bool = False) -> int:
        return replay(_lines(bursts) * LINE_BYTES, are_writes, memory=steady, clock_mhz=clock).cycles

    # The bandwidth is what the DRAM sustains while it always has requests, apart from the start of each sample.
    opening = (dram.trcd + dram.cl) / dram.periods(clock)
    reads, writes = _sample(job.reads()), _sample(job.writes())
    reading = counted.bytes_read * max(1, cycles_of(reads) - opening) / _bytes(reads)
    writing = counted.bytes_written * cycles_of(writes, are_writes=True) / _bytes(writes)
    bandwidth = min(counted.bytes / (reading + writing), memory.bandwidth or math.inf)

    # But a task's reads often come alone. What they then take beyond that rate is latency.
    tasks = list(itertools.islice(job.reads(), _LONE_TASKS))
    flowing = statistics.fmean(map(_bytes, tasks)) / min(bandwidth, memory.bus_bytes)
    closing = dram.trp / dram.periods(clock) if job.tasks > 1 else 0
    own_latency = _CONTROLLER_LATENCY + closing + max(opening, statistics.fmean(map(cycles_of, tasks)) - flowing)
    timing = time_plain(_plain(bandwidth, latency + own_latency))
    cycles = timing.cycles - own_latency  # The last write's response does not wait for the DRAM.

    # A refresh stalls the job, but for the time by which the next task's reads are early.
    stall = (dram.trp + dram.trfc + dram.trcd) / dram.periods(clock)
    interval = dram.trefi / dram.ranks / dram.periods(clock)
    early = max(0, counted.computing / job.tasks - flowing - latency - own_latency)
    stalled = cycles // interval * max(0, stall - early)
    return Timing(cycles + stalled, timing.waiting_for_operands + stalled, timing.waiting_to_write)


def _plain(bandwidth: float | None, latency: float) -> Memory:
    return Memory(bandwidth and min(max(bandwidth, 0.01), 1e6), min(round(latency), 100_000))


def _spans(size: int, block: int) -> Iterator[range]:
    return (range(start, min(start + block, size)) for start in range(0, size, block))


def _bytes(bursts: Array) -> int:
    return int(np.diff(bursts).sum())


def _sample(parts: Iterable[Array]) -> Array:
    """The first bursts."""
    sample, requests = [], 0
    for part in parts:
        sample.append(part)
        requests += len(part) + _bytes(part) // LINE_BYTES
        if requests >= _SAMPLE:
            break
    return np.concatenate(sample)


def _lines(bursts: Array) -> Array:
    starts, ends = bursts.T
    firsts = starts // LINE_BYTES
    counts = (ends - 1) // LINE_BYTES + 1 - firsts
    return np.asarray(np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum()))
