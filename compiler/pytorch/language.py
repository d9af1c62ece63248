"""A causal language model from Transformers as two programs, prefill and decode, with the KV cache on the chip."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, CacheLayerMixin

from macgrid.spec.errors import MacgridError

from ..values import Value
from ..views import View, row_major
from .call import Call, translates
from .models import Exported, export

PREFILL, DECODE = "prefill", "decode"
_CACHE_ARGUMENTS = ("cache", "past_key_values", "layer_past")  # By release of Transformers.

torch.library.define("macgrid::append", "(Tensor new, Tensor? position, str name, int length) -> Tensor")


@torch.library.register_fake("macgrid::append")
def _append_shape(new: Tensor, position: Tensor | None, name: str, length: int) -> Tensor:
    batch, heads, tokens, columns = new.shape
    return new.new_empty(batch, heads, tokens if position is None else length, columns)


@translates("macgrid.append")
def _append(call: Call, new: Value, position: Value | None, name: str, length: int) -> Value:
    """Puts [batch, head, token, column] into the cache, and gives what attention sees.

    That is the whole cache, whose unused places are masked. Without a position, the tokens are the first, and all.
    """
    builder, fmt = call.builder, call.cache_format
    batch, heads, tokens, columns = new.shape
    shape = (batch, heads, length, columns)
    cache = View(builder.shared.state(name, batch * heads * length * columns, fmt), shape, row_major(shape))
    if position is None:
        stored = builder.store(new, fmt)
        builder.fixed_formats.add(stored.buffer)
        builder.assign(cache.narrow(2, 0, tokens), Value.of(stored))
        return Value.of(stored)
    builder.scatter(cache.permute([2, 0, 1, 3]), position, new.move_axis(2, 0))
    return Value.of(cache)


class _Layer(CacheLayerMixin):
    """One layer's keys and values. It holds nothing itself, and only puts `append` into the graph."""

    is_compileable = True
    is_sliding = False  # A window is the mask's business.

    def __init__(self, number: int, position: Tensor | None, length: int) -> None:
        super().__init__()
        self.number = number
        self.position = position
        self.length = length

    def lazy_initialization(self, *_: Any) -> None:
        pass

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        self.is_initialized = True
        pairs = (("keys", keys), ("values", values))
        return tuple(
            torch.ops.macgrid.append(new, self.position, f"{name} {self.number}", self.length) for name, new in pairs
        )

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return query_length if self.position is None else self.length, 0

    def get_seq_length(self) -> Any:
        return 0 if self.position is None else self.position

    def get_max_length(self) -> int:
        return self.length

    get_max_cache_shape = get_max_length


class Step(torch.nn.Module):
    """From token ids to the likeliest next ones and their logits: after the last token, or with `scores` after each."""

    def __init__(self, model: Any, length: int, scores: bool) -> None:
        super().__init__()
        self.model = model
        self.length = length
        self.scores = scores

    def forward(self, tokens: Tensor, position: Tensor | None = None) -> tuple[Tensor, Tensor]:
        takes = inspect.signature(self.model.forward).parameters
        config = self.model.config.get_text_config()
        layers = [_Layer(number, position, self.length) for number in range(config.num_hidden_layers)]
        options: dict[str, Any] = {
            name: Cache(layers=layers) for name in [x for x in _CACHE_ARGUMENTS if x in takes][:1]
        }
        if "logits_to_keep" in takes and not self.scores:
            options["logits_to_keep"] = 1
        logits = self.model(tokens, use_cache=True, **options).logits
        if not any(layer.is_initialized for layer in layers):
            raise MacgridError("this model keeps no KV cache, which a chip needs to generate; leave --chip out")
        logits = logits if self.scores else logits[:, -1:]
        return logits[:, -1].argmax(-1), logits


def export_steps(step: Step, batch: int, prompt_tokens: int) -> dict[str, Exported]:
    """The prefill, and if the cache has room for more, the decode step. Its position is run-time scalar 0."""

    def zeros(shape: Sequence[int]) -> Tensor:
        return torch.zeros(shape, dtype=torch.long, device=step.model.device)

    graphs = {PREFILL: Exported(export(step, (zeros((batch, prompt_tokens)),)))}
    if positions := range(prompt_tokens, step.length):
        graphs[DECODE] = Exported(export(step, (zeros((batch, 1)), zeros(()))), {1: positions})
    return graphs
