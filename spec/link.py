"""The wire from one chip to the next."""

from dataclasses import dataclass
from numbers import Real

from .errors import MacgridError, whole_number


@dataclass(frozen=True)
class Link:
    """`bandwidth` is the bytes of data a cycle, which a chip's cores share evenly. `latency` is in cycles, one way."""

    bandwidth: float = 16
    latency: int = 200

    def __post_init__(self) -> None:
        given: object = self.bandwidth
        if isinstance(given, bool) or not isinstance(given, Real) or not 0.01 <= float(given) <= 1e6:
            raise MacgridError(f"a link's bandwidth must be from 0.01 to 1,000,000 bytes a cycle, not {given!r}")
        vars(self).update(latency=whole_number("a link's latency", self.latency, 1, 100_000))
