"""Finds what a server would do for a token, from how values flow through the model's own code. It knows no names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from ..serving.anatomy import Anatomy, Attention, Block, Cache, Cut, Linear
from .probe import Probe, probe
from .recording import Node, storage

_CHOICES = ("topk", "argmax", "max", "sort")
_COPIES = ("clone", "cat", "copy", "_to_copy", "_unsafe_view", "index", "embedding", "stack", "repeat", "roll", "new_")


@dataclass(eq=False)
class _Op:
    """A linear layer or attention, while it is being found. `inputs` are the nearest such ops before it."""

    found: Any
    inputs: frozenset["_Op"]
    computed: int = 0
    """The rows that the model's own code multiplies, for a token."""

    def follows(self, other: "_Op") -> bool:
        return other in self.inputs or any(each.follows(other) for each in self.inputs)


@dataclass(frozen=True)
class _Flow:
    """What a tensor is made of: the nearest `ops`, and the `caches` that make it grow with the context."""

    ops: frozenset[_Op] = frozenset()
    caches: frozenset[int] = frozenset()
    scores: frozenset[_Op] = frozenset()
    expansions: frozenset[Linear] = frozenset()

    def __or__(self, other: "_Flow") -> "_Flow":
        return _Flow(**{name: own | getattr(other, name) for name, own in vars(self).items()})


@dataclass
class _Values:
    """Of the whole step: the parameter that each storage holds or is a copy of, and those that depend on the token."""

    weights: dict[int, Tensor]
    varying: set[int]
    doubts: dict[str, None] = field(default_factory=dict)


def dissect(model: Any) -> Anatomy:
    step = probe(model)
    values = _values(model, step)
    first, last = (step.calls[0].nodes.start, step.calls[-1].nodes.stop) if step.calls else (0, 0)
    kinds: dict[object, Block] = {}
    for name, kind, nodes, results in step.calls:
        if kind not in kinds:
            width = getattr(model.config.get_text_config(), "hidden_size", results[0].shape[-1])
            own = step.nodes[nodes.start : nodes.stop]
            kinds[kind] = _Dissection(step, values, f"{name}.").block(own, results, width)
    stem, head = (_Dissection(step, values, "").block(nodes) for nodes in (step.nodes[:first], step.nodes[last:]))
    for each in step.host:
        if "matches" not in each.reason:
            values.doubts[f"{each.op} in {each.module} counts as one operation an element, as {each.reason}"] = None

    anatomy = Anatomy(
        stem,
        tuple(kinds[call.kind] for call in step.calls),
        head,
        tuple(call.name for call in step.calls),
        width=step.calls[0].results[0].numel() if step.calls else 0,
        doubts=tuple(values.doubts),
    )
    stored = sum(each.numel() for each in model.parameters())
    if stored < anatomy.weights:
        return replace(anatomy, distinct_share=stored / anatomy.weights)
    return replace(anatomy, other_weights=stored - anatomy.weights)


def _values(model: Any, step: Probe) -> _Values:
    values = _Values({storage(x): x for x in model.parameters()}, {storage(step.tokens), *step.caches, *step.states})
    for node in step.nodes:
        weights = [values.weights[each] for each in node.sources if each in values.weights]
        varies = not values.varying.isdisjoint(node.sources)
        picks_experts = node.name == "index" and weights and weights[0].ndim == 3
        if weights and (picks_experts or not varies):
            values.weights |= dict.fromkeys(map(storage, node.outputs), weights[0])
        elif varies:
            values.varying.update(map(storage, node.outputs))
    return values


