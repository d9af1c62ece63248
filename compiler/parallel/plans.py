"""Where each op runs, under each kind of parallelism."""

import itertools
import math
from collections.abc import Iterable, Sequence

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Ring
from macgrid.spec.errors import MacgridError

from ..builder import Shared
from ..collectives import Collective
from ..ops import Attention, Gather, Graph, Map, Op, Product
from ..regions import Cut
from ..views import Buffer, Role, View, even_shares
from .axes import Axis, axes_of
from .partition import Partition

_LEAST_CYCLES = 64  # A product without weights that takes fewer is not worth a message.
_LEAST_TABLE_BYTES = 1 << 16

Choice = tuple[Axis, list[range]]


class Plan:
    """An op follows the cut of what it reads or writes, and an expert lives on one member. All run the rest."""

    cuts_sums = False

    def __init__(self, spec: ChipSpec, shared: Shared, members: int, graphs: Sequence[Graph]) -> None:
        self.spec = spec
        self.shared = shared
        self.members = members
        # A chip has only some of the experts, so its cores count those afresh.
        present = sorted({op.expert for graph in graphs for op in graph.ops if op.expert is not None})
        self._homes = {expert: place % members for place, expert in enumerate(present)}

    def apply(self, graph: Graph, partition: Partition) -> None:
        for op in graph.ops:
            if isinstance(op, Collective):
                partition.share_links(op)
            elif op.expert is not None:
                partition.place_expert(op, self._homes[op.expert])
            elif choice := self._choose(op, self._axes(op), partition):
                partition.cut(op, *choice)
            else:
                partition.replicate(op)

    def _axes(self, op: Op) -> list[Axis]:
        return [axis for axis in axes_of(op, self.spec, self.shared) if self.cuts_sums or not axis.combine]

    def _choose(self, op: Op, axes: Sequence[Axis], partition: Partition) -> Choice | None:
        """The target's cut counts first, and then that of the largest source."""
        choices = []
        for axis in axes:
            for view, place in axis.places:
                cut = self._cut_of(view.buffer, partition)
                spans = cut and cut.spans(view, place)
                if not spans or any(span.start % axis.multiple for span in spans if span):
                    continue
                if sum(map(bool, spans)) >= (1 if view is op.target else self._least_members):
                    choices.append(((view is op.target, view.compact().size), (axis, spans)))
        return max(choices, key=lambda choice: choice[0])[1] if choices else None

    @property
    def _least_members(self) -> int:
        """Those that must have a share of a source, for an op to follow it."""
        return 2

    def _cut_of(self, buffer: Buffer, partition: Partition) -> Cut | None:
        return partition.cuts.get(buffer) if partition.scarce[buffer] else None

    def _evenly(self, axes: Iterable[Axis]) -> Choice | None:
        """Along the first of the axes that leave the smallest largest share."""
        choices = [(axis, even_shares(axis.size, self.members, axis.multiple)) for axis in axes]
        return min(choices, key=lambda choice: len(choice[1][0]) / choice[0].size, default=None)


class ExpertPlan(Plan):
    def __init__(self, spec: ChipSpec, shared: Shared, members: int, graphs: Sequence[Graph]) -> None:
        super().__init__(spec, shared, members, graphs)
        experts = max((op.experts for graph in graphs for op in graph.ops), default=0)
        if not experts:
            raise MacgridError("this model has no mixture of experts; choose tensor, pipeline or data parallelism")
        _require(members, experts, f"this model has {experts} experts in a layer")


class TensorPlan(Plan):
    """Products are cut along their columns, and attention by its heads. No sum is cut, so none changes its order."""

    def _choose(self, op: Op, axes: Sequence[Axis], partition: Partition) -> Choice | None:
        def named(*names: str) -> Choice | None:
            return self._evenly(axis for name in names for axis in axes if axis.name == name)

        m, n, *_ = op.sizes
        whole_tiles = self.members * self.spec.core.cols
        product_axis = "rows" if n < whole_tiles <= m else "columns"
        if isinstance(op, Product) and op.b.weights:
            return named(product_axis) or named("batch", "rows")
        if followed := super()._choose(op, axes, partition):
            return followed
        if isinstance(op, Attention):
            return named("batch", "group") or named("rows")
        if isinstance(op, Product) and math.prod(op.sizes) >= _LEAST_CYCLES * self.spec.multipliers:
            return named("batch", product_axis)
        if isinstance(op, Gather) and partition.ring == Ring.CHIPS and _is_large_constant(op.table):
            return named("columns")
        return self._evenly(axes) if op.target.buffer.role == Role.OUTPUT else None


