"""How a model is shared out among the chips of a ring."""

from dataclasses import dataclass

from .chip import Chip
from .errors import MacgridError, one_of, whole_number

MOST_CHIPS = 64
KINDS = ("tensor", "pipeline", "data", "expert")


@dataclass(frozen=True)
class Parallelism:
    chips: int = 1
    kind: str = KINDS[0]

    @classmethod
    def on(cls, chip: Chip, chips: int, kind: str | None = None) -> "Parallelism":
        """From a user's options."""
        chips = whole_number("chips", chips, 1, MOST_CHIPS)
        kind = one_of("kind of parallelism", KINDS[0] if kind is None else kind, KINDS)
        if chips > 1 and chip.link is None:
            raise MacgridError("this chip has no link, and so cannot be joined to others; give it one, or use one chip")
        return cls(chips, kind) if chips > 1 else cls()


ALONE = Parallelism()
