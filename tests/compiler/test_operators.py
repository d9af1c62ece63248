"""Each of PyTorch's operators, through the compiler and the interpreter, against PyTorch."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from chips import assert_like_torch


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(sum(shape)))


X, Y = floats(3, 5, 11), floats(5, 11)
I, J = integers(-50, 50, 5, 11), integers(1, 9, 11) * (-1) ** torch.arange(11)  # noqa: E741
LARGE = integers(-(2**31), 2**31, 5, 11)
SPECIAL = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 2.5, -3.5, 1e10])
IMAGE = floats(2, 6, 9, 10)


def in_place(x):
    y = x * 2
    y[:, 1] += x[:, 0]
    y[0] = 7
    y.relu_()
    return y


def through_a_view(x):
    y = x + 1
    row = y[0]
    y.mul_(3)
    return row + 0


def masked(x):
    y = x.clone()
    y[y > 0] = 2.0
    return y


def without_gradients(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return x.sin()


UNARY = (
    "neg abs sign relu exp exp2 expm1 sin cos tan sinh cosh tanh erf erfc sigmoid floor ceil trunc round frac square"
)
ACTIVATIONS = (
    "silu gelu elu selu celu relu6 hardtanh hardswish hardsigmoid leaky_relu softplus softsign mish logsigmoid "
    "tanhshrink hardshrink softshrink"
)

CASES = {
    **{name: (getattr(torch, name), X) for name in UNARY.split()},
    **{name: (getattr(torch, name), X.abs()) for name in "sqrt rsqrt reciprocal log log2 log10 log1p".split()},  # noqa: SIM905
    **{name: (getattr(F, name), 3 * X) for name in ACTIVATIONS.split()},
    "gelu by tanh": (lambda x: F.gelu(x, approximate="tanh"), X),
    "glu": (F.glu, floats(3, 12)),
    "prelu": (nn.PReLU(5), X),
    "arithmetic": (lambda x, y: (x + y, x - y, x * y, x / y, 2 - x, 3 / y, torch.add(x, y, alpha=3)), X, Y),
    "powers": (lambda x, y: (x**3, x**-2, x.abs() ** 0.3, 2**x, x.abs() ** y, x ** y.round(), x**0), X, Y),
    "float division": (
        lambda i, j: (i // j, i % j, torch.fmod(i, j), i.div(j, rounding_mode="trunc")),
        I.float(),
        J.float(),
    ),
    "integer division": (
        lambda i, j: (i // j, i % j, torch.fmod(i, j), i.div(j, rounding_mode="trunc"), i / j),
        LARGE,
        J,
    ),
    "integers": (
        lambda i, j: (i + j, i * j - 3, i.abs(), -i, i & j, i | 5, ~i, i >> 2, i << 1, i**2, i ** (j % 4)),
        I,
        J,
    ),
    "narrow integers": (lambda i: (i * 9, i.to(torch.uint8), (i * 3.7).long()), I.to(torch.int8)),
    "comparisons": (lambda x, i: (x > i, x <= 0, i == 3, i != i.T[:, :1].T[0], i >= 0.5), Y, I),
    "logic": (lambda p, q: (p & q, p | q, p ^ q, ~p, p + q, p * q, torch.logical_or(p, q), p.float()), X > 0, Y > 0),
    "special values": (lambda x: (x.isnan(), x.isinf(), x.isfinite(), x.nan_to_num(), x.floor(), x.bool()), SPECIAL),
    "choices": (lambda x, y: (torch.where(x > y, x, 0), x.masked_fill(y < 0, -4), x.clamp(-1, 0.5), x.max(y)), X, Y),
    "narrow floats": (lambda x: (x.half().float(), x.bfloat16().float(), x.double(), x.half()), X),
    "a long chain": (lambda x, y: sum(torch.tanh(x * n + y.roll(n, 0)).erf() for n in range(9)), X, Y),
    "sums": (lambda x: (x.sum(), x.sum(0), x.sum((0, 2), keepdim=True), x.mean(-1), x.mean(1), x.prod(1)), X),
    "integer sums": (lambda i: (i.sum(1), (i > 0).sum(), (i > 45).any(0), (i > -45).all(-1), i.cumsum(1)), I),
    "a long row": (lambda x: (x.sum(), x.argmax(), x.softmax(0)), floats(9001)),
    "extremes": (lambda x: (x.amax(1), x.min(), *x.max(2), *x.min(0), x.argmax(), x.argmin(1, keepdim=True)), X),
    "ties and NaN": (lambda i, x: (i.argmax(1), x.argmax(), x[:4].argmax()), I % 3, SPECIAL),
    "top": (lambda x: (*x.topk(3), *x.topk(2, 1, largest=False)), X),
    "spread": (lambda x: (x.var(1), x.std(), *torch.var_mean(x, 2, correction=0), x.logsumexp(1), x.cumsum(1)), X),
    "norms": (lambda x: (x.norm(dim=1), x.norm(1), F.normalize(x, dim=-1), x.norm(math.inf, 0)), X),
    "softmax": (lambda x: (x.softmax(-1), x.softmax(1), x.log_softmax(-1), x.log_softmax(0)), 10 * X),
    "layer norm": (nn.LayerNorm((5, 11)), X),
    "rms norm": (nn.RMSNorm(11), X),
    "group norm": (nn.GroupNorm(3, 6), IMAGE),
    "batch norm": (nn.BatchNorm2d(6), IMAGE),
    "instance norm": (nn.InstanceNorm2d(6, affine=True), IMAGE),
    "views": (
        lambda x: (x.transpose(0, 2), x.permute(1, 2, 0).reshape(-1), x[1:, ::2, -1], x.unfold(2, 4, 3), x.mT),
        X,
    ),
    "pieces": (lambda x: (*x.exp().split(4, -1), *x.chunk(2), *x.unbind(1), x.diagonal(0, 1, 2)), X),
    "joins": (lambda x, y: (torch.cat([x, y[None]]), torch.stack([y, -y], -1), torch.cat([x, x[..., :0]], 2)), X, Y),
    "repeats": (lambda x: (x.repeat(2, 1, 3), x.repeat_interleave(2, 1), x.flip(0, 2), x.roll(3, 2), x.tril()), X),
    "pads": (
        lambda x: (F.pad(x, (1, 2, -1, 3), value=5), F.pad(x, (2, 3), "reflect"), F.pad(x, (1, 1), "replicate")),
        X,
    ),
    "an input as it is": (lambda x: (x, x, torch.ones(2, 3), x.sum() * 0 + 1), X),
    "a scalar": (lambda x: (x * 2, x.sum(), x.unsqueeze(0)), torch.tensor(1.5)),
    "embedding": (nn.Embedding(50, 7), I.abs() % 50),
    "indexing": (lambda x, i: (x[:, i % 5], x[i % 3, :, i % 11 - 11], x[[2, 0]], x.index_select(2, i[0] % 11)), X, I),
    "gather": (lambda y, i: (y.gather(1, i % 11), y.gather(0, i[:2, :4] % 5), F.one_hot(i % 7, 7)), Y, I),
    "scatter": (lambda y, i: (y.scatter(1, i, 9.0), y.index_copy(1, i[0], y[:, :3])), Y, torch.tensor([[4, 0, 7]] * 5)),
    "in place": (in_place, X),
    "in place, through a view": (through_a_view, X),
    "in place, by a mask": (masked, X),
    "without gradients": (without_gradients, X),
    "linear": (nn.Linear(11, 19), X),
    "products": (lambda x, y: (x @ y.T, x.mT @ x, y @ y[0], y[0] @ y.T, y[0] @ y[1], x[:, None] @ x.mT), X, Y),
    "added products": (lambda x, y: torch.baddbmm(y[:, :5], x, x.mT, beta=2, alpha=0.5), X, Y),
    "einsum": (lambda x, y: (torch.einsum("abk,ck->cab", x, y), torch.outer(y[0], y[1])), X, Y),
    "convolution": (nn.Conv2d(6, 5, 3, padding=1), IMAGE),
    "strided convolution": (nn.Conv2d(6, 4, (2, 4), stride=(2, 3), dilation=(2, 1), groups=2, bias=False), IMAGE),
    "depthwise convolution": (nn.Conv2d(6, 6, 3, padding="same", groups=6), IMAGE),
    "1D convolution": (nn.Conv1d(5, 4, 3, padding=2), X),
    "3D convolution": (nn.Conv3d(2, 3, 2), IMAGE[None]),
    "transposed convolution": (nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=1, groups=2), IMAGE),
    "max pool": (nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGE),
    "1D pools": (lambda x: (F.max_pool1d(x, 2), F.avg_pool1d(x, 3, 2), F.adaptive_avg_pool1d(x, 4)), X),
    "average pool": (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    "adaptive pools": (lambda x: (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (4, 3))), IMAGE),
    "resizing": (lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 7), mode="bilinear")), IMAGE),
    "pixel shuffle": (lambda x: F.pixel_shuffle(x[:, :4], 2), IMAGE),
    "LSTM": (nn.LSTM(11, 6), X),
    "GRU": (nn.GRU(11, 6, batch_first=True), X),
    "encoder layer": (nn.TransformerEncoderLayer(12, 3, 20, batch_first=True), floats(2, 7, 12)),
    "weights that are computed": (nn.utils.parametrizations.weight_norm(nn.Linear(11, 4)), X),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_gives_what_pytorch_does(name):
    assert_like_torch(*CASES[name])
