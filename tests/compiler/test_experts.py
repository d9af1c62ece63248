"""Mixtures of experts, in the forms that people write: their results, and that the work follows the routing."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import macgrid
from chips import PRECISE, SMALL, assert_like_torch
from macgrid import Chip, Design, MacgridError
from macgrid.compiler.ops import Product
from macgrid.compiler.pytorch import models

EXPERTS, WIDTH, HIDDEN = 6, 16, 24
full = partial(pytest.param, marks=pytest.mark.full)


class Mixture(nn.Module):
    """`form(self, x, weights, chosen)` gives the experts' weighted sum."""

    def __init__(self, form, picks=2):
        super().__init__()
        self.form, self.picks = form, picks
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.LayerNorm(HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))
            for _ in range(EXPERTS)
        )
        self.up = nn.Parameter(torch.randn(EXPERTS, WIDTH, HIDDEN) / 4)
        self.bias = nn.Parameter(torch.randn(EXPERTS, HIDDEN))
        self.down = nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) / 4)

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(self.picks)
        return x + self.form(self, x, weights, chosen)


def gates_of(weights, chosen):
    return weights.new_zeros(*weights.shape[:-1], EXPERTS).scatter(-1, chosen, weights)


def masked(net, x, weights, chosen):
    out = torch.zeros_like(x)
    for number, expert in enumerate(net.experts):
        out += (weights * (chosen == number)).sum(-1, keepdim=True) * expert(x)
    return out


def masked_for_each_pick(net, x, weights, chosen):
    return sum(
        (expert(x) * weights[..., pick, None]).masked_fill(chosen[..., pick, None] != number, 0)
        for pick in range(net.picks)
        for number, expert in enumerate(net.experts)
    )


def stacked_results(net, x, weights, chosen):
    gates = (F.one_hot(chosen, EXPERTS) * weights[..., None]).sum(-2)
    return (torch.stack([expert(x) for expert in net.experts], -1) * gates.unsqueeze(-2)).sum(-1)


def multiplied_results(net, x, weights, chosen):
    results = torch.stack([expert(x) for expert in net.experts], -2)
    return (gates_of(weights, chosen).unsqueeze(-2) @ results).squeeze(-2)


def gathered_results(net, x, weights, chosen):
    results = torch.stack([expert(x) for expert in net.experts], -2)
    return (results.gather(-2, chosen[..., None].expand(*chosen.shape, WIDTH)) * weights[..., None]).sum(-2)


def indexed_results(net, x, weights, chosen):
    rows, weights, chosen = (each.flatten(0, -2) for each in (x, weights, chosen))
    results = torch.stack([expert(rows) for expert in net.experts])
    return (results[chosen, torch.arange(len(rows))[:, None]] * weights[..., None]).sum(1).view(x.shape)


def by_einsum(net, x, weights, chosen):
    hidden = (torch.einsum("...d,edh->...eh", x, net.up) + net.bias).relu()
    return torch.einsum(
        "...e,...ed->...d", gates_of(weights, chosen), torch.einsum("...eh,ehd->...ed", hidden, net.down)
    )


def by_one_einsum(net, x, weights, chosen):
    hidden = torch.einsum("btd,edh->bteh", x, net.up).relu()
    return torch.einsum("bteh,ehd,bte->btd", hidden, net.down, gates_of(weights, chosen))


def gated_inputs(net, x, weights, chosen):
    inputs = x.flatten(0, -2) * gates_of(weights, chosen).flatten(0, -2).T[..., None]
    return (torch.bmm(inputs, net.up).tanh() @ net.down).sum(0).view(x.shape)


def indexed(net, x, weights, chosen):
    hidden = F.silu(torch.einsum("btd,btkdh->btkh", x, net.up[chosen]) + net.bias[chosen])
    return ((hidden.unsqueeze(-2) @ net.down[chosen]).squeeze(-2) * weights[..., None]).sum(-2)


def indexed_and_summed(net, x, weights, chosen):
    hidden = torch.einsum("btd,btkdh->btkh", x, net.up[chosen]).relu()
    return torch.einsum("btkh,btkhd,btk->btd", hidden, net.down[chosen], weights)


