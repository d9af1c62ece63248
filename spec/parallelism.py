"""How a model is shared out among chips."""

import math
import re
from dataclasses import dataclass

from .chip import Chip
from .errors import MacgridError, one_of, whole_number

MOST_CHIPS = 64
MOST_ESTIMATED_CHIPS = 1 << 20
KINDS = ("tensor", "pipeline", "data", "expert")


@dataclass(frozen=True)
class Parallelism:
    """One kind, for which the compiler makes a program for each chip."""

    chips: int = 1
    kind: str = KINDS[0]

    @classmethod
    def on(cls, chip: Chip, chips: int, kind: str | None = None) -> "Parallelism":
        """From a user's options."""
        chips = whole_number("chips", chips, 1, MOST_CHIPS)
        kind = one_of("kind of parallelism", KINDS[0] if kind is None else kind, KINDS)
        _require_link(chip, chips)
        return cls(chips, kind) if chips > 1 else cls()


ALONE = Parallelism()


@dataclass(frozen=True)
class Split:
    """Several kinds at once, for estimates. The chips are the product of the four counts.

    Neighbours share a tensor, and then come experts, data and the pipeline's stages. Chips that have other experts also
    have other sequences, for all the work that is not an expert's.
    """

    tensor: int = 1
    expert: int = 1
    data: int = 1
    pipeline: int = 1

    @classmethod
    def on(cls, chip: Chip, chips: int | None, text: str | None = None) -> "Split":
        """From "tensor", or "tensor=8+expert". A kind without a count takes the rest of the `chips`."""
        counts, rest = _counts(KINDS[0] if text is None else text)
        fixed = math.prod(counts.values())
        chips = whole_number("chips", fixed if chips is None else chips, 1, MOST_ESTIMATED_CHIPS)
        if chips % fixed or (rest is None and chips != fixed):
            fits = f"a multiple of {fixed:,}" if rest else f"{fixed:,}"
            raise MacgridError(f"the split {text} takes {fits} chips, and not {chips:,}")
        _require_link(chip, chips)
        return cls(**counts | ({rest: chips // fixed} if rest else {}))

    @property
    def chips(self) -> int:
        return self.tensor * self.expert * self.data * self.pipeline

    @property
    def kinds(self) -> dict[str, int]:
        """Those that have more than one chip."""
        return {kind: count for kind, count in vars(self).items() if count > 1}

    @property
    def is_compiled(self) -> bool:
        """Whether the compiler makes programs for it."""
        return len(self.kinds) <= 1 and self.chips <= MOST_CHIPS

    @property
    def compiled(self) -> Parallelism:
        if not self.is_compiled:
            raise MacgridError(
                f"programs run on up to {MOST_CHIPS} chips with one kind of parallelism; {self} can only be estimated, "
                "for a language model with --prompt-tokens and --backend golden"
            )
        return Parallelism(self.chips, *self.kinds)

    @property
    def name(self) -> str | None:
        """The kind, if there is only one."""
        return str(self) if len(self.kinds) > 1 else next(iter(self.kinds), None)

    @property
    def in_words(self) -> str:
        return f"split as {self}" if len(self.kinds) > 1 else f"{self.name}-parallel"

    def __str__(self) -> str:
        return "+".join(f"{kind}={count}" for kind, count in self.kinds.items())


ONE_CHIP = Split()


def _counts(text: str) -> tuple[dict[str, int], str | None]:
    """Of the kinds that have one, and the kind that has none."""
    counts: dict[str, int] = {}
    uncounted = []
    for part in re.split(r"[+,]", text):
        name, equals, count = (each.strip() for each in part.partition("="))
        kind = one_of("kind of parallelism", name, KINDS)
        if kind in counts or kind in uncounted:
            raise MacgridError(f"the split {text} has {kind} twice; keep one")
        if equals:
            number = int(count) if re.fullmatch(r"[0-9]{1,9}", count) else count
            counts[kind] = whole_number(f"the count of {kind}", number, 1, MOST_ESTIMATED_CHIPS)
        else:
            uncounted.append(kind)
    if len(uncounted) > 1:
        raise MacgridError(f"in the split {text}, give a count for all kinds but one, as in tensor=8+data")
    return counts, next(iter(uncounted), None)


def _require_link(chip: Chip, chips: int) -> None:
    if chips > 1 and chip.link is None:
        raise MacgridError("this chip has no link, and so cannot be joined to others; give it one, or use one chip")
