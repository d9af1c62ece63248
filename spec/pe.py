"""One processing element (PE), as data."""

from dataclasses import dataclass
from typing import Any

from .arithmetic import Arithmetic
from .errors import MacgridError
from .presets import find_arithmetic

MAX_MODES = 8
MAX_STAGES = 16


@dataclass(frozen=True)
class PeSpec:
    """A pipeline of `stages` for d = c + a·b. The input `mode` picks one of `modes` by its place.

    `own` is a user's Amaranth component, or a class or function that makes one, in place of the built-in circuit.
    """

    modes: tuple[Arithmetic, ...]
    stages: int
    own: Any = None

    @classmethod
    def of(cls, arithmetic: Any) -> "PeSpec":
        """The built-in PE for an arithmetic, a name, or several of those, at its default depth."""
        given = arithmetic if isinstance(arithmetic, tuple | list) else [arithmetic]
        modes = tuple(map(find_arithmetic, given))
        if not 1 <= len(modes) <= MAX_MODES or len(set(modes)) < len(modes):
            names = [mode.name for mode in modes]
            raise MacgridError(f"a design takes 1 to {MAX_MODES} different arithmetics, not {names}")
        if len({mode.lanes for mode in modes}) > 1:
            lanes = ", ".join(f"{mode.name} has {mode.lanes}" for mode in modes)
            raise MacgridError(f"arithmetics that share an array need the same lanes, but {lanes}")
        return cls(modes, max(map(_default_stages, modes)))

    @property
    def name(self) -> str:
        return ",".join(mode.name for mode in self.modes)

    @property
    def lanes(self) -> int:
        return self.modes[0].lanes

    @property
    def multipliers(self) -> int:
        return self.lanes

    @property
    def mode_bits(self) -> int:
        return (len(self.modes) - 1).bit_length()

    @property
    def sum_bits(self) -> int:
        return max(mode.output.bits for mode in self.modes)

    def operand_bits(self, side: str) -> int:
        """The width of the port "a" or "b"."""
        return max(mode.operand_bits(side) for mode in self.modes)

    @property
    def latency(self) -> int:
        return self.stages

    @property
    def sum_latency(self) -> int:
        """Cycles from `c` to `d` in a grid. The built-in integer PE needs `c` only in its last stage."""
        is_builtin_integer = self.own is None and all(mode.is_integer for mode in self.modes)
        return 1 if is_builtin_integer else self.stages

    @property
    def c_delay(self) -> int:
        """Cycles by which `c` follows `a` and `b` in a grid."""
        return self.stages - self.sum_latency

    def __str__(self) -> str:
        return f"one {self.stages}-stage {self.name} PE"


def _default_stages(arithmetic: Arithmetic) -> int:
    """About the fewest that reach 100 MHz on an ECP5. The trees of a wider PE need more."""
    levels = arithmetic.lanes.bit_length()
    stages = {"integer": 2 + levels // 2, "ieee": 8, "fused": 6 + levels, "late": 9 + levels}
    return min(stages.get(arithmetic.kind, MAX_STAGES), MAX_STAGES)