def gated_hidden(net, x, weights, chosen):
    hidden = torch.einsum("btd,edh->bteh", x, net.up).relu() * gates_of(weights, chosen)[..., None]
    return torch.einsum("bteh,ehd->btd", hidden, net.down)


def by_index_add(net, x, weights, chosen):
    rows, weights, chosen = (each.flatten(0, -2) for each in (x, weights, chosen))
    out = torch.zeros_like(rows)
    for expert, mask in zip(net.experts, F.one_hot(chosen, EXPERTS).permute(2, 1, 0), strict=True):
        pick, token = torch.where(mask)
        if token.numel() == 0:
            continue
        out.index_add_(0, token, expert(rows[None, token].reshape(-1, WIDTH)) * weights[token, pick, None])
    return out.view(x.shape)


def by_places(net, x, weights, chosen):
    out = torch.zeros_like(x)
    for number, expert in enumerate(net.experts):
        batch, token, pick = (chosen == number).nonzero(as_tuple=True)
        out[batch, token] += weights[batch, token, pick].unsqueeze(-1) * expert(x[batch, token])
    return out


def by_boolean_masks(net, x, weights, chosen):
    out, gates = torch.zeros_like(x), gates_of(weights, chosen)
    for number, expert in enumerate(net.experts):
        mask = (chosen == number).any(-1)
        if mask.any():
            out[mask] += expert(x[mask]) * gates[mask, number].unsqueeze(1)
    return out


def by_setting(net, x, weights, chosen):
    out = x.clone()
    for number, expert in enumerate(net.experts):
        mask = (chosen == number).any(-1)
        if mask.sum() > 0:
            out[mask] = expert(x[mask])
    return out


FORMS = [masked, by_einsum, indexed]
FURTHER_FORMS = [
    by_index_add,
    masked_for_each_pick,
    stacked_results,
    multiplied_results,
    gathered_results,
    by_one_einsum,
    gated_inputs,
    gated_hidden,
    indexed_results,
    indexed_and_summed,
    by_places,
    by_boolean_masks,
    by_setting,
]


@pytest.fixture(autouse=True)
def ops(monkeypatch):
    """Those of the programs that a test compiles."""
    torch.manual_seed(0)
    found, link = [], models.link

    def linking(builders, *others, **options):
        found.extend(op for builder in builders.values() for op in builder.graph.needed_ops())
        return link(builders, *others, **options)

    monkeypatch.setattr(models, "link", linking)
    monkeypatch.setattr("macgrid.study.chip.front_ends.cached", lambda _, make: make())
    return found


def assert_routed(ops, other_products, experts=EXPERTS):
    products = [op for op in ops if isinstance(op, Product)]
    own = [op for op in products if op.expert is not None]
    assert len(products) - len(own) == other_products
    assert {op.expert for op in own} == set(range(experts))
    assert all(op.condition and op.b.weights and op.experts == experts for op in own)


@pytest.mark.parametrize("shape", [(2, 10), full((1, 1))])
@pytest.mark.parametrize("form", [*FORMS, *map(full, FURTHER_FORMS)])
def test_each_form_is_routed(form, shape, ops):
    assert_like_torch(Mixture(form), torch.randn(*shape, WIDTH))
    assert_routed(ops, other_products=1)


def test_no_token_is_dropped_however_many_choose_an_expert_and_no_nan_of_another_is_seen(ops):
    net = Mixture(masked, picks=1)
    net.router.weight.data, net.router.bias.data = torch.eye(EXPERTS, WIDTH), torch.zeros(EXPERTS)
    x = torch.randn(32, WIDTH)
    program = macgrid.compile(net, x, chip=PRECISE)
    assert {op.condition.values[-1] for op in ops if op.condition} == {8, 16, 32}
    healthy = net.experts[0][0].weight.detach().clone()
    net.experts[0][0].weight.data[:] = torch.nan
    program.run(x, backend="golden")
    net.experts[0][0].weight.data = healthy
    for crowd in (1, 8, 9, 16, 17, 32):
        x = torch.randn(32, WIDTH)
        x[:, 0], x[:, 1] = -9, -9
        x[torch.randperm(32)[:crowd], 1] = 9
        x[0, 0] = 20 if crowd < 32 else -9
        (ours,) = program.run(x, backend="golden").outputs
        assert np.isnan(ours).any(axis=1).tolist() == [crowd < 32] + [False] * 31
        np.testing.assert_allclose(ours[1:], net(x).detach()[1:], atol=1e-4)


