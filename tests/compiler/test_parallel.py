"""Models that are shared out among cores and chips, on the interpreter. It also looks for races and deadlocks."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import macgrid
from chips import PRECISE, SMALL, SMALL_FLAGS, as_module, assert_like_torch
from language_models import save
from macgrid import Design, MacgridError
from macgrid.compiler.parallel import plans
from macgrid.spec.commands import Load, Matmul, Send
from random_models import random_model

RINGS = [(1, 2, "tensor"), (1, 3, "data"), (1, 2, "pipeline"), (3, 1, None), (2, 3, "tensor"), (2, 2, "data")]


def mlp():
    return nn.Sequential(nn.Linear(24, 50), nn.GELU(), nn.Linear(50, 37), nn.LayerNorm(37), nn.Linear(37, 5)), (7, 24)


def transformer():
    return nn.TransformerEncoderLayer(24, 3, 40, dropout=0, batch_first=True), (3, 9, 24)


def convolutions():
    layers = nn.Conv2d(3, 10, 3, padding=1), nn.ReLU(), nn.Conv2d(10, 10, 3, 2, groups=10), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(40, 6), nn.Softmax(-1)), (4, 3, 9, 9)


def made(make):
    torch.manual_seed(0)
    model, shape = make()
    return as_module(model), torch.randn(shape)


def programs_of(program):
    return [commands for entry in program._machine.entries("program") for commands in entry.programs]


@pytest.mark.parametrize(("cores", "chips", "parallel"), RINGS)
@pytest.mark.parametrize("make", [mlp, transformer, convolutions])
def test_every_core_works_and_the_result_is_pytorchs(make, cores, chips, parallel):
    program = assert_like_torch(*made(make), chip=replace(PRECISE, cores=cores), chips=chips, parallel=parallel)
    assert all(any(isinstance(each, Matmul) for each in commands) for commands in programs_of(program))


@pytest.mark.parametrize(("arithmetic", "weights"), [("bf16", "int4"), ("int8", None), ("b200-mxe4m3-fp32", None)])
def test_no_sum_is_cut_so_the_bits_are_those_of_one_core(arithmetic, weights):
    model, x = made(mlp)
    chip = replace(SMALL, design=Design(arithmetic, 4, 4))
    alone, shared = (
        macgrid.compile(model, x, chip=replace(chip, cores=count), chips=count, weights=weights) for count in (1, 2)
    )
    np.testing.assert_array_equal(shared.run(x, backend="golden").outputs, alone.run(x, backend="golden").outputs)


@pytest.mark.parametrize("parallel", ["tensor", "pipeline"])
def test_each_chip_holds_its_share_of_the_weights(parallel):
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8)))
    program = macgrid.compile(model, torch.randn(2, 64), chip=SMALL, chips=4, parallel=parallel)
    assert [len(each.regions["constants"]) for each in program._machine.executables] == [2 * 64 * 64 * 2] * 4


def test_a_large_batch_goes_through_a_pipeline_in_parts():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4)))
    x = torch.randn(256, 32)
    program = assert_like_torch(model, x, chips=4, parallel="pipeline")
    assert sum(isinstance(each, Send) for each in programs_of(program)[0]) >= 16


class AnyPlan(plans.Plan):
    """Cuts, places and replicates ops at random."""

    cuts_sums = True

    def apply(self, graph, partition):
        rng = np.random.default_rng(self.seed)
        for op in graph.ops:
            axes, chance = self._axes(op), rng.random()
            choice = self._choose(op, axes, partition) if chance < 0.4 else None
            choice = choice or (chance < 0.75 and axes and self._evenly([axes[rng.integers(len(axes))]]))
            if choice and (all(choice[1]) or not choice[0].combine):
                partition.cut(op, *choice)
            elif chance > 0.87:
                partition.place(op, int(rng.integers(self.members)))
            else:
                partition.replicate(op)


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(8, 100))])
def test_any_way_to_share_the_ops_out_gives_the_result(monkeypatch, seed):
    monkeypatch.setattr(AnyPlan, "seed", seed, raising=False)
    monkeypatch.setitem(plans.PLANS, "tensor", AnyPlan)
    monkeypatch.setattr("macgrid.study.chip.front_ends.cached", lambda _, make: make())
    torch.manual_seed(seed)
    model, x = random_model(np.random.default_rng(seed), 48)
    assert_like_torch(model, x, chip=replace(PRECISE, cores=1 + seed % 3), chips=2 + seed % 2, error=1e-4)


class Training(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(16, 24), nn.Tanh(), nn.Linear(24, 5))

    def forward(self, x, y):
        self.zero_grad()
        nn.functional.mse_loss(self.net(x), y).backward()
        for each in self.parameters():
            each.data -= 0.5 * each.grad
        return tuple(self.parameters())


def test_data_parallel_training_on_the_rtl_leaves_the_same_weights_on_each_chip():
    torch.manual_seed(0)
    step, x, y = Training(), torch.randn(64, 16), torch.randn(64, 5)
    before = [each.detach().numpy().copy() for each in step.parameters()]
    program = macgrid.compile(step, (x, y), chip=SMALL, chips=4, parallel="data")
    result = program._run((x, y), "jit", against_interpreter=True)
    for old, ours, theirs in zip(before, result.outputs, step(x, y), strict=True):
        change = theirs.detach().numpy() - old
        np.testing.assert_allclose(ours - old, change, atol=0.02 * np.abs(change).max())

    machine = program._machine
    states = [x.regions["states"] for x in machine.executables]
    kept = {memory[span.start : span.stop].tobytes() for memory, span in zip(machine.memories, states, strict=True)}
    assert len(kept) == 1 and len(kept.pop()) >= sum(each.nbytes for each in before)
    assert result.counters["bytes_sent"] < 1.3 * 2 * 3 * sum(each.nbytes for each in before)
    assert result.waiting_for_links < result.counters["receive_busy"] / 4  # Some messages overlap with computing.


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--chips 2 --cores 3", marks=pytest.mark.full),
        "--chips 3 --parallel pipeline",
        pytest.param("--chips 2", marks=pytest.mark.full),
        pytest.param("--chips 2 --parallel data --batch 2", marks=pytest.mark.full),
    ],
)
def test_a_language_model_gives_one_cores_tokens(cli, tmp_path, flags):
    def run(more):
        command = f"model {tmp_path} {SMALL_FLAGS} --backend golden --tokens 3 --json {more} --prompt"
        status, out, err = cli(command, "w1 w2 w3 w4 w5")
        assert status == 0, err
        return json.loads(out)

    save(tmp_path, "llama")
    alone, shared = run(""), run(flags)
    assert (shared["token_ids"], shared["logits_sha256"]) == (alone["token_ids"], alone["logits_sha256"])
    assert shared["kv_cache"]["bytes_per_token"] == alone["kv_cache"]["bytes_per_token"]
    assert shared["kv_cache"]["bytes_read"] >= alone["kv_cache"]["bytes_read"] * shared["batch"]


def test_a_mixture_of_experts_is_routed_over_four_chips_on_the_rtl():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 48, "num_local_experts": 8, "num_experts_per_tok": 2}
    block = transformers.models.mixtral.modeling_mixtral.MixtralSparseMoeBlock(
        transformers.MixtralConfig(**sizes)
    ).eval()
    for each in block.parameters():
        nn.init.normal_(each, std=0.3)
    varied = torch.randn(1, 12, 16)
    program = macgrid.compile(block, (varied,), chip=SMALL, chips=4, parallel="expert")
    bytes_read = []
    for x in (varied, varied[:, :1].repeat(1, 12, 1)):
        result = program._run((x,), "jit", against_interpreter=True)
        wanted = block(x).detach().numpy()
        np.testing.assert_allclose(result.outputs[0], wanted, atol=0.02 * np.abs(wanted).max())
        bytes_read.append(result.counters["bytes_read"])
    one_expert = 3 * 16 * 48 * 2
    assert bytes_read[0] - bytes_read[1] > 3 * one_expert  # Tokens that are all alike leave six experts unread.


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 9), nn.Linear(9, 4))
        self.register_buffer("last", torch.zeros(32, 4))

    def forward(self, x):
        hidden = self.layers(x)
        result = hidden @ self.last.T
        self.last.copy_(hidden)
        return result


def test_a_part_of_a_batch_does_not_see_the_state_that_another_wrote():
    x = torch.randn(32, 6)
    program = macgrid.compile(Remembering(), x, chip=SMALL, chips=2, parallel="pipeline")
    assert not program.run(x, backend="golden").outputs[0].any()


@pytest.mark.parametrize("parallel", ["data", "pipeline"])
def test_a_mask_is_no_batch_and_no_product_is_repeated(parallel):
    layer, inputs = transformer()[0].eval(), (torch.randn(8, 3, 24), torch.randn(3, 3))
    alone, shared = (assert_like_torch(layer, *inputs, chips=chips, parallel=parallel) for chips in (1, 4))
    assert shared.estimate().counters["computing"] < 1.1 * alone.estimate().counters["computing"]


def test_a_chips_experts_are_spread_over_its_cores():
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.experts = nn.Linear(16, 8), nn.ModuleList(nn.Linear(16, 16) for _ in range(8))

        def forward(self, x):
            weights, chosen = self.router(x).softmax(-1).topk(2)
            gates = x.new_zeros(len(x), 8).scatter(1, chosen, weights)
            return sum(gates[:, number, None] * expert(x) for number, expert in enumerate(self.experts))

    program = macgrid.compile(Mixture(), torch.randn(3, 16), chip=replace(SMALL, cores=2), chips=2, parallel="expert")
    products = [sum(isinstance(each, Matmul) for each in commands) for commands in programs_of(program)]
    assert min(products) == max(products)


def test_sums_by_index_cross_a_ring():
    first, second, rows = nn.Linear(6, 9), nn.Linear(9, 4), torch.tensor([1, 3, 1, 0, 1])
    model = nn.ModuleList([first, second])
    model.forward = lambda x: second(torch.zeros(4, 9).index_add(0, rows, first(x)))
    assert_like_torch(model, torch.randn(5, 6), chip=PRECISE, chips=2)


def test_the_interpreter_refuses_a_cut_link():
    model, x = made(mlp)
    with pytest.raises(MacgridError, match="no wire to cut"):
        macgrid.compile(model, x, chip=replace(SMALL, link=macgrid.Link(cut=1)), chips=2).run(x, backend="golden")


def test_rows_that_would_share_a_bank_of_the_dram_are_padded():
    dram = replace(macgrid.DRAMS["hbm2"], page_bytes=256)
    chip = replace(SMALL, memory=macgrid.Memory(kind=dram))
    a, b = torch.randn(8, 64), torch.randn(64, 512)
    program = assert_like_torch(lambda a, b: a @ b, a, b, chip=chip, error=0.01)
    pitches = {each.memory_strides[-1] for each in programs_of(program)[0] if isinstance(each, Load)}
    assert 2 * 512 + 256 in pitches and 2 * 512 not in pitches


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chips": 8, "parallel": "data"}, "batch of 7, .* use 2 to 7 chips"),
        ({"chips": 4, "parallel": "pipeline"}, "layers with weights, .* number 3, .* use 2 to 3 chips"),
        ({"chips": 2, "parallel": "expert"}, "no mixture of experts"),
        ({"chips": 2, "parallel": "sideways"}, "tensor"),
        ({"chips": 0}, "chips must be"),
        ({"chips": 2, "chip": "tiny"}, "no link"),
    ],
)
def test_a_split_that_cannot_be_is_refused(options, message):
    with pytest.raises(MacgridError, match=message):
        macgrid.compile(*made(mlp), **options)
