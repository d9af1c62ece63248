"""What a server does for one token of one sequence, block by block. All sizes count elements."""

import enum
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


class Cut(enum.Enum):
    """How tensor parallelism shares a matrix out. A cut along K leaves partial sums, which an all-reduce adds up."""

    NONE = enum.auto()
    ALONG_N = enum.auto()
    ALONG_K = enum.auto()


@dataclass(frozen=True)
class Linear:
    """A stack of `count` matrices of weights, by which a token is multiplied so many `times`.

    If it is `routed`, those are experts, and a token chooses `times` of them. Linears of one block with the same
    `source` read the same tensor. The last of several partial sums that are added together is `reduced`.
    """

    module: str
    n: int
    k: int
    count: int = 1
    times: int = 1
    routed: bool = False
    source: int = -1
    cut: Cut = Cut.NONE
    reduced: bool = False
    written_densely: bool = False
    """Whether the model's own code runs all these experts on every token."""

    @property
    def weights(self) -> int:
        return self.count * self.n * self.k

    def touched(self, tokens: float) -> float:
        """The matrices that so many tokens are expected to use, if each chooses its experts at random."""
        return self.count * (1 - (1 - self.times / self.count) ** tokens) if self.routed else self.count


@dataclass(frozen=True)
class Cache:
    """A tensor that grows by `elements` with each token, up to a `window` of them. It can be cut into its `heads`."""

    elements: int
    heads: int
    window: int | None

    def tokens(self, context: float) -> float:
        return min(context, self.window or context)


@dataclass(frozen=True)
class Attention:
    """`heads` of queries over the `caches`. If those are latent, the `expansion` makes keys and values of them."""

    module: str
    heads: int
    key_size: int
    value_size: int
    caches: tuple[Cache, ...]
    expansion: Linear | None = None

    @property
    def cached(self) -> int:
        return sum(cache.elements for cache in self.caches)

    @property
    def key_heads(self) -> int:
        return min(self.heads, *(cache.heads for cache in self.caches))

    def keys(self, context: float) -> float:
        return max(cache.tokens(context) for cache in self.caches)

    def absorbed(self) -> tuple[Linear, "Attention", Linear]:
        """The same result without expanding the cache: the expansion is applied to the queries, and to the results."""
        assert self.expansion is not None
        module, latent = self.expansion.module, self.expansion.k
        expanded_key = self.expansion.n // self.heads - self.value_size
        before, after = (
            Linear(module, n, k, self.heads, self.heads, cut=Cut.ALONG_N)
            for n, k in ((latent, expanded_key), (self.value_size, latent))
        )
        key_size = self.key_size - expanded_key + latent
        return before, Attention(self.module, self.heads, key_size, latent, self.caches), after


@dataclass(frozen=True, eq=False)
class Block:
    """Layers of one kind are one object. Modules are named from the block on.

    The lanes do `operations` on every chip that shares a tensor, and `cut_operations` on all of them together. A
    recurrent `state` has the same size whatever the context.
    """

    linears: tuple[Linear, ...] = ()
    attentions: tuple[Attention, ...] = ()
    caches: tuple[Cache, ...] = ()
    state: int = 0
    operations: float = 0
    cut_operations: float = 0

    @property
    def matrices(self) -> list[Linear]:
        return [*self.linears, *(each.expansion for each in self.attentions if each.expansion)]


@dataclass(frozen=True)
class Anatomy:
    """The `blocks` are named in `names`, and have `width` elements between them. The `head` makes the logits.

    `other_weights` are in no matrix: embeddings, norms and biases. Where blocks share their matrices, only a
    `distinct_share` of those is stored. `doubts` says what may be counted wrongly.
    """

    stem: Block
    blocks: tuple[Block, ...]
    head: Block
    names: tuple[str, ...]
    width: int
    other_weights: int = 0
    distinct_share: float = 1
    doubts: tuple[str, ...] = ()

    @property
    def all_blocks(self) -> tuple[Block, ...]:
        return self.stem, *self.blocks, self.head

    def kinds(self) -> Iterable[tuple[Block, int]]:
        """Each distinct block, and how many there are of it."""
        return Counter(self.all_blocks).items()

    @property
    def weights(self) -> int:
        return self.other_weights + sum(times * x.weights for block, times in self.kinds() for x in block.matrices)

    @property
    def cached_per_token(self) -> int:
        return sum(times * cache.elements for block, times in self.kinds() for cache in block.caches)

    @property
    def state(self) -> int:
        return sum(times * block.state for block, times in self.kinds())

    def cache_reads(self, context: int, steps: int, *, by_each_head: bool = False) -> int:
        """The elements that so many decode steps read after a `context`.

        `by_each_head` counts the B operands of attention's products instead, where heads that share keys are apart.
        """
        total = 0
        for block, times in self.kinds():
            for attention in block.attentions:
                own = attention.absorbed()[1] if attention.expansion else attention
                operands = (own.key_size + own.value_size) * (1 if attention.expansion else own.heads)
                most = int(own.keys(context + steps))
                growing = range(min(context, most) + 1, most + 1)
                keys = sum(growing) + most * (steps - len(growing))
                total += times * keys * (operands if by_each_head else own.cached)
        return total

    @property
    def experts(self) -> int:
        """Of a layer, or 0."""
        return max((linear.count for block, _ in self.kinds() for linear in block.linears if linear.routed), default=0)

    @property
    def heads(self) -> int:
        """Of queries, or without attention a number that divides what most layers have."""
        return max((attention.heads for block, _ in self.kinds() for attention in block.attentions), default=64)

    @property
    def has_dense_experts(self) -> bool:
        return any(linear.written_densely for block, _ in self.kinds() for linear in block.linears)

    @property
    def is_latent(self) -> bool:
        return any(attention.expansion for block, _ in self.kinds() for attention in block.attentions)
