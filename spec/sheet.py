"""What a chip's data sheet says beyond its parts, and the few constants that are fitted to its measured times."""

from dataclasses import dataclass, field, fields

from .arithmetic import Arithmetic
from .errors import MacgridError, real_number

_RANGES = {"overlap": (1, 64), "ramp": (0, 10), "_us": (0, 1e6), "_share": (0.01, 1)}


@dataclass(frozen=True, kw_only=True)
class Fit:
    """How far real kernels stay below the roofs. docs/serving.md has the formulas. The defaults lose nothing."""

    launch_us: float = 0
    """The least time of a kernel."""
    attention_launch_us: float = 0
    """The same for attention, which is several kernels."""
    ramp: float = 0
    """What a kernel loses while its cores start and finish unevenly."""
    matrix_share: float = 1
    memory_share: float = 1
    overlap: float = 8
    """How sharply those two roofs meet: 1 adds their times, and a large number takes the longer."""
    link_share: float = 1
    step_us: float = 0
    """What each step of a collective takes besides the link's latency."""

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            least, most = next(span for ending, span in _RANGES.items() if name.endswith(ending))
            real_number(name.removesuffix("_us"), getattr(self, name), least, most)


@dataclass(frozen=True, kw_only=True)
class DataSheet:
    """Of a chip that is only `like` some real machine. It has no RTL, so it is only ever estimated.

    `rates` has the multiply-adds of one PE in a cycle, by the name of the factors' format. 2:4 sparse weights multiply
    those by `sparse`, which is 1 on a chip that cannot use them.
    """

    like: str
    rates: tuple[tuple[str, float], ...] = ()
    sparse: float = 1
    fitted: Fit = field(default_factory=Fit)

    def __post_init__(self) -> None:
        if not isinstance(self.like, str) or not self.like.strip() or not self.like.isprintable():
            raise MacgridError(f"like must name a machine in one line, not {self.like!r}")
        real_number("the speed-up of sparse weights", self.sparse, 1, 2)
        for name, rate in self.rates:
            real_number(f"one PE's multiply-adds a cycle in {name}", rate, 1e-6, 1e6)

    def rate(self, arithmetic: Arithmetic) -> float:
        """Without any rates, a PE has its arithmetic's own."""
        rates = dict(self.rates)
        if not rates:
            return arithmetic.lanes
        for fmt in (arithmetic.a, arithmetic.b):
            if fmt.name not in rates:
                raise MacgridError(f"a chip like {self.like} cannot multiply {fmt.name}; it has {', '.join(rates)}")
        return min(rates[arithmetic.a.name], rates[arithmetic.b.name])
