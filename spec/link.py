"""The wire from one chip to the next."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from .errors import MacgridError, whole_number

_PORT_CYCLES = 16  # More than the two ports add to a credit's round trip.
_LEAST_WINDOW = 16
_ROUND_TRIPS_TO_DEATH = 64
_LEAST_TIMEOUT = 1 << 14


@dataclass(frozen=True)
class Link:
    """`bandwidth` is the bytes of data a cycle, which a chip's cores share evenly. `latency` is in cycles, one way.

    `error_rate` is the chance that a bit flips on the way, either way, and `seed` picks which do. `cut` is the number
    of a chip whose link to the next carries nothing from the bench's cycle `cut_at` on.
    """

    bandwidth: float = 16
    latency: int = 200
    _: KW_ONLY
    error_rate: float = 0.0
    seed: int = 0
    cut: int | None = None
    cut_at: int = 0

    def __post_init__(self) -> None:
        if not _is_between(self.bandwidth, 0.01, 1e6):
            raise MacgridError(
                f"a link's bandwidth must be from 0.01 to 1,000,000 bytes a cycle, not {self.bandwidth!r}"
            )
        if not _is_between(self.error_rate, 0, 1):
            raise MacgridError(f"a link's error_rate must be from 0 to 1, not {self.error_rate!r}")
        fields = vars(self)
        fields["latency"] = whole_number("a link's latency", self.latency, 1, 100_000)
        fields["seed"] = whole_number("a link's seed", self.seed, 0, 2**64 - 1)
        fields["cut_at"] = whole_number("a link's cut_at", self.cut_at, 0, 1 << 62)
        if self.cut is not None:
            fields["cut"] = whole_number("a link's cut, which is a chip's number,", self.cut, 0, 1 << 16)

    def flit_cycles(self, flit_bytes: int, cores: int) -> float:
        """For how long a flit takes up one core's wire."""
        return max(1.0, flit_bytes * cores / float(self.bandwidth))

    def window(self, flit_bytes: int, cores: int) -> int:
        """The flits that a port's buffers hold, so that credits return before they run out."""
        under_way = self._round_trip / self.flit_cycles(flit_bytes, cores)
        return _power_of_two_from(max(under_way + 3, _LEAST_WINDOW))  # Three wait for the wire, or are on it.

    def timeout(self, flit_bytes: int, cores: int) -> int:
        """The cycles for which a port waits in vain before it calls the link dead."""
        attempt = self._round_trip + 3 * self.flit_cycles(flit_bytes, cores)
        return _power_of_two_from(max(_ROUND_TRIPS_TO_DEATH * attempt, _LEAST_TIMEOUT))

    @property
    def _round_trip(self) -> int:
        return 2 * self.latency + _PORT_CYCLES


def _is_between(value: object, least: float, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) <= most


def _power_of_two_from(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()
