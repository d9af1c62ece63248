"""The simulated memory behind an accelerator."""

import math
from dataclasses import dataclass, field
from numbers import Real

from .axi import PAGE_BYTES
from .errors import MacgridError, warn, whole_number

_WIDEST_BUS_BITS = 1024  # AXI's limit.
MAX_CHANNELS = 256
INTERLEAVE_BYTES = PAGE_BYTES
"""Each channel in turn holds this many bytes, so that no burst needs two."""


@dataclass(frozen=True)
class Memory:
    """`bandwidth` is in bytes a cycle, reads and writes together; None leaves the bus as the only limit.

    `latency` is the cycles from a read's address to its first data, and from a write's last data to its response.
    The `channels` share the bandwidth evenly.
    """

    bandwidth: float | None = None
    latency: int = 20
    channels: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        given: object = self.bandwidth
        if given is not None and (
            isinstance(given, bool) or not isinstance(given, Real) or not 0.01 <= float(given) <= 1e6
        ):
            raise MacgridError(f"bandwidth must be from 0.01 to 1,000,000 bytes a cycle, not {given!r}")
        fields = vars(self)
        fields["latency"] = whole_number("latency", self.latency, 0, 100_000)
        fields["channels"] = whole_number("channels", self.channels, 1, MAX_CHANNELS)


@dataclass(frozen=True)
class MemoryOnBus(Memory):
    """A memory as an accelerator sees it: each channel has a bus that reads `bus_bytes` a cycle, and writes as many."""

    bus_bytes: int = field(kw_only=True)

    @property
    def all_buses(self) -> int:
        return self.channels * self.bus_bytes

    @property
    def each_way(self) -> float:
        """The most bytes a cycle that can be read, or written."""
        return min(self.bandwidth or math.inf, self.all_buses)

    @property
    def both_ways(self) -> float:
        """The most bytes a cycle that reads and writes can move together."""
        return min(self.bandwidth or math.inf, 2 * self.all_buses)

    @property
    def in_effect(self) -> str:
        if self.both_ways == 2 * self.all_buses:
            return f"{self.all_buses} bytes a cycle each way"
        if self.both_ways > self.all_buses:
            return f"{float(self.both_ways):g} bytes a cycle, at most {self.all_buses} each way"
        return f"{float(self.both_ways):g} bytes a cycle"

    @property
    def warning(self) -> str | None:
        """Most jobs mainly read, so whatever exceeds one direction of the bus is largely lost."""
        if self.bandwidth is None or self.bandwidth <= self.all_buses:
            return None
        bus_bits = 8 * self.bus_bytes
        remedy = "--bus-bits widens it, at a cost if a beat then exceeds a row of a tile"
        if bus_bits == _WIDEST_BUS_BITS:
            remedy = "no bus is wider"
        return (
            f"the bandwidth is {float(self.bandwidth):,.10g} bytes a cycle, but a {bus_bits}-bit bus moves only "
            f"{self.bus_bytes} bytes a cycle each way; {remedy}"
        )


def on_bus(memory: Memory, bus_bytes: int) -> MemoryOnBus:
    """Warns if the bus cannot carry the bandwidth. The result passes silently, so a study of many jobs warns once."""
    connected = MemoryOnBus(memory.bandwidth, memory.latency, channels=memory.channels, bus_bytes=bus_bytes)
    if connected.warning and connected != memory:
        warn(connected.warning)
    return connected
