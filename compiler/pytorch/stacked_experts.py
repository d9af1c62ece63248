"""Transformers has one interface for the experts of all its models. None of its ways to run them suits an export."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

_INTERFACE = ("has_gate", "has_bias", "is_transposed", "down_proj", "_apply_gate")


@contextmanager
def plain_experts(model: torch.nn.Module) -> Iterator[None]:
    """Meanwhile every expert works on every token, under a gate. The compiler finds the routing in that."""
    modules = [each for each in model.modules() if all(hasattr(each, name) for name in _INTERFACE)]
    modules = [each for each in modules if "forward" not in vars(each)]
    for module in modules:
        module.forward = partial(_forward, module)
    try:
        yield
    finally:
        for module in modules:
            del module.forward


def _forward(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    count, tokens = len(experts.down_proj), len(hidden_states)

    def project(x: Tensor, name: str) -> Tensor:
        weights = getattr(experts, name)
        result = x @ (weights if experts.is_transposed else weights.transpose(1, 2))
        if experts.has_bias:
            result = result + getattr(experts, f"{name}_bias")[:, None]
        return result.flatten(0, 1)

    if experts.has_gate:
        hidden = experts._apply_gate(project(hidden_states, "gate_up_proj"))
    else:
        hidden = experts.act_fn(project(hidden_states, "up_proj"))
    results = project(hidden.unflatten(0, (count, tokens)), "down_proj")
    numbers = torch.arange(count, device=hidden_states.device)
    if getattr(experts, "has_post_expert_norm", False):
        results = experts._apply_post_expert_norm(results, numbers.repeat_interleave(tokens))
    gates = torch.where(top_k_index[..., None] == numbers, top_k_weights[..., None], 0).sum(1)
    return (results.unflatten(0, (count, tokens)) * gates.t()[..., None]).sum(0).to(hidden_states.dtype)