@pytest.mark.full
@pytest.mark.parametrize(
    ("chip", "weights", "error"),
    [
        (SMALL, "int8", 0.02),
        (Chip(Design("int8", 8, 8), vector_lanes=8, sram=48 << 10), None, 0.03),
        (replace(PRECISE, sram=6 << 10), None, 2e-5),
    ],
)
@pytest.mark.parametrize("form", [by_einsum, indexed])
def test_other_chips_and_formats(form, chip, weights, error, ops):
    net, x = Mixture(form), torch.randn(1, 24, WIDTH)
    net.router.weight.data, net.router.bias.data = torch.eye(EXPERTS, WIDTH), torch.zeros(EXPERTS)
    x[..., :EXPERTS] = torch.rand(24, EXPERTS).argsort() / 2  # No rounding changes the routing.
    assert_like_torch(net, x, chip=chip, weights=weights, error=error)
    assert_routed(ops, other_products=1)


@pytest.mark.full
def test_on_the_rtl_only_the_chosen_experts_weights_are_read():
    net, x = Mixture(by_einsum, picks=1), torch.randn(1, 1, WIDTH)
    read = []
    for net.picks in (1, 2):
        program = macgrid.compile(net, x, chip=SMALL)
        result = program.run(x)
        assert result.outputs[0].tobytes() == program.run(x, backend="golden").outputs[0].tobytes()
        read.append(result.counters["bytes_read"] - 128 * program.listing().count("\n"))
    assert read[1] - read[0] == pytest.approx(2 * 2 * WIDTH * HIDDEN + 4 * HIDDEN, rel=0.1)


def test_other_gated_sums_have_no_experts(ops):
    def form(net, x, weights, chosen):
        over_tokens = (net.experts[0](x) * weights[:, :1]).sum(0)
        over_columns = (net.experts[1](x)[None] * weights[:, 1:]).sum(-1)
        return over_tokens * over_columns.T

    assert_like_torch(Mixture(form), torch.randn(5, WIDTH))
    assert {op.expert for op in ops} == {None}


def test_selected_rows_that_meet_each_other_are_refused():
    def form(net, x, weights, chosen):
        out, mask = torch.zeros_like(x), chosen[:, 0] == 0
        out[mask] = x[mask].softmax(0)
        return out

    with pytest.raises(MacgridError, match="depends on the data"):
        macgrid.compile(Mixture(form), torch.randn(5, WIDTH), chip=PRECISE)


def asking_about_another_mask(net, x, weights, chosen):
    out, mask = torch.zeros_like(x), chosen[:, 0] == 0
    if (chosen[:, 0] == 1).any():
        out[mask] = x[mask]
    return out


def doing_more_than_merging(net, x, weights, chosen):
    out, mask = torch.zeros_like(x), chosen[:, 0] == 0
    if mask.any():
        out[mask] = x[mask]
        out[0].add_(1)
    return out


def asking_something_else(net, x, weights, chosen):
    return x if weights.max() > 0.5 else -x


@pytest.mark.parametrize(
    "form", [asking_about_another_mask, full(doing_more_than_merging), full(asking_something_else)]
)
def test_a_branch_that_is_no_mere_shortcut_is_refused(form):
    with pytest.raises(MacgridError, match="branches on its data"):
        macgrid.compile(Mixture(form), torch.randn(5, WIDTH), chip=PRECISE)


SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "pad_token_id": 0}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2, "initializer_range": 0.3}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8}
FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 8},
    "olmoe": {"num_experts": 4},
    "granitemoe": {"num_local_experts": 4},
    "deepseek_v3": LATENT
    | {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0, "moe_intermediate_size": 8},
    "llama4_text": {"num_local_experts": 4, "head_dim": 8, "intermediate_size_mlp": 8},
    "gpt_oss": {"num_local_experts": 4, "head_dim": 8},
}


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_models(family, ops):
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family], use_cache=False)
    assert_like_torch(transformers.AutoModelForCausalLM.from_config(config), torch.randint(50, (1, 20)), error=1e-4)
    own = [op for op in ops if isinstance(op, Product) and op.module.endswith(".experts")]
    assert_routed(own, other_products=0, experts=4)
