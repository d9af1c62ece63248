"""Follows which members of a ring have which elements, and brings each of them what its ops read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from macgrid.spec.commands import Ring

from ..collectives import Collective, Combine, Visit, all_reduce, collective, delivery
from ..encodings import word_format
from ..expressions import Input
from ..ops import Map, Op
from ..reductions import combiner
from ..regions import Cut, in_rows, may_overlap, whole
from ..values import Value
from ..views import Buffer, Role, View, even_shares, inverse, memory_order, pick
from .axes import Axis


class Partition:
    """The `ops` of each member, for one program. A state starts and ends in its `homes`, or else on all members.

    Every member has all that has been written, apart from the pieces that are `scarce`, which only their holders have.
    `cuts` says how each buffer was last shared out, and `wishes` how each state was first.
    """

    def __init__(self, ring: Ring, members: int, homes: Mapping[Buffer, Cut]) -> None:
        self.ring = ring
        self.members = range(members)
        self.ops: list[list[Op]] = [[] for _ in self.members]
        self.scarce: dict[Buffer, dict[View, set[int]]] = defaultdict(dict)
        self.cuts = dict(homes)
        self.wishes: dict[Buffer, Cut] = {}
        self._homes = homes
        self._addends: set[Buffer] = set()  # Each member has one, and the buffer stands for their sum.
        self._module = ""
        for buffer, cut in homes.items():
            for member, share in enumerate(cut.shares):
                if share.span:
                    self.scarce[buffer][in_rows(share.of(buffer))] = {member}

    def replicate(self, op: Op) -> None:
        if self._is_common(op.target):
            self.place(op, 0)
            return
        self._prepare(dict.fromkeys(self.members, op))
        for own in self.ops:
            own.append(op)

    def place(self, op: Op, member: int) -> None:
        self._run({member: op})
        size = op.target.buffer.size
        self._wish(op.target.buffer, Cut(size, (*[0] * (member + 1), *[size] * len(self.members[member:]))))

    def place_expert(self, op: Op, member: int) -> None:
        self._prepare({member: op})
        self.ops[member].append(op)
        self._addends.add(op.target.buffer)

    def cut(self, op: Op, axis: Axis, spans: Sequence[range]) -> None:
        parts = {member: axis.only(span) for member, span in enumerate(spans) if span}
        for view, place in axis.places:
            if view.strides[place]:
                self._wish(view.buffer, Cut.along(view, place, spans))
        if axis.combine:
            self._reduce(op, parts, axis.combine)
        else:
            self._run(parts)
            self.cuts[op.target.buffer] = Cut.along(*axis.places[0], spans)

    def share_links(self, op: Collective) -> None:
        """Each core has its own share of the chip's link, and so takes that share of every piece."""
        parts: dict[int, Op] = {}
        for core in self.members:
            legs = []
            for leg in op.legs:
                spans = [range(size) for size in leg.shape]
                axis = 0 if leg.shape[0] >= len(self.members) else -1
                spans[axis] = even_shares(leg.shape[axis], len(self.members), multiple=2)[core]
                if spans[axis]:
                    visit = Visit(*(view and view.tile(spans) for view in leg.visit))
                    legs.append(leg._replace(shape=tuple(map(len, spans)), visit=visit))
            if legs:
                parts[core] = replace(op, legs=tuple(legs))
        self._run(parts)

    def finish(self) -> None:
        for buffer in [each for each in self.scarce if each.role == Role.STATE]:
            home = self._homes.get(buffer)
            shares = [each.of(buffer) for each in home.shares] if home else [whole(buffer)] * len(self.members)
            self._provide((member, share) for member, share in enumerate(shares))

    def pieces(self, output: View) -> list[list[View]]:
        """Of an output, for each member: what the host reads there."""
        self._add_up(output.buffer)
        scarce = self.scarce[output.buffer]
        pieces = list(scarce)
        overlap = any(may_overlap(piece, other) for at, piece in enumerate(pieces) for other in pieces[:at])
        if overlap or sum(piece.size for piece in pieces) < output.size:
            self._provide((member, output) for member in self.members)
            return [[in_rows(output)] for _ in self.members]
        return [[piece for piece in pieces if member in scarce[piece]] for member in self.members]

    def _is_common(self, result: View) -> bool:
        """Cores write a chip's outputs to the memory that they share."""
        return self.ring == Ring.CORES and result.buffer.role == Role.OUTPUT

    def _wish(self, buffer: Buffer, cut: Cut) -> None:
        if buffer.role == Role.STATE:
            self.wishes.setdefault(buffer, cut)

    def _prepare(self, parts: Mapping[int, Op]) -> None:
        for op in parts.values():
            self._module = op.module
            for view in op.sources if op.expert is None else ():
                self._add_up(view.buffer)
        self._provide((member, view) for member, op in parts.items() for view in op.sources)

    def _run(self, parts: Mapping[int, Op]) -> None:
        self._prepare(parts)
        written = [(member, view) for member, op in parts.items() for view in _results(op) if not self._is_common(view)]
        for buffer in dict.fromkeys(view.buffer for _, view in written):
            for piece in list(self.scarce[buffer]):
                self._claim(piece, {member for member, view in written if may_overlap(view, piece)})
        for member, view in written:
            self.scarce[view.buffer][in_rows(view)] = {member}
        for member, op in parts.items():
            self.ops[member].append(op)

    def _claim(self, piece: View, writers: set[int]) -> None:
        """Before a part of the piece changes. No member may be left to hand on a copy that is out of date."""
        if len(writers) == 1:
            self._provide((writer, piece) for writer in writers)
            self.scarce[piece.buffer][piece] = writers
        elif writers:
            self._provide((member, piece) for member in self.members)

    def _provide(self, needs: Iterable[tuple[int, View]]) -> None:
        """Each member gets the scarce pieces that its view reaches, from the nearest holder before it."""
        count = len(self.members)
        wanted: dict[Buffer, dict[View, set[int]]] = defaultdict(lambda: defaultdict(set))
        for member, view in needs:
            for piece, holders in self.scarce[view.buffer].items():
                if member not in holders and may_overlap(view, piece):
                    wanted[view.buffer][piece].add(member)
        for buffer, pieces in wanted.items():
            journeys = []
            for piece, members in pieces.items():
                holders = self.scarce[buffer][piece]
                nearest = {member: min(holders, key=lambda x, to=member: (to - x) % count) for member in members}  # type: ignore[misc]
                for origin in sorted(set(nearest.values())):
                    served = {member: piece for member in members if nearest[member] == origin}
                    journeys.append(delivery(origin, piece, served, count))
                holders |= members
                if len(holders) == count:
                    del self.scarce[buffer][piece]
            self._extend(collective(journeys, count, self.ring, self._module))

    def _extend(self, ops: Sequence[Sequence[Op]]) -> None:
        for own, more in zip(self.ops, ops, strict=True):
            own += more

    def _all_reduce(self, source: Buffer, target: Buffer, combine: Combine) -> None:
        journeys = all_reduce(whole(source), whole(target), len(self.members))
        self._extend(collective(journeys, len(self.members), self.ring, self._module, combine))

    def _add_up(self, buffer: Buffer) -> None:
        if buffer in self._addends:
            self._addends.remove(buffer)
            self._all_reduce(buffer, buffer, combiner("sum", is_float=True))

    def _reduce(self, op: Op, parts: Mapping[int, Op], combine: Combine) -> None:
        """Each member's part goes to a buffer of its own, at full precision."""
        target, distinct = op.target, op.target.compact()
        order = memory_order(distinct)
        fmt = word_format(not target.format.is_integer)
        partial = View.new(pick(distinct.shape, order), fmt).permute(inverse(order))
        strides = tuple(new if old else 0 for new, old in zip(partial.strides, target.strides, strict=True))
        self._prepare(parts)
        for member, part in parts.items():
            self.ops[member].append(replace(part, target=View(partial.buffer, part.target.shape, strides)))
        if target.format == fmt and distinct.size == target.buffer.size and not self.scarce[target.buffer]:
            self._all_reduce(partial.buffer, target.buffer, combine)
        else:
            self._all_reduce(partial.buffer, partial.buffer, combine)
            total = Value(distinct.shape, not fmt.is_integer, Input(0), (partial,))
            self.replicate(Map(module=op.module, target=distinct, value=total))


def _results(op: Op) -> list[View]:
    return op.results if isinstance(op, Collective) else [op.target]
