"""Streams of addresses on a DRAM."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from macgrid.golden.codes import Array
from macgrid.sim.bench.dram_settings import LINE_BITS
from macgrid.sim.replay import replay_lines
from macgrid.spec.dram import DRAMS, LINE_BYTES
from macgrid.spec.errors import MacgridError
from macgrid.spec.memory import INTERLEAVE_BYTES, Memory

_ADDRESSES = LINE_BYTES << LINE_BITS


@dataclass(frozen=True)
class Replay:
    """What a stream of requests took, counted by the simulation."""

    kind: str
    """The DRAM's, in words. It says so if the timings are not validated."""
    share: float
    """Of the peak bandwidth of all channels together."""
    cycles: int
    """From the first request to the last answer."""
    nanoseconds: float
    row_hits: int
    row_misses: int
    """The commands that were the first to use a row after it was opened."""
    channel_shares: tuple[float, ...]
    """Each channel's share of the requests."""


def replay(
    addresses: ArrayLike,
    writes: ArrayLike = False,
    *,
    memory: Memory,
    clock_mhz: float | None = None,
    backend: str = "jit",
) -> Replay:
    """Simulate requests for the 64-byte lines that hold these byte addresses. `writes` says which of them are writes.

    Each channel's controller is offered its own requests in order, one in each cycle of `clock_mhz`, or of the DRAM's
    own clock. No bus lies in between, so the memory's `bandwidth` and `latency` play no part.
    """
    if not isinstance(memory, Memory):
        raise MacgridError(f"memory must be a macgrid.Memory, not {memory!r}")
    dram = memory.dram
    if dram is None:
        raise MacgridError(f"a memory without a kind treats all addresses alike; give it one of {', '.join(DRAMS)}")
    given: object = dram.clock_mhz if clock_mhz is None else clock_mhz
    if isinstance(given, bool) or not isinstance(given, Real):
        raise MacgridError(f"clock_mhz must be a number, not {given!r}")
    clock = float(given)
    dram.check_clock(clock)
    addresses = _checked_addresses(addresses)
    writes = _checked_writes(writes, len(addresses))

    blocks, offsets = np.divmod(addresses, INTERLEAVE_BYTES)
    blocks_in_channel, channels = np.divmod(blocks, memory.channels)
    lines = (blocks_in_channel * INTERLEAVE_BYTES + offsets) // LINE_BYTES
    counts = np.bincount(channels, minlength=memory.channels)
    runs = [
        replay_lines(lines[channels == number], writes[channels == number], dram, clock, backend)
        for number in np.flatnonzero(counts)
    ]
    cycles = max(run.cycles for run in runs)
    return Replay(
        kind=str(dram),
        share=len(lines) * LINE_BYTES / (cycles * memory.channels * dram.peak(clock)),
        cycles=cycles,
        nanoseconds=1000 * cycles / clock,
        row_hits=sum(run.row_hits for run in runs),
        row_misses=sum(run.row_misses for run in runs),
        channel_shares=tuple((counts / len(lines)).tolist()),
    )


def _as_array(what: str, values: ArrayLike) -> Array:
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise MacgridError(f"{what} must be a list or an array of numbers: {error}") from error


def _checked_addresses(given: ArrayLike) -> Array:
    addresses = _as_array("addresses", given)
    if addresses.ndim != 1 or not addresses.size:
        raise MacgridError(f"addresses must be a flat list of one or more, and their shape is {addresses.shape}")
    if addresses.dtype.kind not in "iu":
        raise MacgridError(f"addresses must be integers below {_ADDRESSES:#x}, and their type is {addresses.dtype}")
    for extreme in (int(addresses.min()), int(addresses.max())):
        if not 0 <= extreme < _ADDRESSES:
            raise MacgridError(f"addresses must be from 0 to {_ADDRESSES - 1:#x}, and one is {extreme:#x}")
    return addresses.astype(np.int64)


def _checked_writes(given: ArrayLike, count: int) -> Array:
    writes = _as_array("writes", given)
    if writes.shape not in ((), (count,)):
        raise MacgridError(
            f"there are {count:,} addresses, and the shape of writes is {writes.shape}; give one for each"
        )
    if writes.dtype.kind not in "biuf" or not np.isin(writes, (0, 1)).all():
        raise MacgridError("writes must be true or false for each address")
    return np.broadcast_to(writes.astype(bool), count)
