"""What a dot-product unit computes, and on which ports."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

from macgrid.golden.exceptions import FLAGS
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError, one_of, whole_number
from macgrid.spec.presets import find_arithmetic

from ..dut.module import Module
from ..dut.pins import Port, parse_pins
from ..dut.streams import MAX_DELAY
from ..dut.wiring import Role, Wiring

INPUTS = ("clk", "reset", "reset_n", "valid_in", "a", "b", "c", "first", "last", "clear", "ready_out", "enable")
_OUTPUTS = ("d", "valid_out", "ready_in")
_OR_ELSE = {"clk": ", or give --latency 0 if it is combinational", "c": ", or give --no-c if it has none"}
_UNDRIVEN = "give --tie {}=VALUE, or a flag such as --reset, --reset-n, --valid-in or --ready-out"


@dataclass(frozen=True)
class Interface:
    """A unit that takes operands, and has their result `latency` rising edges later.

    With no latency, results come in order whenever `valid_out` says so. The other fields name its ports, and are None
    for those it lacks. Without `c`, the sum starts from zero. With `first`, `last` or `clear`, it is kept inside.
    `flags` is a port of five bits, or some flags by name, as in "invalid=nv,inexact=nx". With `one_at_a_time`, operands
    are held until their result has come. With `rising`, a result is where `valid_out` rises.
    """

    arithmetic: Arithmetic | str
    latency: int | None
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
    ready_in: str | None = None
    ready_out: str | None = None
    first: str | None = None
    last: str | None = None
    clear: str | None = None
    enable: str | None = None
    flags: str | None = None
    one_at_a_time: bool = False
    rising: bool = False

    def __post_init__(self) -> None:
        find_arithmetic(self.arithmetic)
        if self.latency is not None and whole_number("the latency", self.latency, 0, MAX_DELAY) and self.clk is None:
            raise MacgridError(f"a latency of {self.latency} needs a clock")
        has_valids = self.valid_in and self.valid_out
        rules = [
            (self.latency is None and not has_valids, "a latency that varies needs a valid input and a valid output"),
            (self.rising and not has_valids, "a valid output that rises needs a valid input and a valid output"),
            (self.one_at_a_time and not self.valid_in, "one product at a time needs a valid input, to start each"),
            (self.first and self.clear, "a sum starts either with first or after a clear; name one of them"),
            (self.ready_in and not self.valid_in, "the operands' ready needs their valid too"),
            (self.ready_out and not has_valids, "the result's ready needs a valid input and a valid output"),
            (
                self.flags and self.rules.kind not in ("ieee", "unfused"),
                f"IEEE 754 defines no exception flags for {self.rules.name}, whose kind is {self.rules.kind}",
            ),
        ]
        for broken, rule in rules:
            if broken:
                raise MacgridError(rule)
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
        plain = {role: name for role in INPUTS + _OUTPUTS if (name := getattr(self, role)) is not None}
        return plain | self.flag_ports

    @property
    def flag_ports(self) -> dict[str, str]:
        """Under the role "flags", or under the flags' own names."""
        if self.flags is None or "=" not in self.flags:
            return {} if self.flags is None else {"flags": self.flags}
        pairs = (each.partition("=") for each in self.flags.split(","))
        return {one_of("flag", name, FLAGS): port.strip() for name, _, port in pairs}

    @property
    def is_timed(self) -> bool:
        """Whether the cycle of a result follows from that of its operands."""
        return self.latency is not None and self.ready_out is None and not self.rising

    @property
    def keeps_sum(self) -> bool:
        return any((self.first, self.last, self.clear))

    @property
    def has_reset(self) -> bool:
        return self.reset is not None or self.reset_n is not None

    def width(self, role: str) -> int:
        if role in ("a", "b"):
            return self.rules.operand_bits(role)
        if role == "flags":
            return len(FLAGS)
        return self.rules.output.bits if role in ("c", "d") else 1

    def roles(self) -> dict[str, Role]:
        def role(name: str, pins: str) -> Role:
            flag = "flags" if name in FLAGS else name.replace("_", "-")
            mend = f"name it with --{flag} NAME{_OR_ELSE.get(name, '')}"
            return Role(pins, name in INPUTS, self.width(name), mend=mend, contents=self._contents(name))

        return {name: role(name, pins) for name, pins in self.ports.items()}

    def _contents(self, role: str) -> str:
        rules = self.rules
        if role in ("a", "b"):
            scales = f" and {rules.scales} × {rules.scale.name}" if rules.scale else ""
            return f" for {rules.lanes} × {getattr(rules, role).name}{scales}"
        if role == "flags":
            return "; or name each, as in invalid=nv,inexact=nx"
        return f" for {rules.output.name}" if role in ("c", "d") else ""


@dataclass(frozen=True)
class Unit:
    """A module with that interface. `spare_bits` lie above a role's own, where the unit has wider arithmetics too."""

    module: Module
    interface: Interface
    spare_bits: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for role, name in self.interface.ports.items():
            if name in self.module.ties:
                raise MacgridError(f"the port {name!r} is driven as {role}, and cannot be tied too")

    def roles(self) -> dict[str, Role]:
        roles = self.interface.roles()
        wider = {name: spare for name, spare in self.spare_bits.items() if spare and name in roles}
        return roles | {name: replace(roles[name], spare=spare, contents="") for name, spare in wider.items()}

    def wiring(self, ports: Mapping[str, Port]) -> Wiring:
        roles = self.roles()
        named = [*self.interface.ports.values(), *self.module.ties]
        is_free = all(pins.port != "clk" for text in named for pins in parse_pins(text, ports))
        if "clk" not in roles and "clk" in ports and is_free:  # A combinational unit may have the default clock or not.
            roles["clk"] = Role("clk", is_input=True)
        return Wiring(self.module, roles, ports, _UNDRIVEN)
