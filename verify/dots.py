"""Independent dot products, as words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from macgrid.golden.codes import Array, decode, show_word
from macgrid.golden.product import dots
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format


@dataclass(frozen=True, eq=False)
class Dots:
    """The words a[n, lanes], b[n, lanes] and c[n], and any scales [n, scales]. Index it to get some of them."""

    arithmetic: Arithmetic
    a: Array
    b: Array
    c: Array
    a_scale: Array | None = None
    b_scale: Array | None = None

    @classmethod
    def joined(cls, parts: Sequence["Dots"]) -> "Dots":
        return cls(
            parts[0].arithmetic, **{name: np.concatenate([x.words[name] for x in parts]) for name in parts[0].words}
        )

    @property
    def words(self) -> dict[str, Array]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}

    def format_of(self, name: str) -> Format:
        fmt: Format = getattr(self.arithmetic, {"a": "a", "b": "b", "c": "output"}.get(name, "scale"))
        return fmt

    def values(self, name: str) -> Array:
        return decode(self.words[name], self.format_of(name))

    def __len__(self) -> int:
        return len(self.c)

    def __getitem__(self, rows: Any) -> "Dots":
        return Dots(self.arithmetic, **{name: each[rows] for name, each in self.words.items()})

    def expected(self) -> Array:
        """The golden model's words."""
        return dots(self.a, self.b, self.c, self.arithmetic, self.a_scale, self.b_scale)

    def show(self, row: int) -> str:
        """One of them, without the lanes that are all zeros."""
        lanes = np.flatnonzero(self.a[row] | self.b[row]).tolist() if self.arithmetic.lanes > 1 else [0]
        places = [(name, lane) for lane in lanes for name in "ab"]
        places += [(name, at) for name in ("a_scale", "b_scale") for at in range(self.arithmetic.scales)]
        label = "{}[{}]" if self.arithmetic.lanes > 1 else "{}"
        parts = [f"{label.format(x, at)} = {show_word(self.words[x][row, at], self.format_of(x))}" for x, at in places]
        return ", ".join([*parts, f"c = {show_word(self.c[row], self.arithmetic.output)}"])
