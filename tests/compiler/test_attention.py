"""Attention is fused however a model spells it, and masked blocks cost nothing."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import macgrid
from chips import PRECISE, Function, assert_like_torch


def heads(batch, count, tokens, size=8, seed=0):
    return torch.randn(batch, count, tokens, size, generator=torch.Generator().manual_seed(seed + tokens))


def kinds(program):
    return [part.kind for part in program.estimate()._cores[0].program.parts]


def window(tokens, width):
    distance = torch.arange(tokens)[:, None] - torch.arange(tokens)
    return (distance >= 0) & (distance < width)


def spelled_out(q, k, v, mask):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    logits = 30 * torch.tanh(q @ k.mT / math.sqrt(q.shape[-1]) / 30)
    return logits.masked_fill(~mask, torch.finfo(q.dtype).min).softmax(-1) @ v


Q, K, V = heads(2, 4, 70), heads(2, 2, 70, seed=1), heads(2, 2, 70, 12, seed=2)
PADDING = torch.arange(70) < torch.tensor([70, 31]).reshape(2, 1, 1, 1)
SPELLINGS = {
    "plain": (lambda q, k, v: F.scaled_dot_product_attention(q[:, :2], k, v),),
    "causal": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),),
    "sliding": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, window(70, 9), enable_gqa=True),),
    "one query": (lambda q, k, v: F.scaled_dot_product_attention(q[:, :, :1], k[:, :1], v[:, :1], scale=2),),
    "capped": (lambda q, k, v: spelled_out(q, k, v, window(70, 70)),),
    "padded": (lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True), PADDING),
    "rows that a finite mask hides": (spelled_out, PADDING & PADDING.mT),
    "rows that -Inf hides": (lambda q, k, v, mask: F.scaled_dot_product_attention(q[:, :2], k, v, mask), PADDING.mT),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_attention_is_one_op(name):
    function, *masks = SPELLINGS[name]
    program = assert_like_torch(function, Q, K, V, *masks, chip=replace(PRECISE, sram=48 << 10))
    assert kinds(program).count("attention") == 1
    assert "product" not in kinds(program)


def counters(function, *shapes):
    inputs = [torch.empty(shape) for shape in shapes]
    return macgrid.compile(Function(function), inputs).estimate().counters


def test_masked_blocks_are_skipped_and_no_score_reaches_memory():
    shape = (1, 1, 1024, 64)
    whole, causal, sliding = (
        counters(lambda q, k, v, mask=mask: F.scaled_dot_product_attention(q, k, v, mask), shape, shape, shape)
        for mask in (None, window(1024, 1024), window(1024, 64))
    )
    assert causal["computing"] < 0.6 * whole["computing"]
    assert sliding["computing"] < 0.25 * whole["computing"]
    assert whole["bytes_written"] == 4 * np.prod(shape)


def test_heads_that_share_keys_are_one_product():
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    one, eight = (counters(attend, (1, count, 1, 64), (1, 1, 512, 64), (1, 1, 512, 64)) for count in (1, 8))
    assert eight["bytes_read"] < 1.02 * one["bytes_read"]
    assert eight["matrix_busy"] < 1.1 * one["matrix_busy"]
