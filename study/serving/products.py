"""Turns the products of a model's own code into those that a server does, for a design that only multiplies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from macgrid.compiler.views import even_shares

from ..workload import Layer
from .anatomy import Anatomy, Attention, Linear


def served(layers: Sequence[Layer], anatomy: Anatomy, batch: int, tokens: int) -> list[Layer]:
    """Of one pass, in which each sequence takes so many tokens. Other products stay as they are."""
    experts: dict[tuple[str, int, int], list[Linear]] = defaultdict(list)
    expansions: dict[str, Attention] = {}
    latent: dict[str, Attention] = {}
    for name, block in zip(anatomy.names, anatomy.blocks, strict=True):
        for linear in (each for each in block.linears if each.routed):
            experts[f"{name}.{linear.module}", linear.n, linear.k].append(linear)
        for attention in block.attentions:
            if attention.expansion and layers and layers[0].phase == "decode":
                expansions[f"{name}.{attention.expansion.module}"] = latent[f"{name}.{attention.module}"] = attention

    result: list[Layer] = []
    has_scores = set()
    for layer in layers:
        if (key := (layer.name, layer.n, layer.k)) in experts:
            result += [each for linear in experts[key] for each in _routed(layer, linear, batch * tokens)]
            experts[key] = []
        elif layer.name in expansions:
            result += _absorbed(layer, expansions[layer.name], batch)
        elif layer.name in latent and layer.count == batch * latent[layer.name].heads:
            result.append(_on_latent_cache(layer, latent[layer.name], batch, of_values=layer.name in has_scores))
            has_scores.add(layer.name)
        else:
            result.append(layer)
    return result


def _routed(layer: Layer, linear: Linear, tokens: int) -> Iterator[Layer]:
    """The experts that the tokens are expected to touch share them evenly."""
    shares = [len(span) for span in even_shares(tokens * linear.times, round(linear.touched(tokens)))]
    for rows in dict.fromkeys(shares):
        yield replace(layer, m=rows, count=shares.count(rows))


def _absorbed(expansion: Layer, attention: Attention, batch: int) -> Iterator[Layer]:
    before, _, after = attention.absorbed()
    for linear, turned in ((before, False), (after, True)):
        yield replace(expansion, m=batch, n=linear.n, k=linear.k, count=linear.count, transposed=(False, turned))


def _on_latent_cache(layer: Layer, attention: Attention, batch: int, *, of_values: bool) -> Layer:
    """All heads share that cache, so they are the rows of one product."""
    own = attention.absorbed()[1]
    n, k = (own.value_size, layer.k) if of_values else (layer.n, own.key_size)
    return replace(layer, m=own.heads, n=n, k=k, count=batch, transposed=(False, not of_values))
