"""NVIDIA's 2:4 pattern: which elements of A are stored, and how four bits of metadata say so."""

from dataclasses import dataclass
from typing import Any

from .arithmetic import Arithmetic

METADATA_BITS = 4


@dataclass(frozen=True)
class Pattern:
    """A group along K has four positions, and stores the two that its metadata names, the low bits first.

    A position is one element, with two exceptions that follow PTX. It is half of a 32-bit element. And it is a pair of
    4-bit integers, or of block-scaled 4-bit floats (`kind::mxf4`); other 4-bit floats are plain (`kind::f8f6f4`).
    """

    stored: int
    """Elements stored per group, which spans twice as many."""

    @classmethod
    def of(cls, arithmetic: Arithmetic) -> "Pattern":
        if arithmetic.a.bits == 32:
            return cls(stored=1)
        in_pairs = arithmetic.a.bits == 4 and (arithmetic.is_integer or arithmetic.scale is not None)
        return cls(stored=4 if in_pairs else 2)

    @property
    def span(self) -> int:
        return 2 * self.stored

    @property
    def codes(self) -> tuple[int, ...]:
        """The valid metadata: two different positions, or both halves of one element in order."""
        return (0x4, 0xE) if self.stored == 1 else tuple(code for code in range(16) if code >> 2 != code & 3)

    def field(self, index: int) -> int:
        """Which of the metadata's two positions places the group's stored element `index`."""
        return 2 * index // self.stored

    def place(self, index: int, position: Any) -> Any:
        """Where in its group the stored element `index` lies, given that position."""
        return position * self.span // 4 + index % max(1, self.stored // 2)
