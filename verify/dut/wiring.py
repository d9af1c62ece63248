"""From a bench's signals to a module's ports and back, and whether those ports fit."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, combinations

from macgrid.spec.errors import MacgridError

from .module import ALL_ONES, Module
from .pins import Pins, Port, parse_pins

CLOCK = "clk"

Words = dict[str, int]
"""A number for each of some inputs, by role."""
Digits = dict[str, str]
"""The binary digits of each output, by role. They may have X and Z."""

_INVERT = str.maketrans("01", "10")


@dataclass(frozen=True)
class Role:
    """A signal of the bench, on the `pins` that the user named. Without a `width`, any will do.

    `spare` bits lie above it. Roles that all `share` may drive the same bits, which get their OR. For messages, `mend`
    says how to name another port, `contents` what fills the width, and `to_share` how it could come to share.
    """

    pins: str
    is_input: bool
    width: int | None = 1
    spare: int = 0
    shares: bool = False
    mend: str = ""
    contents: str = ""
    to_share: str = ""


class Wiring:
    """The driven ports as one number, and the watched ports as one string of digits, each with the first port lowest.

    An input keeps its word until it gets another, and bits that nothing names are 0. `undriven` is the advice for an
    input that nothing names at all, with {} for its name. Without that, such inputs are left alone.
    """

    def __init__(
        self, module: Module, roles: Mapping[str, Role], ports: Mapping[str, Port], undriven: str | None = None
    ) -> None:
        self._ports = ports
        self._roles = {**roles, **{f"a tie of {text}": Role(text, True, None) for text in module.ties}}
        self._pins = {name: self._located(role.pins) for name, role in self._roles.items()}
        if problems := [*self._role_problems(roles), *self._tie_problems(module), *self._undriven(roles, undriven)]:
            listed = ", ".join(f"{port.direction} {name}[{port.width}]" for name, port in ports.items()) or "none"
            heading = f"the ports of {module.name} do not fit:"
            raise MacgridError("\n  ".join([heading, *problems, f"its ports: {listed}"]))
        self.sharing = list(self._overlaps())

        inputs = [name for name, role in self._roles.items() if role.is_input]
        outputs = [name for name, role in self._roles.items() if not role.is_input]
        self.driven, self.watched = self._widths(inputs), self._widths(outputs)
        self._places = self._places_of(inputs, self.driven) | self._places_of(outputs, self.watched)
        self._outputs, self._placed = outputs, dict.fromkeys(inputs, 0)
        self._inverted = 0
        for name in inputs:
            for start, width, inverted in self._places[name]:
                self._inverted |= inverted * ((1 << width) - 1) << start
        self.inputs({f"a tie of {text}": value for text, value in module.ties.items()})

    def width(self, role: str) -> int:
        return sum(pins.width or 0 for pins in self._pins[role])

    @property
    def clock(self) -> str | None:
        """The clock's port."""
        return self._pins[CLOCK][0].port if CLOCK in self._pins else None

    def inputs(self, words: Words) -> int:
        """What the driven ports have with these words. A role that the module lacks is passed over."""
        for name in words.keys() & self._placed.keys():
            word, placed = words[name], 0
            for start, width, _ in self._places[name]:
                placed |= (word & (1 << width) - 1) << start
                word >>= width
            self._placed[name] = placed
        together = 0
        for placed in self._placed.values():
            together |= placed
        return together ^ self._inverted

    def outputs(self, digits: str) -> Digits:
        found, end = {}, len(digits)
        for name in self._outputs:
            own = ""
            for start, width, inverted in self._places[name]:
                part = digits[end - start - width : end - start]
                own = (part.translate(_INVERT) if inverted else part) + own
            found[name] = own[self._roles[name].spare :]
        return found

    def _located(self, text: str) -> list[Pins]:
        """With the widths of whole ports filled in."""
        found = parse_pins(text, self._ports)
        return [
            pins._replace(width=self._ports[pins.port].width)
            if pins.width is None and pins.port in self._ports
            else pins
            for pins in found
        ]

    def _widths(self, names: Iterable[str]) -> dict[str, int]:
        return {pins.port: self._ports[pins.port].width for name in names for pins in self._pins[name]}

    def _places_of(self, names: Iterable[str], widths: dict[str, int]) -> dict[str, list[tuple[int, int, bool]]]:
        starts = port_starts(widths)
        return {
            name: [(starts[pins.port] + pins.low, pins.width or 0, pins.inverted) for pins in self._pins[name]]
            for name in names
        }

    def _role_problems(self, roles: Mapping[str, Role]) -> Iterator[str]:
        for name, role in roles.items():
            direction = "input" if role.is_input else "output"
            problems = []
            for pins in self._pins[name]:
                if (port := self._ports.get(pins.port)) is None:
                    problems.append(f"there is no port {pins.port!r}; {role.mend}")
                elif port.direction not in (direction, "inout"):
                    problems.append(
                        f"{pins.port!r} is an {port.direction}, and must be an {direction} to serve as {name}"
                    )
                elif pins.low + (pins.width or 0) > port.width:
                    problems.append(f"{role.pins!r} reaches past the {port.width} bits of {pins.port!r}")
                elif name == CLOCK and (pins.inverted or port.width > 1):
                    problems.append(f"the clock must be a whole port of one bit, and {role.pins!r} is not")
            yield from problems
            if not problems and role.width is not None and self.width(name) != role.width + role.spare:
                needed = f"{role.width + role.spare}{role.contents}"
                is_one_bit = self._pins[name][0].width == 1 and "[" in role.pins
                hint = "; a slice counts bits, as in x[63:32], and not elements" * is_one_bit
                yield f"{role.pins!r} has a width of {self.width(name)} bits, and needs {needed}{hint}"

    def _tie_problems(self, module: Module) -> Iterator[str]:
        for text, value in module.ties.items():
            name = f"a tie of {text}"
            ports = [(pins, self._ports.get(pins.port)) for pins in self._pins[name]]
            if any(not port or port.direction == "output" or x.low + (x.width or 0) > port.width for x, port in ports):
                yield f"there is no input {text!r} to tie"
            elif value != ALL_ONES and value.bit_length() > self.width(name):
                yield f"{value} does not fit the {self.width(name)}-bit input {text!r}"

    def _undriven(self, roles: Mapping[str, Role], advice: str | None) -> Iterator[str]:
        # If a role's port is missing, these are likely that port under another name.
        if advice is None or any(pins.port not in self._ports for name in roles for pins in self._pins[name]):
            return
        named = {pins.port for each in self._pins.values() for pins in each}
        for name, port in self._ports.items():
            if port.direction == "input" and name not in named:
                yield f"nothing drives the input {name!r}; {advice.format(name)}"

    def _overlaps(self) -> Iterator[tuple[str, str]]:
        """The pairs of roles that have bits in common."""
        by_port: dict[str, list[tuple[str, Pins]]] = {}
        for name, each in self._pins.items():
            for pins in each:
                by_port.setdefault(pins.port, []).append((name, pins))
        for port, users in by_port.items():
            for (one, x), (other, y) in combinations(users, 2):
                overlaps = x.low < y.low + (y.width or 0) and y.low < x.low + (x.width or 0)
                may_share = self._roles[one].shares and self._roles[other].shares and x.inverted == y.inverted
                if overlaps and not may_share:
                    mend = self._roles[one].to_share or self._roles[other].to_share or "each needs its own bits"
                    raise MacgridError(f"the port {port!r} is named for {one} and {other}; {mend}")
                if overlaps:
                    yield one, other


def port_starts(widths: Mapping[str, int]) -> dict[str, int]:
    """Where each port lies when they are side by side, with the first lowest."""
    return dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
