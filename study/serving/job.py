"""A model on some chips: its formats, and how it is shared out."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from macgrid.compiler.quantization import Formats, is_quantized
from macgrid.spec.chip import Chip
from macgrid.spec.errors import MacgridError
from macgrid.spec.parallelism import Split

from ..coarse.timing import Timing
from .anatomy import Anatomy, Block, Cache, Cut, Linear

ACTIVATION_BYTES = STATE_BYTES = 2
_INDEX_BYTES = 1 / 8  # 2:4 sparsity keeps two bits for each of half the weights.


@dataclass(frozen=True)
class Job:
    """`sparse` says that the blocks' weights are 2:4 sparse. A chip that cannot use that stores the zeros."""

    anatomy: Anatomy
    chip: Chip
    formats: Formats
    split: Split
    sparse: bool = False

    def __post_init__(self) -> None:
        layers = max(1, len(self.anatomy.blocks))
        if self.split.pipeline > layers:
            raise MacgridError(f"this model has {layers} layers, so a pipeline has from 1 to {layers} stages")
        if self.split.expert > 1 and not self.anatomy.experts:
            raise MacgridError("this model has no experts to share out; use tensor, pipeline or data parallelism")

    @cached_property
    def timing(self) -> Timing:
        return Timing(self.chip, chained=True)

    @property
    def uses_sparsity(self) -> bool:
        return self.sparse and self.chip.sheet is not None and self.chip.sheet.sparse > 1

    @property
    def factor_bytes(self) -> float:
        return self.chip.hardware.arithmetic.a.stored_bits / 8

    @property
    def cache_bytes(self) -> float:
        return self.formats.cache.stored_bits / 8

    @property
    def attention_arithmetic(self) -> str | None:
        """A real machine multiplies a cache in the cache's format, where its other products are narrower than that."""
        is_wider = is_quantized(self.chip.hardware) and self.formats.cache.bits > 8
        rates = dict(self.chip.sheet.rates) if self.chip.sheet else {}
        return self.formats.cache.name if is_wider and self.formats.cache.name in rates else None

    def weight_bytes(self, sparse: bool) -> float:
        """Of one weight, with its share of the scales."""
        arithmetic, stored = self.chip.hardware.arithmetic, self.formats.weights
        element = (stored.element if stored else arithmetic.b).stored_bits / 8
        scale = arithmetic.b_bytes - element
        if stored:
            scale = stored.scale.stored_bits / 8 / stored.group if stored.scaled else 0
        return scale + (element / 2 + _INDEX_BYTES if sparse else element)

    def is_sparse(self, block: Block) -> bool:
        return self.uses_sparsity and block is not self.anatomy.head and block is not self.anatomy.stem

    def sequences(self, batch: int) -> int:
        """Those of the busiest chip."""
        return math.ceil(batch / (self.split.data * self.split.expert))

    @property
    def expert_copies(self) -> int:
        """The chips that have the same expert."""
        return self.split.data * max(1, self.split.expert // max(1, self.anatomy.experts))

    def share(self, linear: Linear) -> tuple[int, int, int]:
        """The matrices that the busiest chip has of it, and their N and K."""
        count, n, k, ways = linear.count, linear.n, linear.k, self.split.tensor
        if linear.routed:
            count = math.ceil(count / self.split.expert)
        elif count > 1 and linear.cut != Cut.NONE:
            return math.ceil(count / ways), n, k
        if linear.cut == Cut.ALONG_N:
            n = math.ceil(n / ways)
        elif linear.cut == Cut.ALONG_K:
            k = math.ceil(k / ways)
        return count, n, k

    def cached(self, cache: Cache) -> float:
        """The busiest chip's elements of it, for each token. A head is never cut."""
        return cache.elements * math.ceil(cache.heads / self.split.tensor) / cache.heads

    @cached_property
    def stages(self) -> list[Counter[Block]]:
        """The distinct stages of the pipeline. The last ones have the fewest blocks, as the head comes on top."""
        anatomy, count = self.anatomy, self.split.pipeline
        ends = [-(-len(anatomy.blocks) * stage // count) for stage in range(count + 1)]
        runs = [anatomy.blocks[start:end] for start, end in pairwise(ends)]
        runs[0] = (anatomy.stem, *runs[0])
        runs[-1] = (*runs[-1], anatomy.head)
        return list(map(Counter, dict.fromkeys(runs)))
