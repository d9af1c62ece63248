"""Odd shapes, types, aliases and constants give what PyTorch does, or a clear error."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import macgrid
from chips import PRECISE, SMALL, Function, assert_like_torch
from macgrid import Design, MacgridError
from macgrid.compiler.pytorch import models


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


X = floats(3, 5)
INTEGERS = torch.arange(-7, 8).reshape(3, 5)
EMPTY = torch.zeros(0, 3)
SCALAR = torch.tensor(1.5)
TOTAL = torch.zeros(3, 5)
COUNTS = torch.arange(1, 60)


class WithTensors(nn.Module):
    """Its function takes it, and then the inputs."""

    def __init__(self, function, weight=None, **buffers):
        super().__init__()
        self.function = function
        self.weight = None if weight is None else nn.Parameter(weight, requires_grad=False)
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def without_some_columns(x):
    y = x.clone()
    y[:, x[0] > 0] = 0.0
    return y


def doubled_together(x):
    tensors = [x + 1, x - 1]
    torch._foreach_mul_(tensors, 2)
    return tensors


def through_a_subgraph(x):
    y = x + 1
    with torch.enable_grad():
        row = y[0]
    row.mul_(3)
    return y + 0


def sinkhorn(model, x):
    weight = model.weight.exp()
    for step in range(30):
        weight = weight / weight.sum(step % 2, keepdim=True)
    return x @ weight


CASES = {
    "reductions of nothing": (lambda e: (e.any(), e.all().float(), e.prod(0), e.sum(0), e.T @ e), EMPTY),
    "empty results": (lambda e: (e, torch.cat([e, e], 1), e.erf().erf().erf().sin(), F.pad(e, (1, 1, 1, 1))), EMPTY),
    "an empty constant": (lambda x: torch.cat([torch.zeros(0, 5), x]), X),
    "no indices": (lambda x, i: (x[i], x.index_put((i,), SCALAR), *x.topk(0)), X, COUNTS[:0]),
    "a scalar's axis": (lambda s: (s.softmax(0), s.log_softmax(-1), s.cumsum(0), *s.topk(1), s.flip(0)), SCALAR),
    "a scalar index": (
        lambda x, i: (x[0].gather(0, i), x[0].scatter(0, i, x[1, 1]), x[1, 2].index_select(0, i)),
        X,
        torch.tensor(0),
    ),
    "one element with a stride": (lambda x: x + X[:1, 1], X[:1, 0]),
    "a constant with an input's strides": (lambda x: x.flatten() + torch.ones_like(x.T).T.view(-1), X),
    "a parameter's strides": (WithTensors(lambda m, x: x + m.weight.T.as_strided((3, 5), (1, 3)), floats(5, 3)), X),
    "a parameter in E5M2": (WithTensors(lambda m, x: x * m.weight.float(), X.to(torch.float8_e5m2)), X),
    "many steps on a parameter": (WithTensors(sinkhorn, floats(5, 5)), X),
    "fillers take the tensor's type": (
        lambda i: [
            each.float()
            for each in (
                (i > 0).masked_fill(i < -3, 2),
                F.pad(i > 0, (1, 1), value=2),
                (i > 0).scatter(1, i[:, :1] % 5, 0.5),
                torch.where(i > 0, i.byte(), -1),
            )
        ],
        INTEGERS,
    ),
    "sums in a narrow type": (
        lambda i: (i.sum(1, dtype=torch.uint8) + 0.5, i.sum(1, dtype=bool) + 0.5, i.cumsum(1, dtype=torch.int8) + 0.5),
        20 * INTEGERS,
    ),
    "long shifts": (lambda i: (i >> 63, i >> 32, i >> i % 64), 1001 * INTEGERS),
    "odd integer powers": (lambda i: (i ** (i % 4 - 3), (i % 2) ** (i * 0 + 32)), INTEGERS),
    "whole quotients": (
        lambda x, y: ((x / y).floor(), (x / y).long(), (x / 41).trunc(), x / y >= 1, (y / (x * 0)).ceil()),
        (COUNTS[:3, None] * COUNTS).float(),
        COUNTS.float(),
    ),
    "a pool of integers": (lambda i: F.max_pool2d(i[None], 2, 1, 1), INTEGERS),
    "a mask of columns": (without_some_columns, X),
    "a comparison in place": (lambda x: F.layer_norm(x.clone().gt_(0), (5,)), X),
    "in place, through a subgraph": (through_a_subgraph, X),
    "a buffer's number in place": (WithTensors(lambda m, x: (x + 1).mul_(m.scale.item()), scale=SCALAR), X),
}


@pytest.mark.parametrize("name", CASES)
def test_a_corner_case_gives_what_pytorch_does(name):
    assert_like_torch(*CASES[name])


def test_a_parameter_that_the_model_changes_lives_on_the_chip():
    program = macgrid.compile(WithTensors(lambda m, x: m.weight.add_(x) * 1, torch.zeros(1)), torch.ones(1), chip=SMALL)
    assert [program.run(np.ones(1), backend="golden").outputs[0].item() for _ in range(3)] == [1, 2, 3]


def test_one_example_may_stand_for_two_inputs():
    program = macgrid.compile(Function(torch.sub), (X, X), chip=SMALL)
    np.testing.assert_array_equal(program.run(X, 2 * X, backend="golden").outputs[0], -X.numpy())


def test_a_dictionary_of_inputs_is_matched_by_its_keys():
    flatten = models.input_flattener(models.export(Function(lambda d: d["a"] - d["b"]), {"a": X, "b": -X}))
    np.testing.assert_array_equal(flatten([{"b": -X, "a": X}]), [X.numpy(), -X.numpy()])
    with pytest.raises(MacgridError, match="dictionaries"):
        flatten([{"a": X, "c": -X}])


@pytest.mark.parametrize("example", [np.arange(3.0)[::-1], np.arange(3).astype(ml_dtypes.bfloat16)])
def test_any_array_is_an_example(example):
    program = macgrid.compile(Function(torch.neg), example, chip=SMALL)
    np.testing.assert_array_equal(program.run(example, backend="golden").outputs[0], -example, strict=True)


def test_the_cache_tells_strides_apart():
    for x in (X, X.T.contiguous().T):
        assert_like_torch(lambda x: x.as_strided((2, 2), (1, 2)) * 2, x)


def test_the_cache_holds_no_parameter_that_is_a_buffer():
    for scale in (X, -X):
        assert_like_torch(WithTensors(lambda m, x: x * m.scale, scale=nn.Parameter(scale)), X)


@pytest.mark.parametrize(
    ("chip", "error"), [(replace(PRECISE, sram=8 << 10), 2e-5), (replace(SMALL, design=Design("int8", 4, 4)), 0.05)]
)
def test_attention_that_is_not_fused_gives_zeros_for_a_hidden_row(chip, error):
    mask = torch.ones(5, 6, dtype=torch.bool).tril(-1)
    inputs = floats(1, 5, 64), floats(1, 6, 64), floats(1, 6, 3), mask
    assert_like_torch(F.scaled_dot_product_attention, *inputs, chip=chip, error=error)


REFUSALS = {
    "multiplies integer": (lambda i: F.conv1d(i[None], i[None, :, :2]), INTEGERS),
    "averages integers": (lambda i: F.avg_pool2d(i[None], 2), INTEGERS),
    "2,654,435,761 does not fit": (lambda i: i * 2654435761 % 1000, INTEGERS),
    "part of another tensor": (lambda x: (x * 2)[:1].as_strided((2, 5), (5, 1)), X),
    "sparse": (WithTensors(lambda m, x: m.edges @ x, edges=torch.eye(3).to_sparse()), X),
    "register it as buffer": (lambda x: TOTAL.add_(x) * 2, X),
    "elements that it sets": (lambda x: x.index_put(((x[:, 0] > 0).byte(),), x[0]), X),
    "aten.softplus": (WithTensors(lambda m, x: F.softplus(x, m.beta.item()), beta=SCALAR), X),
}


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
@pytest.mark.parametrize("message", REFUSALS)
def test_what_the_chip_would_get_wrong_is_refused(message):
    model, example = REFUSALS[message]
    with pytest.raises(MacgridError, match=message):
        macgrid.compile(model if isinstance(model, nn.Module) else Function(model), example, chip=SMALL)


def test_tensors_that_change_together():
    assert_like_torch(doubled_together, X)
