"""Training steps, written in several ways, against the same steps in PyTorch."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import macgrid
from chips import PRECISE, SMALL
from macgrid import MacgridError

RATE = 0.1
full = partial(pytest.param, marks=pytest.mark.full)


class Step(nn.Module):
    """`update(self, x, y)` gives the loss, and perhaps new weights."""

    def __init__(self, net, update, loss=F.cross_entropy, optimizer=None):
        super().__init__()
        self.net, self.update, self.loss = net, update, loss
        self.optimizer = optimizer and optimizer(net.parameters())

    def forward(self, x, y):
        return self.update(self, x, y)


def by_func(step, x, y):
    weights = dict(step.net.named_parameters())
    of_weights = torch.func.grad_and_value(lambda each: step.loss(torch.func.functional_call(step.net, each, x), y))
    gradients, loss = of_weights(weights)
    return loss, *(weights[name] - RATE * gradients[name] for name in weights)


def by_autograd(step, x, y):
    with torch.enable_grad():
        loss = step.loss(step.net(x), y)
        gradients = torch.autograd.grad(loss, list(step.parameters()))
    torch._foreach_add_(list(step.parameters()), gradients, alpha=-RATE)
    return loss, *step.parameters()


def by_data(step, x, y):
    step.zero_grad()
    loss = step.loss(step.net(x), y)
    loss.backward()
    first, *others = step.parameters()
    first.data = first.data - RATE * first.grad
    for each in others:
        each.data -= RATE * each.grad
    return loss, *step.parameters()


def by_optimizer(step, x, y):
    step.optimizer.zero_grad()
    loss = step.loss(step.net(x), y)
    loss.backward()
    nn.utils.clip_grad_norm_(step.parameters(), 1.0)
    step.optimizer.step()
    return loss, *step.parameters()


def by_hand(step, x, y):
    first, second = step.net[0].weight, step.net[2].weight
    hidden = (x @ first.T).relu()
    error = hidden @ second.T - y
    first.data = first.data - RATE * ((error @ second) * (hidden > 0)).T @ x
    second -= RATE * error.T @ hidden
    return error.square().mean(), first, second, hidden @ second.T


def mlp(activation=nn.ReLU):
    return nn.Sequential(nn.Linear(8, 12), activation(), nn.Linear(12, 5))


def assert_trains_like_torch(step, x, y, runs=2, chip=PRECISE, error=1e-4):
    twin = copy.deepcopy(step)
    program = macgrid.compile(step, (x, y), chip=chip)
    for _ in range(runs):
        with torch.set_grad_enabled(step.update not in (by_autograd, by_hand)):
            expected = [each.detach().numpy() for each in twin(x, y)]
        for ours, theirs in zip(program.run(x, y, backend="golden").outputs, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error * max(0.1, np.abs(theirs).max()))
    assert all(each.grad is None for each in step.parameters())
    return program


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def labels(*shape):
    return torch.randint(5, shape)


@pytest.mark.parametrize(("update", "activation"), [(by_func, nn.ReLU), (by_autograd, nn.GELU), (by_data, nn.Tanh)])
def test_each_way_to_write_a_step(update, activation):
    assert_trains_like_torch(Step(mlp(activation), update), torch.randn(6, 8), labels(6))


def test_gradients_by_hand_and_a_weight_that_is_read_after_its_update():
    assert_trains_like_torch(Step(mlp(), by_hand), torch.randn(6, 8), torch.randn(6, 5))


@pytest.mark.parametrize(
    "optimizer",
    [
        full(partial(torch.optim.SGD, lr=RATE)),
        full(partial(torch.optim.SGD, lr=RATE, momentum=0.9, nesterov=True, weight_decay=0.1)),
        partial(torch.optim.AdamW, lr=0.01),
        full(partial(torch.optim.Adam, lr=0.01, amsgrad=True)),
        full(partial(torch.optim.RMSprop, lr=0.01)),
        full(partial(torch.optim.Adagrad, lr=0.01)),
    ],
)
def test_an_optimizer_keeps_its_state_on_the_chip(optimizer):
    step = Step(mlp(), by_optimizer, F.mse_loss, optimizer)
    assert_trains_like_torch(step, torch.randn(6, 8), torch.randn(6, 5), runs=3)


def convolutions():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 2, stride=2, groups=2),
        nn.ConvTranspose2d(4, 4, 3, stride=2, output_padding=1),
        nn.GroupNorm(2, 4),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 5),
    )


def transformer():
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, activation="gelu", batch_first=True)
    net = nn.Sequential(nn.Embedding(5, 8, padding_idx=1), block, nn.Linear(8, 5), nn.Flatten(0, 1))
    net[2].weight = net[0].weight
    return net


@pytest.mark.full
def test_convolutions_pools_and_norms():
    assert_trains_like_torch(Step(convolutions(), by_data), torch.randn(3, 2, 11, 10), labels(3))


@pytest.mark.full
def test_a_transformer_with_tied_embeddings():
    loss = partial(F.cross_entropy, ignore_index=2, weight=torch.rand(5), label_smoothing=0.1)
    assert_trains_like_torch(Step(transformer(), by_data, loss), labels(2, 6), labels(12))


@pytest.mark.full
def test_the_loss_falls_on_the_rtl():
    x, y = torch.randn(6, 8), labels(6)
    step = Step(mlp(), by_data)
    simulated, interpreted = (macgrid.compile(step, (x, y), chip=SMALL) for _ in range(2))
    losses = [simulated.run(x, y).outputs[0] for _ in range(4)]
    assert losses == [interpreted.run(x, y, backend="golden").outputs[0] for _ in range(4)]
    assert losses == sorted(set(map(float, losses)), reverse=True)


def test_what_cannot_train_says_how_to_write_it():
    inputs = torch.randn(6, 8), labels(6)
    net = mlp()
    outside = torch.optim.SGD(net.parameters(), RATE)
    steps = {
        "keep the optimizer": Step(net, lambda step, x, y: (by_data(step, x, y), outside.step())),
        "take that one in PyTorch": Step(net, by_optimizer, optimizer=torch.optim.NAdam),
        "set each dropout to 0": Step(mlp(nn.Dropout), by_func),
    }
    for advice, step in steps.items():
        with pytest.raises(MacgridError, match=advice):
            macgrid.compile(step, inputs, chip=PRECISE)
