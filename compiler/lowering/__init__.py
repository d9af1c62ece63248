"""From ops to commands, as if they ran one after another."""

from collections.abc import Callable
from typing import Any

from macgrid.spec.errors import MacgridError

from ..allocation import OutOfRoom, tile_budget
from ..collectives import Collective
from ..ops import Attention, Convolution, Gather, Map, Op, Product, Scatter
from .attention import lower_attention
from .collectives import lower_collective
from .convolutions import lower_convolution
from .emitter import Emitter
from .maps import lower_gather, lower_map, lower_scatter
from .products import lower_product

_LOWERINGS: dict[type[Op], Callable[[Emitter, Any, int], None]] = {
    Map: lower_map,
    Product: lower_product,
    Convolution: lower_convolution,
    Attention: lower_attention,
    Gather: lower_gather,
    Scatter: lower_scatter,
    Collective: lower_collective,
}


def lower(emitter: Emitter, op: Op) -> None:
    """With the largest tiles that find room."""
    budget = tile_budget(len(emitter.staging.area))
    first_command = len(emitter.commands)
    while budget:
        try:
            with emitter.guarded(emitter.guard_for(op.condition)):
                _LOWERINGS[type(op)](emitter, op, budget)
            return
        except OutOfRoom:
            emitter.undo(first_command)
            budget //= 2
    raise MacgridError(
        f"the {emitter.spec.sram_bytes:,} bytes of SRAM cannot hold the smallest tiles of the {op.kind} in "
        f"{op.module or 'the model'}; give the chip more SRAM, or a smaller array"
    )
