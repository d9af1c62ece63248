"""Collectives, as pieces of tensors that travel round a ring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from macgrid.spec.commands import Ring
from macgrid.spec.formats import Format

from .encodings import BYTE
from .expressions import Expression, Operand
from .ops import Op
from .views import Shape, View, even_shares

Combine = Callable[[Operand, Operand], Expression]


class Visit(NamedTuple):
    """What one member does with a piece. Its own `read` is combined with what arrives, and `write` gets the result."""

    read: View | None = None
    write: View | None = None


class Journey(NamedTuple):
    """A piece starts at the member `origin`, which reads it, and visits each member after that in turn."""

    origin: int
    visits: tuple[Visit, ...]


class Leg(NamedTuple):
    """One member's visit, the `hop`th of its journey. Journeys with the same origin differ in their `lane`."""

    journey: int
    lane: int
    hop: int
    goes_on: bool
    shape: Shape
    format: Format
    visit: Visit


@dataclass(kw_only=True)
class Collective(Op):
    """One member's part. It writes one buffer at most, and the `target` stands for all that it writes there."""

    kind = "collective"
    concerns_others = True

    ring: Ring
    legs: tuple[Leg, ...]
    lanes: int
    combine: Combine | None = None

    @property
    def operands(self) -> list[View]:
        return [leg.visit.read for leg in self.legs if leg.visit.read]

    @property
    def results(self) -> list[View]:
        return [leg.visit.write for leg in self.legs if leg.visit.write]


def collective(
    journeys: Sequence[Journey], members: int, ring: Ring, module: str = "", combine: Combine | None = None
) -> list[list[Op]]:
    """For each member: its op, if any journey visits it."""
    legs: list[list[Leg]] = [[] for _ in range(members)]
    started = [0] * members
    for number, (origin, visits) in enumerate(journeys):
        piece = visits[0].read
        assert piece is not None
        for hop, visit in enumerate(visits if piece.size else ()):
            leg = Leg(number, started[origin], hop, hop < len(visits) - 1, piece.shape, piece.format, visit)
            legs[(origin + hop) % members].append(leg)
        started[origin] += 1

    def op_of(own: list[Leg]) -> Op:
        target = next((leg.visit.write for leg in own if leg.visit.write), View.new((0,), BYTE))
        return Collective(module=module, target=target, ring=ring, legs=tuple(own), lanes=max(started), combine=combine)

    return [[op_of(own)] if own else [] for own in legs]


def parts_of(flat: View, members: int) -> list[View]:
    return [flat.narrow(0, span.start, len(span)) for span in even_shares(flat.size, members)]


def delivery(origin: int, piece: View, destinations: dict[int, View], members: int) -> Journey:
    """Point to point, for each of the destinations. Members on the way pass it on."""
    by_hop = {(member - origin) % members: view for member, view in destinations.items()}
    return Journey(origin, tuple(Visit(None if hop else piece, by_hop.get(hop)) for hop in range(max(by_hop) + 1)))


def all_gather(own: View, targets: Sequence[View]) -> list[Journey]:
    """Every member gets member n's `own` in `targets[n]`."""
    count = len(targets)
    return [delivery(member, own, dict.fromkeys(range(count), targets[member]), count) for member in range(count)]


def all_to_all(sources: Sequence[View], targets: Sequence[View]) -> list[Journey]:
    """Member m's `sources[n]` goes to member n's `targets[m]`."""
    count = len(sources)
    pairs = [(origin, (origin + hops) % count) for hops in reversed(range(count)) for origin in range(count)]
    return [delivery(origin, sources[to], {to: targets[origin]}, count) for origin, to in pairs]


def reduce_scatter(sources: Sequence[View], targets: Sequence[View]) -> list[Journey]:
    """Member n gets in `targets[n]` the sum of all `sources[n]`. That adds member n + 1's first, and its own last."""
    count = len(sources)
    return [
        Journey((owner + 1) % count, (*[Visit(source)] * (count - 1), Visit(source, target)))
        for owner, (source, target) in enumerate(zip(sources, targets, strict=True))
    ]


def all_reduce(source: View, target: View, members: int) -> list[Journey]:
    """Of flat views. Each sum is made once, by a reduce-scatter, and then travels on. So all get the same bits."""
    return [
        Journey(origin, (*visits, *[Visit(write=visits[-1].write)] * (members - 1)))
        for origin, visits in reduce_scatter(parts_of(source, members), parts_of(target, members))
    ]
