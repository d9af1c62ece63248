"""A causal language model from Transformers as two programs, prefill and decode, with the KV cache on the chip."""

import inspect
import math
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
_MOST_PROGRAMS = 255

torch.library.define("macgrid::append", "(Tensor new, int start, Tensor? position, str name, int length) -> Tensor")


@torch.library.register_fake("macgrid::append")
def _append_shape(new: Tensor, start: int, position: Tensor | None, name: str, length: int) -> Tensor:
    batch, heads, tokens, columns = new.shape
    return new.new_empty(batch, heads, start + tokens if position is None else length, columns)


@translates("macgrid.append")
def _append(call: Call, new: Value, start: int, position: Value | None, name: str, length: int) -> Value:
    """Puts [batch, head, token, column] into the cache at `start`, and gives all tokens so far.

    At a `position` that is known only at run time, it gives the whole cache, whose unused places the model masks.
    """
    builder, fmt = call.builder, call.cache_format
    batch, heads, tokens, columns = new.shape
    shape = (batch, heads, length, columns)
    cache = View(builder.shared.state(name, math.prod(shape), fmt), shape, row_major(shape))
    if position is not None:
        builder.scatter(cache.permute([2, 0, 1, 3]), position, new.move_axis(2, 0))
        return Value.of(cache)
    stored = builder.store(new, fmt)
    builder.fixed_formats.add(stored.buffer)
    builder.assign(cache.narrow(2, start, tokens), Value.of(stored))
    return Value.of(cache.narrow(2, 0, start + tokens) if start else stored)


class _Layer(CacheLayerMixin):
    """One layer's keys and values. It holds nothing itself, and only puts `append` into the graph."""

    is_compileable = True
    is_sliding = False  # A window is the mask's business.

    def __init__(self, number: int, position: Tensor | int, length: int) -> None:
        super().__init__()
        self.number = number
        self.position = position
        self.length = length

    def lazy_initialization(self, *_: Any) -> None:
        pass

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.is_initialized = True
        place = (self.position, None) if isinstance(self.position, int) else (0, self.position)
        return (
            torch.ops.macgrid.append(keys, *place, f"keys {self.number}", self.length),
            torch.ops.macgrid.append(values, *place, f"values {self.number}", self.length),
        )

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.position + query_length if isinstance(self.position, int) else self.length, 0

    def get_seq_length(self) -> Any:
        return self.position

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

    def forward(self, tokens: Tensor, position: Tensor | int) -> tuple[Tensor, Tensor]:
        count = self.model.config.get_text_config().num_hidden_layers
        layers = [_Layer(number, position, self.length) for number in range(count)]
        takes = inspect.signature(self.model.forward).parameters
        options: dict[str, Any] = {"cache" if "cache" in takes else "past_key_values": Cache(layers=layers)}
        if not self.scores:
            options["logits_to_keep"] = 1
        if isinstance(position, Tensor):  # Without these, some models would take the position for a size.
            options["position_ids"] = position.expand(tokens.shape)
            options["attention_mask"] = tokens.new_ones(len(tokens), self.length)
        logits = self.model(tokens, use_cache=True, **{name: options[name] for name in options if name in takes}).logits
        if not any(layer.is_initialized for layer in layers):
            raise MacgridError("this model keeps no KV cache, which a chip needs to generate; leave --chip out")
        logits = logits if self.scores else logits[:, -1:]
        return logits[:, -1].argmax(-1), logits


def entry_at(step: Step, position: int) -> str:
    """One decode program serves every position, unless Transformers says that the model needs a cache that grows."""
    if position == 0:
        return PREFILL
    return DECODE if step.model._can_compile_fullgraph else f"{DECODE} at {position}"


def export_steps(step: Step, batch: int, prompt_tokens: int) -> dict[str, Exported]:
    """The prefill, and what decodes until the cache is full. The position is run-time scalar 0."""

    def zeros(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.long, device=step.model.device)

    positions = range(prompt_tokens, step.length)
    places = {entry_at(step, position): position for position in positions}
    if len(places) > _MOST_PROGRAMS:
        raise MacgridError(f"this model needs a program for each token, so it generates at most {_MOST_PROGRAMS + 1}")
    graphs = {PREFILL: Exported(export(step, (zeros(batch, prompt_tokens), 0)))}
    for name, position in places.items():
        if name == DECODE:
            graphs[name] = Exported(export(step, (zeros(batch, 1), zeros())), {1: positions})
        else:
            graphs[name] = Exported(export(step, (zeros(batch, 1), position)))
    return graphs
