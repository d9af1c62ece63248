"""Cuts a collective's pieces into messages, and orders those so that the links never wait."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import LOOPS, Message, Receive, Ring, Send, Store

from ..allocation import least_staging
from ..collectives import Collective, Leg, Visit
from ..ops import Map
from ..values import Value
from ..views import View, even_spans
from .emitter import Emitter
from .maps import lower_map

_AT_ONCE = 4  # While one message is on the wire or being added to, the link carries the others.
_MOST_FLITS = 1024  # In a message. Its commands then take a small share of the memory's bandwidth.


class _Turn(NamedTuple):
    """A send or a receive. Both ends of a link put its messages in this order, whatever else they have."""

    group: int
    step: int
    wave: int
    receives: bool
    leg: Leg
    spans: tuple[range, ...]


def lower_collective(emitter: Emitter, op: Collective, budget: int) -> None:
    held: dict[tuple[int, int], View] = {}  # What is to go on, by its journey and its wave.
    sent = None
    for turn in sorted(_turns(op, emitter.spec), key=lambda turn: turn[:4]):
        leg, key = turn.leg, (turn.leg.journey, turn.wave)
        visit = Visit(*(view and view.tile(turn.spans) for view in leg.visit))
        if turn.receives:
            arrived = emitter.landing(visit.write) if visit.write and not visit.read else None
            arrived = arrived or emitter.scratch(tuple(map(len, turn.spans)), leg.format)
            emitter.commands.append(_message(Receive, op.ring, arrived))
            piece = _combined(emitter, op, arrived, visit.read, budget) if visit.read else arrived
        else:
            # Not sooner: a ring would lock if each member's receive waited for the room of the send before it.
            emitter.free(sent)
            piece = sent = held.pop(key) if leg.hop else emitter.fetch(visit.read)  # type: ignore[arg-type]
            if leg.goes_on:
                emitter.commands.append(_message(Send, op.ring, piece))
        if visit.write and piece != visit.write and (turn.receives or not leg.hop):
            _copy(emitter, piece, visit.write, budget)
        if turn.receives and leg.goes_on:
            held[key] = piece
        elif turn.receives:
            emitter.free(piece)
    emitter.free(sent)


def _turns(op: Collective, spec: ChipSpec) -> Iterator[_Turn]:
    most_bytes = min(_MOST_FLITS * max(spec.link_bytes, spec.bus_bytes // 2), least_staging(spec) // (4 * _AT_ONCE))
    for leg in op.legs:
        for number, spans in enumerate(_slices(leg, 8 * most_bytes // leg.format.stored_bits, spec.word_bytes)):
            wave = number * op.lanes + leg.lane
            if leg.hop:
                yield _Turn(wave // _AT_ONCE, leg.hop - 1, wave, True, leg, spans)
            if leg.goes_on or not leg.hop:
                yield _Turn(wave // _AT_ONCE, leg.hop, wave, False, leg, spans)


def _slices(leg: Leg, most: int, multiple: int) -> Iterator[tuple[range, ...]]:
    """Of at most so many elements, and with no more axes than a message has loops."""
    *outer, columns = leg.shape
    spans = [even_spans(columns, most, min(multiple, 1 << (most.bit_length() - 1)))]
    for size in reversed(outer):
        most //= len(spans[0][0])
        spans.insert(0, even_spans(size, most if len(spans) <= LOOPS else 1))
    return itertools.product(*spans)


def _message(kind: type[Message], ring: Ring, piece: View) -> Message:
    """Its rows follow from the shape alone, which both ends know."""
    counts, strides = ((*[1] * LOOPS, *each[:-1])[-LOOPS:] for each in (piece.shape, piece.strides))
    steps = tuple(piece.in_bytes(stride) * (count > 1) for count, stride in zip(counts, strides, strict=True))
    assert math.prod(counts) * piece.shape[-1] == piece.size
    size = piece.format.stored_bytes(piece.shape[-1])
    return kind(ring=ring, size=size, counts=counts, sram=piece.address, sram_strides=steps)


def _combined(emitter: Emitter, op: Collective, arrived: View, own: View, budget: int) -> View:
    assert op.combine is not None
    addend = emitter.fetch(own)
    total = Value.combined(op.combine, [Value.of(arrived), Value.of(addend)], not own.format.is_integer)
    lower_map(emitter, Map(module=op.module, target=arrived, value=total), budget)
    emitter.free(addend)
    return arrived


def _copy(emitter: Emitter, piece: View, target: View, budget: int) -> None:
    if target.buffer.in_sram:
        lower_map(emitter, Map(module="", target=target, value=Value.of(piece)), budget)
    else:
        emitter.move(Store, piece, target)
