"""Shares programs out among chips, and each chip's among its cores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Ring
from macgrid.spec.parallelism import Parallelism

from ..builder import Shared
from ..collectives import Collective
from ..layouts import Move, Moves, trimmed
from ..ops import Graph, Map, Op, Product
from ..regions import Columns, Cut, in_rows, may_overlap
from ..values import Value
from ..views import Buffer, Role, View
from .partition import Partition
from .plans import PLANS, DataPlan, PipelinePlan, Plan, TensorPlan, batch_of

_MOST_BATCHES = 4  # For each stage of a pipeline.
_LEAST_ROW_TILES = 2  # With fewer rows than this many tiles have columns, a product waits for its weights.


class Piece(NamedTuple):
    """Some elements of an input or an output, and where a chip has them."""

    of_tensor: View
    on_chip: View


class Share(NamedTuple):
    """One chip's part of a program: the `ops` of each core, and the pieces of each input and output."""

    ops: list[list[Op]]
    inputs: list[list[Piece]]
    outputs: list[list[Piece]]


def entire(ports: Iterable[View]) -> list[list[Piece]]:
    return [[Piece(in_rows(port), in_rows(port))] for port in ports]


def among_chips(
    graphs: Mapping[str, Graph], spec: ChipSpec, shared: Shared, parallel: Parallelism
) -> list[dict[str, Share]]:
    """For chips of one core."""
    if parallel.chips == 1:
        return [{name: Share([x.ops], entire(x.inputs), entire(x.outputs)) for name, x in graphs.items()}]
    plan = PLANS[parallel.kind](spec, shared, parallel.chips, list(graphs.values()))
    batches = {name: _batches(x, plan) if isinstance(plan, PipelinePlan) else [x] for name, x in graphs.items()}
    partitions = _partitioned(batches, plan, Ring.CHIPS)
    outputs = {name: [partitions[name].pieces(view) for view in graphs[name].outputs] for name in graphs}

    def shares_of(chip: int) -> dict[str, Share]:
        ops = {name: _scheduled(partitions[name].ops[chip]) for name in graphs}
        read_out = [piece for ports in outputs.values() for pieces in ports for piece in pieces[chip]]
        moves = trimmed([op for each in ops.values() for op in each], tuple(Role), read_out)

        def written_in(port: View) -> list[View]:
            return [moves[port.buffer].columns.of(port.buffer)] if port.buffer in moves else [in_rows(port)]

        def located(ports: Iterable[list[View]]) -> list[list[Piece]]:
            return [[Piece(piece, moves.view(piece)) for piece in pieces] for pieces in ports]

        return {
            name: Share(
                [moves.ops(ops[name])],
                located(map(written_in, graph.inputs)),
                located(pieces[chip] for pieces in outputs[name]),
            )
            for name, graph in graphs.items()
        }

    return [shares_of(chip) for chip in range(parallel.chips)]


def among_cores(shares: Mapping[str, Share], spec: ChipSpec, shared: Shared) -> dict[str, Share]:
    """Cores have the constants, the inputs and the outputs in common, and each its own states."""
    if spec.cores == 1:
        return dict(shares)
    graphs = {name: [Graph(_with_outputs_unread(share))] for name, share in shares.items()}
    partitions = _partitioned(graphs, TensorPlan(spec, shared, spec.cores, [x for (x,) in graphs.values()]), Ring.CORES)
    ops: dict[str, list[list[Op]]] = {name: [] for name in shares}
    for core in range(spec.cores):
        own = {name: _scheduled(partitions[name].ops[core]) for name in shares}
        moves = trimmed([op for each in own.values() for op in each], (Role.TEMPORARY, Role.STATE))
        for name in shares:
            ops[name].append(moves.ops(own[name]))
    return {name: share._replace(ops=ops[name]) for name, share in shares.items()}


def _partitioned(batches: Mapping[str, Sequence[Graph]], plan: Plan, ring: Ring) -> dict[str, Partition]:
    """A first try finds where each state should live, which all programs must agree on."""

    def attempt(homes: Mapping[Buffer, Cut]) -> dict[str, Partition]:
        partitions = {name: Partition(ring, plan.members, homes) for name in batches}
        for name, graphs in batches.items():
            for graph in graphs:
                plan.apply(graph, partitions[name])
            partitions[name].finish()
        return partitions

    partitions = attempt({})
    homes = {buffer: cut for each in partitions.values() for buffer, cut in each.wishes.items()}
    return attempt(homes) if homes else partitions


def _scheduled(ops: Sequence[Op]) -> list[Op]:
    """The needed ops, with each collective as early as it can be. Collectives keep their order, as the ring needs."""
    order: list[Op] = []
    for op in Graph(list(ops)).needed_ops():
        place = len(order)
        while isinstance(op, Collective) and place and _may_pass(op, order[place - 1]):
            place -= 1
        order.insert(place, op)
    return order


def _may_pass(collective: Collective, earlier: Op) -> bool:
    used = {view.buffer for view in (earlier.target, *earlier.sources)}
    needs_it = any(view.buffer is earlier.target.buffer for view in collective.sources)
    return not (isinstance(earlier, Collective) or needs_it or collective.target.buffer in used)


def _batches(graph: Graph, pipeline: Plan) -> list[Graph]:
    """The batch in parts that follow each other through a pipeline, if each part is worth reading the weights for."""
    products = [op for op in graph.ops if isinstance(op, Product)]
    rows = max(products, key=lambda op: op.sizes.n * op.sizes.k).sizes.m if products else 0
    most = rows // (_LEAST_ROW_TILES * pipeline.spec.core.cols)
    count = min(most, batch_of(graph), _MOST_BATCHES * pipeline.members)
    if count < 2:
        return [graph]
    partition = Partition(Ring.CHIPS, count, {})
    DataPlan(pipeline.spec, pipeline.shared, count, [graph]).apply(graph, partition)
    if not _are_independent(partition.ops, graph):
        return [graph]
    return [replace(graph, ops=trimmed(ops, [Role.TEMPORARY]).ops(ops)) for ops in partition.ops]


def _are_independent(parts: Sequence[Sequence[Op]], whole: Graph) -> bool:
    """Whether parts of a batch may run in turn: none needs another, repeats a product, or changes another's state."""
    once = {id(op) for op in whole.ops if op.sizes.count or op.target.buffer.role == Role.STATE}
    if any(isinstance(op, Collective) or id(op) in once for ops in parts for op in ops):
        return False
    writes: dict[Buffer, list[tuple[int, View]]] = defaultdict(list)
    for part, ops in enumerate(parts):
        for op in (each for each in ops if each.target.buffer.role == Role.STATE):
            writes[op.target.buffer].append((part, op.target))
    reads = ((part, view) for part, ops in enumerate(parts) for op in ops for view in op.sources)
    return not any(
        writer != part and may_overlap(view, written) for part, view in reads for writer, written in writes[view.buffer]
    )


def _with_outputs_unread(share: Share) -> list[Op]:
    """A core may not touch what another writes to memory. So an output that several ops use is copied at the end."""
    (ops,) = share.ops
    users = Counter(view.buffer for op in ops for view in (op.target, *op.sources))
    shared = [buffer for buffer, count in users.items() if buffer.role == Role.OUTPUT and count > 1]
    moves = Moves({each: Move(Buffer(each.size, each.format), Columns(1, range(1)), 1) for each in shared})
    results = [view for pieces in share.outputs for _, view in pieces if view.buffer in moves]
    return [*moves.ops(ops), *(Map(module=ops[-1].module, target=x, value=Value.of(moves.view(x))) for x in results)]
