"""One pass of some sequences through a model: the ops of the busiest chip, and their time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from macgrid.compiler.ops import Sizes

from ..coarse import ops
from ..coarse.network import ALL_REDUCE, ALL_TO_ALL
from ..coarse.ops import Collective, Map, Product, Tally, Widths
from .anatomy import Attention, Block, Cut, Linear
from .job import ACTIVATION_BYTES, STATE_BYTES, Job

_ATTENTION_BACKWARD = 2.5  # Four products for the gradients, and the scores again, where the forward pass has two.


@dataclass(frozen=True)
class Pass:
    """So many `sequences` of a chip take `tokens` new ones each, after which they have a `context`.

    The chips that share out the experts have `pooled` sequences together.
    """

    sequences: float
    tokens: int
    context: float
    trains: bool = False
    pooled: float | None = None


class Step(NamedTuple):
    """An op of a block, and those that go with it. `sizes` are the first one's."""

    module: str
    kind: str
    ops: list[ops.Op]

    @property
    def sizes(self) -> Sizes:
        match op := self.ops[0]:
            case Product():
                return Sizes(*map(math.ceil, (op.m, op.n, op.k, op.count)))
            case ops.Attention():
                sizes = op.queries * op.group, op.keys, op.key_size + op.value_size, op.count
                return Sizes(*map(math.ceil, sizes))
        return Sizes()

    def tally(self, job: Job) -> Tally:
        return sum(map(job.timing.of, self.ops), Tally())


def steps(job: Job, block: Block, run: Pass) -> list[Step]:
    """The same steps for any split, of which a collective may then take no time."""
    if block is job.anatomy.head and not run.trains:
        run = replace(run, tokens=1)  # Only the last token's logits are needed.
    linears, attentions = list(block.linears), []
    for attention in block.attentions:
        if attention.expansion and run.tokens < run.context:
            before, attention, after = attention.absorbed()
            linears += [before, after]
        elif attention.expansion:
            linears.append(attention.expansion)
        attentions.append(attention)
    linears = _merged(linears)
    products = [_product(job, linear, run, job.is_sparse(block)) for linear in linears]

    found = [
        Step(linear.module, "product", _with_gradients(x, run)) for linear, x in zip(linears, products, strict=True)
    ]
    found += [_attention(job, attention, run) for attention in attentions]
    found.append(_lanes(job, block, run, products))
    found += [step for linear in linears for step in _collectives(job, linear, run)]
    return found


def _merged(linears: list[Linear]) -> list[Linear]:
    """A server joins the matrices that read the same tensor, such as those of queries, keys and values."""
    joined: dict[object, Linear] = {}
    for place, linear in enumerate(linears):
        key = replace(linear, module="", n=0) if linear.source >= 0 and linear.cut != Cut.ALONG_K else place
        if (first := joined.get(key)) is None:
            joined[key] = linear
        else:
            name = f"{first.module}+{linear.module.rpartition('.')[2]}"
            joined[key] = replace(first, module=name, n=first.n + linear.n)
    return list(joined.values())


def _product(job: Job, linear: Linear, run: Pass, sparse: bool) -> Product:
    """Where there are more chips than experts, the copies of an expert share its tokens."""
    count, n, k = job.share(linear)
    tokens = run.sequences * run.tokens
    rows, used = tokens * linear.times / linear.count, float(count)
    if linear.routed:
        tokens = max(1, (run.pooled or run.sequences) * run.tokens * job.split.data / job.expert_copies)
        used = max(1, linear.touched(tokens) * count / linear.count)
        rows = tokens * linear.times / linear.touched(tokens)
    width = job.timing.width
    a, d = width(used * rows * k, job.factor_bytes), width(used * rows * n, ACTIVATION_BYTES)
    return Product(rows, n, k, used, Widths(a, job.weight_bytes(sparse), d), sparse)


def _with_gradients(op: Product, run: Pass) -> list[ops.Op]:
    if not run.trains:
        return [op]
    a, b, d = op.widths
    of_input = replace(op, n=op.k, k=op.n, widths=Widths(d, b, a))
    of_weights = Product(op.n, op.k, op.m, op.count, Widths(d, a, ACTIVATION_BYTES))
    return [op, of_input, of_weights]


def _attention(job: Job, attention: Attention, run: Pass) -> Step:
    heads = math.ceil(attention.heads / job.split.tensor)
    key_heads = heads if attention.expansion else math.ceil(attention.key_heads / job.split.tensor)
    keys = attention.keys(run.context)
    if run.tokens > 1:  # The first tokens see fewer.
        keys -= keys * (keys - 1) / 2 / run.tokens
    cache = sum(job.cached(each) * each.tokens(run.context) for each in attention.caches) * job.cache_bytes
    new = sum(map(job.cached, attention.caches)) * run.tokens * job.cache_bytes

    def activations(size: int) -> float:
        elements = run.sequences * run.tokens * heads * size
        return elements * job.timing.width(elements, ACTIVATION_BYTES)

    op = ops.Attention(
        run.sequences * key_heads,
        run.tokens,
        heads / key_heads,
        keys,
        attention.key_size,
        attention.value_size,
        activations(attention.key_size) + run.sequences * cache,
        activations(attention.value_size) + run.sequences * new,
        job.attention_arithmetic,
    )
    backward = replace(op, count=op.count * _ATTENTION_BACKWARD, bytes_read=2 * op.bytes_read)
    return Step(attention.module, "attention", [op, backward] if run.trains else [op])


def _lanes(job: Job, block: Block, run: Pass, products: list[Product]) -> Step:
    """They read what the products write, and write what those read. A recurrent state moves once in a pass."""
    ways = job.split.tensor
    operations = run.sequences * run.tokens * (block.operations + block.cut_operations / ways)
    state = run.sequences * block.state / ways * STATE_BYTES
    read = state + sum(op.count * op.m * op.n * op.widths.d for op in products)
    written = state + sum(op.count * op.m * op.k * op.widths.a for op in products)
    return Step("", "map", [Map(operations, read, written)] * (3 if run.trains else 1))


def _collectives(job: Job, linear: Linear, run: Pass) -> Iterator[Step]:
    split, tokens, times = job.split, run.sequences * run.tokens, 2 if run.trains else 1
    if linear.routed:
        size = linear.n * ACTIVATION_BYTES if linear.cut == Cut.ALONG_K else linear.k * job.factor_bytes
        exchange = Collective(ALL_TO_ALL, tokens * linear.times * size, split.expert, split.tensor)
        yield Step(linear.module, ALL_TO_ALL, [exchange] * times)
    if linear.reduced:
        total = Collective(ALL_REDUCE, tokens * linear.n * ACTIVATION_BYTES, split.tensor)
        yield Step(linear.module, ALL_REDUCE, [total] * times)
