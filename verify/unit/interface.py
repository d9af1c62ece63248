"""What a dot-product unit computes, and on which ports."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError, whole_number
from macgrid.spec.presets import find_arithmetic

MAX_LATENCY = 1000
INPUTS = ("clk", "reset", "reset_n", "valid_in", "a", "b", "c")
OUTPUTS = ("d", "valid_out")


@dataclass(frozen=True)
class Interface:
    """A unit that takes operands every cycle, and has their result `latency` rising edges later.

    The other fields name its ports, and are None for those it lacks. Without `c`, the sum starts from zero.
    """

    arithmetic: Arithmetic | str
    latency: int
    _: KW_ONLY
    clk: str | None = "clk"
    a: str = "a"
    b: str = "b"
    c: str | None = "c"
    d: str = "d"
    reset: str | None = None
    reset_n: str | None = None
    valid_in: str | None = None
    valid_out: str | None = None

    def __post_init__(self) -> None:
        find_arithmetic(self.arithmetic)
        if whole_number("the latency", self.latency, 0, MAX_LATENCY) and self.clk is None:
            raise MacgridError(f"a latency of {self.latency} needs a clock")
        for name in (names := list(self.ports.values())):
            if names.count(name) > 1:
                roles = " and ".join(role for role, port in self.ports.items() if port == name)
                raise MacgridError(f"the port {name!r} is named for {roles}; each needs its own")

    @cached_property
    def rules(self) -> Arithmetic:
        """The arithmetic as a value, even if it was given by name."""
        return find_arithmetic(self.arithmetic)

    @property
    def ports(self) -> dict[str, str]:
        """The name of the port in each role."""
        return {role: name for role in INPUTS + OUTPUTS if (name := getattr(self, role)) is not None}

    def width(self, role: str) -> int:
        if role in ("a", "b"):
            return self.rules.operand_bits(role)
        return self.rules.output.bits if role in ("c", "d") else 1
