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
    latent: dict[str, Attention] = {}
    for name, block in zip(anatomy.names, anatomy.blocks, strict=True):
        for linear in (each for each in block.linears if each.routed):
            experts[f"{name}.{linear.module}", linear.n, linear.k].append(linear)
        for attention in block.attentions:
            if attention.expansion and layers and layers[0].phase == "decode":
                latent[f"{name}.{attention.expansion.module}"] = attention

    result: list[Layer] = []
    waiting = iter(layers)
    for layer in waiting:
        if (key := (layer.name, layer.n, layer.k)) in experts:
            result += [each for linear in experts[key] for each in _routed(layer, linear, batch * tokens)]
            experts[key] = []
        elif layer.name in latent:
            result += _absorbed(layer, next(waiting), next(waiting), latent[layer.name], batch)
        else:
            result.append(layer)
    return result


def _routed(layer: Layer, linear: Linear, tokens: int) -> Iterator[Layer]:
    """The experts that the tokens are expected to touch share them evenly."""
    shares = [len(span) for span in even_shares(tokens * linear.times, round(linear.touched(tokens)))]
    for rows in dict.fromkeys(shares):
        yield replace(layer, m=rows, count=shares.count(rows))


def _absorbed(expansion: Layer, scores: Layer, values: Layer, attention: Attention, batch: int) -> Iterator[Layer]:
    """All heads share the latent cache, so they are the rows of one product."""
    before, own, after = attention.absorbed()
    yield replace(expansion, m=batch, n=before.n, k=before.k, count=own.heads, op=scores.op, transposed=(False, False))
    yield replace(scores, m=own.heads, k=own.key_size, count=batch, transposed=(False, True))
    yield replace(values, m=own.heads, n=own.value_size, count=batch, transposed=(False, False))
    yield replace(expansion, m=batch, n=after.n, k=after.k, count=own.heads, op=scores.op)
