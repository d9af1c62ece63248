"""Small chips, and models that are one function, for the tests of the compiler and the chip."""

import numpy as np
import torch

import macgrid
from macgrid import Arithmetic, Chip, Design, Memory

SMALL = Chip(Design("bf16", 4, 4), vector_lanes=4, sram=64 << 10, memory=Memory(bandwidth=8, latency=20))
SMALL_FLAGS = "--chip edge --array 4x4 --vector-lanes 4 --sram 64K --bandwidth 8 --latency 20"
PRECISE = Chip(Design(Arithmetic("fp32"), 4, 8), vector_lanes=8, sram=64 << 10)
"""Its results are as close to PyTorch's as two orders of summing are to each other."""


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_module(model):
    return model.eval() if isinstance(model, torch.nn.Module) else Function(model)


def expected_of(model, inputs):
    with torch.no_grad():
        leaves = torch.utils._pytree.tree_leaves(model(*(each.clone() for each in inputs)))
    return [each.numpy() for each in leaves if isinstance(each, torch.Tensor)]


def assert_like_torch(model, *inputs, chip=PRECISE, error=2e-5, **options):
    """Integers exactly, and floats within `error` of the largest. The interpreter also looks for races."""
    model = as_module(model)
    program = macgrid.compile(model, inputs, chip=chip, **options)
    outputs = program.run(*inputs, backend="golden").outputs
    for ours, theirs in zip(outputs, expected_of(model, inputs), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error * largest)
        else:
            np.testing.assert_array_equal(ours, theirs)
    return program
