"""`macgrid.compile` on any chip and in any format, and what it says to bad input."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import macgrid
from chips import PRECISE, SMALL, Function, assert_like_torch
from macgrid import Chip, Design, MacgridError


class Block(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        torch.manual_seed(0)
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.up = nn.Linear(width, 2 * width + 5, bias=False)
        self.down = nn.Linear(2 * width + 5, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.down(F.gelu(self.up(x)))


X = torch.randn(2, 11, 48, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("sram", [9000, 32 << 10, 1 << 20])
def test_what_does_not_fit_the_sram_spills(sram):
    counters = assert_like_torch(Block(), X, chip=replace(PRECISE, sram=sram)).estimate().counters
    assert (counters["bytes_written"] == 4 * X.numel()) == (sram == 1 << 20)


@pytest.mark.parametrize(
    ("arithmetic", "rows", "error"),
    [
        ("bf16", 8, 0.01),
        ("fp16", 8, 0.002),
        ("tf32", 8, 0.002),
        ("int8", 8, 0.03),
        ("uint8", 8, 0.03),
        ("int8-uint8", 8, 0.03),
        ("int4", 8, 0.4),
        ("e4m3", 8, 0.1),
        ("v100-fp16-fp16", 2, 0.005),
        ("h100-e4m3-fp32", 1, 0.1),
        ("b200-mxfp4-fp32", 1, 0.4),
        ("b200-nvfp4-fp32", 1, 0.4),
    ],
)
def test_any_arithmetic_runs_a_model(arithmetic, rows, error):
    assert_like_torch(Block(), X, chip=Chip(Design(arithmetic, rows, 8), vector_lanes=8, sram=48 << 10), error=error)


@pytest.mark.parametrize(
    ("weights", "bits", "error"),
    [("fp16", 16, 0.01), ("int8", 8.5, 0.015), ("e4m3", 8.5, 0.06), ("int4", 4.5, 0.15), ("mxfp4", 4.25, 0.2)],
)
def test_narrow_weights_take_their_bits_and_lose_little(weights, bits, error):
    torch.manual_seed(0)
    program = assert_like_torch(
        nn.Linear(512, 200, bias=False), torch.randn(512), chip=SMALL, weights=weights, error=error
    )
    assert len(program._machine.executables[0].regions["constants"]) == 512 * 200 * bits / 8


@pytest.mark.parametrize("group", [16, 64])
def test_weights_that_int4_holds_exactly_give_the_bits_of_bf16(group):
    torch.manual_seed(0)
    layer, x = nn.Linear(150, 9), torch.randn(3, 150)
    codes = torch.randint(-7, 8, (9, 150))
    codes[:, ::group] = -8
    layer.weight.data = codes * 2.0 ** torch.randint(-4, 4, (9, 10)).repeat_interleave(group, 1)[:, :150]
    programs = (macgrid.compile(layer, x, chip=SMALL, **each) for each in ({}, {"weights": "int4", "group": group}))
    np.testing.assert_array_equal(*(program.run(x, backend="golden").outputs[0] for program in programs))


def test_a_product_has_the_bits_of_the_golden_model_whatever_the_tiles():
    torch.manual_seed(0)
    layer, x = nn.Linear(300, 70), torch.randn(40, 300)
    weight, bias = layer.weight.detach().numpy(), layer.bias.detach().numpy()
    expected = macgrid.golden.matmul(x.numpy(), weight.T, np.tile(bias, (40, 1)), arithmetic="bf16")
    for chip in (replace(SMALL, sram=8 << 10), "edge"):
        np.testing.assert_array_equal(
            macgrid.compile(layer, x, chip=chip).run(x, backend="golden").outputs[0], expected
        )


def test_a_model_in_bf16_gives_bf16():
    model, x = Block().bfloat16().eval(), X.bfloat16()
    (output,) = macgrid.compile(model, x, chip=SMALL).run(x, backend="golden").outputs
    assert output.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(output.astype(np.float32), model(x).detach().float().numpy(), atol=0.02)


def test_a_buffer_that_the_model_changes_lives_on_the_chip():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))

        def forward(self, x):
            before = self.total * 1
            self.total += x
            return before

    program = macgrid.compile(Total(), torch.zeros(3), chip=SMALL)
    outputs = [program.run(np.arange(3.0), backend="golden").outputs[0].tolist() for _ in range(3)]
    assert outputs == [[1, 1, 1], [1, 2, 3], [1, 3, 5]]


def test_a_second_compile_comes_from_the_cache_and_reads_the_new_weights(monkeypatch):
    model = Block(width=48)
    assert_like_torch(model, X)
    monkeypatch.setattr("macgrid.compiler.pytorch.models.compile_graphs", lambda *_: pytest.fail("it compiled again"))
    model.down.weight.data *= -3
    assert_like_torch(model, X)


def test_the_cache_tells_constants_apart():
    for value in (2.0, 3.0):
        table = torch.tensor([1.0, value])
        assert_like_torch(lambda x, table=table: x * table, torch.ones(2))
        assert_like_torch(lambda x, value=value: x * torch.tensor([value, 1.0]) + value, torch.ones(2))


def test_a_model_on_the_meta_device_has_the_same_estimate_and_cannot_run():
    with torch.device("meta"):
        outline = macgrid.compile(Block(), X.to("meta"), chip=SMALL)
    assert outline.estimate().cycles == macgrid.compile(Block(), X, chip=SMALL).estimate().cycles
    with pytest.raises(MacgridError, match="meta device"):
        outline.run(X, backend="golden")


def test_every_missing_operator_is_listed_with_its_module():
    model = nn.Sequential(
        Function(lambda x: torch.fft.rfft(x).real),
        nn.Linear(3, 3),
        Function(lambda x: x.median() + torch.rand(3)),
        nn.Dropout(),
        Function(lambda x: x.nonzero().float().lgamma()),
    )
    with pytest.raises(MacgridError) as error:
        macgrid.compile(model, torch.ones(4))
    for line in (
        "fft_rfft in 0",
        "median in 2",
        "rand in 2",
        "dropout in 3: the model is in",
        "nonzero in 4",
        "lgamma in 4",
    ):
        assert f"aten.{line}" in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chip": replace(SMALL, capacity=20_000)}, r"does not fit the chip's memory.* of weights"),
        ({"chip": replace(macgrid.CHIPS["edge"], sram=1024)}, "cannot hold the smallest tiles"),
        ({"chip": "egde"}, "edge"),
        ({"chip": Design()}, "chip"),
        ({"weights": "int3"}, "int4"),
        ({"weights": "int4", "group": 24}, "group"),
        ({"weights": "int4", "chip": Chip(Design("int8"))}, "wide floats"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(MacgridError, match=message):
        macgrid.compile(Block(), X, **options)


def test_bad_models_are_refused():
    with pytest.raises(MacgridError, match=r"torch\.nn\.Module"):
        macgrid.compile(torch.sin, X)
    with pytest.raises(MacgridError, match="branches on its data"):
        macgrid.compile(Function(lambda x: x if x.sum() > 0 else -x), X)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), "takes 2 inputs"),
        ((np.zeros(4, int), 2), r"shape \(3,\)"),
        ((np.zeros(3), 2), "cannot take float64"),
        ((np.full(3, 1 << 40), 2), "must hold integers"),
        ((np.zeros(3, int), 5), "compiled as 2"),
        ((np.array([0, 7, 1]), 2), "INDEX_RANGE"),
    ],
)
def test_bad_inputs_are_refused(inputs, message):
    table = nn.Embedding(7, 2)
    model = Function(lambda ids, factor: table(ids) * factor)
    program = macgrid.compile(model, (torch.zeros(3, dtype=torch.long), 2), chip=SMALL)
    with pytest.raises(MacgridError, match=message):
        program.run(*inputs, backend="golden")
