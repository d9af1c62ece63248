"""What a model is made of once it is fused: maps, products, convolutions, attention, and indexed moves."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from .constants import Weights
from .values import Value
from .views import Buffer, Role, View
from .windows import Patches


class Sizes(NamedTuple):
    """`count` products of an M×K matrix and a K×N one."""

    m: int = 0
    n: int = 0
    k: int = 0
    count: int = 0  # type: ignore[assignment]


class Condition(NamedTuple):
    """Holds if `count`, which is one INT32, has one of the `values`. Estimates take it to be `likely`."""

    count: View  # type: ignore[assignment]
    values: range
    likely: int


@dataclass(kw_only=True)
class Op:
    """An op with a `condition` runs only if that holds.

    One that is private to an `expert` has that one's number among its layer's `experts`. All those add into one buffer,
    which starts as zeros, and nothing else that they write is read by another's ops.
    """

    kind: ClassVar[str]
    concerns_others: ClassVar[bool] = False

    module: str
    target: View
    condition: Condition | None = None
    expert: int | None = None
    experts: int = 0

    @property
    def operands(self) -> Iterable[View]:
        raise NotImplementedError

    @property
    def sources(self) -> Iterable[View]:
        """All that it reads."""
        return (*self.operands, self.condition.count) if self.condition else self.operands

    @property
    def sizes(self) -> Sizes:
        return Sizes()


@dataclass(kw_only=True)
class Map(Op):
    """The target gets the value. Along the last axis every stride is 1, or 0; a fold's target has 0."""

    kind = "map"

    value: Value

    @property
    def operands(self) -> Iterable[View]:
        return self.value.leaves


@dataclass(frozen=True)
class Matrices:
    """A factor of a product, as [..., rows, K], with any block `scales`. `Weights` are a flat view of their bytes."""

    elements: View
    scales: View | None = None

    @property
    def weights(self) -> Weights | None:
        contents = self.elements.buffer.contents
        return contents if isinstance(contents, Weights) else None

    def changed(self, change: Callable[[View], View]) -> "Matrices":
        return Matrices(change(self.elements), None if self.scales is None else change(self.scales))

    def rows(self, span: range) -> "Matrices":
        return self.changed(lambda view: view.narrow(0, span.start, len(span)))


class Requantizing(NamedTuple):
    """How sums become INT8. `multipliers` is [n, 2]: a multiplier and a shift for each column."""

    multipliers: View
    zero_point: int
    low: int
    high: int


@dataclass(kw_only=True)
class Product(Op):
    """target[..., m, n] = Σ a[..., m, k] · b[..., n, k] + bias[n]."""

    kind = "product"

    a: Matrices
    b: Matrices
    bias: View | None = None
    requantizing: Requantizing | None = None

    @property
    def operands(self) -> Iterable[View]:
        multipliers = self.requantizing and self.requantizing.multipliers
        return filter(None, (self.a.elements, self.a.scales, self.b.elements, self.b.scales, self.bias, multipliers))

    @property
    def sizes(self) -> Sizes:
        *batch, m, n = self.target.shape
        return Sizes(m, n, self.a.elements.shape[-1], math.prod(batch))


@dataclass(kw_only=True)
class Convolution(Product):
    """A product whose rows are the `patches` of A. A and the target are [image, y, x, channel].

    Beyond its edges, an image reads as the code `fill`.
    """

    kind = "convolution"

    patches: Patches
    fill: int = 0

    @property
    def sizes(self) -> Sizes:
        *places, filters = self.target.shape
        groups = self.patches.groups
        return Sizes(math.prod(places), filters // groups, self.patches.group_k, groups)


@dataclass(kw_only=True)
class Attention(Op):
    """target = softmax(logits) · v, where the first leaf of `logits` is q · kᵀ, which is never stored.

    `q`, `logits` and the target are [..., query, member of the group, column], and `k` and `v` are [..., key, column].
    """

    kind = "attention"

    q: View
    k: View
    v: View
    logits: Value

    @property
    def operands(self) -> Iterable[View]:
        return self.q, self.k, self.v, *self.logits.leaves[1:]

    @property
    def sizes(self) -> Sizes:
        """The product by the values counts as a longer K of the one by the keys."""
        *heads, queries, group, key_size = self.q.shape
        return Sizes(queries * group, self.k.shape[-2], key_size + self.v.shape[-1], math.prod(heads))


@dataclass(kw_only=True)
class Gather(Op):
    """target[i] = table[indices[i]]. The table lies in memory."""

    kind = "gather"

    table: View
    indices: View

    @property
    def operands(self) -> Iterable[View]:
        return self.table, self.indices


@dataclass(kw_only=True)
class Scatter(Op):
    """target[indices[i]] = rows[i]. The target lies in memory."""

    kind = "scatter"

    rows: View
    indices: View

    @property
    def operands(self) -> Iterable[View]:
        return self.rows, self.indices


@dataclass
class Graph:
    """One program. Run-time scalar n takes the values `scalars[n]`."""

    ops: list[Op] = field(default_factory=list)
    inputs: list[View] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    scalars: list[range] = field(default_factory=list)

    def needed_ops(self) -> list[Op]:
        """Without those that no output, no state and no other core depends on."""
        needed = []
        read: set[Buffer] = set()
        for op in reversed(self.ops):
            if op.concerns_others or op.target.buffer.role != Role.TEMPORARY or op.target.buffer in read:
                needed.append(op)
                read.update(view.buffer for view in op.sources)
        return needed[::-1]
