"""The wire from one chip to the next, and how such wires join many chips."""

import math
from dataclasses import KW_ONLY, dataclass

from .errors import MacgridError, one_of, real_number, whole_number

TOPOLOGIES = RING, TORUS, SWITCH = "ring", "torus", "switch"
_PORT_CYCLES = 16  # More than the two ports add to a credit's round trip.
_LEAST_WINDOW = 16
_ROUND_TRIPS_TO_DEATH = 64
_LEAST_TIMEOUT = 1 << 14


@dataclass(frozen=True)
class Link:
    """`bandwidth` is the bytes of data a cycle, which a chip's cores share evenly. `latency` is in cycles, one way.

    `error_rate` is the chance that a bit flips on the way, either way, and `seed` picks which do. `cut` is the number
    of a chip whose link to the next carries nothing from the bench's cycle `cut_at` on.

    The RTL joins chips in a ring. An estimate may also have a `topology` of "switch", or of "torus" with two such links
    in each of its `dimensions`. If those join only the chips of one `server`, each has a link `between_servers` too.
    """

    bandwidth: float = 16
    latency: int = 200
    _: KW_ONLY
    error_rate: float = 0.0
    seed: int = 0
    cut: int | None = None
    cut_at: int = 0
    topology: str = RING
    dimensions: int = 3
    server: int | None = None
    between_servers: "Link | None" = None

    def __post_init__(self) -> None:
        real_number("a link's bandwidth", self.bandwidth, 0.01, 1e6, " bytes a cycle")
        real_number("a link's error_rate", self.error_rate, 0, 1)
        fields = vars(self)
        fields["latency"] = whole_number("a link's latency, in cycles,", self.latency, 1, 100_000)
        fields["seed"] = whole_number("a link's seed", self.seed, 0, 2**64 - 1)
        fields["cut_at"] = whole_number("a link's cut_at", self.cut_at, 0, 1 << 62)
        if self.cut is not None:
            fields["cut"] = whole_number("a link's cut, which is a chip's number,", self.cut, 0, 1 << 16)
        fields["topology"] = one_of("topology", self.topology, TOPOLOGIES)
        fields["dimensions"] = whole_number("a torus's dimensions", self.dimensions, 1, 6)
        if not isinstance(self.between_servers, Link | None):
            raise MacgridError(f"between_servers must be a macgrid.Link or None, not {self.between_servers!r}")
        if (self.server is None) != (self.between_servers is None):
            raise MacgridError("give a link both server, which is the chips in one, and between_servers, or neither")
        if self.server is not None:
            fields["server"] = whole_number("the chips in a server", self.server, 1, 1 << 20)

    @property
    def is_one_ring(self) -> bool:
        return self.topology == RING and self.server is None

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


def _power_of_two_from(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()