def _is_large_constant(view: View) -> bool:
    return view.buffer.role == Role.CONSTANT and view.buffer.octets >= _LEAST_TABLE_BYTES


class DataPlan(Plan):
    """Inputs are cut along their batch. A sum over that, such as a weight's gradient, ends in an all-reduce."""

    cuts_sums = True

    def __init__(self, spec: ChipSpec, shared: Shared, members: int, graphs: Sequence[Graph]) -> None:
        super().__init__(spec, shared, members, graphs)
        batch = min(map(batch_of, graphs))
        _require(members, batch, f"the inputs have a batch of {batch}")

    def apply(self, graph: Graph, partition: Partition) -> None:
        batch = batch_of(graph)
        for view in _data_inputs(graph):
            if view.shape[0] == batch:
                partition.cuts[view.buffer] = Cut.along(view, 0, even_shares(batch, self.members))
        super().apply(graph, partition)

    def _choose(self, op: Op, axes: Sequence[Axis], partition: Partition) -> Choice | None:
        """Rows that mix the batch with an outer axis cannot follow its cut. They are shared out anew."""
        followed = super()._choose(op, axes, partition)
        is_layer = isinstance(op, Attention) or (isinstance(op, Product) and op.b.weights)
        if followed or not is_layer:
            return followed
        return self._evenly(axis for axis in axes if axis.name in ("batch", "rows"))

    @property
    def _least_members(self) -> int:
        return self.members

    def _cut_of(self, buffer: Buffer, partition: Partition) -> Cut | None:
        return partition.cuts.get(buffer)


def _data_inputs(graph: Graph) -> list[View]:
    """Without weights of its own, a model may take them as inputs to train them. Those have an output's shape."""
    results = set() if any(map(_weights_of, graph.ops)) else {view.shape for view in graph.outputs}
    inputs = [view for view in graph.inputs if view.shape and view.size]
    return [view for view in inputs if view.shape not in results] or inputs


def batch_of(graph: Graph) -> int:
    return next((view.shape[0] for view in _data_inputs(graph)), 1)


class PipelinePlan(Plan):
    """Each member has a run of the layers. A map of what all members have is made where it is needed."""

    def __init__(self, spec: ChipSpec, shared: Shared, members: int, graphs: Sequence[Graph]) -> None:
        super().__init__(spec, shared, members, graphs)
        costs: dict[Buffer, float] = {}  # In cycles. An expert counts for the layer before it, which routes.
        layer = None
        for op in graphs[-1].ops:
            if weights := _weights_of(op):
                layer = weights if op.expert is None or layer is None else layer
                cycles = max(weights.octets / spec.bus_bytes, math.prod(op.sizes) / spec.multipliers)
                costs[layer] = costs.get(layer, 0) + cycles
        _require(members, len(costs), f"this model's layers with weights, apart from experts, number {len(costs)}")

        self._stages: dict[Buffer, int] = {}
        stage, total = -1, sum(costs.values())
        for place, (weights, so_far) in enumerate(zip(costs, itertools.accumulate(costs.values()), strict=True)):
            is_due = (so_far - costs[weights] / 2) * members >= (stage + 1) * total
            stage += is_due or len(costs) - place < members - stage
            self._stages[weights] = stage

    def apply(self, graph: Graph, partition: Partition) -> None:
        stage = 0
        for op in graph.ops:
            stage = self._stages.get(_weights_of(op), stage)  # type: ignore[arg-type]
            is_cheap = isinstance(op, Map) and op.expert is None and op.target.buffer.role == Role.TEMPORARY
            if is_cheap and not any(partition.scarce[view.buffer] or _is_state(view) for view in op.sources):
                partition.replicate(op)
            else:
                partition.place(op, stage)


def _is_state(view: View) -> bool:
    return view.buffer.role == Role.STATE


def _weights_of(op: Op) -> Buffer | None:
    if isinstance(op, Product) and (op.b.weights or (_is_state(op.b.elements) and op.sizes.count == 1)):
        return op.b.elements.buffer
    return None


def _require(members: int, most: int, reason: str) -> None:
    if members > most:
        counts = f"2 to {most} chips" if most > 2 else "2 chips" if most == 2 else "one chip"
        raise MacgridError(f"{reason}, and that cannot be shared among {members} chips; use {counts}, or another split")


PLANS: dict[str, type[Plan]] = {
    "tensor": TensorPlan,
    "pipeline": PipelinePlan,
    "data": DataPlan,
    "expert": ExpertPlan,
}
