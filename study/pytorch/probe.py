"""Records one decode step of a model without weights. Of the layers that are alike, it runs only two."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..serving.anatomy import Cache
from ..trace import HostProduct
from .language import step
from .loading import explained
from .recording import Node, Recording, storage

_PROMPT_TOKENS = 2


class Call(NamedTuple):
    """Of a block. Those of one `kind` are alike, and only the first one's `nodes` and `results` count."""

    name: str
    kind: object
    nodes: range
    results: list[Tensor]


@dataclass(frozen=True)
class Probe:
    """`caches` has the storages of what grows with each token, and `states` those of what is kept and does not."""

    nodes: list[Node]
    tokens: Tensor
    calls: list[Call]
    caches: dict[int, Cache]
    states: set[int]
    host: list[HostProduct]


@torch.no_grad()
def probe(model: Any) -> Probe:
    recording, calls = Recording(), list[Call]()
    prompt, token = (torch.zeros(1, count, dtype=torch.long, device="meta") for count in (_PROMPT_TOKENS, 1))
    blocks = _blocks(model)
    with explained("trace the model without its weights"):
        with Recording(), _skipping(blocks, recording, []):
            state = step(model, prompt, {})[1]
        before = {path: (tensor, tensor.numel()) for path, tensor, _ in _kept(state)}
        with recording, _skipping(blocks, recording, calls):
            state = step(model, token, state)[1]

    caches: dict[int, Cache] = {}
    states = set()
    for path, tensor, window in _kept(state):
        old, old_size = before.get(path, (tensor, tensor.numel()))
        storages = storage(old), storage(tensor)
        if tensor.numel() > old_size:
            cache = Cache(tensor.numel() - old_size, tensor.shape[1] if tensor.ndim == 4 else 1, window)
            caches |= dict.fromkeys(storages, cache)
        else:
            states.add(storage(old))
    return Probe(recording.nodes, token, calls, caches, states, recording.trace.host)


def _kept(value: Any, path: tuple[object, ...] = (), window: int | None = None) -> Iterator[tuple[Any, Tensor, Any]]:
    """Each tensor of floats in a model's state, with its place there, and any window of the object that has it."""
    if isinstance(value, Tensor):
        if value.is_floating_point():
            yield path, value, window
        return
    if isinstance(value, list | tuple):
        parts: Mapping[Any, Any] = dict(enumerate(value))
    else:
        parts = value if isinstance(value, Mapping) else {} if callable(value) else getattr(value, "__dict__", {})
    for name, part in parts.items():
        yield from _kept(part, (*path, name), parts.get("sliding_window", window))


def _blocks(model: Any) -> dict[torch.nn.Module, tuple[str, object]]:
    """The members of the list of modules that holds the layers, each with its name and its kind."""
    lists: dict[str, Any] = {}
    waiting = [("", model)]
    while waiting:
        name, module = waiting.pop()
        if isinstance(module, torch.nn.ModuleList):
            lists[name] = module
        else:
            waiting += [(f"{name}{own}.", child) for own, child in module.named_children()]
    if not lists:
        return {}
    config = model.config.get_text_config()

    def likelihood(name: str) -> tuple[bool, int]:
        weights = len(lists[name]) * sum(each.numel() for each in lists[name][:1].parameters())
        return len(lists[name]) == getattr(config, "num_hidden_layers", None), weights

    name = max(lists, key=likelihood)
    types = getattr(config, "layer_types", None) or []
    return {x: (f"{name}{at}", (tuple(types[at : at + 1]), *_traits(x))) for at, x in enumerate(lists[name])}


def _traits(block: torch.nn.Module) -> Iterator[object]:
    """All that its work may depend on. What differs from layer to layer anyway is its number, and some floats."""
    for module in block.modules():
        own = vars(module)
        yield type(module), *(tensor.shape for tensor in own["_parameters"].values() if tensor is not None)
        yield tuple(
            value
            for name, value in own.items()
            if (value is None or isinstance(value, int | str)) and not name.startswith(("layer_i", "layer_num"))
        )


@contextmanager
def _skipping(blocks: Mapping[Any, tuple[str, object]], recording: Recording, calls: list[Call]) -> Iterator[None]:
    """The last of a kind runs too, since a cache may look at that one to tell a decode step from a prefill."""
    lasts = set({kind: block for block, (_, kind) in blocks.items()}.values())
    firsts: dict[object, tuple[Call, Any]] = {}

    def forward_of(block: Any, name: str, kind: object) -> Any:
        own_forward = block.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            start = len(recording.nodes)
            result = own_forward(*args, **kwargs) if kind not in firsts or block in lasts else firsts[kind][1]
            results = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
            call = Call(name, kind, range(start, len(recording.nodes)), results)
            firsts.setdefault(kind, (call, result))
            calls.append(call)
            return result

        return forward

    for block, (name, kind) in blocks.items():
        block.forward = forward_of(block, name, kind)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward
