"""What may differ between the AXI masters of two SoCs, apart from the width of their data."""

from dataclasses import dataclass
from typing import Any

from .errors import power_of_two, whole_number

LEAST_ADDRESS_BITS, MOST_ADDRESS_BITS = 16, 64
LONGEST_BURST = 256
NORMAL_MEMORY = 0b0011  # AxCACHE: bufferable and modifiable, so that an interconnect may change its width.
PAGE_BYTES = 4096  # No burst may cross a multiple of this.

OPTIONS = ("address_bits", "longest_burst", "axcache", "axprot")
"""The fields of `Axi`, which a `Design` and a `Chip` have under the same names."""


@dataclass(frozen=True)
class Axi:
    address_bits: int
    longest_burst: int = LONGEST_BURST
    axcache: int = NORMAL_MEMORY
    axprot: int = 0

    @classmethod
    def of(cls, owner: Any) -> "Axi":
        """From a user's options."""
        return cls(
            whole_number("address_bits", owner.address_bits, LEAST_ADDRESS_BITS, MOST_ADDRESS_BITS),
            power_of_two("longest_burst", owner.longest_burst, 2, LONGEST_BURST),
            whole_number("axcache", owner.axcache, 0, 15),
            whole_number("axprot", owner.axprot, 0, 7),
        )

    def burst_beats(self, bus_bytes: int) -> int:
        """A burst ends at every multiple of this many beats, so that none crosses a page or is too long."""
        return min(self.longest_burst, PAGE_BYTES // bus_bytes)