class _Dissection:
    """Of one block. What does not depend on the token is done ahead, and copies are fused away."""

    def __init__(self, step: Probe, values: _Values, prefix: str) -> None:
        self._step = step
        self._values = values
        self._prefix = prefix
        self._flows: dict[Node, _Flow] = {}
        self._ops: list[_Op] = []
        self._stacks: dict[int, _Op] = {}
        self._sources: dict[int, int] = {}
        self._choices: list[tuple[Node, _Flow]] = []
        self._keys: frozenset[int] = frozenset()
        self._lanes: list[tuple[int, frozenset[_Op]]] = []

    def block(self, nodes: Sequence[Node], results: Sequence[Tensor] = (), width: int | None = None) -> Block:
        """Outside the repeated blocks there are no `results`, and no `width` of the tensor between them."""
        for node in nodes:
            if not self._values.varying.isdisjoint(node.sources):
                self._flows[node] = self._follow(node)
        routers = self._find_experts()
        leaving = {storage(each) for each in results[:1]}
        writers = (node for node in self._flows if not leaving.isdisjoint(map(storage, node.outputs)))
        last_ops = {op for node in writers for op in self._flows[node].ops}
        self._cut(last_ops, routers, width)

        read = [each for node in nodes for each in node.inputs]
        written = {storage(each) for node in nodes for each in node.outputs}
        states = {storage(each): each.numel() for each in sorted(read, key=Tensor.numel)}
        whole, cut = (sum(self._operations(size, ops, is_cut) for size, ops in self._lanes) for is_cut in (False, True))
        return Block(
            linears=tuple(op.found for op in self._ops if isinstance(op.found, Linear)),
            attentions=tuple(op.found for op in self._ops if isinstance(op.found, Attention)),
            caches=self._caches(written),
            state=sum(size for place, size in states.items() if place in self._step.states),
            operations=whole,
            cut_operations=cut,
        )

    def _module(self, node: Node) -> str:
        return f"{node.module}.".removeprefix(self._prefix).removesuffix(".")

    def _caches(self, storages: Iterable[int]) -> tuple[Cache, ...]:
        """A cache has a storage before the step and another after it."""
        caches = {id(cache): cache for place in storages if (cache := self._step.caches.get(place))}
        return tuple(sorted(caches.values(), key=repr))

    def _flow_of(self, node: Node, place: int) -> _Flow:
        flow = _Flow(caches=frozenset({place} & self._step.caches.keys()))
        for writer in node.sources[place]:
            flow |= self._flows.get(writer, _Flow())
        return flow

    def _follow(self, node: Node) -> _Flow:
        flow = _Flow()
        for place in node.sources:
            flow |= self._flow_of(node, place)
        if node.layers and node.name != "convolution":
            a, b = map(storage, node.factors)
            if a in self._values.weights or b in self._values.weights:
                return self._linear(node, flow)
            if self._flow_of(node, a).scores or flow.caches:
                return self._attention(node, self._flow_of(node, a), self._flow_of(node, b))
        if flow.scores and flow.scores <= flow.ops:  # A statistic of the scores has met the attention's result.
            flow = _Flow(ops=flow.ops)
        if node.name in _CHOICES and node.inputs[0].is_floating_point() and self._gives_indices(node):
            self._choices.append((node, flow))
        if not flow.caches and not node.name.startswith(_COPIES):
            size = max(each.numel() for each in (*node.inputs, *node.outputs) if storage(each) in self._values.varying)
            self._lanes.append((max(size, sum(layer.macs for layer in node.layers)), flow.ops))
        return flow

    def _gives_indices(self, node: Node) -> bool:
        indices = node.outputs[-1]
        return not indices.is_floating_point() and any(storage(indices) in each.sources for each in self._step.nodes)

    def _linear(self, node: Node, flow: _Flow) -> _Flow:
        """Code may take the matrices of a stack one at a time."""
        layer, (a, b) = node.layers[0], node.factors
        weights_first = storage(b) not in self._values.weights
        parameter = self._values.weights[storage(a if weights_first else b)]
        n = layer.m if weights_first else layer.n
        rows = sum(each.macs for each in node.layers) // (n * layer.k)
        module = self._module(node)
        if flow.caches:
            return replace(flow, expansions=flow.expansions | {Linear(module, n, layer.k, cut=Cut.ALONG_N)})

        count = max(1, parameter.numel() // (n * layer.k))
        op = self._stacks.get(id(parameter)) if count > 1 else None
        if op is None or (op.found.n, op.found.k) != (n, layer.k):
            source = self._sources.setdefault(storage(b if weights_first else a), len(self._sources))
            op = _Op(Linear(module, n, layer.k, count, routed=node.name == "_grouped_mm", source=source), flow.ops)
            self._stacks[id(parameter)] = op
            self._ops.append(op)
        op.computed += rows
        op.inputs |= flow.ops - {op}
        return _Flow(ops=frozenset({op}))

    def _attention(self, node: Node, a: _Flow, b: _Flow) -> _Flow:
        """A product by a cache gives scores, and one of those scores by a cache ends the attention."""
        layer, both = node.layers[0], a | b
        if a.scores:
            op = max(a.scores, key=self._ops.index)
            op.found = replace(op.found, value_size=layer.n, caches=self._caches(b.caches | self._keys))
            op.inputs |= b.ops
            return _Flow(ops=frozenset({op}))
        module = self._module(node)
        heads = layer.count * (layer.m if b.caches else layer.n)
        self._keys = both.caches
        expansion = next(iter(b.expansions), None)
        op = _Op(Attention(module, heads, layer.k, 0, self._caches(both.caches), expansion), both.ops)
        self._ops.append(op)
        return _Flow(caches=both.caches, scores=frozenset({op}))

    def _find_experts(self) -> set[_Op]:
        """A stack is of experts if a token chooses among as many. Returns the ops that score the choices."""
        explained: set[_Op] = set()
        for op in self._ops:
            if not isinstance(linear := op.found, Linear):
                continue
            choices = [(node, flow) for node, flow in self._choices if node.inputs[0].shape[-1] == linear.count > 1]
            if linear.routed or choices:
                chosen = op.computed
                if choices and chosen >= linear.count:
                    chosen = choices[-1][0].outputs[-1].numel()
                op.found = replace(linear, times=chosen, routed=True, written_densely=chosen < op.computed)
                explained.update(each for _, flow in choices or self._choices for each in flow.ops)
            else:
                op.found = replace(linear, count=min(linear.count, op.computed), times=op.computed)
        for node, flow in self._choices:
            if flow.scores or explained.isdisjoint(flow.ops):
                self._values.doubts[
                    f"{node.module} makes a choice with {node.name}, but macgrid finds no experts behind it; what a "
                    "server would skip there is counted, and a cache that grows only every few tokens is not"
                ] = None
        return explained

    def _cut(self, last_ops: set[_Op], routers: set[_Op], width: int | None) -> None:
        """What adds to the block's result is cut along K, and what feeds that along N. So only one sum is needed."""
        linears = [op for op in self._ops if isinstance(op.found, Linear)]
        before_attention = {each for op in self._ops if op not in linears for each in op.inputs}
        narrowing = {op for op in linears if any(x not in linears or x.found.n > op.found.n for x in op.inputs)}
        closing = [op for op in linears if op in last_ops | (narrowing - before_attention) and op.found.n == width]
        closing = [op for op in closing if op not in routers]
        feeding = {each for op in closing for each in op.inputs}
        feeding |= {each for op in feeding if isinstance(op.found, Attention) for each in op.inputs}
        for op in linears:
            if op in closing:
                following = closing[closing.index(op) + 1 :][:1]
                op.found = replace(op.found, cut=Cut.ALONG_K, reduced=all(each.follows(op) for each in following))
            elif width is None or (op in feeding and op not in routers):
                op.found = replace(op.found, cut=Cut.ALONG_N)

    @staticmethod
    def _operations(size: int, ops: frozenset[_Op], is_cut: bool) -> float:
        """Of lanes that work on the results of these ops, if those are cut as given."""
        if is_cut != any(isinstance(op.found, Attention) or op.found.cut == Cut.ALONG_N for op in ops):
            return 0
        return size * min((op.found.times / op.computed for op in ops if op.computed), default=1)
