"""How users name a port, a slice of one, or several side by side."""

import re
from collections.abc import Collection
from typing import NamedTuple

from macgrid.spec.errors import MacgridError

_SLICE = re.compile(r"([^\[\]]+?)\s*\[\s*(\d{1,9})\s*(?:(\+?):\s*(\d{1,9})\s*)?\]")


class Port(NamedTuple):
    """`direction` is "input", "output" or "inout"."""

    direction: str
    width: int


class Pins(NamedTuple):
    """`width` bits of a port from bit `low`, or all of it if that is None."""

    port: str
    low: int = 0
    width: int | None = None
    inverted: bool = False


def parse_pins(text: str, known: Collection[str] = ()) -> list[Pins]:
    """From `a`, `~busy`, `x[3]`, `x[15:8]`, `x[8+:8]` or `a0,a1`, lowest first. A `known` port is taken as spelled."""
    if text in known or text.startswith("\\"):
        return [Pins(text.removeprefix("\\"))]
    if "," in text:
        return [pins for part in text.split(",") for pins in parse_pins(part.strip(), known)]
    if text.startswith(("~", "!")):
        return [pins._replace(inverted=not pins.inverted) for pins in parse_pins(text[1:].strip(), known)]
    if "[" not in text:
        return [Pins(text)]
    if not (found := _SLICE.fullmatch(text)):
        raise MacgridError(f"{text!r} is no slice; count the bits across the whole port, as in operands[63:32]")
    port, first, second = found[1], int(found[2]), int(found[4] or found[2])
    if found[3]:
        return [Pins(port, first, second)]
    if first < second:
        raise MacgridError(f"write {text!r} as {port}[{second}:{first}]; bit 0 is a port's least significant")
    return [Pins(port, second, first - second + 1)]
