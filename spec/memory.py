"""The simulated memory behind an accelerator or a chip."""

import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from .axi import PAGE_BYTES
from .dram import DRAMS, LINE_BYTES, Dram
from .errors import one_of, real_number, warn, whole_number

_WIDEST_BUS_BITS = 1024  # AXI's limit.
MAX_CHANNELS = 256
INTERLEAVE_BYTES = PAGE_BYTES
"""Each channel in turn holds this many bytes, so that no burst needs two."""
ACCELERATOR_MHZ = 1000
"""A design has no clock, and a DRAM's timings need one."""


@dataclass(frozen=True)
class Memory:
    """`bandwidth` is in bytes a cycle, reads and writes together; None leaves the bus as the only limit.

    `latency` is the cycles from a read's address to its first data, and from a write's last data to its response.
    The `channels` share the bandwidth evenly.

    With a `kind`, which is a name in `DRAMS` or a `Dram`, each channel is such a DRAM. Then `bandwidth` is a further
    limit, and `latency` comes on top of the DRAM's own.
    """

    bandwidth: float | None = None
    latency: int = 20
    _: KW_ONLY
    kind: str | Dram | None = None
    channels: int = 1

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            real_number("bandwidth", self.bandwidth, 0.01, 1e6, " bytes a cycle")
        checked = vars(self)
        checked["latency"] = whole_number("latency", self.latency, 0, 100_000)
        checked["channels"] = whole_number("channels", self.channels, 1, MAX_CHANNELS)
        if not isinstance(self.kind, Dram | None):
            checked["kind"] = one_of("kind of memory", self.kind, DRAMS)

    @property
    def dram(self) -> Dram | None:
        """The timings of its kind."""
        return DRAMS[self.kind] if isinstance(self.kind, str) else self.kind

    @property
    def parts(self) -> str:
        channels = "1 channel" if self.channels == 1 else f"{self.channels} channels"
        return f"{channels} of {self.dram}" if self.dram else channels

    def peak(self, clock_mhz: float = ACCELERATOR_MHZ) -> float:
        """The most bytes that all channels together move in a cycle of this clock, whatever the bus."""
        if self.dram is None:
            return self.bandwidth or math.inf
        one_channel = min(self.dram.peak(clock_mhz), LINE_BYTES)  # The controller takes a line a cycle.
        return min(self.bandwidth or math.inf, self.channels * one_channel)


@dataclass(frozen=True, kw_only=True)
class MemoryOnBus(Memory):
    """A memory as its `masters` see it. Each has a bus that reads `bus_bytes` a cycle and writes as many, and so has
    each channel. Rates are those of all together.
    """

    bus_bytes: int
    masters: int = 1
    clock_mhz: float = ACCELERATOR_MHZ

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dram:
            self.dram.check_clock(self.clock_mhz)

    @property
    def all_buses(self) -> int:
        return min(self.masters, self.channels) * self.bus_bytes

    @property
    def each_way(self) -> float:
        """The most bytes a cycle that can be read, or written."""
        return min(self.peak(self.clock_mhz), self.all_buses)

    @property
    def both_ways(self) -> float:
        """The most bytes a cycle that reads and writes can move together."""
        return min(self.peak(self.clock_mhz), 2 * self.all_buses)

    @property
    def in_effect(self) -> str:
        rate = f"{float(self.both_ways):g} bytes a cycle"
        if self.both_ways == 2 * self.all_buses:
            rate = f"{self.all_buses} bytes a cycle each way"
        elif self.both_ways > self.all_buses:
            rate += f", at most {self.all_buses} each way"
        if self.dram:
            rate += f" at {self.clock_mhz:,g} MHz"
        return f"{rate}, from {self.parts}" if self.dram or self.channels > 1 else rate

    @property
    def warning(self) -> str | None:
        """Most jobs mainly read, so whatever exceeds one direction of the bus is largely lost."""
        if self.bandwidth is None or self.peak(self.clock_mhz) <= self.all_buses:
            return None
        bus_bits = 8 * self.bus_bytes
        remedy = "--bus-bits widens it, at a cost if a beat then exceeds a row of a tile"
        if bus_bits == _WIDEST_BUS_BITS:
            remedy = "no bus is wider"
        return (
            f"the bandwidth is {float(self.bandwidth):,.10g} bytes a cycle, but a {bus_bits}-bit bus moves only "
            f"{self.bus_bytes} bytes a cycle each way; {remedy}"
        )


def on_bus(memory: Memory, bus_bytes: int, *, masters: int = 1, clock_mhz: float | None = None) -> MemoryOnBus:
    """Warns if the bus cannot carry the bandwidth. The result passes silently, so a study of many jobs warns once.

    Without a clock, a memory that is on a bus already keeps its own.
    """
    own: dict[str, Any] = {field.name: getattr(memory, field.name) for field in fields(memory)}
    own |= {"bus_bytes": bus_bytes, "masters": masters} | ({} if clock_mhz is None else {"clock_mhz": clock_mhz})
    connected = MemoryOnBus(**own)
    if connected.warning and connected != memory:
        warn(connected.warning)
    return connected
