"""The time of a collective on a ring, a torus or a switch, within servers and between them."""

import math
from typing import NamedTuple

from macgrid.spec.chip import Chip
from macgrid.spec.link import RING, SWITCH, Link
from macgrid.spec.sheet import Fit

from .ops import Collective, Tally

ALL_REDUCE, ALL_GATHER, ALL_TO_ALL, POINT_TO_POINT = "all_reduce", "all_gather", "all_to_all", "point_to_point"


class _Route(NamedTuple):
    """Each of its `steps` waits for the one before. The busiest link carries `load` times the tensor's bytes."""

    steps: float
    load: float


def collective_tally(op: Collective, chip: Chip, fit: Fit) -> Tally:
    if op.members == 1 or chip.link is None:
        return Tally()
    sent = op.octets * _route(op.kind, Link(topology=SWITCH), op.members, 1).load
    cycles = fit.launch_us * chip.clock_mhz + _cycles(op, chip.link, fit, chip.clock_mhz)
    return Tally(links=cycles, bytes_sent=sent)


def _cycles(op: Collective, link: Link, fit: Fit, clock_mhz: float) -> float:
    if link.server is None or link.between_servers is None or op.members * op.stride <= link.server:
        return _on_one_level(op, link, fit, clock_mhz)
    inside = 1 if op.kind == POINT_TO_POINT else max(1, link.server // op.stride)
    servers = math.ceil(op.members / inside)
    # All-to-all sends each part straight to its chip. Else a server's chips each take a part of its sum to the others.
    is_direct = op.kind == ALL_TO_ALL
    near = Collective(op.kind, op.octets / servers if is_direct else op.octets, inside, op.stride)
    ports = op.members - (servers - 1) * inside  # Of the last server, which may not be full.
    far = Collective(op.kind, op.octets if is_direct else op.octets / ports, servers, max(1, op.stride // link.server))
    levels = _on_one_level(near, link, fit, clock_mhz), _cycles(far, link.between_servers, fit, clock_mhz)
    return max(levels) if is_direct else sum(levels)


def _on_one_level(op: Collective, link: Link, fit: Fit, clock_mhz: float) -> float:
    """Short messages wait for the steps, and long ones for the wire. Those in between fill neither well."""
    if op.members == 1:
        return 0
    steps, load = _route(op.kind, link, op.members, op.stride)
    overhead = steps * fit.step_us * clock_mhz
    wire = load * op.octets / (link.bandwidth * fit.link_share)
    return steps * link.latency + overhead + wire + math.sqrt(overhead * wire)


def _route(kind: str, link: Link, members: int, stride: int) -> _Route:
    """On a ring, groups whose members lie apart share the links. On a torus, each group has a torus of its own."""
    others = (members - 1) / members
    if link.topology == SWITCH:
        farthest, mean_hops, links, rounds = 1.0, others, 1.0, math.log2(members)
    elif link.topology == RING:
        farthest, mean_hops, links = stride * (members - 1), (members - 1) / 2, 1 / stride
        rounds = farthest
    else:
        dimensions = min(link.dimensions, math.log2(members))
        side = members ** (1 / dimensions)
        farthest, mean_hops, links = dimensions * side / 2, dimensions * side / 4, dimensions * min(2, side - 1)
        rounds = farthest
    if kind == POINT_TO_POINT:
        return _Route(stride, stride) if link.topology == RING else _Route(1, 1)
    if kind == ALL_TO_ALL:
        return _Route(farthest, mean_hops / links)
    passes = 2 if kind == ALL_REDUCE else 1
    return _Route(passes * rounds, passes * others / links)
